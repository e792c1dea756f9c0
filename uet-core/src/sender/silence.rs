//! What an initiator does when it hears nothing: it asks, and only much later resends.

use super::feedback::End;
use super::initiator::{Initiator, Phase};
use super::route::Route;
use crate::context::Context;
use crate::pds::{Cause, Content, State, Witness};
use crate::ses::Outbox;
use crate::wire::{Control, ControlType};
use crate::{Class, Nanos, Transmit};

/// Nothing depends on a close being answered, and the peer may well have left.
const CLOSE_ATTEMPTS: u32 = 7;

impl Initiator {
    pub fn deadline(&self, outbox: &Outbox, route: &Route, cx: &Context) -> Nanos {
        if let Some(until) = self.paused_until {
            until
        } else if self.window.is_empty() && !self.lacks_credit(outbox) {
            self.prober.last_event() + cx.config.idle_timeout
        } else {
            self.prober
                .deadline(route.rtt.patience() + if self.ack_requested { 0 } else { cx.tuning.ack_delay })
        }
    }

    pub fn on_timeout(&mut self, outbox: &Outbox, route: &mut Route, cx: &mut Context) -> Option<End> {
        let now = cx.now;
        if now < self.deadline(outbox, route, cx) {
            return None;
        }
        if self.paused_until.take().is_some() {
            self.prober.restart(now);
            return None;
        }
        let (attempt, silence) = self.prober.fire(now);
        if self.window.is_empty() && !self.lacks_credit(outbox) {
            self.drain();
            return None;
        }
        if self.phase == Phase::Closing && attempt >= CLOSE_ATTEMPTS {
            return Some(End::Closed);
        }
        let oldest = self.window.oldest_in_flight().map(|(psn, sent)| (psn, *sent));
        // On the oldest packet's own path, the probe's arrival proves that packet lost. If that path
        // is dead, another will do.
        let entropy = match (attempt, oldest) {
            (0, Some((_, sent))) => sent.entropy,
            (0 | 1, _) => route.paths.proven(),
            _ => route.paths.explore(now),
        };
        if let Some((psn, sent)) = oldest {
            let is_data = matches!(sent.content, Content::Data(_));
            // Some peers answer no probes, and none can before the PDC is established.
            if !is_data || self.remote_id.is_none() || (attempt >= 2 && silence >= cx.tuning.min_timeout) {
                self.window.lose(psn, Cause::Timeout);
                route.paths.on_lost(sent.entropy, now, route.rtt.smoothed());
                cx.counters.timeouts += u64::from(is_data);
            }
        }
        if self.remote_id.is_some() && self.phase != Phase::Closing {
            self.enquire(entropy, outbox, cx);
        }
        None
    }

    fn enquire(&mut self, entropy: u16, outbox: &Outbox, cx: &mut Context) {
        if let Some(credit) = self.credit.as_ref().filter(|_| self.lacks_credit(outbox)) {
            let payload = credit.target(outbox.backlog());
            cx.reply(self.control(
                entropy,
                Control { ctl_type: ControlType::CREDIT_REQ, payload, ..Control::default() },
            ));
        }
        let first = self.window.first();
        let Some(&front) = self.window.get(first) else { return };
        match (front.state, front.content) {
            // It arrived, yet the cumulative ACK stops short of it: its guaranteed response was lost.
            (State::Received, Content::Data(fragment)) => {
                let (ctl_type, payload) = (ControlType::ACK_REQ, fragment.message_id.into());
                cx.reply(self.control(
                    entropy,
                    Control { ctl_type, ar: true, psn: first, payload, ..Control::default() },
                ));
            }
            (State::Answered, _) => self.send_clear(entropy, cx),
            _ => {}
        }
        let probe_opaque =
            self.prober.record(Witness { at: cx.now, order: self.window.next_order(), entropy });
        let probe = Control {
            ctl_type: ControlType::PROBE,
            ar: true,
            probe_opaque,
            payload: first.0,
            ..Control::default()
        };
        cx.counters.probes += 1;
        // In the control class it would overtake the data that it is to testify about.
        cx.reply(Transmit { class: Class::Data, ..self.control(entropy, probe) });
    }

    pub fn send_clear(&mut self, entropy: u16, cx: &mut Context) {
        self.clear_owed = false;
        let payload = self.window.clear_psn().0;
        cx.reply(
            self.control(
                entropy,
                Control { ctl_type: ControlType::CLEAR_CMD, payload, ..Control::default() },
            ),
        );
    }
}
