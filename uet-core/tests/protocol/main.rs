//! Real endpoints on a virtual clock. Every test runs under every congestion mode.

mod cancelling;
mod channels;
mod congestion;
mod hostile;
mod life_cycle;
mod match_model;
mod matching;
mod peers;
mod policy;
mod properties;
mod recovery;
mod remote;

use uet_core::{Config, DType, Matching, Nanos, OpId, PeerId, Placement, ReduceOp};
use uet_testkit::{Dice, Host, LATENCY, MODES, Network};

const RTT: Nanos = 2 * LATENCY;
const MILLISECOND: Nanos = 1_000_000;
const SECOND: Nanos = 1_000 * MILLISECOND;
const ADD: Placement = Placement::Reduce(DType::U8, ReduceOp::Sum);

fn in_every_mode(hosts: usize, adjust: impl Fn(&mut Config), test: impl Fn(&mut Network)) {
    for (seed, mode) in (0..12).zip(MODES.into_iter().cycle()) {
        println!("seed {seed}, {mode:?}");
        let mut config = uet_testkit::config(mode);
        adjust(&mut config);
        test(&mut Network::new(hosts, &config, seed));
    }
}

fn with_a_pair(test: impl Fn(&mut Network)) {
    in_every_mode(2, |_| {}, test);
}

fn data(len: usize) -> Vec<u8> {
    Dice::new(len as u64).bytes(len)
}

/// A receive on host 1 that adds to zeros, so that a byte placed twice shows.
fn expect(net: &mut Network, tag: u64, len: usize) -> OpId {
    net.recv(1, Matching::tag(tag).from(PeerId(0)), vec![0; len], ADD)
}

fn send(net: &mut Network, tag: u64, len: usize) -> OpId {
    net.send(0, 1, data(len), |message| message.tag(tag))
}

/// Moves `len` bytes from host 0 to host 1. Returns how long they took to arrive.
fn transfer(net: &mut Network, len: usize) -> Nanos {
    let (start, receive, sent) = (net.now, expect(net, 0, len), send(net, 0, len));
    assert!(net.finish(receive) == data(len));
    let time = net.now - start;
    net.finish(sent);
    time
}

/// Calls the endpoint of one host directly.
fn call<T>(
    net: &mut Network,
    host: usize,
    act: impl FnOnce(&mut uet_core::Endpoint, Nanos, &mut uet_testkit::CheckedMemory) -> T,
) -> T {
    let Host { endpoint, memory, .. } = &mut net.hosts[host];
    act(endpoint, net.now, memory)
}

fn cancel_operation(net: &mut Network, host: usize, op: OpId) {
    call(net, host, |endpoint, now, memory| endpoint.cancel_operation(now, op, memory));
}

fn unexpected(net: &Network) -> usize {
    net.hosts[1].endpoint.unexpected().count()
}
