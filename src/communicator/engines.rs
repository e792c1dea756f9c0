//! Several engines for one rank. Each is a rank of a whole group of its own; the first does
//! everything, and the others take stripes of large collectives.

use super::Communicator;
use crate::engine::{GroupOperation, Request};
use crate::lending::{Job, Stripe};
use crate::{Address, Candidate, Config, Result, links};
use uet_collective::Descriptor;

/// It is worth waking a thread for, and too long for the algorithms whose pieces span parts.
const NARROWEST_STRIPE: u64 = 512 << 10;

impl Communicator {
    pub(super) fn add_engines(&mut self, first: Address, config: &Config) -> Result<()> {
        for engine in 1..config.engines {
            let mut own = config.clone();
            if config.port > 0 {
                own.port =
                    config.port.saturating_add(engine.saturating_mul(config.entropies.saturating_add(1)));
            }
            own.capture.iter_mut().for_each(|path| path.as_mut_os_string().push(format!(".{engine}")));
            let link =
                links::open(first.planes(), &own).inspect_err(|error| self.abort(&error.to_string()))?;
            own.engines = 1;
            let candidate = Candidate::on(link, &own)?;
            let (mut ticket, mut all) =
                (candidate.ticket(), vec![[0; Candidate::LONGEST_TICKET]; self.size as usize]);
            ticket.resize(Candidate::LONGEST_TICKET, 0);
            self.allgather_into(&ticket, all.as_flattened_mut())?;
            self.helpers.push(candidate.join(self.rank, &all)?);
        }
        Ok(())
    }

    /// Every stripe is known by the whole call, so that ranks that disagree are told so in its terms.
    pub(super) fn stripe(&self, descriptor: Descriptor) -> Job {
        let size = descriptor.dtype.size() as u64;
        let stripes = (descriptor.count * size / NARROWEST_STRIPE).min(1 + self.helpers.len() as u64);
        if stripes < 2 {
            return self.operation(GroupOperation::Call(Request::new(descriptor))).into();
        }
        let stripe = |(index, engine): (u64, &Self)| {
            let count = descriptor.count * (index + 1) / stripes - descriptor.count * index / stripes;
            let operation = GroupOperation::Call(Request { count, ..Request::new(descriptor) });
            Stripe {
                shared: engine.shared().clone(),
                group: engine.id,
                operation,
                width: (count * size) as usize,
            }
        };
        Job::Striped((0..stripes).zip(std::iter::once(self).chain(&self.helpers)).map(stripe).collect())
    }
}
