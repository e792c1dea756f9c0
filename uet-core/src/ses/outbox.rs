//! The messages that one PDC sends, one after the other.
//!
//! Every send is deferrable, so the receiver decides whether an unexpected message is stashed or
//! stays here until its receive is posted. No budget has to be agreed, and none can be overrun.

use super::{Events, Tokens};
use crate::profile::Sizes;
use crate::wire::{Opcode, ResponseOpcode, ReturnCode, SesRequest, SesResponse};
use crate::{Config, Envelope, Message, OpError, OpId, PeerId, Span};
use std::collections::VecDeque;

/// One packet's share of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fragment {
    pub message_id: u16,
    pub len: u16,
    offset: u32,
    last: bool,
}

/// Who waits for a message, and lends its bytes.
#[derive(Clone, Copy, Debug)]
enum Owner {
    Send(OpId, Span),
    /// It asks a peer to restart a deferred message.
    Restart,
    /// The target has deferred it, and discards the rest of this attempt.
    Deferred,
    /// Its operation has ended, so what remains is sent without data and marked as an error.
    Gone,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Outgoing {
    owner: Owner,
    opcode: Opcode,
    envelope: Envelope,
    tokens: Tokens,
    lazy: bool,
}

impl Outgoing {
    pub fn send(op: OpId, message: &Message, len: u32, token: u32) -> Self {
        Self {
            owner: Owner::Send(op, message.data),
            opcode: if message.tag.is_some() { Opcode::DEFERRABLE_TSEND } else { Opcode::DEFERRABLE_SEND },
            envelope: Envelope {
                peer: message.to,
                queue: message.queue,
                tag: message.tag,
                initiator: message.initiator.unwrap_or(0),
                len,
            },
            tokens: Tokens { sender: token, receiver: 0 },
            lazy: message.lazy,
        }
    }

    pub fn ready_to_restart(peer: PeerId, tokens: Tokens) -> Self {
        let envelope = Envelope { peer, queue: 0, tag: None, initiator: 0, len: 0 };
        Self { owner: Owner::Restart, opcode: Opcode::DEFERRABLE_RTR, envelope, tokens, lazy: true }
    }

    fn end(&mut self, result: Result<(), OpError>, events: &mut Events) {
        match (self.owner, result) {
            (Owner::Send(op, _), _) => events.complete(op, result.map(|()| self.envelope)),
            (Owner::Restart, Err(error)) => {
                events.not_restarted.push((self.envelope.peer, self.tokens, error))
            }
            (Owner::Deferred, _) => return,
            _ => {}
        }
        self.owner = Owner::Gone;
    }

    fn may_be_deferred(&self) -> bool {
        matches!(self.owner, Owner::Send(..)) && self.tokens.receiver == 0 && self.envelope.len > 0
    }

    /// The bytes from `offset` on that are still to be sent.
    fn left(&self, offset: u32) -> u32 {
        if matches!(self.owner, Owner::Send(..)) { self.envelope.len - offset } else { 0 }
    }
}

/// A message that has been given an id.
struct Started {
    message: Outgoing,
    /// Where its next packet starts, until the last has been cut.
    next_offset: Option<u32>,
    unanswered: u32,
}

pub(crate) struct Outbox {
    sizes: Sizes,
    queued: VecDeque<Outgoing>,
    /// In the order of their ids, which count up from `first_id` and tell the target the send order.
    started: VecDeque<Started>,
    first_id: u16,
    /// Kept until the target asks for them.
    deferred: VecDeque<Outgoing>,
    /// The credit that `queued` will need.
    queued_charge: u64,
}

impl Outbox {
    pub fn new(sizes: Sizes) -> Self {
        let (queued, started, deferred) = <_>::default();
        Self { sizes, queued, started, first_id: 0, deferred, queued_charge: 0 }
    }

    pub fn push(&mut self, message: Outgoing) {
        self.queued_charge += self.sizes.message_charge(message.left(0));
        self.queued.push_back(message);
    }

    fn unfinished(&self) -> Option<(&Outgoing, u32)> {
        self.started.back().and_then(|started| Some((&started.message, started.next_offset?)))
    }

    pub fn has_unsent(&self) -> bool {
        !self.queued.is_empty() || self.unfinished().is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.started.is_empty() && self.deferred.is_empty()
    }

    /// The credit that everything unsent will need.
    pub fn backlog(&self) -> u64 {
        let unfinished =
            self.unfinished().map(|(message, offset)| self.sizes.message_charge(message.left(offset)));
        self.queued_charge + unfinished.unwrap_or(0)
    }

