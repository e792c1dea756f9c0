//! The example's server, in a process of its own, with clients that come, go and are killed.

#[allow(dead_code, reason = "the test has its own main")]
#[path = "../examples/page_server.rs"]
mod example;

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc;
use uet::{Address, Config};

const TEST: &str = "three_thousand_clients_take_no_memory_and_a_killed_one_harms_none";
/// Tells a copy of this program which part to play, and where the server's address is.
const ROLE: &str = "PAGE_SERVER_ROLE";
const ADDRESS_FILE: &str = "PAGE_SERVER_ADDRESS";
const CLIENTS: usize = 3000;
const WARM_UP_CLIENTS: usize = 600;
const THREADS: usize = 4;

fn config() -> Config {
    let mut config = Config::default();
    (config.interface, config.entropies) = (Some("lo".into()), 8);
    config
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(future)
}

struct Process(Child);

impl Process {
    fn start(role: &str, address_file: &Path) -> (Self, Lines<BufReader<ChildStdout>>) {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", TEST, "--nocapture", "--quiet"]);
        command.env(ROLE, role).env(ADDRESS_FILE, address_file);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        (Self(child), lines)
    }

    fn resident_kib(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("RssAnon")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn play(role: &str, address_file: &Path) {
    if role == "server" {
        return block_on(example::serve(config(), address_file)).unwrap();
    }
    let on_page = |received| {
        if received == 100 {
            println!("fetching");
        }
    };
    let server = example::read_address(address_file).unwrap();
    block_on(example::fetch(&config(), server, u64::MAX / 2, on_page)).unwrap();
}

fn come_and_go(server: Address, clients: usize) {
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                for _ in 0..clients / THREADS {
                    block_on(example::fetch(&config(), server, 2, |_| ())).unwrap();
                }
            });
        }
    });
}

#[test]
fn three_thousand_clients_take_no_memory_and_a_killed_one_harms_none() {
    if let Ok(role) = std::env::var(ROLE) {
        return play(&role, std::env::var(ADDRESS_FILE).unwrap().as_ref());
    }
    let directory = tempfile::tempdir().unwrap();
    let address_file = directory.path().join("address");
    let (server, mut log) = Process::start("server", &address_file);
    assert!(log.any(|line| line.unwrap().starts_with("serving")));
    let address = example::read_address(&address_file).unwrap();
    let (sender, departures) = mpsc::channel();
    std::thread::spawn(move || {
        log.map(Result::unwrap).filter(|line| line.ends_with("left")).try_for_each(|line| sender.send(line))
    });

    // The victim never stops asking, and is killed in the middle of another client's transfer.
    let (mut victim, mut said) = Process::start("victim", &address_file);
    assert!(said.any(|line| line.unwrap() == "fetching"));
    let kill = |received| {
        if received == 200 {
            victim.0.kill().unwrap();
        }
    };
    block_on(example::fetch(&config(), address, 1000, kill)).unwrap();
    assert_eq!(victim.0.wait().unwrap().signal(), Some(libc::SIGKILL));

    come_and_go(address, WARM_UP_CLIENTS);
    let before = server.resident_kib();
    come_and_go(address, CLIENTS - WARM_UP_CLIENTS);
    let left: Vec<_> = departures.iter().take(CLIENTS + 2).collect();
    assert!(left.len() == CLIENTS + 2 && left.contains(&"client 0 left".to_owned()));
    // A peer that was kept would cost about 4 KiB, and all of them 10 MiB.
    let after = server.resident_kib();
    println!("{before} KiB after {WARM_UP_CLIENTS} clients, and {after} KiB after {CLIENTS}");
    assert!(after < before + 256);
}
