//! A server keeps nothing for a stranger until the stranger has returned a cookie.

use super::endpoints::*;
use super::*;
use uet_testkit::{ProbeField, ProbeKind};

/// A `Connect` of host 1 that has not reached the server. Host 1 is dead, so it sends no other.
fn intercepted_connect(net: &mut Network) -> Packet {
    drop_all(net, is_probe(ProbeKind::Connect));
    start_connecting(net, 1, SERVER);
    net.run_for(2 * RTT);
    net.kill(1);
    latest_probe(net, ProbeKind::Connect)
}

#[test]
fn a_forged_missing_or_borrowed_cookie_admits_nobody() {
    let net = &mut server_and_clients(2, 1, Security::Crc);
    let genuine = intercepted_connect(net);
    for (field, value) in [(ProbeField::Token, 0), (ProbeField::Token, 12_345), (ProbeField::Incarnation, 1)]
    {
        let mut forged = genuine.clone();
        forged.set_probe_field(field, value);
        net.inject(&forged);
    }
    let mut from_elsewhere = genuine.clone();
    from_elsewhere.flow.source = net.address(2).source(0);
    from_elsewhere.repair_checksums();
    net.inject(&from_elsewhere);
    assert!(joined(net, SERVER).is_empty() && !net.log.iter().any(is_probe(ProbeKind::Accept)));

    // A change that the cookie does not cover shows that the forgeries had the right checksums.
    let mut harmless = genuine;
    harmless.set_probe_field(ProbeField::Size, 0);
    net.inject(&harmless);
    assert_eq!(joined(net, SERVER).len(), 1);
}

#[test]
fn a_cookie_expires() {
    for (age, peers) in [(29 * SECOND, 1), (61 * SECOND, 0)] {
        let net = &mut server_and_clients(1, 1, Security::Crc);
        let connect = intercepted_connect(net);
        net.run_for(age);
        net.inject(&connect);
        assert_eq!(joined(net, SERVER).len(), peers);
    }
}

#[test]
fn a_stranger_gets_no_more_bytes_than_it_sends_and_its_data_is_dropped() {
    let net = &mut server_and_clients(1, 1, Security::Crc);
    let (genuine, start) = (intercepted_connect(net), net.log.len());
    for kind in 0..8 {
        let mut request = genuine.clone();
        request.set_probe_field(ProbeField::Kind, kind);
        request.set_probe_field(ProbeField::Size, 8000);
        request.set_probe_field(ProbeField::Token, 0);
        let before = net.log.len();
        net.inject(&request);
        assert!(
            net.log[before..].iter().map(|reply| reply.bytes.len()).sum::<usize>() <= request.bytes.len()
        );
    }
    assert!(net.log.len() > start);

    net.restart(1, net.address(1), |link| client(link, 7, Security::Crc));
    let address = net.address(SERVER);
    let server = net[1].driver.add_peer(address).unwrap();
    let sent = net.send(1, server, None, data(10));
    assert_eq!(net.failure(sent).kind(), ErrorKind::Peer);
    assert!(net[SERVER].history.is_empty() && net[SERVER].protocol().peer_ids().count() == 0);
}

#[test]
fn a_client_whose_cookie_has_gone_stale_gets_another() {
    let net = &mut server_and_clients(1, 1, Security::Crc);
    let op = start_connecting(net, 1, SERVER);
    net.run_for(RTT + 1);
    assert!(net.log.iter().any(is_probe(ProbeKind::Connect)));
    net.restart(SERVER, net.address(SERVER), |link| server(link, 7, Security::Crc));
    let server = net.completion(op).peer.unwrap();
    assert!(net.now < 100 * MILLISECOND);
    transfer(net, 1, server, SERVER, 100);
}

#[test]
fn a_late_copy_of_a_connect_does_not_bring_back_a_client_that_has_left() {
    let net = &mut server_and_clients(1, 1, Security::Crc);
    connect(net, 1, SERVER);
    net.close(1);
    net.run_for(MILLISECOND);
    assert_eq!(left(net, SERVER).len(), 1);
    net.inject(&latest_probe(net, ProbeKind::Connect));
    net.run_for(MILLISECOND);
    assert_eq!(joined(net, SERVER).len(), 1);
}

#[test]
fn late_copies_from_a_clients_predecessor_do_not_evict_it() {
    for security in BOTH_SECURITIES {
        let net = &mut server_and_clients(1, 1, security);
        connect(net, 1, SERVER);
        net.close(1);
        net.run_for(MILLISECOND);
        let recording: Vec<_> = net.log.iter().filter(|packet| packet.from == 1).cloned().collect();
        net.restart(1, net.address(1), |link| client(link, 7, security));
        let server = connect(net, 1, SERVER);
        for packet in &recording {
            net.inject(packet);
        }
        net.run_for(30 * SECOND);
        assert_eq!((joined(net, SERVER).len(), left(net, SERVER).len()), (2, 1));
        transfer(net, 1, server, SERVER, 100);
    }
}
