//! Moving packets between the core, the link and memory.

use super::directory::Directory;
use super::probe::Probe;
use super::protection::{Opened, Protection};
use super::regions::Regions;
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use uet_core::link::{Address, Dscp, Flow, Link};
use uet_core::{Arrival, Class, Endpoint, Nanos, PeerId, Transmit};

use uet_tss::{Domain, Rejection};

/// Bursts sent before the link is read again, so that neither direction starves the other.
const BURSTS_PER_TURN: usize = 4;
const PACKETS_PER_BURST: usize = 64;
/// Timers wait for the link to be drained, but no longer than this, or a flood would stop them.
const TURNS_WITHOUT_TIMERS: u32 = 256;
/// How soon to try again when the link has no room.
const BACK_PRESSURE: Duration = Duration::from_micros(50);

pub(super) struct Datapath {
    pub core: Endpoint,
    pub link: Box<dyn Link>,
    pub memory: Regions,
    pub protection: Protection,
    pub peers: Directory,
    /// Probes that have come, each with its source and whether its trailer was right.
    pub probes: Vec<(SocketAddr, bool, Probe)>,
    /// The time of the latest [`Datapath::tick`].
    pub now: Nanos,
    epoch: Instant,
    address: Address,
    dscp: Dscp,
    native: bool,
    burst: Vec<Transmit>,
    blocked: bool,
    undrained_turns: u32,
}

impl Datapath {
    pub fn new(core: Endpoint, link: Box<dyn Link>, dscp: Dscp, domain: Option<Domain>) -> Self {
        let (memory, peers, burst) = <_>::default();
        let (address, epoch) = (link.address(), Instant::now());
        Self {
            native: link.nature().native,
            protection: Protection::new(domain),
            core,
            link,
            memory,
            peers,
            probes: Vec::new(),
            now: 0,
            epoch,
            address,
            dscp,
            burst,
            blocked: false,
            undrained_turns: 0,
        }
    }

    pub fn tick(&mut self) -> Nanos {
        self.now = self.epoch.elapsed().as_nanos() as Nanos;
        self.now
    }

    /// Takes a batch of packets, then the timers. Returns whether there was anything.
    pub fn receive(&mut self) -> bool {
        let (mut any, now) = (false, self.tick());
        let more = self.link.receive(&mut |flow, bytes| {
            any = true;
            let (wrapping, sender) = (flow.encapsulation(self.native), self.peers.identify(flow.source));
            let is_sealed = self.protection.domain().is_some();
            // Whoever it seems to come from, since that is how NAT is found out.
            if !is_sealed && let Some(probe) = Probe::parse(bytes) {
                return self.probes.push((flow.source, wrapping.open(bytes).is_some(), probe));
            }
            let Some((peer, entropy)) = sender else { return self.core.count_foreign() };
            let mut arrival = Arrival::new(peer, entropy);
            arrival.marked = flow.is_marked();
            let (core, memory) = (&mut self.core, &mut self.memory);
            // One that is whole is data whatever its code point, since networks re-mark.
            match (
                self.protection.open(peer, &wrapping, bytes, memory.likely_target()),
                self.dscp.trim(flow.tos),
            ) {
                (Opened::Whole(packet), _) => match is_sealed.then(|| Probe::parse(packet)).flatten() {
                    Some(probe) => self.probes.push((flow.source, true, probe)),
                    None => core.handle_packet(now, arrival, packet, memory),
                },
                (Opened::Rejected(Rejection::Replayed), _) => core.count_rejected(true),
                (Opened::Rejected(_), Some(_)) if Domain::peek(bytes).is_none() => core.count_rejected(false),
                (_, trim @ Some(_)) => {
                    let clear = Domain::peek(bytes);
                    arrival.trim = trim;
                    core.handle_packet(now, arrival, clear.as_ref().map_or(bytes, |it| it), memory);
                }
                (Opened::Rejected(_), None) => core.count_rejected(false),
                (Opened::Damaged, None) => core.count_damaged(),
            }
        });
        self.undrained_turns = if more { (self.undrained_turns + 1) % TURNS_WITHOUT_TIMERS } else { 0 };
        if self.undrained_turns == 0 && self.core.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.core.handle_timeout(now, &mut self.memory);
        }
        any || more
    }

    /// Sends a few bursts. Returns whether there were any.
    pub fn transmit(&mut self) -> bool {
        self.blocked = self.blocked && !self.link.flush();
        let mut bursts = 0;
        while !self.blocked && bursts < BURSTS_PER_TURN {
            let now = self.tick();
            if !self.core.poll_transmit(now, PACKETS_PER_BURST, &mut self.burst) {
                break;
            }
            for packet in self.burst.drain(..) {
                let Some(peer) = self.peers.address(packet.peer) else { continue };
                let flow = Flow {
                    source: self.address.source(packet.entropy),
                    destination: peer.destination(packet.entropy),
                    tos: self.dscp.tos(packet.class),
                };
                let payload = packet.payload.map_or(&[][..], |span| self.memory.read(span));
                self.link.send(
                    &flow,
                    packet.header.len() + payload.len() + self.protection.overhead(),
                    &mut |datagram| {
                        self.protection.wrap(
                            &flow.encapsulation(self.native),
                            datagram,
                            &packet.header,
                            payload,
                        );
                    },
                );
            }
            self.blocked = !self.link.flush();
            bursts += 1;
        }
        bursts > 0
    }

    /// It is dropped if the link has no room.
    pub fn send_probe(&mut self, to: PeerId, entropy: u16, probe: Probe) {
        let Some(peer) = self.peers.address(to).filter(|_| !self.blocked) else { return };
        let flow = Flow {
            source: self.address.source(entropy),
            destination: peer.destination(entropy),
            tos: self.dscp.tos(Class::Data),
        };
        let (mut packet, overhead) = (probe.encode(), self.protection.overhead());
        if !probe.is_answer {
            packet.resize(packet.len().max(usize::from(probe.size).saturating_sub(overhead)), 0);
        }
        self.link.send(&flow, packet.len() + overhead, &mut |datagram| {
            self.protection.wrap(&flow.encapsulation(self.native), datagram, &packet, &[]);
        });
        self.blocked = !self.link.flush();
    }

    /// A remark on what the link has refused to send, or TSS to accept, if anything.
    pub fn refusal(&self) -> String {
        match (self.link.last_error(), self.core.counters().unauthentic) {
            (Some(error), _) => format!(" (a datagram could not be sent: {error})"),
            (None, 0) => String::new(),
            (None, count) => {
                format!(" ({count} packets were not authentic: check that all have the same UET_KEY_FILE)")
            }
        }
    }

    /// How long until the core's next deadline or `other`, whichever is first.
    pub fn time_to_deadline(&mut self, other: Option<Nanos>) -> Option<Duration> {
        let deadline = self.core.next_deadline().into_iter().chain(other).min();
        let time = deadline.map(|deadline| Duration::from_nanos(deadline.saturating_sub(self.tick())));
        time.into_iter().chain(self.blocked.then_some(BACK_PRESSURE)).min()
    }
}
