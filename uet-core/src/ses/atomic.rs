//! The arithmetic of atomics, on elements held as the low bits of a `u64`.

use crate::{AtomicOp, DType};
use half::{bf16, f16};
use std::cmp::Ordering;

pub(crate) fn is_defined(op: AtomicOp, dtype: DType) -> bool {
    use AtomicOp::*;
    !matches!(op, BitOr | BitAnd | BitXor | MaskedSwap) || as_float(dtype, 0).is_none()
}

pub(crate) fn from_big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// Changes one little-endian element, and returns what it was.
pub(crate) fn apply(op: AtomicOp, dtype: DType, element: &mut [u8], operand: u64, compare: u64) -> u64 {
    let mut old = [0; 8];
    old[..element.len()].copy_from_slice(element);
    let (old, mask) = (u64::from_le_bytes(old), u64::MAX >> (64 - 8 * dtype.size()));
    let new = combine(op, dtype, old, operand & mask, compare & mask);
    element.copy_from_slice(&new.to_le_bytes()[..element.len()]);
    old
}

fn combine(op: AtomicOp, dtype: DType, old: u64, operand: u64, compare: u64) -> u64 {
    use AtomicOp::*;
    use Ordering::{Equal, Greater, Less};
    let swap_if = |holds: bool| if holds { operand } else { old };
    let truth = |holds: bool| from_float(dtype, f64::from(u8::from(holds))).unwrap_or(holds.into());
    let [was_set, is_set] = [old, operand].map(|bits| order(dtype, bits, 0) != Some(Equal));
    // An f64 is wide enough that rounding twice gives what rounding once would.
    let arithmetic = |float: fn(f64, f64) -> f64, integer: fn(u64, u64) -> u64| {
        let floats = as_float(dtype, old).zip(as_float(dtype, operand));
        floats.and_then(|(a, b)| from_float(dtype, float(a, b))).unwrap_or(integer(old, operand))
    };
    let comparison = order(dtype, compare, old);
    match op {
        Min => swap_if(order(dtype, operand, old) == Some(Less)),
        Max => swap_if(order(dtype, operand, old) == Some(Greater)),
        Sum => arithmetic(|a, b| a + b, u64::wrapping_add),
        Difference => arithmetic(|a, b| a - b, u64::wrapping_sub),
        Product => arithmetic(|a, b| a * b, u64::wrapping_mul),
        LogicalOr => truth(was_set || is_set),
        LogicalAnd => truth(was_set && is_set),
        LogicalXor => truth(was_set != is_set),
        BitOr => old | operand,
        BitAnd => old & operand,
        BitXor => old ^ operand,
        Read => old,
        Write => operand,
        SwapIfEqual => swap_if(comparison == Some(Equal)),
        SwapIfUnequal => swap_if(comparison != Some(Equal)),
        SwapIfAtMost => swap_if(comparison.is_some_and(Ordering::is_le)),
        SwapIfLess => swap_if(comparison == Some(Less)),
        SwapIfAtLeast => swap_if(comparison.is_some_and(Ordering::is_ge)),
        SwapIfGreater => swap_if(comparison == Some(Greater)),
        MaskedSwap => old & compare ^ operand,
    }
}

fn order(dtype: DType, a: u64, b: u64) -> Option<Ordering> {
    let signed = |bits: u64| (bits << (64 - 8 * dtype.size())) as i64;
    match dtype {
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => Some(signed(a).cmp(&signed(b))),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => Some(a.cmp(&b)),
        _ => as_float(dtype, a).partial_cmp(&as_float(dtype, b)),
    }
}

fn as_float(dtype: DType, bits: u64) -> Option<f64> {
    match dtype {
        DType::F16 => Some(f16::from_bits(bits as u16).into()),
        DType::Bf16 => Some(bf16::from_bits(bits as u16).into()),
        DType::F32 => Some(f32::from_bits(bits as u32).into()),
        DType::F64 => Some(f64::from_bits(bits)),
        _ => None,
    }
}

fn from_float(dtype: DType, value: f64) -> Option<u64> {
    match dtype {
        DType::F16 => Some(f16::from_f64(value).to_bits().into()),
        DType::Bf16 => Some(bf16::from_f64(value).to_bits().into()),
        DType::F32 => Some((value as f32).to_bits().into()),
        DType::F64 => Some(value.to_bits()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use AtomicOp::*;

    #[test]
    fn every_operation_on_a_signed_byte() {
        let (old, operand, compare) = (-6i8, 100, 3);
        #[rustfmt::skip]
        let expected = [
            (Min, old), (Max, operand), (Sum, 94), (Difference, -106), (Product, -88), (LogicalOr, 1), (LogicalAnd, 1),
            (LogicalXor, 0), (BitOr, old | operand), (BitAnd, old & operand), (BitXor, old ^ operand), (Read, old),
            (Write, operand), (SwapIfEqual, old), (SwapIfUnequal, operand), (SwapIfAtMost, old), (SwapIfLess, old),
            (SwapIfAtLeast, operand), (SwapIfGreater, operand), (MaskedSwap, 102),
        ];
        for (op, new) in expected {
            let mut element = old.to_le_bytes();
            assert_eq!(apply(op, DType::I8, &mut element, operand as u64, compare), 0xFA);
            assert_eq!(element[0] as i8, new, "{op:?}");
        }
        assert_eq!(combine(Max, DType::U8, 0xFA, 100, 0), 0xFA);
    }

    #[test]
    fn floats_are_numbers_and_not_bits() {
        let run = |op, [old, operand, compare]: [f32; 3]| {
            f32::from_bits(combine(
                op,
                DType::F32,
                old.to_bits().into(),
                operand.to_bits().into(),
                compare.to_bits().into(),
            ) as u32)
        };
        assert_eq!(
            [run(Sum, [0.1, 0.2, 0.0]), run(Min, [-1.0, -2.0, 0.0]), run(LogicalOr, [-0.0, 0.0, 0.0])],
            [0.1 + 0.2, -2.0, 0.0]
        );
        assert_eq!(run(SwapIfEqual, [-0.0, 5.0, 0.0]), 5.0);
        assert!(run(SwapIfEqual, [f32::NAN, 5.0, f32::NAN]).is_nan());
        assert_eq!(combine(Product, DType::F16, 0x4000, 0x4200, 0), 0x4600);
        assert!(!is_defined(BitOr, DType::Bf16) && is_defined(BitOr, DType::I16));
    }
}
