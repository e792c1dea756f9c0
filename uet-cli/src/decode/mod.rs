//! `uet decode`.

mod datagram;
mod file;
mod print;
mod summary;
mod tunnel;

use anyhow::{Context, Result};
use datagram::Datagram;
use file::{Frame, Record, Records};
use print::Decoded;
use serde_json::{Value, json};
use std::collections::{HashSet, VecDeque};
use std::io::{self, BufWriter, Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use summary::Summary;
use uet_core::link::Dscp;
use uet_core::wire::{Headers, Pds, Ses, UDP_PORT, WireError, trailer};

/// Frames read ahead of the one being printed, to learn which ports are UET's and whether it has trailers.
const LOOKAHEAD: usize = 128;
const MAX_RECEIVERS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Protect {
    None,
    Crc,
}

#[derive(clap::Args)]
#[command(
    after_help = "UET is what goes to UDP port 4793, to a --port, to a port that gets packets with a right CRC, \
                  or over IP protocol 253, also inside ERSPAN, GRE, VXLAN and Geneve. The exit status is 1 if the file itself is damaged."
)]
pub struct Args {
    /// The capture; - is standard input
    file: PathBuf,
    /// What ends each packet [crc if any packet's is right]
    #[arg(long)]
    protect: Option<Protect>,
    /// More UDP ports that UET goes to
    #[arg(long, value_delimiter = ',')]
    port: Vec<u16>,
    /// Print a line of JSON, with every field, for each packet
    #[arg(long)]
    json: bool,
    /// Print totals for each flow, from one address and port to another, in place of the packets
    #[arg(long)]
    summary: bool,
}

struct Decoder<'a> {
    args: &'a Args,
    out: BufWriter<io::StdoutLock<'static>>,
    /// Who has been sent a packet with a right trailer.
    receivers: HashSet<SocketAddr>,
    frames: u64,
    skipped: u64,
    /// Whether one of those was cut before where its trailer would be.
    skipped_truncated: bool,
    damaged: bool,
    start: Option<Duration>,
    summary: Summary,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let cannot_read = || format!("cannot read {}", args.file.display());
    let input: Box<dyn Read> = match args.file.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(std::fs::File::open(&args.file).with_context(cannot_read)?),
    };
    let mut records = Records::open(input).with_context(cannot_read)?;
    let out = BufWriter::new(io::stdout().lock());
    let mut decoder = Decoder {
        args,
        out,
        receivers: HashSet::new(),
        frames: 0,
        skipped: 0,
        skipped_truncated: false,
        damaged: false,
        start: None,
        summary: Summary::default(),
    };
    let mut ahead = VecDeque::new();
    let end = loop {
        match records.next() {
            Ok(Some(record)) => ahead.push_back((decoder.learn(&record), record)),
            end => break end,
        }
        if ahead.len() > LOOKAHEAD
            && let Some((sealed, record)) = ahead.pop_front()
        {
            decoder.record(&record, sealed)?;
        }
    };
    for (sealed, record) in ahead {
        decoder.record(&record, sealed)?;
    }
    if args.summary {
        decoder.print_summary()?;
    }
    decoder.out.flush()?;
    end.with_context(cannot_read)?;
    if decoder.skipped > 0 {
        let doubt = if decoder.skipped_truncated { ", or were captured without their CRC" } else { "" };
        crate::print_error(format_args!(
            "{} of {} frames were not UET{doubt}; --port names more ports",
            decoder.skipped, decoder.frames
        ));
    }
    anyhow::ensure!(!decoder.damaged, "{} is damaged; what could be read is shown", args.file.display());
    Ok(ExitCode::SUCCESS)
}

