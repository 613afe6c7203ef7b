//! Ops that rearrange, cut and join elements.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use wootz::{Array, Error, Shape};

use super::{LAST, OneOr, Returned, Tuple, along, ops};
use crate::arguments::{Arrays, Ints, Loose, Object, Parts, Strict, axes, is_list, length, operand};
use crate::device::Target;
use crate::error::{Result, type_error, value_error};

ops! {
    fn register_table;

    /// The elements, in row-major order, under another shape. One length may be -1, and follows from the rest.
    reshape(a: Strict, /, shape: Ints, *, ..) => a.reshape(&shape.new_shape()?);
    /// Merges the axes from `start_axis` to `end_axis`, both included, into one.
    #[pyo3(text_signature = "(a, /, start_axis=0, end_axis=-1, *, stream=None)")]
    flatten(a: Strict, /, start_axis: isize = 0, end_axis: isize = LAST, *, ..) => flattened(&a, start_axis, end_axis);
    /// Splits one axis into several, one of whose lengths may be -1.
    unflatten(a: Strict, /, axis: isize, shape: Ints, *, ..) => a.unflatten(axis, &shape.new_shape()?);
    /// Inserts axes of length 1, which are numbered as in the result.
    expand_dims(a: Strict, /, axis: Ints, *, ..) => a.expand_dims(&axis[..]);
    /// Removes axes of length 1; by default, all that there are.
    squeeze(a: Strict, /, axis: Option<Ints> = None, *, ..) => a.squeeze(axes(axis));
    /// The array repeated to fill `shape`, without a copy.
    broadcast_to(a: Loose, /, shape: Ints, *, ..) => a.broadcast_to(&shape.shape()?);
    /// The same values in row-major order in memory. It copies them only if they are not.
    contiguous(a: Loose, /, allow_col_major: bool = false, *, ..) => {
        let _ = allow_col_major; // it allows another order, and does not ask for it
        a.contiguous()
    };

    /// A view of `shape` on the elements in row-major order, from `offset` on in steps of `strides`. By default the
    /// shape is that of `a`, and the strides are row-major. A view that leaves `a` raises `IndexError`.
    as_strided(a: Strict, /, shape: Option<Ints> = None, strides: Option<Ints> = None, offset: isize = 0, *, ..) => {
        let shape = shape.map_or(Ok(a.shape().into()), |shape| shape.shape())?;
        let step = |axis: usize| shape[axis + 1..].iter().fold(1isize, |step, &n| step.saturating_mul(n as isize));
        let strides = strides.unwrap_or_else(|| Ints::Many((0..shape.len().min(Shape::MAX_RANK)).map(step).collect()));
        let offset = offset.try_into().map_err(|_| type_error("[as_strided] the offset cannot be negative"))?;
        a.as_strided(&shape, &strides, offset)
    };

    /// The axes in the order of `axes`; by default, reversed.
    transpose(a: Strict, /, axes: Option<Ints> = None, *, ..) =>
        axes.map_or_else(|| a.t(), |axes| a.transpose(&axes[..]));
    /// The last two axes exchanged.
    matrix_transpose(a: Strict, /, *, ..) => a.mt();
    /// Two axes exchanged.
    swapaxes(a: Strict, /, axis1: isize, axis2: isize, *, ..) => a.swapaxes(axis1, axis2);
    /// One axis moved to another place.
    moveaxis(a: Strict, /, source: isize, destination: isize, *, ..) => a.moveaxis(source, destination);
    /// The elements in reverse order along `axis`; by default, along all.
    flip(a: Strict, /, axis: Option<Ints> = None, *, ..) => a.flip(axes(axis));
    /// The elements moved `shift` places along `axis`, or in the flattened array. Those that leave one end
    /// enter at the other.
    roll(a: Strict, /, shift: Ints, axis: Option<Ints> = None, *, ..) => rolled(&a, &shift, axis);

    /// The arrays one after another along `axis`; with `None`, flattened first.
    #[pyo3(text_signature = "(arrays, axis=0, *, stream=None)")]
    concatenate(arrays: Parts, axis: Option<isize> = Some(0), *, ..) => {
        let parts = arrays.0.iter().map(|array| Ok(along(array, axis)?.0));
        match &parts.collect::<Result<Vec<_>>>()?[..] {
            [lone] => Ok(lone.clone()), // whatever the axis, as in MLX
            parts => wootz::concatenate(parts, axis.unwrap_or(0)),
        }
    };
    /// The arrays, which have one shape, along a new axis.
    #[pyo3(text_signature = "(arrays, axis=0, *, stream=None)")]
    stack(arrays: Parts, axis: Option<isize> = Some(0), *, ..) => wootz::stack(&arrays.0, axis.unwrap_or(0));
    /// The entries along `axis`, each without that axis.
    unstack(x: Strict, /, *, axis: isize = 0, ..) => x.unstack(axis).map(Tuple);
    /// Pieces along `axis`: that many equal ones for an integer, or those between the indices of a sequence.
    split(a: Strict, /, indices_or_sections: Ints, axis: isize = 0, *, ..) => match indices_or_sections {
        Ints::One(parts) => a.split(length(parts)?, axis),
        Ints::Many(indices) => a.split_at(&indices, axis),
    };
    /// Each entry along `axis`, or each element of the flattened array, `repeats` times in a row.
    repeat(array: Strict, repeats: isize, axis: Option<isize> = None, *, ..) => {
        let (array, axis) = along(&array, axis)?;
        array.repeat(length(repeats)?, axis)
    };
    /// The whole array several times along each of the last axes.
    tile(a: Strict, reps: Ints, /, *, ..) => a.tile(&reps.shape()?);
    /// The array with `constant_values` around it. `pad_width` is one width, a pair of widths before and
    /// after, or a list with a pair for each axis. The modes "edge", "reflect" and "symmetric" repeat the
    /// array's own elements instead, as in NumPy.
    pad(a: Loose, pad_width: &Object, mode: &str = "constant", constant_values: Option<Object> = None, *, ..) => {
        let widths = widths(pad_width, a.ndim())?;
        let value = constant_values.map_or(Ok(0.into()), |value| operand(&value, Some(a.dtype())))?;
        match mode {
            "constant" => a.pad(&widths, value),
            "edge" => a.pad_with(&widths, wootz::Border::Edge),
            "reflect" => a.pad_with(&widths, wootz::Border::Reflect),
            "symmetric" => a.pad_with(&widths, wootz::Border::Symmetric),
            _ => return Err(value_error(format!("[pad] the modes are constant, edge, reflect and symmetric, not {mode:?}"))),
        }
    };

    /// Each matrix with zeros above diagonal `k`, which is above the main one if positive.
    tril(x: Strict, k: isize = 0, *, ..) => x.tril(k);
    /// Each matrix with zeros below diagonal `k`, which is above the main one if positive.
    triu(x: Strict, k: isize = 0, *, ..) => x.triu(k);
    /// One diagonal of the matrices that two axes span, as the last axis of the result.
    diagonal(a: Strict, offset: isize = 0, axis1: isize = 0, axis2: isize = 1, ..) => a.diagonal(offset, axis1, axis2);
    /// Diagonal `k` of a matrix; or for a vector, the matrix that has it there and zeros elsewhere.
    diag(a: Strict, /, k: isize = 0, *, ..) => a.diag(k);
}

