//! The operands of products that pick their matrices by index.

use wootz_kernel::{Bounds, Indices, View};

use super::creation::positions;
use super::factors::split_batch;
use super::segmented_mm::SegmentedMatmul;
use super::selection::Selection;
use crate::{Array, DType, Error, Result, Shape, zeros};

const OP: &str = "gather_mm";

/// With fewer rows than this, a product is bound by reading its right operand, and gains from sharing it.
const FEW_ROWS: usize = 64;
/// Below this many products, sorting them takes longer than it saves.
const FEW_PRODUCTS: usize = 16;

/// One operand as a list of matrices, and the one that each product takes: by default, that of its own number.
#[derive(Clone)]
pub(super) struct Side {
    pub(super) matrices: Array,
    pub(super) indices: Option<Array>,
}

impl Side {
    pub(super) fn new(
        op: &'static str,
        array: &Array,
        shape: &[usize],
        indices: &Option<Array>,
        batch: &Shape,
    ) -> Result<Side> {
        let (own, [rows, columns]) = split_batch(shape);
        let indices = match indices {
            Some(indices) if !indices.dtype().is_integer() => {
                return Err(Error::DType { op, found: indices.dtype(), needed: "integer indices" });
            }
            _ if own.size() == 0 && batch.size() > 0 => return Err(Error::NoEntries { op, axis: 0 }),
            None if own.size() != batch.size() => Some(positions(&own)?),
            indices => indices.clone(),
        };
        Ok(Side {
            matrices: array.reshape(&[own.size(), rows, columns])?,
            indices: indices.map(|indices| indices.broadcast_to(batch)?.flatten(0, -1)).transpose()?,
        })
    }

    pub(super) fn in_order(matrices: Array) -> Side {
        Side { matrices, indices: None }
    }

    pub(super) fn transposed(self) -> Result<Side> {
        Ok(Side { matrices: self.matrices.mt()?, ..self })
    }

    pub(super) fn count(&self) -> usize {
        self.matrices.shape()[0]
    }

    fn selection(&self, indices: &Array) -> Result<Selection> {
        Ok(Selection::entries(OP, self.matrices.shape(), indices, 0)?.unwrapped())
    }

    /// A copy of the matrix of each product, or of each that `order` names.
    fn copied(&self, order: Option<&Array>) -> Result<Array> {
        let indices = match (&self.indices, order) {
            (Some(indices), Some(order)) => &indices.take(order, 0)?,
            (Some(indices), None) | (None, Some(indices)) => indices,
            (None, None) => return Ok(self.matrices.clone()),
        };
        self.selection(indices)?.read(&self.matrices)
    }

    /// For a vmap rule: the lists of all examples as one, given `products` in each of `size` examples.
    pub(super) fn batched(matrices: &Array, indices: Option<&Array>, size: usize) -> Result<Side> {
        let Some(indices) = indices else {
            return Ok(Side::in_order(matrices.repeat_first_axis(size)?.flatten(0, 1)?));
        };
        // Looking the new indices up, rather than adding offsets, keeps a bad one out of the next example's list.
        let (numbers, indices) = (positions(&matrices.shape()[..2])?, indices.repeat_first_axis(size)?);
        let lookup = Selection::along_axis(OP, &numbers.spec().shape, &indices, 1)?;
        let indices = lookup.unwrapped().with_bounds(|bounds| bounds.axis = 0).read(&numbers)?;
        Ok(Side { matrices: matrices.flatten(0, 1)?, indices: Some(indices.flatten(0, 1)?) })
    }

    /// The cotangent of the matrices, from that of the one which `each` product took.
    pub(super) fn totals(&self, each: Array) -> Result<Array> {
        self.indices
            .as_ref()
            .map_or(Ok(each.clone()), |indices| self.selection(indices)?.totals(&self.matrices, &each))
    }

    /// The products of this left operand with the `picks` from `count` weights. Short matrices that share weights are
    /// first put next to each other. `multiply` gets the left operand, the picks, and whether those are sorted.
    pub(super) fn grouped_by(
        self,
        picks: &Array,
        count: usize,
        is_sorted: bool,
        multiply: impl FnOnce(Side, Array, bool) -> Result<Array>,
    ) -> Result<Array> {
        let shares_weights =
            self.matrices.shape()[1] < FEW_ROWS && picks.size() >= FEW_PRODUCTS.max(count / 2);
        if !shares_weights {
            return multiply(self, picks.clone(), is_sorted);
        } else if is_sorted {
            return multiply(Side::in_order(self.copied(None)?), picks.clone(), true);
        }
        let order = picks.argsort(0)?;
        multiply(Side::in_order(self.copied(Some(&order))?), picks.take(&order, 0)?, true)?
            .take(&order.argsort(0)?, 0)
    }

    /// For each matrix of this right operand, the sum of `a[p]ᵀ × cotangent[p]` over the products that use it.
    /// Sorted by matrix, those are a segment of one long sum, so no product is stored on its own.
    pub(super) fn cotangent(&self, a: &Side, cotangent: &Array, allow_tf32: bool) -> Result<Array> {
        let indices = self.indices.as_ref().expect("the right operand is indexed");
        let order = indices.argsort(0)?;
        let rows = |side: &Side| side.copied(Some(&order))?.flatten(0, 1);
        let none = zeros(&[self.count()], DType::I64)?;
        let each = crate::full(indices.shape(), cotangent.shape()[1] as i64, DType::I64)?;
        let depths = Selection::entries(OP, none.shape(), indices, 0)?.unwrapped().totals(&none, &each)?;
        let ends = depths.cumsum(0)?;
        let factors = [rows(a)?.mt()?, rows(&Side::in_order(cotangent.clone()))?];
        SegmentedMatmul { allow_tf32 }.of(factors, [&ends - depths, ends])
    }
}

/// Turns the view of a `list` of matrices into that of one matrix for each product, which the `values` move.
pub(super) fn picked(list: &mut View, values: View) -> Indices {
    let length = std::mem::replace(&mut list.layout.shape[0], values.layout.size());
    let bounds = Bounds { wraps: false, ..Bounds::of(0, length) };
    Indices { values, bounds, step: std::mem::take(&mut list.layout.strides[0]) }
}
