//! Ways to cut, join and repeat arrays, all composed of views, concatenation and slice updates.

use super::axes::resolve_axis;
use super::creation::positions;
use super::limits::{MOST_STEPS, check_count};
use super::transpose::moved;
use crate::{Array, Axes, DType, Error, Operand, Result, Shape, Span, concatenate, eye, select, tri};

/// The arrays, which have one shape, along a new axis.
pub fn stack(arrays: &[Array], axis: isize) -> Result<Array> {
    let first = arrays.first().ok_or_else(|| Error::invalid("stack", "needs at least one array"))?;
    if let Some(other) = arrays.iter().find(|other| other.shape() != first.shape()) {
        let reason = format!("shapes {} and {} differ", first.spec().shape, other.spec().shape);
        return Err(Error::invalid("stack", reason));
    }
    resolve_axis("stack", axis, first.ndim() + 1)?;
    concatenate(&arrays.iter().map(|array| array.expand_dims(axis)).collect::<Result<Vec<_>>>()?, axis)
}

/// For each array, its elements along an axis of their own in a grid. Unless `sparse`, they are broadcast along the
/// other axes.
///
/// ```
/// # use wootz::*;
/// let grid = meshgrid(&[arange(0, 2, 1, DType::I32)?, arange(0, 3, 1, DType::I32)?], false)?;
/// assert_eq!(grid[0].to_vec::<i32>()?, [0, 0, 0, 1, 1, 1]);
/// assert_eq!(grid[1].to_vec::<i32>()?, [0, 1, 2, 0, 1, 2]);
/// # Ok::<(), Error>(())
/// ```
pub fn meshgrid(arrays: &[Array], sparse: bool) -> Result<Vec<Array>> {
    let grid: Shape = arrays.iter().map(Array::size).collect();
    let spread = |(own, array): (usize, &Array)| {
        let shape: Shape = (0..grid.len()).map(|axis| if axis == own { grid[axis] } else { 1 }).collect();
        array.reshape(&shape)?.broadcast_to(if sparse { &shape } else { &grid })
    };
    arrays.iter().enumerate().map(spread).collect()
}

