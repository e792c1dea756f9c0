//! One rank's attempt to join: its deadline, and what rank 0 and the others both do with TCP.

use super::connect::connect_tcp;
use super::local::{LocalRank, check_rank, failure, read_secret};
use crate::config::{Config, IpVersion};
use crate::{interface, links};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};
use uet_driver::{Error, Result};
use uet_udp::LocalAddress;

/// How often a rank that is kept waiting says why.
const REMINDER: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// No step of an attempt takes longer, unless the process has been stopped.
const MAX_STEP: Duration = Duration::from_secs(7);
/// How long a rank that knows the attempt to be in vain stays, to tell ranks that have yet to start.
pub(super) const FAREWELL: Duration = Duration::from_secs(5);
pub(super) const RETRY: Duration = Duration::from_millis(20);

pub(super) struct Attempt<'a> {
    pub config: &'a Config,
    pub rank: u32,
    pub size: u32,
    /// Or why this rank cannot take part, which the others must hear.
    secret: Result<Option<uet_tss::Secret>>,
    waited: Duration,
    last_step: Instant,
    next_reminder: Duration,
}

fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    let remedy = match name {
        "MASTER_ADDR" | "MASTER_PORT" => {
            "set MASTER_ADDR to rank 0's host and MASTER_PORT to a free port (with Open MPI, -x MASTER_ADDR=HOST; with MPICH, -genv MASTER_ADDR HOST)"
        }
        _ => {
            "start the ranks with torchrun, mpirun or srun, whose number of tasks must equal any WORLD_SIZE, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT"
        }
    };
    value.ok_or_else(|| Error::invalid(format!("{name} is not set: {remedy}")))
}

impl<'a> Attempt<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        let (rank, size) = (required(config.rank, "RANK")?, required(config.world_size, "WORLD_SIZE")?);
        check_rank(rank, size)?;
        let secret = read_secret(config).and_then(|secret| links::prepare(config).map(|()| secret));
        Ok(Self {
            config,
            rank,
            size,
            secret,
            waited: Duration::ZERO,
            last_step: Instant::now(),
            next_reminder: REMINDER,
        })
    }

    /// Why this rank cannot take part, if that is known before it has a route.
    pub fn own_failure(&self) -> Option<Error> {
        self.secret.as_ref().err().cloned()
    }

    pub fn master(&self) -> Result<(&'a str, u16)> {
        let (host, port) = required(self.config.master(), "MASTER_ADDR")?;
        Ok((host, required(port, "MASTER_PORT")?))
    }

    pub fn connect_to_master(&self) -> Result<TcpStream> {
        let (host, port) = self.master()?;
        self.connect(
            (host, port)
                .to_socket_addrs()
                .map_err(|error| failure(format!("cannot resolve MASTER_ADDR={host}: {error}")))?,
        )
    }

    pub fn connect(&self, addresses: impl IntoIterator<Item = SocketAddr>) -> Result<TcpStream> {
        let (mut problem, timeout) =
            (failure("the name has no address"), CONNECT_TIMEOUT.min(self.config.startup_timeout));
        for address in addresses {
            match connect_tcp(address, timeout) {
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

    /// `route` is our end of a TCP connection between ranks. `version` is the one that they have agreed on.
    fn planes(&self, route: Option<SocketAddr>, version: Option<IpVersion>) -> Result<Vec<LocalAddress>> {
        let route = route.map_or(IpAddr::from(Ipv4Addr::LOCALHOST).into(), LocalAddress::from);
        let config = Config { ip_version: self.config.ip_version.or(version), ..self.config.clone() };
        links::addresses(&config, Some(route))
    }

    pub fn open(&self, route: Option<SocketAddr>, version: Option<IpVersion>) -> Result<LocalRank> {
        let secret = self.secret.clone()?;
        LocalRank::open_with_secret(self.planes(route, version)?, secret, self.config)
    }

    /// The versions in which this rank has an address that reaches as far as its best, the best first.
    pub fn ip_versions(&self, route: Option<SocketAddr>) -> Vec<IpVersion> {
        let kind_with = |version| Some(interface::kind(self.planes(route, version).ok()?.first()?.ip()));
        let Some((is_loopback, is_link_local, best)) = kind_with(None) else { return Vec::new() };
        let other = if best == IpVersion::V4 { IpVersion::V6 } else { IpVersion::V4 };
        let has_other = kind_with(Some(other)) == Some((is_loopback, is_link_local, other));
        if has_other { vec![best, other] } else { vec![best] }
    }

    /// Fails once the time is up, and until then says now and again what is being waited for.
    pub fn keep_waiting(&mut self, what: impl FnOnce() -> String) -> Result<()> {
        self.waited += std::mem::replace(&mut self.last_step, Instant::now()).elapsed().min(MAX_STEP);
        if let Some(error) =
            self.own_failure().filter(|_| self.waited >= FAREWELL.min(self.config.startup_timeout))
        {
            return Err(error);
        }
        if self.waited >= self.config.startup_timeout {
            return Err(failure(format!(
                "gave up after {:?} (UET_TIMEOUT) waiting for {}",
                self.config.startup_timeout,
                what()
            )));
        }
        if self.waited >= self.next_reminder {
            self.next_reminder = self.waited + REMINDER;
            tracing::warn!("rank {} is still waiting for {}", self.rank, what());
        }
        Ok(())
    }
}
