//! One arriving packet's share of a request.

use crate::wire::{Opcode, RequestFormat, SesRequest};
use crate::{Config, Envelope, PeerId};

/// A request's SES header and payload.
pub(crate) struct Segment<'a> {
    pub header: &'a SesRequest,
    pub bytes: &'a [u8],
    /// The payload's length, which `bytes` has too unless a simulator left it out.
    pub len: u32,
    /// The payload size that is set for its sender, if that is foreign.
    pub foreign_payload: Option<u32>,
}

impl Segment<'_> {
    pub fn is_well_formed(&self) -> bool {
        let header = self.header;
        let end = header.message_offset.checked_add(self.len);
        let says_its_length =
            header.som || header.opcode == Opcode::READ || u32::from(header.payload_length) == self.len;
        let is_whole = header.format == RequestFormat::Standard || (header.som && header.eom);
        header.version == 0
            && says_its_length
            && is_whole
            && end.is_some_and(|end| end <= header.request_length)
    }

    pub fn is_foreign(&self) -> bool {
        self.foreign_payload.is_some()
    }

    /// How many packets of its message come before it, at least. All but the last have the same length.
    pub fn packets_before(&self) -> u32 {
        if self.header.eom { 0 } else { self.header.message_offset.checked_div(self.len).unwrap_or(0) }
    }

    /// The bytes that a read's packet asks for.
    pub fn wanted(&self, config: &Config) -> u32 {
        let header = self.header;
        let said = match header.som {
            true if self.is_foreign() => 0,
            true => header.header_data,
            false => header.payload_length.into(),
        };
        let most = u32::try_from(said)
            .ok()
            .filter(|said| (1..1 << 14).contains(said))
            .or(self.foreign_payload)
            .unwrap_or(config.payload_size);
        most.min(header.request_length - header.message_offset)
    }

    /// Only a message's first packet has room for it.
    pub fn header_data(&self) -> Option<u64> {
        if self.header.som && self.header.hd { Some(self.header.header_data) } else { None }
    }

    pub fn envelope(&self, peer: PeerId) -> Envelope {
        let header = self.header;
        let has_tag = matches!(header.opcode, Opcode::TAGGED_SEND | Opcode::DEFERRABLE_TSEND | Opcode::WRITE);
        let tag = has_tag.then_some(header.match_bits);
        Envelope {
            peer,
            queue: header.resource_index,
            tag,
            initiator: header.initiator,
            len: header.request_length,
            data: self.header_data(),
        }
    }

    /// The sender's name for the message, if it is a deferrable send.
    pub fn restart_token(&self) -> Option<u32> {
        match self.header.opcode {
            Opcode::DEFERRABLE_SEND | Opcode::DEFERRABLE_TSEND => Some(self.header.initiator_restart_token),
            _ => None,
        }
    }
}
