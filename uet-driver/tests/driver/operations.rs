//! Contexts, timeouts, cancelling, and the errors that operations end with.

use super::*;
use std::time::Duration;
use uet_core::AtomicOp;
use uet_driver::{Driver, Options};
use uet_testkit::{Node, address};

/// A driver whose completions stay in its queue.
struct Bare(Driver);

impl Node for Bare {
    fn progress(&mut self, now: Nanos) -> bool {
        self.0.progress(now)
    }

    fn next_deadline(&mut self, now: Nanos) -> Option<Nanos> {
        self.0.next_deadline(now)
    }
}

#[test]
fn each_operation_of_a_batch_returns_its_context_once() {
    let mut net = Network::empty(1);
    net.faults = Faults::all(5);
    let options = Options::new(uet_testkit::config(Congestion::Both));
    net.add(address(0, 16), |link| Bare(Driver::new(link, options).unwrap()));
    let driver = &mut net[0].0;
    let itself = driver.add_peer(driver.address()).unwrap();
    let region = driver.memory_mut().register_vec(vec![0; 16]);
    let at = Target::new(itself).at(driver.expose(region, read_write(), 1).unwrap(), 8);
    let mut expected = Vec::new();
    // Contexts are the caller's business: they may repeat, and have any value.
    for context in (0..200).chain([0, u64::MAX]) {
        for (operation, kind) in [
            (Operation::send(itself, None, b"message"), CompletionKind::Send),
            (Operation::recv(Matching::untagged(), region.part(0, 8)), CompletionKind::Recv),
            (Operation::write(at, b"written").data(1), CompletionKind::Write),
            (Operation::await_immediate(), CompletionKind::Immediate),
            (Operation::read(at, region.part(0, 8)), CompletionKind::Read),
            (Operation::atomic(at, AtomicOp::Sum, DType::U8, &[1]), CompletionKind::Atomic),
            (Operation::fetch(at, AtomicOp::Sum, DType::U8, 1, 0), CompletionKind::Fetch),
        ] {
            driver.post(0, operation, context).unwrap();
            expected.push((context, format!("{kind:?}")));
        }
    }
    assert_eq!(driver.unfinished().count(), expected.len());
    net.run_for(5 * SECOND);

    let mut found = Vec::new();
    while let Some(completion) = net[0].0.poll_completion() {
        assert!(completion.error.is_none() && completion.peer == Some(itself), "{completion:?}");
        found.push((completion.context, format!("{:?}", completion.kind)));
    }
    expected.sort();
    found.sort();
    assert_eq!(found, expected);
    assert!(net[0].0.unfinished().count() == 0 && net.fault_counts.lost > 10);
}

#[test]
fn receives_wait_for_days() {
    let mut config = uet_testkit::config(Congestion::Both);
    // A receive from one peer has that peer probed twenty times in each timeout.
    config.peer_timeout = 600 * SECOND;
    let net = &mut Network::new(2, &config, 1);
    let (from_any, from_one) = (net.recv(1, Matching::tag(1), vec![0; 5], ADD), recv(net, 2, 6));
    let immediate = net.post(1, Operation::await_immediate());
    net.run_for(3 * DAY);
    assert_eq!(net[1].driver.unfinished().count(), 3);

    let at = Target::new(PeerId(1)).at(net.expose(1, vec![0], read_write()).1, 0);
    send(net, 1, 5);
    send(net, 2, 6);
    net.post(0, Operation::write(at, b"x").data(77));
    assert!(net.finish(from_any) == data(5) && net.finish(from_one) == data(6));
    assert_eq!(net.completion(immediate).value, 77);
}

#[test]
fn a_timeout_ends_its_operation_on_time_and_no_other() {
    let net = &mut network(2, 1);
    let patient = recv(net, 1, 5);
    for (matching, peer) in [(Matching::tag(2), None), (Matching::tag(2).from(PeerId(0)), Some(PeerId(0)))] {
        let start = net.now;
        let receive =
            net.start(1, vec![0; 5], |span| Operation::recv(matching, span).timeout(Duration::from_secs(20)));
        assert_error(&net.failure(receive), ErrorKind::Timeout, peer, "after 20.0s");
        assert_eq!(net.now - start, 20 * SECOND);
    }
    send(net, 1, 5);
    assert!(net.finish(patient) == data(5));
}

