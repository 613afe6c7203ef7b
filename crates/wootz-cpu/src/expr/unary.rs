//! The loop for each unary operation and dtype.

use std::f64::consts::FRAC_2_SQRT_PI;

use bytemuck::{cast_slice, cast_slice_mut};
use num_traits::{Float, PrimInt};
use wootz_kernel::{DType, UnaryOp, c64};

use super::loops::map;
use super::math;
use crate::number::{Number, with_number};
use crate::simd::{AnySimd, Baseline, Target, with_simd};

/// `out = op(x)`, where `x` is of `dtype`, which is no half type.
pub fn unary(simd: AnySimd, op: UnaryOp, dtype: DType, x: &[u8], out: &mut [u8]) {
    match (dtype, op) {
        (DType::F32, _) => with_simd!(simd, simd => single(simd, op, x, out)),
        (DType::F64, _) => float::<f64>(Baseline, op, x, out),
        (DType::C64, UnaryOp::Real) => map(Baseline, x, out, |x: c64| x.re),
        (DType::C64, UnaryOp::Imag) => map(Baseline, x, out, |x: c64| x.im),
        (DType::C64, UnaryOp::Neg) => map(Baseline, x, out, |x: c64| -x),
        (DType::Bool, UnaryOp::Not) => map(Baseline, x, out, |x: u8| x ^ 1),
        _ => with_number!(integer dtype, T => integer::<T>(op, x, out)),
    }
}

fn integer<T: Number + PrimInt>(op: UnaryOp, x: &[u8], out: &mut [u8]) {
    let zero = T::zero;
    match op {
        UnaryOp::Neg => map(Baseline, x, out, |x: T| zero().minus(x)),
        UnaryOp::Abs => map(Baseline, x, out, |x: T| if x < zero() { zero().minus(x) } else { x }),
        UnaryOp::Sign => map(Baseline, x, out, |x: T| if x < zero() { !zero() } else { x.min(T::one()) }),
        UnaryOp::Not => map(Baseline, x, out, |x: T| !x),
        _ => unreachable!("{op:?} does not take {}", T::DTYPE),
    }
}

fn single<S: Target>(simd: S, op: UnaryOp, x: &[u8], out: &mut [u8]) {
    /// A function that is passed by name is called through a shim, which may not be inlined.
    macro_rules! vectorised {
        ($function:ident) => {
            map(
                simd,
                x,
                out,
                #[inline(always)]
                |x| math::$function::<S>(x),
            )
        };
    }
    match op {
        UnaryOp::Exp => vectorised!(exp),
        UnaryOp::Expm1 => vectorised!(expm1),
        UnaryOp::Log => vectorised!(log),
        UnaryOp::Log2 => vectorised!(log2),
        UnaryOp::Log10 => vectorised!(log10),
        UnaryOp::Log1p => vectorised!(log1p),
        UnaryOp::Tanh => vectorised!(tanh),
        UnaryOp::Erf => vectorised!(erf),
        UnaryOp::ErfInv => vectorised!(erf_inv),
        UnaryOp::Sigmoid => vectorised!(sigmoid),
        UnaryOp::Sin => vectorised!(sin),
        UnaryOp::Cos => vectorised!(cos),
        UnaryOp::Tan => vectorised!(tan),
        UnaryOp::Asin => vectorised!(asin),
        UnaryOp::Acos => vectorised!(acos),
        UnaryOp::Atan => vectorised!(atan),
        UnaryOp::Sinh => vectorised!(sinh),
        UnaryOp::Cosh => vectorised!(cosh),
        UnaryOp::Asinh => vectorised!(asinh),
        UnaryOp::Acosh => vectorised!(acosh),
        UnaryOp::Atanh => vectorised!(atanh),
        _ => float::<f32>(simd, op, x, out),
    }
    if matches!(op, UnaryOp::Sin | UnaryOp::Cos | UnaryOp::Tan) {
        redo_far_angles(simd, op, cast_slice(x), cast_slice_mut(out));
    }
}

