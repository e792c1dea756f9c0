//! The protocol, under real drivers on a virtual clock. Every test runs under every congestion mode.

mod bare;
mod cancelling;
mod channels;
mod congestion;
mod foreign;
mod hostile;
mod life_cycle;
mod match_model;
mod matching;
mod peers;
mod policy;
mod properties;
mod recovery;
mod remote;

use uet_core::{Config, DType, Envelope, Matching, Nanos, OpError, PeerId, Placement, ReduceOp};
use uet_driver::{Error, ErrorKind, Operation};
use uet_testkit::{LATENCY, MILLISECOND, MODES, Network, Op, Rng, SECOND};

const RTT: Nanos = 2 * LATENCY;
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
    Rng::new(len as u64).bytes(len)
}

/// A receive on host 1 that adds to zeros, so that a byte placed twice shows.
fn expect(net: &mut Network, tag: u64, len: usize) -> Op {
    net.recv(1, Matching::tag(tag).from(PeerId(0)), vec![0; len], ADD)
}

fn send(net: &mut Network, tag: u64, len: usize) -> Op {
    net.send(0, PeerId(1), Some(tag), data(len))
}

/// Moves `len` bytes from host 0 to host 1. Returns how long they took to arrive.
fn transfer(net: &mut Network, len: usize) -> Nanos {
    let (start, receive, sent) = (net.now, expect(net, 0, len), send(net, 0, len));
    assert!(net.finish(receive) == data(len));
    let time = net.now - start;
    net.finish(sent);
    time
}

/// Waits for an operation to succeed.
#[track_caller]
fn envelope(net: &mut Network, op: Op) -> Envelope {
    net.completion(op).envelope.unwrap()
}

/// Whether the driver's error is its wording of the core's.
fn reports(error: &Error, cause: OpError) -> bool {
    error.peer() == cause.peer() && error.to_string().contains(&cause.to_string())
}

#[track_caller]
fn assert_fails(net: &mut Network, op: Op, cause: OpError) {
    let error = net.failure(op);
    assert!(reports(&error, cause), "{error:?} is not {cause:?}");
}

/// Of the core's errors, only [`OpError::Limit`] is invalid and about no peer.
#[track_caller]
fn assert_is_beyond_a_limit(net: &mut Network, op: Op) {
    let error = net.failure(op);
    assert_eq!((error.kind(), error.peer()), (ErrorKind::Invalid, None), "{error}");
}

fn cancel_unmatched(net: &mut Network, op: Op) -> bool {
    net.call(op.host, |driver, _| driver.cancel_unmatched(op.id))
}

fn unexpected(net: &Network) -> usize {
    net[1].protocol().unexpected().count()
}
