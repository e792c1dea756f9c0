//! Integer handles. The top byte of one says what sort of thing it names, so that no sort passes for another.

use crate::status::{Result, invalid};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use uet::PeerId;

/// Sends and receives messages, and reads and writes its peers' memory. Any thread may use it at any time.
pub type uet_endpoint = u64;
/// Another endpoint, as one endpoint knows it.
pub type uet_peer = u64;
/// Memory that is registered with an endpoint.
pub type uet_region = u64;
/// A message that uet_claim has set aside.
pub type uet_claim_id = u64;
/// A posted operation, for cancelling it.
pub type uet_operation_id = u64;

const SORT_SHIFT: u32 = 56;
/// The low bits of an endpoint's handle are its place in the table of endpoints.
pub(crate) const SLOT_BITS: u32 = 12;

#[derive(Clone, Copy)]
enum Sort {
    Endpoint = 0xE1,
    Peer,
    Region,
    Claim,
}

fn handle(sort: Sort, number: u64) -> u64 {
    (sort as u64) << SORT_SHIFT | number & ((1 << SORT_SHIFT) - 1)
}

/// One count serves all endpoints, so a handle is not reused and means nothing to another endpoint.
fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

pub fn new_endpoint(slot: usize) -> uet_endpoint {
    static OPENED: AtomicU64 = AtomicU64::new(0);
    handle(Sort::Endpoint, OPENED.fetch_add(1, Relaxed) << SLOT_BITS | slot as u64)
}

pub fn slot_of(endpoint: uet_endpoint) -> usize {
    (endpoint % (1 << SLOT_BITS)) as usize
}

pub fn new_region() -> uet_region {
    handle(Sort::Region, next_number())
}

pub fn new_claim() -> uet_claim_id {
    handle(Sort::Claim, next_number())
}

/// Every endpoint numbers its peers from 0, so the handle also has 24 bits of the endpoint's own number.
pub fn peer(endpoint: uet_endpoint, id: PeerId) -> uet_peer {
    handle(Sort::Peer, (endpoint >> SLOT_BITS) << 32 | u64::from(id.0))
}

/// The reverse of [`peer`]. Whether the peer is still there is for the driver to say.
pub fn peer_id(endpoint: uet_endpoint, handle: uet_peer) -> Result<PeerId> {
    let id = PeerId(handle as u32);
    if peer(endpoint, id) != handle {
        return Err(invalid(format!(
            "{handle:#x} is no peer of this endpoint: use one from its uet_peer_add or its completions"
        )));
    }
    Ok(id)
}
