//! Binding a listening port and the block of source ports above it.

use crate::interface::{Interface, scoped};
use crate::{Options, sys};
use socket2::{Domain, Socket, Type};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Once;
use uet_core::link::{Address, Flow};

/// Linux's usual ephemeral ports, which no service expects to have.
const EPHEMERAL_PORTS: std::ops::Range<u16> = 32_768..61_000;
const ATTEMPTS: u32 = 200;
/// From `linux/udp.h`.
const UDP_NO_CHECK6_RX: i32 = 102;

/// The link's address, a listening socket for each plane, and a socket for each entropy value.
type Block = (Address, Vec<Socket>, Vec<Socket>);

/// `interfaces` has the owner of each address.
pub fn bind_block(ips: &[IpAddr], interfaces: &[Interface], options: &Options) -> io::Result<Block> {
    if !(1..=4096).contains(&options.entropies) || options.port.checked_add(options.entropies).is_none() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "use 1 to 4096 source ports, all below port 65536",
        ));
    }
    let choices = u64::from(EPHEMERAL_PORTS.end - EPHEMERAL_PORTS.start - options.entropies);
    for attempt in 0..ATTEMPTS {
        let random = EPHEMERAL_PORTS.start + (RandomState::new().hash_one(attempt) % choices) as u16;
        match bind_at(ips, interfaces, if options.port == 0 { random } else { options.port }, options) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && options.port == 0 => {}
            result => return result,
        }
    }
    Err(io::Error::new(
        io::ErrorKind::AddrInUse,
        "no block of free UDP ports was found: use fewer source ports",
    ))
}

fn bind_at(ips: &[IpAddr], interfaces: &[Interface], port: u16, options: &Options) -> io::Result<Block> {
    let address = block_address(ips, port, options.entropies).ok_or_else(|| {
        io::Error::new(io::ErrorKind::InvalidInput, "use 1 to 8 different addresses, of one IP version")
    })?;
    let listening = address.listening();
    let interface = |entropy: u16| &interfaces[usize::from(entropy) % interfaces.len()];
    let listener = |plane| {
        let socket = bind(scoped(address.destination(plane), interface(plane)), options.receive_buffer)?;
        if listening.is_ipv4() {
            socket.set_recv_tos_v4(true)?;
        } else {
            socket.set_recv_tclass_v6(true)?;
            // Other implementations send the checksum as 0, which IPv6 drops unless told. gVisor lacks the option.
            let _ = sys::set_udp_option(&socket, UDP_NO_CHECK6_RX, 1);
        }
        Ok(socket)
    };
    let listeners = (0..ips.len() as u16).map(listener).collect::<io::Result<_>>()?;
    let source = |entropy| bind_source(scoped(address.source(entropy), interface(entropy)));
    Ok((address, listeners, (0..address.entropies()).map(source).collect::<io::Result<_>>()?))
}

pub fn bind_source(address: SocketAddr) -> io::Result<Socket> {
    // Nothing reads a source socket, so its receive buffer is the smallest possible.
    let socket = bind(address, 0)?;
    socket.set_send_buffer_size(4 << 20)?;
    if let Err(error) = forbid_fragments(&socket, address) {
        // gVisor refuses it. Fragments only make a loss cost more.
        static WARNING: Once = Once::new();
        WARNING.call_once(|| tracing::warn!(%error, "the kernel may fragment our datagrams"));
    }
    Ok(socket)
}

/// Never fragment, and never believe an ICMP message about the path's MTU: the endpoint probes for that itself
/// (RFC 8899).
fn forbid_fragments(socket: &Socket, address: SocketAddr) -> io::Result<()> {
    if address.is_ipv4() {
        sys::set_option(socket, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_PROBE)
    } else {
        sys::set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_PROBE)
    }
}

/// The planes share the source ports equally.
fn block_address(ips: &[IpAddr], port: u16, entropies: u16) -> Option<Address> {
    let (&first, others) = ips.split_first()?;
    let mut address = Address::new((first, port).into(), port + 1, (entropies / ips.len() as u16).max(1));
    for &ip in others {
        address = address.with_plane(ip)?;
    }
    Some(address)
}

/// Gives the socket's datagrams the DSCP and ECN bits of `flow`.
pub fn set_traffic_class(socket: &Socket, flow: &Flow) -> io::Result<()> {
    let tos = flow.tos.into();
    if flow.source.is_ipv4() { socket.set_tos_v4(tos) } else { socket.set_tclass_v6(tos) }
}

fn bind(address: SocketAddr, receive_buffer: usize) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    socket.set_recv_buffer_size(receive_buffer.min(1 << 30))?;
    socket.bind(&address.into())?;
    Ok(socket)
}
