//! Trimmed packets keep their old UDP length, so the kernel drops them before any UDP socket. A raw
//! socket, filtered down to them, sees them first.

use crate::interface::{Interface, scoped};
use crate::sys;
use socket2::{Domain, Protocol, SockFilter, Socket, Type};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use uet_core::link::{Dscp, Flow};

/// More than any switch keeps, or than a NACK needs.
const MAX_TRIMMED_LEN: usize = 256;
/// Most networks never trim, so the socket is read only once in this many receives...
const QUIET_INTERVAL: u32 = 16;
/// ...until a trimmed packet comes. Then it is read in each of this many.
const EAGER_RECEIVES: u32 = 1 << 16;
/// Multicast addresses that are reserved for documentation (RFC 6676).
const UNUSED_V4: Ipv4Addr = Ipv4Addr::new(233, 252, 0, 1);
const UNUSED_V6: Ipv6Addr = Ipv6Addr::new(0xFF05, 0, 0, 0, 0, 0xDB8, 0, 1);

pub struct TrimmedSocket {
    destination: SocketAddr,
    /// The same address with its scope, and no port.
    local: SocketAddr,
    socket: Socket,
    is_active: bool,
    buffer: Vec<u8>,
    skipped: u32,
    eager: u32,
}

impl TrimmedSocket {
    pub fn open(destination: SocketAddr, interface: &Interface, dscp: Dscp) -> io::Result<Self> {
        let local = scoped(SocketAddr::new(destination.ip(), 0), interface);
        let socket =
            Socket::new(Domain::for_address(destination), Type::RAW.nonblocking(), Some(Protocol::UDP))?;
        socket.attach_filter(&filter(destination, dscp))?;
        socket.bind(&local.into())?;
        socket.set_recv_buffer_size(1 << 20)?;
        if destination.is_ipv6() {
            socket.set_recv_tclass_v6(true)?;
        }
        // Until the filter was attached, the socket got all of the host's UDP. That would end the first wait.
        let mut buffer = vec![0; sys::BATCH * MAX_TRIMMED_LEN];
        while sys::receive::<{ sys::BATCH }>(&socket, &mut buffer, |_| {})
            .is_ok_and(|count| count == sys::BATCH)
        {}
        Ok(Self { destination, local, socket, is_active: true, buffer, skipped: 0, eager: 0 })
    }

    /// The kernel clones every UDP packet for a raw socket on its address before the filter sees it, which adds
    /// 8% to a small message's time. So an inactive socket is bound to a multicast address, which nothing is sent to.
    pub fn set_active(&mut self, is_active: bool) {
        let address = match self.local {
            _ if is_active => self.local,
            SocketAddr::V4(_) => (UNUSED_V4, 0).into(),
            SocketAddr::V6(_) => (UNUSED_V6, 0).into(),
        };
        match self.socket.bind(&address.into()) {
            Ok(()) => self.is_active = is_active,
            Err(error) => tracing::debug!(%error, %address, "the raw socket cannot be bound"),
        }
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    /// `must_read` overrides the quiet interval. Returns whether the batch was full.
    pub fn receive(&mut self, must_read: bool, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        if !self.is_active && !must_read {
            return false;
        }
        self.skipped += 1;
        if !must_read && self.eager == 0 && self.skipped < QUIET_INTERVAL {
            return false;
        }
        let destination = self.destination;
        let count = sys::receive::<{ sys::BATCH }>(&self.socket, &mut self.buffer, |received| {
            if let Some((flow, bytes)) = parse(&received, destination) {
                sink(&flow, bytes);
            }
        });
        let count = count.unwrap_or(0);
        self.skipped = 0;
        self.eager = if count > 0 { EAGER_RECEIVES } else { self.eager.saturating_sub(1) };
        count == sys::BATCH
    }
}

/// An IPv4 raw socket delivers the IP header; an IPv6 one starts at the UDP header.
fn parse<'a>(received: &sys::Received<'a>, destination: SocketAddr) -> Option<(Flow, &'a [u8])> {
    let (tos, udp) = match received.bytes {
        [version_and_length, tos, ..] if destination.is_ipv4() => {
            (*tos, received.bytes.get(usize::from(version_and_length & 0xF) * 4..)?)
        }
        bytes => (received.tos, bytes),
    };
    let (header, bytes) = udp.split_first_chunk::<8>()?;
    let word = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
    let flow = Flow { source: (received.source.ip(), word(0)).into(), destination, tos };
    // Packets that came before the filter was attached have not passed it.
    (word(2) == destination.port() && usize::from(word(4)) > udp.len()).then_some((flow, bytes))
}

/// Passes packets for our port that have a trimmed DSCP and are shorter than their UDP length says.
/// One that is merely re-marked goes to the UDP socket, and must not be seen twice.
fn filter(destination: SocketAddr, dscp: Dscp) -> [SockFilter; 14] {
    use libc::{
        BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JGT, BPF_JMP,
    };
    use libc::{BPF_LD, BPF_LDX, BPF_LEN, BPF_MSH, BPF_RET, BPF_RSH, BPF_W, BPF_X};
    let op = |code: u32, value: u32| SockFilter::new(code as u16, 0, 0, value);
    let jump = |code: u32, value: u32, yes, no| SockFilter::new((BPF_JMP | code) as u16, yes, no, value);
    let (dscp_shift, udp_offset) = match destination {
        SocketAddr::V4(_) => (2, op(BPF_LDX | BPF_B | BPF_MSH, 0)),
        SocketAddr::V6(_) => (6, op(BPF_LDX | BPF_IMM, 0)),
    };
    [
        op(BPF_LD | BPF_H | BPF_ABS, libc::SKF_NET_OFF.cast_unsigned()),
        op(BPF_ALU | BPF_RSH, dscp_shift),
        op(BPF_ALU | BPF_AND, 0x3F),
        jump(BPF_JEQ, dscp.trimmed.into(), 1, 0),
        jump(BPF_JEQ, dscp.trimmed_last_hop.into(), 0, 8),
        udp_offset,
        op(BPF_LD | BPF_H | BPF_IND, 2),
        jump(BPF_JEQ, destination.port().into(), 0, 5),
        op(BPF_LD | BPF_H | BPF_IND, 4),
        op(BPF_ALU | BPF_ADD | BPF_X, 0),
        op(BPF_LDX | BPF_W | BPF_LEN, 0),
        jump(BPF_JGT | BPF_X, 0, 0, 1),
        op(BPF_RET, MAX_TRIMMED_LEN as u32),
        op(BPF_RET, 0),
    ]
}
