//! Giving the same elements, in the same order, another shape.

use wootz_kernel::Layout;

use super::limits::check_count;
use crate::graph::{Call, Lowering, Primitive, Spec, Tangents, ViewRule};
use crate::{Array, Axes, Error, Result, Shape};

/// In a new shape, the one length that follows from the others.
pub const AUTO: usize = usize::MAX;

impl Array {
    /// The elements, in row-major order, under another shape. It copies them only if strides cannot do.
    ///
    /// ```
    /// # use wootz::*;
    /// assert_eq!(zeros(&[4, 6], DType::F32)?.reshape(&[2, AUTO, 3])?.shape(), [2, 4, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn reshape(&self, shape: &[usize]) -> Result<Array> {
        if shape == self.shape() {
            return Ok(self.clone());
        }
        let shape = fill_in("reshape", shape, self.size())?;
        if *shape == *self.shape() { Ok(self.clone()) } else { Array::apply(Reshape(shape), [self.clone()]) }
    }

    /// Merges the axes from `first` to `last`, both included, into one.
    pub fn flatten(&self, first: isize, last: isize) -> Result<Array> {
        if self.ndim() == 0 {
            return self.reshape(&[1]);
        }
        let (first, last, shape) = (self.axis("flatten", first)?, self.axis("flatten", last)?, self.shape());
        if first > last {
            return Err(Error::invalid(
                "flatten",
                format!("the first axis, {first}, is after the last, {last}"),
            ));
        }
        let merged = Shape::from(&shape[..first]).followed_by(&[shape[first..=last].iter().product()]);
        self.reshape(&merged.followed_by(&shape[last + 1..]))
    }

    /// Splits one axis into several.
    pub fn unflatten(&self, axis: isize, lengths: &[usize]) -> Result<Array> {
        let (axis, shape) = (self.axis("unflatten", axis)?, self.shape());
        let lengths = fill_in("unflatten", lengths, shape[axis])?;
        self.reshape(&Shape::from(&shape[..axis]).followed_by(&lengths).followed_by(&shape[axis + 1..]))
    }

    /// Inserts axes of length 1, which are numbered as in the result.
    pub fn expand_dims(&self, axes: impl Into<Axes>) -> Result<Array> {
        let axes = axes.into();
        let rank = self.ndim() + axes.count().unwrap_or(0);
        check_count("expand_dims", "axes", rank, Shape::MAX_RANK)?;
        let (added, mut old) = (axes.resolve("expand_dims", rank)?, self.shape().iter().copied());
        let shape = (0..rank).filter_map(|axis| if added.contains(&axis) { Some(1) } else { old.next() });
        self.reshape(&shape.collect::<Shape>())
    }

    /// Removes axes of length 1; with `..`, all that there are.
    pub fn squeeze(&self, axes: impl Into<Axes>) -> Result<Array> {
        let (axes, shape) = (axes.into(), &self.spec().shape);
        let removed = axes.resolve("squeeze", self.ndim())?;
        if let Some(axis) = removed.iter().find(|&&axis| shape[axis] != 1 && axes.count().is_some()) {
            return Err(Error::invalid(
                "squeeze",
                format!("axis {axis} of shape {shape} does not have length 1"),
            ));
        }
        let kept = (0..self.ndim()).filter(|axis| shape[*axis] != 1 || !removed.contains(axis));
        self.reshape(&kept.map(|axis| shape[axis]).collect::<Shape>())
    }
}

/// `lengths` with [`AUTO`] worked out, if they can hold exactly `size` elements.
fn fill_in(op: &'static str, lengths: &[usize], size: usize) -> Result<Shape> {
    let known =
        lengths.iter().filter(|&&length| length != AUTO).try_fold(1usize, |n, &length| n.checked_mul(length));
    let shape: Shape = match (lengths.iter().filter(|&&length| length == AUTO).count(), known) {
        (0, Some(known)) if known == size => lengths.into(),
        (1, Some(known @ 1..)) if size.is_multiple_of(known) => {
            lengths.iter().map(|&length| if length == AUTO { size / known } else { length }).collect()
        }
        _ => {
            let wanted = Shape::from(lengths).to_string().replace(&AUTO.to_string(), "-1");
            return Err(Error::invalid(op, format!("cannot arrange {size} elements as shape {wanted}")));
        }
    };
    Ok(shape)
}

#[derive(Hash)]
struct Reshape(Shape);

impl Primitive for Reshape {
    fn name(&self) -> &'static str {
        "reshape"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new(self.0.clone(), inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::View(self)
    }

    fn jvp(&self, _: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| tangent.reshape(&self.0))
    }

    fn vjp(&self, call: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        cotangent.reshape(call.inputs[0].shape()).map(Some)
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        inputs[0].reshape(&Shape::from([size]).followed_by(&self.0))
    }
}

impl ViewRule for Reshape {
    fn layout(&self, input: &Layout) -> Option<Layout> {
        input.reshape(&self.0)
    }
}
