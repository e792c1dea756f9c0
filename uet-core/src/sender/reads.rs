//! The return direction of PDCs, which carries the data of reads: ours coming, and the peer's going.

use super::{InitiatorPdc, PdcInfo, Role, SendQueue, Sender};
use crate::context::Context;
use crate::pds::Content;
use crate::ses::Outgoing;
use crate::wire::{PdcIds, SesResponse};
use crate::{Memory, RegionId};

/// The packets of a peer's reads that may wait for their data to leave: the read-ahead of all its PDCs.
const MAX_QUEUED: usize = 8192;

impl Sender {
    /// The PDC of ours whose return direction a packet is in, if any.
    pub fn returning(&mut self, ids: &PdcIds) -> Option<PdcInfo> {
        let index = self.find(ids.dpdcid).filter(|&index| self.queues[index].role != Role::Return)?;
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
            let SendQueue { outbox, pdc, .. } = &mut self.queues[index];
            outbox.on_read_data(header, data, memory, &mut cx.events);
            if let Some(pdc) = pdc.as_mut().filter(|pdc| pdc.is_foreign) {
                pdc.progressed = true;
            }
        }
    }

    /// A target that has lost a PDC would never send the data of its reads, and says so only when asked.
    /// A foreign one may refuse the question, so its reads fail once no data has come for the peer timeout.
    pub fn keep_reads_alive(&mut self, cx: &Context) {
        for queue in &mut self.queues {
            if let Some(pdc) = &mut queue.pdc
                && queue.outbox.is_reading()
                && !pdc.is_foreign
            {
                pdc.keep_alive(cx.now);
            }
        }
    }

    fn returns(&self) -> impl Iterator<Item = &SendQueue> {
        self.queues.iter().filter(|queue| queue.role == Role::Return)
    }

    /// Queues read data in the return direction of the peer's PDC. Returns whether there was room.
    pub fn send_back(&mut self, of: PdcInfo, data: Outgoing, cx: &mut Context) -> bool {
        if self.returns().map(|queue| queue.outbox.queued()).sum::<usize>() >= MAX_QUEUED {
            return false;
        }
        let index = self.return_queue(of, cx);
        self.push(index, data, cx);
        true
    }

    /// Asks the initiator of the peer's PDC to close it.
    pub fn request_close(&mut self, of: PdcInfo, cx: &Context) {
        let index = self.return_queue(of, cx);
        if let Some(pdc) = &mut self.queues[index].pdc {
            pdc.enqueue(Content::CloseRequest, 0, cx.now);
        }
    }

    fn return_queue(&mut self, of: PdcInfo, cx: &Context) -> usize {
        self.find(of.id).unwrap_or_else(|| {
            let index = self.add_queue(Role::Return, cx);
            self.queues[index].pdc =
                Some(Box::new(InitiatorPdc::returning(self.peer, of, self.ccc.is_foreign, cx)));
            index
        })
    }

    /// Drops the return directions of PDCs that have closed.
    pub fn retain_returns(&mut self, is_open: impl Fn(u16) -> bool) {
        if !self.has_had_several {
            return;
        }
        self.queues.retain(|queue| {
            queue.role != Role::Return || queue.pdc.as_ref().is_some_and(|pdc| is_open(pdc.id))
        });
    }

    /// Whether registered memory is waiting to be sent, or to be acknowledged.
    pub fn has_read_data(&self) -> bool {
        self.has_had_several && self.returns().any(|queue| !queue.outbox.is_empty())
    }

    pub fn revoke(&mut self, region: RegionId) {
        for queue in &mut self.queues {
            if queue.role == Role::Return {
                queue.outbox.revoke(region);
            }
        }
    }
}
