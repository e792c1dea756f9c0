//! Lending callers' buffers to engines, and getting them back.
//!
//! An engine uses a buffer only under its lock, and only until the request ends or is retired. A request's guard
//! retires it at the latest when the guard is dropped. So a buffer is safe if it outlives the guard, and if its
//! owner leaves it alone until then; the functions here arrange both. In a forked child nothing is retired, and
//! nothing needs to be: no thread there polls the engine.

mod guard;
mod handle;
#[allow(unsafe_code, reason = "it makes the engine's pointers from callers' slices and vectors")]
mod lend;

pub(crate) use guard::block_on;
pub(crate) use handle::{Request, Start, Stripe};
pub(crate) use lend::{Owned, lend_both, lend_mut, lend_ref, no_bytes};
