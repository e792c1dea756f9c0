//! The asking side: the probes and connections that this driver has under way.

use super::event::Event;
use super::search::Search;
use super::sender::ProbeSender;
use super::trains::Trains;
use crate::datapath::Datapath;
use crate::probe::{Probe, ProbeKind};
use crate::{ErrorKind, OperationId, PathReport, ProbePlan, joining};
use std::collections::BTreeMap;
use uet_core::{Nanos, PeerId};

/// Longer than any jumbo frame's payload.
const MAX_MEASURED: usize = 9216;

enum Phase {
    Probing,
    /// Of its search it uses only the timer and the report.
    Trains(Trains),
    /// The first step of connecting: the same search, with answers as long as the probes.
    Echoing {
        cookie: u64,
    },
    /// The second: returning the cookie until the peer accepts.
    Connecting {
        cookie: u64,
    },
}

struct Attempt {
    peer: PeerId,
    search: Search,
    phase: Phase,
}

#[derive(Default)]
pub(crate) struct Prober {
    attempts: BTreeMap<OperationId, Attempt>,
    /// No attempt is due before this.
    next_due: Option<Nanos>,
}

impl Prober {
    pub fn probe(&mut self, now: Nanos, id: OperationId, peer: PeerId, plan: ProbePlan, path: &Datapath) {
        let longest = match plan {
            ProbePlan::PathMtu(_) | ProbePlan::Rates => path.full_datagram(),
            ProbePlan::Measure => path.port.link.max_datagram().min(MAX_MEASURED),
        };
        let search = Search::new(plan, peer, longest as u16, now);
        let phase = match plan {
            ProbePlan::Rates => Phase::Trains(Trains::new(longest as u16, path.core.config().entropies)),
            _ => Phase::Probing,
        };
        self.attempts.insert(id, Attempt { peer, search, phase });
        self.next_due = Some(now);
    }

    pub fn connect(&mut self, now: Nanos, id: OperationId, peer: PeerId, path: &Datapath) {
        let plan = ProbePlan::PathMtu(std::time::Duration::from_nanos(path.core.config().peer_timeout));
        let search = Search::new(plan, peer, path.full_datagram() as u16, now);
        self.attempts.insert(id, Attempt { peer, search, phase: Phase::Echoing { cookie: 0 } });
        self.next_due = Some(now);
    }

    pub fn forget(&mut self, id: OperationId) {
        self.attempts.remove(&id);
    }

    pub fn attempts_with(&self, peer: PeerId) -> Vec<OperationId> {
        self.attempts.iter().filter(|(_, attempt)| attempt.peer == peer).map(|(&id, _)| id).collect()
    }

    pub fn deadline(&self) -> Option<Nanos> {
        self.next_due
    }

    /// The connect operation that a reply from `peer` is for, if it is for one.
    pub fn connection_answered_by(&self, peer: PeerId, reply: &Probe) -> Option<OperationId> {
        let id = OperationId::from_bits(reply.operation);
        let attempt = self.attempts.get(&id)?;
        (attempt.peer == peer && !matches!(attempt.phase, Phase::Probing | Phase::Trains(_))).then_some(id)
    }

    /// Takes an `Answer` or an `Accept` from `peer`.
    pub fn on_reply(&mut self, now: Nanos, peer: PeerId, reply: &Probe, events: &mut Vec<Event>) {
        let id = OperationId::from_bits(reply.operation);
        let Some(attempt) = self.attempts.get_mut(&id).filter(|attempt| attempt.peer == peer) else { return };
        match (&mut attempt.phase, reply.kind) {
            (Phase::Probing, ProbeKind::Answer) => attempt.search.on_answer(now, reply.size, reply.sent_at),
            (Phase::Trains(trains), ProbeKind::Answer) => {
                attempt.search.due = trains.on_answer(now, reply.sent_at).unwrap_or(attempt.search.due);
            }
            (Phase::Echoing { cookie }, ProbeKind::Answer) => {
                *cookie = reply.token;
                attempt.search.on_answer(now, reply.size, reply.sent_at);
            }
            (Phase::Connecting { cookie }, ProbeKind::Answer) => *cookie = reply.token,
            (Phase::Connecting { .. }, ProbeKind::Accept) => {
                let mut report = attempt.search.report.clone();
                report.longest_datagram = report.longest_datagram.min(reply.size.into());
                self.attempts.remove(&id);
                return events.push(Event::Connected { id, peer, incarnation: reply.incarnation, report });
            }
            _ => return,
        }
        self.next_due = self.next_due.min(Some(attempt.search.due));
    }

