//! Executing one fresh request: finding or opening its message, and placing its bytes.

use super::generations::Generations;
use super::stream::{Entry, Stream};
use crate::context::Context;
use crate::sender::{PdcInfo, Sender};
use crate::ses::{
    Admission, Body, Executed, MAX_IN_ACK, MessageKey, Outgoing, Reply, Restart, Segment, Tokens, Verdict,
    check_message_address, data_header, is_remote_access, read_into_reply,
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

impl Entry {
    /// Our own senders need only the first verdict on a message, and none if it is stashed. A foreign one gets
    /// the same response to every packet, unless an error follows.
    fn respond(&mut self, verdict: Option<Verdict>, segment: &Segment) -> Outcome {
        let verdict = if segment.is_foreign() {
            self.verdict = verdict.or(self.verdict);
            self.verdict
        } else {
            verdict.filter(|&verdict| verdict != Verdict::Stashed)
        };
        verdict.map_or(Outcome::Accepted, |verdict| Outcome::Guaranteed(Reply::of(segment.header, verdict)))
    }
}

/// What the first packet to arrive of a message has started.
enum Opened {
    Message(MessageKey, Body),
    /// There is nothing to receive.
    Done,
    Refused(Verdict),
    NoRoom,
}

/// A request that has passed the duplicate check.
pub(super) struct FreshRequest<'a> {
    pub peer: PeerId,
    pub pdc: PdcInfo,
    pub psn: Psn,
    /// Every packet before its message has arrived.
    pub no_hole_before: bool,
    pub segment: &'a Segment<'a>,
}

impl Stream {
    /// `sender` is ours to the same peer, for the requests that draw data: reads and restart requests.
    pub fn execute(
        &mut self,
        request: &FreshRequest,
        generations: &mut Generations,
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
            && !segment.is_foreign()
            && header.target_restart_token == 0
            && let Some(token) = segment.restart_token()
            && check_message_address(header, &cx.config).is_ok()
        {
            cx.matcher.abandon_deferred(peer, token, memory, &mut cx.events);
        }
        let mut verdict = None;
        let index = match self.find(psn, header) {
            Ok(index) => index,
            Err(index) => {
                let in_order = self.is_in_order(index, header.message_id, no_hole_before);
                let mut message = None;
                match open(request, in_order, generations, sender, memory, cx) {
                    Opened::NoRoom => return Outcome::NoRoom,
                    Opened::Done => {}
                    Opened::Refused(refusal) => verdict = Some(refusal),
                    Opened::Message(key, Body::Direct) => {
                        let is_stashed = header.request_length == 0 && cx.matcher.is_unexpected(key);
                        (message, verdict) = (Some(key), is_stashed.then_some(Verdict::Stashed));
                    }
                    Opened::Message(key, Body::Buffered(_)) => {
                        cx.counters.stashed += 1;
                        (message, verdict) = (Some(key), Some(Verdict::Stashed));
                    }
                    Opened::Message(key, Body::Deferred(_)) => {
                        cx.counters.deferred += 1;
                        (message, verdict) = (Some(key), Some(Verdict::Deferred));
                    }
                }
                self.insert(index, psn, header, in_order);
                let entry = self.entry(index);
                (entry.message, entry.placing) =
                    (message, message.is_some() && verdict != Some(Verdict::Deferred));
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
            return entry.respond(verdict, segment);
        };
        let placed = if is_failed(header) {
            Err(ReturnCode::INITIATOR_ERROR)
        } else if header.request_length != entry.len {
            Err(ReturnCode::BAD_ADDR)
        } else {
            cx.matcher.place(key, segment, memory, &mut cx.events)
        };
        if let Err(code) = placed {
            (entry.placing, verdict) = (false, Some(Verdict::Failed(code)));
            cx.matcher.abandon(key, memory, &mut cx.events);
        }
        entry.respond(verdict, segment)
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
        let reply = match executed {
            Ok(Executed::Nothing) => Ok(None),
            Ok(Executed::Reply(reply)) => Ok(Some(reply)),
            Ok(Executed::Read(span)) if header.request_length as usize <= MAX_IN_ACK => {
                read_into_reply(header, span, memory).map(Some)
            }
            Ok(Executed::Read(span))
                if sender.send_back(
                    request.pdc,
                    Outgoing::read_data(peer, data_header(header, 0), span),
                    cx,
                ) =>
            {
                Ok(None)
            }
            Ok(Executed::Read(_)) => return Outcome::NoRoom,
            Err(code) => Err(code),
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
        match reply {
            Ok(Some(reply)) => Outcome::Guaranteed(reply),
            reply => entry.respond(reply.err().map(Verdict::Failed), segment),
        }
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

/// Starts the operation of a message's first packet.
fn open(
    request: &FreshRequest,
    in_order: bool,
    generations: &mut Generations,
    sender: &mut Sender,
    memory: &mut impl Memory,
    cx: &mut Context,
) -> Opened {
    let &FreshRequest { peer, segment, .. } = request;
    let header = segment.header;
    let (theirs, ours) = (header.initiator_restart_token, header.target_restart_token);

    // A restart request cannot know our process, and has a token instead.
    if header.opcode != Opcode::DEFERRABLE_RTR
        && let Err(code) = check_message_address(header, &cx.config)
    {
        return Opened::Refused(Verdict::Failed(code));
    }
    let admission = match header.opcode {
        _ if segment.restart_token().is_some() && ours != 0 => {
            cx.matcher.readmit(segment.envelope(peer), Tokens { sender: theirs, receiver: ours })
        }
        _ if is_failed(header) => Admission::Failed(ReturnCode::INITIATOR_ERROR),
        Opcode::NO_OP => return Opened::Done,
        Opcode::DEFERRABLE_RTR if restart(header, sender, cx) => return Opened::Done,
        Opcode::DEFERRABLE_RTR => Admission::Failed(ReturnCode::CANCELLED),
        _ if header.format == RequestFormat::Small => Admission::Failed(ReturnCode::UNSUPPORTED_OP),
        Opcode::SEND | Opcode::TAGGED_SEND if header.buffer_offset != 0 => {
            Admission::Failed(ReturnCode::BAD_ADDR)
        }
        Opcode::SEND | Opcode::TAGGED_SEND | Opcode::DEFERRABLE_SEND | Opcode::DEFERRABLE_TSEND => {
            if segment.is_foreign() && header.ri_generation != generations.current(header) {
                return Opened::Refused(Verdict::BadGeneration(generations.current(header)));
            }
            cx.matcher.admit(peer, segment, in_order, memory, &mut cx.events)
        }
        _ => Admission::Failed(ReturnCode::UNSUPPORTED_OP),
    };
    match admission {
        Admission::Admitted(key, body) => Opened::Message(key, body),
        Admission::Failed(code) => Opened::Refused(Verdict::Failed(code)),
        Admission::NoBuffer if segment.is_foreign() => {
            cx.counters.refused += 1;
            if !request.pdc.ordered {
                return Opened::Refused(Verdict::Failed(ReturnCode::NO_MATCH));
            }
            generations.advance(header);
            Opened::Refused(Verdict::Failed(ReturnCode::DISABLED_GEN))
        }
        Admission::NoBuffer | Admission::NoRoom => Opened::NoRoom,
    }
}
