//! The open endpoints, found by their handles.

use crate::handles::{self, SLOT_BITS, uet_claim_id, uet_endpoint, uet_peer, uet_region};
use crate::status::{Failure, Result, UET_ERR_CLOSED, UET_ERR_SYSTEM, guard, invalid, uet_status};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};
use uet::{Endpoint, Matching, Operation, OperationId, PeerId, Region};

const MAX_ENDPOINTS: usize = 1 << SLOT_BITS;

/// Each endpoint has a lock and a cache line of its own, so threads on different endpoints never contend.
#[repr(align(64))]
struct Slot {
    /// The process that uses the slot, or 0. A forked child keeps off its parent's slots, whose locks may be held.
    process: AtomicU32,
    /// Every call holds it for reading, so closing waits for the calls that are under way.
    open: RwLock<Option<Box<OpenEndpoint>>>,
}

static SLOTS: [Slot; MAX_ENDPOINTS] =
    [const { Slot { process: AtomicU32::new(0), open: RwLock::new(None) } }; MAX_ENDPOINTS];

pub struct OpenEndpoint {
    handle: uet_endpoint,
    /// It is dropped before the regions, so that peers hear that it has closed and not that a key is wrong.
    pub endpoint: Endpoint,
    is_closing: AtomicBool,
    state: Mutex<State>,
}

/// What an endpoint's handles name, and the vectors that a batch goes through, which are kept for the next.
#[derive(Default)]
pub struct State {
    pub regions: HashMap<uet_region, Registered>,
    pub claims: HashMap<uet_claim_id, Matching>,
    pub batch: Vec<(Operation<'static>, u64)>,
    pub origins: Vec<Origin>,
    pub results: Vec<uet::Result<OperationId>>,
}

pub struct Registered {
    pub region: Region,
    pub address: usize,
}

/// Where an operation of a batch came from.
pub struct Origin {
    /// Its position in the caller's array.
    pub index: usize,
    /// The claim that it has used up, which is good again if the operation is refused.
    pub claim: Option<(uet_claim_id, Matching)>,
}

impl OpenEndpoint {
    /// Nothing may block while it is held.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn peer(&self, id: PeerId) -> uet_peer {
        handles::peer(self.handle, id)
    }

    pub fn peer_id(&self, peer: uet_peer) -> Result<PeerId> {
        handles::peer_id(self.handle, peer)
    }

    /// Whoever has taken entries from the queue calls it. One of them may have been the entry that was to wake
    /// the threads that wait, so it makes another.
    pub fn check_not_closing(&self) -> Result {
        if self.is_closing.load(SeqCst) {
            self.wake_waiter();
            return Err(Failure::new(
                UET_ERR_CLOSED,
                "another thread is closing the endpoint: stop using it",
            ));
        }
        Ok(())
    }

    /// Puts an entry in the queue. That fails only after a panic, which ends all waits by itself.
    fn wake_waiter(&self) {
        if let Ok(id) = self.endpoint.post(Operation::await_immediate(), 0) {
            let _ = self.endpoint.cancel(id);
        }
    }
}

pub fn insert(endpoint: Endpoint) -> Result<uet_endpoint> {
    for (index, slot) in SLOTS.iter().enumerate() {
        if slot.process.compare_exchange(0, uet_udp::process_id(), SeqCst, SeqCst).is_ok() {
            let handle = handles::new_endpoint(index);
            let open = OpenEndpoint { handle, endpoint, is_closing: false.into(), state: Mutex::default() };
            *slot.open.write().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(open));
            return Ok(handle);
        }
    }
    Err(Failure::new(UET_ERR_SYSTEM, format!("a process can have {MAX_ENDPOINTS} endpoints: close some")))
}

/// Takes an endpoint out of the table, once the calls that other threads are making on it have returned.
pub fn remove(handle: uet_endpoint) -> Result<Option<Box<OpenEndpoint>>> {
    with_open(handle, |open| {
        if open.is_closing.swap(true, SeqCst) {
            return Err(unknown(handle));
        }
        open.wake_waiter();
        Ok(())
    })?;
    let slot = &SLOTS[handles::slot_of(handle)];
    let open = slot.open.write().unwrap_or_else(PoisonError::into_inner).take();
    slot.process.store(0, SeqCst);
    Ok(open)
}

/// The body of every exported function that takes an endpoint.
pub fn call(handle: uet_endpoint, body: impl FnOnce(&OpenEndpoint) -> Result) -> uet_status {
    guard(|| with_open(handle, |open| body(open).map_err(|failure| failure.name_peer(|id| open.peer(id)))))
}

fn with_open(handle: uet_endpoint, body: impl FnOnce(&OpenEndpoint) -> Result) -> Result {
    let slot = &SLOTS[handles::slot_of(handle)];
    let process = slot.process.load(SeqCst);
    if process == 0 {
        return Err(unknown(handle));
    }
    if process != uet_udp::process_id() {
        return Err(invalid(format!(
            "this process was forked from process {process}, and cannot use its endpoints: open a new one"
        )));
    }
    match &*slot.open.read().unwrap_or_else(PoisonError::into_inner) {
        Some(open) if open.handle == handle => body(open),
        _ => Err(unknown(handle)),
    }
}

fn unknown(handle: uet_endpoint) -> Failure {
    invalid(format!(
        "{handle:#x} is no open endpoint: use one from uet_endpoint_open that has not been closed"
    ))
}
