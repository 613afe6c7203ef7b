//! Matrix products that skip masked blocks.

use wootz_kernel::{self as kernel, Kernel};

use super::factors::{factors, matrix_shapes, product_shape, real_dtype, split_batch, without_vector_axes};
use crate::eval::StepBuilder;
use crate::graph::{Call, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, DType, Error, Result, allow_tf32, zeros};

const OP: &str = "block_masked_mm";

/// The masks of [`block_masked_mm`]. An entry covers one square block, counted from the top left.
///
/// Each broadcasts to the product's batch axes, followed by the count of blocks, partial ones included, along each axis
/// of its matrix. A vector has one such axis.
#[derive(Clone, Debug, Default)]
pub struct BlockMasks {
    /// Of the left operand.
    pub lhs: Option<Array>,
    /// Of the right operand.
    pub rhs: Option<Array>,
    /// Of the result.
    pub out: Option<Array>,
}

/// `((a ⊙ lhs) × (b ⊙ rhs)) ⊙ out`, in blocks of `block`, which is 32 or 64. Shapes are as for [`Array::matmul`].
///
/// A bool mask selects, and any other multiplies. A block whose entry is false or zero is neither read nor multiplied,
/// so a NaN in it, or in a block that faces it, does not spread through it. Gradients skip the same blocks.
///
/// ```
/// # use wootz::*;
/// let (scores, values) = (ones(&[64, 64], DType::F32)?, ones(&[64], DType::F32)?);
/// let causal = BlockMasks { lhs: Some(tri(2, 2, 0, DType::Bool)?), ..BlockMasks::default() };
/// let sums = block_masked_mm(&scores, &values, 32, &causal)?;
/// assert_eq!(sums.index(31..33)?.to_vec::<f32>()?, [32.0, 64.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn block_masked_mm(a: &Array, b: &Array, block: usize, masks: &BlockMasks) -> Result<Array> {
    let masks = [&masks.lhs, &masks.rhs, &masks.out];
    if masks.iter().all(|mask| mask.is_none()) {
        return a.matmul(b);
    } else if block != 32 && block != 64 {
        return Err(Error::invalid(OP, format!("the block size is 32 or 64, not {block}")));
    }
    let (dtype, [left, right]) = (real_dtype(OP, a, b)?, matrix_shapes(OP, a, b)?);
    let matrices = product_shape(OP, &left, &right)?;
    let ((batch, [m, n]), k) = (split_batch(&matrices), left[left.len() - 1]);
    let is_vector = [a.ndim() == 1, b.ndim() == 1];

    let fitted = |mask: &Option<Array>, sizes: [usize; 2], is_vector: [bool; 2]| {
        let Some(mask) = mask else { return Ok(None) };
        let full = batch.followed_by(&sizes.map(|size| size.div_ceil(block)));
        let mask = if mask.dtype() == DType::Bool { mask } else { &mask.astype(dtype)? };
        mask.broadcast_for(OP, &without_vector_axes(&full, is_vector))?.reshape(&full).map(Some)
    };
    let mut fitted_masks = [
        fitted(masks[0], [m, k], [is_vector[0], false])?,
        fitted(masks[1], [k, n], [false, is_vector[1]])?,
        fitted(masks[2], [m, n], is_vector)?,
    ];
    let shape = without_vector_axes(&matrices, is_vector);
    if k == 0 || shape.size() == 0 {
        return zeros(&shape, dtype);
    }

    let mut a = a.astype(dtype)?.reshape(&left)?.broadcast_to(&batch.followed_by(&[m, k]))?;
    let b = b.astype(dtype)?.reshape(&right)?;
    // A sparse layer on a batch of inputs is one tall product, and so is the gradient of its weight.
    let shares_b = b.ndim() == 2
        && masks[1].as_ref().is_none_or(|mask| mask.ndim() <= b.ndim() - usize::from(is_vector[1]));
    let blocks_align = m.is_multiple_of(block) || (masks[0].is_none() && masks[2].is_none());
    if shares_b && blocks_align && batch.size() * m <= crate::Shape::MAX_LENGTH {
        a = a.flatten(0, -2)?;
        for (mask, is_of_b) in fitted_masks.iter_mut().zip([false, true, false]) {
            let first = |mask: &Array| mask.index(vec![0.into(); batch.len()]);
            *mask = mask
                .as_ref()
                .map(|mask| if is_of_b { first(mask) } else { mask.flatten(0, -2) })
                .transpose()?;
        }
    }
    let b = b.broadcast_to(&split_batch(a.shape()).0.followed_by(&[k, n]))?;
    Operands { factors: [a, b], masks: fitted_masks }.multiply(block, allow_tf32())?.reshape(&shape)
}

