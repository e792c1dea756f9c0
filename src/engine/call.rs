//! One collective call: its tags, and its schedule's steps as sends, receives and work on memory.

use super::datapath::Datapath;
use super::group::{Group, mismatch};
use super::{Copies, Copy, Purpose, TaskId};
use crate::{Error, ErrorKind, Result};
use uet_collective::{
    Buffers, Descriptor, Finish, Kind, Label, Piece, Run, Schedule, Token, Transfer, Transport,
};
use uet_core::{DType, Matching, Memory, Message, PeerId, Placement, Span};

/// Collectives keep their tags apart from everything else's.
const QUEUE: u16 = 1;
const LENGTH: u64 = size_of::<u64>() as u64;

/// What a rank asks for.
pub(crate) struct Request {
    pub descriptor: Descriptor,
    /// For unequal parts: the bytes that go to each rank, and come from each.
    pub lengths: Option<Box<[Vec<u64>; 2]>>,
    /// The elements of each part that this engine deals with.
    pub count: u64,
}

impl Request {
    pub fn new(descriptor: Descriptor) -> Self {
        Self { descriptor, lengths: None, count: descriptor.count }
    }
}

/// The caller's memory. There is no input in place.
#[derive(Clone, Copy)]
pub(super) struct Lent {
    pub input: Option<Span>,
    pub output: Span,
}

pub(super) struct Call {
    pub number: u64,
    pub descriptor: Descriptor,
    pub run: Run,
    tag: u64,
    buffers: Buffers,
    /// Memory of its own: the scratch, or the lengths that it sends and receives.
    own: [Option<Span>; 2],
    /// Ranks first exchange the lengths of unequal parts, and move no data unless they agree.
    unchecked: Option<Box<([Vec<u64>; 2], Lent)>>,
    place: uet_collective::Group,
}

impl Lent {
    fn with_scratch(
        self,
        schedule: &Schedule,
        kind: Kind,
        place: uet_collective::Group,
        path: &mut Datapath,
    ) -> ([Option<Span>; 2], Buffers) {
        let own = Some(schedule.scratch()).filter(|&len| len > 0).map(|len| path.memory.allocate(len));
        let scratch = own.unwrap_or(self.output.part(0, 0));
        let buffers = match self.input {
            Some(input) => Buffers::new(input, self.output, scratch),
            None => Buffers::in_place(kind, (place.rank, place.size), self.output, scratch),
        };
        ([own, None], buffers)
    }
}

impl Call {
    pub fn new(
        request: Request,
        lent: Lent,
        group: &mut Group,
        place: uet_collective::Group,
        path: &mut Datapath,
    ) -> Self {
        let (Request { descriptor, lengths, count }, number) = (request, group.history.count());
        let tag = group.history.push(descriptor) << Label::BITS;
        let mut stripe = descriptor;
        stripe.count = count;
        let first = lengths.as_ref().map_or(stripe, |_| Descriptor::new(Kind::AllToAll, 1, DType::U64));
        let schedule = Schedule::new(place, first, lent.input.is_none() && lengths.is_none());
        let (own, buffers) = match &lengths {
            None => lent.with_scratch(&schedule, descriptor.kind, place, path),
            Some(lengths) => {
                let [ours, theirs] = [(); 2].map(|()| path.memory.allocate(LENGTH * u64::from(place.size)));
                path.memory.place(ours, Placement::Copy, bytemuck::cast_slice(&lengths[0]));
                ([Some(ours), Some(theirs)], Buffers::new(ours, theirs, theirs.part(0, 0)))
            }
        };
        let unchecked = lengths.map(|lengths| Box::new((*lengths, lent)));
        Self { number, descriptor, run: Run::new(schedule), tag, buffers, own, unchecked, place }
    }

