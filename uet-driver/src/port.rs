//! The link, with all that turns a packet into one of its datagrams.

use crate::memory::MemoryTable;
use crate::protection::Protection;
use std::any::Any;
use std::net::SocketAddr;
use uet_core::link::{Address, Dscp, Flow, Link};
use uet_core::{Class, Span};

/// A link whose owner can have it back under its own type.
pub(crate) trait AnyLink: Link + Any {}

impl<L: Link + Any> AnyLink for L {}

pub(crate) struct Port {
    pub link: Box<dyn AnyLink>,
    pub protection: Protection,
    pub address: Address,
    pub dscp: Dscp,
    /// The link sends straight over IP.
    pub native: bool,
    /// The link has no room until a flush succeeds.
    blocked: bool,
}

impl Port {
    pub fn new(link: Box<dyn AnyLink>, protection: Protection, dscp: Dscp) -> Self {
        Self { address: link.address(), native: link.nature().native, link, protection, dscp, blocked: false }
    }

    /// The flow of a packet with one of our entropy values.
    #[inline]
    pub fn flow(&self, to: &Address, entropy: u16, class: Class) -> Flow {
        Flow {
            source: self.address.source(entropy),
            destination: to.destination(entropy),
            tos: self.dscp.tos(class),
        }
    }

    /// The flow of an answer to a foreign peer, whose packet came from `port`. If the link cannot send from that
    /// port, one of ours stands in.
    pub fn echo_flow(&mut self, to: &Address, port: u16, class: Class) -> Flow {
        let mut flow = self.flow(to, port % self.address.entropies().max(1), class);
        let echo = SocketAddr::new(flow.source.ip(), port);
        if self.address.entropy_of(echo).is_some() || self.link.can_send_from(echo) {
            flow.source = echo;
        }
        flow
    }

    /// Queues one packet on the link.
    #[inline]
    pub fn send(&mut self, flow: Flow, header: &[u8], payload: Option<(Span, &MemoryTable)>) {
        let len =
            self.protection.datagram_len(header.len(), payload.map_or(0, |(span, _)| span.len as usize));
        self.link.send(&flow, len, &mut |datagram| {
            self.protection.seal(&flow.encapsulation(self.native), datagram, header, payload);
        });
    }

    pub fn flush(&mut self) {
        self.blocked = !self.link.flush();
    }

    /// Whether datagrams are waiting for room in the link.
    pub fn has_backlog(&self) -> bool {
        self.blocked || self.link.has_backlog()
    }

    /// Sends what was left waiting. Returns whether the link takes more now.
    pub fn make_room(&mut self) -> bool {
        if self.has_backlog() {
            self.flush();
        }
        !self.blocked
    }
}
