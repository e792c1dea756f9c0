//! One remote endpoint: routes its packets to our sending or receiving half, and watches its health.

use crate::context::Context;
use crate::liveness::{Health, Liveness};
use crate::packet::NOMINAL_OVERHEAD;
use crate::receiver::{DataPacket, Payload, Receiver, ReplyPath};
use crate::rudi::{self, RudiSender};
use crate::sender::Sender;
use crate::ses::{Outgoing, Segment};
use crate::wire::{ControlType, Headers, NackCode, Pds, ResponseFormat, Rudi, Ses};
use crate::{Arrival, Memory, NEVER, Nanos, OpError, OpId, PeerId, Transmit, Trim};

/// The longest ACK or grant that is piggybacked on a burst: PDS header, SES response and trailer.
const MAX_PIGGYBACKED: usize = 32 + 12 + 4;

pub(crate) struct Peer {
    pub id: PeerId,
    pub sender: Sender,
    pub receiver: Receiver,
    pub liveness: Liveness,
    reply_path: ReplyPath,
    rudi: Option<Box<RudiSender>>,
}

impl Peer {
    pub fn new(id: PeerId, cx: &mut Context) -> Self {
        Self {
            id,
            sender: Sender::new(id, cx),
            receiver: Receiver::default(),
            liveness: Liveness::default(),
            reply_path: ReplyPath::default(),
            rudi: None,
        }
    }

    /// `len` counts the headers and the payload.
    pub fn on_packet(
        &mut self,
        arrival: &Arrival,
        headers: &Headers,
        payload: &[u8],
        len: u32,
        memory: &mut impl Memory,
        cx: &mut Context,
    ) {
        if arrival.is_foreign {
            self.sender.set_foreign(cx);
        }
        let (size, arrival) = (len + NOMINAL_OVERHEAD, &self.with_reply_path(arrival, &headers.pds, cx));
        match (&headers.pds, &headers.ses) {
            (
                pds @ (Pds::Request(_) | Pds::Rudi(Rudi { response: false, .. }) | Pds::Uud),
                Ses::Request(header),
            ) => {
                let foreign_payload = arrival.is_foreign.then(|| self.sender.sizes(cx).payload);
                let len = payload.len() as u32 + arrival.elided;
                let segment = Segment { header, bytes: payload, len, foreign_payload };
                if header.job_id != cx.config.job_id && !cx.config.answers_other_jobs {
                    cx.counters.foreign += 1;
                    return;
                }
                if !segment.is_well_formed() {
                    cx.counters.malformed += 1;
                    return;
                }
                match pds {
                    Pds::Request(request) => {
                        self.receiver.on_request(
                            arrival,
                            &DataPacket { request, payload: Payload::Request(&segment), size },
                            &mut self.sender,
                            memory,
                            cx,
                        );
                        self.liveness.watch(cx.now, cx.config.peer_timeout);
                    }
                    Pds::Rudi(request) => {
                        rudi::answer(arrival, *request, &segment, self.sender.sizes(cx).payload, memory, cx)
                    }
                    _ => crate::uud::receive(self.id, &segment, memory, cx),
                }
            }
            (Pds::Request(request), Ses::Response(header))
                if header.format == ResponseFormat::Data
                    && usize::from(header.payload_length) == payload.len() =>
            {
                self.receiver.on_request(
                    arrival,
                    &DataPacket { request, payload: Payload::ReadData(header, payload), size },
                    &mut self.sender,
                    memory,
                    cx,
                )
            }
            (Pds::Ack(ack), Ses::None) => self.sender.on_ack(ack, None, memory, cx),
            (Pds::Ack(ack), Ses::Response(response)) => {
                self.sender.on_ack(ack, Some((response, payload)), memory, cx)
            }
            (Pds::Rudi(Rudi { response: true, pkt_id, .. }), Ses::Response(response)) => match &mut self.rudi
            {
                Some(rudi) => rudi.on_response(*pkt_id, response, payload, memory, cx),
                None => cx.counters.stale += 1,
            },
            (Pds::Nack(nack), Ses::None) if nack.nt => {
                if let Some(rudi) = &mut self.rudi {
                    rudi.resend(nack.nack_psn.0);
                }
            }
            (Pds::Nack(nack), Ses::None) => self.sender.on_nack(nack, cx),
            (Pds::Control(control), _) => match control.ctl_type {
                ControlType::CREDIT | ControlType::CLEAR_REQ => self.sender.on_control(control, cx),
                // It has a PSN in the return direction, which acknowledges it.
                ControlType::CLOSE_REQ => {
                    self.receiver.on_control(arrival, control, &mut self.sender, memory, cx);
                    self.sender.on_control(control, cx);
                }
                _ => self.receiver.on_control(arrival, control, &mut self.sender, memory, cx),
            },
            (Pds::Tss(_), _) => {
                cx.counters.unsupported += 1;
                return;
            }
            _ => {
                cx.counters.malformed += 1;
                return;
            }
        }
        self.liveness.hear();
    }

