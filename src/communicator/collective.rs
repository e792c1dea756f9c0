//! Naming a collective, and checking its buffers against it.

use uet_collective::{Descriptor, Kind};
use uet_core::{DType, ReduceOp};
use uet_driver::{Error, Result};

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

/// A collective, for [`run`](crate::Communicator::run) and [`start`](crate::Communicator::start) and their variants out of place.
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

/// A call whose buffers have the right lengths.
pub(super) struct CheckedCall {
    pub descriptor: Descriptor,
    /// For unequal parts: the bytes that go to each rank, and come from each.
    pub lengths: Option<Box<[Vec<u64>; 2]>>,
}

impl CheckedCall {
    /// A barrier or a close.
    pub fn without_data(kind: Kind) -> Self {
        Self { descriptor: Descriptor::new(kind, 0, DType::U8), lengths: None }
    }
}

/// The elements of a call's buffers. There is no input in place.
#[derive(Clone, Copy)]
pub(super) struct Counts {
    pub dtype: DType,
    pub input: Option<usize>,
    pub output: usize,
}

impl Collective<'_> {
    /// Checks the buffers of rank `rank` of `size`. `precise` makes any reduction so.
    pub(super) fn check(self, counts: Counts, rank: u32, size: u32, precise: bool) -> Result<CheckedCall> {
        let (kind, reduction, root) = match self {
            Self::AllReduce(reduction) => (Kind::AllReduce, Some(reduction), 0),
            Self::ReduceScatter(reduction) => (Kind::ReduceScatter, Some(reduction), 0),
            Self::AllGather => (Kind::AllGather, None, 0),
            Self::Broadcast(root) => (Kind::Broadcast, None, root),
            Self::Reduce(reduction, root) => (Kind::Reduce, Some(reduction), root),
            Self::Gather(root) => (Kind::Gather, None, root),
            Self::Scatter(root) => (Kind::Scatter, None, root),
            Self::AllToAll => (Kind::AllToAll, None, 0),
            Self::AllToAllV(..) => (Kind::AllToAllV, None, 0),
        };
        let mut descriptor = Descriptor::new(kind, 0, counts.dtype);
        descriptor.root = root;
        if let Some(reduction) = reduction {
            (descriptor.op, descriptor.precise) = (reduction.op, reduction.precise || precise);
        }
        if let Self::AllToAllV(sent, received) = self {
            return Ok(CheckedCall {
                descriptor,
                lengths: Some(Box::new(unequal_lengths([sent, received], counts, size)?)),
            });
        }
        // The groups refuse a root that is no rank, which makes a better error than its buffers would.
        if root < size {
            descriptor.count = count_of_one_part(&descriptor, counts, rank, size)? as u64;
        }
        Ok(CheckedCall { descriptor, lengths: None })
    }
}

/// The elements in one part, on which all the buffers that this rank uses must agree.
fn count_of_one_part(
    call: &Descriptor,
    Counts { input, output, .. }: Counts,
    rank: u32,
    size: u32,
) -> Result<usize> {
    let [input_parts, output_parts] =
        call.kind.holds_all_parts().map(|all| if all { size as usize } else { 1 });
    let [reads, writes] = call.uses(rank);
    let sides = match input {
        None => [None, Some((output, input_parts.max(output_parts)))],
        Some(input) => [reads.then_some((input, input_parts)), writes.then_some((output, output_parts))],
    };
    let count = sides.iter().flatten().next().map_or(0, |(len, parts)| len / parts);
    if sides.iter().flatten().all(|&(len, parts)| count.checked_mul(parts) == Some(len)) {
        return Ok(count);
    }
    let kind = call.kind;
    Err(Error::invalid(match input {
        None => format!("{kind:?} of {output} elements: the buffer must have {size} equal parts"),
        Some(input) => format!(
            "{kind:?} of {input} elements into {output}: they must be {input_parts} and {output_parts} parts of one length"
        ),
    }))
}

fn unequal_lengths(
    parts: [&[usize]; 2],
    Counts { dtype, input, output }: Counts,
    size: u32,
) -> Result<[Vec<u64>; 2]> {
    for (counts, len) in parts.into_iter().zip([input.unwrap_or(output), output]) {
        let total: u128 = counts.iter().map(|&count| count as u128).sum();
        if counts.len() != size as usize || total != len as u128 {
            let parts = counts.len();
            return Err(Error::invalid(format!(
                "AllToAllV has {parts} counts that add up to {total}: it needs {size} that add up to the buffer's {len}"
            )));
        }
    }
    if input.is_none() && parts[0] != parts[1] {
        return Err(Error::invalid(
            "AllToAllV in place must receive as much from each rank as it sends to it",
        ));
    }
    Ok(parts.map(|counts| counts.iter().map(|&count| (count * dtype.size()) as u64).collect()))
}
