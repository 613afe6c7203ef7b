//! Products with packed weights that are picked by index, as in a quantised mixture of experts.

use wootz_kernel::{self as kernel, Formula, Kernel, Picks};

use super::convert::NVFP4_RANGE;
use super::orientation::{Orientation, relaid};
use super::product::wide_in_range;
use super::{Quantized, quantized_matmul};
use crate::eval::StepBuilder;
use crate::graph::{Call, Cotangents, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::ops::factors::{split_batch, without_vector_axes};
use crate::ops::positions;
use crate::ops::sides::{Side, picked};
use crate::{Array, DType, MatrixIndices, Result, Shape, allow_tf32, gather_mm, zeros};

const OP: &str = "gather_qmm";

/// [`gather_mm`] with a right operand as in [`quantized_matmul`]. No weights are copied or expanded.
///
/// ```
/// # use wootz::*;
/// let experts = quantize(&ones(&[8, 5, 64], DType::F32)?, quantization("affine", None, None)?, None)?;
/// let routing = MatrixIndices { rhs: Some(Array::from_slice(&[7, 0, 2, 7], &[2, 2])?), ..MatrixIndices::default() };
/// assert_eq!(gather_qmm(&ones(&[2, 1, 1, 64], DType::F32)?, &experts, true, &routing)?.shape(), [2, 2, 1, 5]);
/// # Ok::<(), Error>(())
/// ```
pub fn gather_qmm(x: &Array, w: &Quantized, transpose: bool, indices: &MatrixIndices) -> Result<Array> {
    let MatrixIndices { lhs, rhs, .. } = indices;
    if lhs.is_none() && rhs.is_none() {
        return quantized_matmul(x, w, transpose);
    }
    let orientation = Orientation { format: w.format, is_transposed: transpose };
    let (dtype, [left, right]) = orientation.check(OP, x, w)?;
    if dtype == DType::F64 {
        return gather_mm(x, &orientation.expanded(w)?, indices);
    }
    let ((of_x, [m, k]), (of_w, [_, n])) = (split_batch(&left), split_batch(&right));
    let batch = indices.batch(OP, [&of_x, &of_w], [m, n])?;
    let x = if w.global_scale.is_some() { wide_in_range(x)? } else { x.astype(dtype)? };
    let rows = Side::new(OP, &x, &left, lhs, &batch)?;
    let picks = Side::new(OP, &w.scales, w.scales.shape(), rhs, &batch)?.indices;
    let picks = picks.map_or_else(|| positions(&[of_w.size()]), Ok)?;
    let shape = without_vector_axes(&batch.followed_by(&[m, n]), [x.ndim() == 1, false]);
    if k == 0 || shape.size() == 0 {
        return zeros(&shape, dtype);
    }
    let listed =
        |part: &Array| part.reshape(&Shape::from([of_w.size()]).followed_by(&split_batch(part.shape()).1));
    let primitive = GatheredQuantizedMatmul { orientation, is_sorted: indices.is_sorted() && rhs.is_some() };
    let mut product = primitive.of(rows, &w.with_dtype(dtype)?.map(listed)?, &picks)?;
    if let Some(global) = &w.global_scale {
        let each = global.reshape(&[global.size(), 1, 1])?.broadcast_to(&[of_w.size(), 1, 1])?;
        product = product * (each / NVFP4_RANGE).take(&picks, 0)?;
    }
    product.astype(dtype)?.reshape(&shape)
}

/// `[x, codes, scales, biases?, the weights' indices, x's indices?]`: lists of matrices, and vectors with an entry for
/// each product.
#[derive(Clone, Copy, Hash)]
struct GatheredQuantizedMatmul {
    orientation: Orientation,
    is_sorted: bool,
}

impl GatheredQuantizedMatmul {
    fn of(self, x: Side, w: &Quantized, picks: &Array) -> Result<Array> {
        x.grouped_by(picks, w.scales.shape()[0], self.is_sorted, |x, picks, is_sorted| {
            let inputs = [x.matrices].into_iter().chain(w.parts()).chain([picks]).chain(x.indices);
            Array::apply(GatheredQuantizedMatmul { is_sorted, ..self }, inputs)
        })
    }

    /// `x`, and the scales as a stand-in for the weights.
    fn sides(self, inputs: &[Array]) -> [Side; 2] {
        let first = self.orientation.operands();
        [(0, first + 1), (2, first)].map(|(list, indices)| Side {
            matrices: inputs[list].clone(),
            indices: inputs.get(indices).cloned(),
        })
    }

    fn picks(self, inputs: &[Array]) -> &Array {
        &inputs[self.orientation.operands()]
    }
}

impl Primitive for GatheredQuantizedMatmul {
    fn name(&self) -> &'static str {
        OP
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        let n = self.orientation.right_shape(inputs[2].shape())[2];
        Ok(Spec::new([self.picks(inputs).size(), inputs[0].shape()[1], n], inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        let indices = &call.inputs[self.orientation.operands()..];
        self.orientation.jvp(call.inputs, tangents, |x, w| {
            Array::apply(*self, [x.clone()].into_iter().chain(w.parts()).chain(indices.iter().cloned()))
        })
    }

    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        Ok(self.vjps(call, cotangent, &[0, 1, 2, 3].map(|input| input == wrt))?.swap_remove(wrt))
    }

    fn vjps(&self, call: &Call, cotangent: &Array, wanted: &[bool]) -> Result<Cotangents> {
        let ([x, weights], w) = (self.sides(call.inputs), self.orientation.weights(call.inputs));
        let back = GatheredQuantizedMatmul { orientation: self.orientation.flipped(), ..*self };
        let of_x = || x.totals(back.of(Side::in_order(cotangent.clone()), &w, self.picks(call.inputs))?);
        self.orientation.vjps(call.inputs, wanted, of_x, || weights.cotangent(&x, cotangent, allow_tf32()))
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        let ([x, _], w) = (self.sides(inputs), self.orientation.mapped_weights(inputs, size)?);
        let x = Side::batched(&x.matrices, x.indices.as_ref(), size)?;
        let picks =
            Side::batched(&w.scales, Some(self.picks(inputs)), size)?.indices.expect("they were given");
        // With a list for each example, sorted indices stay sorted.
        let is_sorted = self.is_sorted && w.scales.shape()[0] == size;
        let products = GatheredQuantizedMatmul { is_sorted, ..*self }.of(
            x,
            &w.map(|part| part.flatten(0, 1))?,
            &picks,
        )?;
        products.unflatten(0, &[size, self.picks(inputs).shape()[1]])
    }
}

impl KernelRule for GatheredQuantizedMatmul {
    fn lower(&self, step: &mut StepBuilder) {
        let mut operands = step.views_from(0);
        let mut indices = operands.split_off(self.orientation.operands()).into_iter();
        let mut weights = self.orientation.packed(&operands[1..], |view| step.row_major(view));
        let scale_step = weights.scales.layout.strides[0];
        let weight_indices = picked(&mut weights.codes, indices.next().expect("the weights are indexed"));
        let weights = relaid(weights, |layout| {
            let mut layout = layout.clone();
            (layout.shape[0], layout.strides[0]) = (weight_indices.values.layout.size(), 0);
            layout
        });
        let mut a = operands.swap_remove(0);
        let a_indices = indices.next().map(|values| picked(&mut a, values));
        let kernel = kernel::QuantizedMatmul {
            epilogue: Formula::product(a.dtype),
            a,
            weights,
            is_transposed: self.orientation.is_transposed,
            picks: Some(Picks { a_indices, weight_indices, scale_step, is_sorted: self.is_sorted }),
            outputs: vec![step.output()],
        };
        step.push(Kernel::QuantizedMatmul(kernel));
    }
}
