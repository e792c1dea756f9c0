//! The address table: from a peer's id to its address, and from a datagram's source to its peer.

use crate::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use uet_core::PeerId;
use uet_core::link::Address;

pub(crate) const MAX_PEERS: usize = 65_536;

/// How a peer came to be in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PeerState {
    /// The program added it, and it stays until the program removes it.
    Added,
    Connecting,
    /// It is watched with keep-alives. A restarted process on the same ports has another incarnation.
    Connected {
        incarnation: u64,
    },
}

impl PeerState {
    /// Whether a probe from this incarnation can be the peer's, and not its predecessor's or successor's.
    pub fn is_compatible_with(self, sender: u64) -> bool {
        match self {
            Self::Connected { incarnation } => incarnation == sender,
            Self::Added | Self::Connecting => true,
        }
    }
}

pub(crate) struct Peer {
    pub address: Address,
    pub state: PeerState,
    /// Keep-alive checks since its last authentic packet.
    pub silent_checks: u32,
    /// Its keys and replay window, under TSS.
    pub security: Option<Box<uet_tss::Source>>,
}

pub(crate) struct AddressTable {
    local: Address,
    pub peers_are_ranks: bool,
    /// No more than the core has room for.
    max_peers: usize,
    peers: FxHashMap<PeerId, Peer>,
    /// By the first source port on each plane. A foreign peer's is 0.
    by_source: BTreeMap<(IpAddr, u16), PeerId>,
    /// Ids count up, so that a removed peer's does not come to mean another.
    next_id: u32,
    /// The source of the latest datagram, since datagrams come in bursts from one peer.
    latest: PeerId,
}

impl AddressTable {
    pub fn new(local: Address, peers_are_ranks: bool, max_peers: usize) -> Self {
        let (peers, by_source) = (FxHashMap::default(), BTreeMap::new());
        Self { local, peers_are_ranks, max_peers, peers, by_source, next_id: 0, latest: PeerId(0) }
    }

    pub fn get(&self, id: PeerId) -> Option<&Peer> {
        self.peers.get(&id)
    }

    pub fn get_mut(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.peers.get_mut(&id)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (PeerId, &mut Peer)> {
        self.peers.iter_mut().map(|(&id, peer)| (id, peer))
    }

    /// Whether `id` has been given out, though its peer may have been removed since.
    pub fn was_issued(&self, id: PeerId) -> bool {
        id.0 < self.next_id || self.peers.contains_key(&id)
    }

    fn is_full(&self) -> bool {
        self.peers.len() >= self.max_peers
    }

    /// Whether an endpoint that connects from `address` can be made a peer, in place of any on its ports.
    pub fn can_admit(&self, address: &Address) -> bool {
        if self.check_reachable(address).is_err() {
            return false;
        }
        match self.overlapping(address) {
            // A foreign peer has all ports, so it is never replaced.
            Some(old) => !self.peers[&old].address.is_foreign(),
            None => !self.is_full(),
        }
    }

    /// Checks that packets can pass between this endpoint and `address`.
    pub fn check_reachable(&self, address: &Address) -> Result<()> {
        let local = self.local;
        if address.listening().is_ipv4() != local.listening().is_ipv4() {
            return Err(Error::invalid(format!(
                "{address} cannot be reached from {local}: use one IP version on both ends"
            )));
        }
        let (theirs, ours) = (address.planes().len(), local.planes().len());
        if theirs != ours {
            return Err(Error::invalid(format!(
                "{address} is on {theirs} planes and this end on {ours}: UET_PLANES must match as many on all"
            )));
        }
        Ok(())
    }

    /// The peer that has exactly this address.
    pub fn find(&self, address: &Address) -> Option<PeerId> {
        self.overlapping(address).filter(|id| self.peers[id].address == *address)
    }

    /// A peer that sends from any of the same ports as `address`.
    pub fn overlapping(&self, address: &Address) -> Option<PeerId> {
        let last_port = match address.entropies() {
            0 => u16::MAX,
            entropies => address.source(entropies - 1).port(),
        };
        for first in first_sources(address) {
            let below = self.by_source.range((first.ip(), 0)..=(first.ip(), last_port)).next_back();
            if let Some((&(_, start), &id)) = below
                && (start >= first.port() || self.peers[&id].address.entropy_of(first).is_some())
            {
                return Some(id);
            }
        }
        None
    }

    /// Adds a peer whose ports no other has, under the next free id or under a chosen one.
    pub fn insert(&mut self, id: Option<PeerId>, address: Address, state: PeerState) -> Result<PeerId> {
        if let Some(other) = self.overlapping(&address) {
            let other = self.peers[&other].address;
            return Err(Error::invalid(format!(
                "the peers at {address} and {other} send from the same ports: give each its own address or ports"
            )));
        }
        if self.is_full() {
            let limit = self.max_peers;
            return Err(Error::invalid(format!("this endpoint has room for {limit} peers: remove some")));
        }
        let id = match id {
            Some(PeerId(u32::MAX)) => {
                return Err(Error::invalid("the highest id stands for any peer: choose another id"));
            }
            Some(id) if self.peers.contains_key(&id) => {
                return Err(Error::invalid(format!("there is a peer {} already: choose another id", id.0)));
            }
            Some(id) => id,
            None => self.next_free_id(),
        };
        self.next_id = self.next_id.max(id.0.saturating_add(1));
        self.by_source.extend(first_sources(&address).map(|first| ((first.ip(), first.port()), id)));
        self.peers.insert(id, Peer { address, state, silent_checks: 0, security: None });
        Ok(id)
    }

    /// `u32::MAX` is never an id, so that bindings can use it for "any peer".
    fn next_free_id(&mut self) -> PeerId {
        while self.next_id == u32::MAX || self.peers.contains_key(&PeerId(self.next_id)) {
            self.next_id = self.next_id.wrapping_add(1);
        }
        PeerId(self.next_id)
    }

    pub fn remove(&mut self, id: PeerId) -> Option<Peer> {
        let peer = self.peers.remove(&id)?;
        for first in first_sources(&peer.address) {
            self.by_source.remove(&(first.ip(), first.port()));
        }
        Some(peer)
    }

    /// Who sends from `source`, and with which entropy value.
    #[inline]
    pub fn identify(&mut self, source: SocketAddr) -> Option<(PeerId, u16, &mut Peer)> {
        if self.peers.get(&self.latest).is_none_or(|peer| peer.address.entropy_of(source).is_none()) {
            self.latest = *self.by_source.range(..=(source.ip(), source.port())).next_back()?.1;
        }
        let peer = self.peers.get_mut(&self.latest)?;
        Some((self.latest, peer.address.entropy_of(source)?, peer))
    }

    pub fn noun(&self) -> &'static str {
        if self.peers_are_ranks { "rank" } else { "peer" }
    }