    /// The arrival, with the entropy value that its answers take.
    fn with_reply_path(&mut self, arrival: &Arrival, pds: &Pds, cx: &Context) -> Arrival {
        let is_foreign = self.sender.is_foreign();
        if is_foreign || !matches!(pds, Pds::Request(_) | Pds::Control(_)) {
            return Arrival { is_foreign, ..*arrival };
        }
        Arrival {
            entropy: self.reply_path.choose(pds, arrival.entropy, cx.config.entropies, self.sender.paths()),
            ..*arrival
        }
    }

    /// Nothing in a trimmed packet can be trusted, so it only has something sent again.
    pub fn on_trimmed(&mut self, arrival: &Arrival, trim: Trim, pds: &Pds, cx: &mut Context) {
        let code = if trim == Trim::LastHop { NackCode::TRIMMED_LASTHOP } else { NackCode::TRIMMED };
        match *pds {
            Pds::Request(request) => {
                let entropy = self.reply_path.chosen().unwrap_or(arrival.entropy);
                self.receiver.on_trimmed(&Arrival { entropy, ..*arrival }, code, &request, cx)
            }
            Pds::Rudi(Rudi { response: true, pkt_id, .. }) => {
                if let Some(rudi) = &mut self.rudi {
                    rudi.resend(pkt_id);
                }
            }
            Pds::Rudi(request) => rudi::answer_trimmed(arrival, code, request, cx),
            _ => cx.counters.stale += 1,
        }
    }

    pub fn send_idempotent(&mut self, message: Outgoing, cx: &mut Context) -> u32 {
        self.rudi.get_or_insert_with(|| Box::new(RudiSender::new(cx))).push(message)
    }

    pub fn cancel_idempotent(&mut self, serial: u32, cx: &mut Context) {
        if let Some(rudi) = &mut self.rudi {
            rudi.cancel_operation(serial, cx);
        }
    }

    /// Opens and closes PDCs as the events since the last call require.
    pub fn settle(&mut self, cx: &mut Context) {
        self.sender.retain_returns(|id| self.receiver.has_pdc(id));
        if cx.closing && self.sender.is_foreign() {
            self.receiver.request_closes(&mut self.sender, cx);
        }
        self.sender.settle(cx);
        self.receiver.retain_returns(|id| self.sender.has_pdc(id), cx);
    }

    pub fn can_send(&self, cx: &Context) -> bool {
        self.sender.can_send(cx.now) || self.rudi.as_ref().is_some_and(|it| it.can_send(cx))
    }

    pub fn cancel(&mut self, chosen: &mut impl FnMut(OpId) -> bool, cx: &mut Context) {
        self.sender.cancel(chosen, cx);
        if let Some(rudi) = &mut self.rudi {
            rudi.fail(&mut *chosen, OpError::Cancelled, cx);
        }
    }

    pub fn operations(&self) -> impl Iterator<Item = (OpId, PeerId)> {
        self.sender
            .operations()
            .chain(self.rudi.iter().flat_map(|it| it.operations()).map(|op| (op, self.id)))
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed() && self.receiver.is_closed() && !self.awaits_rudi()
    }

