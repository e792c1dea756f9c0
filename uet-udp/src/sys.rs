//! Safe wrappers of the system calls that need raw pointers.

use socket2::{SockAddr, Socket};
use std::mem::zeroed;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::{io, ptr};

/// The most datagrams in one `recvmmsg`.
pub const BATCH: usize = 8;
/// The most datagrams in one `sendmmsg`, or in one send with segmentation offload.
pub const SEND_BATCH: usize = 64;

fn checked(result: impl TryInto<usize>) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

pub fn set_option(socket: &Socket, level: i32, name: i32, value: i32) -> io::Result<()> {
    // SAFETY: the pointer and length describe `value`, which outlives the call.
    checked(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, ptr::from_ref(&value).cast(), 4) })
        .map(drop)
}

/// Reads an option of `N` words.
fn get_option<const N: usize>(socket: &Socket, level: i32, name: i32) -> io::Result<[u32; N]> {
    let (mut value, mut len) = ([0; N], 4 * N as libc::socklen_t);
    // SAFETY: the pointer and length describe `value`, and both outlive the call.
    checked(unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, name, value.as_mut_ptr().cast(), &mut len)
    })?;
    Ok(value)
}

/// Sets an option of UDP and reads it back, since gVisor reports success for options that it ignores.
pub fn set_udp_option(socket: &Socket, name: i32, value: i32) -> io::Result<()> {
    set_option(socket, libc::SOL_UDP, name, value)?;
    get_option::<1>(socket, libc::SOL_UDP, name).map(drop)
}

/// How many datagrams the kernel has dropped at the socket.
pub fn drops(socket: &Socket) -> io::Result<u32> {
    // `SK_MEMINFO_DROPS` is the ninth of the values.
    get_option::<9>(socket, libc::SOL_SOCKET, libc::SO_MEMINFO).map(|values| values[8])
}

pub fn interface_mtu(socket: &Socket, name: &str) -> io::Result<usize> {
    // SAFETY: `ifreq` is plain data, for which zeros are valid.
    let mut request: libc::ifreq = unsafe { zeroed() };
    for (to, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *to = byte as _;
    }
    // SAFETY: SIOCGIFMTU takes an `ifreq` whose name ends in a zero, as this one's last byte is.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &mut request) })?;
    // SAFETY: all of the union is initialised, and any bits are an integer.
    checked(unsafe { request.ifr_ifru.ifru_mtu })
}

/// Confines the calling thread, and those it starts later, to one of the CPUs that it may use:
/// number `index` modulo their count.
pub fn pin_thread(index: usize) -> io::Result<()> {
    // SAFETY: `cpu_set_t` is a plain bit set; both calls get its true size, and every CPU number is below CPU_SETSIZE.
    unsafe {
        let (mut allowed, mut chosen): (libc::cpu_set_t, libc::cpu_set_t) = (zeroed(), zeroed());
        checked(libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed))?;
        let cpus: Vec<_> =
            (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &allowed)).collect();
        libc::CPU_SET(cpus[index % cpus.len()], &mut chosen);
        checked(libc::sched_setaffinity(0, size_of_val(&chosen), &chosen)).map(drop)
    }
}

/// Room for two control messages of one integer each, with a margin.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Ancillary([u8; 64]);

/// Writes the control messages of a send into `room`, and points `header` at them.
fn attach(header: &mut libc::msghdr, room: &mut Ancillary, to: &SockAddr, tos: u8, segment: Option<u16>) {
    (header.msg_name, header.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.len());
    header.msg_control = room.0.as_mut_ptr().cast();
    let tos_option =
        if to.is_ipv4() { (libc::IPPROTO_IP, libc::IP_TOS) } else { (libc::IPPROTO_IPV6, libc::IPV6_TCLASS) };
    // SAFETY: each message takes CMSG_SPACE(4) = 24 bytes at most, so both lie within `room`, which is
    // zeroed and aligned for `cmsghdr`. The values are written unaligned.
    unsafe {
        header.msg_controllen = (libc::CMSG_SPACE(4) * (1 + u32::from(segment.is_some()))) as _;
        let first = libc::CMSG_FIRSTHDR(header);
        ((*first).cmsg_level, (*first).cmsg_type) = tos_option;
        (*first).cmsg_len = libc::CMSG_LEN(4) as _;
        libc::CMSG_DATA(first).cast::<i32>().write_unaligned(tos.into());
        if let Some(segment) = segment {
            let second = libc::CMSG_NXTHDR(header, first);
            ((*second).cmsg_level, (*second).cmsg_type) = (libc::SOL_UDP, libc::UDP_SEGMENT);
            (*second).cmsg_len = libc::CMSG_LEN(2) as _;
            libc::CMSG_DATA(second).cast::<u16>().write_unaligned(segment);
        }
    }
}

fn iovec(bytes: &[u8]) -> libc::iovec {
    libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() }
}

/// Sends `bytes` as one datagram, or has the kernel cut them into datagrams of `segment` bytes.
pub fn send(socket: &Socket, to: &SockAddr, tos: u8, bytes: &[u8], segment: Option<u16>) -> io::Result<()> {
    // SAFETY: zeros are a valid, empty `msghdr`.
    let (mut header, mut room, mut data): (libc::msghdr, _, _) =
        (unsafe { zeroed() }, Ancillary([0; 64]), iovec(bytes));
    attach(&mut header, &mut room, to, tos, segment);
    (header.msg_iov, header.msg_iovlen) = (&mut data, 1);
    // SAFETY: everything that `header` points at outlives the call, and the kernel only reads it.
    checked(unsafe { libc::sendmsg(socket.as_raw_fd(), &header, 0) }).map(drop)
}

