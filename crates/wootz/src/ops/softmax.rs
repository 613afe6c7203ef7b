//! Softmax and its logarithmic normaliser, each in one pass over memory.

use wootz_kernel::{Kernel, Rows, RowsOp};

use super::axes::AxisList;
use super::operand::inexact;
use super::reduce::reduced_shape;
use super::transpose::moved;
use crate::eval::StepBuilder;
use crate::graph::{Call, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, Axes, DType, Result, full, keep};

impl Array {
    /// `exp(x) / sum(exp(x))` along `axes`, without overflow. Half types compute in `float32`.
    pub fn softmax(&self, axes: impl Into<Axes>) -> Result<Array> {
        let axes = self.row_axes("softmax", &axes.into())?;
        let (gathered, order) = self.with_axes_last(&axes)?;
        Exponential::Softmax.of(gathered.as_rows(axes.len())?)?.reshape(gathered.shape())?.unpermuted(&order)
    }

    /// `log(sum(exp(x)))` along `axes`, without overflow. Half types compute in `float32`.
    pub fn logsumexp(&self, axes: impl Into<Axes>) -> Result<Array> {
        let axes = axes.into();
        let reduced = self.row_axes("logsumexp", &axes)?;
        let shape = reduced_shape(self.shape(), &reduced, axes.kept);
        let rows = self.with_axes_last(&reduced)?.0.as_rows(reduced.len())?;
        if rows.size() == 0 {
            return full(&shape, f64::NEG_INFINITY, rows.dtype());
        }
        Exponential::LogSumExp.of(rows)?.reshape(&shape)
    }

    /// As in MLX, naming an axis of an array that has none is the array's fault.
    fn row_axes(&self, op: &'static str, axes: &Axes) -> Result<AxisList> {
        if axes.count().is_some_and(|count| count > 0) {
            self.last_axis(op)?;
        }
        axes.resolve(op, self.ndim())
    }

    fn with_axes_last(&self, axes: &[usize]) -> Result<(Array, AxisList)> {
        let order = moved(self.ndim(), axes, self.ndim() - axes.len());
        Ok((self.permuted(order.clone())?, order))
    }

    /// In floating point, with the last `count` axes as one.
    fn as_rows(&self, count: usize) -> Result<Array> {
        let x = self.astype(inexact(self.dtype()))?;
        if count == 0 { x.expand_dims(-1) } else { x.flatten(-(count as isize), -1) }
    }
}

/// Along the last axis, which `LogSumExp` keeps with length 1.
#[derive(Clone, Copy, PartialEq, Hash)]
enum Exponential {
    Softmax,
    LogSumExp,
}

impl Exponential {
    fn of(self, rows: Array) -> Result<Array> {
        if rows.dtype() != DType::C64 {
            return Array::apply(self, [rows]);
        }
        if rows.size() == 0 {
            return Ok(rows);
        }
        // The kernel is for real numbers.
        let largest = rows.max(keep(-1))?.stop_gradient()?;
        let terms = (rows - &largest).exp()?;
        let total = terms.sum(keep(-1))?;
        Ok(if self == Self::Softmax { terms / total } else { total.log()? + largest })
    }
}

/// Softmax's Jacobian, `diag(y) - y·yᵀ`, times `t`. It is symmetric, so this serves both directions.
fn softmax_jacobian(y: &Array, t: &Array) -> Result<Array> {
    let mean = (y.widened()? * t.widened()?).sum(keep(-1))?;
    (y.widened()? * (t.widened()? - mean)).astype(y.dtype())
}

impl Primitive for Exponential {
    fn name(&self) -> &'static str {
        if *self == Self::Softmax { "softmax" } else { "logsumexp" }
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        let x = &inputs[0];
        match self {
            Self::Softmax => Ok(x.spec().clone()),
            Self::LogSumExp => Ok(Spec::new(reduced_shape(x.shape(), &[x.ndim() - 1], true), x.dtype())),
        }
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| match self {
            Self::Softmax => softmax_jacobian(call.output, tangent),
            Self::LogSumExp => (call.inputs[0].softmax(-1)? * tangent).sum(keep(-1)),
        })
    }

    fn vjp(&self, call: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        match self {
            Self::Softmax => softmax_jacobian(call.output, cotangent).map(Some),
            Self::LogSumExp => Ok(Some(call.inputs[0].softmax(-1)? * cotangent)),
        }
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        Array::apply(*self, [inputs[0].clone()])
    }
}

impl KernelRule for Exponential {
    fn lower(&self, step: &mut StepBuilder) {
        let op = if *self == Self::Softmax { RowsOp::Softmax } else { RowsOp::LogSumExp };
        let (input, output) = (step.view(0), step.output());
        step.push(Kernel::Rows(Rows { op, input, weight: None, bias: None, output }));
    }
}