    fn awaits_rudi(&self) -> bool {
        self.rudi.as_ref().is_some_and(|it| it.is_waiting())
    }

    /// Appends a burst of data with one ACK or grant piggybacked at its end, or else the feedback that cannot wait.
    pub fn transmit(&mut self, budget: usize, out: &mut Vec<Transmit>, cx: &mut Context) {
        let start = out.len();
        // RUDI goes first. Its small fixed window keeps it from starving the PDCs.
        if let Some(rudi) = self.rudi.as_mut().filter(|it| it.can_send(cx)) {
            let entropy = (cx.random() % u32::from(cx.config.entropies)) as u16;
            let burst = budget.min(cx.config.max_burst.into());
            while out.len() - start < burst && rudi.can_send(cx) {
                let Some(packet) = rudi.transmit(self.id, entropy, self.sender.sizes(cx), cx) else { break };
                out.push(packet);
            }
            return;
        }
        // Without bursts there is nothing to piggyback on.
        if budget.min(cx.config.max_burst.into()) > 1 || !self.receiver.has_urgent_feedback(cx) {
            self.sender.transmit(budget, out, cx);
        }
        let Some(&first) = out.get(start) else {
            return out.extend(std::iter::from_fn(|| self.receiver.feedback(false, cx)).take(budget));
        };
        // Segmentation offload takes packets of one size, and a shorter one at the end.
        let size = first.wire_len();
        let can_piggyback =
            size >= MAX_PIGGYBACKED && out[start..].iter().all(|packet| packet.wire_len() == size);
        // A foreign peer's ACK keeps its own entropy value and class.
        if can_piggyback && !self.sender.is_foreign() && out.len() - start < budget {
            let piggybacked = self.receiver.feedback(true, cx);
            out.extend(piggybacked.map(|piggybacked| Transmit {
                entropy: first.entropy,
                class: first.class,
                ..piggybacked
            }));
        }
    }

    pub fn deadline(&self, cx: &Context) -> Nanos {
        let pdcs = self.sender.deadline(cx).min(self.receiver.deadline(cx));
        let rudi = self.rudi.as_ref().and_then(|it| it.deadline());
        pdcs.min(self.liveness.deadline().unwrap_or(NEVER)).min(rudi.unwrap_or(NEVER))
    }

    pub fn on_timeout(&mut self, memory: &mut impl Memory, cx: &mut Context) {
        self.receiver.on_timeout(cx);
        self.sender.on_timeout(cx);
        if let Some(rudi) = &mut self.rudi {
            rudi.on_timeout(cx);
        }
        if self.liveness.deadline().is_none_or(|deadline| cx.now < deadline) {
            return;
        }
        if !self.sender.is_waiting() && !self.awaits_rudi() && !cx.matcher.awaits(self.id) {
            return self.liveness.stop();
        }
        let is_stalled = self.sender.take_stalled() | self.rudi.as_mut().is_some_and(|it| it.take_stalled());
        self.sender.keep_reads_alive(cx);
        self.receiver.close_orphans(memory, cx);
        let error = match self.liveness.check(cx.now, cx.config.peer_timeout, is_stalled) {
            Health::Alive => return,
            Health::Quiet => return self.sender.keep_alive(cx),
            Health::Silent => OpError::PeerSilent(self.id),
            Health::BlackHole => OpError::Undeliverable(self.id),
        };
        self.fail(error, memory, cx);
    }

    /// Ends every operation that depends on the peer, and drops its PDCs without a handshake.
    pub fn fail(&mut self, error: OpError, memory: &mut impl Memory, cx: &mut Context) {
        tracing::debug!(peer = self.id.0, ?error, "peer given up");
        self.liveness.stop();
        self.sender.fail(error, cx);
        if let Some(rudi) = &mut self.rudi {
            rudi.fail(|_| true, error, cx);
        }
        cx.matcher.fail_peer(self.id, error, memory, &mut cx.events);
        self.receiver.close_all(memory, cx);
    }
}
