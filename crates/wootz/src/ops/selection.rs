//! Which elements of a table some index arrays select: the part that gathers and scatters share.

use bytemuck::Pod;
use smallvec::SmallVec;
use wootz_kernel::{Bounds, Indices, Layout, View};

use super::broadcast::with_rank;
use super::slice::Window;
use crate::graph::Spec;
use crate::{Array, Axes, DType, Device, Error, Result, Scalar, Shape, broadcast_shapes, zeros};

/// Takes each place of a selection to an element of a table, given the values of the index arrays there.
///
/// Along an axis of the table, the element lies at the index for that axis, if there is one, plus the place along
/// the selection's axis that runs along it, if there is one. Rows, windows and `take_along_axis` are all of this form.
#[derive(Clone, Hash)]
pub(super) struct Addressing {
    /// The part of the table that all else refers to.
    window: Window,
    /// The selection's shape.
    pub(super) shape: Shape,
    /// For each of its axes, the table's axis that it runs along.
    runs_along: SmallVec<[Option<usize>; 4]>,
    /// For each index array, the table's axis that it indexes.
    indexed: SmallVec<[(usize, Bounds); 2]>,
}

/// An addressing with its index arrays. Those have the selection's rank, and broadcast to its shape.
pub(super) struct Selection {
    pub(super) addressing: Addressing,
    pub(super) indices: Vec<Array>,
}

/// An index array, and how many entries it selects from each place that it names.
pub(super) struct Picker {
    pub(super) indices: Array,
    pub(super) axis: usize,
    pub(super) window: usize,
}

impl Picker {
    /// Checks the indices now, if they are in the host's memory already.
    pub(super) fn check_if_known(&self, table: &[usize]) -> Result<()> {
        let Picker { ref indices, axis, window } = *self;
        if indices.size() > 0 && indices.stored().is_some_and(|stored| stored.storage.is_on_host()) {
            if window == 1 && plainly_fit(indices, table[axis])? {
                return Ok(());
            }
            let _on_host = Device::Cpu.scope();
            for extreme in [indices.max(..)?, indices.min(..)?] {
                let Scalar::Int(index) = extreme.to_scalar()? else { unreachable!("indices are integers") };
                Bounds { window, ..Bounds::of(axis, table[axis]) }.resolve(index)?;
            }
        }
        Ok(())
    }
}

/// Whether one pass shows that all `indices` name a place among `length`. It spares most of them two evaluations.
fn plainly_fit(indices: &Array, length: usize) -> Result<bool> {
    fn all_within<T: Pod + Ord>(bytes: &[u8], least: T, end: T) -> bool {
        // No early exit, so that it is vectorised.
        let all = |indices: &[T]| indices.iter().fold(true, |all, &i| all & (least <= i) & (i < end));
        bytemuck::try_cast_slice(bytes).is_ok_and(all)
    }
    let view = indices.host_view()?;
    let dense = view.runs().next().filter(|run| run.len() == indices.nbytes());
    Ok(dense.is_some_and(|bytes| match indices.dtype() {
        DType::U32 => all_within(bytes, 0, length as u32),
        DType::I32 => all_within(bytes, -(length as i32), length as i32),
        DType::I64 => all_within(bytes, -(length as i64), length as i64),
        _ => false,
    }))
}

