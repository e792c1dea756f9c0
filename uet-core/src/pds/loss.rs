//! Telling lost packets from late ones, without trimming.
//!
//! A gap is not a loss when packets are sprayed, and neither is silence, which may be a pause. A
//! packet is lost only when the target reports it missing while holding a witness: a packet sent
//! after it on the same path, or on any path and later than the paths' spread explains.

use super::{Cause, Report, RttEstimate, SendWindow, Sent, State};
use crate::Nanos;

/// How many round trips a wrong verdict makes us cautious for.
const CAUTIOUS_RTTS: u64 = 128;

/// A transmission that is known to have reached the target.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Witness {
    pub at: Nanos,
    pub order: u64,
    pub entropy: u16,
}

impl From<&Sent> for Witness {
    fn from(sent: &Sent) -> Self {
        Self { at: sent.at, order: sent.order, entropy: sent.entropy }
    }
}

/// The latest witness overall, and the latest on each path, in a small direct-mapped table.
struct Witnesses {
    latest: Nanos,
    by_path: [(u16, u64); 32],
}

impl Witnesses {
    fn add(&mut self, witness: Witness) {
        self.latest = self.latest.max(witness.at);
        let slot = &mut self.by_path[usize::from(witness.entropy) % 32];
        if slot.0 != witness.entropy || slot.1 < witness.order {
            *slot = (witness.entropy, witness.order);
        }
    }

    fn overtook_on_its_path(&self, sent: &Sent) -> bool {
        let (entropy, order) = self.by_path[usize::from(sent.entropy) % 32];
        entropy == sent.entropy && order > sent.order
    }
}

#[derive(Default)]
pub(crate) struct LossDetector {
    /// Until then, paths are not trusted to keep order and the spread is widened.
    cautious_until: Nanos,
    widening: u64,
    least_spread: Nanos,
}

impl LossDetector {
    pub fn new(least_spread: Nanos) -> Self {
        Self { least_spread, ..Self::default() }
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
        report: &Report,
        cause: Option<Witness>,
        rtt: &RttEstimate,
        mut lost: impl FnMut(&Sent, u64),
    ) {
        let first = window.first();
        let Some(front) = window.get(first).filter(|_| report.cack.plus(1) == first) else { return };
        // With no hole, only something sent after the oldest packet could testify against any.
        if window.arrived() == 0 && cause.is_none_or(|witness| witness.order <= front.order) {
            return;
        }
        let cautious = now < self.cautious_until;
        let spread = rtt.spread().max(self.least_spread) * if cautious { self.widening } else { 1 };
        let mut witnesses = Witnesses { latest: 0, by_path: [(0, 0); 32] };
        cause.into_iter().for_each(|witness| witnesses.add(witness));

        // If the target holds as many as we know of, it lacks all the rest. Otherwise ACKs were
        // lost, and this one speaks only for its bitmap and for the first hole.
        let len = window.len() as i32;
        let covered = match (report.out_of_order, report.sack) {
            (Some(count), _) if usize::from(count) == window.arrived() => 1..len,
            (_, Some((base, _))) => base.since(first).max(1)..base.since(first).saturating_add(64).min(len),
            _ => 1..1,
        };
        for psn in covered.rev().chain([0]).map(|index| first.plus(index)) {
            let Some(sent) = window.get(psn) else { continue };
            if sent.has_arrived() && sent.transmissions == 1 {
                witnesses.add(sent.into());
            } else if sent.state == State::InFlight
                && (witnesses.latest > sent.at + spread
                    || (!cautious && witnesses.overtook_on_its_path(sent)))
                && let Some(sent) = window.lose(psn, Cause::Inference)
            {
                lost(&sent, window.in_flight());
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
        RttEstimate::new(&Tuning { initial_rtt: 1000, jitter: 0, ..Tuning::HOST })
    }

    /// The send order, from 1, of the packets that this selective ACK condemns. The spread is 1000.
    fn verdicts(detector: &LossDetector, packets: &[(Nanos, u16)], sack: (i32, u64), held: u16) -> Vec<u64> {
        let mut window = window_of(packets);
        let sack = Some((START.plus(sack.0), sack.1));
        let report = Report { cack: START.plus(-1), sack, out_of_order: Some(held), ..<_>::default() };
        window.acknowledge(&report, |_| {});
        let mut lost = Vec::new();
        detector.inspect(0, &mut window, &report, None, &rtt(), |sent, _| lost.push(sent.order));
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
