//! Messages between endpoints that exchange addresses themselves.

use crate::engine::{Engine, Operation, Terms};
use crate::lending::{Owned, read_blocking, write_blocking};
use crate::pending::envelope;
use crate::runtime::Runtime;
use crate::{
    Address, Config, Counters, Envelope, Matching, PeerId, Pending, PendingRecv, Result, Status, links,
};
use std::net::IpAddr;

/// Sends and receives messages of under 4 GiB, reliably and over many paths. Any thread may use it.
/// Dropping it waits, usually for a round trip, until its peers need nothing more from it.
///
/// ```
/// use uet::{Config, Endpoint, Matching};
///
/// let localhost = [127, 0, 0, 1].into();
/// let (a, b) = (Endpoint::bind(localhost, &Config::default())?, Endpoint::bind(localhost, &Config::default())?);
/// let (to_b, from_a) = (a.add_peer(b.address())?, b.add_peer(a.address())?);
///
/// a.send(to_b, Some(7), b"hello")?;
/// let mut buffer = [0; 16];
/// let message = b.recv(Matching::tag(7).from(from_a), &mut buffer)?;
/// assert_eq!(&buffer[..message.len as usize], b"hello");
/// # Ok::<(), uet::Error>(())
/// ```
pub struct Endpoint {
    runtime: Runtime,
    address: Address,
}

impl Endpoint {
    /// Opens an endpoint on one of this host's addresses.
    pub fn bind(ip: IpAddr, config: &Config) -> Result<Self> {
        Self::bind_planes(&[ip], config)
    }

    /// Opens one that sprays over up to eight planes, given this host's address on each. Its peers must
    /// be on the same planes, in the same order.
    pub fn bind_planes(ips: &[IpAddr], config: &Config) -> Result<Self> {
        config.check()?;
        let link = links::open(ips, config)?;
        let (address, terms) = (link.address(), Terms::assumed(&*link));
        Ok(Self { runtime: Runtime::start(Engine::new(link, terms, config)?)?, address })
    }

    /// What peers need to reach this endpoint.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Makes a peer known. Both ends must do so: datagrams from unknown addresses are dropped.
    pub fn add_peer(&self, address: Address) -> Result<PeerId> {
        self.runtime.inspect(|engine| engine.add_peer(address))?
    }

    /// Sends a message, with or without a tag. It returns once the peer has all of it, which for a
    /// large message means once the peer has posted its receive.
    pub fn send(&self, to: PeerId, tag: Option<u64>, data: &[u8]) -> Result<()> {
        read_blocking(&self.runtime.shared, data, Operation::Send(to, tag)).map(drop)
    }

    /// Receives one message into the start of `buffer`.
    pub fn recv(&self, matching: Matching, buffer: &mut [u8]) -> Result<Envelope> {
        Ok(envelope(write_blocking(&self.runtime.shared, None, buffer, Operation::Recv(matching))?).0)
    }

    /// Starts [`Endpoint::send`].
    pub fn send_async(&self, to: PeerId, tag: Option<u64>, data: Vec<u8>) -> Pending<u8> {
        Pending(Owned::start(&self.runtime.shared, None, data, Ok(Operation::Send(to, tag))))
    }

    /// Starts [`Endpoint::recv`].
    pub fn recv_async(&self, matching: Matching, buffer: Vec<u8>) -> PendingRecv<u8> {
        PendingRecv(Owned::start(&self.runtime.shared, None, buffer, Ok(Operation::Recv(matching))))
    }

    /// Running totals of packets and repairs.
    pub fn counters(&self) -> Counters {
        self.runtime.inspect(|engine| engine.counters()).unwrap_or_default()
    }

    /// Counters for each peer and path, and whom each operation is waiting for.
    pub fn status(&self) -> Result<Status> {
        self.runtime.inspect(Engine::status)
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Endpoint").field("address", &self.address).finish_non_exhaustive()
    }
}
