//! Inputs that differ by rank and by position, and whose reduction is exact in any order.

use uet::{Element, ReduceOp, bf16, f16};

/// A prime, so that no packet or chunk put in the wrong place lands on its own pattern.
const PERIOD: usize = 65_521;

pub trait Number: Element + PartialEq {
    /// Every whole number up to this is exact.
    const EXACT: u64;
    fn from_whole(value: u64) -> Self;
}

macro_rules! numbers {
    ($($number:ty: $exact:expr, $convert:expr;)*) => {$(
        impl Number for $number {
            const EXACT: u64 = $exact;
            fn from_whole(value: u64) -> Self {
                $convert(value)
            }
        }
    )*};
}

numbers! {
    i8: 127, |value| value as i8;
    u8: 255, |value| value as u8;
    i32: 1 << 30, |value| value as i32;
    u32: 1 << 30, |value| value as u32;
    i64: 1 << 30, |value| value as i64;
    u64: 1 << 30, |value| value;
    f16: 1 << 11, |value| f16::from_f32(value as f32);
    bf16: 1 << 8, |value| bf16::from_f32(value as f32);
    f32: 1 << 24, |value| value as f32;
    f64: 1 << 30, |value| value as f64;
}

/// One period of this rank's input and of the right result.
pub struct Pattern<T> {
    input: Vec<T>,
    expected: Vec<T>,
}

impl<T: Number> Pattern<T> {
    pub fn new(rank: u32, ranks: u32, op: ReduceOp) -> Self {
        let ranks = u64::from(ranks);
        let value = |rank: u64, index: u64| {
            let random = ((index << 16 | rank) + 1)
                .wrapping_mul(0x9E37_79B9_7F4A_7C15)
                .rotate_right(29)
                .wrapping_mul(0xBF58_476D_1CE4_E5B9)
                >> 32;
            // Where the type has no room for all ranks, they take turns to contribute.
            let turn = (rank + index) % ranks;
            match op {
                ReduceOp::Sum if turn < T::EXACT => 1 + random % (T::EXACT / ranks).max(1),
                ReduceOp::Sum => 0,
                ReduceOp::Product if turn < 4 => 1 + random % 3,
                ReduceOp::Product => 1,
                _ => random % T::EXACT,
            }
        };
        let reduce = |index| {
            let values = (0..ranks).map(|rank| value(rank, index));
            match op {
                ReduceOp::Sum => values.sum(),
                ReduceOp::Product => values.product(),
                ReduceOp::Min => values.fold(u64::MAX, u64::min),
                _ => values.fold(0, u64::max),
            }
        };
        let period =
            |at: &dyn Fn(u64) -> u64| (0..PERIOD as u64).map(|index| T::from_whole(at(index))).collect();
        Self { input: period(&|index| value(rank.into(), index)), expected: period(&reduce) }
    }

    pub fn fill(&self, buffer: &mut [T]) {
        buffer.chunks_mut(PERIOD).for_each(|part| part.copy_from_slice(&self.input[..part.len()]));
    }

    pub fn count_wrong(&self, buffer: &[T]) -> u64 {
        let wrong = |part: &[T]| {
            part.iter().zip(&self.expected).filter(|(got, expected)| got != expected).count() as u64
        };
        buffer.chunks(PERIOD).map(wrong).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_doubled_or_shifted_contribution_is_wrong() {
        let [a, b] = [0, 1].map(|rank| Pattern::<f32>::new(rank, 2, ReduceOp::Sum));
        let wrong = |times: f32, shift| {
            a.count_wrong(&(0..1000).map(|at| a.input[at] + times * b.input[at + shift]).collect::<Vec<_>>())
        };
        assert_eq!([wrong(1.0, 0), wrong(0.0, 0), wrong(2.0, 0), wrong(1.0, 2048)], [0, 1000, 1000, 1000]);
    }
}
