//! Three drivers are given arbitrary calls, with handles and ranges that may be wrong; and arbitrary times and
//! datagrams, among them altered copies of their own whose checksums are right. None may panic or touch memory
//! that it has given back. In the end each operation must have completed exactly once, and nothing may be left.

#![no_main]

mod heap;
mod input;
mod posting;

use heap::Heap;
use input::{Action, Change, Input, choose};
use uet_core::link::Address;
use uet_core::{Access, Matching, PeerId, RegionId, Span, Trim};
use uet_driver::{Operation, OperationId, Options};
use uet_testkit::{Faults, Host, MILLISECOND, MODES, Network, Op, ProbeField, VirtualLink, address};

const HOSTS: usize = 3;
const SOURCE_PORTS: u16 = 16;
const MAX_ACTIONS: usize = 64;

/// The handles of all hosts are in the same lists, so that a host is also given the others'.
struct World {
    /// It comes before `registered`, so that drivers are dropped before their memory.
    net: Network,
    settings: u8,
    boots: u64,
    ops: Vec<Op>,
    spans: Vec<Span>,
    keys: Vec<u64>,
    claims: Vec<Matching>,
    /// The regions that have not ended, with their hosts.
    registered: Vec<(usize, RegionId, Option<Heap>)>,
}

fn boot(link: VirtualLink, settings: u8, seed: u64) -> Host {
    let bit = |number: u8| settings >> number & 1 == 1;
    let mut options = Options::new(uet_testkit::config(MODES[usize::from(settings % 4) % 3]));
    let config = &mut options.protocol;
    (config.seed, config.peer_timeout, config.max_unexpected) = (seed, 40 * MILLISECOND, 4);
    config.stash_bytes = if bit(2) { 0 } else { 20_000 };
    config.max_peers = if bit(3) { 2 } else { 100 };
    (config.random_start, options.peers_are_ranks, options.accepts_peers) = (bit(4), bit(5), true);
    Host::new(link, options)
}

/// A host's usual address, or one on its IP address that has some of the same source ports.
fn address_of(host: usize, overlapping: bool) -> Address {
    let usual = address(host, SOURCE_PORTS);
    Address::new(usual.listening(), usual.source(if overlapping { 5 } else { 0 }).port(), SOURCE_PORTS)
}

impl World {
    /// Each host has a region that it has opened. Hosts 0 and 1 are each other's peer 0, and host 2 is a stranger.
    fn new(settings: u8) -> Self {
        let mut net = Network::empty(0);
        net.is_logging = true;
        for host in 0..HOSTS {
            net.add(address_of(host, false), |link| boot(link, settings, 0));
        }
        if settings >> 6 & 1 == 1 {
            net.set_path_mtu(0, 1, 600);
        }
        let (ops, spans, keys, claims, registered) = Default::default();
        let mut world = Self { net, settings, boots: 0, ops, spans, keys, claims, registered };
        for host in 0..HOSTS {
            let span = world.register(host, 0, 20_000);
            world.expose(host, span, true);
        }
        if settings >> 7 == 1 {
            for host in [0, 1] {
                world.net[host].driver.add_peer(address_of(1 - host, false)).unwrap();
            }
        } else {
            let connect = world.net.post(1, Operation::connect(address_of(0, false)));
            world.net.run_until(|net| net.has_ended(connect));
        }
        world
    }

