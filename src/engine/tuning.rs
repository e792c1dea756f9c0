//! Deriving the core's settings from what the links can do.

use super::directory::MAX_PEERS;
use crate::{Config, Error, Result};
use std::hash::{BuildHasher, RandomState};
use uet_core::link::Link;

/// The PDS and SES headers of a send, and what an atomic has beyond them.
const HEADERS: usize = 16 + 44;
const ATOMIC_HEADER: usize = 4;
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
    /// What a packet has beside its payload.
    overhead: usize,
    /// An endpoint's own place in its job. A group has none.
    process: Option<u16>,
}

impl Terms {
    /// For a group, from the least that any of its links can do.
    pub fn agreed(job_id: u32, ranks: usize, max_datagram: usize, capacity: usize, is_sealed: bool) -> Self {
        let overhead = HEADERS + if is_sealed { uet_tss::OVERHEAD } else { uet_core::wire::trailer::LEN };
        let senders = ranks.max(2) - 1;
        let standing_credit = (capacity / 4 / senders).clamp(1, MOST_STANDING_CREDIT);
        let payload = (max_datagram.saturating_sub(overhead) / 64 * 64).min(8192);
        Self { job_id, payload, standing_credit, peer_capacity: capacity, senders, overhead, process: None }
    }

    /// For an endpoint that has agreed on nothing: a payload size of the specification's, and a
    /// standing credit that a few senders can have on a stock kernel.
    pub fn assumed(link: &dyn Link, config: &Config) -> Self {
        let longest = link.max_datagram().saturating_sub(ATOMIC_HEADER);
        let terms = Self::agreed(config.job_id, 3, longest, link.capacity(), config.key_file.is_some());
        Self {
            payload: 1 << terms.payload.max(1).ilog2(),
            standing_credit: 32 << 10,
            process: Some(config.process),
            ..terms
        }
    }

    pub fn payload(&self) -> usize {
        self.payload
    }

    pub fn job_id(&self) -> u32 {
        self.job_id
    }

    pub fn datagram(&self) -> usize {
        self.payload + self.overhead
    }

    pub fn limit(&mut self, datagram: usize, core: &mut uet_core::Endpoint) -> Result<()> {
        self.payload = self.payload.min(datagram.saturating_sub(self.overhead) / 64 * 64);
        core.resize_packets(self.payload as u32, self.burst() as u16).map_err(Error::invalid)
    }

    fn burst(&self) -> usize {
        (BURST_BYTES / (self.payload + self.overhead)).min(63)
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
        let unasked = self.senders * (self.standing_credit + self.payload + self.overhead);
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
        (core.answers_other_jobs, core.process) = (self.process.is_some(), self.process.unwrap_or(0));
        core.random_start = config.key_file.is_some();
        core.peer_timeout = config.peer_timeout.as_nanos() as u64;
        uet_core::Endpoint::new(core).map_err(Error::invalid)
    }
}
