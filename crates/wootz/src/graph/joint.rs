//! Primitives with several results.
//!
//! Their call is a node with no value, a *bundle*, and each result is a node whose input is that bundle:
//!
//! ```text
//! inputs <- bundle <- part 0
//!                  <- part 1
//! ```
//!
//! The bundle knows its parts only weakly. So there is no cycle, and each result is freed on its own.

use std::sync::{Arc, OnceLock, Weak};

use smallvec::smallvec;

use super::node::{Node, Operation, Performs};
use super::{Inputs, Lowering, Spec, Tangents};
use crate::{Array, DType, Result};

/// A [`Primitive`](super::Primitive) whose results are computed together, as are its inputs' cotangents.
pub(crate) trait Joint: Send + Sync + 'static {
    /// The op's name in errors.
    fn name(&self) -> &'static str;

    /// Each result's shape and dtype, or why the inputs do not fit.
    fn infer(&self, inputs: &[Array]) -> Result<Vec<Spec>>;

    /// How evaluation computes the results, of which at least one is not empty. A kernel rule fills
    /// [`StepBuilder::result`](crate::eval::StepBuilder::result).
    fn lowering(&self) -> Lowering<'_>;

    /// Each result's tangent; `None` is zero. Some input has a tangent.
    fn jvp(&self, call: &JointCall, tangents: &Tangents) -> Result<Vec<Option<Array>>>;

    /// Each input's cotangent; `None` is zero. Some result has a cotangent, and only the inputs that are
    /// `wanted` need one.
    fn vjp(
        &self,
        call: &JointCall,
        cotangents: &[Option<Array>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Array>>>;

    /// As [`Primitive::vmap`](super::Primitive::vmap).
    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Vec<Array>>;

    /// Lets the test of the rules prove that it leaves no primitive out.
    #[cfg(test)]
    fn type_name(&self) -> &'static str {
        std::any::type_name::<Self>()
    }
}

/// A recorded call of a joint primitive. It has every result, even those that the caller dropped.
pub(crate) struct JointCall<'a> {
    pub(crate) inputs: &'a [Array],
    pub(crate) outputs: &'a [Array],
}

pub(crate) struct Bundle {
    pub(crate) joint: Arc<dyn Joint>,
    pub(crate) specs: Vec<Spec>,
    parts: OnceLock<Vec<Weak<Node>>>,
}

impl Bundle {
    /// Each result, or `None` if it has been dropped.
    pub(crate) fn parts(&self) -> impl Iterator<Item = Option<Array>> {
        self.parts.get().into_iter().flatten().map(|part| part.upgrade().map(Array))
    }
}

impl Performs for Bundle {
    fn operation(&self) -> Operation<'_> {
        Operation::Bundle(self)
    }
}

#[derive(Clone, Copy, Hash)]
pub(crate) struct Part {
    pub(crate) index: usize,
    /// The input of the bundle that this result is, under [`Lowering::Forward`].
    pub(crate) forwards: Option<usize>,
}

impl Performs for Part {
    fn operation(&self) -> Operation<'_> {
        Operation::Part(*self)
    }
}

impl Array {
    /// The results of `joint` on `inputs`, to be computed on the current device.
    pub(crate) fn apply_joint(
        joint: impl Joint,
        inputs: impl IntoIterator<Item = Array>,
    ) -> Result<Vec<Array>> {
        let inputs: Inputs = inputs.into_iter().collect();
        let specs = joint.infer(&inputs)?;
        specs.iter().try_for_each(|spec| Spec::check_limits(joint.name(), &spec.shape))?;
        Ok(Self::apply_bundle(Arc::new(joint), specs, inputs))
    }

