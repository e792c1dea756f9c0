//! Every failure ends in an error that names its cause.

use super::*;

#[test]
fn a_rank_that_has_left_is_named_by_those_who_wait_for_it() {
    let mut config = config(3);
    config.peer_timeout = Duration::from_secs(1000);
    ranks(&config, |group| {
        if group.rank() != 2 {
            let error = group.allreduce(&mut [0u32; 100_000], ReduceOp::Sum).unwrap_err();
            assert!(error.to_string().contains("rank 2") && error.rank() == Some(2), "{error}");
            assert!(group.barrier().is_err());
        }
    });
}

#[test]
fn a_rank_that_is_busy_elsewhere_is_alive() {
    let has_answered = std::sync::Barrier::new(2);
    ranks(&config(2), |group| {
        if group.rank() == 0 {
            // It ends only when rank 1, which is making no call, has acknowledged all of it.
            group.send(1, 0, &vec![0u8; 500_000]).unwrap();
        }
        has_answered.wait();
        check_allreduce(&group, 1 << 20);
    });
}

#[test]
fn a_call_that_nobody_joins_times_out() {
    let mut config = config(2);
    config.timeout = Duration::from_millis(50);
    let rank_0_has_failed = std::sync::Barrier::new(2);
    ranks(&config, |group| {
        if group.rank() == 0 {
            assert_says(
                &group.barrier().unwrap_err(),
                ErrorKind::Timeout,
                &["barrier", "waiting for rank 1", "UET_TIMEOUT"],
            );
        }
        rank_0_has_failed.wait();
    });
}

#[test]
fn an_abort_from_another_thread_ends_every_ranks_calls_and_a_new_group_forms() {
    let config = config(3);
    ranks(&config, |group| {
        let mut buffer = vec![7u32; 1 << 20];
        let error = std::thread::scope(|scope| {
            if group.rank() != 1 {
                return group.allreduce(&mut buffer, ReduceOp::Sum).unwrap_err();
            }
            scope.spawn(|| {
                wait_until(|| !group.status().unwrap().waiting.is_empty());
                group.abort("the user said so");
            });
            group.recv(None, 0, &mut buffer).unwrap_err()
        });
        assert_says(&error, ErrorKind::Aborted, &["the user said so"]);
        let after_the_error = buffer.clone();
        check_allreduce(&Communicator::join(&as_rank(&config, group.rank())).unwrap(), 1000);
        assert!(buffer == after_the_error && group.barrier().is_err());
    });
}

#[test]
fn ranks_that_finish_at_once_cause_no_error_though_their_last_acks_are_lost() {
    let resent = (0..12).flat_map(|seed| {
        let mut config = config(3);
        config.impairment = Some(format!("loss=30%,seed={seed}").parse().unwrap());
        ranks(&config, |group| {
            check_allreduce(&group, [3, 50_000][seed % 2]);
            let resent = group.counters().retransmits;
            // Any mixture of closing and dropping is orderly.
            if (seed / 2) >> group.rank() & 1 == 0 {
                group.close().unwrap()
            }
            resent
        })
    });
    assert!(resent.sum::<u64>() > 20);
}

#[test]
fn the_status_says_whom_an_operation_waits_for() {
    ranks(&config(2), |group| {
        check_allreduce(&group, 100_000);
        if group.rank() == 1 {
            group.recv::<u8>(0, 0, &mut []).unwrap();
            return group.barrier().unwrap();
        }
        let barrier = group.barrier_async();
        let status = group.status().unwrap();
        let json: serde_json::Value = serde_json::from_str(&status.to_json()).unwrap();
        assert_eq!(
            (&json["waiting"][0]["operation"], &json["waiting"][0]["ranks"][0]),
            (&"call 2 (barrier)".into(), &1.into())
        );
        let (peer, counters) = (&status.peers[0], status.counters);
        assert_eq!(
            (peer.rank, peer.paths.len(), peer.total.sent),
            (1, 8, counters.data_packets + counters.retransmits)
        );
        let text = status.to_prometheus();
        assert!(text.contains(&format!(
            "uet_path_sent_total{{rank=\"0\",peer=\"1\",path=\"3\"}} {}\n",
            peer.paths[3].sent
        )));
        assert!(text.contains("uet_peer_awaited_seconds{rank=\"0\",peer=\"1\"} 0."), "{text}");
        group.send::<u8>(1, 0, &[]).unwrap();
        barrier.wait().unwrap();
    });
}

#[test]
fn a_receive_from_any_rank_names_one_that_falls_silent() {
    let mut config = config(2);
    config.peer_timeout = Duration::from_secs(1);
    // A rank leaves without a word to a subgroup that it never made.
    ranks(&config, |world| {
        if world.rank() == 0 {
            let error = world.subgroup(&[0, 1]).unwrap().recv::<u8>(None, 0, &mut []).unwrap_err();
            assert_says(&error, ErrorKind::Peer, &["rank 1 at", "stopped answering"]);
        }
    });
}
