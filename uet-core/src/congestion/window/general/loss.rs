//! Telling random loss from overflow where no queue can be seen. When loss rises above the usual rate, the sender
//! slows down and measures it again. Overflow stops then, and random loss does not.

use crate::Nanos;

/// This much more loss than usual is not worth a test.
const TOLERANCE: f64 = 0.02;
/// A test begins when the losses beyond that add up to this many packets, plus this many for each unit of the usual
/// rate. The second allows for losses that come in runs.
const EXCESS_PACKETS: f64 = 3.0;
const EXCESS_PER_RATE: f64 = 150.0;
/// The random rate is measured over about this many packets.
const MEMORY_PACKETS: f64 = 1024.0;
/// A test lasts until this many packets would have been lost at the earlier rate. It takes this many packets and
/// rounds at least, and the time to find a loss, since losses are found late and in clumps.
const TEST_LOSSES: f64 = 12.0;
const MIN_TEST_PACKETS: f64 = 64.0;
const MIN_TEST_ROUNDS: u32 = 2;
/// The window during a test, as a part of what was being delivered.
const TEST_WINDOW: f64 = 0.7;
/// A test that keeps this part of the throughput has cost nothing.
const HELD_THROUGHPUT: f64 = 0.9;
/// The losses of a long time can be found in one moment, so no round is believed to have delivered less than this part.
const MIN_DELIVERED: f64 = 0.3;
/// More loss than this is never taken for random.
const MAX_RANDOM: f64 = 0.3;

/// In full packets, and nanoseconds.
#[derive(Clone, Copy, Default)]
struct Count {
    sent: f64,
    lost: f64,
    time: f64,
}

impl Count {
    fn add(&mut self, other: Self) {
        (self.sent, self.lost) = (self.sent + other.sent, self.lost + other.lost);
        self.time += other.time;
    }

    fn scaled(self, factor: f64) -> Self {
        Self { sent: factor * self.sent, lost: factor * self.lost, time: factor * self.time }
    }

    fn throughput(&self) -> f64 {
        (self.sent - self.lost) / self.time.max(1.0)
    }

    fn rate(&self) -> f64 {
        if self.sent > 0.0 { self.lost / self.sent } else { 0.0 }
    }
}

#[derive(Clone, Copy)]
struct Test {
    window: f64,
    loss: f64,
    rounds: u32,
}

/// What to do with the window.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Nothing,
    /// A test begins with this window.
    Test(f64),
    /// The loss went on, so the window returns to this.
    Random(f64),
    /// The loss stopped, so this is all that the path holds.
    Overflow(f64),
}

#[derive(Default)]
pub(super) struct LossRate {
    /// What tests have measured.
    random: Count,
    /// Since the test began, or else since loss has been above the usual rate (Page's cumulative sum).
    recent: Count,
    /// Outside tests.
    all: Count,
    /// The last few rounds before a test.
    before: Count,
    test: Option<Test>,
    age: Nanos,
}

impl LossRate {
    /// How long it takes to find a loss. Where packets are reordered, that is several round trips.
    pub fn age(&self) -> Nanos {
        self.age
    }

    pub fn on_age(&mut self, age: Nanos) {
        self.age = (7 * self.age + age) / 8;
    }

    pub fn is_testing(&self) -> bool {
        self.test.is_some()
    }

    /// The part of a window that fits the path, if `loss` of it was lost.
    pub fn fitting(&self, loss: f64) -> f64 {
        ((1.0 - loss) / (1.0 - self.random.rate())).clamp(MIN_DELIVERED, 1.0)
    }

    /// The window has been cut for another reason, which explains the recent losses.
    pub fn restart(&mut self) {
        (self.recent, self.test) = (Count::default(), None);
    }

    /// Whether there has been more loss of late than usual, though perhaps not enough for a test.
    pub fn is_raised(&self) -> bool {
        let usual = self.random.rate();
        self.excess() > EXCESS_PER_RATE * usual / 2.0
    }

    /// Whether tests have found the path to lose packets at random, about as often as it does now.
    pub fn is_usual(&self) -> bool {
        self.random.rate() >= TOLERANCE / 2.0 && !self.is_testing() && !self.is_raised()
    }

    fn excess(&self) -> f64 {
        self.recent.lost - (self.random.rate() + TOLERANCE) * self.recent.sent
    }

    pub fn on_round(&mut self, delivered: f64, lost: f64, time: f64, window: f64) -> Verdict {
        let round = Count { sent: delivered + lost, lost, time };
        self.recent.add(round);
        if let Some(test) = &mut self.test {
            test.rounds += 1;
            let test = *test;
            return self.continue_test(test, window);
        }
        self.before = self.before.scaled(0.75);
        self.before.add(round);
        let (usual, excess) = (self.random.rate(), self.excess());
        if excess > EXCESS_PACKETS + EXCESS_PER_RATE * usual {
            return self.begin_test(self.recent.rate(), window);
        }
        if excess <= 0.0 {
            self.recent = Count::default();
        }
        // Only a test can raise the random rate, but any long stretch can lower it.
        self.all.add(round);
        if self.all.sent >= MEMORY_PACKETS / 2.0 {
            let all = std::mem::take(&mut self.all);
            if all.rate() < 0.6 * usual {
                self.add_to_random(all);
            }
        }
        Verdict::Nothing
    }

    fn begin_test(&mut self, loss: f64, window: f64) -> Verdict {
        (self.recent, self.test) = (Count::default(), Some(Test { window, loss, rounds: 0 }));
        Verdict::Test(TEST_WINDOW * (1.0 - loss).max(MIN_DELIVERED) * window)
    }

    fn continue_test(&mut self, test: Test, window: f64) -> Verdict {
        let (measured, usual) = (self.recent, self.random.rate());
        if measured.rate() > MAX_RANDOM && measured.lost > 2.0 * TEST_LOSSES {
            return self.begin_test(measured.rate(), window);
        }
        if measured.sent < (TEST_LOSSES / test.loss).max(MIN_TEST_PACKETS)
            || test.rounds < MIN_TEST_ROUNDS
            || measured.time < self.age as f64
        {
            return Verdict::Nothing;
        }
        self.restart();
        if measured.rate() > usual + TOLERANCE
            && measured.throughput() > HELD_THROUGHPUT * self.before.throughput()
        {
            // Less was sent and as much arrived, so the path is still full, and this loss may be overflow too.
            return Verdict::Overflow(window);
        }
        self.add_to_random(measured);
        if measured.rate() - usual > (test.loss - usual) / 2.0 {
            Verdict::Random(test.window)
        } else if measured.rate() > TOLERANCE && test.loss < MAX_RANDOM {
            // With this much random loss, a long run of it may have begun the test.
            Verdict::Random(self.fitting(test.loss).sqrt() * test.window)
        } else {
            Verdict::Overflow(self.fitting(test.loss) * test.window)
        }
    }

    fn add_to_random(&mut self, count: Count) {
        let kept = (MEMORY_PACKETS / self.random.sent.max(1.0)).min(0.75);
        let lost = count.lost.min(MAX_RANDOM * count.sent);
        self.random = self.random.scaled(kept);
        self.random.add(Count { lost, ..count });
    }
}
