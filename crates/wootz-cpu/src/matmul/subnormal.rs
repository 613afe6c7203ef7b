//! When `vdpbf16ps` may be trusted: it takes subnormal operands and sums for zero.
//!
//! Blocks are looked at while they are in cache. Those that could lose something go to a microkernel that
//! widens the same pairs and adds them in the same order.

use crate::data::Matrix;
use crate::simd::AnySimd;

/// A `bfloat16` with biased exponent `e` is a multiple of `2^(e − 134)`. So if two exponents add up to this,
/// products and their sums are multiples of `2^−126`, the least normal number.
const SAFE_SUM: u32 = 2 * 134 - 126;

/// The least biased exponent among the `bfloat16` of a block that are not zero.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeastExponent(u32);

impl LeastExponent {
    /// That of no block at all.
    pub const NONE: Self = LeastExponent(u8::MAX as u32);

    /// That of a matrix of pairs, which is dense along one axis.
    pub fn of(simd: AnySimd, pairs: Matrix) -> Self {
        let pairs = if pairs.strides()[1] == 1 { pairs } else { pairs.transposed() };
        let pairs = pairs.flattened().unwrap_or(pairs);
        let rows = (0..pairs.shape()[0]).map(|row| pairs.row::<f32>(row));
        match simd {
            #[cfg(target_arch = "x86_64")]
            AnySimd::Avx512(_, Some(lanes)) => LeastExponent(lanes.least_exponent(rows)),
            _ => unreachable!("only a processor with pairs has {} rows of them", rows.len()),
        }
    }

    /// Whether the product of the two blocks could meet a subnormal number.
    pub fn could_underflow(self, other: Self) -> bool {
        self.0 == 0 || other.0 == 0 || self.0 + other.0 < SAFE_SUM
    }
}
