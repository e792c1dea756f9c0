//! Spacing grants so that the data they release fills the receiver's link.

use super::throttle::Throttle;
use crate::profile::Sizes;
use crate::{Config, Fabric, Nanos, Trim};

/// What a nominal size counts beyond the UDP payload.
const NOMINAL_FRAMING: f64 = 48.0;
/// The last hop counts as full for this many round trips after it has trimmed.
const FULL_RTTS: u64 = 2;

pub(crate) struct Pacer {
    /// Nanoseconds of link time for a nominal byte.
    byte_time: f64,
    /// What a frame takes beyond its nominal size.
    frame_time: f64,
    packet: f64,
    base_rtt: Nanos,
    /// A host that polls grants for the time since its last poll.
    catch_up: Nanos,
    /// When the next grant is due, and the fraction of a nanosecond beyond.
    due: Nanos,
    fraction: f64,
    next_pause: Nanos,
    /// Until then the last hop counts as full.
    full_until: Nanos,
    throttle: Option<Throttle>,
}

impl Pacer {
    pub fn new(config: &Config, fabric: &Fabric, sizes: Sizes) -> Self {
        let byte_time = 8e9 / fabric.link_rate as f64;
        Self {
            byte_time,
            frame_time: byte_time * (f64::from(fabric.framing) - NOMINAL_FRAMING),
            packet: sizes.full_packet() as f64,
            base_rtt: fabric.rtt(),
            catch_up: 2 * fabric.poll_interval,
            due: 0,
            fraction: 0.0,
            next_pause: 0,
            full_until: 0,
            throttle: (!config.congestion.has_window()).then(|| Throttle::new(fabric.rtt())),
        }
    }

    pub fn due(&self) -> Nanos {
        self.due
    }

    pub fn on_grant(&mut self, now: Nanos, bytes: u64) {
        let time = bytes as f64 * (self.byte_time + self.frame_time / self.packet);
        self.delay(now, time / self.throttle.as_ref().map_or(1.0, Throttle::rate));
    }

    /// A packet that no credit paid for took the link: an ACK, a grant or a trimmed header. Counting
    /// them lets grants run at the whole of the remaining rate, with no margin.
    pub fn on_overhead(&mut self, now: Nanos, nominal: u32) {
        self.delay(now, f64::from(nominal) * self.byte_time + self.frame_time);
    }

    /// A packet that was sent on speculation has taken the link. While the last hop is full, that is taken from the
    /// grants, or granted packets would be trimmed in its place.
    pub fn on_speculative(&mut self, now: Nanos, bytes: u64) {
        if now < self.full_until {
            self.delay(now, bytes as f64 * self.byte_time);
        }
    }

    pub fn on_data(&mut self, now: Nanos, marked: bool, trim: Option<Trim>) {
        if trim == Some(Trim::LastHop) {
            self.full_until = now + FULL_RTTS * self.base_rtt;
        }
        match (trim, &mut self.throttle) {
            // Grants at the link's rate would leave a full queue full.
            (Some(Trim::LastHop), _) if now >= self.next_pause => {
                self.next_pause = now + 3 * self.base_rtt;
                self.delay(now, self.base_rtt as f64 / 4.0);
            }
            (None | Some(Trim::Fabric), Some(throttle)) => throttle.on_packet(now, marked, trim.is_some()),
            _ => {}
        }
    }

    fn delay(&mut self, now: Nanos, time: f64) {
        let time = time + self.fraction;
        (self.due, self.fraction) =
            (self.due.max(now.saturating_sub(self.catch_up)) + time as Nanos, time.fract());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_and_overhead_together_take_exactly_the_link() {
        let fabric = Fabric::new(100_000_000_000, 14_000);
        let (config, sizes) = (Config::for_fabric(fabric), Sizes::new(&Config::default()));
        let mut pacer = Pacer::new(&config, &fabric, sizes);
        for _ in 0..1001 {
            pacer.on_grant(0, sizes.full_packet());
            pacer.on_overhead(0, 96);
        }
        assert_eq!(pacer.due(), 1001 * (4226 + 114) * 80 / 1000);
    }
}
