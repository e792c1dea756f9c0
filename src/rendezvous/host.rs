//! Rank 0's side: gathering the others, whoever else connects.

use super::frame::{self, Hello, Parsed, Reply};
use super::roster::{Applicant, Roster};
use super::{Meeting, RETRY, failure, store};
use crate::Result;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

const POLL: Duration = Duration::from_millis(2);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_HELLO: usize = 4096;
/// Connections that have not said who they are. A real rank that is pushed out connects again.
const MOST_STRANGERS: usize = 256;

#[derive(Default)]
struct Lobby {
    strangers: VecDeque<(TcpStream, Vec<u8>)>,
    guests: BTreeMap<u32, (TcpStream, Hello)>,
    /// Ranks that cannot be let in, and must be told why.
    turned_away: Vec<TcpStream>,
    /// Connections that were no rank of this job.
    strays: usize,
}

impl Meeting<'_> {
    pub(super) fn host(&mut self) -> Result<(Applicant, Roster)> {
        let mut lobby = Lobby::default();
        let outcome = self.gather(&mut lobby).and_then(|()| self.draw_up(&lobby));
        if let strays @ 1.. = lobby.strays + lobby.strangers.len() {
            tracing::warn!("rank 0 ignored {strays} connections that were no rank of this job");
        }
        let reply = frame::encode(&match &outcome {
            Ok((_, roster)) => Reply::Roster(roster.clone()),
            Err(error) => Reply::Refusal(error.to_string()),
        });
        for mut stream in lobby.guests.into_values().map(|guest| guest.0).chain(lobby.turned_away) {
            // A rank that does not get it is named by the barrier that follows.
            let _ = stream
                .set_nonblocking(false)
                .and(stream.set_write_timeout(Some(WRITE_TIMEOUT)))
                .and_then(|()| stream.write_all(&reply));
        }
        outcome
    }

    fn listen_and_publish(&mut self) -> Result<TcpListener> {
        let (host, port) = self.master().map(|(host, port)| (host.to_owned(), port))?;
        if !self.config.master_is_store {
            return Self::listen(&host, port);
        }
        let listener = Self::listen(&host, 0)?;
        let publish = |mut store: TcpStream| {
            let address = (store.local_addr()?.ip(), listener.local_addr()?.port()).into();
            store::publish(&mut store, address)
        };
        while let Err(error) = self.connect_to_master().and_then(|store| publish(store).map_err(failure)) {
            self.keep_waiting(|| format!("torchrun's store at {host}:{port} ({error})"))?;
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

    fn gather(&mut self, lobby: &mut Lobby) -> Result<()> {
        if self.size == 1 {
            return Ok(());
        }
        let listener = self.listen_and_publish()?;
        loop {
            lobby.accept(&listener)?;
            for (stream, hello) in lobby.take_hellos(&self.config.job) {
                if let Err(error) = self.check(&hello, lobby) {
                    lobby.turned_away.push(stream);
                    return Err(error);
                }
                lobby.guests.insert(hello.rank, (stream, hello));
            }
            if lobby.guests.len() + 1 == self.size as usize {
                lobby.guests.retain(|_, guest| is_open(&guest.0));
                lobby.redirect();
            }
            if lobby.guests.len() + 1 == self.size as usize {
                return Ok(());
            }
            let size = self.size;
            self.keep_waiting(|| lobby.missing(size))?;
            std::thread::sleep(POLL);
        }
    }

    fn check(&self, hello: &Hello, lobby: &Lobby) -> Result<()> {
        let Hello { rank, world_size, .. } = *hello;
        if world_size != self.size || rank >= self.size {
            Err(failure(format!(
                "rank {rank} has WORLD_SIZE={world_size} but rank 0 has {}: give all ranks the same",
                self.size
            )))
        } else if rank == 0 || lobby.guests.get(&rank).is_some_and(|guest| is_open(&guest.0)) {
            Err(failure(format!(
                "two processes claim to be rank {rank}: give each its own RANK, and each job its own MASTER_PORT"
            )))
        } else {
            Ok(())
        }
    }

    fn draw_up(&self, lobby: &Lobby) -> Result<(Applicant, Roster)> {
        let us = self.open(lobby.best_door().map(|door| door.ip()))?;
        let cards: Vec<_> =
            std::iter::once(&us.card).chain(lobby.guests.values().map(|guest| &guest.1.card)).collect();
        let roster = us.draw_up(&cards, true)?;
        Ok((us, roster))
    }
}

/// The address of ours that a guest connected to.
fn door(stream: &TcpStream) -> Option<SocketAddr> {
    stream.local_addr().ok().map(|it| (it.ip().to_canonical(), it.port()).into())
}

impl Lobby {
    fn accept(&mut self, listener: &TcpListener) -> Result<()> {
        const OUT_OF_FILES: i32 = 24;
        for _ in 0..MOST_STRANGERS / 2 {
            match listener.accept() {
                Ok((stream, _)) if stream.set_nonblocking(true).is_ok() => {
                    self.strangers.push_back((stream, Vec::new()))
                }
                Err(error)
                    if error.raw_os_error() == Some(OUT_OF_FILES) && self.strangers.pop_front().is_none() =>
                {
                    return Err(failure(format!(
                        "rank 0 needs a connection for each rank: {error}; raise `ulimit -n`"
                    )));
                }
                _ => break,
            }
        }
        self.strangers.drain(..self.strangers.len().saturating_sub(MOST_STRANGERS));
        Ok(())
    }

    /// Not loopback if any guest came another way, and IPv4 if any of those did.
    fn best_door(&self) -> Option<SocketAddr> {
        self.guests
            .values()
            .filter_map(|guest| door(&guest.0))
            .min_by_key(|door| (door.ip().is_loopback(), door.is_ipv6()))
    }

    /// Our host's name may mean loopback to the ranks on it, and either IP version to the others.
    fn redirect(&mut self) {
        let (Some(best), kind) =
            (self.best_door(), |door: SocketAddr| (door.ip().is_loopback(), door.is_ipv6()))
        else {
            return;
        };
        self.guests.retain(|_, (stream, hello)| {
            let must_move = hello.may_move && door(stream).is_some_and(|door| kind(door) != kind(best));
            !(must_move && stream.write_all(&frame::encode(&Reply::ComeBy(best))).is_ok())
        });
    }

    fn take_hellos(&mut self, job: &Option<String>) -> Vec<(TcpStream, Hello)> {
        let (mut hellos, mut piece) = (Vec::new(), [0; LONGEST_HELLO]);
        for (mut stream, mut bytes) in std::mem::take(&mut self.strangers) {
            match stream.read(&mut piece) {
                Ok(len @ 1..) => bytes.extend(&piece[..len]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => continue,
            }
            match frame::parse(&bytes, LONGEST_HELLO) {
                Parsed::Whole(hello @ Hello { .. }) if hello.job == *job => hellos.push((stream, hello)),
                Parsed::Incomplete => self.strangers.push_back((stream, bytes)),
                _ => self.strays += 1,
            }
        }
        hellos
    }

    fn missing(&self, size: u32) -> String {
        let missing: Vec<_> = (1..size)
            .filter(|rank| !self.guests.contains_key(rank))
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

/// A guest says nothing after its hello, so anything to read means that it has gone.
fn is_open(stream: &TcpStream) -> bool {
    stream.peek(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}
