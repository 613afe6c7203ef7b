//! `float32` functions without branches, calls or tables, so that loops over them vectorise.
//!
//! Each is within 3 ulp, and keeps NaNs, infinities, signed zeros and subnormal results. The logarithms and
//! what is built on them compute in `float64`, and so are almost always correctly rounded. Polynomials
//! list their highest power first; those in `float32` are minimax fits.

mod hyperbolic;
#[cfg(test)]
mod tests;
mod trigonometric;

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_E};
use std::hint::select_unpredictable as select;

pub use self::hyperbolic::{acosh, asinh, atanh, cosh, sinh, tanh};
pub use self::trigonometric::{ANGLE_LIMIT, acos, asin, atan, atan2, cos, sin, tan};
use crate::number::{Number, max};
use crate::simd::Target;

/// Adding this rounds a small `float32` to an integer, and leaves that in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;
/// The same for `float64`.
const WIDE_ROUNDER: f64 = (3_u64 << 51) as f64;

#[inline(always)]
fn polynomial<S: Target, T: Number, const N: usize>(x: T, coefficients: [T; N]) -> T {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = S::multiply_add(sum, x, coefficient);
    }
    sum
}

/// `x + x³ · polynomial(x²)`, given `x²`.
#[inline(always)]
fn odd_polynomial<S: Target, const N: usize>(x: f32, square: f32, coefficients: [f32; N]) -> f32 {
    S::multiply_add(x * square, polynomial::<S, _, _>(square, coefficients), x)
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) as u32) << 23)
}

/// `(n, q)` such that `exp(x) = 2ⁿ (1 + q)`, for `|x|` up to about 100.
#[inline(always)]
fn split_exp<S: Target>(x: f32) -> (i32, f32) {
    let shifted = S::multiply_add(x, LOG2_E as f32, ROUNDER);
    let n = shifted - ROUNDER;
    // The first part of ln 2 is short, so its product is exact.
    let r = S::multiply_add(n, 2.1219444e-4, S::multiply_add(n, -355.0 / 512.0, x));
    let rest = polynomial::<S, _, _>(r, [0.0013882507, 0.008366596, 0.0416672, 0.16666543, 0.49999997]);
    (shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, S::multiply_add(r * r, rest, r))
}

/// `eˣ`.
#[inline(always)]
pub fn exp<S: Target>(x: f32) -> f32 {
    // Underflow is slow on many processors, and masked softmaxes are full of it.
    let vanishes = x < -104.0;
    let (n, q) = split_exp::<S>(select(vanishes, 0.0, select(x > 89.0, 89.0, x)));
    // Two factors reach the exponents that one cannot.
    select(vanishes, 0.0, (1.0 + q) * power_of_two(n >> 1) * power_of_two(n.wrapping_sub(n >> 1)))
}

/// `1 / (1 + e⁻ˣ)`.
#[inline(always)]
pub fn sigmoid<S: Target>(x: f32) -> f32 {
    let small = exp::<S>(-x.abs());
    select(x < 0.0, small, 1.0) / (1.0 + small)
}

/// The error function.
#[inline(always)]
pub fn erf<S: Target>(x: f32) -> f32 {
    const NEAR: [f32; 7] =
        [7.853861e-5, -0.00080101937, 0.0051883277, -0.026853813, 0.112835854, -0.37612626, 0.12837917];
    const LOG_ERFC: [f32; 7] =
        [0.00015423461, -0.0026390336, 0.020630995, -0.10064288, -0.6409159, -1.1254593, -0.0007336008];
    let size = select(x.abs() > 4.0, 4.0, x.abs());
    let near = S::multiply_add(size, polynomial::<S, _, _>(size * size, NEAR), size);
    let (n, q) = split_exp::<S>(polynomial::<S, _, _>(size, LOG_ERFC));
    select(size < 1.0, near, S::multiply_add(-power_of_two(n), q, 1.0 - power_of_two(n))).copysign(x)
}

/// The natural logarithm to 39 bits, of anything but a subnormal `float64`.
#[inline(always)]
fn wide_log<S: Target>(x: f64) -> f64 {
    const LEAST: u64 = FRAC_1_SQRT_2.to_bits();
    // x = 2ⁿ m with m between √½ and √2, and log m = 2 atanh s.
    let bits = x.to_bits().wrapping_add(1_f64.to_bits() - LEAST);
    let n = f64::from_bits(WIDE_ROUNDER.to_bits() | (bits >> 52)) - (WIDE_ROUNDER + 1023.0);
    let m = f64::from_bits((bits & ((1 << 52) - 1)) + LEAST);
    let s = (m - 1.0) / (m + 1.0);
    let series = polynomial::<S, _, _>(
        s * s,
        [2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0],
    );
    let finite = S::multiply_add(n, LN_2, s * series);
    select(x > 0.0, select(x == f64::INFINITY, x, finite), select(x == 0.0, f64::NEG_INFINITY, f64::NAN))
}

