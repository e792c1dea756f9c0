//! The probe timeout (PTO) of the tail-loss probe (RFC 8985), and a record of the latest probes.

use super::Delivered;
use crate::{MILLISECOND, Nanos};

/// Backing off further would delay recovery once a path heals, and save nothing worth saving.
const MAX_WAIT: Nanos = 200 * MILLISECOND;

/// Attempts between doublings of the wait. Each tries another path, and where most paths are dead,
/// doubling every time would make the expected wait endless.
const ATTEMPTS_PER_DOUBLING: u32 = 4;

#[derive(Default)]
pub(crate) struct ProbeTimer {
    /// The last transmission, probe or progress.
    last_event: Nanos,
    /// When the silence began.
    quiet_since: Nanos,
    attempts: u32,
    /// The latest probes, by their opaque value. Answers can take longer than the wait between probes.
    recent: [Option<(u16, Delivered)>; 4],
    opaque: u16,
}

impl ProbeTimer {
    /// The target said something new, or there was nothing to wait for until now.
    pub fn restart(&mut self, now: Nanos) {
        (self.last_event, self.quiet_since, self.attempts) = (now, now, 0);
    }

    /// The target answered but has nothing new, so it is not the paths that make us wait.
    pub fn back_off(&mut self) {
        self.attempts = self.attempts.next_multiple_of(ATTEMPTS_PER_DOUBLING);
    }

    pub fn on_transmit(&mut self, now: Nanos) {
        self.last_event = now;
    }

    pub fn last_event(&self) -> Nanos {
        self.last_event
    }

    pub fn deadline(&self, probe_timeout: Nanos) -> Nanos {
        let backed_off = probe_timeout.saturating_mul(1 << (self.attempts / ATTEMPTS_PER_DOUBLING).min(24));
        self.last_event + backed_off.min(MAX_WAIT).max(probe_timeout)
    }

    /// The deadline passed. Returns how often it had before, and how long the silence has lasted.
    pub fn fire(&mut self, now: Nanos) -> (u32, Nanos) {
        let attempt = self.attempts;
        (self.last_event, self.attempts) = (now, (attempt + 1).min(1 << 16));
        (attempt, now - self.quiet_since)
    }

    /// Returns the opaque value for a probe that leaves now.
    pub fn record(&mut self, probe: Delivered) -> u16 {
        self.opaque = self.opaque.wrapping_add(1);
        self.recent[usize::from(self.opaque) % 4] = Some((self.opaque, probe));
        self.opaque
    }

    pub fn answered(&self, opaque: u16) -> Option<Delivered> {
        self.recent[usize::from(opaque) % 4].filter(|probe| probe.0 == opaque).map(|probe| probe.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_a_limit_and_progress_resets_it() {
        let mut probe_timer = ProbeTimer::default();
        let waits = [(); 10].map(|()| {
            let (last, deadline) = (probe_timer.last_event(), probe_timer.deadline(60 * MILLISECOND));
            probe_timer.fire(deadline);
            (deadline - last) / MILLISECOND
        });
        assert_eq!(waits, [60, 60, 60, 60, 120, 120, 120, 120, 200, 200]);
        probe_timer.restart(7);
        assert_eq!(probe_timer.deadline(10), 17);
    }

    #[test]
    fn only_recent_probes_are_remembered() {
        let mut probe_timer = ProbeTimer::default();
        let values = [1, 2, 3, 4, 5].map(|at| probe_timer.record(Delivered { at, ..<_>::default() }));
        assert_eq!(
            values.map(|it| probe_timer.answered(it).map(|probe| probe.at)),
            [None, Some(2), Some(3), Some(4), Some(5)]
        );
    }
}
