//! The matrix product.

use std::hash::{Hash, Hasher};

use crate::{Formula, View};

/// The term `beta · c` of a product. With `beta = 0` there is no such term, so `c` is never read.
#[derive(Clone, Debug, PartialEq)]
pub struct Addend {
    /// `[batch.., m, n]`, of the product's dtype.
    pub c: View,
    /// Its factor.
    pub beta: f64,
}

/// `outputs = epilogue(round(alpha · a × b + beta · c))`, for every dtype but bool.
///
/// All views have the same batch axes, any number of them, and any strides: zero, negative and
/// misaligned ones too. `m`, `n` and `k` are from 1 to 2³¹ − 1.
///
/// Half types are summed, scaled and added to `c` in `float32`, then rounded once. Integers wrap, and
/// come with neither `alpha` nor `c`. The order of a sum is the same for every row, and depends on `a`
/// and `b` alone: never on `c`, the epilogue or the outputs, since fusion changes those.
#[derive(Clone, Debug, PartialEq)]
pub struct Matmul {
    /// `[batch.., m, k]`.
    pub a: View,
    /// `[batch.., k, n]`, of `a`'s dtype.
    pub b: View,
    /// The factor of `a × b`.
    pub alpha: f64,
    /// What is added before rounding.
    pub addend: Option<Addend>,
    /// Whether `float32` operands may be rounded to TF32, for speed.
    pub allow_tf32: bool,
    /// Evaluated over `[batch.., m, n]`, with [`Op::Product`](crate::Op::Product) as the rounded result.
    pub epilogue: Formula,
    /// Where each of the epilogue's results goes.
    pub outputs: Vec<View>,
}

impl Hash for Matmul {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Matmul { a, b, alpha, addend, allow_tf32, epilogue, outputs } = self;
        let addend = addend.as_ref().map(|Addend { c, beta }| (c, beta.to_bits()));
        (a, b, alpha.to_bits(), addend, allow_tf32, epilogue, outputs).hash(state);
    }
}

impl Matmul {
    /// The lengths of the batch axes.
    pub fn batch(&self) -> &[usize] {
        &self.a.layout.shape[..self.a.layout.rank() - 2]
    }

    /// `[m, n, k]`.
    pub fn sizes(&self) -> [usize; 3] {
        let last = self.a.layout.rank() - 1;
        [self.a.layout.shape[last - 1], self.b.layout.shape[last], self.a.layout.shape[last]]
    }
}
