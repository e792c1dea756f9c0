//! What a sender has learnt about the network between it and one peer. It outlives PDCs.

use crate::congestion::Nscc;
use crate::context::Context;
use crate::paths::Paths;
use crate::pds::{LossDetector, RttEstimate};

pub(super) struct Route {
    pub paths: Paths,
    pub rtt: RttEstimate,
    pub nscc: Nscc,
    pub loss: LossDetector,
}

impl Route {
    pub fn new(cx: &mut Context) -> Self {
        Self {
            paths: Paths::new(cx.config.entropies, cx.random()),
            rtt: RttEstimate::new(cx.tuning.initial_rtt, cx.tuning.jitter),
            nscc: Nscc::new(cx.sizes.full_packet(), cx.config.max_window),
            loss: LossDetector::default(),
        }
    }

    /// Packets for one entropy value. Long bursts save system calls, but on a slow network or in
    /// a small window they would leave most paths idle.
    pub fn burst(&self, cx: &Context) -> usize {
        let window = self.nscc.window();
        let bytes = (window * cx.tuning.burst_time / self.rtt.smoothed()).min(window / 2);
        (bytes / cx.sizes.full_packet()).clamp(1, cx.config.max_burst.into()) as usize
    }
}
