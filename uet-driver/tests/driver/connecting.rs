//! Connecting to an endpoint that accepts peers, and finding the path MTU.

use super::endpoints::*;
use super::*;
use std::time::Duration;
use uet_core::link::Address;
use uet_core::{AtomicOp, Delivery};
use uet_driver::ProbePlan;
use uet_testkit::{Host, ProbeKind, address};

#[test]
fn connecting_takes_two_round_trips_and_then_either_end_can_send() {
    for security in BOTH_SECURITIES {
        let net = &mut server_and_clients(1, 1, security);
        let op = start_connecting(net, 1, SERVER);
        let completion = net.completion(op);
        let (server, report) = (completion.peer.unwrap(), completion.path.unwrap());
        assert_eq!((net.now, report.least_rtt), (2 * RTT, Some(Duration::from_nanos(RTT))));
        assert_eq!(report.longest_datagram, net[1].driver.full_datagram());
        let [client] = joined(net, SERVER)[..] else { panic!("one peer joins") };
        assert_eq!(net[SERVER].driver.peer_address(client), Some(net.address(1)));
        transfer(net, SERVER, client, 1, 100_000);
        transfer(net, 1, server, SERVER, 100_000);
        // A second connection is the same one.
        assert_eq!((connect(net, 1, SERVER), joined(net, SERVER).len()), (server, 1));
    }
}

#[test]
fn each_of_many_clients_joins_once_on_a_bad_network() {
    for seed in seeds(20) {
        println!("seed {seed}");
        let net = &mut server_and_clients(12, seed, BOTH_SECURITIES[seed as usize % 2]);
        net.faults = Faults { loss: 20, ..Faults::all(10) };
        let ops: Vec<_> = (1..=12).map(|host| start_connecting(net, host, SERVER)).collect();
        for op in ops {
            let server = net.completion(op).peer.unwrap();
            transfer(net, op.host, server, SERVER, 20_000);
        }
        net.run_for(SECOND);
        assert_eq!((joined(net, SERVER).len(), left(net, SERVER).len()), (12, 0));
        let counts = net.fault_counts;
        assert!(
            [counts.lost, counts.trimmed, counts.duplicated, counts.corrupted].iter().all(|&count| count > 5)
        );
    }
}

#[test]
fn two_ends_may_connect_to_each_other_at_once() {
    for seed in seeds(40) {
        println!("seed {seed}");
        let (net, rng) =
            (&mut server_and_clients(1, seed, BOTH_SECURITIES[seed as usize % 2]), &mut Rng::new(seed));
        net.faults = Faults::all(rng.pick(&[0, 15]));
        for host in [0, 1] {
            net[host].driver.set_accepts_peers(rng.chance(50));
        }
        let first = start_connecting(net, 0, 1);
        net.run_for(rng.pick(&[0, LATENCY, RTT, 2 * RTT]));
        let second = start_connecting(net, 1, 0);
        let peers = [first, second].map(|op| net.completion(op).peer.unwrap());
        net.faults = Faults::default();
        net.run_for(30 * SECOND);
        for host in [0, 1] {
            transfer(net, host, peers[host], 1 - host, 10_000);
            assert!(peers[host] == PeerId(0) && left(net, host).is_empty());
        }
    }
}

