//! Packed weights as an operand of the tiled loop.

use std::cell::RefCell;
use std::ops::Range;

use super::unpack::UNIT;
use super::weights::PackedMatrix;
use crate::data::{Matrix, MatrixMut};
use crate::matmul::loader::{Loader, Paired, PanelsMut, SWEEP, Strided};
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
    pub weights: &'a PackedMatrix<'a>,
    /// Whether a step is two `k`, rounded to `bfloat16`.
    pub pairs: bool,
    /// Scratch memory of [`Self::STAGE`] bytes.
    pub stage: RefCell<&'a mut [u8]>,
}

impl Unpacking<'_> {
    /// The bytes of the stage.
    pub const STAGE: usize = PIECE[0] * (PIECE[1] + 2 * UNIT) * size_of::<f32>();

    /// Unpacks at most a [`PIECE`], and hands on a loader of just that.
    fn through_stage(&self, lines: Range<usize>, steps: Range<usize>, then: impl FnOnce(&dyn Loader)) {
        let Unpacking { simd, weights, pairs, .. } = *self;
        let (mut stage, k) = (self.stage.borrow_mut(), self.depth(steps));
        let piece = if weights.has_lines_as_rows {
            weights.staged(simd, [lines, k], pairs, &mut stage)
        } else {
            let rows = k.start..k.end.min(weights.codes.shape()[0]);
            weights.staged(simd, [rows, lines], pairs, &mut stage).transposed()
        };
        if pairs { then(&Paired(Strided(simd, piece))) } else { then(&Strided(simd, piece)) }
    }

    /// The `k` of some steps. The last pair may reach past the end.
    fn depth(&self, steps: Range<usize>) -> Range<usize> {
        if self.pairs { 2 * steps.start..2 * steps.end } else { steps }
    }
}

impl Loader for Unpacking<'_> {
    fn in_place(&self) -> Option<Matrix<'_>> {
        None
    }

    fn prefers_lines(&self) -> bool {
        self.weights.has_lines_as_rows
    }

    fn load(&self, lines: Range<usize>, steps: Range<usize>, mut into: MatrixMut) {
        let has_lines_as_rows = self.weights.has_lines_as_rows;
        if has_lines_as_rows && into.view().has_dense_rows() {
            return self.weights.unpack(self.simd, [lines, self.depth(steps)], self.pairs, into);
        }
        let along = usize::from(has_lines_as_rows);
        for some_lines in chunks(lines.clone(), PIECE[1 - along]) {
            for some_steps in chunks(steps.clone(), PIECE[along]) {
                let into = into.part_mut(
                    some_lines.start - lines.start..some_lines.end - lines.start,
                    some_steps.start - steps.start..some_steps.end - steps.start,
                );
                let [height, depth] = into.view().shape();
                self.through_stage(some_lines.clone(), some_steps, |piece| {
                    piece.load(0..height, 0..depth, into)
                });
            }
        }
    }

    /// Where rows run across the panels, several panels share a piece, as short rows are slow to unpack.
    fn load_panels(&self, lines: Range<usize>, steps: Range<usize>, into: PanelsMut) {
        if self.weights.has_lines_as_rows || steps.len() > PIECE[0] {
            return into.fill(self, lines, steps);
        }
        let PanelsMut { buffer, dtype, width, pitch } = into;
        let together = PIECE[1] / width;
        for (index, lines) in chunks(lines, together * width).enumerate() {
            let into = PanelsMut { buffer: &mut buffer[index * together * pitch..], dtype, width, pitch };
            let (height, depth) = (lines.len(), steps.len());
            self.through_stage(lines, steps.clone(), |piece| into.fill(piece, 0..height, 0..depth));
        }
    }
}
