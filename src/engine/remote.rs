//! The engine's part in remote memory and in looking at messages: what needs no task.

use super::{Engine, Purpose, TaskId};
use crate::{Error, Result};
use uet_collective::Token;
use uet_core::{Access, Envelope, Matching, Span};

impl Engine {
    /// Returns the region and its key, or the bytes.
    pub fn register(
        &mut self,
        bytes: Vec<u8>,
        access: Access,
        secret: u64,
    ) -> Result<(Span, u64), (Error, Vec<u8>)> {
        let span = self.path.memory.adopt(bytes);
        let key = self.path.core.register(span, access, secret);
        key.map(|key| (span, key))
            .map_err(|error| (Error::invalid(error), self.path.memory.disown(span.region)))
    }

    pub fn deregister(&mut self, region: Span) -> Vec<u8> {
        self.path.core.deregister(region.region);
        self.path.memory.disown(region.region)
    }

    pub fn bytes_of(&mut self, region: Span) -> &mut [u8] {
        self.path.memory.write(region)
    }

    /// It looks at the link first, as its caller is likely polling.
    pub fn peek(&mut self, matching: Matching) -> Option<Envelope> {
        crate::progress::Drive::turn(self);
        self.path.core.peek(matching)
    }

    pub fn claim(&mut self, matching: Matching) -> Option<(Envelope, Matching)> {
        self.peek(matching).and_then(|_| self.path.core.claim(matching))
    }

    pub fn cancel_unmatched(&mut self, task: TaskId) -> bool {
        self.path.core.cancel_unmatched(Purpose::Task(task, Token(0)).into())
    }
}
