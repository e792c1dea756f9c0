//! A [`Link`] over Linux UDP sockets. It needs no privilege and no sysctl.
//!
//! One socket listens. Each entropy value is a socket of its own, bound to the next port of a block.
//! With `CAP_NET_RAW` a raw socket adds the trimmed packets that the kernel keeps from UDP sockets.

#[cfg(not(target_os = "linux"))]
compile_error!("uet-udp needs Linux");

mod backlog;
mod echo;
#[allow(unsafe_code, reason = "handlers that run at a fork")]
mod fork;
mod interface;
mod pages;
mod receive;
mod send;
mod sockets;
#[allow(unsafe_code, reason = "system calls that socket2 lacks")]
mod sys;
#[cfg(test)]
mod tests;
mod trimmed;
mod wait;

pub use fork::CloseOnFork;
pub use interface::{Interface, LocalAddress, all_interfaces, in_network, interfaces, is_link_local};
pub use sys::{pin_thread, process_id};

use echo::EchoSockets;
use receive::Receiver;
use send::Sender;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use trimmed::TrimmedSocket;
use uet_core::link::{Address, Dscp, Flow, Link, WaitObject};
use wait::SocketWaiter;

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
    /// It comes first, and so is dropped before the sockets.
    fork_registration: Option<fork::Registration>,
    address: Address,
    mtu: usize,
    receive_buffer: usize,
    sender: Sender,
    echoes: EchoSockets,
    /// One of each for every plane.
    receivers: Vec<Receiver>,
    trimmed: Vec<TrimmedSocket>,
    waiter: Arc<SocketWaiter>,
}

impl UdpLink {
    /// Binds to `ip`, which must be one address of this host: the trailer covers it.
    pub fn bind(ip: IpAddr, options: &Options) -> io::Result<Self> {
        Self::bind_planes(&[ip], options)
    }

    /// Binds to an address on each of up to eight planes, which share the source ports equally.
    pub fn bind_planes(ips: &[IpAddr], options: &Options) -> io::Result<Self> {
        Self::bind_scoped(&ips.iter().map(|&ip| ip.into()).collect::<Vec<_>>(), options)
    }

    /// The same, where a link-local address may have to say which interface is meant.
    pub fn bind_scoped(planes: &[LocalAddress], options: &Options) -> io::Result<Self> {
        let ips: Vec<_> = planes.iter().map(|plane| plane.ip()).collect();
        let interfaces =
            planes.iter().map(|&plane| interface::owner_of(plane)).collect::<io::Result<Vec<_>>>()?;
        let (address, listeners, sources) = sockets::bind_block(&ips, &interfaces, options)?;
        let receive_buffer = listeners[0].recv_buffer_size()?;
        for (plane, interface) in interfaces.iter().enumerate() {
            tracing::info!(interface = interface.name, ip = %ips[plane], port = address.listening().port(), mtu = interface.mtu, receive_buffer, "UDP link is up");
            if ips.len() > 1 {
                // Routing would send planes that share a subnet out of one interface. Old kernels let only
                // root bind to a device, so a failure is ignored.
                for socket in sources.iter().skip(plane).step_by(ips.len()) {
                    let _ = socket.bind_device(Some(interface.name.as_bytes()));
                }
            }
        }
        let open_raw =
            |(plane, interface)| TrimmedSocket::open(address.destination(plane), interface, options.dscp);
        let trimmed = match (0..).zip(&interfaces).map(open_raw).collect::<io::Result<Vec<_>>>() {
            Ok(sockets) => sockets,
            Err(error) => {
                tracing::debug!(%error, "no raw socket: trimmed packets will count as lost");
                Vec::new()
            }
        };
        let waiter = Arc::new(SocketWaiter::new(&listeners, trimmed.iter().map(TrimmedSocket::socket))?);
        let receiver = |(plane, socket)| Receiver::new(address.destination(plane), socket, options.offloads);
        Ok(Self {
            fork_registration: None,
            address,
            mtu: interfaces.iter().map(|it| it.mtu).fold(65_535, usize::min),
            receive_buffer,
            sender: Sender::new(address, sources, options.offloads),
            receivers: (0..).zip(listeners).map(receiver).collect(),
            echoes: EchoSockets::new(ips.into_iter().zip(interfaces).collect()),
            trimmed,
            waiter,
        })
    }

    /// Whether trimmed packets are received, which takes `CAP_NET_RAW`.
    pub fn sees_trimmed_packets(&self) -> bool {
        !self.trimmed.is_empty()
    }

    /// Whether segmentation offload, and receive offload, are in use.
    pub fn offloads(&self) -> [bool; 2] {
        [self.sender.sources.gso, self.receivers[0].gro]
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

    fn can_send_from(&mut self, source: SocketAddr) -> bool {
        self.echoes.open(source)
    }

    fn send(&mut self, flow: &Flow, len: usize, fill: &mut dyn FnMut(&mut [u8])) {
        if !self.echoes.send(flow, len, fill) {
            fill(self.sender.stage(flow, len));
        }
    }

    fn flush(&mut self) -> bool {
        self.sender.flush()
    }

    fn has_backlog(&self) -> bool {
        self.sender.has_backlog()
    }

    fn receive(&mut self, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        let mut more = false;
        for receiver in &mut self.receivers {
            more |= receiver.receive(sink);
        }
        // An edge-triggered caller sleeps once this returns false, so no trimmed packet may be left behind.
        let must_read = self.waiter.take_raw_was_readable() || (!more && self.waiter.has_descriptor());
        for socket in &mut self.trimmed {
            more |= socket.receive(must_read, sink);
        }
        more
    }

    fn want_trimmed(&mut self, wanted: bool) {
        for socket in &mut self.trimmed {
            socket.set_active(wanted);
        }
    }

    fn dropped(&self) -> u64 {
        self.receivers.iter().filter_map(|receiver| sys::drops(&receiver.socket).ok()).map(u64::from).sum()
    }

    fn close_on_fork(&mut self) {
        let listeners = self.receivers.iter().map(|receiver| &receiver.socket);
        let raw = self.trimmed.iter().map(TrimmedSocket::socket);
        let sockets = listeners.chain(raw).chain(&self.sender.sources.sockets).chain(&self.waiter.sockets);
        self.fork_registration.get_or_insert_with(|| fork::Registration::new(sockets));
    }

    fn last_error(&self) -> Option<&io::Error> {
        self.sender.sources.last_error.as_ref()
    }

    fn doorbell(&self) -> Arc<dyn WaitObject> {
        self.waiter.clone()
    }
}
