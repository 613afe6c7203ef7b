//! `wootz.core.random`. A draw without a `key` takes the next from this thread's state.

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use wootz::DType::{F32, I32};
use wootz::{Array, Operand, Shape, random};

use super::{LAST, ops};
use crate::arguments::{Ints, Loose, Object, Strict, length, operand};
use crate::array::ArrayObject;
use crate::dtype::{Dtype, or};
use crate::error::{Result, runtime_error, type_error, value_error};

ops! {
    fn register_table;

    /// `num` independent keys, as the rows of a matrix.
    split(key: Strict, num: isize = 2, ..) => random::split(&key, length(num)?);
    /// Numbers spread evenly from `low` up to `high`, by default 0 and 1, which broadcast to `shape`.
    uniform(
        low: Option<Object> = None, high: Option<Object> = None, shape: Option<Ints> = None,
        dtype: Option<Dtype> = None, key: Option<Strict> = None, ..
    ) => random::uniform(given(low, 0)?, given(high, 1)?, &shape_or(shape, &[])?, narrow(dtype)?, key.as_deref());
    /// Numbers from the normal distribution with mean `loc` and standard deviation `scale`, by default 0 and 1.
    normal(
        shape: Option<Ints> = None, dtype: Option<Dtype> = None, loc: Option<Object> = None,
        scale: Option<Object> = None, key: Option<Strict> = None, ..
    ) => random::normal(given(loc, 0)?, given(scale, 1)?, &shape_or(shape, &[])?, or(dtype, F32), key.as_deref());
    /// Vectors from the normal distribution with `mean` and a positive semi-definite `cov`, which may be singular.
    /// Their batch axes broadcast with `shape`. The only `dtype` is float32.
    multivariate_normal(
        mean: Strict, cov: Strict, shape: Option<Ints> = None, dtype: Option<Dtype> = None,
        key: Option<Strict> = None, ..
    ) => match or(dtype, F32) {
        F32 => random::multivariate_normal(&mean, &cov, &shape_or(shape, &[])?, key.as_deref()),
        found => Err(wootz::Error::DType { op: "multivariate_normal", found, needed: "float32" }),
    };
    /// Numbers from the standard normal distribution, but only between `lower` and `upper`.
    truncated_normal(
        lower: Loose, upper: Loose, shape: Option<Ints> = None, dtype: Option<Dtype> = None,
        key: Option<Strict> = None, ..
    ) => {
        let shape = shape_or(shape, &wootz::broadcast_shapes([lower.shape(), upper.shape()])?)?;
        random::truncated_normal(lower.0, upper.0, &shape, narrow(dtype)?, key.as_deref())
    };
    /// Numbers from the Laplace distribution.
    laplace(
        shape: Option<Ints> = None, dtype: Option<Dtype> = None, loc: f64 = 0.0, scale: f64 = 1.0,
        key: Option<Strict> = None, ..
    ) => random::laplace(loc, scale, &shape_or(shape, &[])?, or(dtype, F32), key.as_deref());
    /// Numbers from the standard Gumbel distribution.
    gumbel(shape: Option<Ints> = None, dtype: Option<Dtype> = None, key: Option<Strict> = None, ..) =>
        random::gumbel(&shape_or(shape, &[])?, narrow(dtype)?, key.as_deref());
    /// Integers from `low` up to, and without, `high`; by default int32.
    randint(
        low: &Object, high: &Object, shape: Option<Ints> = None, dtype: Option<Dtype> = None,
        key: Option<Strict> = None, ..
    ) => {
        let (low, high) = (operand(low, None)?, operand(high, None)?);
        random::randint(low, high, &shape_or(shape, &[])?, or(dtype, I32), key.as_deref())
    };
    /// Truth values, each true with probability `p`, by default a half.
    bernoulli(p: Option<Object> = None, shape: Option<Ints> = None, key: Option<Strict> = None, ..) => {
        let p = given(p, 0.5)?;
        if !p.dtype().is_float() {
            return Err(value_error(format!("[bernoulli] needs a floating-point p, not {}", p.dtype())));
        }
        random::bernoulli(p.clone(), &shape_or(shape, p.shape())?, key.as_deref())
    };
    /// The numbers below `x` in a random order, as uint32; or the entries of the array `x` along `axis`, shuffled.
    permutation(x: &Object, axis: isize = 0, key: Option<Strict> = None, ..) => match ArrayObject::value_of(x) {
        Some(x) => x.take(&random::permutation(x.dim(axis)?, key.as_deref())?, axis),
        None => random::permutation(length(x.extract()?)?, key.as_deref()),
    };
    /// Indices along `axis`, as uint32, each drawn with probability `softmax(logits)`. The other axes of
    /// `logits` broadcast to `shape`; or `num_samples` adds a last axis.
    #[pyo3(text_signature = "(logits, axis=-1, shape=None, num_samples=None, key=None, stream=None)")]
    categorical(
        logits: Strict, axis: isize = LAST, shape: Option<Ints> = None, num_samples: Option<isize> = None,
        key: Option<Strict> = None, ..
    ) => match (shape, num_samples) {
        (Some(_), Some(_)) => return Err(value_error("[categorical] takes shape or num_samples, not both")),
        (_, Some(count)) => samples(&logits, axis, length(count)?, key.as_deref()),
        (Some(shape), _) => random::categorical(&logits, axis, Some(&shape.shape()?), key.as_deref()),
        (None, None) => random::categorical(&logits, axis, None, key.as_deref()),
    };
}

