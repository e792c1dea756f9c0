//! The probe timeout (PTO) of the tail-loss probe (RFC 8985), and a record of the latest probes.

use super::Delivered;
use crate::paths::scattered;
use crate::{MILLISECOND, Nanos};

/// Backing off further would delay recovery once a path heals, and save nothing worth saving.
const MAX_WAIT: Nanos = 200 * MILLISECOND;
/// Until a PDC is open, each attempt tries only one path, so there must be more attempts.
const MAX_OPENING_WAIT: Nanos = 40 * MILLISECOND;
/// The limit on a path whose round trip is longer than that.
const MAX_SLOW_WAIT: Nanos = 700 * MILLISECOND;

/// Attempts between doublings of the wait. Each tries another path, and where most paths are dead,
/// doubling every time would make the expected wait endless.
const ATTEMPTS_PER_DOUBLING: u32 = 4;

/// A probe's opaque value, which its answer repeats: the probe's entropy value in the low 12 bits, and above them the
/// number of its round, from 1 to 15. A probe that only tests a path has no round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProbeId(pub u16);

impl ProbeId {
    pub fn of_path(entropy: u16) -> Self {
        Self(entropy)
    }

    pub fn entropy(self) -> u16 {
        self.0 & 0xFFF
    }

    /// The value on which a repeated probe is answered, out of `count`. It changes with every round.
    pub fn reply_entropy(self, count: u16) -> u16 {
        scattered(self.0, count)
    }

    pub fn round(self) -> Option<u8> {
        Some((self.0 >> 12) as u8).filter(|&round| round > 0)
    }
}

/// What a probe is for. Our own peers read it from two flags, and any other answers all kinds alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProbeKind {
    /// It is answered as any packet is.
    First,
    /// Earlier probes were not answered, so this one's answer takes [`ProbeId::reply_entropy`].
    Repeated,
    /// The answer to the repeated probe with the same id has arrived, so later answers should go that way.
    Confirmation,
    /// It tests whether a path that had died is back.
    Path,
}

impl ProbeKind {
    /// `ar` and `retx`.
    pub fn flags(self) -> (bool, bool) {
        (matches!(self, Self::First | Self::Repeated), matches!(self, Self::Repeated | Self::Confirmation))
    }

    pub fn of(ar: bool, retx: bool) -> Self {
        match (ar, retx) {
            (true, false) => Self::First,
            (true, true) => Self::Repeated,
            (false, true) => Self::Confirmation,
            (false, false) => Self::Path,
        }
    }
}

#[derive(Default)]
pub(crate) struct ProbeTimer {
    /// The last transmission, probe or progress.
    last_event: Nanos,
    /// When the silence began.
    quiet_since: Nanos,
    attempts: u32,
    unanswered: u32,
    /// The number, time and send order of the latest rounds of probes. Answers can take longer than a round.
    recent: [(u8, Nanos, u64); 4],
    round: u8,
}

impl ProbeTimer {
    /// The target said something new, or there was nothing to wait for until now.
    pub fn restart(&mut self, now: Nanos) {
        (self.last_event, self.quiet_since, self.attempts, self.unanswered) = (now, now, 0, 0);
    }

    /// The target answered but has nothing new, so it is not the paths that make us wait.
    pub fn back_off(&mut self) {
        (self.attempts, self.unanswered) = (self.attempts.next_multiple_of(ATTEMPTS_PER_DOUBLING), 0);
    }

    /// A probe has been answered, so its path works.
    pub fn on_answer(&mut self) {
        self.unanswered = 0;
    }

    /// An answer has shown what to resend, which is worth a fresh series of probes.
    pub fn on_losses_found(&mut self, now: Nanos) {
        (self.last_event, self.attempts) = (now, 0);
    }

    pub fn quiet_since(&self) -> Nanos {
        self.quiet_since
    }

    /// The rounds of probes since the last answer or progress.
    pub fn unanswered(&self) -> u32 {
        self.unanswered
    }

    pub fn on_transmit(&mut self, now: Nanos) {
        self.last_event = now;
    }

    pub fn last_event(&self) -> Nanos {
        self.last_event
    }

    pub fn deadline(&self, probe_timeout: Nanos, is_open: bool) -> Nanos {
        let backed_off = probe_timeout.saturating_mul(1 << (self.attempts / ATTEMPTS_PER_DOUBLING).min(24));
        // Even with a round trip of seconds, many paths must be tried before the peer counts as dead.
        let least = if self.attempts == 0 { probe_timeout } else { probe_timeout / 3 }.min(MAX_SLOW_WAIT);
        self.last_event + backed_off.min(if is_open { MAX_WAIT } else { MAX_OPENING_WAIT }).max(least)
    }

    /// The deadline passed. Returns how often it had before, and how long the silence has lasted.
    pub fn fire(&mut self, now: Nanos) -> (u32, Nanos) {
        let attempt = self.attempts;
        (self.last_event, self.attempts) = (now, (attempt + 1).min(1 << 16));
        (attempt, now - self.quiet_since)
    }

    /// A round of probes leaves now.
    pub fn begin_round(&mut self, now: Nanos, order: u64) {
        (self.round, self.unanswered) = (self.round % 15 + 1, self.unanswered.saturating_add(1));
        self.recent[usize::from(self.round) % 4] = (self.round, now, order);
    }

    /// The id of this round's probe on one path.
    pub fn id(&self, entropy: u16) -> ProbeId {
        ProbeId(u16::from(self.round) << 12 | entropy)
    }

    pub fn answered(&self, id: ProbeId) -> Option<Delivered> {
        let (round, at, order) = self.recent[usize::from(id.round()?) % 4];
        (id.round() == Some(round)).then_some(Delivered { at, order, entropy: id.entropy() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_a_limit_and_progress_resets_it() {
        let mut probe_timer = ProbeTimer::default();
        let waits = [(); 10].map(|()| {
            let (last, deadline) = (probe_timer.last_event(), probe_timer.deadline(60 * MILLISECOND, true));
            probe_timer.fire(deadline);
            (deadline - last) / MILLISECOND
        });
        assert_eq!(waits, [60, 60, 60, 60, 120, 120, 120, 120, 200, 200]);
        probe_timer.restart(7);
        assert_eq!(probe_timer.deadline(10, true), 17);
    }

    #[test]
    fn only_recent_probes_are_remembered() {
        let mut probe_timer = ProbeTimer::default();
        let values = [1, 2, 3, 4, 5].map(|at| {
            probe_timer.begin_round(at, 0);
            probe_timer.id(7)
        });
        assert_eq!(
            values.map(|it| probe_timer.answered(it).map(|probe| probe.at)),
            [None, Some(2), Some(3), Some(4), Some(5)]
        );
    }
}
