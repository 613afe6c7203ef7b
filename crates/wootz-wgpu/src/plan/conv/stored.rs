//! The stored operand as a matrix of terms by filters. A cotangent is one already, and a weight is copied.

use wootz_kernel::{DType, Formula, Layout, Map, Op, Result, View};

use super::Problem;
use crate::Gpu;
use crate::plan::Job;
use crate::shader::Queue;

impl Problem<'_> {
    /// What [`stored_matrix`](Problem::stored_matrix) gives, but for the buffer of a copy.
    ///
    /// A copy is `float32` in rows of whole vectors, unless that is too large for the adapter.
    pub(super) fn planned_matrix(&self, gpu: &Gpu) -> View {
        if self.is_gradient {
            return self.stored.clone();
        }
        let (depth, columns) = (self.shape.depth(), self.columns());
        let padded = columns.next_multiple_of(4);
        let fits = depth * padded <= gpu.binding_bytes / DType::F32.size();
        let (dtype, pitch) = if fits { (DType::F32, padded) } else { (self.stored.dtype, columns) };
        let layout = Layout { shape: [depth, columns].into(), ..Layout::contiguous(&[depth, pitch]) };
        View { dtype, layout, ..*self.stored }
    }

    /// `[terms, groups · filters]`.
    pub(super) fn stored_matrix(&self, gpu: &Gpu, queue: &mut dyn Queue) -> Result<View> {
        let mut matrix = self.planned_matrix(gpu);
        if self.is_gradient {
            return Ok(matrix);
        }
        let rows = [self.shape.depth(), matrix.layout.strides[0] as usize];
        matrix.buffer = queue.scratch(matrix.dtype, &rows)?.buffer;

        let filters_last = self.stored.layout.select([2, 3, 4, 5, 0, 1]);
        let to = matrix.layout.reshape(&filters_last.shape).expect("axes are only split");
        let mut formula = Formula::copy_of(self.stored.with_layout(filters_last));
        if matrix.dtype != self.stored.dtype {
            formula.expr.results[0] = formula.expr.push(Op::Cast(formula.expr.results[0]), matrix.dtype);
        }
        let copy = Map { formula, outputs: vec![matrix.with_layout(to)] };
        copy.enqueue(&copy.plans(gpu)[0], gpu, queue)?;
        Ok(matrix)
    }
}
