//! Reductions, scans and softmax.

use pyo3::prelude::*;
use wootz::{Axes, Run};

use super::{LAST, Tuple, along, ops};
use crate::arguments::{Ints, Strict, axes, length};
use crate::dtype::{Dtype, or};

/// Reductions along any axes, by default all.
macro_rules! reductions {
    ($($name:ident $doc:literal,)*) => {
        ops! {
            fn register_reductions;
            $(#[doc = $doc] $name(a: Strict, /, axis: Option<Ints> = None, keepdims: bool = false, *, ..) =>
                a.$name(reduced(axis, keepdims));)*
        }
    };
}

/// Running totals along one axis, by default of the flattened array.
macro_rules! scans {
    ($($name:ident $($dtype:ident)? $doc:literal,)*) => {
        ops! {
            fn register_scans;
            $(#[doc = $doc] $name(
                a: Strict, /, axis: Option<isize> = None, *, reverse: bool = false, inclusive: bool = true,
                $($dtype: Option<Dtype> = None,)? ..
            ) => {
                let (a, axis) = along(&a, axis)?;
                a$(.astype(or($dtype, a.dtype()))?)?.$name(Run { axis, reverse, inclusive })
            };)*
        }
    };
}

reductions! {
    all "Whether no element along `axis` is zero.",
    any "Whether some element along `axis` is not zero.",
    logsumexp "`log(sum(exp(a)))` along `axis`, without overflow.",
    max "The greatest element along `axis`, or NaN if there is one. Ties share the gradient.",
    mean "The mean along `axis`, in floating point.",
    median "The middle element along `axis`, or the mean of the middle two, in floating point. NaN if there is one.",
    min "The least element along `axis`, or NaN if there is one. Ties share the gradient.",
    prod "The product along `axis`. Bool and short integers become 32 bits wide.",
    sum "The sum along `axis`. Half types add in float32; bool and short integers become 32 bits wide.",
}

scans! {
    cummax "Running maxima along `axis`, or of the flattened array.",
    cummin "Running minima along `axis`, or of the flattened array.",
    cumprod dtype "Running products along `axis`, or of the flattened array.",
    cumsum dtype "Running sums along `axis`, or of the flattened array. Half types add in float32.",
    logcumsumexp "`log(cumsum(exp(a)))`, without overflow.",
}

ops! {
    fn register_others;

    /// The place of the first NaN, else of the first greatest element, along `axis` or among all, as uint32.
    argmax(a: Strict, /, axis: Option<isize> = None, keepdims: bool = false, *, ..) =>
        a.argmax(reduced(axis.map(Ints::One), keepdims));
    /// The place of the first NaN, else of the first least element, along `axis` or among all, as uint32.
    argmin(a: Strict, /, axis: Option<isize> = None, keepdims: bool = false, *, ..) =>
        a.argmin(reduced(axis.map(Ints::One), keepdims));
    /// The least and the greatest element along `axis`.
    minmax(a: Strict, /, axis: Option<Ints> = None, keepdims: bool = false, *, ..) =>
        a.minmax(reduced(axis, keepdims)).map(|(least, greatest)| Tuple(vec![least, greatest]));
    /// How many elements along `axis` are not zero, as int32.
    count_nonzero(a: Strict, /, axis: Option<Ints> = None, *, keepdims: bool = false, ..) =>
        a.count_nonzero(reduced(axis, keepdims));
    /// Each entry along `axis` less the one before it, `n` times over.
    #[pyo3(text_signature = "(a, /, n=1, axis=-1, *, stream=None)")]
    diff(a: Strict, /, n: isize = 1, axis: isize = LAST, *, ..) => a.diff(length(n)?, axis);
    /// The squared distances from the mean along `axis`, summed, over their count less `ddof`.
    /// `correction` is the array API's name for that.
    var(
        a: Strict, /, axis: Option<Ints> = None, keepdims: bool = false, ddof: isize = 0, *,
        correction: Option<isize> = None, ..
    ) => a.var(reduced(axis, keepdims), correction.unwrap_or(ddof) as f64);
    /// The square root of `var`.
    #[pyo3(name = "std")]
    deviation(
        a: Strict, /, axis: Option<Ints> = None, keepdims: bool = false, ddof: isize = 0, *,
        correction: Option<isize> = None, ..
    ) => a.std(reduced(axis, keepdims), correction.unwrap_or(ddof) as f64);
    /// `exp(a) / sum(exp(a))` along `axis`. Half types compute in float32 whatever `precise` says.
    softmax(a: Strict, /, axis: Option<Ints> = None, *, precise: bool = false, ..) => {
        let _ = precise;
        a.softmax(axes(axis))
    };
}

pub(super) fn reduced(axis: Option<Ints>, keepdims: bool) -> Axes {
    if keepdims { wootz::keep(axes(axis)) } else { axes(axis) }
}

pub fn register(core: &Bound<PyModule>) -> PyResult<()> {
    register_reductions(core)?;
    register_scans(core)?;
    register_others(core)
}