impl Selection {
    /// The selection whose axes are `others`, each a length and the axis that it runs along, with the common axes
    /// of the index arrays after `place` of them.
    pub(super) fn new(
        op: &'static str,
        window: Window,
        pickers: &[Picker],
        others: &[(usize, Option<usize>)],
        place: usize,
    ) -> Result<Selection> {
        let table = window.shape();
        let common = broadcast_shapes(pickers.iter().map(|picker| picker.indices.shape()))?;
        let (before, after) = others.split_at(place);
        let axes = before.iter().copied().chain(common.iter().map(|&length| (length, None)));
        let (lengths, runs_along): (Vec<_>, _) = axes.chain(after.iter().copied()).unzip();
        Spec::check_limits(op, &lengths)?;

        let addressing =
            Addressing { window, shape: lengths[..].into(), runs_along, indexed: SmallVec::new() };
        let mut selection = Selection { addressing, indices: Vec::new() };
        for &Picker { ref indices, axis, window } in pickers {
            if !indices.dtype().is_integer() {
                return Err(Error::DType { op, found: indices.dtype(), needed: "integer indices" });
            } else if table[axis] < window && common.size() > 0 {
                return Err(Error::NoEntries { op, axis });
            }
            let aligned =
                with_rank(indices.shape(), place + common.len()).followed_by(&with_rank(&[], after.len()));
            selection.indices.push(indices.reshape(&aligned)?);
            selection.addressing.indexed.push((axis, Bounds { window, ..Bounds::of(axis, table[axis]) }));
        }
        // Not every op waits for an empty operand, so what can be checked now is.
        if selection.shape().size() == 0 && common.size() > 0 {
            pickers.iter().try_for_each(|picker| picker.check_if_known(&table))?;
        }
        Ok(selection)
    }

    /// The entries at `indices` along `axis`, which the shape of `indices` replaces.
    pub(super) fn entries(
        op: &'static str,
        table: &[usize],
        indices: &Array,
        axis: usize,
    ) -> Result<Selection> {
        let others: Vec<_> =
            (0..table.len()).filter(|&other| other != axis).map(|a| (table[a], Some(a))).collect();
        let picker = Picker { indices: indices.clone(), axis, window: 1 };
        Selection::new(op, Window::new(table, &[])?, &[picker], &others, axis)
    }

    /// A window of `sizes` at each position of `indices`, which give its corner along `axes`.
    pub(super) fn windows(
        op: &'static str,
        table: &Shape,
        indices: &[Array],
        axes: &Axes,
        sizes: &[usize],
    ) -> Result<Selection> {
        let axes = axes.resolve(op, table.len())?;
        if axes.len() != indices.len() {
            return Err(Error::invalid(op, format!("got {} indices for {} axes", indices.len(), axes.len())));
        } else if sizes.len() != table.len()
            || sizes.iter().zip(table.iter()).any(|(size, length)| size > length)
        {
            let sizes = Shape::from(sizes);
            return Err(Error::invalid(op, format!("shape {table} has no window of shape {sizes}")));
        }
        let picker = |(indices, &axis): (&Array, &usize)| Picker {
            indices: indices.clone(),
            axis,
            window: sizes[axis],
        };
        let pickers: Vec<_> = indices.iter().zip(&axes).map(picker).collect();
        let others: Vec<_> = (0..table.len()).map(|axis| (sizes[axis], Some(axis))).collect();
        Selection::new(op, Window::new(table, &[])?, &pickers, &others, 0)
    }

    /// For each place in `indices`, the element that it names along `axis`. The other axes broadcast.
    pub(super) fn along_axis(
        op: &'static str,
        table: &Shape,
        indices: &Array,
        axis: usize,
    ) -> Result<Selection> {
        let shape = &indices.spec().shape;
        if shape.len() != table.len() {
            return Err(Error::invalid(op, format!("indices {shape} need as many axes as {table}")));
        }
        let mut others = table.clone();
        others[axis] = 1;
        let common = others.broadcast(shape).ok_or_else(|| Error::broadcast(op, table, shape))?;
        let picker = Picker { indices: indices.broadcast_to(&common)?, axis, window: 1 };
        let mut selection = Selection::new(op, Window::new(table, &[])?, &[picker], &[], 0)?;
        selection.addressing.runs_along =
            (0..others.len()).map(|axis| (others[axis] != 1).then_some(axis)).collect();
        Ok(selection)
    }

    /// The same, with every negative index out of range.
    pub(super) fn unwrapped(self) -> Selection {
        self.with_bounds(|bounds| bounds.wraps = false)
    }

    pub(super) fn with_bounds(mut self, change: impl Fn(&mut Bounds)) -> Selection {
        self.addressing.indexed.iter_mut().for_each(|(_, bounds)| change(bounds));
        self
    }

