//! Reading the operands of attention, and writing its results.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use wootz_kernel::{Attended, AttentionShape, DType, View};

use super::panel::Panel;
use super::softmax::{Loops, Real};
use crate::data::{Along, Array, Block, Matrix, MatrixMut, Tensor, copy};
use crate::expr::{BLOCK, cast};
use crate::runtime::{Launch, carve, scratch_bytes};
use crate::simd::AnySimd;

/// What both kernels read, in `T`.
pub struct Operands<'a, T> {
    /// The instruction set.
    pub simd: AnySimd,
    /// The problem.
    pub shape: AttentionShape,
    /// The factor of the scores.
    pub scale: T,
    /// The loops between the products.
    pub loops: Box<dyn Loops<T>>,
    q: Tensor<'a, 4>,
    k: Tensor<'a, 4>,
    v: Tensor<'a, 4>,
    mask: Option<Tensor<'a, 4>>,
}

impl<'a, T: Real> Operands<'a, T> {
    /// Those of a launch.
    pub fn new(launch: &Launch<'a>, attended: &Attended) -> Self {
        let [q, k, v] = [&attended.q, &attended.k, &attended.v].map(|view| Tensor::new(launch, view));
        let mask = attended.mask.as_ref().map(|mask| Tensor::new(launch, mask));
        let (simd, scale) = (launch.simd, T::from_scalar(attended.scale.into()));
        Operands { simd, shape: attended.shape(), scale, loops: T::loops(simd), q, k, v, mask }
    }

    /// Some of a panel's keys and their values, where they are.
    pub fn block(&self, panel: &Panel, keys: Range<usize>) -> [Matrix<'a>; 2] {
        [(&self.k, self.shape.depth), (&self.v, self.shape.width)].map(|(tensor, features)| {
            let sides = [Along::axis(2, keys.len()), Along::axis(3, features)];
            tensor.matrix([panel.sequence, panel.key_head, keys.start, 0], sides)
        })
    }

    /// Copies a panel's queries, times the scale, into rows that are `pitch` apart.
    pub fn load_queries(&self, panel: &Panel, into: &mut [T], pitch: usize) {
        self.load_rows(&self.q, panel, 0..self.shape.depth, into, pitch);
        scale(&mut into[..panel.size() * pitch], self.scale);
    }

    /// Copies a panel's part of the mask, as terms to add, into dense rows. There may be none.
    pub fn load_mask<'t>(&self, panel: &Panel, keys: Range<usize>, into: &'t mut [T]) -> Option<&'t [T]> {
        let count = keys.len();
        self.load_rows(self.mask.as_ref()?, panel, keys, into, count);
        Some(&into[..panel.size() * count])
    }

    /// Copies some columns of a tensor that has a row for each query. What pads a row becomes zero.
    pub fn load_rows(
        &self,
        tensor: &Tensor<4>,
        panel: &Panel,
        columns: Range<usize>,
        into: &mut [T],
        pitch: usize,
    ) {
        if pitch > columns.len() {
            into[..panel.size() * pitch].fill(T::zero());
        }
        for (head, rows) in panel.each_head() {
            let sides = [Along::axis(2, rows.len()), Along::axis(3, columns.len())];
            let from = tensor.matrix([panel.sequence, head, panel.queries.start, columns.start], sides);
            let into = matrix_mut(&mut into[rows.start * pitch..], from.shape(), pitch);
            match from.dtype() {
                DType::Bool => self.spell_mask(from, into),
                _ => copy(self.simd, from, into),
            }
        }
    }

    fn spell_mask(&self, keeps: Matrix, mut into: MatrixMut) {
        for row in 0..keeps.shape()[0] {
            let terms = into.row_mut::<T>(row);
            if keeps.has_dense_rows() {
                self.loops.spell_mask(keeps.row(row), terms);
            } else {
                for (key, term) in terms.chunks_mut(1).enumerate() {
                    self.loops.spell_mask(&[keeps.get(row, key)], term);
                }
            }
        }
    }
}

/// An output, which is written in row-major order.
pub struct Output<'a>(AnySimd, Array<'a>);

impl<'a> Output<'a> {
    /// One of a launch's.
    pub fn new(launch: &Launch<'a>, view: &View) -> Self {
        Output(launch.simd, Array::new(launch, view))
    }

    /// Rounds `values`, and writes them from position `start` on.
    ///
    /// # Safety
    ///
    /// Nothing else uses these positions meanwhile.
    pub unsafe fn write<T: Real>(&self, start: usize, values: &[T]) {
        let (Output(simd, array), mut halves) = (self, [0_u16; BLOCK]);
        for (index, values) in values.chunks(BLOCK).enumerate() {
            let (first, mut bytes) = (start + index * BLOCK, cast_slice(values));
            if array.dtype().is_half() {
                let rounded = cast_slice_mut(&mut halves[..values.len()]);
                cast(*simd, [T::DTYPE, array.dtype()], bytes, rounded);
                bytes = rounded;
            }
            // SAFETY: it is an output, and the caller promises the rest.
            unsafe { array.write(*simd, Block::run(first..first + values.len()), bytes) };
        }
    }
}

/// Multiplies each of `values` by `factor`.
pub fn scale<T: Real>(values: &mut [T], factor: T) {
    values.iter_mut().for_each(|value| *value = *value * factor);
}

/// Rows that start `pitch` apart in `elements`.
pub fn matrix<T: Real>(elements: &[T], shape: [usize; 2], pitch: usize) -> Matrix<'_> {
    Matrix::new(cast_slice(elements), T::DTYPE, shape, pitch)
}

/// The same, to write.
pub fn matrix_mut<T: Real>(elements: &mut [T], shape: [usize; 2], pitch: usize) -> MatrixMut<'_> {
    MatrixMut::new(cast_slice_mut(elements), T::DTYPE, shape, pitch)
}

/// The scratch memory from which so many elements can be [`carved`].
pub fn bytes_for<T, const N: usize>(counts: [usize; N]) -> usize {
    scratch_bytes(&counts.map(|count| count * size_of::<T>()))
}

/// Cuts scratch memory into aligned parts of so many elements.
pub fn carved<T: Real, const N: usize>(scratch: &mut [u8], counts: [usize; N]) -> [&mut [T]; N] {
    carve(scratch, counts.map(|count| count * size_of::<T>())).map(cast_slice_mut)
}
