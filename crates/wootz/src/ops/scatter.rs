//! Updating by index.

use num_integer::Integer;
use wootz_kernel::{self as kernel, Indices, Kernel, Layout, ScatterOp};

use super::selection::{Addressing, Selection, varying_axes};
use crate::eval::StepBuilder;
use crate::graph::{Call, Cotangents, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, Axes, DType, Error, Operand, Result, Shape, broadcast_shapes, complex, scalar, select};

impl Array {
    /// This array with `updates` applied by `op` to the windows that [`gather`](Self::gather) would read. Their shape
    /// is that of the last axes of `updates`, whose first axes are those of `indices`.
    ///
    /// Every run gives the same bits: the last duplicate wins an assignment, and sums have a fixed order. Half types
    /// accumulate in `float32`. If nothing else holds this array when the result is evaluated, it is updated in
    /// place. [`at`](Self::at) says the common cases more briefly.
    ///
    /// ```
    /// # use wootz::*;
    /// let (starts, frames) = (Array::from_slice(&[0, 2], &[2])?, ones(&[2, 3], DType::I32)?);
    /// let overlaps = zeros(&[6], DType::I32)?.scatter(ScatterOp::Sum, &[starts], 0, &frames)?;
    /// assert_eq!(overlaps.to_vec::<i32>()?, [1, 1, 2, 1, 1, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scatter(
        &self,
        op: ScatterOp,
        indices: &[Array],
        axes: impl Into<Axes>,
        updates: &Array,
    ) -> Result<Array> {
        let positions = broadcast_shapes(indices.iter().map(Array::shape))?;
        let Some(sizes) = updates.shape().strip_prefix(&positions[..]) else {
            let shape = &updates.spec().shape;
            let reason = format!(
                "the shape of the updates, {shape}, must start with that of the indices, {positions}"
            );
            return Err(Error::invalid("scatter", reason));
        };
        Selection::windows("scatter", &self.spec().shape, indices, &axes.into(), sizes)?
            .update(op, self, updates)
    }

    /// This array with `values` where [`take_along_axis`](Self::take_along_axis) would read. The indices and the
    /// values broadcast together, and along the other axes with this array too.
    pub fn put_along_axis(&self, indices: &Array, values: impl Into<Operand>, axis: isize) -> Result<Array> {
        let (op, values) = ("put_along_axis", values.into().without_surplus_axes(self.ndim())?);
        let axis = self.axis(op, axis)?;
        let indices = if indices.ndim() == self.ndim() {
            &indices.broadcast_to(&broadcast_shapes([indices.shape(), values.shape()])?)?
        } else {
            indices // which is refused below
        };
        let mut grown = Selection::along_axis(op, &self.spec().shape, indices, axis)?.addressing.shape;
        grown[axis] = self.shape()[axis];
        Selection::along_axis(op, &grown, indices, axis)?.update(
            ScatterOp::Set,
            &self.broadcast_to(&grown)?,
            values,
        )
    }

    /// This array with `update` as the window that [`dynamic_slice`](Self::dynamic_slice) would read. Along first
    /// axes that `update` lacks, the window is whole, or one entry if they are among `axes`.
    pub fn dynamic_slice_update(
        &self,
        update: &Array,
        starts: &Array,
        axes: impl Into<Axes>,
    ) -> Result<Array> {
        let (op, axes): (_, Axes) = ("slice_update", axes.into());
        let indexed = axes.resolve(op, self.ndim())?;
        let lacking = 0..self.ndim().saturating_sub(update.ndim());
        let first: Shape =
            lacking.map(|axis| if indexed.contains(&axis) { 1 } else { self.shape()[axis] }).collect();
        let sizes = first.followed_by(update.shape());
        Selection::one_window(op, self, starts, &axes, &sizes)?.update(ScatterOp::Set, self, update)
    }
}

