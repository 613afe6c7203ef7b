//! The shapes of the precompiled loops. They take bytes, so only they are compiled for each type.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::simd::Target;

/// `out[i] = function(x[i])`.
#[inline(always)]
pub fn map<T: Pod, U: Pod>(target: impl Target, x: &[u8], out: &mut [u8], function: impl Fn(T) -> U) {
    target.run(
        #[inline(always)]
        move || {
            for (out, &x) in cast_slice_mut(out).iter_mut().zip(cast_slice(x)) {
                *out = function(x);
            }
        },
    );
}

/// `out[i] = function(x[i], y[i])`.
#[inline(always)]
pub fn zip<T: Pod, U: Pod>(
    target: impl Target,
    [x, y]: [&[u8]; 2],
    out: &mut [u8],
    function: impl Fn(T, T) -> U,
) {
    target.run(
        #[inline(always)]
        move || {
            for ((out, &x), &y) in cast_slice_mut(out).iter_mut().zip(cast_slice(x)).zip(cast_slice(y)) {
                *out = function(x, y);
            }
        },
    );
}

/// As [`zip`] on `float32`, where either operand may be one value that stands for all.
#[inline(always)]
pub fn zip_broadcasting<U: Pod>(
    target: impl Target,
    [x, y]: [&[u8]; 2],
    out: &mut [u8],
    function: impl Fn(f32, f32) -> U,
) {
    match (cast_slice(x), cast_slice(y)) {
        (_, &[y]) => map(target, x, out, move |x| function(x, y)),
        (&[x], _) => map(target, y, out, move |y| function(x, y)),
        _ => zip(target, [x, y], out, function),
    }
}

/// `out[i] = if condition[i] { x[i] } else { y[i] }`.
#[inline(always)]
pub fn select<T: Pod>(target: impl Target, [condition, x, y]: [&[u8]; 3], out: &mut [u8]) {
    target.run(
        #[inline(always)]
        move || {
            let choices = cast_slice::<_, T>(x).iter().zip(cast_slice(y));
            for ((out, &condition), (&x, &y)) in cast_slice_mut(out).iter_mut().zip(condition).zip(choices) {
                *out = std::hint::select_unpredictable(condition != 0, x, y);
            }
        },
    );
}

/// Fills `out` with one element.
#[inline(always)]
pub fn fill<T: Pod>(target: impl Target, element: &[u8], out: &mut [u8]) {
    target.run(
        #[inline(always)]
        move || cast_slice_mut::<_, T>(out).fill(cast_slice(element)[0]),
    );
}
