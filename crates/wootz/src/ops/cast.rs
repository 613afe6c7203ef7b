//! Converting values to another dtype.

use wootz_kernel::Op;

use crate::graph::{Call, Lowering, Primitive, Spec, Tangents};
use crate::{Array, DType, Result};

impl Array {
    /// The values in another dtype.
    ///
    /// Integers wrap. A float truncates to an integer and saturates, NaN becoming 0. A complex number loses
    /// its imaginary part.
    pub fn astype(&self, dtype: DType) -> Result<Array> {
        if dtype == self.dtype() { Ok(self.clone()) } else { Array::apply(Cast(dtype), [self.clone()]) }
    }

    /// A half type as `float32`, and any other as it is.
    pub(crate) fn widened(&self) -> Result<Array> {
        self.astype(self.dtype().widened())
    }
}

struct Cast(DType);

impl Primitive for Cast {
    fn name(&self) -> &'static str {
        "astype"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(Spec::new(inputs[0].shape(), self.0))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Elementwise(Op::Cast(0))
    }

    fn jvp(&self, _: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| tangent.astype(self.0))
    }

    fn vjp(&self, call: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        cotangent.astype(call.inputs[0].dtype()).map(Some)
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        inputs[0].astype(self.0)
    }
}
