//! A driver's settings, derived from what its link can do.

use crate::peers::MAX_PEERS;
use crate::{Error, Result};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;
use uet_core::Fabric;
use uet_core::link::{Dscp, Link};
use uet_tss::Domain;

/// The PDS and SES headers of a send.
pub(crate) const HEADERS: usize = 16 + 44;
/// What the headers of an atomic have beyond those.
pub(crate) const ATOMIC_HEADER: usize = 4;
/// One segmentation-offload send, less room for a piggybacked ACK.
const BURST_BYTES: usize = 65_400;
/// The slowest round trip at which a link of known rate is still kept full.
const ROUND_TRIPS_PER_SECOND: u64 = 5000;
/// A longer queue than this only takes the data out of the cache.
const MAX_QUEUED: u64 = 2 << 20;
/// A PDC has at most 4,096 packets unacknowledged, which are about this much.
const MAX_WINDOW: u64 = 32 << 20;
/// Beyond these a network is not taken for a data centre's, whose links are all about as fast as the hosts' ports.
const MIN_FABRIC_RATE: u64 = 10_000_000_000;
const MAX_FABRIC_ROUND_TRIP: Duration = Duration::from_micros(100);
const MAX_STANDING_CREDIT: usize = 512 << 10;
/// An endpoint cannot know how many peers it will have. A sender has this much until it is told its share.
const ENDPOINT_STANDING_CREDIT: usize = 8 << 10;

/// The settings of a [`Driver`](crate::Driver). Start from one of the functions, and assign to the fields.
#[non_exhaustive]
pub struct Options {
    /// The protocol's settings.
    pub protocol: uet_core::Config,
    /// The code points of the traffic classes.
    pub dscp: Dscp,
    /// The secure domain, if packets are to be encrypted.
    pub domain: Option<Domain>,
    /// Packets that are not encrypted end in a CRC. No header says so, and all peers must be set alike.
    pub has_crc: bool,
    /// Let unknown endpoints [connect](crate::Operation::connect).
    pub accepts_peers: bool,
    /// Take any unknown host that sends a request for a [foreign](uet_core::link::Address::foreign) peer, which
    /// listens on the same port as this end. Nothing proves that the request came from that host.
    pub accepts_foreign_peers: bool,
    /// Peers' ids are their ranks in a job, and errors call them so.
    pub peers_are_ranks: bool,
}

/// The least that any rank's link can do. All ranks of a job must use the same.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GroupLimits {
    /// How many ranks the job has.
    pub ranks: usize,
    /// The least [`Link::max_datagram`].
    pub max_datagram: usize,
    /// The least [`Link::capacity`].
    pub capacity: usize,
}

impl GroupLimits {
    /// The limits of a job of `ranks` ranks.
    pub fn new(ranks: usize, max_datagram: usize, capacity: usize) -> Self {
        Self { ranks, max_datagram, capacity }
    }
}

impl Options {
    /// Exactly these protocol settings, with nothing derived from the link.
    pub fn new(protocol: uet_core::Config) -> Self {
        Self {
            protocol,
            dscp: Dscp::default(),
            domain: None,
            has_crc: true,
            accepts_peers: false,
            accepts_foreign_peers: false,
            peers_are_ranks: false,
        }
    }

    /// For an endpoint that has agreed on nothing with its peers: one of the specification's payload sizes, and
    /// a cautious standing credit. The seed is random.
    pub fn for_endpoint(link: &dyn Link, domain: Option<Domain>) -> Result<Self> {
        let max_datagram = link.max_datagram().saturating_sub(ATOMIC_HEADER);
        let payload = 1 << payload_for(max_datagram, overhead(domain.is_some()))?.ilog2();
        let mut options = Self::derive(link, domain, payload, 2, ENDPOINT_STANDING_CREDIT, link.capacity());
        options.protocol.answers_other_jobs = true;
        Ok(options)
    }

    /// For one rank of a job. The seed is random.
    pub fn for_group(link: &dyn Link, domain: Option<Domain>, limits: GroupLimits) -> Result<Self> {
        let senders = limits.ranks.max(2) - 1;
        let standing_credit = (limits.capacity / 4 / senders).clamp(1, MAX_STANDING_CREDIT);
        let payload = payload_for(limits.max_datagram.min(link.max_datagram()), overhead(domain.is_some()))?;
        let options = Self::derive(link, domain, payload, senders, standing_credit, limits.capacity);
        Ok(Self { peers_are_ranks: true, ..options })
    }

