//! Deciding that a peer is gone.

use crate::Nanos;

/// Checks in one `peer_timeout`. Counting checks rather than time means that a pause of our own
/// process, however long, is one check and kills nobody.
const CHECKS: u32 = 20;
/// A dead peer stalls a little before it falls silent, and should be reported as dead.
pub(crate) const STALLED_CHECKS: u32 = CHECKS + 4;

/// What a check concludes about a peer that is being waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Alive,
    /// Send it a keep-alive.
    Quiet,
    Silent,
    /// It is heard, but what we send has no effect.
    BlackHole,
}

#[derive(Default)]
pub(crate) struct Liveness {
    next_check: Option<Nanos>,
    heard: bool,
    silent_checks: u32,
    stalled_checks: u32,
}

impl Liveness {
    /// Something may now depend on the peer.
    pub fn watch(&mut self, now: Nanos, timeout: Nanos) {
        self.next_check.get_or_insert(now + timeout / Nanos::from(CHECKS));
    }

    /// Nothing depends on it.
    pub fn stop(&mut self) {
        *self = Self::default();
    }

    pub fn hear(&mut self) {
        self.heard = true;
    }

    pub fn deadline(&self) -> Option<Nanos> {
        self.next_check
    }

    /// `stalled`: packets are outstanding and none has been answered since the last check.
    pub fn check(&mut self, now: Nanos, timeout: Nanos, stalled: bool) -> Health {
        self.next_check = None;
        self.watch(now, timeout);
        self.silent_checks = if std::mem::take(&mut self.heard) { 0 } else { self.silent_checks + 1 };
        self.stalled_checks = if stalled { self.stalled_checks + 1 } else { 0 };
        match self.silent_checks {
            CHECKS.. => Health::Silent,
            _ if self.stalled_checks >= STALLED_CHECKS => Health::BlackHole,
            2.. => Health::Quiet,
            _ => Health::Alive,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_verdict(heard: bool, stalled: bool) -> Option<(Health, Nanos)> {
        let mut liveness = Liveness::default();
        liveness.watch(0, 1000);
        (0..100).find_map(|_| {
            let now = liveness.deadline().unwrap();
            liveness.heard = heard;
            let health = liveness.check(now, 1000, stalled);
            matches!(health, Health::Silent | Health::BlackHole).then_some((health, now))
        })
    }

    #[test]
    fn silence_and_a_black_hole_are_told_apart() {
        assert_eq!(first_verdict(false, true), Some((Health::Silent, 1000)));
        assert_eq!(first_verdict(true, true), Some((Health::BlackHole, 1200)));
        assert_eq!(first_verdict(true, false), None);
    }

    #[test]
    fn our_own_pause_is_not_the_peers_silence() {
        let mut liveness = Liveness::default();
        liveness.watch(0, 1000);
        assert_eq!(liveness.check(1_000_000, 1000, true), Health::Alive);
    }
}
