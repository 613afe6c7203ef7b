//! `array.at`.

use pyo3::prelude::*;
use wootz::{Array, At, DType, Index, Operand};

use super::{ArrayObject, lists, subscript};
use crate::arguments::{Object, is_list};
use crate::error::{Result, value_error};

/// Updates a copy of an array at a subscript: `a.at[i].add(v)`. Unlike in `a[i] += v`, duplicates all count.
#[pyclass(frozen, module = "wootz.core")]
pub struct ArrayAt {
    array: Array,
    subscript: Option<Vec<Index>>,
}

impl From<Array> for ArrayAt {
    fn from(array: Array) -> Self {
        ArrayAt { array, subscript: None }
    }
}

#[pymethods]
impl ArrayAt {
    fn __getitem__(&self, key: &Object) -> Result<ArrayAt> {
        Ok(ArrayAt { array: self.array.clone(), subscript: Some(subscript::parse(key)?) })
    }

    /// The array with `value` added at the subscript.
    fn add(&self, value: &Object) -> Result<ArrayObject> {
        self.update(value, |at, value| at.add(value))
    }

    /// The array with `value` subtracted at the subscript.
    fn subtract(&self, value: &Object) -> Result<ArrayObject> {
        self.update(value, |at, value| at.subtract(value))
    }

    /// The array with the elements at the subscript multiplied by `value`.
    fn multiply(&self, value: &Object) -> Result<ArrayObject> {
        self.update(value, |at, value| at.multiply(value))
    }

    /// The array with the elements at the subscript divided by `value`. Integers round toward zero.
    fn divide(&self, value: &Object) -> Result<ArrayObject> {
        // In the dtype of integers, a list would lose its fractions.
        let dtype = self.array.dtype();
        if dtype.is_integer() && is_list(value) {
            let divisors = lists::to_array_by(value, |own| if own.is_float() { DType::F64 } else { dtype })?;
            return Ok(self.at()?.divide(divisors)?.into());
        }
        self.update(value, |at, value| at.divide(value))
    }

    /// The array with the elements at the subscript raised to at least `value`.
    fn maximum(&self, value: &Object) -> Result<ArrayObject> {
        self.update(value, |at, value| at.maximum(value))
    }

    /// The array with the elements at the subscript lowered to at most `value`.
    fn minimum(&self, value: &Object) -> Result<ArrayObject> {
        self.update(value, |at, value| at.minimum(value))
    }
}

impl ArrayAt {
    fn at(&self) -> Result<At<'_>> {
        let missing = || value_error("`at` needs a subscript, as in a.at[i].add(v)");
        Ok(self.array.at(self.subscript.clone().ok_or_else(missing)?))
    }

    fn update(&self, value: &Object, method: fn(At, Operand) -> wootz::Result<Array>) -> Result<ArrayObject> {
        Ok(method(self.at()?, subscript::update(value, self.array.dtype())?)?.into())
    }
}
