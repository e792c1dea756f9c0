//! The sending half of one direction of a PDC: PSNs, timeouts and clearing.

use super::context::{Answer, Arrival, Context};
use super::{Event, Ticket};
use crate::MILLISECOND;
use std::collections::VecDeque;
use uet_core::Nanos;
use uet_core::wire::{
    Ack, Control, ControlType, Nack, NackCode, PdcIds, Pds, Psn, Request, ResponseOpcode, Ses,
};

const TIMEOUT: Nanos = MILLISECOND;
const MAX_DOUBLINGS: u32 = 6;
const CLEAR_TIME: Nanos = MILLISECOND;
/// The least range that a receiver can state.
const UNORDERED_WINDOW: usize = 128;
/// A loss on ROD costs a whole window.
const ORDERED_WINDOW: usize = 24;

/// What a packet with a PSN carries.
pub enum Body {
    Request { ses: Ses, payload: Vec<u8>, is_last: bool },
    Control(ControlType),
}

struct Sent {
    body: Body,
    owner: Option<Ticket>,
    at: Nanos,
    /// Its latest timeout sent ACK_REQ.
    was_asked_about: bool,
    is_answered: bool,
}

pub struct Outbound {
    pub local: u16,
    pub remote: Option<u16>,
    /// When a packet with SYN was last sent again.
    pub syn_resent_at: Option<Nanos>,
    is_ordered: bool,
    /// The one entropy value of ROD.
    port: u16,
    start: Psn,
    /// CLEAR_PSN. `sent` starts right after it.
    clear: Psn,
    sent: VecDeque<Sent>,
    /// When to send CLEAR_CMD, unless a request has carried the clear by then.
    clear_at: Option<Nanos>,
    /// Timeouts since a packet was last answered.
    doublings: u32,
}

impl Outbound {
    pub fn new(cx: &mut Context, local: u16, remote: Option<u16>, is_ordered: bool, start: Psn) -> Self {
        Self {
            local,
            remote,
            syn_resent_at: None,
            is_ordered,
            port: cx.entropy(),
            start,
            clear: start.plus(-1),
            sent: VecDeque::new(),
            clear_at: None,
            doublings: 0,
        }
    }

    pub fn has_room(&self) -> bool {
        self.sent.len() < if self.is_ordered { ORDERED_WINDOW } else { UNORDERED_WINDOW }
    }

    pub fn is_idle(&self) -> bool {
        self.sent.is_empty()
    }

    pub fn has_unanswered_requests(&self) -> bool {
        self.sent.iter().any(|sent| !sent.is_answered && matches!(sent.body, Body::Request { .. }))
    }

    /// Sends a packet with the next PSN.
    pub fn push(&mut self, cx: &mut Context, body: Body, owner: Option<Ticket>) {
        self.sent.push_back(Sent { body, owner, at: cx.now, was_asked_about: false, is_answered: false });
        self.transmit(cx, self.sent.len() - 1, false);
    }

    /// Returns the owners of the packets that this answers, each with its response unless that is implied.
    pub fn on_ack(
        &mut self,
        cx: &mut Context,
        ack: &Ack,
        arrival: &Arrival,
    ) -> Vec<(Ticket, Option<Answer>)> {
        let mut answers = Vec::new();
        let cumulative = ack.cack_psn.since(self.clear);
        if cumulative > self.sent.len() as i32 || *self.remote.get_or_insert(ack.spdcid) != ack.spdcid {
            return answers;
        }
        if ack.p {
            cx.count(Event::ProbeAnswered);
        } else if let Some(slot) = self.slot(ack.cack_psn.plus(ack.ack_psn_offset.into())) {
            let sent = &mut self.sent[slot];
            match arrival.ses {
                Ses::Response(response) if response.opcode == ResponseOpcode::NO_RESPONSE => {}
                Ses::Response(response) => {
                    if sent.was_asked_about {
                        cx.count(Event::AckRequestAnswered);
                    }
                    let answer = Answer { response, data: arrival.payload.clone(), is_guaranteed: false };
                    answers.extend(sent.owner.map(|owner| (owner, Some(answer))));
                    sent.is_answered = true;
                }
                // Only an operation's request needs a response.
                _ => sent.is_answered = sent.owner.is_none(),
            }
        }
        for sent in self.sent.iter_mut().take(cumulative.max(0) as usize).filter(|sent| !sent.is_answered) {
            answers.extend(sent.owner.map(|owner| (owner, None)));
            sent.is_answered = true;
        }
        while self.sent.front().is_some_and(|sent| sent.is_answered) {
            self.sent.pop_front();
            (self.clear, self.doublings) = (self.clear.plus(1), 0);
            self.clear_at.get_or_insert(cx.now + CLEAR_TIME);
        }
        answers
    }

