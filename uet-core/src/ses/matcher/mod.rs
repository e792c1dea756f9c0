//! The match engine: pairs arriving messages with posted receives, and places their bytes.
//!
//! A message takes the oldest receive that fits it, and a receive the oldest message. A message that
//! has overtaken an earlier one of its PDC matches only `any_order` receives, until that one is known.

mod messages;
mod posted;
mod receive;
mod unexpected;

pub(crate) use messages::{Body, MessageKey};
pub(crate) use receive::Receive;

use super::{Events, Segment, Tokens};
use crate::collections::Slot;
use crate::wire::ReturnCode;
use crate::{Config, Envelope, Matching, Memory, OpError, OpId, PeerId, Placement, Span};
use messages::{Incoming, Messages};
use posted::Posted;
use unexpected::Unexpected;

/// Copying more than this costs more than the round trip of asking the sender again.
const MAX_BUFFERED: u32 = 1 << 20;
/// Scanning this many receives or messages is cheaper than keeping an index of them.
const MAX_SCANNED: usize = 16;

/// What became of the first packet to arrive of a message.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Admitted(MessageKey, Body),
    Failed(ReturnCode),
    /// Too many messages are waiting for their receives.
    NoRoom,
    /// It has no receive, and can be neither stashed nor deferred.
    NoBuffer,
}

pub(crate) struct Matcher {
    posted: Posted,
    unexpected: Unexpected,
    messages: Messages,
    max_unexpected: usize,
    /// The bytes left for buffering unexpected messages.
    buffer_room: u64,
    last_token: u32,
}

/// What the caller asks for.
impl Matcher {
    pub fn new(config: &Config) -> Self {
        Self {
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            messages: Messages::default(),
            max_unexpected: config.max_unexpected,
            buffer_room: config.stash_bytes,
            last_token: 0,
        }
    }

    pub fn post(&mut self, receive: Receive, memory: &mut impl Memory, events: &mut Events) {
        if let Some(slot) = self.unexpected.find(&receive.matching) {
            self.bind(slot, receive, memory, events);
        } else if receive.matching.claim != 0
            && let Some(peer) = receive.matching.source
        {
            events.complete(receive.op, Err(OpError::Abandoned(peer)));
        } else {
            self.posted.push(receive);
        }
    }

    pub fn has_match(&self, matching: &Matching) -> bool {
        self.unexpected.find(matching).is_some()
    }

    pub fn peek(&self, matching: &Matching) -> Option<Envelope> {
        let message = &self.messages.all[self.unexpected.find(matching)?];
        if message.has_first_packet { Some(message.envelope) } else { None }
    }

    pub fn claim(&mut self, matching: Matching) -> Option<(Envelope, Matching)> {
        let message = &self.messages.all[self.unexpected.find(&Matching { any_order: false, ..matching })?];
        if !message.has_first_packet {
            return None;
        }
        let claim = self.unexpected.claim(message.unexpected?);
        Some((message.envelope, Matching { claim, ..matching }.from(message.envelope.peer)))
    }

    pub fn unexpected(&self) -> impl Iterator<Item = Envelope> {
        self.unexpected.messages().map(|slot| self.messages.all[slot].envelope)
    }

    /// The receives that wait for a known peer.
    pub fn operations(&self) -> impl Iterator<Item = (OpId, PeerId)> {
        let posted = self.posted.receives().iter().filter_map(|(_, it)| Some((it.op, it.matching.source?)));
        posted.chain(self.messages.all.iter().filter_map(|(_, it)| Some((it.receive?.op, it.envelope.peer))))
    }

    /// Whether anything here would wait for ever if `peer` died.
    pub fn awaits(&self, peer: PeerId) -> bool {
        self.posted.find_source(peer).is_some()
            || self.messages.by_peer.iter(peer).any(|slot| self.messages.all[slot].missing > 0)
    }

    /// Cancels the receives with this id that no message has matched. Returns whether there were any.
    pub fn cancel_unmatched(&mut self, op: OpId, events: &mut Events) -> bool {
        let mut found = false;
        while let Some(slot) = self.posted.find_op(op) {
            self.posted.remove(slot);
            events.complete(op, Err(OpError::Cancelled));
            found = true;
        }
        found
    }

