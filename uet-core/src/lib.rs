//! Ultra Ethernet Transport as a state machine: no I/O, threads, locks, clock or `unsafe`.
//!
//! A driver owns an [`Endpoint`] and repeats four steps, in any order:
//!
//! 1. hand it what arrived ([`Endpoint::handle_packet`] if the driver has checked the trailer or TSS itself,
//!    as real drivers do while they copy; otherwise [`Endpoint::handle_datagram`]);
//! 2. tell it the time once [`Endpoint::next_deadline`] has passed ([`Endpoint::handle_timeout`]);
//! 3. send what it wants sent ([`Endpoint::poll_transmit`]);
//! 4. collect finished operations ([`Endpoint::poll_completion`]).
//!
//! The endpoint names memory with [`Span`]s and never holds it. `examples/sans_io.rs` in the
//! repository drives two endpoints by hand.
//!
//! Inside, a packet goes from [`wire`] (headers) through `peer` to the packet delivery sublayer
//! (`receiver` and `sender`, built of the parts in `pds`, `congestion` and `paths`), then to the
//! semantic sublayer (`ses`), and from there into [`Memory`].
//!
//! `tracing` events tell of PDCs and failed peers at the debug level, and of losses and windows at the
//! trace level.

#![forbid(unsafe_code)]

mod address;
mod collections;
mod config;
mod congestion;
mod context;
mod counters;
mod endpoint;
pub mod link;
mod liveness;
mod memory;
mod op;
mod packet;
mod paths;
mod pds;
mod peer;
mod peer_table;
pub mod policy;
mod profile;
mod receiver;
mod remote;
mod rudi;
mod sender;
mod ses;
mod timers;
mod uud;
pub mod wire;

pub use config::{Config, ConfigError, Congestion, Spraying};
pub use counters::{Counters, PathCounters, PeerReport};
pub use endpoint::Endpoint;
pub use memory::{DType, Memory, Placement, ReduceOp, RegionId, Span};
pub use op::{Completion, Envelope, Matching, Message, OpError, OpId, PeerId};
pub use packet::{Arrival, Class, Transmit, Trim};
pub use profile::Fabric;
pub use remote::{Access, AtomicOp, Delivery, Remote, Target};

/// A time on the driver's clock, or a length of time, in nanoseconds.
pub type Nanos = u64;

const MICROSECOND: Nanos = 1_000;
const MILLISECOND: Nanos = 1_000_000;
const SECOND: Nanos = 1_000_000_000;

/// The deadline of a timer that is not set. Real ones are far below it.
const NEVER: Nanos = Nanos::MAX;

/// Most peers never have two of anything at once, and a queue's first growth would be to four.
fn push_sparingly<T>(queue: &mut std::collections::VecDeque<T>, item: T) {
    queue.reserve_exact(usize::from(queue.capacity() == 0));
    queue.push_back(item);
}
