//! Everything that we send to one peer, on a few PDCs that open and close as needed.

mod ccc;
mod feedback;
mod initiator;
mod reads;
mod timeouts;

use crate::congestion::Credit;
use crate::context::Context;
use crate::pds::{Content, State, TARGET_IDS};
use crate::profile::Sizes;
use crate::ses::{Events, Outbox, Outgoing, Tokens};
use crate::wire::{Ack, Control, ControlType, Nack, Pds, Psn, Ses, SesResponse};
use crate::{Delivery, Memory, Message, Nanos, OpError, OpId, PeerId, PeerReport, Transmit, earliest};
use ccc::Ccc;
use feedback::End;
use initiator::{InitiatorPdc, Phase};

/// Messages never interleave on a PDC, so restart requests, keep-alives and urgent messages have
/// one of their own. They are single packets, and congestion control does not hold them.
const URGENT: usize = 0;
const BULK: usize = 1;
const ORDERED: usize = 2;

struct SendQueue {
    outbox: Outbox,
    pdc: Option<Box<InitiatorPdc>>,
}

impl SendQueue {
    fn new(sizes: Sizes) -> Self {
        Self { outbox: Outbox::new(sizes), pdc: None }
    }

    fn can_send(&self, ccc: &Ccc, now: Nanos) -> bool {
        self.pdc.as_ref().is_some_and(|pdc| pdc.can_send(&self.outbox, ccc, now))
    }
}

pub(crate) struct Sender {
    peer: PeerId,
    /// `ORDERED` is made on first use, and those after it come and go with the peer's PDCs.
    queues: Vec<SendQueue>,
    /// The lane that sent last, apart from the urgent one.
    turn: usize,
    ccc: Ccc,
    last_id: u16,
    last_token: u32,
}

/// What identifies a PDC. Its return direction, which carries read data, is set up from the same values.
#[derive(Clone, Copy)]
pub(crate) struct PdcInfo {
    pub id: u16,
    pub remote_id: u16,
    pub start: Psn,
    pub ordered: bool,
}

impl Sender {
    pub fn new(peer: PeerId, cx: &mut Context) -> Self {
        let (queues, ccc) = (vec![SendQueue::new(cx.sizes), SendQueue::new(cx.sizes)], Ccc::new(peer, cx));
        Self { peer, queues, turn: BULK, ccc, last_id: cx.random() as u16, last_token: cx.random() }
    }

    /// Returns the message's serial.
    pub fn send(&mut self, op: OpId, message: &Message, len: u32, cx: &Context) -> u32 {
        self.last_token = self.last_token.wrapping_add(1);
        // A message may stay deferred for a whole lap of the tokens.
        while self.queues.iter().any(|queue| queue.outbox.holds_token(self.last_token)) {
            self.last_token = self.last_token.wrapping_add(1);
        }
        let queue = match message.to.delivery {
            Delivery::Rod => self.add_ordered_queue(cx),
            _ if message.urgent && len <= self.sizes(cx).payload => URGENT,
            _ => BULK,
        };
        self.push(queue, Outgoing::new(op, message, len, self.last_token), cx);
        self.last_token
    }

    fn add_ordered_queue(&mut self, cx: &Context) -> usize {
        self.queues.resize_with(self.queues.len().max(ORDERED + 1), || SendQueue::new(self.ccc.sizes(cx)));
        ORDERED
    }

    fn push(&mut self, queue: usize, message: Outgoing, cx: &Context) {
        self.ccc.cwnd.on_resume(cx.now);
        let SendQueue { outbox, pdc } = &mut self.queues[queue];
        if let Some(pdc) = pdc.as_mut().filter(|_| !outbox.has_unsent()) {
            pdc.on_resume(cx.now);
        }
        outbox.push(message);
    }

    pub fn ask_for_restart(&mut self, tokens: Tokens) {
        self.push_control(Outgoing::ready_to_restart(self.peer, tokens));
    }

