//! The numbers that stand for element types and reductions. They are integers, so any value is safe to pass.

use crate::status::{Result, invalid};
use uet::{DType, ReduceOp, Reduction};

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
