//! `uet bench --peer` against `uet serve`, across a router that loses packets.

use super::bed::{Testbed, program};
use super::dpdk::on_af_packet;
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// It is killed when it is dropped.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Serves on host 1, at `ip`, and runs every benchmark from host 0. `on` gives the start of a host's command, and
/// `carrier` is an nftables match for the packets that are expected.
fn run_benchmarks(testbed: &Testbed, on: impl Fn(usize) -> Command, ip: &str, flags: &str, carrier: &str) {
    testbed.run("fault loss 2");
    testbed.run(&format!(
        "exec r nft table ip carried {{ chain count {{ type filter hook forward priority 0 ; {carrier} counter ; }} ; }}"
    ));
    let uet = |host, arguments: String| {
        let mut command = on(host);
        command.arg(program("uet")).args(arguments.split_whitespace());
        command
    };
    let mut server = Server(
        uet(1, format!("serve --size 4M --seconds 300 {flags}")).stdout(Stdio::piped()).spawn().unwrap(),
    );
    let mut line = String::new();
    BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.starts_with(&format!("serving on {ip}:4793")), "{line}");
    for benchmark in ["send", "write", "read", "pingpong"] {
        let arguments = format!("bench {benchmark} --peer {ip} --json --sizes 8,5000,2M -n 3 {flags}");
        let output = uet(0, arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let lines: Vec<Value> =
            serde_json::Deserializer::from_slice(&output.stdout).into_iter().flatten().collect();
        assert!(
            lines.len() == 3 && lines.iter().all(|line| line["verified"] == (benchmark != "send")),
            "{lines:?}"
        );
        assert!(lines[2]["counters"]["retransmits"].as_u64() > Some(0), "{lines:?}");
    }
    let carried = testbed.run("exec r nft list table ip carried");
    assert!(carried.contains("counter packets") && !carried.contains("counter packets 0 "), "{carried}");
}

#[test]
#[ignore = "needs root, iproute2, nftables and ethtool"]
fn a_responder_is_benchmarked_over_udp() {
    let testbed = Testbed::up("lossy");
    // The client's source ports are beyond the server's block, so only an echo can have them.
    let on = |host| testbed.command(&format!("exec h{host} env UET_ENTROPIES={}", [64, 1][host]));
    run_benchmarks(&testbed, on, "198.18.1.1", "", "ip saddr 198.18.1.1 udp sport 4800-4857 udp dport 4793");
}

#[test]
#[ignore = "needs root, iproute2, nftables, ethtool and the feature dpdk"]
fn with_dpdk_a_responder_is_benchmarked_over_udp_and_straight_over_ip() {
    for (flags, carrier) in [("", "udp dport 4793"), ("--preset reference", "ip protocol 253")] {
        let testbed = Testbed::up("lossy --sw-csum");
        run_benchmarks(&testbed, |host| on_af_packet(&testbed, host, "eth0"), "198.18.1.100", flags, carrier);
    }
}
