//! Spreading a window over the round trip, so that a long path's window does not arrive in one burst.

use crate::{MICROSECOND, Nanos};

/// The pace, in windows for each base round trip. It is above 1 so that the window, not the pace, sets the rate.
const GAIN: f64 = 1.5;
/// A sender may catch up on this much time, or a sixteenth of the round trip. Hosts' timers are no more exact.
const MIN_SLACK: Nanos = 250 * MICROSECOND;

#[derive(Default)]
pub(super) struct Pacing {
    next_packet: Nanos,
    slack: Nanos,
}

impl Pacing {
    pub fn allows(&self, now: Nanos) -> bool {
        self.next_packet <= now
    }

    /// It is later than need be, so that several packets leave together.
    pub fn release_time(&self) -> Nanos {
        self.next_packet + self.slack / 2
    }

    /// `part` of the window has been sent.
    pub fn on_transmit(&mut self, now: Nanos, part: f64, base_rtt: Nanos) {
        if base_rtt > MIN_SLACK {
            self.slack = MIN_SLACK.max(base_rtt / 16);
            self.next_packet = self.next_packet.max(now.saturating_sub(self.slack))
                + (part * base_rtt as f64 / GAIN) as Nanos;
        }
    }
}
