//! The link, with all that turns a packet into one of its datagrams.

use crate::memory::MemoryTable;
use crate::protection::Protection;
use std::any::Any;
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

    /// Queues one packet on the link.
    #[inline]
    pub fn send(
        &mut self,
        to: &Address,
        entropy: u16,
        class: Class,
        header: &[u8],
        payload: Option<(Span, &MemoryTable)>,
    ) {
        let flow = Flow {
            source: self.address.source(entropy),
            destination: to.destination(entropy),
            tos: self.dscp.tos(class),
        };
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
