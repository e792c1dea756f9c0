//! A table of results under version control, so that a change to congestion control shows as a
//! diff. `UET_UPDATE_RESULTS=1 cargo test -p uet-sim --test results` writes it anew.

use std::fmt::Write;
use std::time::Duration;
use uet_sim::{Fault, Overflow, Pattern, Scenario, Software, Topology, Traffic};

type Variation = fn(&mut Scenario);

const CASES: [(&str, Pattern, u32, u64, Variation); 15] = [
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
    ("permutation, DPDK hosts", Pattern::Permutation, 54, 4 << 20, |it| it.software = Some(Software::dpdk())),
    ("mixed sizes", Pattern::Permutation, 54, 1, |it| it.traffic = mixed_sizes()),
    ("incast, staggered", Pattern::Incast, 128, 1, |it| it.traffic = staggered_incast()),
    ("allreduce, long ring", Pattern::AllReduce, 32, 4 << 20, |_| {}),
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

/// Flows of `(source, destination, start in microseconds, size)`.
fn matrix(hosts: u32, flows: Vec<(u32, u32, u32, u32)>) -> Traffic {
    let mut text = format!("Nodes {hosts}\nConnections {}\n", flows.len());
    for (from, to, start, size) in flows {
        writeln!(text, "{from}->{to} start {start} size {size}").unwrap();
    }
    Traffic::parse(text.as_bytes(), &Topology::fat_tree(hosts).unwrap()).unwrap()
}

fn mixed_sizes() -> Traffic {
    let sizes = [4000, 20_000, 20_000, 100_000, 100_000, 500_000, 2_000_000];
    let flow = |i: u32| (i % 54, (i % 54 + 1 + i * i % 53) % 54, i * 37 % 300, sizes[i as usize % 7]);
    matrix(54, (0..216).map(flow).collect())
}

fn staggered_incast() -> Traffic {
    matrix(128, (1..128).map(|from| (from, 0, from * 37 % 250, 50_000)).collect())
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
