//! Semantics: cutting messages into packets, matching them to receives, and placing their bytes.

mod atomic;
mod attempt;
mod backlog;
mod deferred;
mod immediates;
mod matcher;
mod outbox;
mod outgoing;
mod regions;
mod reply;
mod retries;
mod segment;

pub(crate) use backlog::Backlog;
pub(crate) use immediates::Immediates;
pub(crate) use matcher::{Admission, Body, Matcher, MessageKey, Receive};
pub(crate) use outbox::Outbox;
pub(crate) use outgoing::{Fragment, LARGE, Outgoing};
pub(crate) use regions::{Executed, Regions, check_message_address, is_remote_access, read_into_reply};
pub(crate) use reply::{MAX_IN_ACK, Reply, Verdict, data_header};
pub(crate) use segment::Segment;

use crate::{Completion, Delivery, Envelope, OpError, OpId, PeerId};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// The two names of a deferred message: its sender's, and its receiver's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tokens {
    pub sender: u32,
    pub receiver: u32,
}

/// What a restart request asks of a deferred message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Restart {
    pub tokens: Tokens,
    pub offset: u64,
    /// 0 for all that follows the offset.
    pub len: u32,
}

/// Where to look for an unfinished send.
#[derive(Clone, Copy)]
pub(crate) struct SendLocation {
    pub peer: PeerId,
    pub delivery: Delivery,
    pub serial: u32,
}

/// What the sending and receiving halves have to tell the caller and each other.
#[derive(Default)]
pub(crate) struct Events {
    pub completions: VecDeque<Completion>,
    /// The sends that have not completed, so that one can be cancelled without a search.
    pub sends: FxHashMap<OpId, SendLocation>,
    /// Deferred messages whose receive has been posted, so that their senders should be told. With their lengths.
    pub ready_to_restart: Vec<(PeerId, Tokens, u32)>,
    /// Those of them whose senders could not be told, or no longer have the message.
    pub not_restarted: Vec<(PeerId, Tokens, OpError)>,
}

impl Events {
    pub fn complete(&mut self, op: OpId, result: Result<Envelope, OpError>) {
        self.complete_with(op, result, 0);
    }

    /// Completes a receive, or a wait for immediate data.
    pub fn deliver(&mut self, op: OpId, message: Envelope) {
        self.complete_with(op, Ok(message), message.data.unwrap_or(0));
    }

    pub fn complete_with(&mut self, op: OpId, result: Result<Envelope, OpError>, value: u64) {
        self.completions.push_back(Completion { op, result, value });
    }
}
