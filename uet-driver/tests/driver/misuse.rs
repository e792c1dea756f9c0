//! Wrong handles, ranges, states and settings are errors, and do no harm.

use super::*;
use uet_core::link::Address;
use uet_core::{AtomicOp, RegionId, Span};
use uet_driver::{Buffer, Driver, MAX_PIECES, OperationId, Options, ProbePlan};
use uet_testkit::{Host, VirtualLink, address};

/// Every call that takes a span refuses this one.
#[track_caller]
fn assert_refused(net: &mut Network, span: Span, words: &str) {
    let good = net[0].driver.memory_mut().register_vec(vec![0; 8]);
    let (at, regions) = (Target::new(PeerId(1)).at(1, 0), net[0].driver.memory().region_count());
    let mut errors = Vec::new();
    for operation in [
        Operation::send(PeerId(1), None, span),
        Operation::send(PeerId(1), None, Buffer::copy_of(span)),
        Operation::send(PeerId(1), None, Buffer::pieces([good, span]).unwrap()),
        Operation::recv(Matching::untagged(), span),
        Operation::write(at, span),
        Operation::read(at, span),
        Operation::atomic(at, AtomicOp::Sum, DType::U8, span),
    ] {
        errors.push(net.try_post(0, operation).unwrap_err());
    }
    errors.push(net[0].driver.expose(span, Access::new().read(), 1).unwrap_err());
    let memory = net[0].driver.memory_mut();
    errors.extend([
        memory.read(span, &mut [0; 8]).unwrap_err(),
        memory.write(span, &[0; 8]).unwrap_err(),
        memory.copy(span, good).unwrap_err(),
        memory.copy(good, span).unwrap_err(),
        memory.modify(span, |_| unreachable!()).unwrap_err(),
    ]);
    for error in errors {
        assert_error(&error, ErrorKind::Invalid, None, words);
    }
    assert_eq!((net[0].driver.memory().region_count(), net[0].driver.unfinished().count()), (regions, 0));
}

#[test]
fn a_span_must_lie_within_its_region() {
    let net = &mut network(2, 1);
    // The memory behind this region is longer than the region.
    let whole = net[0].driver.memory_mut().allocate(100);
    for (offset, len) in [(93, 8), (101, 0), (0, 101), (u64::MAX, 8), (8, u64::MAX)] {
        assert_refused(net, whole.part(offset, len), "outside the region of 100 bytes");
    }
    let memory = net[0].driver.memory_mut();
    assert!(memory.read(whole.part(100, 0), &mut []).is_ok());
    assert!(memory.read(whole, &mut [0; 99]).is_err() && memory.write(whole, &[0; 101]).is_err());
    assert!(memory.copy(whole.part(0, 10), whole.part(50, 11)).is_err());
}

#[test]
fn a_copy_within_a_region_must_not_overlap_itself() {
    let net = &mut network(1, 1);
    let memory = net[0].driver.memory_mut();
    let whole = memory.register_vec(data(40_000));
    let error = memory.copy(whole.part(0, 20_000), whole.part(19_999, 20_000)).unwrap_err();
    assert_error(&error, ErrorKind::Invalid, None, "overlap");
    memory.copy(whole, whole).unwrap();
    memory.copy(whole.part(0, 20_000), whole.part(20_000, 20_000)).unwrap();
    assert!(net.read(0, whole) == data(40_000)[..20_000].repeat(2));
}

#[test]
fn a_stale_region_and_another_drivers_are_unknown() {
    // Both drivers have the default seed.
    let net = &mut Network::empty(1);
    for host in [0, 1] {
        net.add(address(host, 32), |link| Host::new(link, Options::new(uet_core::Config::default())));
        for peer in [0, 1] {
            net[host].driver.add_peer(address(peer, 32)).unwrap();
        }
    }
    let [_, foreign] = [0, 1].map(|host| net[host].driver.memory_mut().register_vec(vec![0; 8]));
    let stale = net[0].driver.memory_mut().register_vec(vec![7; 8]);
    assert_eq!(net[0].driver.deregister(0, stale.region).unwrap(), [7; 8]);
    for span in [stale, foreign, Span::new(RegionId(0), 8)] {
        assert_refused(net, span, "not registered");
        assert_error(&net[0].driver.deregister(0, span.region).unwrap_err(), ErrorKind::Invalid, None, "");
    }
    let [ours, theirs] = [0, 1].map(|host| net.post(host, Operation::await_immediate()));
    assert!(!net[0].driver.cancel(0, theirs.id) && net.cancel(ours));
}

#[test]
fn a_handle_with_any_bit_changed_names_nothing() {
    let net = &mut network(2, 1);
    let region = net[0].driver.memory_mut().register_vec(vec![0; 8]);
    let receive = net.post(0, Operation::recv(Matching::untagged(), region));
    for bit in 0..64 {
        let driver = &mut net[0].driver;
        let id = OperationId::from_bits(receive.id.to_bits() ^ 1 << bit);
        assert!(!driver.cancel(0, id) && !driver.cancel_unmatched(id), "bit {bit}");
        assert!(driver.deregister(0, RegionId(region.region.0 ^ 1 << bit)).is_err(), "bit {bit}");
    }
    net.send(1, PeerId(0), None, data(8));
    net.finish(receive);
    assert!(net.read(0, region) == data(8));
}

