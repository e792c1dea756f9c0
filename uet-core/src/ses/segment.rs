//! One arriving packet's share of a request.

use crate::wire::{Opcode, RequestFormat, SesRequest};
use crate::{Config, Envelope, PeerId};

/// A request's SES header and payload.
pub(crate) struct Segment<'a> {
    pub header: &'a SesRequest,
    pub bytes: &'a [u8],
    /// The payload's length, which `bytes` has too unless a simulator left it out.
    pub len: u32,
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

    /// The bytes that a read's packet asks for.
    pub fn wanted(&self, config: &Config) -> u32 {
        let header = self.header;
        let said = if header.som { header.header_data } else { header.payload_length.into() };
        let most = u32::try_from(said)
            .ok()
            .filter(|said| (1..1 << 14).contains(said))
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
