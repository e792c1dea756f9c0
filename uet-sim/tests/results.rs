//! A table of results under version control, so that a change to congestion control shows as a
//! diff. `UET_UPDATE_RESULTS=1 cargo test -p uet-sim --test results` writes it anew.

use std::fmt::Write;
use std::time::Duration;
use uet_sim::{Fault, Overflow, Pattern, Scenario, Software, Topology, Traffic};

type Variation = fn(&mut Scenario);

const CASES: [(&str, Pattern, u32, u64, Variation); 11] = [
    ("permutation", Pattern::Permutation, 54, 1 << 20, |_| {}),
    ("permutation, oblivious", Pattern::Permutation, 54, 1 << 20, |it| {
        it.spraying = "oblivious".parse().unwrap()
    }),
    ("permutation, one path", Pattern::Permutation, 54, 1 << 20, |it| {
        it.spraying = "single".parse().unwrap()
    }),
    ("permutation, slow links", Pattern::Permutation, 54, 1 << 20, |it| it.degraded_links = 2),
    ("permutation, dead link", Pattern::Permutation, 54, 1 << 20, |it| {
        it.faults = vec![Fault::dies(0, Duration::from_micros(40))]
    }),
    ("permutation, 4:1", Pattern::Permutation, 54, 1 << 20, |it| it.topology = leaf_spine()),
    ("incast", Pattern::Incast, 54, 500_000, |_| {}),
    ("incast, dropping", Pattern::Incast, 54, 500_000, |it| it.overflow = Overflow::Drop),
    ("all-to-all", Pattern::AllToAll, 16, 300_000, |_| {}),
    ("allreduce", Pattern::AllReduce, 16, 2 << 20, |_| {}),
    ("incast, software hosts", Pattern::Incast, 16, 4 << 20, |it| {
        (it.software, it.ecn, it.overflow) = (Some(Software::default()), false, Overflow::Drop)
    }),
];

fn leaf_spine() -> Topology {
    let links = "Downlink_speed_Gbps 100\nDownlink_Latency_ns 1000";
    let text = format!(
        "Nodes 54\nTiers 2\nTier 0\nRadix_Down 18\nRadix_Up 4\n{links}\nTier 1\nRadix_Down 3\n{links}"
    );
    Topology::parse(text.as_bytes()).unwrap()
}

#[test]
fn the_results_are_those_on_record() {
    let mut table =
        format!("{:26}{:6}{:>12}{:>12}{:>9}\n", "scenario", "cc", "last/ideal", "first/last", "resent");
    for (name, pattern, ranks, size, vary) in CASES {
        for cc in ["both", "nscc", "rccc"] {
            let topology = Topology::fat_tree(ranks).unwrap();
            let traffic = Traffic::pattern(pattern, ranks, size, &topology, 1).unwrap();
            let mut scenario = Scenario::new(topology, traffic);
            scenario.congestion = cc.parse().unwrap();
            vary(&mut scenario);
            let report = scenario.run(|_| {}).unwrap();
            assert_eq!(report.completed(), report.flows, "{name}, {cc}");
            let [first, last] = [0.0, 1.0].map(|part| report.quantile_us(part).unwrap());
            let resent = report.counters.retransmits;
            writeln!(table, "{name:26}{cc:6}{:12.3}{:12.3}{resent:9}", last / report.ideal_us, first / last)
                .unwrap();
        }
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/results.txt");
    if std::env::var_os("UET_UPDATE_RESULTS").is_some() {
        std::fs::write(path, &table).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == table,
        "if this is meant, set UET_UPDATE_RESULTS=1:\n{table}"
    );
}
