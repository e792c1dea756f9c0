//! Executing one fresh request: finding or opening its message, and placing its bytes.

use super::stream::Stream;
use crate::context::Context;
use crate::sender::{PdcInfo, Sender};
use crate::ses::{
    Admission, Body, Executed, MAX_IN_ACK, Outgoing, Reply, Restart, Segment, Tokens, check_message_address,
    data_header, is_remote_access, read_into_reply,
};
use crate::wire::{Opcode, Psn, RequestFormat, ReturnCode, SesRequest};
use crate::{Envelope, Memory, PeerId};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// The default response will do.
    Accepted,
    /// The sender must get this response.
    Guaranteed(Reply),
    /// Nothing was done, and the packet must come again.
    NoRoom,
}

impl Segment<'_> {
    fn respond(&self, return_code: ReturnCode) -> Outcome {
        Outcome::Guaranteed(Reply::without_data(self.header, return_code))
    }
}

/// A request that has passed the duplicate check.
pub(super) struct FreshRequest<'a> {
    pub peer: PeerId,
    pub pdc: PdcInfo,
    pub psn: Psn,
    /// Every packet before it has arrived.
    pub no_hole_before: bool,
    pub segment: &'a Segment<'a>,
}

impl Stream {
    /// `sender` is ours to the same peer, for the requests that draw data: reads and restart requests.
    pub fn execute(
        &mut self,
        request: &FreshRequest,
        sender: &mut Sender,
        memory: &mut impl Memory,
        cx: &mut Context,
    ) -> Outcome {
        let &FreshRequest { peer, psn, no_hole_before, segment, .. } = request;
        let header = segment.header;
        if is_remote_access(header.opcode) {
            return self.access(request, sender, memory, cx);
        }
        // This is how a sender says that it has cancelled a message which we deferred.
        if header.ie
            && header.target_restart_token == 0
            && let Some(token) = segment.restart_token()
            && check_message_address(header, &cx.config).is_ok()
        {
            cx.matcher.abandon_deferred(peer, token, memory, &mut cx.events);
        }
        let mut outcome = Outcome::Accepted;
        let index = match self.find(psn, header) {
            Ok(index) => index,
            Err(index) => {
                let in_order = self.is_in_order(index, header.message_id, no_hole_before);
                let admission = open(peer, segment, in_order, sender, memory, cx);
                if admission == Some(Admission::NoRoom) {
                    return Outcome::NoRoom;
                }
                self.insert(index, psn, header, in_order);
                match admission {
                    Some(Admission::Admitted(key, body)) => {
                        let (entry, deferred) = (self.entry(index), matches!(body, Body::Deferred(_)));
                        (entry.message, entry.placing) = (Some(key), !deferred);
                        cx.counters.stashed += u64::from(matches!(body, Body::Buffered(_)));
                        if deferred {
                            cx.counters.deferred += 1;
                            outcome = segment.respond(ReturnCode::OK);
                        }
                    }
                    Some(Admission::Failed(code)) => outcome = segment.respond(code),
                    _ => {}
                }
                index
            }
        };
        let entry = self.entry(index);
        if header.eom {
            entry.end = Some(psn);
        }
        if header.som
            && let Some(key) = entry.message
        {
            cx.matcher.on_first_packet(key, segment.header_data());
        }
        let (Some(key), true) = (entry.message, entry.placing) else {
            // Only an error can end an operation on memory with another opcode than its own.
            entry.placing = false;
            return outcome;
        };
        let placed = if is_failed(header) {
            Err(ReturnCode::INITIATOR_ERROR)
        } else if header.request_length != entry.len {
            Err(ReturnCode::BAD_ADDR)
        } else {
            cx.matcher.place(key, segment, memory, &mut cx.events)
        };
        let Err(code) = placed else { return outcome };
        entry.placing = false;
        cx.matcher.abandon(key, memory, &mut cx.events);
        segment.respond(code)
    }

