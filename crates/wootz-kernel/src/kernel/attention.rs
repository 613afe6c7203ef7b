//! Scaled dot-product attention, and its gradient.
//!
//! Neither kernel stores the matrix of scores: scratch memory is linear in the lengths. Both give the same
//! bits on every run, so they use no floating-point atomics.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use crate::View;

/// The keys that each query attends to. The others have no weight at all.
///
/// The last query is aligned with the last key: query `i` stands at `i + keys - queries`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Band {
    /// How far back a query sees: at most `keys - 1`, which is no limit.
    pub behind: usize,
    /// How far ahead it sees: 0 if causal, and at most `queries - 1`, which is no limit. It is at least
    /// `queries - keys`, so every query has a key.
    pub ahead: usize,
}

/// The lengths of a problem of attention, each from 1 to 2³¹ − 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionShape {
    /// Independent sequences.
    pub batch: usize,
    /// Heads of keys and values.
    pub key_heads: usize,
    /// How many consecutive heads of queries share each of those.
    pub group: usize,
    /// Queries in a sequence.
    pub queries: usize,
    /// Keys, and values, in a sequence.
    pub keys: usize,
    /// Features of a query or key, up to [`Attended::MAX_FEATURES`].
    pub depth: usize,
    /// Features of a value, up to [`Attended::MAX_FEATURES`].
    pub width: usize,
    /// Which queries meet which keys.
    pub band: Band,
}

impl AttentionShape {
    /// Heads of queries.
    pub fn heads(&self) -> usize {
        self.key_heads * self.group
    }

    /// The keys in the band of any of `queries`.
    pub fn keys_of(&self, queries: Range<usize>) -> Range<usize> {
        let start = (queries.start + self.keys).saturating_sub(self.queries + self.band.behind);
        start..(queries.end + self.keys + self.band.ahead - self.queries).min(self.keys)
    }

    /// The queries that have any of `keys` in their band. There may be none.
    pub fn queries_of(&self, keys: Range<usize>) -> Range<usize> {
        let start = (keys.start + self.queries).saturating_sub(self.keys + self.band.ahead);
        start..(keys.end + self.queries + self.band.behind).saturating_sub(self.keys).min(self.queries)
    }

    /// How many scores lie in the band, in all heads and sequences.
    pub fn scores(&self) -> u128 {
        let triangle = |side: usize| side as u128 * (side as u128 + 1) / 2;
        let below = self.keys - 1 - self.band.behind;
        let outside = triangle(self.queries - 1 - self.band.ahead) + triangle(below)
            - triangle(below.saturating_sub(self.queries));
        (self.queries as u128 * self.keys as u128 - outside) * self.batch as u128 * self.heads() as u128
    }
}

/// What both kernels read. The views have any strides: zero, negative and misaligned ones too.
///
/// In the band, `score = scale · q · k`. A boolean mask replaces that by [`Attended::MASKED`] where it is false.
/// Any other mask is added, and a sum below `MASKED` is raised to it. A query's `weights` are the softmax of
/// its scores, so if all of them are masked it takes the mean of the values in its band.
///
/// Half types are summed in `float32`, but weights and the scores' gradients may be rounded to the dtype
/// before they are multiplied. A weight of zero may be multiplied too, so it need not hide a NaN.
#[derive(Clone, Debug, PartialEq)]
pub struct Attended {
    /// `[batch, heads, queries, depth]`, of a real floating-point dtype.
    pub q: View,
    /// `[batch, key_heads, keys, depth]`, of that dtype.
    pub k: View,
    /// `[batch, key_heads, keys, width]`, of that dtype.
    pub v: View,
    /// The factor of `q · k`: finite, and of either sign or zero.
    pub scale: f64,
    /// Which queries meet which keys.
    pub band: Band,
    /// `[batch, heads, queries, keys]`, of bool or of that dtype.
    pub mask: Option<View>,
    /// Whether `float32` operands may be rounded to TF32, for speed.
    pub allow_tf32: bool,
}

