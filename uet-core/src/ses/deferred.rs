//! Sends that their target has deferred, from then until their second attempt starts.

use super::{Events, Outgoing};
use crate::profile::Sizes;
use crate::{OpError, OpId};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct Deferred {
    /// By our restart token.
    messages: FxHashMap<u32, Outgoing>,
    /// The tokens of those that the target has asked for, and the credit that they will need.
    restarts: VecDeque<u32>,
    restart_charge: u64,
    /// Messages that tell the target to forget cancelled ones.
    pub cancellations: Vec<Outgoing>,
}

impl Deferred {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.cancellations.is_empty()
    }

    pub fn contains(&self, token: u32) -> bool {
        self.messages.contains_key(&token)
    }

    pub fn restart_charge(&self) -> u64 {
        self.restart_charge
    }

    pub fn operations(&self) -> impl Iterator<Item = OpId> {
        self.messages.values().filter_map(Outgoing::op)
    }

    /// Keeps a message until the target asks for it.
    pub fn hold(&mut self, mut message: Outgoing) {
        message.is_restart = false;
        self.messages.insert(message.serial, message);
    }

    /// Takes out a message that the target had not asked for yet.
    pub fn take_held(&mut self, token: u32) -> Option<Outgoing> {
        if self.messages.get(&token)?.is_restart {
            return None;
        }
        self.messages.remove(&token)
    }

    pub fn push_restart(&mut self, message: Outgoing, sizes: Sizes) {
        self.restart_charge += message.charge(0, sizes);
        self.restarts.push_back(message.serial);
        self.messages.insert(message.serial, message);
    }

    pub fn has_restart(&self) -> bool {
        !self.restarts.is_empty()
    }

    pub fn next_restart(&self) -> Option<&Outgoing> {
        self.messages.get(self.restarts.front()?)
    }

    pub fn pop_restart(&mut self, sizes: Sizes) -> Option<Outgoing> {
        let message = self.messages.remove(&self.restarts.pop_front()?)?;
        self.restart_charge -= message.charge(0, sizes);
        Some(message)
    }

    /// Returns whether the message was here.
    pub fn cancel(&mut self, token: u32, sizes: Sizes, events: &mut Events) -> bool {
        let Some(message) = self.messages.get_mut(&token) else { return false };
        if message.is_restart {
            // A receive is waiting for the restart, so it still goes, as an error.
            self.restart_charge -= message.charge(0, sizes);
            message.end(Err(OpError::Cancelled), events);
            self.restart_charge += message.charge(0, sizes);
        } else {
            message.end(Err(OpError::Cancelled), events);
            self.cancellations.extend(message.cancellation());
            self.messages.remove(&token);
        }
        true
    }

    pub fn cancel_chosen(
        &mut self,
        chosen: &mut impl FnMut(OpId) -> bool,
        sizes: Sizes,
        events: &mut Events,
    ) {
        let tokens: Vec<_> = self
            .messages
            .values()
            .filter(|it| it.op().is_some_and(&mut *chosen))
            .map(|it| it.serial)
            .collect();
        for token in tokens {
            self.cancel(token, sizes, events);
        }
    }

    /// Fails the messages that the target has not asked for.
    pub fn fail_held(&mut self, error: OpError, events: &mut Events) {
        for (_, mut message) in self.messages.extract_if(|_, message| !message.is_restart) {
            message.end(Err(error), events);
        }
    }

    pub fn fail_all(self, error: OpError, events: &mut Events) {
        for mut message in self.messages.into_values() {
            message.end(Err(error), events);
        }
    }

    pub fn resize(&mut self, sizes: Sizes) {
        self.restart_charge =
            self.messages.values().filter(|it| it.is_restart).map(|it| it.charge(0, sizes)).sum();
    }
}
