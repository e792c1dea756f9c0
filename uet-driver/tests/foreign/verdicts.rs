//! The driver as an initiator, when the answer is late, or is to try again.

use crate::{DRIVER, PEER, on_region};
use uet_core::wire::{AckRequest, Pds, ReturnCode, Ses};
use uet_testkit::strict::{Event, Failure, Kind, Pair, Plan, Unexpected, Variant, Verb, Work, Workload};
use uet_testkit::{Fate, MILLISECOND, SECOND};

#[test]
fn no_response_is_not_taken_for_a_verdict() {
    let variant = Variant { late_verdicts: 100, verdict_delay: SECOND, ..Variant::BUFFERING };
    for (len, flipped) in [(100, 0), (100, 1), (50_000, 0), (50_000, 1)] {
        let mut pair = Pair::new(variant, 0);
        let work = on_region(&pair, DRIVER, Verb::Write(None), len);
        let write = pair.post(DRIVER, Work { key: work.key ^ flipped, ..work });
        let failure = pair.wait(DRIVER, write).failure;
        assert_eq!(failure, (flipped == 1).then_some(Failure::Code(ReturnCode::BAD_MKEY)));
        assert!(pair.net.now >= SECOND);
        pair.peer().tally().assert_has(&[Event::WithheldVerdict]);
        pair.assert_no_violations();
    }
}

#[test]
fn a_send_that_is_restarted_with_token_0_may_be_deferred_again() {
    let mut pair = Pair::new(Variant::REFERENCE, 0);
    let first = pair.post(DRIVER, Work::new(Verb::Send(None), vec![1; 20_000]));
    pair.net.run_for(10 * MILLISECOND);
    // The second send reaches the receive before the first can come back for it.
    let receive = pair.post(PEER, Work::new(Verb::Receive(None), vec![0; 20_000]));
    let second = pair.post(DRIVER, Work::new(Verb::Send(None), vec![2; 100]));
    pair.finish(DRIVER, second);
    assert_eq!(pair.finish(PEER, receive).data, [2; 100]);
    pair.net.run_for(10 * MILLISECOND);
    assert_eq!(pair.peer().tally().of(Event::DeferredAgain), 1);
    assert!(pair.outcome(DRIVER, first).is_none());

    let receive = pair.post(PEER, Work::new(Verb::Receive(None), vec![0; 20_000]));
    pair.finish(DRIVER, first);
    assert!(pair.finish(PEER, receive).data == [1; 20_000]);
    pair.assert_no_violations();
}

#[test]
fn a_send_is_tried_for_as_long_as_it_is_refused() {
    for variant in [Variant::REFERENCE, Variant::REFUSING] {
        for is_ordered in [false, true] {
            let mut pair = Pair::new(variant, 0);
            let mut workload = Workload::new(&pair, 0);
            for len in [5000, 0, 100] {
                let plan =
                    Plan { is_ordered, receive_delay: 15 * SECOND, ..Plan::new(DRIVER, Kind::Send, len) };
                workload.start(&mut pair, plan);
            }
            workload.verify(&mut pair);
            pair.assert_no_violations();
            let refusal = if is_ordered { Event::DisabledIndex } else { Event::RefusedUnordered };
            pair.peer().tally().assert_has(&[refusal]);
            assert!(pair.net.packets_sent < 20_000, "the driver does not back off");
        }
    }
}

/// Only a message's first error is stored, so a duplicate of another of its packets draws the default response.
#[test]
fn a_refusal_that_the_default_response_overtakes_still_leads_to_a_retry() {
    for variant in [Variant::REFERENCE, Variant { late_verdicts: 0, ..Variant::REFUSING }] {
        let mut pair = Pair::new(Variant { unexpected: Unexpected::Refuse, ..variant }, 0);
        // The last packet comes first, so its error is the stored one. The first packet's own error arrives
        // between the default response to its duplicate and that.
        pair.net.rule = Box::new(|packet| match (packet.headers.pds, packet.headers.ses) {
            (_, Ses::Request(request)) if request.som => Fate::Delay(1000),
            (Pds::Ack(ack), _) if ack.req == AckRequest::CLEAR => Fate::Delay(SECOND / 4),
            (_, Ses::Response(response)) if response.return_code == ReturnCode::NO_MATCH => {
                Fate::Delay(SECOND / 8)
            }
            _ => Fate::Deliver,
        });
        let mut workload = Workload::new(&pair, 0);
        let plan = Plan::new(DRIVER, Kind::Send, 2 * variant.payload_size);
        workload.start(&mut pair, Plan { receive_delay: SECOND, ..plan });
        workload.verify(&mut pair);
        pair.peer().tally().assert_has(&[Event::RefusedUnordered]);
        pair.assert_no_violations();
    }
}

#[test]
fn every_kind_of_operation_is_tried_again_with_the_new_generation() {
    for kind in Kind::ALL {
        let mut pair = Pair::new(Variant::REFERENCE, 0);
        let mut workload = Workload::new(&pair, 0);
        let unexpected = Plan::new(DRIVER, Kind::Send, 100);
        workload.start(&mut pair, Plan { is_ordered: true, receive_delay: 10 * MILLISECOND, ..unexpected });
        workload.run_for(&mut pair, MILLISECOND);
        workload.start(&mut pair, Plan::new(DRIVER, kind, 5000));
        workload.verify(&mut pair);
        pair.peer().tally().assert_has(&[Event::DisabledIndex, Event::RefusedGeneration]);
        pair.assert_no_violations();
    }
}

#[test]
fn a_hole_stops_the_driver_at_the_end_of_the_assumed_psn_range() {
    let mut pair = Pair::new(Variant::REFERENCE, 0);
    let mut hole = None;
    pair.net.rule = Box::new(move |packet| match packet.headers.pds {
        Pds::Request(request) if *hole.get_or_insert(request.psn) == request.psn && packet.at < SECOND => {
            Fate::Drop
        }
        _ => Fate::Deliver,
    });
    let write = pair.post(DRIVER, on_region(&pair, DRIVER, Verb::Write(None), Pair::REGION));
    pair.net.run_for(SECOND - 1);
    assert_eq!(pair.net.log.iter().filter(|it| it.is_data() && !it.is_retransmission()).count(), 128);
    pair.finish(DRIVER, write);
    pair.assert_no_violations();
}
