//! The messages that one PDC sends, one after the other.
//!
//! Every send is deferrable, so the receiver decides whether an unexpected message is stashed or
//! stays here until its receive is posted. No budget has to be agreed, and none can be overrun.

use super::outgoing::{BuiltPacket, Owner};
use super::{Events, Fragment, Outgoing, Tokens, atomic};
use crate::profile::Sizes;
use crate::wire::{ResponseFormat, ResponseOpcode, ReturnCode, SesResponse};
use crate::{Config, Memory, OpError, OpId, Placement, RegionId, push_sparingly};
use std::collections::VecDeque;

/// Half of the ids, so that none is used twice at once.
const MAX_STARTED: usize = 1 << 15;
/// Reads ask for no more packets than this at once, since the target must remember each.
const MAX_READ_AHEAD: u64 = 1024;

/// A message that has been given an id.
struct Started {
    message: Outgoing,
    /// Where its next packet starts, until the last has been cut.
    next_offset: Option<u32>,
    unanswered: u32,
    /// The bytes that a read has asked for and not got.
    missing: u32,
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
    /// The sum of `missing`.
    reading: u64,
}

impl Outbox {
    pub fn new(sizes: Sizes) -> Self {
        let (queued, started, deferred) = <_>::default();
        Self { sizes, queued, started, first_id: 0, deferred, queued_charge: 0, reading: 0 }
    }

    pub fn push(&mut self, message: Outgoing) {
        self.queued_charge += message.charge(0, self.sizes);
        push_sparingly(&mut self.queued, message);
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
        let unfinished = self.unfinished().map(|(message, offset)| message.charge(offset, self.sizes));
        self.queued_charge + unfinished.unwrap_or(0)
    }

    /// Whether the next packet may be cut now.
    pub fn has_room(&self) -> bool {
        // A read's bytes are taken as they leave its target, so an ordered write could change them until then.
        let is_fenced =
            || self.unfinished().is_none() && self.queued.front().is_some_and(Outgoing::waits_for_reads);
        self.started.len() < MAX_STARTED
            && (self.reading == 0
                || (self.reading < MAX_READ_AHEAD * u64::from(self.sizes.payload) && !is_fenced()))
    }

    pub fn is_reading(&self) -> bool {
        self.reading > 0
    }

    pub fn queued(&self) -> usize {
        self.queued.len()
    }

    /// Cuts the next packet, and says how many bytes it carries.
    pub fn next_fragment(&mut self) -> Option<(Fragment, u16)> {
        if self.unfinished().is_none() {
            let message = self.queued.pop_front()?;
            self.queued_charge -= message.charge(0, self.sizes);
            push_sparingly(
                &mut self.started,
                Started { message, next_offset: Some(0), unanswered: 0, missing: 0 },
            );
        }
        let message_id = self.first_id.wrapping_add(self.started.len() as u16).wrapping_sub(1);
        let started = self.started.back_mut()?;
        let fragment = started.message.fragment(message_id, &mut started.next_offset, self.sizes)?;
        started.unanswered += 1;
        let asked = started.message.destination().map_or(0, |_| fragment.len);
        started.missing += u32::from(asked);
        self.reading += u64::from(asked);
        Some((fragment, fragment.len - asked))
    }

    fn index(&self, message_id: u16) -> usize {
        message_id.wrapping_sub(self.first_id).into()
    }

    /// The packet of an unanswered fragment.
    pub fn packet(&self, fragment: Fragment, config: &Config) -> BuiltPacket {
        self.started[self.index(fragment.message_id)].message.build(fragment, config)
    }

