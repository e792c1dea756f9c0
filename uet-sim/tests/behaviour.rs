//! What must hold of the real core on a simulated fabric.

use std::time::Duration;
use uet_core::{Congestion, Spraying};
use uet_sim::{Fault, Overflow, Pattern, Report, Scenario, Software, Topology, Traffic};

const MODES: [Congestion; 3] = [Congestion::Both, Congestion::Nscc, Congestion::Rccc];

fn scenario(pattern: Pattern, ranks: u32, size: u64) -> Scenario {
    let topology = Topology::fat_tree(ranks).unwrap();
    let traffic = Traffic::pattern(pattern, ranks, size, &topology, 1).unwrap();
    Scenario::new(topology, traffic)
}

/// Also returns when the last flow completed.
fn run(scenario: &Scenario) -> (Report, f64) {
    let report = scenario.run(|_| {}).unwrap();
    assert_eq!((report.completed(), &report.failure), (report.flows, &None));
    let last = report.quantile_us(1.0).unwrap();
    (report, last)
}

#[test]
fn a_lone_flow_takes_the_ideal_time() {
    let topology = Topology::fat_tree(16).unwrap();
    for (congestion, size) in
        MODES.into_iter().flat_map(|mode| [1, 4097, 7000, 100_000, 2_000_000].map(|size| (mode, size)))
    {
        let traffic = Traffic::parse(
            format!("Nodes 16\nConnections 1\n0->13 start 5 size {size}").as_bytes(),
            &topology,
        );
        let mut scenario = Scenario::new(topology.clone(), traffic.unwrap());
        scenario.congestion = congestion;
        let (report, last) = run(&scenario);
        assert!(
            (0.999..1.005).contains(&(last / report.ideal_us)),
            "{congestion:?}, {size}: {last} for {}",
            report.ideal_us
        );
    }
}

#[test]
fn one_seed_gives_one_result_and_another_seed_another() {
    let mut scenario = scenario(Pattern::AllToAll, 16, 100_000);
    let first = run(&scenario);
    assert_eq!(run(&scenario), first);
    scenario.seed += 1;
    assert_ne!(run(&scenario), first);
}

#[test]
fn data_is_exact_under_overflow_loss_and_dead_links_with_every_policy() {
    let policies = [Spraying::Adaptive, Spraying::Oblivious, Spraying::Bitmap, Spraying::Reps];
    for seed in 0..24 {
        let pattern = [Pattern::Incast, Pattern::AllReduce][seed / 12];
        let mut scenario = scenario(pattern, 13, 300_004);
        (scenario.verify, scenario.seed) = (true, seed as u64);
        (scenario.congestion, scenario.spraying) = (MODES[seed % 3], policies[seed % 4]);
        scenario.overflow = if seed % 5 < 3 { Overflow::Trim } else { Overflow::Drop };
        scenario.faults = (0..16).map(|link| Fault::loses(link, 0.03)).collect();
        scenario.faults.push(Fault::dies(seed as u32 % 16, Duration::from_micros(10)));
        let (Report { losses, counters, .. }, _) = run(&scenario);
        assert!(losses.lost > 0 && counters.retransmits > 0, "{seed}");
        assert!(pattern != Pattern::Incast || losses.trimmed + losses.dropped > 0, "{seed}");
    }
}

#[test]
fn an_incast_is_fair_and_wastes_little() {
    for (congestion, least) in [(Congestion::Both, 0.97), (Congestion::Nscc, 0.85)] {
        let mut scenario = scenario(Pattern::Incast, 128, 2_000_000);
        scenario.congestion = congestion;
        let (report, last) = run(&scenario);
        assert!(report.finish_us[0] > least * last && last < 1.02 * report.ideal_us, "{congestion:?}");
        assert!(report.counters.retransmits < report.counters.data_packets / 4, "{congestion:?}");
    }
}

#[test]
fn a_core_link_that_dies_costs_under_half_as_much_again() {
    let mut scenario = scenario(Pattern::Permutation, 128, 2_000_000);
    let (_, healthy) = run(&scenario);
    for link in [5, 70] {
        scenario.faults = vec![Fault::dies(link, Duration::from_micros(90))];
        let (report, last) = run(&scenario);
        assert!(report.losses.lost > 50 && last < 1.5 * healthy, "{last} against {healthy}");
    }
}

#[test]
fn short_flows_soon_find_a_way_round_a_dead_link() {
    for (seed, congestion) in (0..9).zip(MODES.into_iter().cycle()) {
        let mut scenario = scenario(Pattern::AllToAll, 16, 5000);
        (scenario.seed, scenario.congestion, scenario.faults) =
            (seed, congestion, vec![Fault::dies(0, Duration::ZERO)]);
        let (report, last) = run(&scenario);
        assert!(report.losses.lost > 0 && last < 100.0 * report.base_rtt_us, "{seed}: {last}");
    }
}

