//! Repeating an array along axes, without copying it.

use wootz_kernel::Layout;

use super::axes::named;
use super::operand::common_shape;
use crate::graph::{Call, Lowering, Primitive, Spec, Tangents, ViewRule};
use crate::{Array, Error, Result, Shape};

impl Array {
    /// The array repeated to fill `shape`: axes are added in front, and those of length 1 are stretched.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Array> {
        self.broadcast_for("broadcast_to", shape)
    }

    pub(crate) fn broadcast_for(&self, op: &'static str, shape: &[usize]) -> Result<Array> {
        if shape == self.shape() {
            return Ok(self.clone());
        }
        Array::apply(Broadcast { op, shape: shape.into() }, [self.clone()])
    }

    /// For a vmap rule: an input that all examples may share, repeated for each.
    pub(crate) fn repeat_first_axis(&self, size: usize) -> Result<Array> {
        self.broadcast_for("vmap", &Shape::from([size]).followed_by(&self.shape()[1..]))
    }

    /// [`repeat_first_axis`](Self::repeat_first_axis) of all inputs.
    pub(crate) fn for_each_example(inputs: &[Array], size: usize) -> Result<Vec<Array>> {
        inputs.iter().map(|input| input.repeat_first_axis(size)).collect()
    }
}

/// The shape that all of `shapes` broadcast to.
pub fn broadcast_shapes<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Result<Shape> {
    shapes.into_iter().try_fold(Shape::default(), |common, shape| common_shape("broadcast", &common, shape))
}

/// The arrays, each broadcast to their common shape.
pub fn broadcast_arrays(arrays: &[Array]) -> Result<Vec<Array>> {
    let shape = broadcast_shapes(arrays.iter().map(Array::shape))?;
    arrays.iter().map(|array| array.broadcast_to(&shape)).collect()
}

#[derive(Hash)]
struct Broadcast {
    op: &'static str,
    shape: Shape,
}

impl Primitive for Broadcast {
    fn name(&self) -> &'static str {
        self.op
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        let (from, to) = (&inputs[0].spec().shape, &self.shape);
        if to.broadcast(from).as_ref() != Some(to) {
            return Err(Error::invalid(self.op, format!("shape {from} cannot be broadcast to shape {to}")));
        }
        Ok(Spec::new(to.clone(), inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::View(self)
    }

    fn jvp(&self, _: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| tangent.broadcast_to(&self.shape))
    }

    fn vjp(&self, call: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        let input = &call.inputs[0];
        let aligned = with_rank(input.shape(), self.shape.len());
        let stretched = (0..aligned.len()).filter(|&axis| aligned[axis] != self.shape[axis]);
        cotangent.sum(named(stretched))?.reshape(input.shape()).map(Some)
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        let batch = Shape::from([size]);
        let aligned = batch.followed_by(&with_rank(&inputs[0].shape()[1..], self.shape.len()));
        inputs[0].reshape(&aligned)?.broadcast_to(&batch.followed_by(&self.shape))
    }
}

impl ViewRule for Broadcast {
    fn layout(&self, input: &Layout) -> Option<Layout> {
        Some(input.broadcast(&self.shape))
    }
}

/// `shape` with axes of length 1 added in front.
pub(super) fn with_rank(shape: &[usize], rank: usize) -> Shape {
    std::iter::repeat_n(1, rank - shape.len()).chain(shape.iter().copied()).collect()
}
