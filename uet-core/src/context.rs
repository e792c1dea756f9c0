//! What all of an endpoint's peers share.

use crate::congestion::{Grants, ReceiveRate};
use crate::profile::{Sizes, Tuning};
use crate::ses::{Events, Immediates, Matcher, Regions};
use crate::{Config, Counters, Nanos, Transmit};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use std::collections::VecDeque;

/// Replies beyond this many are dropped, as the network might have dropped them.
const MAX_REPLIES: usize = 8192;

pub(crate) struct Context {
    /// The latest time that the driver has given.
    pub now: Nanos,
    pub config: Config,
    pub tuning: Tuning,
    pub sizes: Sizes,
    pub counters: Counters,
    pub matcher: Matcher,
    pub regions: Regions,
    pub immediates: Immediates,
    pub events: Events,
    pub grants: Grants,
    pub receive_rate: ReceiveRate,
    /// Packets that are complete when their cause arrives, and leave before all others.
    pub replies: VecDeque<Transmit>,
    /// A retransmission has brought a packet that had not arrived before.
    pub has_missed_packets: bool,
    /// The endpoint is shutting down.
    pub closing: bool,
    rng: Xoshiro256PlusPlus,
}

impl Context {
    pub fn new(config: Config) -> Self {
        Self {
            now: 0,
            tuning: Tuning::new(&config),
            sizes: Sizes::new(&config),
            counters: Counters::default(),
            matcher: Matcher::new(&config),
            regions: Regions::default(),
            immediates: Immediates::default(),
            events: Events::default(),
            grants: Grants::new(&config),
            receive_rate: ReceiveRate::default(),
            replies: VecDeque::new(),
            has_missed_packets: false,
            closing: false,
            rng: Xoshiro256PlusPlus::seed_from_u64(config.seed),
            config,
        }
    }

    /// Every account must then be opened again.
    pub fn reconfigure(&mut self, config: Config) {
        (self.tuning, self.sizes, self.grants) =
            (Tuning::new(&config), Sizes::new(&config), Grants::new(&config));
        self.config = config;
    }

    /// Time never runs backwards here, and stops far enough from `u64::MAX` that sums cannot overflow.
    pub fn advance(&mut self, now: Nanos) {
        self.now = now.clamp(self.now, 1 << 62);
    }

    pub fn random(&mut self) -> u32 {
        self.rng.next_u32()
    }

    pub fn reply(&mut self, packet: Transmit) {
        if self.replies.len() < MAX_REPLIES {
            self.replies.push_back(packet);
        }
    }
}
