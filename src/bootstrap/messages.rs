//! What ranks tell each other at start-up. The names in the JSON stay as they are in every release, so that
//! ranks of different releases can still tell each other that they differ.

use super::frame;
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;

/// From each rank to rank 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Hello {
    pub rank: u32,
    pub world_size: u32,
    pub job: Option<String>,
    /// Its address is merely that of its route to rank 0.
    pub may_move: bool,
    #[serde(rename = "card")]
    pub info: RankInfo,
}

/// From rank 0 to each rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Reply {
    Roster(Roster),
    Refusal(String),
    /// Connect again, to this address, whose route is one that the other ranks can use.
    #[serde(rename = "ComeBy")]
    Redirect(SocketAddr),
}

/// What a rank says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct RankInfo {
    pub address: Vec<u8>,
    pub max_datagram: usize,
    pub capacity: usize,
    /// The settings that all ranks must share, as `NAME=value`.
    pub common: Vec<String>,
    /// Fresh for each attempt, so that packets of an earlier one are foreign.
    pub nonce: u64,
    /// With a key: this rank's share of the group's own, and that it has the key.
    pub salt: Option<[u8; 32]>,
    pub proof: Vec<u8>,
}

/// What follows from what all ranks have said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Roster {
    pub job_id: u32,
    pub addresses: Vec<Vec<u8>>,
    /// The least of all ranks'.
    pub max_datagram: usize,
    pub capacity: usize,
    pub salts: Vec<[u8; 32]>,
    pub proof: Vec<u8>,
}

impl RankInfo {
    /// The bytes that its proof covers.
    pub fn signed(&self) -> Vec<u8> {
        frame::encode(&Self { proof: Vec::new(), ..self.clone() })
    }
}

impl Roster {
    /// The bytes that its proof covers.
    pub fn signed(&self) -> Vec<u8> {
        frame::encode(&Self { proof: Vec::new(), ..self.clone() })
    }
}
