//! Posted receives, arriving messages, and the matching between them.

use super::{Events, Tokens};
use crate::wire::ReturnCode;
use crate::{Config, Envelope, Matching, Memory, OpError, OpId, PeerId, Placement, RegionId, Span};
use slotmap::SlotMap;
use std::collections::VecDeque;

slotmap::new_key_type! {
    pub(super) struct MessageKey;
}

/// Copying more than this costs more than the round trip of asking the sender again.
const MAX_BUFFERED: u32 = 1 << 20;

#[derive(Clone, Copy)]
struct Receive {
    op: OpId,
    matching: Matching,
    span: Span,
    placement: Placement,
}

impl Receive {
    /// How many of a message's `len` bytes the receive takes.
    fn kept(&self, len: u32) -> u32 {
        match u32::try_from(self.span.len) {
            Ok(room) if room < len => self.placement.round_down(room),
            _ => len,
        }
    }
}

/// Where a message's bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Body {
    /// Into its receive.
    Direct,
    /// Into a stash, even if its receive is posted midway, and from there in one piece.
    Buffered(RegionId),
    /// Nowhere: the sender keeps them until asked.
    Deferred(Tokens),
}

struct Incoming {
    envelope: Envelope,
    body: Body,
    missing: u32,
    /// Every message that its sender sent before it is known.
    in_order: bool,
    /// Its first packet has arrived, so `envelope.data` is known.
    has_first_packet: bool,
    receive: Option<Receive>,
    /// The number that it was claimed under, or 0.
    claim: u64,
}

/// What became of a message's first packet.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Admitted(MessageKey, Body),
    Failed(ReturnCode),
    NoRoom,
}

pub(crate) struct Matcher {
    posted: VecDeque<Receive>,
    messages: SlotMap<MessageKey, Incoming>,
    /// Messages with no receive. Those in order stand in their senders' order.
    unexpected: VecDeque<MessageKey>,
    /// How many of them are not in order.
    early: usize,
    /// Deferred messages that have a receive and wait for their restart.
    restarting: VecDeque<MessageKey>,
    max_unexpected: usize,
    buffer_room: u64,
    last_token: u32,
    last_claim: u64,
}

impl Matcher {
    pub fn new(config: &Config) -> Self {
        let (posted, messages, unexpected, restarting) = <_>::default();
        let (max_unexpected, buffer_room) = (config.max_unexpected, config.stash_bytes);
        Self {
            posted,
            messages,
            unexpected,
            early: 0,
            restarting,
            max_unexpected,
            buffer_room,
            last_token: 0,
            last_claim: 0,
        }
    }

    pub fn post(
        &mut self,
        (op, matching, span, placement): (OpId, Matching, Span, Placement),
        memory: &mut impl Memory,
        events: &mut Events,
    ) {
        let receive = Receive { op, matching, span, placement };
        match (self.find(&matching), matching.source) {
            (Some(key), _) => {
                self.unlist(key);
                self.bind(key, receive, memory, events);
            }
            (None, Some(peer)) if matching.claim != 0 => events.complete(op, Err(OpError::Abandoned(peer))),
            _ => self.posted.push_back(receive),
        }
    }

    fn find(&self, matching: &Matching) -> Option<MessageKey> {
        let takes = |it: &Incoming| {
            it.claim == matching.claim && (it.in_order || matching.any_order) && matching.fits(&it.envelope)
        };
        self.unexpected.iter().copied().find(|&key| takes(&self.messages[key]))
    }

    pub fn peek(&self, matching: &Matching) -> Option<Envelope> {
        let message = &self.messages[self.find(matching)?];
        if message.has_first_packet { Some(message.envelope) } else { None }
    }

    pub fn has_match(&self, matching: &Matching) -> bool {
        self.find(matching).is_some()
    }

    pub(super) fn on_first_packet(&mut self, key: MessageKey, data: Option<u64>) {
        if let Some(message) = self.messages.get_mut(key) {
            message.envelope.data = data;
            message.has_first_packet = true;
        }
    }

