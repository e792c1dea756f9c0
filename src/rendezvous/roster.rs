//! What each rank says of itself, and the terms that follow from what all have said.

use super::{Met, failure};
use crate::engine::{Terms, mix};
use crate::{Config, Result};
use serde::{Deserialize, Serialize};
use std::hash::{BuildHasher, RandomState};
use uet_core::link::{Address, Link};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Card {
    address: Vec<u8>,
    max_datagram: usize,
    capacity: usize,
    /// The settings that all ranks must share, as `NAME=value`.
    common: Vec<String>,
    /// Fresh for each attempt, so that packets of an earlier one are foreign.
    nonce: u64,
}

impl Card {
    pub fn new(link: &dyn Link, config: &Config) -> Self {
        Self {
            address: link.address().to_bytes(),
            max_datagram: link.max_datagram(),
            capacity: link.capacity(),
            common: vec![
                format!("UET_CC={}", format!("{:?}", config.congestion).to_lowercase()),
                format!("UET_ENGINES={}", config.engines),
                format!("UET_DPDK_ENCAP={}", if link.nature().native { "ip" } else { "udp" }),
            ],
            nonce: RandomState::new().hash_one(link.address()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Roster {
    job_id: u32,
    addresses: Vec<Vec<u8>>,
    /// The least of all ranks'.
    max_datagram: usize,
    capacity: usize,
}

impl Roster {
    /// From every rank's card, in order. `is_speaker`: this rank warns on behalf of all.
    pub fn draw_up(cards: &[&Card], is_speaker: bool) -> Result<Self> {
        let ip_of = |rank: usize| {
            let address = Address::from_bytes(&cards[rank].address);
            address
                .map(|it| it.listening().ip())
                .ok_or_else(|| failure(format!("rank {rank} gave no valid address")))
        };
        for (rank, card) in cards.iter().enumerate() {
            let (ip, first) = (ip_of(rank)?, ip_of(0)?);
            if (ip.is_loopback(), ip.is_ipv4()) != (first.is_loopback(), first.is_ipv4()) {
                return Err(failure(format!(
                    "rank {rank} is on {ip} and rank 0 on {first}, which cannot talk: set UET_IFNAME to a network that both are on"
                )));
            }
            if let Some((theirs, ours)) = card.common.iter().zip(&cards[0].common).find(|(a, b)| a != b) {
                return Err(failure(format!(
                    "rank {rank} has {theirs} but rank 0 has {ours}: give all ranks the same"
                )));
            }
        }
        let least =
            |field: fn(&Card) -> usize| cards.iter().map(|card| field(card)).fold(1 << 30, usize::min);
        let (max_datagram, capacity) = (least(|card| card.max_datagram), least(|card| card.capacity));
        if is_speaker && cards.iter().any(|card| card.max_datagram != max_datagram) {
            tracing::warn!(
                "the ranks' MTUs differ: all will send at most {max_datagram} bytes of UDP payload"
            );
        }
        let job_id = (cards.iter().fold(0, |digest, card| mix(digest, card.nonce)) >> 40) as u32;
        Ok(Self {
            job_id,
            addresses: cards.iter().map(|card| card.address.clone()).collect(),
            max_datagram,
            capacity,
        })
    }

    pub fn accept(self, link: Box<dyn Link>, rank: u32, size: u32) -> Result<Met> {
        let addresses: Option<Vec<_>> =
            self.addresses.iter().map(|bytes| Address::from_bytes(bytes)).collect();
        let addresses =
            addresses.filter(|all| all.len() == size as usize && all[rank as usize] == link.address());
        let addresses = addresses.ok_or_else(|| {
            failure("rank 0 sent a list of addresses that is not this group's: check MASTER_PORT")
        })?;
        let terms = Terms::agreed(
            self.job_id,
            size as usize,
            self.max_datagram.min(link.max_datagram()),
            self.capacity,
        );
        Ok(Met { rank, link, addresses, terms })
    }
}