impl Selection {
    /// `table` with `updates`, cast and broadcast, applied to the selected elements.
    pub(super) fn update(&self, op: ScatterOp, table: &Array, updates: impl Into<Operand>) -> Result<Array> {
        use ScatterOp::*;
        let updates = updates.into().spread("scatter", self.shape(), table.dtype())?;
        if updates.size() == 0 {
            return self.after_checks(table.clone());
        } else if self.indices.is_empty() {
            return self.update_plain_window(op, table, &updates);
        }
        let op = match (op, table.dtype()) {
            (Sum, DType::Bool) => Max,
            (Prod, DType::Bool) => Min,
            (Max | Min, DType::C64) => return self.complex_extreme(op, table, &updates),
            _ => op,
        };
        let inputs = [table.clone(), updates].into_iter().chain(self.indices.iter().cloned());
        Array::apply(Scatter { op, addressing: self.addressing.clone() }, inputs)
    }

    fn update_plain_window(&self, op: ScatterOp, table: &Array, updates: &Array) -> Result<Array> {
        let window = self.plain_window();
        let (old, updates) = (table.window(window.clone())?, updates.reshape(&window.shape())?);
        let new = match op {
            ScatterOp::Set => updates,
            ScatterOp::Sum => old.add(updates)?,
            ScatterOp::Prod => old.mul(updates)?,
            // `maximum` would give a tie's gradient to the update alone.
            _ if old.is_traced() => {
                old.expand_dims(0)?.at(scalar(0)?).update(op, updates.into())?.squeeze(0)?
            }
            ScatterOp::Max => old.maximum(updates)?,
            ScatterOp::Min => old.minimum(updates)?,
        };
        table.update_window(window, &new.into())
    }

    /// Complex numbers are ordered by their real parts, and then by the imaginary ones.
    fn complex_extreme(&self, op: ScatterOp, table: &Array, updates: &Array) -> Result<Array> {
        let real = self.update(op, &table.real()?, updates.real()?)?;
        let loser = if op == ScatterOp::Max { f64::NEG_INFINITY } else { f64::INFINITY };
        let contenders =
            |z: &Array, best: &Array| select(z.real()?.equal(best)? | z.isnan()?, z.imag()?, loser);
        let imag = self.update(op, &contenders(table, &real)?, contenders(updates, &self.read(&real)?)?)?;
        complex(real, imag)
    }
}

/// `[table, updates, indices..]`.
#[derive(Hash)]
struct Scatter {
    op: ScatterOp,
    addressing: Addressing,
}

impl Scatter {
    /// `tangent` times the slope of the result along the old value (`wrt` 0), or along each update (1).
    ///
    /// As in MLX, every update that ties for an extreme has slope 1.
    fn scaled(&self, call: &Call, tangent: &Array, wrt: usize) -> Result<Array> {
        let ([table, updates, indices @ ..], result) = (call.inputs, call.output) else {
            unreachable!("it has both")
        };
        let selection = self.addressing.with(indices);
        let product = |factors: &Array| selection.update(ScatterOp::Prod, &table.ones_like()?, factors);
        match (self.op, wrt) {
            (ScatterOp::Set, 0) => selection.update(ScatterOp::Set, tangent, 0),
            (ScatterOp::Set | ScatterOp::Sum, _) => Ok(tangent.clone()),
            (ScatterOp::Max | ScatterOp::Min, 0) => select(table.equal(result)?, tangent, 0),
            (ScatterOp::Max | ScatterOp::Min, _) => {
                select(updates.equal(selection.read(result)?)?, tangent, 0)
            }
            (ScatterOp::Prod, 0) => tangent.mul(product(updates)?),
            (ScatterOp::Prod, _) => {
                // The product of all other factors. Zeros cannot be divided out, so they are counted apart.
                let is_zero = updates.equal(0)?;
                let (nonzero, own_zeros) = (select(&is_zero, 1, updates)?, is_zero.astype(DType::I64)?);
                let other_zeros = selection.read(&selection.totals(table, &own_zeros)?)? - own_zeros;
                let others = selection.read(&(table * product(&nonzero)?))? / nonzero;
                // A lone other zero enters as itself, which keeps the second derivative.
                let zeros = select(&is_zero, updates, 0)?;
                let lone_zero = selection.read(&selection.totals(table, &zeros)?)? - zeros;
                let rest = select(other_zeros.equal(0)?, 1, select(other_zeros.equal(1)?, lone_zero, 0)?)?;
                tangent.mul(others * rest)
            }
        }
    }
}

