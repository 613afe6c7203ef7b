//! `wootz.core.distributed`. An op without a `group` takes that of all processes.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use wootz::distributed;

use super::ops;
use crate::arguments::{Arrays, Ints, Loose, Object, length};
use crate::dtype::Dtype;
use crate::error::{Result, value_error};

/// Processes that exchange arrays. `init` gives the group of them all.
#[pyclass(frozen, from_py_object, module = "wootz.core.distributed")]
#[derive(Clone)]
struct Group(distributed::Group);

#[pymethods]
impl Group {
    /// This process's number in the group, from 0.
    fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The number of members.
    fn size(&self) -> usize {
        self.0.size()
    }

    /// The group of the members that give the same `color`, ranked by `key`, or as here if that is negative.
    /// It waits until every member has called it.
    #[pyo3(signature = (color, key = -1), text_signature = "($self, color, key=-1)")]
    fn split(&self, py: Python, color: i32, key: i32) -> Result<Group> {
        Ok(Group(py.detach(|| self.0.split(color, (key >= 0).then_some(key)))?))
    }

    /// A copy of a module is in the same group.
    fn __deepcopy__(&self, _memo: &Object) -> Group {
        self.clone()
    }

    fn __repr__(&self) -> String {
        format!("Group(rank={}, size={})", self.rank(), self.size())
    }
}

/// The group of all processes that `mpirun` started. Without a launcher it has one member, or with `strict` is an
/// error. Each of the backends "any", "mpi" and "nccl" means NCCL for CUDA's arrays and MPI for all others.
#[pyfunction]
#[pyo3(signature = (strict = false, backend = "any", *, all_gather_factory = None))]
fn init(py: Python, strict: bool, backend: &str, all_gather_factory: Option<Object>) -> Result<Group> {
    if !["any", "mpi", "nccl"].contains(&backend) {
        return Err(value_error(format!("[init] the backends are 'any', 'mpi' and 'nccl', not '{backend}'")));
    } else if all_gather_factory.is_some() {
        return Err(value_error("[init] all_gather_factory is for the backend 'jaccl', which wootz lacks"));
    }
    let world = py.detach(distributed::init)?;
    if strict && !world.is_launched() {
        return Err(PyRuntimeError::new_err("[init] this process was not started by mpirun").into());
    }
    Ok(Group(world))
}

/// Whether the libraries of a backend can be opened. "nccl" needs MPI too.
#[pyfunction]
#[pyo3(signature = (backend = "any"))]
fn is_available(backend: &str) -> bool {
    match backend {
        "any" | "mpi" => distributed::is_available(),
        "nccl" => distributed::is_available() && distributed::has_nccl(),
        _ => false,
    }
}

fn or_world(group: Option<Group>) -> Result<distributed::Group> {
    Ok(group.map_or_else(distributed::init, |group| Ok(group.0))?)
}

fn rank(given: isize) -> Result<usize> {
    usize::try_from(given).map_err(|_| value_error(format!("a rank cannot be negative, but is {given}")))
}

ops! {
    fn register_table;

    /// The sum of every member's `x`, in its dtype. Half types add in float32.
    all_sum(x: Loose, *, group: Option<Group> = None, ..) => or_world(group)?.all_sum(&x);
    /// The greatest of the members' `x` at each place, or NaN if one is.
    all_max(x: Loose, *, group: Option<Group> = None, ..) => or_world(group)?.all_max(&x);
    /// The least of the members' `x` at each place, or NaN if one is.
    all_min(x: Loose, *, group: Option<Group> = None, ..) => or_world(group)?.all_min(&x);
    /// Every member's `x`, one after another along the first axis.
    all_gather(x: Loose, *, group: Option<Group> = None, ..) => or_world(group)?.all_gather(&x);
    /// This member's part of `all_sum(x)`, which is cut into equal parts along its first axis.
    sum_scatter(x: Loose, *, group: Option<Group> = None, ..) => or_world(group)?.sum_scatter(&x);
    /// `x` itself, which goes to the member of rank `dst` when the result is evaluated.
    send(x: Loose, dst: isize, *, group: Option<Group> = None, ..) => or_world(group)?.send(&x, rank(dst)?);
    /// The next array that the member of rank `src` sends, as a constant.
    recv(shape: Ints, dtype: Dtype, src: isize, *, group: Option<Group> = None, ..) =>
        or_world(group)?.recv(&shape.shape()?, dtype.0, rank(src)?);
    /// As `recv`, with the shape and dtype of `x`. Evaluating the gradient by `x` sends the result's back to `src`.
    recv_like(x: Loose, src: isize, *, group: Option<Group> = None, ..) =>
        or_world(group)?.recv_like(&x, rank(src)?);

    /// See `nn.layers.distributed.sum_gradients`.
    _sum_gradients(x: Loose, group: Option<Group>, ..) => or_world(group)?.sum_gradients(&x);
    /// See `nn.average_gradients`.
    _average(arrays: Arrays, group: Option<Group>, bytes: isize, ..) =>
        or_world(group)?.average_in_buckets(&arrays.0, length(bytes.max(0))?);
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Group>()?;
    crate::add_functions!(module, init, is_available);
    register_table(module)
}
