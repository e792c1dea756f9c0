//! The system's monotonic clock, as the driver counts time.

use std::time::Instant;
use uet_core::Nanos;

pub(super) struct Clock {
    epoch: Instant,
}

impl Clock {
    pub fn new() -> Self {
        Self { epoch: Instant::now() }
    }

    pub fn now(&self) -> Nanos {
        self.epoch.elapsed().as_nanos() as Nanos
    }
}
