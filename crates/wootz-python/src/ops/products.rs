//! Matrix products.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use wootz::{Array, BlockMasks, MatrixIndices};

use super::{LAST, ops};
use crate::arguments::{Arrays, Ints, Object, Strict, is_list, length};
use crate::array::ArrayObject;
use crate::device::Target;
use crate::dtype::{Dtype, or};
use crate::error::{Result, type_error, value_error};

ops! {
    fn register_table;

    /// `[..., m, k] × [..., k, n]`, with batch axes broadcast. A vector on the left is a row and one on the
    /// right a column. Operands are read where they lie, and half types sum in float32.
    matmul(a: Strict, b: Strict, /, *, ..) => a.matmul(&b);
    /// `alpha * (a @ b) + beta * c`, added before the product is rounded. With `beta=0`, `c` is never read.
    addmm(c: Strict, a: Strict, b: Strict, /, alpha: f64 = 1.0, beta: f64 = 1.0, *, ..) =>
        wootz::addmm(&c, &a, &b, alpha, beta);
    /// The product of every element of `a` with every element of `b`, as a matrix.
    outer(a: Strict, b: Strict, /, *, ..) => a.outer(&b);
    /// The products summed along the last axis of each. An operand with no axes just multiplies.
    inner(a: Strict, b: Strict, /, *, ..) => a.inner(&b);
    /// The dot products of the vectors along `axis`, with `a` conjugated. The other axes broadcast.
    #[pyo3(text_signature = "(a, b, /, axis=-1, *, stream=None)")]
    vecdot(a: Strict, b: Strict, /, axis: isize = LAST, *, ..) => a.vecdot(&b, axis);
    /// The products summed along the last `axes` of `a` and the first of `b`, by default 2; or along those that
    /// two lists name.
    tensordot(a: Strict, b: Strict, /, axes: Option<Object> = None, *, ..) => {
        let [left, right] = summed_axes(axes, a.ndim().min(b.ndim()))?;
        a.tensordot(&b, &left[..], &right[..])
    };
    /// The Kronecker product: a block for each element of `a`, which is `b` times that element.
    kron(a: Strict, b: Strict, *, ..) => a.kron(&b);
    /// The sum of one diagonal of the matrices that two axes span, after a cast to `dtype`.
    trace(a: Strict, /, offset: isize = 0, axis1: isize = 0, axis2: isize = 1, dtype: Option<Dtype> = None, *, ..) =>
        a.astype(or(dtype, a.dtype()))?.trace(offset, axis1, axis2);
    /// Each vector along the last axis times a Hadamard matrix and `scale`, which by default keeps its norm.
    /// The length is 1, 12, 20 or 28 times a power of two. What is not a real float is cast to float32.
    hadamard_transform(a: Strict, scale: Option<f64> = None, *, ..) => a.hadamard_transform(scale);

    /// `((a * mask_lhs) @ (b * mask_rhs)) * mask_out`, where an entry of a mask covers a square block of 32 or 64.
    /// A block whose entry is false or zero is neither read nor multiplied, so no NaN spreads through it.
    block_masked_mm(
        a: Strict, b: Strict, /, block_size: isize = 64,
        mask_out: Option<Strict> = None, mask_lhs: Option<Strict> = None, mask_rhs: Option<Strict> = None, *, ..
    ) => {
        let masks = BlockMasks { lhs: given(mask_lhs), rhs: given(mask_rhs), out: given(mask_out) };
        wootz::block_masked_mm(&a, &b, length(block_size)?, &masks)
    };
    /// `a[lhs_indices] @ b[rhs_indices]` without copying the weights. Indices count through all batch axes, from 0.
    /// `sorted_indices` says that the one array given never decreases; the result is right even if it does.
    gather_mm(
        a: Strict, b: Strict, /, lhs_indices: Option<Strict> = None, rhs_indices: Option<Strict> = None, *,
        sorted_indices: bool = false, ..
    ) => {
        let indices = MatrixIndices { lhs: given(lhs_indices), rhs: given(rhs_indices), sorted: sorted_indices };
        wootz::gather_mm(&a, &b, &indices)
    };
    /// `a[:, start:end] @ b[start:end]` for each pair along the last axis of `segments`.
    segmented_mm(a: Strict, b: Strict, /, segments: Strict, *, ..) => wootz::segmented_mm(&a, &b, &segments);
}

pub(super) fn given(array: Option<Strict>) -> Option<Array> {
    array.map(|array| array.0)
}

/// The axes of each operand of `tensordot`, where the lesser has `rank`.
fn summed_axes(axes: Option<Object>, rank: usize) -> Result<[Vec<isize>; 2]> {
    if let Some(lists) = axes.as_ref().filter(|axes| is_list(axes)) {
        let list = |axes: PyResult<Object>| match axes?.extract()? {
            Ints::Many(axes) => Ok(axes),
            Ints::One(axis) => Err(type_error(format!("[tensordot] needs lists of axes, not {axis}"))),
        };
        return (lists.try_iter()?.map(list).collect::<Result<Vec<_>>>()?.try_into())
            .map_err(|_| value_error("[tensordot] needs one list of axes for each operand"));
    }
    let count: isize = axes.map_or(Ok(2), |count| count.extract())?;
    if !(0..=rank as isize).contains(&count) {
        return Err(value_error(format!("[tensordot] can sum along 0 to {rank} axes, not {count}")));
    }
    Ok([(-count..0).collect(), (0..count).collect()])
}

/// The sum of products that `subscripts` describes, such as "ij,jk->ik", as in NumPy. Up to 128 operands are
/// multiplied two at a time, in the order of `einsum_path`.
#[pyfunction]
#[pyo3(signature = (subscripts, *operands, stream = None))]
fn einsum(subscripts: &str, operands: Arrays, stream: Option<Target>) -> Result<ArrayObject> {
    let _scope = stream.map(Target::scope);
    Ok(wootz::einsum(subscripts, &operands.0)?.into())
}

/// The order in which `einsum` would multiply, and a text on its cost. Each step takes operands out of the list,
/// by their places, and appends their product.
#[pyfunction]
#[pyo3(signature = (subscripts, *operands))]
fn einsum_path<'py>(
    py: Python<'py>,
    subscripts: &str,
    operands: Arrays,
) -> Result<(Vec<Bound<'py, PyTuple>>, String)> {
    let wootz::EinsumPath { steps, naive, optimized } = wootz::einsum_path(subscripts, &operands.0)?;
    let steps = match steps.is_empty() {
        true => vec![PyTuple::new(py, [0])?],
        false => steps.into_iter().map(|pair| PyTuple::new(py, pair)).collect::<PyResult<_>>()?,
    };
    let facts = [
        ("Complete contraction", subscripts.to_owned()),
        ("Naive scaling", naive.scaling.to_string()),
        ("Optimized scaling", optimized.scaling.to_string()),
        ("Naive FLOP count", naive.flops.to_string()),
        ("Optimized FLOP count", optimized.flops.to_string()),
    ];
    Ok((steps, facts.map(|(name, value)| format!("{name:>22}:  {value}\n")).concat()))
}

pub fn register(core: &Bound<PyModule>) -> PyResult<()> {
    crate::add_functions!(core, einsum, einsum_path);
    register_table(core)
}
