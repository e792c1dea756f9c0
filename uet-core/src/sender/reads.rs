//! The return direction of PDCs, which carries the data of reads: ours coming, and the peer's going.

use super::{Initiator, Lane, ORDERED, Pdc, Sender};
use crate::context::Context;
use crate::ses::Outgoing;
use crate::wire::{PdcIds, SesResponse};
use crate::{Memory, RegionId};

/// The packets of a peer's reads that may wait for their data to leave.
const MOST_QUEUED: usize = 4096;

impl Sender {
    /// The PDC of ours whose return direction a packet is in, if any.
    pub fn returning(&mut self, ids: &PdcIds) -> Option<Pdc> {
        let index = self.find(ids.dpdcid).filter(|&index| index <= ORDERED)?;
        let pdc = self.lanes[index].pdc.as_mut()?;
        pdc.accepts(ids.spdcid).then_some(Pdc {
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
            self.lanes[index].outbox.on_read_data(header, data, memory, &mut cx.events);
        }
    }

    /// A target that has lost the PDC would never send their data, and says so only when asked.
    pub fn ask_after_reads(&mut self, cx: &Context) {
        let reading = self.lanes.iter_mut().filter(|lane| lane.outbox.is_reading());
        reading.filter_map(|lane| lane.pdc.as_mut()).for_each(|pdc| pdc.nudge(cx.now));
    }

    /// Returns whether there was room.
    pub fn send_back(&mut self, of: Pdc, data: Outgoing, cx: &mut Context) -> bool {
        if self.lanes.iter().skip(ORDERED + 1).map(|lane| lane.outbox.queued()).sum::<usize>() >= MOST_QUEUED
        {
            return false;
        }
        let index = self.find(of.id).unwrap_or_else(|| {
            self.add_ordered_lane(cx);
            let mut pdc = Box::new(Initiator::new(self.peer, of.id, of.start, true, cx));
            (pdc.remote_id, pdc.ordered) = (Some(of.remote_id), of.ordered);
            self.lanes.push(Lane { pdc: Some(pdc), ..Lane::new(self.route.sizes(cx)) });
            self.lanes.len() - 1
        });
        self.push(index, data, cx);
        true
    }

    /// Drops the return directions of PDCs that have closed.
    pub fn retain_returns(&mut self, is_open: impl Fn(u16) -> bool) {
        let ended = |lane: &mut Lane| lane.pdc.as_ref().is_none_or(|pdc| !is_open(pdc.id));
        if self.lanes.len() > ORDERED + 1 {
            self.lanes.extract_if(ORDERED + 1.., ended).for_each(drop);
        }
    }

    pub fn revoke(&mut self, region: RegionId) {
        self.lanes.iter_mut().skip(ORDERED + 1).for_each(|lane| lane.outbox.revoke(region));
    }
}
