//! Frames from a pcap or pcapng stream, picking up again after damage.

use anyhow::{Result, anyhow, bail};
use pcap_file::DataLink;
use pcap_file::pcap::{PcapParser, PcapTsResolution};
use pcap_file::pcapng::{Block, PcapNgParser};
use std::io::Read;
use std::time::Duration;

/// Longer than any real record: the largest offloaded packets are half of it.
const MAX_RECORD_LEN: usize = 1 << 20;
const PCAPNG_MAGIC: [u8; 4] = [0x0A, 0x0D, 0x0D, 0x0A];
const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];
const DAY: u64 = 86_400;

pub struct Frame {
    pub time: Duration,
    pub link: DataLink,
    pub bytes: Vec<u8>,
}

pub enum Record {
    Frame(Frame),
    Damage(String),
}

enum Format {
    Pcap(PcapParser),
    PcapNg(PcapNgParser),
}

pub struct Records<R> {
    input: R,
    buffer: Vec<u8>,
    /// How much of the buffer, and of the whole input, has been consumed.
    start: usize,
    position: u64,
    at_end: bool,
    format: Format,
    last_time: Option<Duration>,
}

impl<R: Read> Records<R> {
    pub fn open(mut input: R) -> Result<Self> {
        let mut buffer = Vec::new();
        input.by_ref().take(MAX_RECORD_LEN as u64).read_to_end(&mut buffer)?;
        if buffer.starts_with(&GZIP_MAGIC) {
            bail!("it is compressed: use `zcat FILE | uet decode -`");
        }
        let parsed = if buffer.starts_with(&PCAPNG_MAGIC) {
            PcapNgParser::new(&buffer).ok().map(|(rest, parser)| (rest.len(), Format::PcapNg(parser)))
        } else {
            PcapParser::new(&buffer).ok().map(|(rest, parser)| (rest.len(), Format::Pcap(parser)))
        };
        let (rest, format) = parsed.ok_or_else(|| {
            anyhow!(
                "it does not start as a pcap or pcapng file does: capture with `tcpdump -w` or UET_CAPTURE"
            )
        })?;
        let start = buffer.len() - rest;
        Ok(Self { input, buffer, start, position: start as u64, at_end: false, format, last_time: None })
    }

    pub fn next(&mut self) -> Result<Option<Record>> {
        loop {
            if !self.fill()? {
                return Ok(None);
            }
            let Some((len, record)) = self.parse(false) else { return self.skip_damage().map(Some) };
            self.consume(len);
            if let Some(Record::Frame(frame)) = &record {
                self.last_time = Some(frame.time);
            }
            if record.is_some() {
                return Ok(record);
            }
        }
    }

    /// Keeps a whole record in view. Returns whether anything is left.
    fn fill(&mut self) -> Result<bool> {
        if !self.at_end && self.buffer.len() - self.start < MAX_RECORD_LEN {
            self.buffer.drain(..std::mem::take(&mut self.start));
            let wanted = 4 * MAX_RECORD_LEN;
            self.at_end = self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? < wanted;
        }
        Ok(self.start < self.buffer.len())
    }

    fn consume(&mut self, len: usize) {
        self.start += len;
        self.position += len as u64;
    }

    fn skip_damage(&mut self) -> Result<Record> {
        let from = self.position;
        loop {
            self.consume(1);
            if !self.fill()? {
                return Ok(Record::Damage(format!(
                    "the file is cut short or damaged from byte {from} to its end"
                )));
            }
            if self.parse(true).is_some() {
                return Ok(Record::Damage(format!(
                    "the file is damaged from byte {from} to byte {}",
                    self.position
                )));
            }
        }
    }

    /// The length of the record that starts here, and what it holds. `searching` asks for more proof.
    fn parse(&mut self, searching: bool) -> Option<(usize, Option<Record>)> {
        let bytes = &self.buffer[self.start..];
        match &mut self.format {
            Format::Pcap(parser) => {
                let ((rest, packet), header) = (parser.next_raw_packet(bytes).ok()?, parser.header());
                let unit = if header.ts_resolution == PcapTsResolution::MicroSecond { 1000 } else { 1 };
                let nanos = u64::from(packet.ts_frac) * unit;
                let time = Duration::from_secs(packet.ts_sec.into()) + Duration::from_nanos(nanos);
                let sound =
                    packet.incl_len <= packet.orig_len && (1..=MAX_RECORD_LEN).contains(&packet.data.len());
                let time_is_plausible = self.last_time.is_none_or(|last| last.abs_diff(time).as_secs() < DAY)
                    && nanos < 1_000_000_000;
                let likely = time_is_plausible
                    && packet.orig_len as usize <= MAX_RECORD_LEN
                    && packet.incl_len == packet.orig_len.min(header.snaplen);
                let frame = || Frame { time, link: header.datalink, bytes: packet.data.to_vec() };
                (sound && (likely || !searching))
                    .then(|| (bytes.len() - rest.len(), Some(Record::Frame(frame()))))
            }
            Format::PcapNg(parser) => {
                let is_packet = |kind: &[u8; 4]| matches!(kind, [6, 0, 0, 0] | [0, 0, 0, 6]);
                if searching && !bytes.first_chunk().is_some_and(is_packet) {
                    return None;
                }
                let (rest, raw) = parser.next_raw_block(bytes).ok()?;
                let frame =
                    |interface: u32, time, bytes: &[u8]| match parser.interfaces().get(interface as usize) {
                        Some(interface) => {
                            Record::Frame(Frame { time, link: interface.linktype, bytes: bytes.to_vec() })
                        }
                        None => Record::Damage(format!(
                            "the packet at byte {} is of an undescribed interface",
                            self.position
                        )),
                    };
                let holds_packet = matches!(raw.type_, 3 | 6);
                let record = holds_packet.then(|| match raw.try_into_block(parser.state()) {
                    Ok(Block::EnhancedPacket(packet)) => {
                        frame(packet.interface_id, packet.timestamp, &packet.data)
                    }
                    Ok(Block::SimplePacket(packet)) => frame(0, Duration::ZERO, &packet.data),
                    _ => Record::Damage(format!("the packet at byte {} is damaged", self.position)),
                });
                Some((bytes.len() - rest.len(), record))
            }
        }
    }
}
