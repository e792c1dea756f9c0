//! Two hosts on a network: the one under test, and a strict peer.

use super::{Outcome, Peer, Product, Ticket, Variant, Work, check, trace};
use crate::{Network, Node, Rng, SECOND, address};
use uet_core::link::Address;
use uet_core::{Config, Nanos};

/// The source ports of a driver.
const SOURCE_PORTS: u16 = 32;
/// How much of the log a failure shows.
const TRACED_PACKETS: usize = 24;
/// How long an operation may take before the test is called stuck.
pub(super) const MAX_WAIT: Nanos = 30 * SECOND;

/// Either implementation.
#[allow(missing_docs, reason = "each names its implementation")]
pub enum Station {
    Product(Box<Product>),
    Strict(Box<Peer>),
}

impl Node for Station {
    fn progress(&mut self, now: Nanos) -> bool {
        match self {
            Self::Product(product) => {
                let has_worked = product.host.progress(now);
                product.collect();
                has_worked
            }
            Self::Strict(peer) => peer.progress(now),
        }
    }

    fn next_deadline(&mut self, now: Nanos) -> Option<Nanos> {
        match self {
            Self::Product(product) => product.host.next_deadline(now),
            Self::Strict(peer) => peer.next_deadline(now),
        }
    }
}

/// Hosts [`Pair::TESTED`] and [`Pair::STRICT`], each with a region of random bytes that the other may use.
pub struct Pair {
    /// Their network, which keeps a log.
    pub net: Network<Station>,
    /// What the strict peer plays.
    pub variant: Variant,
    seed: u64,
    last_ticket: Ticket,
}

impl Pair {
    /// The host under test.
    pub const TESTED: usize = 0;
    /// The strict peer.
    pub const STRICT: usize = 1;
    /// The length of each region.
    pub const REGION: usize = 1 << 20;

    /// A driver and a strict peer.
    pub fn new(variant: Variant, seed: u64) -> Self {
        Self::with_settings(variant, seed, |_| {})
    }

    /// The same, with a change to the driver's settings.
    pub fn with_settings(variant: Variant, seed: u64, adjust: impl FnOnce(&mut Config)) -> Self {
        let mut pair = Self::empty(variant, seed);
        pair.net.add(address(Self::TESTED, SOURCE_PORTS), |link| {
            let adjust = |config: &mut Config| {
                config.seed = seed;
                adjust(config);
            };
            let region = Rng::new(seed).bytes(Self::REGION);
            Station::Product(Box::new(Product::new(link, ip(Self::STRICT), &variant, region, adjust)))
        });
        pair.add_strict_peer();
        pair
    }

    /// Two strict peers, to test the peer itself.
    pub fn mirrored(variant: Variant, seed: u64) -> Self {
        let mut pair = Self::empty(variant, seed);
        pair.add_strict_peer();
        pair.add_strict_peer();
        pair
    }

    /// The strict peer.
    pub fn peer(&mut self) -> &mut Peer {
        match &mut self.net[Self::STRICT] {
            Station::Strict(peer) => peer,
            Station::Product(_) => unreachable!("the second host is always strict"),
        }
    }

    /// The driver's host. It panics if the pair is mirrored.
    pub fn product(&mut self) -> &mut Product {
        match &mut self.net[Self::TESTED] {
            Station::Product(product) => product,
            Station::Strict(_) => panic!("a mirrored pair has no driver"),
        }
    }

    /// Starts an operation of `host`.
    pub fn post(&mut self, host: usize, work: Work) -> Ticket {
        self.last_ticket += 1;
        let now = self.net.now;
        match &mut self.net[host] {
            Station::Product(product) => product.post(now, self.last_ticket, work),
            Station::Strict(peer) => peer.post(self.last_ticket, work),
        }
        self.last_ticket
    }

    /// How an operation of `host` has ended, if it has.
    pub fn outcome(&self, host: usize, ticket: Ticket) -> Option<&Outcome> {
        match &self.net[host] {
            Station::Product(product) => product.outcome(ticket),
            Station::Strict(peer) => peer.outcome(ticket),
        }
    }

    /// Runs until an operation of `host` ends.
    #[track_caller]
    pub fn wait(&mut self, host: usize, ticket: Ticket) -> Outcome {
        let limit = self.net.now + MAX_WAIT;
        loop {
            if let Some(outcome) = self.outcome(host, ticket) {
                return outcome.clone();
            }
            self.require(self.net.now < limit, format_args!("operation {ticket} of host {host} hangs"));
            self.net.step(limit);
        }
    }

    /// Runs until an operation of `host` ends well.
    #[track_caller]
    pub fn finish(&mut self, host: usize, ticket: Ticket) -> Outcome {
        let outcome = self.wait(host, ticket);
        self.require(outcome.failure.is_none(), format_args!("host {host} has {:?}", outcome.failure));
        outcome
    }

    /// The key of a host's region.
    pub fn key(&self, host: usize) -> u64 {
        match &self.net[host] {
            Station::Product(product) => product.key,
            Station::Strict(peer) => peer.key(),
        }
    }

    /// Some bytes of a host's region.
    pub fn read(&self, host: usize, offset: usize, len: usize) -> Vec<u8> {
        match &self.net[host] {
            Station::Product(product) => product.read(offset, len),
            Station::Strict(peer) => peer.region()[offset..][..len].to_vec(),
        }
    }

    /// Panics if the host under test has sent a packet that breaks a rule.
    #[track_caller]
    pub fn assert_no_violations(&self) {
        let mut violations = check(&self.net.log, Self::TESTED, &self.variant);
        let (Some(first), count) = (violations.first().map(|it| it.position), violations.len()) else {
            return;
        };
        let mut seen = Vec::new();
        violations.retain(|violation| {
            seen.push(violation.rule);
            !seen[..seen.len() - 1].contains(&violation.rule)
        });
        self.fail(first + 1, format_args!("{count} violations; the first of each rule: {violations:#?}"));
    }

    /// An assertion whose message names the variant and the seed, and shows the latest packets.
    #[track_caller]
    pub fn require(&self, holds: bool, otherwise: std::fmt::Arguments) {
        if !holds {
            self.fail(self.net.log.len(), otherwise);
        }
    }

    #[track_caller]
    fn fail(&self, packets: usize, why: std::fmt::Arguments) -> ! {
        let latest = trace(&self.net.log[packets.saturating_sub(TRACED_PACKETS)..packets]);
        panic!("variant {:?}, seed {}: {why}\n{latest}", self.variant.name, self.seed);
    }

    fn empty(variant: Variant, seed: u64) -> Self {
        let mut net = Network::empty(seed);
        net.is_logging = true;
        Self { net, variant, seed, last_ticket: 0 }
    }

    fn add_strict_peer(&mut self) {
        let host = self.net.host_count();
        let seed = !(self.seed << 1 | host as u64);
        self.net.add(Address::foreign(ip(host)), |link| {
            let region = Rng::new(seed).bytes(Self::REGION);
            Station::Strict(Box::new(Peer::new(link, ip(1 - host), self.variant, region, seed)))
        });
    }
}

fn ip(host: usize) -> std::net::IpAddr {
    address(host, 0).listening().ip()
}
