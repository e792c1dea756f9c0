//! What a rank has asked of its groups and is waiting for, and how each such request ends.

use super::call::RunningCall;
use super::tags::GroupId;
use super::transfers::TransferId;
use uet_core::{Nanos, PeerId};
use uet_driver::{Error, PathReport, Result};

/// The end of a request. The groups never name its spans again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupCompletion {
    /// What the request was started with.
    pub context: u64,
    /// What came of it.
    pub result: Result<Outcome>,
}

/// What a request that has succeeded has to report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// A call or a send: nothing.
    Done,
    /// A receive.
    #[non_exhaustive]
    Received {
        /// The sender's rank in the group.
        from: u32,
        /// The message's length in bytes.
        len: u32,
    },
    /// Probes: a report on each rank that was probed.
    Probed(Vec<PathReport>),
}

/// A request that has not ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UnfinishedRequest {
    /// What it is, in words.
    pub operation: String,
    /// When it was started.
    pub started: Nanos,
    /// The ranks of the whole job that it has an open transfer with.
    pub ranks: Vec<u32>,
}

#[allow(clippy::large_enum_variant, reason = "boxing a call would allocate for every collective")]
pub(super) enum Work {
    Call(RunningCall),
    Send { to: PeerId, transfer: TransferId },
    Recv { from: Option<PeerId>, transfer: TransferId },
    Probes { transfers: Vec<TransferId>, reports: Vec<PathReport> },
}

pub(super) struct Request {
    pub work: Work,
    pub group: GroupId,
    pub context: u64,
    /// Moved on by the time for which this process has been stopped since.
    pub started: Nanos,
    /// How long after that a thread blocked on it.
    pub blocked_after: Option<Nanos>,
    /// In place of the groups'.
    pub timeout: Option<Nanos>,
    pub next_comparison: Nanos,
    /// When and how it fails, unless a better reason comes first.
    pub deferred_error: Option<(Nanos, Error)>,
}

impl Request {
    pub fn new(work: Work, group: GroupId, context: u64, now: Nanos) -> Self {
        Self {
            work,
            group,
            context,
            started: now,
            blocked_after: None,
            timeout: None,
            next_comparison: 0,
            deferred_error: None,
        }
    }

    /// Since when the program has been waiting for it. A message may rightly be posted long before it is needed, and
    /// a receive from any rank may be that of an idle server.
    pub fn waiting_since(&self) -> Option<Nanos> {
        match self.work {
            Work::Call(_) => Some(self.started),
            Work::Send { .. } | Work::Recv { from: Some(_), .. } => Some(self.started + self.blocked_after?),
            Work::Recv { from: None, .. } | Work::Probes { .. } => None,
        }
    }

    /// Its number, if it is a call.
    pub fn call_number(&self) -> Option<u64> {
        if let Work::Call(call) = &self.work { Some(call.number) } else { None }
    }

    pub fn describe(&self) -> String {
        match &self.work {
            Work::Call(call) => call.to_string(),
            Work::Send { .. } => "send".into(),
            Work::Recv { .. } => "receive".into(),
            Work::Probes { .. } => "probe".into(),
        }
    }
}
