//! The usual node: a driver whose completions are kept for the test.

use crate::{Node, VirtualLink};
use std::collections::HashMap;
use uet_core::{Counters, Endpoint, Nanos, PeerId};
use uet_driver::{Completion, CompletionKind, Driver, Options};

/// Takes an operation's memory back, and returns its bytes.
pub(crate) type Release = Box<dyn FnOnce(&mut Driver, Nanos) -> Vec<u8>>;

/// A driver, and what has come out of it. It panics if an operation completes twice.
pub struct Host {
    /// The driver. Post through the [`Network`](crate::Network), which chooses the contexts.
    pub driver: Driver,
    /// The kind and peer of every completion and event so far, in order.
    pub history: Vec<(CompletionKind, Option<PeerId>)>,
    /// The most bytes of unexpected messages that were kept after any batch of packets.
    pub peak_stashed: u64,
    /// Both by context.
    pub(crate) unfinished: HashMap<u64, Release>,
    pub(crate) ended: HashMap<u64, (Completion, Vec<u8>)>,
}

impl Host {
    /// A host with no peers.
    pub fn new(link: VirtualLink, options: Options) -> Self {
        let mut driver = Driver::new(link, options).expect("a test's settings are valid");
        driver.memory_mut().set_reducer(uet_collective::place);
        Self {
            driver,
            history: Vec::new(),
            peak_stashed: 0,
            unfinished: HashMap::new(),
            ended: HashMap::new(),
        }
    }

    /// The protocol, for its reports.
    pub fn protocol(&self) -> &Endpoint {
        self.driver.protocol()
    }

    /// The bytes that have been written so far, to receives, regions and unexpected messages.
    pub fn placed(&self) -> u64 {
        self.driver.memory().placed_bytes()
    }

    /// The bytes of the unexpected messages that are kept now.
    pub fn stashed(&self) -> u64 {
        self.driver.memory().stashed_bytes()
    }

    /// The protocol's counters.
    pub fn counters(&self) -> Counters {
        self.driver.protocol().counters()
    }

    /// The peers of the completions or events of one kind, in order.
    pub fn peers_of(&self, kind: CompletionKind) -> Vec<PeerId> {
        self.history.iter().filter(|entry| entry.0 == kind).filter_map(|entry| entry.1).collect()
    }

    /// Empties the completion queue. It takes each operation's memory back at once, so that any later use panics.
    pub(crate) fn collect(&mut self, now: Nanos) {
        self.peak_stashed = self.peak_stashed.max(self.stashed());
        while let Some(completion) = self.driver.poll_completion() {
            self.history.push((completion.kind, completion.peer));
            if !completion.is_event() {
                let release =
                    self.unfinished.remove(&completion.context).expect("an operation completes once");
                let bytes = release(&mut self.driver, now);
                self.ended.insert(completion.context, (completion, bytes));
            }
        }
    }
}

impl Node for Host {
    fn progress(&mut self, now: Nanos) -> bool {
        let has_worked = self.driver.progress(now);
        self.collect(now);
        has_worked
    }

    fn next_deadline(&mut self, now: Nanos) -> Option<Nanos> {
        self.driver.next_deadline(now)
    }

    fn wake(&mut self, now: Nanos) {
        while self.driver.receive(now) {
            self.collect(now);
        }
        self.driver.handle_timeout(now);
        self.collect(now);
    }
}
