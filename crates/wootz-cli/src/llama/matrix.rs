//! Weight matrices that may be packed, and how a checkpoint says that they are.

use std::collections::BTreeMap;

use anyhow::Context;
use serde::Deserialize;
use serde_json::Value;
use wootz::io::Arrays;
use wootz::nn::{Embedding, Linear, QuantizedEmbedding, QuantizedLinear};
use wootz::{Array, Path, Quantization, Result, Tree, concatenate, eval, quantization, quantize};

/// A linear layer, or a table of embeddings.
#[derive(Clone)]
pub enum Matrix {
    Dense(Linear),
    Packed(QuantizedLinear),
}

impl Matrix {
    /// With random weights.
    pub fn new(inputs: usize, outputs: usize, bias: bool) -> Result<Matrix> {
        Linear::new(inputs, outputs, bias).map(Matrix::Dense)
    }

    pub fn pack(&mut self, format: Quantization) -> Result<()> {
        if let Matrix::Dense(layer) = self {
            *self = Matrix::Packed(layer.quantized(format)?);
        }
        Ok(())
    }

    /// One matrix with the outputs of all, if they are stored alike. One product of a single row reads it sooner than
    /// several read its parts.
    pub fn joined(all: &[Matrix]) -> Result<Option<Matrix>> {
        if all.iter().any(|matrix| matrix.format() != all[0].format()) {
            return Ok(None);
        }
        let arrays: Vec<_> = all.iter().map(Tree::arrays).collect();
        let join = |at: usize| concatenate(&arrays.iter().map(|own| own[at].clone()).collect::<Vec<_>>(), 0);
        Ok(Some(all[0].with_arrays((0..arrays[0].len()).map(join).collect::<Result<Vec<_>>>()?)))
    }

    fn format(&self) -> Option<Quantization> {
        if let Matrix::Packed(layer) = self { Some(layer.weight.format) } else { None }
    }

    pub fn forward(&self, x: &Array) -> Result<Array> {
        match self {
            Matrix::Dense(layer) => layer.forward(x),
            Matrix::Packed(layer) => layer.forward(x),
        }
    }

    pub fn rows(&self, indices: &Array) -> Result<Array> {
        match self {
            Matrix::Dense(layer) => Embedding { weight: layer.weight.clone() }.forward(indices),
            Matrix::Packed(layer) => QuantizedEmbedding { weight: layer.weight.clone() }.forward(indices),
        }
    }
}

impl Tree for Matrix {
    fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array)) {
        match self {
            Matrix::Dense(layer) => layer.visit(at, visit),
            Matrix::Packed(layer) => layer.visit(at, visit),
        }
    }
}

/// The formats of those matrices for which a checkpoint has scales.
pub struct Formats {
    usual: Quantization,
    by_name: BTreeMap<String, Quantization>,
}

impl Formats {
    pub fn all(usual: Quantization) -> Formats {
        Formats { usual, by_name: BTreeMap::new() }
    }

    /// From MLX's `quantization`: a format, and under the names of matrices, any others.
    pub fn parse(json: &Value) -> anyhow::Result<Formats> {
        #[derive(Deserialize)]
        struct Settings {
            mode: Option<String>,
            group_size: Option<usize>,
            bits: Option<usize>,
        }
        let format = |json: &Value| {
            let Settings { mode, group_size, bits } = serde_path_to_error::deserialize(json)?;
            anyhow::Ok(quantization(mode.as_deref().unwrap_or("affine"), group_size, bits)?)
        };
        let mut formats = Formats::all(format(json)?);
        for (name, own) in json.as_object().into_iter().flatten().filter(|(_, own)| own.is_object()) {
            formats.by_name.insert(name.clone(), format(own).context(name.clone())?);
        }
        Ok(formats)
    }

    pub fn of(&self, name: &str) -> Quantization {
        *self.by_name.get(name).unwrap_or(&self.usual)
    }
}

/// `weights` with every matrix packed whose rows are whole groups. Each is freed before the next is converted.
pub fn packed(weights: Arrays, format: Quantization) -> Result<Arrays> {
    let mut converted = Arrays::new();
    for (name, weight) in weights {
        let fits = weight.dtype().is_float()
            && matches!(weight.shape(), [_, row] if row.is_multiple_of(format.group_size));
        let Some(layer) = name.strip_suffix(".weight").filter(|_| fits) else {
            converted.insert(name, weight);
            continue;
        };
        let parts = quantize(&weight, format, None)?;
        eval(&parts)?;
        converted
            .extend(parts.named_arrays().into_iter().map(|(part, array)| (format!("{layer}.{part}"), array)));
    }
    Ok(converted)
}
