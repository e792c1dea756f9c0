//! PDCs that a peer has closed. A SYN delayed past the close would otherwise open its PDC again,
//! and be executed twice.

use crate::wire::Psn;
use crate::{Nanos, SECOND};
use std::collections::VecDeque;

const CAPACITY: usize = 256;
/// The longest that a packet is taken to live.
const PACKET_LIFETIME: Nanos = 5 * SECOND;

#[derive(Default)]
pub(crate) struct ClosedPdcs(VecDeque<(u16, Psn, Nanos)>);

impl ClosedPdcs {
    pub fn contains(&self, remote_id: u16, start: Psn) -> bool {
        self.0.iter().any(|&(id, psn, _)| (id, psn) == (remote_id, start))
    }

    /// Whether one more PDC could be remembered, beside the `open` ones that will need a place.
    pub fn has_room(&mut self, now: Nanos, open: usize) -> bool {
        while self.0.len() + open >= CAPACITY {
            if self.0.front().is_none_or(|&(.., closed)| now < closed + PACKET_LIFETIME) {
                return false;
            }
            self.0.pop_front();
        }
        true
    }

    pub fn remember(&mut self, remote_id: u16, start: Psn, now: Nanos) {
        self.0.push_back((remote_id, start, now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_forgotten_while_its_packets_may_live() {
        let mut closed = ClosedPdcs::default();
        (0..CAPACITY as u16).for_each(|id| closed.remember(id, Psn(7), 0));
        assert!(!closed.has_room(PACKET_LIFETIME - 1, 0));
        assert!(closed.contains(0, Psn(7)) && !closed.contains(0, Psn(8)));
        assert!(closed.has_room(PACKET_LIFETIME, 0));
        assert!(!closed.contains(0, Psn(7)) && closed.contains(1, Psn(7)));
    }
}
