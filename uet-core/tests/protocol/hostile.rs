//! Packets and calls that are wrong.

use super::*;
use uet_core::wire::{Headers, Pds, Request, Ses, SesRequest};
use uet_testkit::Fate;

/// The first packets of a message that never reached host 1, which has a receive posted for it.
fn intercepted(net: &mut Network) -> (Op, Vec<(Request, SesRequest)>) {
    net.rule = Box::new(|_| Fate::Drop);
    let receive = net.recv(1, Matching::tag(1), vec![0; 4096], Placement::Reduce(DType::U32, ReduceOp::Sum));
    send(net, 1, 4096);
    net.run_for(1);
    let split = |headers| match headers {
        Headers { pds: Pds::Request(pds), ses: Ses::Request(ses), .. } => (pds, ses),
        _ => unreachable!(),
    };
    (receive, net.log.iter().map(|packet| split(packet.headers)).collect())
}

fn inject(net: &mut Network, bytes: &[u8]) {
    // Its entropy value is beyond those that host 1 has.
    net.inject(&net.forge(0, 1, 999, bytes));
}

fn forge(net: &mut Network, (pds, ses): (Request, SesRequest), len: usize) {
    inject(net, &[&Headers::new(Pds::Request(pds), Ses::Request(ses)).encode(), &vec![1; len][..]].concat());
}

#[test]
fn malformed_and_foreign_packets_are_counted_and_touch_nothing() {
    with_a_pair(|net| {
        let (receive, packets) = intercepted(net);
        let spoilers: [fn(&mut SesRequest); 5] = [
            |header| header.job_id = 77,
            |header| header.version = 1,
            |header| header.message_offset = 3073,
            |header| header.message_offset = u32::MAX,
            |header| header.payload_length = 5,
        ];
        for spoil in spoilers {
            let mut packet = packets[1];
            spoil(&mut packet.1);
            forge(net, packet, 1024);
        }
        [&[][..], &[0xFF; 100], &[0x11, 0x80, 0, 0]].into_iter().for_each(|bytes| inject(net, bytes));
        let counters = net[1].counters();
        assert_eq!((counters.foreign, counters.malformed, net[1].placed()), (1, 7, 0));
        net.rule = Box::new(|_| Fate::Deliver);
        assert!(net.finish(receive) == data(4096));
    });
}

#[test]
fn a_message_that_contradicts_itself_fails_its_receive() {
    let spoilers: [fn(&mut SesRequest); 2] = [
        |header| (header.request_length, header.message_offset) = (1 << 20, 8192),
        |header| header.message_offset += 2,
    ];
    for spoil in spoilers {
        with_a_pair(|net| {
            let (receive, mut packets) = intercepted(net);
            spoil(&mut packets[1].1);
            packets[..2].iter().for_each(|&packet| forge(net, packet, 1024));
            assert_fails(net, receive, OpError::Abandoned(PeerId(0)));
            assert_eq!(net[1].placed(), 1024);
        });
    }
}

#[test]
fn a_flood_of_syns_opens_few_pdcs() {
    with_a_pair(|net| {
        let mut packet = intercepted(net).1[0];
        packet.1.match_bits = 9;
        for id in 1..=2000 {
            packet.0.ids.spdcid = id;
            forge(net, packet, 1024);
        }
        assert_eq!(net[1].protocol().unexpected().count(), 16);
    });
}

#[test]
fn a_flood_that_draws_replies_leaves_room_for_data() {
    let net = &mut Network::new(2, &uet_testkit::config(MODES[2]), 1);
    let mut packet = intercepted(net).1[0];
    (packet.0.ids.syn, packet.0.ids.dpdcid) = (false, 0x9999);
    (0..1000).for_each(|_| forge(net, packet, 1024));
    net.send(1, PeerId(0), None, data(10));
    let start = net.log.len();
    for _ in 0..4 {
        net.call(1, |driver, now| driver.transmit(now, 64));
    }
    let sent = &net.log[start..];
    assert!(sent.len() > 128 && sent.iter().any(|packet| packet.is_data()));
}
