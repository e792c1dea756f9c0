//! The arithmetic that ends a reduction: dividing a sum, or reducing all ranks' data in one go.

use crate::place;
use half::{bf16, f16};
use uet_core::{DType, Placement, ReduceOp};

/// Elements that are accumulated at a time.
const BLOCK: usize = 256;

/// Work on one piece of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finish {
    dtype: DType,
    op: ReduceOp,
    parts: u32,
    /// What an average divides by.
    ranks: u32,
}

impl Finish {
    pub(crate) fn divide(dtype: DType, ranks: u32) -> Self {
        Self { dtype, op: ReduceOp::Average, parts: 1, ranks }
    }

    pub(crate) fn fold(dtype: DType, op: ReduceOp, ranks: u32) -> Self {
        Self { dtype, op, parts: ranks, ranks }
    }

    /// How many equal parts the piece has.
    pub fn parts(&self) -> u32 {
        self.parts
    }

    /// Reduces the parts, in order, into the first. An average is then divided.
    pub fn apply(&self, bytes: &mut [u8]) {
        let (first, rest) = bytes.split_at_mut(bytes.len() / self.parts as usize);
        macro_rules! integers {
            ($narrow:ty, $wide:ty) => {
                accumulate(
                    first,
                    rest,
                    |it| <$wide>::from(<$narrow>::from_le_bytes(it)),
                    |a, b| a + b,
                    |sum| ((sum / <$wide>::from(self.ranks)) as $narrow).to_le_bytes(),
                )
            };
        }
        // Every NaN is the same NaN, as in the kernels.
        macro_rules! floats {
            ($wide:ty, $load:expr, $store:expr) => {{
                let (divisor, multiplies) = (
                    if self.op == ReduceOp::Average { self.ranks as $wide } else { 1.0 },
                    self.op == ReduceOp::Product,
                );
                let store = |value: $wide| {
                    $store(Some(value / divisor).filter(|it| !it.is_nan()).unwrap_or(<$wide>::NAN))
                };
                accumulate(first, rest, $load, |a, b| if multiplies { a * b } else { a + b }, store)
            }};
        }
        let rounds = matches!(self.op, ReduceOp::Sum | ReduceOp::Product | ReduceOp::Average);
        match (self.dtype, self.op == ReduceOp::Average) {
            _ if first.is_empty() => {}
            (DType::F16, _) if rounds => {
                floats!(f32, |it| f16::from_le_bytes(it).to_f32(), |it| f16::from_f32(it).to_le_bytes())
            }
            (DType::Bf16, _) if rounds => {
                floats!(f32, |it| bf16::from_le_bytes(it).to_f32(), |it| bf16::from_f32(it).to_le_bytes())
            }
            (DType::F32, true) => floats!(f32, f32::from_le_bytes, f32::to_le_bytes),
            (DType::F64, true) => floats!(f64, f64::from_le_bytes, f64::to_le_bytes),
            (DType::I8, true) => integers!(i8, i64),
            (DType::U8, true) => integers!(u8, i64),
            (DType::I16, true) => integers!(i16, i64),
            (DType::U16, true) => integers!(u16, i64),
            (DType::I32, true) => integers!(i32, i64),
            (DType::U32, true) => integers!(u32, i64),
            (DType::I64, true) => integers!(i64, i128),
            (DType::U64, true) => integers!(u64, i128),
            _ => rest
                .chunks(first.len())
                .for_each(|part| place(first, Placement::Reduce(self.dtype, self.op), part)),
        }
    }
}

fn accumulate<Wide: Copy + Default, const N: usize>(
    first: &mut [u8],
    rest: &[u8],
    load: impl Fn([u8; N]) -> Wide,
    combine: impl Fn(Wide, Wide) -> Wide,
    store: impl Fn(Wide) -> [u8; N],
) {
    let (first, rest) = (first.as_chunks_mut().0, rest.as_chunks().0);
    let (count, mut totals) = (first.len(), [Wide::default(); BLOCK]);
    for (block, start) in first.chunks_mut(BLOCK).zip((0..).step_by(BLOCK)) {
        let totals = &mut totals[..block.len()];
        totals.iter_mut().zip(&*block).for_each(|(total, &element)| *total = load(element));
        for part in rest.chunks(count) {
            totals
                .iter_mut()
                .zip(&part[start..])
                .for_each(|(total, &element)| *total = combine(*total, load(element)));
        }
        block.iter_mut().zip(&*totals).for_each(|(element, &total)| *element = store(total));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Element;

    fn fold<T: Element>(op: ReduceOp, mut values: Vec<T>) -> T {
        Finish::fold(T::DTYPE, op, values.len() as u32).apply(bytemuck::cast_slice_mut(&mut values));
        values[0]
    }

    #[test]
    fn narrow_floats_are_rounded_once() {
        assert_eq!(fold(ReduceOp::Sum, vec![bf16::ONE; 1000]), bf16::from_f32(1000.0));
        assert_eq!(fold(ReduceOp::Average, vec![f16::MAX; 7]), f16::MAX);
    }

    #[test]
    fn integer_averages_never_overflow_and_round_towards_zero() {
        assert_eq!(fold(ReduceOp::Average, vec![u64::MAX; 3]), u64::MAX);
        assert_eq!(fold(ReduceOp::Average, vec![-128i8, -127]), -127);
    }

    #[test]
    fn parts_are_reduced_in_their_order() {
        assert_eq!(fold(ReduceOp::Sum, vec![1e9f32, -1e9, 1.0]), 1.0);
        assert_eq!(fold(ReduceOp::Sum, vec![1.0f32, 1e9, -1e9]), 0.0);
    }
}