    /// Queues a message of the protocol's own.
    fn push_control(&mut self, mut message: Outgoing) {
        message.serial = self.last_token;
        self.queues[URGENT].outbox.push(message);
    }

    /// The target wants a deferred message. Returns whether it is here.
    pub fn restart(&mut self, tokens: Tokens, _cx: &Context) -> bool {
        let Some((index, message)) = self.take_deferred(tokens.sender) else { return false };
        self.queues[index].outbox.restart(message, tokens);
        true
    }

    fn take_deferred(&mut self, token: u32) -> Option<(usize, Outgoing)> {
        for take in [Outbox::take_deferred, Outbox::take_started] {
            for (index, queue) in self.queues.iter_mut().enumerate() {
                if let Some(message) = take(&mut queue.outbox, token) {
                    return Some((index, message));
                }
            }
        }
        None
    }

    pub fn cancel_operation(&mut self, op: OpId, serial: u32, events: &mut Events) {
        for queue in &mut self.queues {
            if queue.outbox.cancel_waiting(op, serial, events) {
                return;
            }
        }
        for queue in &mut self.queues {
            if queue.outbox.cancel_started(op, events) {
                return;
            }
        }
    }

    /// Makes the peer answer, if nothing outstanding does already.
    pub fn keep_alive(&mut self, cx: &mut Context) {
        self.open(URGENT, cx).keep_alive(cx.now);
    }

    fn open(&mut self, queue: usize, cx: &mut Context) -> &mut InitiatorPdc {
        if self.queues[queue].pdc.is_none() {
            self.queues[queue].outbox.renumber();
            // Counting up keeps an id out of use for as long as possible.
            let mut ids =
                std::iter::successors(Some(self.last_id), |id| Some(id.wrapping_add(1) % TARGET_IDS)).skip(1);
            self.last_id = ids.find(|&id| id != 0 && self.find(id).is_none()).unwrap_or(1);
        }
        self.queues[queue].pdc.get_or_insert_with(|| {
            cx.counters.pdcs_opened += 1;
            let start = cx.config.start_psn.unwrap_or_else(|| Psn(cx.random()));
            let mut pdc = Box::new(InitiatorPdc::new(self.peer, self.last_id, start, queue != URGENT, cx));
            pdc.ordered = queue == ORDERED;
            pdc
        })
    }

    pub fn has_pdc(&self, id: u16) -> bool {
        self.find(id).is_some()
    }

    fn find(&self, id: u16) -> Option<usize> {
        self.queues.iter().position(|queue| queue.pdc.as_ref().is_some_and(|pdc| pdc.id == id))
    }

    /// Opens, clears and closes PDCs as the events since the last call require.
    pub fn settle(&mut self, cx: &mut Context) {
        for index in 0..self.queues.len() {
            while let Some(message) = self.queues[index].outbox.take_cancellation() {
                self.push_control(message);
            }
        }
        for index in 0..self.queues.len() {
            if index <= ORDERED && self.queues[index].outbox.has_unsent() {
                self.open(index, cx);
            }
            let SendQueue { outbox, pdc: Some(pdc) } = &mut self.queues[index] else { continue };
            // A request would carry the clear for free, but sends wait for their completion until then.
            let can_clear =
                pdc.window.get(pdc.window.first()).is_some_and(|front| front.state == State::Answered);
            if pdc.clear_owed && can_clear && !pdc.can_send(outbox, &self.ccc, cx.now) {
                pdc.send_clear(self.ccc.paths.proven(), cx);
            }
            if pdc.lacks_credit(outbox) && pdc.credit.as_mut().is_some_and(Credit::take_request) {
                pdc.ask_for_credit(self.ccc.paths.proven(), outbox, &self.ccc, cx);
            }
            let wanted = pdc.phase == Phase::Draining || (pdc.phase == Phase::Open && cx.closing);
            // Only its initiator closes a PDC, and not before its reads have come back.
            if wanted
                && index <= ORDERED
                && pdc.window.is_empty()
                && !outbox.has_unsent()
                && !outbox.is_reading()
            {
                if pdc.remote_id.is_some() {
                    pdc.phase = Phase::Closing;
                    pdc.enqueue(Content::Close, 0, cx.now);
                } else {
                    self.end(index, End::Closed, cx);
                }
            }
        }
    }

