//! The congestion controller on networks that nobody chose: each seed draws a rate, a round trip, a queue and faults.
//! `UET_TEST_SEEDS=300` runs more of them, and `--nocapture` prints each.

mod conditions;
mod host;
mod path;
mod rival;
mod run;

use conditions::{Conditions, MICROSECOND, STOCK_BUFFER};
use run::Outcome;
use uet_core::Congestion;
use uet_testkit::{MILLISECOND, seeds};

/// The least share of the capacity. Each kind of fault takes it down by the same factor again, as does traffic
/// that queues ahead of the ACKs.
const MIN_SHARE: f64 = 0.7;
/// How many times its rival's rate either flow may get. Ours starts with the larger window, and on a long path CUBIC
/// takes more than a run to even that out.
const MAX_UNFAIRNESS: f64 = 10.0;
/// Retransmissions for each new packet, beyond twice the random loss.
const MAX_EXTRA_RESENDS: f64 = 0.2;
/// The same where a queue holds so few packets that one more is a large step.
const MAX_EXTRA_RESENDS_IN_TINY_QUEUE: f64 = 0.35;
const TINY_QUEUE_PACKETS: u64 = 12;

/// What is wrong with the outcome.
fn shortfalls(net: &Conditions, outcome: &Outcome) -> Vec<&'static str> {
    let faults = [
        net.loss > 0.0,
        net.loss >= 10.0,
        net.loss > 0.0 && net.loss_run > 1.0,
        net.jitter > 0,
        net.dead_paths > 0,
        net.pause > 0,
        net.both_ways,
    ];
    let min_share = MIN_SHARE.powi(1 + faults.into_iter().map(i32::from).sum::<i32>());
    let is_tiny = net.queue <= TINY_QUEUE_PACKETS * net.mtu as u64;
    let extra_resends = if is_tiny { MAX_EXTRA_RESENDS_IN_TINY_QUEUE } else { MAX_EXTRA_RESENDS };
    let share = (outcome.rate + outcome.rival_rate) / net.capacity();
    let ratio = outcome.rate / outcome.rival_rate;
    let checks = [
        (share >= min_share, "too slow"),
        (outcome.resent <= 2.0 * net.loss / 100.0 + extra_resends, "too many resends"),
        (!net.rival || ratio <= MAX_UNFAIRNESS, "it starves TCP"),
        (!net.rival || ratio >= 1.0 / MAX_UNFAIRNESS, "TCP starves it"),
        (outcome.longest_gap <= 50 * net.slowest_round_trip() + 100 * MILLISECOND, "a long stall"),
        (net.loss < 1.0 || outcome.lost > 0, "nothing was lost"),
        (net.dead_paths == 0 || outcome.sent_to_dead_paths > 0, "no dead path was used"),
    ];
    checks.into_iter().filter(|check| !check.0).map(|check| check.1).collect()
}

/// Returns the outcomes. A peer that is taken for dead is a failure, since some path always works.
fn check(networks: impl Iterator<Item = (u64, Conditions)>) -> Vec<Outcome> {
    let (mut outcomes, mut failures) = (Vec::new(), Vec::new());
    for (seed, net) in networks {
        let outcome = match run::run(net, seed) {
            Ok(outcome) => outcome,
            Err(error) => {
                failures.push(format!("seed {seed}: {error}: {net:?}"));
                continue;
            }
        };
        let (share, wrong) = (outcome.rate / net.capacity(), shortfalls(&net, &outcome));
        let line = format!("seed {seed}: {wrong:?} share {share:.2} {outcome:.3?} {net:?}");
        println!("{line}");
        if !wrong.is_empty() {
            failures.push(line);
        }
        outcomes.push(outcome);
    }
    assert!(failures.is_empty(), "{} networks fall short:\n{}", failures.len(), failures.join("\n"));
    outcomes
}

fn check_one(net: Conditions) -> Vec<Outcome> {
    check((0..4).map(|seed| (seed, net)))
}

#[test]
fn random_networks_get_their_share_with_few_resends() {
    check(seeds(40).map(|seed| (seed, Conditions::random(seed))));
}

#[test]
fn one_path_of_four_is_enough() {
    for both_ways in [false, true] {
        let net = Conditions {
            mtu: 9000,
            paths: 4,
            dead_paths: 3,
            both_ways,
            ..Conditions::plain(100, 100 * MICROSECOND)
        };
        assert!(check_one(net).iter().all(|outcome| both_ways || outcome.rate > 0.9 * net.capacity()));
    }
}

#[test]
fn loss_and_jitter_together_are_not_congestion() {
    check_one(Conditions { jitter: 8 * MILLISECOND, loss: 3.0, ..Conditions::plain(300, 100 * MICROSECOND) });
}

#[test]
fn loss_on_a_path_that_has_become_longer_is_not_congestion() {
    for loss in [1.0, 3.0] {
        check_one(Conditions {
            added_delay: 1500 * MICROSECOND,
            loss,
            ..Conditions::plain(2000, 2 * MILLISECOND)
        });
    }
}

#[test]
fn tcp_keeps_its_share_of_a_shallow_queue_and_we_ours_of_a_deep_one() {
    for queue in [32 << 10, 1 << 20] {
        for outcome in check_one(Conditions { queue, rival: true, ..Conditions::plain(20, 20 * MILLISECOND) })
        {
            assert!((0.25..4.0).contains(&(outcome.rate / outcome.rival_rate)), "{outcome:?}");
        }
    }
}

#[test]
fn credit_alone_does_not_flood_a_bottleneck() {
    let net = Conditions {
        queue: 16 << 10,
        congestion: Congestion::Rccc,
        ..Conditions::plain(10, 2 * MILLISECOND)
    };
    assert!(check_one(net).iter().all(|outcome| outcome.overflowed > 0));
}

#[test]
fn a_stock_socket_buffer_does_not_cap_the_window() {
    for (mbit, round_trip) in [(10_000, 500 * MICROSECOND), (400, 50 * MILLISECOND)] {
        check_one(Conditions {
            mtu: 9000,
            receive_buffer: STOCK_BUFFER,
            ..Conditions::plain(mbit, round_trip)
        });
    }
}
