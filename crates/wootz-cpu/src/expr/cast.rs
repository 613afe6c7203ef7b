//! Conversions between dtypes.

use bytemuck::{cast_slice, cast_slice_mut};
use wootz_kernel::{DType, Element, bf16};

use super::loops::map;
use crate::number::with_number;
use crate::simd::{AnySimd, Baseline, Simd, Widen, with_simd};

/// Converts `x` into `out`. A half type converts to and from `float32` only.
pub fn cast(simd: AnySimd, [from, to]: [DType; 2], x: &[u8], out: &mut [u8]) {
    use DType::*;
    match (from, to) {
        (BF16, F32) => with_simd!(simd, simd => map(simd, x, out, bf16::widen)),
        (F32, BF16) => with_simd!(simd, simd => map(simd, x, out, round_to_bf16)),
        (F16, F32) | (F32, F16) => with_simd!(simd, simd => convert_f16(simd, from, x, out)),
        (F32, I32) => with_simd!(simd, simd => map(simd, x, out, truncate)),
        (_, Bool) => with_number!(any from, T => map(Baseline, x, out, |x: T| u8::from(x != T::default()))),
        _ => with_number!(any from, T => {
            with_number!(any to, U => map(Baseline, x, out, |x: T| U::from_scalar(x.into())))
        }),
    }
}

/// `x as i32`, which the compiler does not vectorise.
#[inline(always)]
fn truncate(x: f32) -> i32 {
    const LIMIT: f32 = -(i32::MIN as f32);
    let within = if x.abs() < LIMIT { x } else { 0.0 };
    // SAFETY: it is finite and within the range.
    let whole = unsafe { within.to_int_unchecked() };
    if x >= LIMIT {
        i32::MAX
    } else if x <= -LIMIT {
        i32::MIN
    } else {
        whole
    }
}

/// Ties go to even, and a NaN stays one even if only its low bits are set.
#[inline(always)]
pub fn round_to_bf16(x: f32) -> u16 {
    let bits = x.to_bits();
    let rounded = if x.is_nan() { bits | 0x40_0000 } else { bits.wrapping_add(0x7fff + ((bits >> 16) & 1)) };
    (rounded >> 16) as u16
}

/// The compiler does not find the instructions for `float16` by itself.
fn convert_f16<S: Simd>(simd: S, from: DType, x: &[u8], out: &mut [u8]) {
    simd.run(
        #[inline(always)]
        move || match from {
            DType::F16 => simd.transfer(
                cast_slice(x),
                cast_slice_mut(out),
                #[inline(always)]
                |x, out| simd.store(simd.load_f16(x), out),
            ),
            _ => simd.transfer(
                cast_slice(x),
                cast_slice_mut(out),
                #[inline(always)]
                |x, out| simd.store_f16(simd.load(x), out),
            ),
        },
    );
}
