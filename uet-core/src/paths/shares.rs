//! Our way to choose a path on a host.
//!
//! A host's ACKs come in clumps, so reusing what they acknowledge would send clumps down one path and
//! leave others idle. Instead the values are taken in turn, each for its share of bursts, which
//! shrinks while its packets are later than the average and grows while they are earlier.

use super::News;
use super::rotation::Rotation;
use crate::Nanos;

/// The part of its share that a burst loses for each round trip of lateness. More would oscillate.
const GAIN: f32 = 0.1;
/// Shares drift towards 1 as if by up to this much lateness.
const ALLOWANCE: f32 = 0.03;
const MARK_LATENESS: f32 = 0.5;
/// Enough to notice that a path has improved.
const LEAST_SHARE: f32 = 1.0 / 16.0;
const MOST_SHARE: f32 = 4.0;
const MOST_SKIPS: usize = 32;

#[derive(Clone, Copy)]
struct Share {
    size: f32,
    /// The fraction of a turn that it is owed.
    owed: f32,
}

pub(crate) struct Shares {
    pub rotation: Rotation,
    /// By entropy value; empty while all are 1.
    shares: Vec<Share>,
    /// The usual packets in a burst, each of which reports the same.
    burst: f32,
    /// The value whose turn it is.
    current: u16,
}

impl Shares {
    pub fn new(rotation: Rotation) -> Self {
        Self { rotation, shares: Vec::new(), burst: 1.0, current: 0 }
    }

    pub fn choose(&mut self, now: Nanos) -> u16 {
        for _ in 0..MOST_SKIPS {
            let Some(share) = self.shares.get_mut(usize::from(self.current)) else { break };
            if share.owed >= 1.0 && !self.rotation.is_resting(self.current, now) {
                share.owed -= 1.0;
                return self.current;
            }
            self.current = self.rotation.step(now);
            let share = &mut self.shares[usize::from(self.current)];
            share.owed = share.owed.fract() + share.size;
        }
        self.rotation.step(now)
    }

    pub fn spend(&mut self, packets: u16) {
        self.burst += (f32::from(packets.max(1)) - self.burst) / 16.0;
    }

    pub fn learn(&mut self, entropy: u16, news: News, now: Nanos, rtt: Nanos) {
        self.rotation.learn(entropy, news, now, rtt);
        let lateness = match news {
            News::Clean => 0.0,
            News::Timed { lateness, marked } => {
                lateness.clamp(-1.0, 1.0) + if marked { MARK_LATENESS } else { 0.0 }
            }
            News::Congested | News::Trimmed => MARK_LATENESS,
            News::Lost => return,
        };
        if lateness.abs() > ALLOWANCE {
            self.shares.resize(self.rotation.count.into(), Share { size: 1.0, owed: 0.0 });
        }
        if let Some(share) = self.shares.get_mut(usize::from(entropy)) {
            let drift = ALLOWANCE * (share.size - 1.0) / (share.size + 1.0);
            share.size =
                (share.size * (1.0 - GAIN * (lateness + drift) / self.burst)).clamp(LEAST_SHARE, MOST_SHARE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each value's count of 400 packets, which are as late as `lateness` says of it.
    fn run(paths: &mut Shares, lateness: [f32; 4]) -> [u32; 4] {
        let mut counts = [0; 4];
        for _ in 0..400 {
            let entropy = usize::from(paths.choose(0));
            paths.spend(1);
            paths.learn(entropy as u16, News::Timed { lateness: lateness[entropy], marked: false }, 0, 100);
            counts[entropy] += 1;
        }
        counts
    }

    #[test]
    fn a_late_value_loses_its_share_and_an_early_one_wins_more() {
        let mut paths = Shares::new(Rotation::new(4, 0));
        assert_eq!(run(&mut paths, [0.0; 4]), [100; 4]);
        run(&mut paths, [0.0, 0.0, 0.0, 1.0]);
        let counts = run(&mut paths, [0.0, 0.0, 0.0, 1.0]);
        assert!((5..15).contains(&counts[3]), "{counts:?}");
        (0..3).for_each(|_| _ = run(&mut paths, [0.0, 0.0, 0.0, -0.9]));
        assert!(run(&mut paths, [0.0; 4])[3] > 150);
    }
}
