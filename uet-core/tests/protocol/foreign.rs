//! Single exchanges with a foreign peer, whose answers the test writes. `uet-driver` has the seeded runs.

use super::bare::{Forgetful, results};
use super::*;
use uet_core::wire::{
    Ack, Headers, Opcode, Pds, Psn, ResponseFormat, ResponseOpcode, ReturnCode, Ses, SesRequest, SesResponse,
};
use uet_core::{Arrival, AtomicOp, Delivery, Endpoint, Message, OpId, RegionId, Remote, Span, Target};

const PEER: PeerId = PeerId(0);

struct Script {
    endpoint: Endpoint,
    now: Nanos,
    /// The id of the PDC that sent last.
    pdc: u16,
}

fn span(len: u64) -> Span {
    Span::new(RegionId(0), len)
}

fn remote(delivery: Delivery) -> Remote {
    Target::new(PEER).delivery(delivery).at(1, 0)
}

impl Script {
    fn start(message: Message) -> Self {
        let mut config = Config::default();
        config.start_psn = Some(Psn(100));
        let mut endpoint = Endpoint::new(config).unwrap();
        endpoint.set_foreign(PEER);
        endpoint.send(0, OpId(0), message);
        Self { endpoint, now: 0, pdc: 0 }
    }

    /// The PSNs and SES headers of the requests that leave after this long.
    fn requests_after(&mut self, time: Nanos) -> Vec<(u32, SesRequest)> {
        let (mut out, mut requests) = (Vec::new(), Vec::new());
        self.now += time;
        self.endpoint.handle_timeout(self.now, &mut Forgetful);
        while self.endpoint.poll_transmit(self.now, 64, &mut out) {}
        for packet in out {
            if let (Headers { pds: Pds::Request(pds), ses: Ses::Request(ses), .. }, _) =
                Headers::parse(&packet.header).unwrap()
            {
                self.pdc = pds.ids.spdcid;
                requests.push((pds.psn.0, ses));
            }
        }
        requests
    }

    fn deliver(&mut self, pds: Pds, response: SesResponse, data: &[u8]) {
        let bytes = [&Headers::new(pds, Ses::Response(response)).encode(), data].concat();
        self.endpoint.handle_packet(self.now, Arrival::new(PEER, 0), &bytes, &mut Forgetful);
    }

    /// Answers one request, in an ACK whose CACK_PSN is `cack`.
    fn answer(
        &mut self,
        (psn, request): (u32, SesRequest),
        cack: u32,
        opcode: ResponseOpcode,
        code: ReturnCode,
    ) {
        let (mut ack, mut response) = (Ack::default(), SesResponse::default());
        (ack.cack_psn, ack.ack_psn_offset) = (Psn(cack), psn.wrapping_sub(cack) as i16);
        (ack.spdcid, ack.dpdcid) = (9, self.pdc);
        (response.opcode, response.return_code, response.message_id) = (opcode, code, request.message_id);
        response.ri_generation = 1;
        if code == ReturnCode::OK && opcode != ResponseOpcode::NO_RESPONSE {
            response.modified_length = request.request_length;
        }
        self.deliver(Pds::Ack(ack), response, &[]);
    }

    fn result(&mut self) -> Option<Result<(), OpError>> {
        results(&mut self.endpoint).pop().map(|(_, result)| result.map(drop))
    }
}

#[test]
fn no_response_is_no_success_even_where_the_cumulative_ack_has_passed_it() {
    for (len, first_code) in [(100, ReturnCode::NULL), (100, ReturnCode::OK), (10_000, ReturnCode::NULL)] {
        for (verdict, on_first) in
            [(ReturnCode::OK, false), (ReturnCode::BAD_MKEY, false), (ReturnCode::BAD_MKEY, true)]
        {
            let mut script = Script::start(Message::write(remote(Delivery::Rud), span(len), None));
            let requests = script.requests_after(0);
            for &request in &requests {
                script.answer(request, request.0, ResponseOpcode::NO_RESPONSE, first_code);
            }
            assert_eq!(script.result(), None);
            let last = requests[requests.len() - 1];
            assert_eq!(script.requests_after(100 * MILLISECOND), [last], "it asks for the verdict");

            script.answer(
                if on_first { requests[0] } else { last },
                last.0,
                ResponseOpcode::RESPONSE,
                verdict,
            );
            let expected =
                if verdict == ReturnCode::OK { Ok(()) } else { Err(OpError::Refused(PEER, verdict)) };
            assert_eq!(script.result(), Some(expected));
        }
    }
}

