//! Adding and removing peers. Connecting takes time, so it is an operation.

use super::{address, table};
use crate::handles::{uet_endpoint, uet_peer};
use crate::status::{given, uet_status};
use std::ffi::c_char;
use std::mem::MaybeUninit;

/// Makes a peer known, and sends nothing. The other end must add this one too; if it cannot, post UET_CONNECT
/// instead. An IP address alone stands for another implementation of UET.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_peer_add(
    endpoint: uet_endpoint,
    address: *const c_char,
    peer: Option<&mut MaybeUninit<uet_peer>>,
) -> uet_status {
    let peer = peer.map(|peer| peer.write(0));
    table::call(endpoint, |open| {
        let peer = given(peer, "peer")?;
        // SAFETY: it is C's string.
        *peer = open.peer(open.endpoint.add_peer(unsafe { address::read(address) }?)?);
        Ok(())
    })
}

/// Writes a peer's address, as its own uet_endpoint_address does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_peer_address(
    endpoint: uet_endpoint,
    peer: uet_peer,
    address: *mut c_char,
    room: usize,
) -> uet_status {
    table::call(endpoint, |open| {
        let found = open.endpoint.peer_address(open.peer_id(peer)?)?;
        // SAFETY: the caller has that much room.
        unsafe { address::write(found, address, room) }
    })
}

/// Forgets a peer, and its messages that have not been received. Its operations fail, and no others.
/// For a peer that has left or been removed already, it only drops those messages.
#[unsafe(no_mangle)]
pub extern "C" fn uet_peer_remove(endpoint: uet_endpoint, peer: uet_peer) -> uet_status {
    table::call(endpoint, |open| {
        let (id, mut state) = (open.peer_id(peer)?, open.state());
        open.endpoint.remove_peer(id)?;
        state.claims.retain(|_, matching| matching.source() != Some(id));
        Ok(())
    })
}
