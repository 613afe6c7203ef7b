//! Products of matrices that are picked by index, as in a mixture of experts.

use wootz_kernel::{self as kernel, Bounds, Indices, Kernel, View};

use super::creation::positions;
use super::factors::{factors, matrix_shapes, real_dtype, split_batch, without_vector_axes};
use super::segmented_mm::SegmentedMatmul;
use super::selection::Selection;
use crate::eval::StepBuilder;
use crate::graph::{Call, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, DType, Error, Result, Shape, allow_tf32, broadcast_shapes, zeros};

const OP: &str = "gather_mm";

/// With fewer rows than this, a product is bound by reading its right operand, and gains from sharing it.
const FEW_ROWS: usize = 64;
/// Below this many products, sorting them takes longer than it saves.
const FEW_PRODUCTS: usize = 16;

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

/// `a[lhs] × b[rhs]`, for index arrays that broadcast, without copying the weights or waiting for the device.
///
/// An index that is negative or too great is an [`Error::Index`]. Vectors are as for [`Array::matmul`].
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
    let MatrixIndices { lhs, rhs, sorted } = indices;
    if lhs.is_none() && rhs.is_none() {
        return a.matmul(b);
    }
    let (dtype, [left, right]) = (real_dtype(OP, a, b)?, matrix_shapes(OP, a, b)?);
    let ((of_a, [m, k]), (of_b, [_, n])) = (split_batch(&left), split_batch(&right));
    let batch = broadcast_shapes([
        lhs.as_ref().map_or(&of_a[..], Array::shape),
        rhs.as_ref().map_or(&of_b, Array::shape),
    ])?;
    let sides = [Side::new(a, &left, lhs, &batch, dtype)?, Side::new(b, &right, rhs, &batch, dtype)?];
    let shape = without_vector_axes(&batch.followed_by(&[m, n]), [a.ndim() == 1, b.ndim() == 1]);
    if k == 0 || shape.size() == 0 {
        return zeros(&shape, dtype);
    }
    let product =
        GatheredMatmul { is_sorted: *sorted && (lhs.is_none() || rhs.is_none()), allow_tf32: allow_tf32() };
    product.of(sides)?.reshape(&shape)
}

/// One operand as a list of matrices, and the one that each product takes: by default, that of its own number.
#[derive(Clone)]
struct Side {
    matrices: Array,
    indices: Option<Array>,
}

impl Side {
    fn new(
        array: &Array,
        shape: &[usize],
        indices: &Option<Array>,
        batch: &Shape,
        dtype: DType,
    ) -> Result<Side> {
        let (own, [rows, columns]) = split_batch(shape);
        let indices = match indices {
            Some(indices) if !indices.dtype().is_integer() => {
                return Err(Error::DType { op: OP, found: indices.dtype(), needed: "integer indices" });
            }
            _ if own.size() == 0 && batch.size() > 0 => return Err(Error::NoEntries { op: OP, axis: 0 }),
            None if own.size() != batch.size() => Some(positions(&own)?),
            indices => indices.clone(),
        };
        Ok(Side {
            matrices: array.astype(dtype)?.reshape(&[own.size(), rows, columns])?,
            indices: indices.map(|indices| indices.broadcast_to(batch)?.flatten(0, -1)).transpose()?,
        })
    }

    fn in_order(matrices: Array) -> Side {
        Side { matrices, indices: None }
    }

    fn transposed(self) -> Result<Side> {
        Ok(Side { matrices: self.matrices.mt()?, ..self })
    }

    fn count(&self) -> usize {
        self.matrices.shape()[0]
    }

    fn selection(&self, indices: &Array) -> Result<Selection> {
        Ok(Selection::entries(OP, self.matrices.shape(), indices, 0)?.unwrapped())
    }

    /// A copy of the matrix of each product, or of each that `order` names.
    fn copied(&self, order: Option<&Array>) -> Result<Array> {
        let indices = match (&self.indices, order) {
            (Some(indices), Some(order)) => &indices.take(order, 0)?,
            (Some(indices), None) | (None, Some(indices)) => indices,
            (None, None) => return Ok(self.matrices.clone()),
        };
        self.selection(indices)?.read(&self.matrices)
    }

