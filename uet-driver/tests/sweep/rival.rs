//! A TCP sender with CUBIC (RFC 9438), which as in Linux leaves slow start when delay rises.
//! It learns each packet's fate a round trip later, and repairs at no cost.

use uet_core::Nanos;
use uet_testkit::MILLISECOND;

const BETA: f64 = 0.7;
const C: f64 = 0.4;

/// Windows are in packets.
pub struct Cubic {
    window: f64,
    /// What Reno would have, and the window before the last cut.
    reno_window: f64,
    max_window: f64,
    last_cut: Option<Nanos>,
    /// Seconds from that cut until the window is back there.
    plateau: f64,
    least_rtt: Nanos,
    in_flight: u32,
    pub delivered: u64,
}

impl Cubic {
    pub fn new() -> Self {
        Self {
            window: 10.0,
            reno_window: 0.0,
            max_window: 0.0,
            last_cut: None,
            plateau: 0.0,
            least_rtt: Nanos::MAX,
            in_flight: 0,
            delivered: 0,
        }
    }

    /// Whether it sends another packet now.
    pub fn sends(&mut self) -> bool {
        let has_room = f64::from(self.in_flight) < self.window.floor();
        self.in_flight += u32::from(has_room);
        has_room
    }

    pub fn on_ack(&mut self, now: Nanos, sent_at: Nanos) {
        self.least_rtt = self.least_rtt.min(now - sent_at);
        let margin = (self.least_rtt / 8).clamp(4 * MILLISECOND, 16 * MILLISECOND);
        if self.last_cut.is_none() && self.window >= 16.0 && now - sent_at > self.least_rtt + margin {
            (self.last_cut, self.max_window, self.reno_window, self.plateau) =
                (Some(now), self.window, self.window, 0.0);
        }
        (self.in_flight, self.delivered) = (self.in_flight - 1, self.delivered + 1);
        let Some(last_cut) = self.last_cut else { return self.window += 1.0 };
        let cubic = C * ((now - last_cut) as f64 / 1e9 - self.plateau).powi(3) + self.max_window;
        self.reno_window += 3.0 * (1.0 - BETA) / (1.0 + BETA) / self.window;
        self.window += (cubic.max(self.reno_window) / self.window - 1.0).clamp(0.0, 0.5);
    }

    pub fn on_loss(&mut self, now: Nanos, sent_at: Nanos) {
        self.in_flight -= 1;
        if self.last_cut.is_none_or(|last_cut| sent_at > last_cut) {
            // A flow whose share is shrinking releases some more.
            let share = if self.window < self.max_window { (1.0 + BETA) / 2.0 } else { 1.0 };
            (self.max_window, self.last_cut) = (share * self.window, Some(now));
            self.window = (self.window * BETA).max(2.0);
            self.plateau = ((self.max_window - self.window).max(0.0) / C).cbrt();
            self.reno_window = self.window;
        }
    }
}
