//! Evaluation, and the transforms over flat lists of arrays. `_transforms.py` takes trees to and from those.

use std::cell::Cell;
use std::collections::HashSet;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use wootz::{Array, Error};

use crate::arguments::{Arrays, Object, is_list};
use crate::array::ArrayObject;
use crate::error::{Exception, Result};

/// The arrays in nested lists, tuples and dicts, which may be of any depth and may hold themselves.
fn arrays_in(trees: &Bound<PyTuple>) -> PyResult<Vec<Array>> {
    let (mut arrays, mut seen) = (Vec::new(), HashSet::new());
    let mut pending: Vec<_> = trees.iter().rev().collect();
    while let Some(tree) = pending.pop() {
        let first_child = pending.len();
        if let Some(array) = ArrayObject::value_of(&tree) {
            arrays.push(array);
        } else if (is_list(&tree) || tree.is_instance_of::<PyDict>()) && seen.insert(tree.as_ptr()) {
            let children = tree.cast::<PyDict>().map_or(tree.clone(), |dict| dict.values().into_any());
            children.try_iter()?.try_for_each(|child| child.map(|child| pending.push(child)))?;
            pending[first_child..].reverse();
        }
    }
    Ok(arrays)
}

/// Computes the arrays in nested lists, tuples and dicts, and waits for them. Other leaves are ignored.
#[pyfunction]
#[pyo3(signature = (*args))]
fn eval(args: &Bound<PyTuple>) -> Result<()> {
    let arrays = arrays_in(args)?;
    Ok(args.py().detach(|| wootz::eval(&arrays))?)
}

/// Says which kernels `eval` would run for the same arguments, and runs none: what is fused into each, its
/// device, its plan, and its operations and bytes.
#[pyfunction]
#[pyo3(signature = (*args))]
fn explain(args: &Bound<PyTuple>) -> Result<String> {
    let arrays = arrays_in(args)?;
    Ok(args.py().detach(|| wootz::explain(&arrays))?.to_string())
}

type Flat = Vec<Array>;
type Pair = (Vec<ArrayObject>, Vec<ArrayObject>);

/// Runs `transform` on a Python function from a list of arrays to a list of arrays.
///
/// The library's errors cannot carry an exception, so one that the function raises waits here meanwhile.
fn transformed<T>(
    function: &Object,
    transform: impl FnOnce(&dyn Fn(&Flat) -> wootz::Result<Flat>) -> wootz::Result<T>,
) -> Result<T> {
    let raised = Cell::new(None::<Exception>);
    let call =
        |inputs: &Flat| Ok(function.call1((ArrayObject::all(inputs.clone()),))?.extract::<Arrays>()?.0);
    let result = transform(&|inputs| {
        call(inputs).map_err(|exception| {
            raised.set(Some(exception));
            Error::Interrupted
        })
    });
    result.map_err(|error| raised.take().unwrap_or_else(|| error.into()))
}

fn pair((first, second): (Flat, Flat)) -> Pair {
    (ArrayObject::all(first), ArrayObject::all(second))
}

/// The gradients of the first output of `fun`.
#[pyfunction]
fn _grad(fun: &Object, primals: Arrays) -> Result<Vec<ArrayObject>> {
    transformed(fun, |fun| wootz::value_and_grad(fun)(&primals.0)).map(|both| ArrayObject::all(both.1))
}

/// The outputs of `fun`, and the product of `cotangents` with its Jacobian.
#[pyfunction]
fn _vjp(fun: &Object, primals: Arrays, cotangents: Arrays) -> Result<Pair> {
    transformed(fun, |fun| wootz::vjp(fun, &primals.0, &cotangents.0)).map(pair)
}

/// The outputs of `fun`, and the product of its Jacobian with `tangents`.
#[pyfunction]
fn _jvp(fun: &Object, primals: Arrays, tangents: Arrays) -> Result<Pair> {
    transformed(fun, |fun| wootz::jvp(fun, &primals.0, &tangents.0)).map(pair)
}

/// The outputs of `fun` for every entry along the first axis of `arguments`.
#[pyfunction]
fn _vmap(fun: &Object, arguments: Arrays) -> Result<Vec<ArrayObject>> {
    transformed(fun, |fun| wootz::vmap(fun)(&arguments.0)).map(ArrayObject::all)
}

pub fn register(core: &Bound<PyModule>) -> PyResult<()> {
    crate::add_functions!(core, eval, explain, _grad, _vjp, _jvp, _vmap);
    Ok(())
}
