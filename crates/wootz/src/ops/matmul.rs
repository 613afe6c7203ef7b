//! Dense matrix products.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use wootz_kernel::{self as kernel, Addend, Kernel, View};

use super::axes::AxisList;
use super::broadcast::with_rank;
use super::factors::{matrix_shapes, product_shape, without_vector_axes};
use super::transpose::moved;
use crate::eval::Epilogue;
use crate::graph::{Call, Lowering, Primitive, ProductRule, Spec, Tangents};
use crate::{Array, DType, Error, Result, Shape, zeros};

static ALLOW_TF32: AtomicBool = AtomicBool::new(false);

/// Lets `float32` products that are built from now on round their operands to TF32, which keeps 10 bits of
/// mantissa, where tensor cores make that faster. It is off by default.
pub fn set_allow_tf32(allow: bool) {
    ALLOW_TF32.store(allow, Relaxed);
}

/// What [`set_allow_tf32`] last set.
pub fn allow_tf32() -> bool {
    ALLOW_TF32.load(Relaxed)
}

impl Array {
    /// `[.., m, k] × [.., k, n]`, with batch axes broadcast. A vector on the left is a row and one on the right
    /// a column, and that axis is dropped from the result.
    ///
    /// Transposed and sliced operands are read where they lie. Half types sum in `float32`, in a fixed order.
    ///
    /// ```
    /// # use wootz::*;
    /// let a = Array::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
    /// assert_eq!(a.matmul(&a.t()?)?.to_vec::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn matmul(&self, other: &Array) -> Result<Array> {
        Matmul { name: "matmul", alpha: 1.0, beta: 0.0, allow_tf32: allow_tf32(), by_columns: [false; 2] }
            .of(self, other, None)
    }

    /// The product of every element with every element of `other`, as a matrix.
    pub fn outer(&self, other: &Array) -> Result<Array> {
        self.reshape(&[self.size(), 1])?.mul(other.reshape(&[1, other.size()])?)
    }
}

/// `alpha · (a × b) + beta · c`, added before the product is rounded.
///
/// `c` broadcasts to the product's shape. With `beta = 0` it is never read, so its NaNs do not spread.
pub fn addmm(c: &Array, a: &Array, b: &Array, alpha: f64, beta: f64) -> Result<Array> {
    Matmul { name: "addmm", alpha, beta, allow_tf32: allow_tf32(), by_columns: [false; 2] }.of(a, b, Some(c))
}

/// `[a, b, c?]`. `a` and `b` have one rank, and batch axes that broadcast; `c` has the result's shape.
///
/// The batch axes are not broadcast beforehand, so that a shared operand's gradient can be one long product.
#[derive(Clone, Copy)]
struct Matmul {
    name: &'static str,
    alpha: f64,
    beta: f64,
    allow_tf32: bool,
    /// Which of `a` and `b` are transposed views. Their gradients are computed so too, and thus lie in memory as
    /// the arrays behind them do: an optimizer then reads a weight and its gradient in the same order.
    by_columns: [bool; 2],
}

impl Hash for Matmul {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Matmul { alpha, beta, allow_tf32, name: _, by_columns: _ } = self;
        (alpha.to_bits(), beta.to_bits(), allow_tf32).hash(state);
    }
}

/// Whether `a` and `b` can be a [`Matmul`]'s inputs. Working that out from their shapes takes as long as a small product.
fn fit_as_they_are(a: &Array, b: &Array) -> bool {
    let sums_agree =
        matches!((a.shape(), b.shape()), ([.., _, k @ 1..=usize::MAX], [.., rows, _]) if k == rows);
    sums_agree && a.ndim() == b.ndim() && a.dtype() == b.dtype()
}

impl Matmul {
    /// Promotes, turns vectors into matrices, and deals with empty sums.
    fn of(self, a: &Array, b: &Array, c: Option<&Array>) -> Result<Array> {
        let op = self.name;
        let dtype = c.iter().fold(a.dtype().promote(b.dtype()), |dtype, c| dtype.promote(c.dtype()));
        if dtype == DType::Bool || (c.is_some() && !dtype.is_inexact()) {
            let needed = if c.is_some() { "floating-point numbers" } else { "numbers" };
            return Err(Error::DType { op, found: dtype, needed });
        }
        let product = Matmul { by_columns: [a, b].map(Array::lies_by_columns), ..self };
        if c.is_none() && fit_as_they_are(a, b) {
            return Array::apply(product, [a.clone(), b.clone()]);
        }
        let [left, right] = matrix_shapes(op, a, b)?;
        let matrices = product_shape(op, &left, &right)?;
        let [left, right] = [left, right].map(|shape| with_rank(&shape, matrices.len()));
        let shape = without_vector_axes(&matrices, [a.ndim() == 1, b.ndim() == 1]);

        let c =
            c.map(|c| c.astype(dtype)?.broadcast_for(op, &shape)).transpose()?.filter(|_| self.beta != 0.0);
        if left.last() == Some(&0) {
            return c.map_or_else(|| zeros(&shape, dtype), |c| scaled(&c, self.beta));
        }
        let c = c.map(|c| c.reshape(&matrices)).transpose()?;
        let operands = [a.astype(dtype)?.reshape(&left)?, b.astype(dtype)?.reshape(&right)?];
        Array::apply(product, operands.into_iter().chain(c))?.reshape(&shape)
    }

