//! What both quantised products know of their right operand.

use wootz_kernel::{Layout, Packed, View};

use super::bits::{grouped, unpack};
use super::{Affine, Quantization, Quantized, check_float, dequantize};
use crate::graph::{Cotangents, Tangents};
use crate::ops::broadcast::with_rank;
use crate::{Array, DType, Error, Result, Shape};

/// How the weights are packed, and which way round they are used. Both primitives start their inputs with
/// `[x, codes, scales, biases?]`.
#[derive(Clone, Copy, Hash)]
pub(super) struct Orientation {
    pub(super) format: Quantization,
    pub(super) is_transposed: bool,
}

impl Orientation {
    pub(super) fn flipped(self) -> Orientation {
        Orientation { is_transposed: !self.is_transposed, ..self }
    }

    /// Checks the operands of a product. Returns its dtype, and their shapes as matrices that can be multiplied.
    pub(super) fn check(self, op: &'static str, x: &Array, w: &Quantized) -> Result<(DType, [Shape; 2])> {
        w.check(op)?;
        let dtype = w.dtype().map_or(x.dtype(), |own| own.promote(x.dtype()));
        check_float(op, dtype)?;
        let Some(&columns) = x.shape().last() else {
            return Err(Error::invalid(op, "needs a vector or matrices on the left, not shape ()"));
        };
        let right = self.right_shape(w.scales.shape());
        match right[right.len() - 2] {
            rows if rows == columns => Ok((dtype, [with_rank(x.shape(), x.ndim().max(2)), right])),
            rows => Err(Error::InnerDims {
                op,
                left: Box::new(x.spec().shape.clone()),
                right: Box::new(right),
                columns,
                rows,
            }),
        }
    }

    /// `[.., k, n]`, from the shape of the scales.
    pub(super) fn right_shape(self, scales: &[usize]) -> Shape {
        let (mut shape, last) = (Shape::from(scales), scales.len() - 1);
        shape[last] *= self.format.group_size;
        if self.is_transposed {
            shape.swap(last - 1, last);
        }
        shape
    }

    /// The right operand in `float64`, for which there is no kernel.
    pub(super) fn expanded(self, w: &Quantized) -> Result<Array> {
        let matrices = dequantize(&w.with_dtype(DType::F64)?, Some(DType::F64))?;
        if self.is_transposed { matrices.mt() } else { Ok(matrices) }
    }

    /// How many inputs hold `x` and the weights.
    pub(super) fn operands(self) -> usize {
        if self.format.mode == Affine { 4 } else { 3 }
    }

    pub(super) fn weights(self, inputs: &[Array]) -> Quantized {
        let (codes, scales, biases) =
            (inputs[1].clone(), inputs[2].clone(), inputs[..self.operands()].get(3).cloned());
        Quantized { format: self.format, codes, scales, biases, global_scale: None }
    }

    /// For a vmap rule: the weights, for each example unless all examples share all their parts.
    pub(super) fn mapped_weights(self, inputs: &[Array], size: usize) -> Result<Quantized> {
        let w = self.weights(inputs);
        if w.parts().all(|part| part.shape()[0] == 1) {
            Ok(w)
        } else {
            w.map(|part| part.repeat_first_axis(size))
        }
    }

    /// The tangent of a `product`, which is linear in `x`, and in the scales and biases together.
    pub(super) fn jvp(
        self,
        inputs: &[Array],
        tangents: &Tangents,
        product: impl Fn(&Array, &Quantized) -> Result<Array>,
    ) -> Result<Option<Array>> {
        let (w, given) = (self.weights(inputs), tangents.0);
        let first_of_weights = (2..self.operands()).find(|&wrt| given[wrt].is_some());
        let or_zeros = |wrt: usize| given[wrt].clone().map_or_else(|| inputs[wrt].zeros_like(), Ok);
        tangents.sum(|wrt, tangent| match wrt {
            0 => product(tangent, &w).map(Some),
            _ if Some(wrt) == first_of_weights => product(
                &inputs[0],
                &Quantized { scales: or_zeros(2)?, biases: Some(or_zeros(3)?), ..w.clone() },
            )
            .map(Some),
            _ => Ok(None),
        })
    }

    /// The `wanted` cotangents, given how to find that of `x` and that of the unpacked right operand.
    pub(super) fn vjps(
        self,
        inputs: &[Array],
        wanted: &[bool],
        of_x: impl FnOnce() -> Result<Array>,
        of_right: impl FnOnce() -> Result<Array>,
    ) -> Result<Cotangents> {
        let mut cotangents: Cotangents = smallvec::smallvec![None; self.operands()];
        cotangents[0] = wanted[0].then(of_x).transpose()?;
        if self.format.mode == Affine && (wanted[2] || wanted[3]) {
            let of_weights = if self.is_transposed { of_right()?.mt()? } else { of_right()? };
            let groups = grouped(&of_weights, self.format)?;
            let weighted = || groups.astype(DType::F32)?.mul(unpack(&inputs[1], self.format)?);
            cotangents[2] =
                wanted[2].then(|| weighted()?.sum([-2, -1])?.astype(groups.dtype())).transpose()?;
            cotangents[3] = wanted[3].then(|| groups.sum([-2, -1])).transpose()?;
        }
        Ok(cotangents)
    }

    /// The views of the codes, scales and any biases, as kernels need them. Slices and broadcasts of the leading axes are
    /// read in place, and for anything else there is `row_major`.
    pub(super) fn packed(self, parts: &[View], mut row_major: impl FnMut(&View) -> View) -> Packed {
        let has_dense_rows = |view: &View| tidied(view).layout.strides.last() == Some(&1);
        let (codes, numbers) = (&parts[0], &parts[1..]);
        let strides = tidied(&numbers[0]).layout.strides;
        let numbers_fit =
            numbers.iter().all(|view| has_dense_rows(view) && tidied(view).layout.strides == strides);
        let mut usable = |view: &View, fits: bool| if fits { tidied(view) } else { tidied(&row_major(view)) };
        Packed {
            format: self.format,
            codes: usable(codes, has_dense_rows(codes)),
            scales: usable(&numbers[0], numbers_fit),
            biases: numbers.get(1).map(|biases| usable(biases, numbers_fit)),
        }
    }
}

/// A view of matrices whose axes of length 1, which may have any stride, have those of row-major matrices that are
/// repeated.
fn tidied(view: &View) -> View {
    let (Layout { shape, .. }, last) = (&view.layout, view.layout.rank() - 1);
    let mut layout = view.layout.broadcast(shape);
    for (axis, stride) in [(last, 1), (last - 1, shape[last] as isize)] {
        if shape[axis] == 1 {
            layout.strides[axis] = stride;
        }
    }
    view.with_layout(layout)
}

/// `packed` with the layout of each view changed.
pub(super) fn relaid(packed: Packed, change: impl Fn(&Layout) -> Layout) -> Packed {
    let changed = |view: View| view.with_layout(change(&view.layout));
    Packed {
        codes: changed(packed.codes),
        scales: changed(packed.scales),
        biases: packed.biases.map(changed),
        ..packed
    }
}
