//! The operations that a strict peer starts in one delivery mode, and the one PDC at a time that carries them.

use super::context::{Arrival, Context, numbering};
use super::inbound::{Inbound, default_answer};
use super::matching::Restart;
use super::outbound::{Body, Outbound};
use super::transfer::{Ending, Transfer};
use super::{Event, Failure, Outcome, Space, Ticket};
use crate::MILLISECOND;
use std::collections::BTreeMap;
use uet_core::Nanos;
use uet_core::wire::{AckRequest, ControlType, Pds, Psn, Ses};

const FIRST_RETRY: Nanos = MILLISECOND / 2;
const MAX_DOUBLINGS: u32 = 7;
/// `Syn_Retx_Safety_Time`: longer than any packet lives on the virtual network.
const SYN_SAFETY: Nanos = 20 * MILLISECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It may start at this time.
    Queued(Nanos),
    Active,
    Deferred,
}

struct Pdc {
    outbound: Outbound,
    /// The return direction.
    inbound: Inbound,
    messages: u16,
    is_closing: bool,
    has_sent_close: bool,
}

#[derive(Default)]
pub struct Initiator {
    is_ordered: bool,
    pdc: Option<Pdc>,
    /// Tickets count up, so these are in the order of posting.
    transfers: BTreeMap<Ticket, (Stage, Transfer)>,
    /// Each mode learns its own. What RUD has learnt could let a new ROD message overtake a refused one.
    generations: [u8; Space::COUNT],
    /// An ordered message must go again, so none starts until all that followed it have their answers.
    is_draining: bool,
}

impl Initiator {
    pub fn new(is_ordered: bool) -> Self {
        Self { is_ordered, ..Self::default() }
    }

    pub fn pdc_id(&self) -> Option<u16> {
        self.pdc.as_ref().map(|pdc| pdc.outbound.local)
    }

    pub fn post(&mut self, ticket: Ticket, transfer: Transfer) {
        self.transfers.insert(ticket, (Stage::Queued(0), transfer));
    }

    pub fn close(&mut self) {
        if let Some(pdc) = &mut self.pdc {
            pdc.is_closing = true;
        }
    }

    pub fn tokens(&self) -> impl Iterator<Item = u32> {
        self.transfers.values().filter_map(|(_, transfer)| transfer.token())
    }

    pub fn restart(&mut self, restart: Restart) {
        for (_, transfer) in self.transfers.values_mut() {
            if transfer.token() == Some(restart.sender_token) {
                transfer.restart = Some(restart);
            }
        }
    }

    pub fn on_packet(&mut self, cx: &mut Context, arrival: &Arrival) {
        let Some(pdc) = &mut self.pdc else { return };
        match arrival.pds {
            Pds::Ack(ack) => {
                for (ticket, answer) in pdc.outbound.on_ack(cx, &ack, arrival) {
                    self.transfers.get_mut(&ticket).expect("it waits for its answers").1.on_answer(answer);
                }
                pdc.is_closing |= ack.req == AckRequest::CLOSE;
                if pdc.has_sent_close && pdc.outbound.is_idle() {
                    self.end_pdc(cx, "closed");
                }
            }
            Pds::Nack(nack) => {
                if pdc.outbound.on_nack(cx, &nack) {
                    self.end_pdc(cx, nack.nack_code);
                }
            }
            Pds::Control(control) if control.ctl_type == ControlType::CLEAR_REQ => {
                pdc.outbound.send_clear(cx)
            }
            _ => self.on_return_packet(cx, arrival),
        }
    }

    pub fn progress(&mut self, cx: &mut Context) {
        self.settle(cx);
        while self.pdc.as_ref().is_none_or(|pdc| pdc.outbound.has_room())
            && let Some(ticket) = self.unsent().or_else(|| self.begin_message(cx))
        {
            let body = self.transfers.get_mut(&ticket).expect("it was just found").1.next_packet(cx);
            self.pdc.as_mut().expect("a message has a PDC").outbound.push(cx, body, Some(ticket));
        }
        let may_close = self.close_time().is_some_and(|at| at <= cx.now);
        if let Some(pdc) = &mut self.pdc {
            if may_close {
                pdc.has_sent_close = true;
                pdc.outbound.push(cx, Body::Control(ControlType::CLOSE_CMD), None);
            }
            pdc.outbound.on_timer(cx);
        }
    }

    pub fn deadline(&self, now: Nanos) -> Option<Nanos> {
        let retries = self.transfers.values().filter_map(|&(stage, _)| match stage {
            Stage::Queued(at) if at > now => Some(at),
            _ => None,
        });
        retries
            .chain(self.close_time())
            .chain(self.pdc.as_ref().and_then(|pdc| pdc.outbound.deadline()))
            .min()
    }

