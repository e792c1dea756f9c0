//! Small operations do not wait behind bulk data, and channels keep their order and share one window.

use super::*;
use std::collections::HashSet;
use uet_core::wire::Pds;
use uet_core::{Access, Congestion, Remote, Target};
use uet_testkit::{Fate, Faults};

const HUGE: usize = 4 << 20;
const WINDOW: u64 = 64 << 10;

/// Runs without loss and with it, in every mode. A huge transfer takes some 70 windows.
fn with_bulk(adjust: impl Fn(&mut Config), test: impl Fn(&mut Network, Remote)) {
    for (seed, mode) in (0..6).zip(MODES.into_iter().cycle()) {
        println!("seed {seed}, {mode:?}");
        let mut config = uet_testkit::config(mode);
        (config.max_window, config.credit_pool) = (WINDOW, WINDOW);
        adjust(&mut config);
        let net = &mut Network::new(2, &config, seed);
        net.faults.loss = if seed < 3 { 0 } else { 2 };
        let key = net.expose(1, vec![0; HUGE], Access::new().read().write()).1;
        test(net, Target::new(PeerId(1)).at(key, 0));
        assert_eq!(net.total(|counters| counters.retransmits) > 0, seed >= 3);
    }
}

fn write(net: &mut Network, at: Remote, len: usize, channel: u32) -> Op {
    net.start(0, vec![1; len], |span| Operation::write(at, span).channel(channel))
}

fn read(net: &mut Network, at: Remote, len: usize) -> Op {
    net.start(0, vec![0; len], |span| Operation::read(at, span))
}

/// Lets `bulk` get going, and checks that what `start` starts ends within a few windows of it.
fn assert_passes(net: &mut Network, bulk: Op, start: impl FnOnce(&mut Network) -> Op) {
    net.run_for(4 * RTT);
    let placed = |net: &Network| net[0].placed() + net[1].placed();
    let (before, small) = (placed(net), start(net));
    net.finish(small);
    let windows = (placed(net) - before) / WINDOW;
    assert!(windows <= if net.faults.loss == 0 { 3 } else { 12 }, "it took {windows} windows");
    assert!(!net.has_ended(bulk));
    net.finish(bulk);
}

fn small_send(net: &mut Network) -> Op {
    send(net, 9, 9);
    expect(net, 9, 9)
}

#[test]
fn a_small_send_passes_a_huge_write_or_read_or_a_backlog_of_writes() {
    with_bulk(
        |_| {},
        |net, at| {
            let bulk = write(net, at, HUGE, 0);
            assert_passes(net, bulk, small_send);
            let bulk = read(net, at, HUGE);
            assert_passes(net, bulk, small_send);
            let backlog: Vec<_> = (0..64).map(|_| write(net, at, HUGE / 64, 0)).collect();
            assert_passes(net, backlog[63], small_send);
        },
    );
}

#[test]
fn a_small_read_or_write_passes_a_huge_one() {
    with_bulk(
        |_| {},
        |net, at| {
            let bulk = write(net, at, HUGE, 0);
            assert_passes(net, bulk, |net| write(net, at, 9, 0));
            let bulk = read(net, at, HUGE);
            assert_passes(net, bulk, |net| read(net, at, 100));
        },
    );
}

#[test]
fn a_small_send_passes_huge_ones_of_its_own_queue_but_matches_after_them() {
    with_bulk(
        |_| {},
        |net, _| {
            let receives = [(); 3].map(|()| net.recv(1, Matching::tag(1), vec![0; HUGE], Placement::Copy));
            for len in [HUGE, HUGE - 1] {
                net.send(0, PeerId(1), Some(1), vec![1; len]);
            }
            send(net, 1, 9);
            assert_eq!(envelope(net, receives[2]).len, 9);
            assert!(net[1].placed() < 16 * WINDOW);
            assert_eq!([0, 1].map(|it| envelope(net, receives[it]).len as usize), [HUGE, HUGE - 1]);
        },
    );
}

