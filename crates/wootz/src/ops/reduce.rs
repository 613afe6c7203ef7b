//! Combining the elements along axes into one.

use wootz_kernel::{self as kernel, Kernel, ReduceOp};

use super::axes::{AxisList, named};
use super::transpose::moved;
use crate::eval::StepBuilder;
use crate::graph::{Absorbs, Call, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, Axes, DType, Error, Result, Run, Shape, full, keep, select};

impl Array {
    /// The sum along `axes`, in a fixed order. Half types add in `float32`; bool and short integers become
    /// 32 bits wide.
    pub fn sum(&self, axes: impl Into<Axes>) -> Result<Array> {
        self.total("sum", ReduceOp::Sum, &axes.into())
    }

    /// The product along `axes`, in the dtype of a [`sum`](Self::sum).
    pub fn prod(&self, axes: impl Into<Axes>) -> Result<Array> {
        self.total("prod", ReduceOp::Prod, &axes.into())
    }

    /// The greatest element along `axes`, or NaN if there is one. Ties share the gradient.
    pub fn max(&self, axes: impl Into<Axes>) -> Result<Array> {
        self.reduce("max", ReduceOp::Max, &axes.into())
    }

    /// The least element along `axes`, or NaN if there is one. Ties share the gradient.
    pub fn min(&self, axes: impl Into<Axes>) -> Result<Array> {
        self.reduce("min", ReduceOp::Min, &axes.into())
    }

    /// The place of the first NaN, else of the first greatest element, as `uint32`. Several axes count as one.
    pub fn argmax(&self, axes: impl Into<Axes>) -> Result<Array> {
        self.reduce("argmax", ReduceOp::ArgMax, &axes.into())
    }

    /// The place of the first NaN, else of the first least element, as `uint32`. Several axes count as one.
    pub fn argmin(&self, axes: impl Into<Axes>) -> Result<Array> {
        self.reduce("argmin", ReduceOp::ArgMin, &axes.into())
    }

    /// Whether no element along `axes` is zero.
    pub fn all(&self, axes: impl Into<Axes>) -> Result<Array> {
        self.astype(DType::Bool)?.reduce_or("all", ReduceOp::Min, &axes.into(), Some(1))
    }

    /// Whether some element along `axes` is not zero.
    pub fn any(&self, axes: impl Into<Axes>) -> Result<Array> {
        self.astype(DType::Bool)?.reduce_or("any", ReduceOp::Max, &axes.into(), Some(0))
    }

    /// As in MLX, a total along no axes is the array itself, in its own dtype.
    fn total(&self, name: &'static str, op: ReduceOp, axes: &Axes) -> Result<Array> {
        if axes.count().unwrap_or(self.ndim()) == 0 {
            return Ok(self.clone());
        }
        self.astype(counting(self.dtype()))?.reduce(name, op, axes)
    }

    pub(super) fn reduce(&self, name: &'static str, op: ReduceOp, axes: &Axes) -> Result<Array> {
        let of_nothing = match op {
            ReduceOp::Sum => Some(0),
            ReduceOp::Prod => Some(1),
            _ if self.dtype() == DType::C64 => return super::complex::extreme(name, op, self, axes),
            _ => None,
        };
        self.reduce_or(name, op, axes, of_nothing)
    }

    fn reduce_or(
        &self,
        name: &'static str,
        op: ReduceOp,
        axes: &Axes,
        of_nothing: Option<i32>,
    ) -> Result<Array> {
        let (shape, mut reduced) = (&self.spec().shape, axes.resolve(name, self.ndim())?);
        let result_shape = reduced_shape(shape, &reduced, axes.kept);
        let length: usize = reduced.iter().map(|&axis| shape[axis]).product();
        reduced.retain(|axis| shape[*axis] != 1);
        reduced.sort_unstable();
        let reduce = Reduce { name, op, axes: reduced };
        match (length, of_nothing) {
            (0, Some(value)) => full(&result_shape, value, self.dtype()),
            (0, None) => Err(Error::invalid(name, format!("an empty axis of shape {shape} has no {name}"))),
            (1, _) if reduce.op.finds_a_place() => full(&result_shape, 0, DType::U32),
            (1, _) => self.reshape(&result_shape),
            _ if reduce.op.finds_a_place() && u32::try_from(length).is_err() => {
                Err(Error::invalid(name, format!("a place among {length} elements does not fit uint32")))
            }
            _ => Array::apply(reduce, [self.clone()])?.reshape(&result_shape),
        }
    }
}

