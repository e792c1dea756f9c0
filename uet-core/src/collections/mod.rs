//! Containers from which any item can be removed in constant time. They keep their memory, so a steady
//! load allocates nothing.

mod index;
mod slab;

pub(crate) use index::{Index, IndexKey, local_hash};
pub(crate) use slab::Slab;

/// An item's number in a [`Slab`]. It is reused once the item is removed.
pub(crate) type Slot = u32;

const NO_SLOT: Slot = Slot::MAX;
