//! Headers of the semantic sublayer. Fields carry the specification's names; one that the
//! packet's form lacks is zero.

use super::field::{Walker, bits, flag, int};
use super::{NextHeader, Opcode, ResponseOpcode, ReturnCode, WireError};

/// The header after the PDS header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ses {
    /// There is none.
    #[default]
    None,
    /// A request, with its extension if the opcode has one.
    Request(SesRequest),
    /// A response, with or without data.
    Response(SesResponse),
}

/// The three lengths of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RequestFormat {
    /// One packet, with no matching.
    Small,
    /// One packet.
    Medium,
    /// Any message.
    #[default]
    Standard,
}

/// One packet's share of an operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SesRequest {
    /// Which of the later fields exist.
    pub format: RequestFormat,
    /// The operation.
    pub opcode: Opcode,
    /// Always 0.
    pub version: u8,
    /// Respond only once the data is visible.
    pub dc: bool,
    /// Initiator error: do not use this packet's data.
    pub ie: bool,
    /// Addressing is relative to the job.
    pub rel: bool,
    /// `header_data` is valid.
    pub hd: bool,
    /// The message's last packet.
    pub eom: bool,
    /// The message's first packet.
    pub som: bool,
    /// Unique among the PDC's open messages.
    pub message_id: u16,
    /// The generation of the resource index.
    pub ri_generation: u8,
    /// The job.
    pub job_id: u32,
    /// The target process.
    pub pid_on_fep: u16,
    /// The queue or memory table in that process.
    pub resource_index: u16,
    /// Where the message starts in the target buffer.
    pub buffer_offset: u64,
    /// Deferrable sends and their restart requests: the token of this packet's sender.
    pub initiator_restart_token: u32,
    /// Likewise: the token of its receiver, or 0.
    pub target_restart_token: u32,
    /// The sender's identity, for matching.
    pub initiator: u32,
    /// The tag, or the memory key.
    pub match_bits: u64,
    /// With `som`: immediate data.
    pub header_data: u64,
    /// Without `som`: the payload bytes in this packet.
    pub payload_length: u16,
    /// Without `som`: where they lie in the message.
    pub message_offset: u32,
    /// The bytes in the whole message.
    pub request_length: u32,
    /// The extension of atomic opcodes.
    pub atomic: Atomic,
    /// The extension of rendezvous opcodes.
    pub rendezvous: Rendezvous,
}

/// The extension of an atomic operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Atomic {
    /// The operation.
    pub opcode: u8,
    /// The element type.
    pub datatype: u8,
    /// Caching hints.
    pub control: u8,
    /// Compare-and-swap: the value to compare with, or the mask.
    pub compare: u128,
    /// Compare-and-swap: the new value.
    pub swap: u128,
}

/// The extension of a rendezvous send: what the receiver puts in its read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rendezvous {
    /// The bytes pushed with the request.
    pub eager_length: u32,
    /// The generation of the source's index.
    pub ri_generation: u8,
    /// The source's process.
    pub pid_on_fep: u16,
    /// The source's index.
    pub resource_index: u16,
    /// The offset in the source buffer.
    pub read_offset: u64,
    /// Its key.
    pub read_key: u64,
}

/// The three forms of a response.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResponseFormat {
    /// A verdict alone.
    #[default]
    Plain,
    /// With data, for a standard request.
    Data,
    /// With data, for a small or medium request.
    SmallData,
}

/// The target's answer to one packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SesResponse {
    /// Which of the later fields exist.
    pub format: ResponseFormat,
    /// 0 if the message matched a posted buffer, 1 if it was unexpected.
    pub list: u8,
    /// The kind of response.
    pub opcode: ResponseOpcode,
    /// Always 0.
    pub version: u8,
    /// The verdict.
    pub return_code: ReturnCode,
    /// The request's message id.
    pub message_id: u16,
    /// The current generation of the resource index.
    pub ri_generation: u8,
    /// The request's job.
    pub job_id: u32,
    /// The bytes of the whole message that the target accepts.
    pub modified_length: u32,
    /// The read being answered.
    pub read_request_message_id: u16,
    /// The data bytes in this packet.
    pub payload_length: u16,
    /// Where they lie in the message.
    pub message_offset: u32,
    /// The PSN of the small or medium request being answered.
    pub original_request_psn: u32,
}

impl Ses {
    #[inline]
    pub(super) fn next_header(&self) -> NextHeader {
        match self {
            Ses::None => NextHeader::NONE,
            Ses::Request(request) => match request.format {
                RequestFormat::Small => NextHeader::REQUEST_SMALL,
                RequestFormat::Medium => NextHeader::REQUEST_MEDIUM,
                RequestFormat::Standard => NextHeader::REQUEST_STD,
            },
            Ses::Response(response) => match response.format {
                ResponseFormat::Plain => NextHeader::RESPONSE,
                ResponseFormat::Data => NextHeader::RESPONSE_DATA,
                ResponseFormat::SmallData => NextHeader::RESPONSE_DATA_SMALL,
            },
        }
    }