#[test]
fn a_verdict_that_never_comes_is_an_error_in_the_end() {
    let mut script = Script::start(Message::write(remote(Delivery::Rud), span(8), None));
    for _ in 0..150 {
        for request in script.requests_after(100 * MILLISECOND) {
            script.answer(request, request.0, ResponseOpcode::NO_RESPONSE, ReturnCode::NULL);
        }
    }
    assert_eq!(script.result(), Some(Err(OpError::Undeliverable(PEER))));
}

#[test]
fn an_atomic_is_retried_only_if_none_of_it_has_been_applied() {
    for delivery in [Delivery::Rud, Delivery::Rod] {
        for first_code in [ReturnCode::BAD_GENERATION, ReturnCode::OK] {
            let mut script =
                Script::start(Message::atomic(remote(delivery), AtomicOp::Sum, DType::U64, span(8192)));
            let requests = script.requests_after(0);
            script.answer(requests[1], 99, ResponseOpcode::RESPONSE, ReturnCode::BAD_GENERATION);
            script.answer(requests[0], 99, ResponseOpcode::RESPONSE, first_code);
            let again = [0, MILLISECOND].map(|time| script.requests_after(time)).concat();
            if first_code == ReturnCode::OK {
                assert_eq!(script.result(), Some(Err(OpError::Refused(PEER, ReturnCode::BAD_GENERATION))));
                assert_eq!(again, []);
            } else {
                assert_eq!(
                    Vec::from_iter(again.iter().map(|it| (it.0, it.1.ri_generation))),
                    [(102, 1), (103, 1)]
                );
            }
        }
    }
}

#[test]
fn a_send_that_waits_for_its_retry_can_be_cancelled() {
    let mut script = Script::start(Message::new(Target::new(PEER).delivery(Delivery::Rod), span(8)));
    let first = script.requests_after(0)[0];
    script.answer(first, 99, ResponseOpcode::RESPONSE, ReturnCode::NO_MATCH);
    script.endpoint.send(0, OpId(1), Message::new(Target::new(PEER).delivery(Delivery::Rod), span(9)));
    assert_eq!(script.requests_after(0), [], "nothing overtakes it");
    script.endpoint.cancel_operation(0, OpId(0), &mut Forgetful);
    assert_eq!(script.result(), Some(Err(OpError::Cancelled)));
    assert_eq!(Vec::from_iter(script.requests_after(0).iter().map(|it| it.1.request_length)), [9]);
}

#[test]
fn read_data_of_a_larger_payload_is_refused_rather_than_counted_twice() {
    let mut script = Script::start(Message::read(remote(Delivery::Rud), span(16_384)));
    let first = script.requests_after(0)[0].1;
    let (mut pds, mut data) = (uet_core::wire::Request::default(), SesResponse::default());
    (pds.psn, pds.ids.spdcid, pds.ids.dpdcid, pds.clear_psn_offset) = (Psn(100), 9, script.pdc, -1);
    (data.format, data.opcode, data.return_code) =
        (ResponseFormat::Data, ResponseOpcode::RESPONSE_W_DATA, ReturnCode::OK);
    (data.read_request_message_id, data.payload_length, data.modified_length) =
        (first.message_id, 8192, 16_384);
    script.deliver(Pds::Request(pds), data, &[0; 8192]);
    assert_eq!(script.result(), Some(Err(OpError::Refused(PEER, ReturnCode::UNSUPPORTED_SIZE))));
}

