//! Products with weights that stay packed.

use wootz_kernel::{self as kernel, Kernel, Layout, View};

use super::Quantized;
use super::convert::{NVFP4_RANGE, per_matrix};
use super::orientation::{Orientation, relaid};
use crate::eval::Epilogue;
use crate::graph::{Call, Cotangents, Lowering, Primitive, ProductRule, Spec, Tangents};
use crate::ops::axes::named;
use crate::ops::broadcast::with_rank;
use crate::ops::factors::{product_shape, split_batch, without_vector_axes};
use crate::{Array, DType, Result, Shape, keep, zeros};

const OP: &str = "quantized_matmul";

/// `x × wᵀ`, as in a linear layer, or without `transpose`, `x × w`. Batch axes broadcast, and `x` may be a vector.
///
/// The weights are unpacked a tile at a time, and the elementwise ops that follow join the kernel. The result has the
/// dtype of `x`, promoted with any affine scales and biases. `x` and those have derivatives.
///
/// ```
/// # use wootz::*;
/// let w = quantize(&full(&[3, 64], 0.5, DType::F32)?, quantization("mxfp4", None, None)?, None)?;
/// assert_eq!(quantized_matmul(&ones(&[64], DType::F32)?, &w, true)?.to_vec::<f32>()?, [32.0; 3]);
/// # Ok::<(), Error>(())
/// ```
pub fn quantized_matmul(x: &Array, w: &Quantized, transpose: bool) -> Result<Array> {
    let orientation = Orientation { format: w.format, is_transposed: transpose };
    let (dtype, [left, right]) = orientation.check(OP, x, w)?;
    let matrices = product_shape(OP, &left, &right)?;
    let shape = without_vector_axes(&matrices, [x.ndim() == 1, false]);
    if dtype == DType::F64 {
        return x.matmul(&orientation.expanded(w)?);
    } else if x.size() == 0 || shape.size() == 0 {
        return zeros(&shape, dtype);
    } else if let Some(global) = &w.global_scale {
        let unscaled = Quantized { global_scale: None, ..w.clone() };
        let product = quantized_matmul(&wide_in_range(x)?.reshape(&left)?, &unscaled, transpose)?;
        return (product * (per_matrix(global)? / NVFP4_RANGE)).astype(dtype)?.reshape(&shape);
    }
    QuantizedMatmul(orientation).of(&x.astype(dtype)?.reshape(&left)?, &w.with_dtype(dtype)?)?.reshape(&shape)
}

/// `x` in a dtype that its product with weights which lack their global scale does not overflow.
pub(super) fn wide_in_range(x: &Array) -> Result<Array> {
    x.astype(if x.dtype() == DType::F16 { DType::F32 } else { x.dtype() })
}

/// `[x, codes, scales, biases?]`, of one rank, with batch axes that broadcast.
#[derive(Clone, Copy, Hash)]
struct QuantizedMatmul(Orientation);

impl QuantizedMatmul {
    /// Folds the last batch axes into the rows of `x`, as far as the weights are the same along them. One tall product
    /// unpacks the weights once, where a batch of short ones does so for each.
    fn of(self, x: &Array, w: &Quantized) -> Result<Array> {
        let shape = product_shape(OP, x.shape(), &self.0.right_shape(w.scales.shape()))?;
        let left = with_rank(x.shape(), shape.len());
        let (of_w, _) = split_batch(&with_rank(w.scales.shape(), shape.len()));
        let rows_from = |axis: usize| left[axis..=of_w.len()].iter().product::<usize>();
        let folds = |&axis: &usize| of_w[axis] == 1 && rows_from(axis) <= Shape::MAX_LENGTH;
        let kept = of_w.len() - (0..of_w.len()).rev().take_while(folds).count();

        let x =
            x.reshape(&Shape::from(&left[..kept]).followed_by(&[rows_from(kept), left[left.len() - 1]]))?;
        let w = w.map(|part| {
            part.reshape(&Shape::from(&of_w[..kept]).followed_by(&split_batch(part.shape()).1))
        })?;
        Array::apply(self, [x].into_iter().chain(w.parts()))?.reshape(&shape)
    }
}

/// `matrices` summed over the batch axes along which `like` is broadcast.
fn summed_like(like: &Array, matrices: &Array) -> Result<Array> {
    let broadcast: Vec<_> = (0..like.ndim() - 2).filter(|&axis| like.shape()[axis] == 1).collect();
    matrices.sum(keep(named(broadcast)))
}

impl Primitive for QuantizedMatmul {
    fn name(&self) -> &'static str {
        OP
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        let right = self.0.right_shape(inputs[2].shape());
        Ok(Spec::new(product_shape(OP, inputs[0].shape(), &right)?, inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Product(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        self.0.jvp(call.inputs, tangents, |x, w| self.of(x, w))
    }

    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        Ok(self.vjps(call, cotangent, &[0, 1, 2, 3].map(|input| input == wrt))?.swap_remove(wrt))
    }

    fn vjps(&self, call: &Call, cotangent: &Array, wanted: &[bool]) -> Result<Cotangents> {
        let (x, w) = (&call.inputs[0], self.0.weights(call.inputs));
        let of_x = || summed_like(x, &QuantizedMatmul(self.0.flipped()).of(cotangent, &w)?);
        self.0.vjps(call.inputs, wanted, of_x, || summed_like(&w.scales, &x.mt()?.matmul(cotangent)?))
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        self.of(&inputs[0], &self.0.mapped_weights(inputs, size)?)
    }
}

impl ProductRule for QuantizedMatmul {
    fn lower(&self, inputs: Vec<View>, epilogue: &mut Epilogue) -> Kernel {
        let (x, Orientation { is_transposed, .. }) = (&inputs[0], self.0);
        let right = self.0.right_shape(&inputs[2].layout.shape);
        let shape = product_shape(OP, &x.layout.shape, &right).expect("infer checked it");
        let (batch, _) = split_batch(&shape);
        let real_axes = || (0..shape.len()).filter(|&axis| batch.get(axis) != Some(&1));
        let spread = |layout: &Layout| {
            let mut spread = layout.broadcast(&batch.followed_by(&layout.shape[batch.len()..]));
            spread.strides[batch.len()..].copy_from_slice(&layout.strides[batch.len()..]);
            spread.select(real_axes())
        };
        let weights = relaid(self.0.packed(&inputs[1..], |view| epilogue.row_major(view)), spread);
        let (epilogue, outputs) = epilogue.over(&real_axes().map(|axis| shape[axis]).collect::<Shape>());
        let a = x.with_layout(spread(&x.layout));
        Kernel::QuantizedMatmul(kernel::QuantizedMatmul {
            a,
            weights,
            is_transposed,
            picks: None,
            epilogue,
            outputs,
        })
    }
}
