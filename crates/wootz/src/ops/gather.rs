//! Reading by index.

use wootz_kernel::{self as kernel, Kernel, ScatterOp};

use super::selection::{Addressing, Selection, varying_axes};
use crate::eval::StepBuilder;
use crate::graph::{Call, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, Axes, Error, Result, zeros};

impl Array {
    /// A window of shape `sizes` for each position of `indices`: integer arrays, which broadcast, and give the
    /// window's corner along `axes`. Along the other axes it starts at 0. The result has the indices' shape, followed
    /// by `sizes`.
    ///
    /// A negative index counts from the end. One whose window does not fit is an [`Error::Index`] when the result,
    /// or anything computed from it, is evaluated. [`index`](Self::index) says the common cases more briefly.
    ///
    /// ```
    /// # use wootz::*;
    /// let signal = arange(0, 6, 1, DType::I32)?;
    /// let frames = signal.gather(&[Array::from_slice(&[1, -3], &[2])?], 0, &[3])?;
    /// assert_eq!((frames.shape(), frames.to_vec::<i32>()?), (&[2, 3][..], vec![1, 2, 3, 3, 4, 5]));
    /// let too_late = signal.gather(&[scalar(4)?], 0, &[3])?;
    /// assert_eq!(too_late.eval(), Err(Error::Index { index: 4, axis: 0, length: 6, window: 3 }));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn gather(&self, indices: &[Array], axes: impl Into<Axes>, sizes: &[usize]) -> Result<Array> {
        Selection::windows("gather", &self.spec().shape, indices, &axes.into(), sizes)?.read(self)
    }

    /// The entries at `indices` along `axis`, which the shape of `indices` replaces.
    pub fn take(&self, indices: &Array, axis: isize) -> Result<Array> {
        Selection::entries("take", self.shape(), indices, self.axis("take", axis)?)?.read(self)
    }

    /// For each place in `indices`, the element that it names along `axis`. The other axes broadcast.
    pub fn take_along_axis(&self, indices: &Array, axis: isize) -> Result<Array> {
        let op = "take_along_axis";
        Selection::along_axis(op, &self.spec().shape, indices, self.axis(op, axis)?)?.read(self)
    }

    /// The window of shape `sizes` that starts at `starts`, a vector with an entry for each of `axes`.
    ///
    /// The starts are not clamped: one that is negative, or whose window does not fit, is an [`Error::Index`].
    pub fn dynamic_slice(&self, starts: &Array, axes: impl Into<Axes>, sizes: &[usize]) -> Result<Array> {
        Selection::one_window("slice", self, starts, &axes.into(), sizes)?.read(self)
    }
}

impl Selection {
    pub(super) fn one_window(
        op: &'static str,
        table: &Array,
        starts: &Array,
        axes: &Axes,
        sizes: &[usize],
    ) -> Result<Selection> {
        if starts.ndim() > 1 || starts.size() > table.ndim() {
            let shape = &starts.spec().shape;
            return Err(Error::invalid(op, format!("needs one start for each axis, not shape {shape}")));
        }
        let starts = starts.flatten(0, -1)?.unstack(0)?;
        Ok(Selection::windows(op, &table.spec().shape, &starts, axes, sizes)?.unwrapped())
    }

    /// The selected elements of `table`.
    pub(super) fn read(&self, table: &Array) -> Result<Array> {
        if self.indices.is_empty() {
            return table.window(self.plain_window())?.reshape(self.shape());
        }
        let inputs = [table].into_iter().chain(&self.indices).cloned();
        let selected = Array::apply(Gather(self.addressing.clone()), inputs)?;
        if selected.size() == 0 { self.after_checks(selected) } else { Ok(selected) }
    }

    /// The transpose of [`read`](Self::read): the sum of `values` at each element of an array like `table`.
    pub(super) fn totals(&self, table: &Array, values: &Array) -> Result<Array> {
        // One zero is stored, where `zeros_like` would be filled in and then read.
        self.update(ScatterOp::Sum, &zeros(&[], values.dtype())?.broadcast_to(table.shape())?, values)
    }
}

/// `[table, indices..]`.
#[derive(Hash)]
struct Gather(Addressing);

impl Primitive for Gather {
    fn name(&self) -> &'static str {
        "gather"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new(self.0.shape.clone(), inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| self.0.with(&call.inputs[1..]).read(tangent))
    }

    fn vjp(&self, call: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        self.0.with(&call.inputs[1..]).totals(&call.inputs[0], cotangent).map(Some)
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        self.0.batched(size, inputs[0].shape()[0]).with(&inputs[1..]).read(&inputs[0])
    }
}

impl KernelRule for Gather {
    fn lower(&self, step: &mut StepBuilder) {
        let table = step.view(0);
        let (source, mut indices) = self.0.locate(&table.layout, step.views_from(1));
        let positions = 0..varying_axes(&indices);
        for index in &mut indices {
            index.values.layout = index.values.layout.select(positions.clone());
        }
        let output = step.output();
        step.push(Kernel::Gather(kernel::Gather { source: table.with_layout(source), indices, output }));
    }
}
