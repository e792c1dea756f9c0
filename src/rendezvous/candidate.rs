//! Forming a group from tickets that the caller exchanges.

use super::frame::{self, Parsed};
use super::roster::{Applicant, Card};
use super::{check_place, failure};
use crate::{Communicator, Config, Result, key, links};
use uet_core::link::Link;

/// A rank-to-be, for a runtime that has its own way to exchange a few bytes among its processes.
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
    us: Applicant,
    config: Config,
}

impl Candidate {
    /// No ticket is longer. One may be padded with zeros, where an exchange needs a fixed size.
    pub const LONGEST_TICKET: usize = 2048;

    /// Opens the sockets, on [`Config::interface`] or else on the first that is neither a container's
    /// bridge nor loopback. The settings of a meeting place are not used.
    pub fn new(config: &Config) -> Result<Self> {
        config.check()?;
        Self::on(links::open(&links::addresses(config, None)?, config)?, config)
    }

    pub(crate) fn on(link: Box<dyn Link>, config: &Config) -> Result<Self> {
        let secret = config.key_file.as_deref().map(key::read).transpose()?;
        Ok(Self { us: Applicant::new(link, secret, config)?, config: config.clone() })
    }

    /// What the other ranks need to know: a few hundred opaque bytes, good for this attempt only.
    pub fn ticket(&self) -> Vec<u8> {
        frame::encode(&self.us.card)
    }

    /// Takes every rank's ticket, in order. It blocks until the others have joined too.
    pub fn join(mut self, rank: u32, tickets: &[impl AsRef<[u8]>]) -> Result<Communicator> {
        let size = tickets.len().try_into().unwrap_or(u32::MAX);
        check_place(rank, size)?;
        let read = |(rank, ticket): (usize, &[u8])| match frame::parse(unpadded(ticket), Self::LONGEST_TICKET)
        {
            Parsed::Whole(card) => Ok(card),
            _ => Err(failure(format!("the ticket of rank {rank} is damaged, or of another version"))),
        };
        let cards = tickets.iter().map(AsRef::as_ref).enumerate().map(read).collect::<Result<Vec<Card>>>()?;
        if cards[rank as usize] != self.us.card {
            return Err(failure(format!(
                "the ticket of rank {rank} is not this one's: it is out of order, or of an earlier attempt"
            )));
        }
        let roster = self.us.draw_up(&cards.iter().collect::<Vec<_>>(), rank == 0)?;
        self.config.rank = Some(rank);
        Communicator::form(self.us.accept(roster, rank, size)?, &self.config, self.config.startup_timeout)
    }
}

fn unpadded(ticket: &[u8]) -> &[u8] {
    &ticket[..ticket.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

impl std::fmt::Debug for Candidate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Candidate").field("address", &self.us.link.address()).finish_non_exhaustive()
    }
}
