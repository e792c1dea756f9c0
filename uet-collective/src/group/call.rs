//! One collective call: its schedule's steps as sends, receives and work on memory.

use super::state::{CallPosition, GroupState, mismatch};
use super::tags::{CALL_QUEUE, SECOND_PHASE, call_tag};
use super::transfers::{PostedTransfer, RequestId, Role, Transfers};
use crate::{Buffers, Descriptor, Finish, Kind, Label, Piece, Run, Schedule, Token, Transfer, Transport};
use uet_core::{Config, DType, Matching, Nanos, PeerId, Placement, ReduceOp, Span};
use uet_driver::{Buffer, Driver, Error, ErrorKind, Operation, Result};

const LENGTH_BYTES: u64 = size_of::<u64>() as u64;

/// What a rank asks of [`Groups::start_call`](super::Groups::start_call).
#[derive(Clone, Debug)]
#[must_use]
pub struct Call {
    pub(super) descriptor: Descriptor,
    input: Option<Span>,
    output: Span,
    /// For unequal parts: the bytes that go to each rank, and come from each.
    lengths: Option<Box<[Vec<u64>; 2]>>,
    /// The elements of each part that this engine deals with.
    count: u64,
    pub(super) position: Option<CallPosition>,
}

impl Call {
    /// A call on spans of registered regions. It is in place if there is no input. A buffer that this rank
    /// does not use may be empty.
    pub fn new(descriptor: Descriptor, input: Option<Span>, output: Span) -> Self {
        Self { descriptor, input, output, lengths: None, count: descriptor.count, position: None }
    }

    /// For an AllToAllV: the bytes that go to each rank, and come from each.
    pub fn unequal(self, sent: Vec<u64>, received: Vec<u64>) -> Self {
        Self { lengths: Some(Box::new([sent, received])), ..self }
    }

    /// Makes it one engine's stripe of a call: its buffers have only `count` elements of each part. The first
    /// engine keeps the history, and the others are given the [position](super::Groups::latest_call) that it chose.
    pub fn stripe(self, count: u64, position: Option<CallPosition>) -> Self {
        Self { count, position, ..self }
    }

    /// Checks the call against the group, and the buffers against the call.
    pub(super) fn check(&self, group: &GroupState) -> Result<()> {
        let Descriptor { kind, dtype, op, root, .. } = self.descriptor;
        group.peer(root)?;
        let is_float = matches!(dtype, DType::F16 | DType::Bf16 | DType::F32 | DType::F64);
        if kind.reduces() && is_float && matches!(op, ReduceOp::BitAnd | ReduceOp::BitOr | ReduceOp::BitXor) {
            return Err(Error::invalid(format!("{op:?} takes integers, not {dtype:?}")));
        }
        let (size, in_place) = (group.members.len(), self.input.is_none());
        let [input, output] = match self.lengths.as_deref() {
            Some(both @ [sent, received])
                if kind == Kind::AllToAllV
                    && sent.len() == size
                    && received.len() == size
                    && (!in_place || sent == received) =>
            {
                both.each_ref().map(|lengths| lengths.iter().map(|&len| u128::from(len)).sum())
            }
            None if kind != Kind::AllToAllV => kind
                .holds_all_parts()
                .map(|all| u128::from(self.count) * (dtype.size() * if all { size } else { 1 }) as u128),
            _ => {
                return Err(Error::invalid(
                    "AllToAllV, and only it, needs two lengths for each rank, which in place are the same",
                ));
            }
        };
        let [reads, writes] = self.descriptor.uses(group.rank);
        let fits = match self.input {
            None => u128::from(self.output.len) == input.max(output),
            Some(span) => {
                (!reads || u128::from(span.len) == input)
                    && (!writes || u128::from(self.output.len) == output)
            }
        };
        if !fits {
            return Err(Error::invalid(format!(
                "{} needs an input of {input} bytes and an output of {output}",
                self.descriptor
            )));
        }
        Ok(())
    }
}

/// One rank's view of its group for schedules, with sizes that suit the driver's packets.
pub(super) fn schedule_group(config: &Config, rank: u32, size: u32) -> crate::Group {
    let mut group = crate::Group::new(rank, size);
    // A chunk is whole bursts, and few enough to stay in the cache.
    let burst = u64::from(config.max_burst) * u64::from(config.payload_size);
    group.chunk = (group.chunk / burst).max(1) * burst;
    group.small = group.small.min(unscheduled_bytes(config));
    group
}

