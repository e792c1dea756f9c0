//! What ranks tell each other at start-up. The names in the JSON stay as they are in every release, so that
//! ranks of different releases can still tell each other that they differ.

use super::frame;
use crate::config::IpVersion;
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use uet_core::link::Address;

/// From each rank to rank 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Hello {
    pub rank: u32,
    pub world_size: u32,
    pub job: Option<String>,
    /// It has not been redirected yet.
    pub may_move: bool,
    /// It has this or `failure`.
    #[serde(rename = "card")]
    pub info: Option<RankInfo>,
    /// Why it cannot take part.
    #[serde(default)]
    pub failure: Option<String>,
    /// Those that it could use.
    #[serde(default)]
    pub ip_versions: Vec<IpVersion>,
}

/// From rank 0 to each rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Reply {
    Roster(Roster),
    Refusal(String),
    /// Connect again, to this address, whose route is one that the other ranks can use.
    #[serde(rename = "ComeBy")]
    Redirect(SocketAddr),
    /// Connect again, with an address of this version.
    UseIpVersion(IpVersion),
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

/// What follows from what all ranks have said. It is the same for each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Terms {
    pub job_id: u32,
    /// The least of all ranks'.
    pub max_datagram: usize,
    pub capacity: usize,
    /// With a key: a digest of all ranks' salts.
    pub salt: Vec<u8>,
}

/// What one rank needs to start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Roster {
    pub terms: Terms,
    /// Some ranks have only their neighbours' addresses, so rank 0 will spread all of them over UET.
    pub is_partial: bool,
    pub addresses: Vec<(u32, Vec<u8>)>,
    /// That of the rank that it is for, which shows that it is no replay.
    pub salt: Option<[u8; 32]>,
    pub proof: Vec<u8>,
}

impl Hello {
    /// That of the address that it has.
    pub fn ip_version(&self) -> Option<IpVersion> {
        Some(IpVersion::of(Address::from_bytes(&self.info.as_ref()?.address)?.listening().ip()))
    }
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
