//! Rank 0's side: gathering the others, whoever else connects.

use super::frame::{self, Hello, Parsed, Reply, Roster};
use super::{Meeting, failure};
use crate::Result;
use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::time::Duration;
use uet_core::link::{Address, Link};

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
}

impl Meeting<'_> {
    pub(super) fn host(&mut self) -> Result<(Box<dyn Link>, Roster)> {
        let mut lobby = Lobby::default();
        let outcome = self.gather(&mut lobby).and_then(|()| self.draw_up(&lobby));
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

    /// On every address, since a host's name may mean another one to the other hosts. A loopback
    /// address that was asked for outright is kept.
    fn listen(&self) -> Result<TcpListener> {
        let (host, port) = self.master()?;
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
        let listener = self.listen()?;
        loop {
            lobby.accept(&listener)?;
            for (stream, hello) in lobby.take_hellos() {
                if let Err(error) = self.check(&hello, lobby) {
                    lobby.turned_away.push(stream);
                    return Err(error);
                }
                lobby.guests.insert(hello.rank, (stream, hello));
            }
            if lobby.guests.len() + 1 == self.size as usize {
                lobby.guests.retain(|_, guest| is_open(&guest.0));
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

    fn draw_up(&self, lobby: &Lobby) -> Result<(Box<dyn Link>, Roster)> {
        let routes =
            lobby.guests.values().filter_map(|guest| Some(guest.0.local_addr().ok()?.ip().to_canonical()));
        let (link, ours) = self.open(routes.min_by_key(IpAddr::is_loopback))?;
        let hellos = || std::iter::once(&ours).chain(lobby.guests.values().map(|guest| &guest.1));
        let our_ip = link.address().listening().ip();
        for Hello { rank, address, congestion, .. } in hellos() {
            let ip = Address::from_bytes(address)
                .ok_or_else(|| failure(format!("rank {rank} sent no valid address")))?
                .listening()
                .ip();
            if (ip.is_loopback(), ip.is_ipv4()) != (our_ip.is_loopback(), our_ip.is_ipv4()) {
                return Err(failure(format!(
                    "rank {rank} is on {ip} and rank 0 on {our_ip}, which cannot talk: give MASTER_ADDR as an address, or set UET_IFNAME"
                )));
            }
            if *congestion != ours.congestion {
                return Err(failure(format!(
                    "rank {rank} has UET_CC={congestion} but rank 0 has {}: give all ranks the same",
                    ours.congestion
                )));
            }
        }
        let roster = Roster {
            job_id: RandomState::new().hash_one(link.address()) as u32 >> 8,
            addresses: hellos().map(|hello| hello.address.clone()).collect(),
            max_datagram: hellos().map(|hello| hello.max_datagram).fold(usize::MAX, usize::min),
            capacity: hellos().map(|hello| hello.capacity).fold(usize::MAX, usize::min),
        };
        if hellos().any(|hello| hello.max_datagram != roster.max_datagram) {
            tracing::warn!(
                "the ranks' MTUs differ: all will send at most {} bytes of UDP payload",
                roster.max_datagram
            );
        }
        Ok((link, roster))
    }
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

    fn take_hellos(&mut self) -> Vec<(TcpStream, Hello)> {
        let (mut hellos, mut piece) = (Vec::new(), [0; LONGEST_HELLO]);
        for (mut stream, mut bytes) in std::mem::take(&mut self.strangers) {
            match stream.read(&mut piece) {
                Ok(len @ 1..) => bytes.extend(&piece[..len]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => continue,
            }
            match frame::parse(&bytes, LONGEST_HELLO) {
                Parsed::Whole(hello) => hellos.push((stream, hello)),
                Parsed::Incomplete => self.strangers.push_back((stream, bytes)),
                Parsed::Garbage => tracing::debug!(from = ?stream.peer_addr(), "dropped a stray connection"),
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
