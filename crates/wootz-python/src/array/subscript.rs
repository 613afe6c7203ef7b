//! What stands between square brackets.

use pyo3::exceptions::PyIndexError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyEllipsis, PyInt, PyList, PySlice, PyTuple};
use wootz::{DType, Index, Operand, Span};

use super::{ArrayObject, lists};
use crate::arguments::{Object, is_list, operand};
use crate::error::{Result, expected, value_error};

pub fn parse(key: &Object) -> Result<Vec<Index>> {
    match key.cast::<PyTuple>() {
        Ok(entries) => entries.iter().map(|entry| index(&entry)).collect(),
        Err(_) => Ok(vec![index(key)?]),
    }
}

/// What is written at a subscript of an array of `dtype`.
pub fn update(value: &Object, dtype: DType) -> Result<Operand> {
    if is_list(value) { Ok(lists::to_array(value, Some(dtype))?.into()) } else { operand(value, Some(dtype)) }
}

fn index(entry: &Object) -> Result<Index> {
    let refusal = || value_error(expected("an integer, slice, None, ... or array as an index", entry));
    if let Ok(slice) = entry.cast::<PySlice>() {
        let (py, part) = (entry.py(), |name| bound(&slice.getattr(name)?));
        let (start, stop) = (part(intern!(py, "start"))?, part(intern!(py, "stop"))?);
        Ok(Index::Span(Span { start, stop, step: part(intern!(py, "step"))?.unwrap_or(1) }))
    } else if entry.is_none() {
        Ok(Index::NewAxis)
    } else if entry.is_instance_of::<PyEllipsis>() {
        Ok(Index::Ellipsis)
    } else if entry.is_instance_of::<PyBool>() {
        Err(refusal())
    } else if let Some(array) = ArrayObject::value_of(entry) {
        Ok(Index::Array(array))
    } else if entry.is_instance_of::<PyList>() {
        let array = lists::to_array(entry, None)?;
        // An empty list says nothing of its dtype.
        Ok(Index::Array(if array.size() == 0 { array.astype(DType::I32)? } else { array }))
    } else if let Ok(at) = entry.extract() {
        Ok(Index::At(at))
    } else if entry.is_instance_of::<PyInt>() {
        Err(PyIndexError::new_err("an index of more than 64 bits is out of range").into())
    } else {
        super::import(entry, |own| own)?.map(Index::Array).ok_or_else(refusal)
    }
}

/// A part of a slice. One too large for `isize` is clamped, as it is about to be anyway.
fn bound(part: &Object) -> Result<Option<isize>> {
    let refusal = || value_error(expected("an integer or None in a slice", part));
    if part.is_instance_of::<ArrayObject>() {
        return Err(refusal());
    }
    match part.extract() {
        Ok(bound) => Ok(bound),
        Err(_) if part.is_instance_of::<PyInt>() => {
            Ok(Some(if part.lt(0)? { -isize::MAX } else { isize::MAX }))
        }
        Err(_) => Err(refusal()),
    }
}
