//! The MAC addresses of next hops, and the frames that wait for one.

use super::Mac;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

const RETRANSMIT_INTERVAL: Duration = Duration::from_millis(100);
/// After this long an entry is stale: it is resolved again, but still used (RFC 4861, section 7.3.2).
const REACHABLE_TIME: Duration = Duration::from_secs(30);
const UNREACHABLE_AFTER: Duration = Duration::from_millis(500);
const MAX_HELD: usize = 256;

struct Entry {
    mac: Option<Mac>,
    /// When the hop last replied, or else when the first request went.
    since: Instant,
    next_request: Instant,
}

/// Only hops that we send to have an entry, so no neighbour can fill the table.
#[derive(Default)]
pub(super) struct Neighbours {
    entries: FxHashMap<IpAddr, Entry>,
    held: VecDeque<(IpAddr, Vec<u8>)>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Lookup {
    pub mac: Option<Mac>,
    pub must_request: bool,
    pub is_unreachable: bool,
}

impl Neighbours {
    pub fn look_up(&mut self, hop: IpAddr, now: Instant) -> Lookup {
        let entry = self.entries.entry(hop).or_insert(Entry { mac: None, since: now, next_request: now });
        let must_request = now >= entry.next_request;
        if must_request {
            entry.next_request = now + RETRANSMIT_INTERVAL;
        }
        Lookup {
            mac: entry.mac,
            must_request,
            is_unreachable: entry.mac.is_none() && now >= entry.since + UNREACHABLE_AFTER,
        }
    }

    /// Keeps a frame until `hop` is resolved. When full, the oldest is dropped (RFC 4861, section 7.2.2).
    pub fn hold(&mut self, hop: IpAddr, frame: Vec<u8>) {
        if self.held.len() == MAX_HELD {
            self.held.pop_front();
        }
        self.held.push_back((hop, frame));
    }

    /// Returns the frames that can now go, addressed.
    pub fn learn(&mut self, hop: IpAddr, mac: Mac, now: Instant) -> Vec<Vec<u8>> {
        let Some(entry) = self.entries.get_mut(&hop) else { return Vec::new() };
        *entry = Entry { mac: Some(mac), since: now, next_request: now + REACHABLE_TIME };
        let (ready, others) = std::mem::take(&mut self.held).into_iter().partition(|it| it.0 == hop);
        self.held = others;
        let address = |(_, mut frame): (_, Vec<u8>)| {
            frame[..mac.len()].copy_from_slice(&mac);
            frame
        };
        ready.into_iter().map(address).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hop_is_asked_at_intervals_until_it_answers_and_again_when_stale() {
        let (mut table, hop, start) = (Neighbours::default(), IpAddr::from([10, 0, 0, 2]), Instant::now());
        let lookup = |mac, must_request, is_unreachable| Lookup { mac, must_request, is_unreachable };
        assert_eq!(table.look_up(hop, start), lookup(None, true, false));
        assert_eq!(table.look_up(hop, start + RETRANSMIT_INTERVAL / 2), lookup(None, false, false));
        assert_eq!(table.look_up(hop, start + UNREACHABLE_AFTER), lookup(None, true, true));
        table.learn(hop, [7; 6], start);
        assert_eq!(table.look_up(hop, start + REACHABLE_TIME / 2), lookup(Some([7; 6]), false, false));
        assert_eq!(table.look_up(hop, start + REACHABLE_TIME), lookup(Some([7; 6]), true, false));
    }

    #[test]
    fn unsolicited_replies_and_held_frames_take_bounded_room() {
        let (mut table, hop, now) = (Neighbours::default(), IpAddr::from([10, 0, 0, 2]), Instant::now());
        table.learn([10, 0, 0, 9].into(), [9; 6], now);
        assert!(table.entries.is_empty());
        table.look_up(hop, now);
        for _ in 0..1000 {
            table.hold(hop, vec![0; 7]);
        }
        assert_eq!(table.learn(hop, [7; 6], now), vec![vec![7, 7, 7, 7, 7, 7, 0]; MAX_HELD]);
    }
}
