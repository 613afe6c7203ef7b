//! AVX2: 16 registers of 8 lanes.

use std::arch::x86_64::*;

use bytemuck::cast;
use wootz_kernel::{bf16, f16};

use super::{Lanes, MAX_LANES, Simd, Target, bytes_and_shifts, padded, store_first};

/// Proof that this processor has AVX2, FMA and F16C. Only `detect` makes one.
#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    /// The proof, if there is one.
    pub fn detect() -> Option<Avx2> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Avx2(()))
    }

    /// The lanes that a slice of fewer than 8 elements covers.
    #[inline(always)]
    fn mask(self, length: usize) -> __m256i {
        // SAFETY: `self` proves the instructions.
        unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(length as i32), cast([0, 1, 2, 3, 4, 5, 6, 7_i32])) }
    }
}

/// Writes the first half if it fits. Returns the half that comes next, and the room that is left.
#[inline(always)]
fn store_piece<const N: usize>([first, second]: [[f32; N]; 2], into: &mut [f32]) -> ([f32; N], &mut [f32]) {
    if into.len() < N {
        return (first, into);
    }
    let (piece, rest) = into.split_at_mut(N);
    piece.copy_from_slice(&first);
    (second, rest)
}

impl Target for Avx2 {
    const FUSED: bool = true;

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` proves the features.
        unsafe { enabled(body) }
    }
}

impl Lanes for Avx2 {
    type Element = f32;
    type Vector = __m256;
    const LANES: usize = 8;
    const TILE_ROWS: usize = 6;
    const TILE_VECTORS: usize = 2;
    /// Counting would be an eighth of so short a step, which tells when two threads share a core.
    const UNROLLED: usize = 4;

    #[inline(always)]
    fn splat(self, value: f32) -> __m256 {
        // SAFETY: `self` proves the instruction.
        unsafe { _mm256_set1_ps(value) }
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> __m256 {
        match from.first_chunk::<8>() {
            Some(&whole) => cast(whole),
            // SAFETY: `self` proves the instruction, and the mask keeps it inside the slice.
            None => unsafe { _mm256_maskload_ps(from.as_ptr(), self.mask(from.len())) },
        }
    }

    #[inline(always)]
    fn store(self, vector: __m256, into: &mut [f32]) {
        if let Some(whole) = into.first_chunk_mut::<8>() {
            return *whole = cast(vector);
        }
        // In up to three pieces, as a masked store takes AMD's cores dozens of operations.
        let [low, high]: [[f32; 4]; 2] = cast(vector);
        let (quad, into) = store_piece([low, high], into);
        let (pair, into) = store_piece::<2>(cast(quad), into);
        store_piece::<1>(cast(pair), into);
    }

    #[inline(always)]
    unsafe fn stream(self, vector: __m256, into: &mut [f32]) {
        // SAFETY: `self` proves the instruction, the slice covers the vector, and the caller promises the rest.
        unsafe { _mm256_stream_ps(into[..8].as_mut_ptr(), vector) }
    }

    #[inline(always)]
    fn add(self, a: __m256, b: __m256) -> __m256 {
        // SAFETY: `self` proves the instruction.
        unsafe { _mm256_add_ps(a, b) }
    }

    #[inline(always)]
    fn mul_add(self, a: __m256, b: __m256, c: __m256) -> __m256 {
        // SAFETY: `self` proves the instruction.
        unsafe { _mm256_fmadd_ps(a, b, c) }
    }
}

impl Simd for Avx2 {
    #[inline(always)]
    fn load_f16(self, from: &[f16]) -> __m256 {
        // SAFETY: `self` proves the instruction.
        unsafe { _mm256_cvtph_ps(cast(padded::<_, 8>(from))) }
    }

    #[inline(always)]
    fn load_bf16(self, from: &[bf16]) -> __m256 {
        // SAFETY: `self` proves the instructions.
        cast(unsafe { _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(cast(padded::<_, 8>(from)))) })
    }

    #[inline(always)]
    fn store_f16(self, vector: __m256, into: &mut [f16]) {
        // SAFETY: `self` proves the instruction.
        store_first::<_, 8>(cast(unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector) }), into);
    }

    #[inline(always)]
    fn load_bytes(self, from: &[u8]) -> __m256 {
        let bytes: [u8; 8] = *from.first_chunk().expect("there are enough");
        // SAFETY: `self` proves the instruction.
        cast(unsafe { _mm256_cvtepu8_epi32(cast([u64::from_ne_bytes(bytes), 0])) })
    }

    #[inline(always)]
    fn field<const BITS: usize>(self, words: __m256, index: usize) -> __m256 {
        // SAFETY: `self` proves the instructions.
        unsafe {
            let shifted = _mm256_srlv_epi32(cast(words), _mm256_set1_epi32((index * BITS) as i32));
            _mm256_cvtepi32_ps(_mm256_and_si256(shifted, _mm256_set1_epi32((1 << BITS) - 1)))
        }
    }

    #[inline(always)]
    fn load_bits(self, bytes: &[u8; 16], starts: &[u32], bits: u32) -> __m256 {
        let [order, shifts] = bytes_and_shifts::<8>(starts);
        // SAFETY: `self` proves the instructions.
        unsafe {
            let couples = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(cast(*bytes)), cast(order));
            cast(_mm256_and_si256(
                _mm256_srlv_epi32(couples, cast(shifts)),
                _mm256_set1_epi32((1 << bits) - 1),
            ))
        }
    }

    #[inline(always)]
    fn permute(self, vector: __m256, order: &[u32; MAX_LANES]) -> __m256 {
        // SAFETY: `self` proves the instruction.
        unsafe { _mm256_permutevar8x32_ps(vector, cast(padded::<_, 8>(order))) }
    }

    #[inline(always)]
    fn interleave(self, a: __m256, b: __m256) -> [__m256; 2] {
        // SAFETY: `self` proves the instructions.
        unsafe {
            let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
        }
    }
}