    /// Takes the steps that can be taken. Returns whether the call is finished.
    pub fn advance(
        &mut self,
        task: TaskId,
        group: &Group,
        path: &mut Datapath,
        copies: &mut Copies,
    ) -> Result<bool> {
        loop {
            let finished = self.run.advance(&mut Wiring {
                task,
                group,
                tag: self.tag,
                buffers: self.buffers,
                path,
                copies,
            });
            let Some(unchecked) = self.unchecked.take_if(|_| finished) else { return Ok(finished) };
            let ([sent, expected], lent) = *unchecked;
            self.check_lengths(&expected, group, path)?;
            self.release(path);
            let schedule = Schedule::unequal(self.place, [&sent, &expected], lent.input.is_none());
            (self.own, self.buffers) = lent.with_scratch(&schedule, self.descriptor.kind, self.place, path);
            (self.run, self.tag) = (Run::new(schedule), self.tag ^ 1 << 63);
        }
    }

    fn check_lengths(&self, expected: &[u64], group: &Group, path: &Datapath) -> Result<()> {
        let announced = self.own[1]
            .map_or(&[][..], |span| path.memory.read(span))
            .as_chunks()
            .0
            .iter()
            .map(|&it| u64::from_le_bytes(it));
        let Some(((sent, expected), PeerId(them))) =
            announced.zip(expected).zip(&group.members).find(|it| it.0.0 != *it.0.1)
        else {
            return Ok(());
        };
        let ([sent, expected], PeerId(us)) =
            ([sent, *expected].map(|bytes| bytes / self.descriptor.dtype.size() as u64), group.own_id());
        Err(mismatch(format!(
            "in call {} ({}) rank {them} sends {sent} elements to rank {us}, which expects {expected}",
            self.number, self.descriptor
        )))
    }

    pub fn release(&mut self, path: &mut Datapath) {
        self.own.iter_mut().filter_map(Option::take).for_each(|span| path.memory.release(span.region));
    }

    /// Puts the call's name before an error that does not have it.
    pub fn blame(&self, error: &Error) -> Error {
        match error.kind() {
            ErrorKind::Mismatch => error.clone(),
            kind => Error::new(kind, format!("call {} ({}): {error}", self.number, self.descriptor)),
        }
    }
}

struct Wiring<'a> {
    task: TaskId,
    group: &'a Group,
    tag: u64,
    buffers: Buffers,
    path: &'a mut Datapath,
    copies: &'a mut Copies,
}

impl Wiring<'_> {
    fn ends(&self, transfer: Transfer, label: Label) -> (PeerId, Span, u64) {
        (
            self.group.members[transfer.peer as usize],
            self.buffers.span(transfer.piece),
            self.tag | u64::from(label.0),
        )
    }
}

impl Transport for Wiring<'_> {
    fn send(&mut self, transfer: Transfer, label: Label, token: Token) {
        let (to, span, tag) = self.ends(transfer, label);
        self.path.core.send(
            self.path.now,
            Purpose::Task(self.task, token).into(),
            Message::new(to, span).queue(QUEUE).tag(tag).initiator(self.group.id.mark()),
        );
    }

    fn send_copy(&mut self, transfer: Transfer, label: Label, token: Token) -> bool {
        let (to, span, tag) = self.ends(transfer, label);
        if self.group.departed.contains_key(&to) {
            return false;
        }
        let (copy, awaited) = (self.path.memory.copy_of(span), self.copies.must_await(span.len));
        let (message, waiter) = (
            Message::new(to, copy).queue(QUEUE).tag(tag).initiator(self.group.id.mark()),
            awaited.then_some((self.task, token)),
        );
        let op =
            self.copies.add(Copy { region: copy.region, group: self.group.id, to, waiter, is_notice: false });
        self.path.core.send(self.path.now, op, if awaited { message } else { message.lazy() });
        awaited
    }

    fn recv(&mut self, transfer: Transfer, placement: Placement, label: Label, token: Token) {
        let (from, span, tag) = self.ends(transfer, label);
        let (op, matching) =
            (Purpose::Task(self.task, token).into(), Matching::tag(tag).queue(QUEUE).from(from).any_order());
        self.path.core.recv(self.path.now, op, matching, span, placement, &mut self.path.memory);
    }

    fn copy(&mut self, from: Piece, to: Piece) {
        let (from, to) = (self.buffers.span(from), self.buffers.span(to));
        if from != to && to.len > 0 {
            self.path.memory.transfer(from, to, Placement::Copy);
        }
    }

    fn finish(&mut self, piece: Piece, finish: Finish) {
        finish.apply(self.path.memory.write(self.buffers.span(piece)));
    }
}