#[test]
fn tiny_messages_stream_at_the_rate_of_the_link() {
    let topology = Topology::fat_tree(16).unwrap();
    let matrix = format!("Nodes 16\nConnections 5000\n{}", "0->1 start 0 size 1\n".repeat(5000));
    let (report, last) =
        run(&Scenario::new(topology.clone(), Traffic::parse(matrix.as_bytes(), &topology).unwrap()));
    assert!(last < 1.1 * report.ideal_us, "{last} for {}", report.ideal_us);
}

#[test]
fn software_hosts_find_the_one_core_switch_that_is_left_before_any_pdc_has_opened() {
    let topology = Topology::fat_tree(16).unwrap();
    let traffic = Traffic::parse(
        b"Nodes 16\nConnections 2\n0->13 start 0 size 200000\n13->0 start 0 size 200000",
        &topology,
    )
    .unwrap();
    let mut timeouts = 0;
    for seed in 0..300 {
        let mut scenario = Scenario::new(topology.clone(), traffic.clone());
        (scenario.software, scenario.seed) = (Some(Software::default()), seed);
        scenario.congestion = MODES[seed as usize % 3];
        scenario.faults = (1..4).map(|switch| Fault::switch_dies(switch, Duration::ZERO)).collect();
        timeouts += run(&scenario).0.counters.timeouts;
    }
    assert!(timeouts > 300, "the dead switches lost little");
}

#[test]
fn flows_that_are_cut_off_fail_and_the_run_ends() {
    let mut scenario = scenario(Pattern::Permutation, 16, 100_000);
    scenario.faults = (0..4).map(|link| Fault::dies(link, Duration::ZERO)).collect();
    let report = scenario.run(|_| {}).unwrap();
    assert!((8..16).contains(&report.completed()));
    assert!(report.failure.unwrap().contains("no path to host"));
    scenario.traffic = Traffic::pattern(Pattern::AllReduce, 16, 1 << 20, &scenario.topology, 1).unwrap();
    assert_eq!(scenario.run(|_| {}).unwrap().completed(), 0);
}

#[test]
fn a_rank_that_waits_for_a_late_peer_has_its_probes_answered() {
    let mut scenario = scenario(Pattern::AllReduce, 13, 600_004);
    scenario.faults = (0..4).map(|link| Fault::dies(link, Duration::from_micros(12))).collect();
    let counters = scenario.run(|_| {}).unwrap().counters;
    assert!(counters.probes > 0 && counters.foreign == 0, "{counters:?}");
}

#[test]
fn real_payloads_and_crcs_change_no_result() {
    for pattern in [Pattern::Incast, Pattern::AllReduce] {
        let mut scenario = scenario(pattern, 13, 300_004);
        scenario.faults = (0..16).map(|link| Fault::loses(link, 0.03)).collect();
        let (headers_only, _) = run(&scenario);
        assert!(pattern != Pattern::Incast || headers_only.losses.trimmed > 0);
        scenario.verify = true;
        assert_eq!(run(&scenario).0, headers_only);
    }
}

#[test]
fn software_hosts_that_batch_and_pause_neither_overflow_nor_mistake_a_pause_for_loss() {
    for pattern in [Pattern::Incast, Pattern::AllReduce] {
        let mut scenario = scenario(pattern, 8, 8 << 20);
        let mut software = Software::default();
        software.pause_every = Duration::from_millis(5);
        (scenario.software, scenario.ecn, scenario.overflow) = (Some(software), false, Overflow::Drop);
        let (Report { losses, counters, ideal_us, finish_us, .. }, last) = run(&scenario);
        assert!(counters.probes > 0 && last > ideal_us + 2000.0, "no pause was met");
        assert_eq!((losses.overflowed, counters.ecn_marks), (0, 0));
        assert!(counters.retransmits <= losses.dropped + counters.data_packets / 200, "{counters:?}");
        if pattern == Pattern::Incast {
            // The receiver runs only 60% of the time, and the last sender may hardly ever run with it.
            assert!(finish_us[3] < ideal_us / 0.5, "{finish_us:?} for {ideal_us}");
            software.socket_buffer = 1 << 20;
            scenario.software = Some(software);
            let overflowed = [Congestion::Both, Congestion::Nscc].map(|congestion| {
                scenario.congestion = congestion;
                run(&scenario).0.losses.overflowed
            });
            assert!(
                overflowed[0] == 0 && overflowed[1] > 0,
                "it is credit that spares the socket: {overflowed:?}"
            );
        }
    }
}