#[test]
fn message_ids_wrap_around_0() {
    let write = Message::write(remote(Delivery::Rud), span(8), None);
    let (mut script, mut ids) = (Script::start(write), Vec::new());
    while ids.len() < 70_000 {
        for _ in 0..7 {
            script.endpoint.send(script.now, OpId(0), write);
        }
        for request in script.requests_after(1000) {
            assert_eq!(request.1.opcode, Opcode::WRITE);
            ids.push(request.1.message_id);
            script.answer(request, request.0, ResponseOpcode::DEFAULT_RESPONSE, ReturnCode::OK);
        }
    }
    assert!(ids.iter().copied().eq((1..=u16::MAX).cycle().take(ids.len())));
    assert_eq!(results(&mut script.endpoint).iter().filter(|it| it.1.is_ok()).count(), ids.len());
}

#[test]
fn a_delivery_complete_send_waits_for_its_receive() {
    for extensions in [true, false] {
        in_every_mode(
            2,
            |config| config.extensions = extensions,
            |net| {
                for delivery in [Delivery::Rud, Delivery::Rod] {
                    let to = Target::new(PeerId(1)).delivery(delivery);
                    let sent = net
                        .start(0, data(3000), |span| Operation::send(to, Some(0), span).delivery_complete());
                    net.run_for(SECOND);
                    assert!(!net.has_ended(sent) && net[1].stashed() == 0);
                    let receive = expect(net, 0, 3000);
                    net.finish(sent);
                    assert!(net.has_ended(receive) && net.finish(receive) == data(3000));
                }
            },
        );
    }
}

#[test]
fn every_packet_can_have_an_ack_of_its_own() {
    let acks = [false, true].map(|acks_every_packet| {
        let mut config = uet_testkit::config(uet_core::Congestion::Nscc);
        config.acks_every_packet = acks_every_packet;
        let net = &mut Network::new(2, &config, 0);
        transfer(net, 100 * 1024);
        net[1].counters().acks
    });
    assert!(acks[0] < 50 && acks[1] == 100, "{acks:?}");
}

#[test]
fn a_receive_that_has_asked_for_a_restart_ends_whenever_the_send_is_cancelled() {
    let mut config = uet_testkit::config(uet_core::Congestion::Nscc);
    (config.extensions, config.stash_bytes) = (false, 0);
    let mut abandoned = 0;
    for seed in 0..300 {
        let net = &mut Network::new(2, &config, seed);
        net.faults = uet_testkit::Faults::loss(20);
        let sent = send(net, 0, 50_000);
        net.run_until(|net| net[1].counters().deferred > 0);
        let receive = expect(net, 0, 50_000);
        net.run_for(seed * seed % 100 * RTT / 4);
        net.cancel(sent);
        let (completion, bytes) = net.wait(receive);
        assert!(completion.error.is_some() || bytes == data(50_000), "seed {seed}");
        abandoned += u32::from(completion.error.is_some());
    }
    assert!(abandoned > 100);
}

#[test]
fn an_earlier_packets_default_response_is_no_verdict_on_a_later_one() {
    let mut script = Script::start(Message::write(remote(Delivery::Rud), span(8192), None));
    let requests = script.requests_after(0);
    script.answer(requests[1], 99, ResponseOpcode::NO_RESPONSE, ReturnCode::NULL);
    script.answer(requests[0], 101, ResponseOpcode::DEFAULT_RESPONSE, ReturnCode::OK);
    assert_eq!(script.result(), None);
    script.answer(requests[1], 101, ResponseOpcode::RESPONSE, ReturnCode::BAD_ADDR);
    assert_eq!(script.result(), Some(Err(OpError::Refused(PEER, ReturnCode::BAD_ADDR))));
}

#[test]
fn no_response_is_no_verdict_on_rudi_either() {
    let mut script = Script::start(Message::write(remote(Delivery::Rudi), span(8), None));
    let mut out = Vec::new();
    script.endpoint.poll_transmit(0, 1, &mut out);
    let Ok(Pds::Rudi(mut pds)) = Pds::parse(&out[0].header) else { panic!("{out:?}") };
    let mut response = SesResponse::default();
    (pds.response, response.opcode, response.return_code) =
        (true, ResponseOpcode::NO_RESPONSE, ReturnCode::OK);
    script.deliver(Pds::Rudi(pds), response, &[]);
    assert_eq!(script.result(), None);
    script.deliver(Pds::Rudi(pds), SesResponse::default(), &[]);
    assert_eq!(script.result(), Some(Ok(())));
}