#[test]
fn a_smaller_path_mtu_in_either_direction_limits_both_ends() {
    for security in BOTH_SECURITIES {
        for (from, to) in [(1, SERVER), (SERVER, 1)] {
            let net = &mut server_and_clients(2, 1, security);
            net.set_path_mtu(from, to, 1472);
            net.faults = Faults::loss(10);
            let op = start_connecting(net, 1, SERVER);
            let completion = net.completion(op);
            assert_eq!(completion.path.unwrap().longest_datagram, 1472);
            net.run_for(MILLISECOND);
            let too_long = net.fault_counts.too_long;
            assert!(too_long > 0);

            let server = completion.peer.unwrap();
            transfer(net, 1, server, SERVER, 50_000);
            transfer(net, SERVER, joined(net, SERVER)[0], 1, 50_000);
            let key = net.expose(SERVER, vec![0; 50_000], read_write().idempotent()).1;
            let at = Target::new(server).at(key, 0);
            let add =
                net.start(1, data(50_000), |span| Operation::atomic(at, AtomicOp::Sum, DType::U8, span));
            net.finish(add);
            for delivery in [Delivery::Rud, Delivery::Rod, Delivery::Rudi] {
                let at = Target::new(server).delivery(delivery).at(key, 0);
                let read = net.start(1, vec![0; 50_000], |span| Operation::read(at, span));
                assert!(net.finish(read) == data(50_000));
            }
            assert_eq!(net.fault_counts.too_long, too_long);

            // The limit is for that peer alone.
            connect(net, 2, SERVER);
            transfer(net, SERVER, joined(net, SERVER)[1], 2, 50_000);
            assert!(net.log.iter().rev().take(40).any(|packet| packet.to == 2 && packet.bytes.len() > 8192));
        }
    }
}

/// The link panics if it is given a datagram that is too long for it.
#[test]
fn ends_whose_links_differ_agree_on_the_smaller() {
    for small in [SERVER, 1] {
        let net = &mut server_and_clients(1, 1, Security::Crc);
        net.restart(small, net.address(small), |mut link| {
            link.max_datagram = 1472;
            server(link, 7, Security::Crc)
        });
        let server = connect(net, 1, SERVER);
        let start = net.log.len();
        transfer(net, 1, server, SERVER, 50_000);
        transfer(net, SERVER, joined(net, SERVER)[0], 1, 50_000);
        let at = Target::new(server).at(net.expose(SERVER, data(50_000), read_write()).1, 0);
        let read = net.start(1, vec![0; 50_000], |span| Operation::read(at, span));
        assert!(net.finish(read) == data(50_000));
        assert!(net.log[start..].iter().all(|packet| packet.bytes.len() <= 1472));
    }
}

#[test]
fn a_connection_that_nobody_accepts_fails_with_the_reason_and_leaves_no_peer() {
    let spoilers: [fn(&mut Network); 4] = [
        |net| drop(net.kill(SERVER)),
        |net| net[SERVER].driver.set_accepts_peers(false),
        |net| net.close(SERVER),
        |net| net.restart(SERVER, net.address(SERVER), |link| server(link, 7, Security::Tss(2))),
    ];
    for spoil in spoilers {
        let net = &mut server_and_clients(1, 1, Security::Tss(1));
        spoil(net);
        let op = start_connecting(net, 1, SERVER);
        assert_error(&net.failure(op), ErrorKind::Peer, Some(PeerId(0)), "accepts peers");
        assert!((10 * SECOND..11 * SECOND).contains(&net.now));
        assert_eq!(net[1].driver.peer_address(PeerId(0)), None);
        assert!(net.nodes().all(|host| host.peers_of(CompletionKind::PeerJoined).is_empty()));
    }
}

#[test]
fn a_server_that_starts_late_is_found() {
    let net = &mut server_and_clients(1, 1, Security::Crc);
    net.kill(SERVER);
    let op = start_connecting(net, 1, SERVER);
    net.run_for(5 * SECOND);
    net.restart(SERVER, net.address(SERVER), |link| server(link, 7, Security::Crc));
    net.finish(op);
    assert!(net.now < 5 * SECOND + 200 * MILLISECOND);
}

#[test]
fn a_pause_of_our_own_does_not_use_up_the_time_for_connecting() {
    let net = &mut server_and_clients(1, 1, Security::Crc);
    let op = start_connecting(net, 1, SERVER);
    net.pause(1);
    net.run_for(60 * SECOND);
    net.resume(1);
    net.finish(op);
    assert_eq!(joined(net, SERVER).len(), 1);
}

