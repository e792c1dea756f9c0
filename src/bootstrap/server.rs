//! Rank 0's side: gathering the others, and telling each what it needs.

use super::attempt::{Attempt, FAREWELL, RETRY};
use super::connections::Connections;
use super::local::{LocalRank, failure};
use super::messages::{Hello, Reply, Roster};
use super::store;
use crate::config::IpVersion;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};
use uet_driver::{Error, Result};

const POLL: Duration = Duration::from_millis(2);

pub(super) fn gather(attempt: &mut Attempt) -> Result<(LocalRank, Roster)> {
    let mut connections = Connections::new(attempt.size, attempt.config.job.clone());
    let outcome = await_ranks(attempt, &mut connections).and_then(|version| {
        let us = attempt.open(connections.best_local_address(), version)?;
        let infos = connections.hellos().filter_map(|hello| hello.info.as_ref());
        let rosters = us.make_rosters(&[&us.info].into_iter().chain(infos).collect::<Vec<_>>())?;
        Ok((us, rosters))
    });
    if let strays @ 1.. = connections.strays() {
        tracing::warn!("rank 0 ignored {strays} connections that were no rank of this job");
    }
    let (us, mut rosters) = outcome.inspect_err(|error| connections.refuse_all(error))?;
    connections.answer(|hello, _| Some(Reply::Roster(rosters[hello.rank as usize].clone())));
    Ok((us, rosters.swap_remove(0)))
}

fn listen_and_publish(attempt: &mut Attempt) -> Result<TcpListener> {
    let (host, port) = attempt.master()?;
    if !attempt.config.master_is_store {
        return listen(host, port, attempt.size);
    }
    let listener = listen(host, 0, attempt.size)?;
    let publish = |mut store: TcpStream| {
        let address = (store.local_addr()?.ip(), listener.local_addr()?.port()).into();
        store::publish(&mut store, address)
    };
    while let Err(error) = attempt.connect_to_master().and_then(|store| publish(store).map_err(failure)) {
        attempt.keep_waiting(|| format!("torchrun's store at {host}:{port} ({error})"))?;
        std::thread::sleep(RETRY);
    }
    Ok(listener)
}

/// On every address, since a host's name may mean another one to the other hosts. A loopback
/// address that was asked for outright is kept.
fn listen(host: &str, port: u16, ranks: u32) -> Result<TcpListener> {
    let listener = match host.parse::<IpAddr>() {
        Ok(ip) if ip.is_loopback() => TcpListener::bind((ip, port)),
        Ok(IpAddr::V4(_)) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)),
        _ if host == "localhost" => TcpListener::bind((host, port)),
        _ => TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
            .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))),
    };
    let prepare = |listener: TcpListener| {
        // All ranks may connect at once.
        rustix::net::listen(&listener, ranks as i32 + 128)?;
        listener.set_nonblocking(true).map(|()| listener)
    };
    listener.and_then(prepare).map_err(|error| {
        failure(format!("rank 0 cannot listen on TCP port {port}: {error}; choose another MASTER_PORT"))
    })
}

/// Returns the version of IP that all have agreed on.
fn await_ranks(attempt: &mut Attempt, connections: &mut Connections) -> Result<Option<IpVersion>> {
    if attempt.size == 1 {
        return Ok(None);
    }
    let listener = listen_and_publish(attempt)?;
    if let Some(error) = attempt.own_failure() {
        return Err(tell_all(attempt, &listener, connections, error));
    }
    loop {
        let mut rank_failure = None;
        for (stream, hello) in connections.take_hellos(&listener)? {
            let checked = check(attempt, &hello, connections);
            if hello.info.is_none() {
                let reason = hello.failure.as_deref().unwrap_or("it gave no reason");
                rank_failure = Some(
                    failure(format!("rank {} cannot start: {reason}", hello.rank)).with_rank(hello.rank),
                );
            }
            connections.add(stream, hello, checked.is_ok());
            checked?;
        }
        if let Some(error) = rank_failure {
            return Err(tell_all(attempt, &listener, connections, error));
        }
        if connections.is_complete() {
            connections.forget_closed();
            connections.redirect();
        }
        if connections.is_complete() {
            let version = agree_on_ip_version(attempt, connections);
            if connections.is_complete() {
                return Ok(version);
            }
        }
        attempt.keep_waiting(|| connections.missing())?;
        std::thread::sleep(POLL);
    }
}

fn check(attempt: &Attempt, hello: &Hello, connections: &Connections) -> Result<()> {
    let Hello { rank, world_size, .. } = *hello;
    if world_size != attempt.size || rank >= attempt.size {
        Err(failure(format!(
            "rank {rank} has WORLD_SIZE={world_size} but rank 0 has {}: give all ranks the same",
            attempt.size
        )))
    } else if rank == 0 || connections.is_connected(rank) {
        Err(failure(format!(
            "two processes claim to be rank {rank}: give each its own RANK, and each job its own MASTER_PORT"
        )))
    } else {
        Ok(())
    }
}

/// Chooses a version that all ranks have, and sends back those that came with the other.
fn agree_on_ip_version(attempt: &Attempt, connections: &mut Connections) -> Option<IpVersion> {
    let mut common = attempt.ip_versions(connections.best_local_address());
    common.retain(|version| connections.hellos().all(|hello| hello.ip_versions.contains(version)));
    let version = *common.first()?;
    connections
        .answer(|hello, _| (hello.ip_version() != Some(version)).then_some(Reply::UseIpVersion(version)));
    Some(version)
}

/// Tells the ranks why the group cannot be formed, and waits a little for those that have yet to come.
fn tell_all(attempt: &Attempt, listener: &TcpListener, connections: &mut Connections, error: Error) -> Error {
    let mut told = 1;
    let deadline = Instant::now() + FAREWELL.min(attempt.config.startup_timeout);
    loop {
        told += connections.hellos().count();
        connections.refuse_all(&error);
        if told >= attempt.size as usize || Instant::now() >= deadline {
            return error;
        }
        std::thread::sleep(POLL);
        for (stream, hello) in connections.take_hellos(listener).unwrap_or_default() {
            connections.add(stream, hello, true);
        }
    }
}
