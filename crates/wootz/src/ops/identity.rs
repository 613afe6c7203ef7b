//! Ops that change no value.

use wootz_kernel::Layout;

use crate::graph::{Call, Lowering, Primitive, Spec, Tangents, ViewRule};
use crate::{Array, Result};

impl Array {
    /// The same values, which differentiation treats as constants.
    pub fn stop_gradient(&self) -> Result<Array> {
        Array::apply(Identity::StopGradient, [self.clone()])
    }

    /// The same values in row-major order in memory. It copies them only if they are not.
    pub fn contiguous(&self) -> Result<Array> {
        Array::apply(Identity::Contiguous, [self.clone()])
    }
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum Identity {
    /// Tells an argument of a differentiated function from other uses of the same array.
    Argument,
    StopGradient,
    Contiguous,
    /// Copies the values unless they start where their memory does.
    AtStart,
}

impl Identity {
    pub(crate) const STOP_GRADIENT: &str = "stop_gradient";
}

impl Primitive for Identity {
    fn name(&self) -> &'static str {
        if *self == Self::StopGradient { Self::STOP_GRADIENT } else { "identity" }
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(inputs[0].spec().clone())
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::View(self)
    }

    fn jvp(&self, _: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        Ok(tangents.0[0].clone().filter(|_| *self != Self::StopGradient))
    }

    fn vjp(&self, _: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        Ok((*self != Self::StopGradient).then(|| cotangent.clone()))
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        Array::apply(*self, [inputs[0].clone()])
    }
}

impl ViewRule for Identity {
    fn layout(&self, input: &Layout) -> Option<Layout> {
        let fits = match self {
            Self::Argument | Self::StopGradient => true,
            Self::Contiguous => input.is_contiguous(),
            Self::AtStart => input.offset == 0,
        };
        fits.then(|| input.clone())
    }
}