    /// Cuts the next packet.
    pub fn next_fragment(&mut self) -> Option<Fragment> {
        if self.unfinished().is_none() {
            let message = self.queued.pop_front()?;
            self.queued_charge -= self.sizes.message_charge(message.left(0));
            self.started.push_back(Started { message, next_offset: Some(0), unanswered: 0 });
        }
        let message_id = self.first_id.wrapping_add(self.started.len() as u16).wrapping_sub(1);
        let started = self.started.back_mut()?;
        let offset = started.next_offset?;
        let left = started.message.left(offset);
        let len = left.min(self.sizes.payload);
        started.next_offset = (len < left).then_some(offset + len);
        started.unanswered += 1;
        Some(Fragment { message_id, offset, len: len as u16, last: len == left })
    }

    fn index(&self, fragment: Fragment) -> usize {
        fragment.message_id.wrapping_sub(self.first_id).into()
    }

    /// The header and data of an unanswered fragment, and whether somebody waits for its ACK.
    pub fn packet(&self, fragment: Fragment, config: &Config) -> (SesRequest, Option<Span>, bool) {
        let message = &self.started[self.index(fragment)].message;
        let data = match message.owner {
            Owner::Send(_, span) if fragment.len > 0 => {
                Some(span.part(fragment.offset.into(), fragment.len.into()))
            }
            _ => None,
        };
        let Tokens { sender, receiver } = message.tokens;
        let (ours, theirs) =
            if message.opcode == Opcode::DEFERRABLE_RTR { (receiver, sender) } else { (sender, receiver) };
        let header = SesRequest {
            opcode: message.opcode,
            ie: matches!(message.owner, Owner::Gone),
            rel: true,
            som: fragment.offset == 0,
            eom: fragment.last,
            message_id: fragment.message_id,
            job_id: config.job_id,
            resource_index: message.envelope.queue,
            initiator_restart_token: ours,
            target_restart_token: theirs,
            initiator: message.envelope.initiator,
            match_bits: message.envelope.tag.unwrap_or(0),
            payload_length: if data.is_some() { fragment.len } else { 0 },
            message_offset: fragment.offset,
            request_length: message.envelope.len,
            ..SesRequest::default()
        };
        (header, data, fragment.last && !message.lazy)
    }

    /// Takes a fragment's one response; `None` is an implied success.
    pub fn on_response(&mut self, fragment: Fragment, response: Option<&SesResponse>, events: &mut Events) {
        let index = self.index(fragment);
        let started = &mut self.started[index];
        started.unanswered -= 1;
        let message = &mut started.message;
        let peer = message.envelope.peer;
        let has_verdict = |it: &&SesResponse| {
            it.opcode != ResponseOpcode::DEFAULT_RESPONSE && it.return_code != ReturnCode::NULL
        };
        match response.filter(has_verdict).map(|it| (it.return_code, it.modified_length)) {
            None => {}
            Some((ReturnCode::OK, accepted)) if accepted >= message.envelope.len => {}
            Some((ReturnCode::OK, 0)) if message.may_be_deferred() => {
                self.deferred.push_back(*message);
                message.owner = Owner::Deferred;
            }
            Some((ReturnCode::OK, _)) => {
                message.end(Err(OpError::Refused(peer, ReturnCode::TOO_LONG)), events)
            }
            Some(_) if message.opcode == Opcode::DEFERRABLE_RTR => {
                message.end(Err(OpError::Abandoned(peer)), events)
            }
            Some((code, _)) => message.end(Err(OpError::Refused(peer, code)), events),
        }
        let is_done = |started: &Started| started.unanswered == 0 && started.next_offset.is_none();
        if is_done(started) {
            started.message.end(Ok(()), events);
        }
        while self.started.front().is_some_and(is_done) {
            self.started.pop_front();
            self.first_id = self.first_id.wrapping_add(1);
        }
    }

    /// The target wants a deferred message, which goes next. Returns whether it is here.
    pub fn restart(&mut self, tokens: Tokens) -> bool {
        let is_it = |message: &Outgoing| message.tokens.sender == tokens.sender && message.may_be_deferred();
        let message =
            if let Some(at) = self.deferred.iter().position(is_it) {
                self.deferred.remove(at)
            } else {
                // The request can overtake the response that defers.
                self.started.iter_mut().map(|it| &mut it.message).find(|it| is_it(it)).map(|attempt| {
                    std::mem::replace(attempt, Outgoing { owner: Owner::Deferred, ..*attempt })
                })
            };
        let Some(message) = message else { return false };
        self.queued_charge += self.sizes.message_charge(message.left(0));
        let behind_other_restarts = self.queued.partition_point(|queued| queued.tokens.receiver != 0);
        self.queued.insert(behind_other_restarts, Outgoing { tokens, ..message });
        true
    }

