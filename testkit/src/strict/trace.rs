//! Packets as text, for the messages of failed tests.

use crate::Packet;
use std::fmt::Write;
use uet_core::wire::{FieldValue, Headers};

/// A line for each packet: its time, its sender, its source port, its length and the fields that are not 0.
pub fn trace(packets: &[Packet]) -> String {
    let line = |packet: &Packet| {
        let (port, len, fields) = (packet.flow.source.port(), packet.bytes.len(), describe(packet.headers));
        format!("{:>9} us, host {} port {port}, {len} B: {fields}\n", packet.at / 1000, packet.from)
    };
    packets.iter().map(line).collect()
}

pub(super) fn describe(headers: Headers) -> String {
    let mut text = format!("{}", headers.pds.pds_type());
    headers.fields(|name, value| {
        let name = name.strip_prefix("pds.").unwrap_or(name);
        let _ = match value {
            FieldValue::Unsigned(value @ 1..) if name != "type" => write!(text, " {name}={value}"),
            FieldValue::Signed(value) if value != 0 => write!(text, " {name}={value}"),
            _ => Ok(()),
        };
    });
    text
}
