//! A PDC that the other end has opened.

use super::context::{Arrival, Context, numbering};
use super::executor::Executor;
use super::inbound::Inbound;
use super::outbound::{Body, Outbound};
use super::{CloseRequest, Event};
use crate::MILLISECOND;
use std::collections::{BTreeMap, VecDeque};
use uet_core::Nanos;
use uet_core::wire::{ControlType, NackCode, PdcIds, Pds, Psn, ReturnCode, Ses};

/// How many requests a PDC carries before a target that asks for closes does so.
const REQUESTS_BEFORE_CLOSE: i32 = 40;
/// Shorter than a round trip, or the initiator's own clear would always come first.
const FIRST_CLEAR_REQUEST: Nanos = 30_000;
const LATER_CLEAR_REQUESTS: Nanos = 2 * MILLISECOND;

/// A request that has been admitted.
struct Waiting {
    arrival: Arrival,
    due: Nanos,
    is_late: bool,
}

pub struct TargetPdc {
    pub inbound: Inbound,
    /// The return direction.
    pub outbound: Outbound,
    /// A closed PDC is remembered, so that a stale SYN opens no other.
    pub is_closed: bool,
    is_ordered: bool,
    /// By the distance from the first PSN.
    waiting: BTreeMap<i32, Waiting>,
    /// Each packet, with the time at which it may leave.
    read_data: VecDeque<(Nanos, Body)>,
    close: Option<(Psn, Arrival)>,
    has_asked_for_close: bool,
    clear_request_at: Option<Nanos>,
}

impl TargetPdc {
    pub fn new(cx: &mut Context, remote: u16, start: Psn, is_ordered: bool) -> Self {
        let (local, returns_ordered) = (cx.new_pdc_id(), cx.variant.returns_ordered.unwrap_or(is_ordered));
        Self {
            inbound: Inbound::new(local, remote, start),
            outbound: Outbound::new(cx, local, Some(remote), returns_ordered, start),
            is_closed: false,
            is_ordered,
            waiting: BTreeMap::new(),
            read_data: VecDeque::new(),
            close: None,
            has_asked_for_close: false,
            clear_request_at: None,
        }
    }

    pub fn on_packet(&mut self, cx: &mut Context, executor: &mut Executor, arrival: Arrival) {
        match arrival.pds {
            Pds::Ack(ack) => drop(self.outbound.on_ack(cx, &ack, &arrival)),
            Pds::Nack(nack) => self.is_closed = self.outbound.on_nack(cx, &nack),
            Pds::Request(request) if request.ordered != self.is_ordered => {
                cx.nack(&arrival, NackCode::PDC_MODE_MISMATCH, self.outbound.local, 0);
            }
            Pds::Control(control) => match control.ctl_type {
                ControlType::CLOSE_CMD => self.close = Some((control.psn, arrival)),
                ControlType::CLEAR_REQ => self.outbound.send_clear(cx),
                ControlType::NOOP | ControlType::NEGOTIATION => self.on_request(cx, arrival),
                _ => self.inbound.on_control(cx, &control, &arrival),
            },
            _ => self.on_request(cx, arrival),
        }
        self.execute_due(cx, executor);
    }

    pub fn progress(&mut self, cx: &mut Context, executor: &mut Executor) {
        self.execute_due(cx, executor);
        while self.outbound.has_room()
            && self.read_data.front().is_some_and(|&(due, _)| due <= cx.now)
            && let Some((_, body)) = self.read_data.pop_front()
        {
            if cx.variant.returns_ordered == Some(!self.is_ordered) {
                cx.count(Event::ReturnedInOtherMode);
            }
            self.outbound.push(cx, body, None);
        }
        self.outbound.on_timer(cx);
        self.ask_for_clear(cx);
        self.ask_for_close(cx);
        if let Some((psn, arrival)) = &self.close
            && *psn == self.inbound.next_to_execute()
            && self.read_data.is_empty()
            && !self.outbound.has_unanswered_requests()
        {
            self.inbound.acknowledge_close(cx, *psn, arrival);
            self.is_closed = true;
            cx.count(Event::AcceptedClose);
            if self.has_asked_for_close {
                cx.count(Event::ClosedOnRequest);
            }
        }
    }

