//! Real endpoints on a virtual clock, joined by a network that misbehaves on request.

#![forbid(unsafe_code)]

pub mod driven;
mod memory;
mod model;
mod network;
mod rng;

pub use memory::CheckedMemory;
pub use model::Model;
pub use network::{Fate, Faults, Host, LATENCY, Network, Packet};
pub use rng::{Rng, Rng as Dice, seeds};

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

/// The same in the `fabric` profile, with a bandwidth-delay product of 20 packets.
pub fn fabric_config(congestion: Congestion) -> Config {
    let mut config = Config::for_fabric(uet_core::Fabric::new(4_000_000_000, 2 * LATENCY));
    (config.congestion, config.payload_size, config.entropies) = (congestion, 1024, 16);
    config
}