/// The dtype in which elements of `dtype` are counted up.
fn counting(dtype: DType) -> DType {
    match dtype {
        DType::Bool | DType::I8 | DType::I16 => DType::I32,
        DType::U8 | DType::U16 => DType::U32,
        _ => dtype,
    }
}

pub(super) fn reduced_shape(shape: &[usize], axes: &[usize], kept: bool) -> Shape {
    let length = |axis| if axes.contains(&axis) { kept.then_some(1) } else { Some(shape[axis]) };
    (0..shape.len()).filter_map(length).collect()
}

/// The axes are sorted, each longer than 1, and kept in the result.
#[derive(Hash)]
struct Reduce {
    name: &'static str,
    op: ReduceOp,
    axes: AxisList,
}

impl Reduce {
    /// `t` times the derivative of the result by each element.
    fn weighted(&self, call: &Call, t: &Array) -> Result<Array> {
        let x = &call.inputs[0];
        match self.op {
            ReduceOp::Sum => t.broadcast_to(x.shape()),
            ReduceOp::Prod => t.mul(self.product_of_the_others(x)?),
            _ => {
                let is_extreme = x.equal(call.output)? | x.isnan()?;
                let ties = is_extreme.sum(keep(named(self.axes.clone())))?;
                select(is_extreme, t.widened()? / ties, 0)?.astype(t.dtype())
            }
        }
    }

    /// As in MLX, the first of several ties gives its tangent, though they share the gradient.
    fn at_first_extreme(&self, call: &Call, tangent: &Array) -> Result<Array> {
        let order = moved(tangent.ndim(), &self.axes, 0);
        let line = |x: &Array| x.permuted(order.clone())?.flatten(0, self.axes.len() as isize - 1);
        let x = line(&call.inputs[0])?;
        let first = if self.op == ReduceOp::Max { x.argmax(keep(0)) } else { x.argmin(keep(0)) }?;
        line(tangent)?.take_along_axis(&first, 0)?.reshape(call.output.shape())
    }

    /// What comes before each element times what comes after: unlike a quotient, it is right beside zeros.
    fn product_of_the_others(&self, x: &Array) -> Result<Array> {
        let order = moved(x.ndim(), &self.axes, 0);
        let gathered = x.permuted(order.clone())?;
        let line = gathered.flatten(0, self.axes.len() as isize - 1)?;
        let before = line.cumprod(Run::along(0).exclusive())?;
        let after = line.cumprod(Run::along(0).exclusive().reversed())?;
        (before * after).reshape(gathered.shape())?.unpermuted(&order)
    }
}

impl Primitive for Reduce {
    fn name(&self) -> &'static str {
        self.name
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        let dtype = if self.op.finds_a_place() { DType::U32 } else { inputs[0].dtype() };
        Ok(Spec::new(reduced_shape(inputs[0].shape(), &self.axes, true), dtype))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| match self.op {
            ReduceOp::Max | ReduceOp::Min => self.at_first_extreme(call, tangent),
            _ => self.weighted(call, tangent)?.sum(keep(named(self.axes.clone()))),
        })
    }

    fn vjp(&self, call: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        self.weighted(call, &cotangent.conj()?)?.conj().map(Some)
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        Array::apply(
            Reduce { axes: self.axes.iter().map(|axis| axis + 1).collect(), ..*self },
            [inputs[0].clone()],
        )
    }
}

impl KernelRule for Reduce {
    fn absorbs(&self, _: usize) -> Absorbs {
        Absorbs::Prologue
    }

    fn lower(&self, step: &mut StepBuilder) {
        // The reduced axes gather at the innermost of them, which keeps memory's fastest axis last.
        let (shape, count) = (&step.input(0).shape, self.axes.len());
        let first = self.axes[count - 1] + 1 - count;
        let order = moved(shape.len(), &self.axes, first);
        let mut prologue = step.prologue(0);
        for input in &mut prologue.inputs {
            *input.layout_mut() = input.layout().select(order.iter().copied());
        }
        let (shape, output) = (order.iter().map(|&axis| shape[axis]).collect(), step.output());
        step.push(Kernel::Reduce(kernel::Reduce {
            op: self.op,
            prologue,
            shape,
            axes: first..first + count,
            output,
        }));
    }
}
