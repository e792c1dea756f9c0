//! Peers' addresses, in both directions.

use crate::{Error, Result};
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use uet_core::PeerId;
use uet_core::link::Address;

pub(super) const MAX_PEERS: usize = 65_536;

#[derive(Default)]
pub(super) struct Directory {
    addresses: Vec<Address>,
    /// By first source port. A foreign peer's is 0.
    by_source: BTreeMap<(IpAddr, u16), PeerId>,
    /// Datagrams come in bursts from one peer.
    last: usize,
}

impl Directory {
    /// Peers are numbered from 0 in the order they are first added.
    pub fn add(&mut self, address: Address) -> Result<PeerId> {
        let last_port = address.source(address.entropies().wrapping_sub(1)).port();
        let firsts = (0..address.planes().len() as u16).map(|plane| address.source(plane));
        for first in firsts.clone() {
            let Some((&start, &peer)) = self.by_source.range(..=(first.ip(), last_port)).next_back() else {
                continue;
            };
            let other = self.addresses[peer.0 as usize];
            if other == address {
                return Ok(peer);
            }
            if other.entropy_of(first).is_some() || address.entropy_of(start.into()).is_some() {
                return Err(Error::invalid(format!(
                    "the peers at {address} and {other} send from the same ports: give each its own address or ports"
                )));
            }
        }
        if self.addresses.len() == MAX_PEERS {
            return Err(Error::invalid(format!("an endpoint has at most {MAX_PEERS} peers")));
        }
        let peer = PeerId(self.addresses.len() as u32);
        self.by_source.extend(firsts.map(|first| ((first.ip(), first.port()), peer)));
        self.addresses.push(address);
        Ok(peer)
    }

    pub fn address(&self, peer: PeerId) -> Option<&Address> {
        self.addresses.get(peer.0 as usize)
    }

    /// Who sends from `source`, and with which entropy value.
    pub fn identify(&mut self, source: SocketAddr) -> Option<(PeerId, u16)> {
        if self.addresses.get(self.last)?.entropy_of(source).is_none() {
            self.last = self.by_source.range(..=(source.ip(), source.port())).next_back()?.1.0 as usize;
        }
        Some((PeerId(self.last as u32), self.addresses[self.last].entropy_of(source)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_on_one_address_are_told_apart_by_their_ports() {
        let block = |port| Address::new(([192, 0, 2, 1], port).into(), port + 1, 8);
        let mut directory = Directory::default();
        let added = [block(100), block(200), Address::foreign([192, 0, 2, 2].into()), block(100)]
            .map(|it| directory.add(it).unwrap().0);
        assert_eq!(added, [0, 1, 2, 0]);
        assert!(
            [block(104), block(96), Address::foreign([192, 0, 2, 1].into())]
                .iter()
                .all(|&it| directory.add(it).is_err())
        );
        let mut identify = |last_byte, port| directory.identify(([192, 0, 2, last_byte], port).into());
        assert_eq!(
            [identify(1, 203), identify(1, 101), identify(2, 7)],
            [(1, 2), (0, 0), (2, 7)].map(|it| Some((PeerId(it.0), it.1)))
        );
        assert_eq!([identify(1, 109), identify(1, 50), identify(3, 101)], [None; 3]);
    }
}
