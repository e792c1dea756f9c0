//! A [`Link`] on a host's ports.

use super::frame::Content;
use super::host::{Host, LinkHandle};
use super::transmit::{Flushed, Transmitter};
use super::{Mac, discovery};
use crate::lock;
use rustc_hash::FxHashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use uet_core::link::{Address, Flow, Link, LinkCapabilities, WaitObject};

/// About what it takes to handle one burst of frames.
const POLL_INTERVAL: std::time::Duration = std::time::Duration::from_micros(10);

/// How long a link trusts its own copy of the neighbour tables, which spares it their lock.
const ROUTE_CACHE_LIFETIME: Duration = Duration::from_millis(200);

/// Datagrams over Ethernet, from [`Host::link`].
pub struct EthernetLink {
    host: Arc<Host>,
    handle: Arc<LinkHandle>,
    address: Address,
    transmitters: Vec<Transmitter>,
    routes: FxHashMap<IpAddr, Mac>,
    routes_expire: Instant,
    /// Datagrams for other links, kept until no queue is locked.
    for_other_links: Vec<(Flow, Vec<u8>)>,
    last_error: Option<io::Error>,
    /// Until a datagram comes to its own queue, the port may be putting them all on the first.
    is_steered: bool,
}

impl EthernetLink {
    pub(super) fn new(host: Arc<Host>, handle: Arc<LinkHandle>, address: Address) -> Self {
        let mut transmitters: Vec<_> = host.planes.iter().map(|_| Transmitter::default()).collect();
        for (transmitter, plane) in transmitters.iter_mut().zip(&host.planes) {
            transmitter.defer(discovery::announcement(&plane.interface));
        }
        Self {
            host,
            handle,
            address,
            transmitters,
            routes: FxHashMap::default(),
            routes_expire: Instant::now(),
            for_other_links: Vec::new(),
            last_error: None,
            is_steered: false,
        }
    }

    /// The next hop's MAC address. On `None` the datagram has been looped back, held for address
    /// resolution, or dropped for want of a route.
    #[cold]
    fn resolve(
        &mut self,
        index: usize,
        flow: &Flow,
        len: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Option<Mac> {
        let (plane, ip) = (&self.host.planes[index], flow.destination.ip());
        if ip == plane.interface.ip {
            let mut datagram = vec![0; len];
            fill(&mut datagram);
            self.for_other_links.push((*flow, datagram));
            return None;
        }
        let Some(hop) = plane.next_hop(ip) else {
            self.last_error =
                Some(io::Error::other(format!("{ip} is outside {}: set UET_DPDK_GATEWAY", plane.subnet)));
            return None;
        };
        let mut neighbours = lock(&plane.neighbours);
        let found = neighbours.look_up(hop, Instant::now());
        if found.must_request {
            self.transmitters[index].defer(discovery::request(&plane.interface, hop));
        }
        if found.is_unreachable {
            let protocol = if hop.is_ipv4() { "ARP" } else { "neighbour discovery" };
            self.last_error = Some(io::Error::other(format!(
                "{hop} does not answer {protocol} on {}: check the cable, UET_DPDK_VLAN and UET_DPDK_GATEWAY",
                plane.port.name
            )));
        }
        match found.mac {
            Some(mac) => _ = self.routes.insert(ip, mac),
            None => {
                let mut frame = vec![0; plane.interface.frame_len(len)];
                plane.interface.write(&mut frame, Mac::default(), flow, false, fill);
                neighbours.hold(hop, frame);
            }
        }
        found.mac
    }

    fn hand_off_to_other_links(&mut self) {
        for (flow, datagram) in self.for_other_links.drain(..) {
            self.host.hand_off(&flow, datagram);
        }
    }

    fn read_queue(&mut self, index: usize, queue: usize, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        let (plane, listening) = (&self.host.planes[index], *self.handle.ports.start());
        let mut messages = Vec::new();
        let more = lock(&plane.port.queues[queue]).receive(&mut |frame| match plane.interface.read(frame) {
            Some(Content::Datagram(mut flow, datagram)) => {
                self.handle.waiter.reset_backoff();
                if plane.interface.native {
                    flow.destination.set_port(listening);
                }
                if flow.destination.port() == listening {
                    self.is_steered |= queue == plane.queue_of(&self.handle);
                    sink(&flow, datagram)
                } else {
                    self.for_other_links.push((flow, datagram.to_vec()))
                }
            }
            Some(content) => messages.extend(discovery::read(&content, frame)),
            None => {}
        });
        for message in messages {
            if message.target == Some(plane.interface.ip) && message.ip != plane.interface.ip {
                self.transmitters[index].defer(discovery::reply(&plane.interface, &message));
            }
            let released = lock(&plane.neighbours).learn(message.ip, message.mac, Instant::now());
            for frame in released {
                self.transmitters[index].defer(frame);
            }
        }
        more
    }
}

impl Link for EthernetLink {
    fn address(&self) -> Address {
        self.address
    }