    /// Returns whether the PDC is dead. Most other refusals are left to the timer.
    pub fn on_nack(&mut self, cx: &mut Context, nack: &Nack) -> bool {
        let Some(slot) = self.slot(nack.nack_psn) else { return false };
        match nack.nack_code {
            NackCode::PKT_NOT_RCVD | NackCode::ACK_WITH_DATA if self.sent[slot].was_asked_about => {
                self.transmit(cx, slot, true);
                false
            }
            NackCode::INV_DPDCID
            | NackCode::PDC_HDR_MISMATCH
            | NackCode::CLOSING
            | NackCode::CLOSING_IN_ERR
            | NackCode::GTD_RESP_UNAVAIL
            | NackCode::INVALID_SYN
            | NackCode::PDC_MODE_MISMATCH
            | NackCode::UNEXP_EVENT => true,
            _ => false,
        }
    }

    pub fn send_clear(&mut self, cx: &mut Context) {
        self.clear_at = None;
        if self.remote.is_some() {
            cx.send_control(ControlType::CLEAR_CMD, self.ids(self.clear), Psn(0), self.clear.0);
        }
    }

    pub fn deadline(&self) -> Option<Nanos> {
        let oldest = self.sent.iter().filter(|sent| !sent.is_answered).map(|sent| sent.at).min();
        oldest.map(|at| at + (TIMEOUT << self.doublings)).into_iter().chain(self.clear_at).min()
    }

    pub fn on_timer(&mut self, cx: &mut Context) {
        let mut has_timed_out = false;
        for slot in 0..self.sent.len() {
            let sent = &self.sent[slot];
            let goes_back = has_timed_out && self.is_ordered;
            if !sent.is_answered && (goes_back || sent.at + (TIMEOUT << self.doublings) <= cx.now) {
                self.recover(cx, slot);
                has_timed_out = true;
            }
        }
        if has_timed_out {
            self.doublings = MAX_DOUBLINGS.min(self.doublings + 1);
            if cx.variant.probes && self.remote.is_some() {
                cx.send_control(ControlType::PROBE, self.ids(self.clear), Psn(0), self.clear.plus(1).0 & !7);
            }
        }
        if self.clear_at.is_some_and(|at| at <= cx.now) {
            self.send_clear(cx);
        }
    }

    fn recover(&mut self, cx: &mut Context, slot: usize) {
        let (psn, sent) = (self.clear.plus(slot as i32 + 1), &mut self.sent[slot]);
        match sent.body {
            Body::Request { ses: Ses::Request(request), .. }
                if cx.variant.asks_for_acks && self.remote.is_some() && !sent.was_asked_about =>
            {
                (sent.at, sent.was_asked_about) = (cx.now, true);
                cx.send_control(ControlType::ACK_REQ, self.ids(psn), psn, request.message_id.into());
            }
            _ => self.transmit(cx, slot, true),
        }
    }

    /// Where a PSN is in `sent`, if it still waits for an answer.
    fn slot(&self, psn: Psn) -> Option<usize> {
        let slot = usize::try_from(psn.since(self.clear) - 1).ok()?;
        self.sent.get(slot).is_some_and(|sent| !sent.is_answered).then_some(slot)
    }

    pub fn ids(&self, psn: Psn) -> PdcIds {
        let mut ids = PdcIds::default();
        ids.spdcid = self.local;
        match self.remote {
            Some(remote) => ids.dpdcid = remote,
            None => (ids.syn, ids.psn_offset) = (true, psn.since(self.start) as u16),
        }
        ids
    }

    fn transmit(&mut self, cx: &mut Context, slot: usize, retx: bool) {
        let psn = self.clear.plus(slot as i32 + 1);
        let (ids, is_full) = (self.ids(psn), !self.has_room());
        let port = if self.is_ordered { self.port } else { cx.entropy() };
        if retx {
            cx.count(Event::Retransmitted);
            self.syn_resent_at = if ids.syn { Some(cx.now) } else { self.syn_resent_at };
        }
        let sent = &mut self.sent[slot];
        (sent.at, sent.was_asked_about) = (cx.now, false);
        match &sent.body {
            Body::Request { ses, payload, is_last } => {
                let mut request = Request::default();
                (request.ordered, request.psn, request.ids) = (self.is_ordered, psn, ids);
                (request.retx, request.ar) = (retx, retx || *is_last || is_full);
                request.clear_psn_offset = self.clear.since(psn) as i16;
                self.clear_at = None;
                cx.send(port, Pds::Request(request), *ses, payload);
            }
            Body::Control(ctl_type) => {
                let mut control = Control::default();
                (control.ctl_type, control.psn, control.ids) = (*ctl_type, psn, ids);
                (control.retx, control.ar) = (retx, true);
                cx.send(port, Pds::Control(control), Ses::None, &[]);
            }
        }
    }
}
