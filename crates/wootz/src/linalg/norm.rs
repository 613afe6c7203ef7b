//! Norms of vectors and matrices.

use crate::{Array, Axes, DType, Error, Result, keep};

/// Which [`norm`] to take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// The root of the sum of squares, along any number of axes.
    Euclidean,
    /// The same, but only of matrices.
    Frobenius,
    /// Of vectors, `(Σ |x|ᵖ)^(1/p)`: the count of nonzeros for 0, the greatest magnitude for ∞ and the least for
    /// -∞. Of matrices, the greatest sum of magnitudes in a column for 1 and in a row for ∞, and the least for
    /// -1 and -∞.
    Power(f64),
}

/// The norm of the vectors along one axis, or of the matrices along two. Half types compute in `float32`.
///
/// ```
/// # use wootz::{linalg::*, *};
/// let rows = Array::from_slice(&[3.0f32, -4.0, 0.0, 2.0], &[2, 2])?;
/// assert_eq!(norm(&rows, Order::Euclidean, -1)?.to_vec::<f32>()?, [5.0, 2.0]);
/// assert_eq!(norm(&rows, Order::Power(1.0), ..)?.item::<f32>()?, 6.0);
/// # Ok::<(), Error>(())
/// ```
pub fn norm(a: &Array, order: Order, axes: impl Into<Axes>) -> Result<Array> {
    let axes = axes.into();
    let named: Vec<isize> = axes.resolve("norm", a.ndim())?.iter().map(|&axis| axis as isize).collect();
    let dtype = if a.dtype().is_float() { a.dtype() } else { DType::F32 };
    let size = a.astype(a.dtype().promote(dtype).widened())?.abs()?;
    let extreme = |p: f64, of: &Array, axis| if p > 0.0 { of.max(keep(axis)) } else { of.min(keep(axis)) };
    let kept = match (order, &named[..]) {
        (Order::Euclidean, _) | (Order::Frobenius, [_, _]) | (Order::Power(2.0), [_]) => {
            size.square()?.sum(keep(&named[..]))?.sqrt()
        }
        (Order::Power(0.0), &[axis]) => size.not_equal(0)?.sum(keep(axis)),
        (Order::Power(1.0), &[axis]) => size.sum(keep(axis)),
        (Order::Power(p), &[axis]) if p.is_infinite() => extreme(p, &size, axis),
        (Order::Power(p), &[axis]) => size.pow(p)?.sum(keep(axis))?.pow(p.recip()),
        (Order::Power(p), &[down, across]) if p.abs() == 1.0 => extreme(p, &size.sum(keep(down))?, across),
        (Order::Power(p), &[down, across]) if p.is_infinite() => extreme(p, &size.sum(keep(across))?, down),
        (Order::Power(p), [_, _]) if p.abs() == 2.0 => {
            Err(refused(format!("the order {p} of a matrix needs singular values, which wootz lacks")))
        }
        (Order::Power(p), [_, _]) => Err(refused(format!("a matrix has no norm of order {p}"))),
        (Order::Power(_), _) => Err(refused(format!("an order needs one axis or two, not {}", named.len()))),
        (Order::Frobenius, _) => Err(refused(format!("Frobenius' norm needs two axes, not {}", named.len()))),
    }?;
    if axes.kept { kept } else { kept.squeeze(&named[..])? }.astype(dtype)
}

fn refused(reason: String) -> Error {
    Error::invalid("norm", reason)
}