#[test]
fn an_unknown_peer_is_invalid_and_a_removed_one_is_named() {
    let net = &mut network(2, 1);
    net[0].driver.remove_peer(PeerId(1)).unwrap();
    for (peer, kind, named) in
        [(PeerId(2), ErrorKind::Invalid, None), (PeerId(1), ErrorKind::Peer, Some(PeerId(1)))]
    {
        for operation in [
            Operation::send(peer, None, b"x"),
            Operation::recv(Matching::untagged().from(peer), Buffer::pieces(Vec::<Span>::new()).unwrap()),
            Operation::fetch(Target::new(peer).at(1, 0), AtomicOp::Sum, DType::U8, 1, 0),
            Operation::probe(peer, ProbePlan::Measure),
        ] {
            assert_error(&net.try_post(0, operation).unwrap_err(), kind, named, &format!("peer {}", peer.0));
        }
        assert_eq!(net[0].driver.peer_address(peer), None);
    }
    assert!(net[0].driver.remove_peer(PeerId(2)).is_err() && net[0].driver.remove_peer(PeerId(1)).is_ok());
    assert_eq!(net[0].driver.memory().region_count(), 0);
}

#[test]
fn an_address_or_id_that_cannot_be_a_peers_is_refused() {
    let net = &mut network(2, 1);
    let ipv6 = Address::new("[2001:db8::1]:4793".parse().unwrap(), 50_000, 16);
    let two_planes = address(5, 16).with_plane([10, 1, 0, 5].into()).unwrap();
    let foreign = Address::foreign([10, 0, 0, 1].into());
    for (error, words) in [
        (net[0].driver.add_peer(ipv6).unwrap_err(), "one IP version"),
        (net[0].driver.add_peer(two_planes).unwrap_err(), "2 planes"),
        (net[0].driver.add_peer(foreign).unwrap_err(), "same ports"),
        (net[0].driver.insert_peer(PeerId(7), address(1, 16)).unwrap_err(), "same ports"),
        (net[0].driver.insert_peer(PeerId(1), address(7, 16)).unwrap_err(), "another id"),
        (net[0].driver.insert_peer(PeerId(u32::MAX), address(7, 16)).unwrap_err(), "another id"),
        (net.try_post(0, Operation::connect(ipv6)).unwrap_err(), "one IP version"),
        (net.try_post(0, Operation::connect(foreign)).unwrap_err(), "use add_peer"),
    ] {
        assert_error(&error, ErrorKind::Invalid, None, words);
    }
    transfer(net, 0, PeerId(1), 1, 10);
}

#[test]
fn an_operation_that_makes_no_sense_is_invalid() {
    let net = &mut network(2, 1);
    let at = Target::new(PeerId(1)).at(net.expose(1, vec![0; 16], read_write()).1, 0);
    let span = net[0].driver.memory_mut().register_vec(vec![0; 8]);
    for (error, words) in [
        (net.try_post(0, Operation::read(at, span).data(1)).unwrap_err(), "carries data"),
        (net.try_post(0, Operation::write(at, span).placement(ADD)).unwrap_err(), "has a placement"),
        (Buffer::pieces([span; MAX_PIECES + 1]).unwrap_err(), "at most 4 pieces"),
        (Buffer::pieces([b"copied"]).unwrap_err(), "a piece must be"),
        (net[0].driver.expose(span, read_write().index(4096), 1).unwrap_err(), "4095"),
        (net[0].driver.limit_datagrams(100).unwrap_err(), "too small"),
    ] {
        assert_error(&error, ErrorKind::Invalid, None, words);
    }
    // The protocol finds these, so they are posted and then fail.
    for operation in [
        Operation::recv(Matching::untagged().queue(4096), span),
        Operation::send(Target::new(PeerId(1)).index(4096), None, span),
        Operation::atomic(at, AtomicOp::SwapIfEqual, DType::U64, span),
        Operation::atomic(at, AtomicOp::Sum, DType::U32, span.part(0, 7)),
    ] {
        let op = net.post(0, operation);
        assert_eq!(net.failure(op).kind(), ErrorKind::Invalid);
    }
    assert_eq!(net[0].driver.memory().region_count(), 1);
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let mut config = uet_testkit::config(Congestion::Both);
    let error = Driver::new(VirtualLink::unplugged(address(0, 8)), Options::new(config.clone())).unwrap_err();
    assert_error(&error, ErrorKind::Invalid, None, "8 source ports");
    config.payload_size = 100;
    let error = Driver::new(VirtualLink::unplugged(address(0, 16)), Options::new(config)).unwrap_err();
    assert_error(&error, ErrorKind::Invalid, None, "payload_size");
}

#[test]
fn a_receive_cannot_reduce_without_kernels() {
    let options = Options::new(uet_testkit::config(Congestion::Both));
    let mut driver = Driver::new(VirtualLink::unplugged(address(0, 16)), options).unwrap();
    let span = driver.memory_mut().register_vec(vec![0; 8]);
    let error = driver.post(0, Operation::recv(Matching::untagged(), span).placement(ADD), 0).unwrap_err();
    assert_error(&error, ErrorKind::Invalid, None, "set_reducer");
}

#[test]
fn a_closed_driver_takes_no_operation_and_finishes_its_sends() {
    let net = &mut network(2, 1);
    let (receive, sent) = (recv(net, 1, 100_000), send(net, 1, 100_000));
    net.close(0);
    let error = net.try_post(0, Operation::send(PeerId(1), None, b"late")).unwrap_err();
    assert_error(&error, ErrorKind::Closed, None, "closed");
    assert!(!net[0].driver.is_closed() && net.finish(receive) == data(100_000));
    net.finish(sent);
    net.run_for(MILLISECOND);
    assert!(net[0].driver.is_closed());
}