    /// Drops the chosen unexpected messages. `chosen` is also told whether the message is claimed.
    pub fn discard(
        &mut self,
        mut chosen: impl FnMut(&Envelope, bool) -> bool,
        memory: &mut impl Memory,
        events: &mut Events,
    ) {
        for key in self.unexpected.clone() {
            let message = &self.messages[key];
            if chosen(&message.envelope, message.claim != 0) {
                if let Body::Deferred(tokens) = message.body {
                    // Refusing the restart is what frees the sender.
                    events.ready_to_restart.push((message.envelope.peer, tokens));
                }
                self.end(key, Err(OpError::Cancelled), memory, events);
            }
        }
    }

    pub fn claim(&mut self, matching: Matching) -> Option<(Envelope, Matching)> {
        let key = self.find(&Matching { any_order: false, ..matching })?;
        if !self.messages[key].has_first_packet {
            return None;
        }
        self.last_claim += 1;
        let message = &mut self.messages[key];
        message.claim = self.last_claim;
        Some((message.envelope, Matching { claim: message.claim, ..matching }.from(message.envelope.peer)))
    }

    /// Gives a datagram to a receive that is waiting. Returns whether there was one.
    pub(super) fn deliver(
        &mut self,
        envelope: Envelope,
        bytes: &[u8],
        memory: &mut impl Memory,
        events: &mut Events,
    ) -> bool {
        let Some(receive) = self.take_posted(&envelope, true) else { return false };
        match check_fit(&receive, &envelope) {
            Ok(()) => {
                let kept = receive.kept(envelope.len);
                memory.place(
                    receive.span.part(0, kept.into()),
                    receive.placement,
                    &bytes[..bytes.len().min(kept as usize)],
                );
                events.deliver(receive.op, envelope);
            }
            Err(error) => events.complete(receive.op, Err(error)),
        }
        true
    }

    /// Cancels a receive unless a message has matched it. Returns whether it did.
    pub fn cancel_unmatched(&mut self, op: OpId, events: &mut Events) -> bool {
        let before = self.posted.len();
        self.withdraw(|receive| receive.op == op, OpError::Cancelled, events);
        self.posted.len() < before
    }

    pub fn unexpected(&self) -> impl Iterator<Item = Envelope> {
        self.unexpected.iter().map(|&key| self.messages[key].envelope)
    }

    /// The receives that wait for a known peer.
    pub fn operations(&self) -> impl Iterator<Item = (OpId, PeerId)> {
        let posted = self.posted.iter().filter_map(|receive| Some((receive.op, receive.matching.source?)));
        posted.chain(self.messages.values().filter_map(|it| Some((it.receive?.op, it.envelope.peer))))
    }

    /// Whether anything here would wait for ever if `peer` died.
    pub fn awaits(&self, peer: PeerId) -> bool {
        let unfinished =
            |it: &Incoming| it.receive.is_some() || (it.missing > 0 && matches!(it.body, Body::Buffered(_)));
        self.posted.iter().any(|receive| receive.matching.source == Some(peer))
            || self.messages.values().any(|it| it.envelope.peer == peer && unfinished(it))
    }

    /// Takes in a new message. `token` is its sender's, if the sender can defer it.
    pub(super) fn admit(
        &mut self,
        envelope: Envelope,
        token: Option<u32>,
        in_order: bool,
        memory: &mut impl Memory,
        events: &mut Events,
    ) -> Admission {
        let mut message = Incoming {
            envelope,
            body: Body::Direct,
            missing: envelope.len,
            in_order,
            has_first_packet: false,
            receive: None,
            claim: 0,
        };
        if let Some(receive) = self.take_posted(&envelope, in_order) {
            if let Err(error) = check_fit(&receive, &envelope) {
                events.complete(receive.op, Err(error));
                return Admission::Failed(ReturnCode::TOO_LONG);
            }
            message.receive = Some(receive);
            return Admission::Admitted(self.messages.insert(message), Body::Direct);
        }
        // Early messages must not use up the room of the one that they wait for.
        if self.unexpected.len() - if in_order { self.early } else { 0 } >= self.max_unexpected {
            return Admission::NoRoom;
        }
        let len = u64::from(envelope.len);
        let may_buffer = len <= self.buffer_room && (envelope.len <= MAX_BUFFERED || token.is_none());
        if len == 0 {
            // There is nothing to keep, and a deferral would look like success.
        } else if let Some(region) = may_buffer.then(|| memory.stash(len)).flatten() {
            self.buffer_room -= len;
            message.body = Body::Buffered(region);
        } else if let Some(sender) = token {
            self.last_token = self.last_token.checked_add(1).unwrap_or(1);
            message.body = Body::Deferred(Tokens { sender, receiver: self.last_token });
        } else {
            return Admission::NoRoom;
        }
        let body = message.body;
        let key = self.messages.insert(message);
        self.unexpected.push_back(key);
        self.early += usize::from(!in_order);
        Admission::Admitted(key, body)
    }

