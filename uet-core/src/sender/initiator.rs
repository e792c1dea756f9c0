//! One PDC that we opened: what it may send next, and the packets themselves.

use super::PdcInfo;
use super::ccc::Ccc;
use super::queue::Role;
use crate::congestion::{Credit, Need};
use crate::context::Context;
use crate::pds::{AwaitedVerdicts, Content, DEFAULT_RANGE, ProbeTimer, SendWindow, TARGET_IDS};
use crate::ses::Outbox;
use crate::wire::{Control, ControlType, PdcIds, Pds, Psn, Request, Ses};
use crate::{Nanos, PeerId, Transmit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// Close as soon as there is nothing left to send.
    Draining,
    /// The close command has its PSN.
    Closing,
}

/// Nominal bytes that have been sent and not acknowledged.
#[derive(Clone, Copy, Default)]
pub(super) struct Flight {
    pub bytes: u64,
    /// Those of them that went on standing credit.
    pub unscheduled: u64,
}

pub(super) struct InitiatorPdc {
    pub peer: PeerId,
    pub is_foreign: bool,
    pub id: u16,
    /// Unknown until the target's first answer. Until then every packet is a SYN.
    pub remote_id: Option<u16>,
    pub start: Psn,
    /// It is ROD.
    pub ordered: bool,
    /// The one path of an ordered PDC, until it has a reason to change.
    pub path: Option<u16>,
    /// Something has been lost since an ordered PDC last went back.
    pub must_rewind: bool,
    pub phase: Phase,
    pub window: SendWindow,
    pub verdicts: AwaitedVerdicts,
    /// What the peer's other PDCs have in flight.
    pub others: Flight,
    pub probe_timer: ProbeTimer,
    /// The window applies. It does not to the PDC of single urgent packets.
    pub windowed: bool,
    pub credit: Option<Credit>,
    /// The target has no room; try again then.
    pub paused_until: Option<Nanos>,
    pub refusals: u32,
    /// The latest answer was that the target has no room for another message.
    pub is_refused: bool,
    /// After a timeout one repair may go whatever congestion control says, since only its answer can move that.
    pub may_force: bool,
    /// The target holds a guaranteed response that we have, and has not been told so.
    pub clear_owed: bool,
    /// The first packet of the window has arrived, and is to be sent again only to draw its response.
    pub repeats_front: bool,
    /// The last packet asked for its ACK at once.
    pub ack_requested: bool,
    /// Repeated probes have left, and no answer to one has been confirmed.
    pub seeks_reply_path: bool,
    /// Since when the target has held packets that its ACKs have not told us of.
    pub uninformed_since: Option<Nanos>,
    /// The target has answered something since liveness last looked.
    pub progressed: bool,
    /// A repeated request for credit has had no answer.
    pub awaits_grant: bool,
}

impl InitiatorPdc {
    pub fn new(peer: PeerId, id: u16, start: Psn, role: Role, is_foreign: bool, cx: &Context) -> Self {
        let config = &cx.config;
        let governed = role != Role::Urgent;
        let credit = if governed && config.congestion.towards(is_foreign).has_credit() {
            Some(Credit::new(config, cx.sizes))
        } else {
            None
        };
        // The idle timeout counts from now, in case the other PDCs keep the window full at first.
        let mut probe_timer = ProbeTimer::default();
        probe_timer.restart(cx.now);
        Self {
            peer,
            is_foreign,
            id,
            remote_id: None,
            start,
            ordered: role == Role::Ordered,
            path: None,
            must_rewind: false,
            phase: Phase::Open,
            window: SendWindow::new(start, if is_foreign { config.psn_range.into() } else { DEFAULT_RANGE }),
            verdicts: AwaitedVerdicts::default(),
            others: Flight::default(),
            probe_timer,
            // Credit that follows the receiver's consumption knows nothing of the network, so loss must still be heeded.
            windowed: governed && (config.congestion.has_window() || config.fabric.is_none()),
            credit,
            paused_until: None,
            refusals: 0,
            is_refused: false,
            may_force: false,
            clear_owed: false,
            repeats_front: false,
            ack_requested: false,
            seeks_reply_path: false,
            uninformed_since: None,
            awaits_grant: false,
            progressed: true,
        }
    }

