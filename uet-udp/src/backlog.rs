//! Datagrams that a full socket has refused for now.

use crate::send::Batch;
use std::collections::VecDeque;

/// The most memory that one socket's backlog takes. Congestion windows normally keep it far smaller.
/// The bound is for each socket, so that a stuck plane cannot use up the room of a healthy one.
pub const MAX_BACKLOG: usize = 1 << 20;

/// A batch with its own copy of its bytes, since the stage is reused after each flush.
type Entry = (Batch, Box<[u8]>);

/// One socket's waiting batches, oldest first.
#[derive(Default)]
pub struct Backlog {
    entries: VecDeque<Entry>,
    memory: usize,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Copies `batch` out of `stage`, or drops it if the backlog is full. The protocol repairs the loss.
    pub fn push(&mut self, batch: Batch, stage: &[u8]) {
        let memory = size_of::<Entry>() + batch.len;
        if self.memory + memory > MAX_BACKLOG {
            tracing::trace!(from = %batch.flow.source, bytes = batch.len, "a full socket's backlog overflowed");
            return;
        }
        self.memory += memory;
        self.entries.push_back((Batch { start: 0, ..batch }, batch.bytes(stage).into()));
    }

    /// Offers the batches to `send` in order, until it returns false: the socket is full again.
    pub fn drain(&mut self, mut send: impl FnMut(&mut Batch, &[u8]) -> bool) {
        while let Some((batch, bytes)) = self.entries.front_mut() {
            if !send(batch, bytes) {
                return;
            }
            self.memory -= size_of::<Entry>() + bytes.len();
            self.entries.pop_front();
        }
    }
}
