//! Posted receives, unexpected messages, deferral and the generations of the index.

use super::context::Context;
use super::{Event, Failure, Outcome, Space, Ticket, Unexpected, Variant, is_deferrable};
use std::collections::{HashMap, HashSet};
use uet_core::wire::{Opcode, ReturnCode, SesRequest};

/// What a restart request says.
#[derive(Clone, Copy)]
pub struct Restart {
    /// The token of the data's sender.
    pub sender_token: u32,
    /// That of its receiver, or 0.
    pub receiver_token: u32,
    pub offset: u32,
    pub length: u32,
}

impl Restart {
    pub fn parse(variant: &Variant, request: &SesRequest) -> Self {
        let (first, second) = (request.initiator_restart_token, request.target_restart_token);
        let (receiver_token, sender_token) =
            if variant.swaps_tokens { (second, first) } else { (first, second) };
        Self {
            sender_token,
            receiver_token,
            offset: request.buffer_offset as u32,
            length: request.request_length,
        }
    }

    pub fn header(&self, variant: &Variant) -> SesRequest {
        let mut request = SesRequest::default();
        (request.opcode, request.buffer_offset) = (Opcode::DEFERRABLE_RTR, self.offset.into());
        request.request_length = self.length;
        (request.initiator_restart_token, request.target_restart_token) = if variant.swaps_tokens {
            (self.sender_token, self.receiver_token)
        } else {
            (self.receiver_token, self.sender_token)
        };
        request
    }
}

/// What has become of a send.
pub enum Placed {
    Expected { buffer: usize, base: usize },
    Buffered { buffer: usize },
    Deferred { kept: u32 },
}

#[derive(Clone, Copy)]
struct Receive {
    ticket: Ticket,
    tag: Option<u64>,
    capacity: usize,
}

/// One message's bytes.
struct Buffer {
    data: Vec<u8>,
    filled: usize,
    receive: Option<Receive>,
}

/// An unexpected message.
struct Header {
    tag: Option<u64>,
    buffer: usize,
    /// Its sender's token, if it was deferred.
    token: Option<u32>,
}

#[derive(Clone, Copy, Default)]
struct Index {
    generation: u8,
    is_disabled: bool,
}

#[derive(Default)]
pub struct Matcher {
    /// The restart requests to send.
    pub requests: Vec<Restart>,
    /// Both oldest first.
    posted: Vec<Receive>,
    unexpected: Vec<Header>,
    buffers: Vec<Buffer>,
    /// The buffers that restarted sends will fill, by this peer's token.
    reserved: HashMap<u32, usize>,
    /// The tokens of the sends that were asked for with no reservation.
    invited: HashSet<u32>,
    indices: [Index; Space::COUNT],
}

impl Matcher {
    pub fn post(&mut self, cx: &mut Context, ticket: Ticket, tag: Option<u64>, capacity: usize) {
        let receive = Receive { ticket, tag, capacity };
        self.index(cx, if tag.is_some() { Space::Tagged } else { Space::Untagged }).is_disabled = false;
        let Some(oldest) = self.unexpected.iter().position(|header| header.tag == tag) else {
            return self.posted.push(receive);
        };
        let Header { buffer, token, .. } = self.unexpected.remove(oldest);
        match token {
            Some(sender_token) if cx.variant.unexpected == Unexpected::Defer => {
                self.posted.push(receive);
                self.invited.insert(sender_token);
                self.requests.push(Restart { sender_token, receiver_token: 0, offset: 0, length: 0 });
            }
            Some(sender_token) => {
                let (receiver_token, kept) = (cx.new_token(), &mut self.buffers[buffer]);
                let (offset, length) = (kept.filled as u32, (kept.data.len() - kept.filled) as u32);
                if offset > 0 {
                    cx.count(Event::AskedForRest);
                }
                kept.receive = Some(receive);
                self.reserved.insert(receiver_token, buffer);
                self.requests.push(Restart { sender_token, receiver_token, offset, length });
            }
            None => {
                self.buffers[buffer].receive = Some(receive);
                self.finish(cx, buffer);
            }
        }
    }

    pub fn generation(&mut self, cx: &Context, space: Space) -> u8 {
        self.index(cx, space).generation
    }

