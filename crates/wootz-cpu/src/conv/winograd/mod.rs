//! Winograd's F(2 × 2, 3 × 3): a *square* of four outputs takes 16 multiplications for each channel, not 36.
//!
//! The 4 × 4 inputs under a square and the 3 × 3 taps of a filter each [`transform`] into 16 *points*. At each
//! point the sum over the channels is an ordinary product, and the 16 sums transform back into the square.
//!
//! An output then rounds terms that cancel in the end: every input of its window times every tap. Where that could
//! show, the direct sum takes over. That is for squares with an infinity, a NaN or a huge number, and for blocks of
//! filters that have such a weight or leave out a tap, as causal masks and the identity do.

mod transform;

use std::array;

use bytemuck::{cast_slice, cast_slice_mut};
use wootz_kernel::{ConvAxis, DType};

use super::microkernel::{Microkernel, Rows};
use super::panels::{Panels, Product};
use super::plan::Plan;
use super::problem::Problem;
use super::upcoming::shares;
use crate::data::MatrixMut;
use crate::matmul::{Update, line_pitch};
use crate::runtime::{carve, scratch_bytes};
use crate::simd::{AnySimd, with_simd};

/// The taps of a block.
pub const TAPS: [usize; 3] = [1, 3, 3];
/// The points of a square.
pub const POINTS: usize = 16;
/// The squares that are multiplied together: whole tiles of every height.
pub const BATCH: usize = 24;
/// With fewer channels the transforms take longer than they save, and their roundings would count.
const LEAST_CHANNELS: usize = 16;

/// Whether the forward pass of `problem` can go by squares.
pub fn applies_to(problem: &Problem) -> bool {
    let [depth, height, width] = problem.shape.axes;
    let fits =
        |axis: ConvAxis| [axis.taps, axis.stride, axis.kernel_dilation, axis.input_dilation] == [3, 1, 1, 1];
    let is_single = problem.dtype.widened() == DType::F32;
    fits(height)
        && fits(width)
        && depth.input_dilation == 1
        && is_single
        && problem.shape.channels >= LEAST_CHANNELS
}

/// The steps from one point's weights to the next one's. A spare one keeps them out of each other's cache sets.
fn point_steps(channels: usize) -> usize {
    channels + 1
}

/// Up to 2 × 2 pixels of a box.
#[derive(Clone, Copy, Default)]
struct Square {
    /// Their indices there, row by row. At an odd edge the missing ones repeat their neighbours.
    pixels: [[usize; 2]; 2],
}

impl Square {
    /// Those that cover a box with this many pixels, whose planes have these rows and columns.
    fn covering(pixels: usize, [rows, columns]: [usize; 2]) -> impl Iterator<Item = Square> {
        let pairs =
            |length: usize| (0..length).step_by(2).map(move |first| [first, (first + 1).min(length - 1)]);
        (0..pixels).step_by(rows * columns).flat_map(move |plane| {
            pairs(rows).flat_map(move |rows| {
                pairs(columns).map(move |across| Square {
                    pixels: rows.map(|row| across.map(|column| plane + row * columns + column)),
                })
            })
        })
    }

    /// Its pixels, row by row, if they exist.
    #[inline(always)]
    fn existing(&self) -> [Option<usize>; 4] {
        let [[first, right], [below, last]] = self.pixels;
        let (is_wide, is_tall) = (right != first, below != first);
        [
            Some(first),
            is_wide.then_some(right),
            is_tall.then_some(below),
            (is_wide && is_tall).then_some(last),
        ]
    }

    /// Where its 4 × 4 inputs start in a patch, given the offset of each pixel's window and of each tap.
    fn inputs(&self, lines: &[u32], taps: &[[u32; 3]; 3]) -> [[usize; 4]; 4] {
        // Only the second pixel along an axis meets the last input, with its last tap.
        array::from_fn(|row| {
            array::from_fn(|column| {
                (lines[self.pixels[row / 3][column / 3]] + taps[row.min(2)][column.min(2)]) as usize
            })
        })
    }
}

/// A transformed block of filters, and room for the points of a batch.
pub struct Winograd<'a> {
    simd: AnySimd,
    /// A step for each channel of each point.
    weights: Panels<'a>,
    channels: usize,
    /// For each square, the channels of each point.
    inputs: &'a mut [u8],
    /// For each square, the filters of each point.
    sums: &'a mut [u8],
    /// The channels in order, and the squares.
    in_order: Vec<u32>,
}

impl<'a> Winograd<'a> {
    fn parts(plan: &Plan) -> [usize; 3] {
        let points = |lanes: usize| BATCH * line_pitch(POINTS * lanes);
        [
            Panels::size(plan, POINTS * point_steps(plan.channels)),
            points(plan.channels),
            points(plan.width(plan.filters)),
        ]
        .map(|elements| elements * size_of::<f32>())
    }

    /// The bytes of scratch memory that one needs.
    pub fn scratch(plan: &Plan) -> usize {
        scratch_bytes(&Self::parts(plan))
    }

