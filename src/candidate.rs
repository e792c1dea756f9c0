//! Forming a group from tickets that the caller exchanges.

use crate::bootstrap::{LocalRank, MAX_TICKET_BYTES};
use crate::communicator::Communicator;
use crate::config::Config;
use crate::links;
use crate::offload::offload;
use uet_core::link::Link;
use uet_driver::Result;

/// A rank before it has joined, for a runtime that has its own way to exchange a few bytes among its processes.
///
/// ```
/// # let mut config = uet::Config::default();
/// # config.interface = Some("lo".into());
/// # let (rank, all_gather) = (0, |ticket| vec![ticket]);
/// let candidate = uet::Candidate::new(&config)?;
/// let tickets: Vec<Vec<u8>> = all_gather(candidate.ticket());
/// let group = candidate.join(rank, &tickets)?;
/// # Ok::<(), uet::Error>(())
/// ```
pub struct Candidate {
    us: LocalRank,
    config: Config,
}

impl Candidate {
    /// No ticket is longer. One may be padded with zeros, where an exchange needs a fixed size.
    pub const MAX_TICKET_BYTES: usize = MAX_TICKET_BYTES;
    /// The first release's name for [`Candidate::MAX_TICKET_BYTES`].
    pub const LONGEST_TICKET: usize = MAX_TICKET_BYTES;

    /// Opens the sockets, on [`Config::interface`] or else on the first that is neither a container's
    /// bridge nor loopback. The settings of a meeting place are not used.
    pub fn new(config: &Config) -> Result<Self> {
        config.check()?;
        let link = links::open(&links::addresses(config, None)?, config)?;
        Ok(Self { us: LocalRank::new(link, config)?, config: config.clone() })
    }

    /// The same on a link of the caller's own, which serves one engine. Impairment and capture still apply.
    pub fn with_link(link: impl Link + 'static, config: &Config) -> Result<Self> {
        config.check()?;
        let config = Config { engines: 1, ..config.clone() };
        Ok(Self { us: LocalRank::new(links::wrap(Box::new(link), &config)?, &config)?, config })
    }

    /// What the other ranks need to know: a few hundred opaque bytes, good for this attempt only.
    pub fn ticket(&self) -> Vec<u8> {
        self.us.ticket()
    }

    /// Takes every rank's ticket, in order. It blocks until the others have joined too.
    pub fn join(mut self, rank: u32, tickets: &[impl AsRef<[u8]>]) -> Result<Communicator> {
        self.config.rank = Some(rank);
        Communicator::form(self.us.join(rank, tickets)?, &self.config, self.config.startup_timeout)
    }

    /// Starts [`Candidate::join`], without blocking the caller's thread.
    pub fn join_async(
        self,
        rank: u32,
        tickets: Vec<Vec<u8>>,
    ) -> impl Future<Output = Result<Communicator>> + Send + use<> {
        offload(move || self.join(rank, &tickets))
    }
}

impl std::fmt::Debug for Candidate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Candidate").field("address", &self.us.link.address()).finish_non_exhaustive()
    }
}