    /// Returns nothing if a choice names what does not exist yet, or the driver refuses the call.
    fn act(&mut self, host: usize, action: Action) -> Option<()> {
        let (net, host_of) = (&mut self.net, |index: u8| usize::from(index) % HOSTS);
        match action {
            Action::Post { kind, peer, buffer, modifiers } => {
                self.post(host, kind, choose(&[0, 0, 0, 1, 2, 3].map(PeerId), peer)?, buffer, modifiers)?;
            }
            Action::Connect { to } => {
                self.ops.push(net.try_post(host, Operation::connect(net.address(host_of(to)))).ok()?);
            }
            Action::Register { kind, len } => _ = self.register(host, kind, len),
            Action::Expose { span, writable } => self.expose(host, self.span(span)?, writable),
            Action::Deregister(handle) => {
                let region = RegionId(choose(&self.spans, handle.index)?.region.0 ^ handle.mask());
                let has_ended = net.call(host, |driver, now| driver.deregister(now, region)).is_ok();
                let owned = self.registered.iter().position(|it| (it.0, it.1) == (host, region));
                assert_eq!(has_ended, owned.is_some());
                self.registered.remove(owned?);
            }
            Action::Copy(from, to) => {
                let (from, to) = (self.span(from)?, self.span(to)?);
                self.net[host].driver.memory_mut().copy(from, to).ok()?;
            }
            Action::Cancel { op, only_unmatched } => {
                let id = OperationId::from_bits(choose(&self.ops, op.index)?.id.to_bits() ^ op.mask());
                let is_unfinished = |net: &Network| net[host].driver.unfinished().any(|it| it.id == id);
                let was_unfinished = is_unfinished(net);
                if only_unmatched {
                    let has_ended = net.call(host, |driver, _| driver.cancel_unmatched(id));
                    assert_eq!(has_ended, was_unfinished && !is_unfinished(net));
                } else {
                    assert_eq!(net.call(host, |driver, now| driver.cancel(now, id)), was_unfinished);
                    assert!(!is_unfinished(net));
                }
            }
            Action::Claim(bits) => self.claims.push(net[host].driver.claim(posting::matching_of(bits))?.1),
            Action::DiscardMessages(tag) => {
                net.call(host, |driver, now| driver.discard_messages(now, |it| it.tag != Some(tag.into())));
            }
            Action::AddPeer { to, overlapping } => {
                net.call(host, |driver, _| driver.add_peer(address_of(host_of(to), overlapping))).ok()?;
            }
            Action::RemovePeer(peer) => {
                net.call(host, |driver, _| driver.remove_peer(PeerId((peer % 4).into()))).ok()?
            }
            Action::SetAccepts(accepts) => net[host].driver.set_accepts_peers(accepts),
            Action::LimitDatagrams(len) => {
                net.call(host, |driver, _| driver.limit_datagrams(len.into())).ok()?
            }
            Action::Close => net.close(host),
            Action::Restart { overlapping } => {
                self.boots += 1;
                net.restart(host, address_of(host, overlapping), |link| {
                    boot(link, self.settings, self.boots)
                });
                self.ops.retain(|op| op.host != host);
                self.registered.retain(|region| region.0 != host);
            }
            Action::Block(is_blocked) => net.set_blocked(host, is_blocked),
            Action::Run { log2_nanos } => net.run_for(1 << (log2_nanos % 27)),
            Action::Faults(percent) => net.faults = Faults::all((percent % 40).into()),
            Action::Inject { from, body } => net.inject(&net.forge(host_of(from), host, 0, &body)),
            Action::Replay { age, change } => self.replay(age, change)?,
        }
        Some(())
    }

    fn register(&mut self, host: usize, kind: u8, len: u16) -> Span {
        let (memory, mut heap) = (self.net[host].driver.memory_mut(), None);
        let span = match kind % 6 {
            4 => memory.register_vec(vec![4; len.into()]),
            5 => memory.allocate(len.into()),
            mode => {
                // SAFETY: it is dropped once its region has been deregistered, or its driver dropped.
                let (lent, buffer) = unsafe { Heap::lend(len, mode) };
                heap = Some(lent);
                memory.register(buffer)
            }
        };
        self.registered.push((host, span.region, heap));
        self.spans.push(span);
        span
    }

    fn expose(&mut self, host: usize, span: Span, writable: bool) {
        let readable = Access::new().read().idempotent();
        let access = if writable { readable.write() } else { readable };
        self.keys.extend(self.net[host].driver.expose(span, access, 1));
    }

    fn replay(&mut self, age: u8, change: Change) -> Option<()> {
        use ProbeField::*;
        let mut packet = self.net.log.iter().rev().nth(age.into())?.clone();
        match change {
            Change::FlipBits(flips) => {
                let reach = packet.bytes.len().min(96);
                for (at, bits) in flips {
                    packet.bytes[usize::from(at) % reach] ^= bits;
                }
            }
            Change::ProbeField { field, value } => {
                packet.probe_kind()?;
                let field = choose(&[Kind, Size, Job, Operation, SentAt, Incarnation, Token], field)?;
                packet.set_probe_field(field, value.get());
            }
            Change::Resize(len) => packet.bytes.resize(usize::from(len % 10_000), 0),
            Change::Source(host) => {
                packet.flow.source = self.net.address(usize::from(host) % HOSTS).source(0)
            }
            Change::Trim => {
                packet.trim(Trim::Fabric);
                self.net.inject(&packet);
                return Some(());
            }
        }
        packet.repair_checksums();
        self.net.inject(&packet);
        Some(())
    }

    /// A host panics if an operation completes twice, so it is enough to see that each has completed.
    fn wind_up(mut self) {
        let net = &mut self.net;
        net.run_for(MILLISECOND);
        for &op in &self.ops {
            assert_ne!(net.has_ended(op), net.cancel(op));
            assert!(net.has_ended(op));
        }
        for (host, region, _heap) in self.registered.drain(..) {
            net.call(host, |driver, now| driver.deregister(now, region)).unwrap();
        }
        net.run_for(MILLISECOND);
        for host in 0..HOSTS {
            let driver = &mut net[host].driver;
            // Ids count up from 0, and the first that was never given out is an error.
            let mut peer = 0;
            while driver.remove_peer(PeerId(peer)).is_ok() {
                peer += 1;
            }
            assert!(driver.unfinished().next().is_none() && driver.protocol().peer_ids().next().is_none());
            assert_eq!((driver.memory().region_count(), driver.memory().stashed_bytes()), (0, 0));
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let mut world = World::new(input.settings);
    for (host, action) in input.actions.into_iter().take(MAX_ACTIONS) {
        world.act(usize::from(host) % HOSTS, action);
    }
    world.wind_up();
});
