//! Products with weights that stay packed in memory.

use crate::{DType, Formula, Indices, View};

/// How a code and its group's scale make a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum QuantizationMode {
    /// `code · scale + bias`, with 1 to 6 or 8 bits, in groups of 32, 64 or 128.
    Affine,
    /// `E2M1(code) · 2^(scale − 127)`, with 4 bits, in groups of 32.
    Mxfp4,
    /// `E4M3(code) · 2^(scale − 127)`, with 8 bits, in groups of 32.
    Mxfp8,
    /// `E2M1(code) · E4M3(scale)`, with 4 bits, in groups of 16.
    Nvfp4,
}

/// How weights are packed.
///
/// The codes of a row form one little-endian stream of bits, stored as `uint32`, so codes of 3, 5 and 6 bits straddle
/// words. An E2M1 code is a sign bit above a choice of 0, 0.5, 1, 1.5, 2, 3, 4 and 6. E4M3 has an exponent bias of 7,
/// subnormal numbers and no infinity; its greatest magnitude, `0x7f`, is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quantization {
    /// What the codes mean.
    pub mode: QuantizationMode,
    /// How many neighbours in a row share a scale.
    pub group_size: usize,
    /// The width of a code.
    pub bits: usize,
}

/// A batch of packed matrices `[batch.., rows, columns]`, where `columns` is a multiple of the group's size.
///
/// The last axis of each view is dense. The others have any strides, zero and negative ones too.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Packed {
    /// How they are packed.
    pub format: Quantization,
    /// `uint32 [batch.., rows, columns · bits / 32]`.
    pub codes: View,
    /// `[batch.., rows, columns / group_size]`: of the product's dtype if the mode is affine, else `uint8`.
    pub scales: View,
    /// If the mode is affine. They have the dtype, shape and strides of the scales.
    pub biases: Option<View>,
}

impl Packed {
    /// `[rows, columns]` of one matrix, unpacked.
    pub fn sizes(&self) -> [usize; 2] {
        let shape = &self.scales.layout.shape;
        [shape[shape.len() - 2], shape[shape.len() - 1] * self.format.group_size]
    }

    /// The codes, the scales and any biases.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        [&self.codes, &self.scales].into_iter().chain(&self.biases)
    }
}

/// Which matrices the positions of a [`QuantizedMatmul`] take. All is as for [`GatheredMatmul`](crate::GatheredMatmul).
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Picks {
    /// Picks the matrix of `a`.
    pub a_indices: Option<Indices>,
    /// Picks the weights. Its step moves the codes.
    pub weight_indices: Indices,
    /// The step of the same indices through the scales and the biases.
    pub scale_step: isize,
    /// Whether `weight_indices` are expected to come in few runs.
    pub is_sorted: bool,
}

/// `outputs = epilogue(round(a × Wᵀ))`, or `a × W`, for packed weights `W`. They are unpacked a tile at a time.
///
/// `a` is `float16`, `bfloat16` or `float32`, and is never quantised. Sums are kept in `float32`. A weight may be rounded
/// to `a`'s dtype, or a group's scale and bias may be applied to its sums of `a · code` and of `a`. Sizes, strides and
/// the order of a sum are as for [`Matmul`](crate::Matmul).
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct QuantizedMatmul {
    /// `[batch.., m, k]`.
    pub a: View,
    /// `[batch.., n, k]` if transposed, else `[batch.., k, n]`.
    pub weights: Packed,
    /// Whether the groups run along `k`, as in a linear layer.
    pub is_transposed: bool,
    /// With these, there is one batch axis, the epilogue only stores the product, and the one output is contiguous.
    pub picks: Option<Picks>,
    /// Evaluated over `[batch.., m, n]`, with [`Op::Product`](crate::Op::Product) as the rounded result.
    pub epilogue: Formula,
    /// Where each of the epilogue's results goes.
    pub outputs: Vec<View>,
}

impl QuantizedMatmul {
    /// The dtype of `a` and of the product.
    pub fn dtype(&self) -> DType {
        self.a.dtype
    }

    /// The lengths of the batch axes.
    pub fn batch(&self) -> &[usize] {
        &self.a.layout.shape[..self.a.layout.rank() - 2]
    }

    /// `[m, n, k]`.
    pub fn sizes(&self) -> [usize; 3] {
        let (shape, last) = (&self.a.layout.shape, self.a.layout.rank() - 1);
        [shape[last - 1], self.weights.sizes()[usize::from(!self.is_transposed)], shape[last]]
    }

    /// The index arrays, in the order in which they are checked.
    pub fn indices(&self) -> impl Iterator<Item = &Indices> {
        self.picks.iter().flat_map(|picks| picks.a_indices.iter().chain([&picks.weight_indices]))
    }
}
