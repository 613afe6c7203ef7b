//! A view with any strides.

use wootz_kernel::Layout;

use super::creation::positions;
use crate::graph::{Call, Lowering, Primitive, Spec, Tangents, ViewRule};
use crate::{Array, DType, Error, Index, Result, Shape, full, zeros};

const OP: &str = "as_strided";

impl Array {
    /// The array of `shape` whose element `i` is number `offset + Σ i[axis] · strides[axis]` of this one, in
    /// row-major order. All must lie within this array. Nothing is copied unless flattening it would copy.
    ///
    /// ```
    /// # use wootz::*;
    /// let x = arange(0, 4, 1, DType::I32)?;
    /// assert_eq!(x.as_strided(&[2, 3], &[-1, 1], 1)?.to_vec::<i32>()?, [1, 2, 3, 0, 1, 2]);
    /// assert!(x.as_strided(&[3], &[2], 0).is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn as_strided(&self, shape: &[usize], strides: &[isize], offset: usize) -> Result<Array> {
        Spec::check_limits(OP, shape)?;
        if strides.len() != shape.len() {
            return Err(Error::invalid(
                OP,
                format!("got {} strides for {} axes", strides.len(), shape.len()),
            ));
        } else if shape.contains(&0) {
            return zeros(shape, self.dtype());
        }
        let reaches =
            shape.iter().zip(strides).map(|(&length, &stride)| (length as i128 - 1) * stride as i128);
        let ends = reaches.fold([offset as i128; 2], |[low, high], r| [low + r.min(0), high + r.max(0)]);
        if let Some(&index) = ends.iter().find(|end| !(0..self.size() as i128).contains(end)) {
            return Err(Error::Index { index, axis: 0, length: self.size(), window: 1 });
        }
        // A step that is never taken may be huge, and would overflow.
        let strides = shape.iter().zip(strides).map(|(&length, &stride)| if length > 1 { stride } else { 0 });
        let layout = Layout { shape: shape.into(), strides: strides.collect(), offset };
        Array::apply(Strided(layout), [self.reshape(&[self.size()])?])
    }
}

/// Lays out the last axis. Any axes before it come from `vmap`.
#[derive(Clone, Hash)]
struct Strided(Layout);

impl Strided {
    fn shape(&self, input: &[usize]) -> Shape {
        Shape::from(&input[..input.len() - 1]).followed_by(&self.0.shape)
    }
}

impl Primitive for Strided {
    fn name(&self) -> &'static str {
        OP
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new(self.shape(inputs[0].shape()), inputs[0].dtype()))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::View(self)
    }

    fn jvp(&self, _: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| Array::apply(self.clone(), [tangent.clone()]))
    }

    fn vjp(&self, call: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        let first = full(&[], self.0.offset as i64, DType::I64)?;
        let places = self.0.axes().try_fold(first, |places, (length, stride)| {
            places.expand_dims(-1)?.add(positions(&[length])? * stride as i64)
        })?;
        call.inputs[0].zeros_like()?.at(vec![Index::Ellipsis, Index::Array(places)]).add(cotangent).map(Some)
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        Array::apply(self.clone(), [inputs[0].clone()])
    }
}

impl ViewRule for Strided {
    fn layout(&self, input: &Layout) -> Option<Layout> {
        let (&step, outer) = input.strides.split_last()?;
        Some(Layout {
            shape: self.shape(&input.shape),
            strides: outer.iter().copied().chain(self.0.strides.iter().map(|stride| stride * step)).collect(),
            offset: input.offset.wrapping_add_signed(self.0.offset as isize * step),
        })
    }
}
