//! The constants that suit a kind of network, and the sizes that follow from the settings.

use crate::packet::NOMINAL_OVERHEAD;
use crate::{Config, MICROSECOND, MILLISECOND, Nanos};

/// What is known of a data-centre fabric. A group finds it out at start-up, or an operator tells all endpoints alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fabric {
    /// Bits per second of a host's link.
    pub link_rate: u64,
    /// The round trip of a full packet over the longest path, with no queue.
    pub base_rtt: Nanos,
    /// Full queues are known to trim. Otherwise the first trimmed packet shows it.
    pub trims: bool,
    /// The bytes of link time that a frame takes beyond its UDP payload.
    pub framing: u32,
    /// The time between a host's polls of its port, which is 0 for hardware.
    pub poll_interval: Nanos,
}

impl Fabric {
    /// A trimming fabric of IPv4 over Ethernet.
    pub fn new(link_rate: u64, base_rtt: Nanos) -> Self {
        Self { link_rate, base_rtt, trims: true, framing: 66, poll_interval: 0 }
    }

    /// The round trip with no queue, between hosts that are busy polling.
    pub(crate) fn rtt(&self) -> Nanos {
        self.base_rtt + 2 * self.poll_interval
    }

    /// The bandwidth-delay product, in bytes.
    pub(crate) fn bdp(&self) -> u64 {
        (self.link_rate as f64 * self.rtt() as f64 / 8e9) as u64
    }
}

/// Times and thresholds of acknowledgement and recovery.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// Bytes received that force an ACK.
    pub ack_trigger: u32,
    /// How long an ACK that nobody asked for waits for data to piggyback on, until the peer's round trip is known.
    pub ack_delay: Nanos,
    /// The round trip assumed before the first sample.
    pub initial_rtt: Nanos,
    /// Variation in delay that means nothing.
    pub jitter: Nanos,
    /// The least time by which a packet must be overtaken, on another path, to count as lost.
    pub reordering: Nanos,
    /// Whether every gap in the PSNs is worth an ACK. It is not where each packet takes its own path.
    pub acks_gaps: bool,
    /// How many times its variation an answer may be late before a probe asks.
    pub probe_margin: u64,
    /// The least silence after which a packet is resent with no evidence of its loss.
    pub min_timeout: Nanos,
    /// The first pause after a peer says that it has no room.
    pub refusal_pause: Nanos,
    /// A burst lasts about this long at the sender's rate.
    pub burst_time: Nanos,
}

impl Tuning {
    /// For software endpoints: round trips that are mostly batching, and pauses of milliseconds.
    pub const GENERAL: Tuning = Tuning {
        ack_trigger: 128 << 10,
        ack_delay: 100 * MICROSECOND,
        initial_rtt: 2 * MILLISECOND,
        jitter: 50 * MICROSECOND,
        reordering: 0,
        acks_gaps: true,
        probe_margin: 4,
        min_timeout: 50 * MILLISECOND,
        refusal_pause: 500 * MICROSECOND,
        burst_time: 250 * MICROSECOND,
    };

    /// A host's ACK delay towards a peer with this round trip. Where hosts share processors, round trips
    /// are slow, and an ACK sent on its own would slow them further.
    pub fn general_ack_delay(rtt: Nanos) -> Nanos {
        (4 * rtt).clamp(Self::GENERAL.ack_delay, MILLISECOND)
    }

    pub fn new(config: &Config) -> Self {
        let Some(fabric) = config.fabric else { return Self::GENERAL };
        let (rtt, is_software) = (fabric.rtt(), fabric.poll_interval > 0);
        let bytes_per_poll = fabric.link_rate as f64 * fabric.poll_interval as f64 / 8e9;
        Self {
            ack_trigger: (4 * config.payload_size)
                .max((bytes_per_poll as u32 / 2).min(Self::GENERAL.ack_trigger)),
            ack_delay: 16 * rtt,
            initial_rtt: if fabric.trims { 2 * rtt } else { 4 * rtt },
            jitter: rtt / 2,
            reordering: rtt * 3 / 2,
            acks_gaps: false,
            probe_margin: 1,
            min_timeout: if is_software { Self::GENERAL.min_timeout } else { 20 * rtt },
            refusal_pause: 4 * rtt,
            burst_time: (rtt / 8).max(fabric.poll_interval),
        }
    }
}

/// What packets and messages count for in the window and against credit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub payload: u32,
    overhead: u32,
    least_charge: u32,
}

impl Sizes {
    /// A socket buffer pays about this much for even the smallest datagram, so a host's credit does too.
    const MIN_CHARGE: u32 = 1024;

    pub fn new(config: &Config) -> Self {
        let request_headers = if config.congestion.has_credit() { 16 + 44 } else { 12 + 44 };
        Self {
            payload: config.payload_size,
            overhead: request_headers + NOMINAL_OVERHEAD,
            least_charge: config.fabric.map_or(Self::MIN_CHARGE, |_| 0),
        }
    }

    /// The same with at most this much payload in a packet.
    pub fn limited(self, payload: u32) -> Self {
        Self { payload: self.payload.min(payload), ..self }
    }

    /// The same with the payload that is set for foreign peers, or else the largest standard one that fits.
    pub fn standard(self, payload: u32) -> Self {
        self.limited(if payload <= self.payload { payload } else { 1 << self.payload.ilog2() })
    }

    /// The nominal size of a request with this much payload.
    pub fn nominal(self, payload: u32) -> u32 {
        payload + self.overhead
    }

    pub fn full_packet(self) -> u64 {
        self.nominal(self.payload).into()
    }

    /// One grant of a receiver that paces them.
    pub fn paced_grant(self) -> u64 {
        8 * self.full_packet() / 256 * 256
    }

    /// The credit that a packet of this nominal size costs.
    pub fn charge(self, nominal: u32) -> u64 {
        nominal.max(self.least_charge).into()
    }

    /// The credit for the last `bytes` of a message. Even none take a packet.
    pub fn message_charge(self, bytes: u32) -> u64 {
        let full = bytes.saturating_sub(1) / self.payload;
        let last = self.charge(self.nominal(bytes - full * self.payload));
        u64::from(full) * self.charge(self.nominal(self.payload)) + last
    }
}
