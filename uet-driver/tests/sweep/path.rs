//! One direction of one path: a queue before a bottleneck, then delay, jitter and loss.

use crate::conditions::{Conditions, Overflow};
use uet_core::Nanos;
use uet_testkit::Rng;

const TRIMMED_BYTES: u64 = 64;

pub struct Delivery {
    pub at: Nanos,
    pub is_marked: bool,
    pub is_trimmed: bool,
}

#[derive(Clone, Default)]
pub struct Path {
    busy_until: Nanos,
    is_losing: bool,
    pub overflowed: u64,
    pub lost: u64,
}

impl Path {
    /// What becomes of a frame of `bytes` that enters now.
    pub fn carry(&mut self, now: Nanos, bytes: u64, net: &Conditions, rng: &mut Rng) -> Option<Delivery> {
        let waiting = self.busy_until.saturating_sub(now);
        let is_full = waiting + net.sending_time(bytes) > net.sending_time(net.queue);
        self.overflowed += u64::from(is_full);
        if is_full && (net.overflow == Overflow::Drop || bytes <= 2 * TRIMMED_BYTES) {
            return None;
        }
        self.busy_until = now + waiting + net.sending_time(if is_full { TRIMMED_BYTES } else { bytes });
        if self.loses_next(net, rng) {
            self.lost += 1;
            return None;
        }
        // A trimmed packet passes the queue.
        let leaves = if is_full { now } else { self.busy_until };
        let added = if now > net.duration() / 5 { net.added_delay } else { 0 };
        Some(Delivery {
            at: leaves + (net.round_trip + added) / 2 + rng.below(net.jitter + 1),
            is_marked: net.marks && waiting > net.sending_time(net.queue / 5 + rng.below(net.queue * 3 / 5)),
            is_trimmed: is_full,
        })
    }

    /// Gilbert's model: every packet is lost in one state, and none in the other.
    fn loses_next(&mut self, net: &Conditions, rng: &mut Rng) -> bool {
        let (share, ends) = (net.loss / 100.0, 1.0 / net.loss_run);
        let chance = if self.is_losing { 1.0 - ends } else { ends * share / (1.0 - share) };
        self.is_losing = (rng.below(1_000_000) as f64) < chance * 1e6;
        self.is_losing
    }
}
