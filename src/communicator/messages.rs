//! Tagged messages between two ranks.

use super::Communicator;
use crate::engine::{GroupOperation, Operation};
use crate::lending::{Owned, read_blocking, write_blocking};
use crate::pending::received;
use crate::{Element, Pending, PendingMessage, Received, Result};

impl Communicator {
    /// Sends a message of under 4 GiB. It returns once the other rank has all of it, which for one
    /// above 1 MiB, or when many are waiting, means once that rank has started its receive.
    pub fn send<T: Element>(&self, to: u32, tag: u32, data: &[T]) -> Result<()> {
        read_blocking(&self.runtime.shared, bytemuck::cast_slice(data), self.sending(to, tag)?).map(drop)
    }

    /// Receives into the start of `buffer` the next message with this tag, from one rank or with `None` from any.
    pub fn recv<T: Element>(
        &self,
        from: impl Into<Option<u32>>,
        tag: u32,
        buffer: &mut [T],
    ) -> Result<Received> {
        let operation = self.receiving(from.into(), tag)?;
        received(
            write_blocking(&self.runtime.shared, None, bytemuck::cast_slice_mut(buffer), operation)?,
            size_of::<T>(),
        )
    }

    /// Starts [`Communicator::send`].
    pub fn send_async<T: Element>(&self, to: u32, tag: u32, data: Vec<T>) -> Pending<T> {
        Pending(Owned::start(&self.runtime.shared, None, data, self.sending(to, tag)))
    }

    /// Starts [`Communicator::recv`].
    pub fn recv_async<T: Element>(
        &self,
        from: impl Into<Option<u32>>,
        tag: u32,
        buffer: Vec<T>,
    ) -> PendingMessage<T> {
        PendingMessage(Owned::start(&self.runtime.shared, None, buffer, self.receiving(from.into(), tag)))
    }

    pub(crate) fn sending(&self, to: u32, tag: u32) -> Result<Operation> {
        self.check_rank(to).map(|()| self.operation(GroupOperation::Send { to, tag }))
    }

    pub(crate) fn receiving(&self, from: Option<u32>, tag: u32) -> Result<Operation> {
        self.check_rank(from.unwrap_or(0)).map(|()| self.operation(GroupOperation::Recv { from, tag }))
    }
}
