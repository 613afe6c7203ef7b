//! The products of attention, on the microkernel.

use std::ops::Range;

use wootz_kernel::AttentionShape;

use super::operands::{Operands, bytes_for, carved, matrix, matrix_mut};
use super::panel::{PANEL, Panel, keys_of, within};
use super::softmax::Real;
use crate::data::{Matrix, copy};
use crate::matmul::{Call, Live, Microkernel, Update, line_pitch, microkernel};
use crate::runtime::chunks;

/// The keys of a block. Its scores for one panel fill half the first-level cache.
pub const KEYS: usize = 128;

/// A panel's meeting with the part of a block that is in its band.
pub struct Meeting<'m, T> {
    /// Which panel of the bundle.
    pub index: usize,
    /// Which keys.
    pub keys: Range<usize>,
    /// Those keys, and their values.
    pub block: [Matrix<'m>; 2],
    /// A row for each key and a column for each query, masked, and −∞ outside the band.
    pub scores: &'m mut [T],
}

/// Multiplies small matrices that are in cache.
pub struct Tiles<'a, T> {
    operands: &'a Operands<'a, T>,
    microkernel: Box<dyn Microkernel>,
}

impl<'a, T: Real> Tiles<'a, T> {
    /// For these operands.
    pub fn new(operands: &'a Operands<'a, T>) -> Self {
        Tiles { operands, microkernel: microkernel(operands.simd, T::DTYPE, false) }
    }

    /// Sets `sums` to `left × right`, or adds that. The rows of `right` are dense, and fill whole vectors.
    pub fn multiply(&self, left: Matrix, right: Matrix, sums: &mut [T], accumulate: bool) {
        let (tile, [rows, depth], columns) = (self.microkernel.tile(), left.shape(), right.shape()[1]);
        let mut sums = matrix_mut(sums, [rows, columns], columns);
        // Even widths avoid a last tile of one vector, which is bound by loads.
        let width = columns.div_ceil(columns.div_ceil(tile.columns())).next_multiple_of(tile.lanes);
        for columns in chunks(0..columns, width) {
            let right = right.part(0..depth, columns.clone()).transposed();
            for rows in chunks(0..rows, tile.rows) {
                let call = &mut Call {
                    left: left.part(rows.clone(), 0..depth),
                    right,
                    live: Live::ALL,
                    sums: sums.part_mut(rows, columns.clone()),
                    update: if accumulate { Update::Add } else { Update::Set },
                    next_left: None,
                    destination: None,
                };
                // SAFETY: nothing is streamed.
                unsafe { self.microkernel.multiply(call) };
            }
        }
    }

    /// Copies a matrix with a row for each of a panel's queries into one with a column for each, and zeros.
    pub fn to_columns(&self, panel: &Panel, rows: Matrix, into: &mut [T]) {
        let features = rows.shape()[1];
        if panel.size() < panel.padded() {
            into[..features * panel.padded()].fill(T::zero());
        }
        copy(
            self.operands.simd,
            rows.transposed(),
            matrix_mut(into, [features, panel.size()], panel.padded()),
        );
    }

    /// The reverse, into dense rows.
    pub fn to_rows(&self, panel: &Panel, columns: &[T], features: usize, into: &mut [T]) {
        let from = matrix(columns, [features, panel.size()], panel.padded()).transposed();
        copy(self.operands.simd, from, matrix_mut(into, from.shape(), features));
    }

    fn parts(shape: &AttentionShape) -> [usize; 5] {
        [line_pitch(shape.depth), line_pitch(shape.width), PANEL, PANEL, PANEL].map(|columns| KEYS * columns)
    }

    /// The scratch memory that [`sweep`](Self::sweep) needs.
    pub fn sweep_bytes(shape: &AttentionShape) -> usize {
        bytes_for::<T, _>(Self::parts(shape))
    }

    /// Takes a bundle through those of `keys` that are in its band. `queries` holds its scaled queries, as
    /// columns, with room for a full panel each.
    pub fn sweep(
        &self,
        bundle: &[Panel],
        queries: &[T],
        keys: Range<usize>,
        scratch: &mut [u8],
        mut visit: impl FnMut(Meeting<T>),
    ) {
        let (operands, shape) = (self.operands, &self.operands.shape);
        let [k, v, scores, mask_rows, mask_columns] = carved::<T, _>(scratch, Self::parts(shape));
        for block in chunks(within(&keys, keys_of(shape, bundle)), KEYS) {
            let [stored_k, stored_v] = operands.block(&bundle[0], block.clone());
            let copies = [self.pack(stored_k, k), self.pack(stored_v, v)];
            for (index, (panel, queries)) in
                bundle.iter().zip(queries.chunks(PANEL * shape.depth)).enumerate()
            {
                let (keys, columns) = (within(&block, shape.keys_of(panel.queries.clone())), panel.padded());
                if keys.is_empty() {
                    continue;
                }
                let rows = keys.start - block.start..keys.end - block.start;
                let block = copies.map(|copy| copy.part(rows.clone(), 0..copy.shape()[1]));
                let scores = &mut scores[..keys.len() * columns];
                self.multiply(block[0], matrix(queries, [shape.depth, columns], columns), scores, false);
                if let Some(terms) = operands.load_mask(panel, keys.clone(), mask_rows) {
                    self.to_columns(
                        panel,
                        matrix(terms, [panel.size(), keys.len()], keys.len()),
                        mask_columns,
                    );
                    operands.loops.add_mask(mask_columns, scores);
                }
                trim_to_band(shape, panel, keys.clone(), scores);
                visit(Meeting { index, keys, block, scores });
            }
        }
    }

    /// Even `float32` is copied, as the rows of a head often lie a power of two apart and so share cache sets.
    fn pack<'p>(&self, from: Matrix, into: &'p mut [T]) -> Matrix<'p> {
        let pitch = line_pitch(from.shape()[1]);

        copy(self.operands.simd, from, matrix_mut(into, from.shape(), pitch));
        matrix(into, from.shape(), pitch)
    }
}

/// Sets the scores outside the band to −∞.
fn trim_to_band<T: Real>(shape: &AttentionShape, panel: &Panel, keys: Range<usize>, scores: &mut [T]) {
    let Range { start, end } = panel.queries;
    let seen_by_all = shape.keys_of(end - 1..end).start..shape.keys_of(start..start + 1).end;
    for (key, row) in keys.zip(scores.chunks_exact_mut(panel.padded())) {
        if !seen_by_all.contains(&key) {
            let seeing = within(&panel.queries, shape.queries_of(key..key + 1));
            for head in row[..panel.size()].chunks_exact_mut(end - start) {
                head[..seeing.start - start].fill(T::neg_infinity());
                head[seeing.end - start..].fill(T::neg_infinity());
            }
        }
    }
}
