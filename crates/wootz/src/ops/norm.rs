//! RMS and layer normalisation, each in one pass over memory.

use std::hash::{Hash, Hasher};

use wootz_kernel::{Kernel, Rows, RowsOp};

use super::axes::named;
use super::broadcast::with_rank;
use super::operand::inexact;
use crate::eval::StepBuilder;
use crate::graph::{Inputs, Joint, JointCall, KernelRule, Lowering, Spec, Tangents};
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
        Norm { centred, eps, weight: weight.map(|_| 1), bias: bias.map(|_| inputs.len() - 1) }.of(inputs)
    }
}

/// `[x, weight?, bias?]`. It is joint so that the gradients share the rows' moments.
#[derive(Clone, Copy)]
struct Norm {
    centred: bool,
    eps: f64,
    /// Which input is the weight.
    weight: Option<usize>,
    /// Which input is the bias.
    bias: Option<usize>,
}

impl Hash for Norm {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Norm { centred, eps, weight, bias } = self;
        (centred, eps.to_bits(), weight, bias).hash(state);
    }
}

/// One over the length of a row.
fn share(x: &Array) -> Result<f64> {
    Ok((x.dim(-1)? as f64).recip())
}

/// The mean of each row. Dividing first makes it one kernel.
fn row_means(terms: Array) -> Result<Array> {
    (&terms * share(&terms)?).sum(keep(-1))
}

/// Rows, and the moments that normalise them.
///
/// What two kernels share is stored. So only numbers for whole rows are shared here, and each kernel gets its
/// own nodes for the elements: it reads them in their own dtype, and no wider copy is made.
struct Moments<'a> {
    x: &'a Array,
    mean: Option<Array>,
    factor: Array,
}

impl Moments<'_> {
    fn centred(x: &Array, mean: &Option<Array>) -> Result<Array> {
        Ok(mean.iter().fold(x.widened()?, |x, mean| x - mean))
    }

    /// The rows before weight and bias.
    fn unit_rows(&self) -> Result<Array> {
        Ok(Self::centred(self.x, &self.mean)? * &self.factor)
    }

    /// The Jacobian of the unit rows times `t`. It is symmetric, so this serves both directions.
    fn jacobian(&self, t: impl Fn() -> Result<Array>) -> Result<Array> {
        let centred = || Self::centred(self.x, &self.mean);
        // Factors that a whole row shares are applied to its sum, in the small kernel that computes `factor`.
        let slope = (centred()? * t()?).sum(keep(-1))? * &self.factor * share(self.x)? * &self.factor;
        let mean = self.mean.as_ref().map(|_| row_means(t()?)).transpose()?;
        Ok((Self::centred(&t()?, &mean)? - centred()? * slope) * &self.factor)
    }
}

impl Norm {
    fn of(self, inputs: Inputs) -> Result<Array> {
        Ok(Array::apply_joint(self, inputs)?.remove(0))
    }

    fn moments<'a>(&self, x: &'a Array) -> Result<Moments<'a>> {
        let mean = self.centred.then(|| row_means(x.widened()?)).transpose()?;
        let factor = (Moments::centred(x, &mean)?.square()?.sum(keep(-1))? * share(x)? + self.eps).rsqrt()?;
        Ok(Moments { x, mean, factor })
    }

    fn weighted(&self, call: &JointCall, t: Array) -> Array {
        self.weight.iter().fold(t, |t, &weight| t * &call.inputs[weight])
    }
}

impl Joint for Norm {
    fn name(&self) -> &'static str {
        if self.centred { "layer_norm" } else { "rms_norm" }
    }

    fn infer(&self, inputs: &[Array]) -> Result<Vec<Spec>> {
        let (op, x) = (self.name(), inputs[0].spec());
        let row = &x.shape[inputs[0].last_axis(op)?..];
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
        Ok(vec![x.clone()])
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &JointCall, tangents: &Tangents) -> Result<Vec<Option<Array>>> {
        let (x, moments) = (&call.inputs[0], self.moments(&call.inputs[0])?);
        let total = tangents.sum(|wrt, tangent| {
            Ok(Some(match wrt {
                0 => self.weighted(call, moments.jacobian(|| tangent.widened())?),
                _ if self.weight == Some(wrt) => moments.unit_rows()? * tangent,
                _ => tangent.broadcast_to(x.shape())?,
            }))
        });
        Ok(vec![total?.map(|total| total.astype(x.dtype())).transpose()?])
    }

    fn vjp(
        &self,
        call: &JointCall,
        cotangents: &[Option<Array>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Array>>> {
        let (x, cotangent) =
            (&call.inputs[0], cotangents[0].as_ref().expect("the one result has a cotangent"));
        let (moments, over_rows) = (self.moments(x)?, || named(0..x.ndim() - 1));
        let gradient = |wrt: usize| match wrt {
            0 => moments.jacobian(|| Ok(self.weighted(call, cotangent.widened()?))),
            _ if self.weight == Some(wrt) => (moments.unit_rows()? * cotangent).sum(over_rows()),
            _ => cotangent.sum(over_rows()),
        };
        (0..wanted.len())
            .map(|wrt| wanted[wrt].then(|| gradient(wrt)?.astype(x.dtype())).transpose())
            .collect()
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Vec<Array>> {
        let (x, vectors) = (&inputs[0], &inputs[1..]);
        if vectors.iter().all(|vector| vector.shape()[0] == 1) {
            let shared = vectors.iter().map(|vector| vector.squeeze(0));
            return Ok(vec![self.of([Ok(x.clone())].into_iter().chain(shared).collect::<Result<_>>()?)?]);
        }
        // The kernel takes one weight for all rows, so each example's own is applied afterwards.
        let per_example = |input: usize| {
            let (examples, row) = inputs[input].shape().split_at(1);
            inputs[input].reshape(&Shape::from(examples).followed_by(&with_rank(row, x.ndim() - 1)))
        };
        let mut y = x.widened()?.normalised(self.centred, None, None, self.eps)?;
        if let Some(weight) = self.weight {
            y = y.mul(per_example(weight)?)?;
        }
        if let Some(bias) = self.bias {
            y = y.add(per_example(bias)?)?;
        }
        Ok(vec![y.astype(x.dtype())?])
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
            output: step.result(0),
        };
        step.push(Kernel::Rows(rows));
    }
}
