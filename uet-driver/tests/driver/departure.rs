//! Peers that close, die, restart or are removed.

use super::endpoints::*;
use super::*;
use uet_testkit::{ProbeKind, address};

/// A server, and its clients on hosts 1 and 2. Each client knows the server as peer 0.
fn two_clients(security: Security) -> (Network, [PeerId; 2]) {
    let mut net = server_and_clients(2, 1, security);
    for host in [1, 2] {
        assert_eq!(connect(&mut net, host, SERVER), PeerId(0));
    }
    let clients = joined(&net, SERVER).try_into().unwrap();
    (net, clients)
}

/// Operations of the server's that end only when `client` acts.
fn depend_on(net: &mut Network, client: PeerId) -> [Op; 2] {
    let receive = net.recv(SERVER, Matching::tag(1).from(client), vec![0; 10], ADD);
    [receive, net.send(SERVER, client, Some(2), data(2 << 20))]
}

/// The client on `host` does what those operations wait for.
fn satisfy(net: &mut Network, host: usize, [receive, sent]: [Op; 2]) {
    net.send(host, PeerId(0), Some(1), data(10));
    let theirs = net.recv(host, Matching::tag(2), vec![0; 2 << 20], ADD);
    assert!(net.finish(receive) == data(10) && net.finish(theirs) == data(2 << 20));
    net.finish(sent);
}

#[test]
fn a_goodbye_is_heard_at_once_in_either_direction() {
    for security in BOTH_SECURITIES {
        let (ref mut net, clients) = two_clients(security);
        transfer(net, 1, PeerId(0), SERVER, 100);
        let receive = net.recv(SERVER, Matching::tag(1).from(clients[0]), vec![0; 10], ADD);
        net.close(1);
        assert_error(&net.failure(receive), ErrorKind::Peer, Some(clients[0]), "it has closed");
        assert!(net[1].driver.is_closed() && left(net, SERVER) == [clients[0]]);
        assert_eq!(net[SERVER].driver.peer_address(clients[0]), None);
        net.close(SERVER);
        net.run_until(|net| left(net, 2) == [PeerId(0)]);
        assert!(net.now < MILLISECOND);
    }
}

#[test]
fn an_idle_connection_lasts_under_loss() {
    for security in BOTH_SECURITIES {
        let (ref mut net, clients) = two_clients(security);
        net.faults = Faults::loss(20);
        net.run_for(3600 * SECOND);
        assert!(net.fault_counts.lost > 1000 && (0..3).all(|host| left(net, host).is_empty()));
        transfer(net, SERVER, clients[1], 2, 100);
    }
}

#[test]
fn a_busy_connection_needs_no_keep_alives() {
    let (ref mut net, _) = two_clients(Security::Crc);
    for _ in 0..30 {
        transfer(net, 1, PeerId(0), SERVER, 100);
        net.run_for(SECOND);
    }
    let keep_alives = || net.log.iter().filter(|packet| is_probe(ProbeKind::KeepAlive)(packet));
    assert!(keep_alives().count() > 0 && keep_alives().all(|packet| packet.from == 2 || packet.to == 2));
}

#[test]
fn a_death_is_noticed_with_no_operation_under_way() {
    for (dead, survivor) in [(1, SERVER), (SERVER, 1)] {
        let (ref mut net, _) = two_clients(Security::Crc);
        net.kill(dead);
        net.run_until(|net| left(net, survivor) == [PeerId(0)]);
        assert!((10 * SECOND..11 * SECOND).contains(&net.now));
    }
}

