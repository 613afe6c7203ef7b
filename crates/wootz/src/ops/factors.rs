//! What all matrix products ask of their operands.

use wootz_kernel::Factors;

use super::broadcast::with_rank;
use crate::eval::StepBuilder;
use crate::graph::Spec;
use crate::{Array, DType, Error, Result, Shape};

/// The shapes of `a` and `b` as matrices that can be multiplied: a vector on the left is a row, and one on the right
/// a column.
pub(super) fn matrix_shapes(op: &'static str, a: &Array, b: &Array) -> Result<[Shape; 2]> {
    if a.ndim() == 0 || b.ndim() == 0 {
        let (a, b) = (&a.spec().shape, &b.spec().shape);
        return Err(Error::invalid(op, format!("needs vectors or matrices, not shapes {a} and {b}")));
    }
    let left = with_rank(a.shape(), a.ndim().max(2));
    let right = b.spec().shape.followed_by(if b.ndim() == 1 { &[1] } else { &[] });
    let (columns, rows) = (left[left.len() - 1], right[right.len() - 2]);
    if columns != rows {
        let [left, right] = [a, b].map(|operand| Box::new(operand.spec().shape.clone()));
        return Err(Error::InnerDims { op, left, right, columns, rows });
    }
    Ok([left, right])
}

/// The batch axes of a shape of matrices, and the last two.
pub(super) fn split_batch(shape: &[usize]) -> (Shape, [usize; 2]) {
    let (batch, &matrix) = shape.split_last_chunk().expect("matrices have two axes");
    (batch.into(), matrix)
}

/// The shape of the product of matrices of shapes `left` and `right`, whose batch axes broadcast.
pub(super) fn product_shape(op: &'static str, left: &[usize], right: &[usize]) -> Result<Shape> {
    let ([of_left @ .., m, _], [of_right @ .., _, n]) = (left, right) else {
        unreachable!("matrices have two axes")
    };
    let mut shape = Shape::from(of_left).broadcast(of_right).ok_or_else(|| {
        let (a, b) = (Shape::from(left), Shape::from(right));
        Error::invalid(op, format!("the batch axes of shapes {a} and {b} cannot be broadcast together"))
    })?;
    shape.push(*m);
    shape.push(*n);
    Spec::check_limits(op, &shape).map(|()| shape)
}

/// A shape of matrices without its rows if they come from a vector, and likewise its columns.
pub(super) fn without_vector_axes(matrices: &[usize], is_vector: [bool; 2]) -> Shape {
    let (batch, matrix) = split_batch(matrices);
    batch.iter().copied().chain((0..2).filter(|&axis| !is_vector[axis]).map(|axis| matrix[axis])).collect()
}

/// The dtype in which a product that leaves work out multiplies `a` and `b`.
pub(super) fn real_dtype(op: &'static str, a: &Array, b: &Array) -> Result<DType> {
    match a.dtype().promote(b.dtype()) {
        dtype if dtype.is_float() => Ok(dtype),
        found => Err(Error::DType { op, found, needed: "real floating-point numbers" }),
    }
}

/// The first two inputs of such a product, and its output.
pub(super) fn factors(step: &mut StepBuilder, allow_tf32: bool) -> Factors {
    Factors { a: step.view(0), b: step.view(1), allow_tf32, output: step.output() }
}
