//! Ranks that make different calls.

use super::*;

type Call = fn(&Communicator, &mut [u32]) -> uet::Result<()>;

const SUM: Call = |group, data| group.allreduce(data, ReduceOp::Sum);

/// Rank 2 of 4 makes the odd call. Whatever comes after, each rank ends with an error that has both values.
fn disagree(usual: Call, odd: Call, afterwards: fn(Communicator) -> uet::Result<()>, words: [&str; 2]) {
    let mut config = config(4);
    // An error that has both values is then one that came in time.
    config.timeout = Duration::from_secs(5);
    ranks(&config, |group| {
        let (rank, mut data) = (group.rank(), [1 << (8 * group.rank()); 8]);
        let error = [usual, odd][usize::from(rank == 2)](&group, &mut data)
            .and_then(|()| afterwards(group))
            .unwrap_err();
        assert_says(&error, ErrorKind::Mismatch, &[words[0], words[1], "call 1"]);
        assert!(
            data.iter().all(|&it| if rank == 2 { it == 1 << 16 } else { it >> 16 & 0xFF == 0 }),
            "rank {rank} has {data:x?}"
        );
    });
}

#[test]
fn ranks_that_wait_learn_both_values_and_take_no_data() {
    let cases: [(Call, &str); 5] = [
        (|group, data| group.allreduce(&mut data[..7], ReduceOp::Sum), "of 7 u32"),
        (|group, data| group.allreduce(bytemuck::cast_slice_mut::<_, f32>(data), ReduceOp::Sum), "8 f32"),
        (|group, data| group.allreduce(data, ReduceOp::Max), "by max"),
        (|group, data| group.allgather(data), "allgather of 2 u32 for each rank"),
        (|group, _| group.barrier(), "barrier"),
    ];
    threads(5, |case| {
        disagree(
            SUM,
            cases[case as usize].0,
            |_| Ok(()),
            ["allreduce of 8 u32 by sum", cases[case as usize].1],
        )
    });
}

#[test]
fn two_roots_that_both_finish_learn_of_it_at_a_later_call_or_on_closing() {
    let (usual, odd): (Call, Call) =
        (|group, data| group.broadcast(data, 1), |group, data| group.broadcast(data, 2));
    let much_later = |group: Communicator| {
        (0..3000).try_for_each(|_| group.broadcast(&mut [0u8], 1)).and_then(|()| group.barrier())
    };
    let endings: [fn(Communicator) -> _; 3] = [|group| group.barrier(), Communicator::close, much_later];
    threads(3, |case| disagree(usual, odd, endings[case as usize], ["with root 1", "with root 2"]));
}

#[test]
fn closing_while_others_call_is_a_disagreement() {
    ranks(&config(3), |group| {
        let error = if group.rank() == 0 { group.close() } else { SUM(&group, &mut [0]) }.unwrap_err();
        assert_says(&error, ErrorKind::Mismatch, &["close", "allreduce of 1 u32"]);
    });
}

#[test]
fn unequal_parts_that_do_not_match_move_nothing() {
    ranks(&config(2), |group| {
        let (sent, mut output) = ([1, 1], vec![0u16; 2 + 3 * group.rank() as usize]);
        let result = group.alltoallv_into(&[9, 9], &mut output, &sent, &[1 + 3 * group.rank() as usize, 1]);
        assert_says(
            &result.and_then(|()| group.close()).unwrap_err(),
            ErrorKind::Mismatch,
            &["rank 0 sends 1 elements to rank 1, which expects 4"],
        );
        assert!(output.len() == 2 || output == [0; 5]);
    });
}

#[test]
fn a_call_that_one_rank_got_wrong_is_not_paired_with_its_next() {
    ranks(&config(2), |group| {
        if group.rank() == 0 {
            group.allreduce_into(&[1u32; 2], &mut [0], ReduceOp::Sum).unwrap_err();
        }
        assert_says(
            &SUM(&group, &mut [1; 2]).unwrap_err(),
            ErrorKind::Mismatch,
            &["wrong arguments", "allreduce of 2 u32"],
        );
    });
}
