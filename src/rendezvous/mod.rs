//! Forming a group: each rank tells rank 0 its address over TCP, and gets everybody's back. The
//! connections then close; whether a rank is alive is for UET alone to say.

mod candidate;
mod frame;
#[cfg(fuzzing)]
pub mod fuzzing;
mod guest;
mod host;
mod roster;
mod store;

pub use candidate::Candidate;

use crate::engine::Terms;
use crate::{Config, Error, ErrorKind, Result, key, links};
use roster::Applicant;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};
use uet_collective::MAX_RANKS;
use uet_core::link::{Address, Link};

/// How often a rank that is kept waiting says why.
const REMINDER: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(20);

pub(crate) struct Met {
    pub rank: u32,
    pub link: Box<dyn Link>,
    pub addresses: Vec<Address>,
    pub terms: Terms,
    pub domain: Option<uet_tss::Domain>,
}

/// One rank's attempt.
struct Meeting<'a> {
    config: &'a Config,
    rank: u32,
    size: u32,
    secret: Option<uet_tss::Secret>,
    deadline: Instant,
    next_reminder: Instant,
}

fn failure(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Rendezvous, message)
}

fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| {
        Error::invalid(format!(
            "{name} is not set: start the ranks with torchrun or srun, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT (with mpirun, -x MASTER_ADDR=HOST)"
        ))
    })
}

fn check_place(rank: u32, size: u32) -> Result<()> {
    if rank < size && size <= MAX_RANKS {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "RANK={rank} and WORLD_SIZE={size}: ranks run from 0 to WORLD_SIZE - 1, at most {MAX_RANKS} of them"
    )))
}

pub(crate) fn meet(config: &Config) -> Result<Met> {
    let (rank, size) = (required(config.rank, "RANK")?, required(config.world_size, "WORLD_SIZE")?);
    check_place(rank, size)?;
    let secret = config.key_file.as_deref().map(key::read).transpose()?;
    links::prepare(config)?;
    let now = Instant::now();
    let mut meeting = Meeting {
        config,
        rank,
        size,
        secret,
        deadline: now + config.startup_timeout,
        next_reminder: now + REMINDER,
    };
    let (applicant, roster) = if rank == 0 { meeting.host() } else { meeting.visit() }?;
    applicant.accept(roster, rank, size)
}

impl Meeting<'_> {
    fn master(&self) -> Result<(&str, u16)> {
        let text = required(self.config.master_addr.as_deref(), "MASTER_ADDR")?;
        let with_port = text.rsplit_once(':').filter(|(host, _)| host.ends_with(']') || !host.contains(':'));
        let (host, port) = match with_port.and_then(|(host, port)| Some((host, port.parse().ok()?))) {
            Some(both) => both,
            None => (text, required(self.config.master_port, "MASTER_PORT")?),
        };
        Ok((host.trim_start_matches('[').trim_end_matches(']'), port))
    }

    fn connect_to_master(&self) -> Result<TcpStream> {
        let (host, port) = self.master()?;
        self.connect(
            (host, port)
                .to_socket_addrs()
                .map_err(|error| failure(format!("cannot resolve MASTER_ADDR={host}: {error}")))?,
        )
    }

    fn connect(&self, addresses: impl IntoIterator<Item = SocketAddr>) -> Result<TcpStream> {
        let (mut problem, timeout) =
            (failure("the name has no address"), CONNECT_TIMEOUT.min(self.config.startup_timeout));
        for address in addresses {
            match TcpStream::connect_timeout(&address, timeout) {
                // With nobody listening, the kernel now and then connects a socket to itself.
                Ok(stream) if stream.local_addr().ok() == Some(address) => {}
                Ok(stream) => {
                    return stream.set_read_timeout(Some(timeout)).map(|()| stream).map_err(failure);
                }
                Err(error) => problem = failure(error),
            }
        }
        Err(problem)
    }

    /// Opens the link, by default on `route`: the address by which the others reached us over TCP.
    fn open(&self, route: Option<IpAddr>) -> Result<Applicant> {
        let route = route.map_or(Ipv4Addr::LOCALHOST.into(), |ip| ip.to_canonical());
        let link = links::open(&links::addresses(self.config, Some(route))?, self.config)?;
        Applicant::new(link, self.secret.clone(), self.config)
    }

    /// Fails once the time is up, and until then says now and again what is being waited for.
    fn keep_waiting(&mut self, what: impl FnOnce() -> String) -> Result<()> {
        let now = Instant::now();
        if now >= self.deadline {
            return Err(failure(format!(
                "gave up after {:?} (UET_TIMEOUT) waiting for {}",
                self.config.startup_timeout,
                what()
            )));
        }
        if now >= self.next_reminder {
            self.next_reminder = now + REMINDER;
            tracing::warn!("rank {} is still waiting for {}", self.rank, what());
        }
        Ok(())
    }
}