    /// An empty header of the form that `next` names.
    #[inline]
    pub(super) fn blank(next: NextHeader) -> Result<Ses, WireError> {
        let request = |format| Ses::Request(SesRequest { format, ..<_>::default() });
        let response = |format| Ses::Response(SesResponse { format, ..<_>::default() });
        Ok(match next {
            NextHeader::NONE => Ses::None,
            NextHeader::REQUEST_SMALL => request(RequestFormat::Small),
            NextHeader::REQUEST_MEDIUM => request(RequestFormat::Medium),
            NextHeader::REQUEST_STD => request(RequestFormat::Standard),
            NextHeader::RESPONSE => response(ResponseFormat::Plain),
            NextHeader::RESPONSE_DATA => response(ResponseFormat::Data),
            NextHeader::RESPONSE_DATA_SMALL => response(ResponseFormat::SmallData),
            NextHeader(value) => return Err(WireError::Reserved { field: "pds.next_hdr", value }),
        })
    }

    #[inline(always)]
    pub(super) fn walk(&mut self, w: &mut impl Walker) -> Result<(), WireError> {
        match self {
            Ses::None => Ok(()),
            Ses::Request(request) => request.walk(w),
            Ses::Response(response) => response.walk(w),
        }
    }
}

impl SesRequest {
    #[inline(always)]
    fn walk(&mut self, w: &mut impl Walker) -> Result<(), WireError> {
        let len = match self.format {
            RequestFormat::Small => 20,
            RequestFormat::Medium => 32,
            RequestFormat::Standard => 44,
        };
        w.begin("SES request", len)?;
        w.field("ses.opcode", flag(0, 0x3F), &mut self.opcode);
        w.field("ses.version", flag(1, 0xC0), &mut self.version);
        w.field("ses.dc", flag(1, 0x20), &mut self.dc);
        w.field("ses.ie", flag(1, 0x10), &mut self.ie);
        w.field("ses.rel", flag(1, 0x08), &mut self.rel);
        w.field("ses.hd", flag(1, 0x04), &mut self.hd);
        w.field("ses.eom", flag(1, 0x02), &mut self.eom);
        w.field("ses.som", flag(1, 0x01), &mut self.som);
        w.field("ses.ri_generation", int(4, 1), &mut self.ri_generation);
        w.field("ses.job_id", int(5, 3), &mut self.job_id);
        w.field("ses.pid_on_fep", bits(8, 2, 0x0FFF), &mut self.pid_on_fep);
        w.field("ses.resource_index", bits(10, 2, 0x0FFF), &mut self.resource_index);
        match self.format {
            RequestFormat::Standard => self.walk_standard(w),
            RequestFormat::Small | RequestFormat::Medium => self.walk_single_packet(w),
        }
        match self.opcode {
            Opcode::ATOMIC | Opcode::FETCHING_ATOMIC | Opcode::TSEND_ATOMIC | Opcode::TSEND_FETCH_ATOMIC => {
                self.atomic.walk(w)
            }
            Opcode::RENDEZVOUS_SEND | Opcode::RENDEZVOUS_TSEND => self.rendezvous.walk(w),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn walk_standard(&mut self, w: &mut impl Walker) {
        w.field("ses.message_id", int(2, 2), &mut self.message_id);
        match self.opcode {
            Opcode::DEFERRABLE_SEND | Opcode::DEFERRABLE_TSEND => self.walk_tokens(w, 12),
            _ => w.field("ses.buffer_offset", int(12, 8), &mut self.buffer_offset),
        }
        w.field("ses.initiator", int(20, 4), &mut self.initiator);
        match self.opcode {
            Opcode::DEFERRABLE_RTR => self.walk_tokens(w, 24),
            _ => w.field("ses.match_bits", int(24, 8), &mut self.match_bits),
        }
        if self.som {
            w.field("ses.header_data", int(32, 8), &mut self.header_data);
        } else {
            w.field("ses.payload_length", bits(34, 2, 0x3FFF), &mut self.payload_length);
            w.field("ses.message_offset", int(36, 4), &mut self.message_offset);
        }
        w.field("ses.request_length", int(40, 4), &mut self.request_length);
    }

    #[inline(always)]
    fn walk_tokens(&mut self, w: &mut impl Walker, byte: usize) {
        w.field("ses.initiator_restart_token", int(byte, 4), &mut self.initiator_restart_token);
        w.field("ses.target_restart_token", int(byte + 4, 4), &mut self.target_restart_token);
    }

    fn walk_single_packet(&mut self, w: &mut impl Walker) {
        let medium = self.format == RequestFormat::Medium;
        w.field("ses.request_length", bits(2, 2, 0x3FFF), &mut self.request_length);
        if medium && self.hd {
            w.field("ses.header_data", int(12, 8), &mut self.header_data);
        } else {
            w.field("ses.buffer_offset", int(12, 8), &mut self.buffer_offset);
        }
        if medium {
            w.field("ses.initiator", int(20, 4), &mut self.initiator);
            w.field("ses.match_bits", int(24, 8), &mut self.match_bits);
        }
    }
}

impl Atomic {
    /// CSWAP, its five relatives, and MSWAP.
    const WITH_OPERANDS: std::ops::RangeInclusive<u8> = 0x0D..=0x13;

    fn walk(&mut self, w: &mut impl Walker) -> Result<(), WireError> {
        w.begin("atomic extension", 4)?;
        w.field("atomic.opcode", int(0, 1), &mut self.opcode);
        w.field("atomic.datatype", int(1, 1), &mut self.datatype);
        w.field("atomic.control", int(2, 1), &mut self.control);
        if Self::WITH_OPERANDS.contains(&self.opcode) {
            w.begin("atomic operands", 32)?;
            w.wide("atomic.compare", 0, u128::MAX, &mut self.compare);
            w.wide("atomic.swap", 16, u128::MAX, &mut self.swap);
        }
        Ok(())
    }
}

impl Rendezvous {
    fn walk(&mut self, w: &mut impl Walker) -> Result<(), WireError> {
        w.begin("rendezvous extension", 24)?;
        w.field("rndv.eager_length", int(0, 4), &mut self.eager_length);
        w.field("rndv.ri_generation", int(4, 1), &mut self.ri_generation);
        w.field("rndv.pid_on_fep", bits(4, 4, 0x00FF_F000), &mut self.pid_on_fep);
        w.field("rndv.resource_index", bits(4, 4, 0x0000_0FFF), &mut self.resource_index);
        w.field("rndv.read_offset", int(8, 8), &mut self.read_offset);
        w.field("rndv.read_key", int(16, 8), &mut self.read_key);
        Ok(())
    }
}

impl SesResponse {
    /// The code, if it is neither success nor the lack of a verdict. A default response is success, whatever it holds.
    pub(crate) fn error(&self) -> Option<ReturnCode> {
        let is_error = self.opcode != ResponseOpcode::DEFAULT_RESPONSE
            && !matches!(self.return_code, ReturnCode::OK | ReturnCode::NULL);
        is_error.then_some(self.return_code)
    }

    /// Whether it says only that the packet has arrived.
    pub(crate) fn is_pending(&self) -> bool {
        match self.opcode {
            ResponseOpcode::DEFAULT_RESPONSE => false,
            ResponseOpcode::NO_RESPONSE => self.error().is_none(),
            _ => self.return_code == ReturnCode::NULL,
        }
    }

    #[inline(always)]
    fn walk(&mut self, w: &mut impl Walker) -> Result<(), WireError> {
        w.begin("SES response", if self.format == ResponseFormat::Data { 20 } else { 12 })?;
        w.field("ses.list", flag(0, 0xC0), &mut self.list);
        w.field("ses.opcode", flag(0, 0x3F), &mut self.opcode);
        w.field("ses.version", flag(1, 0xC0), &mut self.version);
        w.field("ses.return_code", flag(1, 0x3F), &mut self.return_code);
        w.field("ses.job_id", int(5, 3), &mut self.job_id);
        match self.format {
            ResponseFormat::Plain => {
                w.field("ses.message_id", int(2, 2), &mut self.message_id);
                w.field("ses.ri_generation", int(4, 1), &mut self.ri_generation);
                w.field("ses.modified_length", int(8, 4), &mut self.modified_length);
            }
            ResponseFormat::Data => {
                w.field("ses.message_id", int(2, 2), &mut self.message_id);
                w.field("ses.read_request_message_id", int(8, 2), &mut self.read_request_message_id);
                w.field("ses.payload_length", bits(10, 2, 0x3FFF), &mut self.payload_length);
                w.field("ses.modified_length", int(12, 4), &mut self.modified_length);
                w.field("ses.message_offset", int(16, 4), &mut self.message_offset);
            }
            ResponseFormat::SmallData => {
                w.field("ses.payload_length", bits(2, 2, 0x3FFF), &mut self.payload_length);
                w.field("ses.original_request_psn", int(8, 4), &mut self.original_request_psn);
            }
        }
        Ok(())
    }
}