/// A message up to this size leaves at once, on standing credit.
fn unscheduled_bytes(config: &Config) -> u64 {
    (config.standing_credit / 2).max(config.payload_size.into())
}

pub(super) struct RunningCall {
    pub number: u64,
    pub descriptor: Descriptor,
    pub run: Run,
    /// It is a further engine's stripe of a call that the first engine has too.
    pub is_further_stripe: bool,
    /// The bits of its tags above the label.
    tag_bits: u64,
    buffers: Buffers,
    /// Working memory, or the lengths that it sends and receives.
    scratch: Option<Span>,
    /// Ranks first exchange the lengths of unequal parts, and move no data unless they agree.
    second_phase: Option<Box<Call>>,
}

impl RunningCall {
    pub fn new(call: Call, position: CallPosition, group: &GroupState, driver: &mut Driver) -> Self {
        let place = schedule_group(driver.protocol().config(), group.rank, group.size());
        let (schedule, buffers, scratch) = match &call.lengths {
            None => {
                let stripe = Descriptor { count: call.count, ..call.descriptor };
                let schedule = Schedule::new(place, stripe, call.input.is_none());
                let (buffers, scratch) = buffers_for(&call, &schedule, group, driver);
                (schedule, buffers, scratch)
            }
            Some(lengths) => {
                let len = LENGTH_BYTES * u64::from(place.size);
                let both = driver.memory_mut().allocate(2 * len);
                let (ours, theirs) = (both.part(0, len), both.part(len, len));
                driver
                    .memory_mut()
                    .write(ours, bytemuck::cast_slice(&lengths[0]))
                    .expect("there is a length for each rank");
                let schedule = Schedule::new(place, Descriptor::new(Kind::AllToAll, 1, DType::U64), false);
                (schedule, Buffers::new(ours, theirs, both.part(0, 0)), Some(both))
            }
        };
        Self {
            number: position.number,
            descriptor: call.descriptor,
            run: Run::new(schedule),
            is_further_stripe: call.position.is_some(),
            tag_bits: call_tag(position.digest, Label(0)),
            buffers,
            scratch,
            second_phase: call.lengths.is_some().then(|| Box::new(call)),
        }
    }

    /// Takes the steps that can be taken. Returns whether the call is finished.
    pub fn advance(
        &mut self,
        request: RequestId,
        group: &GroupState,
        transfers: &mut Transfers,
        driver: &mut Driver,
        now: Nanos,
    ) -> Result<bool> {
        loop {
            let (tag_bits, buffers) = (self.tag_bits, self.buffers);
            let mut adapter =
                Adapter { request, group, tag_bits, buffers, transfers, driver, now, outcome: Ok(()) };
            let is_finished = self.run.advance(&mut adapter);
            adapter.outcome?;
            match self.second_phase.take_if(|_| is_finished) {
                Some(call) => self.begin_second_phase(&call, group, driver, now)?,
                None => return Ok(is_finished),
            }
        }
    }

    fn begin_second_phase(
        &mut self,
        call: &Call,
        group: &GroupState,
        driver: &mut Driver,
        now: Nanos,
    ) -> Result<()> {
        let (Some([sent, expected]), Some(both)) = (call.lengths.as_deref(), self.scratch) else {
            unreachable!("only a call with lengths has a second phase")
        };
        let mut announced = vec![0u64; expected.len()];
        driver
            .memory()
            .read(both.part(both.len / 2, both.len / 2), bytemuck::cast_slice_mut(&mut announced))?;
        if let Some(rank) = (0..expected.len()).find(|&rank| announced[rank] != expected[rank]) {
            let [sent, expected] =
                [announced[rank], expected[rank]].map(|bytes| bytes / self.descriptor.dtype.size() as u64);
            let (PeerId(them), PeerId(us)) = (group.members[rank], group.own_id());
            let what =
                format!("in {self} rank {them} sends {sent} elements to rank {us}, which expects {expected}");
            return Err(mismatch(them, what));
        }
        self.release(driver, now);
        let place = schedule_group(driver.protocol().config(), group.rank, group.size());
        let schedule = Schedule::unequal(place, [sent, expected], call.input.is_none());
        (self.buffers, self.scratch) = buffers_for(call, &schedule, group, driver);
        self.run = Run::new(schedule);
        self.tag_bits ^= SECOND_PHASE;
        Ok(())
    }

