//! Everything that we send to one peer, on a few PDCs that open and close as needed.

mod feedback;
mod initiator;
mod reads;
mod route;
mod silence;

use crate::congestion::Credit;
use crate::context::Context;
use crate::pds::{Content, State, TARGET_IDS};
use crate::profile::Sizes;
use crate::ses::{Outbox, Outgoing, Tokens};
use crate::wire::{Ack, Control, ControlType, Nack, Pds, Psn, Ses, SesResponse};
use crate::{Delivery, Memory, Message, Nanos, OpError, OpId, PeerId, PeerReport, Transmit, earliest};
use feedback::End;
use initiator::{Initiator, Phase};
use route::Route;

/// Messages never interleave on a PDC, so restart requests, signs of life and urgent messages have
/// one of their own. They are single packets, and congestion control does not hold them.
const URGENT: usize = 0;
const BULK: usize = 1;
const ORDERED: usize = 2;

struct Lane {
    outbox: Outbox,
    pdc: Option<Box<Initiator>>,
}

impl Lane {
    fn new(sizes: Sizes) -> Self {
        Self { outbox: Outbox::new(sizes), pdc: None }
    }

    fn can_send(&self, route: &Route, now: Nanos) -> bool {
        self.pdc.as_ref().is_some_and(|pdc| pdc.can_send(&self.outbox, route, now))
    }
}

pub(crate) struct Sender {
    peer: PeerId,
    /// `ORDERED` is made on first use, and those after it come and go with the peer's PDCs.
    lanes: Vec<Lane>,
    /// The lane that sent last, apart from the urgent one.
    turn: usize,
    route: Route,
    last_id: u16,
    last_token: u32,
}

/// One direction of a PDC, as the end that is not its usual sender or receiver must know it.
#[derive(Clone, Copy)]
pub(crate) struct Pdc {
    pub id: u16,
    pub remote_id: u16,
    pub start: Psn,
    pub ordered: bool,
}

impl Sender {
    pub fn new(peer: PeerId, cx: &mut Context) -> Self {
        let (lanes, route) = (vec![Lane::new(cx.sizes), Lane::new(cx.sizes)], Route::new(cx));
        Self { peer, lanes, turn: BULK, route, last_id: cx.random() as u16, last_token: cx.random() }
    }

    pub fn send(&mut self, op: OpId, message: &Message, len: u32, cx: &Context) {
        self.last_token = self.last_token.wrapping_add(1);
        let lane = match message.to.delivery {
            Delivery::Rod => self.add_ordered_lane(cx),
            _ if message.urgent && len <= self.sizes(cx).payload => URGENT,
            _ => BULK,
        };
        self.push(lane, Outgoing::new(op, message, len, self.last_token), cx);
    }

    fn add_ordered_lane(&mut self, cx: &Context) -> usize {
        self.lanes.resize_with(self.lanes.len().max(ORDERED + 1), || Lane::new(self.route.sizes(cx)));
        ORDERED
    }

    fn push(&mut self, lane: usize, message: Outgoing, cx: &Context) {
        self.route.nscc.on_resume(cx.now);
        let Lane { outbox, pdc } = &mut self.lanes[lane];
        if let Some(pdc) = pdc.as_mut().filter(|_| !outbox.has_unsent()) {
            pdc.on_resume(cx.now);
        }
        outbox.push(message);
    }

    pub fn ask_for_restart(&mut self, tokens: Tokens) {
        self.lanes[URGENT].outbox.push(Outgoing::ready_to_restart(self.peer, tokens));
    }

    pub fn restart(&mut self, tokens: Tokens) -> bool {
        self.lanes.iter_mut().any(|lane| lane.outbox.restart(tokens))
    }

    /// Makes the peer answer, if nothing outstanding does already.
    pub fn ask_for_sign_of_life(&mut self, cx: &mut Context) {
        self.open(URGENT, cx).nudge(cx.now);
    }

