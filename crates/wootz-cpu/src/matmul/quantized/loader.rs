//! Packed weights as an operand of the tiled loop.

use std::cell::RefCell;
use std::ops::Range;

use super::unpack::UNIT;
use super::weights::PackedMatrix;
use crate::data::{Matrix, MatrixMut};
use crate::matmul::loader::{Loader, Paired, SWEEP, Strided};
use crate::runtime::chunks;
use crate::simd::AnySimd;

/// The rows and columns that pass through the stage together. With pairs there are twice as many of one.
const PIECE: [usize; 2] = [SWEEP, 256];

/// Unpacks straight into a panel whose rows are those of the weights. For any other, pieces pass through the
/// first-level cache to the loader of a dense matrix.
pub struct Unpacking<'a> {
    /// The instruction set.
    pub simd: AnySimd,
    /// The operand.
    pub weights: PackedMatrix<'a>,
    /// Whether a step is two `k`, rounded to `bfloat16`.
    pub pairs: bool,
    /// Scratch memory of [`Self::STAGE`] bytes.
    pub stage: RefCell<&'a mut [u8]>,
}

impl Unpacking<'_> {
    /// The bytes of the stage.
    pub const STAGE: usize = PIECE[0] * (PIECE[1] + 2 * UNIT) * size_of::<f32>();
}

impl Loader for Unpacking<'_> {
    fn in_place(&self) -> Option<Matrix<'_>> {
        None
    }

    fn prefers_lines(&self) -> bool {
        self.weights.has_lines_as_rows
    }

    fn load(&self, lines: Range<usize>, steps: Range<usize>, mut into: MatrixMut) {
        let Unpacking { simd, weights, pairs, .. } = *self;
        let k = |steps: &Range<usize>| steps.start << u8::from(pairs)..steps.end << u8::from(pairs);
        if weights.has_lines_as_rows && into.view().has_dense_rows() {
            return weights.unpack(simd, [lines, k(&steps)], pairs, into);
        }
        let (stage, along) = (&mut **self.stage.borrow_mut(), usize::from(weights.has_lines_as_rows));
        for some_lines in chunks(0..lines.len(), PIECE[1 - along]) {
            for some_steps in chunks(0..steps.len(), PIECE[along]) {
                let lines = lines.start + some_lines.start..lines.start + some_lines.end;
                let k = k(&(steps.start + some_steps.start..steps.start + some_steps.end));
                let piece = if weights.has_lines_as_rows {
                    weights.staged(simd, [lines, k], pairs, stage)
                } else {
                    let rows = k.start..k.end.min(weights.codes.shape()[0]);
                    weights.staged(simd, [rows, lines], pairs, stage).transposed()
                };
                let (lines, steps) = (0..some_lines.len(), 0..some_steps.len());
                let (piece, into) = (Strided(simd, piece), into.part_mut(some_lines.clone(), some_steps));
                if pairs { Paired(piece).load(lines, steps, into) } else { piece.load(lines, steps, into) }
            }
        }
    }
}
