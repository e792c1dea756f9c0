//! A forked child, as of a data loader. It has a program to itself, so that no other test's thread holds a lock.

#![allow(unsafe_code, reason = "the standard library cannot fork")]

mod support;

use std::time::Duration;
use support::*;
use uet::{ErrorKind, ReduceOp};

fn a_child_gets_an_error_and_leaves_its_parent_alone() {
    let has_forked = std::sync::Barrier::new(2);
    ranks(&config(2), |group| {
        let start = || group.allreduce_async(values(group.rank(), 100_000), ReduceOp::Sum);
        let pending = (group.rank() == 0).then(start);
        // SAFETY: the child uses only the allocator, which is made safe for this, and the library under test.
        let child = if group.rank() == 0 { unsafe { libc::fork() } } else { -1 };
        if child == 0 {
            let refused = group
                .barrier()
                .is_err_and(|it| it.kind() == ErrorKind::Invalid && it.to_string().contains("forked"));
            drop((pending, group));
            // SAFETY: it takes no pointer, and ends the child without returning into the test harness.
            unsafe { libc::_exit(if refused { 42 } else { 1 }) };
        }
        let mut status = 0;
        // SAFETY: `status` outlives the call.
        let is_right = group.rank() == 1
            || unsafe { libc::waitpid(child, &mut status, 0) } == child && libc::WEXITSTATUS(status) == 42;
        has_forked.wait();
        assert!(is_right, "the child ended with {status:#x}");
        assert!(pending.unwrap_or_else(start).wait().unwrap() == sums(2, 100_000));
        group.close().unwrap();
    });
}

fn a_live_child_holds_none_of_its_parents_ports() {
    let mut config = config(1);
    (config.port, config.port_blocks) = (21_000, Some(1));
    config.metrics = Some(([127, 14, 2, 1], 19_400).into());
    let group = uet::Communicator::join(&as_rank(&config, 0)).unwrap();
    let address = group.status().unwrap().address;
    // SAFETY: the child only waits for its signal.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: they take no pointers, and end the child without returning into the test harness.
        unsafe { libc::_exit(libc::sleep(60) as i32) };
    }
    drop(group);
    let ports = (0..address.entropies()).map(|entropy| address.source(entropy)).chain([address.listening()]);
    let held: Vec<_> = ports.filter(|port| std::net::UdpSocket::bind(port).is_err()).collect();
    let metrics = std::net::TcpListener::bind(config.metrics.unwrap());
    // SAFETY: the status is not asked for, and the process is our child.
    let was_alive = unsafe {
        libc::waitpid(child, std::ptr::null_mut(), libc::WNOHANG) == 0
            && libc::kill(child, libc::SIGKILL) == 0
    };
    assert!(was_alive && held.is_empty() && metrics.is_ok(), "{held:?} {metrics:?}");
}

fn a_candidate_may_join_in_a_child() {
    let mut config = config(2);
    config.interface = Some("lo".into());
    let [ours, theirs] = [(); 2].map(|()| uet::Candidate::new(&config).unwrap());
    let tickets = [ours.ticket(), theirs.ticket()];
    // SAFETY: the child uses only the allocator, which is made safe for this, and the library under test.
    if unsafe { libc::fork() } == 0 {
        let result = theirs.join(1, &tickets).and_then(uet::Communicator::close);
        // SAFETY: it takes no pointer, and ends the child without returning into the test harness.
        unsafe { libc::_exit(result.is_err().into()) };
    }
    ours.join(0, &tickets).unwrap().close().unwrap();
}

fn a_late_candidate_is_still_waited_for_after_a_fork() {
    let mut config = config(2);
    (config.interface, config.peer_timeout) = (Some("lo".into()), Duration::from_secs(2));
    let [early, late] = [(); 2].map(|()| uet::Candidate::new(&config).unwrap());
    let tickets = [early.ticket(), late.ticket()];
    // SAFETY: the child ends at once, without returning into the test harness.
    unsafe {
        if libc::fork() == 0 {
            libc::_exit(0);
        }
    }
    std::thread::scope(|scope| {
        scope.spawn(|| early.join(0, &tickets).unwrap().close().unwrap());
        std::thread::sleep(Duration::from_secs(4));
        late.join(1, &tickets).unwrap().close().unwrap();
    });
}

/// Each small broadcast returns once it is on the link, where half of all packets are lost.
fn a_child_that_calls_exit_without_dropping_its_group_repairs_its_last_messages() {
    let mut config = config(2);
    config.impairment = Some("loss=50%".parse().unwrap());
    let broadcast = |rank| {
        let group = uet::Communicator::join(&as_rank(&config, rank))?;
        for value in 0..8u8 {
            let mut data = [value * u8::from(rank == 1)];
            group.broadcast(&mut data, 1)?;
            assert_eq!(data, [value]);
        }
        Ok::<_, uet::Error>(group)
    };
    // SAFETY: as above.
    if unsafe { libc::fork() } == 0 {
        std::process::exit(broadcast(1).map(std::mem::forget).is_err().into());
    }
    let group = broadcast(0).unwrap();
    assert_says(&group.barrier().unwrap_err(), ErrorKind::Peer, &["rank 1 has left"]);
}

/// One test, so that none forks while another holds a lock.
#[test]
fn forking() {
    a_child_gets_an_error_and_leaves_its_parent_alone();
    a_live_child_holds_none_of_its_parents_ports();
    a_candidate_may_join_in_a_child();
    a_late_candidate_is_still_waited_for_after_a_fork();
    a_child_that_calls_exit_without_dropping_its_group_repairs_its_last_messages();
}
