//! NEON: 32 registers of 4 lanes.

use std::arch::aarch64::*;

use bytemuck::cast;
use wootz_kernel::{bf16, f16};

use super::{Lanes, MAX_LANES, Simd, Target, bytes_and_shifts, padded, store_first};

/// Proof that this processor has NEON. Only `detect` makes one.
#[derive(Clone, Copy)]
pub struct Neon(());

impl Neon {
    /// The proof, if there is one.
    pub fn detect() -> Option<Neon> {
        std::arch::is_aarch64_feature_detected!("neon").then_some(Neon(()))
    }
}

impl Target for Neon {
    const FUSED: bool = true;

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "neon")]
        #[inline(never)] // keeps the loops out of the large matches that choose them
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` proves the feature.
        unsafe { enabled(body) }
    }
}

impl Lanes for Neon {
    type Element = f32;
    type Vector = float32x4_t;
    const LANES: usize = 4;
    const TILE_ROWS: usize = 8;
    const TILE_VECTORS: usize = 3;

    #[inline(always)]
    fn splat(self, value: f32) -> float32x4_t {
        // SAFETY: `self` proves the instruction.
        unsafe { vdupq_n_f32(value) }
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> float32x4_t {
        cast(padded::<_, 4>(from))
    }

    #[inline(always)]
    fn store(self, vector: float32x4_t, into: &mut [f32]) {
        store_first::<_, 4>(cast(vector), into);
    }

    #[inline(always)]
    fn add(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: `self` proves the instruction.
        unsafe { vaddq_f32(a, b) }
    }

    #[inline(always)]
    fn mul_add(self, a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t {
        // SAFETY: `self` proves the instruction.
        unsafe { vfmaq_f32(c, a, b) }
    }
}

impl Simd for Neon {
    #[inline(always)]
    fn load_f16(self, from: &[f16]) -> float32x4_t {
        // SAFETY: `self` proves the instructions.
        unsafe { vcvt_f32_f16(vreinterpret_f16_u16(cast(padded::<_, 4>(from)))) }
    }

    #[inline(always)]
    fn load_bf16(self, from: &[bf16]) -> float32x4_t {
        // SAFETY: `self` proves the instruction.
        cast(unsafe { vshll_n_u16::<16>(cast(padded::<_, 4>(from))) })
    }

    #[inline(always)]
    fn store_f16(self, vector: float32x4_t, into: &mut [f16]) {
        // SAFETY: `self` proves the instructions.
        store_first::<_, 4>(cast(unsafe { vreinterpret_u16_f16(vcvt_f16_f32(vector)) }), into);
    }

    #[inline(always)]
    fn load_bytes(self, from: &[u8]) -> float32x4_t {
        let bytes = u32::from_le_bytes(*from.first_chunk().expect("there are enough"));
        // SAFETY: `self` proves the instructions.
        cast(unsafe { vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes.into())))) })
    }

    #[inline(always)]
    fn field<const BITS: usize>(self, words: float32x4_t, index: usize) -> float32x4_t {
        // SAFETY: `self` proves the instructions.
        unsafe {
            let shifted = vshlq_u32(cast(words), vdupq_n_s32(-((index * BITS) as i32)));
            vcvtq_f32_u32(vandq_u32(shifted, vdupq_n_u32((1 << BITS) - 1)))
        }
    }

    #[inline(always)]
    fn load_bits(self, bytes: &[u8; 16], starts: &[u32], bits: u32) -> float32x4_t {
        let [order, shifts] = bytes_and_shifts::<4>(starts);
        // SAFETY: `self` proves the instructions.
        unsafe {
            let couples = vqtbl1q_u8(cast(*bytes), cast(order));
            cast(vandq_u32(vshlq_u32(cast(couples), vnegq_s32(cast(shifts))), vdupq_n_u32((1 << bits) - 1)))
        }
    }

    #[inline(always)]
    fn permute(self, vector: float32x4_t, order: &[u32; MAX_LANES]) -> float32x4_t {
        let bytes = padded::<_, 4>(order).map(|lane| lane * 0x0404_0404 + 0x0302_0100);
        // SAFETY: `self` proves the instruction.
        cast(unsafe { vqtbl1q_u8(cast(vector), cast(bytes)) })
    }

    #[inline(always)]
    fn interleave(self, a: float32x4_t, b: float32x4_t) -> [float32x4_t; 2] {
        // SAFETY: `self` proves the instructions.
        unsafe { [vzip1q_f32(a, b), vzip2q_f32(a, b)] }
    }
}
