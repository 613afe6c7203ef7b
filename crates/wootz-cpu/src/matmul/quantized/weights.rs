//! Where packed weights lie.

use std::ops::Range;

use wootz_kernel::{DType, Quantization, QuantizedMatmul, View, bf16, f16};

use crate::data::{Array, Matrix};
use crate::runtime::Launch;
use crate::simd::{Simd, Widen, prefetch};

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

/// The affine scales and biases of a matrix, for loops that cannot afford to check their places.
#[derive(Clone, Copy)]
pub struct Terms {
    dtype: DType,
    /// The first scale and the first bias.
    firsts: [*const u8; 2],
    /// The bytes from one row to the next, and from one group to the next.
    strides: [isize; 2],
    /// The bytes from a term that is read to one that is fetched.
    ahead: isize,
}

impl Terms {
    /// Each load fetches the same groups `rows_ahead`.
    pub fn new(matrix: &PackedMatrix, rows_ahead: usize) -> Terms {
        let PackedMatrix { scales, biases, .. } = matrix;
        let (dtype, size) = (scales.dtype(), scales.dtype().size() as isize);
        assert!(matches!(dtype, DType::F16 | DType::BF16 | DType::F32));
        assert!(biases.dtype() == dtype && biases.shape() == scales.shape());
        // The stride of a single row means nothing.
        assert!(biases.strides() == scales.strides() || scales.shape()[0] == 1);
        let pitch = scales.strides()[0] * size;
        let firsts = [scales.address(0, 0), biases.address(0, 0)];
        Terms { dtype, firsts, strides: [pitch, size], ahead: rows_ahead as isize * pitch }
    }

    /// For each of some rows, a vector of scales and one of biases, with zeros after the last group.
    ///
    /// This is rare enough to branch on the dtype, which spares each loop two more copies.
    ///
    /// # Safety
    ///
    /// The matrix is still borrowed, and has these rows and groups.
    #[inline(always)]
    pub unsafe fn load<S: Simd, const N: usize>(
        &self,
        simd: S,
        rows: [usize; N],
        groups: Range<usize>,
    ) -> [[S::Vector; 2]; N] {
        // SAFETY: the caller's promise, and the type is the matrix's.
        unsafe {
            match self.dtype {
                DType::BF16 => self.load_as::<S, bf16, N>(simd, rows, groups),
                DType::F16 => self.load_as::<S, f16, N>(simd, rows, groups),
                _ => self.load_as::<S, f32, N>(simd, rows, groups),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`load`](Self::load), and the terms are `T`s.
    #[inline(always)]
    unsafe fn load_as<S: Simd, T: Widen, const N: usize>(
        &self,
        simd: S,
        rows: [usize; N],
        groups: Range<usize>,
    ) -> [[S::Vector; 2]; N] {
        let mut loaded = [[simd.splat(0.0); 2]; N];
        for at in 0..N {
            let offset = rows[at] as isize * self.strides[0] + groups.start as isize * self.strides[1];
            for (vector, first) in loaded[at].iter_mut().zip(self.firsts) {
                let first = first.wrapping_offset(offset);
                prefetch::<2>(first.wrapping_offset(self.ahead));
                // SAFETY: the caller's promise.
                let terms =
                    unsafe { std::slice::from_raw_parts(first.cast::<T>(), groups.end - groups.start) };
                *vector = T::load(simd, terms);
            }
        }
        loaded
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
