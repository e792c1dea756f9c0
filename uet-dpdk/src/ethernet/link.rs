//! A [`Link`] on a host's ports.

use super::frame::Content;
use super::host::{Host, Tenant};
use super::outlet::{Flushed, Outlet};
use super::{Mac, discovery};
use crate::lock;
use rustc_hash::FxHashMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use uet_core::link::{Address, Doorbell, Flow, Link, Nature};

/// How long a link trusts its own copy of the neighbour tables, which spares it their lock.
const ROUTES_LAST: Duration = Duration::from_millis(200);

/// Datagrams over Ethernet, from [`Host::link`].
pub struct EthernetLink {
    host: Arc<Host>,
    tenant: Arc<Tenant>,
    address: Address,
    outlets: Vec<Outlet>,
    routes: FxHashMap<IpAddr, Mac>,
    routes_expire: Instant,
    /// Datagrams for other links, kept until no queue is locked.
    strays: Vec<(Flow, Vec<u8>)>,
    last_error: Option<io::Error>,
    /// Until a datagram comes to its own queue, the port may be putting them all on the first.
    is_steered: bool,
}

impl EthernetLink {
    pub(super) fn new(host: Arc<Host>, tenant: Arc<Tenant>, address: Address) -> Self {
        let mut outlets: Vec<_> = host.planes.iter().map(|_| Outlet::default()).collect();
        for (outlet, plane) in outlets.iter_mut().zip(&host.planes) {
            outlet.defer(discovery::announcement(&plane.station));
        }
        let (routes, strays, last_error) = <_>::default();
        Self {
            host,
            tenant,
            address,
            outlets,
            routes,
            routes_expire: Instant::now(),
            strays,
            last_error,
            is_steered: false,
        }
    }

    /// The next hop's MAC address. Without one, the datagram has been dealt with.
    #[cold]
    fn resolve(
        &mut self,
        index: usize,
        flow: &Flow,
        len: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Option<Mac> {
        let (plane, ip) = (&self.host.planes[index], flow.destination.ip());
        if ip == plane.station.ip {
            let mut datagram = vec![0; len];
            fill(&mut datagram);
            self.strays.push((*flow, datagram));
            return None;
        }
        let Some(hop) = plane.next_hop(ip) else {
            self.last_error =
                Some(io::Error::other(format!("{ip} is outside {}: set UET_DPDK_GATEWAY", plane.subnet)));
            return None;
        };
        let mut neighbours = lock(&plane.neighbours);
        let found = neighbours.look_up(hop, Instant::now());
        if found.must_ask {
            self.outlets[index].defer(discovery::question(&plane.station, hop));
        }
        if found.is_silent {
            let protocol = if hop.is_ipv4() { "ARP" } else { "neighbour discovery" };
            self.last_error = Some(io::Error::other(format!(
                "{hop} does not answer {protocol} on {}: check the cable, UET_DPDK_VLAN and UET_DPDK_GATEWAY",
                plane.port.name
            )));
        }
        match found.mac {
            Some(mac) => _ = self.routes.insert(ip, mac),
            None => {
                let mut frame = vec![0; plane.station.frame_len(len)];
                plane.station.write(&mut frame, Mac::default(), flow, false, fill);
                neighbours.hold(hop, frame);
            }
        }
        found.mac
    }

    fn post_strays(&mut self) {
        self.strays.drain(..).for_each(|(flow, datagram)| self.host.post(&flow, datagram));
    }

    fn read_queue(&mut self, index: usize, queue: usize, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        let (plane, listening) = (&self.host.planes[index], *self.tenant.ports.start());
        let mut greetings = Vec::new();
        let more = lock(&plane.port.queues[queue]).receive(&mut |frame| match plane.station.read(frame) {
            Some(Content::Datagram(mut flow, datagram)) => {
                self.tenant.nap.shorten();
                if plane.station.native {
                    flow.destination.set_port(listening);
                }
                if flow.destination.port() == listening {
                    self.is_steered |= queue == self.tenant.seat % plane.readers.len();
                    sink(&flow, datagram)
                } else {
                    self.strays.push((flow, datagram.to_vec()))
                }
            }
            Some(content) => greetings.extend(discovery::read(&content, frame)),
            None => {}
        });
        for greeting in greetings {
            if greeting.seeks == Some(plane.station.ip) && greeting.ip != plane.station.ip {
                self.outlets[index].defer(discovery::answer(&plane.station, &greeting));
            }
            let released = lock(&plane.neighbours).learn(greeting.ip, greeting.mac, Instant::now());
            released.into_iter().for_each(|frame| self.outlets[index].defer(frame));
        }
        more
    }
}

impl Link for EthernetLink {
    fn address(&self) -> Address {
        self.address
    }