/// Replaces the results of angles that are too large for the vector loops.
fn redo_far_angles(target: impl Target, op: UnaryOp, x: &[f32], out: &mut [f32]) {
    let is_far = |x: f32| x.abs() > math::ANGLE_LIMIT;
    let any_is_far = target.run(
        #[inline(always)]
        || x.iter().fold(false, |any, &x| any | is_far(x)),
    );
    if any_is_far {
        for (out, &x) in out.iter_mut().zip(x).filter(|(_, x)| is_far(**x)) {
            *out = scalar_function(op)(x.into()) as f32;
        }
    }
}

fn float<T: Number + Float>(target: impl Target, op: UnaryOp, x: &[u8], out: &mut [u8]) {
    match op {
        UnaryOp::Neg => map(target, x, out, |x: T| -x),
        UnaryOp::Abs => map(target, x, out, T::abs),
        UnaryOp::Sign => map(target, x, out, |x: T| if x.is_zero() { T::zero() } else { x.signum() }),
        UnaryOp::Floor => map(target, x, out, T::floor),
        UnaryOp::Ceil => map(target, x, out, T::ceil),
        UnaryOp::Trunc => map(target, x, out, T::trunc),
        UnaryOp::Round => map(target, x, out, |x: T| through_f64(x, f64::round_ties_even)),
        UnaryOp::Sqrt => map(target, x, out, T::sqrt),
        UnaryOp::Rsqrt => map(target, x, out, |x: T| x.sqrt().recip()),
        _ => {
            let function = scalar_function(op);
            map(Baseline, x, out, move |x: T| through_f64(x, function));
        }
    }
}

#[inline(always)]
fn through_f64<T: Number>(x: T, function: impl Fn(f64) -> f64) -> T {
    T::from_scalar(function(x.into().real()).into())
}

fn scalar_function(op: UnaryOp) -> fn(f64) -> f64 {
    match op {
        UnaryOp::Exp => f64::exp,
        UnaryOp::Expm1 => f64::exp_m1,
        UnaryOp::Log => f64::ln,
        UnaryOp::Log2 => f64::log2,
        UnaryOp::Log10 => f64::log10,
        UnaryOp::Log1p => f64::ln_1p,
        UnaryOp::Sin => f64::sin,
        UnaryOp::Cos => f64::cos,
        UnaryOp::Tan => f64::tan,
        UnaryOp::Asin => f64::asin,
        UnaryOp::Acos => f64::acos,
        UnaryOp::Atan => f64::atan,
        UnaryOp::Sinh => f64::sinh,
        UnaryOp::Cosh => f64::cosh,
        UnaryOp::Tanh => f64::tanh,
        // The standard library's formulas for these overflow or cancel.
        UnaryOp::Asinh => libm::asinh,
        UnaryOp::Acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        UnaryOp::Atanh => libm::atanh,
        UnaryOp::Erf => libm::erf,
        UnaryOp::ErfInv => erf_inv,
        UnaryOp::Sigmoid => |x| 1.0 / (1.0 + (-x).exp()),
        _ => unreachable!("{op:?} is no function of a float"),
    }
}

/// Halley's method, from S. Winitzki's approximation.
fn erf_inv(x: f64) -> f64 {
    const SHAPE: f64 = 0.147;
    let size = x.abs();
    if size >= 1.0 {
        return if size == 1.0 { x * f64::INFINITY } else { f64::NAN };
    }
    let log = ((1.0 - size) * (1.0 + size)).ln();
    let middle = std::f64::consts::FRAC_2_PI / SHAPE + 0.5 * log;
    let guess = if size < 0.01 {
        size / FRAC_2_SQRT_PI
    } else {
        (middle.hypot((-log / SHAPE).sqrt()) - middle).sqrt()
    };
    let improve = |y: f64, _| {
        let excess = if size < 0.5 { libm::erf(y) - size } else { (1.0 - size) - libm::erfc(y) };
        y - excess / (FRAC_2_SQRT_PI * (-y * y).exp() + y * excess)
    };
    (0..3).fold(guess, improve).copysign(x)
}