    /// Gives full packets exactly this payload, to foreign peers too. It must be a multiple of 64 that fits the link.
    pub fn set_payload(&mut self, link: &dyn Link, payload: u32) -> Result<()> {
        let overhead = overhead(self.domain.is_some());
        // A rank's has been derived from the least link of its job.
        let fits = match self.peers_are_ranks {
            true => self.protocol.payload_size,
            false => payload_for(link.max_datagram(), overhead + ATOMIC_HEADER)?,
        };
        if payload > fits {
            return Err(Error::invalid(format!(
                "a payload of {payload} bytes does not fit the MTU: raise that, or set UET_PAYLOAD to at most {fits}"
            )));
        }
        (self.protocol.payload_size, self.protocol.foreign_payload_size) = (payload, payload);
        self.protocol.max_burst = burst_for(payload, overhead);
        Ok(())
    }

    fn derive(
        link: &dyn Link,
        domain: Option<Domain>,
        payload: u32,
        senders: usize,
        standing_credit: usize,
        peer_capacity: usize,
    ) -> Self {
        let (overhead, capacity) = (overhead(domain.is_some()), link.capacity());
        let mut protocol = uet_core::Config::default();
        protocol.seed = RandomState::new().hash_one(link.address());
        protocol.max_peers = MAX_PEERS;
        protocol.payload_size = payload;
        protocol.max_burst = burst_for(payload, overhead);
        protocol.entropies = link.address().entropies();
        protocol.sprays_packets = link.nature().sprays_packets;
        let to_fill_link = link.nature().rate.map_or(0, |bits| bits / 8 / ROUND_TRIPS_PER_SECOND);
        protocol.max_queued = MAX_QUEUED.max(to_fill_link).min(peer_capacity as u64).clamp(1, MAX_WINDOW);
        protocol.max_window = MAX_WINDOW;
        protocol.standing_credit = standing_credit as u64;
        let shared_credit = (capacity.min(peer_capacity) / 4).min(MAX_STANDING_CREDIT);
        protocol.shared_credit = shared_credit as u64;
        // Each sender may overshoot its standing credit by a packet.
        let unscheduled = senders * (standing_credit + payload as usize + overhead)
            + shared_credit.saturating_sub(standing_credit);
        protocol.credit_pool = capacity.saturating_sub(unscheduled).max(capacity / 4 + 1).min(1 << 30) as u64;
        protocol.counts_paths = true;
        protocol.random_start = domain.is_some();
        Self { domain, ..Self::new(protocol) }
    }
}

/// Without the key.
impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Options").field("protocol", &self.protocol).finish_non_exhaustive()
    }
}

/// The one choice between the two sets of congestion rules. Those for a known fabric start at the port's speed and pace
/// grants by it, which takes a port that is polled and knows its speed, on a network whose paths are short.
pub(crate) fn fabric_of(link: &dyn Link, round_trip: Duration) -> Option<Fabric> {
    let capabilities = link.nature();
    let (rate, poll_interval) = capabilities.rate.zip(capabilities.poll_interval)?;
    let mut fabric = Fabric::new(rate, crate::nanos(round_trip).max(1));
    (fabric.trims, fabric.poll_interval) = (false, crate::nanos(poll_interval));
    (capabilities.sprays_packets && rate >= MIN_FABRIC_RATE && round_trip <= MAX_FABRIC_ROUND_TRIP)
        .then_some(fabric)
}

/// The bytes that the datagram of a send has beside its payload.
pub(crate) fn overhead(is_encrypted: bool) -> usize {
    HEADERS + if is_encrypted { uet_tss::OVERHEAD } else { uet_core::wire::trailer::LEN }
}

/// The largest payload that fits a datagram of this length.
pub(crate) fn payload_for(datagram: usize, overhead: usize) -> Result<u32> {
    match (datagram.saturating_sub(overhead) / 64 * 64).min(8192) {
        0 => Err(Error::invalid("an interface's MTU is too small for UET: raise it to 576 or more")),
        payload => Ok(payload as u32),
    }
}

/// The packets in one segmentation-offload send. The kernel takes 64 segments, and one is kept for an ACK.
pub(crate) fn burst_for(payload: u32, overhead: usize) -> u16 {
    (BURST_BYTES / (payload as usize + overhead)).min(63) as u16
}