impl Decoder<'_> {
    /// Returns the length of the record's first packet, if a right trailer shows it.
    fn learn(&mut self, record: &Record) -> Option<usize> {
        let Record::Frame(frame) = record else { return None };
        let datagram = datagram::find(frame).ok()??;
        let len = datagram.sealed_length()?;
        if self.receivers.len() < MAX_RECEIVERS {
            self.receivers.insert(datagram.destination);
        }
        Some(len)
    }

    fn record(&mut self, record: &Record, sealed: Option<usize>) -> Result<()> {
        let frame = match record {
            Record::Frame(frame) => frame,
            Record::Damage(what) => {
                self.damaged = true;
                return self.line(|| json!({ "error": what }), || Ok(format!("error: {what}")));
            }
        };
        self.frames += 1;
        self.start.get_or_insert(frame.time);
        match datagram::find(frame) {
            Ok(Some(datagram)) if self.is_uet(datagram.destination) => {
                match sealed {
                    // Offloads merge packets of one length behind a single UDP header.
                    Some(len) if self.has_trailers() => {
                        for bytes in datagram.bytes.chunks(len) {
                            self.packet(frame, &Datagram { bytes, ..datagram })?;
                        }
                        Ok(())
                    }
                    _ => self.packet(frame, &datagram),
                }
            }
            Ok(other) => {
                self.skipped += 1;
                self.skipped_truncated |= other.is_some_and(|datagram| datagram.truncated);
                Ok(())
            }
            Err(what) => {
                let number = self.frames;
                self.line(
                    || json!({ "frame": number, "error": what }),
                    || Ok(format!("{number:>6} error: {what}")),
                )
            }
        }
    }

    fn is_uet(&self, to: SocketAddr) -> bool {
        matches!(to.port(), 0 | UDP_PORT)
            || self.args.port.contains(&to.port())
            || self.receivers.contains(&to)
    }

    fn has_trailers(&self) -> bool {
        self.args.protect.map_or(!self.receivers.is_empty(), |protect| protect == Protect::Crc)
    }

    fn packet(&mut self, frame: &Frame, datagram: &Datagram) -> Result<()> {
        let sealed = self.has_trailers() && datagram.encapsulation.open(datagram.bytes).is_some();
        let remarked = self.has_trailers()
            && !sealed
            && !datagram.truncated
            && Dscp::default().trim(datagram.tos).is_some();
        let (trimmed, truncated) = (datagram.trimmed || remarked, datagram.truncated && !sealed);
        let encrypted = matches!(Pds::parse(datagram.bytes), Ok(Pds::Tss(_)));
        let crc = if !self.has_trailers() || trimmed || truncated || encrypted {
            None
        } else if sealed {
            Some("ok")
        } else {
            Some("bad")
        };
        let body = &datagram.bytes[..datagram.bytes.len().saturating_sub(crc.map_or(0, |_| trailer::LEN))];
        let partial = trimmed || truncated;
        let decoded = match (Headers::parse(body), Pds::parse(body)) {
            (Ok((headers, payload)), _) => Ok(Decoded { headers, pds_only: false, partial, payload }),
            (Err(WireError::Truncated { .. }), Ok(pds)) if partial => {
                Ok(Decoded { headers: Headers::new(pds, Ses::None), pds_only: true, partial, payload: &[] })
            }
            (Err(error), _) => Err(error),
        };

        if self.args.summary {
            let packet = summary::Packet {
                len: datagram.bytes.len(),
                pds: decoded.as_ref().ok().map(|decoded| &decoded.headers.pds),
                is_trimmed: trimmed,
                is_marked: datagram.tos & 0b11 == 0b11,
                has_bad_crc: crc == Some("bad"),
            };
            self.summary.add(datagram.source, datagram.destination, &packet);
            return Ok(());
        }
        let (number, time) =
            (self.frames, frame.time.as_secs_f64() - self.start.unwrap_or_default().as_secs_f64());
        let Datagram { source, destination, tos, .. } = *datagram;
        let notes = [(trimmed, "trimmed"), (truncated, "truncated"), (tos & 0b11 == 0b11, "ce")];
        let notes = || notes.into_iter().filter(|note| note.0).map(|note| note.1);
        let json = || {
            let mut line = json!({ "frame": number, "time": frame.time.as_secs_f64(), "source": source, "destination": destination, "dscp": tos >> 2 });
            match &decoded {
                Ok(decoded) => line["fields"] = decoded.fields(),
                Err(error) => line["error"] = error.to_string().into(),
            }
            if let Some(crc) = crc {
                line["crc"] = crc.into();
            }
            for note in notes() {
                line[note] = true.into();
            }
            line
        };
        let text = || {
            let summary =
                decoded.as_ref().map_or_else(|error| Ok(format!("error: {error}")), Decoded::summary)?;
            let mut notes: String = notes().map(|note| format!(" [{note}]")).collect();
            if crc == Some("bad") {
                notes += " [bad crc]";
            }
            Ok(format!("{number:>6} {time:10.6} {source} > {destination} {summary}{notes}"))
        };
        self.line(json, text)
    }

    fn print_summary(&mut self) -> Result<()> {
        if self.args.json {
            self.summary.json().try_for_each(|line| writeln!(self.out, "{line}"))?;
        } else {
            self.summary.table().try_for_each(|line| writeln!(self.out, "{line}"))?;
        }
        if let count @ 1.. = self.summary.left_out {
            let limit = summary::MAX_FLOWS;
            crate::print_error(format_args!(
                "{count} packets are of flows beyond the first {limit}: split the capture"
            ));
        }
        Ok(())
    }

    fn line(&mut self, json: impl FnOnce() -> Value, text: impl FnOnce() -> Result<String>) -> Result<()> {
        Ok(writeln!(self.out, "{}", if self.args.json { json().to_string() } else { text()? })?)
    }
}
