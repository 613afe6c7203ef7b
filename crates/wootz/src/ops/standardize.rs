//! Normalising along any axes: the heart of batch, instance and group norm.

use super::axes::named;
use super::operand::inexact;
use crate::graph::Call;
use crate::{Array, Axes, Error, Result, Shape, keep};

/// The result of [`Array::standardize`].
#[derive(Clone, Debug)]
pub struct Standardized {
    /// In the input's shape.
    pub output: Array,
    /// Without the reduced axes, and in `float32` for a half type.
    pub mean: Array,
    /// As `mean`. It divides by the count, not by one less.
    pub variance: Array,
}

impl Array {
    /// `(x - mean) / sqrt(variance + eps) · weight + bias`, with the mean and variance along `axes`.
    ///
    /// `affine` is the weight and the bias, in the shape of the other axes. Half types compute in `float32`,
    /// but neither this nor its gradient stores a wide copy.
    ///
    /// ```
    /// # use wootz::*;
    /// let batch = Array::from_slice(&[1.0f32, 10.0, 3.0, 30.0], &[2, 2])?;
    /// let normalised = batch.standardize(0, None, 0.0)?;
    /// assert_eq!(normalised.output.to_vec::<f32>()?, [-1.0, -1.0, 1.0, 1.0]);
    /// assert_eq!(normalised.variance.to_vec::<f32>()?, [1.0, 100.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn standardize(
        &self,
        axes: impl Into<Axes>,
        affine: Option<[&Array; 2]>,
        eps: f64,
    ) -> Result<Standardized> {
        let op = "standardize";
        let axes = named(axes.into().resolve(op, self.ndim())?);
        let affine = affine.iter().flatten();
        let dtype = inexact(affine.clone().fold(self.dtype(), |dtype, other| dtype.promote(other.dtype())));
        if !dtype.is_float() {
            return Err(Error::DType { op, found: dtype, needed: "real numbers" });
        }
        let x = self.astype(dtype)?;
        let mean = x.widened()?.mean(keep(axes.clone()))?;
        let variance = centred(&x, &mean)?.square()?.mean(keep(axes.clone()))?;
        let factor = (&variance + eps).rsqrt()?;
        let statistics = [mean.squeeze(axes.clone())?, variance.squeeze(axes.clone())?];
        if let Some(other) = affine.clone().find(|other| other.shape() != statistics[0].shape()) {
            let [input, needed, found] =
                [self, &statistics[0], other].map(|array| Shape::from(array.shape()));
            let reason = format!("input {input} needs a weight and bias of shape {needed}, not {found}");
            return Err(Error::invalid(op, reason));
        }
        let affine = affine.map(|other| other.astype(mean.dtype())?.reshape(mean.shape()));
        let affine = affine.collect::<Result<Vec<_>>>()?;
        let scale = affine.first().map_or_else(|| factor.clone(), |weight| &factor * weight);
        let output = affine.iter().skip(1).fold(centred(&x, &mean)? * &scale, |scaled, bias| scaled + bias);
        let saved = [x].into_iter().chain(affine).chain([mean, factor, scale]);
        let output =
            output.astype(dtype)?.with_gradient(saved, move |call, dy| gradients(&axes, call, dy))?;
        let [mean, variance] = statistics;
        Ok(Standardized { output, mean, variance })
    }
}

/// Each kernel calls this for itself. Shared between two, the result would be stored.
fn centred(x: &Array, mean: &Array) -> Result<Array> {
    x.widened()?.sub(mean)
}

/// Two sums give the gradients of the weight and the bias, and all that `x` needs for one more pass.
fn gradients(axes: &Axes, call: &Call, dy: &Array) -> Result<Vec<Array>> {
    let [x, affine @ .., mean, factor, scale] = call.inputs else { unreachable!("standardize saves these") };
    let count = (x.size() / mean.size().max(1)) as f64;
    let of_bias = dy.widened()?.sum(keep(axes.clone()))?;
    let of_weight = (dy.widened()? * centred(x, mean)?).sum(keep(axes.clone()))? * factor;
    let through_statistics = (centred(x, mean)? * (&of_weight * factor) + &of_bias) * count.recip();
    let dx = (dy.widened()? - through_statistics) * scale;
    Ok([dx.astype(x.dtype())?, of_weight, of_bias].into_iter().take(1 + affine.len()).collect())
}
