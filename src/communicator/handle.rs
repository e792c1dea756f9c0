//! The communicator's methods.

use super::collective::{CheckedCall, Collective, Counts, Reduction};
use super::rank::Rank;
use super::raw::{InFlight, RawCalls};
use super::{rotation, start_up};
use crate::bootstrap::{self, Membership};
use crate::config::Config;
use crate::offload::offload;
use crate::pending::{Pending, PendingInto, PendingMessage, Received, received};
use crate::request::{Owned, Request, Start, block_on, lend_mut, lend_ref};
use crate::status::Status;
use bytemuck::{cast_slice, cast_slice_mut};
use std::path::Path;
use uet_collective::{Element, Kind};
use uet_core::{Counters, DType};
use uet_driver::{PathReport, ProbePlan, Result};

/// One rank of a group. Every rank must start the same collectives in the same order; several may
/// be under way at once, and any thread may start them.
///
/// When a collective fails on one rank it fails on all that have not finished it, and so does every
/// later call: form a new group to go on. Errors name ranks by their numbers in the whole job.
///
/// Dropping it tells the other ranks, and waits, usually for a round trip, until they need nothing
/// more from this one. Sends that are under way get up to 30 s to be received. [`Communicator::close`] also checks that all made the same calls.
pub struct Communicator(Rank);

/// Forming and ending groups.
impl Communicator {
    /// Joins the group that the environment describes: see [`Config`].
    pub fn from_env() -> Result<Self> {
        Self::join(&Config::from_env()?)
    }

    /// Meets the other ranks at rank 0. It blocks until all have come and answered over UDP.
    /// [`Candidate`](crate::Candidate) forms a group without a meeting place.
    pub fn join(config: &Config) -> Result<Self> {
        config.check()?;
        Self::form(bootstrap::run(config)?, config)
    }

    /// Starts [`Communicator::join`], without blocking the caller's thread.
    pub fn join_async(config: &Config) -> impl Future<Output = Result<Self>> + Send + use<> {
        let config = config.clone();
        offload(move || Self::join(&config))
    }

    pub(crate) fn form(membership: Membership, config: &Config) -> Result<Self> {
        start_up::form(membership, config).map(Self)
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> u32 {
        self.0.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> u32 {
        self.0.size
    }

    /// The group of these ranks, numbered in this order. Only they call it, and it sends nothing.
    /// It shares this group's sockets, but has its own order of calls, and fails or ends by itself.
    pub fn subgroup(&self, ranks: &[u32]) -> Result<Self> {
        self.0.subgroup(ranks).map(Self)
    }

    /// A collective that makes a [subgroup](Self::subgroup) of the ranks of each `colour`, ordered by `key` and then by rank.
    pub fn split(&self, colour: u32, key: i32) -> Result<Self> {
        let mut all = vec![[0; 2]; self.size() as usize];
        self.allgather_into(&[i64::from(colour), key.into()], all.as_flattened_mut())?;
        let mut ranks: Vec<_> =
            (0..self.size()).filter(|&rank| all[rank as usize][0] == i64::from(colour)).collect();
        ranks.sort_by_key(|&rank| all[rank as usize][1]);
        self.subgroup(&ranks)
    }

    /// A collective that moves an encrypted job to a new key, made of this file and fresh bits from every
    /// rank. Other calls go on meanwhile. Unless all ranks can read the same contents, the old key stays.
    pub fn rotate_key(&self, key_file: impl AsRef<Path>) -> Result<()> {
        rotation::rotate_key(&self.0, key_file.as_ref())
    }

    /// Fails every operation of the group, now and later, on this rank at once and on the others as soon as they hear.
    pub fn abort(&self, reason: &str) {
        self.0.abort(reason);
    }

    /// Waits until every rank has closed the group, or one has dropped it. It reports a disagreement
    /// that no call has, as between two ranks that each took itself for the root.
    pub fn close(self) -> Result<()> {
        self.0.run_without_data(Kind::Close)
    }

    /// For a binding that is about to drop several groups: starts this one's wait for its sends, so that the waits
    /// overlap. Returns whether it has any.
    #[doc(hidden)]
    pub fn begin_leaving(&self) -> bool {
        self.0.first().begin_leaving().is_some()
    }

    /// Starts [`Communicator::close`], without blocking the caller's thread. After an [abort](Self::abort) it waits
    /// for no other rank's call, and so does what dropping the group does.
    pub fn close_async(self) -> impl Future<Output = Result<()>> + Send + use<> {
        offload(move || self.close())
    }
}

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

/// Collectives: four general ways to make one, and a name for each blocking form.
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
        self.0.run_without_data(Kind::Barrier)
    }

    /// Makes a collective in place.
    pub fn run<T: Element>(&self, collective: Collective, data: &mut [T]) -> Result<()> {
        self.0.run(collective, None, data)
    }

    /// Makes a collective out of place.
    pub fn run_into<T: Element>(&self, collective: Collective, input: &[T], output: &mut [T]) -> Result<()> {
        self.0.run(collective, Some(input), output)
    }

    /// Starts a collective in place.
    pub fn start<T: Element>(&self, collective: Collective, data: Vec<T>) -> Pending<T> {
        Pending(self.start_owned(collective, None, data))
    }

    /// Starts a collective out of place.
    pub fn start_into<T: Element>(
        &self,
        collective: Collective,
        input: Vec<T>,
        output: Vec<T>,
    ) -> PendingInto<T> {
        PendingInto(self.start_owned(collective, Some(input), output))
    }

