//! Noticing that a connected peer has died while no operation depended on it.

use super::event::{Departure, Event};
use super::sender::ProbeSender;
use crate::datapath::Datapath;
use crate::peers::PeerState;
use crate::probe::{Probe, ProbeKind};
use uet_core::Nanos;

/// Checks in one peer timeout. Counting checks rather than time makes a pause of our own process one check.
const CHECKS: u32 = 20;
/// A peer that has been silent for this many checks is sent a keep-alive at each.
const QUIET_CHECKS: u32 = 4;

#[derive(Default)]
pub(crate) struct KeepAlive {
    next_check: Option<Nanos>,
    round: u16,
}

impl KeepAlive {
    /// A peer has connected.
    pub fn start(&mut self, now: Nanos, path: &Datapath) {
        self.next_check.get_or_insert(now + path.core.config().peer_timeout / Nanos::from(CHECKS));
    }

    pub fn deadline(&self) -> Option<Nanos> {
        self.next_check
    }

    pub fn on_timeout(
        &mut self,
        now: Nanos,
        sender: &mut ProbeSender,
        path: &mut Datapath,
        events: &mut Vec<Event>,
    ) {
        if self.next_check.take_if(|check| *check <= now).is_none() {
            return;
        }
        let (mut any_connected, mut quiet) = (false, Vec::new());
        for (id, peer) in path.peers.iter_mut() {
            let PeerState::Connected { incarnation } = peer.state else { continue };
            any_connected = true;
            peer.silent_checks += 1;
            if peer.silent_checks > CHECKS {
                events.push(Event::Departed(id, Departure::Silent));
            } else if peer.silent_checks > QUIET_CHECKS {
                quiet.push((peer.address, incarnation));
            }
        }
        self.round = self.round.wrapping_add(1);
        for (address, token) in quiet {
            let probe = Probe { token, ..sender.probe(ProbeKind::KeepAlive, path) };
            sender.send(&address, self.round, &probe, 0, path);
        }
        if any_connected {
            self.start(now, path);
        }
    }
}