/// The arrays, each broadcast to their common shape.
#[pyfunction]
#[pyo3(signature = (*arrays, stream = None))]
fn broadcast_arrays<'py>(arrays: &Bound<'py, PyTuple>, stream: Option<Target>) -> Result<Object<'py>> {
    let _scope = stream.map(Target::scope);
    Ok(Tuple(wootz::broadcast_arrays(&arrays.extract::<Arrays>()?.0)?).into_python(arrays.py())?)
}

/// For each array, its elements along an axis of their own in a grid. Unless `sparse`, they are broadcast along the
/// other axes. With `indexing="ij"` the axes are in the arrays' order, and with "xy" the first two are exchanged.
#[pyfunction]
#[pyo3(signature = (*arrays, sparse = false, indexing = "xy", stream = None))]
fn meshgrid<'py>(
    py: Python<'py>,
    arrays: Arrays,
    sparse: bool,
    indexing: &str,
    stream: Option<Target>,
) -> Result<Object<'py>> {
    let _scope = stream.map(Target::scope);
    let grids = wootz::meshgrid(&arrays.0, sparse)?;
    let grids = match indexing {
        "xy" if grids.len() > 1 => {
            grids.iter().map(|grid| grid.swapaxes(0, 1)).collect::<wootz::Result<_>>()?
        }
        "xy" | "ij" => grids,
        _ => return Err(value_error(format!("[meshgrid] the indexing is xy or ij, not {indexing:?}"))),
    };
    Ok(Tuple(grids).into_python(py)?)
}

