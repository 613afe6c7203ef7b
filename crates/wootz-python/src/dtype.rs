//! The dtype objects.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use wootz::DType;

use crate::error::{Exception, Result, expected, type_error};

/// The type of an array's elements.
// There is one object for each dtype, so identity serves as equality.
#[pyclass(frozen, name = "Dtype", module = "wootz.core")]
pub struct DtypeObject(DType);

#[pymethods]
impl DtypeObject {
    /// Bytes per element.
    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    fn __repr__(&self) -> String {
        format!("wootz.core.{}", self.0)
    }

    /// Pickles and copies as its name in the module.
    fn __reduce__(&self) -> &'static str {
        name_in_module(self.0)
    }
}

fn name_in_module(dtype: DType) -> &'static str {
    if dtype == DType::Bool { "bool_" } else { dtype.name() }
}

/// A dtype as an argument or a result.
#[derive(Clone, Copy)]
pub struct Dtype(pub DType);

impl FromPyObject<'_, '_> for Dtype {
    type Error = Exception;

    fn extract(object: Borrowed<PyAny>) -> Result<Self> {
        let dtype = object.cast::<DtypeObject>().map_err(|_| type_error(expected("a dtype", &object)))?;
        Ok(Dtype(dtype.get().0))
    }
}

impl<'py> IntoPyObject<'py> for Dtype {
    type Target = DtypeObject;
    type Output = Bound<'py, DtypeObject>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        static OBJECTS: [PyOnceLock<Py<DtypeObject>>; DType::ALL.len()] = [const { PyOnceLock::new() }; _];
        Ok(OBJECTS[self.0 as usize]
            .get_or_try_init(py, || Py::new(py, DtypeObject(self.0)))?
            .bind(py)
            .clone())
    }
}

/// The dtype that was asked for, else `default`.
pub fn or(dtype: Option<Dtype>, default: DType) -> DType {
    dtype.map_or(default, |dtype| dtype.0)
}

/// The dtype of an operation on arrays of these two dtypes.
#[pyfunction]
fn _promote(a: Dtype, b: Dtype) -> Dtype {
    Dtype(a.0.promote(b.0))
}

pub fn register(core: &Bound<PyModule>) -> PyResult<()> {
    core.add_class::<DtypeObject>()?;
    crate::add_functions!(core, _promote);
    DType::ALL.into_iter().try_for_each(|dtype| core.add(name_in_module(dtype), Dtype(dtype)))
}