#[test]
fn one_clients_death_ends_only_its_own_operations() {
    for security in BOTH_SECURITIES {
        let (ref mut net, clients) = two_clients(security);
        let [with_dead, with_living] = clients.map(|client| depend_on(net, client));
        let (half_received, waiting) = (Matching::tag(3), Matching::tag(4));
        let half_received = net.recv(SERVER, half_received, vec![0; 1 << 20], ADD);
        let waiting = net.recv(SERVER, waiting, vec![0; 10], ADD);
        net.send(1, PeerId(0), Some(3), data(1 << 20));
        net.run_until(|net| net[SERVER].placed() > 0);
        net.kill(1);
        for op in with_dead.into_iter().chain([half_received]) {
            assert_error(&net.failure(op), ErrorKind::Peer, Some(clients[0]), "stopped answering");
        }
        net.run_for(60 * SECOND);
        assert_eq!(net[SERVER].history.last(), Some(&(CompletionKind::PeerLeft, Some(clients[0]))));
        satisfy(net, 2, with_living);
        net.send(2, PeerId(0), Some(4), data(10));
        assert!(net.finish(waiting) == data(10));
    }
}

#[test]
fn a_server_that_was_stopped_for_a_while_keeps_the_clients_that_were_too() {
    let (ref mut net, clients) = two_clients(Security::Crc);
    for host in 0..3 {
        net.pause(host);
    }
    net.run_for(DAY);
    net.resume(SERVER);
    net.run_for(SECOND);
    net.resume(1);
    net.run_for(60 * SECOND);
    assert!(left(net, SERVER) == [clients[1]] && left(net, 1).is_empty());
    // The client that stayed away is told that it has been given up, and can come back.
    net.resume(2);
    net.run_until(|net| left(net, 2) == [PeerId(0)]);
    let server = connect(net, 2, SERVER);
    transfer(net, 2, server, SERVER, 100);
}

#[test]
fn removing_a_peer_fails_its_operations_drops_its_messages_and_tells_it() {
    for loses_the_goodbye in [false, true] {
        let (ref mut net, clients) = two_clients(Security::Crc);
        let [with_removed, with_other] = clients.map(|client| depend_on(net, client));
        net.send(1, PeerId(0), Some(7), data(100));
        let theirs = net.recv(1, Matching::tag(8).from(PeerId(0)), vec![0; 10], ADD);
        net.run_for(100 * MILLISECOND);
        assert_eq!(net[SERVER].stashed(), 100);

        net.faults = Faults::loss(if loses_the_goodbye { 100 } else { 0 });
        net.call(SERVER, |driver, _| driver.remove_peer(clients[0])).unwrap();
        net.faults = Faults::default();
        assert_eq!(net.fault_counts.lost > 0, loses_the_goodbye);
        for op in with_removed {
            assert!(net.has_ended(op));
            assert_error(&net.failure(op), ErrorKind::Peer, Some(clients[0]), "it was removed");
        }
        assert!(net[SERVER].stashed() == 0 && left(net, SERVER).is_empty());

        let start = net.now;
        assert_error(&net.failure(theirs), ErrorKind::Peer, Some(PeerId(0)), "connect to it again");
        assert!(net.now - start <= if loses_the_goodbye { 3 * SECOND } else { LATENCY });
        satisfy(net, 2, with_other);
        let server = connect(net, 1, SERVER);
        transfer(net, 1, server, SERVER, 100);
    }
}

#[test]
fn whole_messages_of_a_departed_peer_can_still_be_received() {
    let (ref mut net, [client, _]) = two_clients(Security::Crc);
    for tag in 1..=4 {
        let sent = net.send(1, PeerId(0), Some(tag), data(20_000 + tag as usize));
        net.finish(sent);
    }
    // This one's data is still with its sender.
    net.send(1, PeerId(0), Some(5), data(2 << 20));
    net.run_for(100 * MILLISECOND);
    let (_, claim) = net[SERVER].driver.claim(Matching::tag(3)).unwrap();
    net.kill(1);
    net.run_until(|net| left(net, SERVER) == [client]);

    for (matching, len) in
        [(Matching::tag(1), 20_001), (Matching::tag(2).from(client), 20_002), (claim, 20_003)]
    {
        let receive = net.recv(SERVER, matching, vec![0; len], ADD);
        let (completion, bytes) = net.wait(receive);
        assert!(completion.peer == Some(client) && bytes == data(len));
    }
    let span = net[SERVER].driver.memory_mut().allocate(8);
    let error = net.try_post(SERVER, Operation::recv(Matching::tag(5).from(client), span)).unwrap_err();
    assert_error(&error, ErrorKind::Peer, Some(client), "has left");
    assert_eq!(net[SERVER].stashed(), 20_004);
    net[SERVER].driver.remove_peer(client).unwrap();
    assert_eq!(net[SERVER].stashed(), 0);
    assert!(net[SERVER].protocol().peer_ids().all(|peer| peer != client));
}

