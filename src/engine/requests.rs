//! The requests that callers hold, each with its result until the caller takes it.

use super::work::{Output, Timeout};
use slotmap::{Key, KeyData, SlotMap};
use std::task::Waker;
use uet_collective::group::RequestId;
use uet_core::RegionId;
use uet_driver::{OperationId, Result};

slotmap::new_key_type! {
    pub(crate) struct RequestKey;
}

impl RequestKey {
    /// A request's key is the context of what it has posted.
    pub(super) fn context(self) -> u64 {
        self.data().as_ffi()
    }

    pub(super) fn from_context(context: u64) -> Self {
        KeyData::from_ffi(context).into()
    }
}

pub(super) enum State {
    /// It is being posted.
    Starting,
    Operation(OperationId, Timeout),
    InGroup(RequestId),
    Ended(Result<Output>),
}

/// Who learns that a request has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    /// A caller that is waiting for it, or soon will be, and so makes progress itself.
    Caller,
    /// A future, for which the background thread must make progress.
    Future,
    /// The endpoint's completion queue, under this context.
    Queue(u64),
}

pub(super) struct Request {
    pub state: State,
    pub owner: Owner,
    /// The caller's buffers, which a group's request has registered until it ends.
    pub regions: [Option<RegionId>; 2],
    /// How often the engine had been polled when its caller last tested it.
    pub tested_at: Option<u64>,
    waker: Option<Waker>,
}

#[derive(Default)]
pub(super) struct Requests {
    table: SlotMap<RequestKey, Request>,
    /// The futures that have not ended.
    futures: usize,
    /// How many requests have ever ended.
    pub ended: u64,
    /// To be woken, or just dropped, once the lock is released.
    pub wakers: Vec<Waker>,
}

impl Requests {
    pub fn insert(&mut self, owner: Owner) -> RequestKey {
        self.futures += usize::from(owner == Owner::Future);
        self.table.insert(Request {
            state: State::Starting,
            owner,
            regions: [None; 2],
            tested_at: None,
            waker: None,
        })
    }

    pub fn get_mut(&mut self, key: RequestKey) -> Option<&mut Request> {
        self.table.get_mut(key)
    }

    /// The request, if it has not ended.
    pub fn running(&mut self, key: RequestKey) -> Option<&mut Request> {
        self.table.get_mut(key).filter(|request| !matches!(request.state, State::Ended(_)))
    }

    pub fn all_running(&self) -> Vec<RequestKey> {
        self.table.iter().filter(|(_, it)| !matches!(it.state, State::Ended(_))).map(|(key, _)| key).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn has_futures(&self) -> bool {
        self.futures > 0
    }

    pub fn make_future(&mut self, key: RequestKey) {
        if let Some(request) = self.running(key).filter(|request| request.owner == Owner::Caller) {
            request.owner = Owner::Future;
            self.futures += 1;
        }
    }

    pub fn set_waker(&mut self, key: RequestKey, waker: &Waker) {
        let Some(request) = self.table.get_mut(key) else { return };
        if !request.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            // Dropping the old one here could run its owner's code under the lock.
            self.wakers.extend(request.waker.replace(waker.clone()));
        }
    }

    pub fn end(&mut self, key: RequestKey, result: Result<Output>) {
        let Some(request) = self.running(key) else { return };
        request.state = State::Ended(result);
        let (owner, waker) = (request.owner, request.waker.take());
        self.futures -= usize::from(owner == Owner::Future);
        self.wakers.extend(waker);
        self.ended += 1;
    }

    /// Removes the request if it has ended.
    pub fn take_result(&mut self, key: RequestKey) -> Option<Result<Output>> {
        if self.running(key).is_some() {
            return None;
        }
        let Request { state: State::Ended(result), waker, .. } = self.table.remove(key)? else { return None };
        self.wakers.extend(waker);
        Some(result)
    }

    /// Removes a request that has no result to keep.
    pub fn remove(&mut self, key: RequestKey) {
        if let Some(request) = self.table.remove(key) {
            self.futures -= usize::from(request.owner == Owner::Future);
        }
    }
}
