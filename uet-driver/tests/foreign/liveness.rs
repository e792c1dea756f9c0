//! Telling a quiet peer from a dead one, without the control packets that some refuse or ignore.

use crate::{DRIVER, PEER, on_region, perform};
use uet_testkit::SECOND;
use uet_testkit::strict::{Event, Failure, Pair, Variant, Verb, Work};

const VARIANTS: [Variant; 3] = [Variant::REFERENCE, Variant::SUET, Variant::BUFFERING];

#[test]
fn a_receive_from_an_idle_peer_waits_for_a_minute() {
    for variant in VARIANTS {
        for has_talked in [false, true] {
            let mut pair = Pair::new(variant, 0);
            if has_talked {
                // A fetch leaves a guaranteed response, whose clear is never acknowledged.
                perform(&mut pair, DRIVER, Verb::FetchSum(1), 0);
            }
            let receive = pair.post(DRIVER, Work::new(Verb::Receive(Some(1)), vec![0; 3]));
            pair.net.run_for(60 * SECOND);
            pair.post(PEER, Work::new(Verb::Send(Some(1)), vec![1, 2, 3]));
            assert_eq!(pair.finish(DRIVER, receive).data, [1, 2, 3]);
            pair.peer().tally().assert_has(&[Event::AnsweredNoOp]);
            assert_eq!(pair.peer().tally().of(Event::RejectedPacket), 0);
            pair.assert_no_violations();
        }
    }
}

#[test]
fn a_read_waits_for_data_that_is_seconds_late() {
    for variant in VARIANTS {
        let mut pair = Pair::new(Variant { read_delay: 3 * SECOND, ..variant }, 0);
        assert!(perform(&mut pair, DRIVER, Verb::Read, 20_000).data == pair.read(PEER, 0, 20_000));
        assert!(pair.net.now >= 3 * SECOND);
        pair.assert_no_violations();
    }
}

#[test]
fn a_dead_peer_fails_whatever_waits_for_it() {
    for variant in [Variant::REFERENCE, Variant::DEFERRING, Variant::REFUSING] {
        for verb in [Verb::Receive(None), Verb::Send(None), Verb::Write(None), Verb::Read] {
            // When the peer dies, the send has been deferred or refused, and the read acknowledged.
            let mut pair = Pair::new(Variant { read_delay: 100 * SECOND, ..variant }, 0);
            let work = on_region(&pair, DRIVER, verb, 20_000);
            let early = (verb != Verb::Write(None)).then(|| pair.post(DRIVER, work.clone()));
            pair.net.run_for(SECOND);
            pair.net.kill(PEER);
            let ticket = early.unwrap_or_else(|| pair.post(DRIVER, work));
            let failure = pair.wait(DRIVER, ticket).failure;
            assert!(matches!(failure, Some(Failure::Peer(_))), "{verb:?} ended with {failure:?}");
            assert!((10..20).contains(&(pair.net.now / SECOND)), "{verb:?} ended at {} ns", pair.net.now);
            pair.assert_no_violations();
        }
    }
}
