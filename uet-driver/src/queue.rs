//! From posted to completed: the operations under way, and the completion queue that they end in.

use crate::datapath::Datapath;
use crate::posted::{Posted, PostedTable};
use crate::{Completion, CompletionKind, Error, ErrorKind, OperationId};
use std::collections::VecDeque;
use uet_core::{Envelope, OpError};

pub(crate) struct Queue {
    pub posted: PostedTable,
    pub completions: VecDeque<Completion>,
}

impl Queue {
    pub fn new(salt: u64) -> Self {
        Self { posted: PostedTable::new(salt), completions: VecDeque::new() }
    }

    /// Takes the core's completions, and lets go of their memory.
    #[inline]
    pub fn collect(&mut self, path: &mut Datapath) {
        if path.core.has_completions() {
            self.collect_with(path, None);
        }
    }

    /// The same, when a peer has just been removed for this reason.
    pub fn collect_with(&mut self, path: &mut Datapath, removal: Option<&Error>) {
        while let Some(ended) = path.core.poll_completion() {
            let Some(posted) = self.posted.remove(OperationId::from_bits(ended.op.0)) else { continue };
            let mut completion = posted.completion();
            completion._sent = posted.span.and_then(|span| path.memory.end_use(span.region));
            completion.value = ended.value;
            match ended.result {
                Ok(envelope) => {
                    completion.error = truncation(&posted, &envelope, path);
                    (completion.peer, completion.envelope) = (Some(envelope.peer), Some(envelope));
                }
                Err(error) => {
                    let reason = match error {
                        OpError::Removed(_) => removal.cloned(),
                        _ => posted.reason,
                    };
                    completion.peer = error.peer().or(posted.peer);
                    completion.error = Some(reason.unwrap_or_else(|| path.explain(error)));
                }
            }
            self.completions.push_back(completion);
        }
    }

    /// Ends an operation of the control plane. Returns its completion, for the result to be filled in.
    pub fn complete(&mut self, id: OperationId) -> Option<&mut Completion> {
        self.completions.push_back(self.posted.remove(id)?.completion());
        self.completions.back_mut()
    }
}

fn truncation(posted: &Posted, envelope: &Envelope, path: &Datapath) -> Option<Error> {
    let room = posted.span?.len;
    if posted.kind != CompletionKind::Recv || u64::from(envelope.len) <= room {
        return None;
    }
    let message = format!(
        "{} sent {} bytes, of which the receive had room for {room}: post a larger one",
        path.peers.describe(envelope.peer),
        envelope.len
    );
    Some(path.peers.error(envelope.peer, ErrorKind::Truncated, message))
}
