//! One PDC that we opened: what it may send next, and the packets themselves.

use super::route::Route;
use crate::congestion::Credit;
use crate::context::Context;
use crate::pds::{Content, Prober, SendWindow};
use crate::ses::Outbox;
use crate::wire::{Control, ControlType, Headers, PdcIds, Pds, Psn, Request, Ses};
use crate::{Class, Nanos, PeerId, Transmit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// Close as soon as there is nothing left to send.
    Draining,
    /// The close command has its PSN.
    Closing,
}

pub(super) struct Initiator {
    pub peer: PeerId,
    pub id: u16,
    /// Unknown until the target's first answer. Until then every packet is a SYN.
    pub remote_id: Option<u16>,
    start: Psn,
    pub phase: Phase,
    pub window: SendWindow,
    pub prober: Prober,
    /// The window applies. It does not to the lane of single urgent packets.
    pub windowed: bool,
    pub credit: Option<Credit>,
    /// The target has no room; try again then.
    pub paused_until: Option<Nanos>,
    pub refusals: u32,
    /// The target holds a guaranteed response that we have, and has not been told so.
    pub clear_owed: bool,
    /// The last packet asked for its ACK at once.
    pub ack_requested: bool,
    /// The target has answered something since liveness last looked.
    pub progressed: bool,
}

impl Initiator {
    pub fn new(peer: PeerId, id: u16, governed: bool, cx: &mut Context) -> Self {
        cx.counters.pdcs_opened += 1;
        let start = cx.config.start_psn.unwrap_or_else(|| Psn(cx.random()));
        let config = &cx.config;
        let credit = Credit::new(config.standing_credit, config.max_window);
        Self {
            peer,
            id,
            remote_id: None,
            start,
            phase: Phase::Open,
            window: SendWindow::new(start),
            prober: Prober::default(),
            windowed: governed && config.congestion.has_window(),
            credit: Some(credit).filter(|_| governed && config.congestion.has_credit()),
            paused_until: None,
            refusals: 0,
            clear_owed: false,
            ack_requested: false,
            progressed: true,
        }
    }

    pub fn lacks_credit(&self, outbox: &Outbox) -> bool {
        self.phase != Phase::Closing
            && outbox.has_unsent()
            && self.credit.as_ref().is_some_and(|it| !it.allows())
    }

    pub fn can_send(&self, outbox: &Outbox, route: &Route) -> bool {
        let in_flight = self.window.in_flight();
        if self.paused_until.is_some() {
            false
        } else if self.window.has_waiting() {
            !self.windowed || route.nscc.allows_resend(in_flight)
        } else {
            outbox.has_unsent()
                && self.phase != Phase::Closing
                && self.window.has_room()
                && (!self.windowed || route.nscc.allows(in_flight))
                && self.credit.as_ref().is_none_or(Credit::allows)
        }
    }

    /// Gives `content` its PSN.
    pub fn enqueue(&mut self, content: Content, size: u32, now: Nanos) {
        if self.window.is_empty() {
            self.prober.restart(now);
            self.progressed = true;
        }
        self.window.push(content, size);
    }

    /// The next packet, repairs first. Call it only when [`Initiator::can_send`].
    pub fn transmit(
        &mut self,
        entropy: u16,
        outbox: &mut Outbox,
        route: &Route,
        cx: &mut Context,
    ) -> Option<Transmit> {
        if !self.window.has_waiting() {
            let fragment = outbox.next_fragment()?;
            let size = cx.sizes.nominal(fragment.len.into());
            if let Some(credit) = &mut self.credit {
                credit.spend(cx.sizes.charge(size));
            }
            self.enqueue(Content::Data(fragment), size, cx.now);
        }
        let (psn, sent) = self.window.transmit(cx.now, entropy)?;
        self.prober.on_transmit(cx.now);
        let retx = sent.transmissions > 1;
        let Content::Data(fragment) = sent.content else {
            self.ack_requested = true;
            let ctl_type =
                if sent.content == Content::Close { ControlType::CLOSE_CMD } else { ControlType::NOOP };
            return Some(
                self.control(entropy, Control { ctl_type, retx, ar: true, psn, ..Control::default() }),
            );
        };
        *if retx { &mut cx.counters.retransmits } else { &mut cx.counters.data_packets } += 1;
        let (header, payload, awaited) = outbox.packet(fragment, &cx.config);
        let held_back = outbox.has_unsent() && !self.can_send(outbox, route);
        self.ack_requested = retx || awaited || held_back;
        self.clear_owed &= self.window.clear_psn() == self.window.first().plus(-1);
        let request = Request {
            with_credit: self.credit.is_some(),
            retx,
            ar: self.ack_requested,
            clear_psn_offset: self.window.clear_psn().since(psn) as i16,
            psn,
            ids: self.ids(psn),
            credit_target: self.credit.as_ref().map_or(0, |credit| credit.target(outbox.backlog())),
            ..Request::default()
        };
        let header = Headers::new(Pds::Request(request), Ses::Request(header)).encode();
        Some(Transmit { peer: self.peer, entropy, class: Class::Data, header, payload })
    }

    pub fn control(&self, entropy: u16, control: Control) -> Transmit {
        let control = Control { ids: self.ids(control.psn), ..control };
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
