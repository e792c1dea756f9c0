//! Starting on networks that are set up badly.

use super::Testbed;
use std::process::Output;

fn errors(outputs: &[Output]) -> Vec<String> {
    outputs.iter().map(|output| String::from_utf8_lossy(&output.stderr).into_owned()).collect()
}

impl Testbed {
    fn attempt(&self, ranks: usize, status: i32) -> Vec<String> {
        let outputs = self.try_sum::<i32>(ranks, 1 << 20, |rank| {
            self.command(&format!("exec h{rank} env UET_PEER_TIMEOUT=2"))
        });
        assert!(outputs.iter().all(|output| output.status.code() == Some(status)), "{outputs:#?}");
        errors(&outputs)
    }

    fn add_rule(&self, chain: &str, rule: &str) {
        let table = format!("table ip test {{ chain test {{ {chain}; {rule}; }}; }}");
        assert!(self.command("exec r nft").arg(table).status().unwrap().success());
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables and ethtool"]
fn a_hop_that_drops_long_packets_makes_them_shrink() {
    let testbed = Testbed::up("lossy --hosts 3 --loss 5");
    testbed.run("fault mtu 1500");
    assert!(testbed.attempt(3, 0)[0].contains("will send at most 1472"));
    assert!(testbed.status(["r fault_mtu"], "packets")[0] > 0);
}

#[test]
#[ignore = "needs root, iproute2, nftables and ethtool"]
fn hosts_with_different_mtus_use_the_least() {
    let testbed = Testbed::up("lossy");
    testbed.run("exec h1 ip link set eth0 mtu 1500");
    assert!(testbed.attempt(2, 0)[0].contains("MTUs differ: all will send at most 1472"));
}

#[test]
#[ignore = "needs root, iproute2, nftables and ethtool"]
fn blocked_udp_fails_start_up_naming_both_addresses() {
    let testbed = Testbed::up("lossy");
    testbed
        .add_rule("type filter hook forward priority 0", "ip saddr 198.18.1.1 ip protocol udp counter drop");
    for error in testbed.attempt(2, 1) {
        assert!(
            ["at start-up", "198.18.0.1:", "198.18.1.1:", "firewall"].iter().all(|word| error.contains(word)),
            "{error}"
        );
    }
    assert!(testbed.status(["r test"], "packets")[0] > 0);
}

#[test]
#[ignore = "needs root, iproute2, nftables and ethtool"]
fn nat_is_refused_naming_both_addresses() {
    let testbed = Testbed::up("lossy");
    testbed.add_rule("type nat hook postrouting priority 100", "ip saddr 198.18.1.1 counter masquerade");
    let errors = testbed.attempt(2, 1);
    assert!(
        ["is at 198.18.1.1:", "from 198.18.0.254:", "host networking"]
            .iter()
            .all(|word| errors[0].contains(word)),
        "{errors:?}"
    );
    assert!(errors[1].contains("NAT"), "{errors:?}");
}

#[test]
#[ignore = "needs root, iproute2, nftables and ethtool"]
fn a_name_that_means_loopback_on_its_own_host_and_a_bridge_on_every_host_do_no_harm() {
    let (testbed, folder) = (Testbed::up("lossy"), tempfile::tempdir().unwrap());
    for (host, ip) in [("h0", "127.0.1.1"), ("h1", "198.18.0.1")] {
        std::fs::write(folder.path().join(host), format!("{ip} first\n")).unwrap();
        testbed.run(&format!("exec {host} ip link add docker0 up type veth peer name inner"));
        testbed.run(&format!("exec {host} ip address add 172.17.0.1/16 dev docker0"));
    }
    let outputs = testbed.try_sum::<i32>(3, 1 << 20, |rank| {
        // Each command in a namespace has mounts of its own.
        let host = ["h0", "h0", "h1"][rank];
        let mut command = testbed.command(&format!("exec {host} sh -c"));
        command
            .arg(r#"mount --bind "$0" /etc/hosts && MASTER_ADDR=first exec "$@""#)
            .arg(folder.path().join(host));
        command
    });
    assert!(outputs.iter().all(|output| output.status.success()), "{:?}", errors(&outputs));
}

#[test]
#[ignore = "needs root, iproute2, nftables, ethtool and IPv6"]
fn ranks_that_come_by_different_ip_versions_agree_on_one() {
    let testbed = Testbed::up("pair");
    for (host, address) in [("h0", "2001:db8::1/64"), ("h1", "2001:db8::2/64")] {
        testbed.run(&format!("exec {host} sysctl -qw net.ipv6.conf.eth0.disable_ipv6=0"));
        testbed.run(&format!("exec {host} ip address add {address} dev eth0 nodad"));
    }
    for third in ["2001:db8::1", "198.18.0.1"] {
        let masters = ["[2001:db8::1]:29500", "2001:db8::1", third];
        let outputs = testbed.try_sum::<i32>(3, 1 << 20, |rank| {
            testbed.command(&format!("exec h{} env MASTER_ADDR={}", rank.min(1), masters[rank]))
        });
        assert!(outputs.iter().all(|output| output.status.success()), "{:?}", errors(&outputs));
    }
}

impl Testbed {
    fn add_ipv6(&self, host: usize, address: &str) {
        self.run(&format!(
            "exec h{host} sysctl -qw net.ipv6.conf.eth0.addr_gen_mode=1 net.ipv6.conf.eth0.disable_ipv6=0"
        ));
        self.run(&format!("exec h{host} ip address add {address}/64 dev eth0 nodad"));
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables and ethtool"]
fn a_block_of_all_addresses_does_not_choose_loopback() {
    Testbed::up("pair").sum_with::<i32>(2, 1 << 20, "UET_IFNAME=0.0.0.0/0");
}

#[test]
#[ignore = "needs root, iproute2, nftables, ethtool and IPv6"]
fn link_local_addresses_work_though_another_interface_has_the_same() {
    let testbed = Testbed::up("pair");
    for host in 0..2 {
        testbed.run(&format!("exec h{host} ip address flush dev eth0"));
        testbed.run(&format!("exec h{host} ip link add other up type veth peer name end"));
        testbed.run(&format!("exec h{host} sysctl -qw net.ipv6.conf.other.disable_ipv6=0"));
        testbed.run(&format!("exec h{host} ip address add fe80::{}/64 dev other nodad", host + 1));
        testbed.add_ipv6(host, &format!("fe80::{}", host + 1));
    }
    testbed.sum_with::<i32>(2, 4 << 20, "MASTER_ADDR=fe80::1%eth0 UET_ENGINES=2");
}

#[test]
#[ignore = "needs root, iproute2, nftables, ethtool and IPv6"]
fn a_rank_that_has_only_ipv6_on_the_chosen_network_takes_the_others_with_it() {
    let testbed = Testbed::up("pair");
    testbed.add_ipv6(0, "2001:db8::1");
    testbed.add_ipv6(1, "2001:db8::2");
    // Ranks 0 and 1 would choose IPv4.
    let outputs = testbed.try_sum::<i32>(3, 1 << 20, |rank| {
        testbed.command(&format!("exec h{} env UET_IFNAME=198.18.0.1/32,2001:db8::/32", rank / 2))
    });
    assert!(outputs.iter().all(|output| output.status.success()), "{:?}", errors(&outputs));
}

#[test]
#[ignore = "needs root, iproute2, nftables and ethtool"]
fn ports_that_are_blocked_only_for_the_second_engine_fail_start_up() {
    let testbed = Testbed::up("lossy");
    testbed.add_rule("type filter hook forward priority 0", "udp dport 40033 counter drop");
    let settings = "UET_PORT=40000 UET_ENGINES=2 UET_PEER_TIMEOUT=2 UET_TIMEOUT=100000";
    let outputs =
        testbed.try_sum::<i32>(2, 1 << 20, |rank| testbed.command(&format!("exec h{rank} env {settings}")));
    assert!(errors(&outputs).iter().all(|error| error.contains(":40033 does not answer")), "{outputs:?}");
}
