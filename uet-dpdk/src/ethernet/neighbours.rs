//! The MAC addresses of next hops, and the frames that wait for one.

use super::Mac;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

const ASK_EVERY: Duration = Duration::from_millis(100);
/// After this long an address is asked for again, but still used.
const FRESH_FOR: Duration = Duration::from_secs(30);
const SILENT_AFTER: Duration = Duration::from_millis(500);
const MOST_HELD: usize = 256;

struct Entry {
    mac: Option<Mac>,
    /// When it last answered, or else was first asked.
    since: Instant,
    next_question: Instant,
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
    pub must_ask: bool,
    pub is_silent: bool,
}

impl Neighbours {
    pub fn look_up(&mut self, hop: IpAddr, now: Instant) -> Lookup {
        let entry = self.entries.entry(hop).or_insert(Entry { mac: None, since: now, next_question: now });
        let must_ask = now >= entry.next_question;
        if must_ask {
            entry.next_question = now + ASK_EVERY;
        }
        Lookup {
            mac: entry.mac,
            must_ask,
            is_silent: entry.mac.is_none() && now >= entry.since + SILENT_AFTER,
        }
    }

    /// The oldest frame makes room, and is repaired like any loss.
    pub fn hold(&mut self, hop: IpAddr, frame: Vec<u8>) {
        if self.held.len() == MOST_HELD {
            self.held.pop_front();
        }
        self.held.push_back((hop, frame));
    }

    /// Returns the frames that can now go, addressed.
    pub fn learn(&mut self, hop: IpAddr, mac: Mac, now: Instant) -> Vec<Vec<u8>> {
        let Some(entry) = self.entries.get_mut(&hop) else { return Vec::new() };
        *entry = Entry { mac: Some(mac), since: now, next_question: now + FRESH_FOR };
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
        let lookup = |mac, must_ask, is_silent| Lookup { mac, must_ask, is_silent };
        assert_eq!(table.look_up(hop, start), lookup(None, true, false));
        assert_eq!(table.look_up(hop, start + ASK_EVERY / 2), lookup(None, false, false));
        assert_eq!(table.look_up(hop, start + SILENT_AFTER), lookup(None, true, true));
        table.learn(hop, [7; 6], start);
        assert_eq!(table.look_up(hop, start + FRESH_FOR / 2), lookup(Some([7; 6]), false, false));
        assert_eq!(table.look_up(hop, start + FRESH_FOR), lookup(Some([7; 6]), true, false));
    }

    #[test]
    fn strangers_and_held_frames_take_bounded_room() {
        let (mut table, hop, now) = (Neighbours::default(), IpAddr::from([10, 0, 0, 2]), Instant::now());
        table.learn([10, 0, 0, 9].into(), [9; 6], now);
        assert!(table.entries.is_empty());
        table.look_up(hop, now);
        (0..1000).for_each(|_| table.hold(hop, vec![0; 7]));
        assert_eq!(table.learn(hop, [7; 6], now), vec![vec![7, 7, 7, 7, 7, 7, 0]; MOST_HELD]);
    }
}
