//! QR factorisation by Householder reflections, a panel of columns at a time.
//!
//! Everything here is transposed, so that a column is a row of neighbours in memory.

use crate::ops::limits::{MOST_COLUMNS, check_count};
use crate::ops::positions;
use crate::{Array, DType, Error, Result, Shape, Span, concatenate, eye, keep, select, zeros};

/// The columns in a panel. Each is reflected with its whole panel, but the rest of the matrix only once a panel.
const PANEL: usize = 32;

/// `(q, r)` with `q · r = a`, for each `[m, n]` matrix in the last two axes of a `float32` or `float64` array.
///
/// With `k = min(m, n)`, `q` is `[m, k]` with orthonormal columns, and `r` is `[k, n]` and upper triangular. The
/// signs are LAPACK's.
///
/// ```
/// # use wootz::*;
/// let a = Array::from_slice(&[3.0f32, 1.0, 4.0, 2.0], &[2, 2])?;
/// let (q, r) = linalg::qr(&a)?;
/// assert!(q.matmul(&r)?.allclose(&a, 1e-5, 1e-5, false)?.item::<bool>()?);
/// # Ok::<(), Error>(())
/// ```
pub fn qr(a: &Array) -> Result<(Array, Array)> {
    let ([m, n], dtype) = (a.matrix_shape("qr")?, a.dtype());
    if !matches!(dtype, DType::F32 | DType::F64) {
        return Err(Error::DType { op: "qr", found: dtype, needed: "float32 or float64" });
    }
    let (k, batch) = (m.min(n), &a.shape()[..a.ndim() - 2]);
    let batched = |rows, columns| Shape::from(batch).followed_by(&[rows, columns]);
    let corner = |rows: Span, columns: Span| [vec![Span::ALL; batch.len()], vec![rows, columns]].concat();
    if k == 0 {
        return Ok((zeros(&batched(m, 0), dtype)?, zeros(&batched(0, n), dtype)?));
    }

    check_count("qr", "reflections", k, MOST_COLUMNS)?;
    // Scaling a column changes only that column of `r`, and keeps its squares from overflowing.
    let scales = a.abs()?.max(keep(-2))?.stop_gradient()?;
    let scales = select(scales.equal(0)?, 1, scales)?;
    let mut rest = (a / &scales).mt()?;
    let (mut rows_of_r, mut panels) = (Vec::new(), Vec::new());
    for start in (0..k).step_by(PANEL) {
        let width = PANEL.min(k - start);
        let (panel, triangle) = Reflections::of(rest.narrow(-2, ..width)?)?;
        let reflected = minus_product(&rest.narrow(-2, width..)?, &panel.normals, &panel.images)?;
        let rows = concatenate(&[triangle, reflected.narrow(-1, ..width)?], -2)?.mt()?;
        rows_of_r.push(concatenate(&[zeros(&batched(width, start), dtype)?, rows], -1)?);
        rest = reflected.narrow(-1, width..)?;
        panels.push((start, panel));
    }

    // Taken from the last to the first, each panel changes only the corner from its own start on.
    let mut q = eye(k, m, 0, dtype)?.broadcast_to(&batched(k, m))?;
    for (start, panel) in panels.into_iter().rev() {
        let corner = corner((start..).into(), (start..).into());
        q = q.slice_update(&corner, minus_product(&q.slice(&corner)?, &panel.images, &panel.normals)?)?;
    }
    Ok((q.mt()?, concatenate(&rows_of_r, -2)? * scales))
}

/// `x - x · firstᵀ · second`.
fn minus_product(x: &Array, first: &Array, second: &Array) -> Result<Array> {
    x.sub(x.matmul(&first.mt()?)?.matmul(second)?)
}

/// The reflections of a panel. One after another, they multiply a column by `I - imagesᵀ · normals`.
struct Reflections {
    normals: Array,
    images: Array,
}

impl Reflections {
    /// Those that make `panel` triangular, and that triangle.
    fn of(mut panel: Array) -> Result<(Reflections, Array)> {
        let [width, length] = panel.matrix_shape("qr")?;
        let (row, place) = (positions(&[width, 1])?, positions(&[length])?);
        let (mut normals, mut triangle) = (Vec::new(), Vec::new());
        // Smaller sums have lost digits to underflow. Beside a column scaled to 1, they count as nothing.
        let negligible: f64 = if panel.dtype() == DType::F32 { 1e-31 } else { 1e-292 };
        for j in 0..width as i64 {
            let column = panel.narrow(-2, j as usize..j as usize + 1)?;
            let head = column.narrow(-1, j as usize..j as usize + 1)?;
            let tail = select(place.greater(j)?, &column, 0)?;
            let tail_squares = tail.square()?.sum(keep(-1))?;
            // With nothing to clear there is no reflection. Ones stand in, to keep the divisions finite.
            let is_clear = tail_squares.less(negligible)?;
            let size = (head.square()? + select(&is_clear, 1, tail_squares)?).sqrt()?;
            // Away from the head, so that their difference cancels nothing.
            let target = select(head.less(0)?, &size, size.negative()?)?;
            let normal = select(place.equal(j)?, 1, tail / (&head - &target))?;
            let image = select(&is_clear, 0, (&target - &head) / &target)? * &normal;
            let diagonal = select(place.equal(j)?, select(is_clear, head, target)?, 0)?;
            triangle.push(select(place.less(j)?, column, diagonal)?.narrow(-1, ..width)?);
            // An image needs the same later reflections as the columns do, so it takes its own column's place.
            panel = select(row.equal(j)?, &image, &panel - (&panel * &normal).sum(keep(-1))? * &image)?;
            normals.push(normal);
        }
        Ok((Reflections { normals: concatenate(&normals, -2)?, images: panel }, concatenate(&triangle, -2)?))
    }
}
