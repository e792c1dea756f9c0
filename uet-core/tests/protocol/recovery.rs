//! Repairing trimmed and lost packets.

use super::*;
use uet_core::wire::{Pds, Ses};
use uet_testkit::{Fate, Packet};

fn at_offset(offset: u32) -> impl Fn(&Packet) -> bool + Copy {
    move |packet| matches!(packet.headers.ses, Ses::Request(header) if header.message_offset == offset)
}

/// Spoils the packet at `offset` in a 12-packet message. Returns how much later it was sent again.
fn repair_time(net: &mut Network, fate: Fate, offset: u32) -> Nanos {
    let start = net.log.len();
    net.once(fate, at_offset(offset));
    transfer(net, 12 * 1024);
    let times: Vec<_> = net.log[start..].iter().filter(|it| at_offset(offset)(it)).map(|it| it.at).collect();
    assert_eq!(times.len(), 2);
    assert_eq!(net.log[start..].iter().filter(|it| it.is_retransmission()).count(), 1);
    assert_eq!(net.total(|counters| counters.timeouts), 0);
    times[1] - times[0]
}

#[test]
fn a_trimmed_packet_is_resent_in_one_round_trip() {
    with_a_pair(|net| {
        // The first is the SYN that would have opened the PDC; the last has nothing behind it.
        for offset in [0, 5 * 1024, 11 * 1024] {
            assert_eq!(repair_time(net, Fate::Trim, offset), RTT);
        }
        assert_eq!(
            (net.total(|counters| counters.trim_nacks), net.total(|counters| counters.probes)),
            (3, 0)
        );
    });
}

#[test]
fn a_trimmed_packet_waits_for_neither_window_nor_credit() {
    in_every_mode(
        2,
        |config| config.max_window = 16 << 10,
        |net| {
            net.once(Fate::Trim, at_offset(100 * 1024));
            transfer(net, 400 * 1024);
            let times: Vec<_> =
                net.log.iter().filter(|it| at_offset(100 * 1024)(it)).map(|it| it.at).collect();
            assert_eq!(times[1] - times[0], RTT);
        },
    );
}

#[test]
fn a_lost_packet_is_found_in_one_round_trip_and_a_lost_tail_by_a_probe() {
    with_a_pair(|net| {
        (0..5).for_each(|_| _ = transfer(net, 12 * 1024));
        assert_eq!(repair_time(net, Fate::Drop, 2 * 1024), RTT);
        assert_eq!(net.total(|counters| counters.probes), 0);
        assert!(repair_time(net, Fate::Drop, 11 * 1024) < 8 * RTT);
        // One round: on the packet's own path, and after a recent loss also on one that is known to work.
        assert!((1..=2).contains(&net.total(|counters| counters.probes)));
    });
}

#[test]
fn a_lost_ack_does_not_reduce_twice() {
    with_a_pair(|net| {
        net.once(Fate::Drop, |packet| packet.from == 1);
        transfer(net, 100);
        assert_eq!(net.total(|counters| counters.duplicates), 1);
    });
}

#[test]
fn a_paused_peer_is_probed_and_not_flooded() {
    with_a_pair(|net| {
        transfer(net, 1024);
        let resumes = net.now + 20 * MILLISECOND;
        net.rule = Box::new(move |packet| Fate::Delay(resumes.saturating_sub(packet.at)));
        assert!(transfer(net, 12 * 1024) > 20 * MILLISECOND);
        assert!(net.total(|counters| counters.probes) > 0);
        assert_eq!(net.total(|counters| counters.retransmits), 0);
    });
}

#[test]
fn a_peer_that_answers_no_probes_is_repaired_by_timeout() {
    with_a_pair(|net| {
        transfer(net, 1024);
        net.rule =
            Box::new(|it| if it.from == 0 && !it.is_retransmission() { Fate::Drop } else { Fate::Deliver });
        transfer(net, 1024);
        assert_eq!(net.total(|counters| counters.timeouts), 1);
    });
}

#[test]
fn a_lost_guaranteed_response_is_not_taken_for_success() {
    in_every_mode(
        2,
        |config| config.stash_bytes = 0,
        |net| {
            transfer(net, 1);
            net.once(
                Fate::Drop,
                |it| matches!(it.headers.pds, Pds::Ack(ack) if ack.req == uet_core::wire::AckRequest::CLEAR),
            );
            let sent = send(net, 5, 3000);
            transfer(net, 2000);
            assert!(!net.has_ended(sent) && net.total(|counters| counters.probes) > 0);
            let receive = expect(net, 5, 3000);
            assert!(net.finish(receive) == data(3000));
            net.finish(sent);
        },
    );
}
