//! Matrix products over parts of the inner axis.

use wootz_kernel::{self as kernel, Kernel};

use super::creation::positions;
use super::factors::{factors, matrix_shapes, product_shape, real_dtype, split_batch};
use crate::eval::StepBuilder;
use crate::graph::{Call, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, BlockMasks, DType, Error, Result, allow_tf32, block_masked_mm, select, zeros};

const OP: &str = "segmented_mm";

/// `a[.., start..end] × b[start..end, ..]` of two matrices, for each pair along the last axis of `segments`.
///
/// Segments may overlap, and one with `end ≤ start` gives zeros. A bound that is negative or beyond the inner axis is
/// an [`Error::Index`].
///
/// ```
/// # use wootz::*;
/// let (a, b) = (ones(&[1, 5], DType::F32)?, ones(&[5, 1], DType::F32)?);
/// let segments = Array::from_slice(&[0, 2, 1, 5, 3, 3], &[3, 2])?;
/// assert_eq!(segmented_mm(&a, &b, &segments)?.to_vec::<f32>()?, [2.0, 4.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn segmented_mm(a: &Array, b: &Array, segments: &Array) -> Result<Array> {
    if (a.ndim(), b.ndim(), segments.shape().last()) != (2, 2, Some(&2)) {
        let [a, b, segments] = [a, b, segments].map(|array| &array.spec().shape);
        return Err(Error::invalid(
            OP,
            format!("needs two matrices and pairs, not shapes {a}, {b} and {segments}"),
        ));
    } else if !segments.dtype().is_integer() {
        return Err(Error::DType { op: OP, found: segments.dtype(), needed: "integer segments" });
    }
    let (dtype, [left, right]) = (real_dtype(OP, a, b)?, matrix_shapes(OP, a, b)?);
    let bounds = [segments.index((crate::Index::Ellipsis, 0))?, segments.index((crate::Index::Ellipsis, 1))?];
    if left[1] == 0 {
        return zeros(&bounds[0].spec().shape.followed_by(&[left[0], right[1]]), dtype);
    }
    SegmentedMatmul { allow_tf32: allow_tf32() }.of([a.astype(dtype)?, b.astype(dtype)?], bounds)
}

/// `[a, b, starts, ends]`, all with the same batch axes.
#[derive(Clone, Copy, Hash)]
pub(super) struct SegmentedMatmul {
    pub(super) allow_tf32: bool,
}

impl SegmentedMatmul {
    /// Repeats two matrices for each segment.
    pub(super) fn of(self, [a, b]: [Array; 2], bounds: [Array; 2]) -> Result<Array> {
        let repeated =
            |matrix: &Array| matrix.broadcast_to(&bounds[0].spec().shape.followed_by(matrix.shape()));
        Array::apply(self, [repeated(&a)?, repeated(&b)?].into_iter().chain(bounds))
    }
}

impl Primitive for SegmentedMatmul {
    fn name(&self) -> &'static str {
        OP
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new(product_shape(OP, inputs[0].shape(), inputs[1].shape())?, inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents
            .bilinear(call, |a, b| Array::apply(*self, [a, b].into_iter().chain(&call.inputs[2..]).cloned()))
    }

    /// The dense gradient within each segment. A mask skips the blocks that lie outside it.
    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        const BLOCK: usize = 64;
        let [a, b, starts, ends] = call.inputs else { unreachable!("it has four inputs") };
        let (batch, [_, k]) = split_batch(a.shape());
        let bound = |bounds: &Array| bounds.astype(DType::I64)?.reshape(&batch.followed_by(&[1, 1]));
        let meets_segment = |width: usize| {
            let firsts = positions(&[k.div_ceil(width)])? * width as i64;
            firsts.less(bound(ends)?)?.logical_and((firsts + width as i64).greater(bound(starts)?)?)
        };
        // The gradient of `b` is that of `a` in the transposed product.
        let (left, right) =
            if wrt == 0 { (cotangent.clone(), b.mt()?) } else { (cotangent.mt()?, a.clone()) };
        let masks = BlockMasks { out: Some(meets_segment(BLOCK)?), ..BlockMasks::default() };
        let gradient = select(meets_segment(1)?, block_masked_mm(&left, &right, BLOCK, &masks)?, 0)?;
        if wrt == 0 { Ok(gradient) } else { gradient.mt() }.map(Some)
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        Array::apply(*self, Array::for_each_example(inputs, size)?)
    }
}

impl KernelRule for SegmentedMatmul {
    fn lower(&self, step: &mut StepBuilder) {
        let (factors, segments) = (factors(step, self.allow_tf32), [step.view(2), step.view(3)]);
        step.push(Kernel::SegmentedMatmul(kernel::SegmentedMatmul { factors, segments }));
    }
}
