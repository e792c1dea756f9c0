//! Ultra Ethernet Transport in userspace, with collectives on top.
//!
//! A [`Communicator`] is one rank of a group:
//!
//! ```no_run
//! use uet::{Communicator, ReduceOp};
//!
//! // RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT describe the group.
//! let group = Communicator::from_env()?;
//! let mut gradients = vec![group.rank() as f32; 1 << 20];
//! group.allreduce(&mut gradients, ReduceOp::Sum)?;
//! # Ok::<(), uet::Error>(())
//! ```
//!
//! An [`Endpoint`] sends and receives messages without a group, and reads and writes its peers' memory.
//!
//! Blocking calls borrow their buffers and drive the network themselves. Asynchronous calls own
//! theirs, start at once and work under any executor. Between calls a background thread keeps
//! answering peers, and sleeps when there is nothing to do.

mod communicator;
mod config;
mod endpoint;
mod engine;
mod error;
mod interface;
mod key;
mod launcher;
#[allow(unsafe_code, reason = "the engine reaches its callers' buffers through raw pointers")]
mod lending;
mod links;
mod pending;
mod progress;
mod rendezvous;
mod runtime;
mod status;

pub use communicator::{Collective, Communicator, Reduction};
pub use config::Config;
pub use endpoint::{Endpoint, Region};
pub use error::{Error, ErrorKind, Failed, Result};
pub use half::{bf16, f16};
pub use lending::InFlight;
pub use links::{Backend, Impairment, open_link};
pub use pending::{
    Immediate, Pending, PendingFetch, PendingImmediate, PendingInto, PendingMessage, PendingRecv, Received,
};
pub use rendezvous::Candidate;
#[cfg(fuzzing)]
pub use rendezvous::fuzzing::fuzz_rendezvous;
pub use status::{PathReport, PeerStatus, Status, Waiting};
pub use uet_collective::Element;
pub use uet_core::link::{Address, Dscp};
pub use uet_core::wire::ReturnCode;
pub use uet_core::{
    Access, AtomicOp, Congestion, Counters, DType, Delivery, Envelope, Matching, PathCounters, PeerId,
    ReduceOp, Remote, Target,
};
pub use uet_dpdk::{Settings as DpdkConfig, Subnet};
