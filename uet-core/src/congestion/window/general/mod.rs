//! The window under the general rules, for a host that knows nothing of its network.
//! `docs/congestion.md` has them as formulas.
//!
//! ACKs grow the window, and once in each round trip it is judged by that round's least delay, marks and losses.
//! A loss counts as congestion only if it comes with a queue, or stops when the sender slows down.

mod delay;
mod growth;
mod loss;
mod order;
mod pacing;

use super::{AckEvent, LossEvent};
use crate::{Config, MICROSECOND, MILLISECOND, Nanos, SECOND};
use delay::Delay;
use growth::{Growth, MAX_GROWTH};
use loss::{LossRate, Verdict};
use order::PathOrder;
use pacing::Pacing;

/// A shorter delay than this may be the hosts' batching, so it does not prove a queue.
const VISIBLE_QUEUE: Nanos = MILLISECOND;
/// The queueing delay aimed for, unless three quarters of the base round trip is more.
const TARGET_WITHOUT_MARKS: Nanos = 2 * MILLISECOND;
const TARGET_WITH_MARKS: Nanos = 250 * MICROSECOND;
/// Delay alone may be a scheduler's doing, so it never takes the window below two full bursts.
const FLOOR_FOR_DELAY: f64 = (128 << 10) as f64;
const INITIAL_WINDOW: f64 = (256 << 10) as f64;
const MIN_PACKETS: f64 = 2.0;
const SMALL_WINDOW_PACKETS: f64 = 16.0;
/// The deepest cut for a loss is CUBIC's (RFC 9438), so that both get a like share of a queue.
const MIN_LOSS_FACTOR: f64 = 0.7;
/// After a queue has overflowed, the window grows no faster than CUBIC's for this long.
const SHARING_ROUNDS: u64 = 64;
/// A loss that took longer than this to find waited for a host's pause.
const MAX_LOSS_AGE_RTTS: u64 = 8;
const MIN_DELAY_FACTOR: f64 = 0.5;
/// If cuts for delay have only lost us rate for this many rounds, the queue is kept by a sender that ignores delay.
const YIELDING_ROUNDS: u32 = 3;
/// An overload is over after this many rounds below the target.
const RECOVERED_ROUNDS: u32 = 32;
/// A round also needs this many samples or losses, so that its least delay means something.
const MIN_SIGNALS: u32 = 4;
/// A round trip this short is spent in the hosts, and so in their buffers.
const HOST_DELAY: Nanos = 100 * MICROSECOND;
/// How long an idle window lasts.
const IDLE_LIMIT: Nanos = 5 * SECOND;

/// What has been seen since `started`, in bytes.
#[derive(Clone, Copy, Default)]
struct Round {
    started: Nanos,
    delivered: f64,
    /// Trimmed packets count as lost too.
    lost: f64,
    trimmed: f64,
    marked: f64,
    samples: u32,
    /// ACKs and losses.
    signals: u32,
    least_rtt: Option<Nanos>,
    total_rtt: Nanos,
}

/// A time in which the queue keeps rising above the target.
#[derive(Clone, Copy, Default)]
struct Overload {
    /// Rounds in a row above the target, and below it.
    late_rounds: u32,
    timely_rounds: u32,
    /// The delivery rate when it began.
    rate: f64,
}

pub(crate) struct GeneralWindow {
    window: f64,
    packet: f64,
    max_window: f64,
    max_queued: f64,
    /// With credit alone, only loss cuts the window.
    heeds_delay: bool,
    /// For each byte acknowledged.
    gain: f64,
    growth: Growth,
    /// When the window was last cut. Packets from before then tell of the old window, and are not counted.
    cut_at: Nanos,
    round: Round,
    round_trip: Nanos,
    /// The best delivery rate of late, in bytes for each nanosecond.
    rate: f64,
    delay: Delay,
    loss: LossRate,
    order: PathOrder,
    /// The last round's mean queueing delay.
    mean_queue: Nanos,
    pacing: Pacing,
    overload: Option<Overload>,
    /// The window before the receiver's penalty, and before a drain.
    unpenalised: Option<f64>,
    undrained: Option<f64>,
    next_drain: Nanos,
}

impl GeneralWindow {
    pub fn new(packet: u64, config: &Config) -> Self {
        let mut window = Self {
            window: 0.0,
            packet: packet as f64,
            max_window: config.max_window.max(packet) as f64,
            max_queued: config.max_queued.max(packet) as f64,
            heeds_delay: config.congestion.has_window(),
            gain: MAX_GROWTH,
            growth: Growth::new(),
            cut_at: 0,
            round: Round::default(),
            round_trip: 0,
            rate: 0.0,
            delay: Delay::new(),
            loss: LossRate::default(),
            order: PathOrder::default(),
            mean_queue: 0,
            pacing: Pacing::default(),
            overload: None,
            unpenalised: None,
            undrained: None,
            next_drain: 0,
        };
        window.set(INITIAL_WINDOW);
        window
    }

    pub fn window(&self) -> u64 {
        self.window as u64
    }

