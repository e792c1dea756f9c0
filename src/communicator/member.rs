//! A rank's place in one group on one engine.

use crate::engine::Work;
use crate::request::block_on;
use crate::runtime::{Runtime, Shared};
use std::sync::Arc;
use uet_collective::group::{GroupId, Groups};
use uet_core::Nanos;
use uet_driver::{Driver, PathReport, ProbePlan, Result};

/// Dropping it leaves the group, and closes the engine if no other group uses it.
pub(super) struct Member {
    pub runtime: Arc<Runtime>,
    pub group: GroupId,
}

impl Member {
    pub fn shared(&self) -> &Arc<Shared> {
        &self.runtime.shared
    }

    pub fn change<R>(&self, change: impl FnOnce(&mut Groups, &mut Driver, Nanos) -> R) -> Result<R> {
        self.runtime.change(|engine| engine.with_groups(change))?
    }

    pub fn subgroup(&self, ranks: &[u32]) -> Result<Self> {
        let group = self.change(|groups, driver, now| groups.subgroup(driver, now, self.group, ranks))??;
        Ok(Self { runtime: self.runtime.clone(), group })
    }

    /// Probes one rank, or this one's neighbours.
    pub fn probe(&self, rank: Option<u32>, plan: ProbePlan) -> Result<Vec<PathReport>> {
        block_on(self.shared(), Work::Probes { group: self.group, rank, plan })?.reports()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let _ = self.change(|groups, driver, now| groups.leave(driver, now, self.group));
    }
}
