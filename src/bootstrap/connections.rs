//! Rank 0's TCP connections, from ranks and from whoever else connects.

use super::frame::{self, Parsed};
use super::local::failure;
use super::messages::{Hello, Reply};
use crate::interface;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;
use uet_driver::{Error, Result};

const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HELLO_BYTES: usize = 4096;
/// Connections beyond one for each missing rank that have not said who they are. A real rank that is pushed out
/// connects again.
const SPARE_PENDING: usize = 256;

pub(super) struct Connections {
    size: u32,
    job: Option<String>,
    pending: VecDeque<(TcpStream, Vec<u8>)>,
    clients: BTreeMap<u32, (TcpStream, Hello)>,
    /// Ranks that cannot be let in, and must be told why.
    refused: Vec<TcpStream>,
    /// Connections that were no rank of this job.
    strays: usize,
}

impl Connections {
    pub fn new(size: u32, job: Option<String>) -> Self {
        // Rank 0 opens its own sockets while it still holds a connection to each rank.
        if getrlimit(Resource::Nofile).current.is_some_and(|files| u64::from(size) > files / 4) {
            raise_file_limit();
        }
        Self { size, job, pending: VecDeque::new(), clients: BTreeMap::new(), refused: Vec::new(), strays: 0 }
    }

    /// Accepts new connections, and returns those that have just said who they are.
    pub fn take_hellos(&mut self, listener: &TcpListener) -> Result<Vec<(TcpStream, Hello)>> {
        self.accept(listener)?;
        let (mut hellos, mut piece) = (Vec::new(), [0; MAX_HELLO_BYTES]);
        for (mut stream, mut bytes) in std::mem::take(&mut self.pending) {
            match stream.read(&mut piece) {
                Ok(len @ 1..) => bytes.extend(&piece[..len]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => continue,
            }
            match frame::parse(&bytes, MAX_HELLO_BYTES) {
                Parsed::Whole(hello @ Hello { .. }) if hello.job == self.job => hellos.push((stream, hello)),
                Parsed::Incomplete => self.pending.push_back((stream, bytes)),
                _ => self.strays += 1,
            }
        }
        Ok(hellos)
    }

    fn accept(&mut self, listener: &TcpListener) -> Result<()> {
        for _ in 0..SPARE_PENDING / 2 {
            match listener.accept() {
                Ok((stream, _)) if stream.set_nonblocking(true).is_ok() => {
                    self.pending.push_back((stream, Vec::new()))
                }
                Err(error)
                    if Errno::from_io_error(&error) == Some(Errno::MFILE)
                        && !raise_file_limit()
                        && self.pending.pop_front().is_none() =>
                {
                    return Err(failure(format!(
                        "rank 0 needs a connection for each rank: {error}; raise `ulimit -n`"
                    )));
                }
                _ => break,
            }
        }
        let limit = SPARE_PENDING + (self.size as usize).saturating_sub(self.clients.len());
        self.pending.drain(..self.pending.len().saturating_sub(limit));
        Ok(())
    }

    pub fn add(&mut self, stream: TcpStream, hello: Hello, is_welcome: bool) {
        if is_welcome {
            self.clients.insert(hello.rank, (stream, hello));
        } else {
            self.refused.push(stream);
        }
    }

    /// In the order of the ranks.
    pub fn hellos(&self) -> impl Iterator<Item = &Hello> {
        self.clients.values().map(|client| &client.1)
    }

    pub fn is_complete(&self) -> bool {
        self.clients.len() + 1 == self.size as usize
    }

    pub fn is_connected(&self, rank: u32) -> bool {
        self.clients.get(&rank).is_some_and(|client| is_open(&client.0))
    }

    pub fn forget_closed(&mut self) {
        self.clients.retain(|_, client| is_open(&client.0));
    }

    pub fn strays(&self) -> usize {
        self.strays + self.pending.len()
    }

    /// Of the addresses at which ranks have reached us, one of the kind that reaches farthest.
    pub fn best_local_address(&self) -> Option<SocketAddr> {
        let addresses = self.clients.values().filter_map(|client| local_address(&client.0));
        addresses.min_by_key(|local| interface::kind(local.ip()))
    }

    /// Our host's name may mean loopback to the ranks on it, and either IP version to the others.
    pub fn redirect(&mut self) {
        let Some(best) = self.best_local_address() else { return };
        let is_other = |local: SocketAddr| interface::kind(local.ip()) != interface::kind(best.ip());
        self.answer(|hello, local| {
            (hello.may_move && local.is_some_and(is_other)).then_some(Reply::Redirect(best))
        });
    }

    /// Sends each rank its reply, if it has one, and closes that connection. `reply` is also given our end's address.
    pub fn answer(&mut self, mut reply: impl FnMut(&Hello, Option<SocketAddr>) -> Option<Reply>) {
        self.clients.retain(|_, (stream, hello)| {
            reply(hello, local_address(stream)).inspect(|reply| send(stream, reply)).is_none()
        });
    }

    pub fn refuse_all(&mut self, error: &Error) {
        let refusal = Reply::Refusal(error.to_string());
        self.answer(|_, _| Some(refusal.clone()));
        for stream in self.refused.drain(..) {
            send(&stream, &refusal);
        }
    }

    pub fn missing(&self) -> String {
        let missing: Vec<_> = (1..self.size)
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

/// A rank that does not get it connects again, or is named by the probes that follow.
fn send(mut stream: &TcpStream, reply: &Reply) {
    let _ = stream
        .set_nonblocking(false)
        .and(stream.set_write_timeout(Some(WRITE_TIMEOUT)))
        .and_then(|()| stream.write_all(&frame::encode(reply)));
}

/// The address of ours that a client connected to.
fn local_address(stream: &TcpStream) -> Option<SocketAddr> {
    let mut address = stream.local_addr().ok()?;
    address.set_ip(address.ip().to_canonical());
    Some(address)
}

/// A client says nothing after its hello, so anything to read means that it has gone.
fn is_open(stream: &TcpStream) -> bool {
    stream.peek(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// The usual soft limit of 1,024 files is too low for a large job. Returns whether it could be raised.
fn raise_file_limit() -> bool {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    current != maximum && setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).is_ok()
}