    /// The bytes that the path holds outside queues, and so outside the receiver's buffer.
    pub fn in_transit(&self) -> u64 {
        (self.rate * self.delay.base().saturating_sub(HOST_DELAY) as f64) as u64
    }

    pub fn allows(&self, now: Nanos, in_flight: u64) -> bool {
        in_flight as f64 + self.packet <= self.window && self.pacing.allows(now)
    }

    pub fn release_time(&self, now: Nanos) -> Option<Nanos> {
        (!self.pacing.allows(now)).then(|| self.pacing.release_time())
    }

    pub fn on_transmit(&mut self, now: Nanos, size: u32) {
        self.pacing.on_transmit(now, f64::from(size) / self.window, self.delay.base());
    }

    /// What was learnt before a long rest may no longer be true.
    pub fn on_resume(&mut self, now: Nanos) {
        if now > self.round.started + IDLE_LIMIT + 4 * self.round_trip {
            self.window = self.window.min(INITIAL_WINDOW);
            self.round = Round { started: now, ..Round::default() };
        }
    }

    pub fn on_ack(&mut self, now: Nanos, ack: AckEvent) {
        let bytes = ack.bytes as f64;
        if let Some(rtt) = ack.rtt {
            self.delay.sample(now, rtt);
            if now.saturating_sub(rtt) >= self.cut_at {
                self.round.least_rtt = Some(self.round.least_rtt.map_or(rtt, |least| least.min(rtt)));
                (self.round.samples, self.round.total_rtt) =
                    (self.round.samples + 1, self.round.total_rtt + rtt);
            }
        }
        if self.round.samples == 0
            && self.round.started <= self.cut_at
            && now < self.cut_at + 2 * self.round_trip
        {
            return;
        }
        if self.round.started <= self.cut_at {
            self.round.started = now;
        }
        self.round.delivered += bytes;
        self.round.signals += u32::from(ack.bytes > 0);
        if ack.penalty > 0 {
            self.unpenalised.get_or_insert(self.window);
            self.set(self.window.min(ack.in_flight as f64) - f64::from(ack.penalty) * bytes / 128.0);
        } else if let Some(window) = self.unpenalised.take_if(|_| ack.restore) {
            self.set(window);
        } else if ack.marked && self.heeds_delay {
            self.round.marked += bytes;
        } else if 2.0 * ack.in_flight as f64 >= self.window {
            // A window that is not used has not been tested, so it does not grow.
            self.set(self.window + self.gain * bytes);
        }
        self.end_round_if_due(now);
    }

    /// A packet that was sent only once has arrived.
    pub fn on_arrival(&mut self, entropy: u16, sent_at: Nanos, order: u64) {
        self.order.on_arrival(entropy, sent_at, order);
    }

    /// A packet was trimmed or lost.
    pub fn on_loss(&mut self, now: Nanos, loss: LossEvent) {
        let age = now.saturating_sub(loss.sent_at).min(MAX_LOSS_AGE_RTTS * loss.rtt);
        self.loss.on_age(age);
        if loss.sent_at < self.cut_at {
            return;
        }
        self.round.lost += loss.size as f64;
        self.round.trimmed += if loss.trim.is_some() { loss.size as f64 } else { 0.0 };
        self.round.signals += 1;
        if self.round_trip == 0 {
            self.round_trip = loss.rtt;
        }
    }

    /// A packet that was taken for lost had arrived after all.
    pub fn on_spurious_loss(&mut self) {
        self.round.lost = (self.round.lost - self.packet).max(0.0);
    }

    fn set(&mut self, window: f64) {
        let ceiling = self.max_window.min(self.max_queued + self.in_transit() as f64);
        self.window = window.max(MIN_PACKETS * self.packet).min(ceiling);
    }

    fn end_round_if_due(&mut self, now: Nanos) {
        let Round { started, samples, signals, least_rtt, total_rtt, .. } = self.round;
        let rtt = least_rtt.unwrap_or(self.round_trip).max(1);
        let mean_rtt = total_rtt / Nanos::from(samples.max(1));
        let is_over = now >= started + mean_rtt.clamp(rtt, 4 * rtt + VISIBLE_QUEUE);
        // A trimmed packet passes the queue, so it can be resent and trimmed again many times in one round.
        let is_overflowing = now > started && self.round.trimmed > self.window / 4.0;
        if signals < MIN_SIGNALS || !(is_over || is_overflowing) {
            return;
        }
        let round = std::mem::replace(&mut self.round, Round { started: now, ..Round::default() });
        let rate = round.delivered / (now - started) as f64;
        (self.round_trip, self.rate) = (rtt, rate.max(0.9 * self.rate));
        match self.undrained.take() {
            Some(window) => self.set(window),
            None => self.judge(now, round, rate),
        }
        self.gain =
            if self.loss.is_testing() { 0.0 } else { self.growth.rate(now, self.window / self.packet, rtt) };
    }

