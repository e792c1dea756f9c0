//! What only the endpoint's own API offers, with no driver around it.

use super::*;
use uet_core::wire::ReturnCode;
use uet_core::wire::trailer::Encapsulation;
use uet_core::{
    Access, Arrival, AtomicOp, Delivery, Endpoint, Memory, Message, OpId, RegionId, Span, Target, Trim,
};

/// Keeps nothing, and leaves `update` at its default.
pub struct Forgetful;

impl Memory for Forgetful {
    fn place(&mut self, _: Span, _: Placement, _: &[u8]) {}
    fn stash(&mut self, _: u64) -> Option<RegionId> {
        None
    }
    fn unstash(&mut self, _: RegionId, _: Span, _: Placement) {}
    fn release(&mut self, _: RegionId) {}
}

/// The results of the operations that have ended, by their ids.
pub fn results(endpoint: &mut Endpoint) -> Vec<(u64, Result<Envelope, OpError>)> {
    let mut all = Vec::new();
    while let Some(completion) = endpoint.poll_completion() {
        all.push((completion.op.0, completion.result));
    }
    all.sort_by_key(|result| result.0);
    all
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
fn limits_are_errors() {
    let mut config = Config::default();
    config.payload_size = 100;
    assert_eq!(
        Endpoint::new(config).err().unwrap().to_string(),
        "payload_size must be a multiple of 64 from 64 to 8192"
    );

    let mut config = Config::default();
    config.max_peers = 1;
    let mut endpoint = Endpoint::new(config).unwrap();
    let message = |peer, len| Message::new(PeerId(peer), Span::new(RegionId(0), len));
    for message in [message(0, 1), message(0, 1 << 32), message(0, 1).queue(4096), message(1, 1)] {
        endpoint.send(u64::MAX, OpId(0), message);
    }
    let results: Vec<_> = std::iter::from_fn(|| endpoint.poll_completion()).map(|it| it.result).collect();
    assert!(results.len() == 3 && results.iter().all(|result| matches!(result, Err(OpError::Limit(_)))));
}

#[test]
fn a_datagram_counts_as_trimmed_only_if_its_trailer_is_wrong() {
    let [mut client, mut server] = [(); 2].map(|()| Endpoint::new(Config::default()).unwrap());
    let (span, mut out) = (Span::new(RegionId(0), 100), Vec::new());
    server.recv(0, OpId(0), Matching::untagged(), span, Placement::Copy, &mut Forgetful);
    client.send(0, OpId(0), Message::new(PeerId(0), span));
    client.poll_transmit(0, 1, &mut out);
    let wrapping = Encapsulation::Udp {
        source: ([192, 0, 2, 1], 50_000).into(),
        destination: ([192, 0, 2, 2], 4793).into(),
    };
    let mut datagram = [&out[0].header, &[0; 104][..]].concat();
    wrapping.seal(&mut datagram);

    let mut arrive = |bytes: &[u8], trim| {
        let mut arrival = Arrival::new(PeerId(0), 0);
        arrival.trim = trim;
        server.handle_datagram(0, arrival, &wrapping, bytes, &mut Forgetful);
        let counters = server.counters();
        (counters.crc_errors, counters.trim_nacks, results(&mut server).len())
    };
    assert_eq!(arrive(&datagram[..16], None), (1, 0, 0));
    assert_eq!(arrive(&datagram[..16], Some(Trim::Fabric)), (1, 1, 0));
    assert_eq!(arrive(&datagram, Some(Trim::Fabric)), (1, 1, 1));
}

#[test]
fn a_predicate_cancels_operations_of_every_kind_and_no_others() {
    let [mut client, mut server] = [(); 2].map(|()| Endpoint::new(Config::default()).unwrap());
    let (small, large) = (Span::new(RegionId(0), 8), Span::new(RegionId(0), 1 << 20));
    let by = |delivery| Target::new(PeerId(0)).delivery(delivery);
    server.send(0, OpId(0), Message::new(PeerId(0), large).tag(1));
    // Ids may repeat. The first receive is matched below.
    for op in [OpId(1), OpId(2)] {
        client.recv(0, op, Matching::tag(1), large, Placement::Copy, &mut Forgetful);
        client.await_immediate(op);
        client.send(0, op, Message::new(PeerId(0), large));
        client.send(0, op, Message::read(by(Delivery::Rod).at(1, 0), large));
        client.send(0, op, Message::write(by(Delivery::Rudi).at(1, 0), large, None));
        client.send(0, op, Message::new(by(Delivery::Uud), small));
    }
    pump(&mut server, &mut client, PeerId(0));
    for id in [1, 2] {
        client.cancel(0, |op| op == OpId(id), &mut Forgetful);
        assert_eq!(results(&mut client), [(id, Err(OpError::Cancelled)); 6]);
    }
}

/// Lets endpoints that know each other by their indices talk for a while. Returns the longest datagram to each.
fn run(endpoints: &mut [Endpoint; 3]) -> [usize; 3] {
    let (mut longest, mut out) = ([0; 3], Vec::new());
    for now in (0..100).map(|step| step * LATENCY) {
        for from in 0..3 {
            endpoints[from].handle_timeout(now, &mut Forgetful);
            while endpoints[from].poll_transmit(now, 64, &mut out) {}
            for packet in out.drain(..) {
                let (to, payload) = (packet.peer.0 as usize, packet.payload.map_or(0, |it| it.len as usize));
                longest[to] = longest[to].max(packet.wire_len());
                let bytes = [&packet.header, &vec![0; payload][..]].concat();
                let arrival = Arrival::new(PeerId(from as u32), packet.entropy);
                endpoints[to].handle_packet(now, arrival, &bytes, &mut Forgetful);
            }
        }
    }
    longest
}

#[test]
fn a_payload_limit_holds_for_one_peer_in_every_mode() {
    for mode in MODES {
        let mut endpoints = [(); 3].map(|()| Endpoint::new(uet_testkit::config(mode)).unwrap());
        let [limited, first, second] = &mut endpoints;
        let (span, to) = (Span::new(RegionId(0), 5000), |delivery| Target::new(PeerId(1)).delivery(delivery));
        let key = first.register(span, Access::new().write().idempotent(), 1).unwrap();
        let own_key = limited.register(span, Access::new().read(), 2).unwrap();
        for delivery in [Delivery::Rud, Delivery::Rod, Delivery::Rudi] {
            limited.send(0, OpId(0), Message::write(to(delivery).at(key, 0), span, None));
        }
        first.send(0, OpId(0), Message::read(Target::new(PeerId(0)).at(own_key, 0), span));
        second.recv(0, OpId(0), Matching::untagged(), span, Placement::Copy, &mut Forgetful);
        limited.send(0, OpId(0), Message::new(PeerId(2), span));

        // One datagram is queued before the limit, and one after it.
        let datagram = Message::new(to(Delivery::Uud), span.part(0, 300));
        limited.send(0, OpId(1), datagram);
        assert!(limited.limit_payload(PeerId(1), 100).is_err());
        limited.limit_payload(PeerId(1), 256).unwrap();
        limited.send(0, OpId(1), datagram);
        assert!(matches!(results(limited)[..], [(1, Err(OpError::Limit(_))), (1, Err(OpError::Limit(_)))]));

        let longest = run(&mut endpoints);
        assert!(longest[1] <= 256 + 64 && longest[2] > 1024, "{longest:?}");
        let successes = endpoints.each_mut().map(|it| results(it).iter().filter(|it| it.1.is_ok()).count());
        assert_eq!(successes, [4, 1, 1]);
    }
}
