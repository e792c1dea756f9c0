//! Finding the longest datagram that reaches a peer, by sending some: datagram path MTU discovery, after
//! RFC 8899. No ICMP message is needed or believed.

use crate::{PathReport, ProbePlan};
use std::time::Duration;
use uet_core::{Nanos, PeerId};

/// Shorter datagrams to try: for pages, half pages, Ethernet, tunnels, and the least that IPv6 carries.
const PROBE_SIZES: [u16; 5] = [4160, 2112, 1472, 1408, 1216];
/// What any IP network carries. It is sent in every round.
const BASE_SIZE: u16 = 512;
/// Answered rounds after which a longer datagram that never got through is taken to be too long. RFC 8899
/// suggests 3, but this result is final, and must hold on a network that loses a third of its packets.
const MAX_PROBES: u32 = 24;
const MEASURING_ROUNDS: u32 = 256;
const MIN_INTERVAL: Nanos = 1_000_000;
const MAX_INTERVAL: Nanos = 100_000_000;

/// Rounds of probes to one peer.
pub(super) struct Search {
    /// How long the peer may be silent. A search that measures loss has no such limit.
    timeout: Option<Nanos>,
    longest: u16,
    pub report: PathReport,
    started: Nanos,
    /// How long the driver has been stopped since then.
    paused: Nanos,
    /// When the next round leaves, and the interval that led up to it.
    pub due: Nanos,
    interval: Nanos,
}

impl Search {
    pub fn new(plan: ProbePlan, peer: PeerId, longest: u16, now: Nanos) -> Self {
        let timeout = match plan {
            ProbePlan::PathMtu(timeout) => Some(crate::nanos(timeout)),
            ProbePlan::Measure | ProbePlan::Rates => None,
        };
        let report = PathReport {
            rank: peer.0,
            sent: 0,
            answered: 0,
            longest_datagram: 0,
            least_rtt: None,
            rates: Vec::new(),
        };
        Self { timeout, longest, report, started: now, paused: 0, due: now, interval: MIN_INTERVAL }
    }

    pub fn on_answer(&mut self, now: Nanos, size: u16, sent_at: Nanos) {
        if !(self.started..=now).contains(&sent_at) || size > self.longest {
            return;
        }
        self.discount_pause(now);
        let (report, rtt) = (&mut self.report, Duration::from_nanos(now - sent_at));
        if size == BASE_SIZE.min(self.longest) && report.answered < report.sent {
            report.answered += 1;
        }
        report.longest_datagram = report.longest_datagram.max(size.into());
        report.least_rtt = Some(report.least_rtt.map_or(rtt, |least| least.min(rtt)));
        if self.timeout.is_some() {
            self.interval = MIN_INTERVAL;
            self.due = if self.is_complete(now) { now } else { self.due.min(now + MIN_INTERVAL) };
        }
    }

    /// A round that is far overdue means that our own process was stopped, which says nothing about the peer.
    pub fn discount_pause(&mut self, now: Nanos) {
        if now > self.due + MAX_INTERVAL {
            self.paused += now - self.due;
            self.due = now;
        }
    }

    pub fn has_timed_out(&self, now: Nanos) -> bool {
        self.timeout.is_some_and(|timeout| now.saturating_sub(self.started + self.paused) >= timeout)
    }

    /// Whether it waits for a first answer, and has done so for long enough to send its rounds slowly.
    pub fn is_unanswered(&self) -> bool {
        self.report.longest_datagram == 0 && self.timeout.is_some() && self.interval == MAX_INTERVAL
    }

    /// Whether there is nothing more to learn.
    pub fn is_complete(&self, now: Nanos) -> bool {
        let report = &self.report;
        if self.timeout.is_none() {
            return report.sent >= MEASURING_ROUNDS;
        }
        report.longest_datagram == usize::from(self.longest)
            || report.answered >= MAX_PROBES
            || (report.longest_datagram > 0 && self.has_timed_out(now))
    }

    /// The sizes to send in the next round. The first round hopes that the longest will do.
    pub fn sizes(&self) -> impl Iterator<Item = u16> {
        let shorter = PROBE_SIZES.into_iter().filter(|&size| size < self.longest && self.report.sent > 0);
        let untried = |&size: &u16| size > BASE_SIZE && usize::from(size) > self.report.longest_datagram;
        shorter.chain([self.longest]).filter(untried).chain([BASE_SIZE.min(self.longest)])
    }

    pub fn on_round_sent(&mut self, now: Nanos) {
        self.report.sent = self.report.sent.saturating_add(1);
        self.interval = match self.timeout {
            Some(_) => (2 * self.interval).min(MAX_INTERVAL),
            // The last round is followed by time for late answers.
            None if self.report.sent == MEASURING_ROUNDS => MAX_INTERVAL,
            None => MIN_INTERVAL,
        };
        self.due = now + self.interval;
    }

    /// Starts the timeout again.
    pub fn restart_timeout(&mut self, now: Nanos) {
        (self.started, self.paused) = (now, 0);
    }
}
