//! Remote memory, and the delivery modes beside RUD.

use super::*;
use uet_core::wire::{Headers, NackCode, Opcode, Pds, Psn, ReturnCode, Ses};
use uet_core::{Access, Arrival, AtomicOp, Delivery, Message, OpError, Span, Target};
use uet_testkit::{Fate, Host, Packet};

const TARGET: PeerId = PeerId(1);

fn open_to_all() -> Access {
    Access::new().read().write().idempotent()
}

fn by(delivery: Delivery) -> Target {
    Target::new(TARGET).delivery(delivery)
}

#[test]
fn each_wrong_address_and_missing_right_has_its_code() {
    let as_a_service = |config: &mut Config| config.answers_other_jobs = true;
    in_every_mode(2, as_a_service, |net| {
        let mut register = |access| net.register(1, vec![7; 3000], access);
        let accesses = [
            open_to_all(),
            Access::new().read(),
            Access::new().write(),
            Access::new().write().job(9).index(5),
        ];
        let [all, readable, writable, theirs] = accesses.map(&mut register);
        let (rud, write) = (by(Delivery::Rud), |at, span| Message::write(at, span, None));
        let fetch = |at, op, dtype| Message::fetch(at, op, dtype, 1, 0);
        let refusals: [(&dyn Fn(Span) -> Message, _); 14] = [
            (&|span| write(rud.job(9).at(all.1, 0), span), ReturnCode::BAD_JOB_ID),
            (&|span| Message::new(rud.process(1), span), ReturnCode::BAD_PID),
            (&|span| Message::new(rud.job(9).absolute(), span), ReturnCode::PERM_VIOLATION),
            (&|span| write(rud.index(4).at(all.1, 0), span), ReturnCode::BAD_INDEX),
            (&|span| write(rud.at(all.1 ^ 1 << 40, 0), span), ReturnCode::BAD_MKEY),
            (&|span| write(rud.index(5).at(theirs.1, 0), span), ReturnCode::PERM_VIOLATION),
            (&|span| write(rud.at(readable.1, 0), span), ReturnCode::OP_VIOLATION),
            (&|span| Message::read(rud.at(writable.1, 0), span), ReturnCode::OP_VIOLATION),
            (&|span| write(by(Delivery::Rudi).at(writable.1, 0), span), ReturnCode::OP_VIOLATION),
            (&|_| fetch(rud.at(writable.1, 0), AtomicOp::Sum, DType::U8), ReturnCode::OP_VIOLATION),
            (&|span| write(rud.at(all.1, 501), span), ReturnCode::BAD_ADDR),
            (&|span| Message::read(by(Delivery::Rudi).at(all.1, u64::MAX), span), ReturnCode::BAD_ADDR),
            (&|_| fetch(rud.at(all.1, 2), AtomicOp::Sum, DType::U32), ReturnCode::AMO_UNALIGNED),
            (&|_| fetch(rud.at(all.1, 0), AtomicOp::BitOr, DType::F32), ReturnCode::AMO_UNSUPPORTED_OP),
        ];
        for (message, code) in refusals {
            let op = net.start(0, vec![1; 2500], message);
            assert_eq!(net.wait(op), (Err(OpError::Refused(TARGET, code)), vec![1; 2500]));
        }
        assert!(
            [all, readable, writable, theirs].iter().all(|it| net.hosts[1].memory.read(it.0) == [7; 3000])
        );
        let op =
            net.start(0, vec![1; 3000], |span| write(rud.job(9).absolute().index(5).at(theirs.1, 0), span));
        net.finish(op);
        assert!(net.hosts[1].memory.read(theirs.0) == [1; 3000]);
    });
}

#[test]
fn a_short_read_comes_in_its_ack_and_a_long_one_back_along_its_pdc() {
    with_a_pair(|net| {
        let key = net.register(1, data(3_000_000), open_to_all()).1;
        for (len, packets_back) in [(16, 0), (17, 1), (3_000_000, 1 + 2930)] {
            let op = net.start(0, vec![0; len], |span| Message::read(by(Delivery::Rud).at(key, 0), span));
            assert!(net.finish(op) == data(3_000_000)[..len]);
            assert_eq!(net.hosts[1].endpoint.counters().data_packets, packets_back);
        }
        assert_eq!(net.total(|it| it.pdcs_opened + it.refused), 1);
        net.hosts.iter_mut().for_each(|host| host.endpoint.close(net.now));
        net.run_for(SECOND);
        assert!(net.hosts.iter().all(|host| host.endpoint.is_closed()));
    });
}

