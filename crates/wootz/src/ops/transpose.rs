//! Reordering axes, without copying.

use wootz_kernel::Layout;

use super::axes::AxisList;
use crate::graph::{Call, Lowering, Primitive, Spec, Tangents, ViewRule};
use crate::{Array, Axes, Error, Result, Shape};

impl Array {
    /// The array whose axes are `axes` of this one, in that order. Each must be named once.
    pub fn transpose(&self, axes: impl Into<Axes>) -> Result<Array> {
        let axes = axes.into();
        if let Some(count) = axes.count().filter(|&count| count != self.ndim()) {
            return Err(Error::invalid(
                "transpose",
                format!("got {count} axes for shape {}", self.spec().shape),
            ));
        }
        self.permuted(axes.resolve("transpose", self.ndim())?)
    }

    /// All axes in reverse order: a matrix's transpose.
    pub fn t(&self) -> Result<Array> {
        self.permuted((0..self.ndim()).rev())
    }

    /// The last two axes exchanged: each matrix of a batch transposed.
    pub fn mt(&self) -> Result<Array> {
        self.matrix_shape("matrix_transpose")?;
        self.swapaxes(-2, -1)
    }

    /// The lengths of the last two axes, which `op` needs.
    pub(crate) fn matrix_shape(&self, op: &'static str) -> Result<[usize; 2]> {
        let too_few = || Error::invalid(op, format!("needs matrices, not shape {}", self.spec().shape));
        self.shape().last_chunk().copied().ok_or_else(too_few)
    }

    /// Two axes exchanged.
    pub fn swapaxes(&self, first: isize, second: isize) -> Result<Array> {
        let mut order: AxisList = (0..self.ndim()).collect();
        order.swap(self.axis("swapaxes", first)?, self.axis("swapaxes", second)?);
        self.permuted(order)
    }

    /// One axis moved to another place.
    pub fn moveaxis(&self, from: isize, to: isize) -> Result<Array> {
        self.permuted(moved(self.ndim(), &[self.axis("moveaxis", from)?], self.axis("moveaxis", to)?))
    }

    pub(super) fn permuted(&self, order: impl IntoIterator<Item = usize>) -> Result<Array> {
        let order: AxisList = order.into_iter().collect();
        if order.is_sorted() { Ok(self.clone()) } else { Array::apply(Transpose(order), [self.clone()]) }
    }

    /// Whether this is a transposition that makes the last axis the one before the last.
    pub(super) fn lies_by_columns(&self) -> bool {
        self.primitive().is_some_and(|Transpose(order)| order[order.len() - 2] == order.len() - 1)
    }

    /// Undoes [`permuted`](Self::permuted).
    pub(super) fn unpermuted(&self, order: &[usize]) -> Result<Array> {
        let mut inverse = AxisList::from_slice(order);
        order.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
        self.permuted(inverse)
    }
}

/// The order of axes in which `axes` stand together, after `place` of the others.
pub(super) fn moved(rank: usize, axes: &[usize], place: usize) -> AxisList {
    let mut order: AxisList = (0..rank).filter(|axis| !axes.contains(axis)).collect();
    order.insert_from_slice(place, axes);
    order
}

#[derive(Hash)]
struct Transpose(AxisList);

impl Primitive for Transpose {
    fn name(&self) -> &'static str {
        "transpose"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new(
            self.0.iter().map(|&axis| inputs[0].shape()[axis]).collect::<Shape>(),
            inputs[0].dtype(),
        ))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::View(self)
    }

    fn jvp(&self, _: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| tangent.permuted(self.0.clone()))
    }

    fn vjp(&self, _: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        cotangent.unpermuted(&self.0).map(Some)
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        inputs[0].permuted([0].into_iter().chain(self.0.iter().map(|axis| axis + 1)))
    }
}

impl ViewRule for Transpose {
    fn layout(&self, input: &Layout) -> Option<Layout> {
        Some(input.select(self.0.iter().copied()))
    }
}