/// The dtype of a draw that has 32 random bits an element. MLX refuses float64 with this type of exception.
fn narrow(dtype: Option<Dtype>) -> Result<wootz::DType> {
    match or(dtype, F32) {
        wootz::DType::F64 => Err(runtime_error("this draw needs float16, bfloat16 or float32, not float64")),
        dtype => Ok(dtype),
    }
}

fn given(object: Option<Object>, default: impl Into<Operand>) -> Result<Operand> {
    object.map_or(Ok(default.into()), |object| operand(&object, None))
}

fn shape_or(shape: Option<Ints>, default: &[usize]) -> Result<Shape> {
    shape.map_or(Ok(default.into()), |shape| shape.shape())
}

/// `count` draws from each distribution, along a new last axis.
fn samples(logits: &Array, axis: isize, count: usize, key: Option<&Array>) -> wootz::Result<Array> {
    let rows = logits.moveaxis(axis, -1)?;
    let shape = Shape::from(&rows.shape()[..rows.ndim() - 1]).followed_by(&[count]);
    random::categorical(&logits.expand_dims(-1)?, if axis < 0 { axis - 1 } else { axis }, Some(&shape), key)
}

fn seed_from(seed: &Object) -> Result<u64> {
    seed.extract().map_err(|_| type_error("a seed is an integer from 0 to 2^64 - 1"))
}

/// The key of a seed.
#[pyfunction]
fn key(seed: &Object) -> Result<ArrayObject> {
    Ok(random::key(seed_from(seed)?)?.into())
}

/// Sets this thread's state to the key of `seed`.
#[pyfunction]
fn seed(seed: &Object) -> Result<()> {
    Ok(random::seed(seed_from(seed)?)?)
}

/// A sequence whose one item is the current thread's state.
#[pyclass(frozen, name = "_State", module = "wootz.core.random")]
struct State;

#[pymethods]
impl State {
    fn __len__(&self) -> usize {
        1
    }

    fn __setitem__(&self, index: isize, key: Strict) -> Result<()> {
        self.__getitem__(index)?;
        Ok(random::set_state(&key)?)
    }

    fn __getitem__(&self, index: isize) -> Result<ArrayObject> {
        match index {
            0 | -1 => Ok(random::state()?.into()),
            _ => Err(PyIndexError::new_err(format!("index {index} is out of range for one key")).into()),
        }
    }
}

pub fn register(random: &Bound<PyModule>) -> PyResult<()> {
    crate::add_functions!(random, key, seed);
    random.add("state", State)?;
    register_table(random)
}