/// The memory panics if a packet names the region afterwards.
#[test]
fn a_region_that_goes_midway_fails_what_was_using_it() {
    with_a_pair(|net| {
        for (delivery, reads) in [Delivery::Rud, Delivery::Rod, Delivery::Rudi]
            .into_iter()
            .flat_map(|it| [(it, false), (it, true)])
        {
            let (region, key) = net.register(1, vec![0; 2 << 20], open_to_all());
            let at = by(delivery).at(key, 0);
            let op = net.start(0, vec![1; 2 << 20], |span| {
                if reads {
                    Message::read(at, span)
                } else {
                    Message::write(at, span, Some(1).filter(|_| delivery != Delivery::Rudi))
                }
            });
            net.run_for(RTT / 2 + 10);
            net.hosts[1].endpoint.deregister(region.region);
            net.hosts[1].memory.take(region.region);
            assert!(matches!(
                net.wait(op).0,
                Err(OpError::Refused(_, ReturnCode::BAD_MKEY | ReturnCode::BAD_INDEX))
            ));
        }
        let signal = net.await_immediate(1);
        net.run_for(SECOND);
        assert!(!net.has_ended(signal));
    });
}

#[test]
fn a_read_fails_if_its_target_restarts_before_the_data_has_left() {
    with_a_pair(|net| {
        let key = net.register(1, vec![0; 5000], open_to_all()).1;
        net.rule =
            Box::new(|packet| if packet.from == 1 && packet.is_data() { Fate::Drop } else { Fate::Deliver });
        let op = net.start(0, vec![0; 5000], |span| Message::read(by(Delivery::Rud).at(key, 0), span));
        net.run_for(10 * RTT);
        net.hosts[1] = Host::new(&Config::default(), 99);
        assert_eq!(net.wait(op).0, Err(OpError::Reset(TARGET, NackCode::INV_DPDCID)));
    });
}

#[test]
fn rod_keeps_to_one_path_and_goes_back_once_for_a_gap() {
    in_every_mode(
        2,
        |config| config.standing_credit = 64 << 10,
        |net| {
            let (region, key) = net.register(1, vec![0; 20_480], open_to_all());
            net.once(
                Fate::Drop,
                |packet| matches!(packet.headers.ses, Ses::Request(it) if it.message_offset == 5 * 1024),
            );
            let op =
                net.start(0, data(20_480), |span| Message::write(by(Delivery::Rod).at(key, 0), span, None));
            net.finish(op);
            assert!(net.hosts[1].memory.read(region) == data(20_480) && net.now < 4 * RTT, "{}", net.now);
            let sent: Vec<_> = net.log.iter().filter(|it| it.is_data()).collect();
            let offset = |packet: &&Packet| {
                if let Ses::Request(it) = packet.headers.ses { it.message_offset / 1024 } else { 99 }
            };
            assert!(sent.iter().map(offset).eq((0..20).chain(5..20)));
            assert!(sent.iter().all(|packet| packet.entropy == sent[0].entropy));
        },
    );
}

#[test]
fn rod_leaves_a_path_that_has_died() {
    with_a_pair(|net| {
        let key = net.register(1, vec![0; 2_000_000], open_to_all()).1;
        let op =
            net.start(0, data(2_000_000), |span| Message::write(by(Delivery::Rod).at(key, 0), span, None));
        net.run_for(1);
        let dead = net.log.iter().rfind(|it| it.is_data()).unwrap().entropy;
        net.rule = Box::new(move |packet| if packet.entropy == dead { Fate::Drop } else { Fate::Deliver });
        net.finish(op);
        assert!(net.total(|it| it.retransmits) > 0 && net.now < 200 * MILLISECOND);
    });
}

#[test]
fn rudi_and_uud_open_no_pdc_and_refuse_what_they_cannot_carry() {
    with_a_pair(|net| {
        let at = by(Delivery::Rudi).at(net.register(1, vec![0; 9000], open_to_all()).1, 0);
        let write = net.start(0, data(9000), |span| Message::write(at, span, None));
        let unwanted = net.start(0, data(5), |span| Message::new(by(Delivery::Uud), span));
        [write, unwanted].into_iter().for_each(|op| _ = net.finish(op));
        assert_eq!((net.total(|it| it.pdcs_opened + it.acks), net.total(|it| it.refused)), (0, 1));
        for op in [
            net.start(0, data(8), |span| Message::write(at, span, Some(1))),
            net.start(0, data(8), |span| Message::atomic(at, AtomicOp::Sum, DType::U8, span)),
            net.start(0, data(1025), |span| Message::new(by(Delivery::Uud), span)),
        ] {
            assert!(matches!(net.wait(op).0, Err(OpError::Limit(_))));
        }
        net.rule = Box::new(|_| Fate::Drop);
        let read = net.start(0, data(8), |span| Message::read(at, span));
        assert_eq!(net.wait(read).0, Err(OpError::PeerSilent(TARGET)));
    });
}