    /// No kernel runs for an empty selection, so `result` is made to wait for reads that only check the indices.
    pub(super) fn after_checks(&self, result: Array) -> Result<Array> {
        if self.indices.is_empty() || self.indices.iter().any(|i| i.size() == 0) {
            return Ok(result);
        }
        let checks = self.indices.iter().zip(&self.addressing.indexed).map(|(indices, &(_, bounds))| {
            // One more, as an empty window may start at the very end.
            let line = zeros(&[], DType::Bool)?.broadcast_to(&[bounds.length + 1])?;
            Selection::entries("index", line.shape(), indices, 0)?
                .with_bounds(|own| *own = bounds)
                .read(&line)
        });
        result.depends_on(&checks.collect::<Result<Vec<_>>>()?)
    }

    pub(super) fn shape(&self) -> &Shape {
        &self.addressing.shape
    }

    /// With no index arrays, the selection is this part of the table under another shape.
    pub(super) fn plain_window(&self) -> Window {
        let mut window = self.addressing.window.clone();
        for (&length, axis) in self.shape().iter().zip(&self.addressing.runs_along) {
            if let Some(axis) = *axis {
                window.shorten(axis, length);
            }
        }
        window
    }
}

impl Addressing {
    pub(super) fn with(&self, indices: &[Array]) -> Selection {
        Selection { addressing: self.clone(), indices: indices.to_vec() }
    }

    /// The same in each of `size` examples, of which the table holds `tables`: all, or one that they share.
    pub(super) fn batched(&self, size: usize, tables: usize) -> Addressing {
        let runs_along = self.runs_along.iter().map(|axis| axis.map(|axis| axis + 1));
        Addressing {
            window: self.window.batched(tables),
            shape: Shape::from([size]).followed_by(&self.shape),
            runs_along: [(tables > 1).then_some(0)].into_iter().chain(runs_along).collect(),
            indexed: self.indexed.iter().map(|&(axis, bounds)| (axis + 1, bounds)).collect(),
        }
    }

    /// Where the selection lies in `table` if every index is 0, and the indices that move it, all of its shape.
    pub(super) fn locate(&self, table: &Layout, indices: Vec<View>) -> (Layout, Vec<Indices>) {
        let Layout { strides, offset, .. } = self.window.of(table);
        let moving = |axis: usize, moves: bool| if moves { strides[axis] } else { 0 };
        let indices = indices.iter().zip(&self.indexed).map(|(view, &(axis, bounds))| Indices {
            values: view.with_layout(view.layout.broadcast(&self.shape)),
            bounds,
            step: moving(axis, bounds.last() > 0),
        });
        let axes = self.runs_along.iter().zip(self.shape.iter());
        let along = axes.map(|(axis, &length)| axis.map_or(0, |axis| moving(axis, length > 1)));
        (Layout { shape: self.shape.clone(), strides: along.collect(), offset }, indices.collect())
    }
}

/// How many axes come before those last ones along which no index changes.
pub(super) fn varying_axes(indices: &[Indices]) -> usize {
    let last_varying = |indices: &Indices| {
        indices.values.layout.axes().rposition(|(length, stride)| length > 1 && stride != 0)
    };
    indices.iter().filter_map(last_varying).max().map_or(0, |axis| axis + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_refuses_known_indices_just_outside_the_axis() -> Result<()> {
        let table = zeros(&[5], DType::F32)?;
        for dtype in [DType::I8, DType::I32, DType::U32, DType::I64] {
            for index in -6..=5 {
                let mut indices = [0; 40];
                indices[37] = index;
                let on_host = Device::Cpu.scope();
                let indices = Array::from_slice(&indices, &[40])?.astype(dtype)?;
                indices.eval()?;
                drop(on_host);
                let fits = (if dtype == DType::U32 { 0 } else { -5 }..5).contains(&index);
                assert_eq!(table.at(indices).set(1).is_ok(), fits, "{index} as {dtype}");
            }
        }
        Ok(())
    }
}
