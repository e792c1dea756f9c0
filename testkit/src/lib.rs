//! Real drivers on a virtual clock, joined by a network that misbehaves on request.
//!
//! A [`Network`] gives each host a [`VirtualLink`], and runs any [`Node`] on it. The usual node is a [`Host`].
//! [`strict`] has a second implementation of the protocol, for a driver to meet as a foreign peer.

#![forbid(unsafe_code)]

mod faults;
mod host;
mod link;
mod model;
mod network;
mod operations;
mod packet;
mod probe;
mod rng;
pub mod strict;

pub use faults::{Fate, FaultCounts, Faults};
pub use host::Host;
pub use link::{VirtualLink, address};
pub use model::Model;
pub use network::{LATENCY, Network, Node};
pub use operations::Op;
pub use packet::Packet;
pub use probe::{ProbeField, ProbeKind};
pub use rng::{Rng, seeds};

use uet_core::{Config, Congestion, Nanos};

/// A millisecond on the virtual clock.
pub const MILLISECOND: Nanos = 1_000_000;
/// A second on the virtual clock.
pub const SECOND: Nanos = 1_000 * MILLISECOND;

/// Every congestion mode.
pub const MODES: [Congestion; 3] = [Congestion::Nscc, Congestion::Rccc, Congestion::Both];

/// Settings with small packets, so that short tests have many.
pub fn config(congestion: Congestion) -> Config {
    let mut config = Config::default();
    (config.congestion, config.payload_size, config.entropies) = (congestion, 1024, 16);
    (config.credit_pool, config.standing_credit) = (128 << 10, 16 << 10);
    config
}

/// The same under the fabric rules, with a bandwidth-delay product of 20 packets.
pub fn fabric_config(congestion: Congestion) -> Config {
    let mut config = Config::for_fabric(uet_core::Fabric::new(4_000_000_000, 2 * LATENCY));
    (config.congestion, config.payload_size, config.entropies) = (congestion, 1024, 16);
    config
}
