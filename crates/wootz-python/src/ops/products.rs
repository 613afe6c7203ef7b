//! Matrix products.

use pyo3::prelude::*;
use wootz::{Array, BlockMasks, MatrixIndices};

use super::ops;
use crate::arguments::{Strict, length};

ops! {
    pub fn register;

    /// `[..., m, k] × [..., k, n]`, with batch axes broadcast. A vector on the left is a row and one on the
    /// right a column. Operands are read where they lie, and half types sum in float32.
    matmul(a: Strict, b: Strict, /, *, ..) => a.matmul(&b);
    /// `alpha * (a @ b) + beta * c`, added before the product is rounded. With `beta=0`, `c` is never read.
    addmm(c: Strict, a: Strict, b: Strict, /, alpha: f64 = 1.0, beta: f64 = 1.0, *, ..) =>
        wootz::addmm(&c, &a, &b, alpha, beta);
    /// The product of every element of `a` with every element of `b`, as a matrix.
    outer(a: Strict, b: Strict, /, *, ..) => a.outer(&b);

    /// `((a * mask_lhs) @ (b * mask_rhs)) * mask_out`, where an entry of a mask covers a square block of 32 or 64.
    /// A block whose entry is false or zero is neither read nor multiplied, so no NaN spreads through it.
    block_masked_mm(
        a: Strict, b: Strict, /, block_size: isize = 64,
        mask_out: Option<Strict> = None, mask_lhs: Option<Strict> = None, mask_rhs: Option<Strict> = None, *, ..
    ) => {
        let masks = BlockMasks { lhs: given(mask_lhs), rhs: given(mask_rhs), out: given(mask_out) };
        wootz::block_masked_mm(&a, &b, length(block_size)?, &masks)
    };
    /// `a[lhs_indices] @ b[rhs_indices]` without copying the weights. Indices count through all batch axes, from 0.
    /// `sorted_indices` says that the one array given never decreases; the result is right even if it does.
    gather_mm(
        a: Strict, b: Strict, /, lhs_indices: Option<Strict> = None, rhs_indices: Option<Strict> = None, *,
        sorted_indices: bool = false, ..
    ) => {
        let indices = MatrixIndices { lhs: given(lhs_indices), rhs: given(rhs_indices), sorted: sorted_indices };
        wootz::gather_mm(&a, &b, &indices)
    };
    /// `a[:, start:end] @ b[start:end]` for each pair along the last axis of `segments`.
    segmented_mm(a: Strict, b: Strict, /, segments: Strict, *, ..) => wootz::segmented_mm(&a, &b, &segments);
}

pub(super) fn given(array: Option<Strict>) -> Option<Array> {
    array.map(|array| array.0)
}