    fn open(&mut self, lane: usize, cx: &mut Context) -> &mut Initiator {
        if self.lanes[lane].pdc.is_none() {
            self.lanes[lane].outbox.renumber();
            // Counting up keeps an id out of use for as long as possible.
            let mut ids =
                std::iter::successors(Some(self.last_id), |id| Some(id.wrapping_add(1) % TARGET_IDS)).skip(1);
            self.last_id = ids.find(|&id| id != 0 && self.find(id).is_none()).unwrap_or(1);
        }
        self.lanes[lane].pdc.get_or_insert_with(|| {
            cx.counters.pdcs_opened += 1;
            let start = cx.config.start_psn.unwrap_or_else(|| Psn(cx.random()));
            let mut pdc = Box::new(Initiator::new(self.peer, self.last_id, start, lane != URGENT, cx));
            pdc.ordered = lane == ORDERED;
            pdc
        })
    }

    pub fn has_pdc(&self, id: u16) -> bool {
        self.find(id).is_some()
    }

    fn find(&self, id: u16) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.pdc.as_ref().is_some_and(|pdc| pdc.id == id))
    }

    /// Opens, clears and closes PDCs as the events since the last call require.
    pub fn settle(&mut self, cx: &mut Context) {
        for index in 0..self.lanes.len() {
            if index <= ORDERED && self.lanes[index].outbox.has_unsent() {
                self.open(index, cx);
            }
            let Lane { outbox, pdc: Some(pdc) } = &mut self.lanes[index] else { continue };
            // A request would carry the clear for free, but sends wait for their completion until then.
            let can_clear =
                pdc.window.get(pdc.window.first()).is_some_and(|front| front.state == State::Answered);
            if pdc.clear_owed && can_clear && !pdc.can_send(outbox, &self.route, cx.now) {
                pdc.send_clear(self.route.paths.proven(), cx);
            }
            if pdc.lacks_credit(outbox) && pdc.credit.as_mut().is_some_and(Credit::take_request) {
                pdc.ask_for_credit(self.route.paths.proven(), outbox, &self.route, cx);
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
        self.lanes.iter().any(|lane| lane.can_send(&self.route, now))
    }

    /// Appends a burst of up to `budget` packets.
    pub fn transmit(&mut self, budget: usize, out: &mut Vec<Transmit>, cx: &mut Context) {
        let mut in_turn =
            [URGENT].into_iter().chain(self.turn + 1..self.lanes.len()).chain(BULK..self.lanes.len());
        let Some(index) = in_turn.find(|&index| self.lanes[index].can_send(&self.route, cx.now)) else {
            return;
        };
        self.turn = if index == URGENT { self.turn } else { index };
        let Lane { outbox, pdc: Some(pdc) } = &mut self.lanes[index] else { return };
        let mut left = budget.min(self.route.burst(cx));
        while left > 0 {
            // Nothing follows the last repairs to expose their loss.
            let is_tail = !outbox.has_unsent() && pdc.window.waiting_bytes() <= 4 * cx.sizes.full_packet();
            // After a timeout, all that was learnt is in doubt.
            let paths = &mut self.route.paths;
            let choose = || if pdc.may_force { paths.explore(cx.now) } else { paths.choose(cx.now, is_tail) };
            let (entropy, before) = (pdc.path.filter(|_| pdc.ordered).unwrap_or_else(choose), out.len());
            let end = if cx.config.sprays_packets { left - 1 } else { 0 };
            while left > end {
                out.extend(pdc.transmit(entropy, outbox, &mut self.route, cx));
                left = if pdc.can_send(outbox, &self.route, cx.now) { left - 1 } else { 0 };
            }
            pdc.path = Some(entropy);
            self.route.paths.spend(&out[before..]);
        }
    }

    /// Runs `act` on the PDC that has this id, and ends the PDC if it says so.
    fn with_pdc(
        &mut self,
        id: u16,
        cx: &mut Context,
        act: impl FnOnce(&mut Initiator, &mut Outbox, &mut Route, &mut Context) -> Option<End>,
    ) {
        let index = self.find(id);
        let Some((index, Lane { outbox, pdc: Some(pdc) })) =
            index.map(|index| (index, &mut self.lanes[index]))
        else {
            cx.counters.stale += 1;
            return;
        };
        match act(pdc, outbox, &mut self.route, cx) {
            Some(end) => self.end(index, end, cx),
            None if pdc.ordered && std::mem::take(&mut pdc.must_rewind) => pdc.rewind(cx),
            None => {}
        }
    }

    fn end(&mut self, index: usize, end: End, cx: &mut Context) {
        let lane = &mut self.lanes[index];
        lane.pdc = None;
        match end {
            End::Closed => cx.counters.pdcs_closed += 1,
            End::Reset(code) if index > ORDERED => {
                lane.outbox.fail_all(OpError::Reset(self.peer, code), &mut cx.events)
            }
            End::Reset(code) => lane.outbox.fail_started(OpError::Reset(self.peer, code), &mut cx.events),
        }
    }

    pub fn on_ack(
        &mut self,
        ack: &Ack,
        response: Option<(&SesResponse, &[u8])>,
        memory: &mut impl Memory,
        cx: &mut Context,
    ) {
        self.with_pdc(ack.dpdcid, cx, |pdc, outbox, route, cx| {
            pdc.on_ack((ack, response), memory, outbox, route, cx)
        });
    }

    pub fn on_nack(&mut self, nack: &Nack, cx: &mut Context) {
        self.with_pdc(nack.dpdcid, cx, |pdc, _, route, cx| pdc.on_nack(nack, route, cx));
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
            self.lanes.iter().map(|lane| Some(lane.pdc.as_ref()?.deadline(&lane.outbox, &self.route, cx))),
        )
    }

    pub fn on_timeout(&mut self, cx: &mut Context) {
        for index in 0..self.lanes.len() {
            if let Some(id) = self.lanes[index].pdc.as_ref().map(|pdc| pdc.id) {
                self.with_pdc(id, cx, |pdc, outbox, route, cx| pdc.on_timeout(outbox, route, cx));
            }
        }
    }

    /// Whether any message or sign of life depends on the peer.
    pub fn is_waiting(&self) -> bool {
        let unanswered = |pdc: &Initiator| pdc.phase != Phase::Closing && !pdc.window.is_empty();
        self.lanes.iter().any(|lane| !lane.outbox.is_empty() || lane.pdc.as_deref().is_some_and(unanswered))
    }

    /// Whether a PDC has had packets outstanding, and no progress, since the last call.
    pub fn take_stalled(&mut self) -> bool {
        let pdcs = self.lanes.iter_mut().filter_map(|lane| lane.pdc.as_mut());
        pdcs.fold(false, |any, pdc| any | (!std::mem::take(&mut pdc.progressed) && !pdc.window.is_empty()))
    }

    pub fn report(&self) -> PeerReport {
        let Route { rtt, nscc, counts, .. } = &self.route;
        PeerReport {
            peer: self.peer,
            rtt: rtt.is_sampled().then(|| rtt.smoothed()),
            window: nscc.window(),
            paths: counts.by_entropy(),
        }
    }

    pub fn operations(&self) -> impl Iterator<Item = (OpId, PeerId)> {
        self.lanes.iter().flat_map(|lane| lane.outbox.operations()).map(|op| (op, self.peer))
    }

    pub fn resize(&mut self, cx: &Context) {
        self.lanes.iter_mut().for_each(|lane| lane.outbox.resize(self.route.sizes(cx)));
    }

    pub fn limit_payload(&mut self, max_payload: u32, cx: &Context) {
        self.route.max_payload = max_payload;
        self.resize(cx);
    }

    /// The sizes of packets to this peer.
    pub fn sizes(&self, cx: &Context) -> Sizes {
        self.route.sizes(cx)
    }

    pub fn is_closed(&self) -> bool {
        self.lanes.iter().all(|lane| lane.pdc.is_none() && lane.outbox.is_empty())
    }

    pub fn cancel(&mut self, chosen: &mut impl FnMut(OpId) -> bool, cx: &mut Context) {
        self.lanes.iter_mut().for_each(|lane| lane.outbox.cancel(chosen, &mut cx.events));
    }

    pub fn fail(&mut self, error: OpError, cx: &mut Context) {
        for lane in &mut self.lanes {
            lane.pdc = None;
            lane.outbox.fail_all(error, &mut cx.events);
        }
    }
}
