//! Arrays as vectors: the portable form, and the way to every number other than `float32`.

use std::array;
use std::marker::PhantomData;

use wootz_kernel::{bf16, f16};

use super::{Lanes, MAX_LANES, Simd, Target, Widen, padded, store_first};
use crate::number::Number;

/// The instructions that the whole program is compiled for.
#[derive(Clone, Copy)]
pub struct Baseline;

impl Target for Baseline {
    const FUSED: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

    #[inline(never)] // keeps the loops out of the large matches that choose them
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }
}

/// `[T; N]`, which the compiler maps onto the registers of `S` as well as it can.
#[derive(Clone, Copy)]
pub struct Plain<S, T, const N: usize>(S, PhantomData<T>);

/// `float32` on any processor.
pub type Portable = Plain<Baseline, f32, 4>;

impl<S, T, const N: usize> Plain<S, T, N> {
    /// Arrays under the instructions of `target`.
    pub fn new(target: S) -> Self {
        Plain(target, PhantomData)
    }
}

impl<S: Target, T: Number, const N: usize> Target for Plain<S, T, N> {
    const FUSED: bool = S::FUSED;

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        self.0.run(body)
    }
}

impl<S: Target, T: Number, const N: usize> Lanes for Plain<S, T, N> {
    type Element = T;
    type Vector = [T; N];
    const LANES: usize = N;
    const TILE_ROWS: usize = 4;
    const TILE_VECTORS: usize = 2;

    #[inline(always)]
    fn splat(self, value: T) -> [T; N] {
        [value; N]
    }

    #[inline(always)]
    fn load(self, from: &[T]) -> [T; N] {
        padded(from)
    }

    #[inline(always)]
    fn store(self, vector: [T; N], into: &mut [T]) {
        store_first(vector, into);
    }

    #[inline(always)]
    fn add(self, mut a: [T; N], b: [T; N]) -> [T; N] {
        for lane in 0..N {
            a[lane] = a[lane].plus(b[lane]);
        }
        a
    }

    #[inline(always)]
    fn mul_add(self, a: [T; N], b: [T; N], mut c: [T; N]) -> [T; N] {
        for lane in 0..N {
            c[lane] = S::multiply_add(a[lane], b[lane], c[lane]);
        }
        c
    }
}

impl Simd for Portable {
    #[inline]
    fn load_f16(self, from: &[f16]) -> [f32; 4] {
        padded(from).map(Widen::widen)
    }

    #[inline(always)]
    fn load_bf16(self, from: &[bf16]) -> [f32; 4] {
        let [a, b, c, d] = padded(from);
        [a.widen(), b.widen(), c.widen(), d.widen()]
    }

    #[inline]
    fn store_f16(self, vector: [f32; 4], into: &mut [f16]) {
        store_first(vector.map(f16::from_f32), into);
    }

    #[inline(always)]
    fn load_bytes(self, from: &[u8]) -> [f32; 4] {
        array::from_fn(|lane| f32::from_bits(from[lane].into()))
    }

    #[inline(always)]
    fn field<const BITS: usize>(self, words: [f32; 4], index: usize) -> [f32; 4] {
        array::from_fn(|lane| ((words[lane].to_bits() >> (index * BITS)) & ((1 << BITS) - 1)) as f32)
    }

    #[inline(always)]
    fn load_bits(self, bytes: &[u8; 16], starts: &[u32], bits: u32) -> [f32; 4] {
        let all = u128::from_le_bytes(*bytes);
        array::from_fn(|lane| f32::from_bits((all >> starts[lane]) as u32 & ((1 << bits) - 1)))
    }

    #[inline(always)]
    fn permute(self, vector: [f32; 4], order: &[u32; MAX_LANES]) -> [f32; 4] {
        array::from_fn(|lane| vector[order[lane] as usize])
    }

    #[inline(always)]
    fn interleave(self, a: [f32; 4], b: [f32; 4]) -> [[f32; 4]; 2] {
        [0, 2].map(|first| array::from_fn(|lane| [a, b][lane % 2][first + lane / 2]))
    }
}
