//! What each collective computes.

use super::*;
use uet::{Reduction, bf16};

/// The lengths of a rank's input and output, and what the output must hold.
fn expectation(collective: Collective, rank: u32, size: u32, count: usize) -> ([usize; 2], Option<Vec<u32>>) {
    let (all, own) = (count * size as usize, rank as usize * count);
    let part = |whole: Vec<u32>| whole[own..][..count].to_vec();
    let gathered = || (0..size).flat_map(|from| values(from, count)).collect();
    match collective {
        Collective::AllReduce(_) => ([count; 2], Some(sums(size, count))),
        Collective::ReduceScatter(_) => ([all, count], Some(part(sums(size, all)))),
        Collective::AllGather => ([count, all], Some(gathered())),
        Collective::Broadcast(root) => ([count; 2], Some(values(root, count))),
        Collective::Reduce(_, root) => ([count; 2], (rank == root).then(|| sums(size, count))),
        Collective::Gather(root) => ([count, all], (rank == root).then(gathered)),
        Collective::Scatter(root) => ([all, count], Some(part(values(root, all)))),
        _ => ([all; 2], Some((0..size).flat_map(|from| part(values(from, all))).collect())),
    }
}

fn check(group: &Communicator, collective: Collective, count: usize) {
    let (rank, own) = (group.rank(), group.rank() as usize * count);
    let ([input_len, output_len], expected) = expectation(collective, rank, group.size(), count);
    let (input, mut output) = (values(rank, input_len), vec![0; expected.as_ref().map_or(0, Vec::len)]);
    group.run_into(collective, &input, &mut output).unwrap();
    assert!(expected.as_ref().is_none_or(|it| *it == output), "{collective:?} of {count}");

    let mut whole = vec![0; input_len.max(output_len)];
    whole[if input_len < output_len { own } else { 0 }..][..input_len].copy_from_slice(&input);
    let mut wanted = whole.clone();
    wanted[if output_len < input_len { own } else { 0 }..][..output.len()].copy_from_slice(&output);
    assert!(group.start(collective, whole).wait().unwrap() == wanted, "{collective:?} of {count} in place");
}

fn check_unequal_parts(group: &Communicator, scale: usize) {
    let (rank, ranks) = (group.rank(), || 0..group.size());
    let part = |from: u32, to: u32| values(from * 8 + to, (from + 2 * to) as usize % 4 * scale);
    let (sent, received): (Vec<_>, Vec<_>) = ranks().map(|peer| (part(rank, peer), part(peer, rank))).unzip();
    let [sent_counts, received_counts] =
        [&sent, &received].map(|parts| parts.iter().map(Vec::len).collect::<Vec<_>>());
    let mut output = vec![0; received_counts.iter().sum()];
    group.alltoallv_into(&sent.concat(), &mut output, &sent_counts, &received_counts).unwrap();
    assert!(output == received.concat());

    let counts: Vec<_> = ranks().map(|peer| (rank + peer) as usize % 3 * scale).collect();
    let parts = |seed: &dyn Fn(u32) -> u32| {
        ranks().flat_map(|peer| values(seed(peer), counts[peer as usize])).collect::<Vec<_>>()
    };
    let mut data = parts(&|peer| rank * 8 + peer);
    group.alltoallv(&mut data, &counts, &counts).unwrap();
    assert!(data == parts(&|peer| peer * 8 + rank));
}

#[test]
fn every_collective_is_exact_on_a_bad_network() {
    for size in [1, 2, 3, 5, 8, 9] {
        let mut config = config(size);
        config.impairment = Some("loss=2%,trim=2%,dup=2%,reorder=5%".parse().unwrap());
        let resent = ranks(&config, |group| {
            for (root, count) in (0..size).rev().cycle().zip([0, 1, 4, 1001, 70_001]) {
                for sum in [ReduceOp::Sum.into(), Reduction::precise(ReduceOp::Sum)] {
                    let reductions = [
                        Collective::AllReduce(sum),
                        Collective::ReduceScatter(sum),
                        Collective::Reduce(sum, root),
                    ];
                    reductions.into_iter().for_each(|collective| check(&group, collective, count));
                }
                let moves = [
                    Collective::AllGather,
                    Collective::Broadcast(root),
                    Collective::Gather(root),
                    Collective::Scatter(root),
                    Collective::AllToAll,
                ];
                moves.into_iter().for_each(|collective| check(&group, collective, count));
                check_unequal_parts(&group, count);
                group.barrier().unwrap();
            }
            let resent = group.counters().retransmits;
            group.close().unwrap();
            resent
        });
        assert!(size == 1 || resent.iter().all(|&count| count > 0));
    }
}

