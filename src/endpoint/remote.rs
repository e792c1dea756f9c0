//! Operations on a peer's memory.

use super::{Endpoint, operation};
use crate::engine::Operation;
use crate::lending::{Owned, read_blocking, write_blocking};
use crate::pending::{bits, fetched, immediate};
use crate::{AtomicOp, Element, Immediate, Pending, PendingFetch, PendingImmediate, Remote, Result};
use uet_core::Message;

fn fetching<T: Element>(at: Remote, op: AtomicOp, operand: T, comparand: T) -> Operation {
    Operation::Send(Message::fetch(at, op, T::DTYPE, bits(operand), bits(comparand)))
}

impl Endpoint {
    /// Writes under 4 GiB. It returns once all has landed; the peer's program is not told.
    pub fn write(&self, at: Remote, data: &[u8]) -> Result<()> {
        read_blocking(&self.runtime.shared, data, operation(|span| Message::write(at, span, None))).map(drop)
    }

    /// The same, and then the peer's [`Endpoint::wait_immediate`] gets `immediate`. Unless the delivery is
    /// ordered, this is the only sign that a write has landed which cannot overtake it.
    pub fn write_immediate(&self, at: Remote, data: &[u8], immediate: u64) -> Result<()> {
        read_blocking(&self.runtime.shared, data, operation(|span| Message::write(at, span, Some(immediate))))
            .map(drop)
    }

    /// Waits for a write with immediate data to have landed in any of this endpoint's regions.
    pub fn wait_immediate(&self) -> Result<Immediate> {
        write_blocking(&self.runtime.shared, None, &mut [], Operation::AwaitImmediate).map(immediate)
    }

    /// Fills `buffer`, of under 4 GiB. Each packet's bytes are read as it leaves the peer.
    pub fn read(&self, at: Remote, buffer: &mut [u8]) -> Result<()> {
        write_blocking(&self.runtime.shared, None, buffer, operation(|span| Message::read(at, span)))
            .map(drop)
    }

    /// Applies `op` to as many elements as there are operands: atomically for each, and exactly once.
    pub fn atomic<T: Element>(&self, at: Remote, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.atomic_async(at, op, operands).wait().map(drop).map_err(Into::into)
    }

    /// Applies `op` to one element, and returns what it was.
    pub fn fetch<T: Element>(&self, at: Remote, op: AtomicOp, operand: T) -> Result<T> {
        self.fetch_comparing(at, op, operand, T::zeroed())
    }

    /// The same for an `op` that has a comparand.
    pub fn fetch_comparing<T: Element>(
        &self,
        at: Remote,
        op: AtomicOp,
        operand: T,
        comparand: T,
    ) -> Result<T> {
        read_blocking(&self.runtime.shared, &[], fetching(at, op, operand, comparand)).map(fetched)
    }

    /// Stores `new` if the element equals `expected`, and returns what it was.
    pub fn compare_swap<T: Element>(&self, at: Remote, expected: T, new: T) -> Result<T> {
        self.fetch_comparing(at, AtomicOp::SwapIfEqual, new, expected)
    }

    /// Starts [`Endpoint::write`].
    pub fn write_async(&self, at: Remote, data: Vec<u8>) -> Pending<u8> {
        Pending(self.start(data, operation(|span| Message::write(at, span, None))))
    }

    /// Starts [`Endpoint::write_immediate`].
    pub fn write_immediate_async(&self, at: Remote, data: Vec<u8>, immediate: u64) -> Pending<u8> {
        Pending(self.start(data, operation(|span| Message::write(at, span, Some(immediate)))))
    }

    /// Starts [`Endpoint::wait_immediate`].
    pub fn wait_immediate_async(&self) -> PendingImmediate<u8> {
        PendingImmediate(self.start(Vec::new(), Operation::AwaitImmediate))
    }

    /// Starts [`Endpoint::read`].
    pub fn read_async(&self, at: Remote, buffer: Vec<u8>) -> Pending<u8> {
        Pending(self.start(buffer, operation(|span| Message::read(at, span))))
    }

    /// Starts [`Endpoint::atomic`], on a big-endian copy of the operands, with which it ends.
    pub fn atomic_async<T: Element>(&self, at: Remote, op: AtomicOp, operands: &[T]) -> Pending<u8> {
        let mut bytes: Vec<u8> = bytemuck::cast_slice(operands).to_vec();
        bytes.chunks_mut(size_of::<T>()).for_each(<[u8]>::reverse);
        Pending(self.start(bytes, operation(|span| Message::atomic(at, op, T::DTYPE, span))))
    }

    /// Starts [`Endpoint::fetch`].
    pub fn fetch_async<T: Element>(&self, at: Remote, op: AtomicOp, operand: T) -> PendingFetch<T> {
        self.fetch_comparing_async(at, op, operand, T::zeroed())
    }

    /// Starts [`Endpoint::fetch_comparing`].
    pub fn fetch_comparing_async<T: Element>(
        &self,
        at: Remote,
        op: AtomicOp,
        operand: T,
        comparand: T,
    ) -> PendingFetch<T> {
        PendingFetch(self.start(Vec::new(), fetching(at, op, operand, comparand)))
    }

    /// Starts [`Endpoint::compare_swap`].
    pub fn compare_swap_async<T: Element>(&self, at: Remote, expected: T, new: T) -> PendingFetch<T> {
        self.fetch_comparing_async(at, AtomicOp::SwapIfEqual, new, expected)
    }

    fn start<T: Element>(&self, buffer: Vec<T>, operation: Operation) -> Owned<T> {
        Owned::start(&self.runtime.shared, None, buffer, Ok(operation))
    }
}