    /// Takes a fragment's one response, with any data; `None` is an implied success.
    pub fn on_response(
        &mut self,
        fragment: Fragment,
        response: Option<(&SesResponse, &[u8])>,
        memory: &mut impl Memory,
        events: &mut Events,
    ) {
        let index = self.index(fragment.message_id);
        self.started[index].unanswered -= 1;
        let message = &mut self.started[index].message;
        let peer = message.envelope.peer;
        let has_verdict = |it: &(&SesResponse, &[u8])| {
            it.0.opcode != ResponseOpcode::DEFAULT_RESPONSE && it.0.return_code != ReturnCode::NULL
        };
        let mut refuse =
            |message: &mut Outgoing, code| message.end(Err(OpError::Refused(peer, code)), events);
        match response.filter(has_verdict) {
            Some(_)
                if matches!(message.owner, Owner::Restart)
                    && response.is_some_and(|it| it.0.return_code != ReturnCode::OK) =>
            {
                message.end(Err(OpError::Abandoned(peer)), events)
            }
            Some((header, _)) if header.return_code != ReturnCode::OK => refuse(message, header.return_code),
            Some((_, data)) if message.fetches() == Some(data.len()) => {
                message.value = atomic::from_big_endian(data)
            }
            _ if message.fetches().is_some() => refuse(message, ReturnCode::AMO_UNSUPPORTED_SIZE),
            Some((header, data)) if header.format == ResponseFormat::Data => {
                return self.land(index, header, data, memory, events);
            }
            Some((header, _)) if header.modified_length == 0 && message.may_be_deferred() => {
                self.deferred.push_back(*message);
                message.owner = Owner::Deferred;
            }
            Some((header, _)) if header.modified_length < message.envelope.len => {
                refuse(message, ReturnCode::TOO_LONG)
            }
            _ => {}
        }
        self.settle(index, events);
    }

    /// Takes a fresh packet of the return direction.
    pub fn on_read_data(
        &mut self,
        header: &SesResponse,
        data: &[u8],
        memory: &mut impl Memory,
        events: &mut Events,
    ) {
        let index = self.index(header.read_request_message_id);
        if index < self.started.len() {
            self.land(index, header, data, memory, events);
        }
    }

    fn land(
        &mut self,
        index: usize,
        header: &SesResponse,
        data: &[u8],
        memory: &mut impl Memory,
        events: &mut Events,
    ) {
        let Started { message, missing, .. } = &mut self.started[index];
        if let Some(span) = message.destination() {
            let (offset, len) = (u64::from(header.message_offset), data.len() as u64);
            let fits = header.modified_length == message.envelope.len
                && offset + len <= span.len
                && len <= u64::from(*missing);
            match header.return_code {
                ReturnCode::OK if fits => {
                    memory.place(span.part(offset, len), Placement::Copy, data);
                    (*missing, self.reading) = (*missing - len as u32, self.reading - len);
                }
                ReturnCode::OK => message.end(Err(OpError::Abandoned(message.envelope.peer)), events),
                code => message.end(Err(OpError::Refused(message.envelope.peer, code)), events),
            }
        }
        self.settle(index, events);
    }

    /// Ends the message if nothing more is to come for it.
    fn settle(&mut self, index: usize, events: &mut Events) {
        let is_done = |it: &Started| it.unanswered == 0 && it.next_offset.is_none() && it.missing == 0;
        let started = &mut self.started[index];
        if started.message.destination().is_none() {
            self.reading -= u64::from(std::mem::take(&mut started.missing));
        }
        if is_done(started) {
            started.message.end(Ok(()), events);
        }
        while self.started.front().is_some_and(is_done) {
            self.started.pop_front();
            self.first_id = self.first_id.wrapping_add(1);
        }
    }

    /// No packet names this region from now on.
    pub fn revoke(&mut self, region: RegionId) {
        self.started
            .iter_mut()
            .map(|it| &mut it.message)
            .chain(&mut self.queued)
            .for_each(|it| it.revoke(region));
        self.resize(self.sizes);
    }

    /// The target wants a deferred message, which goes next. Returns whether it is here.
    pub fn restart(&mut self, tokens: Tokens) -> bool {
        let is_it = |message: &Outgoing| message.tokens.sender == tokens.sender && message.may_be_deferred();
        let message = if let Some(at) = self.deferred.iter().position(is_it) {
            self.deferred.remove(at)
        } else {
            // The request can overtake the response that defers.
            self.started.iter_mut().map(|it| &mut it.message).find(|it| is_it(it)).map(|attempt| {
                let message = *attempt;
                attempt.owner = Owner::Deferred;
                message
            })
        };
        let Some(mut message) = message else { return false };
        message.tokens = tokens;
        self.queued_charge += message.charge(0, self.sizes);
        let behind_other_restarts = self.queued.partition_point(|queued| queued.tokens.receiver != 0);
        self.queued.insert(behind_other_restarts, message);
        true
    }

