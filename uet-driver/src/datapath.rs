//! Moving packets between the link, the core and memory.

use crate::memory::MemoryTable;
use crate::options::{ATOMIC_HEADER, Options, burst_for, overhead, payload_for};
use crate::peers::{AddressTable, MAX_PEERS, PeerState};
use crate::port::{AnyLink, Port};
use crate::probe::Probe;
use crate::protection::{Opened, Protection};
use crate::{Error, ErrorKind, Result, joining};
use std::net::SocketAddr;
use uet_core::link::Address;
use uet_core::wire::{Headers, Pds, ReturnCode, Ses};
use uet_core::{Arrival, Endpoint, Nanos, OpError, PeerId, Transmit};
use uet_tss::Rejection;

/// A datagram for the control plane.
pub(crate) struct ReceivedProbe {
    pub probe: Probe,
    pub source: SocketAddr,
    /// The length of the datagram.
    pub len: usize,
    /// Its trailer was right.
    pub is_intact: bool,
}

/// What one look at the link found.
pub(crate) struct Batch {
    pub any: bool,
    /// More may be waiting.
    pub more: bool,
}

pub(crate) struct Datapath {
    pub core: Endpoint,
    pub port: Port,
    pub memory: MemoryTable,
    pub peers: AddressTable,
    pub accepts_peers: bool,
    pub accepts_foreign_peers: bool,
    /// The foreign peers that the latest batch has brought.
    pub accepted: Vec<PeerId>,
    burst: Vec<Transmit>,
}

impl Datapath {
    pub fn new(mut link: Box<dyn AnyLink>, options: Options, salt: u64) -> Result<Self> {
        let (wanted, ports) = (options.protocol.entropies, link.address().entropies());
        if wanted > ports && ports > 0 {
            return Err(Error::invalid(format!(
                "the link has {ports} source ports for {wanted} entropy values: lower `entropies`"
            )));
        }
        link.want_trimmed(false);
        let headers_only = link.nature().headers_only;
        let max_peers = options.protocol.max_peers.min(MAX_PEERS);
        Ok(Self {
            core: Endpoint::new(options.protocol).map_err(Error::invalid)?,
            memory: MemoryTable::new(salt, headers_only),
            peers: AddressTable::new(link.address(), options.peers_are_ranks, max_peers),
            port: Port::new(
                link,
                Protection::new(options.domain, options.has_crc, headers_only),
                options.dscp,
            ),
            accepts_peers: options.accepts_peers,
            accepts_foreign_peers: options.accepts_foreign_peers,
            accepted: Vec::new(),
            burst: Vec::new(),
        })
    }

    /// Adds a peer whose ports no other has, under the next free id or under a chosen one.
    pub fn insert_peer(&mut self, id: Option<PeerId>, address: Address, state: PeerState) -> Result<PeerId> {
        let id = self.peers.insert(id, address, state)?;
        if address.is_foreign() {
            let (ours, theirs) = (self.port.address.listening().port(), address.listening().port());
            if ours != theirs {
                tracing::warn!(
                    "{address} will answer to port {theirs}, not to {ours}: set UET_PORT={theirs}"
                );
            }
            self.core.set_foreign(id);
        }
        Ok(id)
    }

    /// Takes a batch of datagrams from the link: packets to the core, and probes to `probes`.
    pub fn receive(&mut self, now: Nanos, probes: &mut Vec<ReceivedProbe>) -> Batch {
        let Self { core, port: Port { link, protection, dscp, native, .. }, memory, peers, .. } = self;
        let is_encrypted = protection.is_encrypted();
        // Ranks hear strangers because that is how NAT is found out. Under TSS, a translated packet is unauthentic.
        let hears_strangers = self.accepts_peers || (peers.peers_are_ranks && !is_encrypted);
        let (mut any, had_missed_packets) = (false, core.has_missed_packets());
        let more = link.receive(&mut |flow, datagram| {
            any = true;
            let (wrapping, trim) = (flow.encapsulation(*native), dscp.trim(flow.tos));
            let mut take_probe = |packet: &[u8], is_intact| {
                let Some(probe) = Probe::parse(packet) else { return false };
                probes.push(ReceivedProbe { probe, source: flow.source, len: datagram.len(), is_intact });
                true
            };
            if self.accepts_foreign_peers
                && peers.identify(flow.source).is_none()
                && let Opened::Whole(packet, _) =
                    protection.open(&mut None, &wrapping, datagram, 0, trim.is_some())
                && may_be_first(packet)
                && let address = Address::new((flow.source.ip(), flow.destination.port()).into(), 0, 0)
                && let Ok(id) = peers
                    .check_reachable(&address)
                    .and_then(|()| peers.insert(None, address, PeerState::Added))
            {
                core.set_foreign(id);
                self.accepted.push(id);
            }
            let Some((id, entropy, peer)) = peers.identify(flow.source) else {
                let is_probe = hears_strangers
                    && protection.may_be_probe(datagram)
                    && match protection.open(&mut None, &wrapping, datagram, 0, trim.is_some()) {
                        Opened::Whole(packet, _) => take_probe(packet, true),
                        Opened::Damaged => take_probe(datagram, false),
                        Opened::Rejected(_) => false,
                    };
                if !is_probe {
                    core.count_foreign();
                }
                return;
            };
            let mut arrival = Arrival::new(id, entropy);
            (arrival.marked, arrival.is_foreign) = (flow.is_marked(), peer.address.is_foreign());
            match protection.open(
                &mut peer.security,
                &wrapping,
                datagram,
                memory.prefetch_address(),
                trim.is_some(),
            ) {
                // A whole packet is data whatever its code point, since networks re-mark.
                Opened::Whole(packet, elided) => {
                    if Probe::is_possible(packet) && take_probe(packet, true) {
                        return;
                    }
                    (peer.silent_checks, arrival.elided) = (0, elided);
                    core.handle_packet(now, arrival, packet, &mut memory.for_core());
                }
                Opened::Rejected(_) if joining::open(&wrapping, datagram).is_some() => {
                    _ = take_probe(datagram, true)
                }
                Opened::Rejected(Rejection::Replayed) => core.count_rejected(true),
                Opened::Rejected(_) => match protection.peek(datagram) {
                    Some(clear) if trim.is_some() => {
                        arrival.trim = trim;
                        core.handle_packet(now, arrival, &clear, &mut memory.for_core());
                    }
                    _ => core.count_rejected(false),
                },
                Opened::Damaged if take_probe(datagram, false) => {}
                Opened::Damaged if trim.is_some() => {
                    arrival.trim = trim;
                    core.handle_packet(now, arrival, datagram, &mut memory.for_core());
                }
                Opened::Damaged => core.count_damaged(),
            }
        });
        if core.has_missed_packets() && !had_missed_packets {
            link.want_trimmed(true);
        }
        Batch { any, more }
    }

