//! The congestion controller on real sockets. The sweep in `uet-driver` checks rates, on a virtual clock. These tests
//! count packets, and rely on the ranks' timeout of a minute to catch a collapse.

use super::Testbed;

#[test]
#[ignore = "needs root, iproute2, nftables, ethtool and Python"]
fn loss_and_jitter_together_do_not_stall_a_sum() {
    let testbed = Testbed::up("lossy --mtu 1500 --jitter 8 --loss 3");
    testbed.sum::<i64>(2, 32 << 20);
    let [delayed] = testbed.status(["r delay"], "tx_bytes");
    assert!(delayed > 64 << 20 && testbed.status(["r fault_loss"], "packets")[0] > 1000);
}

#[test]
#[ignore = "needs root, iproute2, nftables, ethtool and Python"]
fn a_shallow_bottleneck_is_not_flooded() {
    for algorithm in ["both", "nscc", "rccc"] {
        let testbed = Testbed::up("lossy --mtu 1500 --delay 1 --rate 20 --queue 16");
        testbed.sum_with::<i64>(2, 8 << 20, &format!("UET_CC={algorithm}"));
        let [[dropped], [passed]] =
            ["queue_dropped", "tx_packets"].map(|key| testbed.status(["r host1"], key));
        println!("{algorithm}: {dropped} packets dropped, {passed} passed");
        assert!(dropped > 0 && dropped < passed / 4);
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables and ethtool"]
fn one_spine_of_four_is_enough() {
    let testbed = Testbed::up("spines --rate 100");
    for spine in [0, 2, 3] {
        testbed.run(&format!("fault blackhole {spine}"));
    }
    testbed.sum::<i64>(2, 32 << 20);
    let swallowed =
        testbed.status(["s0 fault_blackhole", "s2 fault_blackhole", "s3 fault_blackhole"], "bytes");
    println!("the dead spines swallowed {swallowed:?} bytes");
    assert!(swallowed.iter().all(|&bytes| bytes > 0 && bytes < 4 << 20));
}

#[test]
#[ignore = "needs root, iproute2, nftables and ethtool"]
fn a_router_that_answers_too_big_leaves_the_offload_on() {
    let testbed = Testbed::up("lossy");
    for host in 0..2 {
        testbed.run(&format!("exec r ip route add 198.18.{host}.1/32 dev host{host} mtu lock 1500"));
        // Behind a queue, the answer comes after the send has returned, and so fails a later one.
        testbed
            .run(&format!("exec h{host} tc qdisc replace dev eth0 root tbf rate 200mbit burst 10k limit 4m"));
    }
    for _ in 0..6 {
        let logs = testbed.sum_with::<i64>(2, 2 << 20, "");
        assert!(
            logs[0].contains("at most 1472") && logs.iter().all(|log| !log.contains("offload")),
            "{logs:?}"
        );
    }
}
