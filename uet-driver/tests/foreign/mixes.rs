//! Random mixes of all operations, in both directions and both modes, against each variant.

use uet_testkit::strict::{Event, Pair, Tally, Variant, Workload};
use uet_testkit::{Faults, Rng, seeds};

const OPERATIONS: usize = 60;

/// Runs mixes on a perfect network and on a faulty one, and asserts that all of `events` happened in them.
#[track_caller]
fn run(variant: Variant, events: &[Event]) {
    let (mut tally, mut stashed) = (Tally::default(), 0);
    for seed in seeds(16) {
        let (mut pair, mut rng) = (Pair::new(variant, seed), Rng::new(seed));
        if seed % 4 > 0 {
            let [duplicate, reorder, trim, mark] = [(); 4].map(|()| rng.pick(&[0, 3, 10]));
            pair.net.faults =
                Faults { loss: rng.pick(&[1, 5, 10]), duplicate, reorder, trim, mark, corrupt: 0 };
        }
        stashed += Workload::run_random(&mut pair, seed, OPERATIONS);
        pair.assert_no_violations();
        tally.merge(pair.peer().tally());
    }
    assert!(stashed > 0, "the driver met no unexpected message");
    tally.assert_has(&[Event::Retransmitted, Event::ReadInAck, Event::SawDeliveryComplete]);
    tally.assert_has(events);
    assert_eq!(tally.of(Event::RejectedPacket), 0, "the driver relies on a packet that not all implement");
}

const OF_THE_REFERENCE: [Event; 9] = [
    Event::Deferred,
    Event::DisabledIndex,
    Event::RefusedGeneration,
    Event::RebuiltWithZeros,
    Event::Reordered,
    Event::ReturnedInOtherMode,
    Event::AckRequestAnswered,
    Event::UsedIdZero,
    Event::Restarted,
];

const OF_THE_LETTER: [Event; 6] = [
    Event::WithheldVerdict,
    Event::FailedLate,
    Event::AskedForClear,
    Event::AskedToGoBack,
    Event::IgnoredDuplicate,
    Event::ProbeAnswered,
];

#[test]
fn with_the_reference_provider() {
    run(Variant::REFERENCE, &OF_THE_REFERENCE);
}

#[test]
fn with_the_reference_provider_when_it_coalesces() {
    run(Variant::REFERENCE_COALESCING, &[&OF_THE_REFERENCE[..], &[Event::Coalesced]].concat());
}

#[test]
fn with_a_peer_like_suet() {
    use Event::*;
    run(Variant::SUET, &[Coalesced, UsedIdZero, WithheldVerdict, IgnoredDuplicate, Buffered, Closed]);
}

#[test]
fn with_a_peer_that_buffers() {
    run(Variant::BUFFERING, &[&OF_THE_LETTER[..], &[Event::Buffered, Event::ClosedOnRequest]].concat());
}

#[test]
fn with_a_peer_that_keeps_a_prefix() {
    use Event::*;
    let events = [AskedForRest, DisabledIndex, RefusedGeneration, ClosedOnRequest];
    run(Variant::DEFERRING, &[&OF_THE_LETTER[..], &events].concat());
}

#[test]
fn with_a_peer_that_never_defers() {
    use Event::*;
    run(
        Variant::REFUSING,
        &[&OF_THE_LETTER[..], &[RefusedUnordered, DisabledIndex, RefusedGeneration]].concat(),
    );
}

#[test]
fn with_a_peer_that_swaps_the_restart_tokens() {
    run(Variant::SWAPPED_TOKENS, &[Event::Deferred, Event::AskedForRest]);
}
