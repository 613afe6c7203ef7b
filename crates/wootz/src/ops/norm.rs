//! RMS and layer normalisation, each in one pass over memory.

use wootz_kernel::{Kernel, Rows, RowsOp};

use super::axes::named;
use super::broadcast::with_rank;
use super::operand::inexact;
use crate::eval::StepBuilder;
use crate::graph::{Call, Inputs, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, DType, Error, Result, Shape, keep};

impl Array {
    /// `x / sqrt(mean(x²) + eps) · weight` along the last axis. Half types compute in `float32`.
    pub fn rms_norm(&self, weight: Option<&Array>, eps: f64) -> Result<Array> {
        self.normalised(false, weight, None, eps)
    }

    /// `(x - mean) / sqrt(var + eps) · weight + bias` along the last axis. Half types compute in `float32`.
    pub fn layer_norm(&self, weight: Option<&Array>, bias: Option<&Array>, eps: f64) -> Result<Array> {
        self.normalised(true, weight, bias, eps)
    }

    fn normalised(
        &self,
        centred: bool,
        weight: Option<&Array>,
        bias: Option<&Array>,
        eps: f64,
    ) -> Result<Array> {
        let inputs = [self].into_iter().chain(weight).chain(bias);
        // As in MLX, a bias joins the promotion only beside a weight.
        let promoted = weight.into_iter().chain(weight.and(bias));
        let dtype = inexact(promoted.fold(self.dtype(), |dtype, input| dtype.promote(input.dtype())));
        let inputs = inputs.map(|input| input.astype(dtype)).collect::<Result<Inputs>>()?;
        Array::apply(
            Norm { centred, eps, weight: weight.map(|_| 1), bias: bias.map(|_| inputs.len() - 1) },
            inputs,
        )
    }
}

/// `[x, weight?, bias?]`.
#[derive(Clone, Copy)]
struct Norm {
    centred: bool,
    eps: f64,
    /// Which input is the weight.
    weight: Option<usize>,
    /// Which input is the bias.
    bias: Option<usize>,
}

fn wide(x: &Array) -> Result<Array> {
    x.astype(x.dtype().widened())
}

impl Norm {
    fn centre(&self, x: Array) -> Result<Array> {
        Ok(if self.centred { &x - x.mean(keep(-1))? } else { x })
    }

    /// The rows before weight and bias, and the factor that normalised them.
    fn unit_rows(&self, x: &Array) -> Result<(Array, Array)> {
        let x = self.centre(wide(x)?)?;
        let factor = (x.square()?.mean(keep(-1))? + self.eps).rsqrt()?;
        Ok((x * &factor, factor))
    }

    /// The Jacobian of the unit rows times `t`. It is symmetric, so this serves both directions.
    fn jacobian(&self, x: &Array, t: Array) -> Result<Array> {
        let (unit, factor) = self.unit_rows(x)?;
        let along_row = (&unit * &t).mean(keep(-1))?;
        Ok((self.centre(t)? - unit * along_row) * factor)
    }

    fn weighted(&self, call: &Call, t: Array) -> Array {
        self.weight.iter().fold(t, |t, &weight| t * &call.inputs[weight])
    }
}

impl Primitive for Norm {
    fn name(&self) -> &'static str {
        if self.centred { "layer_norm" } else { "rms_norm" }
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        let (op, x) = (self.name(), inputs[0].spec());
        let row = &x.shape[inputs[0].axis(op, -1)?..];
        if let Some(other) = inputs[1..].iter().find(|other| other.shape() != row) {
            let (found, row) = (&other.spec().shape, Shape::from(row));
            return Err(Error::invalid(
                op,
                format!("input {} needs a weight or bias of shape {row}, not {found}", x.shape),
            ));
        }
        if x.dtype == DType::C64 {
            return Err(Error::DType { op, found: x.dtype, needed: "real numbers" });
        }
        Ok(x.clone())
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        let x = &call.inputs[0];
        let total = tangents.sum(|wrt, tangent| {
            Ok(Some(match wrt {
                0 => self.weighted(call, self.jacobian(x, wide(tangent)?)?),
                _ if self.weight == Some(wrt) => self.unit_rows(x)?.0 * tangent,
                _ => tangent.broadcast_to(x.shape())?,
            }))
        });
        total?.map(|total| total.astype(x.dtype())).transpose()
    }

    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        let (x, over_rows) = (&call.inputs[0], named(0..cotangent.ndim() - 1));
        let term = match wrt {
            0 => self.jacobian(x, self.weighted(call, wide(cotangent)?))?,
            _ if self.weight == Some(wrt) => (self.unit_rows(x)?.0 * cotangent).sum(over_rows)?,
            _ => cotangent.sum(over_rows)?,
        };
        term.astype(x.dtype()).map(Some)
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        let (x, vectors) = (&inputs[0], &inputs[1..]);
        if vectors.iter().all(|vector| vector.shape()[0] == 1) {
            let shared = vectors.iter().map(|vector| vector.squeeze(0));
            return Array::apply(
                *self,
                [Ok(x.clone())].into_iter().chain(shared).collect::<Result<Inputs>>()?,
            );
        }
        // The kernel takes one weight for all rows, so each example's own is applied afterwards.
        let per_example = |input: usize| {
            let (examples, row) = inputs[input].shape().split_at(1);
            inputs[input].reshape(&Shape::from(examples).followed_by(&with_rank(row, x.ndim() - 1)))
        };
        let mut y = wide(x)?.normalised(self.centred, None, None, self.eps)?;
        if let Some(weight) = self.weight {
            y = y * per_example(weight)?;
        }
        if let Some(bias) = self.bias {
            y = y + per_example(bias)?;
        }
        y.astype(x.dtype())
    }
}

impl KernelRule for Norm {
    fn lower(&self, step: &mut StepBuilder) {
        let eps = self.eps;
        let rows = Rows {
            op: if self.centred { RowsOp::LayerNorm { eps } } else { RowsOp::RmsNorm { eps } },
            input: step.view(0),
            weight: self.weight.map(|input| step.view(input)),
            bias: self.bias.map(|input| step.view(input)),
            output: step.output(),
        };
        step.push(Kernel::Rows(rows));
    }
}
