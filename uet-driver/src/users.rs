//! Finding the operations that use a region, for the rare region that is deregistered under them.
//!
//! Posting pays almost nothing for this. The index is built when it is first needed, and dropped once keeping it
//! has cost as much as building it did.

use crate::OperationId;
use crate::memory::MemoryTable;
use crate::posted::PostedTable;
use rustc_hash::FxHashMap;
use uet_core::{RegionId, Span};

pub(crate) struct RegionUsers {
    /// Some of the operations may have ended.
    by_region: FxHashMap<RegionId, Vec<OperationId>>,
    additions_left: usize,
}

impl RegionUsers {
    pub fn new(posted: &PostedTable, memory: &MemoryTable) -> Self {
        let mut users = Self { by_region: FxHashMap::default(), additions_left: 0 };
        for (id, posted) in posted.iter() {
            if let Some(span) = posted.span {
                users.insert(id, span, memory);
                users.additions_left += 1;
            }
        }
        users
    }

    /// Returns whether the index is still worth keeping.
    pub fn add(&mut self, id: OperationId, span: Span, memory: &MemoryTable) -> bool {
        self.insert(id, span, memory);
        self.additions_left = self.additions_left.saturating_sub(1);
        self.additions_left > 0
    }

    pub fn take(&mut self, region: RegionId) -> Vec<OperationId> {
        self.by_region.remove(&region).unwrap_or_default()
    }

    fn insert(&mut self, id: OperationId, span: Span, memory: &MemoryTable) {
        for region in memory.regions_behind(span.region) {
            self.by_region.entry(region).or_default().push(id);
        }
    }
}
