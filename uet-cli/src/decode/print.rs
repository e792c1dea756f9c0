//! One decoded packet, for people or as JSON.

use serde_json::{Map, Value, json};
use std::fmt::Write;
use uet_core::wire::{AckFormat, FieldValue, Headers, PdcIds, Pds, Ses};

pub struct Decoded<'a> {
    pub headers: Headers,
    /// Whether only the PDS header could be read.
    pub pds_only: bool,
    /// Whether the payload is only the start of what was sent.
    pub partial: bool,
    pub payload: &'a [u8],
}

fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

fn flags(text: &mut String, flags: &[(bool, &str)]) {
    for &(is_set, name) in flags {
        if is_set {
            *text += &format!(" {name}");
        }
    }
}

fn pdc(ids: &PdcIds) -> String {
    if ids.syn {
        format!("pdc {}>? syn+{}", ids.spdcid, ids.psn_offset)
    } else {
        format!("pdc {}>{}", ids.spdcid, ids.dpdcid)
    }
}

impl Decoded<'_> {
    pub fn fields(&self) -> Value {
        let mut fields = Map::new();
        self.headers.fields(|name, value| {
            let value = match value {
                FieldValue::Unsigned(value) => json!(value),
                FieldValue::Signed(value) => json!(value),
                FieldValue::Wide(value) => json!(format!("{value:032x}")),
            };
            fields.insert(name.into(), value);
        });
        if self.pds_only {
            fields.shift_remove("pds.next_hdr");
        } else {
            fields.insert("payload".into(), hex(self.payload).into());
        }
        fields.into()
    }

    pub fn summary(&self) -> Result<String, std::fmt::Error> {
        let mut text = self.headers.pds.pds_type().to_string();
        match self.headers.pds {
            Pds::Request(it) => {
                write!(text, " psn {} {}", it.psn.0, pdc(&it.ids))?;
                flags(&mut text, &[(it.retx, "retx"), (it.ar, "ar")]);
            }
            Pds::Ack(it) => {
                write!(text, " cack {} pdc {}>{}", it.cack_psn.0, it.spdcid, it.dpdcid)?;
                if it.format != AckFormat::Plain && it.sack_bitmap != 0 {
                    write!(text, " sack {:+}:{:#x}", it.sack_psn_offset, it.sack_bitmap)?;
                }
                flags(
                    &mut text,
                    &[
                        (it.p, "probe"),
                        (it.m, "marked"),
                        (it.retx, "retx"),
                        (it.req.0 == 1, "clear"),
                        (it.req.0 == 2, "close"),
                    ],
                );
            }
            Pds::Nack(it) => {
                write!(text, " {} psn {} pdc {}>{}", it.nack_code, it.nack_psn.0, it.spdcid, it.dpdcid)?
            }
            Pds::Control(it) => {
                write!(text, " {} psn {} {} payload {:#x}", it.ctl_type, it.psn.0, pdc(&it.ids), it.payload)?
            }
            Pds::Rudi(it) => write!(text, " id {}", it.pkt_id)?,
            Pds::Tss(it) => write!(text, " domain {} tsc {:#x}", it.sdi, it.tsc)?,
            _ => {}
        }
        match self.headers.ses {
            Ses::Request(it) => {
                let (start, end) =
                    (it.message_offset, u64::from(it.message_offset) + self.payload.len() as u64);
                let end = if self.partial { "?".into() } else { end.to_string() };
                write!(
                    text,
                    " | {} message {} tag {:#x} bytes {start}-{end} of {}",
                    it.opcode, it.message_id, it.match_bits, it.request_length
                )?;
                flags(&mut text, &[(it.ie, "error")]);
            }
            Ses::Response(it) => write!(
                text,
                " | {} {} message {} length {}",
                it.opcode, it.return_code, it.message_id, it.modified_length
            )?,
            _ => {}
        }
        Ok(text)
    }
}