impl Hash for Attended {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Attended { q, k, v, scale, band, mask, allow_tf32 } = self;
        (q, k, v, scale.to_bits(), band, mask, allow_tf32).hash(state);
    }
}

impl Attended {
    /// The score of a masked key, −2¹⁰⁰. It is finite, and stays so in any base of logarithms.
    pub const MASKED: f64 = -((1u128 << 100) as f64);
    /// The most features of a key or a value, since a query's stay in registers.
    pub const MAX_FEATURES: usize = 256;

    /// The lengths of the views.
    pub fn shape(&self) -> AttentionShape {
        let [q, v] = [&self.q, &self.v].map(|view| &view.layout.shape);
        AttentionShape {
            batch: q[0],
            key_heads: v[1],
            group: q[1] / v[1],
            queries: q[2],
            keys: v[2],
            depth: q[3],
            width: v[3],
            band: self.band,
        }
    }

    /// `q`, `k`, `v` and any mask.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        [&self.q, &self.k, &self.v].into_iter().chain(&self.mask)
    }
}

/// `weights × v`, rounded once.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Attention {
    /// The operands.
    pub attended: Attended,
    /// First the result, `[batch, heads, queries, width]` of `q`'s dtype. Its last axis is contiguous, and
    /// the others have any positive strides.
    ///
    /// Then, if they are wanted, the statistics: contiguous `[batch, heads, queries, 2]` of `float32`, or of
    /// `float64` for that dtype. Each pair is a query's `maximum` score, which is exactly `MASKED` if all
    /// are, and its `total = Σ exp(score - maximum)`. Their sum as logarithms would lose a masked row's total.
    pub outputs: Vec<View>,
}

/// The gradients of an [`Attention`], whose weights are computed again as `exp(score - maximum) / total`.
///
/// ```text
/// dv = weightsᵀ × cotangent
/// ds = weights · (cotangent × vᵀ - row_sums), but 0 where the score is MASKED
/// dq = scale · ds × k
/// dk = scale · dsᵀ × q
/// ```
///
/// `dk` and `dv` are summed over the heads of a group, and are zero for a key that is in no query's band.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct AttentionGradient {
    /// The operands.
    pub attended: Attended,
    /// `[batch, heads, queries, width]` of `q`'s dtype, with any strides.
    pub cotangent: View,
    /// Contiguous, as [`Attention`] wrote them.
    pub statistics: View,
    /// Contiguous `[batch, heads, queries]` of the statistics' dtype: the sums of the cotangent times the
    /// result, less the cotangent of `log total` if that has one.
    pub row_sums: View,
    /// `dq`, `dk` and `dv`, with the shapes and the dtype of `q`, `k` and `v`. Their last axes are contiguous,
    /// and the others have any positive strides.
    pub outputs: [View; 3],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranges_and_the_count_describe_one_band() {
        for (queries, keys) in [(1, 1), (1, 5), (3, 7), (4, 4), (6, 3usize)] {
            for (behind, ahead) in (0..keys).flat_map(|behind| (0..queries).map(move |ahead| (behind, ahead)))
            {
                if ahead + keys < queries {
                    continue;
                }
                let band = Band { behind, ahead };
                let shape = AttentionShape {
                    batch: 1,
                    key_heads: 1,
                    group: 1,
                    queries,
                    keys,
                    depth: 1,
                    width: 1,
                    band,
                };
                let mut count = 0;
                for (i, j) in (0..queries).flat_map(|i| (0..keys).map(move |j| (i, j))) {
                    let meets = i + keys <= j + queries + behind && j + queries <= i + keys + ahead;
                    assert_eq!(shape.keys_of(i..i + 1).contains(&j), meets, "{shape:?}");
                    assert_eq!(shape.queries_of(j..j + 1).contains(&i), meets, "{shape:?}");
                    count += u128::from(meets);
                }
                assert_eq!(shape.scores(), count, "{shape:?}");
            }
        }
    }
}
