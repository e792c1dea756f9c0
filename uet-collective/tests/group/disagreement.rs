//! One rank makes another call than the others.

use super::*;
use uet_collective::group::Call;

/// Each byte of the odd rank's input has one bit, and each of the others' has another.
const ODD_BIT: u8 = 1;
const USUAL_BIT: u8 = 2;

fn bit_or(count: u64) -> Descriptor {
    let mut call = sum_of(count);
    call.op = ReduceOp::BitOr;
    call
}

fn broadcast_from(root: usize) -> Descriptor {
    let mut call = Descriptor::new(Kind::Broadcast, 8, DType::I32);
    call.root = root as u32;
    call
}

/// Every rank makes its call and then closes, since a rank that only sends cannot notice sooner. Each must get an
/// error that has all of `words`, and no buffer may have a bit of the other side's.
fn assert_disagree(job: &mut Job, odd: usize, [usual_call, odd_call]: [Descriptor; 2], words: &[&str]) {
    let (start, mut requests) = (job.net.now, Vec::new());
    for rank in 0..job.size {
        let (call, bit) = if rank == odd { (odd_call, ODD_BIT) } else { (usual_call, USUAL_BIT) };
        let buffer = vec![bit; call.count as usize * call.dtype.size()];
        let first = job.call(rank, job.world, call, buffer).unwrap();
        requests.push((first, bit, job.call(rank, job.world, without_data(Kind::Close), Vec::new())));
    }
    for (first, bit, close) in requests {
        assert!(job.wait(first).bytes.iter().all(|&byte| byte == bit), "rank {} took data", first.rank);
        let error = job.refusal_or_failure(close);
        assert!(error.kind() == ErrorKind::Mismatch && error.rank().is_some(), "{error:?}");
        assert_says(&error, &format!("on rank {odd}"));
        for words in words {
            assert_says(&error, words);
        }
    }
    assert!(job.net.now - start < 3 * SECOND);
}

#[test]
fn another_kind_is_found_after_calls_that_agreed() {
    at_every_size(|job, odd| {
        job.count_ranks();
        job.count_ranks();
        let words = ["call 2 is", "allreduce of 8 i32", "broadcast of 8 i32"];
        assert_disagree(job, odd, [bit_or(8), broadcast_from(odd)], &words);
    });
}

#[test]
fn another_count_is_found() {
    at_every_size(|job, odd| assert_disagree(job, odd, [bit_or(8), bit_or(9)], &["of 8 i32", "of 9 i32"]));
}

#[test]
fn another_type_or_reduction_is_found() {
    at_every_size(|job, odd| {
        let mut other = bit_or(8);
        if job.size % 2 == 0 {
            other.dtype = DType::U32;
        } else {
            other.op = ReduceOp::Max;
        }
        assert_disagree(job, odd, [bit_or(8), other], &[&bit_or(8).to_string(), &other.to_string()]);
    });
}

#[test]
fn another_root_is_found() {
    at_every_size(|job, odd| {
        let calls = [broadcast_from((odd + 1) % job.size), broadcast_from(odd)];
        assert_disagree(job, odd, calls, &[&calls[0].to_string(), &calls[1].to_string()]);
    });
}

#[test]
fn the_call_after_a_refused_one_is_not_paired_with_the_others_first() {
    at_every_size(|job, odd| {
        let world = job.world;
        if job.size % 2 == 0 {
            let error = job.call(odd, world, bit_or(8), vec![ODD_BIT; 31]).unwrap_err();
            assert_says(&error, "needs an input of 32 bytes");
        } else {
            job.with(odd, |groups, _, _| groups.skip_call(world));
        }
        assert_disagree(job, odd, [bit_or(8); 2], &["call 0 is", "a call with wrong arguments"]);
    });
}

#[test]
fn a_call_that_every_rank_has_had_refused_does_no_harm() {
    at_every_size(|job, _| {
        for rank in 0..job.size {
            let error = job.call(rank, job.world, broadcast_from(job.size), vec![0; 32]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid);
        }
        job.count_ranks();
    });
}

#[test]
fn unequal_parts_move_no_data_to_a_rank_that_expects_another_length() {
    at_every_size(|job, odd| {
        let (size, world, sender) = (job.size, job.world, (odd + 1) % job.size);
        let mut requests = Vec::new();
        for rank in 0..size {
            // Each rank sends four bytes to the one before it.
            let (mut sent, mut received) = (vec![0; size], vec![0; size]);
            sent[(rank + size - 1) % size] = 4;
            received[(rank + 1) % size] = if rank == odd { 5 } else { 4 };
            let buffers = vec![vec![USUAL_BIT; 4], vec![0; if rank == odd { 5 } else { 4 }]];
            let request = job.start(rank, buffers, |groups, driver, now, spans, context| {
                let call = Call::new(without_data(Kind::AllToAllV), Some(spans[0]), spans[1]);
                groups.start_call(driver, now, world, call.unequal(sent, received), context)
            });
            requests.push(request.unwrap());
        }
        let ended = job.wait(requests[odd]);
        assert!(ended.bytes == [0; 5] && ended.result.unwrap_err().rank() == Some(sender as u32));
        job.net.run_for(SECOND);
        for rank in 0..size {
            let error = job.call(rank, world, sum_of(1), bytes_of(&[1])).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Mismatch);
            assert_says(&error, &format!("rank {sender} sends 4 elements to rank {odd}, which expects 5"));
        }
    });
}