    /// Takes in the second attempt at a deferred message.
    pub(super) fn readmit(&mut self, envelope: Envelope, tokens: Tokens) -> Admission {
        let Some(key) = self
            .find_restarting(envelope.peer, tokens)
            .filter(|&key| Envelope { data: envelope.data, ..self.messages[key].envelope } == envelope)
        else {
            return Admission::Failed(ReturnCode::CANCELLED);
        };
        remove_key(&mut self.restarting, key);
        self.messages[key].body = Body::Direct;
        Admission::Admitted(key, Body::Direct)
    }

    /// Puts `len` new bytes where they belong, `offset` bytes into the message.
    pub(super) fn place(
        &mut self,
        key: MessageKey,
        (offset, len, bytes): (u32, u32, &[u8]),
        memory: &mut impl Memory,
        events: &mut Events,
    ) -> Result<(), ReturnCode> {
        let message = self.messages.get_mut(key).ok_or(ReturnCode::CANCELLED)?;
        let whole = message.envelope.len;
        let (span, placement) = match (message.body, &message.receive) {
            (Body::Buffered(region), _) => (Span::new(region, whole.into()), Placement::Copy),
            (Body::Direct, Some(receive)) => {
                (receive.span.part(0, receive.kept(whole).into()), receive.placement)
            }
            _ if len == 0 => return Ok(()),
            _ => return Err(ReturnCode::BAD_ADDR),
        };
        let inside = offset.checked_add(len).is_some_and(|end| end <= message.envelope.len);
        if !(inside && len <= message.missing && placement.is_boundary(offset) && placement.is_boundary(len))
        {
            return Err(ReturnCode::BAD_ADDR);
        }
        let kept = span.len.saturating_sub(offset.into()).min(len.into());
        if kept > 0 {
            memory.place(span.part(offset.into(), kept), placement, &bytes[..bytes.len().min(kept as usize)]);
        }
        message.missing -= len;
        self.finish_if_whole(key, memory, events);
        Ok(())
    }

    /// Every message before this one is now known, so it may match any receive.
    pub(super) fn mark_in_order(&mut self, key: MessageKey, memory: &mut impl Memory, events: &mut Events) {
        let Some(message) = self.messages.get(key).filter(|it| it.receive.is_none() && !it.in_order) else {
            return;
        };
        let envelope = message.envelope;
        self.unlist(key);
        self.messages[key].in_order = true;
        match self.take_posted(&envelope, true) {
            Some(receive) => self.bind(key, receive, memory, events),
            None => self.unexpected.push_back(key),
        }
    }

    pub(super) fn is_incomplete(&self, key: MessageKey) -> bool {
        self.messages.get(key).is_some_and(|message| message.missing > 0)
    }

    /// The sender will not finish this message.
    pub(super) fn abandon(&mut self, key: MessageKey, memory: &mut impl Memory, events: &mut Events) {
        if let Some(peer) = self.messages.get(key).map(|message| message.envelope.peer) {
            self.end(key, Err(OpError::Abandoned(peer)), memory, events);
        }
    }

    pub fn fail_restart(
        &mut self,
        (peer, tokens, error): (PeerId, Tokens, OpError),
        memory: &mut impl Memory,
        events: &mut Events,
    ) {
        if let Some(key) = self.find_restarting(peer, tokens) {
            self.end(key, Err(error), memory, events);
        }
    }

    /// Fails what needs `peer`. Its messages that arrived whole and in order can still be received.
    pub fn fail_peer(&mut self, peer: PeerId, error: OpError, memory: &mut impl Memory, events: &mut Events) {
        let is_unfinished = |it: &Incoming| it.envelope.peer == peer && (it.missing > 0 || !it.in_order);
        self.end_where(is_unfinished, error, memory, events);
        self.withdraw(|receive| receive.matching.source == Some(peer), error, events);
    }

