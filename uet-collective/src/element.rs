//! The types that collectives reduce.

use uet_core::DType;

mod sealed {
    pub trait Sealed {}
}

/// A number that a collective can reduce: an integer of 8 to 64 bits, `f32`, `f64`, or the `half`
/// crate's `f16` or `bf16`.
pub trait Element: bytemuck::Pod + Send + Sync + Unpin + sealed::Sealed {
    /// Its name at run time.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64, u64 => U64);
elements!(half::f16 => F16, half::bf16 => Bf16, f32 => F32, f64 => F64);

const _: () = assert!(cfg!(target_endian = "little"), "elements travel as they lie in little-endian memory");