    pub fn cancel_operation(&mut self, op: OpId, memory: &mut impl Memory, events: &mut Events) {
        self.cancel_unmatched(op, events);
        if let Some(slot) = self.messages.by_op.first(op) {
            self.end(slot, Err(OpError::Cancelled), memory, events);
        }
    }

    pub fn cancel(
        &mut self,
        chosen: &mut impl FnMut(OpId) -> bool,
        memory: &mut impl Memory,
        events: &mut Events,
    ) {
        let mut next = self.messages.all.first();
        while let Some(slot) = next {
            next = self.messages.all.next(slot);
            if self.messages.all[slot].receive.is_some_and(|receive| chosen(receive.op)) {
                self.end(slot, Err(OpError::Cancelled), memory, events);
            }
        }
        let mut next = self.posted.receives().first();
        while let Some(slot) = next {
            next = self.posted.receives().next(slot);
            if chosen(self.posted.receives()[slot].op) {
                events.complete(self.posted.remove(slot).op, Err(OpError::Cancelled));
            }
        }
    }

    /// Fails what needs `peer`. Its messages that arrived whole and in order can still be received.
    pub fn fail_peer(&mut self, peer: PeerId, error: OpError, memory: &mut impl Memory, events: &mut Events) {
        let slots: Vec<_> = self.messages.by_peer.iter(peer).collect();
        for slot in slots {
            let message = &self.messages.all[slot];
            if message.missing > 0 || !message.in_order {
                self.end(slot, Err(error), memory, events);
            }
        }
        while let Some(slot) = self.posted.find_source(peer) {
            events.complete(self.posted.remove(slot).op, Err(error));
        }
    }

    /// Drops the chosen unexpected messages, apart from claimed ones.
    pub fn discard(
        &mut self,
        mut chosen: impl FnMut(&Envelope) -> bool,
        memory: &mut impl Memory,
        events: &mut Events,
    ) {
        let mut next = self.messages.all.first();
        while let Some(slot) = next {
            next = self.messages.all.next(slot);
            let message = &self.messages.all[slot];
            if let Some(entry) = message.unexpected
                && !self.unexpected.is_claimed(entry)
                && chosen(&message.envelope)
            {
                self.discard_one(slot, memory, events);
            }
        }
    }

    pub fn discard_from(&mut self, peer: PeerId, memory: &mut impl Memory, events: &mut Events) {
        let slots: Vec<_> = self.messages.by_peer.iter(peer).collect();
        for slot in slots {
            if self.messages.all[slot].unexpected.is_some() {
                self.discard_one(slot, memory, events);
            }
        }
    }

    fn discard_one(&mut self, slot: Slot, memory: &mut impl Memory, events: &mut Events) {
        let message = &self.messages.all[slot];
        if let Body::Deferred(tokens) = message.body {
            // Refusing the restart is what frees the sender.
            events.ready_to_restart.push((message.envelope.peer, tokens, message.envelope.len));
        }
        self.end(slot, Err(OpError::Cancelled), memory, events);
    }
}

/// What arrives from peers.
impl Matcher {
    /// Gives a datagram to a receive that is waiting. Returns whether there was one.
    pub fn deliver(
        &mut self,
        envelope: Envelope,
        bytes: &[u8],
        memory: &mut impl Memory,
        events: &mut Events,
    ) -> bool {
        let Some(receive) = self.take_posted(&envelope, true) else { return false };
        match receive.check_fit(&envelope) {
            Ok(()) => {
                place_start(receive.filled_by(envelope.len), receive.placement, bytes, memory);
                events.deliver(receive.op, envelope);
            }
            Err(error) => events.complete(receive.op, Err(error)),
        }
        true
    }

    /// Takes in a new message. The caller then places `segment`, or abandons the message.
    pub fn admit(
        &mut self,
        peer: PeerId,
        segment: &Segment,
        in_order: bool,
        memory: &mut impl Memory,
        events: &mut Events,
    ) -> Admission {
        let envelope = segment.envelope(peer);
        let receive = self.take_posted(&envelope, in_order);
        let mut body = Body::Direct;
        if let Some(receive) = &receive {
            if let Err(error) = receive.check_fit(&envelope) {
                events.complete(receive.op, Err(error));
                return Admission::Failed(ReturnCode::TOO_LONG);
            }
        } else {
            if self.unexpected.occupancy(in_order) >= self.max_unexpected {
                return Admission::NoRoom;
            }
            match self.find_buffer(segment, memory) {
                Some(found) => body = found,
                None => return Admission::NoBuffer,
            }
        }
        let slot = self.messages.all.push(Incoming {
            envelope,
            body,
            missing: envelope.len,
            in_order,
            has_first_packet: false,
            receive,
            unexpected: None,
        });
        if receive.is_none() {
            self.messages.all[slot].unexpected = Some(self.unexpected.push(slot, envelope, in_order));
        }
        // An expected message of one packet ends before anything could look it up.
        if receive.is_none() || segment.len < envelope.len {
            self.messages.index(slot);
        }
        Admission::Admitted(self.messages.key(slot), body)
    }