    pub fn cancel(
        &mut self,
        chosen: &mut impl FnMut(OpId) -> bool,
        memory: &mut impl Memory,
        events: &mut Events,
    ) {
        self.end_where(
            |it| it.receive.is_some_and(|receive| chosen(receive.op)),
            OpError::Cancelled,
            memory,
            events,
        );
        self.withdraw(|receive| chosen(receive.op), OpError::Cancelled, events);
    }

    fn withdraw(&mut self, mut chosen: impl FnMut(&Receive) -> bool, error: OpError, events: &mut Events) {
        self.posted.retain(|receive| {
            let withdrawn = chosen(receive);
            if withdrawn {
                events.complete(receive.op, Err(error));
            }
            !withdrawn
        });
    }

    fn end_where(
        &mut self,
        mut chosen: impl FnMut(&Incoming) -> bool,
        error: OpError,
        memory: &mut impl Memory,
        events: &mut Events,
    ) {
        let keys: Vec<_> =
            self.messages.iter().filter(|(_, message)| chosen(message)).map(|(key, _)| key).collect();
        keys.into_iter().for_each(|key| self.end(key, Err(error), memory, events));
    }

    fn take_posted(&mut self, envelope: &Envelope, in_order: bool) -> Option<Receive> {
        let at = self.posted.iter().position(|receive| receive.matching.fits(envelope))?;
        if in_order || self.posted[at].matching.any_order { self.posted.remove(at) } else { None }
    }

    fn find_restarting(&self, peer: PeerId, tokens: Tokens) -> Option<MessageKey> {
        let is_it = |it: &Incoming| it.envelope.peer == peer && it.body == Body::Deferred(tokens);
        self.restarting.iter().copied().find(|&key| is_it(&self.messages[key]))
    }

    fn unlist(&mut self, key: MessageKey) {
        remove_key(&mut self.unexpected, key);
        self.early -= usize::from(!self.messages[key].in_order);
    }

    /// Gives an unexpected message its receive.
    fn bind(&mut self, key: MessageKey, receive: Receive, memory: &mut impl Memory, events: &mut Events) {
        let message = &mut self.messages[key];
        message.receive = Some(receive);
        if let Body::Deferred(tokens) = message.body {
            // Also when it does not fit: the refusal of its restart is what frees the sender.
            events.ready_to_restart.push((message.envelope.peer, tokens));
            self.restarting.push_back(key);
        }
        match check_fit(&receive, &message.envelope) {
            Ok(()) => self.finish_if_whole(key, memory, events),
            Err(error) => self.end(key, Err(error), memory, events),
        }
    }

    fn finish_if_whole(&mut self, key: MessageKey, memory: &mut impl Memory, events: &mut Events) {
        let message = &self.messages[key];
        let Some(receive) = message.receive.filter(|_| message.missing == 0) else { return };
        if let Body::Buffered(region) = message.body {
            memory.unstash(
                region,
                receive.span.part(0, receive.kept(message.envelope.len).into()),
                receive.placement,
            );
        }
        self.end(key, Ok(()), memory, events);
    }

    fn end(
        &mut self,
        key: MessageKey,
        result: Result<(), OpError>,
        memory: &mut impl Memory,
        events: &mut Events,
    ) {
        let Incoming { envelope, body, receive, .. } = self.messages[key];
        match (receive, result) {
            (Some(receive), Ok(())) => events.deliver(receive.op, envelope),
            (Some(receive), Err(error)) => events.complete(receive.op, Err(error)),
            (None, _) => self.unlist(key),
        }
        match body {
            Body::Buffered(region) => {
                memory.release(region);
                self.buffer_room += u64::from(envelope.len);
            }
            Body::Deferred(_) => remove_key(&mut self.restarting, key),
            Body::Direct => {}
        }
        self.messages.remove(key);
    }
}

fn check_fit(receive: &Receive, message: &Envelope) -> Result<(), OpError> {
    let has_room = receive.matching.truncating || u64::from(message.len) <= receive.span.len;
    if has_room && receive.placement.is_boundary(message.len) {
        Ok(())
    } else {
        Err(OpError::DoesNotFit { peer: message.peer, len: message.len, room: receive.span.len })
    }
}

fn remove_key(list: &mut VecDeque<MessageKey>, key: MessageKey) {
    if let Some(at) = list.iter().position(|&listed| listed == key) {
        list.remove(at);
    }
}
