//! Every schedule, for every rank count up to 64, on symbols in place of numbers.

mod world;

use std::collections::BTreeSet;
use uet_collective::{Buffers, Descriptor, Group, Kind, Run, Schedule};
use uet_core::{DType, ReduceOp};
use uet_testkit::Rng;
use world::{Symbol, World};

fn symbols(rank: u32, count: u64) -> Vec<Symbol> {
    (0..count).map(|index| Symbol::new(rank, index)).collect()
}

fn blank(count: u64) -> Vec<Symbol> {
    vec![Symbol::default(); count as usize]
}

/// Returns each rank's output, and the algorithm's name.
fn outputs(
    size: u32,
    chunk: u64,
    call: Descriptor,
    in_place: bool,
    seed: u64,
) -> (Vec<Vec<Symbol>>, &'static str) {
    let (mut world, mut ranks, mut results, mut name) =
        (World::new(call.dtype.size()), Vec::new(), Vec::new(), "");
    let element = call.dtype.size() as u64;
    let [input_len, output_len] =
        call.kind.holds_all_parts().map(|all| call.count * if all { size.into() } else { 1 });
    for rank in 0..size {
        let mut group = Group::new(rank, size);
        (group.chunk, group.small) = (chunk * element, seed / 2 % 2 * element);
        let (schedule, [reads, writes]) = (Schedule::new(group, call, in_place), call.uses(rank));
        let scratch = world.lend(blank(schedule.scratch() / element), false);
        let (input, own) = (symbols(rank, if reads { input_len } else { 0 }), u64::from(rank) * call.count);
        let (buffers, output) = if in_place {
            let mut whole = blank(input_len.max(output_len));
            whole[if input_len < output_len { own as usize } else { 0 }..][..input.len()]
                .copy_from_slice(&input);
            let whole = world.lend(whole, !writes);
            let output = whole.part(
                if output_len < input_len { own * element } else { 0 },
                if writes { output_len * element } else { 0 },
            );
            (Buffers::in_place(call.kind, (rank, size), whole, scratch), output)
        } else {
            let (input, output) =
                (world.lend(input, true), world.lend(blank(if writes { output_len } else { 0 }), false));
            (Buffers::new(input, output, scratch), output)
        };
        name = schedule.name();
        ranks.push((Run::new(schedule), buffers));
        results.push(output);
    }
    assert_eq!(world.run(ranks, seed), size as usize, "stuck");
    (results.into_iter().map(|span| world.slice(span).to_vec()).collect(), name)
}

/// Which ranks' input, and which element of it, make up an element of a rank's output.
fn expected(size: u32, call: Descriptor, rank: u32, at: u64) -> (u64, u64) {
    let (everyone, own) = (u64::MAX >> (64 - size), u64::from(rank) * call.count);
    match call.kind {
        Kind::AllReduce | Kind::Reduce => (everyone, at),
        Kind::ReduceScatter => (everyone, own + at),
        Kind::AllGather | Kind::Gather => (1 << (at / call.count), at % call.count),
        Kind::Broadcast => (1 << call.root, at),
        Kind::Scatter => (1 << call.root, own + at),
        _ => (1 << (at / call.count), own + at % call.count),
    }
}

/// `cases` gives the chunks and counts to try. Together they must reach exactly these algorithms.
fn check(kind: Kind, precise: bool, cases: impl Fn(u64) -> Vec<(u64, u64)>, algorithms: &[&str]) {
    let mut reached = BTreeSet::new();
    for size in 1..=64 {
        for (case, (chunk, count)) in (0..).zip([(4, 0), (4, 1)].into_iter().chain(cases(size.into()))) {
            let mut call = Descriptor::new(kind, count, DType::F32);
            (call.root, call.precise) = (if kind.has_root() { (7 * case + 3) % size } else { 0 }, precise);
            call.op =
                if kind.reduces() && (size + case) % 3 == 0 { ReduceOp::Average } else { ReduceOp::Sum };
            println!("{size} ranks, chunks of {chunk}: {call}");
            let (first, name) = outputs(size, chunk, call, true, (size + case).into());
            assert!(
                first == outputs(size, chunk, call, false, (size + case + 1).into()).0,
                "arrival order or placement matters"
            );
            assert!(
                kind != Kind::AllReduce || first.iter().all(|output| *output == first[0]),
                "ranks disagree"
            );
            let rank_order = (0..size).map(|rank| Symbol::new(rank, 0)).reduce(Symbol::combine).unwrap().tree;
            for (rank, output) in (0..).zip(&first) {
                for (at, symbol) in (0..).zip(output) {
                    assert_eq!(
                        (symbol.ranks, symbol.index),
                        expected(size, call, rank, at),
                        "rank {rank}, element {at}"
                    );
                    assert_eq!(symbol.finished, size > 1 && (precise || call.op == ReduceOp::Average));
                    assert!(!precise || symbol.tree == rank_order);
                }
            }
            reached.extend((size > 1).then_some(name));
        }
    }
    assert_eq!(reached, algorithms.iter().copied().collect());
}