    /// Decides where an unexpected message goes.
    fn find_buffer(&mut self, segment: &Segment, memory: &mut impl Memory) -> Option<Body> {
        let (len, token) = (segment.header.request_length, segment.restart_token());
        if len == 0 {
            // There is nothing to keep, and a deferral would look like success. A foreign sender can be refused.
            return (!segment.header.dc || !segment.is_foreign()).then_some(Body::Direct);
        }
        // With `dc`, success must wait until the program can see the bytes.
        if !segment.header.dc
            && u64::from(len) <= self.buffer_room
            && (len <= MAX_BUFFERED || token.is_none())
            && let Some(region) = memory.stash(len.into())
        {
            self.buffer_room -= u64::from(len);
            return Some(Body::Buffered(region));
        }
        let sender = token?;
        self.last_token = self.last_token.checked_add(1).unwrap_or(1);
        // Sources disagree on the order of a restart request's tokens, which does not matter if they are equal.
        let receiver = if segment.is_foreign() && sender != 0 { sender } else { self.last_token };
        Some(Body::Deferred(Tokens { sender, receiver }))
    }

    /// Takes in the second attempt at a deferred message.
    pub fn readmit(&mut self, envelope: Envelope, tokens: Tokens) -> Admission {
        let Some(slot) = self.messages.find_restarting(envelope.peer, tokens) else {
            return Admission::Failed(ReturnCode::CANCELLED);
        };
        let message = &mut self.messages.all[slot];
        // Either attempt's first packet, which has the data, may still be on its way.
        if (Envelope { data: envelope.data, ..message.envelope }) != envelope {
            return Admission::Failed(ReturnCode::CANCELLED);
        }
        message.body = Body::Direct;
        self.messages.by_token.remove(slot);
        Admission::Admitted(self.messages.key(slot), Body::Direct)
    }

    pub fn on_first_packet(&mut self, key: MessageKey, data: Option<u64>) {
        if let Some(slot) = self.messages.slot(key) {
            let message = &mut self.messages.all[slot];
            message.envelope.data = data;
            message.has_first_packet = true;
        }
    }

    /// Puts a packet's bytes where they belong.
    pub fn place(
        &mut self,
        key: MessageKey,
        segment: &Segment,
        memory: &mut impl Memory,
        events: &mut Events,
    ) -> Result<(), ReturnCode> {
        let slot = self.messages.slot(key).ok_or(ReturnCode::CANCELLED)?;
        let message = &mut self.messages.all[slot];
        let (offset, len, whole) = (segment.header.message_offset, segment.len, message.envelope.len);
        let (span, placement) = match (message.body, &message.receive) {
            (Body::Buffered(region), _) => (Span::new(region, whole.into()), Placement::Copy),
            (Body::Direct, Some(receive)) => (receive.filled_by(whole), receive.placement),
            _ if len == 0 => return Ok(()),
            _ => return Err(ReturnCode::BAD_ADDR),
        };
        let inside = offset.checked_add(len).is_some_and(|end| end <= whole);
        if !(inside && len <= message.missing && placement.is_boundary(offset) && placement.is_boundary(len))
        {
            return Err(ReturnCode::BAD_ADDR);
        }
        let kept = span.len.saturating_sub(offset.into()).min(len.into());
        if kept > 0 {
            place_start(span.part(offset.into(), kept), placement, segment.bytes, memory);
        }
        message.missing -= len;
        self.finish_if_whole(slot, memory, events);
        Ok(())
    }

