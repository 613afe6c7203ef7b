//! The ops, under MLX's names and signatures. Each file is a table.

mod conv;
mod creation;
mod distributed;
mod elementwise;
mod fast;
mod indexing;
mod layers;
mod linalg;
mod products;
mod quantized;
mod random;
mod reductions;
mod shapes;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use wootz::Array;

use crate::arguments::Object;
use crate::array::ArrayObject;

/// Defines Python functions, and a function that adds them to a module.
///
/// A signature is Python's, with Rust's types. Its closing `..` stands for `stream=None`, and the body runs on
/// that device. The body gives a `Result` of something [`Returned`]. A default is one token or `Some(..)`.
/// PyO3 can show only a literal in `help`, so an op with any other spells out its `text_signature`.
macro_rules! ops {
    ($visibility:vis fn $register:ident; $(
        $(#[$attribute:meta])*
        $name:ident($($argument:ident: $Type:ty $(= $default:tt $(($inner:expr))?)?, $(/ $slash:tt)? $(* $star:tt)?)* ..)
            => $body:expr;
    )*) => {
        $(
            #[pyfunction]
            $(#[$attribute])*
            #[pyo3(signature = ($($argument $(= $default $(($inner))?)?, $(/ $slash)? $(* $star)?)* stream = None))]
            #[allow(clippy::too_many_arguments, reason = "the signatures are MLX's")]
            fn $name<'py>(
                py: Python<'py>,
                $($argument: $Type,)*
                stream: Option<$crate::device::Target>,
            ) -> $crate::error::Result<Bound<'py, PyAny>> {
                let _scope = stream.map($crate::device::Target::scope);
                Ok($crate::ops::Returned::into_python($body?, py)?)
            }
        )*

        $visibility fn $register(module: &Bound<PyModule>) -> PyResult<()> {
            $crate::add_functions!(module, $($name),*);
            Ok(())
        }
    };
}
use ops;

/// The last axis, as one token.
const LAST: isize = -1;

/// What an op can give.
trait Returned {
    fn into_python(self, py: Python) -> PyResult<Object>;
}

impl Returned for Array {
    fn into_python(self, py: Python) -> PyResult<Object> {
        ArrayObject::from(self).into_bound_py_any(py)
    }
}

impl Returned for Vec<Array> {
    fn into_python(self, py: Python) -> PyResult<Object> {
        ArrayObject::all(self).into_bound_py_any(py)
    }
}

/// Arrays that Python gets as a tuple rather than a list.
struct Tuple(Vec<Array>);

impl Returned for Tuple {
    fn into_python(self, py: Python) -> PyResult<Object> {
        PyTuple::new(py, ArrayObject::all(self.0)).map(Bound::into_any)
    }
}

/// One array by itself, or any other number of them in a collection.
struct OneOr<Several>(Vec<Array>, fn(Vec<Array>) -> Several);

impl<Several: Returned> Returned for OneOr<Several> {
    fn into_python(self, py: Python) -> PyResult<Object> {
        match <[Array; 1]>::try_from(self.0) {
            Ok([one]) => one.into_python(py),
            Err(several) => self.1(several).into_python(py),
        }
    }
}

/// `array` and its `axis`, or with none named, all the elements in a line and that line's axis.
fn along(array: &Array, axis: Option<isize>) -> wootz::Result<(Array, isize)> {
    Ok(match axis {
        Some(axis) => (array.clone(), axis),
        None => (array.reshape(&[wootz::AUTO])?, 0),
    })
}

pub fn register(core: &Bound<PyModule>) -> PyResult<()> {
    conv::register(core)?;
    creation::register(core)?;
    elementwise::register(core)?;
    indexing::register(core)?;
    layers::register(core)?;
    products::register(core)?;
    quantized::register(core)?;
    reductions::register(core)?;
    shapes::register(core)?;
    add_submodule(core, "distributed", "Computing on several processes.", distributed::register)?;
    add_submodule(core, "linalg", "Linear algebra.", linalg::register)?;
    add_submodule(core, "random", "Random numbers, with MLX's keys.", random::register)?;
    add_submodule(core, "fast", "The parts of a transformer, in few passes over memory.", fast::register)
}

/// Adds `wootz.core.NAME`, where `import` finds it.
fn add_submodule(
    core: &Bound<PyModule>,
    name: &str,
    doc: &str,
    fill: fn(&Bound<PyModule>) -> PyResult<()>,
) -> PyResult<()> {
    let module = PyModule::new(core.py(), &format!("wootz.core.{name}"))?;
    fill(&module)?;
    module.delattr("__all__")?;
    module.setattr("__doc__", doc)?;
    core.py().import("sys")?.getattr("modules")?.set_item(module.name()?, &module)?;
    core.add(name, module)
}
