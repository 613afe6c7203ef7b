//! The host's side of quantized.cuh.

use std::fmt;

use wootz_kernel::{DType, Packed, Quantization, QuantizationMode};

use super::super::product::{Matrix, Product};
use crate::launch::{Args, Queue};
use crate::plan::render::type_name;

/// Packed matrices. The rows of `codes` and `scales` are their lines, along which the groups run.
pub struct Weights<'a> {
    pub packed: &'a Packed,
    pub codes: Matrix,
    pub scales: Matrix,
    /// What they unpack to.
    pub dtype: DType,
}

impl Weights<'_> {
    /// How many weights a thread takes at once.
    pub fn run(&self) -> usize {
        let Quantization { mode, bits, .. } = self.packed.format;
        if bits == 8 || mode == QuantizationMode::Nvfp4 { 16 } else { 32 }
    }

    /// The memory that one weight takes, with its share of the scales.
    pub fn bytes_each(&self) -> f64 {
        let Quantization { bits, group_size, .. } = self.packed.format;
        let of_group: usize = self.packed.views().skip(1).map(|view| view.dtype.size()).sum();
        bits as f64 / 8.0 + of_group as f64 / group_size as f64
    }

    /// About how many instructions unpack one weight: in pairs of halves if `may_pair`, else as a float.
    pub fn instructions(&self, may_pair: bool) -> f64 {
        match self.packed.format {
            Quantization { mode: QuantizationMode::Affine, bits: 4 | 8, .. } if may_pair => 2.25,
            Quantization { mode: QuantizationMode::Affine, .. } => 4.5,
            _ => 8.0,
        }
    }

    pub fn format(&self) -> Format {
        let Quantization { mode, bits, .. } = self.packed.format;
        let words = self.run() * bits / 32;
        let has_vectors = words.is_power_of_two() && self.codes.aligned_lines(words).is_some();
        Format { dtype: self.dtype, mode, bits, width: if has_vectors { words } else { 1 } }
    }

    /// Whether quantized_row.cuh can read them: their format, and the alignment of 128 weights.
    pub fn suit_a_row(&self) -> bool {
        let Packed {
            format: Quantization { bits: 4, group_size: group @ (64 | 128), .. },
            biases: Some(biases),
            ..
        } = self.packed
        else {
            return false;
        };
        let groups = 128 / group;
        self.dtype == DType::BF16
            && self.format().width == 4
            && [&self.codes, &self.scales].iter().all(|matrix| i32::try_from(matrix.row_stride * 4).is_ok())
            && self.scales.aligned_lines(groups).is_some()
            && (self.scales.depth | biases.layout.offset).is_multiple_of(groups)
    }

    /// Writes the `QuantizedBatch`.
    pub fn write(&self, product: &Product, args: &mut Args, queue: &dyn Queue) {
        let Packed { format, codes, scales, biases } = self.packed;
        for view in [codes, scales, biases.as_ref().unwrap_or(scales)] {
            args.pointer(queue.start_of(view));
        }
        args.index(self.codes.row_stride * 4, true)
            .index(self.scales.row_stride * scales.dtype.size() as isize, true);
        let [lines, length] = self.packed.sizes();
        args.narrow(lines).narrow(length).narrow(format.group_size.ilog2() as usize);
        product.write_batches(&self.codes, 1, args);
        product.write_batches(&self.scales, 1, args);
    }
}

/// The `Format` of quantized.cuh. It prints as that type.
#[derive(Clone, Copy, Hash)]
pub struct Format {
    pub dtype: DType,
    mode: QuantizationMode,
    bits: usize,
    width: usize,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Format { dtype, mode, bits, width } = *self;
        write!(f, "Format<{}, Mode::{mode:?}, {bits}, {width}>", type_name(dtype))
    }
}
