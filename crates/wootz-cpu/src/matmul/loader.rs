//! How the blocks of an operand reach the microkernel.

use std::ops::Range;

use wootz_kernel::DType;

use crate::data::{Matrix, MatrixMut, copy};
use crate::runtime::chunks;
use crate::simd::{AnySimd, Target, with_simd};

/// Steps that are packed across all panels before the next ones, so that memory is read in long runs.
const SWEEP: usize = 16;

/// An operand as a matrix of lines by steps, which need not exist in memory.
pub trait Loader {
    /// The whole of it, if the microkernel can read it where it is.
    fn in_place(&self) -> Option<Matrix<'_>>;

    /// Whether it is quicker to read along a line than across lines.
    fn prefers_lines(&self) -> bool;

    /// Writes some steps of some lines.
    fn load(&self, lines: Range<usize>, steps: Range<usize>, into: MatrixMut);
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
                None => with_simd!(simd, simd => pair_up(simd, from, into)),
            }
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

/// Where the microkernel finds a block of an operand.
#[derive(Clone, Copy)]
pub enum Packing {
    /// Where it is.
    None,
    /// In a copy, one line after another.
    Lines,
    /// In a copy, in panels of this many lines that are interleaved step by step.
    Panels(usize),
}

/// A block of an operand, and the form that it is to have.
pub struct Operand<'a> {
    /// The whole operand.
    pub loader: &'a dyn Loader,
    /// The form.
    pub packing: Packing,
    /// The dtype of a step.
    pub dtype: DType,
    /// The block's lines.
    pub lines: Range<usize>,
    /// The block's steps.
    pub steps: Range<usize>,
}

/// The distance between packed lines: an odd number of cache lines, so that they share no cache sets.
pub fn line_pitch(steps: usize) -> usize {
    (steps.div_ceil(16) | 1) * 16
}

impl Operand<'_> {
    /// Makes the copy, if there is one, in `buffer`.
    pub fn pack(&self, buffer: &mut [u8]) {
        let (lines, steps) = (self.lines.len(), self.steps.len());
        match self.packing {
            Packing::None => {}
            Packing::Lines => {
                let into = MatrixMut::new(buffer, self.dtype, [lines, steps], line_pitch(steps));
                self.loader.load(self.lines.clone(), self.steps.clone(), into);
            }
            Packing::Panels(width) => {
                let step_bytes = width * self.dtype.size();
                if lines % width != 0 {
                    // Unused lanes are multiplied too, and stale bits could be slow subnormal numbers.
                    buffer[lines / width * steps * step_bytes..][..steps * step_bytes].fill(0);
                }
                for sweep in
                    chunks(self.steps.clone(), if self.loader.prefers_lines() { steps } else { SWEEP })
                {
                    for (panel, lines) in chunks(self.lines.clone(), width).enumerate() {
                        let bytes =
                            &mut buffer[(panel * steps + sweep.start - self.steps.start) * step_bytes..];
                        let into = MatrixMut::new(bytes, self.dtype, [sweep.len(), lines.len()], width);
                        self.loader.load(lines, sweep.clone(), into.transposed());
                    }
                }
            }
        }
    }

    /// The offset from one line to the one `lines` after it, or near enough to fetch that.
    pub fn panel_stride(&self, lines: usize) -> isize {
        match self.packing {
            Packing::None => lines as isize * self.loader.in_place().map_or(0, |whole| whole.strides()[0]),
            Packing::Lines => (lines * line_pitch(self.steps.len())) as isize,
            Packing::Panels(width) => (width * self.steps.len()) as isize,
        }
    }

    /// Some lines of the block, counted from its first, which lie in one panel.
    #[inline]
    pub fn panel<'b>(&'b self, buffer: &'b [u8], lines: Range<usize>) -> Matrix<'b> {
        let (steps, size) = (self.steps.len(), self.dtype.size());
        match self.packing {
            Packing::None => {
                let whole = self.loader.in_place().expect("the plan packs what it must");
                whole.part(self.lines.start + lines.start..self.lines.start + lines.end, self.steps.clone())
            }
            Packing::Lines => {
                let pitch = line_pitch(steps);
                Matrix::new(&buffer[lines.start * pitch * size..], self.dtype, [lines.len(), steps], pitch)
            }
            Packing::Panels(width) => {
                let within = lines.start % width;
                Matrix::new(
                    &buffer[((lines.start - within) * steps + within) * size..],
                    self.dtype,
                    [steps, lines.len()],
                    width,
                )
                .transposed()
            }
        }
    }
}