    fn max_datagram(&self) -> usize {
        self.host.planes.iter().map(|it| it.port.mtu - it.interface.network_header_len()).min().unwrap_or(0)
    }

    /// Half of a ring, since an ACK takes a whole slot too.
    fn capacity(&self) -> usize {
        self.host.planes.iter().map(|it| it.port.ring).min().unwrap_or(0) / 2 * self.max_datagram()
    }

    fn nature(&self) -> LinkCapabilities {
        let mut capabilities = LinkCapabilities::default();
        capabilities.sprays_packets = true;
        capabilities.native = self.host.planes[0].interface.native;
        capabilities.rate = self.host.planes.iter().map(|it| it.port.rate).sum();
        capabilities.poll_interval = Some(POLL_INTERVAL);
        capabilities
    }

    fn can_send_from(&mut self, source: SocketAddr) -> bool {
        self.address.planes().contains(&source.ip())
    }

    fn send(&mut self, flow: &Flow, len: usize, fill: &mut dyn FnMut(&mut [u8])) {
        let Some(index) = self.address.planes().iter().position(|&ip| ip == flow.source.ip()) else { return };
        let known = self.routes.get(&flow.destination.ip()).copied();
        let Some(mac) = known.or_else(|| self.resolve(index, flow, len, fill)) else { return };
        let (plane, transmitter) = (&self.host.planes[index], &mut self.transmitters[index]);
        let interface = &plane.interface;
        let offloaded = plane.port.offloads_checksum && interface.ip.is_ipv6() && !interface.native;
        let mut queue = lock(&plane.port.queues[plane.queue_of(&self.handle)]);
        let (len, ipv6_at) = (interface.frame_len(len), offloaded.then(|| interface.link_header_len()));
        if queue.stage(len, ipv6_at, &mut |frame| interface.write(frame, mac, flow, offloaded, fill)) {
            transmitter.has_staged = true;
        } else {
            let mut frame = vec![0; len];
            interface.write(&mut frame, mac, flow, false, fill);
            transmitter.defer(frame);
        }
    }

    fn flush(&mut self) -> bool {
        self.hand_off_to_other_links();
        let mut is_done = true;
        for (transmitter, plane) in self.transmitters.iter_mut().zip(&self.host.planes) {
            if transmitter.is_idle() {
                continue;
            }
            self.handle.waiter.reset_backoff();
            match transmitter
                .flush(&mut **lock(&plane.port.queues[plane.queue_of(&self.handle)]), Instant::now)
            {
                Flushed::All => {}
                Flushed::Some => is_done = false,
                Flushed::Dropped => {
                    let message =
                        format!("the port {} takes no frames: its link may be down", plane.port.name);
                    self.last_error = Some(io::Error::other(message));
                }
            }
        }
        is_done
    }

    fn receive(&mut self, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        let now = Instant::now();
        if now >= self.routes_expire {
            self.routes.clear();
            self.routes_expire = now + ROUTE_CACHE_LIFETIME;
        }
        if self.handle.has_handoff.load(Relaxed) {
            self.handle.has_handoff.store(false, Relaxed);
            let handoff = std::mem::take(&mut *lock(&self.handle.handoff));
            for (flow, datagram) in &handoff {
                sink(flow, datagram);
            }
        }
        let mut more = false;
        for index in 0..self.transmitters.len() {
            let queues = self.host.planes[index].readers.len();
            for queue in 0..queues {
                if queue == self.host.planes[index].queue_of(&self.handle)
                    || (queue == 0 && !self.is_steered)
                    || self.host.planes[index].readers[queue].load(Relaxed) == 0
                {
                    more |= self.read_queue(index, queue, sink);
                }
            }
        }
        // ARP and neighbour discovery replies must go even if the driver has nothing to send.
        self.flush();
        more
    }

    fn last_error(&self) -> Option<&io::Error> {
        self.last_error.as_ref()
    }

    fn doorbell(&self) -> Arc<dyn WaitObject> {
        self.handle.waiter.clone()
    }
}

impl Drop for EthernetLink {
    fn drop(&mut self) {
        self.flush();
        self.host.remove_link(&self.handle);
    }
}
