//! Arrays made from nothing: constants and counting.

use crate::graph::{Call, Lowering, Primitive, Source, Spec, Tangents};
use crate::{Array, DType, Error, Operand, Result, Scalar, Shape};

/// An array of `shape` with `value`, cast to `dtype`, in every place.
///
/// It takes no memory unless it is evaluated itself: a kernel that uses it gets the value as an argument.
pub fn full(shape: &[usize], value: impl Into<Scalar>, dtype: DType) -> Result<Array> {
    Array::apply(Generated(Spec::new(shape, dtype), Source::Constant(value.into())), [])
}

/// An array of zeros.
pub fn zeros(shape: &[usize], dtype: DType) -> Result<Array> {
    full(shape, 0, dtype)
}

/// An array of ones.
pub fn ones(shape: &[usize], dtype: DType) -> Result<Array> {
    full(shape, 1, dtype)
}

/// An array with no axes, in the dtype that a plain number has by itself: see [`Operand::dtype`].
pub fn scalar(value: impl Into<Scalar>) -> Result<Array> {
    let value = Operand::Scalar(value.into());
    value.to_array(value.dtype())
}

/// The numbers from `start` up to, and without, `stop`, in steps of `step`.
///
/// ```
/// # use wootz::*;
/// assert_eq!(arange(5, 0, -2, DType::I32)?.to_vec::<i32>()?, [5, 3, 1]);
/// assert_eq!(arange(0, 1, 0.25, DType::F32)?.to_vec::<f32>()?, [0.0, 0.25, 0.5, 0.75]);
/// # Ok::<(), Error>(())
/// ```
pub fn arange(
    start: impl Into<Scalar>,
    stop: impl Into<Scalar>,
    step: impl Into<Scalar>,
    dtype: DType,
) -> Result<Array> {
    let (start, stop, step) = (start.into(), stop.into(), step.into());
    let distance = match (start, stop) {
        (Scalar::Int(start), Scalar::Int(stop)) => stop.saturating_sub(start) as f64,
        _ => stop.real() - start.real(),
    };
    let count = (distance / step.real()).ceil();
    if dtype == DType::Bool {
        return Err(Error::DType { op: "arange", found: dtype, needed: "a dtype that can count" });
    }
    if !count.is_finite() || !step.real().is_finite() {
        let (start, stop, step) = (start.real(), stop.real(), step.real());
        return Err(Error::invalid(
            "arange",
            format!("cannot count from {start} to {stop} in steps of {step}"),
        ));
    }
    let working = if dtype.is_inexact() { dtype.widened() } else { DType::I64 };
    let mut numbers = positions(&[count as usize])?.astype(working)?;
    // As in NumPy, integers go in the steps between the first two of them.
    let step = match (start, step) {
        (Scalar::Int(_), Scalar::Int(_)) => step,
        _ if dtype.is_integer() => ((start.real() + step.real()).trunc() - start.real().trunc()).into(),
        _ => step,
    };
    if step.real() != 1.0 {
        numbers = numbers.mul(step.cast(working))?;
    }
    if start.real() != 0.0 {
        numbers = numbers.add(start.cast(working))?;
    }
    numbers.astype(dtype)
}

/// `count` evenly spaced numbers from `start` to `stop`, both included.
pub fn linspace(start: f64, stop: f64, count: usize, dtype: DType) -> Result<Array> {
    let (places, last) = (positions(&[count])?, (count.max(2) - 1) as f64);
    if dtype.is_integer() {
        // Dividing last leaves a whole number whole. Just below, it would be truncated to its neighbour.
        let places = places.astype(DType::F64)?;
        return (((last - &places) * start + places * stop) / last).astype(dtype);
    }
    let fraction = places.astype(if dtype == DType::F64 { dtype } else { DType::F32 })? / last;
    // In this form both ends are exact.
    ((1.0 - &fraction) * start + fraction * stop).astype(dtype)
}

/// A matrix with ones on one diagonal, which is above the main one if `diagonal` is positive.
pub fn eye(rows: usize, columns: usize, diagonal: isize, dtype: DType) -> Result<Array> {
    diagonal_numbers(rows, columns)?.equal(diagonal as i64)?.astype(dtype)
}

/// A matrix with ones on and below one diagonal.
pub fn tri(rows: usize, columns: usize, diagonal: isize, dtype: DType) -> Result<Array> {
    diagonal_numbers(rows, columns)?.less_equal(diagonal as i64)?.astype(dtype)
}

fn diagonal_numbers(rows: usize, columns: usize) -> Result<Array> {
    positions(&[columns])?.sub(positions(&[rows, 1])?)
}

/// Each element's place in row-major order, as `int64`.
pub(crate) fn positions(shape: &[usize]) -> Result<Array> {
    Array::apply(Generated(Spec::new(Shape::from(shape), DType::I64), Source::Position), [])
}

impl Array {
    /// Zeros of this shape and dtype.
    pub fn zeros_like(&self) -> Result<Array> {
        zeros(self.shape(), self.dtype())
    }

    /// Ones of this shape and dtype.
    pub fn ones_like(&self) -> Result<Array> {
        ones(self.shape(), self.dtype())
    }
}

/// An array that follows from its elements' positions.
struct Generated(Spec, Source);

impl Array {
    /// The value of every element, if this array was made by [`full`].
    pub(super) fn constant(&self) -> Option<Scalar> {
        if let Generated(_, Source::Constant(value)) = self.primitive::<Generated>()? {
            Some(*value)
        } else {
            None
        }
    }
}

/// An array that comes from outside the graph: host data, or the stand-in for an argument of `vmap` or `compile`.
pub(crate) struct Given(pub(crate) Spec);

/// The rules of a primitive with no inputs, which depends on nothing that a transform varies.
macro_rules! rules_without_inputs {
    () => {
        fn infer(&self, _: &[Array]) -> Result<Spec> {
            Ok(self.0.clone())
        }

        fn jvp(&self, _: &Call, _: &Tangents) -> Result<Option<Array>> {
            Ok(None)
        }

        fn vjp(&self, _: &Call, _: &Array, _: usize) -> Result<Option<Array>> {
            Ok(None)
        }

        fn vmap(&self, _: &[Array], _: usize) -> Result<Array> {
            unreachable!("vmap replays only what has a mapped input")
        }
    };
}

impl Primitive for Generated {
    fn name(&self) -> &'static str {
        if let Source::Position = self.1 { "arange" } else { "full" }
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Source(self.1)
    }

    rules_without_inputs!();
}

impl Primitive for Given {
    fn name(&self) -> &'static str {
        "array"
    }

    fn lowering(&self) -> Lowering<'_> {
        // Host data is evaluated from the start, so only a stand-in gets here.
        Lowering::Never(
            "an array that depends on an argument of vmap or compile has no value; return it from the function",
        )
    }

    rules_without_inputs!();
}
