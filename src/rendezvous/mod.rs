//! Forming a group: each rank tells rank 0 its address over TCP, and gets everybody's back. The
//! connections then close; whether a rank is alive is for UET alone to say.

mod frame;
mod guest;
mod host;

use crate::engine::Terms;
use crate::{Config, Error, ErrorKind, Result, interface, links};
use frame::Hello;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};
use uet_collective::MAX_RANKS;
use uet_core::link::{Address, Link};

/// How often a rank that is kept waiting says why.
const REMINDER: Duration = Duration::from_secs(10);

pub(crate) struct Met {
    pub rank: u32,
    pub link: Box<dyn Link>,
    pub addresses: Vec<Address>,
    pub terms: Terms,
}

/// One rank's attempt.
struct Meeting<'a> {
    config: &'a Config,
    rank: u32,
    size: u32,
    deadline: Instant,
    next_reminder: Instant,
}

fn failure(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Rendezvous, message)
}

fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| {
        Error::invalid(format!(
            "{name} is not set: a group needs RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT"
        ))
    })
}

pub(crate) fn meet(config: &Config) -> Result<Met> {
    let (rank, size) = (required(config.rank, "RANK")?, required(config.world_size, "WORLD_SIZE")?);
    if rank >= size || size > MAX_RANKS {
        return Err(Error::invalid(format!(
            "RANK={rank} and WORLD_SIZE={size}: ranks run from 0 to WORLD_SIZE - 1, at most {MAX_RANKS} of them"
        )));
    }
    let now = Instant::now();
    let mut meeting =
        Meeting { config, rank, size, deadline: now + config.startup_timeout, next_reminder: now + REMINDER };
    let (link, roster) = if rank == 0 { meeting.host() } else { meeting.visit() }?;
    let addresses: Option<Vec<_>> = roster.addresses.iter().map(|bytes| Address::from_bytes(bytes)).collect();
    let addresses =
        addresses.filter(|all| all.len() == size as usize && all[rank as usize] == link.address());
    let addresses = addresses.ok_or_else(|| {
        failure("rank 0 sent a list of addresses that is not this group's: check MASTER_PORT")
    })?;
    let terms = Terms::agreed(
        roster.job_id,
        size as usize,
        roster.max_datagram.min(link.max_datagram()),
        roster.capacity,
    );
    Ok(Met { rank, link, addresses, terms })
}

impl Meeting<'_> {
    fn master(&self) -> Result<(&str, u16)> {
        let host = required(self.config.master_addr.as_deref(), "MASTER_ADDR")?;
        Ok((
            host.trim_start_matches('[').trim_end_matches(']'),
            required(self.config.master_port, "MASTER_PORT")?,
        ))
    }

    fn resolve(&self) -> Result<Vec<SocketAddr>> {
        let (host, port) = self.master()?;
        let addresses = (host, port)
            .to_socket_addrs()
            .map_err(|error| failure(format!("cannot resolve MASTER_ADDR={host}: {error}")))?;
        Ok(addresses.collect())
    }

    /// Opens the link, by default on `route`: the address by which the others reached us over TCP.
    fn open(&self, route: Option<IpAddr>) -> Result<(Box<dyn Link>, Hello)> {
        let route = route.map_or(Ipv4Addr::LOCALHOST.into(), |ip| ip.to_canonical());
        let ip = self
            .config
            .interface
            .as_deref()
            .map_or(Ok(route), |pattern| interface::choose(pattern, route))?;
        let link = links::open(ip, self.config)?;
        let hello = Hello {
            rank: self.rank,
            world_size: self.size,
            address: link.address().to_bytes(),
            max_datagram: link.max_datagram(),
            capacity: link.capacity(),
            congestion: format!("{:?}", self.config.congestion).to_lowercase(),
        };
        Ok((link, hello))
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
