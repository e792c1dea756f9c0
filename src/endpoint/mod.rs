//! Messages between endpoints that exchange addresses themselves.

mod region;
mod remote;

pub use region::Region;

use crate::engine::{Engine, Operation, Terms};
use crate::lending::{Owned, read_blocking, write_blocking};
use crate::pending::completed;
use crate::runtime::Runtime;
use crate::{
    Address, Config, Counters, Envelope, Matching, PeerId, Pending, PendingRecv, Result, Status, Target, key,
    links,
};
use std::net::IpAddr;
use uet_core::{Message, RegionId, Span};
use uet_tss::{Domain, Identity};

/// Sends and receives messages of under 4 GiB, and reads and writes its peers' memory. Any thread may use it.
/// Dropping it waits, usually for a round trip, until its peers need nothing more from it.
///
/// ```
/// use uet::{Access, AtomicOp, Config, Endpoint, Matching, Target};
///
/// let localhost = [127, 0, 0, 1].into();
/// let (a, b) = (Endpoint::bind(localhost, &Config::default())?, Endpoint::bind(localhost, &Config::default())?);
/// let (to_b, from_a) = (a.add_peer(b.address())?, b.add_peer(a.address())?);
///
/// a.send(to_b, Some(7), b"hello")?;
/// let mut buffer = [0; 16];
/// let message = b.recv(Matching::tag(7).from(from_a), &mut buffer)?;
/// assert_eq!(&buffer[..message.len as usize], b"hello");
///
/// let region = b.register(vec![0; 64], Access::new().read().write())?;
/// let counter = Target::new(to_b).at(region.key(), 8);
/// a.write(counter, &40u64.to_le_bytes())?;
/// assert_eq!(a.fetch(counter, AtomicOp::Sum, 2u64)?, 40);
/// assert_eq!(region.into_bytes()?[8], 42);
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
        // With no meeting there is no fresh key, so each endpoint's own is set apart by a random identity.
        let member = |path| -> Result<_> {
            Ok(Domain::new(key::read(path)?.domain_key(b"endpoints"), Identity::from_random(key::random()?)))
        };
        let (domain, link) = (config.key_file.as_deref().map(member).transpose()?, links::open(ips, config)?);
        let (address, terms) = (link.address(), Terms::assumed(&*link, config));
        Ok(Self { runtime: Runtime::start(Engine::new(link, terms, domain, config)?)?, address })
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
    pub fn send(&self, to: impl Into<Target>, tag: Option<u64>, data: &[u8]) -> Result<()> {
        read_blocking(&self.runtime.shared, data, sending(to.into(), tag)).map(drop)
    }

    /// Receives one message into the start of `buffer`.
    pub fn recv(&self, matching: Matching, buffer: &mut [u8]) -> Result<Envelope> {
        Ok(completed(write_blocking(&self.runtime.shared, None, buffer, Operation::Recv(matching))?).envelope)
    }

    /// Starts [`Endpoint::send`].
    pub fn send_async(&self, to: impl Into<Target>, tag: Option<u64>, data: Vec<u8>) -> Pending<u8> {
        Pending(Owned::start(&self.runtime.shared, None, data, Ok(sending(to.into(), tag))))
    }

    /// Starts [`Endpoint::recv`].
    pub fn recv_async(&self, matching: Matching, buffer: Vec<u8>) -> PendingRecv<u8> {
        PendingRecv(Owned::start(&self.runtime.shared, None, buffer, Ok(Operation::Recv(matching))))
    }

    /// The message that a receive would take now, if one has arrived or begun to.
    pub fn peek(&self, matching: Matching) -> Result<Option<Envelope>> {
        self.runtime.change(|engine| engine.peek(matching))
    }

    /// The same, and sets it aside: only a receive with the matching that is returned takes it, and one must.
    pub fn claim(&self, matching: Matching) -> Result<Option<(Envelope, Matching)>> {
        self.runtime.change(|engine| engine.claim(matching))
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

/// The engine puts the task's buffer in the span's place.
fn operation(make: impl FnOnce(Span) -> Message) -> Operation {
    Operation::Send(make(Span::new(RegionId(0), 0)))
}

fn sending(to: Target, tag: Option<u64>) -> Operation {
    operation(|span| tag.into_iter().fold(Message::new(to, span), Message::tag))
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Endpoint").field("address", &self.address).finish_non_exhaustive()
    }
}
