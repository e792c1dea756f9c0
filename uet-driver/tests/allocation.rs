//! What a driver takes from the heap. The counters are the whole process's, so this program has a single test.

use bytes::Bytes;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use std::alloc::System;
use std::time::Duration;
use uet_core::{Access, AtomicOp, DType, Matching, Nanos, PeerId, Span, Target};
use uet_driver::{Buffer, CompletionKind, Driver, Operation, Options};
use uet_testkit::{Faults, MILLISECOND, Network, Node, SECOND, VirtualLink, address};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const SERVER: usize = 0;
const PAGE: u64 = 20_000;

/// A driver whose allocations are counted apart from the network's.
struct Metered {
    driver: Driver,
    region: Span,
    key: u64,
    /// Calls to the allocator, and the bytes that are held as a result.
    allocations: usize,
    held: isize,
    unfinished: usize,
    joined: usize,
    left: usize,
}

impl Metered {
    fn new(link: VirtualLink, seed: u64) -> Self {
        let mut options = Options::for_endpoint(&link, None).unwrap();
        // Counters for each path would allocate when a path is first used, which may be at any time.
        (options.protocol.seed, options.protocol.counts_paths, options.accepts_peers) = (seed, false, true);
        let mut driver = Driver::new(link, options).unwrap();
        let region = driver.memory_mut().register_vec(vec![0; 2 * PAGE as usize]);
        let key = driver.expose(region, Access::new().read().write(), 1).unwrap();
        Self { driver, region, key, allocations: 0, held: 0, unfinished: 0, joined: 0, left: 0 }
    }

    fn metered<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let meter = stats_alloc::Region::new(HEAP);
        let result = work(self);
        let change = meter.change();
        self.allocations += change.allocations + change.reallocations;
        self.held += change.bytes_allocated as isize - change.bytes_deallocated as isize;
        result
    }

    fn take_completions(&mut self) {
        while let Some(completion) = self.driver.poll_completion() {
            match completion.kind {
                CompletionKind::PeerJoined => self.joined += 1,
                CompletionKind::PeerLeft => {
                    self.left += 1;
                    self.driver.remove_peer(completion.peer.unwrap()).unwrap();
                }
                _ => {
                    assert!(completion.error.is_none(), "{completion:?}");
                    self.unfinished -= 1;
                }
            }
        }
    }
}

impl Node for Metered {
    fn progress(&mut self, now: Nanos) -> bool {
        self.metered(|node| {
            let has_worked = node.driver.progress(now);
            node.take_completions();
            has_worked
        })
    }

    fn next_deadline(&mut self, now: Nanos) -> Option<Nanos> {
        self.metered(|node| node.driver.next_deadline(now))
    }
}

fn post(net: &mut Network<Metered>, host: usize, operation: Operation) {
    let now = net.now;
    net[host].metered(|node| node.driver.post(now, operation, 0).unwrap());
    net[host].unfinished += 1;
}

fn settle(net: &mut Network<Metered>) {
    net.run_until(|net| net.nodes().all(|node| node.unfinished == 0));
}

/// Every kind of operation and buffer, from host 1 to the server. Each is the other's peer 0.
fn exchange(net: &mut Network<Metered>, shared: &Bytes) {
    let (ours, theirs) = (net[1].region.part(0, PAGE), net[SERVER].region.part(0, PAGE));
    let (peer, timeout) = (PeerId(0), Duration::from_secs(100));
    let at = Target::new(peer).at(net[SERVER].key, PAGE);
    let pieces = Buffer::pieces([ours.part(0, 10), ours.part(100, 9000)]).unwrap();
    post(net, SERVER, Operation::recv(Matching::tag(1).from(peer), theirs).timeout(timeout));
    post(net, SERVER, Operation::recv(Matching::tag(0).ignoring(2), theirs));
    post(net, SERVER, Operation::await_immediate());
    post(net, 1, Operation::send(peer, Some(1), ours).data(7).timeout(timeout));
    post(net, 1, Operation::send(peer, Some(2), pieces).channel(1));
    post(net, 1, Operation::send(peer, Some(4), b"unexpected"));
    post(net, 1, Operation::send(peer, Some(5), shared.clone()));
    post(net, 1, Operation::write(at, ours).data(1));
    post(net, 1, Operation::read(at, net[1].region.part(PAGE, PAGE)));
    post(net, 1, Operation::atomic(at, AtomicOp::Sum, DType::U32, ours.part(0, 400)));
    post(net, 1, Operation::fetch(at, AtomicOp::Sum, DType::U64, 1, 0));
    settle(net);
    for tag in [4, 5] {
        post(net, SERVER, Operation::recv(Matching::tag(tag), theirs));
    }
    settle(net);
}

fn posting_and_completing_allocate_nothing() {
    let net = &mut Network::empty(1);
    for host in [SERVER, 1] {
        net.add(address(host, 16), |link| Metered::new(link, host as u64));
    }
    post(net, 1, Operation::connect(net.address(SERVER)));
    settle(net);
    let shared = Bytes::from(vec![1; 10_000]);
    let mut allocations_in = |rounds| {
        let before: usize = net.nodes().map(|node| node.allocations).sum();
        for _ in 0..rounds {
            exchange(net, &shared);
        }
        net.nodes().map(|node| node.allocations).sum::<usize>() - before
    };
    assert!(allocations_in(200) > 0, "the meter works");
    assert_eq!(allocations_in(1000), 0);
}

/// Clients come ten at a time, on ports that sometimes overlap their predecessors'. Each reads a page, and leaves
/// a message that nobody receives. Half of them close, and half die.
fn three_thousand_clients_are_served_in_flat_memory() {
    let net = &mut Network::empty(1);
    net.faults = Faults::loss(2);
    for host in 0..=10 {
        net.add(address(host, 16), |link| Metered::new(link, 0));
    }
    let mut held = Vec::new();
    for round in 0..300 {
        for host in 1..=10 {
            let first_source = 20_000 + (round * 7919 % 300) as u16;
            let address = uet_core::link::Address::new(net.address(host).listening(), first_source, 16);
            net.restart(host, address, |link| Metered::new(link, round << 8 | host as u64));
            post(net, host, Operation::connect(net.address(SERVER)));
        }
        settle(net);
        for host in 1..=10 {
            let (at, page) = (Target::new(PeerId(0)).at(net[SERVER].key, 0), net[host].region.part(0, PAGE));
            post(net, host, Operation::read(at, page));
            post(net, host, Operation::send(PeerId(0), Some(1), &[0; 1000]));
        }
        settle(net);
        let now = net.now;
        for host in 1..=5 {
            net[host].driver.close(now);
            net.kill(host + 5);
        }
        net.run_for(10 * MILLISECOND);
        if round % 50 == 49 {
            for host in 1..=5 {
                net.kill(host);
            }
            net.run_for(12 * SECOND);
            held.push(net[SERVER].held);
        }
    }
    let server = &net[SERVER];
    assert_eq!((server.joined, server.left, server.driver.memory().region_count()), (3000, 3000, 1));
    assert!(net.fault_counts.lost > 500);
    // A leak of as little as eight bytes a client would show.
    assert!(held[5] - held[1] < 2000 * 8, "the server held {held:?} bytes after each 500 clients");
}

#[test]
fn the_heap_stays_as_it_is() {
    posting_and_completing_allocate_nothing();
    three_thousand_clients_are_served_in_flat_memory();
}
