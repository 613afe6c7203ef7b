//! How an operand is read. A new kind of operand is a new [`Loader`].

use std::ops::Range;

use wootz_kernel::DType;

use crate::data::{Matrix, MatrixMut, copy};
use crate::runtime::chunks;
use crate::simd::{AnySimd, Target, with_simd};

/// Steps that are packed across all panels before the next ones, so that memory is read in long runs.
pub const SWEEP: usize = 16;

/// An operand as a matrix of lines by steps, which need not exist in memory.
pub trait Loader {
    /// The whole of it, if the microkernel can read it where it is.
    fn in_place(&self) -> Option<Matrix<'_>>;

    /// Whether it is quicker to read along a line than across lines.
    fn prefers_lines(&self) -> bool;

    /// Writes some steps of some lines.
    fn load(&self, lines: Range<usize>, steps: Range<usize>, into: MatrixMut);

    /// Writes some steps of the lines of several panels.
    fn load_panels(&self, lines: Range<usize>, steps: Range<usize>, into: PanelsMut) {
        into.fill(self, lines, steps);
    }
}

/// Room for some steps of panels whose lines are interleaved.
pub struct PanelsMut<'a> {
    /// It starts at the first of those steps.
    pub buffer: &'a mut [u8],
    /// The dtype of a step.
    pub dtype: DType,
    /// The lines of a panel.
    pub width: usize,
    /// The bytes from one panel to the next.
    pub pitch: usize,
}

impl PanelsMut<'_> {
    /// Loads one panel after another.
    pub fn fill(self, loader: &(impl Loader + ?Sized), lines: Range<usize>, steps: Range<usize>) {
        for (panel, lines) in chunks(lines, self.width).enumerate() {
            let bytes = &mut self.buffer[panel * self.pitch..];
            let into = MatrixMut::new(bytes, self.dtype, [steps.len(), lines.len()], self.width);
            loader.load(lines, steps.clone(), into.transposed());
        }
    }
}

/// A matrix with any strides. A step is one `k`, and half types are widened.
pub struct Strided<'a>(pub AnySimd, pub Matrix<'a>);

impl Loader for Strided<'_> {
    fn in_place(&self) -> Option<Matrix<'_>> {
        Some(self.1).filter(|matrix| !matrix.dtype().is_half())
    }

    fn prefers_lines(&self) -> bool {
        self.1.strides()[1] == 1 || self.1.strides()[0] != 1
    }

    fn load(&self, lines: Range<usize>, steps: Range<usize>, into: MatrixMut) {
        copy(self.0, self.1.part(lines, steps), into);
    }
}

/// A `bfloat16` matrix with any strides. A step is two `k` in 32 bits, the last of an odd number being zero.
pub struct Paired<'a>(pub Strided<'a>);

impl Loader for Paired<'_> {
    fn in_place(&self) -> Option<Matrix<'_>> {
        self.0.1.paired()
    }

    fn prefers_lines(&self) -> bool {
        self.0.prefers_lines()
    }

    fn load(&self, lines: Range<usize>, steps: Range<usize>, mut into: MatrixMut) {
        let Strided(simd, matrix) = self.0;
        let (count, depth) = (lines.len(), matrix.shape()[1].min(2 * steps.end) - 2 * steps.start);
        let from = matrix.part(lines, 2 * steps.start..2 * steps.start + depth);
        if depth % 2 == 1 {
            (0..count)
                .for_each(|line| into.set(line, depth / 2, u32::from(from.get::<u16>(line, depth - 1))));
        }
        if depth > 1 {
            let (from, into) = (from.part(0..count, 0..depth / 2 * 2), into.part_mut(0..count, 0..depth / 2));
            match from.paired() {
                Some(pairs) => copy(simd, pairs, into),
                None if from.has_dense_rows() => realign(simd, from, into),
                None => with_simd!(simd, simd => pair_up(simd, from, into)),
            }
        }
    }
}

/// For dense lines whose pairs are misaligned: small parts pass through an aligned copy.
fn realign(simd: AnySimd, from: Matrix, mut into: MatrixMut) {
    const STEPS: usize = 64;
    let mut aligned = [0_u32; SWEEP * STEPS];
    let ([lines, steps], aligned) = (into.view().shape(), bytemuck::cast_slice_mut(&mut aligned));
    for lines in chunks(0..lines, SWEEP) {
        for steps in chunks(0..steps, STEPS) {
            let from = from.part(lines.clone(), 2 * steps.start..2 * steps.end);
            copy(simd, from, MatrixMut::new(aligned, from.dtype(), from.shape(), 2 * STEPS));
            copy(
                simd,
                Matrix::new(aligned, DType::F32, [lines.len(), steps.len()], STEPS),
                into.part_mut(lines.clone(), steps),
            );
        }
    }
}

fn pair_up(target: impl Target, from: Matrix, mut into: MatrixMut) {
    let pair = |low: u16, high: u16| u32::from(low) | (u32::from(high) << 16);
    let [lines, steps] = into.view().shape();
    if from.transposed().has_dense_rows() && into.view().transposed().has_dense_rows() {
        let (from, mut into) = (from.transposed(), into.transposed());
        target.run(
            #[inline(always)]
            move || {
                for step in 0..steps {
                    from.prefetch_row(2 * (step + SWEEP));
                    from.prefetch_row(2 * (step + SWEEP) + 1);
                    let halves = from.row(2 * step).iter().zip(from.row(2 * step + 1));
                    into.row_mut(step)
                        .iter_mut()
                        .zip(halves)
                        .for_each(|(out, (&low, &high))| *out = pair(low, high));
                }
            },
        );
    } else {
        for line in 0..lines {
            (0..steps).for_each(|step| {
                into.set(line, step, pair(from.get(line, 2 * step), from.get(line, 2 * step + 1)))
            });
        }
    }
}
