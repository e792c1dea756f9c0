//! Telling the user when a path dies or heals. Spraying has long since acted on it.

use crate::status::dead_planes;
use std::collections::BTreeMap;
use uet_core::link::Address;
use uet_core::{Nanos, PathCounters, PeerId, PeerReport};
use uet_driver::Driver;

const INTERVAL: Nanos = 250_000_000;
/// A path is dead once it has lost all of several tries through this many checks, in each of which other paths to
/// the peer delivered. Checks are counted and not time, since a pause of either end says nothing about a path.
const MIN_CHECKS: u32 = 4;
const MIN_LOSSES: u64 = 4;
/// A dead switch cuts paths to many peers at once.
const MAX_NAMED_PEERS: usize = 4;

/// A path that has delivered nothing since it lost a packet.
struct Suspect {
    checks: u32,
    /// Its counters at the last check, and the packets that the peer had got by then.
    path: PathCounters,
    delivered: u64,
    is_dead: bool,
}

impl Suspect {
    /// Returns whether the path has just proved dead.
    fn update(&mut self, path: PathCounters, delivered: u64) -> bool {
        let before = std::mem::replace(&mut self.path, path);
        let others_deliver = delivered > std::mem::replace(&mut self.delivered, delivered);
        // A run that has grown by less than the losses was broken by a delivery.
        let has_delivered = path.lost_in_a_row < before.lost_in_a_row + path.lost.saturating_sub(before.lost);
        self.checks = if has_delivered { 0 } else { self.checks + u32::from(others_deliver) };
        let has_failed_again = path.lost_in_a_row >= MIN_LOSSES.max(before.lost_in_a_row + 1);
        let has_died = !self.is_dead && has_failed_again && others_deliver && self.checks >= MIN_CHECKS;
        self.is_dead |= has_died;
        has_died
    }
}

#[derive(Default)]
pub(super) struct PathMonitor {
    /// By peer and entropy value.
    suspects: BTreeMap<(u32, usize), Suspect>,
    losses: u64,
    next_check: Nanos,
}

impl PathMonitor {
    /// `noun` is what a peer is called.
    pub fn poll(&mut self, driver: &Driver, now: Nanos, noun: &str) {
        if now < self.next_check {
            return;
        }
        self.next_check = now + INTERVAL;
        let counters = driver.protocol().counters();
        let losses = counters.inferred_losses + counters.timeouts;
        if std::mem::replace(&mut self.losses, losses) == losses && self.suspects.is_empty() {
            return;
        }
        self.suspects.retain(|&(peer, _), _| driver.peer_address(PeerId(peer)).is_some());
        let (us, mut changes) = (driver.address(), [Vec::new(), Vec::new()]);
        for peer in driver.protocol().peers() {
            for (paths, changes) in self.check(&peer, &us).into_iter().zip(&mut changes) {
                if !paths.is_empty() {
                    changes.push(format!("from {} to {noun} {}", describe_ports(&us, &paths), peer.peer.0));
                }
            }
        }
        for (changes, what) in changes.iter().zip(["deliver nothing: going on without them", "deliver again"])
        {
            let (named, others) = changes.split_at(changes.len().min(MAX_NAMED_PEERS));
            let more = if others.is_empty() {
                String::new()
            } else {
                format!(", and some to {} more,", others.len())
            };
            if !named.is_empty() {
                tracing::warn!("the paths {}{more} {what}", named.join(", and "));
            }
        }
    }

    /// Returns the paths that have died and those that have healed. A whole plane is reported by itself.
    fn check(&mut self, peer: &PeerReport, us: &Address) -> [Vec<usize>; 2] {
        let delivered = peer.delivered;
        let planes: Vec<_> = dead_planes(&peer.paths, us).collect();
        let (mut died, mut healed) = (Vec::new(), Vec::new());
        for (entropy, &path) in peer.paths.iter().enumerate() {
            let key = (peer.peer.0, entropy);
            if path.lost_in_a_row == 0 {
                healed.extend(self.suspects.remove(&key).filter(|it| it.is_dead).map(|_| entropy));
                continue;
            }
            let suspect =
                self.suspects.entry(key).or_insert(Suspect { checks: 0, path, delivered, is_dead: false });
            if planes.contains(&(entropy % us.planes().len())) {
                suspect.checks = 0;
            }
            if suspect.update(path, delivered) {
                died.push(entropy);
            }
        }
        [died, healed]
    }

    pub fn dead(&self, PeerId(peer): PeerId) -> Vec<usize> {
        let suspects = self.suspects.range((peer, 0)..=(peer, usize::MAX));
        suspects.filter(|(_, suspect)| suspect.is_dead).map(|(key, _)| key.1).collect()
    }
}

fn describe_ports(us: &Address, entropies: &[usize]) -> String {
    let sources = entropies.iter().map(|&entropy| us.source(entropy as u16));
    let names: Vec<_> = sources
        .map(|it| if us.planes().len() > 1 { it.to_string() } else { it.port().to_string() })
        .collect();
    format!("source ports {}", names.join(" "))
}
