//! Ports with their addresses, and the links that share them.

use super::Port;
use super::frame::Station;
use super::link::EthernetLink;
use super::nap::Nap;
use super::neighbours::Neighbours;
use crate::{Error, Settings, Subnet, lock};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use uet_core::link::{Address, Doorbell, Flow};

const FIRST_FREE_PORT: u16 = 49_152;
const MOST_MAIL: usize = 2048;

pub(super) struct Plane {
    pub port: Arc<Port>,
    pub station: Station,
    pub subnet: Subnet,
    gateway: Option<IpAddr>,
    pub neighbours: Mutex<Neighbours>,
    /// How many links read each queue as their own. All read the rest.
    pub readers: Vec<AtomicUsize>,
}

impl Plane {
    pub fn next_hop(&self, ip: IpAddr) -> Option<IpAddr> {
        if self.subnet.contains(ip) { Some(ip) } else { self.gateway }
    }
}

/// What other links know of a link.
pub(super) struct Tenant {
    /// It listens on the first, and sends from the others.
    pub ports: RangeInclusive<u16>,
    /// Decides its queue on each port.
    pub seat: usize,
    pub nap: Arc<Nap>,
    /// Its datagrams that another link read from a queue, or sent from this same host.
    pub mail: Mutex<Vec<(Flow, Vec<u8>)>>,
    pub has_mail: AtomicBool,
}

/// An address on each of some ports. Any number of links share it, each with its own UDP ports.
pub struct Host {
    pub(super) planes: Vec<Plane>,
    tenants: Mutex<Vec<Arc<Tenant>>>,
}

impl Host {
    /// There is a port for each of the settings' addresses.
    pub fn new(ports: Vec<Arc<Port>>, settings: &Settings) -> Result<Arc<Self>, Error> {
        settings.check()?;
        let plane = |(port, &subnet): (Arc<Port>, &Subnet)| Plane {
            station: Station { mac: port.mac, vlan: settings.vlan, ip: subnet.ip(), native: settings.native },
            subnet,
            gateway: settings.gateways.iter().copied().find(|&it| subnet.contains(it)),
            neighbours: <_>::default(),
            readers: port.queues.iter().map(|_| AtomicUsize::new(0)).collect(),
            port,
        };
        let planes = ports.into_iter().zip(&settings.addresses).map(plane).collect();
        Ok(Arc::new(Self { planes, tenants: <_>::default() }))
    }

    /// A link that listens on `port`, or with 0 on a free one, and sends from the `entropies` ports after it.
    pub fn link(self: &Arc<Self>, port: u16, entropies: u16) -> Result<EthernetLink, Error> {
        let mut tenants = lock(&self.tenants);
        if self.planes[0].station.native && !tenants.is_empty() {
            return Err(Error::Invalid(
                "straight over IP an address has one endpoint: unset UET_DPDK_ENCAP for several engines or groups".into(),
            ));
        }
        let free_from = |first: u16| {
            let last = first.checked_add(entropies).filter(|_| entropies > 0)?;
            tenants
                .iter()
                .all(|it| last < *it.ports.start() || first > *it.ports.end())
                .then_some(first..=last)
        };
        let ports =
            if port == 0 { (FIRST_FREE_PORT..=u16::MAX).find_map(free_from) } else { free_from(port) };
        let ports = ports.ok_or_else(|| {
            Error::Invalid(format!(
                "no {entropies} UDP ports are free after {port}: change UET_PORT, or lower UET_ENTROPIES"
            ))
        })?;
        let first =
            Address::new((self.planes[0].station.ip, *ports.start()).into(), ports.start() + 1, entropies);
        let address =
            self.planes[1..].iter().try_fold(first, |address, plane| address.with_plane(plane.station.ip));
        let address = address.ok_or_else(|| Error::Invalid("too many paths: lower UET_ENTROPIES".into()))?;
        let seat = (0..).find(|&seat| tenants.iter().all(|it| it.seat != seat)).unwrap_or(0);
        let (nap, mail, has_mail) = <_>::default();
        let tenant = Arc::new(Tenant { ports, seat, nap, mail, has_mail });
        for plane in &self.planes {
            let queue = seat % plane.readers.len();
            plane.readers[queue].fetch_add(1, Relaxed);
            lock(&plane.port.queues[queue]).steer(
                address.listening().port(),
                plane.station.ip.is_ipv6(),
                true,
            );
        }
        tenants.push(tenant.clone());
        Ok(EthernetLink::new(self.clone(), tenant, address))
    }

    /// Passes a datagram to the link that it is for. A full mailbox drops it, like a full ring.
    pub(super) fn post(&self, flow: &Flow, datagram: Vec<u8>) {
        let is_for = |it: &&Arc<Tenant>| *it.ports.start() == flow.destination.port();
        let Some(tenant) = lock(&self.tenants).iter().find(is_for).cloned() else { return };
        let mut mail = lock(&tenant.mail);
        if mail.len() < MOST_MAIL {
            mail.push((*flow, datagram));
        }
        tenant.has_mail.store(true, Relaxed);
        tenant.nap.ring();
    }

    pub(super) fn leave(&self, tenant: &Tenant) {
        let mut tenants = lock(&self.tenants);
        tenants.retain(|it| it.seat != tenant.seat);
        for plane in &self.planes {
            let index = tenant.seat % plane.readers.len();
            let mut queue = lock(&plane.port.queues[index]);
            queue.steer(*tenant.ports.start(), plane.station.ip.is_ipv6(), false);
            if plane.readers[index].fetch_sub(1, Relaxed) == 1 {
                queue.discard();
            }
        }
    }
}
