//! From codes to weights, in their own order.

use std::ops::Range;

use bytemuck::cast_slice;
use wootz_kernel::{DType, Quantization, QuantizationMode, bf16, f16};

use super::is_vectorised;
use super::weights::{PackedMatrix, Terms};
use crate::data::{Matrix, MatrixMut};
use crate::runtime::chunks;
use crate::simd::{AnySimd, MAX_LANES, Simd, Widen, with_simd};

/// Columns are unpacked this many at a time, or a group at a time if that is smaller. They fill whole words.
pub const UNIT: usize = 2 * MAX_LANES;
/// How many rows ahead a part of a row is fetched.
const AHEAD: usize = 16;

/// The value of every E2M1 code.
const E2M1: [f32; 16] =
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0];

/// The value of every E4M3 code.
static E4M3: [f32; 256] = {
    let (mut values, mut code) = ([0.0; 256], 0);
    while code < values.len() {
        // The bits of a `float16` with the same fields, whose exponent has a bias that is greater by 8.
        let half = f16::from_bits((((code & 0x80) << 8) | ((code & 0x7f) << 7)) as u16);
        values[code] = if code & 0x7f == 0x7f { f32::NAN } else { half.to_f32_const() * 256.0 };
        code += 1;
    }
    values
};

impl PackedMatrix<'_> {
    /// Writes a part into dense rows of `float32`; or of `pairs` of `bfloat16`, if the format [`is_vectorised`].
    ///
    /// The columns are whole [`UNIT`]s, but for the end of a row.
    pub fn unpack(&self, simd: AnySimd, part: [Range<usize>; 2], pairs: bool, into: MatrixMut) {
        match simd {
            #[cfg(target_arch = "x86_64")]
            AnySimd::Avx512(simd, _) if pairs => self.unpack_affine(
                simd,
                part,
                into,
                #[inline(always)]
                |weights, into| simd.store_pairs(weights, into),
            ),
            _ if pairs => unreachable!("the planner knows whether there are pairs"),
            _ if is_vectorised(self.format) => with_simd!(simd, simd => self.unpack_floats(simd, part, into)),
            _ => self.unpack_any(part, into),
        }
    }

    /// Any part, as a matrix in `stage`. That must hold the part with a [`UNIT`] more on each side.
    pub fn staged<'s>(
        &self,
        simd: AnySimd,
        [rows, columns]: [Range<usize>; 2],
        pairs: bool,
        stage: &'s mut [u8],
    ) -> Matrix<'s> {
        let length = self.scales.shape()[1] * self.format.group_size;
        let whole = columns.start / UNIT * UNIT..columns.end.next_multiple_of(UNIT).min(length);
        let (height, width, first) = (rows.len(), whole.len(), columns.start - whole.start);
        let (dtype, steps) = if pairs { (DType::BF16, width / 2) } else { (DType::F32, width) };
        self.unpack(simd, [rows, whole], pairs, MatrixMut::new(stage, DType::F32, [height, steps], steps));
        Matrix::new(stage, dtype, [height, width], width).part(0..height, first..first + columns.len())
    }

    fn unpack_floats<S: Simd>(&self, simd: S, part: [Range<usize>; 2], into: MatrixMut) {
        self.unpack_affine(
            simd,
            part,
            into,
            #[inline(always)]
            |[even, odd], into: &mut [f32]| {
                let [low, high] = simd.interleave(even, odd);
                simd.store(low, &mut into[..S::LANES]);
                simd.store(high, &mut into[S::LANES..2 * S::LANES]);
            },
        );
    }

    /// `store` gets the weights of the even columns and of the odd ones, and the rest of their row.
    fn unpack_affine<S: Simd>(
        &self,
        simd: S,
        part: [Range<usize>; 2],
        into: MatrixMut,
        store: impl Fn([S::Vector; 2], &mut [f32]) + Copy,
    ) {
        match self.format.bits {
            4 => self.unpack_couples::<S, 4>(simd, part, into, store),
            _ => self.unpack_couples::<S, 8>(simd, part, into, store),
        }
    }

    /// Each lane takes two neighbouring codes, which are one byte or two.
    fn unpack_couples<S: Simd, const BITS: usize>(
        &self,
        simd: S,
        [rows, columns]: [Range<usize>; 2],
        mut into: MatrixMut,
        store: impl Fn([S::Vector; 2], &mut [f32]),
    ) {
        let (shift, couples) = (self.format.group_size.ilog2(), 2 * S::LANES);
        let groups = columns.start >> shift..((columns.end - 1) >> shift) + 1;
        let codes = self.codes.part(rows.clone(), columns.start * BITS / 32..columns.end * BITS / 32);
        assert!(rows.end <= self.scales.shape()[0] && groups.end <= self.scales.shape()[1]);
        let (terms, written) = (Terms::new(self, AHEAD), couples * into.view().shape()[1] / columns.len());
        simd.run(
            #[inline(always)]
            move || {
                let mut widened = [[0.0; MAX_LANES]; 2];
                for row in 0..rows.len() {
                    let (mut bytes, mut out) =
                        (cast_slice::<u32, u8>(codes.row(row)), into.row_mut::<f32>(row));
                    codes.prefetch_row(row + AHEAD);
                    for some in chunks(groups.clone(), S::LANES) {
                        // SAFETY: by the assertion.
                        let [[scales, biases]] =
                            unsafe { terms.load(simd, [rows.start + row], some.clone()) };
                        simd.store(scales, &mut widened[0]);
                        simd.store(biases, &mut widened[1]);
                        let (start, end) = (some.start << shift, some.end << shift);
                        let mut column = start.max(columns.start);
                        while column < end.min(columns.end) {
                            let group = ((column - start) >> shift) % MAX_LANES;
                            let (scale, bias) =
                                (simd.splat(widened[0][group]), simd.splat(widened[1][group]));
                            let (some, rest) = bytes.split_at(couples * BITS / 8);
                            let [even, odd] = split_couples::<S, BITS>(simd, some);
                            store([simd.mul_add(even, scale, bias), simd.mul_add(odd, scale, bias)], out);
                            (bytes, out, column) = (rest, &mut out[written..], column + couples);
                        }
                    }
                }
            },
        );
    }

    fn unpack_any(&self, [rows, columns]: [Range<usize>; 2], mut into: MatrixMut) {
        let Quantization { mode, group_size, bits } = self.format;
        let (values, count): (&[f32], _) = match mode {
            QuantizationMode::Affine => (&INTEGERS, 1 << bits),
            QuantizationMode::Mxfp8 => (&E4M3, 256),
            QuantizationMode::Mxfp4 | QuantizationMode::Nvfp4 => (&E2M1, 16),
        };
        let (values, unit) = (&values[..count], UNIT.min(group_size));
        for (index, row) in rows.enumerate() {
            let bytes = &cast_slice::<u32, u8>(self.codes.row(row))[columns.start * bits / 8..];
            let units =
                into.row_mut::<f32>(index).chunks_exact_mut(unit).zip(bytes.chunks_exact(unit * bits / 8));
            for ((out, bytes), column) in units.zip(columns.clone().step_by(unit)) {
                let [scale, bias] = self.terms(row, column >> group_size.ilog2());
                // Eight codes are whole bytes.
                for (out, bytes) in out.as_chunks_mut::<8>().0.iter_mut().zip(bytes.chunks_exact(bits)) {
                    let mut stream = bytes.iter().rfold(0, |stream, &byte| (stream << 8) | u64::from(byte));
                    for weight in out {
                        *weight = values[stream as usize & (count - 1)] * scale + bias;
                        stream >>= bits;
                    }
                }
            }
        }
    }

    /// The scale and the bias of a group.
    fn terms(&self, row: usize, group: usize) -> [f32; 2] {
        match self.format.mode {
            QuantizationMode::Affine => [self.scales, self.biases].map(|terms| match terms.dtype() {
                DType::BF16 => terms.get::<bf16>(row, group).widen(),
                DType::F16 => terms.get::<f16>(row, group).widen(),
                _ => terms.get(row, group),
            }),
            QuantizationMode::Nvfp4 => [E4M3[usize::from(self.scales.get::<u8>(row, group))], 0.0],
            QuantizationMode::Mxfp4 | QuantizationMode::Mxfp8 => {
                // The least power is subnormal.
                let exponent = u32::from(self.scales.get::<u8>(row, group));
                [f32::from_bits((exponent << 23).max(1 << 22)), 0.0]
            }
        }
    }
}

/// The value of every affine code.
static INTEGERS: [f32; 256] = {
    let (mut values, mut code) = ([0.0; 256], 0);
    while code < values.len() {
        values[code] = code as f32;
        code += 1;
    }
    values
};

/// The codes at the even places of `bytes` and those at the odd ones, a vector of each.
#[inline(always)]
fn split_couples<S: Simd, const BITS: usize>(simd: S, bytes: &[u8]) -> [S::Vector; 2] {
    // Widening a `bfloat16` puts its two bytes at the top of a lane.
    let (words, first) =
        if BITS == 4 { (simd.load_bytes(bytes), 0) } else { (simd.load_bf16(cast_slice(bytes)), 2) };
    [simd.field::<BITS>(words, first), simd.field::<BITS>(words, first + 1)]
}
