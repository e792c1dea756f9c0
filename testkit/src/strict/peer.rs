//! The strict peer: it finds each packet's PDC, and joins its initiators to its target.

use super::context::{Arrival, Context, numbering};
use super::executor::Executor;
use super::initiator::Initiator;
use super::target::TargetPdc;
use super::transfer::Transfer;
use super::{CloseRequest, Event, Outcome, RareControls, Tally, Ticket, Variant, Verb, Work};
use crate::{Node, VirtualLink};
use std::net::IpAddr;
use uet_core::Nanos;
use uet_core::wire::{ControlType, NackCode, PdcIds, Pds, Psn};

/// Restart requests take their tickets from here on.
const FIRST_OWN_TICKET: Ticket = 1 << 63;

/// Another implementation of UET, which talks to one other host.
pub struct Peer {
    cx: Context,
    /// RUD, then ROD.
    initiators: [Initiator; 2],
    targets: Vec<TargetPdc>,
    executor: Executor,
    next_own_ticket: Ticket,
}

impl Peer {
    /// A peer of the host at `remote`, which may read and write `region`.
    pub fn new(link: VirtualLink, remote: IpAddr, variant: Variant, region: Vec<u8>, seed: u64) -> Self {
        let (mut cx, mut executor) = (Context::new(link, remote, variant, seed), Executor::default());
        (executor.region, executor.key) = (region, cx.rng.below(1 << 48));
        let initiators = [false, true].map(Initiator::new);
        Self { cx, initiators, targets: Vec::new(), executor, next_own_ticket: FIRST_OWN_TICKET }
    }

    /// Starts an operation. Each ticket must be higher than the one before.
    pub fn post(&mut self, ticket: Ticket, work: Work) {
        match work.verb {
            Verb::Receive(tag) => self.executor.matcher.post(&mut self.cx, ticket, tag, work.data.len()),
            Verb::AwaitImmediate => self.executor.await_immediate(&mut self.cx, ticket),
            _ => {
                self.initiators[usize::from(work.is_ordered)].post(ticket, Transfer::new(&mut self.cx, work))
            }
        }
    }

    /// How an operation has ended, if it has.
    pub fn outcome(&self, ticket: Ticket) -> Option<&Outcome> {
        self.cx.outcomes.get(&ticket)
    }

    /// The bytes of its region.
    pub fn region(&self) -> &[u8] {
        &self.executor.region
    }

    /// The key of its region.
    pub fn key(&self) -> u64 {
        self.executor.key
    }

    /// What it has done.
    pub fn tally(&self) -> &Tally {
        &self.cx.tally
    }

    /// How many PDCs are open, in both roles.
    pub fn open_pdcs(&self) -> usize {
        self.initiators.iter().filter_map(Initiator::pdc_id).count() + self.open_targets().count()
    }

    /// Closes its own PDCs, and sends CLOSE_REQ on the others.
    pub fn close(&mut self, now: Nanos) {
        self.cx.now = now;
        self.initiators.iter_mut().for_each(Initiator::close);
        for pdc in self.targets.iter_mut().filter(|pdc| !pdc.is_closed) {
            pdc.request_close(&mut self.cx, CloseRequest::Packet);
        }
    }

    fn open_targets(&self) -> impl Iterator<Item = &TargetPdc> {
        self.targets.iter().filter(|pdc| !pdc.is_closed)
    }

