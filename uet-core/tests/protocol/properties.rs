//! Random traffic on random bad networks.

use super::*;
use std::collections::BTreeMap;
use uet_core::Delivery;
use uet_core::wire::Psn;
use uet_testkit::{Faults, Model, seeds};

const HOSTS: usize = 3;

struct Exchange {
    from: usize,
    to: usize,
    tag: Option<u64>,
    bytes: Vec<u8>,
    /// What the receive adds to. It copies if there is none.
    base: Option<Vec<u8>>,
}

impl Exchange {
    fn random(rng: &mut Rng) -> Self {
        let from = rng.below(HOSTS as u64) as usize;
        let len = rng.pick(&[0, 1, 64, 1024, 1025, 5000, 40_000, 150_000]);
        let tag = rng.pick(&[None, Some(1), Some(2)]);
        let base = rng.chance(70).then(|| rng.bytes(len));
        Self { from, to: (from + rng.pick(&[1, 1, 2])) % HOSTS, tag, bytes: rng.bytes(len), base }
    }

    fn send(&self, net: &mut Network, lazy: bool) -> Op {
        net.start(self.from, self.bytes.clone(), |span| {
            let send = Operation::send(PeerId(self.to as u32), self.tag, span);
            if lazy { send.lazy() } else { send }
        })
    }

    fn recv(&self, net: &mut Network) -> Op {
        let matching = self.tag.map_or(Matching::untagged(), Matching::tag).from(PeerId(self.from as u32));
        match &self.base {
            Some(base) => net.recv(self.to, matching, base.clone(), ADD),
            None => net.recv(self.to, matching, vec![0; self.bytes.len()], Placement::Copy),
        }
    }

    fn expected(&self) -> Vec<u8> {
        let add = |base: &Vec<u8>| base.iter().zip(&self.bytes).map(|(a, b)| a.wrapping_add(*b)).collect();
        self.base.as_ref().map_or_else(|| self.bytes.clone(), add)
    }
}

fn random_network(seed: u64, rng: &mut Rng) -> (Network, Config) {
    let rules = rng.pick(&[uet_testkit::config, uet_testkit::config, uet_testkit::fabric_config]);
    let mut config = rules(MODES[seed as usize % 3]);
    config.stash_bytes = rng.pick(&[0, 6000, 1 << 20]);
    config.max_unexpected = rng.pick(&[2, 1000]);
    config.max_burst = rng.pick(&[1, 15]);
    config.standing_credit = rng.pick(&[1, 16 << 10]);
    (config.random_start, config.sprays_packets) = (seed.is_multiple_of(4), seed.is_multiple_of(5));
    (config.extensions, config.acks_every_packet) = (seed % 7 != 3, seed % 11 == 3);
    config.idle_timeout = rng.pick(&[MILLISECOND, SECOND]);
    config.start_psn = rng.chance(50).then(|| Psn(u32::MAX - rng.below(200) as u32));
    let mut net = Network::new(HOSTS, &config, seed);
    net.faults = Faults::random(rng);
    (net, config)
}

fn pause(net: &mut Network, rng: &mut Rng) {
    net.run_for(rng.pick(&[0, 0, 0, 0, RTT / 2, RTT, 3 * MILLISECOND]));
}

fn close(net: &mut Network) {
    net.faults = Faults::default();
    net.run_for(SECOND);
    for host in 0..net.host_count() {
        net.close(host);
    }
    net.run_for(SECOND);
}

