//! Sorting and partitioning.

use wootz_kernel::{self as kernel, Kernel};

use super::selection::Selection;
use crate::eval::StepBuilder;
use crate::graph::{Call, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, DType, Error, Result, select};

impl Array {
    /// The elements in ascending order along `axis`. Equal ones keep their order, and NaNs come last.
    pub fn sort(&self, axis: isize) -> Result<Array> {
        Sort { name: "sort", gives_places: false, pivot: None }.along(self, axis)
    }

    /// The place along `axis`, as `uint32`, that each element of [`sort`](Self::sort) comes from.
    ///
    /// ```
    /// # use wootz::*;
    /// let x = Array::from_slice(&[2.0f32, f32::NAN, 1.0, 2.0], &[4])?;
    /// assert_eq!(x.argsort(0)?.to_vec::<u32>()?, [2, 0, 3, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn argsort(&self, axis: isize) -> Result<Array> {
        Sort { name: "argsort", gives_places: true, pivot: None }.along(self, axis)
    }

    /// The elements along `axis`, with the one that [`sort`](Self::sort) puts at `pivot` in that place, the lesser
    /// ones before it and the greater ones after it. A negative `pivot` counts from the end.
    pub fn partition(&self, pivot: isize, axis: isize) -> Result<Array> {
        Sort::around("partition", self, pivot, axis)?.along(self, axis)
    }

    /// The place along `axis`, as `uint32`, that each element of [`partition`](Self::partition) comes from.
    pub fn argpartition(&self, pivot: isize, axis: isize) -> Result<Array> {
        Sort { gives_places: true, ..Sort::around("argpartition", self, pivot, axis)? }.along(self, axis)
    }

    /// The `count` greatest elements along `axis`, in no promised order.
    pub fn topk(&self, count: usize, axis: isize) -> Result<Array> {
        let length = self.shape()[self.axis("topk", axis)?];
        let Some(first) = length.checked_sub(count) else {
            return Err(Error::invalid(
                "topk",
                format!("an axis of length {length} has no {count} elements"),
            ));
        };
        let needs_order = 0 < count && count < length;
        if needs_order { self.partition(first as isize, axis)? } else { self.clone() }.narrow(axis, first..)
    }
}

/// Along the last axis.
#[derive(Clone, Copy, Hash)]
struct Sort {
    name: &'static str,
    gives_places: bool,
    pivot: Option<usize>,
}

impl Sort {
    fn around(name: &'static str, array: &Array, pivot: isize, axis: isize) -> Result<Sort> {
        let length = array.shape()[array.axis(name, axis)?];
        let place = if pivot < 0 { length.checked_add_signed(pivot) } else { Some(pivot as usize) };
        match place.filter(|&place| place < length) {
            None => Err(Error::invalid(name, format!("an axis of length {length} has no place {pivot}"))),
            pivot => Ok(Sort { name, gives_places: false, pivot }),
        }
    }

    fn along(self, array: &Array, axis: isize) -> Result<Array> {
        array.axis(self.name, axis)?;
        let rows = array.swapaxes(axis, -1)?;
        if rows.dtype() == DType::C64 { self.of_complex(&rows) } else { Array::apply(self, [rows]) }?
            .swapaxes(axis, -1)
    }

    /// By the real parts, and then by the imaginary ones: two stable sorts, the minor key first.
    fn of_complex(self, rows: &Array) -> Result<Array> {
        let by_minor = rows.imag()?.argsort(-1)?;
        let major = select(rows.isnan()?, f64::NAN, rows.real()?)?.take_along_axis(&by_minor, -1)?;
        let places = by_minor.take_along_axis(&major.argsort(-1)?, -1)?;
        if self.gives_places { Ok(places) } else { rows.take_along_axis(&places, -1) }
    }

    /// The permutation that it applies to `rows`.
    fn order(self, rows: &Array) -> Result<Selection> {
        let places = Array::apply(Sort { gives_places: true, ..self }, [rows.clone()])?;
        Selection::along_axis(self.name, &rows.spec().shape, &places, rows.ndim() - 1)
    }
}

impl Primitive for Sort {
    fn name(&self) -> &'static str {
        self.name
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new(inputs[0].shape(), if self.gives_places { DType::U32 } else { inputs[0].dtype() }))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| self.order(&call.inputs[0])?.read(tangent))
    }

    fn vjp(&self, call: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        self.order(&call.inputs[0])?.totals(&call.inputs[0], cotangent).map(Some)
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        Array::apply(*self, [inputs[0].clone()])
    }
}

impl KernelRule for Sort {
    fn lower(&self, step: &mut StepBuilder) {
        let (input, output, Sort { gives_places, pivot, .. }) = (step.view(0), step.output(), *self);
        step.push(Kernel::Sort(kernel::Sort { input, gives_places, pivot, output }));
    }
}
