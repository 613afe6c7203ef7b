//! `array.at`.

use pyo3::prelude::*;
use wootz::{Array, Index};

use super::{ArrayObject, subscript};
use crate::arguments::Object;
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
        let value = subscript::update(value, self.array.dtype())?;
        Ok(self.array.index_add(self.subscript()?, value)?.into())
    }

    /// The array with `value` subtracted at the subscript.
    fn subtract(&self, value: &Object) -> Result<ArrayObject> {
        let value = subscript::update(value, self.array.dtype())?.to_array(self.array.dtype())?;
        Ok(self.array.index_add(self.subscript()?, value.negative()?)?.into())
    }
}

impl ArrayAt {
    fn subscript(&self) -> Result<&[Index]> {
        self.subscript.as_deref().ok_or_else(|| value_error("`at` needs a subscript, as in a.at[i].add(v)"))
    }
}
