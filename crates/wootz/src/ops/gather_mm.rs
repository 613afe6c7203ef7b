//! Products of matrices that are picked by index, as in a mixture of experts.

use wootz_kernel::{self as kernel, Kernel};

use super::factors::{factors, matrix_shapes, real_dtype, split_batch, without_vector_axes};
use super::sides::{Side, picked};
use crate::eval::StepBuilder;
use crate::graph::{Call, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, Result, Shape, allow_tf32, broadcast_shapes, zeros};

const OP: &str = "gather_mm";

/// Which matrices [`gather_mm`] multiplies. Indices count through all batch axes in row-major order, from 0.
#[derive(Clone, Debug, Default)]
pub struct MatrixIndices {
    /// Of the left operand; by default, each matrix in its own place.
    pub lhs: Option<Array>,
    /// Of the right operand, likewise.
    pub rhs: Option<Array>,
    /// That the one array given never decreases, which saves sorting it. The result is right even if it does.
    pub sorted: bool,
}

impl MatrixIndices {
    /// The batch axes of the result, from those of the operands. With each `matrix`, they keep to the limits.
    pub(super) fn batch(
        &self,
        op: &'static str,
        [left, right]: [&[usize]; 2],
        matrix: [usize; 2],
    ) -> Result<Shape> {
        let batch = broadcast_shapes([
            self.lhs.as_ref().map_or(left, Array::shape),
            self.rhs.as_ref().map_or(right, Array::shape),
        ])?;
        Spec::check_limits(op, &batch.followed_by(&matrix)).map(|()| batch)
    }

    /// Whether there is only one array, and it is said to be sorted.
    pub(super) fn is_sorted(&self) -> bool {
        self.sorted && (self.lhs.is_none() || self.rhs.is_none())
    }
}

/// `a[lhs] × b[rhs]`, for index arrays that broadcast, without copying the weights or waiting for the device.
///
/// An index that is negative or too great is an [`Error::Index`](crate::Error::Index). Vectors are as for [`Array::matmul`].
///
/// ```
/// # use wootz::*;
/// let (tokens, experts) = (ones(&[3, 1, 1, 4], DType::F32)?, ones(&[8, 4, 5], DType::F32)?);
/// let two_each = Array::from_slice(&[7, 0, 2, 7, 1, 3], &[3, 2])?;
/// let routing = MatrixIndices { rhs: Some(two_each), ..MatrixIndices::default() };
/// assert_eq!(gather_mm(&tokens, &experts, &routing)?.shape(), [3, 2, 1, 5]);
/// # Ok::<(), Error>(())
/// ```
pub fn gather_mm(a: &Array, b: &Array, indices: &MatrixIndices) -> Result<Array> {
    let MatrixIndices { lhs, rhs, .. } = indices;
    if lhs.is_none() && rhs.is_none() {
        return a.matmul(b);
    }
    let (dtype, [left, right]) = (real_dtype(OP, a, b)?, matrix_shapes(OP, a, b)?);
    let ((of_a, [m, k]), (of_b, [_, n])) = (split_batch(&left), split_batch(&right));
    let batch = indices.batch(OP, [&of_a, &of_b], [m, n])?;
    let sides = [
        Side::new(OP, &a.astype(dtype)?, &left, lhs, &batch)?,
        Side::new(OP, &b.astype(dtype)?, &right, rhs, &batch)?,
    ];
    let shape = without_vector_axes(&batch.followed_by(&[m, n]), [a.ndim() == 1, b.ndim() == 1]);
    if k == 0 || shape.size() == 0 {
        return zeros(&shape, dtype);
    }
    let product = GatheredMatmul { is_sorted: indices.is_sorted(), allow_tf32: allow_tf32() };
    product.of(sides)?.reshape(&shape)
}

/// `[a, b, b's indices, a's indices?]`: two lists of matrices, and vectors with an entry for each product.
#[derive(Clone, Copy, Hash)]
struct GatheredMatmul {
    is_sorted: bool,
    allow_tf32: bool,
}

impl GatheredMatmul {
    /// Brings a product into the form that kernels want: the weights on the right, and short left operands that share
    /// weights next to each other.
    fn of(self, [a, b]: [Side; 2]) -> Result<Array> {
        let (m, n) = (a.matrices.shape()[1], b.matrices.shape()[2]);
        let Some(of_b) = b.indices.clone().filter(|_| a.indices.is_none() || m <= n) else {
            return match a.indices {
                Some(_) => self.of([b.transposed()?, a.transposed()?])?.mt(),
                None => a.matrices.matmul(&b.matrices),
            };
        };
        a.grouped_by(&of_b, b.count(), self.is_sorted, |a, of_b, is_sorted| {
            let inputs = [a.matrices, b.matrices, of_b].into_iter().chain(a.indices);
            Array::apply(GatheredMatmul { is_sorted, ..self }, inputs)
        })
    }

    fn sides(inputs: &[Array]) -> [Side; 2] {
        [(0, 3), (1, 2)].map(|(list, indices)| Side {
            matrices: inputs[list].clone(),
            indices: inputs.get(indices).cloned(),
        })
    }
}

impl Primitive for GatheredMatmul {
    fn name(&self) -> &'static str {
        OP
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new([inputs[2].size(), inputs[0].shape()[1], inputs[1].shape()[2]], inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents
            .bilinear(call, |a, b| Array::apply(*self, [a, b].into_iter().chain(&call.inputs[2..]).cloned()))
    }

    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        let [a, b] = Self::sides(call.inputs);
        if wrt == 1 {
            return b.cotangent(&a, cotangent, self.allow_tf32).map(Some);
        }
        a.totals(self.of([Side::in_order(cotangent.clone()), b.transposed()?])?).map(Some)
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        let (a, b) = (
            Side::batched(&inputs[0], inputs.get(3), size)?,
            Side::batched(&inputs[1], inputs.get(2), size)?,
        );
        // With a list for each example, sorted indices stay sorted.
        let is_sorted = self.is_sorted && inputs[1].shape()[0] == size;
        GatheredMatmul { is_sorted, ..*self }.of([a, b])?.unflatten(0, &[size, inputs[2].shape()[1]])
    }
}

impl KernelRule for GatheredMatmul {
    fn lower(&self, step: &mut StepBuilder) {
        let (mut factors, mut indices) = (factors(step, self.allow_tf32), step.views_from(2).into_iter());
        let b_indices = picked(&mut factors.b, indices.next().expect("the right operand is indexed"));
        let (a_indices, is_sorted) =
            (indices.next().map(|values| picked(&mut factors.a, values)), self.is_sorted);
        step.push(Kernel::GatheredMatmul(kernel::GatheredMatmul {
            factors,
            a_indices,
            b_indices,
            is_sorted,
        }));
    }
}