    /// Sends one burst of at most `budget` packets. Returns whether there was one.
    pub fn transmit(&mut self, now: Nanos, budget: usize) -> bool {
        if !self.port.make_room() || !self.core.poll_transmit(now, budget, &mut self.burst) {
            return false;
        }
        for packet in self.burst.drain(..) {
            if let Some(peer) = self.peers.get(packet.peer) {
                let payload = packet.payload.map(|span| (span, &self.memory));
                let flow = if peer.address.is_foreign() && packet.is_answer() {
                    self.port.echo_flow(&peer.address, packet.entropy, packet.class)
                } else {
                    self.port.flow(&peer.address, packet.entropy, packet.class)
                };
                self.port.send(flow, &packet.header, payload);
            }
        }
        self.port.flush();
        true
    }

    /// The bytes that the longest datagram has beside its payload. Groups make no atomics.
    fn overhead(&self) -> usize {
        overhead(self.port.protection.is_encrypted())
            + if self.peers.peers_are_ranks { 0 } else { ATOMIC_HEADER }
    }

    /// The longest datagram that the core sends.
    pub fn full_datagram(&self) -> usize {
        self.core.config().payload_size as usize + self.overhead()
    }

    pub fn limit_datagrams(&mut self, datagram: usize) -> Result<()> {
        let payload = payload_for(datagram.min(self.full_datagram()), self.overhead())?;
        self.core.resize_packets(payload, burst_for(payload, self.overhead())).map_err(Error::invalid)
    }

    /// The same for one peer. The length is the peer's word, so one that is too short means the least payload.
    pub fn limit_datagrams_to(&mut self, peer: PeerId, datagram: usize) {
        if datagram < self.full_datagram() {
            let payload = payload_for(datagram, self.overhead()).unwrap_or(64);
            tracing::info!(peer = peer.0, datagram, payload, "the path MTU limits packets to this peer");
            self.core
                .limit_payload(peer, payload)
                .expect("the payload is valid, and the core has room for every peer");
        }
    }

    /// A remark on what the link has refused to send, or TSS to accept, if anything.
    pub fn hint(&self) -> String {
        match (self.port.link.last_error(), self.core.counters().unauthentic) {
            (Some(error), _) => format!(" (a datagram could not be sent: {error})"),
            (None, 0) => String::new(),
            (None, count) => {
                format!(" ({count} packets were not authentic: check that all have the same UET_KEY_FILE)")
            }
        }
    }

    /// The core's error, with the addresses that the core does not know.
    pub fn explain(&self, error: OpError) -> Error {
        let Some(peer) = error.peer() else { return Error::invalid(error) };
        let kind = match error {
            OpError::DoesNotFit { .. } | OpError::Refused(_, ReturnCode::TOO_LONG) => ErrorKind::Mismatch,
            OpError::Abandoned(_)
            | OpError::Refused(_, ReturnCode::CANCELLED | ReturnCode::INITIATOR_ERROR) => ErrorKind::Aborted,
            OpError::Refused(..) => ErrorKind::Invalid,
            _ => ErrorKind::Peer,
        };
        let code = if let OpError::Refused(_, code) = error { Some(code) } else { None };
        let is_foreign = self.peers.get(peer).is_some_and(|peer| peer.address.is_foreign());
        if is_foreign && matches!(error, OpError::PeerSilent(_) | OpError::Undeliverable(_)) {
            let advice = "a foreign peer must also agree with UET_PORT, UET_PAYLOAD and UET_PROTECT";
            return self.error_about(peer, kind, format_args!("{error}; {advice}"));
        }
        self.error_about(peer, kind, error).with_code(code)
    }

    pub fn error_about(&self, peer: PeerId, kind: ErrorKind, what: impl std::fmt::Display) -> Error {
        let (them, us) = (self.peers.describe(peer), self.port.address);
        self.peers.error(peer, kind, format!("{them}, seen from {us}: {what}{}", self.hint()))
    }
}

/// Whether it is a request that needs no earlier packet.
fn may_be_first(packet: &[u8]) -> bool {
    let Ok((Headers { pds, ses: Ses::Request(_), .. }, _)) = Headers::parse(packet) else { return false };
    match pds {
        Pds::Request(request) => request.ids.syn,
        pds => matches!(pds, Pds::Rudi(_) | Pds::Uud),
    }
}