#[test]
fn a_replayed_conversation_is_executed_again_only_without_the_random_start() {
    for (random_start, sum) in [(false, 2), (true, 1)] {
        let mut config = uet_testkit::config(MODES[2]);
        config.random_start = random_start;
        let net = &mut Network::new(2, &config, 1);
        let (region, key) = net.register(1, vec![0], open_to_all());
        let op = net.start(0, vec![1], |span| {
            Message::atomic(by(Delivery::Rud).at(key, 0), AtomicOp::Sum, DType::U8, span)
        });
        net.finish(op);
        // The target forgets the PDC, but for its memory.
        net.hosts[1].endpoint = Host::new(&config, 7).endpoint;
        net.hosts[1].endpoint.register(region, open_to_all(), key).unwrap();
        net.log.clone().iter().filter(|packet| packet.from == 0).for_each(|packet| net.replay(packet));
        assert_eq!(net.hosts[1].memory.read(region), [sum]);
    }
}

#[test]
fn a_message_can_be_seen_claimed_and_not_lost_by_cancelling() {
    with_a_pair(|net| {
        let (any, sends) = (Matching::tag(0).ignoring(0xFF), [send(net, 5, 10), send(net, 6, 20)]);
        sends.into_iter().for_each(|op| _ = net.finish(op));
        assert_eq!(net.hosts[1].endpoint.peek(any).map(|it| (it.tag, it.len)), Some((Some(5), 10)));
        let (_, claim) = net.hosts[1].endpoint.claim(any).unwrap();
        let [other, claimed, none] = [any, claim, any].map(|it| net.recv(1, it, vec![0; 20], ADD));
        assert!(net.finish(other) == data(20) && net.finish(claimed)[..10] == data(10));
        assert!(net.hosts[1].endpoint.cancel_unmatched(none));
        let (receive, _) = (expect(net, 7, 500_000), send(net, 7, 500_000));
        net.run_for(RTT);
        assert!(!net.hosts[1].endpoint.cancel_unmatched(receive) && net.finish(receive) == data(500_000));
    });
}

/// The attacker has two keys, and the region that each opens lies between bytes that it must not reach.
#[test]
fn no_crafted_packet_reaches_beyond_its_key_and_right() {
    const SECRET: u8 = 0x5E;
    let (mut written, mut read) = (0, 0);
    for seed in 0..300 {
        let (mut dice, net) = (Dice::new(seed), &mut Network::new(2, &uet_testkit::config(MODES[0]), seed));
        let mut before = vec![SECRET; 10_000];
        before[1000..4000].fill(0x11);
        let Host { endpoint, memory, .. } = &mut net.hosts[1];
        let whole = memory.lend(before.clone());
        let [readable, writable, _] =
            [(1000, Access::new().read()), (5000, Access::new().write()), (8500, open_to_all())].map(
                |(offset, access)| {
                    endpoint
                        .register(
                            whole.part(offset, if offset < 8000 { 3000 } else { 1000 }),
                            access.idempotent(),
                            dice.below(1 << 48),
                        )
                        .unwrap()
                },
            );
        let sizes = [0, 1, 8, 16, 32, 1000, 1024, 2000, 2992, 2999, 3000, 3001, 16_383, u32::MAX];
        for psn in 0..200 {
            let (mut ses, len) = (uet_core::wire::SesRequest::default(), dice.pick(&sizes[..7]));
            ses.opcode = dice.pick(&[Opcode::WRITE, Opcode::READ, Opcode::ATOMIC, Opcode::FETCHING_ATOMIC]);
            (ses.job_id, ses.match_bits, ses.message_id) =
                (Config::default().job_id, dice.pick(&[readable, writable, 0]), dice.below(3) as u16);
            (ses.som, ses.eom, ses.hd, ses.payload_length) =
                (dice.chance(70), dice.chance(70), dice.chance(20), len as u16);
            [ses.request_length, ses.message_offset] = [(); 2].map(|()| dice.pick(&sizes));
            [ses.buffer_offset, ses.header_data] = [(); 2].map(|()| dice.pick(&sizes) as i32 as u64);
            (ses.atomic.opcode, ses.atomic.datatype, ses.atomic.swap) =
                (dice.below(22) as u8, dice.below(18) as u8, 3);
            let mut request = uet_core::wire::Request::default();
            (request.psn, request.ids.syn, request.ids.spdcid, request.ids.psn_offset) =
                (Psn(psn), true, 1, psn as u16);
            let pds = dice.pick(&[Pds::Request(request), Pds::Request(request), Pds::Rudi(<_>::default())]);
            let bytes = [&Headers::new(pds, Ses::Request(ses)).encode(), &vec![3; len as usize][..]].concat();
            endpoint.handle_packet(0, Arrival::new(PeerId(0), 0), &bytes, memory);
        }
        net.rule = Box::new(|_| Fate::Drop);
        net.run_for(1);
        for packet in &net.log {
            let payload = Headers::parse(&packet.bytes[..packet.bytes.len() - 4]).unwrap().1;
            assert!(payload.iter().all(|&byte| byte == 0x11), "seed {seed}: {:?}", packet.headers);
            read += payload.len();
        }
        let after = net.hosts[1].memory.read(whole);
        assert!(after[..5000] == before[..5000] && after[8000..] == before[8000..], "seed {seed}");
        written += usize::from(after != before);
    }
    assert!(written > 100 && read > 10_000, "the packets were hardly ever good: {written} {read}");
}