    fn on_return_packet(&mut self, cx: &mut Context, arrival: &Arrival) {
        let (Some(pdc), Some((psn, ids, _))) = (&mut self.pdc, numbering(&arrival.pds)) else { return };
        // Read data may overtake the first ACK.
        pdc.inbound.remote = *pdc.outbound.remote.get_or_insert(ids.spdcid);
        if let Pds::Control(control) = arrival.pds
            && control.ctl_type != ControlType::CLOSE_REQ
        {
            return pdc.inbound.on_control(cx, &control, arrival);
        }
        if !pdc.inbound.is_fresh(cx, arrival) {
            return;
        }
        let mut answer = None;
        if let Ses::Response(response) = arrival.ses {
            for (stage, transfer) in self.transfers.values_mut() {
                if *stage == Stage::Active && transfer.is_read_with_id(response.read_request_message_id) {
                    transfer.on_data(&response, &arrival.payload);
                }
            }
            answer = Some(default_answer(response.message_id, response.modified_length));
        } else {
            pdc.is_closing = true;
        }
        pdc.inbound.admit(psn, arrival);
        pdc.inbound.finish(cx, psn, arrival, answer);
    }

    /// Moves each operation on whose message has ended, or whose restart has been asked for.
    fn settle(&mut self, cx: &mut Context) {
        self.transfers.retain(|&ticket, (stage, transfer)| {
            match if *stage == Stage::Active { transfer.ending(cx) } else { None } {
                Some(Ending::Done(outcome)) => {
                    cx.outcomes.insert(ticket, outcome);
                    return false;
                }
                Some(Ending::Retry(Some(generation))) => {
                    self.generations[transfer.space() as usize] = generation;
                    (*stage, self.is_draining) = (Stage::Queued(0), self.is_ordered);
                }
                Some(Ending::Retry(None)) => {
                    let at = cx.now + (FIRST_RETRY << transfer.retries.min(MAX_DOUBLINGS));
                    (*stage, self.is_draining) = (Stage::Queued(at), self.is_ordered);
                    transfer.retries += 1;
                }
                Some(Ending::Deferred) => *stage = Stage::Deferred,
                None => {}
            }
            if *stage == Stage::Deferred && transfer.restart.is_some() {
                *stage = Stage::Queued(0);
            }
            true
        });
        self.is_draining = self.is_draining && !self.is_idle();
    }

    fn active(&self) -> impl Iterator<Item = (Ticket, &Transfer)> {
        self.transfers.iter().filter(|(_, it)| it.0 == Stage::Active).map(|(&ticket, it)| (ticket, &it.1))
    }

    fn is_idle(&self) -> bool {
        self.transfers.values().all(|(stage, _)| *stage != Stage::Active)
    }

    fn unsent(&self) -> Option<Ticket> {
        self.active().find(|(_, transfer)| transfer.has_more_packets()).map(|(ticket, _)| ticket)
    }

    fn begin_message(&mut self, cx: &mut Context) -> Option<Ticket> {
        let is_held = self.is_ordered && self.active().any(|(_, transfer)| transfer.has_met_objection());
        if is_held || self.is_draining || self.pdc.as_ref().is_some_and(|pdc| pdc.is_closing) {
            return None;
        }
        let is_due = |stage| matches!(stage, Stage::Queued(at) if at <= cx.now);
        let mut queued = self.transfers.iter_mut().filter(|(_, it)| matches!(it.0, Stage::Queued(_)));
        let (&ticket, (stage, transfer)) =
            queued.find(|(_, it)| self.is_ordered || is_due(it.0)).filter(|(_, it)| is_due(it.0))?;
        let pdc = self.pdc.get_or_insert_with(|| {
            // Half of the PDCs soon pass the wrap.
            let reach = cx.rng.pick(&[64, 1 << 32]);
            let (local, start) = (cx.new_pdc_id(), Psn(!(cx.rng.below(reach) as u32)));
            let outbound = Outbound::new(cx, local, None, self.is_ordered, start);
            Pdc {
                outbound,
                inbound: Inbound::new(local, 0, start),
                messages: 0,
                is_closing: false,
                has_sent_close: false,
            }
        });
        transfer.begin(cx, pdc.messages, self.generations[transfer.space() as usize]);
        *stage = Stage::Active;
        pdc.messages += 1;
        pdc.is_closing = cx.variant.closes_after == Some(pdc.messages);
        Some(ticket)
    }

    /// When CLOSE_CMD may leave, if nothing else holds it back.
    fn close_time(&self) -> Option<Nanos> {
        let pdc = self.pdc.as_ref().filter(|pdc| pdc.is_closing && !pdc.has_sent_close)?;
        self.is_idle().then(|| pdc.outbound.syn_resent_at.map_or(0, |at| at + SYN_SAFETY))
    }

    /// Nothing is retried, since it may have been executed.
    fn end_pdc(&mut self, cx: &mut Context, why: impl ToString) {
        self.settle(cx);
        for (ticket, _) in self.active() {
            cx.outcomes.insert(ticket, Outcome::failed(Failure::Peer(why.to_string())));
        }
        self.transfers.retain(|_, (stage, _)| *stage != Stage::Active);
        if self.pdc.take().is_some_and(|pdc| pdc.has_sent_close) {
            cx.count(Event::Closed);
        }
    }
}