    /// The return direction of a PDC that the peer opened.
    pub fn returning(peer: PeerId, of: PdcInfo, is_foreign: bool, cx: &Context) -> Self {
        Self {
            remote_id: Some(of.remote_id),
            ordered: of.ordered,
            ..Self::new(peer, of.id, of.start, Role::Return, is_foreign, cx)
        }
    }

    pub fn flight(&self) -> Flight {
        let bytes = self.window.in_flight();
        Flight { bytes, unscheduled: self.credit.as_ref().map_or(0, Credit::unscheduled).min(bytes) }
    }

    /// The bytes that count against the congestion window.
    pub fn peer_in_flight(&self) -> u64 {
        self.window.in_flight() + self.others.bytes
    }

    /// Standing credit is meant to fit the receiver's buffer, so all PDCs share one allowance in flight.
    /// Each may still have one packet out, whose ACK wakes it and which asks for its own grants.
    fn has_share_of_credit(&self, credit: &Credit) -> bool {
        self.others.unscheduled == 0
            || self.window.in_flight() == 0
            || credit.allows_beside(self.others.unscheduled + self.flight().unscheduled)
    }

    pub fn lacks_credit(&self, outbox: &Outbox) -> bool {
        let resend = self.window.has_waiting();
        self.phase != Phase::Closing
            && (resend || outbox.has_unsent())
            && self.credit.as_ref().is_some_and(|it| !it.allows(resend))
    }

    pub fn on_resume(&mut self, now: Nanos, unsent: u64) {
        if let Some(credit) = &mut self.credit {
            credit.on_resume(now, self.window.in_flight(), unsent);
        }
    }

    /// The value of `credit_target` for a packet that leaves now.
    pub fn credit_target(&mut self, outbox: &Outbox, ccc: &Ccc, cx: &Context) -> u32 {
        let Some(credit) = &mut self.credit else { return 0 };
        let window = if self.windowed { ccc.cwnd.window() } else { cx.config.max_window };
        credit.announce(Need { unsent: outbox.backlog(), to_resend: self.window.waiting_bytes(), window })
    }

    #[inline]
    pub fn can_send(&self, outbox: &Outbox, ccc: &Ccc, now: Nanos) -> bool {
        let resend = self.window.has_waiting();
        self.repeats_front || ((resend || outbox.has_unsent()) && self.is_allowed(resend, outbox, ccc, now))
    }

    fn is_allowed(&self, resend: bool, outbox: &Outbox, ccc: &Ccc, now: Nanos) -> bool {
        if self.paused_until.is_some() || self.phase == Phase::Closing || (resend && self.may_force) {
            return self.paused_until.is_none() && resend;
        }
        (resend || (outbox.has_room() && self.window.has_room() && self.carries_more(outbox)))
            && (!self.windowed || ccc.cwnd.allows(now, self.peer_in_flight(), resend))
            && self
                .credit
                .as_ref()
                .is_none_or(|credit| credit.allows(resend) && (resend || self.has_share_of_credit(credit)))
    }

    /// Whether anything unsent is still for this PDC. A foreign target that has asked for a close waits only
    /// for the message under way.
    #[inline]
    pub fn carries_more(&self, outbox: &Outbox) -> bool {
        if self.is_foreign && self.phase == Phase::Draining && self.id < TARGET_IDS {
            outbox.has_unfinished()
        } else {
            outbox.has_unsent()
        }
    }

    /// Resends all that follows a loss, if the target will have dropped it.
    pub fn rewind(&mut self, cx: &Context) {
        self.window.rewind(|sent| {
            if let Some(credit) = &mut self.credit {
                credit.on_loss(cx.now, cx.sizes.charge(sent.size), None);
            }
        });
    }

    /// Makes the target answer, if nothing outstanding does already.
    pub fn keep_alive(&mut self, now: Nanos) {
        if self.window.is_empty() {
            self.enqueue(Content::Noop, 0, now);
        }
    }

    /// Gives `content` its PSN.
    pub fn enqueue(&mut self, content: Content, size: u32, now: Nanos) {
        if self.window.is_empty() {
            self.probe_timer.restart(now);
            (self.progressed, self.path) = (true, None);
        }
        self.window.push(content, size);
    }

