//! Ranks that close a group together, or leave it alone.

use super::*;

fn leave(job: &mut Job, rank: usize) {
    job.with(rank, |groups, driver, now| groups.leave(driver, now, groups.world()));
}

/// A rank that is not one of `rank`'s neighbours, if the group is large.
fn far_from(job: &Job, rank: usize) -> usize {
    if job.size > 64 { (rank + 27) % job.size } else { (rank + 1) % job.size }
}

#[test]
fn ranks_that_exit_as_soon_as_they_have_closed_harm_nobody() {
    at_every_size(|job, _| {
        job.net.faults = Faults { loss: 15, ..Faults::all(3) };
        let everyone: Vec<_> = (0..job.size).collect();
        job.count_ranks();
        let closes = job.call_on(&everyone, without_data(Kind::Close), &[]);
        for rank in everyone {
            job.net[rank].exits_when_idle = true;
        }
        for close in closes {
            job.finish(close);
        }
        job.net.run_until(|net| net.nodes().all(|rank| rank.driver.is_closed() && !rank.groups.owes_data()));
        assert!(job.net.now < 5 * SECOND, "it took {} ns", job.net.now);
    });
}

#[test]
fn a_rank_may_exit_straight_after_its_last_call() {
    at_every_size(|job, _| {
        job.net.faults = Faults::loss(15);
        let everyone: Vec<_> = (0..job.size).collect();
        let requests = job.call_on(&everyone, sum_of(1), &bytes_of(&[1]));
        for rank in everyone {
            job.net[rank].exits_when_idle = true;
        }
        for request in requests {
            assert_eq!(job.finish(request), bytes_of(&[job.size as i32]));
        }
    });
}

#[test]
fn a_close_is_over_when_a_rank_has_left_after_the_same_calls() {
    at_every_size(|job, leaver| {
        job.count_ranks();
        leave(job, leaver);
        let closes = job.call_on(&job.others(leaver), without_data(Kind::Close), &[]);
        for rank in job.others(leaver) {
            job.net[rank].exits_when_idle = true;
        }
        for close in closes {
            job.finish(close);
        }
        assert!(job.net.now < 3 * SECOND);
    });
}

#[test]
fn a_call_that_a_rank_left_without_making_fails_everywhere_and_names_it() {
    for is_under_way in [false, true] {
        at_every_size(|job, leaver| {
            job.count_ranks();
            job.count_ranks();
            if !is_under_way {
                leave(job, leaver);
            }
            job.net.run_for(100 * MILLISECOND);
            let mut requests = Vec::new();
            for rank in job.others(leaver) {
                requests.push(job.call(rank, job.world, sum_of(1), bytes_of(&[1])));
            }
            job.net.run_for(MILLISECOND);
            leave(job, leaver);
            for request in requests {
                let error = job.refusal_or_failure(request);
                assert_eq!(error.rank(), Some(leaver as u32), "{error}");
                assert_says(&error, "has left the group after call 1");
            }
            assert!(job.net.now < SECOND);
        });
    }
}

#[test]
fn leaving_ends_a_ranks_own_requests() {
    at_every_size(|job, leaver| {
        let world = job.world;
        let own = [job.recv(leaver, world, None, 1, 1), job.call(leaver, world, sum_of(1), bytes_of(&[1]))];
        leave(job, leaver);
        for request in own {
            assert_eq!(job.failure(request.unwrap()).kind(), ErrorKind::Closed);
        }
        assert_eq!(job.send(leaver, world, 0, 1, vec![]).unwrap_err().kind(), ErrorKind::Closed);
        job.net.run_for(SECOND);
        for rank in job.others(leaver) {
            let error = job.call(rank, world, sum_of(1), bytes_of(&[1])).unwrap_err();
            assert_eq!(error.rank(), Some(leaver as u32));
        }
    });
}

#[test]
fn a_message_with_a_rank_that_has_left_fails_alone() {
    at_every_size(|job, leaver| {
        let (world, rank) = (job.world, far_from(job, leaver));
        leave(job, leaver);
        job.net.run_for(100 * MILLISECOND);
        for request in
            [job.recv(rank, world, Some(leaver), 1, 1), job.send(rank, world, leaver, 1, vec![0; 2 << 20])]
        {
            let error = job.failure(request.unwrap());
            assert_eq!(error.rank(), Some(leaver as u32), "{error}");
        }
        assert!(job.net.now < 5 * SECOND);
        for other in job.others(leaver).into_iter().take(3) {
            job.transfer(rank, other);
        }
    });
}

#[test]
fn what_a_rank_sent_before_it_left_can_be_received() {
    at_every_size(|job, leaver| {
        let rank = far_from(job, leaver);
        let sent = job.send(leaver, job.world, rank, 1, vec![7; 5000]).unwrap();
        job.finish(sent);
        job.net[leaver].exits_when_idle = true;
        job.net.run_for(SECOND);
        job.net.kill(leaver);
        job.net.run_for(20 * SECOND);
        let receive = job.recv(rank, job.world, Some(leaver), 1, 5000).unwrap();
        assert!(job.finish(receive) == [7; 5000]);
    });
}