    /// The same for a write, a read or an atomic.
    fn access(
        &mut self,
        request: &FreshRequest,
        sender: &mut Sender,
        memory: &mut impl Memory,
        cx: &mut Context,
    ) -> Outcome {
        let &FreshRequest { peer, psn, no_hole_before, segment, .. } = request;
        let (header, found) = (segment.header, self.find(psn, segment.header));
        let entry = found.ok().map(|index| &*self.entry(index));
        let (landed, immediate) = entry.map_or((0, None), |it| it.landed);
        let (landed, immediate) = (landed.saturating_add(segment.len), immediate.or(segment.header_data()));
        let ends_write = header.opcode == Opcode::WRITE && landed == header.request_length;
        let due_immediate = if ends_write { immediate } else { None };
        let executed = match entry {
            Some(entry) if entry.opcode != header.opcode || entry.len != header.request_length => {
                Err(ReturnCode::BAD_ADDR)
            }
            // The first error was the message's verdict.
            Some(entry) if !entry.placing => Ok(Executed::Nothing),
            _ if header.ie => Err(ReturnCode::INITIATOR_ERROR),
            _ if due_immediate.is_some() && cx.immediates.unclaimed() >= cx.config.max_unexpected => {
                return Outcome::NoRoom;
            }
            _ => cx.regions.execute(segment, memory, &cx.config),
        };
        let is_good = executed.is_ok() && entry.is_none_or(|it| it.placing);
        let outcome = match executed {
            Ok(Executed::Nothing) => Outcome::Accepted,
            Ok(Executed::Reply(reply)) => Outcome::Guaranteed(reply),
            Ok(Executed::Read(span)) if header.request_length as usize <= MAX_IN_ACK => {
                match read_into_reply(header, span, memory) {
                    Ok(reply) => Outcome::Guaranteed(reply),
                    Err(code) => segment.respond(code),
                }
            }
            Ok(Executed::Read(span))
                if sender.send_back(
                    request.pdc,
                    Outgoing::read_data(peer, data_header(header, 0), span),
                    cx,
                ) =>
            {
                Outcome::Accepted
            }
            Ok(Executed::Read(_)) => return Outcome::NoRoom,
            Err(code) => segment.respond(code),
        };
        let index = found.unwrap_or_else(|index| {
            self.insert(index, psn, header, self.is_in_order(index, header.message_id, no_hole_before));
            index
        });
        let entry = self.entry(index);
        entry.end = if header.eom { Some(psn) } else { entry.end };
        if entry.message.is_none() {
            (entry.placing, entry.landed) = (is_good && due_immediate.is_none(), (landed, immediate));
        }
        if is_good && let Some(immediate) = due_immediate {
            cx.immediates.land(Envelope { data: Some(immediate), ..segment.envelope(peer) }, &mut cx.events);
        }
        outcome
    }

    /// Acts on what the latest packet has made known: all up to `complete` are here.
    pub fn advance(&mut self, complete: Psn, memory: &mut impl Memory, cx: &mut Context) {
        while let Some(entry) = self.next_in_order(complete) {
            if let Some(key) = entry.message {
                cx.matcher.mark_in_order(key, memory, &mut cx.events);
            }
        }
        while let Some(entry) = self.pop_finished(complete) {
            if let Some(key) = entry.message.filter(|&key| entry.placing && cx.matcher.is_incomplete(key)) {
                cx.matcher.abandon(key, memory, &mut cx.events);
            }
        }
    }

    /// The PDC is gone, so what is unfinished or out of order will stay so.
    pub fn close(self, memory: &mut impl Memory, cx: &mut Context) {
        for (entry, in_order) in self.into_entries() {
            if let Some(key) =
                entry.message.filter(|&key| !in_order || (entry.placing && cx.matcher.is_incomplete(key)))
            {
                cx.matcher.abandon(key, memory, &mut cx.events);
            }
        }
    }
}

/// Returns whether the message that a restart request names is here.
fn restart(header: &SesRequest, sender: &mut Sender, cx: &Context) -> bool {
    let (first, second) = (header.initiator_restart_token, header.target_restart_token);
    let request = |sender, receiver| Restart {
        tokens: Tokens { sender, receiver },
        offset: header.buffer_offset,
        len: header.request_length,
    };
    // Sources disagree on the order of the tokens. The reference provider's is tried first.
    sender.restart(request(second, first), cx)
        || (sender.is_foreign() && sender.restart(request(first, second), cx))
}

fn is_failed(header: &SesRequest) -> bool {
    header.ie || header.opcode == Opcode::MSG_ERROR
}

/// Starts the operation of a message's first packet. `None`: it is already done.
fn open(
    peer: PeerId,
    segment: &Segment,
    in_order: bool,
    sender: &mut Sender,
    memory: &mut impl Memory,
    cx: &mut Context,
) -> Option<Admission> {
    let header = segment.header;
    let (theirs, ours) = (header.initiator_restart_token, header.target_restart_token);

    // A restart request cannot know our process, and has a token instead.
    if header.opcode != Opcode::DEFERRABLE_RTR
        && let Err(code) = check_message_address(header, &cx.config)
    {
        return Some(Admission::Failed(code));
    }
    Some(match header.opcode {
        _ if segment.restart_token().is_some() && ours != 0 => {
            cx.matcher.readmit(segment.envelope(peer), Tokens { sender: theirs, receiver: ours })
        }
        _ if is_failed(header) => Admission::Failed(ReturnCode::INITIATOR_ERROR),
        Opcode::NO_OP => return None,
        Opcode::DEFERRABLE_RTR if restart(header, sender, cx) => return None,
        Opcode::DEFERRABLE_RTR => Admission::Failed(ReturnCode::CANCELLED),
        _ if header.format == RequestFormat::Small => Admission::Failed(ReturnCode::UNSUPPORTED_OP),
        Opcode::SEND | Opcode::TAGGED_SEND if header.buffer_offset != 0 => {
            Admission::Failed(ReturnCode::BAD_ADDR)
        }
        Opcode::SEND | Opcode::TAGGED_SEND | Opcode::DEFERRABLE_SEND | Opcode::DEFERRABLE_TSEND => {
            cx.matcher.admit(peer, segment, in_order, memory, &mut cx.events)
        }
        _ => Admission::Failed(ReturnCode::UNSUPPORTED_OP),
    })
}
