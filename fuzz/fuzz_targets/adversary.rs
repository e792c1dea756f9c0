//! Two drivers do everything in every mode, while an adversary between them drops, trims, marks,
//! delays, damages and replays their packets. Once it relents, the model's every outcome must hold.

#![no_main]

use arbitrary::Arbitrary;
use uet_core::Delivery;
use uet_core::wire::Pds;
use uet_testkit::{Fate, MODES, Model, Network};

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
    let bit = |number: u8| input.0 >> number & 1 == 1;
    let mut config = [uet_testkit::config, uet_testkit::fabric_config][usize::from(bit(7))](
        MODES[usize::from(input.0) % 3],
    );
    (config.random_start, config.sprays_packets, config.stash_bytes) =
        (bit(6), bit(5), if bit(4) { 0 } else { 1 << 20 });
    config.idle_timeout = if bit(3) { 1_000_000 } else { config.idle_timeout };
    let net = &mut Network::new(2, &config, 0);
    let mut model = Model::new(net);
    for action in input.1.into_iter().take(48) {
        match action {
            Action::Start { from, kind, delivery, len } => {
                let delivery = [Delivery::Rud, Delivery::Rod, Delivery::Rudi][usize::from(delivery % 3)];
                model.start(net, from.into(), kind, delivery, usize::from(len % 20_000));
            }
            Action::Run { log2_nanos } => net.run_for(1 << (log2_nanos % 23)),
            Action::Rule(fates) => {
                let mut fates = fates.into_iter().cycle();
                net.rule = Box::new(move |_| match fates.next().unwrap_or(4) {
                    fate @ 0..200 => [Fate::Drop, Fate::Trim, Fate::Mark, Fate::Deliver, Fate::Deliver]
                        [usize::from(fate % 5)],
                    delay => Fate::Delay(1 << (delay % 22)),
                });
            }
            Action::Replay { age, flip } => {
                let Some(mut packet) = net.log.iter().rev().nth(age.into()).cloned() else { continue };
                let len = packet.bytes.len();
                flip.into_iter().for_each(|(at, bits)| packet.bytes[usize::from(at) % len] ^= bits);
                // Nothing promises that a datagram comes only once.
                if packet.headers.pds != Pds::Uud {
                    net.inject(&packet);
                }
            }
        }
    }
    net.rule = Box::new(|_| Fate::Deliver);
    model.verify(net);
});
