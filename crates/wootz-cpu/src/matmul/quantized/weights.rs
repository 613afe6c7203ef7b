//! Where packed weights lie.

use std::ops::Range;

use wootz_kernel::{DType, Quantization, QuantizedMatmul, View};

use crate::data::{Array, Matrix};
use crate::runtime::Launch;
use crate::simd::Simd;

/// One matrix of packed weights. Its groups run along its rows.
#[derive(Clone, Copy)]
pub struct PackedMatrix<'a> {
    /// How it is packed.
    pub format: Quantization,
    /// Whether a row is a line of the operand. If not, it is a step.
    pub has_lines_as_rows: bool,
    /// Words, in dense rows.
    pub codes: Matrix<'a>,
    /// One for each group, in dense rows.
    pub scales: Matrix<'a>,
    /// Laid out like the scales. A format that has none repeats the scales here.
    pub biases: Matrix<'a>,
    /// How far an index moves the codes, and the scales and biases.
    steps: [isize; 2],
}

impl PackedMatrix<'_> {
    /// Some rows, and some columns that are whole groups.
    pub fn part(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let Quantization { group_size, bits, .. } = self.format;
        assert!(columns.start.is_multiple_of(group_size) && columns.end.is_multiple_of(group_size));
        let groups = columns.start / group_size..columns.end / group_size;
        PackedMatrix {
            codes: self.codes.part(rows.clone(), columns.start * bits / 32..columns.end * bits / 32),
            scales: self.scales.part(rows.clone(), groups.clone()),
            biases: self.biases.part(rows, groups),
            ..*self
        }
    }

    /// The matrix that an index picks.
    ///
    /// # Safety
    ///
    /// The index is in range.
    pub unsafe fn picked(&self, index: isize) -> Self {
        let [words, groups] = self.steps.map(|step| step * index);
        // SAFETY: an index that is in range keeps each matrix inside its buffer.
        unsafe {
            let (scales, biases) = (self.scales.moved(groups), self.biases.moved(groups));
            PackedMatrix { codes: self.codes.moved(words), scales, biases, ..*self }
        }
    }
}

/// Some of a row's affine scales or biases, widened, and zeros after them.
///
/// This is rare enough to branch on the dtype, which spares each loop two more copies.
///
/// # Safety
///
/// The matrix has dense rows of `float16`, `bfloat16` or `float32`, which hold these elements.
#[inline(always)]
pub unsafe fn load_groups<S: Simd>(simd: S, of: Matrix, row: usize, groups: Range<usize>) -> S::Vector {
    use std::slice::from_raw_parts;
    let (first, count) = (groups.start, groups.end - groups.start);
    // SAFETY: the caller's promise.
    unsafe {
        match of.dtype() {
            DType::BF16 => simd.load_bf16(from_raw_parts(of.address(row, first), count)),
            DType::F16 => simd.load_f16(from_raw_parts(of.address(row, first), count)),
            _ => simd.load(from_raw_parts(of.address(row, first), count)),
        }
    }
}

/// The batch of a product's weights.
pub struct Weights<'a> {
    product: &'a QuantizedMatmul,
    /// The codes, the scales and the biases, each with the first element of every matrix.
    parts: [(&'a View, Array<'a>); 3],
}

impl<'a> Weights<'a> {
    /// The batch is made of the first `batch_axes` axes.
    pub fn new(launch: &Launch<'a>, product: &'a QuantizedMatmul, batch_axes: usize) -> Self {
        let packed = &product.weights;
        let views = [&packed.codes, &packed.scales, packed.biases.as_ref().unwrap_or(&packed.scales)];
        Weights { product, parts: views.map(|view| (view, Array::in_order(launch, view, 0..batch_axes))) }
    }

    /// One of the batch.
    pub fn matrix_at(&self, position: usize) -> PackedMatrix<'a> {
        let [codes, scales, biases] = self.parts.each_ref().map(|(View { layout, .. }, firsts)| {
            let rows = layout.rank() - 2;
            let shape = [layout.shape[rows], layout.shape[rows + 1]];
            // SAFETY: these are axes that the array left out, and the last one is dense.
            unsafe { firsts.matrix_at(position, shape, [layout.strides[rows], 1]) }
        });
        let QuantizedMatmul { weights, is_transposed, picks, .. } = self.product;
        let steps = picks.as_ref().map_or([0; 2], |picks| [picks.weight_indices.step, picks.scale_step]);
        PackedMatrix {
            format: weights.format,
            has_lines_as_rows: *is_transposed,
            codes,
            scales,
            biases,
            steps,
        }
    }
}
