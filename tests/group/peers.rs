//! Peers that connect, leave and are removed.

use super::*;
use uet::{Completion, CompletionKind, Endpoint, Matching, PeerId};

fn endpoint(accept_peers: bool) -> Endpoint {
    let mut config = Config::default();
    (config.accept_peers, config.entropies) = (accept_peers, 8);
    Endpoint::bind([127, 0, 0, 1].into(), &config).unwrap()
}

fn next_event(endpoint: &Endpoint, kind: CompletionKind) -> PeerId {
    let mut events: Vec<Completion> = Vec::new();
    assert_eq!(endpoint.wait(&mut events, 1, Some(Duration::from_secs(60))).unwrap(), 1);
    assert_eq!(events[0].kind, kind);
    events[0].peer.unwrap()
}

#[test]
fn a_client_that_leaves_ends_only_its_own_operations() {
    let (server, clients) = (endpoint(true), [endpoint(false), endpoint(false)]);
    let [(leaves, _, first), (stays, to_server, second)] = clients.map(|client| {
        let to_server = client.connect(server.address()).unwrap();
        let id = next_event(&server, CompletionKind::PeerJoined);
        assert_eq!(server.peer_address(id).unwrap(), client.address());
        (client, to_server, id)
    });
    let [lost, kept] = [first, second].map(|id| server.recv_async(Matching::untagged().from(id), vec![0; 2]));
    drop(leaves);
    assert_eq!(next_event(&server, CompletionKind::PeerLeft), first);
    let error = lost.wait().unwrap_err().error;
    assert_eq!((error.kind(), error.peer(), error.rank()), (ErrorKind::Peer, Some(first), None));
    assert!(server.send(first, None, b"").is_err() && server.peer_address(first).is_err());
    stays.send(to_server, None, b"hi").unwrap();
    assert_eq!(kept.wait().unwrap().0, b"hi");
}

#[test]
fn a_client_that_is_removed_hears_of_it_and_can_connect_again() {
    let (server, client) = (endpoint(true), endpoint(false));
    for message in [b"one", b"two"] {
        let to_server = client.connect(server.address()).unwrap();
        let id = next_event(&server, CompletionKind::PeerJoined);
        client.send(to_server, None, message).unwrap();
        assert_eq!(server.recv_async(Matching::untagged(), vec![0; 3]).wait().unwrap().0, message);
        client.send(to_server, None, b"old").unwrap();
        server.remove_peer(id).unwrap();
        assert_eq!(next_event(&client, CompletionKind::PeerLeft), to_server);
    }
    assert_eq!(server.remove_peer(PeerId(99)).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn connecting_to_an_endpoint_that_accepts_nobody_names_the_setting() {
    let mut config = Config::default();
    config.peer_timeout = Duration::from_millis(200);
    let (client, server) = (Endpoint::bind([127, 0, 0, 1].into(), &config).unwrap(), endpoint(false));
    assert_says(&client.connect(server.address()).unwrap_err(), ErrorKind::Peer, &["UET_ACCEPT_PEERS"]);
}