    /// Every message before this one is now known, so it may match any receive.
    pub fn mark_in_order(&mut self, key: MessageKey, memory: &mut impl Memory, events: &mut Events) {
        let Some(slot) = self.messages.slot(key) else { return };
        let message = &mut self.messages.all[slot];
        let (Some(entry), false) = (message.unexpected, message.in_order) else { return };
        message.in_order = true;
        let envelope = message.envelope;
        if let Some(receive) = self.take_posted(&envelope, true) {
            return self.bind(slot, receive, memory, events);
        }
        self.unexpected.remove(entry);
        self.messages.all[slot].unexpected = Some(self.unexpected.push(slot, envelope, true));
    }

    pub fn is_unexpected(&self, key: MessageKey) -> bool {
        self.messages.slot(key).is_some_and(|slot| self.messages.all[slot].receive.is_none())
    }

    pub fn is_incomplete(&self, key: MessageKey) -> bool {
        self.messages.slot(key).is_some_and(|slot| self.messages.all[slot].missing > 0)
    }

    /// The sender will not finish this message.
    pub fn abandon(&mut self, key: MessageKey, memory: &mut impl Memory, events: &mut Events) {
        if let Some(slot) = self.messages.slot(key) {
            let peer = self.messages.all[slot].envelope.peer;
            self.end(slot, Err(OpError::Abandoned(peer)), memory, events);
        }
    }

    /// The sender has cancelled the deferred message that it gave this token.
    pub fn abandon_deferred(
        &mut self,
        peer: PeerId,
        token: u32,
        memory: &mut impl Memory,
        events: &mut Events,
    ) {
        if let Some(slot) = self.messages.by_token.first((peer, token)) {
            self.end(slot, Err(OpError::Abandoned(peer)), memory, events);
        }
    }

    /// The sender of a deferred message could not be asked for it, or no longer has it.
    pub fn fail_restart(
        &mut self,
        peer: PeerId,
        tokens: Tokens,
        error: OpError,
        memory: &mut impl Memory,
        events: &mut Events,
    ) {
        if let Some(slot) = self.messages.find_restarting(peer, tokens) {
            self.end(slot, Err(error), memory, events);
        }
    }

    fn take_posted(&mut self, envelope: &Envelope, in_order: bool) -> Option<Receive> {
        let slot = self.posted.find(envelope)?;
        if in_order || self.posted.receives()[slot].matching.any_order {
            Some(self.posted.remove(slot))
        } else {
            None
        }
    }

    /// Gives an unexpected message its receive.
    fn bind(&mut self, slot: Slot, receive: Receive, memory: &mut impl Memory, events: &mut Events) {
        let message = &mut self.messages.all[slot];
        if let Some(entry) = message.unexpected.take() {
            self.unexpected.remove(entry);
        }
        message.receive = Some(receive);
        if let Body::Deferred(tokens) = message.body {
            // Also when it does not fit: the refusal of its restart is what frees the sender.
            events.ready_to_restart.push((message.envelope.peer, tokens, message.envelope.len));
        }
        match receive.check_fit(&message.envelope) {
            Ok(()) if message.missing > 0 => self.messages.by_op.push(receive.op, slot),
            Ok(()) => self.finish_if_whole(slot, memory, events),
            Err(error) => self.end(slot, Err(error), memory, events),
        }
    }

    fn finish_if_whole(&mut self, slot: Slot, memory: &mut impl Memory, events: &mut Events) {
        let message = &self.messages.all[slot];
        let (Some(receive), 0) = (&message.receive, message.missing) else { return };
        if let Body::Buffered(region) = message.body {
            memory.unstash(region, receive.filled_by(message.envelope.len), receive.placement);
        }
        self.end(slot, Ok(()), memory, events);
    }

    fn end(
        &mut self,
        slot: Slot,
        result: Result<(), OpError>,
        memory: &mut impl Memory,
        events: &mut Events,
    ) {
        let Incoming { envelope, body, receive, unexpected, .. } = self.messages.remove(slot);
        if let Some(entry) = unexpected {
            self.unexpected.remove(entry);
        }
        if let Some(receive) = receive {
            match result {
                Ok(()) => events.deliver(receive.op, envelope),
                Err(error) => events.complete(receive.op, Err(error)),
            }
        }
        if let Body::Buffered(region) = body {
            memory.release(region);
            self.buffer_room += u64::from(envelope.len);
        }
    }
}

/// Places as much of `bytes` as `to` holds.
fn place_start(to: Span, placement: Placement, bytes: &[u8], memory: &mut impl Memory) {
    memory.place(to, placement, &bytes[..bytes.len().min(to.len as usize)]);
}
