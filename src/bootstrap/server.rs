//! Rank 0's side: gathering the others, whoever else connects.

use super::attempt::{Attempt, RETRY};
use super::frame::{self, Parsed};
use super::local::{LocalRank, failure};
use super::messages::{Hello, Reply, Roster};
use super::store;
use rustix::io::Errno;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;
use uet_driver::Result;

const POLL: Duration = Duration::from_millis(2);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HELLO_BYTES: usize = 4096;
/// Connections that have not said who they are. A real rank that is pushed out connects again.
const MAX_PENDING: usize = 256;

#[derive(Default)]
struct Connections {
    pending: VecDeque<(TcpStream, Vec<u8>)>,
    clients: BTreeMap<u32, (TcpStream, Hello)>,
    /// Ranks that cannot be let in, and must be told why.
    refused: Vec<TcpStream>,
    /// Connections that were no rank of this job.
    strays: usize,
}

pub(super) fn gather(attempt: &mut Attempt) -> Result<(LocalRank, Roster)> {
    let mut connections = Connections::default();
    let outcome = await_ranks(attempt, &mut connections).and_then(|()| make_roster(attempt, &connections));
    if let strays @ 1.. = connections.strays + connections.pending.len() {
        tracing::warn!("rank 0 ignored {strays} connections that were no rank of this job");
    }
    let reply = frame::encode(&match &outcome {
        Ok((_, roster)) => Reply::Roster(roster.clone()),
        Err(error) => Reply::Refusal(error.to_string()),
    });
    for mut stream in connections.clients.into_values().map(|client| client.0).chain(connections.refused) {
        // A rank that does not get it is named by the barrier that follows.
        let _ = stream
            .set_nonblocking(false)
            .and(stream.set_write_timeout(Some(WRITE_TIMEOUT)))
            .and_then(|()| stream.write_all(&reply));
    }
    outcome
}

fn listen_and_publish(attempt: &mut Attempt) -> Result<TcpListener> {
    let (host, port) = attempt.master().map(|(host, port)| (host.to_owned(), port))?;
    if !attempt.config.master_is_store {
        return listen(&host, port);
    }
    let listener = listen(&host, 0)?;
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
fn listen(host: &str, port: u16) -> Result<TcpListener> {
    let listener = match host.parse::<IpAddr>() {
        Ok(ip) if ip.is_loopback() => TcpListener::bind((ip, port)),
        Ok(IpAddr::V4(_)) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)),
        _ if host == "localhost" => TcpListener::bind((host, port)),
        _ => TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
            .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))),
    };
    let listener = listener.and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener.map_err(|error| {
        failure(format!("rank 0 cannot listen on TCP port {port}: {error}; choose another MASTER_PORT"))
    })
}

fn await_ranks(attempt: &mut Attempt, connections: &mut Connections) -> Result<()> {
    if attempt.size == 1 {
        return Ok(());
    }
    let listener = listen_and_publish(attempt)?;
    loop {
        connections.accept(&listener)?;
        for (stream, hello) in connections.take_hellos(&attempt.config.job) {
            if let Err(error) = check(attempt, &hello, connections) {
                connections.refused.push(stream);
                return Err(error);
            }
            connections.clients.insert(hello.rank, (stream, hello));
        }
        if connections.clients.len() + 1 == attempt.size as usize {
            connections.clients.retain(|_, client| is_open(&client.0));
            connections.redirect();
        }
        if connections.clients.len() + 1 == attempt.size as usize {
            return Ok(());
        }
        let size = attempt.size;
        attempt.keep_waiting(|| connections.missing(size))?;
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
    } else if rank == 0 || connections.clients.get(&rank).is_some_and(|client| is_open(&client.0)) {
        Err(failure(format!(
            "two processes claim to be rank {rank}: give each its own RANK, and each job its own MASTER_PORT"
        )))
    } else {
        Ok(())
    }
}

fn make_roster(attempt: &Attempt, connections: &Connections) -> Result<(LocalRank, Roster)> {
    let us = attempt.open(connections.best_local_address().map(|local| local.ip()))?;
    let infos: Vec<_> =
        std::iter::once(&us.info).chain(connections.clients.values().map(|client| &client.1.info)).collect();
    let roster = us.make_roster(&infos, true)?;
    Ok((us, roster))
}

/// The address of ours that a client connected to.
fn local_address(stream: &TcpStream) -> Option<SocketAddr> {
    stream.local_addr().ok().map(|it| (it.ip().to_canonical(), it.port()).into())
}

impl Connections {
    fn accept(&mut self, listener: &TcpListener) -> Result<()> {
        for _ in 0..MAX_PENDING / 2 {
            match listener.accept() {
                Ok((stream, _)) if stream.set_nonblocking(true).is_ok() => {
                    self.pending.push_back((stream, Vec::new()))
                }
                Err(error)
                    if Errno::from_io_error(&error) == Some(Errno::MFILE)
                        && self.pending.pop_front().is_none() =>
                {
                    return Err(failure(format!(
                        "rank 0 needs a connection for each rank: {error}; raise `ulimit -n`"
                    )));
                }
                _ => break,
            }
        }
        self.pending.drain(..self.pending.len().saturating_sub(MAX_PENDING));
        Ok(())
    }

    /// Not loopback if any client came another way, and IPv4 if any of those did.
    fn best_local_address(&self) -> Option<SocketAddr> {
        self.clients
            .values()
            .filter_map(|client| local_address(&client.0))
            .min_by_key(|local| (local.ip().is_loopback(), local.is_ipv6()))
    }

    /// Our host's name may mean loopback to the ranks on it, and either IP version to the others.
    fn redirect(&mut self) {
        let (Some(best), kind) =
            (self.best_local_address(), |local: SocketAddr| (local.ip().is_loopback(), local.is_ipv6()))
        else {
            return;
        };
        self.clients.retain(|_, (stream, hello)| {
            let must_move =
                hello.may_move && local_address(stream).is_some_and(|local| kind(local) != kind(best));
            !(must_move && stream.write_all(&frame::encode(&Reply::Redirect(best))).is_ok())
        });
    }

    fn take_hellos(&mut self, job: &Option<String>) -> Vec<(TcpStream, Hello)> {
        let (mut hellos, mut piece) = (Vec::new(), [0; MAX_HELLO_BYTES]);
        for (mut stream, mut bytes) in std::mem::take(&mut self.pending) {
            match stream.read(&mut piece) {
                Ok(len @ 1..) => bytes.extend(&piece[..len]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => continue,
            }
            match frame::parse(&bytes, MAX_HELLO_BYTES) {
                Parsed::Whole(hello @ Hello { .. }) if hello.job == *job => hellos.push((stream, hello)),
                Parsed::Incomplete => self.pending.push_back((stream, bytes)),
                _ => self.strays += 1,
            }
        }
        hellos
    }

    fn missing(&self, size: u32) -> String {
        let missing: Vec<_> = (1..size)
            .filter(|rank| !self.clients.contains_key(rank))
            .map(|rank| format!("rank {rank}"))
            .collect();
        let more =
            if missing.len() > 10 { format!(" and {} more", missing.len() - 10) } else { String::new() };
        format!(
            "{}{more} to join: check that each is running, with this MASTER_ADDR and MASTER_PORT",
            missing[..missing.len().min(10)].join(", ")
        )
    }
}

/// A client says nothing after its hello, so anything to read means that it has gone.
fn is_open(stream: &TcpStream) -> bool {
    stream.peek(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}
