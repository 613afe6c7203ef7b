//! The kinds of argument that ops take.

use std::ops::Deref;

use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyList, PyString, PyTuple};
use wootz::{Array, Axes, DType, Operand, Scalar, Shape};

use crate::array::{self, ArrayObject};
use crate::error::{Exception, Result, expected, type_error, value_error};

/// The most items in a sequence: beyond any use, but a `range` or a broadcast can claim more than memory holds.
const MOST: usize = 1 << 20;

/// Any Python object.
pub type Object<'py> = Bound<'py, PyAny>;

/// An `array`, and nothing that could merely be turned into one.
pub struct Strict(pub Array);

impl FromPyObject<'_, '_> for Strict {
    type Error = Exception;

    fn extract(object: Borrowed<PyAny>) -> Result<Self> {
        ArrayObject::value_of(&object).map(Strict).ok_or_else(|| type_error(expected("an array", &object)))
    }
}

impl Deref for Strict {
    type Target = Array;

    fn deref(&self) -> &Array {
        &self.0
    }
}

/// An `array`, a Python number or a buffer such as NumPy's, as an array.
pub struct Loose(pub Array);

impl FromPyObject<'_, '_> for Loose {
    type Error = Exception;

    fn extract(object: Borrowed<PyAny>) -> Result<Self> {
        let operand = operand(&object, None)?;
        Ok(Loose(operand.to_array(operand.dtype())?))
    }
}

impl Deref for Loose {
    type Target = Array;

    fn deref(&self) -> &Array {
        &self.0
    }
}

/// A list or tuple of `array`s.
pub struct Arrays(pub Vec<Array>);

impl FromPyObject<'_, '_> for Arrays {
    type Error = Exception;

    fn extract(object: Borrowed<PyAny>) -> Result<Self> {
        if !is_list(&object) {
            return Err(type_error(expected("a list of arrays", &object)));
        }
        object.try_iter()?.map(|item| Ok(item?.extract::<Strict>()?.0)).collect::<Result<_>>().map(Arrays)
    }
}

/// The arrays to be joined: a list of them, or the entries along one array's first axis.
pub struct Parts(pub Vec<Array>);

impl FromPyObject<'_, '_> for Parts {
    type Error = Exception;

    fn extract(object: Borrowed<PyAny>) -> Result<Self> {
        match ArrayObject::value_of(&object) {
            Some(array) if array.shape().first() > Some(&MOST) => {
                Err(value_error(format!("expected at most {MOST} arrays, not {}", array.shape()[0])))
            }
            Some(array) if array.ndim() > 0 => Ok(Parts(array.unstack(0)?)),
            _ => Ok(Parts(object.extract::<Arrays>()?.0)),
        }
    }
}

/// An integer, or a sequence of them.
pub enum Ints {
    One(isize),
    Many(Vec<isize>),
}

impl FromPyObject<'_, '_> for Ints {
    type Error = Exception;

    fn extract(object: Borrowed<PyAny>) -> Result<Self> {
        if object.is_instance_of::<PyInt>() || object.is_instance_of::<PyString>() {
            return Ok(Ints::One(object.extract()?));
        }
        match object.len() {
            Err(_) => Ok(Ints::One(object.extract()?)),
            Ok(..=MOST) => {
                Ok(Ints::Many(object.try_iter()?.map(|item| item?.extract()).collect::<PyResult<_>>()?))
            }
            Ok(count) => Err(value_error(format!("expected at most {MOST} integers, not {count}"))),
        }
    }
}

impl Deref for Ints {
    type Target = [isize];

    fn deref(&self) -> &[isize] {
        match self {
            Ints::One(one) => std::slice::from_ref(one),
            Ints::Many(many) => many,
        }
    }
}

impl Ints {
    /// The arguments of `f(2, 3)` or `f((2, 3))`.
    pub fn spread(arguments: &Bound<PyTuple>) -> Result<Ints> {
        if arguments.len() == 1 { arguments.get_item(0)?.extract() } else { arguments.extract() }
    }

    /// As the lengths of axes.
    pub fn shape(&self) -> Result<Shape> {
        self.iter().map(|&value| length(value)).collect()
    }

    /// As the lengths of axes, where -1 is the one that follows from the others.
    pub fn new_shape(&self) -> Result<Shape> {
        self.iter().map(|&value| if value == -1 { Ok(wootz::AUTO) } else { length(value) }).collect()
    }
}

/// The axes that were named, else all.
pub fn axes(named: Option<Ints>) -> Axes {
    named.map_or((..).into(), |named| named[..].into())
}

/// A length of an axis, or a count of the same range.
pub fn length(value: isize) -> Result<usize> {
    match usize::try_from(value) {
        Ok(length @ ..=Shape::MAX_LENGTH) => Ok(length),
        Ok(_) => Err(PyOverflowError::new_err(format!("the length {value} is more than 2^31 - 1")).into()),
        Err(_) => Err(value_error(format!("a length or count cannot be negative, as {value} is"))),
    }
}

pub fn is_list(object: &Object) -> bool {
    object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>()
}

/// The value of `object`, if it is one of Python's own numbers.
pub fn number(object: &Object) -> Result<Option<Scalar>> {
    Ok(Some(if let Ok(value) = object.cast::<PyFloat>() {
        Scalar::Float(value.value())
    } else if let Ok(value) = object.cast::<PyBool>() {
        Scalar::Bool(value.is_true())
    } else if object.is_instance_of::<PyInt>() {
        // Python converts to 64 bits much faster than to 128.
        Scalar::Int(object.extract::<i64>().map(i128::from).or_else(|_| object.extract())?)
    } else if let Ok(value) = object.cast::<PyComplex>() {
        Scalar::Complex(value.real(), value.imag())
    } else {
        return Ok(None);
    }))
}

/// `object` as an operand, if it is an array, a number or another library's array.
///
/// A buffer of float64 becomes float32, unless the dtype `beside` it can use the digits.
pub fn as_operand(object: &Object, beside: Option<DType>) -> Result<Option<Operand>> {
    if let Some(array) = ArrayObject::value_of(object) {
        return Ok(Some(array.into()));
    }
    if let Some(number) = number(object)? {
        return Ok(Some(Operand::Scalar(number)));
    }
    let dtype = |own| if own == DType::F64 && beside != Some(own) { DType::F32 } else { own };
    Ok(array::import(object, dtype)?.map(Operand::Array))
}

/// As [`as_operand`], but anything else raises what it raises in MLX.
pub fn operand(object: &Object, beside: Option<DType>) -> Result<Operand> {
    as_operand(object, beside)?.ok_or_else(|| {
        let message = expected("an array or a number", object);
        if object.is_none() { type_error(message) } else { value_error(message) }
    })
}

/// Two objects as the operands of one op.
pub fn operands(left: &Object, right: &Object) -> Result<(Operand, Operand)> {
    Ok((operand(left, ArrayObject::dtype_of(right))?, operand(right, ArrayObject::dtype_of(left))?))
}

/// Calls a binary method of [`Array`] with a left operand that may be a plain number.
pub fn binary(
    method: fn(&Array, Operand) -> wootz::Result<Array>,
    left: &Object,
    right: &Object,
) -> Result<Array> {
    Ok(match operands(left, right)? {
        (Operand::Array(left), right) => method(&left, right)?,
        (left, right) => method(&left.to_array(left.promote(&right))?, right)?,
    })
}
