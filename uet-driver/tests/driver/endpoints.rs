//! Hosts that start as strangers, with the settings that a real endpoint has.

use super::*;
use uet_core::link::Address;
use uet_driver::Options;
use uet_testkit::{Host, ProbeKind, VirtualLink, address};
use uet_tss::{Domain, DomainKey, Identity};

/// The host that accepts peers.
pub const SERVER: usize = 0;
pub const SOURCE_PORTS: u16 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Security {
    Crc,
    /// With a key made of this byte.
    Tss(u8),
}

pub const BOTH_SECURITIES: [Security; 2] = [Security::Crc, Security::Tss(1)];

pub fn options(link: &VirtualLink, seed: u64, security: Security) -> Options {
    let domain = match security {
        Security::Crc => None,
        Security::Tss(key) => {
            let identity = Identity::from_random(Rng::new(seed).bytes(16).try_into().unwrap());
            Some(Domain::new(DomainKey::new([key; 32]), identity))
        }
    };
    let mut options = Options::for_endpoint(link, domain).unwrap();
    options.protocol.seed = seed;
    options
}

pub fn client(link: VirtualLink, seed: u64, security: Security) -> Host {
    let options = options(&link, seed, security);
    Host::new(link, options)
}

pub fn server(link: VirtualLink, seed: u64, security: Security) -> Host {
    let mut host = client(link, seed, security);
    host.driver.set_accepts_peers(true);
    host
}

/// Host 0 accepts peers. Nobody is connected yet.
pub fn server_and_clients(clients: usize, seed: u64, security: Security) -> Network {
    let mut net = Network::empty(seed);
    net.is_logging = true;
    net.add(address(SERVER, SOURCE_PORTS), |link| server(link, seed << 16, security));
    for host in 1..=clients {
        net.add(address(host, SOURCE_PORTS), |link| client(link, seed << 16 | host as u64, security));
    }
    net
}

/// The address of a process beside the one on `host`, which has some of the same source ports.
pub fn overlapping(host: usize) -> Address {
    let usual = address(host, SOURCE_PORTS);
    Address::new((usual.listening().ip(), 4000).into(), usual.source(5).port(), SOURCE_PORTS)
}

pub fn start_connecting(net: &mut Network, from: usize, to: usize) -> Op {
    net.post(from, Operation::connect(net.address(to)))
}

/// Returns the id that `from` has for `to`.
#[track_caller]
pub fn connect(net: &mut Network, from: usize, to: usize) -> PeerId {
    let op = start_connecting(net, from, to);
    net.completion(op).peer.unwrap()
}

pub fn joined(net: &Network, host: usize) -> Vec<PeerId> {
    net[host].peers_of(CompletionKind::PeerJoined)
}

pub fn left(net: &Network, host: usize) -> Vec<PeerId> {
    net[host].peers_of(CompletionKind::PeerLeft)
}

pub fn is_probe(kind: ProbeKind) -> impl Fn(&Packet) -> bool + Copy {
    move |packet| packet.probe_kind() == Some(kind)
}

/// The latest probe of this kind in the log.
pub fn latest_probe(net: &Network, kind: ProbeKind) -> Packet {
    net.log.iter().rfind(|packet| is_probe(kind)(packet)).unwrap().clone()
}

pub fn drop_all(net: &mut Network, chosen: impl Fn(&Packet) -> bool + 'static) {
    net.rule = Box::new(move |packet| if chosen(packet) { Fate::Drop } else { Fate::Deliver });
}
