//! A process that streams messages to the other host, with the settings that a rank on sockets gets.

use crate::conditions::{Conditions, MICROSECOND};
use uet_core::link::Flow;
use uet_core::{Matching, Nanos, PeerId, Span};
use uet_driver::{CompletionKind, Driver, Error, GroupLimits, Operation, Options};
use uet_testkit::{VirtualLink, address};

const GREETING: u64 = 1;
const SOURCE_PORTS: u16 = 32;
/// A host reads its socket and sends at multiples of this.
const BATCH: Nanos = 5 * MICROSECOND;

pub struct Host {
    pub driver: Driver,
    peer: PeerId,
    message: Span,
    sends: u64,
    /// Its pauses start this long after the other host's.
    phase: Nanos,
    buffered: usize,
    pub overflowed: u64,
    pub received: u64,
    pub last_received: Nanos,
    pub longest_gap: Nanos,
}

impl Host {
    pub fn new(index: usize, net: &Conditions, seed: u64) -> Self {
        let mut link = VirtualLink::unplugged(address(index, SOURCE_PORTS));
        (link.max_datagram, link.capacity, link.capabilities.headers_only) =
            (net.mtu - 28, net.receive_buffer, true);
        let limits = GroupLimits::new(2, link.max_datagram, link.capacity);
        let mut options = Options::for_group(&link, None, limits).unwrap();
        (options.protocol.seed, options.protocol.congestion) = (seed << 1 | index as u64, net.congestion);
        let mut driver = Driver::new(link, options).unwrap();
        let peer = PeerId(1 - index as u32);
        driver.insert_peer(peer, address(1 - index, SOURCE_PORTS)).unwrap();

        // As a group does at start-up, the hosts first exchange a small message.
        driver.post(0, Operation::send(peer, Some(0), &[]), GREETING).unwrap();
        let len = 16 * net.mtu as u64;
        let message = driver.memory_mut().allocate(len);
        // Enough messages are posted that the transport never waits for the application.
        let posted = 4 * (net.bytes_in_transit() + net.paths as u64 * net.queue).max(2 << 20) / len;
        for _ in 0..posted {
            driver.post(0, Operation::recv(Matching::untagged(), message), 0).unwrap();
        }
        let sends = if index == 0 || net.both_ways { posted } else { 0 };
        let phase = 7 * net.pause * index as Nanos;
        Self {
            driver,
            peer,
            message,
            sends,
            phase,
            buffered: 0,
            overflowed: 0,
            received: 0,
            last_received: 0,
            longest_gap: 0,
        }
    }

    pub fn link(&mut self) -> &mut VirtualLink {
        self.driver.link_mut().unwrap()
    }

    /// The first time from `now` on at which it runs.
    pub fn next_run(&self, now: Nanos, net: &Conditions) -> Nanos {
        let at = now.next_multiple_of(BATCH);
        if net.pause == 0 { at } else { at + net.pause.saturating_sub((at + self.phase) % (20 * net.pause)) }
    }

    /// Puts a datagram that stands for `len` bytes in its socket, if there is room.
    pub fn deliver(&mut self, flow: Flow, bytes: &[u8], len: usize, net: &Conditions) {
        if self.buffered + len > net.receive_buffer {
            self.overflowed += 1;
            return;
        }
        self.buffered += len;
        self.link().deliver(flow, bytes);
    }

    pub fn run(&mut self, now: Nanos) -> Result<(), Error> {
        self.buffered = 0;
        while self.driver.progress(now) {
            while let Some(completion) = self.driver.poll_completion() {
                let completion = completion.into_result()?;
                if completion.kind == CompletionKind::Recv {
                    self.received += self.message.len;
                    self.longest_gap = self.longest_gap.max(now - self.last_received);
                    self.last_received = now;
                    self.driver.post(now, Operation::recv(Matching::untagged(), self.message), 0)?;
                    continue;
                }
                for _ in 0..if completion.context == GREETING { self.sends } else { 1 } {
                    self.driver.post(now, Operation::send(self.peer, None, self.message), 0)?;
                }
            }
        }
        Ok(())
    }
}
