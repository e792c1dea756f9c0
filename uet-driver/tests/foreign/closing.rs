//! Closing PDCs, at either end's wish.

use crate::{DRIVER, PEER, on_region};
use uet_core::Nanos;
use uet_testkit::strict::{Event, Pair, Variant, Verb, Work};
use uet_testkit::{LATENCY, MILLISECOND};

/// Five round trips.
const SOON: Nanos = 10 * LATENCY;

/// Opens a PDC of each mode in each direction, and leaves them idle.
fn open_four_pdcs(pair: &mut Pair) {
    for (from, is_ordered) in [(DRIVER, false), (DRIVER, true), (PEER, false), (PEER, true)] {
        let read = pair.post(from, Work { is_ordered, ..on_region(pair, from, Verb::Read, 5000) });
        pair.finish(from, read);
    }
    pair.net.run_for(10 * MILLISECOND);
    assert_eq!(pair.peer().open_pdcs(), 4);
}

#[test]
fn a_driver_that_leaves_closes_all_pdcs_in_a_few_round_trips() {
    for variant in Variant::ALL {
        let mut pair = Pair::new(variant, 0);
        open_four_pdcs(&mut pair);
        let now = pair.net.now;
        pair.product().host.driver.close(now);
        pair.net.run_for(SOON);
        let is_closed = pair.product().host.driver.is_closed() && pair.peer().open_pdcs() == 0;
        pair.require(is_closed, format_args!("the close takes too long"));
        assert_eq!([Event::Closed, Event::AcceptedClose].map(|event| pair.peer().tally().of(event)), [2, 2]);
        pair.assert_no_violations();
    }
}

#[test]
fn a_peer_can_have_all_pdcs_closed_in_a_few_round_trips_and_come_back() {
    for variant in Variant::ALL {
        let mut pair = Pair::new(variant, 0);
        for _ in 0..2 {
            open_four_pdcs(&mut pair);
            let now = pair.net.now;
            pair.peer().close(now);
            pair.net.run_for(SOON);
            let is_closed = pair.peer().open_pdcs() == 0;
            pair.require(is_closed, format_args!("the close takes too long"));
        }
        assert_eq!(
            [Event::Closed, Event::ClosedOnRequest].map(|event| pair.peer().tally().of(event)),
            [4, 4]
        );
        pair.assert_no_violations();
    }
}
