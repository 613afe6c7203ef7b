//! Evaluation, and the transforms over flat lists of arrays. `_transforms.py` takes trees to and from those.

use std::collections::BTreeSet;

use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use wootz::Array;

use crate::arguments::{Arrays, Object, Strict, is_list};
use crate::array::ArrayObject;
use crate::error::{Result, callback};

/// The arrays in nested lists, tuples and dicts, which may be of any depth and may hold themselves.
fn arrays_in(trees: &Bound<PyTuple>) -> PyResult<Vec<Array>> {
    let (mut arrays, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), Vec::new());
    let mut roots = trees.iter();
    while let Some(tree) = pending.pop().or_else(|| roots.next()) {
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
    // One array needs no list, whose cost a small op would notice.
    if args.len() == 1
        && let Some(array) = ArrayObject::value_of(&*args.get_borrowed_item(0)?)
    {
        return Ok(args.py().detach(|| array.eval())?);
    }
    let arrays = arrays_in(args)?;
    Ok(args.py().detach(|| wootz::eval(&arrays))?)
}

/// As `eval`, but it does not wait for a GPU. Work on the CPU is done on return.
#[pyfunction]
#[pyo3(signature = (*args))]
fn async_eval(args: &Bound<PyTuple>) -> Result<()> {
    let arrays = arrays_in(args)?;
    Ok(args.py().detach(|| wootz::async_eval(&arrays))?)
}

/// The bytes of the memory behind the evaluated arrays in some trees. Memory that is shared counts once.
#[pyfunction]
#[pyo3(signature = (*args))]
fn get_array_buffer_size(args: &Bound<PyTuple>) -> Result<usize> {
    Ok(wootz::buffer_bytes(&arrays_in(args)?)?)
}

/// The values of `inputs`, which are computed only once `dependencies` have been. Each is an array or a list.
#[pyfunction]
fn depends<'py>(inputs: &Object<'py>, dependencies: &Object<'py>) -> Result<Object<'py>> {
    let each = |object: &Object| -> Result<Flat> {
        Ok(if is_list(object) { object.extract::<Arrays>()?.0 } else { vec![object.extract::<Strict>()?.0] })
    };
    let dependencies = each(dependencies)?;
    let outputs: wootz::Result<Flat> =
        each(inputs)?.iter().map(|input| input.depends_on(&dependencies)).collect();
    let outputs = ArrayObject::all(outputs?).into_pyobject(inputs.py())?;
    Ok(if is_list(inputs) { outputs } else { outputs.get_item(0)? })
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

/// Calls a Python function that returns a list of arrays.
fn call<A: for<'py> PyCallArgs<'py>>(function: &Py<PyAny>, arguments: A) -> wootz::Result<Flat> {
    callback(|py| Ok(function.bind(py).call1(arguments)?.extract::<Arrays>()?.0))
}

fn list(arrays: &[Array]) -> Vec<ArrayObject> {
    ArrayObject::all(arrays.iter().cloned())
}

fn flat(function: Py<PyAny>) -> impl Fn(&Flat) -> wootz::Result<Flat> {
    move |arrays| call(&function, (list(arrays),))
}

fn pair((first, second): (Flat, Flat)) -> Pair {
    (ArrayObject::all(first), ArrayObject::all(second))
}

/// The gradients of the first output of `fun`.
#[pyfunction]
fn _grad(fun: Py<PyAny>, primals: Arrays) -> Result<Vec<ArrayObject>> {
    Ok(ArrayObject::all(wootz::value_and_grad(flat(fun))(&primals.0)?.1))
}

/// The outputs of `fun`, and the product of `cotangents` with its Jacobian.
#[pyfunction]
fn _vjp(fun: Py<PyAny>, primals: Arrays, cotangents: Arrays) -> Result<Pair> {
    Ok(pair(wootz::vjp(flat(fun), &primals.0, &cotangents.0)?))
}

/// The outputs of `fun`, and the product of its Jacobian with `tangents`.
#[pyfunction]
fn _jvp(fun: Py<PyAny>, primals: Arrays, tangents: Arrays) -> Result<Pair> {
    Ok(pair(wootz::jvp(flat(fun), &primals.0, &tangents.0)?))
}

/// The outputs of `fun` for every entry along the first axis of `arguments`.
#[pyfunction]
fn _vmap(fun: Py<PyAny>, arguments: Arrays) -> Result<Vec<ArrayObject>> {
    Ok(ArrayObject::all(wootz::vmap(flat(fun))(&arguments.0)?))
}

/// The outputs of `fun`, under whichever rules are not None.
#[pyfunction]
fn _custom(
    arguments: Arrays,
    fun: Py<PyAny>,
    vjp: Option<Py<PyAny>>,
    jvp: Option<Py<PyAny>>,
    vmap: Option<Py<PyAny>>,
) -> Result<Vec<ArrayObject>> {
    let mut function = wootz::custom_function(flat(fun));
    if let Some(rule) = vjp {
        function = function.vjp(move |x, cotangents, y| call(&rule, (list(x), list(cotangents), list(y))));
    }
    if let Some(rule) = jvp {
        function = function.jvp(move |x, tangents| {
            let tangents: Vec<_> =
                tangents.iter().map(|tangent| tangent.clone().map(ArrayObject::from)).collect();
            call(&rule, (list(x), tangents))
        });
    }
    if let Some(rule) = vmap {
        function = function.vmap(flat(rule));
    }
    Ok(ArrayObject::all(function.call(&arguments.0)?))
}

/// What a trace for some arguments depends on.
#[pyclass(frozen, eq, hash, name = "_Signature", module = "wootz.core")]
#[derive(PartialEq, Hash)]
struct Signature(wootz::Signature);

#[pymethods]
impl Signature {
    #[new]
    fn new(arguments: Arrays) -> Self {
        Signature(wootz::Signature::of(&arguments.0))
    }
}

/// One trace of a function.
#[pyclass(frozen, name = "_Compiled", module = "wootz.core")]
struct Compiled(wootz::Compiled);

#[pymethods]
impl Compiled {
    #[new]
    fn new(fun: Py<PyAny>, arguments: Arrays) -> Result<Self> {
        Ok(Compiled(wootz::Compiled::trace(|stand_ins| flat(fun)(&stand_ins), &arguments.0)?))
    }

    fn is_reusable(&self) -> bool {
        self.0.is_reusable()
    }

    fn __call__(&self, arguments: Arrays) -> Result<Vec<ArrayObject>> {
        Ok(ArrayObject::all(self.0.call(&arguments.0)?))
    }
}

#[pyfunction]
fn _set_compile_enabled(enabled: bool) {
    wootz::set_compile_enabled(enabled);
}

#[pyfunction]
fn _compile_enabled() -> bool {
    wootz::compile_enabled()
}

pub fn register(core: &Bound<PyModule>) -> PyResult<()> {
    wootz::set_interrupt_handler(|| callback(|py| Ok(py.check_signals()?)));
    core.add_class::<Signature>()?;
    core.add_class::<Compiled>()?;
    crate::add_functions!(core, eval, async_eval, explain, depends, get_array_buffer_size);
    crate::add_functions!(core, _grad, _vjp, _jvp, _vmap, _custom, _set_compile_enabled, _compile_enabled);
    Ok(())
}
