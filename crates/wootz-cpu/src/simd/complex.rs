//! Complex numbers in the vectors of `float32`, with their parts side by side as they lie in memory.

use bytemuck::{must_cast_slice, must_cast_slice_mut};
use wootz_kernel::c64;

use super::{Lanes, MAX_LANES, Simd, Target};

/// Exchanges the parts of each number.
const SWAPPED: [u32; MAX_LANES] = [1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14];
/// Negates the first part of each.
const SIGNS: [[f32; 2]; MAX_LANES / 2] = [[-1.0, 1.0]; _];

/// `a · b` is `re(a) · b + im(a) · ib`, so a vector is two registers: a splat holds `re(a)` and `im(a)`, and a load
/// holds `b` and `ib`. Only [`mul_add`](Lanes::mul_add) takes a splat, as its first factor, unless that is zero.
/// A sum uses only its first register, and the compiler drops the other.
#[derive(Clone, Copy)]
pub struct Complex<S>(pub S);

impl<S: Simd> Target for Complex<S> {
    const FUSED: bool = S::FUSED;

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        self.0.run(body)
    }
}

impl<S: Simd> Lanes for Complex<S> {
    type Element = c64;
    type Vector = [S::Vector; 2];
    const LANES: usize = S::LANES / 2;
    // Factors take twice the registers: 22 of 32 in all, or 14 of 16.
    const TILE_ROWS: usize = if S::TILE_VECTORS == 3 { 8 } else { 4 };
    const TILE_VECTORS: usize = 2;

    #[inline(always)]
    fn splat(self, value: c64) -> Self::Vector {
        [self.0.splat(value.re), self.0.splat(value.im)]
    }

    #[inline(always)]
    fn load(self, from: &[c64]) -> Self::Vector {
        let Complex(simd) = self;
        let (numbers, signs) = (simd.load(must_cast_slice(from)), simd.load(SIGNS.as_flattened()));
        [numbers, simd.mul_add(simd.permute(numbers, &SWAPPED), signs, simd.splat(-0.0))]
    }

    #[inline(always)]
    fn store(self, [numbers, _]: Self::Vector, into: &mut [c64]) {
        self.0.store(numbers, must_cast_slice_mut(into));
    }

    #[inline(always)]
    fn add(self, [a, _]: Self::Vector, [b, _]: Self::Vector) -> Self::Vector {
        [self.0.add(a, b); 2]
    }

    #[inline(always)]
    fn mul_add(self, [re, im]: Self::Vector, [b, ib]: Self::Vector, [sum, _]: Self::Vector) -> Self::Vector {
        [self.0.mul_add(im, ib, self.0.mul_add(re, b, sum)); 2]
    }
}