#[test]
fn restarts_neither_wait_behind_bulk_nor_hold_up_small_sends() {
    with_bulk(
        |config| config.stash_bytes = 0,
        |net, _| {
            net.send(0, PeerId(1), Some(1), vec![1; HUGE]);
            send(net, 2, 100);
            net.run_for(100 * MILLISECOND);
            assert_eq!(net.total(|counters| counters.deferred), 2);
            let bulk = expect(net, 1, HUGE);
            while net[1].placed() == 0 {
                net.run_for(RTT);
            }
            let small = small_send(net);
            net.finish(small);
            assert!(net[1].placed() < 16 * WINDOW);
            assert_passes(net, bulk, |net| expect(net, 2, 100));
        },
    );
}

#[test]
fn more_bulk_channels_than_pdcs_leave_one_for_small_messages() {
    with_bulk(
        |_| {},
        |net, at| {
            let bulk: Vec<_> = (0..12).map(|channel| write(net, at, 512 << 10, channel)).collect();
            assert_passes(net, bulk[11], small_send);
            assert!(net[0].counters().pdcs_opened <= 7);
        },
    );
}

#[test]
fn all_channels_share_one_window_and_one_standing_credit() {
    for (mode, packets) in [(Congestion::Nscc, 64), (Congestion::Rccc, 16 + 5)] {
        let mut config = uet_testkit::config(mode);
        config.max_window = WINDOW;
        let net = &mut Network::new(2, &config, 1);
        net.rule = Box::new(|_| Fate::Drop);
        for channel in 0..5 {
            net.start(0, data(200_000), |span| Operation::send(PeerId(1), None, span).channel(channel));
        }
        net.run_for(RTT);
        let pdc_of = |it: &uet_testkit::Packet| match it.headers.pds {
            Pds::Request(it) => it.ids.spdcid,
            _ => 0,
        };
        assert!(net.log.iter().map(pdc_of).collect::<HashSet<_>>().len() >= 4);
        assert!(net.log.len() <= packets, "{} packets", net.log.len());
    }
}

#[test]
fn traffic_that_takes_turns_uses_one_pdc() {
    with_a_pair(|net| {
        for channel in 0..20 {
            let sent =
                net.start(0, data(5000), |span| Operation::send(PeerId(1), None, span).channel(channel));
            net.finish(sent);
        }
        assert_eq!(net.total(|counters| counters.pdcs_opened), 1);
    });
}

#[test]
fn each_channel_keeps_its_order_under_any_faults() {
    for seed in 0..24 {
        let mut rng = Rng::new(seed);
        let net = &mut Network::new(2, &uet_testkit::config(MODES[seed as usize % 3]), seed);
        net.faults = Faults { reorder: 20, loss: 3, ..Faults::random(&mut rng) };
        let (channels, mut receives) = (rng.pick(&[1, 3, 20]), Vec::new());
        for number in 0..150 {
            let channel = rng.below(channels);
            let len = if number % 75 == 10 { 1_300_000 } else { rng.pick(&[0, 10, 3000, 20_000]) };
            net.start(0, vec![1; len], |span| {
                Operation::send(PeerId(1), Some(channel), span).channel(channel as u32).data(number)
            });
            receives.push((channel, len, number));
            if rng.chance(30) {
                net.run_for(rng.below(3 * RTT));
            }
            // Some messages find their receives, and others are buffered or deferred.
            if rng.chance(10) || number == 149 {
                let posted: Vec<_> =
                    receives.drain(..).map(|(tag, len, number)| (expect(net, tag, len), number)).collect();
                for (op, number) in posted {
                    assert_eq!(envelope(net, op).data, Some(number), "seed {seed}");
                }
            }
        }
        assert!(net.total(|counters| counters.retransmits) > 0);
    }
}
