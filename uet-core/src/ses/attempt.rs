//! One attempt at sending a message, and what its responses mean for it.

use super::outgoing::{Owner, Stop};
use super::{Events, Fragment, Outgoing, Restart, atomic};
use crate::wire::{ResponseFormat, ResponseOpcode, ReturnCode, SesResponse};
use crate::{Memory, OpError, Placement};

/// A message that has been given an id.
pub(super) struct Attempt {
    pub message: Outgoing,
    /// Where its next packet starts, until the last has been cut.
    pub next_offset: Option<u32>,
    pub unanswered: u32,
    /// The target has answered one of its packets.
    pub is_known: bool,
    /// The bytes that a read has asked for and not got.
    pub missing: u32,
    /// The target's request for the next attempt, if that has come before the end of this one.
    pub restart: Option<Restart>,
    /// Some of it may have been executed.
    may_have_run: bool,
}

/// What a response leaves for the outbox to do.
pub(super) enum Followup<'a> {
    None,
    /// Place this data of a read.
    Data(&'a SesResponse, &'a [u8]),
    /// The target was not ready, and the message will be sent again.
    Retry(&'a SesResponse),
    /// One of our own targets has deferred it, and discards the rest of this attempt.
    Deferred,
}

impl Attempt {
    pub fn new(message: Outgoing) -> Self {
        Self {
            message,
            next_offset: Some(0),
            unanswered: 0,
            is_known: false,
            missing: 0,
            restart: None,
            may_have_run: false,
        }
    }

    pub fn is_done(&self) -> bool {
        self.unanswered == 0 && self.next_offset.is_none() && self.missing == 0
    }

    /// Takes a fragment's one response, with any data; `None` is an implied success.
    #[inline]
    pub fn on_response<'a>(
        &mut self,
        fragment: Fragment,
        response: Option<(&'a SesResponse, &'a [u8])>,
        events: &mut Events,
    ) -> Followup<'a> {
        self.unanswered -= 1;
        self.is_known = true;
        let response = response.filter(|it| it.0.opcode != ResponseOpcode::DEFAULT_RESPONSE);
        let error = response.and_then(|it| it.0.error());
        // On ROD, all that follows a refused first packet is discarded, however it is acknowledged.
        self.may_have_run |=
            error.is_none() && fragment.len > 0 && (fragment.offset == 0 || !self.message.is_ordered());
        match (self.message.stop, response) {
            // A target may answer the rest of such an attempt as it likes.
            (Some(Stop::Refused(_)), _) => {}
            (Some(_), _) if fragment.len == 0 || self.restart.is_some() => {}
            (_, Some((header, _))) if error.is_some() => return self.on_error(header, events),
            (_, Some((_, data))) if self.message.fetches() == Some(data.len()) => {
                self.message.value = atomic::from_big_endian(data)
            }
            _ if self.message.fetches().is_some() => self.fail(ReturnCode::AMO_UNSUPPORTED_SIZE, events),
            (_, Some((header, data))) if header.format == ResponseFormat::Data => {
                return Followup::Data(header, data);
            }
            (_, Some((header, _))) if self.is_deferred_by(header) => {
                if !self.message.is_foreign {
                    return Followup::Deferred;
                }
                // A foreign target may check or keep the rest of this attempt, so that needs its bytes.
                self.message.stop = Some(Stop::Deferred { kept: header.modified_length });
            }
            (_, Some((header, _))) if header.modified_length < self.message.len => {
                self.fail(ReturnCode::TOO_LONG, events)
            }
            _ => {}
        }
        Followup::None
    }

    /// Takes a response whose code is an error.
    #[cold]
    pub fn on_error<'a>(&mut self, header: &'a SesResponse, events: &mut Events) -> Followup<'a> {
        // Section 3.4.4.6 of the specification has every sender try again after these.
        let may_pass = match header.return_code {
            ReturnCode::NO_MATCH | ReturnCode::DISABLED_GEN => true,
            ReturnCode::BAD_GENERATION => header.ri_generation != self.message.generation,
            _ => false,
        };
        match self.message.owner {
            Owner::Caller(..) if may_pass => {
                self.message.stop = Some(Stop::Refused(header.return_code));
                return Followup::Retry(header);
            }
            Owner::Restart => self.message.end(Err(OpError::Abandoned(self.message.envelope.peer)), events),
            _ => self.fail(header.return_code, events),
        }
        Followup::None
    }

    /// A short length on the expected list is a truncation instead.
    fn is_deferred_by(&self, response: &SesResponse) -> bool {
        let kept = response.modified_length;
        self.message.is_deferrable() && (kept == 0 || (response.list == 1 && kept < self.message.len))
    }

    /// Places a read's data. Returns how many of the missing bytes it had.
    pub fn on_data(
        &mut self,
        header: &SesResponse,
        data: &[u8],
        payload_size: u32,
        memory: &mut impl Memory,
        events: &mut Events,
    ) -> u32 {
        let Some(span) = self.message.destination() else { return 0 };
        let (offset, len, payload_size) =
            (u64::from(header.message_offset), data.len() as u64, u64::from(payload_size));
        let fits = header.modified_length == self.message.envelope.len
            && offset + len <= span.len
            && len <= u64::from(self.missing);
        match header.return_code {
            // Its answers would overlap, and the count of bytes would end the read before all had come.
            ReturnCode::OK if self.message.is_foreign && offset % payload_size + len > payload_size => {
                self.fail(ReturnCode::UNSUPPORTED_SIZE, events)
            }
            ReturnCode::OK if fits => {
                memory.place(span.part(offset, len), Placement::Copy, data);
                self.missing -= len as u32;
                return len as u32;
            }
            ReturnCode::OK => self.message.end(Err(OpError::Abandoned(self.message.envelope.peer)), events),
            code => self.fail(code, events),
        }
        0
    }

    /// Ends an attempt that is done. Returns its message, if that is to have another.
    #[inline]
    pub fn finish(&mut self, events: &mut Events) -> Option<Outgoing> {
        match self.message.stop {
            // Another attempt would apply those operands twice.
            Some(Stop::Refused(code)) if self.may_have_run && self.message.is_atomic() => {
                self.fail(code, events)
            }
            Some(_) if self.message.op().is_some() => {
                let message = self.message;
                self.message.owner = Owner::Gone;
                return Some(message);
            }
            _ => self.message.end(Ok(()), events),
        }
        None
    }

    fn fail(&mut self, code: ReturnCode, events: &mut Events) {
        self.message.end(Err(OpError::Refused(self.message.envelope.peer, code)), events);
    }
}
