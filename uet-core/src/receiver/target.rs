//! One PDC that a peer opened to us.

use super::execute::{FreshRequest, Outcome};
use super::generations::Generations;
use super::stream::Stream;
use super::{DataPacket, Payload};
use crate::congestion::{Account, AccountId, SenderShare, to_units};
use crate::context::Context;
use crate::liveness::STALLED_CHECKS;
use crate::pds::{AckState, PSN_RANGE, ProbeKind, ReceiveWindow, Seen, TARGET_IDS, Trigger};
use crate::sender::{PdcInfo, Sender};
use crate::ses::Reply;
use crate::wire::{
    Ack, AckFormat, AckRequest, CcType, Control, ControlType, NackCode, PdcIds, Pds, Psn, ReturnCode, Ses,
    SesResponse,
};
use crate::{Arrival, Memory, NEVER, Nanos, PeerId, Transmit};

/// The most guaranteed responses that one probe draws again.
const REPEATED_RESPONSES: usize = 32;
const SERVICE_TIME_UNIT: Nanos = 128;
/// The specification's usual `ACK_Gen_Trigger`, which a foreign sender's window may count on.
const FOREIGN_ACK_TRIGGER: u32 = 16 << 10;

pub(super) struct TargetPdc {
    peer: PeerId,
    pub is_foreign: bool,
    pub pdc: PdcInfo,
    /// A CLOSE_REQ has been queued.
    pub is_asked_to_close: bool,
    pub last_heard: Nanos,
    /// Liveness checks since then.
    unheard_checks: u32,
    window: ReceiveWindow,
    acks: AckState,
    stream: Stream,
    pub account: Option<Account>,
    received_bytes: u64,
    share: SenderShare,
    /// The latest path that the sender used, which it prefers for having worked both ways.
    entropy: u16,
}

impl TargetPdc {
    pub fn new(&Arrival { peer, is_foreign, .. }: &Arrival, pdc: PdcInfo) -> Self {
        let start = pdc.start;
        let mut acks = AckState::default();
        acks.trigger.psn = start.plus(-1);
        let (window, stream) = (ReceiveWindow::new(start), Stream::new(is_foreign));
        Self {
            peer,
            is_foreign,
            pdc,
            is_asked_to_close: false,
            last_heard: 0,
            unheard_checks: 0,
            window,
            acks,
            stream,
            account: None,
            received_bytes: 0,
            share: SenderShare::default(),
            entropy: 0,
        }
    }

    /// Whether it is the return direction of a PDC of ours.
    pub fn is_return(&self) -> bool {
        self.pdc.id < TARGET_IDS
    }

    pub fn expected(&self) -> Psn {
        self.window.complete().plus(1)
    }

    /// Check for a duplicate, execute, mark, acknowledge: in that order, so that nothing is placed twice.
    pub fn on_request(
        &mut self,
        arrival: &Arrival,
        packet: &DataPacket,
        generations: &mut Generations,
        sender: &mut Sender,
        memory: &mut impl Memory,
        cx: &mut Context,
    ) -> Result<(), NackCode> {
        let &DataPacket { request, payload, size } = packet;
        self.acks.delay = sender.ack_delay();
        let psn = request.psn;
        let message = match payload {
            // The reference provider returns read data in its endpoint's mode, whatever the PDC's.
            Payload::Request(_) if request.ordered != self.pdc.ordered => {
                return Err(NackCode::PDC_MODE_MISMATCH);
            }
            Payload::Request(segment) if !self.is_return() => {
                (segment.header.message_id, segment.header.request_length)
            }
            Payload::ReadData(header, _) if self.is_return() => (header.message_id, header.modified_length),
            _ => return Err(NackCode::PDC_HDR_MISMATCH),
        };
        let trigger = self.hear(arrival, psn, request.retx, Some(message), cx);
        self.clear(psn.plus(request.clear_psn_offset.into()));
        if !self.is_fresh(trigger, cx)? {
            return Ok(());
        }
        cx.has_missed_packets |= request.retx;
        let outcome = match payload {
            Payload::Request(segment) => {
                let mut no_hole_before = psn == self.expected();
                if self.is_foreign {
                    no_hole_before |= psn.since(self.expected()).unsigned_abs() <= segment.packets_before();
                }
                let request = FreshRequest { peer: self.peer, pdc: self.pdc, psn, no_hole_before, segment };
                self.stream.execute(&request, generations, sender, memory, cx)
            }
            Payload::ReadData(header, data) => {
                sender.on_read_data(self.pdc.id, header, data, memory, cx);
                Outcome::Accepted
            }
        };
        let guaranteed = match outcome {
            Outcome::Accepted => None,
            Outcome::Guaranteed(response) => Some(response),
            Outcome::NoRoom => {
                cx.counters.refused += 1;
                return Err(NackCode::NO_SES_MSG_AVAIL);
            }
        };
        if request.with_credit {
            let account = self
                .account
                .get_or_insert_with(|| Account::new(AccountId { peer: self.peer, pdc: self.pdc.id }));
            // A sender pays for read data as for a request, whose header is longer. Counting less here would
            // leave credit that looks unused, until it filled the pool.
            let paid = match payload {
                Payload::Request(_) => size,
                Payload::ReadData(_, data) => cx.sizes.nominal(data.len() as u32),
            };
            cx.grants.on_packet(account, cx.now, cx.sizes.charge(paid), request.credit_target);
        }
        cx.counters.ecn_marks += u64::from(arrival.marked);
        self.received_bytes += u64::from(size);
        if cx.config.fabric.is_some() {
            cx.receive_rate.on_packet(&mut self.share, size);
        }
        self.accept(trigger, size, request.ar || request.ids.syn, guaranteed, memory, cx);
        Ok(())
    }

