//! Executing one fresh request: finding or opening its message, and placing its bytes.

use super::inbox::{Admission, Body};
use super::{Stream, Tokens};
use crate::context::Context;
use crate::wire::{Opcode, Psn, RequestFormat, ResponseOpcode, ReturnCode, SesRequest, SesResponse};
use crate::{Envelope, Memory, PeerId};

/// A request's SES header and payload.
pub(crate) struct Piece<'a> {
    pub header: &'a SesRequest,
    pub bytes: &'a [u8],
    /// The payload's length, which `bytes` has too unless a simulator left it out.
    pub len: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The default response will do.
    Accepted,
    /// The sender must get this response.
    Guaranteed(SesResponse),
    /// Nothing was done, and the packet must come again.
    NoRoom,
}

impl Piece<'_> {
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

    fn respond(&self, return_code: ReturnCode) -> Verdict {
        Verdict::Guaranteed(SesResponse {
            list: (return_code == ReturnCode::OK).into(),
            opcode: ResponseOpcode::RESPONSE,
            return_code,
            message_id: self.header.message_id,
            job_id: self.header.job_id,
            ..SesResponse::default()
        })
    }
}

impl Stream {
    /// `at` is the packet's PSN and whether all before it have arrived. `restart` asks our sending
    /// half for a deferred message, and says whether it has it.
    pub fn execute(
        &mut self,
        peer: PeerId,
        (psn, no_hole_before): (Psn, bool),
        piece: &Piece,
        restart: impl FnOnce(Tokens) -> bool,
        memory: &mut impl Memory,
        cx: &mut Context,
    ) -> Verdict {
        let header = piece.header;
        let mut verdict = Verdict::Accepted;
        let index = match self.find(psn, header) {
            Ok(index) => index,
            Err(index) => {
                let in_turn = self.is_in_turn(index, header.message_id, no_hole_before);
                let admission = open(peer, header, in_turn, restart, memory, cx);
                if admission == Some(Admission::NoRoom) {
                    return Verdict::NoRoom;
                }
                self.insert(index, psn, header, in_turn);
                match admission {
                    Some(Admission::Admitted(key, body)) => {
                        let (entry, deferred) = (self.entry(index), matches!(body, Body::Deferred(_)));
                        (entry.message, entry.placing) = (Some(key), !deferred);
                        cx.counters.stashed += u64::from(matches!(body, Body::Stashed(_)));
                        if deferred {
                            cx.counters.deferred += 1;
                            verdict = piece.respond(ReturnCode::OK);
                        }
                    }
                    Some(Admission::Failed(code)) => verdict = piece.respond(code),
                    _ => {}
                }
                index
            }
        };
        let entry = self.entry(index);
        if header.eom {
            entry.end = Some(psn);
        }
        let Some(key) = entry.message.filter(|_| entry.placing) else { return verdict };
        let placed = if is_failed(header) {
            Err(ReturnCode::INITIATOR_ERROR)
        } else if header.request_length != entry.len {
            Err(ReturnCode::BAD_ADDR)
        } else {
            cx.inbox.place(key, (header.message_offset, piece.len, piece.bytes), memory, &mut cx.events)
        };
        let Err(code) = placed else { return verdict };
        entry.placing = false;
        cx.inbox.abandon(key, memory, &mut cx.events);
        piece.respond(code)
    }

    /// Acts on what the latest packet has made known: all up to `complete` are here.
    pub fn advance(&mut self, complete: Psn, memory: &mut impl Memory, cx: &mut Context) {
        while let Some(entry) = self.next_in_turn(complete) {
            if let Some(key) = entry.message {
                cx.inbox.give_turn(key, memory, &mut cx.events);
            }
        }
        while let Some(entry) = self.pop_finished(complete) {
            if let Some(key) = entry.message.filter(|&key| entry.placing && cx.inbox.is_incomplete(key)) {
                cx.inbox.abandon(key, memory, &mut cx.events);
            }
        }
    }

    /// The PDC is gone, so what is unfinished or out of turn will stay so.
    pub fn close(self, memory: &mut impl Memory, cx: &mut Context) {
        for (entry, in_turn) in self.into_entries() {
            if let Some(key) =
                entry.message.filter(|&key| !in_turn || (entry.placing && cx.inbox.is_incomplete(key)))
            {
                cx.inbox.abandon(key, memory, &mut cx.events);
            }
        }
    }
}

fn is_failed(header: &SesRequest) -> bool {
    header.ie || header.opcode == Opcode::MSG_ERROR
}

/// Starts the operation of a message's first packet. `None`: it is already done.
fn open(
    peer: PeerId,
    header: &SesRequest,
    in_turn: bool,
    restart: impl FnOnce(Tokens) -> bool,
    memory: &mut impl Memory,
    cx: &mut Context,
) -> Option<Admission> {
    let (theirs, ours) = (header.initiator_restart_token, header.target_restart_token);
    let deferrable = matches!(header.opcode, Opcode::DEFERRABLE_SEND | Opcode::DEFERRABLE_TSEND);
    let tag =
        matches!(header.opcode, Opcode::TAGGED_SEND | Opcode::DEFERRABLE_TSEND).then_some(header.match_bits);
    let envelope = Envelope {
        peer,
        queue: header.resource_index,
        tag,
        initiator: header.initiator,
        len: header.request_length,
    };
    Some(match header.opcode {
        _ if deferrable && ours != 0 => cx.inbox.readmit(envelope, Tokens { sender: theirs, receiver: ours }),
        _ if is_failed(header) => Admission::Failed(ReturnCode::INITIATOR_ERROR),
        Opcode::NO_OP => return None,
        Opcode::DEFERRABLE_RTR if theirs != 0 && restart(Tokens { sender: ours, receiver: theirs }) => {
            return None;
        }
        Opcode::DEFERRABLE_RTR => Admission::Failed(ReturnCode::CANCELLED),
        _ if header.format == RequestFormat::Small => Admission::Failed(ReturnCode::UNSUPPORTED_OP),
        Opcode::SEND | Opcode::TAGGED_SEND if header.buffer_offset != 0 => {
            Admission::Failed(ReturnCode::BAD_ADDR)
        }
        Opcode::SEND | Opcode::TAGGED_SEND | Opcode::DEFERRABLE_SEND | Opcode::DEFERRABLE_TSEND => {
            cx.inbox.admit(envelope, deferrable.then_some(theirs), in_turn, memory, &mut cx.events)
        }
        _ => Admission::Failed(ReturnCode::UNSUPPORTED_OP),
    })
}
