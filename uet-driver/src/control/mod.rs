//! The control plane between two drivers: path MTU discovery, connecting, keep-alives and goodbyes.
//! It sends its own datagrams, and tells the driver by [`Event`]s what must happen to peers and operations.

mod event;
mod keep_alive;
mod prober;
mod responder;
mod search;
mod sender;
mod trains;

pub(crate) use event::{Departure, Event};

use crate::ErrorKind;
use crate::datapath::{Datapath, ReceivedProbe};
use crate::peers::PeerState;
use crate::probe::ProbeKind;
use keep_alive::KeepAlive;
use prober::Prober;
use responder::Responder;
use sender::ProbeSender;
use uet_core::{Nanos, PeerId};

/// A goodbye is not acknowledged, so it takes a few paths. If all are lost, keep-alives find the peer gone.
const GOODBYE_COPIES: u16 = 2;

pub(crate) struct Control {
    pub prober: Prober,
    pub keep_alive: KeepAlive,
    pub responder: Responder,
    sender: ProbeSender,
}

impl Control {
    pub fn new(incarnation: u64, secret: u64) -> Self {
        Self {
            prober: Prober::default(),
            keep_alive: KeepAlive::default(),
            responder: Responder::new(secret),
            sender: ProbeSender::new(incarnation),
        }
    }

    pub fn on_probe(
        &mut self,
        now: Nanos,
        received: &ReceivedProbe,
        path: &mut Datapath,
        events: &mut Vec<Event>,
    ) {
        let (probe, config) = (&received.probe, path.core.config());
        let is_our_job = probe.job == config.job_id || config.answers_other_jobs;
        if !is_our_job || probe.address.is_foreign() {
            return path.core.count_foreign();
        }
        let peer = path.peers.find(&probe.address);
        let is_from_its_address = probe.address.entropy_of(received.source).is_some();
        match (peer, probe.kind) {
            (Some(peer), _) if !is_from_its_address => self.on_translated(peer, received, path, events),
            _ if !is_from_its_address || !received.is_intact => path.core.count_foreign(),
            (Some(peer), ProbeKind::NotJoined) => self.prober.on_not_joined(now, peer, probe),
            // This rank has joined, and so answers the sender's other probes.
            (Some(_), ProbeKind::JoinQuery) => {}
            (Some(id), ProbeKind::Answer | ProbeKind::Accept) => {
                let Some(peer) = path.peers.get_mut(id) else { return };
                if peer.state.is_compatible_with(probe.incarnation) {
                    peer.silent_checks = 0;
                    self.prober.on_reply(now, id, probe, events);
                } else if let Some(operation) = self.prober.connection_answered_by(id, probe) {
                    events.push(Event::Restarted(operation, probe.address));
                }
            }
            (Some(peer), ProbeKind::Goodbye) => {
                let connected = PeerState::Connected { incarnation: probe.incarnation };
                if path.peers.get(peer).is_some_and(|peer| peer.state == connected) {
                    events.push(Event::Departed(peer, Departure::Closed));
                }
            }
            // A late copy, from a peer that has gone.
            (None, ProbeKind::Goodbye) => {}
            _ => events.extend(self.responder.on_request(now, received, peer, &mut self.sender, path)),
        }
    }

    /// A known peer's probe has come from another address than its own.
    fn on_translated(
        &self,
        peer: PeerId,
        received: &ReceivedProbe,
        path: &Datapath,
        events: &mut Vec<Event>,
    ) {
        let message = format!(
            "{} {} is at {} but its packets reach {} from {}: NAT breaks UET's CRC, so use host networking, or set UET_IFNAME",
            path.peers.noun(),
            peer.0,
            received.probe.address,
            path.port.address,
            received.source,
        );
        for id in self.prober.attempts_with(peer) {
            events.push(Event::Failed(id, path.peers.error(peer, ErrorKind::Peer, &message)));
        }
    }

    pub fn on_timeout(&mut self, now: Nanos, path: &mut Datapath, events: &mut Vec<Event>) {
        self.prober.on_timeout(now, &mut self.sender, path, events);
        self.keep_alive.on_timeout(now, &mut self.sender, path, events);
    }

    pub fn deadline(&self) -> Option<Nanos> {
        self.prober.deadline().into_iter().chain(self.keep_alive.deadline()).min()
    }

    /// Tells a peer that it is being removed, if it would want to know.
    pub fn say_goodbye(&mut self, peer: PeerId, path: &mut Datapath) {
        let Some(peer) = path.peers.get(peer).filter(|peer| peer.state != PeerState::Added) else { return };
        let (to, goodbye) = (peer.address, self.sender.probe(ProbeKind::Goodbye, path));
        for entropy in 0..GOODBYE_COPIES {
            self.sender.send(&to, entropy, &goodbye, 0, path);
        }
    }
}
