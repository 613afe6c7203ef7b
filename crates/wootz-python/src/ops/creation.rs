//! Arrays made from nothing.

#![allow(non_snake_case, reason = "MLX calls the length of a window `M`")]

use pyo3::prelude::*;
use wootz::DType::F32;
use wootz::{Array, DType, Operand, Scalar};

use super::ops;
use crate::arguments::{Ints, Object, Strict, length, number, operand};
use crate::dtype::{Dtype, or};
use crate::error::{Result, expected, type_error, value_error};

ops! {
    pub fn register;

    /// An array of zeros, by default float32.
    zeros(shape: Ints, dtype: Option<Dtype> = None, *, ..) => wootz::zeros(&shape.shape()?, or(dtype, F32));
    /// An array of ones, by default float32.
    ones(shape: Ints, dtype: Option<Dtype> = None, *, ..) => wootz::ones(&shape.shape()?, or(dtype, F32));
    /// An array filled with `vals`, a number or an array that broadcasts to `shape`.
    full(shape: Ints, vals: &Object, dtype: Option<Dtype> = None, *, ..) =>
        filled(&shape.shape()?, vals, dtype.map(|dtype| dtype.0));

    /// Zeros in the shape of `a`, and by default in its dtype.
    zeros_like(a: Strict, /, dtype: Option<Dtype> = None, *, ..) => wootz::zeros(a.shape(), or(dtype, a.dtype()));
    /// Ones in the shape of `a`, and by default in its dtype.
    ones_like(a: Strict, /, dtype: Option<Dtype> = None, *, ..) => wootz::ones(a.shape(), or(dtype, a.dtype()));
    /// `vals` in the shape of `a`, and by default in its dtype.
    full_like(a: Strict, vals: &Object, dtype: Option<Dtype> = None, *, ..) =>
        filled(a.shape(), vals, Some(or(dtype, a.dtype())));

    /// The numbers from `start` up to, and without, `stop`, in steps of `step`. One bound alone is `stop`.
    arange(
        start: Option<Object> = None, stop: Option<Object> = None, step: Option<Object> = None,
        dtype: Option<Dtype> = None, *, ..
    ) => match step.as_ref().and_then(|third| third.extract::<Dtype>().ok()) {
        // MLX's other signature is `arange(stop, step, dtype)`.
        Some(third) if dtype.is_none() => counted(None, real(start)?, real(stop)?, Some(third)),
        _ => counted(real(start)?, real(stop)?, real(step)?, dtype),
    };
    /// `num` evenly spaced numbers from `start` to `stop`, which is the last of them if `endpoint`.
    linspace(start: f64, stop: f64, num: isize = 50, endpoint: bool = true, dtype: Option<Dtype> = None, ..) =>
        wootz::linspace(start, stop, length(num)? + usize::from(!endpoint), or(dtype, F32))?.narrow(0, ..num);

    /// An `n` by `m` matrix with ones on diagonal `k`, which is above the main one if positive.
    eye(n: isize, m: Option<isize> = None, k: isize = 0, dtype: Option<Dtype> = None, *, ..) =>
        wootz::eye(length(n)?, length(m.unwrap_or(n))?, k, or(dtype, F32));
    /// The `n` by `n` identity matrix.
    identity(n: isize, dtype: Option<Dtype> = None, *, ..) => wootz::eye(length(n)?, length(n)?, 0, or(dtype, F32));
    /// An `n` by `m` matrix with ones on and below diagonal `k`.
    tri(n: isize, m: Option<isize> = None, k: isize = 0, dtype: Option<Dtype> = None, *, ..) =>
        wootz::tri(length(n)?, length(m.unwrap_or(n))?, k, or(dtype, F32));

    /// Bartlett's window of `M` points: a triangle.
    bartlett(M: isize, *, ..) => wootz::bartlett(length(M.max(0))?);
    /// Blackman's window of `M` points: `0.42 - 0.5 cos θ + 0.08 cos 2θ`, over a whole turn.
    blackman(M: isize, *, ..) => wootz::blackman(length(M.max(0))?);
    /// Hamming's window of `M` points: `0.54 - 0.46 cos θ`, over a whole turn.
    hamming(M: isize, *, ..) => wootz::hamming(length(M.max(0))?);
    /// Hann's window of `M` points: `0.5 - 0.5 cos θ`, over a whole turn.
    hanning(M: isize, *, ..) => wootz::hanning(length(M.max(0))?);
}

fn filled(shape: &[usize], values: &Object, dtype: Option<DType>) -> Result<Array> {
    let values = operand(values, dtype)?;
    Ok(values.to_array(dtype.unwrap_or(values.dtype()))?.broadcast_to(shape)?)
}

/// An argument of `arange`.
fn real(object: Option<Object>) -> Result<Option<Scalar>> {
    let Some(object) = object else { return Ok(None) };
    match number(&object)? {
        None | Some(Scalar::Complex(..)) => Err(type_error(expected("an int or a float", &object))),
        real => Ok(real),
    }
}

fn counted(
    start: Option<Scalar>,
    stop: Option<Scalar>,
    step: Option<Scalar>,
    dtype: Option<Dtype>,
) -> Result<Array> {
    if let (None, Some(number)) = (&dtype, [start, stop].into_iter().flatten().find(is_beyond_int64)) {
        return Err(value_error(format!("[arange] the bound {} does not fit int64", number.real())));
    }
    let given = [start, stop, step].into_iter().flatten().map(|number| Operand::Scalar(number).dtype());
    let dtype = or(dtype, given.fold(DType::Bool, DType::promote));
    let (start, stop) = match (start, stop) {
        (Some(start), Some(stop)) => (start, stop),
        _ => (0.into(), start.or(stop).ok_or_else(|| type_error("arange needs a bound to stop at"))?),
    };
    Ok(wootz::arange(start, stop, step.unwrap_or(1.into()), dtype)?)
}

fn is_beyond_int64(number: &Scalar) -> bool {
    matches!(*number, Scalar::Int(integer) if i64::try_from(integer).is_err())
}