    fn max_datagram(&self) -> usize {
        self.host.planes.iter().map(|it| it.port.mtu - it.station.network_header_len()).min().unwrap_or(0)
    }

    /// Half of a ring, since an ACK takes a whole slot too.
    fn capacity(&self) -> usize {
        self.host.planes.iter().map(|it| it.port.ring).min().unwrap_or(0) / 2 * self.max_datagram()
    }

    fn nature(&self) -> Nature {
        let mut nature = Nature::default();
        (nature.sprays_packets, nature.native) = (true, self.host.planes[0].station.native);
        nature.rate = self.host.planes.iter().map(|it| it.port.rate).sum();
        nature
    }

    fn send(&mut self, flow: &Flow, len: usize, fill: &mut dyn FnMut(&mut [u8])) {
        let Some(index) = self.address.planes().iter().position(|&ip| ip == flow.source.ip()) else { return };
        let known = self.routes.get(&flow.destination.ip()).copied();
        let Some(mac) = known.or_else(|| self.resolve(index, flow, len, fill)) else { return };
        let (plane, outlet) = (&self.host.planes[index], &mut self.outlets[index]);
        let station = &plane.station;
        let offloaded = plane.port.offloads_checksum && station.ip.is_ipv6() && !station.native;
        let mut queue = lock(&plane.port.queues[self.tenant.seat % plane.readers.len()]);
        let (len, ipv6_at) = (station.frame_len(len), offloaded.then(|| station.link_header_len()));
        if queue.stage(len, ipv6_at, &mut |frame| station.write(frame, mac, flow, offloaded, fill)) {
            outlet.has_staged = true;
        } else {
            let mut frame = vec![0; len];
            station.write(&mut frame, mac, flow, false, fill);
            outlet.defer(frame);
        }
    }

    fn flush(&mut self) -> bool {
        self.post_strays();
        let mut is_done = true;
        for (outlet, plane) in self.outlets.iter_mut().zip(&self.host.planes).filter(|it| !it.0.is_idle()) {
            self.tenant.nap.shorten();
            match outlet
                .flush(&mut **lock(&plane.port.queues[self.tenant.seat % plane.readers.len()]), Instant::now)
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
            self.routes_expire = now + ROUTES_LAST;
        }
        if self.tenant.has_mail.load(Relaxed) {
            self.tenant.has_mail.store(false, Relaxed);
            let mail = std::mem::take(&mut *lock(&self.tenant.mail));
            mail.iter().for_each(|(flow, datagram)| sink(flow, datagram));
        }
        let mut more = false;
        for index in 0..self.outlets.len() {
            let queues = self.host.planes[index].readers.len();
            for queue in 0..queues {
                if queue == self.tenant.seat % queues
                    || (queue == 0 && !self.is_steered)
                    || self.host.planes[index].readers[queue].load(Relaxed) == 0
                {
                    more |= self.read_queue(index, queue, sink);
                }
            }
        }
        // Answers to neighbours must go even if the driver has nothing to send.
        self.flush();
        more
    }

    fn last_error(&self) -> Option<&io::Error> {
        self.last_error.as_ref()
    }

    fn doorbell(&self) -> Arc<dyn Doorbell> {
        self.tenant.nap.clone()
    }
}

impl Drop for EthernetLink {
    fn drop(&mut self) {
        self.flush();
        self.host.leave(&self.tenant);
    }
}
