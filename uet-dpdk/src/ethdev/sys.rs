//! The declarations of `shim.c`. A negative result is an `errno`.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::NonNull;

pub type Mbuf = *mut c_void;

#[repr(C)]
pub struct RawPortInfo {
    pub name: [u8; 64],
    pub driver: [u8; 64],
    pub args: [u8; 512],
    pub mac: [u8; 6],
    pub max_mtu: u16,
    pub max_queues: u16,
    pub offloads_checksum: bool,
}

// SAFETY: they match the shim's definitions. Those marked safe only read tables that always exist, and check their index.
unsafe extern "C" {
    pub safe fn uet_eal_is_running() -> bool;
    pub safe fn uet_current_cpu() -> c_int;
    pub fn uet_eal_init(
        argc: c_int,
        argv: *mut *mut c_char,
        log: unsafe extern "C" fn(*const u8, usize),
    ) -> c_int;
    pub safe fn uet_port_next(from: u16) -> c_int;
    pub safe fn uet_port_info(port: u16, info: &mut RawPortInfo) -> c_int;
    pub safe fn uet_port_speed(port: u16) -> c_int;
    pub fn uet_pool_create(
        name: *const c_char,
        count: c_uint,
        room: u16,
        port: u16,
    ) -> Option<NonNull<c_void>>;
    pub fn uet_pool_in_use(pool: NonNull<c_void>) -> c_uint;
    pub fn uet_port_configure(
        port: u16,
        queues: u16,
        pools: *const NonNull<c_void>,
        mtu: u16,
        offload: bool,
        ring: &mut u16,
    ) -> c_int;
    pub fn uet_port_start(port: u16, multicast: bool) -> c_int;
    pub fn uet_port_stop(port: u16) -> c_int;
    pub fn uet_steer(port: u16, queue: u16, udp_port: u16, is_ipv6: bool) -> Option<NonNull<c_void>>;
    pub fn uet_unsteer(port: u16, flow: NonNull<c_void>);
    pub fn uet_receive(port: u16, queue: u16, mbufs: *mut Mbuf, count: u16) -> u16;
    pub fn uet_transmit(port: u16, queue: u16, mbufs: *mut Mbuf, count: u16) -> u16;
    pub fn uet_allocate(pool: NonNull<c_void>, mbufs: *mut Mbuf, count: c_uint) -> bool;
    pub fn uet_free(mbufs: *mut Mbuf, count: c_uint);
    pub fn uet_mbuf_read(mbuf: Mbuf, len: &mut usize) -> *const u8;
    pub fn uet_mbuf_append(mbuf: Mbuf, len: u16, ipv6_at: u8) -> *mut u8;
}

pub fn check(result: c_int) -> std::io::Result<u32> {
    result.try_into().map_err(|_| std::io::Error::from_raw_os_error(-result))
}
