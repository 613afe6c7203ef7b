//! What a primitive must bring: a shape rule, a lowering, and a rule for each transform.

use std::any::{Any, TypeId};
use std::hash::Hash;

use wootz_kernel::{Kernel, Key, Layout, Op, View};

use super::{Operation, Spec};
use crate::eval::{Epilogue, Replay, StepBuilder};
use crate::{Array, Result, Scalar};

/// An op that is not a composition of others. No rule that it needs has a default, so none can be forgotten.
///
/// Rules are written in public ops, which is why transforms compose.
pub(crate) trait Primitive: Any + Send + Sync {
    /// The op's name in errors.
    fn name(&self) -> &'static str;

    /// The result's shape and dtype, or why the inputs do not fit.
    fn infer(&self, inputs: &[Array]) -> Result<Spec>;

    /// How evaluation computes a result that is not empty.
    fn lowering(&self) -> Lowering<'_>;

    /// Whether it talks to other processes, or its rules do. Evaluation and the transforms take such calls in the
    /// order in which they were made, which is the only one that the members of a group share.
    fn communicates(&self) -> bool {
        false
    }

    /// The result's tangent; `None` is zero. The result is floating-point, and some input has a tangent.
    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>>;

    /// The cotangent of input `wrt`; `None` is zero. That input and the result are floating-point.
    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>>;

    /// The cotangents of the inputs that are `wanted`, for a primitive whose inputs share some of that work.
    fn vjps(&self, call: &Call, cotangent: &Array, wanted: &[bool]) -> Result<Cotangents> {
        let term = |wrt| if wanted[wrt] { self.vjp(call, cotangent, wrt) } else { Ok(None) };
        (0..call.inputs.len()).map(term).collect()
    }

    /// The op on `size` examples at once. Each input, and the result, has one more axis in front: of length
    /// `size`, or 1 for an input that all examples share. At least one input is not shared.
    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array>;

    /// Lets the test of the rules prove that it leaves no primitive out.
    #[cfg(test)]
    fn type_name(&self) -> &'static str {
        std::any::type_name::<Self>()
    }
}

/// A cotangent for each of the first inputs of a call; `None` is zero.
pub(crate) type Cotangents = smallvec::SmallVec<[Option<Array>; 2]>;

/// A recorded call of a primitive.
pub(crate) struct Call<'a> {
    pub(crate) inputs: &'a [Array],
    pub(crate) output: &'a Array,
}

impl Array {
    /// The primitive that gives this array, if it is a `P`.
    pub(crate) fn primitive<P: Primitive>(&self) -> Option<&P> {
        let Operation::Single(primitive) = self.operation() else { return None };
        (primitive as &dyn Any).downcast_ref()
    }
}

/// One tangent for each input of a call; `None` is zero.
pub(crate) struct Tangents<'a>(pub(crate) &'a [Option<Array>]);

impl Tangents<'_> {
    /// The sum of `term(wrt, tangent)` over the inputs that have a tangent.
    pub(crate) fn sum(&self, term: impl Fn(usize, &Array) -> Result<Option<Array>>) -> Result<Option<Array>> {
        let mut total: Option<Array> = None;
        for (wrt, tangent) in self.0.iter().enumerate() {
            let Some(tangent) = tangent else { continue };
            total = match (total, term(wrt, tangent)?) {
                (Some(total), Some(term)) => Some(total.add(term)?),
                (total, term) => total.or(term),
            };
        }
        Ok(total)
    }

    /// The tangent of an op that is linear in each of its two inputs.
    pub(crate) fn bilinear(
        &self,
        call: &Call,
        op: impl Fn(&Array, &Array) -> Result<Array>,
    ) -> Result<Option<Array>> {
        self.sum(|wrt, tangent| {
            if wrt == 0 { op(tangent, &call.inputs[1]) } else { op(&call.inputs[0], tangent) }.map(Some)
        })
    }

    /// The result of `linear` on the first input's tangent, for an op whose other inputs have none.
    pub(crate) fn map_first(&self, linear: impl FnOnce(&Array) -> Result<Array>) -> Result<Option<Array>> {
        self.0[0].as_ref().map(linear).transpose()
    }

    /// The tangent of input `wrt`, with zeros written out.
    pub(crate) fn or_zeros(&self, call: &Call, wrt: usize) -> Result<Array> {
        self.0[wrt].clone().map_or_else(|| call.inputs[wrt].zeros_like(), Ok)
    }
}

/// How a primitive is computed, which also says how it fuses.
#[derive(Clone, Copy)]
pub(crate) enum Lowering<'a> {
    /// The result follows from an element's position, so every consumer computes it for itself.
    Source(Source),
    /// The result is the one input's memory under another layout.
    View(&'a dyn ViewRule),
    /// One instruction, whose operands number the inputs. Those all have the result's shape.
    Elementwise(Op),
    /// A kernel that takes the elementwise ops after it as its epilogue.
    Product(&'a dyn ProductRule),
    /// Kernels of its own, which may take in the elementwise ops before it.
    Kernel(&'a dyn KernelRule),
    /// For a joint primitive: its results are its inputs from this one on, and the others need not be computed.
    Forward(usize),
    /// For a joint primitive: the steps that were planned for a compiled function.
    Replay(&'a Replay),
    /// There is no way to compute it, for this reason.
    Never(&'static str),
}

impl Lowering<'_> {
    /// Adds all that a plan can learn from it to `key`.
    pub(crate) fn describe(self, key: &mut Key) {
        std::mem::discriminant(&self).hash(key);
        match self {
            Self::Source(source) => source.hash(key),
            Self::Elementwise(op) => op.hash(key),
            Self::View(rule) => rule.describe(key),
            Self::Product(rule) => rule.describe(key),
            Self::Kernel(rule) => rule.describe(key),
            Self::Forward(_) | Self::Replay(_) | Self::Never(_) => {}
        }
    }
}

/// Graphs whose rules hash alike share a plan, so a rule's `Hash` covers every field that its lowering reads.
pub(crate) trait Rule {
    fn describe(&self, key: &mut Key);
}

impl<R: Hash + 'static> Rule for R {
    fn describe(&self, key: &mut Key) {
        (TypeId::of::<R>(), self).hash(key);
    }
}

#[derive(Clone, Copy, Hash)]
pub(crate) enum Source {
    /// This value everywhere.
    Constant(Scalar),
    /// Each element's place in row-major order, as `int64`.
    Position,
}

pub(crate) trait ViewRule: Rule {
    /// The result's layout. With `None`, the input is first copied into row-major order.
    fn layout(&self, input: &Layout) -> Option<Layout>;

    /// Whether `view(f(x))` is `f(view(x))` for every elementwise `f`.
    fn commutes(&self) -> bool {
        true
    }
}

pub(crate) trait ProductRule: Rule {
    fn lower(&self, inputs: Vec<View>, epilogue: &mut Epilogue) -> Kernel;
}

/// What a kernel accepts in place of an input that lies in memory.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Absorbs {
    /// Nothing: it asks for [`StepBuilder::view`].
    Nothing,
    /// An expression with one result: it asks for [`StepBuilder::prologue`].
    Prologue,
    /// Whatever can store its result, a product included: it calls [`StepBuilder::write`].
    Writer,
}

pub(crate) trait KernelRule: Rule {
    fn absorbs(&self, _input: usize) -> Absorbs {
        Absorbs::Nothing
    }

    /// Pushes the kernels that fill [`StepBuilder::output`].
    fn lower(&self, step: &mut StepBuilder);
}
