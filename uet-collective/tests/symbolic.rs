//! Runs schedules on symbols in place of numbers, delivering messages in random order.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use uet_collective::{Group, Label, Run, Schedule, Token, Transfer, Transport};
use uet_core::{DType, Placement, ReduceOp};
use uet_testkit::Dice;

/// Which ranks have contributed to an element, and a hash of the tree that combined them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Symbol {
    ranks: u64,
    tree: u64,
}

impl Symbol {
    fn combine(self, other: Symbol) -> Symbol {
        assert_eq!(self.ranks & other.ranks, 0, "a rank contributes twice");
        let mut hasher = DefaultHasher::new();
        (self.tree.min(other.tree), self.tree.max(other.tree)).hash(&mut hasher);
        Symbol { ranks: self.ranks | other.ranks, tree: hasher.finish() }
    }
}

type Key = (u32, u32, Label);

struct Sent {
    data: Vec<Symbol>,
    /// Set if the bytes are lent rather than copied.
    lent: Option<(Transfer, Token)>,
}

enum Event {
    Delivery(Key),
    Ack(u32, Token),
}

#[derive(Default)]
struct World {
    rank: u32,
    buffers: Vec<Vec<Symbol>>,
    sends: HashMap<Key, Sent>,
    receives: HashMap<Key, (Transfer, Placement, Token)>,
    events: Vec<Event>,
}

impl World {
    fn slice(&mut self, rank: u32, transfer: &Transfer) -> &mut [Symbol] {
        &mut self.buffers[rank as usize][transfer.bytes.start as usize..transfer.bytes.end as usize]
    }

    fn start_send(&mut self, transfer: Transfer, label: Label, token: Option<Token>) {
        let key = (self.rank, transfer.peer, label);
        let data = self.slice(self.rank, &transfer).to_vec();
        let sent = Sent { data, lent: token.map(|token| (transfer, token)) };
        assert!(self.sends.insert(key, sent).is_none(), "a label is in use twice");
        self.events.extend(self.receives.contains_key(&key).then_some(Event::Delivery(key)));
    }

    /// Returns the receiver and its token.
    fn deliver(&mut self, key: Key) -> (u32, Token) {
        let (sent, (transfer, placement, token)) =
            (self.sends.remove(&key).unwrap(), self.receives.remove(&key).unwrap());
        if let Some((lent, token)) = sent.lent {
            assert_eq!(self.slice(key.0, &lent), sent.data, "bytes changed while they could still be resent");
            self.events.push(Event::Ack(key.0, token));
        }
        let to = self.slice(key.1, &transfer);
        assert_eq!(to.len(), sent.data.len());
        for (to, from) in to.iter_mut().zip(sent.data) {
            *to = if placement == Placement::Copy { from } else { to.combine(from) };
        }
        (key.1, token)
    }
}

impl Transport for World {
    fn send(&mut self, transfer: Transfer, label: Label, token: Token) {
        self.start_send(transfer, label, Some(token));
    }

    fn send_copy(&mut self, transfer: Transfer, label: Label) {
        self.start_send(transfer, label, None);
    }

    fn recv(&mut self, transfer: Transfer, placement: Placement, label: Label, token: Token) {
        let key = (transfer.peer, self.rank, label);
        assert!(self.receives.insert(key, (transfer, placement, token)).is_none(), "a label is in use twice");
        self.events.extend(self.sends.contains_key(&key).then_some(Event::Delivery(key)));
    }
}

/// Runs the first `started` ranks as far as they get. Returns the buffers and how many finished.
fn run(
    size: u32,
    started: u32,
    count: u64,
    seed: u64,
    schedule: impl Fn(Group) -> Schedule,
) -> (Vec<Vec<Symbol>>, usize) {
    let symbol = |rank: u32, index| Symbol { ranks: 1 << rank, tree: index << 8 | u64::from(rank) };
    let buffers = (0..size).map(|rank| (0..count).map(|index| symbol(rank, index)).collect()).collect();
    let mut world = World { buffers, ..World::default() };
    let (mut runs, mut finished, mut dice) = (Vec::new(), Vec::new(), Dice::new(seed));
    for rank in 0..started {
        let mut group = Group::new(rank, size);
        (group.chunk, world.rank) = (2, rank);
        runs.push(Run::new(schedule(group)));
        finished.push(runs[rank as usize].advance(&mut world));
    }
    while !world.events.is_empty() {
        // Favouring the newest event lets some ranks run as far ahead as they can.
        let choices = world.events.len() as u64;
        let back = dice.below(if seed.is_multiple_of(2) { choices } else { choices.min(2) });
        let (rank, token) = match world.events.remove((choices - 1 - back) as usize) {
            Event::Delivery(key) => world.deliver(key),
            Event::Ack(rank, token) => (rank, token),
        };
        assert!(!finished[rank as usize], "a finished call still had a transfer under way");
        world.rank = rank;
        runs[rank as usize].complete(token);
        finished[rank as usize] = runs[rank as usize].advance(&mut world);
    }
    assert!(started < size || (world.sends.is_empty() && world.receives.is_empty()));
    (world.buffers, finished.into_iter().filter(|&done| done).count())
}

fn check_allreduce(size: u32, count: u64, algorithm: fn(Group, u64, DType, ReduceOp) -> Schedule) {
    let [first, second] = [0, 1]
        .map(|seed| run(size, size, count, seed, |group| algorithm(group, count, DType::U8, ReduceOp::Sum)));
    assert_eq!(first.1, size as usize, "{size} ranks, {count} elements: stuck");
    assert_eq!(first, second, "the result depends on the order of arrival");
    assert!(first.0.iter().all(|buffer| *buffer == first.0[0]), "ranks disagree");
    assert!(first.0[0].iter().all(|symbol| symbol.ranks == u64::MAX >> (64 - size)), "a rank is left out");
}

#[test]
fn doubling_is_exact_for_every_rank_count() {
    (1..=64).for_each(|size| check_allreduce(size, 3, Schedule::allreduce_by_doubling));
}

#[test]
fn the_ring_is_exact_for_every_rank_count() {
    for size in 1..=64 {
        for count in [0, 1, 2 * u64::from(size) + 3] {
            check_allreduce(size, count, Schedule::allreduce_by_ring);
        }
    }
}

#[test]
fn a_ring_of_more_lanes_than_labels_is_exact() {
    (2..=7).for_each(|size| check_allreduce(size, 1001, Schedule::allreduce_by_ring));
}

#[test]
fn nobody_passes_a_barrier_that_one_has_not_reached() {
    for size in 1..=64 {
        assert_eq!(run(size, size, 0, 0, Schedule::barrier).1, size as usize);
        assert_eq!(run(size, size - 1, 0, 0, Schedule::barrier).1, 0);
    }
}
