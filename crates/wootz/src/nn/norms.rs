//! Layers that normalise, and then scale and shift each channel. Channels go last.

use super::FoldedBatchNorm;
use crate::{Array, Axes, DType, Error, Result, Shape, ones, tree, zeros};

/// [`Array::layer_norm`] with a learnt scale and shift.
///
/// ```
/// # use wootz::{nn::LayerNorm, *};
/// let x = Array::from_slice(&[1.0f32, 7.0], &[2])?;
/// assert_eq!(LayerNorm::new(2, 7.0)?.forward(&x)?.to_vec::<f32>()?, [-0.75, 0.75]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LayerNorm {
    /// `[width]`.
    pub weight: Array,
    /// `[width]`.
    pub bias: Option<Array>,
    /// What is added to the variance.
    pub eps: f64,
}
tree!(LayerNorm { weight, bias });

impl LayerNorm {
    /// With a scale of one and a shift of zero.
    pub fn new(width: usize, eps: f64) -> Result<LayerNorm> {
        Ok(LayerNorm { weight: ones(&[width], DType::F32)?, bias: Some(zeros(&[width], DType::F32)?), eps })
    }

    /// Brings the last axis to a mean of 0 and a variance of 1, then scales and shifts it.
    pub fn forward(&self, x: &Array) -> Result<Array> {
        x.layer_norm(Some(&self.weight), self.bias.as_ref(), self.eps)
    }
}

/// Normalises each run of neighbouring channels in each example, as PyTorch does.
///
/// ```
/// # use wootz::{nn::GroupNorm, *};
/// let x = Array::from_slice(&[1.0f32, 3.0, 40.0, 8.0], &[1, 4])?;
/// assert_eq!(GroupNorm::new(2, 4, 0.0)?.forward(&x)?.to_vec::<f32>()?, [-1.0, 1.0, 1.0, -1.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GroupNorm {
    /// `[channels]`.
    pub weight: Array,
    /// `[channels]`.
    pub bias: Array,
    /// It divides the channels.
    pub groups: usize,
    /// What is added to the variance.
    pub eps: f64,
}
tree!(GroupNorm { weight, bias });

impl GroupNorm {
    /// For `channels` in this many `groups`, with a scale of one and a shift of zero.
    pub fn new(groups: usize, channels: usize, eps: f64) -> Result<GroupNorm> {
        Ok(GroupNorm {
            weight: ones(&[channels], DType::F32)?,
            bias: zeros(&[channels], DType::F32)?,
            groups,
            eps,
        })
    }

    /// Normalises `[batch, ..spatial, channels]`.
    pub fn forward(&self, x: &Array) -> Result<Array> {
        let (channels, groups) = (channels("group_norm", x, &self.weight)?, self.groups);
        if groups == 0 || !channels.is_multiple_of(groups) {
            return Err(Error::invalid(
                "group_norm",
                format!("{channels} channels do not make {groups} groups"),
            ));
        }
        let pixels = x.shape()[1..x.ndim() - 1].iter().product();
        let grouped = x.reshape(&[x.shape()[0], pixels, groups, channels / groups])?;
        let unit = grouped.standardize([1, 3], None, self.eps)?.output.reshape(x.shape())?;
        unit.mul(&self.weight)?.add(&self.bias)
    }
}

/// Normalises each channel over the batch.
///
/// Its running statistics are in its tree, so they are saved with it, but an
/// [`Optimizer`](crate::optim::Optimizer) leaves them alone. Since [`train`](Self::train) changes them, the
/// differentiated function hands its model back beside the loss.
///
/// ```
/// # use wootz::{nn::BatchNorm, *};
/// let (norm, x) = (BatchNorm::new(1, 1e-5)?, Array::from_slice(&[4.0f32, 6.0], &[2, 1])?);
/// let ((loss, norm), gradients) = value_and_grad(|norm: &BatchNorm| {
///     let mut norm = norm.clone();
///     Ok((norm.train(&x)?.sum(..)?, norm))
/// })(&norm)?;
/// assert_eq!(norm.running_mean.item::<f32>()?, 0.5);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct BatchNorm {
    /// `[channels]`.
    pub weight: Array,
    /// `[channels]`.
    pub bias: Array,
    /// `[channels]`.
    pub running_mean: Array,
    /// `[channels]`.
    pub running_var: Array,
    /// What is added to the variance.
    pub eps: f64,
    /// The share that each batch has in the running statistics.
    pub momentum: f64,
}
tree!(BatchNorm { weight, bias, running_mean, running_var });

impl BatchNorm {
    /// With a scale of one, a shift of zero and a momentum of 0.1.
    pub fn new(channels: usize, eps: f64) -> Result<BatchNorm> {
        let (one, zero) = (|| ones(&[channels], DType::F32), || zeros(&[channels], DType::F32));
        Ok(BatchNorm {
            weight: one()?,
            bias: zero()?,
            running_mean: zero()?,
            running_var: one()?,
            eps,
            momentum: 0.1,
        })
    }

    /// Normalises `[batch, ..spatial, channels]` by its own statistics, and moves the running ones toward them.
    pub fn train(&mut self, x: &Array) -> Result<Array> {
        let count = x.size() / channels("batch_norm", x, &self.weight)?.max(1);
        if count < 2 {
            let reason = format!("training needs several values for each channel, unlike {}", x.spec().shape);
            return Err(Error::invalid("batch_norm", reason));
        }
        let batch_axes: Axes = (0..x.ndim() as isize - 1).collect();
        let batch = x.standardize(batch_axes, Some([&self.weight, &self.bias]), self.eps)?;
        let moved = |running: &Array, seen: Array| {
            let kept = running.widened()? * (1.0 - self.momentum);
            kept.add(seen * self.momentum)?.astype(running.dtype())?.stop_gradient()
        };
        let unbiased = batch.variance * (count as f64 / (count - 1) as f64);
        (self.running_mean, self.running_var) =
            (moved(&self.running_mean, batch.mean)?, moved(&self.running_var, unbiased)?);
        Ok(batch.output)
    }

    /// Normalises by the running statistics.
    pub fn forward(&self, x: &Array) -> Result<Array> {
        channels("batch_norm", x, &self.weight)?;
        self.folded()?.forward(x)
    }

    /// The layer that does what [`forward`](Self::forward) does, with its factors worked out once.
    pub fn folded(&self) -> Result<FoldedBatchNorm> {
        FoldedBatchNorm::fold(&self.weight, &self.bias, &self.running_mean, &self.running_var, self.eps)
    }
}

/// Whether the array with this dotted name is a running statistic, which no gradient moves.
pub(crate) fn is_statistic(name: &str) -> bool {
    matches!(name.rsplit('.').next(), Some("running_mean" | "running_var"))
}

/// How many channels a batch `x` has, which must be one for each weight.
fn channels(op: &'static str, x: &Array, weight: &Array) -> Result<usize> {
    match *x.shape() {
        [_, .., channels] if channels == weight.size() => Ok(channels),
        _ => {
            let (needed, found) = (weight.size(), Shape::from(x.shape()));
            Err(Error::invalid(
                op,
                format!("needs an input (batch, .., {needed}), not {found}; channels go last"),
            ))
        }
    }
}
