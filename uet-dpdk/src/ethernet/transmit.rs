//! One link's use of a transmit queue, with a backlog of frames that wait for a packet buffer.

use super::Queue;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A port that takes nothing for this long is dead, and must not hold up the other planes.
const STALL_TIMEOUT: Duration = Duration::from_millis(50);
/// A driver stops sending long before this. The bound is for replies to a flood of ARP requests.
const MAX_BACKLOG: usize = 1024;

#[derive(Default)]
pub(super) struct Transmitter {
    pub has_staged: bool,
    backlog: VecDeque<Vec<u8>>,
    stuck_since: Option<Instant>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Flushed {
    All,
    Some,
    Dropped,
}

impl Transmitter {
    pub fn defer(&mut self, frame: Vec<u8>) {
        if self.backlog.len() < MAX_BACKLOG {
            self.backlog.push_back(frame);
        }
    }

    pub fn is_idle(&self) -> bool {
        !self.has_staged && self.backlog.is_empty()
    }

    pub fn flush(&mut self, queue: &mut dyn Queue, now: impl FnOnce() -> Instant) -> Flushed {
        while let Some(frame) = self.backlog.front()
            && queue.stage(frame.len(), None, &mut |room| room.copy_from_slice(frame))
        {
            self.backlog.pop_front();
        }
        let (sent, left) = queue.flush();
        self.has_staged = left > 0;
        if sent > 0 || self.is_idle() {
            self.stuck_since = None;
            return if self.is_idle() { Flushed::All } else { Flushed::Some };
        }
        let now = now();
        if now < *self.stuck_since.get_or_insert(now) + STALL_TIMEOUT {
            return Flushed::Some;
        }
        queue.discard();
        self.backlog.clear();
        self.has_staged = false;
        Flushed::Dropped
    }
}
