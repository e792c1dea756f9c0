//! Measuring each path's rate with packet trains: full datagrams that leave back to back, and are timed until the
//! last is answered.

use uet_core::Nanos;

/// More than a shaper lets through at once, and less than a stock socket buffer holds.
const TRAIN_BYTES: usize = 96 << 10;
const MAX_TRAIN_PACKETS: usize = 64;
/// A path's best counts, since a busy host or queue can only make a train slower.
const PASSES: usize = 5;
/// A train is given up when no answer has come for this long.
const SILENCE: Nanos = 150_000_000;

pub(super) struct Trains {
    pub size: u16,
    packets: usize,
    /// By entropy value, in bits per second.
    pub rates: Vec<Option<u64>>,
    /// Counts the trains, over all passes.
    next: usize,
    current: Option<Train>,
}

struct Train {
    entropy: usize,
    sent_at: Nanos,
    answers: usize,
    last_answer: Nanos,
}

impl Trains {
    pub fn new(size: u16, entropies: u16) -> Self {
        let packets = (TRAIN_BYTES / usize::from(size)).clamp(2, MAX_TRAIN_PACKETS);
        Self { size, packets, rates: vec![None; entropies.into()], next: 0, current: None }
    }

    /// The time in each probe of a train that leaves now. They count up, which tells the last from the others.
    pub fn stamps(&self, now: Nanos) -> std::ops::Range<Nanos> {
        now..now + self.packets as Nanos
    }

    /// Returns when the next train is due, if the answer is one of the current train's.
    pub fn on_answer(&mut self, now: Nanos, stamp: Nanos) -> Option<Nanos> {
        let stamps = self.stamps(self.current.as_ref()?.sent_at);
        let train =
            self.current.as_mut().filter(|train| stamps.contains(&stamp) && train.answers < self.packets)?;
        (train.answers, train.last_answer) = (train.answers + 1, now);
        Some(if stamp + 1 == stamps.end { now } else { now + SILENCE })
    }

    /// Ends the current train. Returns the entropy value of the next and when that is given up, unless all are done.
    pub fn advance(&mut self, now: Nanos) -> Option<(u16, Nanos)> {
        if let Some(train) = self.current.take().filter(|train| train.answers > 0) {
            let bits = 8 * train.answers as u64 * u64::from(self.size);
            let rate = bits * 1_000_000_000 / train.last_answer.saturating_sub(train.sent_at).max(1);
            self.rates[train.entropy] = self.rates[train.entropy].max(Some(rate));
        }
        let count = self.rates.len();
        // A path whose first train came to nothing is not waited for again.
        let index = (self.next..PASSES * count).find(|&it| it < count || self.rates[it % count].is_some())?;
        self.next = index + 1;
        self.current = Some(Train { entropy: index % count, sent_at: now, answers: 0, last_answer: now });
        Some(((index % count) as u16, now + SILENCE))
    }
}
