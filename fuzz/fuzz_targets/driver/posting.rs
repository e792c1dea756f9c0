//! Making operations of the fuzzer's choices.

use crate::World;
use crate::heap::Heap;
use crate::input::{BufferChoice, Kind, Modifier, RemoteChoice, SpanChoice, choose};
use std::time::Duration;
use uet_core::{
    AtomicOp, DType, Delivery, Matching, PeerId, Placement, ReduceOp, RegionId, Remote, Span, Target,
};
use uet_driver::{Buffer, Operation, ProbePlan};

static SLICE: [u8; 256] = [3; 256];
const DELIVERIES: [Delivery; 5] =
    [Delivery::Rud, Delivery::Rud, Delivery::Rod, Delivery::Rudi, Delivery::Uud];
const DTYPES: [DType; 5] = [DType::U8, DType::I32, DType::U64, DType::Bf16, DType::F64];
const ATOMICS: [AtomicOp; 5] =
    [AtomicOp::Sum, AtomicOp::Min, AtomicOp::BitXor, AtomicOp::Read, AtomicOp::SwapIfEqual];
const REDUCTIONS: [ReduceOp; 4] = [ReduceOp::Sum, ReduceOp::Max, ReduceOp::Average, ReduceOp::BitOr];

impl World {
    /// Returns nothing if a choice names what does not exist yet, or the driver refuses the operation.
    pub fn post(
        &mut self,
        host: usize,
        kind: Kind,
        peer: PeerId,
        buffer: BufferChoice,
        modifiers: Vec<Modifier>,
    ) -> Option<()> {
        let (buffer, heap) = self.buffer(buffer)?;
        let mut operation = self.operation(kind, peer, buffer)?;
        for modifier in modifiers {
            operation = match modifier {
                Modifier::Data(data) => operation.data(data.into()),
                Modifier::Channel(channel) => operation.channel(channel.into()),
                Modifier::Lazy => operation.lazy(),
                Modifier::Urgent => operation.urgent(),
                Modifier::Reduce { dtype, op } => {
                    operation.placement(Placement::Reduce(choose(&DTYPES, dtype)?, choose(&REDUCTIONS, op)?))
                }
                Modifier::Timeout { log2_nanos } => {
                    operation.timeout(Duration::from_nanos(1 << (log2_nanos % 64)))
                }
            };
        }
        let op = self.net.post_lending(host, operation, move |_, _| {
            drop(heap);
            Vec::new()
        });
        self.ops.push(op.ok()?);
        Some(())
    }

    pub fn span(&self, choice: SpanChoice) -> Option<Span> {
        let mut span = choose(&self.spans, choice.region.index)?;
        span.region = RegionId(span.region.0 ^ choice.region.mask());
        Some(match choice.part {
            Some((offset, len)) => span.part(offset.get(), len.get()),
            None => span,
        })
    }

    fn buffer(&self, choice: BufferChoice) -> Option<(Buffer<'static>, Option<Heap>)> {
        let buffer = match choice {
            BufferChoice::Heap { mode, len } => {
                // SAFETY: it is dropped with the operation's completion, its refusal or its driver.
                let (heap, buffer) = unsafe { Heap::lend(len, mode) };
                return Some((buffer.into(), Some(heap)));
            }
            BufferChoice::Span(span) => self.span(span)?.into(),
            BufferChoice::CopyOf(span) => Buffer::copy_of(self.span(span)?),
            BufferChoice::Pieces(spans) => {
                Buffer::pieces(spans.into_iter().filter_map(|it| self.span(it))).ok()?
            }
            BufferChoice::Shared(len) => bytes::Bytes::from(vec![2; len.into()]).into(),
            BufferChoice::Slice(len) => SLICE[..len.into()].into(),
        };
        Some((buffer, None))
    }

    fn remote(&self, peer: PeerId, choice: RemoteChoice) -> Option<Remote> {
        let key = choose(&self.keys, choice.key.index)? ^ choice.key.mask();
        Some(Target::new(peer).delivery(choose(&DELIVERIES, choice.delivery)?).at(key, choice.offset.get()))
    }

    fn operation(&self, kind: Kind, peer: PeerId, buffer: Buffer<'static>) -> Option<Operation<'static>> {
        Some(match kind {
            Kind::Send { tag, delivery } => {
                let to = Target::new(peer).delivery(choose(&DELIVERIES, delivery)?);
                Operation::send(to, tag.map(|tag| u64::from(tag % 4)), buffer)
            }
            Kind::Recv { tag, from_any, truncating } => {
                let mut matching = tag.map_or(Matching::untagged(), matching_of);
                if !from_any {
                    matching = matching.from(peer);
                }
                if truncating {
                    matching = matching.truncating();
                }
                Operation::recv(matching, buffer)
            }
            Kind::RecvClaimed(index) => Operation::recv(choose(&self.claims, index)?, buffer),
            Kind::Write(at) => Operation::write(self.remote(peer, at)?, buffer),
            Kind::Read(at) => Operation::read(self.remote(peer, at)?, buffer),
            Kind::Atomic { at, op, dtype } => Operation::atomic(
                self.remote(peer, at)?,
                choose(&ATOMICS, op)?,
                choose(&DTYPES, dtype)?,
                buffer,
            ),
            Kind::Fetch { at, op, dtype, operand } => Operation::fetch(
                self.remote(peer, at)?,
                choose(&ATOMICS, op)?,
                choose(&DTYPES, dtype)?,
                operand,
                1,
            ),
            Kind::AwaitImmediate => Operation::await_immediate(),
            Kind::Probe { measures: true } => Operation::probe(peer, ProbePlan::Measure),
            Kind::Probe { measures: false } => {
                Operation::probe(peer, ProbePlan::PathMtu(Duration::from_millis(20)))
            }
        })
    }
}

/// The low two bits are the tag, and the next two say which of those to ignore.
pub fn matching_of(bits: u8) -> Matching {
    Matching::tag(u64::from(bits % 4)).ignoring(u64::from(bits / 4 % 4))
}
