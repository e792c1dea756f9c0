//! What a strict peer has done, so that a test can prove that the behaviour under test happened.

use std::collections::BTreeMap;

/// Something that a strict peer counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// It sent a packet again.
    Retransmitted,
    /// It executed a request and sent no ACK for it.
    Coalesced,
    /// It dropped a duplicate for lacking `retx`.
    IgnoredDuplicate,
    /// It answered a duplicate with the code NULL and the length 0.
    RebuiltWithZeros,
    /// It held a ROD packet that came early.
    Reordered,
    /// It sent ROD_OOO.
    AskedToGoBack,
    /// It sent NO_RESPONSE.
    WithheldVerdict,
    /// A verdict that came late was an error.
    FailedLate,
    /// It returned read data in another mode than the PDC's.
    ReturnedInOtherMode,
    /// It returned read data in an ACK.
    ReadInAck,
    /// It refused or ignored a control packet, or a request for credit.
    RejectedPacket,
    /// It answered an SES NO_OP.
    AnsweredNoOp,
    /// It sent CLEAR_REQ.
    AskedForClear,
    /// An initiator closed a PDC that this peer had asked it to.
    ClosedOnRequest,
    /// It acknowledged a close.
    AcceptedClose,
    /// It closed a PDC of its own.
    Closed,
    /// It kept an unexpected message.
    Buffered,
    /// It deferred a send.
    Deferred,
    /// It deferred a send that had been restarted.
    DeferredAgain,
    /// It asked for only the rest of a message.
    AskedForRest,
    /// It answered NO_MATCH on RUD.
    RefusedUnordered,
    /// It refused a ROD message, and disabled the index.
    DisabledIndex,
    /// It answered BAD_GENERATION.
    RefusedGeneration,
    /// It took a message with `dc`.
    SawDeliveryComplete,
    /// A send of its own was answered NO_MATCH.
    GotNoMatch,
    /// A message of its own was answered DISABLED_GEN.
    GotDisabled,
    /// A message of its own was answered BAD_GENERATION.
    GotBadGeneration,
    /// It restarted a deferred send.
    Restarted,
    /// It ended a message with MSG_ERROR.
    SentMsgError,
    /// It sent a message with the id 0.
    UsedIdZero,
    /// An ACK_REQ of its own drew a response.
    AckRequestAnswered,
    /// A probe of its own was answered.
    ProbeAnswered,
}

/// How often each [`Event`] has happened.
#[derive(Clone, Debug, Default)]
pub struct Tally(BTreeMap<Event, u64>);

impl Tally {
    /// How often one has.
    pub fn of(&self, event: Event) -> u64 {
        self.0.get(&event).copied().unwrap_or(0)
    }

    /// Adds another run's counts.
    pub fn merge(&mut self, other: &Self) {
        for (&event, count) in &other.0 {
            *self.0.entry(event).or_default() += count;
        }
    }

    /// Panics unless each of `events` has happened.
    #[track_caller]
    pub fn assert_has(&self, events: &[Event]) {
        let missing: Vec<_> = events.iter().filter(|&&event| self.of(event) == 0).collect();
        assert!(missing.is_empty(), "{missing:?} never happened, in {self:?}");
    }

    pub(super) fn count(&mut self, event: Event) {
        *self.0.entry(event).or_default() += 1;
    }
}
