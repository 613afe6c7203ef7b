//! Layers whose weights are packed. Their parameters are named as in MLX's checkpoints.

use super::{Embedding, Linear};
use crate::{Array, Path, Quantization, Quantized, Result, Tree, dequantize, quantize, quantized_matmul};

/// The codes are named `weight`.
impl Tree for Quantized {
    fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array)) {
        self.codes.visit(&at.join(&"weight"), visit);
        self.scales.visit(&at.join(&"scales"), visit);
        self.biases.visit(&at.join(&"biases"), visit);
        self.global_scale.visit(&at.join(&"global_scale"), visit);
    }
}

/// A [`Linear`] with a packed weight.
///
/// ```
/// # use wootz::{nn::Linear, *};
/// let dense = Linear { weight: full(&[2, 64], 0.5, DType::F32)?, bias: Some(ones(&[2], DType::F32)?) };
/// let layer = dense.quantized(quantization("affine", None, Some(8))?)?;
/// assert_eq!(layer.forward(&ones(&[64], DType::F32)?)?.to_vec::<f32>()?, [33.0; 2]);
///
/// let names: Vec<_> = layer.named_arrays().into_iter().map(|(name, _)| name).collect();
/// assert_eq!(names, ["weight", "scales", "biases", "bias"]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct QuantizedLinear {
    /// `[outputs, inputs]`, packed.
    pub weight: Quantized,
    /// `[outputs]`.
    pub bias: Option<Array>,
}

impl Tree for QuantizedLinear {
    fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array)) {
        self.weight.visit(at, visit);
        self.bias.visit(&at.join(&"bias"), visit);
    }
}

impl QuantizedLinear {
    /// `[.., inputs]` to `[.., outputs]`, with the weights left packed.
    pub fn forward(&self, x: &Array) -> Result<Array> {
        let product = quantized_matmul(x, &self.weight, true)?;
        self.bias.iter().try_fold(product, |product, bias| product.add(bias))
    }
}

/// An [`Embedding`] with a packed table.
///
/// ```
/// # use wootz::{nn::Embedding, *};
/// let table = Embedding { weight: eye(3, 32, 0, DType::F32)? }.quantized(quantization("mxfp4", None, None)?)?;
/// let vector = table.forward(&scalar(2)?)?.astype(DType::F32)?;
/// assert_eq!(table.as_linear().forward(&vector)?.to_vec::<f32>()?, [0.0, 0.0, 1.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct QuantizedEmbedding {
    /// `[entries, width]`, packed.
    pub weight: Quantized,
}

impl Tree for QuantizedEmbedding {
    fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array)) {
        self.weight.visit(at, visit);
    }
}

impl QuantizedEmbedding {
    /// Integers `[..]` to vectors `[.., width]`, in [`dequantize`]'s default dtype. Only those rows are unpacked.
    pub fn forward(&self, indices: &Array) -> Result<Array> {
        let listed = indices.flatten(0, -1)?;
        let rows = dequantize(&self.weight.map(|part| part.take(&listed, 0))?, None)?;
        rows.unflatten(0, indices.shape())
    }

    /// The same packed table as an output layer, which scores a vector against every entry.
    pub fn as_linear(&self) -> QuantizedLinear {
        QuantizedLinear { weight: self.weight.clone(), bias: None }
    }
}

impl Linear {
    /// The nearest layer in `format`, whose groups must divide the inputs.
    pub fn quantized(&self, format: Quantization) -> Result<QuantizedLinear> {
        Ok(QuantizedLinear { weight: quantize(&self.weight, format, None)?, bias: self.bias.clone() })
    }
}

impl Embedding {
    /// The nearest table in `format`, whose groups must divide the width.
    pub fn quantized(&self, format: Quantization) -> Result<QuantizedEmbedding> {
        Ok(QuantizedEmbedding { weight: quantize(&self.weight, format, None)? })
    }
}
