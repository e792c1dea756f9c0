//! `uet bench --peer` against `uet serve`, on loopback.

#[allow(dead_code, reason = "each test program uses a part")]
mod common;

use common::{run, uet};
use serde_json::Value;
use std::io::{BufRead, BufReader, Write};
use std::net::Ipv4Addr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

/// It is killed when it is dropped.
struct Server {
    child: Child,
    output: BufReader<ChildStdout>,
    port: u16,
}

/// A loopback address of this process's own for each end. A process id has at most 22 bits.
fn ip(end: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(127 << 24 | 1 << 23 | end << 22 | std::process::id())
}

impl Server {
    fn start(flags: &str, settings: &[(&str, &str)]) -> Self {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(10_000);
        let port = NEXT_PORT.fetch_add(100, Ordering::Relaxed);
        let mut command = uet(&format!("serve --bind {} --size 3M --seconds 600 {flags}", ip(0)));
        command.env("UET_PORT", port.to_string()).envs(settings.iter().copied());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut server = Self { output: BufReader::new(child.stdout.take().unwrap()), child, port };
        assert!(server.line().starts_with("serving on"));
        server
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }

    fn bench(&self, arguments: &str, settings: &[(&str, &str)]) -> Command {
        let mut command = uet(&format!("bench {arguments} --json --peer {} --bind {}", ip(0), ip(1)));
        command.env("UET_PORT", self.port.to_string()).envs(settings.iter().copied());
        command
    }

    /// Returns the last line.
    #[track_caller]
    fn verify(&self, arguments: &str, settings: &[(&str, &str)]) -> Value {
        let mut lines = run(&mut self.bench(&format!("{arguments} -n 3"), settings), 0).json();
        let is_checked = !arguments.starts_with("send");
        assert!(lines.iter().all(|line| line["verified"] == is_checked), "{arguments}: {lines:?}");
        lines.pop().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn every_benchmark_is_exact_on_a_bad_network() {
    let bad = [("UET_IMPAIR", "loss=3%,trim=2%,reorder=5%,dup=1%")];
    let server = Server::start("", &bad);
    for benchmark in ["send", "send --tag 5", "write", "read", "pingpong", "pingpong --tag 5"] {
        for mode in ["rud", "rod"] {
            let last = server.verify(&format!("{benchmark} --mode {mode} --sizes 0,8,4097,600000"), &bad);
            assert!(last["counters"]["retransmits"].as_u64() > Some(0), "{last}");
            assert!(last["counters"]["probes"] == 0 && last["counters"]["grants"] == 0, "{last}");
        }
    }
    server.verify("write --mode rudi --sizes 100000", &bad);
}

#[test]
fn the_reference_preset_trades_keys_and_echoes() {
    let server = Server::start("--preset reference --backend udp --key 77", &[]);
    for benchmark in ["send", "write", "read", "pingpong", "pingpong --tag 1"] {
        let last = server.verify(&format!("{benchmark} --preset reference --backend udp -c 1 -w 0"), &[]);
        assert!(last["bytes"] == 4096 && last["counters"]["data_packets"].as_u64() >= Some(12), "{last}");
    }
}

#[test]
fn a_responder_that_echoes_everything_does_not_stop_sends_or_spoil_a_ping() {
    let server = Server::start("--preset reference --backend udp", &[]);
    for arguments in ["pingpong --sizes 16", "send --sizes 2M -w 8"] {
        server.verify(&format!("{arguments} --preset reference --backend udp"), &[]);
    }
    Server::start("--echo", &[]).verify("send --sizes 2M,1M -w 40", &[]);
}

#[test]
fn both_ends_may_do_without_a_trailer_or_share_a_direct_key() {
    let mut key = tempfile::NamedTempFile::new().unwrap();
    writeln!(key, "{}", "5a".repeat(32)).unwrap();
    let path = key.path().to_str().unwrap();
    let direct = |settings| vec![("UET_TSS", settings), ("UET_KEY_FILE", path)];
    for settings in [
        vec![("UET_PROTECT", "none"), ("UET_PAYLOAD", "1024"), ("UET_ACK_EVERY_PACKET", "1")],
        direct("direct"),
        direct("direct,sdi=7,an=1,clear=12,ssi=none,epoch=4"),
    ] {
        Server::start("", &settings).verify("pingpong --sizes 8,100000", &settings);
    }
}

#[test]
fn a_client_that_was_killed_leaves_the_next_one_served() {
    let mut server = Server::start("", &[]);
    let mut first = server.bench("pingpong --sizes 8 -N 0", &[]).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(first.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    first.kill().unwrap();
    first.wait().unwrap();
    assert_eq!(server.line(), format!("a client at {}\n", ip(1)));
    server.verify("pingpong --sizes 9 --tag 1", &[]);
}

#[test]
fn each_mistake_is_named_with_its_remedy() {
    let server = Server::start("--index 3 --key 0x10", &[]);
    let impatient = ("UET_PEER_TIMEOUT", "0.3");
    for (arguments, settings, status, words) in [
        ("write --index 3", &[][..], 2, "BAD_MKEY"),
        ("write --index 4 --key 16", &[], 2, "BAD_INDEX"),
        ("write --index 3 --key 16 --job 2", &[], 2, "another job"),
        ("read --index 3 --key 16 --sizes 4M", &[], 2, "BAD_ADDR"),
        ("read --index 3 --key 16 --sizes 64K", &[("UET_PAYLOAD", "1024")], 2, "UET_PAYLOAD"),
        ("send --index 3", &[("UET_PROTECT", "none"), impatient], 1, "UET_PROTECT"),
        ("pingpong -T 0.3", &[], 1, "must send each message back"),
        ("allreduce", &[], 2, "--peer is for send"),
        ("send", &[("UET_TSS", "direct")], 2, "UET_KEY_FILE"),
    ] {
        let said = run(&mut server.bench(arguments, settings), status).stderr;
        assert!(said.contains(words), "{arguments}: {said}");
    }
    assert!(run(&mut uet("bench send --local 2 --index 1"), 2).stderr.contains("need --peer"));
    assert!(run(&mut uet("serve --key 0x1000000000000"), 2).stderr.contains("low 48 bits"));
}