    /// The peer is alive, so its silence so far does not count.
    pub fn on_not_joined(&mut self, now: Nanos, peer: PeerId, reply: &Probe) {
        if let Some(attempt) = self.attempts.get_mut(&OperationId::from_bits(reply.operation))
            && attempt.peer == peer
            && attempt.search.is_unanswered()
        {
            attempt.search.restart_timeout(now);
        }
    }

    /// Sends the rounds that are due, and ends the attempts that are over.
    pub fn on_timeout(
        &mut self,
        now: Nanos,
        sender: &mut ProbeSender,
        path: &mut Datapath,
        events: &mut Vec<Event>,
    ) {
        if self.next_due.is_none_or(|due| now < due) {
            return;
        }
        self.attempts.retain(|&id, attempt| {
            let outcome =
                if attempt.search.due <= now { attempt.advance(now, id, sender, path) } else { None };
            let goes_on = outcome.is_none();
            events.extend(outcome);
            goes_on
        });
        self.next_due = self.attempts.values().map(|attempt| attempt.search.due).min();
    }
}

impl Attempt {
    /// Returns how the attempt has ended, if it has.
    fn advance(
        &mut self,
        now: Nanos,
        id: OperationId,
        sender: &mut ProbeSender,
        path: &mut Datapath,
    ) -> Option<Event> {
        if let Phase::Trains(trains) = &mut self.phase {
            let (Some((entropy, due)), Some(peer)) = (trains.advance(now), path.peers.get(self.peer)) else {
                return Some(Event::Probed(
                    id,
                    PathReport { rates: trains.rates.clone(), ..self.search.report.clone() },
                ));
            };
            let request = sender.probe(ProbeKind::Request, path);
            let (to, probe) = (peer.address, Probe { operation: id.to_bits(), size: trains.size, ..request });
            for sent_at in trains.stamps(now) {
                sender.send(&to, entropy, &Probe { sent_at, ..probe }, trains.size.into(), path);
            }
            self.search.due = due;
            return None;
        }
        self.search.discount_pause(now);
        match self.phase {
            Phase::Probing if self.search.is_complete(now) => {
                return Some(Event::Probed(id, self.search.report.clone()));
            }
            Phase::Echoing { cookie } if self.search.is_complete(now) => {
                self.phase = Phase::Connecting { cookie };
                self.search.restart_timeout(now);
            }
            _ if self.search.has_timed_out(now) => return Some(self.unreachable(id, path)),
            _ => {}
        }
        let to = path.peers.get(self.peer)?.address;
        let entropy = self.search.report.sent as u16;
        let base = |kind| Probe { operation: id.to_bits(), sent_at: now, ..sender.probe(kind, path) };
        if let Phase::Connecting { cookie } = self.phase {
            let size = self.search.report.longest_datagram as u16;
            let connect = Probe { size, token: cookie, ..base(ProbeKind::Connect) };
            sender.send(&to, entropy, &connect, 0, path);
        } else {
            let probe =
                base(if matches!(self.phase, Phase::Probing) { ProbeKind::Request } else { ProbeKind::Echo });
            for size in self.search.sizes() {
                sender.send(&to, entropy, &Probe { size, ..probe }, size.into(), path);
            }
            if path.peers.peers_are_ranks && self.search.is_unanswered() {
                let query =
                    Probe { kind: ProbeKind::JoinQuery, size: entropy / to.entropies().max(1), ..probe };
                joining::send(&mut *path.port.link, path.port.dscp, &to, entropy, &query);
            }
        }
        self.search.on_round_sent(now);
        None
    }

    fn unreachable(&self, id: OperationId, path: &Datapath) -> Event {
        let accepts =
            if matches!(self.phase, Phase::Probing) { "" } else { " and accepts peers (UET_ACCEPT_PEERS)" };
        let message = format!(
            "{} does not answer UDP from {}{}: check that it is running{accepts}, that the firewall passes UDP both ways (UET_PORT fixes the ports), that there is no NAT, and UET_IFNAME",
            path.peers.describe(self.peer),
            path.port.address,
            path.hint(),
        );
        Event::Failed(id, path.peers.error(self.peer, ErrorKind::Peer, message))
    }
}
