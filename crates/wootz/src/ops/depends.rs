//! Making one array wait for others.

use crate::eval::StepBuilder;
use crate::graph::{Absorbs, Call, KernelRule, Lowering, Operation, Primitive, Spec, Tangents};
use crate::{Array, Result};

impl Array {
    /// The same values, which are computed only once `others` have been.
    pub fn depends_on(&self, others: &[Array]) -> Result<Array> {
        Array::apply(Depends, [self].into_iter().chain(others).cloned())
    }

    /// The same values in memory of their own, from a kernel that does not fuse with their uses.
    pub(super) fn materialised(&self) -> Result<Array> {
        self.depends_on(&[])
    }

    /// Whether it comes from [`depends_on`](Self::depends_on).
    pub(crate) fn is_dependent(&self) -> bool {
        self.primitive::<Depends>().is_some()
    }

    /// Whether an empty array with these inputs waits for them, though it needs no element of theirs.
    pub(crate) fn waits_while_empty(&self, inputs: &[Array]) -> bool {
        let is_single = matches!(self.operation(), Operation::Single(_));
        self.is_dependent() || is_single && inputs.iter().all(|input| input.size() == 0)
    }
}

#[derive(Hash)]
struct Depends;

impl Primitive for Depends {
    fn name(&self) -> &'static str {
        "depends"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(inputs[0].spec().clone())
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, _: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        Ok(tangents.0[0].clone())
    }

    fn vjp(&self, _: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        Ok((wrt == 0).then(|| cotangent.clone()))
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        inputs[0].repeat_first_axis(size)?.depends_on(&inputs[1..])
    }
}

impl KernelRule for Depends {
    fn absorbs(&self, input: usize) -> Absorbs {
        if input == 0 { Absorbs::Writer } else { Absorbs::Nothing }
    }

    fn lower(&self, step: &mut StepBuilder) {
        step.views_from(1);
        let output = step.output();
        step.write(0, output);
    }
}
