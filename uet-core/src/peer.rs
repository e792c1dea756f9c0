//! One remote endpoint: routes its packets to our sending or receiving half, and watches its health.

use crate::context::Context;
use crate::liveness::{Health, Liveness};
use crate::packet::NOMINAL_OVERHEAD;
use crate::receiver::Receiver;
use crate::sender::Sender;
use crate::ses::Piece;
use crate::wire::{ControlType, Headers, Pds, Ses};
use crate::{Arrival, Memory, Nanos, OpError, PeerId, Transmit, earliest};

/// A burst that one system call can carry has no packet longer than this among its riders.
const LONGEST_RIDER: usize = 32 + 12 + 4;

pub(crate) struct Peer {
    id: PeerId,
    pub sender: Sender,
    pub receiver: Receiver,
    pub liveness: Liveness,
}

impl Peer {
    pub fn new(id: PeerId, cx: &mut Context) -> Self {
        Self { id, sender: Sender::new(id, cx), receiver: Receiver::default(), liveness: Liveness::default() }
    }

    /// `len` counts the headers and the payload.
    pub fn on_packet(
        &mut self,
        arrival: &Arrival,
        (headers, payload, len): (&Headers, &[u8], u32),
        memory: &mut impl Memory,
        cx: &mut Context,
    ) {
        match (&headers.pds, &headers.ses) {
            (Pds::Request(request), Ses::Request(header)) => {
                let piece = Piece { header, bytes: payload, len: payload.len() as u32 + arrival.elided };
                if header.job_id != cx.config.job_id {
                    cx.counters.foreign += 1;
                    return;
                }
                if !piece.is_well_formed() {
                    cx.counters.malformed += 1;
                    return;
                }
                let packet = (request, &piece, len + NOMINAL_OVERHEAD);
                self.receiver.on_request(arrival, packet, |tokens| self.sender.restart(tokens), memory, cx);
                self.liveness.watch(cx.now, cx.config.peer_timeout);
            }
            (Pds::Ack(ack), Ses::None) => self.sender.on_ack(ack, None, cx),
            (Pds::Ack(ack), Ses::Response(response)) => self.sender.on_ack(ack, Some(response), cx),
            (Pds::Nack(nack), Ses::None) if !nack.nt => self.sender.on_nack(nack, cx),
            (Pds::Control(control), _) => match control.ctl_type {
                ControlType::CREDIT | ControlType::CLEAR_REQ | ControlType::CLOSE_REQ => {
                    self.sender.on_control(arrival.entropy, control, cx);
                }
                _ => self.receiver.on_control(arrival, control, memory, cx),
            },
            (Pds::Rudi(_) | Pds::Uud | Pds::Tss(_), _) | (Pds::Request(_), Ses::Response(_)) => {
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

    /// Appends a burst of data with one ACK or grant riding last, or else the feedback that cannot wait.
    pub fn transmit(&mut self, budget: usize, out: &mut Vec<Transmit>, cx: &mut Context) {
        let start = out.len();
        // Without bursts there is nothing to ride with.
        if budget.min(cx.config.max_burst.into()) > 1 || !self.receiver.has_urgent_feedback(cx) {
            self.sender.transmit(budget, out, cx);
        }
        let Some(&first) = out.get(start) else {
            return out.extend(std::iter::from_fn(|| self.receiver.feedback(false, cx)).take(budget));
        };
        // Segmentation offload takes packets of one size, and a shorter one at the end.
        let size = first.wire_len();
        let has_seat = size >= LONGEST_RIDER && out[start..].iter().all(|packet| packet.wire_len() == size);
        if has_seat && out.len() - start < budget {
            let rider = self.receiver.feedback(true, cx);
            out.extend(rider.map(|rider| Transmit { entropy: first.entropy, class: first.class, ..rider }));
        }
    }

    pub fn deadline(&self, cx: &Context) -> Option<Nanos> {
        earliest([self.sender.deadline(cx), self.receiver.deadline(cx), self.liveness.deadline()])
    }

    pub fn on_timeout(&mut self, memory: &mut impl Memory, cx: &mut Context) {
        self.receiver.on_timeout(cx);
        self.sender.on_timeout(cx);
        if self.liveness.deadline().is_none_or(|deadline| cx.now < deadline) {
            return;
        }
        if !self.sender.is_waiting() && !cx.inbox.awaits(self.id) {
            return self.liveness.rest();
        }
        let error = match self.liveness.check(cx.now, cx.config.peer_timeout, self.sender.take_stalled()) {
            Health::Alive => return,
            Health::Quiet => return self.sender.ask_for_sign_of_life(cx),
            Health::Silent => OpError::PeerSilent(self.id),
            Health::Deaf => OpError::Undeliverable(self.id),
        };
        self.liveness.rest();
        self.sender.fail(error, cx);
        cx.inbox.fail_peer(self.id, error, memory, &mut cx.events);
        self.receiver.close_all(memory, cx);
    }
}