#[test]
fn a_newcomer_on_a_dead_clients_ports_replaces_it() {
    for security in BOTH_SECURITIES {
        for address in [address(1, SOURCE_PORTS), overlapping(1)] {
            let (ref mut net, clients) = two_clients(security);
            let [with_old, with_other] = clients.map(|client| depend_on(net, client));
            net.run_for(100 * MILLISECOND);
            net.restart(1, address, |link| client(link, 7, security));
            let server = connect(net, 1, SERVER);
            for op in with_old {
                assert_error(
                    &net.failure(op),
                    ErrorKind::Peer,
                    Some(clients[0]),
                    "another endpoint has its ports",
                );
            }
            let newcomer = PeerId(2);
            let events =
                [(CompletionKind::PeerLeft, Some(clients[0])), (CompletionKind::PeerJoined, Some(newcomer))];
            assert!(net[SERVER].history.ends_with(&events) && net.now < SECOND);
            transfer(net, 1, server, SERVER, 50_000);
            transfer(net, SERVER, newcomer, 1, 50_000);
            satisfy(net, 2, with_other);
        }
    }
}

#[test]
fn adding_a_peer_on_anothers_ports_replaces_that_one() {
    let net = &mut network(2, 1);
    let receive = net.recv(0, Matching::tag(1).from(PeerId(1)), vec![0; 10], ADD);
    let (same, new) = (net.address(1), overlapping(1));
    assert_eq!(
        net.call(0, |driver, _| [same, new].map(|it| driver.add_peer(it).unwrap())),
        [PeerId(1), PeerId(2)]
    );
    assert_error(&net.failure(receive), ErrorKind::Peer, Some(PeerId(1)), "another endpoint has its ports");
}

#[test]
fn a_restarted_server_sends_its_former_clients_away() {
    for security in BOTH_SECURITIES {
        let (ref mut net, _) = two_clients(security);
        transfer(net, 1, PeerId(0), SERVER, 100);
        net.restart(SERVER, net.address(SERVER), |link| server(link, 7, security));
        let sent = net.send(1, PeerId(0), None, data(100));
        assert_error(&net.failure(sent), ErrorKind::Peer, Some(PeerId(0)), "restarted");
        assert!(net.now < 3 * SECOND && left(net, 1) == [PeerId(0)]);
        let server = connect(net, 1, SERVER);
        transfer(net, 1, server, SERVER, 100);
    }
}

#[test]
fn connecting_again_to_a_restarted_server_gives_it_a_new_id() {
    let (ref mut net, _) = two_clients(Security::Crc);
    let with_old = net.recv(1, Matching::tag(1).from(PeerId(0)), vec![0; 10], ADD);
    net.restart(SERVER, net.address(SERVER), |link| server(link, 7, Security::Crc));
    let op = start_connecting(net, 1, SERVER);
    // The new server speaks first, and its message comes in one batch with its acceptance.
    net.run_until(|net| !joined(net, SERVER).is_empty());
    let greeting = net.send(SERVER, joined(net, SERVER)[0], Some(1), data(10));
    assert_eq!(net.completion(op).peer, Some(PeerId(1)));
    assert_eq!((net.failure(with_old).kind(), left(net, 1)), (ErrorKind::Peer, vec![PeerId(0)]));
    net.finish(greeting);
    let senders: Vec<_> = net[1].protocol().unexpected().map(|message| message.peer).collect();
    assert_eq!(senders, [PeerId(1)]);
}