    /// For a vmap rule: the lists of all examples as one, given `products` in each of `size` examples.
    fn batched(matrices: &Array, indices: Option<&Array>, size: usize) -> Result<Side> {
        let Some(indices) = indices else {
            return Ok(Side::in_order(matrices.repeat_first_axis(size)?.flatten(0, 1)?));
        };
        // Looking the new indices up, rather than adding offsets, keeps a bad one out of the next example's list.
        let (numbers, indices) = (positions(&matrices.shape()[..2])?, indices.repeat_first_axis(size)?);
        let lookup = Selection::along_axis(OP, &numbers.spec().shape, &indices, 1)?;
        let indices = lookup.unwrapped().with_bounds(|bounds| bounds.axis = 0).read(&numbers)?;
        Ok(Side { matrices: matrices.flatten(0, 1)?, indices: Some(indices.flatten(0, 1)?) })
    }
}

/// `[a, b, b's indices, a's indices?]`: two lists of matrices, and vectors with an entry for each product.
#[derive(Clone, Copy)]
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
        let shares_weights = m < FEW_ROWS && of_b.size() >= FEW_PRODUCTS.max(b.count() / 2);
        if !shares_weights {
            return Array::apply(self, [a.matrices, b.matrices, of_b].into_iter().chain(a.indices));
        } else if self.is_sorted {
            return Array::apply(self, [a.copied(None)?, b.matrices, of_b]);
        }
        let order = of_b.argsort(0)?;
        let inputs = [a.copied(Some(&order))?, b.matrices, of_b.take(&order, 0)?];
        Array::apply(GatheredMatmul { is_sorted: true, ..self }, inputs)?.take(&order.argsort(0)?, 0)
    }

    fn sides(inputs: &[Array]) -> [Side; 2] {
        [(0, 3), (1, 2)].map(|(list, indices)| Side {
            matrices: inputs[list].clone(),
            indices: inputs.get(indices).cloned(),
        })
    }

    /// For each matrix of `b`, the sum of `a[p]ᵀ × cotangent[p]` over the products that use it. Sorted by matrix, those
    /// are a segment of one long sum, so no product is stored on its own.
    fn cotangent_of_b(self, [a, b]: [Side; 2], cotangent: &Array) -> Result<Array> {
        let indices = b.indices.as_ref().expect("the right operand is indexed");
        let order = indices.argsort(0)?;
        let rows = |side: &Side| side.copied(Some(&order))?.flatten(0, 1);
        let none = zeros(&[b.count()], DType::I64)?;
        let each = crate::full(indices.shape(), cotangent.shape()[1] as i64, DType::I64)?;
        let depths = Selection::entries(OP, none.shape(), indices, 0)?.unwrapped().totals(&none, &each)?;
        let ends = depths.cumsum(0)?;
        let factors = [rows(&a)?.mt()?, rows(&Side::in_order(cotangent.clone()))?];
        SegmentedMatmul { allow_tf32: self.allow_tf32 }.of(factors, [&ends - depths, ends])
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
            return self.cotangent_of_b([a, b], cotangent).map(Some);
        }
        let each = self.of([Side::in_order(cotangent.clone()), b.transposed()?])?;
        a.indices
            .as_ref()
            .map_or(Ok(each.clone()), |indices| a.selection(indices)?.totals(&a.matrices, &each))
            .map(Some)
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
        let index = |list: &mut View, values: View| {
            let length = std::mem::replace(&mut list.layout.shape[0], values.layout.size());
            let bounds = Bounds { wraps: false, ..Bounds::of(0, length) };
            Indices { values, bounds, step: std::mem::take(&mut list.layout.strides[0]) }
        };
        let b_indices = index(&mut factors.b, indices.next().expect("the right operand is indexed"));
        let (a_indices, is_sorted) =
            (indices.next().map(|values| index(&mut factors.a, values)), self.is_sorted);
        step.push(Kernel::GatheredMatmul(kernel::GatheredMatmul {
            factors,
            a_indices,
            b_indices,
            is_sorted,
        }));
    }
}