impl Primitive for Scatter {
    fn name(&self) -> &'static str {
        "scatter"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(inputs[0].spec().clone())
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        let selection = self.addressing.with(&call.inputs[2..]);
        let (of_table, of_updates) = (tangents.or_zeros(call, 0)?, tangents.or_zeros(call, 1)?);
        if self.op == ScatterOp::Set {
            return selection.update(ScatterOp::Set, &of_table, of_updates).map(Some);
        }
        let scaled_updates = self.scaled(call, &of_updates, 1)?;
        selection.update(ScatterOp::Sum, &self.scaled(call, &of_table, 0)?, scaled_updates).map(Some)
    }

    /// As in MLX and PyTorch, a duplicate that lost an assignment gets the gradient too.
    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        let reaching =
            if wrt == 0 { cotangent } else { &self.addressing.with(&call.inputs[2..]).read(cotangent)? };
        self.scaled(call, &reaching.conj()?, wrt)?.conj().map(Some)
    }

    /// The updates read the cotangent first, so that the table's term can overwrite it.
    fn vjps(&self, call: &Call, cotangent: &Array, wanted: &[bool]) -> Result<Cotangents> {
        let term = |wrt: usize| if wanted[wrt] { self.vjp(call, cotangent, wrt) } else { Ok(None) };
        let of_updates = term(1)?;
        Ok([term(0)?, of_updates].into())
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        let selection = self.addressing.batched(size, size).with(&inputs[2..]);
        selection.update(self.op, &inputs[0].repeat_first_axis(size)?, &inputs[1])
    }
}

impl KernelRule for Scatter {
    fn lower(&self, step: &mut StepBuilder) {
        let (source, updates, output) = (step.view(0), step.view(1), step.output());
        let (places, mut indices) = self.addressing.locate(&output.layout, step.views_from(2));
        let (positions, row) = split_into_rows(&places, &indices, output.layout.size());
        let (shape, width) = (positions.followed_by(&row), row.size());
        let regrouped = |layout: &Layout| layout.reshape(&shape).expect("at most one axis is split");

        let mut rows = regrouped(&places).select(0..positions.len());
        rows.offset /= width;
        rows.strides.iter_mut().for_each(|stride| *stride /= width as isize);
        for index in &mut indices {
            index.values.layout = regrouped(&index.values.layout).select(0..positions.len());
            index.step /= width as isize;
        }
        let updates = updates.with_layout(regrouped(&updates.layout));
        let output = output.with_layout(Layout::contiguous(&[output.layout.size() / width, width]));
        step.push(Kernel::Scatter(kernel::Scatter { op: self.op, source, rows, indices, updates, output }));
    }
}

/// The shapes of the positions and of the longest rows into which both `places` and a table of `size` elements divide.
///
/// Two rows then either coincide or do not meet, even where windows overlap.
fn split_into_rows(places: &Layout, indices: &[Indices], size: usize) -> (Shape, Shape) {
    let starts =
        indices.iter().fold(size.gcd(&places.offset), |common, index| common.gcd(&index.step.unsigned_abs()));
    let (mut first, mut width) = (places.rank(), 1);
    for (axis, (length, stride)) in places.axes().enumerate().skip(varying_axes(indices)).rev() {
        if length > 1 && stride != width as isize {
            break;
        }
        let spacing =
            places.strides[..axis].iter().fold(starts, |common, stride| common.gcd(&stride.unsigned_abs()));
        let taken = length.gcd(&(spacing / width));
        if taken < length {
            let positions = Shape::from(&places.shape[..axis]).followed_by(&[length / taken]);
            return (positions, Shape::from([taken]).followed_by(&places.shape[first..]));
        }
        (first, width) = (axis, width * length);
    }
    (places.shape[..first].into(), places.shape[first..].into())
}
