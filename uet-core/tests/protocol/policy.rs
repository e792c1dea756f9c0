//! A user's own congestion controller and path selector.

use super::*;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use uet_core::policy::*;
use uet_core::{Congestion, Endpoint};
use uet_testkit::{Fate, Packet};

#[derive(Default)]
struct Seen {
    delivered: AtomicU64,
    lost: AtomicU64,
    max_in_flight: AtomicU64,
}

/// Always gives the same answer.
struct Fixed(u64, Arc<Seen>);

impl CongestionController for Fixed {
    fn window(&self) -> u64 {
        self.0
    }

    fn on_ack(&mut self, _: Nanos, ack: &AckEvent) {
        self.1.delivered.fetch_add(ack.bytes, Relaxed);
        self.1.max_in_flight.fetch_max(ack.in_flight, Relaxed);
    }

    fn on_loss(&mut self, _: Nanos, _: &LossEvent) {
        self.1.lost.fetch_add(1, Relaxed);
    }
}

impl PathSelector for Fixed {
    fn select(&mut self, _: Nanos) -> u16 {
        self.0 as u16
    }

    fn on_feedback(&mut self, _: Nanos, _: u16, feedback: PathFeedback) {
        let count = if feedback == PathFeedback::Lost { &self.1.lost } else { &self.1.delivered };
        count.fetch_add(1, Relaxed);
    }
}

/// A transfer of 200 packets, of which one is lost.
fn run(config: &Config) -> Network {
    let mut net = Network::new(2, config, 1);
    let mut count = 0;
    net.once(Fate::Drop, move |packet| {
        count += u32::from(packet.is_data());
        count == 50
    });
    transfer(&mut net, 200 << 10);
    assert!(net.total(|counters| counters.retransmits) > 0);
    net
}

#[test]
fn a_users_window_limits_the_flight_and_is_kept_in_range() {
    for (window, allowed) in [(8000, 6800..8001), (0, 1024..1200), (u64::MAX, 60_000..65_537)] {
        let (seen, mut config) = (Arc::new(Seen::default()), uet_testkit::config(Congestion::Nscc));
        let shared = seen.clone();
        config.max_window = 64 << 10;
        config.controller = Some(ControllerFactory::new(move |_| Fixed(window, shared.clone())));
        run(&config);
        assert!(allowed.contains(&seen.max_in_flight.load(Relaxed)), "{window}: {:?}", seen.max_in_flight);
        assert!(seen.delivered.load(Relaxed) >= 200 << 10 && seen.lost.load(Relaxed) == 1);
    }
}

#[test]
fn a_users_selector_chooses_every_path_and_is_kept_in_range() {
    for (answer, used) in [(5, 5), (65_535, 15)] {
        let (seen, mut config) = (Arc::new(Seen::default()), uet_testkit::config(Congestion::Both));
        let shared = seen.clone();
        config.selector = Some(SelectorFactory::new(move |_| Fixed(answer, shared.clone())));
        let net = run(&config);
        assert!(net.log.iter().filter(|it| Packet::is_data(it)).all(|packet| packet.entropy == used));
        assert!(seen.delivered.load(Relaxed) >= 199 && seen.lost.load(Relaxed) == 1);
    }
}

#[test]
fn trait_objects_cost_no_auto_trait() {
    fn check<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    check::<Config>();
    check::<Endpoint>();
}