impl Array {
    /// The array with axes of length 1 added until it has `rank`. As in NumPy, the first two go in front and
    /// further ones behind.
    ///
    /// ```
    /// # use wootz::*;
    /// assert_eq!(ones(&[5], DType::F32)?.at_least(3)?.shape(), [1, 5, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn at_least(&self, rank: usize) -> Result<Array> {
        (self.ndim()..rank)
            .try_fold(self.clone(), |array, own| array.expand_dims(if own < 2 { 0 } else { -1 }))
    }

    /// The entries along `axis`, each without that axis.
    pub fn unstack(&self, axis: isize) -> Result<Vec<Array>> {
        let length = self.shape()[self.axis("unstack", axis)?];
        check_count("unstack", "pieces", length, MOST_STEPS)?;
        (0..length).map(|index| self.narrow(axis, index..index + 1)?.squeeze(axis)).collect()
    }

    /// `parts` equal pieces along `axis`.
    pub fn split(&self, parts: usize, axis: isize) -> Result<Vec<Array>> {
        let length = self.shape()[self.axis("split", axis)?];
        if parts == 0 || !length.is_multiple_of(parts) {
            let reason = format!("an axis of length {length} does not divide into {parts} equal parts");
            return Err(Error::invalid("split", reason));
        }
        check_count("split", "pieces", parts, MOST_STEPS)?;
        (0..parts)
            .map(|part| self.narrow(axis, part * (length / parts)..(part + 1) * (length / parts)))
            .collect()
    }

    /// The pieces between `indices` along `axis`.
    pub fn split_at(&self, indices: &[isize], axis: isize) -> Result<Vec<Array>> {
        let cuts = indices.iter().copied().map(Some);
        let bounds = [None].into_iter().chain(cuts.clone()).zip(cuts.chain([None]));
        bounds.map(|(start, stop)| self.narrow(axis, Span { start, stop, step: 1 })).collect()
    }

    /// The elements in reverse order along `axes`.
    pub fn flip(&self, axes: impl Into<Axes>) -> Result<Array> {
        let axes = axes.into().resolve("flip", self.ndim())?;
        let step = |axis| if axes.contains(&axis) { -1 } else { 1 };
        self.slice(&(0..self.ndim()).map(|axis| Span::ALL.step_by(step(axis))).collect::<Vec<_>>())
    }

    /// The elements moved `shift` places along `axis`; those that leave one end enter at the other.
    pub fn roll(&self, shift: isize, axis: isize) -> Result<Array> {
        let length = self.shape()[self.axis("roll", axis)?] as isize;
        let cut = length - shift.checked_rem_euclid(length).unwrap_or(0);
        concatenate(&[self.narrow(axis, cut..)?, self.narrow(axis, ..cut)?], axis)
    }

    /// The array with `value` before and after it, by one pair of widths for each axis.
    pub fn pad(&self, widths: &[(usize, usize)], value: impl Into<Operand>) -> Result<Array> {
        if widths.len() != self.ndim() {
            let reason = format!("got {} pairs of widths for shape {}", widths.len(), self.spec().shape);
            return Err(Error::invalid("pad", reason));
        }
        let axes = self.shape().iter().zip(widths);
        let padded = axes
            .clone()
            .map(|(length, (before, after))| length.saturating_add(*before).saturating_add(*after));
        let border = value.into().spread("pad", &padded.collect::<Shape>(), self.dtype())?;
        border.slice_update(
            &axes.map(|(length, &(before, _))| (before..before + length).into()).collect::<Vec<_>>(),
            self,
        )
    }

    /// Each entry along `axis`, `count` times in a row.
    pub fn repeat(&self, count: usize, axis: isize) -> Result<Array> {
        let axis = self.axis("repeat", axis)?;
        self.stretched(axis, 1, count)
    }

    /// The whole array several times along each of the last axes, which are added in front if need be.
    pub fn tile(&self, counts: &[usize]) -> Result<Array> {
        let rank = self.ndim().max(counts.len());
        let start = self.reshape(&super::broadcast::with_rank(self.shape(), rank))?;
        (rank - counts.len()..)
            .zip(counts)
            .try_fold(start, |tiled, (axis, &count)| tiled.stretched(axis, 0, count))
    }

    /// Broadcasts a new axis, before `axis` or `after` it, to `count`, and merges the two.
    fn stretched(&self, axis: usize, after: usize, count: usize) -> Result<Array> {
        if count == 1 {
            return Ok(self.clone());
        }
        let expanded = self.expand_dims((axis + after) as isize)?;
        let mut shape = expanded.spec().shape.clone();
        shape[axis + after] = count;
        expanded.broadcast_to(&shape)?.flatten(axis as isize, axis as isize + 1)
    }

    /// Each matrix with zeros above one diagonal, which is above the main one if `diagonal` is positive.
    pub fn tril(&self, diagonal: isize) -> Result<Array> {
        select(self.lower_triangle("tril", diagonal)?, self, false)
    }

    /// Each matrix with zeros below one diagonal.
    pub fn triu(&self, diagonal: isize) -> Result<Array> {
        select(self.lower_triangle("triu", diagonal.saturating_sub(1))?, false, self)
    }

    fn lower_triangle(&self, op: &'static str, diagonal: isize) -> Result<Array> {
        let [rows, columns] = self.matrix_shape(op)?;
        tri(rows, columns, diagonal, DType::Bool)
    }

    /// One diagonal of the matrices that two axes span, as the last axis of the result.
    pub fn diagonal(&self, offset: isize, row_axis: isize, column_axis: isize) -> Result<Array> {
        self.matrix_shape("diagonal")?;
        let axes = Axes::from([row_axis, column_axis]).resolve("diagonal", self.ndim())?;
        let skipped = |count: isize| Span::from(count.max(0)..);
        let matrices = self.permuted(moved(self.ndim(), &axes, 0))?;
        let corner = matrices.slice(&[skipped(offset.saturating_neg()), skipped(offset)])?;
        let steps = positions(&[corner.shape()[0].min(corner.shape()[1])])?;
        corner.index((&steps, &steps))?.moveaxis(0, -1)
    }

    /// One diagonal of a matrix; or for a vector, the matrix that has it there and zeros elsewhere.
    pub fn diag(&self, offset: isize) -> Result<Array> {
        match self.ndim() {
            1 => {
                let gap = offset.unsigned_abs();
                let columns = self.pad(&[if offset > 0 { (gap, 0) } else { (0, gap) }], 0)?;
                select(eye(columns.size(), columns.size(), offset, DType::Bool)?, columns, false)
            }
            2 => self.diagonal(offset, 0, 1),
            _ => Err(Error::invalid(
                "diag",
                format!("needs a vector or a matrix, not shape {}", self.spec().shape),
            )),
        }
    }
}