/// Two matrices, then the masks of both and of their product. All have the same batch axes.
#[derive(Clone)]
struct Operands {
    factors: [Array; 2],
    masks: [Option<Array>; 3],
}

impl Operands {
    fn multiply(self, block: usize, allow_tf32: bool) -> Result<Array> {
        let has_mask = self.masks.each_ref().map(Option::is_some);
        if has_mask == [false; 3] {
            return self.factors[0].matmul(&self.factors[1]);
        }
        let inputs = self.factors.into_iter().chain(self.masks.into_iter().flatten());
        Array::apply(MaskedMatmul { block, allow_tf32, has_mask }, inputs)
    }

    /// The product that gives the cotangent of factor `wrt`. Its output has that factor's mask.
    fn transposed(&self, cotangent: &Array, wrt: usize) -> Result<Operands> {
        let (other, [of_a, of_b, of_output]) = (self.factors[1 - wrt].mt()?, self.masks.clone());
        let turned = |mask: Option<Array>| mask.as_ref().map(Array::mt).transpose();
        Ok(match wrt {
            0 => Operands { factors: [cotangent.clone(), other], masks: [of_output, turned(of_b)?, of_a] },
            _ => Operands { factors: [other, cotangent.clone()], masks: [turned(of_a)?, of_output, of_b] },
        })
    }
}

/// The inputs are those of [`Operands`] that are present.
#[derive(Clone, Copy, Hash)]
struct MaskedMatmul {
    block: usize,
    allow_tf32: bool,
    has_mask: [bool; 3],
}

impl MaskedMatmul {
    fn masks<T>(self, present: impl IntoIterator<Item = T>) -> [Option<T>; 3] {
        let mut present = present.into_iter();
        self.has_mask.map(|has_mask| if has_mask { present.next() } else { None })
    }

    fn operands(self, inputs: &[Array]) -> Operands {
        Operands { factors: [inputs[0].clone(), inputs[1].clone()], masks: self.masks(inputs[2..].to_vec()) }
    }

    /// The sum of `x · y` in each block.
    fn block_sums(self, x: &Array, y: &Array) -> Result<Array> {
        let (batch, matrix) = split_batch(x.shape());
        let [rows, columns] = matrix.map(|length| length.div_ceil(self.block));
        let mut widths = vec![(0, 0); batch.len()];
        widths.extend(matrix.map(|length| (0, length.next_multiple_of(self.block) - length)));
        let terms = x.widened()?.mul(y)?.pad(&widths, 0)?;
        terms
            .reshape(&batch.followed_by(&[rows, self.block, columns, self.block]))?
            .sum([-3, -1])?
            .astype(x.dtype())
    }
}

impl Primitive for MaskedMatmul {
    fn name(&self) -> &'static str {
        OP
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new(product_shape(OP, inputs[0].shape(), inputs[1].shape())?, inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    /// It is linear in each input.
    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.sum(|wrt, tangent| {
            let mut inputs = call.inputs.to_vec();
            inputs[wrt] = tangent.clone();
            Array::apply(*self, inputs).map(Some)
        })
    }

    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        let operands = self.operands(call.inputs);
        let Some(mask) = self.masks(2..).iter().position(|&input| input == Some(wrt)) else {
            return operands.transposed(cotangent, wrt)?.multiply(self.block, self.allow_tf32).map(Some);
        };
        // A mask scales the output of one of the three products. Its gradient is dense, as a zero entry has one too.
        let (mut product, facing) = match mask {
            2 => (operands, cotangent),
            factor => (operands.transposed(cotangent, factor)?, &call.inputs[factor]),
        };
        product.masks[2] = None;
        self.block_sums(facing, &product.multiply(self.block, self.allow_tf32)?).map(Some)
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        Array::apply(*self, Array::for_each_example(inputs, size)?)
    }
}

impl KernelRule for MaskedMatmul {
    fn lower(&self, step: &mut StepBuilder) {
        let (factors, [a_mask, b_mask, output_mask]) =
            (factors(step, self.allow_tf32), self.masks(step.views_from(2)));
        let block = self.block;
        step.push(Kernel::MaskedMatmul(kernel::MaskedMatmul { factors, block, a_mask, b_mask, output_mask }));
    }
}