    /// "rank 3 at 192.0.2.1:4793", or the same with "peer".
    pub fn describe(&self, id: PeerId) -> String {
        let noun = self.noun();
        match self.peers.get(&id) {
            Some(peer) => format!("{noun} {} at {}", id.0, peer.address),
            None => format!("{noun} {}", id.0),
        }
    }

    /// An error about a peer, whose sentence is `message`.
    pub fn error(&self, id: PeerId, kind: ErrorKind, message: impl std::fmt::Display) -> Error {
        Error::new(kind, message).with_peer(id, self.peers_are_ranks)
    }

    /// The error for an id that is not in the table.
    pub fn unknown(&self, id: PeerId) -> Error {
        if self.was_issued(id) {
            let message = format!("peer {} has left or been removed: connect to it or add it again", id.0);
            return self.error(id, ErrorKind::Peer, message);
        }
        Error::invalid(format!("peer {} is unknown: use an id from add_peer", id.0))
    }
}

/// The lowest source port on each plane.
fn first_sources(address: &Address) -> impl Iterator<Item = SocketAddr> {
    let is_foreign = address.is_foreign();
    (0..address.planes().len() as u16).map(move |plane| {
        let source = address.source(plane);
        (source.ip(), if is_foreign { 0 } else { source.port() }).into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(port: u16) -> Address {
        Address::new(([192, 0, 2, 1], port).into(), port + 1, 8)
    }

    fn table() -> AddressTable {
        let mut table = AddressTable::new(block(9000), false, MAX_PEERS);
        for address in [block(100), block(200), Address::foreign([192, 0, 2, 2].into())] {
            table.insert(None, address, PeerState::Added).unwrap();
        }
        table
    }

    #[test]
    fn peers_on_one_address_are_told_apart_by_their_ports() {
        let mut table = table();
        let mut identify =
            |host, port| table.identify(([192, 0, 2, host], port).into()).map(|it| (it.0.0, it.1));
        assert_eq!([identify(1, 203), identify(1, 101), identify(2, 7)], [(1, 2), (0, 0), (2, 7)].map(Some));
        assert_eq!([identify(1, 109), identify(1, 50), identify(3, 101)], [None; 3]);
    }

    #[test]
    fn a_block_overlaps_another_by_any_one_port() {
        let table = table();
        let overlapping = [92, 93, 100, 107, 108].map(|port| table.overlapping(&block(port)).map(|id| id.0));
        assert_eq!(overlapping, [None, Some(0), Some(0), Some(0), None]);
        assert_eq!(table.overlapping(&Address::foreign([192, 0, 2, 1].into())), Some(PeerId(1)));
        assert_eq!([table.find(&block(200)), table.find(&block(201))], [Some(PeerId(1)), None]);
    }

    #[test]
    fn a_removed_peer_frees_its_ports_but_not_its_id() {
        let mut table = table();
        table.remove(PeerId(0)).unwrap();
        assert!(table.identify(block(100).source(0)).is_none());
        assert_eq!(table.insert(None, block(100), PeerState::Added).unwrap(), PeerId(3));
        assert_eq!([0, 4].map(|id| table.unknown(PeerId(id)).kind()), [ErrorKind::Peer, ErrorKind::Invalid]);
    }
}
