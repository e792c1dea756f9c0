//! Telling jitter from unequal queues. Both spread the round trips, but a queue keeps each path's packets in order.

use crate::Nanos;

const SLOTS: usize = 32;
/// Paths count as keeping order while less than this part of about this many packets was overtaken on its own path.
const MAX_OVERTAKEN: f32 = 0.15;
const MEMORY_PACKETS: f32 = 1024.0;

/// When a packet was sent. Both numbers wrap, and `order` tells apart the packets of one burst.
#[derive(Clone, Copy, Default)]
struct Departure {
    entropy: u16,
    order: u16,
    microsecond: u32,
}

#[derive(Default)]
pub(super) struct PathOrder {
    /// Of each value's latest arrival.
    latest: [Departure; SLOTS],
    overtaken: f32,
}

impl PathOrder {
    pub fn on_arrival(&mut self, entropy: u16, sent_at: Nanos, order: u64) {
        let new = Departure { entropy, order: order as u16, microsecond: (sent_at / 1000) as u32 };
        let old = std::mem::replace(&mut self.latest[usize::from(entropy) % SLOTS], new);
        let is_overtaken = old.entropy == entropy
            && match old.microsecond.wrapping_sub(new.microsecond) {
                0 => (1..64).contains(&old.order.wrapping_sub(new.order)),
                earlier_by => earlier_by < 1_000_000,
            };
        // The floor keeps it from becoming subnormal, which is slow.
        self.overtaken =
            (self.overtaken + (f32::from(is_overtaken) - self.overtaken) / MEMORY_PACKETS).max(f32::EPSILON);
    }

    pub fn is_kept(&self) -> bool {
        self.overtaken < MAX_OVERTAKEN
    }
}
