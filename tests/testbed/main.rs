//! The `allreduce_npy` example between the hosts of `tools/testbed`. As root:
//!
//! `cargo build --examples && cargo test --test testbed -- --ignored`

mod bed;
mod start_up;

use bed::Testbed;

fn sums_are_exact_under_loss_and_corruption(mtu: u32) {
    let testbed = Testbed::up(&format!("lossy --hosts 5 --mtu {mtu}"));
    let sums = [Testbed::sum::<f32>, Testbed::sum::<f64>, Testbed::sum::<i32>, Testbed::sum::<i64>];
    for ranks in 2..=5 {
        // Setting a fault again zeroes its counter.
        testbed.run("fault loss 2");
        testbed.run("fault corrupt 1");
        sums.iter().for_each(|sum| sum(&testbed, ranks, 2 << 20));
        let [lost, corrupted] = testbed.status(["r fault_loss", "r fault_corrupt"], "packets");
        println!("MTU {mtu}, {ranks} ranks: {lost} packets lost, {corrupted} corrupted");
        assert!(lost > 0 && corrupted > 0);
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables and ethtool"]
fn sums_are_exact_under_loss_and_corruption_at_mtu_9000() {
    sums_are_exact_under_loss_and_corruption(9000);
}

#[test]
#[ignore = "needs root, iproute2, nftables and ethtool"]
fn sums_are_exact_under_loss_and_corruption_at_mtu_1500() {
    sums_are_exact_under_loss_and_corruption(1500);
}

#[test]
#[ignore = "needs root, iproute2, nftables and ethtool"]
fn every_spine_carries_a_fair_part() {
    let testbed = Testbed::up("spines");
    testbed.sum::<i64>(2, 32 << 20);
    for rows in [["l0 up0", "l0 up1", "l0 up2", "l0 up3"], ["l1 up0", "l1 up1", "l1 up2", "l1 up3"]] {
        let bytes = testbed.status(rows, "tx_bytes");
        let total: u64 = bytes.iter().sum();
        let percent = bytes.map(|part| part * 100 / total);
        println!("{rows:?}: {percent:?}% of {total} bytes");
        assert!(total >= 32 << 20 && percent.iter().all(|&part| part >= 10));
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables, ethtool and Python"]
fn trimmed_packets_draw_nacks() {
    let testbed = Testbed::up("lossy");
    testbed.run("fault trim 5");
    // Counted on the wire, not taken from the ranks: PDS type 10 is NACK, and code 1 is "trimmed".
    testbed.run(
        "exec r nft table ip nacks { chain count { type filter hook forward priority 0 ; \
         meta l4proto udp @th,64,5 10 @th,80,8 1 counter ; } ; }",
    );
    testbed.sum::<i64>(2, 32 << 20);
    let [trimmed, nacks] = testbed.status(["r fault_trim", "r nacks"], "packets");
    println!("{trimmed} packets trimmed, {nacks} NACKs");
    assert!(trimmed >= 200 && nacks <= trimmed && nacks * 100 >= trimmed * 95);
}
