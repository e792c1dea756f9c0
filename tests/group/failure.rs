//! Every failure ends in an error that names its cause.

use super::*;

#[test]
fn a_rank_that_has_left_is_named_by_those_who_wait_for_it() {
    let mut config = config(3);
    config.peer_timeout = Duration::from_secs(1);
    ranks(&config, |group| {
        if group.rank() != 2 {
            let error = group.allreduce(&mut [0u32; 100_000], ReduceOp::Sum).unwrap_err();
            assert!(error.to_string().contains("rank 2"), "{error}");
            assert!(group.barrier().is_err());
        }
    });
}

#[test]
fn a_rank_that_is_busy_elsewhere_is_alive() {
    let mut config = config(2);
    config.peer_timeout = Duration::from_millis(500);
    ranks(&config, |group| {
        std::thread::sleep(config.peer_timeout * 4 * group.rank());
        check_allreduce(&group, 1 << 20);
    });
}

#[test]
fn a_call_that_nobody_joins_times_out() {
    let mut config = config(2);
    config.timeout = Duration::from_secs(1);
    let rank_0_has_failed = std::sync::Barrier::new(2);
    ranks(&config, |group| {
        if group.rank() == 0 {
            assert_says(&group.barrier().unwrap_err(), ErrorKind::Timeout, &["barrier", "UET_TIMEOUT"]);
        }
        rank_0_has_failed.wait();
    });
}

#[test]
fn ranks_that_disagree_get_an_error_and_no_data() {
    ranks(&config(2), |group| {
        let mut data = vec![1u32; 100 + group.rank() as usize];
        let error = group.allreduce(&mut data, ReduceOp::Sum).unwrap_err();
        assert!(error.to_string().contains("must make the same calls"), "{error}");
        assert!(data.iter().all(|&value| value == 1));
    });
}
