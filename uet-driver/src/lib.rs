//! A UET endpoint for runtimes to embed. A [`Driver`] joins the protocol to a [`Link`](uet_core::link::Link),
//! to memory and to peers' addresses. It has no thread, lock or clock: its owner calls it, and says what time it is.
//!
//! ```
//! use std::time::Instant;
//! use uet_core::Matching;
//! use uet_driver::{Driver, Operation, Options};
//! use uet_udp::UdpLink;
//!
//! let epoch = Instant::now();
//! let now = || epoch.elapsed().as_nanos() as u64;
//! let link = UdpLink::bind([127, 0, 0, 1].into(), &Default::default())?;
//! let options = Options::for_endpoint(&link, None)?;
//! let mut driver = Driver::new(link, options)?;
//! let itself = driver.add_peer(driver.address())?;
//!
//! let buffer = driver.memory_mut().register_vec(vec![0; 5]);
//! driver.post(now(), Operation::recv(Matching::tag(7), buffer), 1)?;
//! driver.post(now(), Operation::send(itself, Some(7), b"hello"), 2)?;
//! let mut ended = 0;
//! while ended < 2 {
//!     driver.progress(now());
//!     while let Some(completion) = driver.poll_completion() {
//!         completion.into_result()?;
//!         ended += 1;
//!     }
//! }
//! assert_eq!(driver.deregister(now(), buffer.region)?, b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `docs/embedding.md` in the repository is the guide.

mod completion;
mod control;
mod datapath;
mod driver;
mod error;
mod joining;
mod memory;
mod operation;
mod options;
mod peers;
mod port;
mod posted;
mod posting;
mod probe;
mod protection;
mod queue;
mod users;

pub use completion::{Completion, CompletionKind, PathReport};
pub use driver::Driver;
pub use error::{Error, ErrorKind, Result};
pub use joining::answer_join_queries;
pub use memory::{MemoryTable, ReduceFn, UserBuffer, copy_bytes};
pub use operation::{Buffer, MAX_PIECES, Operation, ProbePlan};
pub use options::{GroupLimits, Options};
pub use posted::{OperationId, Unfinished};

/// A length of time on the driver's clock. The longest is short enough that sums cannot overflow.
fn nanos(time: std::time::Duration) -> uet_core::Nanos {
    time.as_nanos().min(1 << 62) as uet_core::Nanos
}

/// The key that a handle stands for. `KeyData::from_ffi` ignores one bit, which would give each key two handles.
#[inline]
fn slot_key(bits: u64) -> slotmap::DefaultKey {
    let key = slotmap::KeyData::from_ffi(bits);
    if key.as_ffi() == bits { key.into() } else { slotmap::Key::null() }
}
