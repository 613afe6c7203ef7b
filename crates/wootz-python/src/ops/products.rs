//! Matrix products.

use pyo3::prelude::*;

use super::ops;
use crate::arguments::Strict;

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
}
