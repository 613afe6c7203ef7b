//! Reading rows by index.

use wootz_kernel::{self as kernel, Kernel};

use super::broadcast::with_rank;
use super::creation::positions;
use super::transpose::moved;
use crate::eval::StepBuilder;
use crate::graph::{Call, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, Error, Result, Shape, broadcast_arrays};

impl Array {
    /// NumPy's `self[indices[0], indices[1], ..]`: integer arrays, which broadcast, index the first axes.
    ///
    /// A negative index counts from the end. One that is out of range is an [`Error::Index`] when the result,
    /// or anything computed from it, is evaluated.
    ///
    /// ```
    /// # use wootz::*;
    /// let table = arange(0, 6, 1, DType::I32)?.reshape(&[3, 2])?;
    /// let tokens = Array::from_slice(&[2, -3], &[2])?;
    /// assert_eq!(table.take_rows(&[tokens])?.to_vec::<i32>()?, [4, 5, 0, 1]);
    /// assert_eq!(table.take_rows(&[scalar(3)?])?.eval(), Err(Error::Index { index: 3, length: 3 }));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn take_rows(&self, indices: &[Array]) -> Result<Array> {
        let indices = row_indices("take", self, indices)?;
        Array::apply(Gather, [self.clone()].into_iter().chain(indices))
    }

    /// The entries at `indices` along `axis`, which the shape of `indices` replaces.
    pub fn take(&self, indices: &Array, axis: isize) -> Result<Array> {
        let axis = self.axis("take", axis)?;
        let rows = self.moveaxis(axis as isize, 0)?.take_rows(std::slice::from_ref(indices))?;
        rows.permuted(moved(rows.ndim(), &(0..indices.ndim()).collect::<Vec<_>>(), axis))
    }

    /// For each place in `indices`, the element that it names along `axis`. The other axes broadcast.
    pub fn take_along_axis(&self, indices: &Array, axis: isize) -> Result<Array> {
        let (axis, rank) = (self.axis("take_along_axis", axis)?, self.ndim());
        if indices.ndim() != rank {
            let (indices, shape) = (&indices.spec().shape, &self.spec().shape);
            return Err(Error::invalid(
                "take_along_axis",
                format!("indices {indices} need as many axes as {shape}"),
            ));
        }
        let index = |other| {
            if other == axis {
                Ok(indices.clone())
            } else {
                counting_first(self.shape()[other], rank - other)
            }
        };
        self.take_rows(&(0..rank).map(index).collect::<Result<Vec<_>>>()?)
    }
}

/// `0, 1, .. length` along the first of `rank` axes.
pub(super) fn counting_first(length: usize, rank: usize) -> Result<Array> {
    positions(&Shape::from([length]).followed_by(&with_rank(&[], rank - 1)))
}

/// `indices` broadcast together, if they can index the first axes of `table`.
pub(super) fn row_indices(op: &'static str, table: &Array, indices: &[Array]) -> Result<Vec<Array>> {
    if indices.is_empty() || indices.len() > table.ndim() {
        let reason = format!("{} index arrays cannot index shape {}", indices.len(), table.spec().shape);
        return Err(Error::invalid(op, reason));
    }
    if let Some(index) = indices.iter().find(|index| !index.dtype().is_integer()) {
        return Err(Error::DType { op, found: index.dtype(), needed: "integer indices" });
    }
    let indices = broadcast_arrays(indices)?;
    if indices[0].size() > 0 && table.shape()[..indices.len()].contains(&0) {
        return Err(Error::NoEntries { op });
    }
    Ok(indices)
}

/// The shape of the rows of `table` that `indices` select.
pub(super) fn rows_shape(table: &Array, indices: &[Array]) -> Shape {
    indices[0].spec().shape.followed_by(&table.shape()[indices.len()..])
}

/// `[table, indices..]`.
struct Gather;

impl Primitive for Gather {
    fn name(&self) -> &'static str {
        "take"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new(rows_shape(&inputs[0], &inputs[1..]), inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| tangent.take_rows(&call.inputs[1..]))
    }

    fn vjp(&self, call: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        call.inputs[0].zeros_like()?.add_rows(&call.inputs[1..], cotangent).map(Some)
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        let (table, indices) = (&inputs[0], &inputs[1..]);
        if table.shape()[0] == 1 {
            return table.squeeze(0)?.take_rows(indices);
        }
        table.take_rows(&[&[counting_first(size, indices[0].ndim())?], indices].concat())
    }
}

impl KernelRule for Gather {
    fn lower(&self, step: &mut StepBuilder) {
        let (source, indices, output) = (step.view(0), step.views_from(1), step.output());
        step.push(Kernel::Gather(kernel::Gather { source, indices, output }));
    }
}
