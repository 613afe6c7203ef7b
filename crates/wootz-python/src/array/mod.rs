//! The `array` class.

mod at;
mod buffer;
mod class;
mod dlpack;
pub mod lists;
mod printing;
mod subscript;

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyType};
use wootz::{Array, DType};

use self::dlpack::{asarray, from_dlpack};
use self::printing::{_print_precision, _set_print_precision};
use crate::arguments::{Object, Strict, is_list};
use crate::error::Result;

/// An n-dimensional array, which is computed when its value is needed.
///
/// `val` is copied. It is a number, an array, a NumPy array or PyTorch tensor, or nested lists of those.
/// Unless `dtype` says otherwise, integers become int32 if they fit, and float64 becomes float32.
// Values never change: `a += b` and `a[i] = b` point the object at another.
#[pyclass(frozen, weakref, name = "array", module = "wootz.core")]
pub struct ArrayObject(Mutex<Array>);

impl From<Array> for ArrayObject {
    fn from(array: Array) -> Self {
        ArrayObject(Mutex::new(array))
    }
}

impl ArrayObject {
    /// The value of `object`, if it is an `array`.
    pub fn value_of(object: &Object) -> Option<Array> {
        object.cast_exact::<Self>().ok().map(|object| object.get().value())
    }

    /// The dtype of `object`, if it is an `array`.
    pub fn dtype_of(object: &Object) -> Option<DType> {
        object.cast_exact::<Self>().ok().map(|object| object.get().lock().dtype())
    }

    /// One object for each array.
    pub fn all(arrays: impl IntoIterator<Item = Array>) -> Vec<ArrayObject> {
        arrays.into_iter().map(ArrayObject::from).collect()
    }

    fn value(&self) -> Array {
        self.lock().clone()
    }

    fn rebind(&self, value: Array) {
        // Dropped after the lock, as freeing imported memory may run Python code.
        let _old = std::mem::replace(&mut *self.lock(), value);
    }

    fn lock(&self) -> MutexGuard<'_, Array> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A copy of another library's array, if `object` is one, in the dtype that `choose` gives for that array's own.
pub fn import(object: &Object, choose: impl Fn(DType) -> DType) -> Result<Option<Array>> {
    if let Some(array) = buffer::import(object, &choose)? {
        return Ok(Some(array));
    }
    if is_list(object) || object.is_instance_of::<PyFloat>() || object.is_instance_of::<PyInt>() {
        return Ok(None); // far more common than what follows, which is slow to rule out
    }
    let Some(convert) = object.getattr_opt(intern!(object.py(), "__mlx_array__"))? else {
        return dlpack::import(object, choose);
    };
    let Strict(array) = convert.call0()?.extract()?;
    Ok(Some(array.astype(choose(array.dtype()))?))
}

/// The module's functions that are also methods, with `self` as their first argument.
const METHODS: &str = "abs all any argmax argmin astype conj cos cummax cummin cumprod cumsum diag diagonal \
    exp flatten log log10 log1p log2 logcumsumexp logsumexp max mean min moveaxis prod reciprocal round rsqrt \
    sin split sqrt square squeeze std sum swapaxes var view";

/// Makes a native function bind to an instance, as one written in Python does.
#[pyclass(frozen, module = "wootz.core")]
struct Method {
    function: Py<PyAny>,
    bind: Py<PyType>,
}

#[pymethods]
impl Method {
    fn __get__<'py>(&self, instance: &Object<'py>, _class: &Object<'py>) -> PyResult<Object<'py>> {
        let function = self.function.bind(instance.py());
        if instance.is_none() {
            Ok(function.clone())
        } else {
            self.bind.bind(instance.py()).call1((function, instance))
        }
    }
}

/// Adds the class to `core`, which has the ops already.
pub fn register(core: &Bound<PyModule>) -> PyResult<()> {
    core.add_class::<ArrayObject>()?;
    core.add_class::<at::ArrayAt>()?;
    core.add_class::<class::ArrayIterator>()?;
    crate::add_functions!(core, asarray, from_dlpack, _print_precision, _set_print_precision);
    let class = core.py().get_type::<ArrayObject>();
    let bind = core.py().import("types")?.getattr("MethodType")?.cast_into::<PyType>()?;
    METHODS.split(' ').try_for_each(|name| {
        class.setattr(name, Method { function: core.getattr(name)?.unbind(), bind: bind.clone().unbind() })
    })
}
