//! Random traffic on random bad networks.

use super::*;
use std::collections::BTreeMap;
use uet_core::Delivery;
use uet_core::wire::Psn;
use uet_testkit::{Faults, Model};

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
    fn random(dice: &mut Dice) -> Self {
        let from = dice.below(HOSTS as u64) as usize;
        let len = dice.pick(&[0, 1, 64, 1024, 1025, 5000, 40_000, 150_000]);
        let tag = dice.pick(&[None, Some(1), Some(2)]);
        let base = dice.chance(70).then(|| dice.bytes(len));
        Self { from, to: (from + dice.pick(&[1, 1, 2])) % HOSTS, tag, bytes: dice.bytes(len), base }
    }

    fn send(&self, net: &mut Network, lazy: bool) -> OpId {
        net.send(self.from, self.to, self.bytes.clone(), |message| {
            let message = self.tag.map_or(message, |tag| message.tag(tag));
            if lazy { message.lazy() } else { message }
        })
    }

    fn recv(&self, net: &mut Network) -> OpId {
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

fn random_network(seed: u64, dice: &mut Dice) -> (Network, Config) {
    let profile = dice.pick(&[uet_testkit::config, uet_testkit::config, uet_testkit::fabric_config]);
    let mut config = profile(MODES[seed as usize % 3]);
    config.stash_bytes = dice.pick(&[0, 6000, 1 << 20]);
    config.max_unexpected = dice.pick(&[2, 1000]);
    config.max_burst = dice.pick(&[1, 15]);
    config.standing_credit = dice.pick(&[1, 16 << 10]);
    (config.random_start, config.sprays_packets) = (seed.is_multiple_of(4), seed.is_multiple_of(5));
    config.idle_timeout = dice.pick(&[MILLISECOND, SECOND]);
    config.start_psn = dice.chance(50).then(|| Psn(u32::MAX - dice.below(200) as u32));
    let mut net = Network::new(HOSTS, &config, seed);
    net.faults = Faults::random(dice);
    (net, config)
}

fn pause(net: &mut Network, dice: &mut Dice) {
    net.run_for(dice.pick(&[0, 0, 0, 0, RTT / 2, RTT, 3 * MILLISECOND]));
}

fn close(net: &mut Network) {
    net.faults = Faults::default();
    net.run_for(SECOND);
    net.hosts.iter_mut().for_each(|host| host.endpoint.close(net.now));
    net.run_for(SECOND);
}

/// Tags repeat and lengths differ, so a message that matched out of order would show.
#[test]
fn every_message_arrives_exactly_once_and_in_send_order() {
    let mut totals = BTreeMap::new();
    for seed in 0..seeds(600) {
        let mut dice = Dice::new(seed);
        let (mut net, config) = random_network(seed, &mut dice);
        println!("seed {seed}: {:?}", net.faults);
        let exchanges: Vec<_> = (0..24).map(|_| Exchange::random(&mut dice)).collect();
        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        let eagerness = dice.pick(&[20, 50, 80]);
        while sends.len() + receives.len() < 2 * exchanges.len() {
            match (exchanges.get(sends.len()), exchanges.get(receives.len())) {
                (Some(next), None) => sends.push(next.send(&mut net, false)),
                (Some(next), _) if dice.chance(eagerness) => sends.push(next.send(&mut net, dice.chance(50))),
                (_, next) => receives.push(next.unwrap().recv(&mut net)),
            }
            pause(&mut net, &mut dice);
        }
        for ((exchange, send), receive) in exchanges.iter().zip(sends).zip(receives) {
            let (result, bytes) = net.wait(receive);
            assert_eq!(result.map(|envelope| envelope.len as usize), Ok(exchange.bytes.len()));
            assert!(bytes == exchange.expected());
            net.finish(send);
        }
        close(&mut net);
        for host in &net.hosts {
            assert_eq!((host.endpoint.unexpected().count(), host.memory.stashed), (0, 0));
            assert!(host.memory.peak_stashed <= config.stash_bytes);
            host.endpoint
                .counters()
                .named()
                .for_each(|(name, count)| *totals.entry(name).or_insert(0) += count);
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
    for seed in 0..seeds(300) {
        let mut dice = Dice::new(seed);
        let (mut net, _) = random_network(seed, &mut dice);
        println!("seed {seed}: {:?}", net.faults);
        let mut model = Model::new(&mut net);
        for _ in 0..40 {
            let (from, kind) = (dice.below(2) as usize, dice.below(Model::KINDS.into()) as u8);
            let delivery = dice.pick(&[Delivery::Rud, Delivery::Rod, Delivery::Rudi]);
            model.start(&mut net, from, kind, delivery, dice.pick(&[0, 1, 16, 17, 1024, 1025, 5000, 40_000]));
            pause(&mut net, &mut dice);
        }
        lost_datagrams += model.verify(&mut net);
        close(&mut net);
        out_of_order += net.total(|it| it.out_of_order);
        duplicates += net.total(|it| it.duplicates);
    }
    assert!(lost_datagrams > 50 && out_of_order > 1000 && duplicates > 1000);
}

/// The test network panics if a span is touched after its operation has ended.
#[test]
fn cancelling_at_any_moment_spoils_no_other_message() {
    let (mut cancelled, mut abandoned) = (0, 0);
    for seed in 0..seeds(300) {
        let mut dice = Dice::new(seed);
        let (mut net, _) = random_network(seed, &mut dice);
        println!("seed {seed}: {:?}", net.faults);
        let mut pairs = Vec::new();
        for tag in 0..12 {
            let exchange = Exchange { tag: Some(tag), ..Exchange::random(&mut dice) };
            let send = exchange.send(&mut net, false);
            pause(&mut net, &mut dice);
            let receive = exchange.recv(&mut net);
            pause(&mut net, &mut dice);
            let victim = dice.pick(&[None, Some(send), Some(receive)]);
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
            let (sent, (received, bytes)) = (net.wait(send).0, net.wait(receive));
            assert!(victim.is_some() || (sent.is_ok() && received.is_ok()), "{sent:?} {received:?}");
            assert!(received.is_err() || bytes == exchange.expected());
            cancelled += u64::from(sent == Err(uet_core::OpError::Cancelled));
            abandoned += u64::from(matches!(received, Err(uet_core::OpError::Abandoned(_))));
        }
    }
    assert!(cancelled > 100 && abandoned > 20, "{cancelled} {abandoned}");
}

/// `UET_TEST_SEEDS` makes a longer search of it.
fn seeds(usual: u64) -> u64 {
    std::env::var("UET_TEST_SEEDS").map_or(usual, |text| text.parse().unwrap())
}