/// Functions that add axes to one array, or to each of several.
macro_rules! at_least {
    ($($name:ident $rank:literal $doc:literal,)*) => {$(
        #[doc = $doc]
        #[pyfunction]
        #[pyo3(signature = (*arys, stream = None))]
        fn $name(py: Python, arys: Arrays, stream: Option<Target>) -> Result<Object> {
            let _scope = stream.map(Target::scope);
            let raised = arys.0.iter().map(|array| array.at_least($rank)).collect::<wootz::Result<_>>()?;
            Ok(OneOr(raised, Vec::from).into_python(py)?)
        }
    )*};
}

at_least! {
    atleast_1d 1 "The array with at least one axis; or for several, a list of those.",
    atleast_2d 2 "The array with at least two axes, a vector as a row; or for several, a list of those.",
    atleast_3d 3 "As `atleast_2d`, and then a matrix gets a last axis of length 1.",
}

/// The shape that all of `shapes` broadcast to.
#[pyfunction]
#[pyo3(signature = (*shapes))]
fn broadcast_shapes<'py>(shapes: &Bound<'py, PyTuple>) -> Result<Bound<'py, PyTuple>> {
    if shapes.is_empty() {
        return Err(value_error("[broadcast_shapes] needs at least one shape"));
    }
    let lengths = shapes.iter().map(|shape| shape.extract::<Ints>()?.shape()).collect::<Result<Vec<_>>>()?;
    Ok(PyTuple::new(shapes.py(), &*wootz::broadcast_shapes(lengths.iter().map(|shape| &shape[..]))?)?)
}

/// As in MLX, a range of axes that reaches past either end is clamped.
fn flattened(array: &Array, first: isize, last: isize) -> wootz::Result<Array> {
    let rank = array.ndim() as isize;
    if rank > 0 && (first >= rank || last < -rank) {
        return Err(Error::invalid("flatten", format!("none of {rank} axes lies from {first} to {last}")));
    }
    array.flatten(first.max(-rank), last.min(rank - 1))
}

fn rolled(array: &Array, shifts: &Ints, axes: Option<Ints>) -> Result<Array> {
    let total = shifts.iter().try_fold(0isize, |total, &shift| total.checked_add(shift));
    let total = total.ok_or_else(|| value_error("[roll] the shifts add up to more than 64 bits hold"))?;
    let Some(axes) = axes else { return Ok(along(array, None)?.0.roll(total, 0)?.reshape(array.shape())?) };
    let steps: Vec<_> = match (shifts, &axes) {
        (Ints::One(_), _) | (_, Ints::One(_)) => axes.iter().map(|&axis| (total, axis)).collect(),
        _ if shifts.len() >= axes.len() => shifts.iter().copied().zip(axes.iter().copied()).collect(),
        _ => return Err(value_error(format!("[roll] got {} shifts for {} axes", shifts.len(), axes.len()))),
    };
    Ok(steps.into_iter().try_fold(array.clone(), |array, (shift, axis)| array.roll(shift, axis))?)
}

/// The widths before and after each of `rank` axes.
fn widths(pad_width: &Object, rank: usize) -> Result<Vec<(usize, usize)>> {
    let pair = |widths: &Object| match widths.extract::<Ints>()?.shape()?[..] {
        [both] => Ok((both, both)),
        [before, after] => Ok((before, after)),
        _ => Err(value_error("[pad] an axis takes one width, or one before and one after")),
    };
    let is_nested = is_list(pad_width) && pad_width.get_item(0).map_or(true, |first| is_list(&first));
    let pairs = match is_nested {
        true => pad_width.try_iter()?.map(|widths| pair(&widths?)).collect::<Result<_>>()?,
        false => vec![pair(pad_width)?],
    };
    Ok(if pairs.len() == 1 { pairs.repeat(rank) } else { pairs })
}

pub fn register(core: &Bound<PyModule>) -> PyResult<()> {
    crate::add_functions!(
        core,
        atleast_1d,
        atleast_2d,
        atleast_3d,
        broadcast_arrays,
        broadcast_shapes,
        meshgrid
    );
    register_table(core)
}
