//! The network that runs real drivers.

mod faults;
mod host;
mod link;
mod network;
mod operations;
mod packet;
mod probe;

pub use faults::{Fate, FaultCounts, Faults};
pub use host::Host;
pub use link::{VirtualLink, address};
pub use network::{LATENCY, Network, Node};
pub use operations::Op;
pub use packet::Packet;
pub use probe::{ProbeField, ProbeKind};
