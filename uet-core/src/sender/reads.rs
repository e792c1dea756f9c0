//! The return direction of PDCs, which carries the data of reads: ours coming, and the peer's going.

use super::{InitiatorPdc, ORDERED, PdcInfo, SendQueue, Sender};
use crate::context::Context;
use crate::ses::Outgoing;
use crate::wire::{PdcIds, SesResponse};
use crate::{Memory, RegionId};

/// The packets of a peer's reads that may wait for their data to leave.
const MAX_QUEUED: usize = 4096;

impl Sender {
    /// The PDC of ours whose return direction a packet is in, if any.
    pub fn returning(&mut self, ids: &PdcIds) -> Option<PdcInfo> {
        let index = self.find(ids.dpdcid).filter(|&index| index <= ORDERED)?;
        let pdc = self.queues[index].pdc.as_mut()?;
        pdc.accepts(ids.spdcid).then_some(PdcInfo {
            id: pdc.id,
            remote_id: ids.spdcid,
            start: pdc.start,
            ordered: pdc.ordered,
        })
    }

    pub fn on_read_data(
        &mut self,
        id: u16,
        header: &SesResponse,
        data: &[u8],
        memory: &mut impl Memory,
        cx: &mut Context,
    ) {
        if let Some(index) = self.find(id) {
            self.queues[index].outbox.on_read_data(header, data, memory, &mut cx.events);
        }
    }

    /// A target that has lost the PDC would never send their data, and says so only when asked.
    pub fn keep_reads_alive(&mut self, cx: &Context) {
        let reading = self.queues.iter_mut().filter(|queue| queue.outbox.is_reading());
        reading.filter_map(|queue| queue.pdc.as_mut()).for_each(|pdc| pdc.keep_alive(cx.now));
    }

    /// Returns whether there was room.
    pub fn send_back(&mut self, of: PdcInfo, data: Outgoing, cx: &mut Context) -> bool {
        if self.queues.iter().skip(ORDERED + 1).map(|queue| queue.outbox.queued()).sum::<usize>()
            >= MAX_QUEUED
        {
            return false;
        }
        let index = self.find(of.id).unwrap_or_else(|| {
            self.add_ordered_queue(cx);
            let mut pdc = Box::new(InitiatorPdc::new(self.peer, of.id, of.start, true, cx));
            (pdc.remote_id, pdc.ordered) = (Some(of.remote_id), of.ordered);
            self.queues.push(SendQueue { pdc: Some(pdc), ..SendQueue::new(self.ccc.sizes(cx)) });
            self.queues.len() - 1
        });
        self.push(index, data, cx);
        true
    }

    /// Drops the return directions of PDCs that have closed.
    pub fn retain_returns(&mut self, is_open: impl Fn(u16) -> bool) {
        let ended = |queue: &mut SendQueue| queue.pdc.as_ref().is_none_or(|pdc| !is_open(pdc.id));
        if self.queues.len() > ORDERED + 1 {
            self.queues.extract_if(ORDERED + 1.., ended).for_each(drop);
        }
    }

    /// Whether registered memory is waiting to be sent, or to be acknowledged.
    pub fn has_read_data(&self) -> bool {
        self.queues.iter().skip(ORDERED + 1).any(|queue| !queue.outbox.is_empty())
    }

    pub fn revoke(&mut self, region: RegionId) {
        self.queues.iter_mut().skip(ORDERED + 1).for_each(|queue| queue.outbox.revoke(region));
    }
}
