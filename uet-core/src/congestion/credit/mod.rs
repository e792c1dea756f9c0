//! The sender's side of receiver credit. All counts are cumulative nominal bytes on one PDC.

mod paced;
mod standing;

use crate::profile::Sizes;
use crate::{Config, Nanos, Trim};
use paced::PacedCredit;
use standing::StandingCredit;

/// What a sender would like credit for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Need {
    pub unsent: u64,
    pub to_resend: u64,
    /// What congestion control lets it send in a round trip.
    pub window: u64,
}

pub(crate) enum Credit {
    Standing(StandingCredit),
    Paced(PacedCredit),
}

impl Credit {
    pub fn new(config: &Config, sizes: Sizes) -> Self {
        match &config.fabric {
            Some(fabric) => Self::Paced(PacedCredit::new(config, fabric, sizes)),
            None => Self::Standing(StandingCredit::new(config.standing_credit, config.max_window)),
        }
    }

    /// The same counts under new settings.
    pub fn reconfigured(mut self, config: &Config, sizes: Sizes) -> Self {
        let mut credit = Self::new(config, sizes);
        let ((spent, granted), old) = (credit.counts(), self.counts());
        (*spent, *granted) = (*old.0, *old.1);
        credit
    }

    fn counts(&mut self) -> (&mut u64, &mut u64) {
        match self {
            Self::Standing(it) => (&mut it.spent, &mut it.granted),
            Self::Paced(it) => (&mut it.spent, &mut it.granted),
        }
    }

    pub fn allows(&self, resend: bool) -> bool {
        match self {
            Self::Standing(it) => resend || it.allows(),
            Self::Paced(it) => it.allows(),
        }
    }

    /// The bytes sent on standing credit, which must fit the receiver's buffer.
    pub fn unscheduled(&self) -> u64 {
        match self {
            Self::Standing(it) => it.unscheduled(),
            Self::Paced(_) => 0,
        }
    }

    /// Whether a new packet may go while all PDCs to the peer have this many of those in flight.
    pub fn allows_beside(&self, unscheduled: u64) -> bool {
        match self {
            Self::Standing(it) => it.allows_beside(unscheduled),
            Self::Paced(_) => true,
        }
    }

    pub fn spend(&mut self, now: Nanos, charge: u64, resend: bool) {
        match self {
            Self::Standing(_) if resend => {}
            Self::Standing(it) => it.spend(now, charge),
            Self::Paced(it) => it.spend(charge),
        }
    }

    /// The value of `credit_target` for a packet that leaves now.
    pub fn announce(&mut self, need: Need) -> u32 {
        match self {
            Self::Standing(it) => it.target(need.unsent),
            Self::Paced(it) => it.announce(need),
        }
    }

    /// Returns whether the grant is news.
    pub fn on_grant(&mut self, now: Nanos, units: u32) -> bool {
        match self {
            Self::Standing(it) => it.on_grant(units),
            Self::Paced(it) => it.on_grant(now, units),
        }
    }

    pub fn set_in_transit(&mut self, bytes: u64) {
        if let Self::Standing(it) = self {
            it.in_transit = bytes;
        }
    }

    fn paced(&mut self) -> Option<&mut PacedCredit> {
        if let Self::Paced(it) = self { Some(it) } else { None }
    }

    /// A packet was lost, or trimmed at this place.
    pub fn on_loss(&mut self, now: Nanos, charge: u64, trim: Option<Trim>) {
        if let Self::Paced(it) = self {
            it.on_loss(now, charge, trim);
        }
    }

    /// A message is about to be queued, behind `unsent` bytes.
    pub fn on_resume(&mut self, now: Nanos, in_flight: u64, unsent: u64) {
        match self {
            Self::Standing(it) if unsent == 0 => it.on_resume(now),
            Self::Standing(_) => {}
            Self::Paced(it) => it.on_resume(now, in_flight, unsent),
        }
    }

    pub fn is_paced(&self) -> bool {
        matches!(self, Self::Paced(_))
    }

    /// Whether a sender that has run dry must ask now, since the receiver may not know that it wants more.
    pub fn take_request(&mut self) -> bool {
        self.paced().is_some_and(PacedCredit::take_request)
    }

    /// How long a grant may take before it is worth asking again.
    pub fn probe_timeout(&self) -> Nanos {
        if let Self::Paced(it) = self { it.probe_timeout() } else { 0 }
    }
}