    /// The next packet, repairs first. Call it only when [`InitiatorPdc::can_send`].
    pub fn transmit(
        &mut self,
        entropy: u16,
        ends_burst: bool,
        outbox: &mut Outbox,
        ccc: &mut Ccc,
        cx: &mut Context,
    ) -> Option<Transmit> {
        if !self.window.has_waiting() {
            let (fragment, carried) = outbox.next_fragment()?;
            let size = cx.sizes.nominal(carried.into());
            self.enqueue(Content::Data(fragment), size, cx.now);
        }
        let (psn, sent) = self.window.transmit(cx.now, entropy)?;
        self.probe_timer.on_transmit(cx.now);
        self.may_force = false;
        let retx = sent.transmissions > 1;
        let Content::Data(fragment) = sent.content else {
            self.ack_requested = true;
            let ctl_type = match sent.content {
                Content::Close => ControlType::CLOSE_CMD,
                Content::CloseRequest => ControlType::CLOSE_REQ,
                _ => ControlType::NOOP,
            };
            return Some(
                self.control(entropy, Control { ctl_type, retx, ar: true, psn, ..Control::default() }),
            );
        };
        cx.counters.count_request(retx);
        if let Some(credit) = &mut self.credit {
            credit.spend(cx.now, cx.sizes.charge(sent.size), retx);
        }
        if self.windowed {
            ccc.cwnd.on_transmit(cx.now, sent.size);
        }
        ccc.count(entropy, |path| path.sent += 1);
        let built = outbox.packet(fragment, &cx.config);
        // A foreign target need not have an ACK timer.
        let awaited = built.awaited || (self.is_foreign && !self.carries_more(outbox));
        // With several PDCs under one window, none may reach the ACK trigger before the window is full.
        let yields_turn = ends_burst && self.others.bytes > 0;
        let held_back = outbox.has_unsent() && (yields_turn || !self.can_send(outbox, ccc, cx.now));
        // With this much in flight, ACKs will come unasked.
        let is_clocked =
            cx.config.fabric.is_some() && self.window.in_flight() > 2 * u64::from(cx.tuning.ack_trigger);
        self.ack_requested = retx || awaited || held_back;
        self.clear_owed &= !self.is_foreign && self.window.clear_psn() == self.window.first().plus(-1);
        let ar = retx || awaited || (held_back && (self.is_foreign || !is_clocked));
        let request = Request { retx, ar, ..self.request(psn, outbox, ccc, cx) };
        Some(built.into_transmit(self.peer, entropy, Pds::Request(request)))
    }

    /// A copy of the first packet of the window, if that still lacks its response. It takes the place of an ACK
    /// request, which foreign targets answer in different ways.
    pub fn repeat_front(&mut self, outbox: &Outbox, ccc: &mut Ccc, cx: &mut Context) -> Option<Transmit> {
        let (psn, fragment) = (self.window.first(), self.window.front_without_response()?);
        cx.counters.count_request(true);
        let request = Request { retx: true, ar: true, ..self.request(psn, outbox, ccc, cx) };
        let entropy = ccc.paths.explore(cx.now);
        Some(outbox.packet(fragment, &cx.config).into_transmit(self.peer, entropy, Pds::Request(request)))
    }

    #[inline]
    fn request(&mut self, psn: Psn, outbox: &Outbox, ccc: &Ccc, cx: &Context) -> Request {
        Request {
            ordered: self.ordered,
            with_credit: self.credit.is_some(),
            clear_psn_offset: self.window.clear_psn().since(psn) as i16,
            psn,
            ids: self.ids(psn),
            credit_target: self.credit_target(outbox, ccc, cx),
            ..Request::default()
        }
    }

    pub fn control(&self, entropy: u16, control: Control) -> Transmit {
        // Only a packet that may open the PDC says its mode. Between our own ends, a credit request may.
        let may_open = control.ctl_type == ControlType::NOOP
            || (control.ctl_type == ControlType::CREDIT_REQ && !self.is_foreign);
        let control = Control { ids: self.ids(control.psn), isrod: self.ordered && may_open, ..control };
        Transmit::control(self.peer, entropy, Pds::Control(control), Ses::None)
    }

    fn ids(&self, psn: Psn) -> PdcIds {
        let ids = PdcIds { spdcid: self.id, ..PdcIds::default() };
        match self.remote_id {
            Some(dpdcid) => PdcIds { dpdcid, ..ids },
            None => PdcIds { syn: true, psn_offset: psn.since(self.start) as u16, ..ids },
        }
    }

    /// Whether an answer from the target's PDC `id` is for this one. The first tells us that id.
    pub fn accepts(&mut self, id: u16) -> bool {
        id != 0 && *self.remote_id.get_or_insert(id) == id
    }
}
