//! Choosing entropy values towards one peer.

mod learning;
mod reference;
mod rotation;
mod shares;

use crate::policy::{Boxed, PathFeedback, PathSelector, PeerSetup};
use crate::{Config, Nanos, Spraying, Transmit};
use learning::Learning;
use reference::{Bitmap, Reps, Walk};
use rotation::Rotation;
use shares::Shares;

enum Policy {
    Learning(Learning),
    Shares(Shares),
    Oblivious(Walk),
    Bitmap(Bitmap),
    Reps(Reps),
    Single(u16),
    Custom { selector: Boxed<dyn PathSelector>, count: u16 },
}

/// What is waiting to be sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Load {
    Bulk,
    OnePacket,
    /// Nothing follows them to expose their loss, so they had better not be lost.
    LastRepairs,
}

pub(crate) struct Paths {
    policy: Policy,
    proven: u16,
    is_proven: bool,
}

impl Paths {
    pub fn new(config: &Config, setup: &PeerSetup) -> Self {
        let (count, first) = (config.entropies, (setup.seed % u32::from(config.entropies)) as u16);
        if let Some(factory) = &config.selector {
            return Self {
                policy: Policy::Custom { selector: factory.make(setup), count },
                proven: first,
                is_proven: false,
            };
        }
        let policy = match config.spraying {
            Spraying::Adaptive if config.fabric.is_some() => {
                Policy::Learning(Learning::new(Rotation::new(count, first)))
            }
            Spraying::Adaptive => Policy::Shares(Shares::new(Rotation::new(count, first))),
            Spraying::Oblivious => Policy::Oblivious(Walk::new(count, first)),
            Spraying::Bitmap => Policy::Bitmap(Bitmap::new(Walk::new(count, first))),
            Spraying::Reps => Policy::Reps(Reps::new(Walk::new(count, first))),
            Spraying::Single => Policy::Single(first),
        };
        Self { policy, proven: first, is_proven: false }
    }

    /// The value for the next burst. Follow it with [`Paths::spend`].
    pub fn choose(&mut self, now: Nanos, load: Load) -> u16 {
        match &mut self.policy {
            Policy::Learning(policy)
                if load == Load::LastRepairs
                    && self.is_proven
                    && !policy.rotation.is_backed_off(self.proven, now) =>
            {
                self.proven
            }
            Policy::Learning(policy) => policy.choose(now),
            Policy::Shares(policy) => policy.choose(now, load == Load::OnePacket),
            Policy::Reps(policy) => policy.choose(now),
            _ => self.explore(now),
        }
    }

    /// A burst has left.
    pub fn spend(&mut self, burst: &[Transmit]) {
        let packets = burst.len() as u16;
        match &mut self.policy {
            Policy::Learning(policy) => policy.spend(packets),
            Policy::Shares(policy) => policy.spend(packets, burst.iter().map(Transmit::wire_len).sum()),
            _ => {}
        }
    }

    /// A value that has not been used lately.
    pub fn explore(&mut self, now: Nanos) -> u16 {
        match &mut self.policy {
            Policy::Learning(Learning { rotation, .. }) | Policy::Shares(Shares { rotation, .. }) => {
                rotation.step(now)
            }
            Policy::Oblivious(walk) | Policy::Reps(Reps { walk, .. }) => walk.step(),
            Policy::Bitmap(policy) => policy.choose(),
            Policy::Single(entropy) => *entropy,
            Policy::Custom { selector, count } => selector.select(now) % *count,
        }
    }

    /// The last value on which a packet and its answer both travelled, and in good time.
    pub fn proven(&self) -> u16 {
        self.proven
    }

    pub fn on_answer(&mut self, entropy: u16) {
        (self.proven, self.is_proven) = (entropy, true);
    }

    pub fn learn(&mut self, entropy: u16, feedback: PathFeedback, now: Nanos, rtt: Nanos) {
        let is_clean = matches!(feedback, PathFeedback::Clean | PathFeedback::Timed { marked: false, .. });
        match &mut self.policy {
            Policy::Learning(policy) => policy.learn(entropy, feedback, now, rtt),
            Policy::Shares(policy) => policy.learn(entropy, feedback, now, rtt),
            Policy::Bitmap(policy) if !is_clean => policy.flag(entropy),
            Policy::Reps(policy) if is_clean => policy.recycle(entropy),
            Policy::Reps(policy) if feedback == PathFeedback::Lost => policy.freeze(now, rtt),
            Policy::Custom { selector, .. } => selector.on_feedback(now, entropy, feedback),
            _ => {}
        }
    }
}