    fn on_packet(&mut self, arrival: Arrival) {
        if arrival.is_trimmed {
            if let Pds::Request(request) = arrival.pds {
                self.cx.nack(&arrival, NackCode::TRIMMED, request.ids.dpdcid, 0);
            }
            return;
        }
        if self.rejects(&arrival) {
            return self.cx.count(Event::RejectedPacket);
        }
        let (local, remote) = match (arrival.pds, numbering(&arrival.pds)) {
            (Pds::Ack(ack), _) => (ack.dpdcid, None),
            (Pds::Nack(nack), _) => (nack.dpdcid, None),
            (_, Some((psn, ids, _))) if ids.syn => match self.open(&arrival, psn, ids) {
                Some(local) => (local, None),
                None => return,
            },
            (_, Some((_, ids, _))) => (ids.dpdcid, Some(ids.spdcid)),
            _ => return,
        };
        if let Some(initiator) = self.initiators.iter_mut().find(|it| it.pdc_id() == Some(local)) {
            return initiator.on_packet(&mut self.cx, &arrival);
        }
        match self.targets.iter_mut().find(|pdc| !pdc.is_closed && pdc.outbound.local == local) {
            Some(pdc) if remote.is_none_or(|remote| remote == pdc.inbound.remote) => {
                pdc.on_packet(&mut self.cx, &mut self.executor, arrival);
            }
            _ if matches!(arrival.pds, Pds::Control(control) if !super::takes_psn(control.ctl_type)) => {}
            Some(_) => self.cx.nack(&arrival, NackCode::PDC_HDR_MISMATCH, 0, 0),
            None => self.cx.nack(&arrival, NackCode::INV_DPDCID, 0, 0),
        }
    }

    /// Turns away what this variant does not implement. Receiver credit is optional, and none has it.
    fn rejects(&mut self, arrival: &Arrival) -> bool {
        use ControlType as Type;
        let control = match arrival.pds {
            Pds::Request(request) => return request.with_credit,
            Pds::Control(control) => control,
            _ => return false,
        };
        let rare = [Type::NOOP, Type::PROBE, Type::CREDIT, Type::CREDIT_REQ, Type::NEGOTIATION];
        let treatment = self.cx.variant.rare_controls;
        let is_rejected = rare.contains(&control.ctl_type) && treatment != RareControls::Answer;
        if is_rejected && treatment == RareControls::Refuse {
            self.cx.nack(arrival, NackCode::UNEXP_EVENT, control.ids.dpdcid, 0);
        }
        is_rejected
    }

    /// Finds or makes the PDC of a packet with SYN, and returns its id.
    fn open(&mut self, arrival: &Arrival, psn: Psn, ids: PdcIds) -> Option<u16> {
        let start = psn.plus(-i32::from(ids.psn_offset));
        let is_same = |pdc: &&TargetPdc| (pdc.inbound.remote, pdc.inbound.start) == (ids.spdcid, start);
        if let Some(pdc) = self.targets.iter().find(is_same) {
            return (!pdc.is_closed).then_some(pdc.outbound.local);
        }
        if self.open_targets().any(|pdc| pdc.inbound.remote == ids.spdcid) {
            self.cx.nack(arrival, NackCode::INVALID_SYN, 0, 0);
            return None;
        }
        let is_ordered = match arrival.pds {
            Pds::Request(request) => request.ordered,
            Pds::Control(control) if super::may_open(control.ctl_type) => control.isrod,
            _ => return None,
        };
        self.targets.push(TargetPdc::new(&mut self.cx, ids.spdcid, start, is_ordered));
        self.targets.last().map(|pdc| pdc.outbound.local)
    }
}

impl Node for Peer {
    fn progress(&mut self, now: Nanos) -> bool {
        self.cx.now = now;
        self.executor.tokens = self.initiators.iter().flat_map(Initiator::tokens).collect();
        for arrival in self.cx.receive() {
            self.on_packet(arrival);
        }
        for pdc in self.targets.iter_mut().filter(|pdc| !pdc.is_closed) {
            pdc.progress(&mut self.cx, &mut self.executor);
        }
        for restart in self.executor.matcher.requests.drain(..) {
            self.initiators[0]
                .post(self.next_own_ticket, Transfer::bare(&self.cx, restart.header(&self.cx.variant)));
            self.next_own_ticket += 1;
        }
        for initiator in &mut self.initiators {
            self.executor.restarts.iter().for_each(|&restart| initiator.restart(restart));
            initiator.progress(&mut self.cx);
        }
        self.executor.restarts.clear();
        false
    }

    fn next_deadline(&mut self, now: Nanos) -> Option<Nanos> {
        let targets = self.open_targets().filter_map(|pdc| pdc.deadline(now));
        targets.chain(self.initiators.iter().filter_map(|initiator| initiator.deadline(now))).min()
    }
}
