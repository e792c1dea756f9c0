//! Telling lost packets from late ones without trimming: RACK (RFC 8985), adapted to spraying.
//!
//! A gap is not a loss when packets are sprayed, and neither is silence, which may be a pause. A
//! packet is lost only when the target reports it missing and has a packet that was sent after it:
//! on the same path, or on any path and later by more than the reordering window.

use super::{AckReport, Cause, RttEstimate, SendWindow, Sent, State};
use crate::Nanos;
use crate::wire::Psn;

/// How many round trips the reordering window stays wider after a spurious loss.
const CAUTIOUS_RTTS: u64 = 128;

/// A transmission that is known to have reached the target.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Delivered {
    pub at: Nanos,
    pub order: u64,
    pub entropy: u16,
}

impl From<&Sent> for Delivered {
    fn from(sent: &Sent) -> Self {
        Self { at: sent.at, order: sent.order, entropy: sent.entropy }
    }
}

/// The most recently sent packet that was delivered: overall, and on each path in a small direct-mapped table.
struct NewestDelivered {
    latest: Nanos,
    by_path: [(u16, u64); 32],
}

impl NewestDelivered {
    fn add(&mut self, delivered: Delivered) {
        self.latest = self.latest.max(delivered.at);
        let slot = &mut self.by_path[usize::from(delivered.entropy) % 32];
        if slot.0 != delivered.entropy || slot.1 < delivered.order {
            *slot = (delivered.entropy, delivered.order);
        }
    }

    fn overtook_on_its_path(&self, sent: &Sent) -> bool {
        let (entropy, order) = self.by_path[usize::from(sent.entropy) % 32];
        entropy == sent.entropy && order > sent.order
    }
}

#[derive(Default)]
pub(crate) struct LossDetector {
    /// Until then, paths are not trusted to keep order and the reordering window is wider.
    cautious_until: Nanos,
    widening: u64,
    min_reordering_window: Nanos,
}

impl LossDetector {
    pub fn new(min_reordering_window: Nanos) -> Self {
        Self { min_reordering_window, ..Self::default() }
    }

    /// A packet that was declared lost has arrived.
    pub fn on_spurious(&mut self, now: Nanos, rtt: &RttEstimate) {
        self.widening = if now < self.cautious_until { (self.widening + 1).min(4) } else { 1 };
        self.cautious_until = now + CAUTIOUS_RTTS * rtt.smoothed();
    }

    /// Queues for resending what an ACK, already applied to `window`, shows to be lost.
    pub fn inspect(
        &self,
        now: Nanos,
        window: &mut SendWindow,
        report: &AckReport,
        cause: Option<Delivered>,
        rtt: &RttEstimate,
        mut lost: impl FnMut(Psn, &Sent, u64),
    ) {
        let first = window.first();
        // An old ACK says nothing of what is missing now.
        if report.cack.plus(1) != first {
            return;
        }
        let Some(front) = window.get(first) else { return };
        // With no hole, only something sent after the oldest packet could show that any is lost.
        if window.arrived() == 0 && cause.is_none_or(|delivered| delivered.order <= front.order) {
            return;
        }
        let cautious = now < self.cautious_until;
        let reordering_window = rtt.reordering_window().max(self.min_reordering_window)
            * if cautious { self.widening } else { 1 };
        let mut newest = NewestDelivered { latest: 0, by_path: [(0, 0); 32] };
        if let Some(delivered) = cause {
            newest.add(delivered);
        }

        // If the target holds as many as we know of, it lacks all the rest. Otherwise ACKs were
        // lost, and this one speaks only for its bitmap and for the first hole.
        let len = window.len() as i32;
        let covered = match (report.out_of_order, report.sack) {
            (Some(count), _) if usize::from(count) == window.arrived() => 1..len,
            (_, Some((base, _))) => base.since(first).max(1)..base.since(first).saturating_add(64).min(len),
            // A target with no selective ACK answers every packet, so one that has no answer lacks it or lost it.
            _ => 1..len,
        };
        for psn in covered.rev().chain([0]).map(|index| first.plus(index)) {
            let Some(sent) = window.get(psn) else { continue };
            if sent.has_arrived() && sent.transmissions == 1 {
                newest.add(sent.into());
            } else if sent.state == State::InFlight
                && (newest.latest > sent.at + reordering_window
                    || (!cautious && newest.overtook_on_its_path(sent)))
                && let Some(sent) = window.lose(psn, Cause::Inference)
            {
                lost(psn, &sent, window.in_flight());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::send_window::tests::{START, window_of};
    use super::*;
    use crate::profile::Tuning;

    fn rtt() -> RttEstimate {
        RttEstimate::new(&Tuning { initial_rtt: 1000, jitter: 0, ..Tuning::GENERAL })
    }

    /// The send order, from 1, of the packets that this selective ACK shows to be lost. The reordering window is 1000.
    fn verdicts(detector: &LossDetector, packets: &[(Nanos, u16)], sack: (i32, u64), held: u16) -> Vec<u64> {
        let mut window = window_of(packets);
        let sack = Some((START.plus(sack.0), sack.1));
        let report = AckReport { cack: START.plus(-1), sack, out_of_order: Some(held), ..<_>::default() };
        window.acknowledge(&report, |_| {});
        let mut lost = Vec::new();
        detector.inspect(0, &mut window, &report, None, &rtt(), |_, sent, _| lost.push(sent.order));
        lost
    }

    #[test]
    fn a_gap_is_a_loss_only_on_its_own_path_or_beyond_the_spread() {
        let detector = LossDetector::default();
        assert_eq!(verdicts(&detector, &[(0, 1), (0, 2), (999, 2), (999, 2)], (0, 0b100), 1), [2]);
        assert_eq!(verdicts(&detector, &[(0, 1), (500, 3), (1001, 2)], (0, 0b100), 1), [1]);
    }

    #[test]
    fn unreported_is_not_missing() {
        let detector = LossDetector::default();
        assert_eq!(verdicts(&detector, &[(0, 1); 5], (3, 0b10), 1), [4, 3, 2, 1]);
        assert_eq!(verdicts(&detector, &[(0, 1); 5], (3, 0b10), 2), [4, 1]);
    }

    #[test]
    fn a_wrong_verdict_ends_trust_in_path_order() {
        let mut detector = LossDetector::default();
        detector.on_spurious(0, &rtt());
        assert_eq!(verdicts(&detector, &[(0, 1), (0, 1)], (0, 0b10), 1), []);
    }
}
