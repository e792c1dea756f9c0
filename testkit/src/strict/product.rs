//! A driver with one foreign peer, behind the same calls as a strict peer.

use super::{Failure, Outcome, Ticket, Variant, Verb, Work};
use crate::{Host, VirtualLink};
use std::collections::HashMap;
use std::net::IpAddr;
use uet_core::link::Address;
use uet_core::{Access, AtomicOp, Config, DType, Delivery, Matching, Nanos, PeerId, Span, Target};
use uet_driver::{CompletionKind, Driver, ErrorKind, Operation, Options};

/// The implementation under test.
pub struct Product {
    /// Its driver.
    pub host: Host,
    pub(super) key: u64,
    peer: PeerId,
    index: u16,
    region: Span,
    outcomes: HashMap<Ticket, Outcome>,
}

impl Product {
    /// Of an endpoint's default settings, it changes only those that a user must set to reach `variant`, and
    /// whatever `adjust` does.
    pub(super) fn new(
        link: VirtualLink,
        remote: IpAddr,
        variant: &Variant,
        region: Vec<u8>,
        adjust: impl FnOnce(&mut Config),
    ) -> Self {
        let mut options = Options::for_endpoint(&link, None).expect("the link's MTU is large");
        options.has_crc = variant.has_crc;
        options.protocol.foreign_payload_size = variant.payload_size as u32;
        options.protocol.initiator = variant.initiator;
        adjust(&mut options.protocol);
        let mut host = Host::new(link, options);
        let peer = host.driver.add_peer(Address::foreign(remote)).expect("the address is valid");
        let region = host.driver.memory_mut().register_vec(region);
        let access = Access::new().read().write().index(variant.index);
        let key = host.driver.expose(region, access, 0x5EC2_E7ED_CAFE).expect("the index is valid");
        Self { host, key, peer, index: variant.index, region, outcomes: HashMap::new() }
    }

    pub(super) fn post(&mut self, now: Nanos, ticket: Ticket, work: Work) {
        let delivery = if work.is_ordered { Delivery::Rod } else { Delivery::Rud };
        let target = Target::new(self.peer).index(self.index).delivery(delivery);
        let at = target.at(work.key, work.offset);
        let span = self.host.driver.memory_mut().register_vec(work.data);
        let mut operation = match work.verb {
            Verb::Send(tag) => Operation::send(target, tag, span),
            Verb::Receive(tag) => {
                let matching = tag.map_or(Matching::untagged(), Matching::tag);
                Operation::recv(matching.queue(self.index).from(self.peer), span)
            }
            Verb::Write(None) => Operation::write(at, span),
            Verb::Write(Some(immediate)) => Operation::write(at, span).data(immediate),
            Verb::AwaitImmediate => Operation::await_immediate(),
            Verb::Read => Operation::read(at, span),
            Verb::Sum => Operation::atomic(at, AtomicOp::Sum, DType::U64, span),
            Verb::FetchSum(operand) => Operation::fetch(at, AtomicOp::Sum, DType::U64, operand, 0),
            Verb::Swap { compare, swap } => {
                Operation::fetch(at, AtomicOp::SwapIfEqual, DType::U64, swap, compare)
            }
        };
        if work.is_delivery_complete {
            operation = operation.delivery_complete();
        }
        self.host.driver.post(now, operation, ticket).expect("the operation can be posted");
        let release =
            move |driver: &mut Driver, now| driver.deregister(now, span.region).expect("a region ends once");
        self.host.unfinished.insert(ticket, Box::new(release));
        self.host.collect(now);
        self.collect();
    }

    /// Turns the host's completions into outcomes.
    pub(super) fn collect(&mut self) {
        for (ticket, (completion, mut data)) in self.host.ended.drain() {
            if let (CompletionKind::Recv, Some(envelope)) = (completion.kind, completion.envelope) {
                data.truncate(envelope.len as usize);
            }
            let failure = completion.error.map(|error| match (error.return_code(), error.kind()) {
                (Some(code), _) => Failure::Code(code),
                (_, ErrorKind::Peer) => Failure::Peer(error.to_string()),
                _ => Failure::Other(error.to_string()),
            });
            self.outcomes
                .insert(ticket, Outcome { failure, data, value: completion.value, was_unexpected: false });
        }
    }

    pub(super) fn outcome(&self, ticket: Ticket) -> Option<&Outcome> {
        self.outcomes.get(&ticket)
    }

    pub(super) fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        let (mut bytes, mut span) = (vec![0; len], self.region);
        (span.offset, span.len) = (offset as u64, len as u64);
        self.host.driver.memory().read(span, &mut bytes).expect("the span is in the region");
        bytes
    }
}
