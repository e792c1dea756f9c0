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

#[test]
fn a_large_job_gets_its_addresses_over_uet_with_and_without_a_key() {
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, [7; 32]).unwrap();
    for key_file in [None, Some(key.path().to_owned())] {
        let mut config = config(67);
        (config.entropies, config.key_file) = (1, key_file);
        ranks(&config, |group| {
            // Every rank hears from every other.
            let mut data = vec![group.rank(); 67];
            group.alltoall(&mut data).unwrap();
            assert!(data.into_iter().eq(0..67));
            group.close().unwrap();
        });
    }
}

#[test]
fn a_rank_that_cannot_start_tells_the_others() {
    type Fault = fn(&mut Config);
    let faults: [(Fault, &str); 2] = [
        (|config| config.interface = Some("nonesuch".into()), "UET_IFNAME=nonesuch matches no interface"),
        (|config| config.key_file = Some("/nonesuch".into()), "/nonesuch"),
    ];
    for (fault, words) in faults {
        for faulty in 0..2 {
            let config = config(3);
            let mut configs = [0, 1, 2].map(|rank| as_rank(&config, rank));
            fault(&mut configs[faulty]);
            for error in errors(&configs) {
                assert!(error.to_string().contains(words), "{error}");
            }
        }
    }
}

#[test]
fn one_port_setting_serves_every_rank_and_engine_but_an_endpoint_keeps_to_it() {
    let mut config = config(3);
    // An address of its own, so that no other test has these ports.
    let ip = std::net::IpAddr::from([127, 14, 0, 1]);
    (config.port, config.engines) = (20_000, 2);
    let first = uet::Endpoint::bind(ip, &config).unwrap();
    assert_says(
        &uet::Endpoint::bind(ip, &config).unwrap_err(),
        ErrorKind::System,
        &["from 20000 to 20008", "UET_PORT"],
    );
    config.port_blocks = Some(2);
    assert_eq!(
        [&first, &uet::Endpoint::bind(ip, &config).unwrap()].map(|it| it.address().listening().port()),
        [20_000, 20_009]
    );

    config.port_blocks = None;
    for port in ranks(&config, |group| group.status().unwrap().address.listening().port()) {
        assert!((port - 20_000) % 9 == 0 && port < 20_000 + 256 * 9, "{port}");
    }
}

#[test]
fn a_late_candidate_is_waited_for_and_a_dead_one_is_not() {
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, [7; 32]).unwrap();
    threads(2, |variant| {
        let mut config = config(2);
        config.key_file = (variant == 1).then(|| key.path().to_owned());
        // Were the dead one waited for as long as a late one, the test would outlast any limit.
        (config.peer_timeout, config.startup_timeout) =
            (Duration::from_secs(3), Duration::from_secs(100_000));
        let (mut both, tickets) = candidates(config.clone());
        let (late, early) = (both.remove(1), both.remove(0));
        std::thread::scope(|scope| {
            scope.spawn(|| check_allreduce(&early.join(0, &tickets).unwrap(), 10));
            std::thread::sleep(Duration::from_secs(6));
            check_allreduce(&late.join(1, &tickets).unwrap(), 10);
        });
        let (mut both, tickets) = candidates(config);
        both.truncate(1);
        assert_says(
            &both.remove(0).join(0, &tickets).unwrap_err(),
            ErrorKind::Peer,
            &["rank 1 at", "does not answer"],
        );
    });
}

#[test]
fn a_candidate_that_never_joins_is_named() {
    let mut config = config(2);
    config.startup_timeout = Duration::from_secs(3);
    let (mut both, tickets) = candidates(config);
    assert_says(
        &both.remove(0).join(0, &tickets).unwrap_err(),
        ErrorKind::Timeout,
        &["rank 1", "has called join"],
    );
}