#[test]
fn every_reduction_gives_its_value() {
    ranks(&config(3), |group| {
        let rank = group.rank() as usize;
        let cases = [
            (ReduceOp::Sum, 35),
            (ReduceOp::Product, 85),
            (ReduceOp::Min, 7),
            (ReduceOp::Max, 15),
            (ReduceOp::Average, 11),
            (ReduceOp::BitAnd, 5),
            (ReduceOp::BitOr, 15),
            (ReduceOp::BitXor, 5),
        ];
        for (op, expected) in cases {
            let mut data = vec![[7u8, 13, 15][rank]; 200_001];
            group.allreduce(&mut data, op).unwrap();
            assert!(data.iter().all(|&it| it == expected), "{op:?}");
        }
        for count in [3, 300_000] {
            let (mut everywhere, mut at_root, mut part) =
                (vec![rank as f32; count], vec![0.0; count], vec![0.0; count / 3]);
            group.reduce_into(&everywhere, &mut at_root, ReduceOp::Average, 0).unwrap();
            group.reduce_scatter_into(&everywhere, &mut part, ReduceOp::Average).unwrap();
            group.allreduce(&mut everywhere, ReduceOp::Average).unwrap();
            assert!(
                everywhere
                    .iter()
                    .chain(&part)
                    .chain(at_root.iter().filter(|_| rank == 0))
                    .all(|&it| it == 1.0)
            );
        }
    });
}

#[test]
fn a_precise_sum_rounds_once_and_has_one_order_for_all_sizes() {
    let input = |rank, count| {
        values(rank, count)
            .iter()
            .map(|&it| bf16::from_f32((it >> 12) as f32 / 1e3 - 500.0))
            .collect::<Vec<_>>()
    };
    let inputs: Vec<_> = (0..5).map(|rank| input(rank, 700_000)).collect();
    let exact: Vec<_> =
        (0..700_000).map(|at| bf16::from_f32(inputs.iter().map(|it| it[at].to_f32()).sum())).collect();
    ranks(&config(5), |group| {
        for (count, op) in [1, 1000, 700_000]
            .map(|count| (count, Reduction::precise(ReduceOp::Sum)))
            .into_iter()
            .chain([(1000, ReduceOp::Sum.into())])
        {
            let mut data = inputs[group.rank() as usize][..count].to_vec();
            group.allreduce(&mut data, op).unwrap();
            assert_eq!(data == exact[..count], op != ReduceOp::Sum.into(), "{count} by {op:?}");
        }
    });
}

#[test]
fn wrong_arguments_are_refused_and_leave_the_group_whole() {
    ranks(&config(2), |group| {
        let refusals = [
            (group.allgather(&mut [0u8; 3]), "2 equal parts"),
            (group.reduce_scatter_into(&[0u8; 4], &mut [0; 4], ReduceOp::Sum), "4 elements into 4"),
            (group.broadcast(&mut [0u8], 2), "no rank 2"),
            (group.allreduce(&mut [0f32], ReduceOp::BitOr), "takes integers"),
            (group.alltoallv_into(&[0u8; 3], &mut [0; 2], &[usize::MAX, 4], &[1, 1]), "add up to"),
            (group.alltoallv(&mut [0u8; 3], &[1, 2], &[2, 1]), "in place"),
            (group.subgroup(&[0, 1, 1]).map(drop), "each rank once"),
        ];
        refusals
            .into_iter()
            .for_each(|(result, words)| assert_says(&result.unwrap_err(), ErrorKind::Invalid, &[words]));
        check_allreduce(&group, 10);
    });
}

#[test]
fn a_root_that_runs_far_ahead_is_held_back_and_nothing_is_confused() {
    ranks(&config(2), |group| {
        std::thread::sleep(Duration::from_millis(500) * group.rank());
        for round in 0..20_000 {
            let mut data = [if group.rank() == 0 { round } else { 0 }];
            group.broadcast(&mut data, 0).unwrap();
            assert_eq!(data, [round]);
        }
        std::thread::sleep(Duration::from_millis(200) * group.rank());
        check(&group, Collective::Broadcast(0), 8 << 20);
    });
}

#[test]
#[ignore = "needs 10 GiB of memory"]
fn buffers_beyond_four_gibibytes() {
    ranks(&config(2), |group| {
        let mut data: Vec<u64> = (0..(1 << 29) + 1001).map(|index| index + u64::from(group.rank())).collect();
        group.allreduce(&mut data, ReduceOp::Sum).unwrap();
        assert!(data.iter().zip(0..).all(|(&sum, index)| sum == 2 * index + 1));
    });
}