    /// Starts [`Communicator::allreduce`].
    pub fn allreduce_async<T: Element>(&self, data: Vec<T>, op: impl Into<Reduction>) -> Pending<T> {
        self.start(Collective::AllReduce(op.into()), data)
    }

    /// Starts [`Communicator::barrier`]. It ends with an empty buffer.
    pub fn barrier_async(&self) -> Pending<u8> {
        let call = CheckedCall::without_data(Kind::Barrier);
        Pending(Owned::start(None, Vec::new(), |input, output| {
            self.0.start(call, input, output, Start::Background)
        }))
    }

    /// Takes the turn of a collective that this rank cannot make, as a binding must when it refuses an
    /// argument. The other ranks then get an error, and not the data of this rank's next call.
    pub fn skip_call(&self) {
        self.0.skip_call();
    }

    fn start_owned<T: Element>(
        &self,
        collective: Collective,
        input: Option<Vec<T>>,
        output: Vec<T>,
    ) -> Owned<T> {
        let counts = Counts { dtype: T::DTYPE, input: input.as_ref().map(Vec::len), output: output.len() };
        Owned::start(input, output, |input, output| match self.0.check(collective, counts) {
            Ok(call) => self.0.start(call, input, output, Start::Background),
            Err(error) => Request::failed(error),
        })
    }
}

/// Tagged messages between two ranks.
impl Communicator {
    /// Sends a message of under 4 GiB. It returns once the other rank has all of it, which for one
    /// above 1 MiB, or when many are waiting, means once that rank has started its receive.
    pub fn send<T: Element>(&self, to: u32, tag: u32, data: &[T]) -> Result<()> {
        lend_ref(cast_slice(data), |data| block_on(self.0.first().shared(), self.0.sending(to, tag, data)))?
            .success()
    }

    /// Receives into the start of `buffer` the next message with this tag, from one rank or with `None` from any.
    pub fn recv<T: Element>(
        &self,
        from: impl Into<Option<u32>>,
        tag: u32,
        buffer: &mut [T],
    ) -> Result<Received> {
        let receive = |buffer| block_on(self.0.first().shared(), self.0.receiving(from.into(), tag, buffer));
        received(&lend_mut(cast_slice_mut(buffer), receive)?, size_of::<T>())
    }

    /// Starts [`Communicator::send`].
    pub fn send_async<T: Element>(&self, to: u32, tag: u32, data: Vec<T>) -> Pending<T> {
        Pending(Owned::start(None, data, |_, data| {
            Request::start(self.0.first().shared(), self.0.sending(to, tag, data), Start::Background)
        }))
    }

    /// Starts [`Communicator::recv`].
    pub fn recv_async<T: Element>(
        &self,
        from: impl Into<Option<u32>>,
        tag: u32,
        buffer: Vec<T>,
    ) -> PendingMessage<T> {
        PendingMessage(Owned::start(None, buffer, |_, buffer| {
            Request::start(
                self.0.first().shared(),
                self.0.receiving(from.into(), tag, buffer),
                Start::Background,
            )
        }))
    }
}

/// Memory that Rust does not own.
#[allow(unsafe_code, reason = "they pass on their callers' promises")]
impl Communicator {
    /// The calls on raw memory. The four methods below are short for its own.
    pub fn raw(&self) -> RawCalls<'_> {
        RawCalls::new(&self.0)
    }

    /// [`RawCalls::collective`].
    ///
    /// # Safety
    /// As there.
    pub unsafe fn start_raw(
        &self,
        collective: Collective,
        dtype: DType,
        input: Option<*const [u8]>,
        output: *mut [u8],
    ) -> InFlight {
        // SAFETY: as the caller promises.
        unsafe { self.raw().collective(collective, dtype, input, output) }
    }

    /// [`RawCalls::barrier`].
    pub fn barrier_raw(&self) -> InFlight {
        self.raw().barrier()
    }

    /// [`RawCalls::send`].
    ///
    /// # Safety
    /// As there.
    pub unsafe fn send_raw(&self, to: u32, tag: u32, data: *const [u8]) -> InFlight {
        // SAFETY: as the caller promises.
        unsafe { self.raw().send(to, tag, data) }
    }

    /// [`RawCalls::recv`].
    ///
    /// # Safety
    /// As there.
    pub unsafe fn recv_raw(&self, from: Option<u32>, tag: u32, dtype: DType, buffer: *mut [u8]) -> InFlight {
        // SAFETY: as the caller promises.
        unsafe { self.raw().recv(from, tag, dtype, buffer) }
    }
}

/// Looking at a running rank.
impl Communicator {
    /// Running totals of this rank's packets and repairs. They are all 0 in a forked child.
    pub fn counters(&self) -> Counters {
        self.0.members.iter().map(|member| member.runtime.counters()).sum()
    }

    /// Counters for each peer and path, and whom each operation is waiting for. The paths are the first engine's.
    pub fn status(&self) -> Result<Status> {
        self.0.observer().status()
    }

    /// Measures the way to another rank, which need not make any call. It takes about half a second.
    pub fn probe(&self, rank: u32) -> Result<PathReport> {
        Ok(self.0.first().probe(Some(rank), ProbePlan::Measure)?.remove(0))
    }

    /// Measures the [rate of each path](PathReport::rates) to another rank. Other traffic distorts it.
    pub fn probe_rates(&self, rank: u32) -> Result<Vec<Option<u64>>> {
        Ok(self.0.first().probe(Some(rank), ProbePlan::Rates)?.remove(0).rates)
    }
}

impl std::fmt::Debug for Communicator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
