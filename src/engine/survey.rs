//! Finding out whether other ranks can be reached, and with how long a datagram.

use super::datapath::Datapath;
use super::probe::Probe;
use crate::status::PathReport;
use crate::{Error, ErrorKind, Result};
use std::time::Duration;
use uet_core::{Nanos, PeerId};

/// Shorter datagrams to try: for pages, half pages, Ethernet, tunnels, and the least that IPv6 carries.
const LADDER: [u16; 5] = [4160, 2112, 1472, 1408, 1216];
/// What any IP network carries. It is sent in every round.
const SHORTEST: u16 = 512;
/// Answered rounds after which a longer datagram that never got through is taken to be too long.
const CONVINCING: u32 = 24;
const THOROUGH_ROUNDS: u32 = 256;
const ROUND: Nanos = 1_000_000;
const LONGEST_ROUND: Nanos = 100_000_000;

pub(crate) enum Plan {
    /// Stop once the longest datagram is known, and fail if a rank is silent for this long.
    StartUp(Duration),
    /// Go on for long enough to measure loss.
    Thorough,
}

pub(super) struct Survey {
    plan: Plan,
    longest: u16,
    reports: Vec<PathReport>,
    started: Nanos,
    rounds: u32,
    /// When the next round leaves, and the wait that led up to it.
    pub due: Nanos,
    wait: Nanos,
}

impl Survey {
    pub fn new(plan: Plan, peers: &[PeerId], longest: usize, now: Nanos) -> Self {
        let report = |peer: &PeerId| PathReport {
            rank: peer.0,
            sent: 0,
            answered: 0,
            longest_datagram: 0,
            least_rtt: None,
        };
        Self {
            plan,
            longest: longest as u16,
            reports: peers.iter().map(report).collect(),
            started: now,
            rounds: 0,
            due: now,
            wait: ROUND,
        }
    }

    pub fn on_answer(&mut self, now: Nanos, answer: Probe) {
        let is_ours = (self.started..=now).contains(&answer.sent_at) && answer.size <= self.longest;
        let Some(report) = self.reports.iter_mut().find(|it| is_ours && it.rank == answer.from) else {
            return;
        };
        let rtt = Duration::from_nanos(now - answer.sent_at);
        report.answered =
            (report.answered + u32::from(answer.size == SHORTEST.min(self.longest))).min(report.sent);
        report.longest_datagram = report.longest_datagram.max(answer.size.into());
        report.least_rtt = Some(report.least_rtt.map_or(rtt, |least| least.min(rtt)));
        if matches!(self.plan, Plan::StartUp(_)) {
            (self.wait, self.due) = (
                ROUND,
                if self.reports.iter().all(|it| self.is_settled(it)) {
                    now
                } else {
                    self.due.min(now + ROUND)
                },
            );
        }
    }

    fn is_settled(&self, report: &PathReport) -> bool {
        match self.plan {
            Plan::StartUp(_) => {
                report.longest_datagram == usize::from(self.longest) || report.answered >= CONVINCING
            }
            Plan::Thorough => report.sent >= THOROUGH_ROUNDS,
        }
    }

    /// Sends the round that is due. Returns the reports once there is nothing more to learn.
    pub fn advance(&mut self, mut probe: Probe, path: &mut Datapath) -> Result<Option<Vec<PathReport>>> {
        if path.now < self.due {
            return Ok(None);
        }
        let open: Vec<_> =
            (0..self.reports.len()).filter(|&index| !self.is_settled(&self.reports[index])).collect();
        let is_late = matches!(self.plan, Plan::StartUp(patience) if path.now - self.started >= patience.as_nanos() as Nanos);
        if let Some(silent) = self.reports.iter().find(|it| is_late && it.longest_datagram == 0) {
            return Err(unreachable(PeerId(silent.rank), path));
        }
        if open.is_empty() || is_late {
            return Ok(Some(std::mem::take(&mut self.reports)));
        }
        for index in open {
            let (report, entropy) =
                (&mut self.reports[index], (self.rounds % u32::from(path.link.address().entropies())) as u16);
            let ladder = LADDER
                .into_iter()
                .filter(|&size| size < self.longest && self.rounds > 0)
                .chain([self.longest]);
            let untried =
                ladder.filter(|&size| size > SHORTEST && usize::from(size) > report.longest_datagram);
            for size in untried.chain([SHORTEST.min(self.longest)]) {
                (probe.size, probe.sent_at) = (size, path.tick());
                path.send_probe(PeerId(report.rank), entropy, probe);
            }
            report.sent += 1;
        }
        self.rounds += 1;
        self.wait = match self.plan {
            Plan::StartUp(_) => (2 * self.wait).min(LONGEST_ROUND),
            // The last round is followed by time for the stragglers.
            Plan::Thorough if self.rounds == THOROUGH_ROUNDS => LONGEST_ROUND,
            Plan::Thorough => ROUND,
        };
        self.due = path.now + self.wait;
        Ok(None)
    }
}

fn unreachable(peer: PeerId, path: &Datapath) -> Error {
    let (theirs, ours) =
        (path.peers.address(peer).map(ToString::to_string).unwrap_or_default(), path.link.address());
    let message = format!(
        "rank {} at {theirs} does not answer UDP from {ours}{}: check that it is running, that the firewall passes UDP both ways (UET_PORT fixes the ports), that there is no NAT, and UET_IFNAME",
        peer.0,
        path.refusal(),
    );
    Error::new(ErrorKind::Peer, message)
}