    pub fn can_send(&self, now: Nanos) -> bool {
        self.queues.iter().any(|queue| queue.can_send(&self.ccc, now))
    }

    /// Appends a burst of up to `budget` packets.
    pub fn transmit(&mut self, budget: usize, out: &mut Vec<Transmit>, cx: &mut Context) {
        let mut in_order =
            [URGENT].into_iter().chain(self.turn + 1..self.queues.len()).chain(BULK..self.queues.len());
        let Some(index) = in_order.find(|&index| self.queues[index].can_send(&self.ccc, cx.now)) else {
            return;
        };
        self.turn = if index == URGENT { self.turn } else { index };
        let SendQueue { outbox, pdc: Some(pdc) } = &mut self.queues[index] else { return };
        let mut left = budget.min(self.ccc.burst(cx));
        while left > 0 {
            // Nothing follows the last repairs to expose their loss.
            let is_tail = !outbox.has_unsent() && pdc.window.waiting_bytes() <= 4 * cx.sizes.full_packet();
            // After a timeout, all that was learnt is in doubt.
            let paths = &mut self.ccc.paths;
            let choose = || if pdc.may_force { paths.explore(cx.now) } else { paths.choose(cx.now, is_tail) };
            let (entropy, before) = (pdc.path.filter(|_| pdc.ordered).unwrap_or_else(choose), out.len());
            let end = if cx.config.sprays_packets { left - 1 } else { 0 };
            while left > end {
                out.extend(pdc.transmit(entropy, outbox, &mut self.ccc, cx));
                left = if pdc.can_send(outbox, &self.ccc, cx.now) { left - 1 } else { 0 };
            }
            pdc.path = Some(entropy);
            self.ccc.paths.spend(&out[before..]);
        }
    }

    /// Runs `act` on the PDC that has this id, and ends the PDC if it says so.
    fn with_pdc(
        &mut self,
        id: u16,
        cx: &mut Context,
        act: impl FnOnce(&mut InitiatorPdc, &mut Outbox, &mut Ccc, &mut Context) -> Option<End>,
    ) {
        let index = self.find(id);
        let Some((index, SendQueue { outbox, pdc: Some(pdc) })) =
            index.map(|index| (index, &mut self.queues[index]))
        else {
            cx.counters.stale += 1;
            return;
        };
        match act(pdc, outbox, &mut self.ccc, cx) {
            Some(end) => self.end(index, end, cx),
            None if pdc.ordered && std::mem::take(&mut pdc.must_rewind) => pdc.rewind(cx),
            None => {}
        }
    }

    fn end(&mut self, index: usize, end: End, cx: &mut Context) {
        let queue = &mut self.queues[index];
        queue.pdc = None;
        match end {
            End::Closed => cx.counters.pdcs_closed += 1,
            End::Reset(code) if index > ORDERED => {
                queue.outbox.fail_all(OpError::Reset(self.peer, code), &mut cx.events)
            }
            End::Reset(code) => queue.outbox.fail_started(OpError::Reset(self.peer, code), &mut cx.events),
        }
    }

    pub fn on_ack(
        &mut self,
        ack: &Ack,
        response: Option<(&SesResponse, &[u8])>,
        memory: &mut impl Memory,
        cx: &mut Context,
    ) {
        self.with_pdc(ack.dpdcid, cx, |pdc, outbox, ccc, cx| {
            pdc.on_ack((ack, response), memory, outbox, ccc, cx)
        });
    }

    pub fn on_nack(&mut self, nack: &Nack, cx: &mut Context) {
        self.with_pdc(nack.dpdcid, cx, |pdc, _, ccc, cx| pdc.on_nack(nack, ccc, cx));
    }

