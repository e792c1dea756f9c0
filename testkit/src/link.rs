//! The link between a driver and the virtual network. Once its queues have grown, it allocates nothing.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use uet_core::link::{Address, Flow, Link, LinkCapabilities, WaitObject};
use uet_core::wire::UDP_PORT;

/// The most datagrams that one call to receive hands over.
const BATCH: usize = 64;

/// The usual address of a host: an IP address of its own, and `sources` source ports.
pub fn address(host: usize, sources: u16) -> Address {
    let [high, low] = (host as u16).to_be_bytes();
    Address::new(([10, 0, high, low], UDP_PORT).into(), 50_000, sources)
}

/// Datagrams, end to end in one buffer.
#[derive(Default)]
pub(crate) struct DatagramQueue {
    bytes: Vec<u8>,
    /// Each datagram's flow, and where it lies in `bytes`.
    datagrams: Vec<(Flow, std::ops::Range<usize>)>,
    taken: usize,
}

impl DatagramQueue {
    /// Adds a datagram, and returns its bytes to be filled in.
    pub fn push(&mut self, flow: Flow, len: usize) -> &mut [u8] {
        let start = self.bytes.len();
        self.bytes.resize(start + len, 0);
        self.datagrams.push((flow, start..start + len));
        &mut self.bytes[start..]
    }

    /// Hands over the oldest datagrams, at most `limit`. Returns whether there are more.
    pub fn take(&mut self, limit: usize, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        for (flow, range) in self.datagrams[self.taken..].iter().take(limit) {
            sink(flow, &self.bytes[range.clone()]);
            self.taken += 1;
        }
        if self.taken < self.datagrams.len() {
            return true;
        }
        self.bytes.clear();
        self.datagrams.clear();
        self.taken = 0;
        false
    }

    pub fn is_empty(&self) -> bool {
        self.datagrams.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Queues {
    pub incoming: DatagramQueue,
    pub outgoing: DatagramQueue,
    /// The network takes nothing from `outgoing`, as when a socket is full.
    pub is_blocked: bool,
}

/// What a link shares with the network.
#[derive(Clone, Default)]
pub(crate) struct SharedQueues(Arc<Mutex<Queues>>);

impl SharedQueues {
    pub fn lock(&self) -> MutexGuard<'_, Queues> {
        self.0.lock().expect("no driver has panicked")
    }
}

/// One host's connection to a [`Network`](crate::Network).
pub struct VirtualLink {
    /// What it reports as [`Link::max_datagram`]. Sending a longer datagram panics.
    pub max_datagram: usize,
    /// What it reports as [`Link::capacity`].
    pub capacity: usize,
    /// What it reports as [`Link::nature`].
    pub capabilities: LinkCapabilities,
    address: Address,
    queues: SharedQueues,
}

impl VirtualLink {
    /// A link that is on no network.
    pub fn unplugged(address: Address) -> Self {
        Self::new(address, SharedQueues::default())
    }

    /// For a test that carries such a link's datagrams itself: hands it one that has arrived.
    pub fn deliver(&mut self, flow: Flow, datagram: &[u8]) {
        self.queues.lock().incoming.push(flow, datagram.len()).copy_from_slice(datagram);
    }

    /// Takes those that it has sent.
    pub fn take_sent(&mut self, sink: &mut dyn FnMut(&Flow, &[u8])) {
        self.queues.lock().outgoing.take(usize::MAX, sink);
    }

    pub(crate) fn new(address: Address, queues: SharedQueues) -> Self {
        Self {
            max_datagram: 8972,
            capacity: 4 << 20,
            capabilities: LinkCapabilities::default(),
            address,
            queues,
        }
    }
}

impl Link for VirtualLink {
    fn address(&self) -> Address {
        self.address
    }

    fn max_datagram(&self) -> usize {
        self.max_datagram
    }

    fn capacity(&self) -> usize {
        self.capacity
    }

    fn nature(&self) -> LinkCapabilities {
        self.capabilities
    }

    fn can_send_from(&mut self, source: SocketAddr) -> bool {
        self.address.planes().contains(&source.ip())
    }

    fn send(&mut self, flow: &Flow, len: usize, fill: &mut dyn FnMut(&mut [u8])) {
        assert!(len <= self.max_datagram, "a datagram of {len} bytes is too long for the link");
        assert!(self.can_send_from(flow.source), "the link has no address {}", flow.source);
        fill(self.queues.lock().outgoing.push(*flow, len));
    }

    fn flush(&mut self) -> bool {
        let queues = self.queues.lock();
        !queues.is_blocked || queues.outgoing.is_empty()
    }

    fn receive(&mut self, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        self.queues.lock().incoming.take(BATCH, sink)
    }

    fn last_error(&self) -> Option<&io::Error> {
        None
    }

    fn doorbell(&self) -> Arc<dyn WaitObject> {
        Arc::new(NoWaiting)
    }
}

/// Only the network moves the virtual clock, so there is nothing to wait for.
struct NoWaiting;

impl WaitObject for NoWaiting {
    fn wait(&self, _: Option<Duration>) {}

    fn ring(&self) {}
}
