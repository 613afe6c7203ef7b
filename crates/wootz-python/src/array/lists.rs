//! Between arrays and Python's numbers and nested lists.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyMemoryError, PyOverflowError};
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyList};
use wootz::{Array, DType, HostView, Operand, Scalar, Shape};

use super::ArrayObject;
use crate::arguments::{Object, is_list, number};
use crate::error::{Exception, Result, expected, type_error, value_error};

/// `array(object, dtype)`.
pub fn to_array(object: &Object, dtype: Option<DType>) -> Result<Array> {
    if object.is_none() {
        return Err(type_error("cannot make an array of None"));
    }
    convert(object, &|own| dtype.unwrap_or(own), 0)
}

/// As [`to_array`], but an array that is given never shares its memory with the result.
pub fn to_new_array(object: &Object, dtype: Option<DType>) -> Result<Array> {
    match ArrayObject::value_of(object) {
        Some(array) => Ok(array.duplicated()?.astype(dtype.unwrap_or(array.dtype()))?),
        None => to_array(object, dtype),
    }
}

/// As [`to_array`], in the dtype that `choose` gives for the one that `object` would have by itself.
pub fn to_array_by(object: &Object, choose: impl Fn(DType) -> DType) -> Result<Array> {
    convert(object, &choose, 0)
}

/// The dtype that another library's array gets by default.
pub fn narrowed(dtype: DType) -> DType {
    if dtype == DType::F64 { DType::F32 } else { dtype }
}

fn convert(object: &Object, choose: &dyn Fn(DType) -> DType, depth: usize) -> Result<Array> {
    if let Some(array) = ArrayObject::value_of(object) {
        return Ok(array.unshared()?.astype(choose(array.dtype()))?);
    }
    if let Some(array) = super::import(object, |own| choose(narrowed(own)))? {
        return Ok(array);
    }
    let (shape, mut numbers) = (first_lengths(object, depth)?, Vec::new());
    // Lists that share their items can stand for far more numbers than memory holds.
    let size = shape.iter().fold(1, |size: usize, &length| size.saturating_mul(length.max(1)));
    numbers.try_reserve_exact(size).map_err(|_| too_many(&shape))?;
    if gather(object, &shape, &mut numbers)? {
        from_numbers(&numbers, &shape, choose)
    } else if is_list(object) {
        let parts = object.try_iter()?.map(|item| convert(&item?, choose, depth + 1));
        Ok(wootz::stack(&parts.collect::<Result<Vec<_>>>()?, 0)?)
    } else {
        Err(value_error(expected("a number, a list, an array or a buffer", object)))
    }
}

/// The lengths of `object`, of its first item, of the first item of that, and so on.
fn first_lengths(object: &Object, depth: usize) -> Result<Shape> {
    let (mut shape, mut first) = (Shape::default(), Some(object.clone()));
    while let Some(list) = first.filter(is_list) {
        if depth + shape.len() == Shape::MAX_RANK {
            return Err(value_error(format!("lists may be nested at most {} deep", Shape::MAX_RANK)));
        }
        shape.push(list.len()?);
        first = list.try_iter()?.next().transpose()?;
    }
    Ok(shape)
}

/// Appends the numbers of nested lists of `shape`. It gives up, with `false`, at an item of any other type.
fn gather(object: &Object, shape: &[usize], numbers: &mut Vec<Scalar>) -> Result<bool> {
    if !is_list(object) {
        let Some(number) = number(object)? else { return Ok(false) };
        numbers.push(number);
        return if shape.is_empty() { Ok(true) } else { Err(ragged()) };
    }
    let Some((&length, inner)) = shape.split_first() else { return Err(ragged()) };
    if object.len()? != length {
        return Err(ragged());
    }
    object.py().check_signals()?;
    for item in object.try_iter()? {
        if !gather(&item?, inner, numbers)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn too_many(shape: &[usize]) -> PyErr {
    PyMemoryError::new_err(format!("out of memory for lists of shape {}", Shape::from(shape)))
}

fn ragged() -> Exception {
    value_error("cannot make an array of ragged lists: at each depth, all must have one length")
}

fn from_numbers(numbers: &[Scalar], shape: &[usize], choose: &dyn Fn(DType) -> DType) -> Result<Array> {
    let own = numbers.iter().map(|&number| Operand::Scalar(number).dtype()).reduce(DType::promote);
    let dtype = choose(own.unwrap_or(DType::F32));
    // Integers wrap into a narrow dtype, as a cast would make them; but some dtype must have held them.
    let held = i128::from(i64::MIN)..=if dtype == DType::U64 { u64::MAX.into() } else { i64::MAX.into() };
    Array::from_writer(shape, dtype, |bytes| {
        if bytes.len() != numbers.len() * dtype.size() {
            return Err(ragged()); // a list's `__len__` was at odds with its items
        }
        for (element, &number) in bytes.chunks_exact_mut(dtype.size()).zip(numbers) {
            if let Scalar::Int(integer) = number
                && dtype.is_integer()
                && !held.contains(&integer)
            {
                return Err(
                    PyOverflowError::new_err(format!("the integer {integer} does not fit {dtype}")).into()
                );
            }
            element.copy_from_slice(&number.to_bytes(dtype)[..dtype.size()]);
        }
        Ok(())
    })
}

/// `array.tolist()`.
pub fn from_array<'py>(py: Python<'py>, array: &Array) -> Result<Object<'py>> {
    // What no memory could hold fails here, rather than list by list: a broadcast, or the rows of an empty array.
    let view = py.detach(|| array.contiguous()?.host_view())?;
    let items = array.shape().iter().take_while(|&&length| length > 0).product();
    Vec::<Object>::new().try_reserve_exact(items).map_err(|_| too_many(array.shape()))?;
    Ok(block(py, &view, array.shape(), &mut (0..))?)
}

fn block<'py>(
    py: Python<'py>,
    view: &HostView,
    shape: &[usize],
    positions: &mut std::ops::RangeFrom<usize>,
) -> PyResult<Object<'py>> {
    let Some((&length, inner)) = shape.split_first() else {
        return from_scalar(py, view.get(positions.next().expect("the range has no end")));
    };
    py.check_signals()?;
    let list = PyList::empty(py);
    (0..length).try_for_each(|_| list.append(block(py, view, inner, positions)?))?;
    Ok(list.into_any())
}

pub fn from_scalar(py: Python, scalar: Scalar) -> PyResult<Object> {
    match scalar {
        Scalar::Bool(value) => value.into_bound_py_any(py),
        Scalar::Int(value) => match i64::try_from(value) {
            Ok(short) => short.into_bound_py_any(py),
            Err(_) => value.into_bound_py_any(py),
        },
        Scalar::Float(value) => value.into_bound_py_any(py),
        Scalar::Complex(real, imag) => Ok(PyComplex::from_doubles(py, real, imag).into_any()),
    }
}
