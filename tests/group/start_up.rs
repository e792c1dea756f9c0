//! Forming a group, or saying why not.

use super::*;
use std::io::Write;
use std::net::TcpStream;

fn errors(configs: &[Config]) -> Vec<uet::Error> {
    threads(configs.len() as u32, |index| Communicator::join(&configs[index as usize]).unwrap_err())
}

fn impatient(size: u32) -> Config {
    let mut config = config(size);
    config.startup_timeout = Duration::from_secs(1);
    config
}

#[test]
fn missing_ranks_are_listed() {
    let config = impatient(4);
    let mut patient = as_rank(&config, 2);
    patient.startup_timeout *= 30;
    for error in errors(&[as_rank(&config, 0), patient]) {
        assert_says(&error, ErrorKind::Rendezvous, &["rank 1, rank 3"]);
    }
    assert_says(&errors(&[as_rank(&config, 1)])[0], ErrorKind::Rendezvous, &["rank 0 at 127.0.0.1"]);
}

#[test]
fn duplicate_ranks_and_unequal_sizes_are_reported_to_all() {
    let config = config(3);
    for error in errors(&[0, 1, 1].map(|rank| as_rank(&config, rank))) {
        assert_says(&error, ErrorKind::Rendezvous, &["two processes claim to be rank 1"]);
    }
    let mut smaller = as_rank(&config, 1);
    smaller.world_size = Some(2);
    for error in errors(&[as_rank(&config, 0), smaller]) {
        assert_says(&error, ErrorKind::Rendezvous, &["WORLD_SIZE=2", "has 3"]);
    }
}

#[test]
fn stray_connections_and_a_late_rank_0_harm_nothing() {
    let config = config(3);
    let connect = || TcpStream::connect(("127.0.0.1", config.master_port.unwrap()));
    threads(3, |rank| {
        let mut strays = Vec::new();
        match rank {
            0 => std::thread::sleep(Duration::from_millis(200)),
            1 => {
                for words in [&b""[..], b"UET", b"GET / HTTP/1.1\r\n\r\n", &[0xFF; 5000]] {
                    let pause = |_: &_| std::thread::sleep(Duration::from_millis(10));
                    let mut stray = (0..3000).find_map(|_| connect().inspect_err(pause).ok()).unwrap();
                    stray.write_all(words).unwrap();
                    strays.push(stray);
                }
            }
            _ => {}
        }
        check_allreduce(&Communicator::join(&as_rank(&config, rank)).unwrap(), 10);
    });
}

#[test]
fn wrong_settings_are_refused_at_once() {
    assert_says(&Communicator::join(&config(2)).unwrap_err(), ErrorKind::Invalid, &["RANK is not set"]);
    assert_says(&Communicator::join(&as_rank(&config(2), 2)).unwrap_err(), ErrorKind::Invalid, &["RANK=2"]);
    let mut config = as_rank(&config(1), 0);
    config.interface = Some("nonesuch".into());
    assert_says(
        &Communicator::join(&config).unwrap_err(),
        ErrorKind::Invalid,
        &["nonesuch", "lo (127.0.0.1)"],
    );
}
