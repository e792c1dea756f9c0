//! Inputs that differ by rank and by position, and whose reduction is exact in any order.

use uet::{Element, ReduceOp, bf16, f16};

/// A prime, so that no packet or chunk put in the wrong place lands on its own pattern.
const PERIOD: usize = 65_521;

pub trait Number: Element + PartialEq {
    /// Every whole number up to this is exact.
    const EXACT: u64;
    /// Integers drop the fraction.
    fn from_f64(value: f64) -> Self;
}

macro_rules! numbers {
    ($($number:ty: $exact:expr, $convert:expr;)*) => {$(
        impl Number for $number {
            const EXACT: u64 = $exact;
            fn from_f64(value: f64) -> Self {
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
    u64: 1 << 30, |value| value as u64;
    f16: 1 << 11, |value| f16::from_f32(value as f32);
    bf16: 1 << 8, |value| bf16::from_f32(value as f32);
    f32: 1 << 24, |value| value as f32;
    f64: 1 << 30, |value| value;
}

pub struct Pattern<T> {
    ranks: u64,
    op: Option<ReduceOp>,
    /// One period of this rank's input, and of the reduction.
    input: Vec<T>,
    reduced: Vec<T>,
}

impl<T: Number> Pattern<T> {
    pub fn new(rank: u32, ranks: u32, op: Option<ReduceOp>) -> Self {
        let mut pattern = Self { ranks: ranks.into(), op, input: Vec::new(), reduced: Vec::new() };
        let reduce = |index| {
            let values = (0..ranks).map(|rank| pattern.value(rank, index));
            Some(T::from_f64(match op? {
                ReduceOp::Sum => values.sum(),
                ReduceOp::Average => values.sum::<f64>() / f64::from(ranks),
                ReduceOp::Product => values.product(),
                ReduceOp::Min => values.fold(f64::MAX, f64::min),
                _ => values.fold(0.0, f64::max),
            }))
        };
        pattern.reduced = (0..PERIOD).filter_map(reduce).collect();
        pattern.input = (0..PERIOD).map(|index| T::from_f64(pattern.value(rank, index))).collect();
        pattern
    }

    fn value(&self, rank: u32, index: usize) -> f64 {
        let (rank, index) = (u64::from(rank), (index % PERIOD) as u64);
        let random = ((index << 16 | rank) + 1)
            .wrapping_mul(0x9E37_79B9_7F4A_7C15)
            .rotate_right(29)
            .wrapping_mul(0xBF58_476D_1CE4_E5B9)
            >> 32;
        // Where the type has no room for all ranks, they take turns to contribute.
        let turn = || (rank + index) % self.ranks;
        (match self.op {
            Some(ReduceOp::Sum | ReduceOp::Average) if turn() < T::EXACT => {
                1 + random % (T::EXACT / self.ranks).max(1)
            }
            Some(ReduceOp::Sum | ReduceOp::Average) => 0,
            Some(ReduceOp::Product) if turn() < 4 => 1 + random % 3,
            Some(ReduceOp::Product) => 1,
            _ => 1 + random % T::EXACT,
        }) as f64
    }

    pub fn fill(&self, buffer: &mut [T]) {
        for part in buffer.chunks_mut(PERIOD) {
            part.copy_from_slice(&self.input[..part.len()]);
        }
    }

    /// Compares `buffer` with the reduction from element `start` on.
    pub fn count_wrong(&self, start: usize, buffer: &[T]) -> u64 {
        buffer
            .iter()
            .zip(self.reduced.iter().cycle().skip(start % PERIOD))
            .filter(|(got, expected)| got != expected)
            .count() as u64
    }

    /// Compares a buffer with one rank's input.
    pub fn count_mismatches(&self, rank: u32, start: usize, buffer: &[T]) -> u64 {
        buffer
            .iter()
            .zip(start..)
            .filter(|&(got, index)| *got != T::from_f64(self.value(rank, index)))
            .count() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_doubled_or_shifted_contribution_is_wrong() {
        let [a, b] = [0, 1].map(|rank| Pattern::<f32>::new(rank, 2, Some(ReduceOp::Sum)));
        let wrong = |times: f32, shift| {
            a.count_wrong(
                0,
                &(0..1000).map(|at| a.input[at] + times * b.input[at + shift]).collect::<Vec<_>>(),
            )
        };
        assert_eq!([wrong(1.0, 0), wrong(0.0, 0), wrong(2.0, 0), wrong(1.0, 2048)], [0, 1000, 1000, 1000]);
        assert_eq!(
            [(1, 5), (0, 5), (1, 6)].map(|(rank, start)| a.count_mismatches(rank, start, &b.input[5..105])),
            [0, 100, 100]
        );
    }
}
