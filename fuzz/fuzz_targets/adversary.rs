//! Two drivers do everything in every mode, while an adversary between them drops, trims, marks,
//! delays, damages and replays their packets. Once it relents, the model's every outcome must hold.
//! One input in eight puts a strict foreign peer in place of the second driver.

#![no_main]

use arbitrary::Arbitrary;
use uet_core::wire::Pds;
use uet_core::{Config, Delivery};
use uet_testkit::strict::{Kind, Pair, Plan, Variant, Workload};
use uet_testkit::{Fate, MILLISECOND, MODES, Model, Network, Node};

#[derive(Arbitrary, Debug)]
enum Action {
    Start {
        from: bool,
        kind: u8,
        delivery: u8,
        len: u16,
    },
    Run {
        log2_nanos: u8,
    },
    /// The fates of the next packets, over and over.
    Rule(Vec<u8>),
    Replay {
        age: u8,
        flip: Option<(u8, u8)>,
    },
}

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Action>)| {
    let (settings, mut actions) = input;
    actions.truncate(48);
    if settings % 8 == 5 { with_strict_peer(settings, actions) } else { between_drivers(settings, actions) }
});

fn between_drivers(settings: u8, actions: Vec<Action>) {
    let bit = |number: u8| settings >> number & 1 == 1;
    let mut config = [uet_testkit::config, uet_testkit::fabric_config][usize::from(bit(7))](
        MODES[usize::from(settings) % 3],
    );
    (config.random_start, config.sprays_packets) = (bit(6), bit(5));
    limit(&mut config, settings);
    let net = &mut Network::new(2, &config, 0);
    let mut model = Model::new(net);
    for action in actions {
        match action {
            Action::Start { from, kind, delivery, len } => {
                let delivery = [Delivery::Rud, Delivery::Rod, Delivery::Rudi][usize::from(delivery % 3)];
                model.start(net, from.into(), kind, delivery, usize::from(len % 20_000));
            }
            Action::Run { log2_nanos } => net.run_for(1 << (log2_nanos % 23)),
            Action::Rule(fates) => set_rule(net, fates),
            Action::Replay { age, flip } => replay(net, age, flip),
        }
    }
    net.rule = Box::new(|_| Fate::Deliver);
    model.verify(net);
}

fn with_strict_peer(settings: u8, actions: Vec<Action>) {
    let variant = Variant::ALL[usize::from(settings >> 5) % Variant::ALL.len()];
    let pair = &mut Pair::with_settings(variant, 0, |config| limit(config, settings));
    let mut workload = Workload::new(pair, 0);
    for action in actions {
        match action {
            Action::Start { from, kind, delivery, len } => {
                let kind = Kind::ALL[usize::from(kind) % Kind::ALL.len()];
                let plan = Plan {
                    is_ordered: delivery & 1 != 0,
                    is_delivery_complete: delivery & 2 != 0,
                    has_bad_key: delivery & 4 != 0,
                    receive_delay: u64::from(delivery >> 3) * MILLISECOND / 8,
                    ..Plan::new(from.into(), kind, usize::from(len % 20_000))
                };
                workload.start(pair, plan);
            }
            Action::Run { log2_nanos } => workload.run_for(pair, 1 << (log2_nanos % 23)),
            Action::Rule(fates) => set_rule(&mut pair.net, fates),
            // With no trailer, nothing can notice damage.
            Action::Replay { age, flip } => replay(&mut pair.net, age, flip.filter(|_| variant.has_crc)),
        }
    }
    pair.net.rule = Box::new(|_| Fate::Deliver);
    workload.verify(pair);
    pair.assert_no_violations();
}

/// Takes away the room for unexpected messages, or closes idle PDCs early, or both.
fn limit(config: &mut Config, settings: u8) {
    config.stash_bytes = if settings & 16 != 0 { 0 } else { 1 << 20 };
    config.idle_timeout = if settings & 8 != 0 { MILLISECOND } else { config.idle_timeout };
}

fn set_rule(net: &mut Network<impl Node>, fates: Vec<u8>) {
    let mut fates = fates.into_iter().cycle();
    net.rule = Box::new(move |_| match fates.next().unwrap_or(4) {
        fate @ 0..200 => {
            [Fate::Drop, Fate::Trim, Fate::Mark, Fate::Deliver, Fate::Deliver][usize::from(fate % 5)]
        }
        delay => Fate::Delay(1 << (delay % 22)),
    });
}

fn replay(net: &mut Network<impl Node>, age: u8, flip: Option<(u8, u8)>) {
    let Some(mut packet) = net.log.iter().rev().nth(age.into()).cloned() else { return };
    let len = packet.bytes.len();
    flip.into_iter().for_each(|(at, bits)| packet.bytes[usize::from(at) % len] ^= bits);
    // Nothing promises that a datagram comes only once.
    if packet.headers.pds != Pds::Uud {
        net.inject(&packet);
    }
}
