//! `wootz.core.linalg`.

use pyo3::prelude::*;
use wootz::DType;
use wootz::linalg::{self, Order};

use super::reductions::reduced;
use super::{Tuple, ops};
use crate::arguments::{Ints, Object, Strict};
use crate::error::{Result, value_error};

ops! {
    pub fn register;

    /// The norm of the vectors along one `axis`, or of the matrices along two; by default along all axes.
    ///
    /// `ord` is as in NumPy, and by default gives the root of the sum of squares. The orders that need a matrix's
    /// singular values, which are 2, -2 and "nuc", raise `ValueError`.
    norm(a: Strict, /, ord: Option<Object> = None, axis: Option<Ints> = None, keepdims: bool = false, *, ..) => {
        let order = order(ord)?;
        let norm = linalg::norm(&a, order, reduced(axis, keepdims))?;
        // As in MLX, only the root of the sum of squares turns complex numbers into real ones.
        let stays_complex = a.dtype() == DType::C64 && matches!(order, Order::Power(p) if p != 2.0);
        if stays_complex { norm.astype(DType::C64) } else { Ok(norm) }
    };
    /// `(q, r)` with `q @ r == a` for each matrix of float32 or float64: `q` has orthonormal columns, and `r` is
    /// upper triangular. Their shared axis is as long as the matrix's shorter one.
    qr(a: Strict, *, ..) => linalg::qr(&a).map(|(q, r)| Tuple(vec![q, r]));
}

fn order(ord: Option<Object>) -> Result<Order> {
    let Some(ord) = ord else { return Ok(Order::Euclidean) };
    match ord.extract::<String>().as_deref() {
        Ok("fro" | "f") => Ok(Order::Frobenius),
        Ok("nuc") => Err(value_error("[norm] the order \"nuc\" needs singular values, which wootz lacks")),
        Ok(other) => Err(value_error(format!("[norm] the order must be a number or \"fro\", not {other:?}"))),
        Err(_) => Ok(Order::Power(ord.extract()?)),
    }
}
