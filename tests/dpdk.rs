//! Two ranks in one process, on two planes of memif. Buffers are counted for the whole process, so it is one test.

mod support;

use support::{as_rank, assert_says, check_allreduce, config, threads};
use uet::{Backend, Communicator, Config, ErrorKind, ReduceOp};

fn on_memif(base: &Config, rank: u32) -> Config {
    let mut config = as_rank(base, rank);
    let end = |port: u32| {
        let (role, plane) = (if port < 2 { "server" } else { "client" }, port % 2);
        format!(
            " --vdev net_memif{port},role={role},socket=uet-{}-{plane},bsize=9088,rsize=6",
            std::process::id()
        )
    };
    let args = "--no-pci --no-huge -m 512 --no-shconf --no-telemetry --file-prefix uet".to_owned();
    let args = args + &(0..4).map(end).collect::<String>();
    (config.backend, config.dpdk.args) = (Backend::Dpdk, args.split(' ').map(Into::into).collect());
    config.dpdk.ports = [0, 1].map(|plane| format!("net_memif{}", 2 * rank + plane)).into();
    config.dpdk.addresses =
        [0, 1].map(|plane| format!("fd00:{plane}::{}/64", rank + 1).parse().unwrap()).into();
    config.dpdk.mtu = Some(1500);
    config
}

fn pair(engines: u16, body: impl Fn(Communicator) + Sync) {
    let mut base = config(2);
    base.engines = engines;
    threads(2, |rank| body(Communicator::join(&on_memif(&base, rank)).unwrap()));
    assert_eq!(buffers_out(), 0);
}

fn buffers_out() -> usize {
    #[cfg(feature = "dpdk")]
    return uet_dpdk::buffers_out();
    #[cfg(not(feature = "dpdk"))]
    unreachable!("no group forms without DPDK")
}

#[test]
#[cfg_attr(not(feature = "dpdk"), ignore = "needs the feature dpdk")]
fn with_dpdk_every_buffer_comes_back() {
    pair(2, |group| {
        let mut is_done = [0];
        while is_done == [0] {
            (0..10).for_each(|_| check_allreduce(&group, 2 << 20));
            assert!(buffers_out() > 0, "the count cannot fail");
            is_done = [u8::from(group.counters().data_packets >= 500_000)];
            group.allreduce(&mut is_done, ReduceOp::Min).unwrap();
        }
        let paths = &group.status().unwrap().peers[0].paths;
        assert!([0, 1].iter().all(|&plane| paths.iter().skip(plane).step_by(2).any(|path| path.sent > 1000)));
    });
    pair(2, |group| {
        let error =
            group.allreduce(&mut vec![0u32; (1 << 20) + group.rank() as usize], ReduceOp::Sum).unwrap_err();
        assert_says(&error, ErrorKind::Mismatch, &["1048576", "1048577"]);
    });
    pair(1, |group| {
        let pending = group.allreduce_async(vec![0u32; 16 << 20], ReduceOp::Sum);
        if group.rank() == 0 {
            std::thread::sleep(std::time::Duration::from_millis(5));
            group.abort("midway");
        }
        assert_says(&pending.wait().unwrap_err().error, ErrorKind::Aborted, &["midway"]);
    });
    pair(1, |group| {
        if group.rank() == 0 {
            assert!(group.allreduce(&mut vec![0u32; 1 << 20], ReduceOp::Sum).is_err());
        }
    });
    for _ in 0..50 {
        pair(1, |group| check_allreduce(&group, 10_000));
    }
}
