//! What each rank says of itself, and the terms that follow from what all have said.

use super::{Met, failure, frame};
use crate::engine::{Terms, mix};
use crate::{Config, Result, key};
use serde::{Deserialize, Serialize};
use std::hash::{BuildHasher, RandomState};
use uet_core::link::{Address, Link};

use uet_tss::{Domain, Identity, Secret};

const CARD: &str = "card";
const ROSTER: &str = "roster";
const SAME_KEY: &str = "copy one UET_KEY_FILE to every host";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Card {
    address: Vec<u8>,
    max_datagram: usize,
    capacity: usize,
    /// The settings that all ranks must share, as `NAME=value`.
    common: Vec<String>,
    /// Fresh for each attempt, so that packets of an earlier one are foreign.
    nonce: u64,
    /// With a key: this rank's share of the group's own, and that it has the key.
    salt: Option<[u8; 32]>,
    proof: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Roster {
    job_id: u32,
    addresses: Vec<Vec<u8>>,
    /// The least of all ranks'.
    max_datagram: usize,
    capacity: usize,
    salts: Vec<[u8; 32]>,
    proof: Vec<u8>,
}

impl Card {
    fn signed(&self) -> Vec<u8> {
        frame::encode(&Self { proof: Vec::new(), ..self.clone() })
    }
}

impl Roster {
    fn signed(&self) -> Vec<u8> {
        frame::encode(&Self { proof: Vec::new(), ..self.clone() })
    }
}

/// A rank with its link open, before it knows the others.
pub(super) struct Applicant {
    pub link: Box<dyn Link>,
    pub card: Card,
    secret: Option<Secret>,
}

impl Applicant {
    pub fn new(link: Box<dyn Link>, secret: Option<Secret>, config: &Config) -> Result<Self> {
        let mut card = Card {
            address: link.address().to_bytes(),
            max_datagram: link.max_datagram(),
            capacity: link.capacity(),
            common: vec![
                format!("UET_CC={}", format!("{:?}", config.congestion).to_lowercase()),
                format!("UET_ENGINES={}", config.engines),
                format!("UET_DPDK_ENCAP={}", if link.nature().native { "ip" } else { "udp" }),
                format!("UET_KEY_FILE {}", if secret.is_some() { "set" } else { "unset" }),
            ],
            nonce: RandomState::new().hash_one(link.address()),
            salt: secret.as_ref().map(|_| key::random()).transpose()?,
            proof: Vec::new(),
        };
        card.proof = secret.as_ref().map(|secret| secret.prove(CARD, &card.signed())).unwrap_or_default();
        Ok(Self { link, card, secret })
    }

    /// From every rank's card, in order. `is_speaker`: this rank warns on behalf of all.
    pub fn draw_up(&self, cards: &[&Card], is_speaker: bool) -> Result<Roster> {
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
        let is_stranger = |card: &&Card| {
            self.secret.as_ref().is_some_and(|it| !it.verify(CARD, &card.signed(), &card.proof))
        };
        if let Some(rank) = cards.iter().position(is_stranger) {
            let us = cards.iter().position(|card| **card == self.card).unwrap_or(0);
            return Err(failure(format!("rank {rank} has a different key than rank {us}: {SAME_KEY}")));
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
        let mut roster = Roster {
            job_id,
            addresses: cards.iter().map(|card| card.address.clone()).collect(),
            max_datagram,
            capacity,
            salts: cards.iter().filter_map(|card| card.salt).collect(),
            proof: Vec::new(),
        };
        roster.proof =
            self.secret.as_ref().map(|secret| secret.prove(ROSTER, &roster.signed())).unwrap_or_default();
        Ok(roster)
    }

    /// Checks rank 0's roster, and takes this rank's place in it.
    pub fn accept(self, roster: Roster, rank: u32, size: u32) -> Result<Met> {
        let Self { link, card, secret } = self;
        let addresses: Option<Vec<_>> =
            roster.addresses.iter().map(|bytes| Address::from_bytes(bytes)).collect();
        let addresses =
            addresses.filter(|all| all.len() == size as usize && all[rank as usize] == link.address());
        let addresses = addresses.ok_or_else(|| {
            failure("rank 0 sent a list of addresses that is not this group's: check MASTER_PORT")
        })?;
        // Our own salt makes the key new, whoever has replayed what.
        let is_fresh = roster.salts.get(rank as usize) == card.salt.as_ref();
        if secret
            .as_ref()
            .is_some_and(|secret| !(is_fresh && secret.verify(ROSTER, &roster.signed(), &roster.proof)))
        {
            return Err(failure(format!("rank 0 does not have the key of rank {rank}: {SAME_KEY}")));
        }
        let domain = secret.map(|secret| {
            Domain::new(secret.domain_key(roster.salts.as_flattened()), Identity::of_rank(rank))
        });
        let longest = roster.max_datagram.min(link.max_datagram());
        let terms = Terms::agreed(roster.job_id, size as usize, longest, roster.capacity, domain.is_some());
        Ok(Met { rank, link, addresses, terms, domain })
    }
}
