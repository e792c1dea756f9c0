//! The engine's side of a group: numbering calls, and failing together.

use super::call::{Call, Collective};
use super::{Engine, Purpose, TaskId, Terms, Work};
use crate::{Error, ErrorKind, Result};
use uet_core::link::Address;
use uet_core::{Envelope, Matching, Memory, Message, PeerId, Placement, Span};

const ABORT_QUEUE: u16 = 2;
/// Tags tell 65,536 calls apart.
const MOST_CALLS_AT_ONCE: usize = 4096;

pub(super) struct Group {
    place: uet_collective::Group,
    calls: u64,
    /// After a failure the ranks are out of step, so every later call fails with it.
    failure: Option<Error>,
    /// Where another rank's reason for failing arrives: one packet's worth.
    reason: Span,
}

impl Group {
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }
}

impl Engine {
    /// Makes rank `n` peer `n`.
    pub fn join(&mut self, rank: u32, ranks: &[Address], terms: &Terms) -> Result<()> {
        for (expected, &address) in (0..).zip(ranks) {
            let PeerId(found) = self.add_peer(address)?;
            if found != expected {
                return Err(Error::new(
                    ErrorKind::Rendezvous,
                    format!("ranks {found} and {expected} both have the address {address}: set UET_IFNAME"),
                ));
            }
        }
        let mut place = uet_collective::Group::new(rank, ranks.len() as u32);
        place.chunk = terms.chunk();
        let path = &mut self.path;
        let reason = path.memory.allocate(terms.payload().min(1024) as u64);
        path.core.recv(
            path.now,
            Purpose::Abort.into(),
            Matching::untagged().queue(ABORT_QUEUE),
            reason,
            Placement::Copy,
            &mut path.memory,
        );
        self.group = Some(Group { place, calls: 0, failure: None, reason });
        Ok(())
    }

    pub(super) fn new_call(&mut self, collective: Collective) -> Result<Call> {
        let group = self.group.as_mut().expect("only a communicator starts collectives");
        if let Some(error) = &group.failure {
            return Err(error.clone());
        }
        if self.running > MOST_CALLS_AT_ONCE {
            return Err(Error::invalid(format!(
                "more than {MOST_CALLS_AT_ONCE} collectives at once: wait for some first"
            )));
        }
        group.calls += 1;
        // The barrier that ends start-up is number 0.
        Ok(Call::new(group.calls - 1, collective, group.place))
    }

    pub(super) fn on_abort(&mut self, message: Envelope) {
        let Some(group) = &self.group else { return };
        let reason = String::from_utf8_lossy(self.path.memory.read(group.reason.part(0, message.len.into())));
        let error = Error::new(ErrorKind::Aborted, format!("rank {} failed: {reason}", message.peer.0));
        self.fail_calls(&error);
    }

    /// Fails every call, and tells the other ranks, which may be waiting for this one.
    pub(super) fn fail_group(&mut self, error: &Error) {
        let Some(&Group { place, reason, failure: None, .. }) = self.group.as_ref() else { return };
        tracing::debug!(%error, "the group has failed");
        self.fail_calls(error);
        let text = error.to_string();
        let text = &text.as_bytes()[..text.len().min(reason.len as usize)];
        for rank in (0..place.size).filter(|&rank| rank != place.rank) {
            let copy = self.path.memory.allocate(text.len() as u64);
            self.path.memory.place(copy, Placement::Copy, text);
            let op = self.copies.add(copy.region, None);
            self.path.core.send(
                self.path.now,
                op,
                Message::new(PeerId(rank), copy).queue(ABORT_QUEUE).urgent(),
            );
        }
    }

    fn fail_calls(&mut self, error: &Error) {
        let Some(group) = self.group.as_mut().filter(|group| group.failure.is_none()) else { return };
        group.failure = Some(error.clone());
        let calls: Vec<TaskId> = self
            .tasks
            .iter()
            .filter(|(_, task)| matches!(task.work, Work::Call(_)))
            .map(|(&id, _)| id)
            .collect();
        self.fail(&calls, error);
    }

    /// The error of a call that waits while a rank's message for the same call matches nothing.
    pub(super) fn contradiction(&self, call: &Call) -> Option<Error> {
        let rank = self.path.core.unexpected().find(|message| call.is_contradicted_by(message))?.peer.0;
        let (number, ours, us) = (call.number, call.collective, self.group.as_ref()?.place.rank);
        let message = format!(
            "call {number} is {ours} on rank {us} but something else on rank {rank}: every rank must make the same calls, in the same order"
        );
        Some(Error::new(ErrorKind::Mismatch, message))
    }
}
