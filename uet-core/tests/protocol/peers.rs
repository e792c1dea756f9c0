//! What is kept for each peer, and removing it.

use super::*;
use uet_core::wire::{Pds, ReturnCode};
use uet_core::{
    Access, Arrival, AtomicOp, Delivery, Endpoint, Memory, Message, OpError, RegionId, Span, Target,
};
use uet_testkit::{Fate, Packet};

#[test]
fn removing_a_peer_ends_its_operations_and_no_others() {
    in_every_mode(
        3,
        |_| {},
        |net| {
            let whole = send(net, 1, 100);
            net.finish(whole);
            let (partial, posted) = (expect(net, 2, 500_000), expect(net, 3, 9));
            send(net, 2, 500_000);
            let outgoing = net.send(1, 0, data(2 << 20), |message| message);
            let other = net.recv(1, Matching::tag(7).from(PeerId(2)), vec![0; 500_000], ADD);
            net.send(2, 1, data(500_000), |message| message.tag(7));
            net.run_for(RTT);
            net.rule = Box::new(|it| if it.from == 0 { Fate::Drop } else { Fate::Deliver });
            net.run_for(RTT);
            call(net, 1, |endpoint, now, memory| endpoint.remove_peer(now, PeerId(0), memory));
            let sent_before = net.log.len();
            for op in [partial, posted, outgoing] {
                assert_eq!(net.wait(op).0, Err(OpError::Removed(PeerId(0))));
            }
            let late = expect(net, 1, 100);
            assert!(net.finish(late) == data(100) && net.finish(other) == data(500_000));
            assert!(
                net.hosts[1].endpoint.peer_ids().eq([PeerId(2)])
                    && net.hosts[1].endpoint.peer_report(PeerId(0)).is_none()
            );
            assert!(!net.log[sent_before..].iter().any(|it| it.to == 0));
        },
    );
}

/// Keeps nothing, and leaves `update` at its default.
struct Forgetful;

impl Memory for Forgetful {
    fn place(&mut self, _: Span, _: Placement, _: &[u8]) {}
    fn stash(&mut self, _: u64) -> Option<RegionId> {
        None
    }
    fn unstash(&mut self, _: RegionId, _: Span, _: Placement) {}
    fn release(&mut self, _: RegionId) {}
}

/// Hands all that `from` has to send to `to`, which knows it as `id`.
fn pump(from: &mut Endpoint, to: &mut Endpoint, id: PeerId) {
    let mut out = Vec::new();
    while from.poll_transmit(0, 64, &mut out) {}
    for packet in out {
        let bytes = [&packet.header, &vec![0; packet.payload.map_or(0, |it| it.len as usize)][..]].concat();
        to.handle_packet(0, Arrival::new(id, packet.entropy), &bytes, &mut Forgetful);
    }
}

#[test]
fn slots_and_credit_are_reused_by_peers_that_come_and_go() {
    let mut config = Config::default();
    config.max_peers = 1;
    let (mut server, span) = (Endpoint::new(config).unwrap(), Span::new(RegionId(0), 1 << 30));
    for id in (0..200).map(PeerId) {
        let mut client = Endpoint::new(Config::default()).unwrap();
        client.send(0, OpId(0), Message::new(PeerId(0), span));
        server.recv(0, OpId(0), Matching::untagged().from(id), span, Placement::Copy, &mut Forgetful);
        pump(&mut client, &mut server, id);
        let grants = server.counters().grants;
        pump(&mut server, &mut client, PeerId(0));
        assert!(server.counters().grants > grants, "the last client's credit was not freed");
        server.remove_peer(0, id, &mut Forgetful);
        assert_eq!(server.poll_completion().unwrap().result, Err(OpError::Removed(id)));
    }
    assert!(server.is_closed() && server.next_deadline().is_none());
}

#[test]
fn an_atomic_that_memory_does_not_run_is_refused() {
    let [mut client, mut server] = [(); 2].map(|()| Endpoint::new(Config::default()).unwrap());
    let span = Span::new(RegionId(0), 8);
    let at = Target::new(PeerId(0)).at(server.register(span, Access::new().read().write(), 1).unwrap(), 0);
    for message in [
        Message::fetch(at, AtomicOp::Sum, DType::U64, 1, 0),
        Message::atomic(at, AtomicOp::Sum, DType::U64, span),
        Message::read(at, span),
    ] {
        client.send(0, OpId(0), message);
        pump(&mut client, &mut server, PeerId(0));
        pump(&mut server, &mut client, PeerId(0));
        assert_eq!(
            client.poll_completion().unwrap().result,
            Err(OpError::Refused(PeerId(0), ReturnCode::UNSUPPORTED_OP))
        );
    }
}

#[test]
fn a_payload_limit_holds_for_one_peer_in_every_mode() {
    in_every_mode(
        3,
        |_| {},
        |net| {
            let key = net.register(1, vec![0; 5000], Access::new().write().idempotent()).1;
            let own_key = net.register(0, vec![0; 5000], Access::new().read()).1;
            let to = |delivery| Target::new(PeerId(1)).delivery(delivery);
            let mut ops: Vec<_> = [Delivery::Rud, Delivery::Rod, Delivery::Rudi]
                .map(|it| net.start(0, data(5000), |span| Message::write(to(it).at(key, 0), span, None)))
                .into();
            ops.push(
                net.start(1, vec![0; 5000], |span| {
                    Message::read(Target::new(PeerId(0)).at(own_key, 0), span)
                }),
            );
            ops.push(net.send(0, 2, data(5000), |message| message));
            let queued = net.start(0, data(300), |span| Message::new(to(Delivery::Uud), span));
            assert!(net.hosts[0].endpoint.limit_payload(PeerId(1), 100).is_err());
            net.hosts[0].endpoint.limit_payload(PeerId(1), 256).unwrap();
            let late = net.start(0, data(300), |span| Message::new(to(Delivery::Uud), span));
            for op in [queued, late] {
                assert!(matches!(net.wait(op).0, Err(OpError::Limit(_))));
            }
            for op in ops {
                net.finish(op);
            }
            let longest =
                |to| net.log.iter().filter(|it| it.to == to).map(|it| it.bytes.len()).max().unwrap();
            assert!(longest(1) <= 256 + 64 && longest(2) > 1024);
        },
    );
}

#[test]
fn a_far_peer_does_not_slow_the_acks_to_a_near_one() {
    in_every_mode(
        3,
        |_| {},
        |net| {
            net.rule = Box::new(|it| if it.to == 2 { Fate::Delay(MILLISECOND) } else { Fate::Deliver });
            transfer(net, 9);
            let far = net.send(1, 2, data(9), |message| message);
            net.finish(far);
            assert!(net.hosts[1].endpoint.peer_report(PeerId(2)).unwrap().rtt > Some(MILLISECOND));
            let (start, sent_before) = (net.now, net.log.len());
            let lazy = net.send(0, 1, data(9), Message::lazy);
            net.finish(lazy);
            assert!(net.now - start <= RTT + 4 * RTT);
            assert!(
                net.log[sent_before..].iter().all(|it: &Packet| !matches!(it.headers.pds, Pds::Control(_)))
            );
        },
    );
}
