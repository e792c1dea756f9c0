//! Telling queueing delay from the path's own delay, from jitter and from hosts' pauses.

use crate::{Nanos, SECOND};

/// The least round trip is that of this period and the one before, so that a route which has become longer is noticed.
const BASE_PERIOD: Nanos = 5 * SECOND;
/// The samples that the jitter is averaged over.
const JITTER_SAMPLES: f64 = 16.0;
/// With no queue, the least of `n` samples lies within this many times the jitter over `sqrt(n)` of the base.
const JITTER_MARGIN: f64 = 5.0;
const MAX_VAIN_CUTS: u32 = 2;

pub(super) struct Delay {
    least: [Nanos; 2],
    period_ends: Nanos,
    /// The mean difference between one sample and the next, as in RFC 3550. A queue changes too slowly to add to it.
    jitter: f64,
    last_sample: Option<Nanos>,
    /// The least sample since the last cut for a loss, the round trip before that cut, and how many changed nothing.
    least_since_cut: Nanos,
    before_cut: Nanos,
    vain_cuts: u32,
}

impl Delay {
    pub fn new() -> Self {
        Self {
            least: [Nanos::MAX; 2],
            period_ends: 0,
            jitter: 0.0,
            last_sample: None,
            least_since_cut: 0,
            before_cut: 0,
            vain_cuts: 0,
        }
    }

    pub fn sample(&mut self, now: Nanos, rtt: Nanos) {
        if now >= self.period_ends {
            (self.least, self.period_ends) = ([rtt, self.least[0]], now + BASE_PERIOD);
        }
        self.least[0] = self.least[0].min(rtt);
        self.least_since_cut = self.least_since_cut.min(rtt);
        if let Some(last) = self.last_sample.replace(rtt) {
            // A pause makes one huge difference, which is not jitter.
            let difference = last.abs_diff(rtt).min(last.min(rtt)) as f64;
            self.jitter += (difference - self.jitter) / JITTER_SAMPLES;
        }
    }

    /// The round trip with no queue and no jitter, or 0 before the first sample.
    pub fn base(&self) -> Nanos {
        if self.last_sample.is_some() { self.least[0].min(self.least[1]) } else { 0 }
    }

    /// The longest that the least of this many samples can be without proving a queue.
    pub fn unqueued(&self, samples: u32) -> Nanos {
        self.base() + (JITTER_MARGIN * self.jitter / f64::from(samples.max(1)).sqrt()) as Nanos
    }

    /// Whether the base is about to rise by more than `noise`, which our own queue may be the cause of.
    pub fn is_about_to_rise(&self, by: Nanos, noise: Nanos) -> bool {
        by >= self.period_ends && self.least[0] > self.least[1].saturating_add(noise)
    }

    /// A loss has come with this round trip and queue. Returns whether the cuts for the last losses have all left the
    /// round trip as it was, so that it is not a queue at all: the path has become longer.
    pub fn outlasts_cuts(&mut self, rtt: Nanos, queue: Nanos) -> bool {
        let is_same = |other: Nanos| other.abs_diff(self.before_cut) < queue / 8;
        self.vain_cuts = if is_same(rtt) && is_same(self.least_since_cut) { self.vain_cuts + 1 } else { 0 };
        (self.least_since_cut, self.before_cut) = (rtt, rtt);
        self.vain_cuts >= MAX_VAIN_CUTS
    }

    /// Takes a queue that others keep for part of the path.
    pub fn rebase(&mut self, rtt: Nanos) {
        self.least = [rtt; 2];
    }
}
