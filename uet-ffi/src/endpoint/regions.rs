//! Registering the caller's memory.

use super::table::{self, Registered, State};
use crate::calls::array;
use crate::handles::{self, uet_endpoint, uet_region};
use crate::status::{Failure, Result, given, invalid, uet_status};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use uet::{Access, Buffer, UserBuffer};

/// What may be done with a region, as flags. Its own endpoint may always read it.
pub type uet_access = u32;
/// Its own endpoint may receive and read into it.
pub const UET_LOCAL_WRITE: uet_access = 1;
/// Peers may read it. With UET_REMOTE_WRITE, they may also use UET_FETCH.
pub const UET_REMOTE_READ: uet_access = 2;
/// Peers may write it and use UET_ATOMIC. It includes UET_LOCAL_WRITE.
pub const UET_REMOTE_WRITE: uet_access = 4;

/// Registers any `length` bytes, which must stay valid until the region is deregistered or the endpoint closed.
/// Nothing is pinned or copied, and the program may go on using them. Unless it is null, `key` gets what a peer
/// needs to reach them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_region_register(
    endpoint: uet_endpoint,
    start: *mut c_void,
    length: usize,
    access: uet_access,
    region: Option<&mut MaybeUninit<uet_region>>,
    key: Option<&mut MaybeUninit<u64>>,
) -> uet_status {
    let handle = region.map(|region| region.write(0));
    table::call(endpoint, |open| {
        let (handle, bytes) = (given(handle, "region")?, array(start.cast::<u8>(), length, "start")?);
        let is_writable = access & (UET_LOCAL_WRITE | UET_REMOTE_WRITE) != 0;
        // SAFETY: the header asks that the bytes stay valid, and the caller's flags say that they may be written.
        let buffer = unsafe { UserBuffer::shared(bytes, is_writable) };
        let region = open.endpoint.register_buffer(buffer, remote_access(access)?)?;
        if let Some(key) = key {
            key.write(region.key());
        }
        *handle = handles::new_region();
        open.state().regions.insert(*handle, Registered { region, address: start.addr() });
        Ok(())
    })
}

/// Ends a region at once. Operations that name it fail with UET_ERR_CANCELLED, peers' operations on it fail too,
/// and the memory is the caller's again.
#[unsafe(no_mangle)]
pub extern "C" fn uet_region_deregister(endpoint: uet_endpoint, region: uet_region) -> uet_status {
    table::call(endpoint, |open| {
        open.state().regions.remove(&region).map(drop).ok_or_else(|| unknown(region))
    })
}

/// The part of a region that has this address and length.
pub fn span(state: &State, region: uet_region, start: usize, length: usize) -> Result<Buffer<'static>> {
    let Registered { region, address } = state.regions.get(&region).ok_or_else(|| unknown(region))?;
    match start.checked_sub(*address) {
        Some(offset) if offset <= region.len() && length <= region.len() - offset => {
            Ok(region.span(offset, length))
        }
        _ => Err(invalid(format!(
            "{length} bytes at {start:#x} lie outside the region of {} bytes at {address:#x}: check the buffer",
            region.len()
        ))),
    }
}

fn remote_access(flags: uet_access) -> Result<Access> {
    if flags & !(UET_LOCAL_WRITE | UET_REMOTE_READ | UET_REMOTE_WRITE) != 0 {
        return Err(invalid(format!(
            "{flags:#x} is no uet_access: combine UET_LOCAL_WRITE, UET_REMOTE_READ and UET_REMOTE_WRITE"
        )));
    }
    let mut access = Access::new();
    if flags & UET_REMOTE_READ != 0 {
        access = access.read();
    }
    if flags & UET_REMOTE_WRITE != 0 {
        access = access.write();
    }
    Ok(access)
}

fn unknown(region: uet_region) -> Failure {
    invalid(format!(
        "{region:#x} is no region of this endpoint: use one that it has registered, and not deregistered"
    ))
}
