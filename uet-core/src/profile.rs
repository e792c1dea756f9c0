//! The constants that suit a kind of network, and the sizes that follow from the settings.

use crate::packet::NOMINAL_OVERHEAD;
use crate::{Config, MICROSECOND, MILLISECOND, Nanos};

/// Times and thresholds of acknowledgement and recovery.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// Bytes received that force an ACK.
    pub ack_trigger: u32,
    /// How long an ACK that nobody asked for waits for data to ride with.
    pub ack_delay: Nanos,
    /// The round trip assumed before the first sample.
    pub initial_rtt: Nanos,
    /// Variation in delay that means nothing.
    pub jitter: Nanos,
    /// The least silence after which a packet is resent with no evidence of its loss.
    pub min_timeout: Nanos,
    /// The first pause after a peer says that it has no room.
    pub refusal_pause: Nanos,
    /// A burst lasts about this long at the sender's rate.
    pub burst_time: Nanos,
}

impl Tuning {
    /// For software endpoints: round trips that are mostly batching, and pauses of milliseconds.
    pub const HOST: Tuning = Tuning {
        ack_trigger: 128 << 10,
        ack_delay: 100 * MICROSECOND,
        initial_rtt: 2 * MILLISECOND,
        jitter: 50 * MICROSECOND,
        min_timeout: 50 * MILLISECOND,
        refusal_pause: 500 * MICROSECOND,
        burst_time: 250 * MICROSECOND,
    };
}

/// What packets and messages count for in the window and against credit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub payload: u32,
    overhead: u32,
}

impl Sizes {
    /// A socket buffer pays about this much for even the smallest datagram, so credit does too.
    const LEAST_CHARGE: u32 = 1024;

    pub fn new(config: &Config) -> Self {
        let request_headers = if config.congestion.has_credit() { 16 + 44 } else { 12 + 44 };
        Self { payload: config.payload_size, overhead: request_headers + NOMINAL_OVERHEAD }
    }

    /// The nominal size of a request with this much payload.
    pub fn nominal(self, payload: u32) -> u32 {
        payload + self.overhead
    }

    pub fn full_packet(self) -> u64 {
        self.nominal(self.payload).into()
    }

    /// The credit that a packet of this nominal size costs.
    pub fn charge(self, nominal: u32) -> u64 {
        nominal.max(Self::LEAST_CHARGE).into()
    }

    /// The credit for the last `bytes` of a message. Even none take a packet.
    pub fn message_charge(self, bytes: u32) -> u64 {
        let full = bytes.saturating_sub(1) / self.payload;
        let last = self.charge(self.nominal(bytes - full * self.payload));
        u64::from(full) * self.charge(self.nominal(self.payload)) + last
    }
}
