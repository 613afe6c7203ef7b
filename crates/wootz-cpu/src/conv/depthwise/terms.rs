//! The inner loop of any depthwise filter. Each tap is a term of its own, so each multiply-add has its own load.

use std::ops::Range;

use super::TapRow;
use crate::conv::phase::PhaseAxis;
use crate::data::{Matrix, MatrixMut};
use crate::runtime::chunks;
use crate::simd::{Simd, Widen};

/// The pixels of a tile, which share each vector of weights.
pub const PIXELS: usize = 4;
/// The vectors of channels in a tile.
const VECTORS: usize = 2;

/// One tap's part in the sums of a run of pixels.
pub struct Term<'a> {
    /// A row for each pixel.
    inputs: Matrix<'a>,
    weights: &'a [f32],
}

/// Sets `sums` to those of some pixels along an axis of this many `inputs`. `terms` is only room for a list.
pub(super) fn sum_row<'a, S: Simd, T: Widen>(
    simd: S,
    rows: &[TapRow<'a>],
    (axis, inputs): (&PhaseAxis, usize),
    pixels: Range<usize>,
    terms: &mut Vec<Term<'a>>,
    mut sums: MatrixMut,
) {
    let channels = 0..sums.view().shape()[1];
    for (run, taps) in axis.runs(pixels.clone(), inputs) {
        terms.clear();
        for row in rows {
            terms.extend(taps.clone().map(|tap| {
                let met = axis.input(run.start, tap)..axis.input(run.end - 1, tap) + 1;
                let inputs = row.inputs.part(met, channels.clone());
                let inputs = if run.len() > 1 { inputs.every(axis.spacing.advance[0]) } else { inputs };
                Term { inputs, weights: row.weights.row(tap) }
            }));
        }
        add_terms::<S, T>(
            simd,
            terms,
            sums.part_mut(run.start - pixels.start..run.end - pixels.start, channels.clone()),
        );
    }
}

/// Sets `sums` to the sum of the terms, in their order.
fn add_terms<S: Simd, T: Widen>(simd: S, terms: &[Term], mut sums: MatrixMut) {
    let [pixels, channels] = sums.view().shape();
    let pitch = terms.first().map_or(0, |term| term.inputs.strides()[0]);
    for Term { inputs, weights } in terms {
        assert!(
            inputs.shape() == [pixels, channels] && inputs.strides()[0] == pitch && weights.len() == channels
        );
        assert!(inputs.has_dense_rows() && inputs.dtype().size() == size_of::<T>());
    }
    simd.run(
        #[inline(always)]
        move || {
            for run in chunks(0..pixels, PIXELS) {
                if pixels >= PIXELS {
                    // The last tile moves back to be whole, and computes some pixels again.
                    // SAFETY: the assertions above.
                    unsafe { add_pixels::<S, T, PIXELS>(simd, terms, pitch, run.end - PIXELS, &mut sums) };
                } else {
                    for pixel in run {
                        // SAFETY: as above.
                        unsafe { add_pixels::<S, T, 1>(simd, terms, pitch, pixel, &mut sums) };
                    }
                }
            }
        },
    );
}

/// # Safety
///
/// The assertions of [`add_terms`] hold, and `sums` has `COUNT` rows from `first` on.
#[inline(always)]
unsafe fn add_pixels<S: Simd, T: Widen, const COUNT: usize>(
    simd: S,
    terms: &[Term],
    pitch: isize,
    first: usize,
    sums: &mut MatrixMut,
) {
    let (channels, width) = (sums.view().shape()[1], VECTORS * S::LANES);
    for start in (0..channels / width).map(|tile| tile * width) {
        // SAFETY: the caller's promise, and these are channels of `sums`.
        unsafe { add_tile::<S, T, COUNT, VECTORS>(simd, terms, pitch, [first, start], S::LANES, sums) };
    }
    for rest in chunks(channels - channels % width..channels, S::LANES) {
        // SAFETY: as above.
        unsafe { add_tile::<S, T, COUNT, 1>(simd, terms, pitch, [first, rest.start], rest.len(), sums) };
    }
}

/// # Safety
///
/// As for [`add_pixels`]; and `sums` has `WIDTH` vectors of this many `lanes` from `channel` on.
#[inline(always)]
unsafe fn add_tile<S: Simd, T: Widen, const COUNT: usize, const WIDTH: usize>(
    simd: S,
    terms: &[Term],
    pitch: isize,
    [first, channel]: [usize; 2],
    lanes: usize,
    sums: &mut MatrixMut,
) {
    let mut tile = [[simd.splat(0.0); WIDTH]; COUNT];
    for term in terms {
        for vector in 0..WIDTH {
            let at = channel + vector * lanes;
            // SAFETY: the caller's promise.
            let weights = simd.load(unsafe { term.weights.get_unchecked(at..at + lanes) });
            for (pixel, sums) in tile.iter_mut().enumerate() {
                let row = term.inputs.address::<T>(0, 0).wrapping_offset((first + pixel) as isize * pitch);
                // SAFETY: by the caller's promise, these are dense elements of the term's inputs.
                let inputs = T::load(simd, unsafe { std::slice::from_raw_parts(row.add(at), lanes) });
                sums[vector] = simd.mul_add(inputs, weights, sums[vector]);
            }
        }
    }
    for (pixel, vectors) in tile.into_iter().enumerate() {
        let out = &mut sums.row_mut(first + pixel)[channel..][..WIDTH * lanes];
        for (index, vector) in vectors.into_iter().enumerate() {
            simd.store(vector, &mut out[index * lanes..][..lanes]);
        }
    }
}
