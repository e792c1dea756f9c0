//! Responses to requests, with the little data that one can carry.

use crate::wire::{ResponseFormat, ResponseOpcode, ReturnCode, SesRequest, SesResponse};

/// The longest read that is answered in its ACK.
pub(crate) const MAX_IN_ACK: usize = 16;

/// What became of a message that did not simply go into a receive or a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Stashed,
    Deferred,
    Failed(ReturnCode),
    /// With the current one.
    BadGeneration(u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reply {
    pub header: SesResponse,
    data: [u8; MAX_IN_ACK],
}

impl Reply {
    pub fn of(request: &SesRequest, verdict: Verdict) -> Self {
        let (return_code, modified_length, ri_generation) = match verdict {
            Verdict::Stashed => (ReturnCode::OK, request.request_length, 0),
            Verdict::Deferred => (ReturnCode::OK, 0, 0),
            Verdict::Failed(code) => (code, 0, 0),
            Verdict::BadGeneration(current) => (ReturnCode::BAD_GENERATION, 0, current),
        };
        let header = SesResponse {
            modified_length,
            ri_generation,
            list: (return_code == ReturnCode::OK).into(),
            opcode: ResponseOpcode::RESPONSE,
            return_code,
            message_id: request.message_id,
            job_id: request.job_id,
            ..SesResponse::default()
        };
        Self { header, ..Self::default() }
    }

    pub fn with_data(request: &SesRequest, bytes: &[u8]) -> Self {
        let mut data = [0; MAX_IN_ACK];
        data[..bytes.len()].copy_from_slice(bytes);
        Self { header: data_header(request, bytes.len() as u16), data }
    }

    pub fn data(&self) -> &[u8] {
        &self.data[..self.header.payload_length.into()]
    }
}

/// The header of `len` bytes that answer a read's packet.
pub(crate) fn data_header(request: &SesRequest, len: u16) -> SesResponse {
    SesResponse {
        format: ResponseFormat::Data,
        opcode: ResponseOpcode::RESPONSE_W_DATA,
        return_code: ReturnCode::OK,
        // Some peers look the read up by the wrong one.
        message_id: request.message_id,
        read_request_message_id: request.message_id,
        job_id: request.job_id,
        modified_length: request.request_length,
        payload_length: len,
        message_offset: request.message_offset,
        ..SesResponse::default()
    }
}
