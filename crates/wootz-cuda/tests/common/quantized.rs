//! Products with packed weights.

use wootz_kernel::{
    DType, Kernel, Layout, Packed, Picks, Quantization, QuantizationMode, QuantizedMatmul, View,
};

use super::Problem;
use super::sparse::Sparse;

/// A product whose buffer 1 holds the codes, then the scales, then the biases.
#[derive(Clone, Copy, Debug)]
pub struct Quantized {
    pub dense: Problem,
    pub format: Quantization,
    /// The positions and the matrices that they pick from, by indices in buffer 3, and whether those are sorted.
    pub picks: Option<(usize, usize, bool)>,
}

impl Quantized {
    /// Affine weights in groups of 64.
    pub fn new(dense: Problem, bits: usize) -> Quantized {
        Quantized {
            dense,
            format: Quantization { mode: QuantizationMode::Affine, group_size: 64, bits },
            picks: None,
        }
    }

    pub fn in_groups_of(self, group_size: usize) -> Quantized {
        Quantized { format: Quantization { group_size, ..self.format }, ..self }
    }

    pub fn gathered(self, positions: usize, experts: usize, is_sorted: bool) -> Quantized {
        Quantized { picks: Some((positions, experts, is_sorted)), ..self }
    }

    /// The same picks among dense matrices.
    pub fn sparse(&self) -> Option<Sparse> {
        self.picks.map(|(positions, experts, is_sorted)| {
            Sparse::gathered(self.dense, positions, experts, is_sorted)
        })
    }

    /// All the matrices of weights.
    pub fn packed(&self) -> Packed {
        let (Problem { dtype, batch, sizes: [_, n, k], transposed, .. }, format) = (self.dense, self.format);
        let (rows, columns) = if transposed[1] { (n, k) } else { (k, n) };
        let (count, mut bytes) = (self.picks.map_or(batch, |picks| picks.1), 0);
        let mut next = |dtype: DType, length| {
            let layout =
                Layout { offset: bytes / dtype.size(), ..Layout::contiguous(&[count, rows, length]) };
            bytes += layout.size() * dtype.size();
            View { buffer: 1, dtype, layout }
        };
        let (is_affine, groups) = (format.mode == QuantizationMode::Affine, columns / format.group_size);
        Packed {
            format,
            codes: next(DType::U32, columns * format.bits / 32),
            scales: next(if is_affine { dtype } else { DType::U8 }, groups),
            biases: is_affine.then(|| next(dtype, groups)),
        }
    }

    /// How many elements of the product's dtype fill each of the four buffers.
    pub fn counts(&self) -> [usize; 4] {
        let batch = self.picks.map_or(self.dense.batch, |picks| picks.0);
        let [a, _, output, further] = Problem { batch, ..self.dense }.counts();
        let bytes: usize = self.packed().views().map(View::bytes).sum();
        [a, bytes.div_ceil(self.dense.dtype.size()), output, further]
    }

    pub fn kernel(&self) -> Kernel {
        let batch = self.picks.map_or(self.dense.batch, |picks| picks.0);
        let (matmul, mut weights) = (Problem { batch, ..self.dense }.matmul(), self.packed());
        let picks = self.sparse().map(|sparse| {
            let Kernel::GatheredMatmul(gathered) = sparse.kernel() else { unreachable!() };
            let mut weight_indices = gathered.b_indices.clone();
            weight_indices.step = weights.codes.layout.strides[0];
            let scale_step = weights.scales.layout.strides[0];
            for view in [&mut weights.codes, &mut weights.scales].into_iter().chain(&mut weights.biases) {
                let shape = [batch, view.layout.shape[1], view.layout.shape[2]];
                (view.layout.shape, view.layout.strides[0]) = (shape.into(), 0);
            }
            Picks { a_indices: None, weight_indices, scale_step, is_sorted: gathered.is_sorted }
        });
        Kernel::QuantizedMatmul(QuantizedMatmul {
            a: matmul.a,
            weights,
            is_transposed: self.dense.transposed[1],
            picks,
            epilogue: matmul.epilogue,
            outputs: matmul.outputs,
        })
    }
}

impl From<Quantized> for Kernel {
    fn from(quantized: Quantized) -> Kernel {
        quantized.kernel()
    }
}