/// Cuts `bytes` into datagrams and sends up to [`SEND_BATCH`] of them in one call. Returns how many.
pub fn send_each(socket: &Socket, to: &SockAddr, tos: u8, bytes: &[u8], segment: usize) -> io::Result<usize> {
    // SAFETY: zeros are valid, empty `mmsghdr`s and `msghdr`s.
    let (mut headers, mut shared): ([libc::mmsghdr; SEND_BATCH], libc::msghdr) =
        unsafe { (zeroed(), zeroed()) };
    let (mut room, mut data, mut count) = (Ancillary([0; 64]), [iovec(&[]); SEND_BATCH], 0);
    attach(&mut shared, &mut room, to, tos, None);
    for ((header, data), datagram) in headers.iter_mut().zip(&mut data).zip(bytes.chunks(segment)) {
        *data = iovec(datagram);
        header.msg_hdr = shared;
        (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (data, 1);
        count += 1;
    }
    // SAFETY: the first `count` headers are filled in, and all that they point at outlives the call.
    checked(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), count, 0) })
}

/// A datagram, or several of `segment` bytes that the kernel has merged.
pub struct Received<'a> {
    pub source: SocketAddr,
    pub tos: u8,
    pub segment: Option<usize>,
    pub bytes: &'a [u8],
}

/// Receives up to `N` datagrams into the first of [`BATCH`] equal parts of `buffer`, without blocking. Returns how many.
pub fn receive<const N: usize>(
    socket: &Socket,
    buffer: &mut [u8],
    mut sink: impl FnMut(Received),
) -> io::Result<usize> {
    let slot = buffer.len() / BATCH;
    // SAFETY: zeros are valid, empty `mmsghdr`s and addresses.
    let (mut headers, mut sources): ([libc::mmsghdr; N], [libc::sockaddr_in6; N]) =
        unsafe { (zeroed(), zeroed()) };
    let (mut rooms, mut data) = ([Ancillary([0; 64]); N], [iovec(&[]); N]);
    let parts = buffer.chunks_exact_mut(slot).zip(&mut data).zip(sources.iter_mut().zip(&mut rooms));
    for (header, ((bytes, data), (source, room))) in headers.iter_mut().map(|it| &mut it.msg_hdr).zip(parts) {
        *data = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: slot };
        (header.msg_name, header.msg_namelen) = (ptr::from_mut(source).cast(), size_of_val(source) as _);
        (header.msg_iov, header.msg_iovlen) = (data, 1);
        (header.msg_control, header.msg_controllen) = (room.0.as_mut_ptr().cast(), room.0.len() as _);
    }
    // libc's wrappers are points of thread cancellation, which costs two locked instructions for each call.
    let (descriptor, flags) = (socket.as_raw_fd() as libc::c_long, libc::MSG_DONTWAIT as libc::c_long);
    // SAFETY: each header points at its own writable buffers, with their true lengths, and they outlive the call.
    let count = unsafe {
        if N == 1 {
            let len =
                checked(libc::syscall(libc::SYS_recvmsg, descriptor, &raw mut headers[0].msg_hdr, flags))?;
            headers[0].msg_len = len as u32;
            1
        } else {
            checked(libc::syscall(libc::SYS_recvmmsg, descriptor, headers.as_mut_ptr(), N, flags, 0usize))?
        }
    };
    for (index, header) in headers[..count].iter().enumerate() {
        let bytes = &buffer[index * slot..][..slot.min(header.msg_len as usize)];
        let mut received = Received { source: socket_address(&sources[index]), tos: 0, segment: None, bytes };
        // SAFETY: the kernel has left well-formed control messages in this header's room, and set their
        // total length. Each value is read at the width that its type has.
        unsafe {
            let mut message = libc::CMSG_FIRSTHDR(&header.msg_hdr);
            while !message.is_null() {
                let value = libc::CMSG_DATA(message);
                match ((*message).cmsg_level, (*message).cmsg_type) {
                    (libc::IPPROTO_IP, libc::IP_TOS) => received.tos = value.read(),
                    (libc::IPPROTO_IPV6, libc::IPV6_TCLASS) => {
                        received.tos = value.cast::<i32>().read_unaligned() as u8
                    }
                    (libc::SOL_UDP, libc::UDP_GRO) => {
                        received.segment = Some(value.cast::<i32>().read_unaligned() as usize)
                    }
                    _ => {}
                }
                message = libc::CMSG_NXTHDR(&header.msg_hdr, message);
            }
        }
        sink(received);
    }
    Ok(count)
}

/// An IPv4 address has its port at the same place as an IPv6 one, and its IP where that has the flow label.
fn socket_address(raw: &libc::sockaddr_in6) -> SocketAddr {
    let port = u16::from_be(raw.sin6_port);
    match raw.sin6_family.into() {
        libc::AF_INET => (Ipv4Addr::from(raw.sin6_flowinfo.to_ne_bytes()), port).into(),
        _ => (Ipv6Addr::from(raw.sin6_addr.s6_addr), port).into(),
    }
}

/// This process's id, without a system call.
pub fn process_id() -> u32 {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    static ID: AtomicU32 = AtomicU32::new(0);
    static IS_CACHED: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    extern "C" fn renew() {
        ID.store(std::process::id(), Relaxed);
    }
    let start_caching = || {
        renew();
        // SAFETY: the handler makes one system call and one store, as a forked child may.
        unsafe { libc::pthread_atfork(None, None, Some(renew)) == 0 }
    };
    if *IS_CACHED.get_or_init(start_caching) { ID.load(Relaxed) } else { std::process::id() }
}
