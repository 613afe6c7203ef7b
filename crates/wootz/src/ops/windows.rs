//! Sliding windows along an axis, without copying.

use wootz_kernel::Layout;

use super::positions;
use super::selection::Selection;
use crate::graph::{Call, Lowering, Primitive, Spec, Tangents, ViewRule};
use crate::{Array, Error, Result, Shape, Span, zeros};

/// A gradient of more pieces than this is one scatter, rather than a sum with a term for each.
const MOST_PIECES: usize = 64;

impl Array {
    /// Every `step`th run of `size` neighbours along `axis`, which becomes two axes: the run, then the place in it.
    ///
    /// ```
    /// # use wootz::*;
    /// let runs = arange(0, 6, 1, DType::I32)?.windows(0, 3, 2)?;
    /// assert_eq!((runs.shape(), runs.to_vec::<i32>()?), (&[2, 3][..], vec![0, 1, 2, 2, 3, 4]));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn windows(&self, axis: isize, size: usize, step: usize) -> Result<Array> {
        let axis = self.axis("windows", axis)?;
        let length = self.shape()[axis];
        if step == 0 || !(1..=length).contains(&size) {
            let reason =
                format!("an axis of length {length} has no windows of size {size} in steps of {step}");
            return Err(Error::invalid("windows", reason));
        }
        let count = (length - size) / step + 1;
        // A step that is never taken may be huge, and would overflow a stride.
        Array::apply(Windows { axis, count, size, step: if count > 1 { step } else { size } }, [self.clone()])
    }
}

#[derive(Clone, Copy, Hash)]
struct Windows {
    axis: usize,
    count: usize,
    size: usize,
    step: usize,
}

impl Windows {
    fn shape(self, input: &[usize]) -> Shape {
        Shape::from(&input[..self.axis])
            .followed_by(&[self.count, self.size])
            .followed_by(&input[self.axis + 1..])
    }
}

impl Primitive for Windows {
    fn name(&self) -> &'static str {
        "windows"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new(self.shape(inputs[0].shape()), inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::View(self)
    }

    fn jvp(&self, _: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| Array::apply(*self, [tangent.clone()]))
    }

    /// Seen as rows of `step` elements, the input has window `i` in row `i` and the rows after it. So the windows
    /// are cut into pieces of a row, and each kind of piece is added to consecutive rows.
    fn vjp(&self, call: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        let (Windows { axis, count, size, step }, input) = (*self, &call.inputs[0]);
        if size.div_ceil(step) > MOST_PIECES {
            let places = positions(&[count, 1])?.mul(step as i64)?.add(positions(&[size])?)?;
            return Selection::entries("windows", input.shape(), &places, axis)?
                .totals(input, cotangent)
                .map(Some);
        }
        let rows = Windows { count: input.shape()[axis].div_ceil(step), size: step, ..*self };
        let mut total = zeros(&rows.shape(input.shape()), input.dtype().widened())?;
        for (row, start) in (0..size).step_by(step).enumerate() {
            let piece = cotangent.narrow(axis as isize + 1, start..start + step)?;
            let mut place = vec![Span::ALL; axis];
            place.extend([Span::from(row..row + count), Span::from(..piece.shape()[axis + 1])]);
            total = &total + total.zeros_like()?.slice_update(&place, piece)?;
        }
        let line = total.astype(input.dtype())?.flatten(axis as isize, axis as isize + 1)?;
        line.narrow(axis as isize, ..input.shape()[axis]).map(Some)
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        Array::apply(Windows { axis: self.axis + 1, ..*self }, [inputs[0].clone()])
    }
}

impl ViewRule for Windows {
    fn layout(&self, input: &Layout) -> Option<Layout> {
        let mut strides = input.strides.clone();
        strides.insert(self.axis, input.strides[self.axis] * self.step as isize);
        Some(Layout { shape: self.shape(&input.shape), strides, offset: input.offset })
    }
}
