//! A user's own congestion controller and path selector, on a simulated fabric.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use uet_core::Nanos;
use uet_core::policy::{
    AckEvent, CongestionController, ControllerFactory, LossEvent, PathFeedback, PathSelector, SelectorFactory,
};
use uet_sim::{Report, Scenario, Software, Topology, Traffic};

const PACKETS: u64 = 200;
const SPINES: u32 = 4;

struct FixedWindow {
    bytes: u64,
    acked: Arc<AtomicU64>,
}

impl CongestionController for FixedWindow {
    fn window(&self) -> u64 {
        self.bytes
    }

    fn on_ack(&mut self, _now: Nanos, ack: &AckEvent) {
        self.acked.fetch_add(ack.bytes, Relaxed);
    }

    fn on_loss(&mut self, _now: Nanos, _loss: &LossEvent) {}
}

struct FixedPath {
    feedback: Arc<AtomicU64>,
}

impl PathSelector for FixedPath {
    fn select(&mut self, _now: Nanos) -> u16 {
        7
    }

    fn on_feedback(&mut self, _now: Nanos, entropy: u16, _feedback: PathFeedback) {
        assert_eq!(entropy, 7);
        self.feedback.fetch_add(1, Relaxed);
    }
}

/// One flow between two leaves, first with NICs and then with software hosts.
fn scenarios() -> [Scenario; 2] {
    let topology = Topology::leaf_spine(2, 2, SPINES).unwrap();
    let matrix = format!("Nodes 4\nConnections 1\n0->2 start 0 size {}", PACKETS * 4096);
    let traffic = Traffic::parse(matrix.as_bytes(), &topology).unwrap();
    let mut nics = Scenario::new(topology, traffic);
    nics.trace = true;
    let mut software = nics.clone();
    software.software = Some(Software::default());
    [nics, software]
}

fn run(scenario: &Scenario) -> Report {
    let report = scenario.run(|_| {}).unwrap();
    assert_eq!(report.completed(), 1);
    report
}

/// How many spines carried data. ACKs alone keep a spine far less busy than this.
fn spines_with_data(report: &Report) -> usize {
    let mut busy_us = [0.0; SPINES as usize];
    let mut start_us = 0.0;
    for sample in &report.trace {
        for (busy, part) in busy_us.iter_mut().zip(&sample.spine_use) {
            *busy += part * (sample.until_us - start_us);
        }
        start_us = sample.until_us;
    }
    let total: f64 = busy_us.iter().sum();
    busy_us.iter().filter(|&&busy| busy > 0.05 * total).count()
}

#[test]
fn a_window_of_two_packets_sends_two_in_a_round_trip() {
    for mut scenario in scenarios() {
        let built_in = run(&scenario);
        let acked = Arc::new(AtomicU64::new(0));
        let shared = acked.clone();
        scenario.controller = Some(ControllerFactory::new(move |setup| FixedWindow {
            bytes: 2 * setup.packet_size,
            acked: shared.clone(),
        }));
        let own = run(&scenario);
        let floor_us = (PACKETS / 2) as f64 * own.base_rtt_us;
        assert!(own.finish_us[0] > floor_us.max(built_in.finish_us[0]), "{:?}", own.finish_us);
        assert!(acked.load(Relaxed) >= PACKETS * 4096);
    }
}

#[test]
fn a_selector_with_one_entropy_value_uses_one_spine() {
    for mut scenario in scenarios() {
        assert!(spines_with_data(&run(&scenario)) > 1);
        let feedback = Arc::new(AtomicU64::new(0));
        let shared = feedback.clone();
        scenario.selector = Some(SelectorFactory::new(move |_| FixedPath { feedback: shared.clone() }));
        assert_eq!(spines_with_data(&run(&scenario)), 1);
        assert!(feedback.load(Relaxed) > 0);
    }
}
