//! The numbers that stand for element types, reductions and atomics.
//! They are integers, so any value is safe to pass.

use crate::status::{Result, invalid};
use uet::{AtomicOp, DType, ReduceOp, Reduction};

/// A type of element.
pub type uet_dtype = u32;
pub const UET_INT8: uet_dtype = 0;
pub const UET_UINT8: uet_dtype = 1;
pub const UET_INT16: uet_dtype = 2;
pub const UET_UINT16: uet_dtype = 3;
pub const UET_INT32: uet_dtype = 4;
pub const UET_UINT32: uet_dtype = 5;
pub const UET_INT64: uet_dtype = 6;
pub const UET_UINT64: uet_dtype = 7;
pub const UET_FLOAT16: uet_dtype = 8;
pub const UET_BFLOAT16: uet_dtype = 9;
pub const UET_FLOAT32: uet_dtype = 10;
pub const UET_FLOAT64: uet_dtype = 11;

/// A reduction, with or without UET_PRECISE.
pub type uet_op = u32;
pub const UET_SUM: uet_op = 0;
pub const UET_PRODUCT: uet_op = 1;
pub const UET_MIN: uet_op = 2;
pub const UET_MAX: uet_op = 3;
pub const UET_AVERAGE: uet_op = 4;
pub const UET_BIT_AND: uet_op = 5;
pub const UET_BIT_OR: uet_op = 6;
pub const UET_BIT_XOR: uet_op = 7;
/// Or it in to reduce in the order of the ranks, and 16-bit floats in 32 bits.
pub const UET_PRECISE: uet_op = 256;

/// What an atomic makes of the target's element `t`, given an operand `o` and for some a comparand `c`.
pub type uet_atomic_op = u32;
/// `o` if it is less.
pub const UET_ATOMIC_MIN: uet_atomic_op = 1;
/// `o` if it is greater.
pub const UET_ATOMIC_MAX: uet_atomic_op = 2;
/// `t + o`.
pub const UET_ATOMIC_SUM: uet_atomic_op = 3;
/// `t - o`.
pub const UET_ATOMIC_DIFFERENCE: uet_atomic_op = 4;
/// `t * o`.
pub const UET_ATOMIC_PRODUCT: uet_atomic_op = 5;
/// 1 if either is not 0.
pub const UET_ATOMIC_LOGICAL_OR: uet_atomic_op = 6;
/// 1 if neither is 0.
pub const UET_ATOMIC_LOGICAL_AND: uet_atomic_op = 7;
/// `t | o`, of integers.
pub const UET_ATOMIC_BIT_OR: uet_atomic_op = 8;
/// `t & o`, of integers.
pub const UET_ATOMIC_BIT_AND: uet_atomic_op = 9;
/// 1 if exactly one is 0.
pub const UET_ATOMIC_LOGICAL_XOR: uet_atomic_op = 10;
/// `t ^ o`, of integers.
pub const UET_ATOMIC_BIT_XOR: uet_atomic_op = 11;
/// `t`, unchanged.
pub const UET_ATOMIC_READ: uet_atomic_op = 12;
/// `o`.
pub const UET_ATOMIC_WRITE: uet_atomic_op = 13;
/// `o` if `c == t`.
pub const UET_ATOMIC_SWAP_IF_EQUAL: uet_atomic_op = 14;
/// `o` if `c != t`.
pub const UET_ATOMIC_SWAP_IF_UNEQUAL: uet_atomic_op = 15;
/// `o` if `c <= t`.
pub const UET_ATOMIC_SWAP_IF_AT_MOST: uet_atomic_op = 16;
/// `o` if `c < t`.
pub const UET_ATOMIC_SWAP_IF_LESS: uet_atomic_op = 17;
/// `o` if `c >= t`.
pub const UET_ATOMIC_SWAP_IF_AT_LEAST: uet_atomic_op = 18;
/// `o` if `c > t`.
pub const UET_ATOMIC_SWAP_IF_GREATER: uet_atomic_op = 19;
/// `(t & c) ^ o`, of integers.
pub const UET_ATOMIC_MASKED_SWAP: uet_atomic_op = 20;

pub fn dtype(number: uet_dtype) -> Result<DType> {
    Ok(match number {
        UET_INT8 => DType::I8,
        UET_UINT8 => DType::U8,
        UET_INT16 => DType::I16,
        UET_UINT16 => DType::U16,
        UET_INT32 => DType::I32,
        UET_UINT32 => DType::U32,
        UET_INT64 => DType::I64,
        UET_UINT64 => DType::U64,
        UET_FLOAT16 => DType::F16,
        UET_BFLOAT16 => DType::Bf16,
        UET_FLOAT32 => DType::F32,
        UET_FLOAT64 => DType::F64,
        _ => return Err(invalid(format!("{number} is no uet_dtype: use one from UET_INT8 to UET_FLOAT64"))),
    })
}

pub fn reduction(number: uet_op) -> Result<Reduction> {
    let op = match number & !UET_PRECISE {
        UET_SUM => ReduceOp::Sum,
        UET_PRODUCT => ReduceOp::Product,
        UET_MIN => ReduceOp::Min,
        UET_MAX => ReduceOp::Max,
        UET_AVERAGE => ReduceOp::Average,
        UET_BIT_AND => ReduceOp::BitAnd,
        UET_BIT_OR => ReduceOp::BitOr,
        UET_BIT_XOR => ReduceOp::BitXor,
        _ => return Err(invalid(format!("{number} is no uet_op: use one from UET_SUM to UET_BIT_XOR"))),
    };
    Ok(if number & UET_PRECISE == 0 { op.into() } else { Reduction::precise(op) })
}

pub fn atomic_op(number: uet_atomic_op) -> Result<AtomicOp> {
    Ok(match number {
        UET_ATOMIC_MIN => AtomicOp::Min,
        UET_ATOMIC_MAX => AtomicOp::Max,
        UET_ATOMIC_SUM => AtomicOp::Sum,
        UET_ATOMIC_DIFFERENCE => AtomicOp::Difference,
        UET_ATOMIC_PRODUCT => AtomicOp::Product,
        UET_ATOMIC_LOGICAL_OR => AtomicOp::LogicalOr,
        UET_ATOMIC_LOGICAL_AND => AtomicOp::LogicalAnd,
        UET_ATOMIC_BIT_OR => AtomicOp::BitOr,
        UET_ATOMIC_BIT_AND => AtomicOp::BitAnd,
        UET_ATOMIC_LOGICAL_XOR => AtomicOp::LogicalXor,
        UET_ATOMIC_BIT_XOR => AtomicOp::BitXor,
        UET_ATOMIC_READ => AtomicOp::Read,
        UET_ATOMIC_WRITE => AtomicOp::Write,
        UET_ATOMIC_SWAP_IF_EQUAL => AtomicOp::SwapIfEqual,
        UET_ATOMIC_SWAP_IF_UNEQUAL => AtomicOp::SwapIfUnequal,
        UET_ATOMIC_SWAP_IF_AT_MOST => AtomicOp::SwapIfAtMost,
        UET_ATOMIC_SWAP_IF_LESS => AtomicOp::SwapIfLess,
        UET_ATOMIC_SWAP_IF_AT_LEAST => AtomicOp::SwapIfAtLeast,
        UET_ATOMIC_SWAP_IF_GREATER => AtomicOp::SwapIfGreater,
        UET_ATOMIC_MASKED_SWAP => AtomicOp::MaskedSwap,
        _ => return Err(invalid(format!("{number} is no uet_atomic_op: use one such as UET_ATOMIC_SUM"))),
    })
}
