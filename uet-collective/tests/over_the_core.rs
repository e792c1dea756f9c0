//! The real schedules on the real protocol, over a faulty network on a virtual clock.

use uet_collective::{
    Buffers, Descriptor, Finish, Group, Kind, Label, Piece, Run, Schedule, Token, Transfer, Transport,
};
use uet_core::{DType, Matching, Message, OpId, PeerId, Placement};
use uet_testkit::{Dice, Faults, Host, MODES, Network, config};

const DETACHED: OpId = OpId(u64::MAX);

struct Wiring<'a> {
    host: &'a mut Host,
    now: u64,
    buffers: Buffers,
}

impl Transport for Wiring<'_> {
    fn send(&mut self, transfer: Transfer, label: Label, token: Token) {
        let message =
            Message::new(PeerId(transfer.peer), self.buffers.span(transfer.piece)).tag(label.0.into());
        self.host.endpoint.send(self.now, OpId(token.0.into()), message);
    }

    fn send_copy(&mut self, transfer: Transfer, label: Label, _: Token) -> bool {
        let copy = self.host.memory.lend(self.host.memory.read(self.buffers.span(transfer.piece)).to_vec());
        self.host.endpoint.send(
            self.now,
            DETACHED,
            Message::new(PeerId(transfer.peer), copy).tag(label.0.into()).lazy(),
        );
        false
    }

    fn recv(&mut self, transfer: Transfer, placement: Placement, label: Label, token: Token) {
        let matching = Matching::tag(label.0.into()).from(PeerId(transfer.peer)).any_order();
        let (op, span) = (OpId(token.0.into()), self.buffers.span(transfer.piece));
        self.host.endpoint.recv(self.now, op, matching, span, placement, &mut self.host.memory);
    }

    fn copy(&mut self, from: Piece, to: Piece) {
        assert_eq!(self.buffers.span(from), self.buffers.span(to), "a sum in place copies nothing");
    }

    fn finish(&mut self, _: Piece, _: Finish) {
        panic!("a plain sum needs no finishing");
    }
}

/// Each rank starts at a time of its own. Returns the ranks' results.
fn allreduce(net: &mut Network, inputs: &[Vec<f32>], dice: &mut Dice) -> Vec<Vec<u8>> {
    let (size, count) = (inputs.len(), inputs[0].len() as u64);
    let starts: Vec<u64> = (0..size).map(|_| dice.below(500_000)).collect();
    let mut ranks: Vec<_> = (0..size)
        .map(|rank| {
            let mut group = Group::new(rank as u32, size as u32);
            (group.chunk, group.small) = (8192, 100);
            let buffer = net.hosts[rank].memory.lend(bytemuck::cast_slice(&inputs[rank]).to_vec());
            (
                Run::new(Schedule::new(group, Descriptor::new(Kind::AllReduce, count, DType::F32), true)),
                buffer,
                None,
            )
        })
        .collect();
    while ranks.iter().any(|rank| rank.2.is_none()) {
        assert!(net.now < 60_000_000_000, "stuck");
        for (((run, buffer, result), host), start) in ranks.iter_mut().zip(&mut net.hosts).zip(&starts) {
            while let Some(completion) = host.endpoint.poll_completion() {
                completion.result.unwrap();
                if completion.op != DETACHED {
                    run.complete(Token(completion.op.0 as u32));
                }
            }
            if result.is_none()
                && net.now >= *start
                && run.advance(&mut Wiring {
                    host,
                    now: net.now,
                    buffers: Buffers::new(*buffer, *buffer, buffer.part(0, 0)),
                })
            {
                // Any later use of the buffer is a panic.
                *result = Some(host.memory.take(buffer.region));
            }
        }
        net.step(net.now + 20_000);
    }
    ranks.into_iter().filter_map(|rank| rank.2).collect()
}

#[test]
fn allreduce_is_exact_and_bit_identical_whatever_the_network_does() {
    let (mut retransmits, mut deferred, mut stashed) = (0, 0, 0);
    for seed in 0..90 {
        let mut dice = Dice::new(seed);
        let (size, count) = (2 + dice.below(4) as usize, dice.pick(&[1, 500, 2048, 9001, 50_000]));
        let whole = seed % 2 == 0;
        let mut draw = || if whole { dice.below(1000) as f32 } else { dice.below(1 << 30) as f32 / 7.3 };
        let inputs: Vec<Vec<f32>> = (0..size).map(|_| (0..count).map(|_| draw()).collect()).collect();

        let mut config = config(MODES[seed as usize % 3]);
        let clean = allreduce(&mut Network::new(size, &config, seed), &inputs, &mut dice);
        config.stash_bytes = dice.pick(&[0, 1 << 20]);
        let mut net = Network::new(size, &config, seed);
        net.faults = Faults::random(&mut dice);
        for result in allreduce(&mut net, &inputs, &mut dice) {
            assert!(result == clean[0], "seed {seed}");
        }
        if whole {
            let sums: Vec<f32> =
                (0..count).map(|index| inputs.iter().map(|input| input[index]).sum()).collect();
            assert!(clean[0] == bytemuck::cast_slice::<f32, u8>(&sums), "seed {seed}");
        }
        retransmits += net.total(|counters| counters.retransmits);
        deferred += net.total(|counters| counters.deferred);
        stashed += net.total(|counters| counters.stashed);
    }
    assert!(retransmits > 1000 && deferred > 50 && stashed > 50, "{retransmits} {deferred} {stashed}");
}
