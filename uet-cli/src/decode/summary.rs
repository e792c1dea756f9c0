//! Totals for each flow: what goes from one address and port to another, and so over one path.

use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use uet_core::wire::Pds;

/// A capture is a file of any length, so the table has a limit.
pub const MAX_FLOWS: usize = 1 << 20;
const COLUMNS: [&str; 9] =
    ["packets", "bytes", "requests", "resent", "acks", "nacks", "trimmed", "marked", "bad"];

/// What one packet adds.
pub struct Packet<'a> {
    pub len: usize,
    /// Unless it is malformed.
    pub pds: Option<&'a Pds>,
    pub is_trimmed: bool,
    pub is_marked: bool,
    pub has_bad_crc: bool,
}

#[derive(Default)]
pub struct Summary {
    flows: BTreeMap<(SocketAddr, SocketAddr), [u64; COLUMNS.len()]>,
    /// Packets of flows beyond the limit.
    pub left_out: u64,
}

impl Summary {
    pub fn add(&mut self, source: SocketAddr, destination: SocketAddr, packet: &Packet) {
        if self.flows.len() == MAX_FLOWS && !self.flows.contains_key(&(source, destination)) {
            self.left_out += 1;
            return;
        }
        // The headers of a damaged packet mean nothing.
        let pds = packet.pds.filter(|_| !packet.has_bad_crc);
        let counts = [
            1,
            packet.len,
            matches!(pds, Some(Pds::Request(_))).into(),
            matches!(pds, Some(Pds::Request(request)) if request.retx).into(),
            matches!(pds, Some(Pds::Ack(_))).into(),
            matches!(pds, Some(Pds::Nack(_))).into(),
            packet.is_trimmed.into(),
            packet.is_marked.into(),
            pds.is_none().into(),
        ];
        for (total, count) in self.flows.entry((source, destination)).or_default().iter_mut().zip(counts) {
            *total += count as u64;
        }
    }

    pub fn json(&self) -> impl Iterator<Item = Value> {
        self.flows.iter().map(|((source, destination), totals)| {
            let mut line = json!({ "source": source, "destination": destination });
            for (name, &total) in COLUMNS.iter().zip(totals) {
                line[name] = total.into();
            }
            line
        })
    }

    /// A heading, and a line for each flow.
    pub fn table(&self) -> impl Iterator<Item = String> {
        let width =
            self.flows.keys().map(|(a, b)| a.to_string().len().max(b.to_string().len())).fold(11, usize::max);
        let row = move |ends: [String; 2], cells: [String; COLUMNS.len()]| {
            format!(
                "{:width$} {:width$}{}",
                ends[0],
                ends[1],
                cells.map(|cell| format!(" {cell:>9}")).concat()
            )
        };
        let heading = row(["source", "destination"].map(Into::into), COLUMNS.map(Into::into));
        let rows = self.flows.iter().map(move |((a, b), totals)| {
            row([a, b].map(ToString::to_string), totals.map(|it| it.to_string()))
        });
        std::iter::once(heading).chain(rows)
    }
}
