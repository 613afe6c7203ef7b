//! The error of each function, against `float64`.

use std::f32::consts::FRAC_PI_2;

use bytemuck::{cast_slice, cast_slice_mut};
use wootz_kernel::{BinaryOp, DType, UnaryOp};

use super::ANGLE_LIMIT;
use crate::Isa;
use crate::expr::binary::binary;
use crate::expr::unary::unary;
use crate::simd::AnySimd;

fn apply(isa: Isa, op: UnaryOp, x: &[f32]) -> Vec<f32> {
    let mut y = vec![0.0; x.len()];
    unary(AnySimd::detect(isa).unwrap(), op, DType::F32, cast_slice(x), cast_slice_mut(&mut y));
    y
}

fn ulps(got: f32, want: f64) -> f64 {
    let rounded = want as f32;
    if got.to_bits() == rounded.to_bits() || (got.is_nan() && want.is_nan()) {
        0.0
    } else if got.is_finite() && rounded.is_finite() && want != 0.0 {
        (f64::from(got) - want).abs() / f64::from(rounded.abs().next_up() - rounded.abs())
    } else {
        f64::INFINITY
    }
}

#[test]
fn every_function_keeps_to_its_error_over_all_magnitudes_and_in_tails() {
    type Reference = fn(f64) -> f64;
    let functions: [(UnaryOp, Reference, f64); 20] = [
        (UnaryOp::Exp, f64::exp, 1.5),
        (UnaryOp::Tanh, f64::tanh, 3.0),
        (UnaryOp::Sigmoid, |x| 1.0 / (1.0 + (-x).exp()), 3.0),
        (UnaryOp::Erf, libm::erf, 2.0),
        (UnaryOp::Expm1, f64::exp_m1, 0.7),
        (UnaryOp::Log, f64::ln, 0.51),
        (UnaryOp::Log2, f64::log2, 0.51),
        (UnaryOp::Log10, f64::log10, 0.51),
        (UnaryOp::Log1p, f64::ln_1p, 0.7),
        (UnaryOp::Sin, f64::sin, 0.52),
        (UnaryOp::Cos, f64::cos, 0.52),
        (UnaryOp::Tan, f64::tan, 0.51),
        (UnaryOp::Asin, f64::asin, 2.5),
        (UnaryOp::Acos, f64::acos, 1.5),
        (UnaryOp::Atan, f64::atan, 2.5),
        (UnaryOp::Sinh, f64::sinh, 2.0),
        (UnaryOp::Cosh, f64::cosh, 2.0),
        (UnaryOp::Asinh, libm::asinh, 0.53),
        (UnaryOp::Acosh, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, 0.51),
        (UnaryOp::Atanh, libm::atanh, 0.56),
    ];
    // Where a formula changes, a result overflows or vanishes, or an angle lies nearest to a multiple of π / 2.
    let edges =
        [1e-4, 0.5, 1.0, FRAC_PI_2, 88.72284, 89.415985, 90.0, 103.97, 252.89821, 52516.434, ANGLE_LIMIT];
    let edges = edges.into_iter().flat_map(|x| [x.next_down(), x, x.next_up()]);
    let special = edges.chain([0.0, f32::MAX, f32::INFINITY, f32::NAN]);
    let spread = (0..u32::MAX).step_by(65_521).map(f32::from_bits);
    let dense = (-20_000..20_000).map(|step| step as f32 * 2.7e-4);
    let x: Vec<_> = special.flat_map(|x| [x, -x]).chain(dense).chain(spread).collect();
    for (op, reference, limit) in functions {
        let want: Vec<_> = x.iter().map(|&x| reference(x.into())).collect();
        for isa in Isa::available() {
            let y = apply(isa, op, &x);
            for ((&x, &y), &want) in x.iter().zip(&y).zip(&want) {
                assert!(ulps(y, want) <= limit, "{op:?}({x:e}) on {isa} is {y:e}, not {want:e}");
            }
            for (&x, &y) in x.iter().zip(&y).step_by(37).filter(|(_, y)| !y.is_nan()) {
                assert_eq!(apply(isa, op, &[x])[0].to_bits(), y.to_bits(), "{op:?}({x:e}) on {isa}");
            }
        }
    }
}

#[test]
fn atan2_keeps_to_its_error_in_every_quadrant_and_at_zeros_and_infinities() {
    let special = [0.0, f32::from_bits(1), 1.0, f32::MAX, f32::INFINITY, f32::NAN];
    let spread = (0..f32::MAX.to_bits()).step_by(36_000_007).map(f32::from_bits);
    let dense = (1..100).map(|step| step as f32 * 0.0371);
    let values: Vec<_> = special.into_iter().chain(spread).chain(dense).flat_map(|x| [x, -x]).collect();
    let (y, x): (Vec<_>, Vec<_>) = values.iter().flat_map(|&y| values.iter().map(move |&x| (y, x))).unzip();
    for isa in Isa::available() {
        let (simd, mut angles) = (AnySimd::detect(isa).unwrap(), vec![0_f32; x.len()]);
        binary(
            simd,
            BinaryOp::Atan2,
            DType::F32,
            [cast_slice(&y), cast_slice(&x)],
            cast_slice_mut(&mut angles),
        );
        for ((&y, &x), &got) in y.iter().zip(&x).zip(&angles) {
            let want = f64::from(y).atan2(x.into());
            assert!(ulps(got, want) <= 2.5, "atan2({y:e}, {x:e}) on {isa} is {got:e}, not {want:e}");
        }
    }
}