    /// Returns whether the PDC is now closed.
    pub fn on_control(
        &mut self,
        arrival: &Arrival,
        control: &Control,
        memory: &mut impl Memory,
        cx: &mut Context,
    ) -> Result<bool, NackCode> {
        let usual_entropy = self.entropy;
        let trigger = self.hear(arrival, control.psn, control.retx, None, cx);
        if control.ctl_type == ControlType::PROBE && !takes_usual_path(control) {
            self.entropy = usual_entropy;
        }
        match control.ctl_type {
            ControlType::NOOP | ControlType::NEGOTIATION | ControlType::CLOSE_REQ => {
                if self.is_fresh(trigger, cx)? {
                    self.accept(trigger, 0, true, None, memory, cx);
                }
            }
            // An initiator closes only when all is acknowledged. An early close is left to be repeated.
            ControlType::CLOSE_CMD if control.psn == self.expected() && !self.is_return() => {
                self.clear(self.window.complete());
                self.window.mark(control.psn, None);
                self.answer(trigger, cx);
                return Ok(true);
            }
            ControlType::ACK_REQ => match self.window.classify(control.psn) {
                Seen::Duplicate | Seen::Cleared => {
                    let id = control.payload as u16;
                    let message = Some((id, self.stream.len_of(id).unwrap_or(0)));
                    self.answer(Trigger { arrived: None, message, ..trigger }, cx);
                }
                Seen::Fresh | Seen::BeyondWindow => return Err(NackCode::PKT_NOT_RCVD),
            },
            ControlType::CLEAR_CMD => {
                self.clear(Psn(control.payload));
                // Our own senders wait to see the cumulative ACK move.
                if !self.is_foreign {
                    self.acks.hurry();
                }
            }
            ControlType::PROBE => self.on_probe(trigger, control, cx),
            ControlType::CREDIT_REQ => {
                let account = self
                    .account
                    .get_or_insert_with(|| Account::new(AccountId { peer: self.peer, pdc: self.pdc.id }));
                cx.grants.on_request(account, cx.now, control.payload & 0xFF_FFFF);
            }
            _ => cx.counters.stale += 1,
        }
        Ok(false)
    }

    fn hear(
        &mut self,
        arrival: &Arrival,
        psn: Psn,
        retx: bool,
        message: Option<(u16, u32)>,
        cx: &Context,
    ) -> Trigger {
        (self.last_heard, self.unheard_checks, self.entropy) = (cx.now, 0, arrival.entropy);
        Trigger {
            psn,
            entropy: arrival.entropy,
            marked: arrival.marked,
            retx,
            arrived: Some(cx.now),
            message,
        }
    }

    fn clear(&mut self, psn: Psn) {
        if self.window.clear(psn) && !self.is_foreign {
            self.acks.hurry();
        }
    }

    fn is_fresh(&mut self, trigger: Trigger, cx: &mut Context) -> Result<bool, NackCode> {
        match self.window.classify(trigger.psn) {
            Seen::Fresh if self.pdc.ordered && trigger.psn != self.expected() => {
                cx.counters.out_of_order += 1;
                self.acks.on_timeout(Nanos::MAX);
                return Err(NackCode::ROD_OOO);
            }
            Seen::Fresh => return Ok(true),
            Seen::BeyondWindow => {
                cx.counters.stale += 1;
                return if self.is_foreign { Ok(false) } else { Err(NackCode::PSN_OOR_WINDOW) };
            }
            Seen::Cleared => {}
            // Our ACK was probably lost.
            Seen::Duplicate if self.window.held_response(trigger.psn).is_some() => self.answer(trigger, cx),
            // The network or the sender made a copy.
            Seen::Duplicate if !trigger.retx => {}
            // A foreign sender may need this very packet's response.
            Seen::Duplicate if self.is_foreign => self.answer(trigger, cx),
            Seen::Duplicate => self.acks.on_packet(trigger, 0, true, &cx.tuning),
        }
        cx.counters.duplicates += 1;
        Ok(false)
    }

