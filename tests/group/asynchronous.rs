//! Futures, threads and background progress.

use super::*;

#[test]
fn many_collectives_run_at_once_under_tokio() {
    ranks(&config(3), |group| {
        let counts = [1, 200_000, 0, 5000, 400_000, 7];
        let calls = counts.map(|count| group.allreduce_async(values(group.rank(), count), ReduceOp::Sum));
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            for (task, count) in calls.map(tokio::spawn).into_iter().zip(counts).rev() {
                assert!(task.await.unwrap().unwrap() == sums(3, count));
            }
        });
    });
}

#[test]
fn a_future_makes_progress_unpolled() {
    let rank_1_is_done = std::sync::Barrier::new(2);
    ranks(&config(2), |group| {
        if group.rank() == 0 {
            let pending = group.allreduce_async(values(0, 1 << 20), ReduceOp::Sum);
            rank_1_is_done.wait();
            assert!(pending.wait().unwrap() == sums(2, 1 << 20));
        } else {
            check_allreduce(&group, 1 << 20);
            rank_1_is_done.wait();
        }
    });
}

#[test]
fn dropping_a_collective_fails_it_everywhere_and_buffers_come_back() {
    let it_is_dropped = std::sync::Barrier::new(3);
    ranks(&config(3), |group| {
        let start = || group.start_into(Collective::AllGather, values(0, 1 << 20), vec![0; 3 << 20]);
        if group.rank() == 1 {
            drop(start());
        }
        it_is_dropped.wait();
        let failed = start().wait().unwrap_err();
        assert_says(&failed.error, ErrorKind::Aborted, &["cancelled"]);
        assert_eq!((failed.input.len(), failed.buffer.len()), (1 << 20, 3 << 20));
    });
}

/// If joining or closing blocked, the first rank would hold the only thread and the others would never come.
#[tokio::test]
async fn one_thread_joins_and_closes_every_rank() {
    let config = config(3);
    let run = |rank| {
        let config = as_rank(&config, rank);
        tokio::spawn(async move {
            let group = Communicator::join_async(&config).await.unwrap();
            let sums = group.allreduce_async(values(rank, 1000), ReduceOp::Sum).await.unwrap();
            group.close_async().await.unwrap();
            sums
        })
    };
    for task in [0, 1, 2].map(run) {
        assert!(task.await.unwrap() == sums(3, 1000));
    }
}

#[test]
fn waiting_for_any_finds_the_one_that_can_end() {
    ranks(&config(2), |world| {
        let groups = [(); 2].map(|()| world.subgroup(&[0, 1]).unwrap());
        if world.rank() == 1 {
            groups[1].barrier().unwrap();
            world.barrier().unwrap();
            return groups[0].barrier().unwrap();
        }
        let mut barriers = groups.each_ref().map(|group| group.raw().barrier());
        assert_eq!(uet::InFlight::wait_any(&mut barriers, Duration::MAX), Some(1));
        assert_eq!(uet::InFlight::wait_any(&mut barriers[..1], Duration::from_millis(10)), None);
        world.barrier().unwrap();
        assert!(barriers.iter_mut().all(|barrier| barrier.wait().is_ok()));
    });
}