    pub(super) fn apply_bundle(joint: Arc<dyn Joint>, specs: Vec<Spec>, inputs: Inputs) -> Vec<Array> {
        let first = if let Lowering::Forward(first) = joint.lowering() { Some(first) } else { None };
        let bundle = Bundle { joint, specs, parts: OnceLock::new() };
        let call = Array::pending(None, bundle, Spec::new(&[][..], DType::Bool), inputs);
        let Operation::Bundle(bundle) = call.operation() else { unreachable!("it was just made") };
        let part = |(index, spec): (usize, &Spec)| {
            let part = Part { index, forwards: first.map(|first| first + index) };
            Array::pending(None, part, spec.clone(), smallvec![call.clone()])
        };
        let parts: Vec<_> = bundle.specs.iter().enumerate().map(part).collect();
        bundle.parts.get_or_init(|| parts.iter().map(|part| Arc::downgrade(&part.0)).collect());
        // A rule may need a result that the caller is about to drop.
        call.0.traces.iter().for_each(|trace| trace.keep(&parts));
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eval::StepBuilder;
    use crate::graph::{Absorbs, KernelRule};
    use crate::{explain, grad, jvp, vmap};

    /// Gives its two inputs in the other order.
    #[derive(Hash)]
    struct Swap;

    impl Joint for Swap {
        fn name(&self) -> &'static str {
            "swap"
        }

        fn infer(&self, inputs: &[Array]) -> Result<Vec<Spec>> {
            Ok(inputs.iter().rev().map(|input| input.spec().clone()).collect())
        }

        fn lowering(&self) -> Lowering<'_> {
            Lowering::Kernel(self)
        }

        fn jvp(&self, _: &JointCall, tangents: &Tangents) -> Result<Vec<Option<Array>>> {
            Ok(tangents.0.iter().rev().cloned().collect())
        }

        fn vjp(&self, call: &JointCall, seeds: &[Option<Array>], _: &[bool]) -> Result<Vec<Option<Array>>> {
            assert_eq!(call.outputs.len(), 2);
            Ok(seeds.iter().rev().cloned().collect())
        }

        fn vmap(&self, inputs: &[Array], size: usize) -> Result<Vec<Array>> {
            swap(inputs[0].repeat_first_axis(size)?, inputs[1].repeat_first_axis(size)?)
        }
    }

    impl KernelRule for Swap {
        fn absorbs(&self, _: usize) -> Absorbs {
            Absorbs::Writer
        }

        fn lower(&self, step: &mut StepBuilder) {
            for index in 0..2 {
                if step.is_needed(index) {
                    let result = step.result(index);
                    step.write(1 - index, result);
                }
            }
        }
    }

    fn swap(a: Array, b: Array) -> Result<Vec<Array>> {
        Array::apply_joint(Swap, [a, b])
    }

    fn pair(a: f32, b: f32) -> Array {
        Array::from_slice(&[a, b], &[2]).unwrap()
    }

    #[test]
    fn results_are_computed_together_and_freed_apart() -> Result<()> {
        let mut results = swap(pair(1.0, 2.0), pair(3.0, 4.0) * 2.0)?;
        assert_eq!(results[1].to_vec::<f32>()?, [1.0, 2.0]);
        assert!(results[0].is_evaluated());
        let memory = Arc::downgrade(&results.pop().unwrap().stored().unwrap().storage);
        assert!(memory.upgrade().is_none());
        assert_eq!(results[0].to_vec::<f32>()?, [6.0, 8.0]);

        let alone = swap(pair(1.0, 2.0) * 2.0, pair(3.0, 4.0) * 2.0)?.remove(0);
        assert_eq!(explain(&alone)?.kernels.len(), 1);
        Ok(())
    }

    #[test]
    fn a_long_chain_is_dropped_without_recursion() -> Result<()> {
        let mut both = vec![pair(1.0, 2.0), pair(3.0, 4.0)];
        let first = Arc::downgrade(&both[0].0);
        for _ in 0..100_000 {
            both = swap(both[0].clone(), both[1].clone())?;
        }
        drop(both);
        assert!(first.upgrade().is_none());
        Ok(())
    }

    #[test]
    fn transforms_see_all_results() -> Result<()> {
        let f = |x: &Array| {
            let second = swap(x * x, x * 5.0)?.remove(1);
            second.sum(..)
        };
        let x = pair(1.0, 2.0);
        let evaluating = |x: &Array| f(x).inspect(|y| y.eval().unwrap());
        assert_eq!(grad(evaluating)(&x)?.to_vec::<f32>()?, [2.0, 4.0]);
        assert_eq!(jvp(f, &x, &pair(1.0, 1.0))?.1.item::<f32>()?, 6.0);
        assert_eq!(vmap(grad(grad(f)))(&x)?.to_vec::<f32>()?, [2.0, 2.0]);
        Ok(())
    }
}
