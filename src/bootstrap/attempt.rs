//! One rank's attempt to join: its deadline, and what rank 0 and the others both do with TCP.

use super::connect::connect;
use super::local::{LocalRank, check_rank, failure};
use crate::config::Config;
use crate::{key, links};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};
use uet_driver::{Error, Result};

/// How often a rank that is kept waiting says why.
const REMINDER: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const RETRY: Duration = Duration::from_millis(20);

pub(super) struct Attempt<'a> {
    pub config: &'a Config,
    pub rank: u32,
    pub size: u32,
    secret: Option<uet_tss::Secret>,
    deadline: Instant,
    next_reminder: Instant,
}

fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| {
        Error::invalid(format!(
            "{name} is not set: start the ranks with torchrun or srun, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT (with mpirun, -x MASTER_ADDR=HOST)"
        ))
    })
}

impl<'a> Attempt<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        let (rank, size) = (required(config.rank, "RANK")?, required(config.world_size, "WORLD_SIZE")?);
        check_rank(rank, size)?;
        let secret = config.key_file.as_deref().map(key::read).transpose()?;
        links::prepare(config)?;
        let now = Instant::now();
        Ok(Self {
            config,
            rank,
            size,
            secret,
            deadline: now + config.startup_timeout,
            next_reminder: now + REMINDER,
        })
    }

    pub fn master(&self) -> Result<(&str, u16)> {
        let text = required(self.config.master_addr.as_deref(), "MASTER_ADDR")?;
        let with_port = text.rsplit_once(':').filter(|(host, _)| host.ends_with(']') || !host.contains(':'));
        let (host, port) = match with_port.and_then(|(host, port)| Some((host, port.parse().ok()?))) {
            Some(both) => both,
            None => (text, required(self.config.master_port, "MASTER_PORT")?),
        };
        Ok((host.trim_start_matches('[').trim_end_matches(']'), port))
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
            match connect(address, timeout) {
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
    pub fn open(&self, route: Option<IpAddr>) -> Result<LocalRank> {
        let route = route.map_or(Ipv4Addr::LOCALHOST.into(), |ip| ip.to_canonical());
        let link = links::open(&links::addresses(self.config, Some(route))?, self.config)?;
        LocalRank::with_secret(link, self.secret.clone(), self.config)
    }

    /// Fails once the time is up, and until then says now and again what is being waited for.
    pub fn keep_waiting(&mut self, what: impl FnOnce() -> String) -> Result<()> {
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
