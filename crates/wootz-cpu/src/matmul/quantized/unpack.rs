//! From codes to weights, in their own order.

use std::ops::Range;

use bytemuck::cast_slice;
use wootz_kernel::DType;

use super::has_own_loops;
use super::weights::{PackedMatrix, Terms};
use crate::data::{Matrix, MatrixMut};
use crate::runtime::chunks;
use crate::simd::{AnySimd, MAX_LANES, Simd, with_simd};

/// Columns are unpacked this many at a time, or a group at a time if that is smaller. They fill whole words.
pub const UNIT: usize = 2 * MAX_LANES;
/// How many rows ahead a part of a row is fetched.
const AHEAD: usize = 16;

impl PackedMatrix<'_> {
    /// Writes a part into dense rows of `float32`; or of `pairs` of `bfloat16`, if the format [`has_own_loops`].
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
            _ if has_own_loops(self.format) => with_simd!(simd, simd => self.unpack_floats(simd, part, into)),
            _ => with_simd!(simd, simd => self.unpack_any(simd, part, into)),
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
}

/// The codes at the even places of `bytes` and those at the odd ones, a vector of each.
#[inline(always)]
fn split_couples<S: Simd, const BITS: usize>(simd: S, bytes: &[u8]) -> [S::Vector; 2] {
    // Widening a `bfloat16` puts its two bytes at the top of a lane.
    let (words, first) =
        if BITS == 4 { (simd.load_bytes(bytes), 0) } else { (simd.load_bf16(cast_slice(bytes)), 2) };
    [simd.field::<BITS>(words, first), simd.field::<BITS>(words, first + 1)]
}
