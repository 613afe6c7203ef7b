//! The forms in which a block of an operand reaches the microkernel.

use std::ops::Range;

use wootz_kernel::DType;

use super::LeastExponent;
use super::live::Live;
use super::loader::{Loader, PanelsMut, SWEEP};
use crate::data::{Matrix, MatrixMut};
use crate::runtime::chunks;
use crate::simd::AnySimd;

/// The form of a block.
#[derive(Clone, Copy)]
pub enum Packing {
    /// None: it is read where it is.
    InPlace,
    /// A copy, one line after another.
    Lines,
    /// A copy, in panels of this many lines that are interleaved step by step.
    Interleaved(usize),
}

/// The distance between packed lines: an odd number of cache lines, so that they share no cache sets.
pub fn line_pitch(steps: usize) -> usize {
    (steps.div_ceil(16) | 1) * 16
}

/// One side of a task.
pub struct Operand<'a> {
    /// Reads it.
    pub loader: &'a dyn Loader,
    /// The form of its blocks.
    pub packing: Packing,
    /// The dtype of a step.
    pub dtype: DType,
}

impl Operand<'_> {
    /// Copies the live steps of a block into `buffer`, unless it is read in place. The others leave holes.
    pub fn pack(&self, lines: Range<usize>, steps: Range<usize>, live: Live, buffer: &mut [u8]) {
        let shifted = |run: &Range<usize>| steps.start + run.start..steps.start + run.end;
        let (count, depth) = (lines.len(), steps.len());
        match self.packing {
            Packing::InPlace => {}
            Packing::Lines => {
                let mut into = MatrixMut::new(buffer, self.dtype, [count, depth], line_pitch(depth));
                for run in live.runs(depth) {
                    self.loader.load(lines.clone(), shifted(&run), into.part_mut(0..count, run));
                }
            }
            Packing::Interleaved(width) => {
                let step_bytes = width * self.dtype.size();
                if count % width != 0 {
                    // Unused lanes are multiplied too, and stale bits could be slow subnormal numbers.
                    buffer[count / width * depth * step_bytes..][..depth * step_bytes].fill(0);
                }
                for sweep in live.pieces(depth, if self.loader.prefers_lines() { depth } else { SWEEP }) {
                    let (buffer, pitch) = (&mut buffer[sweep.start * step_bytes..], depth * step_bytes);
                    let into = PanelsMut { buffer, dtype: self.dtype, width, pitch };
                    self.loader.load_panels(lines.clone(), shifted(&sweep), into);
                }
            }
        }
    }

    /// The block that [`pack`](Self::pack) left in `buffer`.
    pub fn block<'b>(&'b self, lines: Range<usize>, steps: Range<usize>, buffer: &'b [u8]) -> Panels<'b> {
        let (dtype, depth) = (self.dtype, steps.len());
        match self.packing {
            Packing::InPlace => {
                Panels::Cut(self.loader.in_place().expect("the plan packs what it must").part(lines, steps))
            }
            Packing::Lines => {
                Panels::Cut(Matrix::new(buffer, dtype, [lines.len(), depth], line_pitch(depth)))
            }
            Packing::Interleaved(width) => Panels::Interleaved { buffer, dtype, width, depth },
        }
    }
}

/// A block that is ready for the microkernel.
pub enum Panels<'a> {
    /// Panels are cut from one matrix.
    Cut(Matrix<'a>),
    /// Panels follow each other in `buffer`.
    Interleaved { buffer: &'a [u8], dtype: DType, width: usize, depth: usize },
}

impl<'a> Panels<'a> {
    /// Some lines, which lie in one panel.
    #[inline]
    pub fn get(&self, lines: Range<usize>) -> Matrix<'a> {
        match *self {
            Self::Cut(matrix) => matrix.part(lines, 0..matrix.shape()[1]),
            Self::Interleaved { buffer, dtype, width, depth } => {
                let within = lines.start % width;
                let start = ((lines.start - within) * depth + within) * dtype.size();
                Matrix::new(&buffer[start..], dtype, [depth, lines.len()], width).transposed()
            }
        }
    }

    /// That of the live steps of some lines of pairs. Interleaved ones start a panel, and count to its end.
    pub fn least_exponent(&self, simd: AnySimd, lines: Range<usize>, live: Live) -> LeastExponent {
        let (width, end) = match *self {
            Self::Cut(_) => (lines.len(), lines.end),
            Self::Interleaved { width, .. } => (width, lines.end.next_multiple_of(width)),
        };
        let mut least = LeastExponent::NONE;
        for panel in chunks(lines.start..end, width).map(|lines| self.get(lines)) {
            for run in live.runs(panel.shape()[1]) {
                least = least.min(LeastExponent::of(simd, panel.part(0..width, run)));
            }
        }
        least
    }

    /// The offset from one line to the one `lines` after it, or near enough to fetch that.
    pub fn distance(&self, lines: usize) -> isize {
        match *self {
            Self::Cut(matrix) => lines as isize * matrix.strides()[0],
            Self::Interleaved { width, depth, .. } => (width * depth) as isize,
        }
    }
}
