//! Messages between two ranks, and the limit on requests.

use super::*;
use uet_collective::group::{MAX_REQUESTS, Outcome};
use uet_driver::ProbePlan;

#[test]
fn messages_pass_round_a_ring_by_their_tags_and_in_order() {
    at_every_size(|job, _| {
        let (size, world) = (job.size, job.world);
        let message = |rank: usize, number: usize| Rng::new((3 * rank + number) as u64).bytes(2000 * number);
        let mut sends = Vec::new();
        for rank in 0..size {
            for (number, tag) in [7, 8, 7].into_iter().enumerate() {
                sends.push(job.send(rank, world, (rank + 1) % size, tag, message(rank, number)).unwrap());
            }
        }
        job.count_ranks();
        for rank in 0..size {
            let from = (rank + size - 1) % size;
            for (number, tag) in [(1, 8), (0, 7), (2, 7)] {
                let receive = job.recv(rank, world, Some(from), tag, 2000 * number).unwrap();
                assert!(job.finish(receive) == message(from, number));
            }
        }
        for sent in sends {
            job.finish(sent);
        }
    });
}

#[test]
fn a_receive_from_any_rank_names_the_sender_and_the_length() {
    at_every_size(|job, root| {
        let receives: Vec<_> =
            (0..job.size).map(|_| job.recv(root, job.world, None, 1, 256).unwrap()).collect();
        for rank in 0..job.size {
            job.send(rank, job.world, root, 1, vec![rank as u8; rank]).unwrap();
        }
        let mut senders = Vec::new();
        for receive in receives {
            let ended = job.wait(receive);
            let Ok(Outcome::Received { from, len, .. }) = ended.result else { panic!("{:?}", ended.result) };
            assert!(len == from && ended.bytes[..len as usize].iter().all(|&byte| byte == from as u8));
            senders.push(from as usize);
        }
        senders.sort_unstable();
        assert!(senders.into_iter().eq(0..job.size));
    });
}

#[test]
fn a_wrong_or_cancelled_message_fails_alone() {
    at_every_size(|job, rank| {
        let (world, next) = (job.world, (rank + 1) % job.size);
        assert_eq!(job.send(rank, world, job.size, 1, vec![]).unwrap_err().kind(), ErrorKind::Invalid);
        assert_eq!(job.recv(rank, world, Some(job.size), 1, 0).unwrap_err().kind(), ErrorKind::Invalid);

        let short = job.recv(next, world, Some(rank), 1, 4).unwrap();
        job.send(rank, world, next, 1, vec![1; 5]).unwrap();
        let error = job.failure(short);
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Mismatch, Some(rank as u32)));

        let cancelled = job.recv(rank, world, None, 2, 4).unwrap();
        job.with(rank, |groups, driver, now| groups.cancel(driver, now, cancelled.id));
        assert_says(&job.failure(cancelled), "cancelled");
        job.count_ranks();
    });
}

#[test]
fn requests_beyond_the_limit_are_refused_until_some_end() {
    at_every_size(|job, rank| {
        let (world, next) = (job.world, (rank + 1) % job.size);
        let receives: Vec<_> =
            (0..MAX_REQUESTS).map(|_| job.recv(rank, world, Some(next), 1, 1).unwrap()).collect();
        for refused in [job.recv(rank, world, None, 1, 1), job.send(rank, world, next, 1, vec![1])] {
            assert_says(&refused.unwrap_err(), "more than 4096 operations");
        }
        job.send(next, world, rank, 1, vec![9]).unwrap();
        assert_eq!(job.finish(receives[0]), [9]);
        job.count_ranks();
        assert_eq!(job.net[rank].groups.unfinished().len(), MAX_REQUESTS - 1);
    });
}

#[test]
fn probes_find_the_path_mtu_to_each_neighbour() {
    at_every_size(|job, rank| {
        let (world, next) = (job.world, (rank + 1) % job.size);
        job.net.set_path_mtu(rank, next, 1300);
        let plan = ProbePlan::PathMtu(std::time::Duration::from_secs(10));
        let probes = job.start(rank, Vec::new(), |groups, driver, now, _, context| {
            groups.start_probes(driver, now, world, None, plan, context)
        });
        let Ok(Outcome::Probed(reports)) = job.wait(probes.unwrap()).result else { panic!("probes report") };
        assert!(reports.iter().any(|report| report.rank as usize == next));
        for report in reports {
            assert_eq!(report.longest_datagram, if report.rank as usize == next { 1216 } else { 1472 });
        }
    });
}
