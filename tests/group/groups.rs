//! Subgroups, and messages between ranks.

use super::*;

#[test]
fn overlapping_subgroups_run_at_once_in_any_order() {
    ranks(&config(6), |world| {
        let rank = world.rank();
        let (row, column) = (
            world.split(rank / 3, -(rank as i32)).unwrap(),
            world.subgroup(&[rank % 3, rank % 3 + 3]).unwrap(),
        );
        assert_eq!((row.rank(), row.size(), column.rank()), (2 - rank % 3, 3, rank / 3));
        let twin = world.subgroup(&[rank % 3, rank % 3 + 3]).unwrap();
        drop(world);
        let start = |(group, factor): (&Communicator, u32)| {
            (factor, group.allreduce_async(vec![factor * rank; 100_000], ReduceOp::Sum))
        };
        let mut order = [(&row, 1), (&column, 10), (&twin, 100)];
        order.rotate_left(rank as usize / 2);
        for (factor, pending) in order.map(start) {
            let sum = if factor == 1 { rank / 3 * 9 + 3 } else { rank % 3 * 2 + 3 };
            assert!(pending.wait().unwrap() == vec![factor * sum; 100_000]);
        }
        [row, column, twin].into_iter().for_each(|group| group.close().unwrap());
    });
}

#[test]
fn a_subgroup_fails_alone_even_for_a_rank_that_makes_it_late() {
    ranks(&config(3), |world| {
        if world.rank() == 0 {
            world.subgroup(&[0, 2]).unwrap().abort("enough");
        }
        check_allreduce(&world, 100_000);
        if world.rank() == 2 {
            assert_says(
                &world.subgroup(&[0, 2]).unwrap().barrier().unwrap_err(),
                ErrorKind::Aborted,
                &["rank 0", "enough"],
            );
        }
        world.close().unwrap();
    });
}

#[test]
fn messages_keep_their_order_tag_and_group() {
    let mut config = config(3);
    config.impairment = Some("loss=5%,reorder=20%".parse().unwrap());
    ranks(&config, |world| {
        let (reversed, mut buffer) = (world.subgroup(&[2, 1, 0]).unwrap(), vec![0; 400_000]);
        let lengths = [400_000, 0, 3, 50_000];
        if world.rank() == 0 {
            let sends = lengths.map(|len| world.send_async(1, 7, values(0, len)));
            world.send(1, 8, &[8u32]).unwrap();
            reversed.send(1, 7, &[9u32]).unwrap();
            sends.into_iter().for_each(|send| _ = send.wait().unwrap());
        } else if world.rank() == 1 {
            let (data, received) = reversed.recv_async(None, 7, vec![0u32; 5]).wait().unwrap();
            assert_eq!((data, received.from), (vec![9], 2));
            assert_eq!((world.recv(0, 8, &mut buffer).unwrap().count, buffer[0]), (1, 8));
            for len in lengths {
                assert!(
                    world.recv(None, 7, &mut buffer).unwrap().count == len && buffer[..len] == values(0, len)
                );
            }
        }
        world.close().unwrap();
    });
}

#[test]
fn a_receive_from_ranks_that_have_left_fails_but_what_they_sent_still_comes() {
    for from in [Some(1), None] {
        ranks(&config(2), |group| {
            if group.rank() == 1 {
                return group.send(0, 0, &[5u8]).unwrap();
            }
            std::thread::sleep(Duration::from_millis(100));
            assert_eq!(group.recv(from, 0, &mut [0u8]).unwrap().count, 1);
            assert_says(
                &group.recv(from, 0, &mut [0u8]).unwrap_err(),
                ErrorKind::Peer,
                &["has left the group"],
            );
        });
    }
}

#[test]
fn what_ended_subgroups_never_received_takes_no_room() {
    ranks(&config(2), |world| {
        for _ in 0..100 {
            let group = world.subgroup(&[0, 1]).unwrap();
            if world.rank() == 0 {
                group.send(1, 0, &vec![0u8; 512 << 10]).unwrap();
            }
            world.barrier().unwrap();
        }
        assert_eq!(world.counters().deferred, 0);
    });
}

#[test]
fn a_subgroup_of_a_subgroup_is_not_taken_for_another() {
    ranks(&config(4), |world| {
        let all = world.subgroup(&[2, 3, 0, 1]).unwrap();
        let _nested = (world.rank() == 3).then(|| world.subgroup(&[2, 3]).unwrap().subgroup(&[1]).unwrap());
        check_allreduce(&all, 1);
    });
}

#[test]
fn closing_after_another_rank_has_gone_leaves_nothing_to_wait_for() {
    let mut config = config(2);
    config.peer_timeout = Duration::from_secs(1000);
    let has_gone = std::sync::Barrier::new(2);
    ranks(&config, |group| {
        let group = Some(group).filter(|group| group.rank() == 1);
        has_gone.wait();
        // If it waited for the other rank, the test would hang for the whole of the timeout.
        group.into_iter().for_each(|group| group.close().unwrap());
    });
}
