//! Naming a collective, and checking its buffers against it.

use super::Communicator;
use crate::engine::{GroupOperation, Request};
use crate::lending::Job;
use crate::{Error, ReduceOp, Result};
use uet_collective::{Descriptor, Kind};
use uet_core::DType;

/// How elements are combined. A [`ReduceOp`] converts into the fast kind.
///
/// Either kind gives the same bits on every rank and in every run with the same sizes and network settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    op: ReduceOp,
    precise: bool,
}

impl Reduction {
    /// Combines the ranks' elements in the order of the ranks, whatever the buffer's size; `f16` and
    /// `bf16` in `f32`, rounded once. Every rank then sends to every other, which costs time among many.
    pub fn precise(op: ReduceOp) -> Self {
        Self { op, precise: true }
    }
}

impl From<ReduceOp> for Reduction {
    fn from(op: ReduceOp) -> Self {
        Self { op, precise: false }
    }
}

/// A collective, for [`Communicator::run`] and [`Communicator::start`] and their variants out of place.
///
/// "Parts" are equal runs of a buffer, one for each rank in order. In place, a buffer that has parts
/// has them on every rank, and the rank's own part stands for the other buffer. Out of place, a buffer
/// that only the root uses may be empty elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Collective<'a> {
    /// Every rank gets the reduction.
    AllReduce(Reduction),
    /// The input has parts. Each rank gets the reduction of its part.
    ReduceScatter(Reduction),
    /// The output has parts, and gets each rank's input.
    AllGather,
    /// Every rank gets the input of this root.
    Broadcast(u32),
    /// This root gets the reduction.
    Reduce(Reduction, u32),
    /// This root's output has parts, and gets each rank's input.
    Gather(u32),
    /// This root's input has parts. Each rank gets its part.
    Scatter(u32),
    /// Both buffers have parts. Each rank gets its part of every rank's input.
    AllToAll,
    /// The same with unequal parts: the elements that go to each rank, and come from each. In place
    /// the two must be the same.
    AllToAllV(&'a [usize], &'a [usize]),
}

impl Communicator {
    /// `input` is the length of the input, unless the call is in place.
    pub(crate) fn request(
        &self,
        collective: Collective,
        dtype: DType,
        input: Option<usize>,
        output: usize,
    ) -> Result<Job> {
        self.check(collective, dtype, input, output).inspect_err(|_| self.skip_call())
    }

    /// Takes the turn of a collective that this rank cannot make, as a binding must when it refuses an
    /// argument. The other ranks then get an error, and not the data of this rank's next call.
    pub fn skip_call(&self) {
        let _ = self.runtime.inspect(|engine| engine.refuse_call(self.id));
    }

    fn check(
        &self,
        collective: Collective,
        dtype: DType,
        input: Option<usize>,
        output: usize,
    ) -> Result<Job> {
        let (kind, reduction, root) = match collective {
            Collective::AllReduce(reduction) => (Kind::AllReduce, Some(reduction), 0),
            Collective::ReduceScatter(reduction) => (Kind::ReduceScatter, Some(reduction), 0),
            Collective::AllGather => (Kind::AllGather, None, 0),
            Collective::Broadcast(root) => (Kind::Broadcast, None, root),
            Collective::Reduce(reduction, root) => (Kind::Reduce, Some(reduction), root),
            Collective::Gather(root) => (Kind::Gather, None, root),
            Collective::Scatter(root) => (Kind::Scatter, None, root),
            Collective::AllToAll => (Kind::AllToAll, None, 0),
            Collective::AllToAllV(..) => (Kind::AllToAllV, None, 0),
        };
        self.check_rank(root)?;
        let mut descriptor = Descriptor::new(kind, 0, dtype);
        descriptor.root = root;
        if let Some(Reduction { op, precise }) = reduction {
            let is_float = matches!(dtype, DType::F16 | DType::Bf16 | DType::F32 | DType::F64);
            if is_float && matches!(op, ReduceOp::BitAnd | ReduceOp::BitOr | ReduceOp::BitXor) {
                return Err(Error::invalid(format!("{op:?} takes integers, not {dtype:?}")));
            }
            (descriptor.op, descriptor.precise) = (op, precise || self.precise);
        }
        if let Collective::AllToAllV(sent, received) = collective {
            let lengths = Some(Box::new(self.unequal_lengths([sent, received], dtype, input, output)?));
            return Ok(self
                .operation(GroupOperation::Call(Request { lengths, ..Request::new(descriptor) }))
                .into());
        }
        descriptor.count = self.count(&descriptor, input, output)? as u64;
        Ok(self.stripe(descriptor))
    }

    /// The elements in one part, on which all the buffers that this rank uses must agree.
    fn count(&self, call: &Descriptor, input: Option<usize>, output: usize) -> Result<usize> {
        let [input_parts, output_parts] =
            call.kind.holds_all_parts().map(|all| if all { self.size as usize } else { 1 });
        let [reads, writes] = call.uses(self.rank);
        let sides = match input {
            None => [None, Some((output, input_parts.max(output_parts)))],
            Some(input) => [reads.then_some((input, input_parts)), writes.then_some((output, output_parts))],
        };
        let count = sides.iter().flatten().next().map_or(0, |(len, parts)| len / parts);
        if sides.iter().flatten().all(|&(len, parts)| count.checked_mul(parts) == Some(len)) {
            return Ok(count);
        }
        let (kind, size) = (call.kind, self.size);
        Err(Error::invalid(match input {
            None => format!("{kind:?} of {output} elements: the buffer must have {size} equal parts"),
            Some(input) => format!(
                "{kind:?} of {input} elements into {output}: they must be {input_parts} and {output_parts} parts of one length"
            ),
        }))
    }

    fn unequal_lengths(
        &self,
        counts: [&[usize]; 2],
        dtype: DType,
        input: Option<usize>,
        output: usize,
    ) -> Result<[Vec<u64>; 2]> {
        for (counts, len) in counts.into_iter().zip([input.unwrap_or(output), output]) {
            let total: u128 = counts.iter().map(|&count| count as u128).sum();
            if counts.len() != self.size as usize || total != len as u128 {
                let (parts, size) = (counts.len(), self.size);
                return Err(Error::invalid(format!(
                    "AllToAllV has {parts} counts that add up to {total}: it needs {size} that add up to the buffer's {len}"
                )));
            }
        }
        if input.is_none() && counts[0] != counts[1] {
            return Err(Error::invalid(
                "AllToAllV in place must receive as much from each rank as it sends to it",
            ));
        }
        Ok(counts.map(|counts| counts.iter().map(|&count| (count * dtype.size()) as u64).collect()))
    }
}