    pub fn deadline(&self, now: Nanos) -> Option<Nanos> {
        // What is overdue waits for an earlier packet or for the window, and not for the clock.
        let queued = self.waiting.values().map(|it| it.due).chain(self.read_data.front().map(|it| it.0));
        queued.filter(|&due| due > now).chain(self.outbound.deadline()).chain(self.clear_request_at).min()
    }

    fn on_request(&mut self, cx: &mut Context, arrival: Arrival) {
        let Some((psn, ..)) = numbering(&arrival.pds) else { return };
        if !self.inbound.is_fresh(cx, &arrival) {
            return;
        }
        let expected = self.inbound.end();
        if self.is_ordered && psn != expected {
            if !cx.variant.reorders {
                cx.count(Event::AskedToGoBack);
                return cx.nack(&arrival, NackCode::ROD_OOO, self.outbound.local, expected.0);
            }
            cx.count(Event::Reordered);
        }
        self.inbound.admit(psn, &arrival);
        let is_late = arrival.ses != Ses::None && cx.rng.chance(cx.variant.late_verdicts);
        if is_late {
            self.inbound.withhold_verdict(cx, psn, &arrival);
        }
        let due = cx.now + if is_late { cx.variant.verdict_delay } else { 0 };
        self.waiting.insert(psn.since(self.inbound.start), Waiting { arrival, due, is_late });
    }

    fn execute_due(&mut self, cx: &mut Context, executor: &mut Executor) {
        let due: Vec<_> = self.waiting.iter().filter(|(_, it)| it.due <= cx.now).map(|it| *it.0).collect();
        for index in due {
            let psn = self.inbound.start.plus(index);
            if self.is_ordered && psn != self.inbound.next_to_execute() {
                return;
            }
            let Waiting { arrival, is_late, .. } = self.waiting.remove(&index).expect("it was just found");
            let mut answer = None;
            if let Ses::Request(request) = arrival.ses {
                let place = (self.outbound.local, psn);
                let (verdict, data) =
                    executor.execute(cx, place, self.is_ordered, &request, &arrival.payload);
                if is_late && verdict.response.return_code == ReturnCode::BAD_MKEY {
                    cx.count(Event::FailedLate);
                }
                self.read_data.extend(data.map(|body| (cx.now + cx.variant.read_delay, body)));
                answer = Some(verdict);
            }
            self.inbound.finish(cx, psn, &arrival, answer);
        }
    }

    fn ask_for_clear(&mut self, cx: &mut Context) {
        let Some(psn) = self.inbound.uncleared().filter(|_| cx.variant.asks_for_clears) else {
            self.clear_request_at = None;
            return;
        };
        if *self.clear_request_at.get_or_insert(cx.now + FIRST_CLEAR_REQUEST) <= cx.now {
            self.clear_request_at = Some(cx.now + LATER_CLEAR_REQUESTS);
            cx.count(Event::AskedForClear);
            cx.send_control(ControlType::CLEAR_REQ, self.ids(), Psn(0), psn.0);
        }
    }

    fn ask_for_close(&mut self, cx: &mut Context) {
        let is_due = self.inbound.end().since(self.inbound.start) >= REQUESTS_BEFORE_CLOSE;
        if let Some(way) = cx.variant.asks_for_close.filter(|_| is_due) {
            self.request_close(cx, way);
        }
    }

    pub fn request_close(&mut self, cx: &mut Context, way: CloseRequest) {
        if self.has_asked_for_close || !self.outbound.has_room() {
            return;
        }
        self.has_asked_for_close = true;
        match way {
            CloseRequest::InAcks => self.inbound.asks_for_close = true,
            CloseRequest::Packet => self.outbound.push(cx, Body::Control(ControlType::CLOSE_REQ), None),
        }
    }

    fn ids(&self) -> PdcIds {
        self.outbound.ids(self.inbound.start)
    }
}
