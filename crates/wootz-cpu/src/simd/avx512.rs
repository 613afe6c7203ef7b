//! AVX-512: 32 registers of 16 lanes, and masks for the ends of rows.

use std::arch::x86_64::*;

use bytemuck::cast;
use wootz_kernel::{bf16, f16};

use super::{Lanes, MAX_LANES, Simd, Target, bytes_and_shifts};

/// Proof that this processor has AVX-512 F, BW, DQ and VL. Only `detect` makes one.
#[derive(Clone, Copy)]
pub struct Avx512(());

/// The lanes that a slice of this length covers.
#[inline(always)]
fn mask(length: usize) -> __mmask16 {
    ((1_u32 << length.min(16)) - 1) as __mmask16
}

impl Avx512 {
    /// The proof, if there is one.
    pub fn detect() -> Option<Avx512> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        present.then_some(Avx512(()))
    }

    /// Rounds to the nearest even `bfloat16`, and writes a pair for each lane. A NaN must have no low bits.
    ///
    /// `vcvtne2ps2bf16` would take subnormal numbers for zero.
    #[inline(always)]
    pub fn store_pairs(self, [first, second]: [__m512; 2], into: &mut [f32]) {
        // SAFETY: `self` proves the instructions.
        let pairs = unsafe {
            let (low, high) = (_mm512_srli_epi32::<16>(self.rounded(first)), self.rounded(second));
            _mm512_mask_blend_epi16(0xaaaa_aaaa, low, high)
        };
        self.store(cast(pairs), &mut into[..16]);
    }

    /// The upper half of each lane becomes the nearest `bfloat16`.
    #[inline(always)]
    fn rounded(self, vector: __m512) -> __m512i {
        let bits = cast(vector);
        // SAFETY: `self` proves the instructions.
        unsafe {
            let is_odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
            _mm512_add_epi32(_mm512_add_epi32(bits, _mm512_set1_epi32(0x7fff)), is_odd)
        }
    }

    #[inline(always)]
    fn load_halves(self, from: &[u16]) -> __m256i {
        // SAFETY: `self` proves the instruction, and the mask keeps it inside the slice.
        unsafe { _mm256_maskz_loadu_epi16(mask(from.len()), from.as_ptr().cast()) }
    }
}