    /// A grant, or a request to clear or to close.
    pub fn on_control(&mut self, entropy: u16, control: &Control, cx: &mut Context) {
        self.with_pdc(control.ids.dpdcid, cx, |pdc, _, _, cx| {
            match control.ctl_type {
                _ if !pdc.accepts(control.ids.spdcid) => cx.counters.stale += 1,
                ControlType::CREDIT => pdc.on_grant(control.payload >> 8, cx.now),
                ControlType::CLEAR_REQ => pdc.send_clear(entropy, cx),
                _ => {
                    pdc.drain();
                    let (spdcid, dpdcid) = (pdc.id, control.ids.spdcid);
                    let ack =
                        Ack { retx: control.retx, cack_psn: control.psn, spdcid, dpdcid, ..Ack::default() };
                    cx.reply(Transmit::control(pdc.peer, entropy, Pds::Ack(ack), Ses::None));
                }
            }
            None
        });
    }

    pub fn deadline(&self, cx: &Context) -> Option<Nanos> {
        earliest(
            self.queues.iter().map(|queue| Some(queue.pdc.as_ref()?.deadline(&queue.outbox, &self.ccc, cx))),
        )
    }

    pub fn on_timeout(&mut self, cx: &mut Context) {
        for index in 0..self.queues.len() {
            if let Some(id) = self.queues[index].pdc.as_ref().map(|pdc| pdc.id) {
                self.with_pdc(id, cx, |pdc, outbox, ccc, cx| pdc.on_timeout(outbox, ccc, cx));
            }
        }
    }

    /// Whether any message or keep-alive depends on the peer.
    pub fn is_waiting(&self) -> bool {
        let unanswered = |pdc: &InitiatorPdc| pdc.phase != Phase::Closing && !pdc.window.is_empty();
        self.queues
            .iter()
            .any(|queue| !queue.outbox.is_empty() || queue.pdc.as_deref().is_some_and(unanswered))
    }

    /// Whether a PDC has had packets outstanding, and no progress, since the last call.
    pub fn take_stalled(&mut self) -> bool {
        let pdcs = self.queues.iter_mut().filter_map(|queue| queue.pdc.as_mut());
        pdcs.fold(false, |any, pdc| any | (!std::mem::take(&mut pdc.progressed) && !pdc.window.is_empty()))
    }

    pub fn report(&self) -> PeerReport {
        let Ccc { rtt, cwnd, counts, .. } = &self.ccc;
        PeerReport {
            peer: self.peer,
            rtt: rtt.is_sampled().then(|| rtt.smoothed()),
            window: cwnd.window(),
            paths: counts.by_entropy(),
        }
    }

    pub fn operations(&self) -> impl Iterator<Item = (OpId, PeerId)> {
        self.queues.iter().flat_map(|queue| queue.outbox.operations()).map(|op| (op, self.peer))
    }

    pub fn resize(&mut self, cx: &Context) {
        self.queues.iter_mut().for_each(|queue| queue.outbox.resize(self.ccc.sizes(cx)));
    }

    pub fn limit_payload(&mut self, max_payload: u32, cx: &Context) {
        self.ccc.max_payload = max_payload;
        self.resize(cx);
    }

    pub fn ack_delay(&self) -> Nanos {
        self.ccc.ack_delay
    }

    /// The sizes of packets to this peer.
    pub fn sizes(&self, cx: &Context) -> Sizes {
        self.ccc.sizes(cx)
    }

    pub fn is_closed(&self) -> bool {
        self.queues.iter().all(|queue| queue.pdc.is_none() && queue.outbox.is_empty())
    }

    pub fn cancel(&mut self, chosen: &mut impl FnMut(OpId) -> bool, cx: &mut Context) {
        self.queues.iter_mut().for_each(|queue| queue.outbox.cancel(chosen, &mut cx.events));
    }

    pub fn fail(&mut self, error: OpError, cx: &mut Context) {
        for queue in &mut self.queues {
            queue.pdc = None;
            queue.outbox.fail_all(error, &mut cx.events);
        }
    }
}
