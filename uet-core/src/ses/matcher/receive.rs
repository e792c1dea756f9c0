//! One posted receive, and what fits into it.

use crate::{Envelope, Matching, OpError, OpId, Placement, Span};

#[derive(Clone, Copy)]
pub(crate) struct Receive {
    pub op: OpId,
    pub matching: Matching,
    pub span: Span,
    pub placement: Placement,
}

impl Receive {
    pub(super) fn check_fit(&self, message: &Envelope) -> Result<(), OpError> {
        let has_room = self.matching.truncating || u64::from(message.len) <= self.span.len;
        if has_room && self.placement.is_boundary(message.len) {
            Ok(())
        } else {
            Err(OpError::DoesNotFit { peer: message.peer, len: message.len, room: self.span.len })
        }
    }

    /// The part of the span that a message of `len` bytes fills. It is shorter if the message is truncated.
    pub(super) fn filled_by(&self, len: u32) -> Span {
        let kept = match u32::try_from(self.span.len) {
            Ok(room) if room < len => self.placement.round_down(room),
            _ => len,
        };
        self.span.part(0, kept.into())
    }
}