    pub fn cancel(&mut self, chosen: &mut impl FnMut(OpId) -> bool, events: &mut Events) {
        let mut cancel = |message: &mut Outgoing| {
            let cancelled = message.op().is_some_and(&mut *chosen);
            if cancelled {
                message.end(Err(OpError::Cancelled), events);
            }
            cancelled
        };
        // A receive is waiting for a restart, so that one still goes, as an error.
        self.queued.retain_mut(|message| !cancel(message) || message.tokens.receiver != 0);
        self.deferred.retain_mut(|message| !cancel(message));
        self.started.iter_mut().for_each(|started| _ = cancel(&mut started.message));
        // From the back, as the front may be removed. A read that was only waiting for data is over.
        for index in (0..self.started.len()).rev() {
            if self.started.get(index).is_some_and(|it| it.missing > 0) {
                self.settle(index, events);
            }
        }
        self.resize(self.sizes);
    }

    /// Packets are cut to these sizes from now on.
    pub fn resize(&mut self, sizes: Sizes) {
        self.sizes = sizes;
        self.queued_charge = self.queued.iter().map(|message| message.charge(0, sizes)).sum();
    }

    pub fn operations(&self) -> impl Iterator<Item = OpId> {
        let all = self.started.iter().map(|it| &it.message).chain(&self.queued).chain(&self.deferred);
        all.filter_map(Outgoing::op)
    }

    /// The next message is the first of a new PDC.
    pub fn renumber(&mut self) {
        self.first_id = 0;
    }

    /// The PDC is lost. What it may have delivered in part fails: on another PDC the same bytes
    /// would have new PSNs, pass the duplicate check and be reduced twice.
    pub fn fail_started(&mut self, error: OpError, events: &mut Events) {
        self.reading = 0;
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
    use crate::memory::tests::NoMemory;
    use crate::wire::{Ses, SesRequest};
    use crate::{Message, PeerId, Span};

    fn outbox_with(len: u32) -> Outbox {
        let mut outbox = Outbox::new(Sizes::new(&Config::default()));
        outbox.push(Outgoing::new(
            OpId(1),
            &Message::new(PeerId(0), Span::new(RegionId(0), len.into())),
            len,
            7,
        ));
        outbox
    }

    fn next_packet(outbox: &mut Outbox) -> (Fragment, SesRequest, Option<Span>) {
        let fragment = outbox.next_fragment().unwrap().0;
        let BuiltPacket { ses: Ses::Request(header), payload, .. } =
            outbox.packet(fragment, &Config::default())
        else {
            panic!()
        };
        (fragment, header, payload)
    }

    #[test]
    fn a_send_completes_when_every_packet_is_answered() {
        let (mut outbox, mut events) = (outbox_with(5000), Events::default());
        assert_eq!(outbox.backlog(), 4096 + 112 + 1024);
        let (first, last) = (next_packet(&mut outbox), next_packet(&mut outbox));
        assert!(
            first.1.som && last.1.eom && last.2.unwrap().range() == (4096..5000) && outbox.backlog() == 0
        );
        outbox.on_response(last.0, None, &mut NoMemory, &mut events);
        assert!(events.completions.is_empty());
        outbox.on_response(first.0, None, &mut NoMemory, &mut events);
        assert!(events.completions[0].result.is_ok() && outbox.is_empty());
    }

    #[test]
    fn a_restart_that_overtakes_the_deferral_sends_the_message_once_more() {
        let (mut outbox, mut events) = (outbox_with(20_000), Events::default());
        let first = next_packet(&mut outbox);
        assert!(outbox.restart(Tokens { sender: 7, receiver: 9 }));
        let deferral =
            SesResponse { opcode: ResponseOpcode::RESPONSE, return_code: ReturnCode::OK, ..<_>::default() };
        outbox.on_response(first.0, Some((&deferral, &[])), &mut NoMemory, &mut events);
        let (end, again) = (next_packet(&mut outbox), next_packet(&mut outbox));
        assert!(end.1.eom && !end.1.ie && end.2.is_none());
        assert!(again.1.som && again.1.target_restart_token == 9 && again.1.message_id == 1);
        assert!(events.completions.is_empty() && !outbox.restart(Tokens { sender: 7, receiver: 9 }));
    }

    #[test]
    fn a_cancelled_send_never_names_its_span_again() {
        let (mut outbox, mut events) = (outbox_with(20_000), Events::default());
        let first = next_packet(&mut outbox);
        outbox.cancel(&mut |_| true, &mut events);
        assert_eq!(events.completions[0].result, Err(OpError::Cancelled));
        let BuiltPacket { ses: Ses::Request(resent), payload: data, .. } =
            outbox.packet(first.0, &Config::default())
        else {
            panic!()
        };
        let end = next_packet(&mut outbox);
        assert!(resent.ie && data.is_none() && end.1.ie && end.1.eom && end.2.is_none());
    }
}
