//! Two endpoints are fed arbitrary calls, times and packets, among them spoilt copies of their own,
//! which get past the checks that random bytes do not. Their memory panics on any stray access, and
//! in the end every operation must have completed exactly once.

#![no_main]

use arbitrary::Arbitrary;
use uet_core::{Arrival, DType, Delivery, Matching, PeerId, Placement, ReduceOp, Trim};
use uet_testkit::{Fate, Host, MODES, Model, Network};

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
    let mut arrival = Arrival::new(PeerId(1 - to as u32), 0);
    arrival.trim = trimmed.then_some(Trim::Fabric);
    let Host { endpoint, memory, .. } = &mut net.hosts[to];
    endpoint.handle_packet(net.now, arrival, bytes, memory);
}

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Action>)| {
    let mut config = [uet_testkit::config, uet_testkit::fabric_config][usize::from(input.0) / 128](
        MODES[usize::from(input.0) % 3],
    );
    (config.stash_bytes, config.max_unexpected, config.peer_timeout) = (20_000, 4, 5_000_000);
    let (mut net, mut ops) = (Network::new(2, &config, 0), Vec::new());
    let mut model = Model::new(&mut net);
    for (seed, action) in (2..64).zip(input.1) {
        match action {
            Action::Send { host, len, tag, urgent } => {
                let op = net.send(host.into(), (!host).into(), vec![1; len.into()], |message| {
                    let message = tag.map_or(message, |tag| message.tag((tag % 4).into()));
                    if urgent { message.urgent() } else { message }
                });
                ops.push((host, op));
            }
            Action::Recv { host, len, tag, reduce, any_order } => {
                let matching = tag.map_or(Matching::untagged(), |tag| Matching::tag((tag % 4).into()));
                let matching = if any_order { matching.any_order() } else { matching };
                let placement =
                    if reduce { Placement::Reduce(DType::U32, ReduceOp::Sum) } else { Placement::Copy };
                ops.push((host, net.recv(host.into(), matching, vec![0; len.into()], placement)));
            }
            Action::Remote { host, kind, delivery, len } => {
                let delivery = [Delivery::Rud, Delivery::Rod, Delivery::Rudi][usize::from(delivery % 3)];
                model.start(&mut net, host.into(), kind, delivery, usize::from(len % 5000));
            }
            Action::Cancel(index) => ops.get(usize::from(index)).into_iter().for_each(|op| net.cancel(op.1)),
            Action::Close(host) => net.hosts[usize::from(host)].endpoint.close(net.now),
            Action::Restart(host) => {
                net.hosts[usize::from(host)] = Host::new(&config, seed);
                ops.retain(|op| op.0 != host);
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
    ops.iter().for_each(|op| net.cancel(op.1));
    assert!(ops.iter().all(|op| net.has_ended(op.1)));
    net.run_for(1_000_000);
});
