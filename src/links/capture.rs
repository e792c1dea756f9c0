//! Writing what a link sends and receives to a pcap file, with made-up IP and UDP headers.

use super::wrapper::pass_through;
use etherparse::{IpHeaders, IpNumber, Ipv4Header, Ipv6Header, PacketBuilder};
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use std::fs::File;
use std::io::BufWriter;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use uet_core::link::{Flow, Link};
use uet_driver::{Error, ErrorKind, Result};

type AnyError = Box<dyn std::error::Error>;

struct Recorder {
    /// Gone after the first error, so that a full disk costs the capture and not the job.
    file: Option<PcapWriter<BufWriter<File>>>,
    frame: Vec<u8>,
    native: bool,
}

impl Recorder {
    fn record(&mut self, flow: &Flow, bytes: &[u8]) {
        let native = self.native;
        self.attempt(|file, frame| {
            frame.clear();
            let packet = PacketBuilder::ip(ip_header(flow)?);
            if native {
                let payload = [&flow.source.port().to_be_bytes()[..], &[0; 2], bytes].concat();
                packet.write(frame, IpNumber(uet_core::wire::IP_PROTOCOL), &payload)?;
            } else {
                packet.udp(flow.source.port(), flow.destination.port()).write(frame, bytes)?;
            }
            let time = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?;
            Ok(file.write_packet(&PcapPacket::new(time, frame.len() as u32, &frame[..])?).map(drop)?)
        });
    }

    fn attempt(
        &mut self,
        write: impl FnOnce(&mut PcapWriter<BufWriter<File>>, &mut Vec<u8>) -> Result<(), AnyError>,
    ) {
        if let Some(Err(error)) = self.file.as_mut().map(|file| write(file, &mut self.frame)) {
            tracing::error!(error, "the capture ends here");
            self.file = None;
        }
    }
}

fn ip_header(flow: &Flow) -> Result<IpHeaders, AnyError> {
    Ok(match (flow.source.ip(), flow.destination.ip()) {
        (IpAddr::V4(source), IpAddr::V4(destination)) => {
            let mut header = Ipv4Header::new(0, 64, IpNumber::UDP, source.octets(), destination.octets())?;
            (header.dscp, header.ecn) = ((flow.tos >> 2).try_into()?, (flow.tos & 0b11).try_into()?);
            IpHeaders::Ipv4(header, <_>::default())
        }
        (IpAddr::V6(source), IpAddr::V6(destination)) => {
            let (source, destination) = (source.octets(), destination.octets());
            let header =
                Ipv6Header { traffic_class: flow.tos, hop_limit: 64, source, destination, ..<_>::default() };
            IpHeaders::Ipv6(header, <_>::default())
        }
        _ => return Err("a datagram between address families".into()),
    })
}

pub(super) struct Captured {
    link: Box<dyn Link>,
    recorder: Recorder,
}

impl Captured {
    pub fn new(link: Box<dyn Link>, path: &Path, rank: u32) -> Result<Self> {
        let path: PathBuf =
            path.to_str().map_or(path.into(), |text| text.replace("{rank}", &rank.to_string()).into());
        let create = || -> Result<_, AnyError> {
            let file = File::options().create(true).write(true).truncate(false).open(&path)?;
            if let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
                return Err("another rank is writing it; put {rank} in the path".into());
            }
            if file.metadata()?.is_file() {
                file.set_len(0)?;
            }
            let header = PcapHeader { datalink: DataLink::RAW, snaplen: 1 << 17, ..PcapHeader::default() };
            Ok(PcapWriter::with_header(BufWriter::with_capacity(1 << 18, file), header)?)
        };
        let file = create().map_err(|error| {
            Error::new(ErrorKind::System, format!("cannot write the capture {}: {error}", path.display()))
        })?;
        Ok(Self {
            recorder: Recorder { file: Some(file), frame: Vec::new(), native: link.nature().native },
            link,
        })
    }
}

impl Link for Captured {
    pass_through!();

    fn send(&mut self, flow: &Flow, len: usize, fill: &mut dyn FnMut(&mut [u8])) {
        self.link.send(flow, len, &mut |bytes| {
            fill(bytes);
            self.recorder.record(flow, bytes);
        });
    }

    fn receive(&mut self, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        // A process that is stuck, and then killed, has the capture that is most wanted.
        self.recorder.attempt(|file, _| Ok(file.flush()?));
        self.link.receive(&mut |flow, bytes| {
            self.recorder.record(flow, bytes);
            sink(flow, bytes);
        })
    }
}
