//! Pools of packet buffers, and lists that own some.

use super::eal::Eal;
use super::sys;
use crate::lock;
use std::ffi::{CString, c_void};
use std::ptr::NonNull;
use std::sync::Mutex;

static POOLS: Mutex<Vec<Pool>> = Mutex::new(Vec::new());

/// A pool is never freed, since its port is never closed.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Pool(NonNull<c_void>);

// SAFETY: both kinds of pool that the shim makes may be used from any thread.
unsafe impl Send for Pool {}

impl Pool {
    /// `count` buffers of `room` bytes, near `port`.
    pub fn new(_: Eal, count: u32, room: u16, port: u16) -> Option<Self> {
        let mut pools = lock(&POOLS);
        let name = CString::new(format!("uet{}", pools.len())).ok()?;
        // SAFETY: the EAL is running, and copies the name.
        pools.push(Self(unsafe { sys::uet_pool_create(name.as_ptr(), count, room, port) }?));
        pools.last().copied()
    }
}

/// How many packet buffers are outside their pools. With no link open, only a NIC's rings hold any.
pub fn buffers_out() -> usize {
    // SAFETY: pools live for ever.
    lock(&POOLS).iter().map(|pool| unsafe { sys::uet_pool_in_use(pool.0) } as usize).sum()
}

/// Buffers that nobody else has. They go back when it is cleared or dropped.
#[derive(Default)]
pub(super) struct Mbufs(Vec<sys::Mbuf>);

// SAFETY: a buffer belongs to no thread.
unsafe impl Send for Mbufs {}

impl Mbufs {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds `count` empty buffers, or none.
    pub fn allocate(&mut self, pool: Pool, count: u16) -> bool {
        // SAFETY: it writes all `count` places or none, and says which.
        unsafe {
            self.extend(count, |room| count * u16::from(sys::uet_allocate(pool.0, room, count.into()))) > 0
        }
    }

    /// # Safety
    /// `take` puts buffers that nobody else has at the start of `max_count` places, and returns how many.
    pub unsafe fn extend(&mut self, max_count: u16, take: impl FnOnce(*mut sys::Mbuf) -> u16) -> u16 {
        self.0.reserve(max_count.into());
        let taken = take(self.0.spare_capacity_mut().as_mut_ptr().cast());
        // SAFETY: the caller promises that so many have been written.
        unsafe { self.0.set_len(self.0.len() + usize::from(taken)) };
        taken
    }

    /// `give` takes over the first so many of the buffers that it is shown, and returns how many.
    pub fn hand_over(&mut self, give: impl FnOnce(*mut sys::Mbuf, u16) -> u16) -> usize {
        let given = give(self.0.as_mut_ptr(), self.0.len().min(u16::MAX.into()) as u16).into();
        self.0.drain(..given);
        given
    }

    /// Moves an empty buffer here from `spare`, and returns its first `len` bytes.
    pub fn push(&mut self, spare: &mut Self, len: u16, ipv6_at: u8) -> Option<&mut [u8]> {
        // SAFETY: the buffer is ours.
        let start = NonNull::new(unsafe { sys::uet_mbuf_append(*spare.0.last()?, len, ipv6_at) })?;
        self.0.extend(spare.0.pop());
        // SAFETY: the buffer has room for them, is mapped memory and so initialised, and stays ours while `self` is borrowed.
        Some(unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), len.into()) })
    }

    pub fn frames(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|&mbuf| {
            let mut len = 0;
            // SAFETY: the buffer has `len` bytes there, and stays ours while `self` is borrowed.
            unsafe { std::slice::from_raw_parts(sys::uet_mbuf_read(mbuf, &mut len), len) }
        })
    }

    pub fn clear(&mut self) {
        if !self.0.is_empty() {
            // SAFETY: they are ours, and are forgotten next.
            unsafe { sys::uet_free(self.0.as_mut_ptr(), self.0.len() as u32) };
            self.0.clear();
        }
    }
}

impl Drop for Mbufs {
    fn drop(&mut self) {
        self.clear();
    }
}
