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

fn candidates(mut config: Config) -> (Vec<uet::Candidate>, Vec<Vec<u8>>) {
    config.interface = Some("127.0.0.0/8".into());
    (0..config.world_size.unwrap())
        .map(|_| uet::Candidate::new(&config).unwrap())
        .map(|it| {
            let ticket = it.ticket();
            (it, ticket)
        })
        .unzip()
}

#[test]
fn a_group_forms_from_tickets() {
    let (candidates, tickets) = candidates(config(3));
    std::thread::scope(|scope| {
        for (rank, candidate) in (0..).zip(candidates) {
            let tickets = &tickets;
            scope.spawn(move || check_allreduce(&candidate.join(rank, tickets).unwrap(), 100_000));
        }
    });
}

#[test]
fn stale_and_damaged_tickets_and_a_rank_that_died_before_first_contact_are_named() {
    let (mut candidates, mut tickets) = candidates(impatient(3));
    let mut join = |rank, tickets: &[Vec<u8>]| candidates.pop().unwrap().join(rank, tickets).unwrap_err();
    assert_says(&join(0, &tickets), ErrorKind::Rendezvous, &["rank 0", "earlier attempt"]);
    assert_says(
        &join(0, &[&tickets[1], &tickets[2]].map(Vec::clone)),
        ErrorKind::Peer,
        &["rank 1 at 127.0.0.1:", "does not answer UDP from 127.0.0.1:"],
    );
    tickets[1][20] ^= 1;
    assert_says(&join(0, &tickets), ErrorKind::Rendezvous, &["rank 1", "damaged"]);
}

#[test]
fn a_rank_of_another_job_is_kept_out() {
    let mut configs = [0, 1, 1].map(|rank| as_rank(&impatient(2), rank));
    let address = format!("127.0.0.1:{}", configs[0].master_port.unwrap());
    for (config, job) in configs.iter_mut().zip(["ours", "theirs", "ours"]) {
        (config.master_addr, config.master_port, config.job) =
            (Some(address.clone()), None, Some(job.into()));
        config.startup_timeout *= if job == "ours" { 30 } else { 1 };
    }
    std::thread::scope(|scope| {
        scope.spawn(|| check_allreduce(&Communicator::join(&configs[0]).unwrap(), 10));
        assert_says(
            &Communicator::join(&configs[1]).unwrap_err(),
            ErrorKind::Rendezvous,
            &["closed the connection"],
        );
        check_allreduce(&Communicator::join(&configs[2]).unwrap(), 10);
    });
}
