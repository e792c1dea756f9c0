//! A [`Link`] over Linux UDP sockets. It needs no privilege and no sysctl.
//!
//! One socket listens. Each entropy value is a socket of its own, bound to the next port of a block.
//! With `CAP_NET_RAW` a raw socket adds the trimmed packets that the kernel keeps from UDP sockets.

#[cfg(not(target_os = "linux"))]
compile_error!("uet-udp needs Linux");

mod bell;
mod interface;
mod receive;
mod send;
mod sockets;
#[allow(unsafe_code, reason = "system calls that socket2 lacks")]
mod sys;
#[cfg(test)]
mod tests;
mod trimmed;

pub use interface::{Interface, interfaces};
pub use sys::pin_thread;

use bell::Bell;
use receive::Receiver;
use send::Sender;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use trimmed::TrimmedSocket;
use uet_core::link::{Address, Doorbell, Dscp, Flow, Link};

/// How to set up a [`UdpLink`]. Start from [`Options::default`] and assign to the fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The port to listen on, with the source ports just above it. 0 picks a free block.
    pub port: u16,
    /// How many source ports.
    pub entropies: u16,
    /// The bytes to ask for as the socket buffer. The kernel caps it at `net.core.rmem_max`.
    pub receive_buffer: usize,
    /// The code points, of which the link needs those of trimmed packets.
    pub dscp: Dscp,
    /// Use segmentation and receive offload where the kernel allows.
    pub offloads: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { port: 0, entropies: 32, receive_buffer: 4 << 20, dscp: Dscp::default(), offloads: true }
    }
}

/// UET's datagrams over kernel sockets.
pub struct UdpLink {
    address: Address,
    mtu: usize,
    receive_buffer: usize,
    sender: Sender,
    receiver: Receiver,
    trimmed: Option<TrimmedSocket>,
    bell: Arc<Bell>,
}

impl UdpLink {
    /// Binds to `ip`, which must be one address of this host: the trailer covers it.
    pub fn bind(ip: IpAddr, options: &Options) -> io::Result<Self> {
        let ip = ip.to_canonical();
        let interface = interface::owner_of(ip)?;
        let (address, listener, sources) = sockets::bind_block(ip, options)?;
        let receive_buffer = listener.recv_buffer_size()?;
        let trimmed = TrimmedSocket::open(address.listening(), options.dscp)
            .inspect_err(|error| tracing::debug!(%error, "no raw socket: trimmed packets will count as lost"))
            .ok();
        let bell = Arc::new(Bell::new([Some(&listener), trimmed.as_ref().map(TrimmedSocket::socket)])?);
        tracing::info!(interface = interface.name, %address, mtu = interface.mtu, receive_buffer, "UDP link is up");
        Ok(Self {
            address,
            mtu: interface.mtu.min(65_535),
            receive_buffer,
            sender: Sender::new(address, sources, options.offloads),
            receiver: Receiver::new(address.listening(), listener, options.offloads),
            trimmed,
            bell,
        })
    }

    /// Whether trimmed packets are received, which takes `CAP_NET_RAW`.
    pub fn sees_trimmed_packets(&self) -> bool {
        self.trimmed.is_some()
    }

    /// Whether segmentation offload, and receive offload, are in use.
    pub fn offloads(&self) -> [bool; 2] {
        [self.sender.segmentation, self.receiver.merges]
    }

    /// The socket buffer that was granted, in the terms it was asked for. The kernel doubles it.
    pub fn receive_buffer(&self) -> usize {
        self.receive_buffer / 2
    }
}

impl Link for UdpLink {
    fn address(&self) -> Address {
        self.address
    }

    fn max_datagram(&self) -> usize {
        self.mtu.saturating_sub(if self.address.listening().is_ipv4() { 20 + 8 } else { 40 + 8 })
    }

    /// The kernel charges a datagram up to twice its length, and may go on charging a quarter of the
    /// buffer for datagrams already read.
    fn capacity(&self) -> usize {
        self.receive_buffer / 8 * 3
    }

    fn send(&mut self, flow: &Flow, len: usize, fill: &mut dyn FnMut(&mut [u8])) {
        fill(self.sender.stage(flow, len));
    }

    fn flush(&mut self) -> bool {
        self.sender.flush()
    }

    fn receive(&mut self, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        let woken = self.bell.take_woken();
        let more_trimmed = self.trimmed.as_mut().is_some_and(|socket| socket.receive(woken, sink));
        self.receiver.receive(sink) | more_trimmed
    }

    fn last_error(&self) -> Option<&io::Error> {
        self.sender.last_error()
    }

    fn doorbell(&self) -> Arc<dyn Doorbell> {
        self.bell.clone()
    }
}
