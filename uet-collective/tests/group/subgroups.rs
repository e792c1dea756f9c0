//! Groups of some of a job's ranks.

use super::*;
use uet_collective::group::{GroupId, Outcome};

/// Makes the subgroup on each of its ranks.
fn subgroup(job: &mut Job, members: &[usize]) -> GroupId {
    let (ranks, world): (Vec<_>, _) = (members.iter().map(|&rank| rank as u32).collect(), job.world);
    let mut make = |&rank| job.with(rank, |groups, driver, now| groups.subgroup(driver, now, world, &ranks));
    let ids: Vec<_> = members.iter().map(|rank| make(rank).unwrap()).collect();
    assert!(ids.iter().all(|&id| id == ids[0]));
    ids[0]
}

#[test]
fn rows_and_columns_run_their_collectives_at_once_in_their_own_order() {
    at_every_size(|job, _| {
        let (width, ranks) = (job.size.isqrt(), 0..job.size);
        let mut lists = Vec::new();
        for index in 0..job.size.div_ceil(width) {
            lists.push(ranks.clone().filter(|rank| rank / width == index).collect::<Vec<_>>());
        }
        for index in 0..width {
            lists.push(ranks.clone().rev().filter(|rank| rank % width == index).collect());
        }
        let mut expected = Vec::new();
        for members in &lists {
            let group = subgroup(job, members);
            let gathered: Vec<_> = members.iter().map(|&rank| rank as i32).collect();
            for &rank in members {
                let own: Vec<_> =
                    gathered.iter().map(|&it| if it == rank as i32 { it } else { -1 }).collect();
                let call = Descriptor::new(Kind::AllGather, 1, DType::I32);
                expected.push((job.call(rank, group, call, bytes_of(&own)).unwrap(), bytes_of(&gathered)));
            }
        }
        job.count_ranks();
        for (request, bytes) in expected {
            assert_eq!(job.finish(request), bytes);
        }
    });
}

#[test]
fn two_groups_of_the_same_ranks_keep_their_messages_apart() {
    at_every_size(|job, rank| {
        let members = [(rank + 1) % job.size, rank];
        let groups = [subgroup(job, &members), subgroup(job, &members)];
        for (byte, group) in (0..).zip(groups) {
            job.send(rank, group, 0, 1, vec![byte]).unwrap();
        }
        let in_the_world = job.recv(members[0], job.world, None, 1, 1).unwrap();
        for byte in [1, 0] {
            let receive = job.recv(members[0], groups[usize::from(byte)], None, 1, 1).unwrap();
            let ended = job.wait(receive);
            assert!(matches!(ended.result, Ok(Outcome::Received { from: 1, .. })) && ended.bytes == [byte]);
        }
        assert!(!job.has_ended(in_the_world));
    });
}

#[test]
fn a_subgroup_fails_alone_even_for_a_rank_that_makes_it_later() {
    at_every_size(|job, rank| {
        let (world, late) = (job.world, (rank + 1) % job.size);
        let ranks = [late as u32, rank as u32];
        let make = |job: &mut Job, rank| {
            job.with(rank, |groups, driver, now| groups.subgroup(driver, now, world, &ranks)).unwrap()
        };
        let (group, reason) = (make(job, rank), Error::new(ErrorKind::Aborted, "out of memory"));
        job.with(rank, |groups, driver, now| groups.fail(driver, now, group, &reason));
        job.net.run_for(SECOND);
        assert_eq!(make(job, late), group);
        let error = job.call(late, group, sum_of(1), bytes_of(&[1])).unwrap_err();
        assert_says(&error, "out of memory");
        // Errors number ranks as the whole job does.
        assert_eq!(error.rank(), Some(rank as u32));
        job.count_ranks();
    });
}

#[test]
fn a_subgroup_outlives_the_death_of_a_rank_outside_it() {
    at_every_size(|job, dead| {
        let members = job.others(dead);
        let group = subgroup(job, &members);
        job.net.kill(dead);
        for request in job.call_on(&members, sum_of(1), &bytes_of(&[1])) {
            assert_eq!(job.failure(request).rank(), Some(dead as u32));
        }
        let requests: Vec<_> =
            members.iter().map(|&rank| job.call(rank, group, sum_of(1), bytes_of(&[1]))).collect();
        for request in requests {
            assert_eq!(job.finish(request.unwrap()), bytes_of(&[members.len() as i32]));
        }
    });
}

#[test]
fn a_wrong_list_of_ranks_is_refused() {
    let job = &mut Job::new(3, 1, None);
    let world = job.world;
    for ranks in [&[][..], &[1, 2], &[0, 1, 1], &[0, 3]] {
        let error =
            job.with(0, |groups, driver, now| groups.subgroup(driver, now, world, ranks)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
}

#[test]
fn an_abort_reaches_a_late_rank_however_many_subgroups_have_ended_since() {
    // Beyond the budget for reasons, the late rank still learns that the group has gone.
    for (others_abort, words) in [(false, "the reason"), (true, "rank 0 has left")] {
        let job = &mut Job::new(2, 1, None);
        let make = |job: &mut Job, rank| {
            job.with(rank, |groups, driver, now| groups.subgroup(driver, now, groups.world(), &[0, 1]))
                .unwrap()
        };
        for index in 0..40_000 {
            let group = make(job, 0);
            job.with(0, |groups, driver, now| {
                if index == 0 || others_abort {
                    groups.fail(driver, now, group, &Error::new(ErrorKind::Aborted, "the reason"));
                }
                groups.leave(driver, now, group);
            });
        }
        job.net.run_for(10 * SECOND);
        let group = make(job, 1);
        let started = job.call(1, group, without_data(Kind::Barrier), vec![]);
        assert_says(&job.refusal_or_failure(started), words);
    }
}
