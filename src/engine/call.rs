//! One collective call: its tags, and its schedule's transfers as sends and receives.

use super::datapath::Datapath;
use super::{Copies, Purpose, TaskId};
use std::fmt;
use uet_collective::{Label, Run, Schedule, Token, Transfer, Transport};
use uet_core::{DType, Envelope, Matching, Message, PeerId, Placement, ReduceOp, Span};

/// Collectives keep their tags apart from everything else's.
pub(super) const COLLECTIVE_QUEUE: u16 = 1;
const FINGERPRINT_BITS: u32 = 28;

/// What a rank asked for. Every rank must ask for the same.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Collective {
    Barrier,
    AllReduce { count: u64, dtype: DType, op: ReduceOp },
}

impl Collective {
    /// Part of every tag, so that no data is placed from a rank that asked for something else.
    fn fingerprint(self) -> u64 {
        /// The largest prime of 21 bits: no round difference in count goes unseen.
        const COUNTS: u64 = 2_097_143;
        match self {
            Self::Barrier => (1 << FINGERPRINT_BITS) - 1,
            Self::AllReduce { count, dtype, op } => (count % COUNTS) << 7 | (dtype as u64) << 3 | op as u64,
        }
    }

    fn schedule(self, group: uet_collective::Group) -> Schedule {
        match self {
            Self::Barrier => Schedule::barrier(group),
            Self::AllReduce { count, dtype, op } => Schedule::allreduce(group, count, dtype, op),
        }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Barrier => f.write_str("barrier"),
            Self::AllReduce { count, dtype, op } => write!(f, "allreduce of {count} {dtype:?} by {op:?}"),
        }
    }
}

pub(super) struct Call {
    pub number: u64,
    pub collective: Collective,
    pub run: Run,
    /// Copies too large to be sure of leaving at once. The call waits for them, so that they are not
    /// left to the background thread.
    pub open_copies: u32,
}

impl Call {
    pub fn new(number: u64, collective: Collective, group: uet_collective::Group) -> Self {
        Self { number, collective, run: Run::new(collective.schedule(group)), open_copies: 0 }
    }

    /// From the top: the call's number, its fingerprint, and room for a label.
    fn tag(&self) -> u64 {
        (self.number << FINGERPRINT_BITS | self.collective.fingerprint()) << Label::BITS
    }

    /// Whether a message is of this call's number but of another operation.
    pub fn is_contradicted_by(&self, message: &Envelope) -> bool {
        let difference = message.tag.map_or(0, |tag| (tag ^ self.tag()) >> Label::BITS);
        message.queue == COLLECTIVE_QUEUE && difference != 0 && difference >> FINGERPRINT_BITS == 0
    }

    /// Starts what can be started. Returns whether the call is finished.
    pub fn advance(&mut self, task: TaskId, buffer: Span, path: &mut Datapath, copies: &mut Copies) -> bool {
        let mut wiring =
            Wiring { task, tag: self.tag(), buffer, path, copies, open_copies: &mut self.open_copies };
        self.run.advance(&mut wiring) && self.open_copies == 0
    }
}

struct Wiring<'a> {
    task: TaskId,
    tag: u64,
    buffer: Span,
    path: &'a mut Datapath,
    copies: &'a mut Copies,
    open_copies: &'a mut u32,
}

impl Wiring<'_> {
    fn span(&self, transfer: &Transfer) -> Span {
        self.buffer.part(transfer.bytes.start, transfer.bytes.end - transfer.bytes.start)
    }

    fn message(&self, transfer: &Transfer, data: Span, label: Label) -> Message {
        Message::new(PeerId(transfer.peer), data).queue(COLLECTIVE_QUEUE).tag(self.tag | u64::from(label.0))
    }
}

impl Transport for Wiring<'_> {
    fn send(&mut self, transfer: Transfer, label: Label, token: Token) {
        let message = self.message(&transfer, self.span(&transfer), label);
        self.path.core.send(self.path.now, Purpose::Task(self.task, token).into(), message);
    }

    fn send_copy(&mut self, transfer: Transfer, label: Label) {
        let copy = self.path.memory.copy_of(self.span(&transfer));
        let (message, awaited) = (self.message(&transfer, copy, label), copy.len > self.copies.small);
        *self.open_copies += u32::from(awaited);
        let op = self.copies.add(copy.region, awaited.then_some(self.task));
        self.path.core.send(self.path.now, op, if awaited { message } else { message.lazy() });
    }

    fn recv(&mut self, transfer: Transfer, placement: Placement, label: Label, token: Token) {
        let matching = Matching::tag(self.tag | u64::from(label.0))
            .queue(COLLECTIVE_QUEUE)
            .from(PeerId(transfer.peer))
            .any_order();
        let (op, span) = (Purpose::Task(self.task, token).into(), self.span(&transfer));
        self.path.core.recv(self.path.now, op, matching, span, placement, &mut self.path.memory);
    }
}
