//! One rank of a group: forming it, and ending it.

mod calls;
mod collective;
mod engines;
mod messages;
mod rotation;

pub use collective::{Collective, Reduction};

use crate::engine::{Engine, GroupId, GroupOperation, Operation, Plan, Product, Request};
use crate::lending::write_blocking;
use crate::rendezvous::{self, Met};
use crate::runtime::{Runtime, Shared};
use crate::{Config, Counters, Error, ErrorKind, PathReport, ReduceOp, Result, Status};
use std::sync::Arc;
use std::time::Duration;
use uet_collective::{Descriptor, Kind};

/// One rank of a group. Every rank must start the same collectives in the same order; several may
/// be under way at once, and any thread may start them.
///
/// When a collective fails on one rank it fails on all that have not finished it, and so does every
/// later call: form a new group to go on. Errors name ranks by their numbers in the whole job.
///
/// Dropping it tells the other ranks, and waits, usually for a round trip, until they need nothing
/// more from this one. [`Communicator::close`] also checks that all made the same calls.
pub struct Communicator {
    runtime: Arc<Runtime>,
    id: GroupId,
    rank: u32,
    size: u32,
    precise: bool,
    /// The same rank on its other engines.
    helpers: Vec<Self>,
}

impl Communicator {
    /// Joins the group that the environment describes: see [`Config`].
    pub fn from_env() -> Result<Self> {
        Self::join(&Config::from_env()?)
    }

    /// Meets the other ranks at rank 0. It blocks until all have come and answered over UDP.
    /// [`Candidate`](crate::Candidate) forms a group without a meeting place.
    pub fn join(config: &Config) -> Result<Self> {
        config.check()?;
        // All have just been heard from, so silence now is not lateness.
        Self::form(rendezvous::meet(config)?, config, config.peer_timeout.min(config.startup_timeout))
    }

    pub(crate) fn form(met: Met, config: &Config, patience: Duration) -> Result<Self> {
        let (rank, size) = (met.rank, met.addresses.len() as u32);
        let address = met.link.address();
        let mut engine = Engine::new(met.link, met.terms, met.domain, config)?;
        let (id, offered) = (engine.join(rank, &met.addresses)?, engine.longest_datagram());
        let runtime = Arc::new(Runtime::start(engine)?);
        let mut group = Self { runtime, id, rank, size, precise: config.precise, helpers: Vec::new() };
        let agree = || {
            let passing =
                group.survey(None, Plan::StartUp(patience))?.into_iter().map(|it| it.longest_datagram);
            let mut least = [passing.fold(offered, usize::min) as u64];
            group.allreduce(&mut least, ReduceOp::Min).map(|()| least[0] as usize)
        };
        let longest =
            agree().map_err(|error: Error| Error::new(error.kind(), format!("at start-up: {error}")))?;
        if longest < offered && rank == 0 {
            tracing::warn!(
                "the network drops datagrams of {offered} bytes, so all ranks will send at most {longest}: check the MTU of each hop"
            );
        }
        group.runtime.change(|engine| engine.limit_datagrams(longest))??;
        group.add_engines(address, config)?;
        tracing::info!(rank, size, datagram = longest, "joined the group");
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

    /// The group of these ranks, numbered in this order. Only they call it, and it sends nothing.
    /// It shares this group's sockets, but has its own order of calls, and fails or ends by itself.
    pub fn subgroup(&self, ranks: &[u32]) -> Result<Self> {
        ranks.iter().try_for_each(|&rank| self.check_rank(rank))?;
        let distinct = ranks.iter().collect::<std::collections::HashSet<_>>().len() == ranks.len();
        let rank = ranks.iter().position(|&rank| rank == self.rank).filter(|_| distinct);
        let rank = rank.ok_or_else(|| {
            Error::invalid(format!("a subgroup must list each rank once, and rank {} among them", self.rank))
        })? as u32;
        let id = self.runtime.change(|engine| engine.subgroup(self.id, ranks, rank))?;
        let helpers = self.helpers.iter().map(|it| it.subgroup(ranks)).collect::<Result<_>>()?;
        Ok(Self {
            runtime: self.runtime.clone(),
            id,
            rank,
            size: ranks.len() as u32,
            precise: self.precise,
            helpers,
        })
    }

    /// A collective that makes a [subgroup](Self::subgroup) of the ranks of each `colour`, ordered by `key` and then by rank.
    pub fn split(&self, colour: u32, key: i32) -> Result<Self> {
        let mut all = vec![[0; 2]; self.size as usize];
        self.allgather_into(&[i64::from(colour), key.into()], all.as_flattened_mut())?;
        let mut ranks: Vec<_> =
            (0..self.size).filter(|&rank| all[rank as usize][0] == i64::from(colour)).collect();
        ranks.sort_by_key(|&rank| all[rank as usize][1]);
        self.subgroup(&ranks)
    }

    /// Fails every operation of the group, now and later, on this rank at once and on the others as soon as they hear.
    pub fn abort(&self, reason: &str) {
        let error = Error::new(ErrorKind::Aborted, format!("the group was aborted: {reason}"));
        let _ = self.runtime.change(|engine| engine.fail_group(self.id, &error));
        self.helpers.iter().for_each(|it| it.abort(reason));
    }

    /// Waits until every rank has closed the group, or one has dropped it. It reports a disagreement
    /// that no call has, as between two ranks that each took itself for the root.
    pub fn close(self) -> Result<()> {
        let request = Request::new(Descriptor::new(Kind::Close, 0, uet_core::DType::U8));
        write_blocking(&self.runtime.shared, None, &mut [], self.operation(GroupOperation::Call(request)))
            .map(drop)
    }

    /// Running totals of this rank's packets and repairs. They are all 0 in a forked child.
    pub fn counters(&self) -> Counters {
        let first = self.runtime.inspect(|engine| engine.counters()).unwrap_or_default();
        self.helpers.iter().map(Self::counters).chain([first]).sum()
    }

    /// Counters for each peer and path, and whom each operation is waiting for. The paths are the first engine's.
    pub fn status(&self) -> Result<Status> {
        let mut status = self.runtime.inspect(Engine::status)?;
        for helper in &self.helpers {
            let theirs = helper.status()?;
            status.counters = [status.counters, theirs.counters].into_iter().sum();
            status.waiting.extend(theirs.waiting);
        }
        status.waiting.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        Ok(status)
    }

    /// Measures the way to another rank, which need not make any call. It takes about half a second.
    pub fn probe(&self, rank: u32) -> Result<PathReport> {
        self.check_rank(rank)?;
        Ok(self.survey(Some(rank), Plan::Thorough)?.remove(0))
    }

    fn survey(&self, rank: Option<u32>, plan: Plan) -> Result<Vec<PathReport>> {
        match write_blocking(
            &self.runtime.shared,
            None,
            &mut [],
            self.operation(GroupOperation::Survey(rank, plan)),
        )? {
            Some(Product::Reports(reports)) => Ok(reports),
            _ => unreachable!("a survey ends with its reports"),
        }
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.runtime.shared
    }

    fn operation(&self, operation: GroupOperation) -> Operation {
        Operation::InGroup(self.id, operation)
    }

    fn check_rank(&self, rank: u32) -> Result<()> {
        if rank < self.size {
            Ok(())
        } else {
            Err(Error::invalid(format!(
                "there is no rank {rank}: the group's run from 0 to {}",
                self.size - 1
            )))
        }
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        let _ = self.runtime.change(|engine| engine.leave(self.id));
    }
}

impl std::fmt::Debug for Communicator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank)
            .field("size", &self.size)
            .finish_non_exhaustive()
    }
}