    fn judge(&mut self, now: Nanos, round: Round, rate: f64) {
        let rtt = self.round_trip;
        let queue =
            round.least_rtt.map_or(0, |least| least.saturating_sub(self.delay.unqueued(round.samples)));
        let queued_part = queue as f64 / rtt as f64;
        // On a slow link one packet's own sending time looks like a queue.
        let has_queue = queue >= VISIBLE_QUEUE && self.window * queued_part > MIN_PACKETS * self.packet;
        let spread_queue = self.spread_queue(&round);
        let is_losing_more = round.lost > 0.0 && self.loss.is_raised();
        self.growth.on_round(
            now,
            has_queue || spread_queue >= VISIBLE_QUEUE || round.marked > 0.0 || is_losing_more,
        );

        // With a few packets in flight, tests mistake others' overflow for random loss.
        let is_random = self.loss.is_usual() && self.window > SMALL_WINDOW_PACKETS * self.packet;
        if round.lost > 0.0 && has_queue && !is_random {
            if self.delay.outlasts_cuts(rtt, queue) {
                self.growth.share_until(now);
                return self.delay.rebase(rtt);
            }
            // Random loss may also come with a queue, but this cut takes only the queue away.
            let draining = (1.0 - (queue - VISIBLE_QUEUE / 2) as f64 / rtt as f64).max(MIN_LOSS_FACTOR);
            let fitting = self.loss.fitting(round.lost / (round.lost + round.delivered));
            let window = self.window * draining.min(fitting.max(draining * draining));
            self.loss.restart();
            self.growth.on_congestion(now, self.window / self.packet, window / self.packet);
            self.growth.share_until(now + SHARING_ROUNDS * rtt);
            return self.cut(now, window);
        }
        // Deliveries are known before losses are, which would make a test look better than it is.
        let known_from = round.started.max(self.cut_at + self.loss.age());
        let known = now.saturating_sub(known_from) as f64 / (now - round.started) as f64;
        match self.loss.on_round(
            known * round.delivered / self.packet,
            round.lost / self.packet,
            known * (now - round.started) as f64,
            self.window,
        ) {
            Verdict::Nothing if self.loss.is_testing() => {}
            Verdict::Nothing => self.judge_delay(now, round.marked > 0.0, queue, spread_queue, rate),
            Verdict::Test(window) => self.cut(now, window),
            Verdict::Random(window) => self.set(window),
            Verdict::Overflow(window) => {
                self.growth.on_congestion(now, window / self.packet, window / self.packet);
                self.set(window);
            }
        }
    }

    /// The least round trip misses queues on some of the paths, which the mean shows. But the mean also shows jitter,
    /// and for one round a pause. On a long path, a value's packets are too far apart for jitter to reorder them.
    fn spread_queue(&mut self, round: &Round) -> Nanos {
        let mean = (round.total_rtt / Nanos::from(round.samples.max(1))).saturating_sub(self.delay.base());
        let lasting = mean.min(std::mem::replace(&mut self.mean_queue, mean));
        if self.delay.base() < VISIBLE_QUEUE && self.order.is_kept() { lasting } else { 0 }
    }

    fn judge_delay(
        &mut self,
        now: Nanos,
        is_marked: bool,
        least_queue: Nanos,
        spread_queue: Nanos,
        rate: f64,
    ) {
        let queue = least_queue.max(spread_queue);
        let (rtt, base) = (self.round_trip, self.delay.base());
        if now >= self.next_drain && self.delay.is_about_to_rise(now + 4 * rtt, VISIBLE_QUEUE) {
            // Our own queue must not become part of the base, or it would grow with every period.
            (self.undrained, self.next_drain) = (Some(self.window), now + 8 * rtt);
            return self.cut(now, self.window / 2.0);
        }
        let target = if is_marked { TARGET_WITH_MARKS } else { TARGET_WITHOUT_MARKS.max(base / 4 * 3) };
        if queue <= target || !self.heeds_delay {
            self.overload.take_if(|it| {
                (it.late_rounds, it.timely_rounds) = (0, it.timely_rounds + 1);
                it.timely_rounds >= RECOVERED_ROUNDS
            });
            return;
        }
        let overload = self.overload.get_or_insert(Overload { rate: self.rate, ..Overload::default() });
        (overload.late_rounds, overload.timely_rounds) =
            (overload.late_rounds + u32::from(least_queue > target), 0);
        if !is_marked
            && least_queue > target
            && overload.late_rounds >= YIELDING_ROUNDS
            && rate < 0.6 * overload.rate
        {
            let half_of_old_rate = overload.rate * rtt as f64 / 2.0;
            self.overload = None;
            self.delay.rebase(rtt);
            return self.set(self.window.max(half_of_old_rate));
        }
        let factor = (1.0 - (queue - target) as f64 / rtt.max(base + queue) as f64).max(MIN_DELAY_FACTOR);
        let floor = if is_marked { 0.0 } else { FLOOR_FOR_DELAY.min(self.window) };
        self.growth.on_delay();
        self.cut(now, (self.window * factor).max(floor));
    }

    fn cut(&mut self, now: Nanos, window: f64) {
        self.set(window);
        self.cut_at = now;
    }
}

#[cfg(test)]
mod tests;