    /// `alpha · (x × y)`, summed over the batch axes that `like` does not have. Those join the inner axis, so
    /// the batch of products is never stored.
    fn summed_like(self, like: &Array, by_columns: bool, x: &Array, y: &Array) -> Result<Array> {
        let rank = like.ndim();
        let summed: AxisList = (0..rank - 2).filter(|&axis| like.shape()[axis] == 1).collect();
        let kept = rank - 2 - summed.len();
        let x = x.permuted(moved(rank, &summed, kept + 1))?.flatten(kept as isize + 1, -1)?;
        let y = y.permuted(moved(rank, &summed, kept))?.flatten(kept as isize, -2)?;
        let product =
            if by_columns { self.of(&y.mt()?, &x.mt()?, None)?.mt()? } else { self.of(&x, &y, None)? };
        product.reshape(like.shape())
    }
}

/// `factor · x`, with the factor as precise as a product's own.
fn scaled(x: &Array, factor: f64) -> Result<Array> {
    if factor == 1.0 { Ok(x.clone()) } else { x.widened()?.mul(factor)?.astype(x.dtype()) }
}

impl Primitive for Matmul {
    fn name(&self) -> &'static str {
        self.name
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new(product_shape(self.name, inputs[0].shape(), inputs[1].shape())?, inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Product(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.sum(|wrt, tangent| match wrt {
            0 => self.of(tangent, &call.inputs[1], None).map(Some),
            1 => self.of(&call.inputs[0], tangent, None).map(Some),
            _ => scaled(tangent, self.beta).map(Some),
        })
    }

    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        let (a, b) = (&call.inputs[0], &call.inputs[1]);
        match wrt {
            0 => self.summed_like(a, self.by_columns[0], cotangent, &b.conj()?.mt()?).map(Some),
            1 => self.summed_like(b, self.by_columns[1], &a.conj()?.mt()?, cotangent).map(Some),
            _ => scaled(cotangent, self.beta).map(Some),
        }
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        // The mapped axis is one more batch axis. `c` may not enlarge the product, so `a` has to bring it.
        let (a, b) = (&inputs[0], &inputs[1]);
        let a = if b.shape()[0] == size { a.clone() } else { a.repeat_first_axis(size)? };
        self.of(&a, b, inputs.get(2))
    }
}

impl ProductRule for Matmul {
    fn lower(&self, inputs: Vec<View>, epilogue: &mut Epilogue) -> Kernel {
        let shape = product_shape(self.name, &inputs[0].layout.shape, &inputs[1].layout.shape)
            .expect("infer checked it");
        let (batch, matrix) = shape.split_at(shape.len() - 2);
        let real_axes = || (0..shape.len()).filter(|&axis| axis >= batch.len() || batch[axis] != 1);
        let mut operands = inputs.into_iter().map(|view| {
            let full = Shape::from(batch).followed_by(&view.layout.shape[batch.len()..]);
            view.with_layout(view.layout.broadcast(&full).select(real_axes()))
        });
        let (mut a, mut b) = operands.next().zip(operands.next()).expect("a product has two operands");
        let mut c = operands.next();
        while let Some(folded) = fold_batch_into_rows(&a, &b, c.as_ref()) {
            (a, b, c) = folded;
        }
        let (epilogue, outputs) =
            epilogue.over(&Shape::from(&a.layout.shape[..a.layout.rank() - 1]).followed_by(&matrix[1..]));
        let (addend, Self { alpha, allow_tf32, .. }) = (c.map(|c| Addend { c, beta: self.beta }), *self);
        Kernel::Matmul(kernel::Matmul { a, b, alpha, addend, allow_tf32, epilogue, outputs })
    }
}

/// Merges the last batch axis with the rows, if `b` is the same all along it and the strides allow. One tall
/// product reads `b` once, where a batch of short ones reads it for each.
fn fold_batch_into_rows(a: &View, b: &View, c: Option<&View>) -> Option<(View, View, Option<View>)> {
    let axis = a.layout.rank().checked_sub(3).filter(|&axis| b.layout.strides[axis] == 0)?;
    let rows =
        Some(a.layout.shape[axis] * a.layout.shape[axis + 1]).filter(|&rows| rows <= Shape::MAX_LENGTH)?;
    let folded = |view: &View| {
        let shape = &view.layout.shape;
        let layout =
            view.layout.reshape(&Shape::from(&shape[..axis]).followed_by(&[rows, shape[axis + 2]]))?;
        Some(view.with_layout(layout))
    };
    let c = match c {
        Some(c) => Some(folded(c)?),
        None => None,
    };
    Some((folded(a)?, b.with_layout(b.layout.select((0..axis + 3).filter(|&other| other != axis))), c))
}
