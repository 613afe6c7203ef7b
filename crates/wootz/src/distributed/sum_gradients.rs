//! The transpose of a sum over the members.

use std::hash::{Hash, Hasher};

use wootz_kernel::Layout;

use super::Group;
use crate::graph::{Call, Lowering, Primitive, Spec, Tangents, ViewRule};
use crate::{Array, Result};

impl Group {
    /// `x` itself, whose gradient is summed over the members. They all have the same `x`, and use it differently.
    pub fn sum_gradients(&self, x: &Array) -> Result<Array> {
        if !self.is_launched() {
            return Ok(x.clone());
        }
        Array::apply(SumGradients { group: self.clone() }, [x.clone()])
    }
}

struct SumGradients {
    group: Group,
}

/// Evaluation does not depend on the group.
impl Hash for SumGradients {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Primitive for SumGradients {
    fn name(&self) -> &'static str {
        "sum_gradients"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(inputs[0].spec().clone())
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::View(self)
    }

    fn communicates(&self) -> bool {
        true
    }

    fn jvp(&self, _: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| self.group.sum_gradients(tangent))
    }

    fn vjp(&self, _: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        self.group.all_sum(cotangent).map(Some)
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        self.group.sum_gradients(&inputs[0])
    }
}

impl ViewRule for SumGradients {
    fn layout(&self, input: &Layout) -> Option<Layout> {
        Some(input.clone())
    }
}
