//! Attention for a few queries: keys and values are read where they are, once for all heads of a group.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use wootz_kernel::AttentionShape;

use super::operands::{Operands, bytes_for, carved, matrix};
use super::panel::{Panel, within};
use super::softmax::{Real, Running};
use crate::matmul::{FEW_ROWS, Method, Stream};
use crate::runtime::chunks;

/// The keys of a block, which later rounds of queries find in the second-level cache.
const KEYS: usize = 512;

fn parts(shape: &AttentionShape) -> [usize; 3] {
    [shape.depth, KEYS, KEYS].map(|columns| shape.group * shape.queries * columns)
}

/// The scratch memory that [`attend`] needs.
pub fn scratch_bytes(shape: &AttentionShape) -> usize {
    bytes_for::<f32, _>(parts(shape))
}

/// Attends to `keys` for the only panel of their head. `T` is `float32`.
pub fn attend<T: Real>(
    operands: &Operands<T>,
    panel: &Panel,
    keys: Range<usize>,
    running: &mut Running<T>,
    scratch: &mut [u8],
) {
    let (shape @ AttentionShape { depth, width, .. }, simd) = (operands.shape, operands.simd);
    let [queries, scores, mask] = carved::<T, _>(scratch, parts(&shape));
    operands.load_queries(panel, queries, depth);
    running.clear();
    for block in chunks(keys, KEYS) {
        let ([k, v], count) = (operands.block(panel, block.clone()), block.len());
        let scores = &mut scores[..panel.size() * count];
        for (queries, scores) in queries.chunks(FEW_ROWS * depth).zip(scores.chunks_mut(FEW_ROWS * count)) {
            let x = matrix(queries, [queries.len() / depth, depth], depth);
            Stream { x, w: k, runs: None }.multiply(simd, Method::Dots, cast_slice_mut(scores), count);
        }
        if let Some(terms) = operands.load_mask(panel, block.clone(), mask) {
            operands.loops.add_mask(terms, scores);
        }
        for (query, scores) in panel.queries.clone().cycle().zip(scores.chunks_exact_mut(count)) {
            let seen = within(&block, shape.keys_of(query..query + 1));
            scores[..seen.start - block.start].fill(T::neg_infinity());
            scores[seen.end - block.start..].fill(T::neg_infinity());
        }
        operands.loops.weigh_rows(scores, running);
        for (weights, sums) in scores.chunks(FEW_ROWS * count).zip(running.sums.chunks_mut(FEW_ROWS * width))
        {
            let (x, w) = (matrix(weights, [weights.len() / count, count], count), v.transposed());
            Stream { x, w, runs: None }.multiply(simd, Method::Axpys, cast_slice_mut(sums), width);
        }
    }
}
