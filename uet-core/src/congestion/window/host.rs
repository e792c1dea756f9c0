//! NSCC for software endpoints.
//!
//! The rules are NSCC's. Their constants are a software endpoint's, which knows no link rate and
//! usually sees no ECN: sustained delay stands in for marks, and the gains do not grow with the
//! round trip.

use super::AckEvent;
use crate::{MICROSECOND, MILLISECOND, Nanos, SECOND};

/// The queueing delay aimed for while no switch marks. It must clear the delay of batching.
const TARGET_WITHOUT_ECN: Nanos = 2 * MILLISECOND;
const TARGET_WITH_ECN: Nanos = 250 * MICROSECOND;
/// Delay alone may be a scheduler's doing, so it never takes the window below two full bursts.
const FLOOR_FOR_DELAY: f64 = (128 << 10) as f64;
const INITIAL_WINDOW: f64 = (256 << 10) as f64;
/// The bytes in which the increases are counted, whatever the size of a packet.
const GAIN: f64 = 8192.0;
const FAST_SCALE: f64 = 0.5;
const DECREASE_GAIN: f64 = 0.8;
const MIN_DECREASE_FACTOR: f64 = 0.5;
/// How long a mark proves that switches mark, a lowest round trip stands, and an idle window lasts.
const MEMORY: Nanos = 5 * SECOND;

/// What was delivered and lost since `ends` was set, for quick adapt.
#[derive(Default)]
struct Period {
    ends: Nanos,
    delivered: u64,
    lost: u64,
}

pub(crate) struct HostWindow {
    window: f64,
    packet: f64,
    ceiling: f64,
    saved_window: Option<f64>,
    /// The lowest round trip of this stretch of `MEMORY` and of the one before.
    lowest_rtt: [Nanos; 2],
    stretch_ends: Nanos,
    average_delay: f64,
    /// Bytes acknowledged in a row that met no queue.
    unqueued: f64,
    /// Since when every sample has been above the target.
    late_since: Option<Nanos>,
    marks_until: Nanos,
    last_decrease: Nanos,
    last_ack: Nanos,
    period: Period,
    /// Bytes sent before the last quick adapt, whose bad news is old.
    stale: u64,
}

impl HostWindow {
    pub fn new(packet: u64, ceiling: u64) -> Self {
        let ceiling = ceiling.max(packet) as f64;
        Self {
            window: INITIAL_WINDOW.min(ceiling),
            packet: packet as f64,
            ceiling,
            saved_window: None,
            lowest_rtt: [Nanos::MAX; 2],
            stretch_ends: 0,
            average_delay: 0.0,
            unqueued: 0.0,
            late_since: None,
            marks_until: 0,
            last_decrease: 0,
            last_ack: 0,
            period: Period::default(),
            stale: 0,
        }
    }

    pub fn window(&self) -> u64 {
        self.window as u64
    }

    pub fn allows(&self, in_flight: u64) -> bool {
        in_flight as f64 + self.packet <= self.window
    }

    /// A loss takes its size off both the window and the flight, and must leave room for its repair.
    pub fn allows_resend(&self, in_flight: u64) -> bool {
        in_flight as f64 <= self.window
    }

    /// What was learnt before a long rest may no longer be true.
    pub fn on_resume(&mut self, now: Nanos) {
        if now > self.last_ack + MEMORY {
            self.window = self.window.min(INITIAL_WINDOW);
        }
    }