#[test]
fn a_receive_from_any_rank_fails_once_all_others_have_left() {
    at_every_size(|job, last| {
        let receive = job.recv(last, job.world, None, 1, 1).unwrap();
        for rank in job.others(last) {
            leave(job, rank);
        }
        assert_says(&job.failure(receive), "every other rank has left");
        assert!(job.net.now < 60 * SECOND);
    });
}

/// Each run of the watchdog looks over all requests, and moves the groups' deadline.
#[test]
fn one_ranks_leaving_does_not_make_later_messages_cost_more() {
    for size in [3, 256] {
        let job = &mut Job::new(size, 1, None);
        for _ in 0..1000 {
            job.recv(0, job.world, Some(1), 1, 1).unwrap();
        }
        let cost = |job: &mut Job| {
            job.net.run_for(MILLISECOND);
            let (packets, mut watchdog_runs) = (job.net.packets_sent, 0);
            for _ in 0..500 {
                let deadline = job.net[0].groups.next_deadline();
                job.transfer(1, 0);
                watchdog_runs += u32::from(job.net[0].groups.next_deadline() != deadline);
            }
            (job.net.packets_sent - packets, watchdog_runs)
        };
        let before = cost(job);
        leave(job, 2);
        let after = cost(job);
        // A grant follows every few messages, so one may fall on either side of a count.
        assert!(after.0 <= before.0 + 1 && after.1 == 0, "{before:?} before, {after:?} after");
        let from_leaver = job.recv(0, job.world, Some(2), 1, 1).unwrap();
        assert!(job.has_ended(from_leaver), "rank 0 knew that rank 2 had left");
    }
}

#[test]
fn a_rank_may_vanish_straight_after_its_last_call_if_nothing_is_lost() {
    for size in [2, 5, 16] {
        let job = &mut Job::new(size, 1, None);
        // The root runs ahead until it has no credit, and the other ranks make their calls once it has gone.
        let broadcast = Descriptor::new(Kind::Broadcast, 8192, DType::U8);
        for value in 0..100 {
            let request = job.call(0, job.world, broadcast, vec![value; 8192]).unwrap();
            job.finish(request);
        }
        job.net.kill(0);
        for value in 0..100 {
            for request in job.call_on(&job.others(0), broadcast, &[0; 8192]) {
                assert!(job.finish(request) == [value; 8192]);
            }
        }
    }
}

#[test]
fn a_rank_that_vanishes_without_acknowledging_fails_only_the_next_call() {
    let job = &mut Job::new(3, 1, None);
    job.count_ranks();
    job.net.kill(1);
    let request = job.call(0, job.world, Descriptor::new(Kind::Broadcast, 1, DType::U8), vec![1]).unwrap();
    job.finish(request);
    job.net.run_for(20 * SECOND);
    job.transfer(0, 2);
    assert_eq!(job.call(0, job.world, sum_of(1), bytes_of(&[1])).unwrap_err().rank(), Some(1));
}

#[test]
fn a_rank_that_leaves_after_its_sends_fails_calls_at_once_and_its_message_still_arrives() {
    at_every_size(|job, leaver| {
        let (rank, len) = (far_from(job, leaver), 2 << 20);
        let subgroup = |job: &mut Job, of| {
            let ranks = [leaver as u32, rank as u32];
            job.with(of, |groups, driver, now| groups.subgroup(driver, now, groups.world(), &ranks)).unwrap()
        };
        let pair = [leaver, rank].map(|of| subgroup(job, of))[0];
        let sends = [job.world, pair].map(|group| {
            job.send(leaver, group, if group == pair { 1 } else { rank }, 1, vec![7; len]).unwrap()
        });
        for group in [job.world, pair] {
            assert!(job.with(leaver, |groups, driver, now| groups.leave_after_sends(driver, now, group)));
        }
        job.net.run_for(5 * SECOND);
        assert_says(
            &job.call(rank, pair, sum_of(1), bytes_of(&[1])).map_or_else(|it| it, |it| job.failure(it)),
            "has left",
        );
        let receive = job.recv(rank, job.world, Some(leaver), 1, len).unwrap();
        assert!(job.finish(receive) == vec![7; len]);
        job.finish(sends[0]);
        assert_says(&job.failure(sends[1]), "has left");
    });
}

#[test]
fn two_ranks_that_both_leave_after_their_sends_do_not_wait_for_each_other() {
    let job = &mut Job::new(2, 1, None);
    let sends = [0, 1].map(|rank| job.send(rank, job.world, 1 - rank, 1, vec![7; 2 << 20]).unwrap());
    for rank in [0, 1] {
        assert!(job.with(rank, |groups, driver, now| groups.leave_after_sends(driver, now, groups.world())));
    }
    for send in sends {
        assert_says(&job.failure(send), "has left");
    }
    assert!(job.net.now < 3 * SECOND);
}
