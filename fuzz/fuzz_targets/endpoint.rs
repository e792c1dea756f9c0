//! Two drivers are fed arbitrary calls, times and packets, among them spoilt copies of their own,
//! which get past the checks that random bytes do not. A driver panics on any stray access, and
//! in the end every operation must have completed exactly once.

#![no_main]

use arbitrary::Arbitrary;
use uet_core::{DType, Delivery, Matching, PeerId, Placement, ReduceOp, Trim};
use uet_driver::Operation;
use uet_testkit::{Fate, MODES, Model, Network};

#[derive(Arbitrary, Debug)]
enum Action {
    Send { host: bool, len: u16, tag: Option<u8>, urgent: bool },
    Recv { host: bool, len: u16, tag: Option<u8>, reduce: bool, any_order: bool },
    Remote { host: bool, kind: u8, delivery: u8, len: u16 },
    Cancel(u8),
    Close(bool),
    Restart(bool),
    Run { log2_nanos: u8 },
    Rule(u8),
    Inject { host: bool, bytes: Vec<u8> },
    Replay { age: u8, flips: Vec<(u8, u8)>, trimmed: bool },
}

fn inject(net: &mut Network, to: usize, bytes: &[u8], trimmed: bool) {
    let mut packet = net.forge(1 - to, to, 0, bytes);
    if trimmed {
        packet.trim(Trim::Fabric);
    }
    net.inject(&packet);
}

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Action>)| {
    let mut config = [uet_testkit::config, uet_testkit::fabric_config][usize::from(input.0) / 128](
        MODES[usize::from(input.0) % 3],
    );
    (config.stash_bytes, config.max_unexpected, config.peer_timeout) = (20_000, 4, 5_000_000);
    let (mut net, mut ops) = (Network::new(2, &config, 0), Vec::new());
    let mut model = Model::new(&mut net);
    let mut is_closing = [false; 2];
    for (seed, action) in (2..64).zip(input.1) {
        match action {
            // A driver that is closing takes no operations. Those of the model are on both hosts.
            Action::Send { host, .. } | Action::Recv { host, .. } if is_closing[usize::from(host)] => {}
            Action::Remote { .. } if is_closing.contains(&true) => {}
            Action::Send { host, len, tag, urgent } => {
                ops.push(net.start(host.into(), vec![1; len.into()], |span| {
                    let send = Operation::send(PeerId((!host).into()), tag.map(|tag| (tag % 4).into()), span);
                    if urgent { send.urgent() } else { send }
                }));
            }
            Action::Recv { host, len, tag, reduce, any_order } => {
                let matching = tag.map_or(Matching::untagged(), |tag| Matching::tag((tag % 4).into()));
                let matching = if any_order { matching.any_order() } else { matching };
                let placement =
                    if reduce { Placement::Reduce(DType::U32, ReduceOp::Sum) } else { Placement::Copy };
                ops.push(net.recv(host.into(), matching, vec![0; len.into()], placement));
            }
            Action::Remote { host, kind, delivery, len } => {
                let delivery = [Delivery::Rud, Delivery::Rod, Delivery::Rudi][usize::from(delivery % 3)];
                model.start(&mut net, host.into(), kind, delivery, usize::from(len % 5000));
            }
            Action::Cancel(index) => {
                if let Some(&op) = ops.get(usize::from(index)) {
                    net.cancel(op);
                }
            }
            Action::Close(host) => {
                net.close(host.into());
                is_closing[usize::from(host)] = true;
            }
            Action::Restart(host) => {
                net.reboot(host.into(), &config, seed);
                is_closing[usize::from(host)] = false;
                ops.retain(|op| op.host != usize::from(host));
            }
            Action::Run { log2_nanos } => net.run_for(1 << (log2_nanos % 24)),
            Action::Rule(bits) => {
                let (fate, mut turn) =
                    ([Fate::Drop, Fate::Trim, Fate::Mark, Fate::Delay(99_000)][usize::from(bits % 4)], 0);
                net.rule = Box::new(move |_| {
                    turn = (turn + 1) % 6;
                    if bits >> (2 + turn) & 1 == 1 { fate } else { Fate::Deliver }
                });
            }
            Action::Inject { host, bytes } => inject(&mut net, host.into(), &bytes, false),
            Action::Replay { age, flips, trimmed } => {
                let Some(mut packet) = net.log.iter().rev().nth(age.into()).cloned() else { continue };
                let len = packet.bytes.len() - 4;
                flips.iter().for_each(|&(at, bits)| packet.bytes[usize::from(at) % len.min(96)] ^= bits);
                inject(&mut net, packet.to, &packet.bytes[..len], trimmed);
            }
        }
    }
    for &op in &ops {
        net.cancel(op);
    }
    assert!(ops.iter().all(|&op| net.has_ended(op)));
    net.run_for(1_000_000);
});
