//! A datagram on the virtual network.

use uet_core::link::{Dscp, Flow};
use uet_core::wire::{Headers, Pds, Ses, trailer};
use uet_core::{Class, Nanos, Trim};

/// What trimming leaves of a packet: its PDS header.
const KEPT_BY_TRIMMING: usize = 16;
/// The TSS header, which comes before that.
const TSS_HEADER: usize = 16;

/// A packet as it was sent.
#[derive(Clone, Debug)]
pub struct Packet {
    /// When it was sent.
    pub at: Nanos,
    /// The host that sent it.
    pub from: usize,
    /// The host that was listening at its destination, or [`Packet::NOBODY`].
    pub to: usize,
    /// The index of its source port, or the port itself if that is outside its sender's block.
    pub entropy: u16,
    /// Its addresses and traffic class byte.
    pub flow: Flow,
    /// Its headers. Of an encrypted packet, only the TSS header.
    pub headers: Headers,
    /// Everything, with the trailer.
    pub bytes: Vec<u8>,
}

impl Packet {
    /// In place of a host's number: the destination is nobody's.
    pub const NOBODY: usize = usize::MAX;

    /// Whether it is a request.
    pub fn is_data(&self) -> bool {
        matches!(self.headers.pds, Pds::Request(_))
    }

    /// Whether it is a request that was sent before.
    pub fn is_retransmission(&self) -> bool {
        matches!(self.headers.pds, Pds::Request(request) if request.retx)
    }

    /// The queue that it asks of switches.
    pub fn class(&self) -> Class {
        if self.flow.tos >> 2 == Dscp::default().control { Class::Control } else { Class::Data }
    }

    /// Gives it an ECN mark.
    pub fn mark(&mut self) {
        self.flow.tos |= 0b11;
    }

    /// Cuts it short, as a congested switch does.
    pub fn trim(&mut self, place: Trim) {
        let is_encrypted = matches!(self.headers.pds, Pds::Tss(_));
        self.bytes.truncate(KEPT_BY_TRIMMING + if is_encrypted { TSS_HEADER } else { 0 });
        let dscp = match place {
            Trim::Fabric => Dscp::default().trimmed,
            Trim::LastHop => Dscp::default().trimmed_last_hop,
        };
        self.flow.tos = dscp << 2 | self.flow.tos & 0b11;
    }

    /// Makes its checksums right again after a change: a probe's own, and the trailer.
    pub fn repair_checksums(&mut self) {
        crate::probe::repair_checksum(&mut self.bytes);
        self.flow.encapsulation(false).seal(&mut self.bytes);
    }
}

/// The headers of a datagram, if it has any.
pub(crate) fn parse_headers(datagram: &[u8]) -> Option<Headers> {
    if let Ok(pds @ Pds::Tss(_)) = Pds::parse(datagram) {
        return Some(Headers::new(pds, Ses::None));
    }
    let packet = &datagram[..datagram.len().checked_sub(trailer::LEN)?];
    Some(Headers::parse(packet).ok()?.0)
}
