//! Deriving the core's settings from what the links can do.

use super::directory::MAX_PEERS;
use crate::{Config, Error, Result};
use std::hash::{BuildHasher, RandomState};
use uet_core::link::Link;

/// The PDS and SES headers of a request, and the trailer.
const OVERHEAD: usize = 16 + 44 + 4;
/// One segmentation-offload send, less room for an ACK to ride.
const BURST_BYTES: usize = 65_400;
/// The slowest round trip at which a link of known rate is still kept full.
const ROUND_TRIPS_PER_SECOND: u64 = 5000;
const MOST_STANDING_CREDIT: usize = 512 << 10;

/// What both ends of a conversation must have in common.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    job_id: u32,
    payload: usize,
    standing_credit: usize,
    /// What the peers' sockets can hold.
    peer_capacity: usize,
    senders: usize,
}

impl Terms {
    /// For a group, from the least that any of its links can do.
    pub fn agreed(job_id: u32, ranks: usize, max_datagram: usize, capacity: usize) -> Self {
        let senders = ranks.max(2) - 1;
        let standing_credit = (capacity / 4 / senders).clamp(1, MOST_STANDING_CREDIT);
        let payload = (max_datagram.saturating_sub(OVERHEAD) / 64 * 64).min(8192);
        Self { job_id, payload, standing_credit, peer_capacity: capacity, senders }
    }

    /// For an endpoint that has agreed on nothing: a payload size of the specification's, and a
    /// standing credit that a few senders can have on a stock kernel.
    pub fn assumed(link: &dyn Link) -> Self {
        let terms = Self::agreed(1, 3, link.max_datagram(), link.capacity());
        Self { payload: 1 << terms.payload.max(1).ilog2(), standing_credit: 32 << 10, ..terms }
    }

    pub fn payload(&self) -> usize {
        self.payload
    }

    pub fn job_id(&self) -> u32 {
        self.job_id
    }

    pub fn datagram(&self) -> usize {
        self.payload + OVERHEAD
    }

    pub fn limit(&mut self, datagram: usize, core: &mut uet_core::Endpoint) -> Result<()> {
        self.payload = self.payload.min(datagram.saturating_sub(OVERHEAD) / 64 * 64);
        core.resize_packets(self.payload as u32, self.burst() as u16).map_err(Error::invalid)
    }

    fn burst(&self) -> usize {
        (BURST_BYTES / (self.payload + OVERHEAD)).min(63)
    }

    pub fn place(&self, rank: u32, size: u32) -> uet_collective::Group {
        let (mut place, burst) =
            (uet_collective::Group::new(rank, size), (self.burst() * self.payload) as u64);
        // Whole bursts, and few enough to stay in the cache.
        (place.chunk, place.small) = (place.chunk / burst * burst, place.small.min(self.small_message()));
        place
    }

    /// A message up to this size leaves at once, on standing credit.
    pub fn small_message(&self) -> u64 {
        (self.standing_credit / 2).max(self.payload) as u64
    }

    pub fn endpoint(&self, config: &Config, link: &dyn Link) -> Result<uet_core::Endpoint> {
        if self.payload < 64 {
            return Err(Error::invalid("an interface's MTU is too small for UET: raise it to 576 or more"));
        }
        // Each sender may overshoot its credit by a packet.
        let unasked = self.senders * (self.standing_credit + self.payload + OVERHEAD);
        let mut core = uet_core::Config::default();
        core.seed = RandomState::new().hash_one(link.address());
        (core.job_id, core.initiator, core.max_peers) = (self.job_id, config.rank.unwrap_or(0), MAX_PEERS);
        (core.payload_size, core.max_burst) = (self.payload as u32, self.burst() as u16);
        (core.entropies, core.congestion) = (link.address().entropies(), config.congestion);
        core.sprays_packets = link.nature().sprays_packets;
        let to_fill_link = link.nature().rate.map_or(0, |bits| bits / 8 / ROUND_TRIPS_PER_SECOND);
        core.max_window = core.max_window.max(to_fill_link).min(self.peer_capacity as u64).max(1);
        core.standing_credit = self.standing_credit as u64;
        core.credit_pool =
            link.capacity().saturating_sub(unasked).clamp(link.capacity() / 4 + 1, 1 << 30) as u64;
        core.counts_paths = true;
        core.peer_timeout = config.peer_timeout.as_nanos() as u64;
        uet_core::Endpoint::new(core).map_err(Error::invalid)
    }
}