    pub fn check_generation(
        &mut self,
        cx: &mut Context,
        space: Space,
        generation: u8,
    ) -> Result<(), ReturnCode> {
        let index = *self.index(cx, space);
        if index.is_disabled {
            return Err(ReturnCode::DISABLED_GEN);
        }
        if index.generation != generation {
            cx.count(Event::RefusedGeneration);
            return Err(ReturnCode::BAD_GENERATION);
        }
        Ok(())
    }

    /// Finds a place for a send, given the first of its packets to come.
    pub fn place(
        &mut self,
        cx: &mut Context,
        is_ordered: bool,
        request: &SesRequest,
        payload: &[u8],
    ) -> Result<Placed, ReturnCode> {
        let (space, len) = (Space::of(request.opcode), request.request_length as usize);
        if request.target_restart_token != 0 {
            let buffer = self.reserved.remove(&request.target_restart_token).ok_or(ReturnCode::CANCELLED)?;
            let Buffer { ref data, filled, .. } = self.buffers[buffer];
            let is_the_rest = filled + len == data.len();
            return is_the_rest
                .then_some(Placed::Expected { buffer, base: filled })
                .ok_or(ReturnCode::TOO_LONG);
        }
        let tag = (space == Space::Tagged).then_some(request.match_bits);
        let was_invited = is_deferrable(request) && self.invited.remove(&request.initiator_restart_token);
        if let Some(oldest) = self.posted.iter().position(|receive| receive.tag == tag) {
            let receive = self.posted.remove(oldest);
            return Ok(Placed::Expected { buffer: self.new_buffer(len, Some(receive)), base: 0 });
        }

        let policy = cx.variant.unexpected;
        if policy == Unexpected::Buffer && !request.dc {
            let buffer = self.new_buffer(len, None);
            self.unexpected.push(Header { tag, buffer, token: None });
            cx.count(Event::Buffered);
            return Ok(Placed::Buffered { buffer });
        }
        // With no reservation, a later message could take the place of an ordered one.
        let may_defer = policy != Unexpected::Refuse && !(is_ordered && policy == Unexpected::Defer);
        if may_defer && is_deferrable(request) && len > 0 {
            let keeps_prefix = policy == Unexpected::KeepPrefix && request.som;
            let (buffer, kept) =
                (self.new_buffer(len, None), if keeps_prefix { payload.len().min(len / 2) } else { 0 });
            self.fill(cx, buffer, 0, &payload[..kept]);
            self.unexpected.push(Header { tag, buffer, token: Some(request.initiator_restart_token) });
            cx.count(if was_invited { Event::DeferredAgain } else { Event::Deferred });
            return Ok(Placed::Deferred { kept: kept as u32 });
        }
        if !is_ordered {
            cx.count(Event::RefusedUnordered);
            return Err(ReturnCode::NO_MATCH);
        }
        let index = self.index(cx, space);
        *index = Index { generation: index.generation.wrapping_add(1), is_disabled: true };
        cx.count(Event::DisabledIndex);
        Err(cx.variant.ordered_refusal)
    }

    pub fn fill(&mut self, cx: &mut Context, buffer: usize, offset: usize, payload: &[u8]) {
        let Buffer { data, filled, .. } = &mut self.buffers[buffer];
        data[offset..][..payload.len()].copy_from_slice(payload);
        *filled += payload.len();
        self.finish(cx, buffer);
    }

    /// Ends a buffer's receive, if it has one and is full.
    fn finish(&mut self, cx: &mut Context, buffer: usize) {
        let Buffer { data, filled, receive } = &mut self.buffers[buffer];
        if let Some(Receive { ticket, capacity, .. }) = receive.take_if(|_| *filled == data.len()) {
            let failure = (data.len() > capacity).then_some(Failure::Code(ReturnCode::TOO_LONG));
            cx.outcomes.insert(ticket, Outcome { failure, data: std::mem::take(data), ..Outcome::default() });
        }
    }

    fn new_buffer(&mut self, len: usize, receive: Option<Receive>) -> usize {
        self.buffers.push(Buffer { data: vec![0; len], filled: 0, receive });
        self.buffers.len() - 1
    }

    fn index(&mut self, cx: &Context, space: Space) -> &mut Index {
        &mut self.indices[if cx.variant.shares_generation { 0 } else { space as usize }]
    }
}