    fn accept(
        &mut self,
        trigger: Trigger,
        size: u32,
        asked: bool,
        guaranteed: Option<Reply>,
        memory: &mut impl Memory,
        cx: &mut Context,
    ) {
        // An ACK blames one path, so it must not also cover what arrives on the next.
        if self.acks.is_owed() && self.acks.trigger.marked && self.acks.trigger.entropy != trigger.entropy {
            let base = self.acks.take(self.window.cack());
            let packet = self.ack_packet(self.acks.trigger, base, cx);
            cx.reply(packet);
        }
        // A hole that opens or closes is what the sender's loss detection is waiting to hear.
        let out_of_sequence = cx.tuning.acks_gaps && trigger.psn != self.window.highest().plus(1);
        self.window.mark(trigger.psn, guaranteed);
        let was_owed = self.acks.is_owed();
        self.acks.on_progress(asked.then_some(trigger.psn), self.window.complete());
        self.stream.advance(self.window.complete(), memory, cx);
        if guaranteed.is_some() || cx.config.acks_every_packet {
            // This ACK tells of the progress, and no other packet is left for a second one to answer.
            if !was_owed {
                self.acks.take(self.window.cack());
            }
            return self.answer(trigger, cx);
        }
        self.acks.on_packet(trigger, size, asked || out_of_sequence, &cx.tuning);
        if self.is_foreign && self.acks.bytes() >= FOREIGN_ACK_TRIGGER {
            self.acks.hurry();
        }
    }

    fn on_probe(&mut self, probe: Trigger, control: &Control, cx: &mut Context) {
        let (first, highest) = (self.window.cack().plus(1), self.window.highest());
        // A foreign sender would take further ACKs for news of the probe's path, and asks for what it lacks.
        let repeated = if self.is_foreign { 0 } else { self.window.held().len().min(REPEATED_RESPONSES) };
        for index in 0..repeated {
            self.answer(Trigger { psn: self.window.held()[index].0, arrived: None, ..probe }, cx);
        }
        let base = first.plus(Psn(control.payload).since(first).clamp(0, PSN_RANGE));
        let ack = Ack {
            p: true,
            probe_opaque: control.probe_opaque,
            ack_psn_offset: 0,
            ..self.ack(probe, base, cx)
        };
        cx.reply(Transmit::control(self.peer, probe.entropy, Pds::Ack(ack), Ses::None));
        // One probe of a round is enough to draw the whole window.
        if highest.since(base) >= 64 && takes_usual_path(control) && !self.is_foreign {
            self.acks.trigger.entropy = probe.entropy;
            self.acks.repeat(base.plus(64), highest);
        }
    }

    /// Acknowledges one packet in an ACK of its own.
    fn answer(&mut self, trigger: Trigger, cx: &mut Context) {
        let first = self.window.cack().plus(1);
        let packet = self.ack_packet(trigger, first.plus((trigger.psn.since(first).max(63)) - 63), cx);
        cx.reply(packet);
    }

    fn ack_packet(&mut self, trigger: Trigger, base: Psn, cx: &mut Context) -> Transmit {
        let held = self.window.held_response(trigger.psn);
        let default = trigger.message.map(|(message_id, modified_length)| SesResponse {
            return_code: ReturnCode::OK,
            message_id,
            job_id: cx.config.job_id,
            modified_length,
            ..SesResponse::default()
        });
        let req = match held {
            Some(_) => AckRequest::CLEAR,
            None if cx.closing => AckRequest::CLOSE,
            None => AckRequest::NONE,
        };
        let ack = Ack { req, ..self.ack(trigger, base, cx) };
        let response = held.map(|reply| reply.header).or(default);
        let mut packet = Transmit::control(
            self.peer,
            trigger.entropy,
            Pds::Ack(ack),
            response.map_or(Ses::None, Ses::Response),
        );
        if let Some(reply) = &held {
            packet.header.append(reply.data());
        }
        packet
    }