impl Target for Avx512 {
    const FUSED: bool = true;

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` proves the features.
        unsafe { enabled(body) }
    }
}

impl Lanes for Avx512 {
    type Element = f32;
    type Vector = __m512;
    const LANES: usize = 16;
    const TILE_ROWS: usize = 8;
    const TILE_VECTORS: usize = 3;

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        // SAFETY: `self` proves the instruction.
        unsafe { _mm512_set1_ps(value) }
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> __m512 {
        // SAFETY: `self` proves the instruction, and the mask keeps it inside the slice.
        unsafe { _mm512_maskz_loadu_ps(mask(from.len()), from.as_ptr()) }
    }

    #[inline(always)]
    fn store(self, vector: __m512, into: &mut [f32]) {
        // SAFETY: `self` proves the instruction, and the mask keeps it inside the slice.
        unsafe { _mm512_mask_storeu_ps(into.as_mut_ptr(), mask(into.len()), vector) }
    }

    #[inline(always)]
    unsafe fn stream(self, vector: __m512, into: &mut [f32]) {
        // SAFETY: `self` proves the instruction, the slice covers the vector, and the caller promises the rest.
        unsafe { _mm512_stream_ps(into[..16].as_mut_ptr(), vector) }
    }

    #[inline(always)]
    fn add(self, a: __m512, b: __m512) -> __m512 {
        // SAFETY: `self` proves the instruction.
        unsafe { _mm512_add_ps(a, b) }
    }

    #[inline(always)]
    fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 {
        // SAFETY: `self` proves the instruction.
        unsafe { _mm512_fmadd_ps(a, b, c) }
    }
}

impl Simd for Avx512 {
    #[inline(always)]
    fn load_f16(self, from: &[f16]) -> __m512 {
        // SAFETY: `self` proves the instruction.
        unsafe { _mm512_cvtph_ps(self.load_halves(bytemuck::must_cast_slice(from))) }
    }

    #[inline(always)]
    fn load_bf16(self, from: &[bf16]) -> __m512 {
        let halves = self.load_halves(bytemuck::must_cast_slice(from));
        // SAFETY: `self` proves the instructions.
        unsafe { _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(halves))) }
    }

    #[inline(always)]
    fn store_f16(self, vector: __m512, into: &mut [f16]) {
        // SAFETY: `self` proves the instructions, and the mask keeps the store inside the slice.
        unsafe {
            let halves = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector);
            _mm256_mask_storeu_epi16(into.as_mut_ptr().cast(), mask(into.len()), halves);
        }
    }

    #[inline(always)]
    fn load_bytes(self, from: &[u8]) -> __m512 {
        let bytes: [u8; 16] = *from.first_chunk().expect("there are enough");
        // SAFETY: `self` proves the instruction.
        cast(unsafe { _mm512_cvtepu8_epi32(cast(bytes)) })
    }

    #[inline(always)]
    fn field<const BITS: usize>(self, words: __m512, index: usize) -> __m512 {
        // SAFETY: `self` proves the instructions.
        unsafe {
            let shifted = _mm512_srlv_epi32(cast(words), _mm512_set1_epi32((index * BITS) as i32));
            if BITS == 4 {
                // A permutation looks at four bits alone, so it both masks and converts.
                let values =
                    _mm512_cvtepi32_ps(cast([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15_i32]));
                _mm512_permutexvar_ps(shifted, values)
            } else {
                _mm512_cvtepi32_ps(_mm512_and_si512(shifted, _mm512_set1_epi32((1 << BITS) - 1)))
            }
        }
    }

    #[inline(always)]
    fn load_bits(self, bytes: &[u8; 16], starts: &[u32], bits: u32) -> __m512 {
        let [order, shifts] = bytes_and_shifts::<16>(starts);
        // SAFETY: `self` proves the instructions.
        unsafe {
            let couples = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(cast(*bytes)), cast(order));
            cast(_mm512_and_si512(
                _mm512_srlv_epi32(couples, cast(shifts)),
                _mm512_set1_epi32((1 << bits) - 1),
            ))
        }
    }

    #[inline(always)]
    fn permute(self, vector: __m512, order: &[u32; MAX_LANES]) -> __m512 {
        // SAFETY: `self` proves the instruction.
        unsafe { _mm512_permutexvar_ps(cast(*order), vector) }
    }

    #[inline(always)]
    fn interleave(self, a: __m512, b: __m512) -> [__m512; 2] {
        let low = cast([0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23_u32]);
        let high = cast([8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31_u32]);
        // SAFETY: `self` proves the instruction.
        unsafe { [_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, high, b)] }
    }
}

/// Proof that this processor has `vdpbf16ps` too. A lane of a factor holds two `bfloat16`, and `mul_add`
/// adds both products to a `float32`. The instruction treats subnormal numbers as zero; if `WIDENS`, two
/// multiply-adds that keep them take its place.
#[derive(Clone, Copy)]
pub struct Bf16Pairs<const WIDENS: bool>(Avx512);

impl Bf16Pairs<false> {
    /// The proof, if there is one.
    pub fn detect() -> Option<Self> {
        Avx512::detect().filter(|_| is_x86_feature_detected!("avx512bf16")).map(Bf16Pairs)
    }

    /// The least biased exponent among the numbers that are not zero, or 256 if there are none.
    pub fn least_exponent<'a>(self, rows: impl Iterator<Item = &'a [f32]>) -> u32 {
        self.run(
            #[inline(always)]
            move || {
                let mut least: __m512i = cast([u16::MAX; 32]);
                for row in rows {
                    let (vectors, rest) = row.as_chunks::<16>();
                    for vector in vectors {
                        least = self.lesser(least, vector);
                    }
                    least = self.lesser(least, rest);
                }
                (u32::from(cast::<_, [u16; 32]>(least).into_iter().fold(u16::MAX, u16::min)) + 1) >> 8
            },
        )
    }

    /// Numbers are compared as twice their bits, less one: that drops the sign and makes zero the greatest.
    #[inline(always)]
    fn lesser(self, least: __m512i, pairs: &[f32]) -> __m512i {
        let bits = cast(self.load(pairs));
        // SAFETY: `self` proves the instructions.
        unsafe {
            _mm512_min_epu16(least, _mm512_sub_epi16(_mm512_add_epi16(bits, bits), _mm512_set1_epi16(1)))
        }
    }

    /// The slower form that keeps subnormal numbers.
    pub fn widening(self) -> Bf16Pairs<true> {
        Bf16Pairs(self.0)
    }
}

impl<const WIDENS: bool> Target for Bf16Pairs<WIDENS> {
    const FUSED: bool = true;

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` proves the features.
        unsafe { enabled(body) }
    }
}

impl<const WIDENS: bool> Lanes for Bf16Pairs<WIDENS> {
    type Element = f32;
    type Vector = __m512;
    const LANES: usize = Avx512::LANES;
    const TILE_ROWS: usize = Avx512::TILE_ROWS;
    const TILE_VECTORS: usize = Avx512::TILE_VECTORS;

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        self.0.splat(value)
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> __m512 {
        self.0.load(from)
    }

    #[inline(always)]
    fn store(self, vector: __m512, into: &mut [f32]) {
        self.0.store(vector, into);
    }

    #[inline(always)]
    fn add(self, a: __m512, b: __m512) -> __m512 {
        self.0.add(a, b)
    }

    #[inline(always)]
    fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 {
        if WIDENS {
            // SAFETY: `self` proves the instructions.
            let [high, low] = unsafe {
                let (a, b, upper) = (cast(a), cast(b), _mm512_set1_epi32(!0xffff));
                [
                    [_mm512_and_si512(a, upper), _mm512_and_si512(b, upper)],
                    [_mm512_slli_epi32::<16>(a), _mm512_slli_epi32::<16>(b)],
                ]
            };
            let sum = self.0.mul_add(cast(high[0]), cast(high[1]), c);
            return self.0.mul_add(cast(low[0]), cast(low[1]), sum);
        }
        // SAFETY: `self` proves the instruction, and any 64 bytes are a vector of either type.
        unsafe {
            let pairs = std::mem::transmute::<[__m512; 2], [__m512bh; 2]>([a, b]);
            _mm512_dpbf16_ps(c, pairs[0], pairs[1])
        }
    }
}