/// Enough lanes to reuse their slots and scratch, where that is cheap.
fn many_lanes(size: u64) -> (u64, u64) {
    (1, if size < 8 { 300 } else { 2 })
}

#[test]
fn allreduce() {
    let cases = |size| vec![(64, 3), (4, size + 9), (1, 2 * size + 3), many_lanes(size)];
    check(Kind::AllReduce, false, cases, &["doubling", "halving", "ring"]);
}

#[test]
fn reduce_scatter_and_allgather() {
    for kind in [Kind::ReduceScatter, Kind::AllGather] {
        check(kind, false, |size| vec![(64, 3), many_lanes(size)], &["halving", "ring"]);
    }
}

#[test]
fn broadcast_and_reduce() {
    for kind in [Kind::Broadcast, Kind::Reduce] {
        check(kind, false, |_| vec![(2, 21), (1, 70)], &["binomial tree", "binary tree", "chain"]);
    }
}

#[test]
fn gather_and_scatter() {
    for kind in [Kind::Gather, Kind::Scatter] {
        check(kind, false, |size| vec![(256, 3), (4, 7), many_lanes(size)], &["direct", "subtrees"]);
    }
}

#[test]
fn alltoall() {
    check(Kind::AllToAll, false, |size| vec![many_lanes(size)], &["direct"]);
}

#[test]
fn precise_reductions_have_one_order_for_all_sizes() {
    for kind in [Kind::AllReduce, Kind::Reduce, Kind::ReduceScatter] {
        let long = |size| if kind == Kind::ReduceScatter { (64, 3) } else { (64, size + 2) };
        check(kind, true, |size| vec![long(size), many_lanes(size)], &["ordered"]);
    }
}

#[test]
fn alltoall_of_unequal_parts() {
    for size in 1..=64 {
        let (in_place, mut rng, mut world) = (size % 2 == 0, Rng::new(size as u64), World::new(1));
        let table: Vec<u64> =
            (0..size * size).map(|_| rng.pick(&[0, 0, 1, 2, if size < 12 { 40 } else { 3 }])).collect();
        let len = |from: usize, to: usize| {
            table[if in_place { from.min(to) * size + from.max(to) } else { from * size + to }]
        };
        let (mut ranks, mut results) = (Vec::new(), Vec::new());
        for rank in 0..size {
            let (sent, received): (Vec<_>, Vec<_>) =
                (0..size).map(|peer| (len(rank, peer), len(peer, rank))).unzip();
            let mut group = Group::new(rank as u32, size as u32);
            (group.chunk, group.small) = (3, 1);
            let schedule = Schedule::unequal(group, [&sent, &received], in_place);
            let input = world.lend(symbols(rank as u32, sent.iter().sum()), !in_place);
            let output = if in_place { input } else { world.lend(blank(received.iter().sum()), false) };
            let scratch = world.lend(blank(schedule.scratch()), false);
            ranks.push((Run::new(schedule), Buffers::new(input, output, scratch)));
            results.push(output);
        }
        assert_eq!(world.run(ranks, size as u64 / 2), size);
        for (rank, output) in results.into_iter().enumerate() {
            let part = |from| {
                symbols(from as u32, (0..=rank).map(|to| len(from, to)).sum())
                    .split_off((0..rank).map(|to| len(from, to) as usize).sum())
            };
            assert_eq!(world.slice(output), (0..size).flat_map(part).collect::<Vec<_>>());
        }
    }
}

#[test]
fn nobody_passes_a_barrier_that_one_has_not_reached() {
    for (size, started) in (1..=64).flat_map(|size| [(size, size), (size, size - 1)]) {
        let mut world = World::new(1);
        let nothing = world.lend(Vec::new(), false);
        let barrier =
            |rank| Schedule::new(Group::new(rank, size), Descriptor::new(Kind::Barrier, 0, DType::U8), true);
        let ranks =
            (0..started).map(|rank| (Run::new(barrier(rank)), Buffers::new(nothing, nothing, nothing)));
        assert_eq!(world.run(ranks.collect(), 0), if started == size { size as usize } else { 0 });
    }
}
