//! Products that leave work out: by block masks, by picking matrices, or by summing over part of K.
//!
//! What is left out is never used, whatever it holds, and should not be read. Indices are checked as for
//! [`Gather`](crate::Gather). The number of launches depends on the sizes alone, and nothing is read back.

use crate::{Bounds, Formula, Indices, Matmul, View};

/// The operands and the result of such a product, all of one real floating-point dtype.
///
/// Sizes, strides and rounding are as for [`Matmul`]. The order of a sum may also depend on masks and segments.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Factors {
    /// `[batch.., m, k]`.
    pub a: View,
    /// `[batch.., k, n]`.
    pub b: View,
    /// Whether `float32` operands may be rounded to TF32, for speed.
    pub allow_tf32: bool,
    /// Contiguous, `[batch.., m, n]`. Every element is written; an empty sum is +0.
    pub output: View,
}

impl Factors {
    /// The product with nothing left out.
    pub fn dense(&self) -> Matmul {
        let Factors { a, b, allow_tf32, output } = self.clone();
        let epilogue = Formula::product(a.dtype);
        Matmul { a, b, alpha: 1.0, addend: None, allow_tf32, epilogue, outputs: vec![output] }
    }
}

/// `((a ⊙ a_mask) × (b ⊙ b_mask)) ⊙ output_mask`, where an entry of a mask covers a square block.
///
/// There is at least one mask. Each is bool or of the product's dtype, and has the batch axes, then one entry for each
/// block, partial ones included, with any strides. A false or zero entry switches its block off. The term
/// `a[i, k] · b[k, j]` takes part only if all of its blocks are on: multiplying by zeros instead would let a NaN
/// through. A scaled operand, and the sum before `output_mask` scales it, may be rounded to the dtype.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct MaskedMatmul {
    /// What is multiplied.
    pub factors: Factors,
    /// The side of a block: 32 or 64.
    pub block: usize,
    /// `[batch.., ⌈m / block⌉, ⌈k / block⌉]`.
    pub a_mask: Option<View>,
    /// `[batch.., ⌈k / block⌉, ⌈n / block⌉]`.
    pub b_mask: Option<View>,
    /// `[batch.., ⌈m / block⌉, ⌈n / block⌉]`.
    pub output_mask: Option<View>,
}

impl MaskedMatmul {
    /// The masks of `a`, `b` and the output.
    pub fn masks(&self) -> [Option<&View>; 3] {
        [&self.a_mask, &self.b_mask, &self.output_mask].map(Option::as_ref)
    }
}

/// `output[p] = a[p] × b[p]`, where indices move the matrices as they move the rows of a [`Gather`](crate::Gather).
///
/// There is one batch axis, of positions. An indexed operand has stride 0 along it, and its list of matrices, which
/// may be huge, is never copied to the positions. Equal operands give equal bits, wherever they stand.
///
/// Where `a` has no indices, neighbours that share a matrix of `b` make one taller product, which reads that matrix
/// once. The caller brings them together, by sorting if need be.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct GatheredMatmul {
    /// What is multiplied if every index is 0.
    pub factors: Factors,
    /// Picks the matrix of `a`. Its step counts elements.
    pub a_indices: Option<Indices>,
    /// Picks the matrix of `b`.
    pub b_indices: Indices,
    /// Whether `b_indices` are expected to come in few runs. It guides the plan; the result is right either way.
    pub is_sorted: bool,
}

impl GatheredMatmul {
    /// The index arrays, in the order in which they are checked.
    pub fn indices(&self) -> impl Iterator<Item = &Indices> {
        self.a_indices.iter().chain([&self.b_indices])
    }
}

/// `output[p] = a[p, .., start..end] × b[p, start..end, ..]`, for each position `p` of the batch axes.
///
/// With `end ≤ start` the sum is empty. The operands usually have stride 0 along the batch axes.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct SegmentedMatmul {
    /// What is multiplied.
    pub factors: Factors,
    /// The starts and the ends. Each has the batch's shape, any integer dtype and any strides.
    pub segments: [View; 2],
}

impl SegmentedMatmul {
    /// Starts and ends run from 0 to `k`, both included.
    pub fn bounds(&self) -> Bounds {
        let a = &self.factors.a.layout;
        Bounds { axis: 1, length: a.shape[a.rank() - 1], window: 0, wraps: false }
    }

    /// The starts and the ends as index arrays that count terms, in the order in which they are checked.
    pub fn indices(&self) -> [Indices; 2] {
        self.segments.clone().map(|values| Indices { values, bounds: self.bounds(), step: 1 })
    }
}
