//! Messages without a group.

use super::*;
use std::net::{Ipv4Addr, UdpSocket};
use uet::{Address, Endpoint, Matching};

fn bytes(len: usize) -> Vec<u8> {
    values(0, len).iter().map(|value| (value >> 24) as u8).collect()
}

#[test]
fn messages_match_in_send_order_on_a_bad_network() {
    let mut config = Config::default();
    config.impairment = Some("loss=10%,reorder=20%,dup=5%".parse().unwrap());
    let [(a, to_b), (b, _)] = pair(&config);
    let lens = [3_000_000, 0, 1, 70_000, 5, 2_000_000];
    let sends = lens.map(|len| a.send_async(to_b, None, bytes(len)));
    let mut buffer = vec![0; 3_000_000];
    for len in lens {
        assert_eq!(b.recv(Matching::untagged(), &mut buffer).unwrap().len as usize, len);
        assert!(buffer[..len] == bytes(len));
    }
    sends.into_iter().for_each(|send| _ = send.wait().unwrap());
    assert!(a.counters().retransmits > 0);
}

#[test]
fn planes_share_the_traffic_and_both_ends_need_as_many() {
    let ips = [1, 2, 3].map(|last| Ipv4Addr::new(127, 0, 0, last).into());
    let [a, b, flat] =
        [3, 3, 1].map(|planes| Endpoint::bind_planes(&ips[..planes], &Config::default()).unwrap());
    assert_says(&flat.add_peer(a.address()).unwrap_err(), ErrorKind::Invalid, &["on 3 planes", "on 1"]);
    let (to_b, _) = (a.add_peer(b.address()).unwrap(), b.add_peer(a.address()).unwrap());
    let receive = b.recv_async(Matching::untagged(), vec![0; 20 << 20]);
    a.send(to_b, None, &bytes(20 << 20)).unwrap();
    assert!(receive.wait().unwrap().0 == bytes(20 << 20));
    let peer = a.status().unwrap().peers.remove(0);
    assert!(
        (0..3).all(|plane| peer.paths.iter().skip(plane).step_by(3).any(|path| path.sent > 0))
            && peer.dead_planes.is_empty()
    );
}

#[test]
fn a_message_too_long_for_its_receive_places_nothing() {
    let [(a, to_b), (b, _)] = pair(&Config::default());
    let (_send, mut buffer) = (a.send_async(to_b, Some(1), vec![7; 100]), [0; 99]);
    assert_says(&b.recv(Matching::tag(1), &mut buffer).unwrap_err(), ErrorKind::Mismatch, &["100", "99"]);
    assert_eq!(buffer, [0; 99]);
}

#[test]
fn foreign_and_malformed_datagrams_are_dropped_and_counted() {
    let [(a, to_b), (b, _)] = pair(&Config::default());
    let [stranger, known] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let source = known.local_addr().unwrap();
    b.add_peer(Address::new(source, source.port(), 1)).unwrap();
    let wrapping =
        uet_core::wire::trailer::Encapsulation::Udp { source, destination: b.address().listening() };
    let mut sealed_nonsense = [0xFF; 40];
    wrapping.seal(&mut sealed_nonsense);
    for datagram in [&[][..], &bytes(3), &bytes(9000), &sealed_nonsense] {
        [&stranger, &known]
            .iter()
            .for_each(|from| _ = from.send_to(datagram, b.address().listening()).unwrap());
    }
    a.send(to_b, None, b"after them").unwrap();
    let counters = b.counters();
    assert_eq!((counters.foreign, counters.crc_errors, counters.malformed), (4, 3, 1));
}

#[test]
fn a_silent_peer_is_an_error_for_sends_and_for_receives() {
    let mut config = Config::default();
    config.peer_timeout = Duration::from_millis(200);
    let endpoint = Endpoint::bind(Ipv4Addr::LOCALHOST.into(), &config).unwrap();
    let mute = UdpSocket::bind("127.0.0.1:0").unwrap();
    let at = mute.local_addr().unwrap();
    let (peer, words) = (endpoint.add_peer(Address::new(at, at.port(), 1)).unwrap(), at.to_string());
    assert_says(&endpoint.send(peer, None, b"hello").unwrap_err(), ErrorKind::Peer, &[&words]);
    assert_says(
        &endpoint.recv(Matching::untagged().from(peer), &mut []).unwrap_err(),
        ErrorKind::Peer,
        &[&words],
    );
}
