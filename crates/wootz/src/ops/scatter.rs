//! Adding to rows by index.

use wootz_kernel::{self as kernel, Kernel};

use super::gather::{counting_first, row_indices, rows_shape};
use crate::eval::StepBuilder;
use crate::graph::{Absorbs, Call, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, DType, Operand, Result};

impl Array {
    /// This array with `updates` added to the rows that [`take_rows(indices)`](Self::take_rows) reads.
    ///
    /// Every duplicate counts, in a fixed order. Half types add in `float32`.
    pub fn add_rows(&self, indices: &[Array], updates: impl Into<Operand>) -> Result<Array> {
        let (dtype, indices) = (self.dtype(), row_indices("add_rows", self, indices)?);
        let updates = updates.into().spread("add_rows", &rows_shape(self, &indices), dtype)?;
        if updates.size() == 0 {
            return Ok(self.clone());
        }
        let wide = if dtype == DType::Bool { DType::I64 } else { dtype.widened() };
        Array::apply(ScatterAdd, [self.astype(wide)?, updates.astype(wide)?].into_iter().chain(indices))?
            .astype(dtype)
    }
}

/// `[table, updates, indices..]`.
struct ScatterAdd;

impl Primitive for ScatterAdd {
    fn name(&self) -> &'static str {
        "add_rows"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(inputs[0].spec().clone())
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.or_zeros(call, 0)?.add_rows(&call.inputs[2..], tangents.or_zeros(call, 1)?).map(Some)
    }

    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        if wrt == 0 { Ok(cotangent.clone()) } else { cotangent.take_rows(&call.inputs[2..]) }.map(Some)
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        let indices = [&[counting_first(size, inputs[2].ndim())?], &inputs[2..]].concat();
        inputs[0].repeat_first_axis(size)?.add_rows(&indices, &inputs[1])
    }
}

impl KernelRule for ScatterAdd {
    fn absorbs(&self, input: usize) -> Absorbs {
        if input == 0 { Absorbs::Writer } else { Absorbs::Nothing }
    }

    fn lower(&self, step: &mut StepBuilder) {
        let target = step.output();
        step.write(0, target.clone()); // donation removes this copy when it can
        let (updates, indices) = (step.view(1), step.views_from(2));
        step.push(Kernel::Scatter(kernel::Scatter { target, indices, updates }));
    }
}
