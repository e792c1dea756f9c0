//! Telling the user when a plane dies or heals. Spraying has long since acted on it.

use super::datapath::Datapath;
use crate::status::dead_planes;
use uet_core::link::MAX_PLANES;

#[derive(Default)]
pub(super) struct PlaneWatch {
    is_dead: [bool; MAX_PLANES],
}

impl PlaneWatch {
    pub fn report_changes(&mut self, path: &Datapath) {
        let (address, mut cut_off) = (path.link.address(), [None; MAX_PLANES]);
        for peer in path.core.peers().take_while(|_| address.planes().len() > 1) {
            let dead: Vec<_> = dead_planes(&peer.paths, &address).collect();
            // With all of them dead, it is the peer.
            dead.iter()
                .filter(|_| dead.len() < address.planes().len())
                .for_each(|&plane| cut_off[plane] = Some(peer.peer.0));
        }
        for (plane, ip) in address.planes().iter().enumerate() {
            match (std::mem::replace(&mut self.is_dead[plane], cut_off[plane].is_some()), cut_off[plane]) {
                (false, Some(peer)) => tracing::warn!(
                    "plane {plane} ({ip}) delivers nothing to rank {peer}: going on without it"
                ),
                (true, None) => tracing::warn!("plane {plane} ({ip}) delivers again"),
                _ => {}
            }
        }
    }
}
