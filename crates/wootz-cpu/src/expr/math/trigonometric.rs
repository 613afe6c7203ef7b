//! The trigonometric functions, which compute in `float64`, and their inverses.

use std::f32::consts::{FRAC_PI_2, PI};
use std::f64::consts::{FRAC_1_PI, FRAC_2_PI};
use std::hint::select_unpredictable as select;

use super::{WIDE_ROUNDER, odd_polynomial, polynomial};
use crate::simd::Target;

/// The magnitude up to which [`sin`], [`cos`] and [`tan`] are accurate.
pub const ANGLE_LIMIT: f32 = 1e6;

/// `x - half_turns · π`.
#[inline(always)]
fn turned_back<S: Target>(x: f32, half_turns: f64) -> f64 {
    // The first part of π is short, so its product is exact.
    const PARTS: [f64; 2] = [3373259426.0 / (1 << 30) as f64, 1.2154201013012384e-10];
    S::multiply_add(half_turns, -PARTS[1], S::multiply_add(half_turns, -PARTS[0], x.into()))
}

/// `sin(x + phase · π)` for a phase of 0 or ½.
#[inline(always)]
fn shifted_sin<S: Target>(x: f32, phase: f64) -> f32 {
    const SERIES: [f64; 7] =
        [1.0 / 6227020800.0, -1.0 / 39916800.0, 1.0 / 362880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0];
    let shifted = S::multiply_add(x.into(), FRAC_1_PI, phase) + WIDE_ROUNDER;
    let r = turned_back::<S>(x, shifted - WIDE_ROUNDER - phase);
    f64::from_bits((r * polynomial::<S, _, _>(r * r, SERIES)).to_bits() ^ (shifted.to_bits() << 63)) as f32
}

/// The sine, up to [`ANGLE_LIMIT`].
#[inline(always)]
pub fn sin<S: Target>(x: f32) -> f32 {
    shifted_sin::<S>(x, 0.0)
}

/// The cosine, up to [`ANGLE_LIMIT`].
#[inline(always)]
pub fn cos<S: Target>(x: f32) -> f32 {
    shifted_sin::<S>(x, 0.5)
}

/// The tangent, up to [`ANGLE_LIMIT`].
#[inline(always)]
pub fn tan<S: Target>(x: f32) -> f32 {
    let shifted = S::multiply_add(x.into(), FRAC_2_PI, WIDE_ROUNDER);
    let r = turned_back::<S>(x, 0.5 * (shifted - WIDE_ROUNDER));
    // Lambert's continued fraction. After an odd number of quarter turns, the same division gives -1 / tan r.
    let rise = r * polynomial::<S, _, _>(r * r, [-1.0, 378.0, -17325.0, 135135.0]);
    let run = polynomial::<S, _, _>(r * r, [-28.0, 3150.0, -62370.0, 135135.0]);
    let is_odd = shifted.to_bits() & 1 == 1;
    (select(is_odd, -run, rise) / select(is_odd, rise, run)) as f32
}

/// Whether `|x|` is steep, meaning above ½; and `acos |x|` if so, else `asin |x|`.
#[inline(always)]
fn easier_arc<S: Target>(x: f32) -> (bool, f32) {
    const FIT: [f32; 5] = [0.04216646, 0.02417943, 0.04547039, 0.074952975, 0.16666752];
    let is_steep = x.abs() > 0.5;
    // acos x = 2 asin √((1 - x) / 2)
    let square = select(is_steep, 0.5 - 0.5 * x.abs(), x * x);
    let arc = odd_polynomial::<S, _>(select(is_steep, square.sqrt(), x.abs()), square, FIT);
    (is_steep, select(is_steep, 2.0 * arc, arc))
}

/// The inverse sine.
#[inline(always)]
pub fn asin<S: Target>(x: f32) -> f32 {
    let (is_steep, arc) = easier_arc::<S>(x);
    select(is_steep, FRAC_PI_2 - arc, arc).copysign(x)
}

/// The inverse cosine.
#[inline(always)]
pub fn acos<S: Target>(x: f32) -> f32 {
    let (is_steep, arc) = easier_arc::<S>(x);
    select(is_steep, select(x < 0.0, PI - arc, arc), FRAC_PI_2 - arc.copysign(x))
}

/// The inverse tangent.
#[inline(always)]
pub fn atan<S: Target>(x: f32) -> f32 {
    atan2::<S>(x, 1.0)
}

/// The angle of the point `(x, y)`, with the special cases of C's `atan2`.
#[inline(always)]
pub fn atan2<S: Target>(y: f32, x: f32) -> f32 {
    const FIT: [f32; 8] = [
        0.002920666,
        -0.01636783,
        0.043211713,
        -0.07552203,
        0.10665999,
        -0.14211054,
        0.19993773,
        -0.33333153,
    ];
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = rise > run;
    let quotient = select(is_steep, run, rise) / select(is_steep, rise, run);
    // Two zeros, or two infinities, have no quotient.
    let slope = select(rise == run, select(rise == 0.0, 0.0, 1.0), quotient);
    let arc = odd_polynomial::<S, _>(slope, slope * slope, FIT);
    let arc = select(is_steep, FRAC_PI_2 - arc, arc);
    select(x.is_sign_negative(), PI - arc, arc).copysign(y)
}