    fn ack(&mut self, trigger: Trigger, mut base: Psn, cx: &mut Context) -> Ack {
        cx.counters.acks += 1;
        if self.is_foreign {
            // The base should be a multiple of 8, and the bitmap should still reach the trigger.
            base = Psn(base.0 & !7);
            base = base.plus(if (64..72).contains(&trigger.psn.since(base)) { 8 } else { 0 });
        }
        let cack = self.window.cack();
        let mut ack = Ack {
            format: AckFormat::Cc,
            m: trigger.marked,
            retx: trigger.retx,
            ack_psn_offset: trigger.psn.since(cack).max(i16::MIN.into()) as i16,
            cack_psn: cack,
            spdcid: self.pdc.id,
            dpdcid: self.pdc.remote_id,
            mpr: (PSN_RANGE / 128) as u8,
            sack_psn_offset: base.since(cack) as i16,
            sack_bitmap: self.window.sack(base),
            ooo_count: self.window.out_of_order(),
            ..Ack::default()
        };
        // The two layouts share their bytes, so an ACK carries credit only when NSCC is off.
        match &mut self.account {
            Some(account) if !cx.config.congestion.has_window() => {
                (ack.cc_type, ack.credit) = (CcType::CREDIT, cx.grants.announce(account))
            }
            _ => {
                // The largest value tells our senders that the ACK is a repeat, and no measure of the path.
                // To others, 0 says that the time is not known.
                let held_for = trigger.arrived.map_or(Nanos::MAX, |at| cx.now - at);
                ack.service_time = (held_for / SERVICE_TIME_UNIT).min(u16::MAX.into()) as u16;
                if self.is_foreign && ack.service_time == u16::MAX {
                    ack.service_time = 0;
                }
                ack.rcvd_bytes = to_units(self.received_bytes);
                ack.rcv_cwnd_pend = if trigger.marked && self.account.is_none() {
                    cx.receive_rate.penalty(&self.share)
                } else {
                    0
                };
            }
        }
        ack
    }

    pub fn has_urgent_feedback(&self, cx: &Context) -> bool {
        self.acks.is_urgent() || self.account.as_ref().is_some_and(|account| cx.grants.must_announce(account))
    }

    /// The ACK or grant that is most pressing. With `riding`, also one that could still wait.
    pub fn feedback(&mut self, piggyback: bool, cx: &mut Context) -> Option<Transmit> {
        let worth_telling =
            |it: &Account| cx.grants.must_announce(it) || (piggyback && cx.grants.may_announce(it));
        let grant_due = self.account.as_ref().is_some_and(worth_telling);
        let grant_in_ack = grant_due && !cx.config.congestion.has_window() && self.acks.is_owed();
        if self.acks.is_urgent()
            || grant_in_ack
            || (piggyback && !grant_due && self.acks.is_worth_piggybacking(cx.now, &cx.tuning))
        {
            let base = self.acks.take(self.window.cack());
            return Some(self.ack_packet(self.acks.trigger, base, cx));
        }
        if !grant_due {
            return None;
        }
        let payload = cx.grants.announce(self.account.as_mut()?) << 8;
        cx.counters.grants += 1;
        let ids = PdcIds { spdcid: self.pdc.id, dpdcid: self.pdc.remote_id, ..PdcIds::default() };
        let grant = Control { ctl_type: ControlType::CREDIT, ids, payload, ..Control::default() };
        Some(Transmit::control(self.peer, self.entropy % cx.config.entropies, Pds::Control(grant), Ses::None))
    }

    /// Repeats the last ACK on another path. While we are closing, it asks the initiator to close.
    pub fn ask_to_close(&mut self, entropy: u16) {
        self.acks.trigger.entropy = entropy;
        self.acks.hurry();
    }

    /// Counts a liveness check. Returns whether the PDC has been silent for too long in the middle of a message.
    pub fn is_orphaned(&mut self, cx: &Context) -> bool {
        self.unheard_checks = self.unheard_checks.saturating_add(1);
        self.unheard_checks > STALLED_CHECKS
            && self.stream.being_placed().any(|key| cx.matcher.is_incomplete(key))
    }

    pub fn deadline(&self) -> Nanos {
        let credit = self.account.as_ref().and_then(Account::deadline);
        self.acks.deadline().unwrap_or(NEVER).min(credit.unwrap_or(NEVER))
    }

    pub fn on_timeout(&mut self, cx: &mut Context) {
        self.acks.on_timeout(cx.now);
        if let Some(account) = &mut self.account {
            cx.grants.on_timeout(account, cx.now);
        }
    }

    pub fn close(mut self, memory: &mut impl Memory, cx: &mut Context) {
        tracing::debug!(peer = self.peer.0, pdc = self.pdc.id, "accepted PDC closed");
        if let Some(account) = &mut self.account {
            cx.grants.close(account);
        }
        self.stream.close(memory, cx);
    }
}

fn takes_usual_path(probe: &Control) -> bool {
    matches!(ProbeKind::of(probe.ar, probe.retx), ProbeKind::First | ProbeKind::Confirmation)
}