    /// Transforms the block that is packed in `direct`, unless it is better summed directly.
    pub fn new(simd: AnySimd, plan: &'a Plan, direct: &Panels, scratch: &'a mut [u8]) -> Option<Self> {
        let ([weights, inputs, sums], [steps, width]) = (carve(scratch, Self::parts(plan)), direct.shape());
        let (channels, mut taps, mut is_fit) =
            (steps / TAPS.iter().product::<usize>(), direct.matrices(), true);
        let steps = POINTS * point_steps(channels);
        let mut weights = Panels::new(plan, weights, DType::F32, [steps, width]);
        weights.parts(0..steps, 0..width, |_, points| {
            let taps = taps.next().expect("both have the same panels");
            is_fit = is_fit && with_simd!(simd, simd => transform::filters(simd, taps, points));
        });
        let in_order = (0..channels.max(BATCH) as u32).collect();
        is_fit.then_some(Winograd { simd, weights, channels, inputs, sums, in_order })
    }

    /// Does what `direct.multiply` would for a whole box, whose planes have these rows and columns.
    ///
    /// # Safety
    ///
    /// As for [`Microkernel::multiply`].
    pub unsafe fn multiply(
        &mut self,
        kernel: &dyn Microkernel,
        direct: &Panels,
        whole: &Product,
        plane: [usize; 2],
    ) {
        let (channels, pitch) = (self.channels, line_pitch(POINTS * self.channels));
        let taps = array::from_fn(|row| array::from_fn(|column| whole.steps[(3 * row + column) * channels]));
        let count = whole.lines.len() / (plane[0] * plane[1]) * plane[0].div_ceil(2) * plane[1].div_ceil(2);
        let (mut squares, mut delicate) = (Square::covering(whole.lines.len(), plane), Vec::new());
        let batches = count.div_ceil(BATCH);
        // A small last batch would read all weights for little.
        let most = count.div_ceil(batches).next_multiple_of(BATCH / 4);
        for upcoming in shares(whole.upcoming, batches).take(batches) {
            let (mut batch, mut size) = ([Square::default(); BATCH], 0);
            for square in squares.by_ref().take(most) {
                let starts = square.inputs(whole.lines, &taps);
                let points = &mut cast_slice_mut(self.inputs)[size * pitch..][..POINTS * channels];
                if with_simd!(self.simd, simd => transform::inputs(simd, cast_slice(whole.patch), &starts, points))
                {
                    (batch[size], size) = (square, size + 1);
                } else {
                    delicate.extend(square.existing().into_iter().flatten());
                }
            }
            if size > 0 {
                // SAFETY: the caller's promise.
                unsafe { self.multiply_batch(kernel, &batch[..size], &Product { upcoming, ..*whole }) };
            }
        }
        if !delicate.is_empty() {
            let [lines, places] = [whole.lines, whole.sums.places]
                .map(|table| Vec::from_iter(delicate.iter().map(|&at| table[at])));
            let sums = Rows { places: &places, ..whole.sums };
            // SAFETY: these are some of the rows that the caller promises.
            unsafe {
                direct.multiply(
                    kernel,
                    &Product { lines: &lines, sums, destination: None, upcoming: &[], ..*whole },
                )
            };
        }
    }

    /// Takes the points in `self.inputs` to the sums of their squares.
    ///
    /// # Safety
    ///
    /// As for [`Microkernel::multiply`].
    unsafe fn multiply_batch(&mut self, kernel: &dyn Microkernel, batch: &[Square], whole: &Product) {
        let (channels, width) = (self.channels, self.weights.shape()[1]);
        let lines: [u32; BATCH] = array::from_fn(|square| (square * line_pitch(POINTS * channels)) as u32);
        let shape = [batch.len(), POINTS * width];
        let matrix = MatrixMut::new(self.sums, DType::F32, shape, line_pitch(shape[1])).release();
        let points = Rows { matrix, places: &self.in_order[..batch.len()] };
        let mut unfetched = batch.chunks(batch.len().div_ceil(POINTS));
        for (point, upcoming) in (0..POINTS).zip(shares(whole.upcoming, POINTS)) {
            if let Some((rows, squares)) = whole.destination.zip(unfetched.next()) {
                let pixels = squares.iter().flat_map(|square| square.pixels.as_flattened());
                pixels.for_each(|&pixel| rows.matrix.prefetch_row(rows.places[pixel] as usize));
            }
            let product = Product {
                patch: &self.inputs[point * channels * size_of::<f32>()..],
                lines: &lines[..batch.len()],
                steps: &self.in_order[..channels],
                first_step: point * point_steps(channels),
                sums: points.columns(point * width..(point + 1) * width),
                update: Update::Set,
                destination: None,
                upcoming,
            };
            // SAFETY: the sums are in our own buffer.
            unsafe { self.weights.multiply(kernel, &product) };
        }
        for (index, square) in batch.iter().enumerate() {
            // SAFETY: the caller's promise; and the pixels of a square are distinct.
            let outputs = square.existing().map(|pixel| Some(unsafe { whole.sums.row_mut(pixel?) }));
            with_simd!(self.simd, simd => transform::outputs(simd, matrix.row(index), outputs, whole.update == Update::Add));
        }
    }
}
