//! Putting probes on the link.

use crate::datapath::Datapath;
use crate::probe::{Probe, ProbeKind};
use uet_core::Class;
use uet_core::link::Address;

pub(crate) struct ProbeSender {
    incarnation: u64,
    packet: Vec<u8>,
}

impl ProbeSender {
    pub fn new(incarnation: u64) -> Self {
        Self { incarnation, packet: Vec::new() }
    }

    /// A probe that says only who sends it.
    pub fn probe(&self, kind: ProbeKind, path: &Datapath) -> Probe {
        Probe {
            kind,
            job: path.core.config().job_id,
            size: 0,
            operation: 0,
            sent_at: 0,
            incarnation: self.incarnation,
            token: 0,
            address: path.port.address,
        }
    }

    /// Sends it in a datagram of at least `padded_len` bytes. It is dropped if the link has no room.
    pub fn send(
        &mut self,
        to: &Address,
        entropy: u16,
        probe: &Probe,
        padded_len: usize,
        path: &mut Datapath,
    ) {
        if !path.port.make_room() {
            return;
        }
        probe.encode(&mut self.packet);
        let len = padded_len.saturating_sub(path.port.protection.datagram_len(0, 0));
        self.packet.resize(self.packet.len().max(len), 0);
        let flow = path.port.flow(to, entropy % path.core.config().entropies, Class::Data);
        path.port.send(flow, &self.packet, None);
        path.port.flush();
    }
}