/// `eˣ` to 36 bits, wherever a `float32` can hold it.
#[inline(always)]
fn wide_exp<S: Target>(x: f64) -> f64 {
    const SERIES: [f64; 10] = [
        1.0 / 362880.0,
        1.0 / 40320.0,
        1.0 / 5040.0,
        1.0 / 720.0,
        1.0 / 120.0,
        1.0 / 24.0,
        1.0 / 6.0,
        0.5,
        1.0,
        1.0,
    ];
    let x = x.clamp(-200.0, 200.0);
    let shifted = S::multiply_add(x, LOG2_E, WIDE_ROUNDER);
    let r = S::multiply_add(shifted - WIDE_ROUNDER, -LN_2, x);
    polynomial::<S, _, _>(r, SERIES) * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)
}

/// The natural logarithm.
#[inline(always)]
pub fn log<S: Target>(x: f32) -> f32 {
    wide_log::<S>(x.into()) as f32
}

/// The binary logarithm.
#[inline(always)]
pub fn log2<S: Target>(x: f32) -> f32 {
    (wide_log::<S>(x.into()) * LOG2_E) as f32
}

/// The decimal logarithm.
#[inline(always)]
pub fn log10<S: Target>(x: f32) -> f32 {
    (wide_log::<S>(x.into()) * LOG10_E) as f32
}

/// `log(1 + x)`.
#[inline(always)]
pub fn log1p<S: Target>(x: f32) -> f32 {
    select(x.abs() < 1e-8, x, wide_log::<S>(1.0 + f64::from(x)) as f32)
}

/// `eˣ - 1`.
#[inline(always)]
pub fn expm1<S: Target>(x: f32) -> f32 {
    select(x.abs() < 1e-8, x, (wide_exp::<S>(x.into()) - 1.0) as f32)
}

/// `log(eˣ + eʸ)`.
#[inline(always)]
pub fn log_add_exp<S: Target>(x: f32, y: f32) -> f32 {
    max(x, y) + log1p::<S>(exp::<S>(select(x == y, 0.0, -(x - y).abs())))
}

/// `xʸ`, with the special cases of C's `pow`. A square is exactly `x · x`.
#[inline(always)]
pub fn pow<S: Target>(x: f32, y: f32) -> f32 {
    let size = wide_exp::<S>(f64::from(y) * wide_log::<S>(x.abs().into())) as f32;
    let size = select((y == 0.0) | ((x.abs() == 1.0) & ((x == 1.0) | !y.is_nan())), 1.0, size);
    let whole = y.trunc() == y;
    let signed = select(whole & ((0.5 * y).trunc() != 0.5 * y), size.copysign(x), size);
    select(y == 2.0, x * x, select((x < 0.0) & x.is_finite() & !whole, f32::NAN, signed))
}

/// The inverse of the error function, by N. Juffa's fit. Random normals depend on every rounding here.
#[inline(always)]
#[allow(clippy::excessive_precision, reason = "the digits are those published")]
pub fn erf_inv<S: Target>(x: f32) -> f32 {
    const MIDDLE: [f32; 10] = [
        5.43877832e-9,
        1.43285448e-7,
        1.22774793e-6,
        1.12963626e-7,
        -5.61530760e-5,
        -1.47697632e-4,
        2.31468678e-3,
        1.15392581e-2,
        -2.32015476e-1,
        8.86226892e-1,
    ];
    const TAIL: [f32; 9] = [
        3.03697567e-10,
        2.93243101e-8,
        1.22150334e-6,
        2.84108955e-5,
        3.93552968e-4,
        3.02698812e-3,
        4.83185798e-3,
        -2.64646143e-1,
        8.40016484e-1,
    ];
    let t = log::<S>(x.mul_add(-x, 1.0));
    let (mut middle, mut tail) = (MIDDLE[0], TAIL[0]);
    for &coefficient in &MIDDLE[1..] {
        middle = middle.mul_add(t, coefficient);
    }
    for &coefficient in &TAIL[1..] {
        tail = tail.mul_add(t, coefficient);
    }
    x * select(t.abs() > 6.125, tail, middle)
}
