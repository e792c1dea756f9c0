//! Telling the user when a plane dies or heals. Spraying has long since acted on it.

use crate::status::dead_planes;
use uet_core::Nanos;
use uet_core::link::MAX_PLANES;
use uet_driver::Driver;

const INTERVAL: Nanos = 250_000_000;

#[derive(Default)]
pub(super) struct PlaneMonitor {
    is_dead: [bool; MAX_PLANES],
    next_check: Nanos,
}

impl PlaneMonitor {
    pub fn poll(&mut self, driver: &Driver, now: Nanos) {
        if now < self.next_check {
            return;
        }
        let address = driver.address();
        let planes = address.planes();
        if planes.len() == 1 {
            self.next_check = Nanos::MAX;
            return;
        }
        self.next_check = now + INTERVAL;
        let mut cut_off = [None; MAX_PLANES];
        for peer in driver.protocol().peers() {
            let dead: Vec<_> = dead_planes(&peer.paths, &address).collect();
            // With all planes dead, it is the peer that has died.
            if dead.len() < planes.len() {
                for plane in dead {
                    cut_off[plane] = Some(peer.peer.0);
                }
            }
        }
        for (plane, ip) in planes.iter().enumerate() {
            match (self.is_dead[plane], cut_off[plane]) {
                (false, Some(peer)) => {
                    tracing::warn!(
                        "plane {plane} ({ip}) delivers nothing to rank {peer}: going on without it"
                    )
                }
                (true, None) => tracing::warn!("plane {plane} ({ip}) delivers again"),
                _ => {}
            }
            self.is_dead[plane] = cut_off[plane].is_some();
        }
    }
}
