//! The square root of a positive semi-definite matrix, without its eigenvectors.
//!
//! Cholesky gives `c = l · lᵀ`. The polar decomposition `l = h · u` has a symmetric `h` and an orthogonal `u`, so
//! `h² = c`. Iterating for `u` is stable whatever the rank, where iterating for `h` diverges once rounding has made
//! an eigenvalue negative.

use crate::{Array, Result, addmm, concatenate, keep, select};

/// Steps `x ← a·x - b·x³`, as `(count, a, b)`. The first kind lifts singular values as small as 10⁻¹² to between
/// 0.88 and 1. The second, Newton and Schulz's, takes those to 1. With `a` above 2 the steps would be chaotic, and
/// their derivative useless.
const POLAR_STEPS: [(usize, f64, f64); 2] = [(45, 1.9, 1.017), (4, 1.5, 0.5)];

/// The symmetric root of each `float32` matrix, which has at least one row.
pub(crate) fn square_root(c: &Array) -> Result<Array> {
    let factor = cholesky_factor(&(c * 0.5 + c.mt()? * 0.5))?;
    // Its norm bounds its singular values.
    let unit = &factor / one_if_zero(&factor.abs()?.max(keep([-2, -1]))?)?;
    let mut u = &unit / one_if_zero(&unit.square()?.sum(keep([-2, -1]))?)?.sqrt()?;
    for (count, linear, cubic) in POLAR_STEPS {
        for _ in 0..count {
            u = addmm(&u, &u.matmul(&u.mt()?)?, &u, -cubic, linear)?;
        }
    }
    u.matmul(&factor.mt()?)
}

/// Some `l` with `l · lᵀ = c`, by Cholesky's method with pivoting. Its columns beyond the rank are zero.
fn cholesky_factor(c: &Array) -> Result<Array> {
    let order = c.dim(-1)?;
    // With ones on the diagonal, a small variable is not mistaken for the rounding of a large one.
    let diagonal = |matrix: &Array| matrix.diagonal(0, -2, -1)?.expand_dims(-1);
    let scales = one_if_zero(&diagonal(c)?)?.sqrt()?;
    let negligible = 4.0 * (order as f64).sqrt() * f64::from(f32::EPSILON);
    let mut rest = c / &scales / scales.mt()?;
    let (mut pivots, mut columns) = (diagonal(&rest)?, Vec::new());
    for _ in 0..order {
        let place = pivots.argmax(keep(-2))?;
        let pivot = pivots.take_along_axis(&place, -2)?;
        let weight = select(pivot.less(negligible)?, 0, pivot.maximum(negligible)?.rsqrt()?)?;
        let column = rest.take_along_axis(&place, -2)?.mt()? * weight;
        (rest, pivots) = (rest - &column * column.mt()?, pivots - column.square()?);
        columns.push(column);
    }
    concatenate(&columns, -1)?.mul(scales)
}

fn one_if_zero(x: &Array) -> Result<Array> {
    select(x.less_equal(0)?, 1, x)
}