    /// Gives back its working memory.
    pub fn release(&mut self, driver: &mut Driver, now: Nanos) {
        if let Some(scratch) = self.scratch.take() {
            driver.deregister(now, scratch.region).expect("only the call knows its scratch");
        }
    }

    /// Puts the call's name before an error. A disagreement has it already.
    pub fn name_in(&self, error: &Error) -> Error {
        if error.kind() == ErrorKind::Mismatch { error.clone() } else { error.context(self) }
    }
}

impl std::fmt::Display for RunningCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "call {} ({})", self.number, self.descriptor)
    }
}

/// The call's buffers, with the scratch that `schedule` needs, if it needs any.
fn buffers_for(
    call: &Call,
    schedule: &Schedule,
    group: &GroupState,
    driver: &mut Driver,
) -> (Buffers, Option<Span>) {
    let own = (schedule.scratch() > 0).then(|| driver.memory_mut().allocate(schedule.scratch()));
    let scratch = own.unwrap_or(call.output.part(0, 0));
    let buffers = match call.input {
        Some(input) => Buffers::new(input, call.output, scratch),
        None => Buffers::in_place(call.descriptor.kind, (group.rank, group.size()), call.output, scratch),
    };
    (buffers, own)
}

/// The driver, as a schedule sees it.
struct Adapter<'a> {
    request: RequestId,
    group: &'a GroupState,
    tag_bits: u64,
    buffers: Buffers,
    transfers: &'a mut Transfers,
    driver: &'a mut Driver,
    now: Nanos,
    /// After the first error nothing more is done, since later steps would build on the one that failed.
    outcome: Result<()>,
}

impl Adapter<'_> {
    fn peer(&self, transfer: Transfer) -> PeerId {
        self.group.members[transfer.peer as usize]
    }

    fn sending(&self, to: PeerId, label: Label, data: Buffer<'static>) -> Operation<'static> {
        let (target, channel) = (uet_core::Target::new(to).index(CALL_QUEUE), self.group.id.channel());
        Operation::send(target, Some(self.tag_bits | u64::from(label.0)), data)
            .channel(channel)
            .initiator(channel)
    }

    fn post(&mut self, operation: Operation, peer: PeerId, role: Role) {
        if self.outcome.is_err() {
            return;
        }
        let transfer = PostedTransfer { group: self.group.id, peer: Some(peer), role };
        match self.transfers.post(self.driver, self.now, operation, transfer) {
            Ok(id) if role == Role::Detached => self.transfers.watch_unsent(self.request, id),
            Ok(_) => {}
            Err(error) => self.outcome = Err(error),
        }
    }
}

impl Transport for Adapter<'_> {
    fn send(&mut self, transfer: Transfer, label: Label, token: Token) {
        let to = self.peer(transfer);
        self.post(
            self.sending(to, label, self.buffers.span(transfer.piece).into()),
            to,
            Role::Step(self.request, token),
        );
    }

    fn send_copy(&mut self, transfer: Transfer, label: Label, token: Token) -> bool {
        let (to, span) = (self.peer(transfer), self.buffers.span(transfer.piece));
        if self.group.departed.contains_key(&to) {
            return false;
        }
        let operation = self.sending(to, label, Buffer::copy_of(span));
        // A longer one needs credit, and so a round trip anyway.
        let is_detached =
            span.len <= unscheduled_bytes(self.driver.protocol().config()) && self.transfers.may_detach();
        if is_detached {
            self.post(operation.lazy(), to, Role::Detached);
        } else {
            self.post(operation, to, Role::Step(self.request, token));
        }
        !is_detached
    }

    fn recv(&mut self, transfer: Transfer, placement: Placement, label: Label, token: Token) {
        let from = self.peer(transfer);
        let matching =
            Matching::tag(self.tag_bits | u64::from(label.0)).queue(CALL_QUEUE).from(from).any_order();
        let operation = Operation::recv(matching, self.buffers.span(transfer.piece)).placement(placement);
        self.post(operation, from, Role::Step(self.request, token));
    }

    fn copy(&mut self, from: Piece, to: Piece) {
        let (from, to) = (self.buffers.span(from), self.buffers.span(to));
        if self.outcome.is_ok() && from != to && to.len > 0 {
            self.outcome = self.driver.memory_mut().copy(from, to);
        }
    }

    fn finish(&mut self, piece: Piece, finish: Finish) {
        if self.outcome.is_ok() {
            self.outcome =
                self.driver.memory_mut().modify(self.buffers.span(piece), |bytes| finish.apply(bytes));
        }
    }
}
