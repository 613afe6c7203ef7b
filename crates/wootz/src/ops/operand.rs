//! Operands of elementwise ops, and how they agree on a dtype and a shape.

use crate::{Array, DType, Error, Kind, Result, Scalar, Shape, full};

/// An array or a plain number.
///
/// A plain number is weak: it takes the dtype of the array beside it, unless it is of a wider kind.
///
/// ```
/// # use wootz::*;
/// assert_eq!((ones(&[2], DType::BF16)? * 0.5).dtype(), DType::BF16);
/// assert_eq!((ones(&[2], DType::U8)? * 0.5).dtype(), DType::F32);
/// assert!(ones(&[2], DType::U8)?.add(-1).is_err());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub enum Operand {
    /// An array, whose dtype counts in full.
    Array(Array),
    /// A plain number.
    Scalar(Scalar),
}

impl From<Array> for Operand {
    fn from(array: Array) -> Operand {
        Operand::Array(array)
    }
}

impl From<&Array> for Operand {
    fn from(array: &Array) -> Operand {
        Operand::Array(array.clone())
    }
}

impl<T: Into<Scalar>> From<T> for Operand {
    fn from(value: T) -> Operand {
        Operand::Scalar(value.into())
    }
}

impl Operand {
    /// Its shape, which for a plain number has no axes.
    pub fn shape(&self) -> &[usize] {
        match self {
            Operand::Array(array) => array.shape(),
            Operand::Scalar(_) => &[],
        }
    }

    /// The dtype that it has when it stands alone: a plain number's has 32 bits, if it fits them.
    pub fn dtype(&self) -> DType {
        match *self {
            Operand::Array(ref array) => array.dtype(),
            Operand::Scalar(Scalar::Bool(_)) => DType::Bool,
            Operand::Scalar(Scalar::Int(value)) if i32::try_from(value).is_ok() => DType::I32,
            Operand::Scalar(Scalar::Int(_)) => DType::I64,
            Operand::Scalar(Scalar::Float(_)) => DType::F32,
            Operand::Scalar(Scalar::Complex(..)) => DType::C64,
        }
    }

    /// The dtype of an operation on both.
    pub fn promote(&self, other: &Operand) -> DType {
        match (self, other) {
            (Operand::Array(array), weak @ Operand::Scalar(_))
            | (weak @ Operand::Scalar(_), Operand::Array(array))
                if array.dtype().kind() >= weak.dtype().kind()
                    || (array.dtype().kind(), weak.dtype().kind()) == (Kind::Unsigned, Kind::Signed) =>
            {
                array.dtype()
            }
            (Operand::Array(_), weak @ Operand::Scalar(_))
            | (weak @ Operand::Scalar(_), Operand::Array(_)) => weak.dtype(),
            _ => self.dtype().promote(other.dtype()),
        }
    }

    /// It as an array of `dtype`. An integer that does not fit is an error.
    pub fn to_array(&self, dtype: DType) -> Result<Array> {
        self.spread("array", self.shape(), dtype)
    }

    /// It without those of its first axes that are beyond `rank`, if they all have length 1.
    pub(super) fn without_surplus_axes(self, rank: usize) -> Result<Operand> {
        let (surplus, rest) = self.shape().split_at(self.shape().len().saturating_sub(rank));
        match &self {
            Operand::Array(array) if surplus.iter().all(|&length| length == 1) => {
                Ok(array.reshape(rest)?.into())
            }
            _ => Ok(self),
        }
    }

    /// As [`spread`](Self::spread), but an array that fits already is not even cloned.
    pub(super) fn into_spread(self, op: &'static str, shape: &[usize], dtype: DType) -> Result<Array> {
        match self {
            Operand::Array(array) if array.dtype() == dtype && array.shape() == shape => Ok(array),
            other => other.spread(op, shape, dtype),
        }
    }

    /// It as an array of `dtype`, broadcast to `shape`.
    pub(crate) fn spread(&self, op: &'static str, shape: &[usize], dtype: DType) -> Result<Array> {
        match *self {
            Operand::Array(ref array) => {
                let array = array.astype(dtype)?;
                // A wider constant is one node, and no operand of its kernel.
                match (array.ndim() == 0 && !shape.is_empty()).then(|| array.constant()).flatten() {
                    Some(value) => full(shape, value, dtype),
                    None => array.broadcast_for(op, shape),
                }
            }
            Operand::Scalar(value @ Scalar::Int(integer))
                if dtype.is_integer() && value.cast(dtype) != value =>
            {
                Err(Error::invalid(op, format!("the integer {integer} does not fit {dtype}")))
            }
            Operand::Scalar(value) => full(shape, value, dtype),
        }
    }
}

/// The shape that two operands broadcast to.
pub(super) fn common_shape(op: &'static str, left: &[usize], right: &[usize]) -> Result<Shape> {
    Shape::from(left).broadcast(right).ok_or_else(|| Error::broadcast(op, left, right))
}

/// The dtype in which real-valued functions of `dtype` are computed.
pub(super) fn inexact(dtype: DType) -> DType {
    if dtype.is_inexact() { dtype } else { DType::F32 }
}
