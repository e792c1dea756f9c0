//! Messages that their target was not ready for: it had no receive, or its index had another generation.
//!
//! They are sent again together, in rounds, for as long as the peer lives. On ROD nothing may overtake them. On RUD
//! later messages go on, since the target may be waiting for one of those first.

use super::outgoing::Resource;
use super::{Backlog, Outgoing};
use crate::Nanos;
use crate::profile::Sizes;
use crate::wire::{ReturnCode, SesResponse};
use rustc_hash::FxHashMap;

const MAX_DOUBLINGS: u8 = 6;

struct Round {
    due: Nanos,
    /// The serial of the last message that was queued at the first refusal. All up to it have their turn first.
    last_queued: Option<u32>,
}

pub(super) struct Retries {
    pub refused: Backlog,
    /// No other message may start.
    pub holds_back: bool,
    /// Those that are not 0.
    generations: FxHashMap<Resource, u8>,
    round: Option<Round>,
}

impl Retries {
    pub fn new(sizes: Sizes) -> Self {
        Self {
            refused: Backlog::new(sizes),
            holds_back: false,
            generations: FxHashMap::default(),
            round: None,
        }
    }

    pub fn on_refusal(&mut self, response: &SesResponse, message: &Outgoing) {
        self.holds_back |= message.is_ordered();
        if response.return_code == ReturnCode::BAD_GENERATION {
            self.generations.insert(message.resource(), response.ri_generation);
        }
    }

    pub fn generation(&self, message: &Outgoing) -> u8 {
        self.generations.get(&message.resource()).copied().unwrap_or(0)
    }

    /// Takes a message whose refused attempt is over.
    pub fn add(&mut self, mut message: Outgoing) {
        (message.stop, message.refusals) = (None, message.refusals.saturating_add(1));
        self.refused.insert(message);
    }

    /// Moves the messages back to `queued` if it is time. `is_answered`: no attempt is under way.
    pub fn release(&mut self, now: Nanos, first_pause: Nanos, queued: &mut Backlog, is_answered: bool) {
        if self.holds_back && !is_answered {
            return;
        }
        if let Some(oldest) = self.refused.front() {
            let round = self.round.get_or_insert(Round {
                due: now + (first_pause << (oldest.refusals - 1).min(MAX_DOUBLINGS)),
                last_queued: queued.back().map(|it| it.serial).filter(|_| !self.holds_back),
            });
            let next = queued.front().zip(round.last_queued);
            if now < round.due || next.is_some_and(|(next, last)| last.wrapping_sub(next.serial) as i32 >= 0)
            {
                return;
            }
        }
        while let Some(message) = self.refused.pop() {
            queued.insert(message);
        }
        (self.round, self.holds_back) = (None, false);
    }

    pub fn deadline(&self, now: Nanos) -> Option<Nanos> {
        self.round.as_ref().map(|round| round.due).filter(|&due| due > now)
    }
}
