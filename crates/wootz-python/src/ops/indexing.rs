//! Ops that pick, put and order elements.

use pyo3::prelude::*;

use super::{LAST, OneOr, Tuple, along, ops};
use crate::arguments::{Ints, Loose, Object, Strict, length, operand};
use crate::error::{Result, value_error};

ops! {
    pub fn register;

    /// The entries at `indices` along `axis`, or in the flattened array. One out of range is an `IndexError`.
    take(a: Strict, /, indices: Loose, axis: Option<isize> = None, *, ..) => {
        let (a, axis) = along(&a, axis)?;
        a.take(&indices, axis)
    };
    /// For each place in `indices`, the element that it names along `axis`. The other axes broadcast.
    #[pyo3(text_signature = "(a, /, indices, axis=-1, *, stream=None)")]
    take_along_axis(a: Strict, /, indices: Loose, axis: Option<isize> = Some(LAST), *, ..) => {
        let (a, axis) = along(&a, axis)?;
        a.take_along_axis(&indices, axis)
    };
    /// The array with `values` where `take_along_axis` would read. Of duplicates, the last wins.
    put_along_axis(a: Strict, /, indices: Loose, values: &Object, axis: Option<isize> = None, *, ..) => {
        let ((line, place), values) = (along(&a, axis)?, operand(values, Some(a.dtype()))?);
        let result = line.put_along_axis(&indices, values, place)?;
        if axis.is_some() { Ok(result) } else { result.reshape(a.shape()) }
    };
    /// The window of shape `slice_size` whose start along `axes` is an array. One that does not fit is an `IndexError`.
    slice(a: Strict, start_indices: Strict, axes: Ints, slice_size: Ints, *, ..) =>
        a.dynamic_slice(&start_indices, &axes[..], &slice_size.shape()?);
    /// The array with `update` as the window that `slice` would read.
    slice_update(a: Strict, update: Strict, start_indices: Strict, axes: Ints, *, ..) =>
        a.dynamic_slice_update(&update, &start_indices, &axes[..]);

    /// The elements in ascending order along `axis`. Equal ones keep their order, and NaNs come last.
    #[pyo3(text_signature = "(a, /, axis=-1, *, stream=None)")]
    sort(a: Strict, /, axis: Option<isize> = Some(LAST), *, ..) => along(&a, axis).and_then(|(a, axis)| a.sort(axis));
    /// The place that each element of `sort` comes from, as uint32.
    #[pyo3(text_signature = "(a, /, axis=-1, *, stream=None)")]
    argsort(a: Strict, /, axis: Option<isize> = Some(LAST), *, ..) =>
        along(&a, axis).and_then(|(a, axis)| a.argsort(axis));
    /// The elements along `axis`, with the `kth` in its sorted place, the lesser before it and the greater after it.
    #[pyo3(text_signature = "(a, /, kth, axis=-1, *, stream=None)")]
    partition(a: Strict, /, kth: isize, axis: Option<isize> = Some(LAST), *, ..) =>
        along(&a, axis).and_then(|(a, axis)| a.partition(kth, axis));
    /// The place that each element of `partition` comes from, as uint32.
    #[pyo3(text_signature = "(a, /, kth, axis=-1, *, stream=None)")]
    argpartition(a: Strict, /, kth: isize, axis: Option<isize> = Some(LAST), *, ..) =>
        along(&a, axis).and_then(|(a, axis)| a.argpartition(kth, axis));
    /// The `k` greatest elements along `axis`, in no promised order.
    #[pyo3(text_signature = "(a, /, k, axis=-1, *, stream=None)")]
    topk(a: Strict, /, k: isize, axis: Option<isize> = Some(LAST), *, ..) => {
        let (a, axis) = along(&a, axis)?;
        a.dim(axis)?; // as in MLX, a bad axis is reported first
        a.topk(length(k)?, axis)
    };
    /// For each of `values`, the place in a sorted vector where it would keep the order, as uint32: before the
    /// entries that equal it if `side` is "left", and after them if "right".
    searchsorted(sorted_sequence: Strict, values: Strict, /, side: &str = "left", *, ..) => match side {
        "left" => sorted_sequence.searchsorted(&values, wootz::Side::Left),
        "right" => sorted_sequence.searchsorted(&values, wootz::Side::Right),
        _ => return Err(value_error(format!("[searchsorted] the sides are left and right, not {side:?}"))),
    };
    /// The `size` least distinct elements, in order. If there are fewer, `fill_value` follows, by default the least.
    /// On request a tuple also tells where each first occurs, where each element of `a` is among them, and how
    /// often each occurs.
    unique(
        a: Strict, /, size: isize, return_index: bool = false, return_inverse: bool = false,
        return_counts: bool = false, fill_value: Option<Object> = None, *, ..
    ) => {
        let filling = fill_value.map(|value| operand(&value, Some(a.dtype()))).transpose()?;
        let wootz::Unique { values, index, inverse, counts } = a.unique(length(size)?, filling)?;
        let parts = [(true, values), (return_index, index), (return_inverse, inverse), (return_counts, counts)];
        let wanted = parts.into_iter().filter_map(|(is_wanted, part)| is_wanted.then_some(part));
        Result::Ok(OneOr(wanted.collect(), Tuple))
    };
}
