//! Elementwise ops.

use pyo3::prelude::*;
use wootz::{Array, DType, Operand};

use super::ops;
use crate::arguments::{Loose, Object, Strict, binary, operand, operands};
use crate::dtype::Dtype;
use crate::error::{Result, runtime_error, value_error};

/// Ops of one array, by their names in Python and in Rust.
macro_rules! unary_ops {
    ($($name:ident $method:ident $doc:literal,)*) => {
        ops! { fn register_unary; $(#[doc = $doc] $name(a: Loose, *, ..) => a.$method();)* }
    };
}

/// Ops of two arrays or numbers, which promote and broadcast.
macro_rules! binary_ops {
    ($($name:ident $method:ident $doc:literal,)*) => {
        ops! {
            fn register_binary;
            $(#[doc = $doc] $name(a: &Object, b: &Object, *, ..) => binary(Array::$method, a, b);)*
        }
    };
}

unary_ops! {
    abs abs "The absolute value of each element.",
    arccos acos "The inverse cosine of each element.",
    arccosh acosh "The inverse hyperbolic cosine of each element.",
    arcsin asin "The inverse sine of each element.",
    arcsinh asinh "The inverse hyperbolic sine of each element.",
    arctan atan "The inverse tangent of each element.",
    arctanh atanh "The inverse hyperbolic tangent of each element.",
    bitwise_invert bitwise_invert "Every bit flipped; for bool, the logical opposite.",
    ceil ceil "Each element rounded up to a whole number.",
    conj conj "The complex conjugate of each element.",
    cos cos "The cosine of each element.",
    cosh cosh "The hyperbolic cosine of each element.",
    degrees degrees "Radians as degrees.",
    erf erf "The error function of each element.",
    erfinv erfinv "The inverse error function of each element.",
    exp exp "`e` to the power of each element.",
    expm1 expm1 "`exp(a) - 1`, accurate near zero.",
    floor floor "Each element rounded down to a whole number.",
    imag imag "The imaginary part of each element.",
    isfinite isfinite "Whether each element is neither infinite nor NaN.",
    isinf isinf "Whether each element is infinite.",
    isnan isnan "Whether each element is NaN.",
    isneginf isneginf "Whether each element is negative infinity.",
    isposinf isposinf "Whether each element is positive infinity.",
    log log "The natural logarithm of each element.",
    log10 log10 "The logarithm to base 10 of each element.",
    log1p log1p "`log(1 + a)`, accurate near zero.",
    log2 log2 "The logarithm to base 2 of each element.",
    logical_not logical_not "Whether each element is zero.",
    negative negative "`-a`.",
    radians radians "Degrees as radians.",
    real real "The real part of each element.",
    reciprocal reciprocal "`1 / a`.",
    rsqrt rsqrt "One over the square root of each element.",
    sigmoid sigmoid "`1 / (1 + exp(-a))`.",
    sign sign "-1, 0 or 1 for each element, and 0 for NaN; for a complex one, `a / abs(a)`.",
    sin sin "The sine of each element.",
    sinh sinh "The hyperbolic sine of each element.",
    sqrt sqrt "The square root of each element.",
    square square "`a * a`.",
    stop_gradient stop_gradient "The same values, which differentiation treats as constants.",
    tan tan "The tangent of each element.",
    tanh tanh "The hyperbolic tangent of each element.",
    trunc trunc "Each element rounded towards zero to a whole number.",
}

binary_ops! {
    add add "`a + b`.",
    subtract sub "`a - b`.",
    multiply mul "`a * b`.",
    divide div "`a / b`, in floating point.",
    floor_divide floor_divide "The quotient rounded down. For integers, `a // 0` is 0.",
    remainder remainder "The remainder, with the divisor's sign. For integers, `a % 0` is `a`.",
    power pow "`a ** b`. An integer to a negative power is 0.",
    maximum maximum "The greater of the two, or NaN if either is. At a tie, `b` gets the gradient.",
    minimum minimum "The lesser of the two, or NaN if either is. At a tie, `b` gets the gradient.",
    arctan2 atan2 "The angle of the point whose ordinate is `a` and whose abscissa is `b`.",
    logaddexp logaddexp "`log(exp(a) + exp(b))`, without overflow.",
    equal equal "Whether `a == b`.",
    not_equal not_equal "Whether `a != b`.",
    less less "Whether `a < b`.",
    less_equal less_equal "Whether `a <= b`.",
    greater greater "Whether `a > b`.",
    greater_equal greater_equal "Whether `a >= b`.",
}

ops! {
    fn register_others;

    /// The values in another dtype. Integers wrap; a float truncates to an integer, and saturates.
    astype(a: Strict, /, dtype: Dtype, ..) => a.astype(dtype.0);
    /// The same bytes as another dtype. If the two differ in size, the last axis grows or shrinks.
    view(a: Loose, dtype: Dtype, *, ..) => a.view(dtype.0);
    /// `+a`.
    positive(a: Strict, /, *, ..) => Result::Ok(a.0);
    /// Each element rounded to `decimals` digits after the point; ties go to the even digit.
    round(a: Loose, /, decimals: i32 = 0, *, ..) => a.round_to(decimals);
    /// Whether neither is zero.
    logical_and(a: Loose, b: Loose, *, ..) => a.logical_and(b.0);
    /// Whether either is not zero.
    logical_or(a: Loose, b: Loose, *, ..) => a.logical_or(b.0);
    /// Whether exactly one is not zero.
    logical_xor(a: Loose, b: Loose, *, ..) => a.logical_xor(b.0);
    /// The bits set in both.
    bitwise_and(a: &Object, b: &Object, *, ..) => bitwise(Array::bitwise_and, a, b);
    /// The bits set in either.
    bitwise_or(a: &Object, b: &Object, *, ..) => bitwise(Array::bitwise_or, a, b);
    /// The bits set in exactly one.
    bitwise_xor(a: &Object, b: &Object, *, ..) => bitwise(Array::bitwise_xor, a, b);
    /// `a << b`. A count of the type's width or more shifts every bit out.
    left_shift(a: &Object, b: &Object, *, ..) => bitwise(Array::left_shift, a, b);
    /// `a >> b`. Signed types fill with their sign.
    right_shift(a: &Object, b: &Object, *, ..) => bitwise(Array::right_shift, a, b);
    /// The quotient rounded down, and the remainder.
    divmod(a: &Object, b: &Object, *, ..) =>
        Result::Ok(vec![binary(Array::floor_divide, a, b)?, binary(Array::remainder, a, b)?]);
    /// Each element brought into the range from `a_min` to `a_max`, one of which may be `None`.
    clip(a: Strict, /, a_min: Option<Object>, a_max: Option<Object>, *, ..) => clipped(a.0, a_min, a_max);
    /// Replaces NaN and the infinities. By default those become the dtype's greatest and least numbers.
    nan_to_num(a: Loose, nan: f64 = 0.0, posinf: Option<f64> = None, neginf: Option<f64> = None, *, ..) =>
        a.nan_to_num(nan, posinf, neginf);
    /// `x` where `condition` is true or not zero, and `y` elsewhere.
    r#where(condition: &Object, x: &Object, y: &Object, /, *, ..) => {
        let (x, y) = operands(x, y)?;
        wootz::select(operand(condition, Some(DType::F64))?, x, y)
    };
    /// Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself.
    isclose(a: Strict, b: Strict, /, rtol: f64 = 1e-5, atol: f64 = 1e-8, *, equal_nan: bool = false, ..) =>
        a.isclose(&b, rtol, atol, equal_nan);
    /// Whether `isclose` holds for every element.
    allclose(a: Strict, b: Strict, /, rtol: f64 = 1e-5, atol: f64 = 1e-8, *, equal_nan: bool = false, ..) =>
        a.allclose(&b, rtol, atol, equal_nan);
    /// Whether the two have the same shape and values.
    array_equal(a: &Object, b: &Object, *, equal_nan: bool = false, ..) => {
        let (a, b) = operands(a, b)?;
        a.to_array(a.promote(&b))?.array_equal(&b.to_array(a.promote(&b))?, equal_nan)
    };
}

/// In MLX these functions refuse floats with `RuntimeError`, though their operators do with `ValueError`.
fn bitwise(method: fn(&Array, Operand) -> wootz::Result<Array>, a: &Object, b: &Object) -> Result<Array> {
    let (left, right) = operands(a, b)?;
    match left.promote(&right) {
        dtype if dtype.is_inexact() => {
            Err(runtime_error(format!("bitwise ops need bool or integers, not {dtype}")))
        }
        dtype => Ok(method(&left.to_array(dtype)?, right)?),
    }
}

fn clipped(mut array: Array, low: Option<Object>, high: Option<Object>) -> Result<Array> {
    if low.is_none() && high.is_none() {
        return Err(value_error("[clip] needs a_min, a_max or both"));
    }
    // A plain number takes its dtype from the array alone, not from the other bound.
    let own = Operand::from(&array);
    let bound = |object: &Object| -> Result<Array> {
        let bound = operand(object, Some(own.dtype()))?;
        Ok(if let Operand::Array(array) = bound { array } else { bound.to_array(own.promote(&bound))? })
    };
    if let Some(low) = low {
        array = array.maximum(bound(&low)?)?;
    }
    if let Some(high) = high {
        array = array.minimum(bound(&high)?)?;
    }
    Ok(array)
}

pub fn register(core: &Bound<PyModule>) -> PyResult<()> {
    register_unary(core)?;
    register_binary(core)?;
    register_others(core)
}