    pub fn cancel(&mut self, chosen: &mut impl FnMut(OpId) -> bool, events: &mut Events) {
        let mut cancel = |message: &mut Outgoing| {
            let cancelled = matches!(message.owner, Owner::Send(op, _) if chosen(op));
            if cancelled {
                message.end(Err(OpError::Cancelled), events);
            }
            cancelled
        };
        // A receive is waiting for a restart, so that one still goes, as an error.
        self.queued.retain_mut(|message| !cancel(message) || message.tokens.receiver != 0);
        self.deferred.retain_mut(|message| !cancel(message));
        self.started.iter_mut().for_each(|started| _ = cancel(&mut started.message));
        self.resize(self.sizes);
    }

    /// Packets are cut to these sizes from now on.
    pub fn resize(&mut self, sizes: Sizes) {
        self.sizes = sizes;
        self.queued_charge = self.queued.iter().map(|message| sizes.message_charge(message.left(0))).sum();
    }

    pub fn operations(&self) -> impl Iterator<Item = OpId> {
        let all = self.started.iter().map(|it| &it.message).chain(&self.queued).chain(&self.deferred);
        all.filter_map(|message| if let Owner::Send(op, _) = message.owner { Some(op) } else { None })
    }

    /// The next message is the first of a new PDC.
    pub fn renumber(&mut self) {
        self.first_id = 0;
    }

    /// The PDC is lost. What it may have delivered in part fails: on another PDC the same bytes
    /// would have new PSNs, pass the duplicate check and be reduced twice.
    pub fn fail_started(&mut self, error: OpError, events: &mut Events) {
        let started = self.started.drain(..).map(|started| started.message);
        started.chain(self.deferred.drain(..)).for_each(|mut message| message.end(Err(error), events));
    }

    pub fn fail_all(&mut self, error: OpError, events: &mut Events) {
        self.fail_started(error, events);
        self.queued.drain(..).for_each(|mut message| message.end(Err(error), events));
        self.queued_charge = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RegionId;

    fn outbox_with(len: u32) -> Outbox {
        let mut outbox = Outbox::new(Sizes::new(&Config::default()));
        outbox.push(Outgoing::send(
            OpId(1),
            &Message::new(PeerId(0), Span::new(RegionId(0), len.into())),
            len,
            7,
        ));
        outbox
    }

    fn cut(outbox: &mut Outbox) -> (Fragment, SesRequest, Option<Span>) {
        let fragment = outbox.next_fragment().unwrap();
        let (header, data, _) = outbox.packet(fragment, &Config::default());
        (fragment, header, data)
    }

    #[test]
    fn a_send_completes_when_every_packet_is_answered() {
        let (mut outbox, mut events) = (outbox_with(5000), Events::default());
        assert_eq!(outbox.backlog(), 4096 + 112 + 1024);
        let (first, last) = (cut(&mut outbox), cut(&mut outbox));
        assert!(
            first.1.som && last.1.eom && last.2.unwrap().range() == (4096..5000) && outbox.backlog() == 0
        );
        outbox.on_response(last.0, None, &mut events);
        assert!(events.completions.is_empty());
        outbox.on_response(first.0, None, &mut events);
        assert!(events.completions[0].result.is_ok() && outbox.is_empty());
    }

    #[test]
    fn a_restart_that_overtakes_the_deferral_sends_the_message_once_more() {
        let (mut outbox, mut events) = (outbox_with(20_000), Events::default());
        let first = cut(&mut outbox);
        assert!(outbox.restart(Tokens { sender: 7, receiver: 9 }));
        let deferral =
            SesResponse { opcode: ResponseOpcode::RESPONSE, return_code: ReturnCode::OK, ..<_>::default() };
        outbox.on_response(first.0, Some(&deferral), &mut events);
        let (end, again) = (cut(&mut outbox), cut(&mut outbox));
        assert!(end.1.eom && !end.1.ie && end.2.is_none());
        assert!(again.1.som && again.1.target_restart_token == 9 && again.1.message_id == 1);
        assert!(events.completions.is_empty() && !outbox.restart(Tokens { sender: 7, receiver: 9 }));
    }

    #[test]
    fn a_cancelled_send_never_names_its_span_again() {
        let (mut outbox, mut events) = (outbox_with(20_000), Events::default());
        let first = cut(&mut outbox);
        outbox.cancel(&mut |_| true, &mut events);
        assert_eq!(events.completions[0].result, Err(OpError::Cancelled));
        let (resent, data, _) = outbox.packet(first.0, &Config::default());
        let end = cut(&mut outbox);
        assert!(resent.ie && data.is_none() && end.1.ie && end.1.eom && end.2.is_none());
    }
}
