//! Reductions, compiled for several instruction sets and chosen at run time.
//!
//! Each is commutative to the bit, so two ranks that combine each other's data agree. That takes
//! two rules for floats: every NaN result is the same NaN, and -0 is below +0.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use multiversion::multiversion;
use uet_core::{DType, Placement, ReduceOp};

/// Copies or reduces `from` into `to`. Neither needs to be aligned.
///
/// # Panics
/// If their lengths differ.
pub fn place(to: &mut [u8], placement: Placement, from: &[u8]) {
    assert_eq!(to.len(), from.len(), "a placement's two sides have one length");
    match placement {
        Placement::Reduce(dtype, op) => reduce(dtype, op, to, from),
        _ => uet_driver::copy_bytes(to, from),
    }
}

trait Arithmetic: Copy {
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn least(self, other: Self) -> Self;
    fn greatest(self, other: Self) -> Self;
}

macro_rules! arithmetic {
    ($($number:ty),* => |$a:ident, $b:ident| $sum:expr, $product:expr, $least:expr, $greatest:expr) => {$(
        impl Arithmetic for $number {
            #[inline(always)]
            fn sum(self, $b: Self) -> Self { let $a = self; $sum }
            #[inline(always)]
            fn product(self, $b: Self) -> Self { let $a = self; $product }
            #[inline(always)]
            fn least(self, $b: Self) -> Self { let $a = self; $least }
            #[inline(always)]
            fn greatest(self, $b: Self) -> Self { let $a = self; $greatest }
        }
    )*};
}

/// Picks between two floats. Equal ones differ at most in the sign of zero, which `tie` settles.
macro_rules! pick {
    ($a:ident $wins:tt $b:ident, tie: $tie:tt) => {
        if $a.is_nan() | $b.is_nan() {
            Self::NAN
        } else if $a == $b {
            Self::from_bits($a.to_bits() $tie $b.to_bits())
        } else if $a $wins $b {
            $a
        } else {
            $b
        }
    };
}

macro_rules! canonical {
    ($value:expr) => {{
        let value = $value;
        if value.is_nan() { Self::NAN } else { value }
    }};
}

arithmetic!(i8, u8, i16, u16, i32, u32, i64, u64 => |a, b| a.wrapping_add(b), a.wrapping_mul(b), a.min(b), a.max(b));
arithmetic!(f32, f64 => |a, b| canonical!(a + b), canonical!(a * b), pick!(a < b, tie: |), pick!(a > b, tie: &));

/// Applies `op` to elements of `N` bytes. The match is outside the loops, so that each vectorises.
#[inline(always)]
fn apply<T: Arithmetic, const N: usize>(
    op: ReduceOp,
    (to, from): (&mut [u8], &[u8]),
    load: impl Fn([u8; N]) -> T,
    store: impl Fn(T) -> [u8; N],
) {
    macro_rules! each {
        ($method:ident) => {
            for (to, from) in to.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
                *to = store(load(*to).$method(load(*from)));
            }
        };
    }
    match op {
        ReduceOp::Sum | ReduceOp::Average => each!(sum),
        ReduceOp::Product => each!(product),
        ReduceOp::Min => each!(least),
        ReduceOp::Max => each!(greatest),
        _ => unreachable!("{op:?} has no kernel"),
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn reduce(dtype: DType, op: ReduceOp, to: &mut [u8], from: &[u8]) {
    macro_rules! plain {
        ($number:ty) => {
            apply(op, (to, from), <$number>::from_le_bytes, <$number>::to_le_bytes)
        };
    }
    macro_rules! bitwise {
        ($assign:tt) => {
            to.iter_mut().zip(from).for_each(|(to, from)| *to $assign from)
        };
    }
    match dtype {
        _ if op == ReduceOp::BitAnd => bitwise!(&=),
        _ if op == ReduceOp::BitOr => bitwise!(|=),
        _ if op == ReduceOp::BitXor => bitwise!(^=),
        DType::I8 => plain!(i8),
        DType::U8 => plain!(u8),
        DType::I16 => plain!(i16),
        DType::U16 => plain!(u16),
        DType::I32 => plain!(i32),
        DType::U32 => plain!(u32),
        DType::I64 => plain!(i64),
        DType::U64 => plain!(u64),
        DType::F32 => plain!(f32),
        DType::F64 => plain!(f64),
        DType::Bf16 => apply(op, (to, from), widen_bf16, round_to_bf16),
        DType::F16 => reduce_f16(op, to, from),
        _ => unreachable!("{dtype:?} has no kernel"),
    }
}

#[inline(always)]
fn widen_bf16(bytes: [u8; 2]) -> f32 {
    f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16)
}

/// To nearest, ties to even. The one NaN that reaches here has no low bits to carry.
#[inline(always)]
fn round_to_bf16(value: f32) -> [u8; 2] {
    let bits = value.to_bits();
    bf16::from_bits(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16) as u16).to_le_bytes()
}

/// Converts a block at a time, which lets `half` use the processor's conversion instructions.
#[inline(always)]
fn reduce_f16(op: ReduceOp, to: &mut [u8], from: &[u8]) {
    const BLOCK: usize = 256;
    let (mut narrow, mut wide) = ([f16::ZERO; BLOCK], [[0f32; BLOCK]; 2]);
    for (to, from) in to.chunks_mut(2 * BLOCK).zip(from.chunks(2 * BLOCK)) {
        let count = to.len() / 2;
        let narrow = &mut narrow[..count];
        let [left, right] = wide.each_mut().map(|block| &mut block[..count]);
        for (bytes, wide) in [(&*to, &mut *left), (from, &mut *right)] {
            bytemuck::cast_slice_mut(narrow).copy_from_slice(&bytes[..2 * count]);
            narrow.convert_to_f32_slice(wide);
        }
        apply(
            op,
            (bytemuck::cast_slice_mut(left), bytemuck::cast_slice(right)),
            f32::from_le_bytes,
            f32::to_le_bytes,
        );
        narrow.convert_from_f32_slice(left);
        to[..2 * count].copy_from_slice(bytemuck::cast_slice(narrow));
    }
}
