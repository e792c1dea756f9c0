//! Which receive a message finds, and what happens when it finds none.

use super::*;
use uet_core::wire::ReturnCode;
use uet_testkit::{Fate, Packet};

#[test]
fn a_message_that_overtakes_waits_its_turn_unless_its_tag_is_unique() {
    with_a_pair(|net| {
        let receives = [expect(net, 1, 20), expect(net, 1, 20)];
        let unique = net.recv(1, Matching::tag(2).any_order(), vec![0; 30], ADD);
        net.once(Fate::Delay(RTT / 4), Packet::is_data);
        [(1, 10), (1, 20), (2, 30)].into_iter().for_each(|(tag, len)| _ = send(net, tag, len));
        net.finish(unique);
        assert!(!net.has_ended(receives[0]) && net.total(|counters| counters.stashed) == 1);
        assert_eq!(receives.map(|op| envelope(net, op).len), [10, 20]);
    });
}

#[test]
fn queues_sources_and_ignored_bits_select() {
    in_every_mode(
        3,
        |_| {},
        |net| {
            net.send(0, uet_core::Target::new(PeerId(1)).index(7), Some(0x15), data(1));
            net.send(0, PeerId(1), Some(0x15), data(2));
            net.send(2, PeerId(1), Some(0x15), data(3));
            net.send(2, PeerId(1), None, data(4));
            let wanted = [
                Matching::untagged(),
                Matching::tag(0x15).from(PeerId(2)),
                Matching::tag(0x10).ignoring(0xF),
            ];
            let receives = wanted.map(|matching| net.recv(1, matching, vec![0; 8], ADD));
            assert_eq!(receives.map(|op| envelope(net, op).len), [4, 3, 2]);
            assert_eq!(
                net[1].protocol().unexpected().map(|envelope| envelope.queue).collect::<Vec<_>>(),
                [7]
            );
        },
    );
}

#[test]
fn a_deferred_attempt_places_nothing_even_if_its_receive_is_posted_midway() {
    in_every_mode(
        2,
        |config| config.stash_bytes = 0,
        |net| {
            let mut first = true;
            net.rule = Box::new(move |it| {
                if it.from == 0 && !std::mem::take(&mut first) { Fate::Delay(5000) } else { Fate::Deliver }
            });
            let sent = send(net, 1, 10_000);
            net.run_for(LATENCY + 1000);
            assert_eq!(net.total(|counters| counters.deferred), 1);
            let receive = expect(net, 1, 10_000);
            assert!(net.finish(receive) == data(10_000));
            assert_eq!(net[1].placed(), 10_000);
            net.finish(sent);
        },
    );
}

#[test]
fn far_more_than_the_stash_can_be_received_last_message_first() {
    in_every_mode(
        2,
        |config| config.stash_bytes = 10_000,
        |net| {
            let sends: Vec<_> = (0..100).map(|tag| send(net, tag, 3000 + tag as usize)).collect();
            net.run_for(30 * SECOND);
            for tag in (0..100).rev() {
                let receive = expect(net, tag, 3000 + tag as usize);
                assert!(net.finish(receive) == data(3000 + tag as usize));
            }
            sends.into_iter().for_each(|op| _ = net.finish(op));
            assert!(net[1].peak_stashed <= 10_000 && net.total(|counters| counters.deferred) == 97);
        },
    );
}

#[test]
fn beyond_the_table_senders_are_held_back_for_as_long_as_it_takes() {
    in_every_mode(
        2,
        |config| config.max_unexpected = 4,
        |net| {
            (0..20).for_each(|len| _ = send(net, 1, len));
            net.run_for(15 * SECOND);
            assert!(
                net[1].protocol().unexpected().count() <= 8 && net.total(|counters| counters.refused) > 0
            );
            for len in 0..20 {
                let receive = expect(net, 1, len);
                assert!(net.finish(receive) == data(len));
            }
        },
    );
}

#[test]
fn a_message_that_does_not_fit_places_nothing_and_fails_both_ends() {
    with_a_pair(|net| {
        let (receive, sent) = (expect(net, 1, 4999), send(net, 1, 5000));
        let (completion, bytes) = net.wait(receive);
        assert!(reports(
            &completion.error.unwrap(),
            OpError::DoesNotFit { peer: PeerId(0), len: 5000, room: 4999 }
        ));
        assert_eq!(bytes, [0; 4999]);
        assert_fails(net, sent, OpError::Refused(PeerId(1), ReturnCode::TOO_LONG));
        let halves = net.recv(1, Matching::tag(2), vec![0; 8], Placement::Reduce(DType::F32, ReduceOp::Sum));
        send(net, 2, 6);
        assert_fails(net, halves, OpError::DoesNotFit { peer: PeerId(0), len: 6, room: 8 });
        transfer(net, 5000);
    });
}

#[test]
fn an_urgent_message_passes_queued_data() {
    with_a_pair(|net| {
        let (bulk, urgent) = (expect(net, 1, 1 << 20), expect(net, 2, 10));
        send(net, 1, 1 << 20);
        net.start(0, data(10), |span| Operation::send(PeerId(1), Some(2), span).urgent());
        net.finish(urgent);
        assert!(net.now == LATENCY && !net.has_ended(bulk));
    });
}

#[test]
fn data_survives_reordering_buffering_and_deferral() {
    for (stash_bytes, is_expected) in [(0, true), (1 << 20, false), (0, false)] {
        in_every_mode(
            2,
            |config| config.stash_bytes = stash_bytes,
            |net| {
                let posted = is_expected.then(|| expect(net, 1, 5000));
                net.once(Fate::Delay(RTT / 4), Packet::is_data);
                net.start(0, data(5000), |span| Operation::send(PeerId(1), Some(1), span).data(77));
                net.run_for(LATENCY + 1);
                let driver = &mut net[1].driver;
                assert_eq!(driver.protocol().unexpected().count(), usize::from(!is_expected));
                assert!(
                    driver.protocol().peek(Matching::tag(1)).is_none()
                        && driver.claim(Matching::tag(1)).is_none()
                );
                let receive = posted.unwrap_or_else(|| {
                    net.run_for(SECOND);
                    let (envelope, claimed) = net[1].driver.claim(Matching::tag(1)).unwrap();
                    assert_eq!(envelope.data, Some(77));
                    net.recv(1, claimed, vec![0; 5000], ADD)
                });
                let completion = net.completion(receive);
                assert_eq!((completion.envelope.unwrap().data, completion.value), (Some(77), 77));
            },
        );
    }
}

#[test]
fn a_truncating_receive_takes_the_start_and_both_ends_succeed() {
    for (stash_bytes, wait) in [(0, 0), (1 << 20, SECOND), (0, SECOND)] {
        in_every_mode(
            2,
            |config| config.stash_bytes = stash_bytes,
            |net| {
                for room in [0, 1500] {
                    let sent = send(net, 1, 5000);
                    net.run_for(wait);
                    let receive = net.recv(1, Matching::tag(1).truncating(), vec![0; room], ADD);
                    let (completion, bytes) = net.wait(receive);
                    // The core reports success, and the driver adds that the message was longer than the receive.
                    assert_eq!(completion.error.unwrap().kind(), ErrorKind::Truncated);
                    assert!(completion.envelope.unwrap().len == 5000 && bytes == data(5000)[..room]);
                    net.finish(sent);
                }
                assert_eq!(
                    net.total(|counters| counters.stashed + counters.deferred),
                    if wait > 0 { 2 } else { 0 }
                );
            },
        );
    }
}
