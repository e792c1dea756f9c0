//! The strict peer against itself.

use super::{Event, Pair, RareControls, Tally, Variant, Verb, Work, Workload};
use crate::{Faults, MILLISECOND, seeds};
use uet_core::wire::{Control, ControlType, Headers, NackCode, Pds, Request, Ses};

#[test]
fn every_variant_works_with_itself() {
    for variant in Variant::ALL {
        let mut tally = Tally::default();
        for seed in seeds(4) {
            let mut pair = Pair::mirrored(variant, seed);
            pair.net.faults = Faults { corrupt: 0, ..Faults::all(seed % 2 * 4) };
            Workload::run_random(&mut pair, seed, 40);
            // The reference provider breaks some rules.
            if variant.rare_controls != RareControls::Refuse {
                pair.assert_no_violations();
            }
            tally.merge(pair.peer().tally());
        }
        tally.assert_has(&[Event::Retransmitted]);
    }
}

/// What a variant sends in answer to a header that is made for one of its open PDCs.
fn answers(variant: Variant, make: impl FnOnce(Request) -> Pds) -> Vec<Pds> {
    let mut pair = Pair::mirrored(variant, 0);
    for _ in 0..2 {
        let work = Work { key: pair.key(Pair::STRICT), ..Work::new(Verb::Write(None), vec![1]) };
        let write = pair.post(Pair::TESTED, work);
        pair.finish(Pair::TESTED, write);
    }
    pair.net.run_for(10 * MILLISECOND);
    let mut packet = pair.net.log.iter().rfind(|packet| packet.is_data()).unwrap().clone();
    let Pds::Request(mut request) = packet.headers.pds else { unreachable!() };
    request.psn = request.psn.plus(1);
    packet.bytes = [&Headers::new(make(request), Ses::None).encode()[..], &[0; 4]].concat();
    packet.repair_checksums();
    pair.net.log.clear();
    pair.net.inject(&packet);
    pair.net.log.iter().map(|packet| packet.headers.pds).collect()
}

#[test]
fn variants_answer_refuse_or_ignore_probes_and_noops() {
    for ctl_type in [ControlType::NOOP, ControlType::PROBE] {
        let make = |request: Request| {
            let mut control = Control::default();
            (control.ctl_type, control.psn, control.ids) = (ctl_type, request.psn, request.ids);
            Pds::Control(control)
        };
        assert!(matches!(answers(Variant::BUFFERING, make)[..], [Pds::Ack(_)]));
        let refusal = answers(Variant::REFERENCE, make);
        assert!(matches!(refusal[..], [Pds::Nack(nack)] if nack.nack_code == NackCode::UNEXP_EVENT));
        assert_eq!(answers(Variant::SUET, make), []);
    }
}

#[test]
fn a_request_for_credit_is_dropped() {
    for (with_credit, acks) in [(false, 1), (true, 0)] {
        let make = |mut request: Request| {
            request.with_credit = with_credit;
            Pds::Request(request)
        };
        assert_eq!(answers(Variant::REFERENCE, make).len(), acks);
    }
}