#[test]
fn the_earlier_of_two_timeouts_counts_and_neither_outlives_its_operation() {
    let net = &mut network(2, 1);
    let first = net.post(1, Operation::await_immediate().timeout(Duration::MAX));
    for seconds in [1, 2] {
        net.call(1, |driver, now| driver.set_timeout(now, first.id, Duration::from_secs(seconds)));
    }
    assert_eq!((net.failure(first).kind(), net.now), (ErrorKind::Timeout, SECOND));
    // This one takes the first one's place in the driver's table.
    let second = net.post(1, Operation::await_immediate());
    net.run_for(DAY);
    assert!(!net.has_ended(second));
}

#[test]
fn a_send_that_has_timed_out_is_not_taken_for_its_retry() {
    let net = &mut network(2, 1);
    let timeout = Duration::from_secs(1);
    let first =
        net.start(0, vec![1; 2 << 20], |span| Operation::send(PeerId(1), Some(1), span).timeout(timeout));
    assert_error(&net.failure(first), ErrorKind::Timeout, Some(PeerId(1)), "peer 1");
    assert_eq!(net.total(|it| it.deferred), 1);
    let retry = send(net, 1, 2 << 20);
    net.run_for(MILLISECOND);
    let receive = recv(net, 1, 2 << 20);
    assert!(net.finish(receive) == data(2 << 20));
    net.finish(retry);
}

#[test]
fn cancelling_ends_an_operation_at_once_and_tells_the_other_end() {
    for cancels_the_send in [true, false] {
        let net = &mut network(2, 1);
        let (sent, receive) = (send(net, 1, 500_000), recv(net, 1, 500_000));
        net.run_for(RTT);
        assert!(net[1].placed() > 0);
        let (cancelled, other) = if cancels_the_send { (sent, receive) } else { (receive, sent) };
        assert!(net.cancel(cancelled) && net.has_ended(cancelled) && !net.cancel(cancelled));
        assert_error(&net.failure(cancelled), ErrorKind::Cancelled, None, "cancelled");
        assert_error(&net.failure(other), ErrorKind::Aborted, Some(PeerId(cancelled.host as u32)), "");
        transfer(net, 0, PeerId(1), 1, 5000);
    }
}

#[test]
fn an_operation_can_be_failed_with_the_callers_error() {
    let net = &mut network(2, 1);
    let (receive, reason) = (recv(net, 1, 5), Error::new(ErrorKind::Internal, "the job was stopped"));
    assert!(net.call(1, |driver, now| driver.fail(now, receive.id, &reason)));
    assert_error(&net.failure(receive), ErrorKind::Internal, None, "the job was stopped");
}

#[test]
fn a_dead_peer_fails_each_kind_of_operation_and_is_named() {
    let net = &mut network(3, 1);
    let at = Target::new(PeerId(1)).at(net.expose(1, vec![0; 8], read_write()).1, 0);
    transfer(net, 0, PeerId(1), 1, 10);
    net.kill(1);
    let from_any = net.recv(0, Matching::tag(1), vec![0; 5], ADD);
    let from_another = net.recv(0, Matching::tag(2).from(PeerId(2)), vec![0; 5], ADD);
    for op in [
        send(net, 1, 5),
        net.recv(0, Matching::tag(3).from(PeerId(1)), vec![0; 5], ADD),
        net.post(0, Operation::write(at, b"x")),
        net.start(0, vec![0; 8], |span| Operation::read(at, span)),
        net.post(0, Operation::fetch(at, AtomicOp::Sum, DType::U64, 1, 0)),
    ] {
        let error = net.failure(op);
        assert_error(&error, ErrorKind::Peer, Some(PeerId(1)), "peer 1 at 10.0.0.1:4793");
        assert_eq!(error.rank(), None);
    }
    assert!((10 * SECOND..11 * SECOND).contains(&net.now));
    for (tag, receive) in [(1, from_any), (2, from_another)] {
        net.send(2, PeerId(0), Some(tag), data(5));
        assert!(net.finish(receive) == data(5));
    }
}

#[test]
fn a_pause_of_our_own_is_not_a_peers_death() {
    let net = &mut network(2, 1);
    let receive = recv(net, 1, 5);
    net.run_for(SECOND);
    net.pause(1);
    net.run_for(DAY);
    net.resume(1);
    net.run_for(SECOND);
    send(net, 1, 5);
    assert!(net.finish(receive) == data(5));
}
