//! What an initiator does when it hears nothing: it asks, and only much later resends.

use super::feedback::End;
use super::initiator::{Initiator, Phase};
use super::route::Route;
use crate::congestion::Credit;
use crate::context::Context;
use crate::paths::News;
use crate::pds::{Cause, Content, State, Witness};
use crate::ses::Outbox;
use crate::wire::{Control, ControlType};
use crate::{Class, Nanos, Transmit};

/// Nothing depends on a close being answered, and the peer may well have left.
const CLOSE_ATTEMPTS: u32 = 20;

impl Initiator {
    pub fn deadline(&self, outbox: &Outbox, route: &Route, cx: &Context) -> Nanos {
        let has_data = self.window.has_waiting() || outbox.has_unsent();
        let release = route.nscc.release_time().filter(|&at| self.windowed && has_data && at > cx.now);
        self.paused_until
            .unwrap_or_else(|| self.end_of_silence(outbox, route, cx).min(release.unwrap_or(Nanos::MAX)))
    }

    fn end_of_silence(&self, outbox: &Outbox, route: &Route, cx: &Context) -> Nanos {
        let patience = route.rtt.patience();
        match &self.credit {
            _ if self.window.awaits_answer() => {
                let is_shut = || {
                    self.windowed
                        && outbox.has_unsent()
                        && !route.nscc.allows(cx.now, self.window.in_flight(), false)
                };
                let is_prompt = self.ack_requested
                    || self.window.has_waiting()
                    || is_shut()
                    || self.window.in_flight() >= cx.tuning.ack_trigger.into();
                self.prober.deadline(patience + if is_prompt { 0 } else { cx.tuning.ack_delay })
            }
            Some(credit) if self.lacks_credit(outbox) => {
                self.prober.deadline(patience.max(credit.patience()))
            }
            _ => self.prober.last_event() + cx.config.idle_timeout,
        }
    }

    pub fn on_timeout(&mut self, outbox: &Outbox, route: &mut Route, cx: &mut Context) -> Option<End> {
        let now = cx.now;
        if self.paused_until.take_if(|until| *until <= now).is_some() {
            self.prober.restart(now);
        }
        if self.paused_until.is_some() || now < self.end_of_silence(outbox, route, cx) {
            return None;
        }
        let (attempt, silence) = self.prober.fire(now);
        if !self.window.awaits_answer() && !self.lacks_credit(outbox) {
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
        // A request for credit opens the PDC too, and adds nothing to an incast that has swallowed all else.
        let knocks =
            self.remote_id.is_none() && attempt < 12 && self.credit.as_ref().is_some_and(Credit::is_paced);
        self.may_force = self.remote_id.is_none() && !knocks;
        if let Some((psn, sent)) = oldest.filter(|_| !knocks) {
            let is_data = matches!(sent.content, Content::Data(_));
            // Some peers answer no probes, and none can before the PDC is established.
            if !is_data || self.remote_id.is_none() || (attempt >= 2 && silence >= cx.tuning.min_timeout) {
                self.window.lose(psn, Cause::Timeout);
                (self.may_force, self.must_rewind, self.path) = (true, true, None);
                route.learn(sent.entropy, News::Lost, now);
                if is_data {
                    route.count(sent.entropy, crate::PathCounters::lose);
                }
                cx.counters.timeouts += u64::from(is_data);
            }
        }
        if knocks || self.lacks_credit(outbox) {
            self.ask_for_credit(if attempt == 0 { route.paths.proven() } else { entropy }, outbox, route, cx);
        }
        if self.remote_id.is_some() && self.phase != Phase::Closing && self.window.awaits_answer() {
            self.enquire(entropy, cx);
            if attempt == 0 && entropy != route.paths.proven() && cx.config.fabric.is_some() {
                self.enquire(route.paths.proven(), cx);
            }
        }
        None
    }

    pub fn ask_for_credit(&mut self, entropy: u16, outbox: &Outbox, route: &Route, cx: &mut Context) {
        let (payload, psn) = (self.credit_target(outbox, route, cx), self.window.first());
        cx.reply(self.control(
            entropy,
            Control { ctl_type: ControlType::CREDIT_REQ, psn, payload, ..Control::default() },
        ));
    }

    fn enquire(&mut self, entropy: u16, cx: &mut Context) {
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