#[test]
fn connecting_ends_with_a_cancel_a_timeout_or_closing() {
    let net = &mut server_and_clients(1, 1, Security::Crc);
    drop_all(net, is_probe(ProbeKind::Accept));
    let cancelled = start_connecting(net, 1, SERVER);
    net.run_for(MILLISECOND);
    assert!(net.cancel(cancelled) && net.failure(cancelled).kind() == ErrorKind::Cancelled);

    let timed = net.post(1, Operation::connect(net.address(SERVER)).timeout(Duration::from_millis(5)));
    assert_eq!(net.failure(timed).kind(), ErrorKind::Timeout);

    let closed = start_connecting(net, 1, SERVER);
    net.run_for(MILLISECOND);
    net.close(1);
    assert_eq!(net.failure(closed).kind(), ErrorKind::Closed);
    // The server had accepted each time, and is told that the client has gone.
    net.run_for(MILLISECOND);
    assert!(joined(net, SERVER).len() == 3 && left(net, SERVER) == joined(net, SERVER));
}

#[test]
fn a_failed_connection_leaves_no_messages_behind() {
    let net = &mut server_and_clients(1, 1, Security::Crc);
    drop_all(net, is_probe(ProbeKind::Accept));
    let op = start_connecting(net, 1, SERVER);
    net.run_for(MILLISECOND);
    let greeting = net.send(SERVER, joined(net, SERVER)[0], None, data(100));
    net.finish(greeting);
    assert_eq!(net[1].stashed(), 100);
    net.cancel(op);
    assert_eq!(net[1].stashed(), 0);
}

#[test]
fn a_peer_that_was_added_meanwhile_outlasts_a_failed_connection() {
    let net = &mut server_and_clients(1, 1, Security::Crc);
    let (op, address) = (start_connecting(net, 1, SERVER), net.address(SERVER));
    let peer = net[1].driver.add_peer(address).unwrap();
    net.cancel(op);
    assert_eq!(net[1].driver.peer_address(peer), Some(address));
}

#[test]
fn a_full_server_accepts_again_once_a_peer_has_left() {
    let net = &mut server_and_clients(3, 1, Security::Crc);
    net.restart(SERVER, net.address(SERVER), |link| {
        let mut options = options(&link, 7, Security::Crc);
        (options.accepts_peers, options.protocol.max_peers) = (true, 2);
        Host::new(link, options)
    });
    // With a path MTU to remember, the protocol needs room for each peer at once.
    for host in 1..=3 {
        net.set_path_mtu(host, SERVER, 1472);
    }
    connect(net, 1, SERVER);
    connect(net, 2, SERVER);
    let third = start_connecting(net, 3, SERVER);
    net.run_for(SECOND);
    assert!(!net.has_ended(third));
    net.close(1);
    let server = net.completion(third).peer.unwrap();
    transfer(net, 3, server, SERVER, 10_000);
}

#[test]
fn a_client_on_the_address_of_another_implementation_is_not_told_that_it_has_joined() {
    let net = &mut server_and_clients(1, 1, Security::Crc);
    net[SERVER].driver.add_peer(Address::foreign(address(1, SOURCE_PORTS).listening().ip())).unwrap();
    let op = start_connecting(net, 1, SERVER);
    assert!(net.failure(op).kind() == ErrorKind::Peer && joined(net, SERVER).is_empty());
}

#[test]
fn probes_measure_the_path_to_a_known_peer() {
    let net = &mut network(2, 1);
    net.set_path_mtu(0, 1, 3000);
    drop_all(net, |packet| packet.from == 0 && packet.entropy % 4 == 0);
    let op = net.post(0, Operation::probe(PeerId(1), ProbePlan::Measure));
    let report = net.completion(op).path.unwrap();
    assert_eq!((report.sent, report.answered, report.longest_datagram), (256, 192, 2112));

    net.kill(1);
    let (start, op) =
        (net.now, net.post(0, Operation::probe(PeerId(1), ProbePlan::PathMtu(Duration::from_secs(1)))));
    assert_error(&net.failure(op), ErrorKind::Peer, Some(PeerId(1)), "does not answer");
    assert!(
        (SECOND..2 * SECOND).contains(&(net.now - start)) && net[0].driver.peer_address(PeerId(1)).is_some()
    );
}
