//! Ports with their addresses, and the links that share them.

use super::Port;
use super::frame::Interface;
use super::link::EthernetLink;
use super::neighbours::Neighbours;
use super::wait::BackoffWaiter;
use crate::{Error, Settings, Subnet, lock};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use uet_core::link::{Address, Flow, WaitObject};

const FIRST_DYNAMIC_PORT: u16 = 49_152;
const MAX_HANDOFF: usize = 2048;

pub(super) struct Plane {
    pub port: Arc<Port>,
    pub interface: Interface,
    pub subnet: Subnet,
    gateway: Option<IpAddr>,
    pub neighbours: Mutex<Neighbours>,
    /// For each queue, how many links it is assigned to. Every link polls the queues that have none.
    pub readers: Vec<AtomicUsize>,
}

impl Plane {
    pub fn queue_of(&self, link: &LinkHandle) -> usize {
        link.index % self.readers.len()
    }

    pub fn next_hop(&self, ip: IpAddr) -> Option<IpAddr> {
        if self.subnet.contains(ip) { Some(ip) } else { self.gateway }
    }
}

/// The part of a link that the host's other links can reach.
pub(super) struct LinkHandle {
    /// The link listens on the first port, and sends from the others.
    pub ports: RangeInclusive<u16>,
    /// Unique in the host. Modulo a port's number of queues, it is the link's queue there.
    pub index: usize,
    pub waiter: Arc<BackoffWaiter>,
    /// Datagrams for this link that another link read from a queue, or sent from this same host.
    pub handoff: Mutex<Vec<(Flow, Vec<u8>)>>,
    pub has_handoff: AtomicBool,
}

/// An address on each of some ports. Any number of links share it, each with its own UDP ports.
pub struct Host {
    pub(super) planes: Vec<Plane>,
    links: Mutex<Vec<Arc<LinkHandle>>>,
}

impl Host {
    /// There is a port for each of the settings' addresses.
    pub fn new(ports: Vec<Arc<Port>>, settings: &Settings) -> Result<Arc<Self>, Error> {
        settings.check()?;
        let plane = |(port, &subnet): (Arc<Port>, &Subnet)| Plane {
            interface: Interface {
                mac: port.mac,
                vlan: settings.vlan,
                ip: subnet.ip(),
                native: settings.native,
            },
            subnet,
            gateway: settings.gateways.iter().copied().find(|&it| subnet.contains(it)),
            neighbours: Default::default(),
            readers: port.queues.iter().map(|_| AtomicUsize::new(0)).collect(),
            port,
        };
        let planes = ports.into_iter().zip(&settings.addresses).map(plane).collect();
        Ok(Arc::new(Self { planes, links: Default::default() }))
    }

    /// Whether a link has any of these UDP ports. Straight over IP there are none.
    pub fn is_in_use(&self, ports: std::ops::RangeInclusive<u16>) -> bool {
        !self.planes[0].interface.native
            && lock(&self.links)
                .iter()
                .any(|it| ports.start() <= it.ports.end() && it.ports.start() <= ports.end())
    }

    /// A link that listens on `port`, or with 0 on a free one, and sends from the `entropies` ports after it.
    pub fn link(self: &Arc<Self>, port: u16, entropies: u16) -> Result<EthernetLink, Error> {
        let mut links = lock(&self.links);
        if self.planes[0].interface.native && !links.is_empty() {
            return Err(Error::Invalid(
                "straight over IP an address has one endpoint: unset UET_DPDK_ENCAP for several engines or groups".into(),
            ));
        }
        let free_from = |first: u16| {
            let last = first.checked_add(entropies)?;
            let overlaps = links.iter().any(|it| first <= *it.ports.end() && *it.ports.start() <= last);
            if entropies == 0 || overlaps { None } else { Some(first..=last) }
        };
        let ports =
            if port == 0 { (FIRST_DYNAMIC_PORT..=u16::MAX).find_map(free_from) } else { free_from(port) };
        let ports = ports.ok_or_else(|| {
            Error::Invalid(format!(
                "no {entropies} UDP ports are free after {port}: change UET_PORT, or lower UET_ENTROPIES"
            ))
        })?;
        let mut address =
            Address::new((self.planes[0].interface.ip, *ports.start()).into(), ports.start() + 1, entropies);
        for plane in &self.planes[1..] {
            address = address
                .with_plane(plane.interface.ip)
                .ok_or_else(|| Error::Invalid("too many paths: lower UET_ENTROPIES".into()))?;
        }
        let index = (0..).find(|&index| links.iter().all(|it| it.index != index)).unwrap_or(0);
        let handle = Arc::new(LinkHandle {
            ports,
            index,
            waiter: Arc::default(),
            handoff: Mutex::default(),
            has_handoff: AtomicBool::new(false),
        });
        for plane in &self.planes {
            let queue = plane.queue_of(&handle);
            plane.readers[queue].fetch_add(1, Relaxed);
            lock(&plane.port.queues[queue]).steer(
                address.listening().port(),
                plane.interface.ip.is_ipv6(),
                true,
            );
        }
        links.push(handle.clone());
        Ok(EthernetLink::new(self.clone(), handle, address))
    }

    /// Passes a datagram to the link that it is for. A full hand-off queue drops it, as a full ring would.
    pub(super) fn hand_off(&self, flow: &Flow, datagram: Vec<u8>) {
        let is_for = |it: &&Arc<LinkHandle>| *it.ports.start() == flow.destination.port();
        let Some(handle) = lock(&self.links).iter().find(is_for).cloned() else { return };
        let mut handoff = lock(&handle.handoff);
        if handoff.len() < MAX_HANDOFF {
            handoff.push((*flow, datagram));
        }
        handle.has_handoff.store(true, Relaxed);
        handle.waiter.ring();
    }

    pub(super) fn remove_link(&self, handle: &LinkHandle) {
        let mut links = lock(&self.links);
        links.retain(|it| it.index != handle.index);
        for plane in &self.planes {
            let index = plane.queue_of(handle);
            let mut queue = lock(&plane.port.queues[index]);
            queue.steer(*handle.ports.start(), plane.interface.ip.is_ipv6(), false);
            if plane.readers[index].fetch_sub(1, Relaxed) == 1 {
                queue.discard();
            }
        }
    }
}
