//! The inner loop of depthwise filters with no stride or dilation along a row. Neighbouring pixels meet the same inputs
//! with different taps, so a few taps stay in registers while the inputs slide past, and each load serves them all.

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::TapRow;
use crate::data::{Matrix, MatrixMut};
use crate::runtime::chunks;
use crate::simd::{Simd, Widen};

/// The pixels of a tile: enough sums to hide the latency of adding to one.
pub const PIXELS: usize = 8;
/// The taps that a slide may have. The most take 16 registers, with the sums and an input.
const LENGTHS: [usize; 5] = [7, 5, 3, 2, 1];

/// Cuts a row of taps into *slides*, which are in registers together.
pub fn slides(mut taps: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let length = LENGTHS.into_iter().find(|&length| length <= taps.len())?;
        taps.start += length;
        Some(taps.start - length..taps.start)
    })
}

/// Sets `sums` to those of some pixels, whose first tap meets input `first` at the first of them. That may be padding.
/// There is at least a vector of channels.
pub(super) fn sum_row<S: Simd, T: Widen>(simd: S, rows: &[TapRow], first: isize, mut sums: MatrixMut) {
    let [pixels, channels] = sums.view().shape();
    let Some(&TapRow { inputs, weights }) = rows.first() else {
        return (0..pixels).for_each(|pixel| sums.row_mut(pixel).fill(0_f32));
    };
    let layout = |matrix: Matrix| (matrix.shape(), matrix.strides(), matrix.dtype());
    assert!(
        rows.iter().all(|row| layout(row.inputs) == layout(inputs) && layout(row.weights) == layout(weights))
    );
    for (matrix, size) in
        [(inputs, size_of::<T>()), (weights, size_of::<f32>()), (sums.view(), size_of::<f32>())]
    {
        assert!(matrix.shape()[1] == channels && matrix.has_dense_rows() && matrix.dtype().size() == size);
    }
    assert!(channels >= S::LANES);

    // A last vector moves back to be whole, and computes some channels again.
    let last = (!channels.is_multiple_of(S::LANES)).then_some(channels - S::LANES..channels);
    for channels in std::iter::once(0..channels - channels % S::LANES).chain(last) {
        for pixels in chunks(0..pixels, PIXELS) {
            for taps in slides(0..weights.shape()[0]) {
                let slide = match taps.len() {
                    7 => slide::<S, T, 7>,
                    5 => slide::<S, T, 5>,
                    3 => slide::<S, T, 3>,
                    2 => slide::<S, T, 2>,
                    _ => slide::<S, T, 1>,
                };
                let input = first + (pixels.start + taps.start) as isize;
                let sums = sums.part_mut(pixels.clone(), channels.clone());
                // SAFETY: the assertions above; and these are taps, and whole vectors of channels, that the rows have.
                unsafe { slide(simd, rows, input, [taps.start, channels.start], sums) };
            }
        }
    }
}

/// Adds a slide's part to the sums of a tile's pixels, a vector of channels at a time; or sets them, if it is the first.
/// Its tap `t` meets, at pixel `p`, the input at *position* `t + p` from `input` on.
///
/// # Safety
///
/// The assertions of [`sum_row`] hold. The rows have `TAPS` taps from `tap` on, and from `channel` on a whole number of
/// vectors that are the columns of `sums`.
unsafe fn slide<S: Simd, T: Widen, const TAPS: usize>(
    simd: S,
    rows: &[TapRow],
    input: isize,
    [tap, channel]: [usize; 2],
    sums: MatrixMut,
) {
    simd.run(
        #[inline(always)]
        move || {
            let (sums, TapRow { inputs, weights }) = (sums.release(), rows[0]);
            let ([pixels, width], pitches) = (sums.shape(), [inputs.strides()[0], weights.strides()[0]]);
            let before = |end: isize| (1_u32 << (end - input).clamp(0, (pixels + TAPS - 1) as isize)) - 1;
            let met = before(inputs.shape()[0] as isize) & !before(0);
            let firsts =
                [input * pitches[0] + channel as isize, tap as isize * pitches[1] + channel as isize];
            for column in (0..width as isize).step_by(S::LANES) {
                let mut tile = [simd.splat(0.0); PIXELS];
                for TapRow { inputs, weights } in rows {
                    let inputs = inputs.address::<T>(0, 0).wrapping_offset(firsts[0] + column);
                    let weights = weights.address::<f32>(0, 0).wrapping_offset(firsts[1] + column);
                    // SAFETY: `met` leaves out the padding, and the caller promises the rest.
                    unsafe { add_row::<S, T, TAPS>(simd, inputs, weights, pitches, met, &mut tile) };
                }
                for (pixel, sum) in tile.into_iter().enumerate() {
                    if pixel < pixels {
                        let first = sums.address::<f32>(pixel, 0).wrapping_offset(column).cast_mut();
                        // SAFETY: this is a vector of `sums`, which is ours.
                        simd.write(sum, unsafe { from_raw_parts_mut(first, S::LANES) }, tap > 0);
                    }
                }
            }
        },
    );
}

/// # Safety
///
/// A vector lies at each position that has a bit in `met`, and at each tap. They are `pitches` apart.
#[inline(always)]
unsafe fn add_row<S: Simd, T: Widen, const TAPS: usize>(
    simd: S,
    inputs: *const T,
    weights: *const f32,
    pitches: [isize; 2],
    met: u32,
    tile: &mut [S::Vector; PIXELS],
) {
    let mut taps = [simd.splat(0.0); TAPS];
    for (index, tap) in taps.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *tap = simd
            .load(unsafe { from_raw_parts(weights.wrapping_offset(index as isize * pitches[1]), S::LANES) });
    }
    // The compiler would keep a loop this long, and then the tile would lie in memory.
    macro_rules! unrolled {
        ($($position:literal)*) => {$(
            if $position < PIXELS + TAPS - 1 && met & 1 << $position != 0 {
                // SAFETY: the caller's promise.
                let input = unsafe { from_raw_parts(inputs.wrapping_offset(pitches[0] * $position), S::LANES) };
                add_input(simd, T::load(simd, input), $position, &taps, tile);
            }
        )*};
    }
    const { assert!(PIXELS + TAPS - 1 <= 14) };
    unrolled!(0 1 2 3 4 5 6 7 8 9 10 11 12 13);
}

/// Adds the input at a position to each pixel at which a tap meets it.
#[inline(always)]
fn add_input<S: Simd>(
    simd: S,
    input: S::Vector,
    position: usize,
    weights: &[S::Vector],
    tile: &mut [S::Vector; PIXELS],
) {
    for (tap, &weight) in weights.iter().enumerate() {
        if let Some(sum) = tile.get_mut(position.wrapping_sub(tap)) {
            *sum = simd.mul_add(input, weight, *sum);
        }
    }
}