/// Tags repeat and lengths differ, so a message that matched out of order would show.
#[test]
fn every_message_arrives_exactly_once_and_in_send_order() {
    let mut totals = BTreeMap::new();
    for seed in seeds(600) {
        let mut rng = Rng::new(seed);
        let (mut net, config) = random_network(seed, &mut rng);
        println!("seed {seed}: {:?}", net.faults);
        let exchanges: Vec<_> = (0..24).map(|_| Exchange::random(&mut rng)).collect();
        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        let eagerness = rng.pick(&[20, 50, 80]);
        while sends.len() + receives.len() < 2 * exchanges.len() {
            match (exchanges.get(sends.len()), exchanges.get(receives.len())) {
                (Some(next), None) => sends.push(next.send(&mut net, false)),
                (Some(next), _) if rng.chance(eagerness) => sends.push(next.send(&mut net, rng.chance(50))),
                (_, next) => receives.push(next.unwrap().recv(&mut net)),
            }
            pause(&mut net, &mut rng);
        }
        for ((exchange, send), receive) in exchanges.iter().zip(sends).zip(receives) {
            let (completion, bytes) = net.wait(receive);
            assert_eq!(
                completion.into_result().unwrap().envelope.unwrap().len as usize,
                exchange.bytes.len()
            );
            assert!(bytes == exchange.expected());
            net.finish(send);
        }
        close(&mut net);
        for host in net.nodes() {
            assert_eq!((host.protocol().unexpected().count(), host.stashed()), (0, 0));
            assert!(host.peak_stashed <= config.stash_bytes);
            for (name, count) in host.counters().named() {
                *totals.entry(name).or_insert(0) += count;
            }
        }
    }
    let faults =
        ["trim_nacks", "timeouts", "crc_errors", "inferred_losses", "spurious_losses", "probes", "grants"];
    let traps = ["ecn_marks", "duplicates", "stashed", "deferred", "refused", "stale", "pdcs_closed"];
    for name in faults.into_iter().chain(traps) {
        assert!(totals[name] > 100, "{name} was hardly reached: {totals:?}");
    }
}

#[test]
fn every_operation_in_every_mode_does_exactly_what_the_model_says() {
    let (mut lost_datagrams, mut out_of_order, mut duplicates) = (0, 0, 0);
    for seed in seeds(300) {
        let mut rng = Rng::new(seed);
        let (mut net, _) = random_network(seed, &mut rng);
        println!("seed {seed}: {:?}", net.faults);
        let mut model = Model::new(&mut net);
        for _ in 0..40 {
            let (from, kind) = (rng.below(2) as usize, rng.below(Model::KINDS.into()) as u8);
            let delivery = rng.pick(&[Delivery::Rud, Delivery::Rod, Delivery::Rudi]);
            model.start(&mut net, from, kind, delivery, rng.pick(&[0, 1, 16, 17, 1024, 1025, 5000, 40_000]));
            pause(&mut net, &mut rng);
        }
        lost_datagrams += model.verify(&mut net);
        close(&mut net);
        out_of_order += net.total(|it| it.out_of_order);
        duplicates += net.total(|it| it.duplicates);
    }
    assert!(lost_datagrams > 50 && out_of_order > 1000 && duplicates > 1000);
}

/// The driver panics if a span is touched after its operation has ended.
#[test]
fn cancelling_at_any_moment_spoils_no_other_message() {
    let (mut cancelled, mut abandoned) = (0, 0);
    for seed in seeds(300) {
        let mut rng = Rng::new(seed);
        let (mut net, _) = random_network(seed, &mut rng);
        println!("seed {seed}: {:?}", net.faults);
        let mut pairs = Vec::new();
        for tag in 0..12 {
            let exchange = Exchange { tag: Some(tag), ..Exchange::random(&mut rng) };
            let send = exchange.send(&mut net, false);
            pause(&mut net, &mut rng);
            let receive = exchange.recv(&mut net);
            pause(&mut net, &mut rng);
            let victim = rng.pick(&[None, Some(send), Some(receive)]);
            if let Some(victim) = victim {
                net.cancel(victim);
                assert!(net.has_ended(victim));
            }
            pairs.push((exchange, send, receive, victim));
        }
        // A message whose receive was cancelled too early stays unexpected, and may fill the table.
        for (from, to) in
            (0..HOSTS).flat_map(|from| (0..HOSTS).map(move |to| (from, to))).filter(|(a, b)| a != b)
        {
            for _ in 0..12 {
                net.recv(to, Matching::tag(0).ignoring(!0).from(PeerId(from as u32)), vec![0; 150_000], ADD);
            }
        }
        for (exchange, send, receive, victim) in pairs {
            if victim == Some(send) {
                net.run_for(MILLISECOND);
                net.cancel(receive);
            }
            let (send_error, (received, bytes)) = (net.wait(send).0.error, net.wait(receive));
            let receive_error = received.error;
            assert!(
                victim.is_some() || (send_error.is_none() && receive_error.is_none()),
                "{send_error:?} {receive_error:?}"
            );
            assert!(receive_error.is_some() || bytes == exchange.expected());
            let abandonment = OpError::Abandoned(PeerId(exchange.from as u32));
            cancelled += u64::from(send_error.is_some_and(|error| reports(&error, OpError::Cancelled)));
            abandoned += u64::from(receive_error.is_some_and(|error| reports(&error, abandonment)));
        }
    }
    assert!(cancelled > 100 && abandoned > 20, "{cancelled} {abandoned}");
}
