//! The native half of `wootz.core`: arguments in, errors out.
//!
//! The ops are here, since their overhead counts. Trees, file names and facts about dtypes are handled in
//! `python/wootz/core`, where this module's type stubs are too.

mod arguments;
mod array;
mod device;
mod dtype;
mod error;
mod files;
mod memory;
mod ops;
mod transforms;

use pyo3::prelude::*;

/// The native half of `wootz.core`.
#[pymodule]
fn _native(core: &Bound<PyModule>) -> PyResult<()> {
    dtype::register(core)?;
    device::register(core)?;
    files::register(core)?;
    memory::register(core)?;
    ops::register(core)?;
    transforms::register(core)?;
    array::register(core)?;
    core.delattr("__all__") // PyO3 lists the private names too
}

/// Adds `#[pyfunction]`s to a module.
macro_rules! add_functions {
    ($module:expr, $($function:ident),*) => {
        $($module.add_function(wrap_pyfunction!($function, $module)?)?;)*
    };
}
use add_functions;
