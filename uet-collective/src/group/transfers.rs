//! The driver's operations that the groups have posted, and what each is for.

use super::tags::GroupId;
use crate::Token;
use rustc_hash::FxHashMap;
use slotmap::{Key, KeyData, SlotMap};
use uet_core::{Nanos, PeerId};
use uet_driver::{Driver, Operation, OperationId, Result};

slotmap::new_key_type! {
    /// Names a request to [`Groups::cancel`](super::Groups::cancel). Once the request has ended it names nothing.
    pub struct RequestId;
    pub(super) struct TransferId;
}

/// Beyond this many copies under way, calls wait for theirs: a rank that only sends must not run away.
const MAX_DETACHED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// A send or a receive of a call.
    Step(RequestId, Token),
    /// The one operation of a request, or one of its probes.
    Whole(RequestId),
    /// A call's small send, made from a copy. The call waits only until it is on the link.
    Detached,
    Control,
    /// It may go to a rank that has finished and exited, so its failure means nothing.
    RollCall,
}

impl Role {
    pub fn request(self) -> Option<RequestId> {
        match self {
            Self::Step(request, _) | Self::Whole(request) => Some(request),
            Self::Detached | Self::Control | Self::RollCall => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct PostedTransfer {
    pub group: GroupId,
    pub peer: Option<PeerId>,
    pub role: Role,
}

/// A transfer's key is its operation's context.
#[derive(Default)]
pub(super) struct Transfers {
    table: SlotMap<TransferId, (PostedTransfer, OperationId)>,
    detached: usize,
    /// The detached sends that may not be on the link yet, each with its call.
    unsent: Vec<(RequestId, OperationId)>,
}

impl Transfers {
    pub fn post(
        &mut self,
        driver: &mut Driver,
        now: Nanos,
        operation: Operation,
        transfer: PostedTransfer,
    ) -> Result<TransferId> {
        let id = self
            .table
            .try_insert_with_key(|id| Ok((transfer, driver.post(now, operation, id.data().as_ffi())?)))?;
        self.detached += usize::from(transfer.role == Role::Detached);
        Ok(id)
    }

    /// Notes that a detached send is one of this call's.
    pub fn watch_unsent(&mut self, request: RequestId, id: TransferId) {
        self.unsent.push((request, self.table[id].1));
    }

    /// Forgets the sends that have left.
    pub fn update_unsent(&mut self, driver: &Driver) {
        self.unsent.retain(|&(_, operation)| driver.is_unsent(operation));
    }

    pub fn has_unsent(&self, request: RequestId) -> bool {
        self.unsent.iter().any(|unsent| unsent.0 == request)
    }

    /// The transfer that a completion ends, unless we had cancelled it.
    pub fn complete(&mut self, context: u64) -> Option<PostedTransfer> {
        self.remove(KeyData::from_ffi(context).into()).map(|(transfer, _)| transfer)
    }

    pub fn cancel(&mut self, driver: &mut Driver, now: Nanos, id: TransferId) {
        if let Some((_, operation)) = self.remove(id) {
            driver.cancel(now, operation);
        }
    }

    pub fn cancel_where(
        &mut self,
        driver: &mut Driver,
        now: Nanos,
        chosen: impl Fn(&PostedTransfer) -> bool,
    ) {
        let ids: Vec<_> =
            self.table.iter().filter(|(_, (transfer, _))| chosen(transfer)).map(|(id, _)| id).collect();
        for id in ids {
            self.cancel(driver, now, id);
        }
    }

    pub fn may_detach(&self) -> bool {
        self.detached < MAX_DETACHED
    }

    pub fn has_detached(&self) -> bool {
        self.detached > 0
    }

    /// The peers that each request has an open transfer with, in order.
    pub fn awaited(&self) -> FxHashMap<RequestId, Vec<PeerId>> {
        let mut awaited = FxHashMap::<_, Vec<_>>::default();
        for (transfer, _) in self.table.values() {
            if let Some((request, peer)) = transfer.role.request().zip(transfer.peer) {
                awaited.entry(request).or_default().push(peer);
            }
        }
        for peers in awaited.values_mut() {
            peers.sort_by_key(|peer| peer.0);
            peers.dedup();
        }
        awaited
    }

    fn remove(&mut self, id: TransferId) -> Option<(PostedTransfer, OperationId)> {
        let removed = self.table.remove(id)?;
        self.detached -= usize::from(removed.0.role == Role::Detached);
        Some(removed)
    }
}
