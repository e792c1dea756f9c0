//! The driver as the target of unexpected messages.

use crate::{DRIVER, PEER};
use uet_testkit::strict::{Event, Kind, Pair, Plan, Tally, Variant, Workload};
use uet_testkit::{Faults, MILLISECOND, SECOND, seeds};

fn without_room(variant: Variant, seed: u64) -> Pair {
    Pair::with_settings(variant, seed, |config| config.stash_bytes = 0)
}

/// Has the peer send three messages whose receives come late. Returns what it did meanwhile.
fn send_unexpected(mut pair: Pair, plan: Plan) -> Tally {
    let mut workload = Workload::new(&pair, 0);
    for _ in 0..3 {
        workload.start(&mut pair, Plan { receive_delay: plan.receive_delay.max(10 * MILLISECOND), ..plan });
        workload.run_for(&mut pair, MILLISECOND);
    }
    workload.verify(&mut pair);
    pair.assert_no_violations();
    pair.peer().tally().clone()
}

#[test]
fn with_no_room_a_plain_send_on_rud_is_answered_no_match() {
    let tally =
        send_unexpected(without_room(Variant::REFUSING, 0), Plan::new(PEER, Kind::TaggedSend, 20_000));
    tally.assert_has(&[Event::GotNoMatch]);
}

#[test]
fn with_no_room_a_plain_send_on_rod_changes_the_generation() {
    let plan = Plan { is_ordered: true, ..Plan::new(PEER, Kind::Send, 20_000) };
    let tally = send_unexpected(without_room(Variant::REFUSING, 0), plan);
    tally.assert_has(&[Event::GotDisabled, Event::GotBadGeneration]);
}

#[test]
fn a_refused_message_may_end_with_msg_error() {
    let variant = Variant { deferrable_from: usize::MAX, ..Variant::REFERENCE };
    for is_ordered in [false, true] {
        let plan = Plan { is_ordered, ..Plan::new(PEER, Kind::Send, Plan::MAX_LEN) };
        send_unexpected(without_room(variant, 0), plan).assert_has(&[Event::SentMsgError]);
    }
}

#[test]
fn with_no_room_a_deferrable_send_is_deferred() {
    for variant in [Variant::REFERENCE, Variant::DEFERRING] {
        let tally =
            send_unexpected(without_room(variant, 0), Plan::new(PEER, Kind::TaggedSend, Plan::MAX_LEN));
        assert_eq!([Event::Restarted, Event::GotNoMatch].map(|event| tally.of(event)), [3, 0]);
    }
}

#[test]
fn with_no_room_every_operation_still_ends_well() {
    for variant in Variant::ALL {
        for seed in seeds(6) {
            let mut pair = without_room(variant, seed);
            let percent = seed % 3 * 4;
            pair.net.faults = Faults { duplicate: percent, reorder: percent, ..Faults::loss(percent) };
            Workload::run_random(&mut pair, seed, 50);
            pair.assert_no_violations();
        }
    }
}

/// The workload fails a send with `dc` that ends before its receive is posted.
#[test]
fn a_send_with_dc_succeeds_only_once_a_receive_has_it() {
    for variant in [Variant::DEFERRING, Variant::REFUSING] {
        for (from, is_ordered) in [(PEER, false), (PEER, true), (DRIVER, false)] {
            for len in [0, 100, 20_000] {
                let plan = Plan::new(from, Kind::TaggedSend, len);
                let plan = Plan { is_ordered, is_delivery_complete: true, receive_delay: SECOND / 4, ..plan };
                send_unexpected(Pair::new(variant, 0), plan);
            }
        }
    }
}

#[test]
fn a_stashed_message_is_reported_as_unexpected() {
    let mut pair = Pair::new(Variant::BUFFERING, 0);
    let mut workload = Workload::new(&pair, 0);
    for len in [0, 100, 100_000] {
        workload.start(&mut pair, Plan { receive_delay: SECOND, ..Plan::new(PEER, Kind::TaggedSend, len) });
    }
    assert_eq!(workload.verify(&mut pair), 3);
    pair.assert_no_violations();
}
