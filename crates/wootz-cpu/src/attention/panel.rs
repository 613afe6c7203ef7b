//! How queries are cut up.

use std::ops::Range;

use wootz_kernel::AttentionShape;

use crate::runtime::piece;

/// The most queries of a panel: whole tiles on every instruction set.
pub const PANEL: usize = 48;
/// What the columns of a matrix are padded to: whole vectors on every instruction set.
pub const WAYS: usize = 16;

/// Some queries that share their keys: a run of one head, or all of several heads, one head after another.
#[derive(Clone)]
pub struct Panel {
    /// Which of the batch.
    pub sequence: usize,
    /// The head of keys and values.
    pub key_head: usize,
    /// Among the heads of queries.
    pub heads: Range<usize>,
    /// In each of those.
    pub queries: Range<usize>,
}

impl Panel {
    /// The most heads, and queries of each, in a panel.
    fn extent(shape: &AttentionShape) -> [usize; 2] {
        [(PANEL / shape.queries).clamp(1, shape.group), shape.queries.min(PANEL)]
    }

    /// How many share a head of keys.
    pub fn count(shape: &AttentionShape) -> usize {
        let [heads, queries] = Self::extent(shape);
        shape.group.div_ceil(heads) * shape.queries.div_ceil(queries)
    }

    /// A run of those. Heads of keys are counted through the batch. Neighbours have much the same band.
    pub fn bundle(shape: &AttentionShape, key_head: usize, indices: Range<usize>) -> Vec<Panel> {
        let (sequence, key_head) = (key_head / shape.key_heads, key_head % shape.key_heads);
        let ([heads, queries], first) = (Self::extent(shape), key_head * shape.group);
        let across = shape.group.div_ceil(heads);
        let panel = |index: usize| {
            let heads = piece(index % across, heads, shape.group);
            let queries = piece(index / across, queries, shape.queries);
            Panel { sequence, key_head, heads: first + heads.start..first + heads.end, queries }
        };
        indices.map(panel).collect()
    }

    /// The number of queries in all its heads.
    pub fn size(&self) -> usize {
        self.heads.len() * self.queries.len()
    }

    /// The columns of a matrix that has one for each query.
    pub fn padded(&self) -> usize {
        self.size().next_multiple_of(WAYS)
    }

    /// Each head, and where its queries are in the panel.
    pub fn each_head(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.heads
            .clone()
            .enumerate()
            .map(|(index, head)| (head, piece(index, self.queries.len(), self.size())))
    }

    /// Where its queries start among all queries, in row-major order. They follow each other there.
    pub fn position(&self, shape: &AttentionShape) -> usize {
        (self.sequence * shape.heads() + self.heads.start) * shape.queries + self.queries.start
    }
}

/// The keys that any panel of a bundle attends to.
pub fn keys_of(shape: &AttentionShape, bundle: &[Panel]) -> Range<usize> {
    shape.keys_of(bundle[0].queries.start..bundle[bundle.len() - 1].queries.end)
}

/// What both ranges cover. If that is nothing, it is an empty range that lies within `outer` or at its end.
pub fn within(outer: &Range<usize>, range: Range<usize>) -> Range<usize> {
    let start = range.start.clamp(outer.start, outer.end);
    start..range.end.clamp(start, outer.end)
}
