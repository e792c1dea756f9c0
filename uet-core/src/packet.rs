//! Packets as they enter and leave the endpoint.

use crate::wire::{HeaderBytes, Headers, Pds, PdsType, Ses, trailer};
use crate::{PeerId, Span};

/// What congestion control adds to a packet's headers and payload: UDP, the trailer, and the
/// specification's flat 40 bytes for the layers below.
pub(crate) const NOMINAL_OVERHEAD: u32 = 8 + trailer::LEN as u32 + 40;

/// Where a switch cut a packet short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trim {
    /// Inside the fabric, so the path is to blame.
    Fabric,
    /// On the port that faces the receiver.
    LastHop,
}

/// What the network says about a packet that arrived.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Arrival {
    /// Its sender.
    pub peer: PeerId,
    /// The index of its entropy value, which the answer usually echoes.
    pub entropy: u16,
    /// Its sender is another implementation. `entropy` is then the value itself, and each
    /// [answer](Transmit::is_answer) has it too.
    pub is_foreign: bool,
    /// It has an ECN mark.
    pub marked: bool,
    /// Its DSCP says that it was trimmed.
    pub trim: Option<Trim>,
    /// Payload bytes that a simulator left out.
    pub elided: u32,
}

impl Arrival {
    /// A whole, unmarked packet.
    pub fn new(peer: PeerId, entropy: u16) -> Self {
        Self { peer, entropy, is_foreign: false, marked: false, trim: None, elided: 0 }
    }
}

/// The queue that a packet asks of switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Class {
    /// Low priority, trimmable and ECN-capable.
    Data,
    /// High priority.
    Control,
}

/// A packet to send: `header`, then the bytes of `payload`, then the trailer. The driver must read
/// the payload before it next calls the endpoint for anything but another packet.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transmit {
    /// Its receiver.
    pub peer: PeerId,
    /// The index of its entropy value.
    pub entropy: u16,
    /// Its traffic class.
    pub class: Class,
    /// Its PDS and SES headers.
    pub header: HeaderBytes,
    /// Its data, if it has any.
    pub payload: Option<Span>,
}

impl Transmit {
    pub(crate) fn control(peer: PeerId, entropy: u16, pds: Pds, ses: Ses) -> Self {
        Self { peer, entropy, class: Class::Control, header: Headers::new(pds, ses).encode(), payload: None }
    }

    /// Whether it is an ACK, a NACK or a RUDI response, which UET sends with the entropy value of its cause.
    pub fn is_answer(&self) -> bool {
        matches!(
            PdsType(self.header[0] >> 3),
            PdsType::ACK | PdsType::ACK_CC | PdsType::NACK | PdsType::RUDI_RESP
        )
    }

    /// The length of the UDP payload: headers, data and trailer.
    pub fn wire_len(&self) -> usize {
        self.header.len() + self.payload.map_or(0, |span| span.len as usize) + trailer::LEN
    }
}
