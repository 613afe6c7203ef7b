//! Unpacking any format: codes of any width, and small floats.

use std::array;
use std::ops::Range;

use bytemuck::cast_slice;
use wootz_kernel::{DType, QuantizationMode};

use super::weights::PackedMatrix;
use crate::data::MatrixMut;
use crate::runtime::chunks;
use crate::simd::{MAX_LANES, Simd};

/// The codes that are unpacked together. They are whole bytes, at most as many, and lie in one group.
const RUN: usize = 16;

impl PackedMatrix<'_> {
    /// Writes a part, whose columns are whole runs, into dense rows of `float32`.
    pub(super) fn unpack_any<S: Simd>(&self, simd: S, part: [Range<usize>; 2], into: MatrixMut) {
        match self.format.mode {
            QuantizationMode::Affine => self.unpack_runs(simd, part, into, integer),
            QuantizationMode::Mxfp8 => self.unpack_runs(simd, part, into, e4m3),
            QuantizationMode::Mxfp4 | QuantizationMode::Nvfp4 => self.unpack_runs(simd, part, into, e2m1),
        }
    }

    /// A vector of groups at a time goes through three short loops, in the first-level cache.
    fn unpack_runs<S: Simd>(
        &self,
        simd: S,
        [rows, columns]: [Range<usize>; 2],
        mut into: MatrixMut,
        value: impl Fn(u32) -> f32,
    ) {
        let (shift, bits) = (self.format.group_size.ilog2(), self.format.bits);
        let groups = columns.start >> shift..((columns.end - 1) >> shift) + 1;
        simd.run(
            #[inline(always)]
            move || {
                let starts: [u32; RUN] = array::from_fn(|code| (code * bits) as u32);
                for (index, row) in rows.enumerate() {
                    let (bytes, out) =
                        (cast_slice::<u32, u8>(self.codes.row(row)), into.row_mut::<f32>(index));
                    for some in chunks(groups.clone(), S::LANES) {
                        let [scales, biases] = self.terms(simd, row, some.clone());
                        let first = columns.start.max(some.start << shift);
                        let out = &mut out
                            [first - columns.start..columns.end.min(some.end << shift) - columns.start];
                        for (at, out) in out.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
                            let run = run_of(&bytes[(first + at * RUN) * bits / 8..]);
                            for (out, starts) in out.chunks_mut(S::LANES).zip(starts.chunks(S::LANES)) {
                                simd.store(simd.load_bits(&run, starts, bits as u32), out);
                            }
                        }
                        out.iter_mut().for_each(|code| *code = value(code.to_bits()));
                        for (at, out) in out.chunks_exact_mut(S::LANES).enumerate() {
                            let group = (((first + at * S::LANES) >> shift) - some.start) % MAX_LANES;
                            let (scale, bias) = (simd.splat(scales[group]), simd.splat(biases[group]));
                            simd.store(simd.mul_add(simd.load(out), scale, bias), out);
                        }
                    }
                }
            },
        );
    }

    /// The scales and the biases of up to a vector of groups.
    #[inline(always)]
    fn terms<S: Simd>(&self, simd: S, row: usize, groups: Range<usize>) -> [[f32; MAX_LANES]; 2] {
        let mut terms = [[0.0; MAX_LANES]; 2];
        if self.format.mode == QuantizationMode::Affine {
            for (terms, matrix) in terms.iter_mut().zip([&self.scales, &self.biases]) {
                let widened = match matrix.dtype() {
                    DType::BF16 => simd.load_bf16(&matrix.row(row)[groups.clone()]),
                    DType::F16 => simd.load_f16(&matrix.row(row)[groups.clone()]),
                    _ => simd.load(&matrix.row(row)[groups.clone()]),
                };
                simd.store(widened, terms);
            }
        } else {
            let is_power = self.format.mode != QuantizationMode::Nvfp4;
            for (scale, &code) in terms[0].iter_mut().zip(&self.scales.row::<u8>(row)[groups]) {
                *scale = if is_power { e8m0(code.into()) } else { e4m3(code.into()) };
            }
        }
        terms
    }
}

/// The first bytes, and zeros past the end of a row.
#[inline(always)]
fn run_of(bytes: &[u8]) -> [u8; RUN] {
    #[cold]
    fn short(bytes: &[u8]) -> [u8; RUN] {
        array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
    }
    bytes.first_chunk().copied().unwrap_or_else(|| short(bytes))
}

#[inline(always)]
fn integer(code: u32) -> f32 {
    code as i32 as f32
}

#[inline(always)]
fn e2m1(code: u32) -> f32 {
    small_float::<2, 1>(code)
}

#[inline(always)]
fn e4m3(code: u32) -> f32 {
    if code & 0x7f == 0x7f { f32::NAN } else { small_float::<4, 3>(code) }
}

#[inline(always)]
fn e8m0(code: u32) -> f32 {
    // The least power is subnormal.
    f32::from_bits((code << 23).max(1 << 22))
}

/// The value of a sign above these bits of exponent and mantissa. It needs no table, so that it is vectorised.
#[inline(always)]
fn small_float<const EXPONENT: u32, const MANTISSA: u32>(code: u32) -> f32 {
    let (magnitude, sign) = (code & ((1 << (EXPONENT + MANTISSA)) - 1), code >> (EXPONENT + MANTISSA));
    let rebias = f32::MAX_EXP as u32 - (1 << (EXPONENT - 1));
    let normal = (magnitude << (23 - MANTISSA)) + (rebias << 23);
    let subnormal = integer(magnitude) * f32::from_bits((rebias + 1 - MANTISSA) << 23);
    f32::from_bits(if magnitude >> MANTISSA == 0 { subnormal.to_bits() } else { normal } | (sign << 31))
}

#[cfg(test)]
mod tests {
    use wootz_kernel::f16;

    use super::*;

    #[test]
    fn small_floats_have_their_values() {
        assert_eq!(array::from_fn(|code| e2m1(code as u32)), [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]);
        assert_eq!([e2m1(8), e2m1(15)].map(f32::to_bits), [-0.0, -6.0].map(f32::to_bits));
        for code in (0..256).filter(|code| code & 0x7f != 0x7f) {
            // A `float16` with the same fields has a bias that is greater by 8.
            let half = f16::from_bits(((code & 0x80) << 8) | ((code & 0x7f) << 7));
            assert_eq!(e4m3(code.into()).to_bits(), (half.to_f32() * 256.0).to_bits(), "{code}");
        }
        assert!(e4m3(0x7f).is_nan() && e4m3(0xff).is_nan());
    }
}
