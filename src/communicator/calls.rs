//! The collectives: four general ways to make one, and a name for each blocking form.

use super::{Collective, Communicator, Reduction};
use crate::engine::{GroupOperation, Operation, Request};
use crate::lending::{Owned, write_blocking};
use crate::{Element, Pending, PendingInto, Result};
use bytemuck::{cast_slice, cast_slice_mut};
use uet_collective::{Descriptor, Kind};

macro_rules! named {
    ($($variant:ident: $in_place:ident, $into:ident($($name:ident: $type:ty),*) => $collective:expr;)*) => {$(
        #[doc = concat!("[`Collective::", stringify!($variant), "`] in place.")]
        pub fn $in_place<T: Element>(&self, data: &mut [T], $($name: $type),*) -> Result<()> {
            self.run($collective, data)
        }

        #[doc = concat!("[`Collective::", stringify!($variant), "`] out of place.")]
        pub fn $into<T: Element>(&self, input: &[T], output: &mut [T], $($name: $type),*) -> Result<()> {
            self.run_into($collective, input, output)
        }
    )*};
}

impl Communicator {
    named! {
        AllReduce: allreduce, allreduce_into(op: impl Into<Reduction>) => Collective::AllReduce(op.into());
        ReduceScatter: reduce_scatter, reduce_scatter_into(op: impl Into<Reduction>) => Collective::ReduceScatter(op.into());
        AllGather: allgather, allgather_into() => Collective::AllGather;
        Broadcast: broadcast, broadcast_into(root: u32) => Collective::Broadcast(root);
        Reduce: reduce, reduce_into(op: impl Into<Reduction>, root: u32) => Collective::Reduce(op.into(), root);
        Gather: gather, gather_into(root: u32) => Collective::Gather(root);
        Scatter: scatter, scatter_into(root: u32) => Collective::Scatter(root);
        AllToAll: alltoall, alltoall_into() => Collective::AllToAll;
        AllToAllV: alltoallv, alltoallv_into(sent: &[usize], received: &[usize]) => Collective::AllToAllV(sent, received);
    }

    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        write_blocking(&self.runtime.shared, None, &mut [], self.barrier_operation()).map(drop)
    }

    /// Makes a collective in place.
    pub fn run<T: Element>(&self, collective: Collective, data: &mut [T]) -> Result<()> {
        let operation = self.request(collective, T::DTYPE, None, data.len())?;
        write_blocking(&self.runtime.shared, None, cast_slice_mut(data), operation).map(drop)
    }

    /// Makes a collective out of place.
    pub fn run_into<T: Element>(&self, collective: Collective, input: &[T], output: &mut [T]) -> Result<()> {
        let operation = self.request(collective, T::DTYPE, Some(input.len()), output.len())?;
        write_blocking(&self.runtime.shared, Some(cast_slice(input)), cast_slice_mut(output), operation)
            .map(drop)
    }

    /// Starts a collective in place.
    pub fn start<T: Element>(&self, collective: Collective, data: Vec<T>) -> Pending<T> {
        let operation = self.request(collective, T::DTYPE, None, data.len());
        Pending(Owned::start(&self.runtime.shared, None, data, operation))
    }

    /// Starts a collective out of place.
    pub fn start_into<T: Element>(
        &self,
        collective: Collective,
        input: Vec<T>,
        output: Vec<T>,
    ) -> PendingInto<T> {
        let operation = self.request(collective, T::DTYPE, Some(input.len()), output.len());
        PendingInto(Owned::start(&self.runtime.shared, Some(input), output, operation))
    }

    /// Starts [`Communicator::allreduce`].
    pub fn allreduce_async<T: Element>(&self, data: Vec<T>, op: impl Into<Reduction>) -> Pending<T> {
        self.start(Collective::AllReduce(op.into()), data)
    }

    /// Starts [`Communicator::barrier`]. It ends with an empty buffer.
    pub fn barrier_async(&self) -> Pending<u8> {
        Pending(Owned::start(&self.runtime.shared, None, Vec::new(), Ok(self.barrier_operation())))
    }

    pub(crate) fn barrier_operation(&self) -> Operation {
        let descriptor = Descriptor::new(Kind::Barrier, 0, u8::DTYPE);
        self.operation(GroupOperation::Call(Request::new(descriptor)))
    }
}
