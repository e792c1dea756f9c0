//! Opening and closing endpoints.

use super::{address, table};
use crate::group::{self, uet_config};
use crate::handles::uet_endpoint;
use crate::status::{given, guard, uet_status};
use std::ffi::c_char;
use std::mem::MaybeUninit;
use uet::Endpoint;

/// Opens an endpoint with no peers. A null `config` is the environment. UET_IFNAME and UET_PORT say where it
/// listens, UET_ACCEPT_PEERS=1 lets others connect to it, and UET_PROGRESS_THREAD=0 leaves all progress to
/// uet_endpoint_poll and uet_endpoint_wait.
#[unsafe(no_mangle)]
pub extern "C" fn uet_endpoint_open(
    config: Option<&uet_config>,
    endpoint: Option<&mut MaybeUninit<uet_endpoint>>,
) -> uet_status {
    guard(|| {
        let endpoint = given(endpoint, "endpoint")?.write(0);
        *endpoint = table::insert(Endpoint::open(&group::read(config)?)?)?;
        Ok(())
    })
}

/// Writes the text that peers need to reach this endpoint, with a final zero. It has no spaces.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_endpoint_address(
    endpoint: uet_endpoint,
    address: *mut c_char,
    room: usize,
) -> uet_status {
    // SAFETY: the caller has that much room.
    table::call(endpoint, |open| unsafe { address::write(open.endpoint.address(), address, room) })
}

/// Ends all operations with no completions, deregisters all regions, and tells the peers, which usually takes a
/// round trip. All memory is then the caller's again. Other threads' waits end with an error.
#[unsafe(no_mangle)]
pub extern "C" fn uet_endpoint_close(endpoint: uet_endpoint) -> uet_status {
    guard(|| table::remove(endpoint).map(drop))
}
