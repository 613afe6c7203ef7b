//! Layers for images, which are `[batch, height, width, channels]`.

use crate::{Array, Conv, DType, Error, Result, Shape, conv2d, ones, random, tree, zeros};

/// [`conv2d`] with learnt filters.
///
/// ```
/// # use wootz::{nn::Conv2d, *};
/// let layer = Conv2d::new(3, 8, [5, 5], true, Conv::default().stride(2).padding(2))?;
/// assert_eq!(layer.forward(&zeros(&[1, 32, 20, 3], DType::F32)?)?.shape(), [1, 16, 10, 8]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Conv2d {
    /// `[filters, height, width, channels]`, as in MLX. PyTorch has the channels second.
    pub weight: Array,
    /// `[filters]`.
    pub bias: Option<Array>,
    /// Stride, padding and the rest.
    pub settings: Conv,
}
tree!(Conv2d { weight, bias });

impl Conv2d {
    /// Parameters drawn uniformly from `±1 / √(a filter's size)`. Each filter reads `channels` channels: with
    /// groups, those of one group.
    pub fn new(
        channels: usize,
        filters: usize,
        taps: [usize; 2],
        bias: bool,
        settings: Conv,
    ) -> Result<Conv2d> {
        let [height, width] = taps;
        let bound = (channels as f64 * height as f64 * width as f64).max(1.0).sqrt().recip();
        let drawn = |shape: &[usize]| random::uniform(-bound, bound, shape, DType::F32, None);
        let weight = drawn(&[filters, height, width, channels])?;
        Ok(Conv2d { weight, bias: bias.then(|| drawn(&[filters])).transpose()?, settings })
    }

    /// `[batch, height, width, channels]` to `[batch, height, width, filters]`.
    pub fn forward(&self, x: &Array) -> Result<Array> {
        let y = conv2d(x, &self.weight, &self.settings)?;
        match &self.bias {
            Some(bias) => y.add(bias),
            None => Ok(y),
        }
    }
}

/// Batch normalisation for inference: `x × scale + shift` along the last axis.
///
/// [`eval`](crate::eval) the layer once after [`fold`](Self::fold). From then on it costs no kernel of its
/// own, as it joins the convolution before it.
///
/// ```
/// # use wootz::{nn::FoldedBatchNorm, *};
/// let one = |value: f64| full(&[1], value, DType::F32);
/// let norm = FoldedBatchNorm::fold(&one(6.0)?, &one(1.0)?, &one(2.0)?, &one(3.0)?, 1.0)?;
/// assert_eq!(norm.forward(&one(4.0)?)?.item::<f32>()?, (4.0 - 2.0) / 2.0 * 6.0 + 1.0);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct FoldedBatchNorm {
    /// `[channels]`.
    pub scale: Array,
    /// `[channels]`.
    pub shift: Array,
}
tree!(FoldedBatchNorm { scale, shift });

impl FoldedBatchNorm {
    /// One that changes nothing.
    pub fn new(channels: usize) -> Result<FoldedBatchNorm> {
        Ok(FoldedBatchNorm { scale: ones(&[channels], DType::F32)?, shift: zeros(&[channels], DType::F32)? })
    }

    /// The layer that computes `(x - mean) / √(variance + eps) × weight + bias`. Half types fold in `float32`.
    pub fn fold(
        weight: &Array,
        bias: &Array,
        mean: &Array,
        variance: &Array,
        eps: f64,
    ) -> Result<FoldedBatchNorm> {
        let shapes = [weight, bias, mean, variance].map(|array| Shape::from(array.shape()));
        if weight.ndim() != 1 || shapes.iter().any(|shape| *shape != shapes[0]) {
            let [weight, bias, mean, variance] = shapes;
            let found = format!("weight {weight}, bias {bias}, mean {mean} and variance {variance}");
            return Err(Error::invalid("batch_norm", format!("needs vectors of one length, not {found}")));
        }
        let scale = weight.div(variance.widened()?.add(eps)?.sqrt()?)?;
        Ok(FoldedBatchNorm { shift: bias.sub(mean.mul(&scale)?)?, scale })
    }

    /// Computes in the precision of the scale. A half type comes back as itself, rounded once.
    pub fn forward(&self, x: &Array) -> Result<Array> {
        let y = x.mul(&self.scale)?.add(&self.shift)?;
        if x.dtype().is_half() { y.astype(x.dtype()) } else { Ok(y) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_of_another_length_are_not_broadcast() -> Result<()> {
        let (long, short) = (ones(&[4], DType::F32)?, ones(&[1], DType::F32)?);
        let error = FoldedBatchNorm::fold(&long, &long, &short, &long, 0.0).unwrap_err().to_string();
        assert!(error.contains("mean (1"), "{error}");
        Ok(())
    }

    #[test]
    fn a_convolution_adds_its_bias() -> Result<()> {
        let (weight, bias) = (ones(&[2, 1, 1, 3], DType::F32)?, Array::from_slice(&[1.0f32, 2.0], &[2])?);
        let layer = Conv2d { weight, bias: Some(bias), settings: Conv::default() };
        assert_eq!(layer.forward(&ones(&[1, 1, 2, 3], DType::F32)?)?.to_vec::<f32>()?, [4.0, 5.0, 4.0, 5.0]);
        Ok(())
    }
}
