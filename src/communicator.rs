//! One rank of a group, and its collectives.

use crate::engine::{Collective, Engine, Operation};
use crate::lending::write_blocking;
use crate::runtime::Runtime;
use crate::{Config, Counters, Element, Error, Pending, ReduceOp, Result, rendezvous};

/// One rank of a group. Every rank must start the same collectives in the same order; several may
/// be under way at once.
///
/// When a call fails on one rank it fails on all that have not finished it, and so does every later
/// call: form a new group to go on. Dropping it waits, usually for a round trip, until the other
/// ranks need nothing more from this one.
pub struct Communicator {
    runtime: Runtime,
    rank: u32,
    size: u32,
}

impl Communicator {
    /// Joins the group that the environment describes: see [`Config`].
    pub fn from_env() -> Result<Self> {
        Self::join(&Config::from_env()?)
    }

    /// Blocks until every rank has joined and answered over UDP.
    pub fn join(config: &Config) -> Result<Self> {
        config.check()?;
        let met = rendezvous::meet(config)?;
        let (rank, size) = (met.rank, met.addresses.len() as u32);
        let mut engine = Engine::new(met.link, &met.terms, config)?;
        engine.join(rank, &met.addresses, &met.terms)?;
        let group = Self { runtime: Runtime::start(engine)?, rank, size };
        group.barrier()?;
        tracing::info!(rank, size, payload = met.terms.payload(), "joined the group");
        Ok(group)
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        write_blocking(&self.runtime.progress, &mut [], Operation::Collective(Collective::Barrier)).map(drop)
    }

    /// Replaces each element by its reduction over all ranks. The result has the same bits on every
    /// rank, whatever the network does.
    pub fn allreduce<T: Element>(&self, data: &mut [T], op: ReduceOp) -> Result<()> {
        let operation = allreduce(data, op);
        write_blocking(&self.runtime.progress, bytemuck::cast_slice_mut(data), operation).map(drop)
    }

    /// [`Communicator::allreduce`] from `input` into `output`, which must be as long.
    pub fn allreduce_into<T: Element>(&self, input: &[T], output: &mut [T], op: ReduceOp) -> Result<()> {
        if input.len() != output.len() {
            let (input, output) = (input.len(), output.len());
            return Err(Error::invalid(format!(
                "allreduce of {input} elements into {output}: make both as long"
            )));
        }
        output.copy_from_slice(input);
        self.allreduce(output, op)
    }

    /// Starts [`Communicator::barrier`]. It ends with an empty buffer.
    pub fn barrier_async(&self) -> Pending<u8> {
        Pending::start(&self.runtime.progress, Vec::new(), Operation::Collective(Collective::Barrier))
    }

    /// Starts [`Communicator::allreduce`].
    pub fn allreduce_async<T: Element>(&self, data: Vec<T>, op: ReduceOp) -> Pending<T> {
        let operation = allreduce(&data, op);
        Pending::start(&self.runtime.progress, data, operation)
    }

    /// Running totals of this rank's packets and repairs.
    pub fn counters(&self) -> Counters {
        self.runtime.progress.inspect(|engine| engine.counters())
    }
}

fn allreduce<T: Element>(data: &[T], op: ReduceOp) -> Operation {
    Operation::Collective(Collective::AllReduce { count: data.len() as u64, dtype: T::DTYPE, op })
}

impl std::fmt::Debug for Communicator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank)
            .field("size", &self.size)
            .finish_non_exhaustive()
    }
}
