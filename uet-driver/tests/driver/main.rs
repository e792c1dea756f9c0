//! Drivers on a virtual network and clock.

mod congestion;
mod connecting;
mod cookies;
mod departure;
mod endpoints;
mod fairness;
mod heap;
mod matching;
mod memory;
mod misuse;
mod operations;
mod progress;

use uet_core::{Access, Congestion, DType, Matching, Nanos, PeerId, Placement, ReduceOp, Target};
use uet_driver::{CompletionKind, Error, ErrorKind, Operation};
use uet_testkit::{Fate, Faults, LATENCY, MILLISECOND, Network, Op, Packet, Rng, SECOND, seeds};

const RTT: Nanos = 2 * LATENCY;
const DAY: Nanos = 86_400 * SECOND;
/// Adding to zeros shows a byte that is placed twice.
const ADD: Placement = Placement::Reduce(DType::U8, ReduceOp::Sum);

/// Hosts that know each other by their numbers. A packet carries 1,024 bytes.
fn network(hosts: usize, seed: u64) -> Network {
    Network::new(hosts, &uet_testkit::config(Congestion::Both), seed)
}

fn data(len: usize) -> Vec<u8> {
    Rng::new(len as u64).bytes(len)
}

fn read_write() -> Access {
    Access::new().read().write()
}

/// Sends `data(len)` from host 0 to host 1.
fn send(net: &mut Network, tag: u64, len: usize) -> Op {
    net.send(0, PeerId(1), Some(tag), data(len))
}

/// Posts the receive for it.
fn recv(net: &mut Network, tag: u64, len: usize) -> Op {
    net.recv(1, Matching::tag(tag).from(PeerId(0)), vec![0; len], ADD)
}

/// Moves `len` bytes from host `from`, which knows the receiver as `peer`, to host `to`.
#[track_caller]
fn transfer(net: &mut Network, from: usize, peer: PeerId, to: usize, len: usize) {
    let receive = net.recv(to, Matching::tag(99), vec![0; len], ADD);
    let sent = net.send(from, peer, Some(99), data(len));
    assert!(net.finish(receive) == data(len));
    net.finish(sent);
}

#[track_caller]
fn assert_error(error: &Error, kind: ErrorKind, peer: Option<PeerId>, words: &str) {
    assert_eq!((error.kind(), error.peer()), (kind, peer), "{error}");
    assert!(error.to_string().contains(words), "{error}");
}