    pub fn on_ack(&mut self, now: Nanos, ack: AckEvent) {
        self.last_ack = now;
        self.period.delivered += ack.bytes;
        self.stale = self.stale.saturating_sub(ack.bytes);
        let penalised = self.apply_penalty(&ack);
        let Some(rtt) = ack.rtt else { return };
        if ack.marked {
            self.marks_until = now + MEMORY;
        }
        let bytes = ack.bytes as f64;
        let base = self.base_rtt(now, rtt);
        let target =
            if now < self.marks_until { TARGET_WITH_ECN } else { TARGET_WITHOUT_ECN }.max(base / 4 * 3);
        let delay = rtt - base;
        // A pause makes one huge sample, which must not outweigh a window of honest ones.
        let weight = (bytes / self.window).min(0.25);
        self.average_delay += weight * (delay.min(4 * target) as f64 - self.average_delay);
        self.late_since = (delay >= target).then(|| self.late_since.unwrap_or(now));
        let sustained = self.late_since.is_some_and(|since| now - since >= base + target);

        // A window that is not used has not been tested.
        let may_grow = !penalised && 2.0 * ack.in_flight as f64 >= self.window;
        match (ack.marked, delay >= target) {
            (true, true) => self.decrease(now, base, target, self.packet),
            (true, false) => {}
            (false, true) if now >= self.marks_until => {
                if sustained {
                    self.decrease(now, base + target, target, FLOOR_FOR_DELAY);
                }
            }
            (false, _) if !may_grow => {}
            (false, true) => self.grow(5.0 * self.packet * bytes / self.window),
            (false, false) => self.increase(bytes, delay as f64 / target as f64),
        }
    }

    /// A packet was trimmed or lost. Each costs the window only its own size, so that random loss
    /// costs little; when most of a round trip is lost, the window drops to what got through.
    pub fn on_loss(&mut self, now: Nanos, size: u64, in_flight: u64, rtt: Nanos) {
        self.unqueued = 0.0;
        if self.stale > 0 {
            self.stale = self.stale.saturating_sub(size);
            return;
        }
        self.window = (self.window - size as f64).max(self.packet);
        self.period.lost += size;
        if now < self.period.ends {
            return;
        }
        let ended = std::mem::replace(&mut self.period, Period { ends: now + rtt, ..<_>::default() });
        if ended.lost > ended.delivered && 2.0 * ended.lost as f64 > self.window {
            self.window = (ended.delivered as f64).clamp(self.packet, self.window);
            self.stale = in_flight;
        }
    }

    fn base_rtt(&mut self, now: Nanos, sample: Nanos) -> Nanos {
        if now >= self.stretch_ends {
            (self.lowest_rtt, self.stretch_ends) = ([sample, self.lowest_rtt[0]], now + MEMORY);
        }
        self.lowest_rtt[0] = self.lowest_rtt[0].min(sample);
        self.lowest_rtt[0].min(self.lowest_rtt[1])
    }

    fn apply_penalty(&mut self, ack: &AckEvent) -> bool {
        if ack.penalty > 0 {
            self.saved_window.get_or_insert(self.window);
            let cut = (u64::from(ack.penalty) * ack.bytes / 128) as f64;
            self.window = (self.window.min(ack.in_flight as f64) - cut).max(self.packet);
        } else if ack.restore {
            self.window = self.saved_window.take().unwrap_or(self.window);
        }
        ack.penalty > 0
    }

    /// `queue` is the delay as a fraction of the target.
    fn increase(&mut self, bytes: f64, queue: f64) {
        self.unqueued = if queue < 0.25 { self.unqueued + bytes } else { 0.0 };
        if self.unqueued > self.window {
            self.grow(FAST_SCALE * bytes);
        } else {
            self.grow((4.0 * GAIN).min(self.window) * (1.0 - queue) * bytes / self.window);
        }
    }

    fn grow(&mut self, bytes: f64) {
        self.window = (self.window + bytes).min(self.ceiling);
    }

    fn decrease(&mut self, now: Nanos, spacing: Nanos, target: Nanos, floor: f64) {
        self.unqueued = 0.0;
        let excess = self.average_delay - target as f64;
        if excess > 0.0 && self.stale == 0 && now - self.last_decrease > spacing {
            let factor = (1.0 - DECREASE_GAIN * excess / self.average_delay).max(MIN_DECREASE_FACTOR);
            self.window = (self.window * factor).max(floor.min(self.window));
            self.last_decrease = now;
        }
    }
}

#[cfg(test)]
mod tests;
