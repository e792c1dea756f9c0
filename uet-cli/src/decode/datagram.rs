//! Finding what could be UET in a captured frame.

use super::file::Frame;
use super::tunnel::{self, Inner};
use etherparse::{EtherType, IpNumber, LaxNetSlice, LaxSlicedPacket};
use pcap_file::DataLink;
use std::net::{IpAddr, SocketAddr};
use uet_core::wire::trailer::{self, Encapsulation};
use uet_core::wire::{Headers, Ses};

/// UET has no protocol number of its own; the reference provider uses this experimental one.
const NATIVE: IpNumber = IpNumber(uet_core::wire::IP_PROTOCOL);

/// A mirror of a tunnel is two.
const MAX_TUNNELS: usize = 4;

pub struct Datagram<'a> {
    /// Without UDP, the entropy value stands as the source port, and the destination port is 0.
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub encapsulation: Encapsulation,
    pub tos: u8,
    /// From the PDS header on.
    pub bytes: &'a [u8],
    /// The UDP length is longer than the IP packet.
    pub trimmed: bool,
    /// The capture kept only the start.
    pub truncated: bool,
}

/// `None` for a frame of some other protocol.
pub fn find(frame: &Frame) -> Result<Option<Datagram<'_>>, String> {
    let bytes = &frame.bytes[..];
    let cooked = |type_at: usize, len: usize| {
        let rest = bytes.get(len..).ok_or("the link header is cut short")?;
        Ok::<_, String>(LaxSlicedPacket::from_ether_type(
            EtherType(u16::from_be_bytes([bytes[type_at], bytes[type_at + 1]])),
            rest,
        ))
    };
    let ip = |offset: usize| {
        LaxSlicedPacket::from_ip(bytes.get(offset..).unwrap_or_default()).map_err(|error| error.to_string())
    };
    let mut packet = match u32::from(frame.link) {
        _ if frame.link == DataLink::ETHERNET => {
            LaxSlicedPacket::from_ethernet(bytes).map_err(|error| error.to_string())?
        }
        113 => cooked(14, 16)?,
        276 => cooked(0, 20)?,
        12 | 101 | 228 | 229 => ip(0)?,
        0 | 108 => ip(4)?,
        other => {
            return Err(format!(
                "link type {other} is not read: capture as Ethernet, Linux cooked or raw IP"
            ));
        }
    };
    for _ in 0..MAX_TUNNELS {
        let Some(inner) = inside(&packet) else { break };
        packet = inner;
    }
    let (source, destination, tos, claimed, payload): (IpAddr, IpAddr, _, _, _) = match &packet.net {
        Some(LaxNetSlice::Ipv4(ip)) => (
            ip.header().source().into(),
            ip.header().destination().into(),
            ip.header().slice()[1],
            ip.header().payload_len().unwrap_or(0),
            ip.payload(),
        ),
        Some(LaxNetSlice::Ipv6(ip)) => (
            ip.header().source().into(),
            ip.header().destination().into(),
            ip.header().traffic_class(),
            ip.header().payload_length(),
            ip.payload(),
        ),
        _ => return packet.stop_err.map_or(Ok(None), |(error, _)| Err(error.to_string())),
    };
    let (trimmed, truncated) = (false, payload.incomplete);
    let on_the_wire = if truncated { claimed.into() } else { payload.payload.len() };
    match payload.ip_number {
        _ if payload.fragmented => Ok(None),
        IpNumber::UDP => {
            let (header, bytes) =
                payload.payload.split_first_chunk::<8>().ok_or("the UDP header is cut short")?;
            let [from, to, length, _] =
                [0, 1, 2, 3].map(|word| u16::from_be_bytes(header.as_chunks().0[word]));
            let (source, destination) = ((source, from).into(), (destination, to).into());
            let (encapsulation, trimmed) =
                (Encapsulation::Udp { source, destination }, usize::from(length) > on_the_wire);
            Ok(Some(Datagram { source, destination, encapsulation, tos, bytes, trimmed, truncated }))
        }
        NATIVE => {
            let (&header, bytes) =
                payload.payload.split_first_chunk::<4>().ok_or("the entropy header is cut short")?;
            let encapsulation = Encapsulation::Native { source, destination, header };
            let (source, destination) =
                ((source, u16::from_be_bytes([header[0], header[1]])).into(), (destination, 0).into());
            Ok(Some(Datagram { source, destination, encapsulation, tos, bytes, trimmed, truncated }))
        }
        _ => Ok(None),
    }
}

/// The IP packet in a tunnel's. Anything else on a tunnel's port is left as it is, since it may be UET's.
fn inside<'a>(packet: &LaxSlicedPacket<'a>) -> Option<LaxSlicedPacket<'a>> {
    let payload = packet.net.as_ref()?.ip_payload_ref().filter(|payload| !payload.fragmented)?;
    let inner = match tunnel::inner(payload.ip_number.0, payload.payload)? {
        Inner::Ethernet(bytes) => LaxSlicedPacket::from_ethernet(bytes).ok()?,
        Inner::Ip(bytes) => LaxSlicedPacket::from_ip(bytes).ok()?,
    };
    inner.net.is_some().then_some(inner)
}

impl Datagram<'_> {
    /// The length of its first packet, if that or the second has a right trailer. A capture on a
    /// sending or receiving host sees offloaded packets of one length merged behind a single UDP header.
    pub fn sealed_length(&self) -> Option<usize> {
        let is_sealed = |packet| self.encapsulation.open(packet).is_some();
        if is_sealed(self.bytes) {
            return Some(self.bytes.len());
        }
        let (headers, rest) = Headers::parse(self.bytes).ok()?;
        let payloads = match headers.ses {
            Ses::Request(it) if !it.som => it.payload_length.into()..=it.payload_length.into(),
            Ses::Request(it) if it.eom => it.request_length as usize..=it.request_length as usize,
            // A first packet does not say how long it is.
            Ses::Request(_) => 0..=8192,
            _ => 0..=0,
        };
        payloads
            .step_by(64)
            .map(|payload| self.bytes.len() - rest.len() + payload + trailer::LEN)
            .take_while(|&len| len < self.bytes.len())
            .find(|&len| self.bytes.chunks(len).take(2).any(is_sealed))
    }
}
