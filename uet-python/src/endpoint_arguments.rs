//! The arguments of an endpoint's calls, from Python's types to the library's.

use crate::errors::invalid;
use pyo3::prelude::*;
use uet::{Address, AtomicOp, Matching, Operation, PeerId, Remote, Target};

/// Which messages a receive takes: the peer, the tag, and the bits of the tag to ignore.
pub type Filter = (Option<u32>, Option<u64>, u64);
/// A place in a peer's memory: the peer, the region's key, and the offset.
pub type Location = (u32, u64, u64);

pub fn parse_address(bytes: &[u8]) -> PyResult<Address> {
    Address::from_bytes(bytes)
        .ok_or_else(|| invalid("these bytes are not an address: pass an endpoint's `address`"))
}

pub fn matching((peer, tag, ignored): Filter) -> Matching {
    let matching = match tag {
        Some(tag) => Matching::tag(tag).ignoring(ignored),
        None => Matching::untagged(),
    };
    match peer {
        Some(peer) => matching.from(PeerId(peer)),
        None => matching,
    }
}

pub fn remote((peer, key, offset): Location) -> Remote {
    Target::new(PeerId(peer)).at(key, offset)
}

pub fn with_data(operation: Operation, data: Option<u64>) -> Operation {
    match data {
        Some(data) => operation.data(data),
        None => operation,
    }
}

pub fn atomic_op(name: &str) -> PyResult<AtomicOp> {
    Ok(match name {
        "sum" => AtomicOp::Sum,
        "difference" => AtomicOp::Difference,
        "product" => AtomicOp::Product,
        "min" => AtomicOp::Min,
        "max" => AtomicOp::Max,
        "and" => AtomicOp::BitAnd,
        "or" => AtomicOp::BitOr,
        "xor" => AtomicOp::BitXor,
        "read" => AtomicOp::Read,
        "write" => AtomicOp::Write,
        _ => {
            return Err(invalid(format!(
                "op={name:?}: use sum, difference, product, min, max, and, or, xor, read or write"
            )));
        }
    })
}
