//! Layers with parameters, named and shaped as PyTorch's and MLX's are.

use crate::{Array, DType, Result, addmm, ones, random, tree};

/// `x × weightᵀ + bias` along the last axis.
///
/// ```
/// # use wootz::{nn::Linear, *};
/// let weight = Array::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// let layer = Linear { weight, bias: Some(Array::from_slice(&[0.5f32, 0.0], &[2])?) };
/// assert_eq!(layer.forward(&ones(&[2], DType::F32)?)?.to_vec::<f32>()?, [3.5, 7.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Array,
    /// `[outputs]`.
    pub bias: Option<Array>,
}
tree!(Linear { weight, bias });

impl Linear {
    /// Parameters drawn uniformly from `±1 / √inputs`.
    pub fn new(inputs: usize, outputs: usize, bias: bool) -> Result<Linear> {
        let bound = (inputs.max(1) as f64).sqrt().recip();
        let drawn = |shape: &[usize]| random::uniform(-bound, bound, shape, DType::F32, None);
        Ok(Linear { weight: drawn(&[outputs, inputs])?, bias: bias.then(|| drawn(&[outputs])).transpose()? })
    }

    /// `[.., inputs]` to `[.., outputs]`.
    pub fn forward(&self, x: &Array) -> Result<Array> {
        match &self.bias {
            Some(bias) => addmm(bias, x, &self.weight.t()?, 1.0, 1.0),
            None => x.matmul(&self.weight.t()?),
        }
    }
}

/// A table with a vector for each index.
///
/// ```
/// # use wootz::{nn::Embedding, *};
/// let table = Embedding { weight: arange(0, 6, 1, DType::F32)?.reshape(&[3, 2])? };
/// let vector = table.forward(&scalar(2)?)?;
/// assert_eq!(vector.to_vec::<f32>()?, [4.0, 5.0]);
/// assert_eq!(table.as_linear().forward(&vector)?.to_vec::<f32>()?, [5.0, 23.0, 41.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Embedding {
    /// `[entries, width]`.
    pub weight: Array,
}
tree!(Embedding { weight });

impl Embedding {
    /// Normally distributed vectors, whose length is about 1.
    pub fn new(entries: usize, width: usize) -> Result<Embedding> {
        let deviation = (width.max(1) as f64).sqrt().recip();
        Ok(Embedding { weight: random::normal(0.0, deviation, &[entries, width], DType::F32, None)? })
    }

    /// Integers `[..]` to vectors `[.., width]`.
    pub fn forward(&self, indices: &Array) -> Result<Array> {
        self.weight.take(indices, 0)
    }

    /// The layer that scores a vector against every entry, for a model whose output is tied to its input.
    pub fn as_linear(&self) -> Linear {
        Linear { weight: self.weight.clone(), bias: None }
    }
}

/// [`Array::rms_norm`] with a learnt scale.
///
/// ```
/// # use wootz::{nn::RmsNorm, *};
/// let x = Array::from_slice(&[4.0f32, -4.0], &[2])?;
/// assert_eq!(RmsNorm::new(2, 48.0)?.forward(&x)?.to_vec::<f32>()?, [0.5, -0.5]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct RmsNorm {
    /// `[width]`.
    pub weight: Array,
    /// What is added to the mean square.
    pub eps: f64,
}
tree!(RmsNorm { weight });

impl RmsNorm {
    /// With a scale of one.
    pub fn new(width: usize, eps: f64) -> Result<RmsNorm> {
        Ok(RmsNorm { weight: ones(&[width], DType::F32)?, eps })
    }

    /// Divides the last axis by its root mean square, and scales it.
    pub fn forward(&self, x: &Array) -> Result<Array> {
        x.rms_norm(Some(&self.weight), self.eps)
    }
}
