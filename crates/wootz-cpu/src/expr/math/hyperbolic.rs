//! The hyperbolic functions and their inverses.

use std::hint::select_unpredictable as select;

use super::{odd_polynomial, power_of_two, split_exp, wide_log};
use crate::simd::Target;

/// Below this magnitude, `asinh` and `atanh` round to their argument.
const LINEAR: f32 = 1e-4;

/// `e^|x| / 2`, which is finite for a little longer than `e^|x|`.
#[inline(always)]
fn half_exp<S: Target>(x: f32) -> f32 {
    let (n, q) = split_exp::<S>(select(x.abs() > 90.0, 90.0, x.abs()));
    (1.0 + q) * power_of_two(n.wrapping_sub(2)) * 2.0
}

/// The hyperbolic sine.
#[inline(always)]
pub fn sinh<S: Target>(x: f32) -> f32 {
    // Near zero the two exponentials cancel.
    let near = odd_polynomial::<S, _>(x, x * x, [0.000203722, 0.008330284, 0.16666716]);
    let half = half_exp::<S>(x);
    select(x.abs() < 1.0, near, half - 0.25 / half).copysign(x)
}

/// The hyperbolic cosine.
#[inline(always)]
pub fn cosh<S: Target>(x: f32) -> f32 {
    let half = half_exp::<S>(x);
    half + 0.25 / half
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<S: Target>(x: f32) -> f32 {
    let (n, q) = split_exp::<S>(2.0 * select(x.abs() > 10.0, 10.0, x.abs()));
    let expm1 = S::multiply_add(power_of_two(n), q, power_of_two(n) - 1.0);
    (expm1 / (expm1 + 2.0)).copysign(x)
}

/// The inverse hyperbolic sine.
#[inline(always)]
pub fn asinh<S: Target>(x: f32) -> f32 {
    let size = f64::from(x.abs());
    let far = wide_log::<S>(size + S::multiply_add(size, size, 1.0).sqrt()) as f32;
    select(x.abs() < LINEAR, x, far.copysign(x))
}

/// The inverse hyperbolic cosine.
#[inline(always)]
pub fn acosh<S: Target>(x: f32) -> f32 {
    let x = f64::from(x);
    select(x < 1.0, f32::NAN, wide_log::<S>(x + S::multiply_add(x, x, -1.0).sqrt()) as f32)
}

/// The inverse hyperbolic tangent.
#[inline(always)]
pub fn atanh<S: Target>(x: f32) -> f32 {
    let size = f64::from(x.abs());
    let far = (0.5 * wide_log::<S>((1.0 + size) / (1.0 - size))) as f32;
    select(x.abs() < LINEAR, x, far.copysign(x))
}
