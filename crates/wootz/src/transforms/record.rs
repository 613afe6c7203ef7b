//! One call on a tape, and its rules in one form, however many results it has.

use smallvec::{SmallVec, smallvec};

use super::integers::check_rules;
use super::tape::Place;
use crate::graph::{Call, Inputs, Joint, JointCall, Operation, Primitive, Tangents};
use crate::{Array, Result};

pub(super) struct Record {
    /// The one result, or the bundle of several.
    pub(super) call: Array,
    pub(super) outputs: SmallVec<[Array; 1]>,
    pub(super) inputs: Inputs,
    /// `None` for an input that does not depend on the function's inputs.
    pub(super) places: SmallVec<[Option<Place>; 2]>,
    /// Whether its integers have derivatives, since they come from an integer argument.
    pub(super) by_integers: bool,
}

/// A tangent or cotangent for each of some arrays; `None` is zero.
type Derivatives = SmallVec<[Option<Array>; 2]>;

enum Rules<'a> {
    Single(&'a dyn Primitive, Call<'a>),
    Joint(&'a dyn Joint, JointCall<'a>),
}

impl Record {
    /// The outputs' tangents, from the inputs'.
    pub(super) fn jvp(&self, tangents: &[Option<Array>]) -> Result<Derivatives> {
        let varies = |output: &Array| self.has_derivative(output);
        if tangents.iter().all(Option::is_none) || !self.outputs.iter().any(varies) {
            return Ok(smallvec![None; self.outputs.len()]);
        }
        self.check_integers()?;
        let _scope = self.call.device().scope();
        Ok(match self.rules() {
            Rules::Single(primitive, call) => smallvec![primitive.jvp(&call, &Tangents(tangents))?],
            Rules::Joint(joint, call) => {
                only(joint.jvp(&call, &Tangents(tangents))?, self.outputs.iter().map(varies))
            }
        })
    }

    /// The inputs' cotangents, from the outputs'.
    pub(super) fn vjp(&self, cotangents: &[Option<Array>]) -> Result<Derivatives> {
        let Some(cotangent) = cotangents.iter().flatten().next() else { return Ok(Derivatives::new()) };
        if !self.outputs.iter().any(|output| self.has_derivative(output)) {
            return Ok(Derivatives::new());
        }
        self.check_integers()?;
        let _scope = self.call.device().scope();
        let wanted = self.inputs.iter().zip(&self.places);
        let wanted = wanted.map(|(input, place)| place.is_some() && self.has_derivative(input));
        match self.rules() {
            Rules::Single(primitive, call) => {
                primitive.vjps(&call, cotangent, &wanted.collect::<SmallVec<[_; 8]>>())
            }
            Rules::Joint(joint, call) => {
                Ok(only(joint.vjp(&call, cotangents, &wanted.clone().collect::<Vec<_>>())?, wanted))
            }
        }
    }

    /// The outputs for `size` examples at once.
    pub(super) fn vmap(&self, inputs: &[Array], size: usize) -> Result<SmallVec<[Array; 1]>> {
        Ok(match self.rules() {
            Rules::Single(primitive, _) => smallvec![primitive.vmap(inputs, size)?],
            Rules::Joint(joint, _) => joint.vmap(inputs, size)?.into(),
        })
    }

    fn has_derivative(&self, array: &Array) -> bool {
        array.dtype().is_inexact() || (self.by_integers && array.dtype().is_integer())
    }

    fn check_integers(&self) -> Result<()> {
        match self.rules() {
            _ if !self.by_integers => Ok(()),
            Rules::Single(primitive, _) => check_rules(&self.call, primitive.name()),
            Rules::Joint(joint, _) => check_rules(&self.call, joint.name()),
        }
    }

    fn rules(&self) -> Rules<'_> {
        let (inputs, outputs) = (&self.inputs[..], &self.outputs[..]);
        match self.call.operation() {
            Operation::Single(primitive) => Rules::Single(primitive, Call { inputs, output: &outputs[0] }),
            Operation::Bundle(bundle) => Rules::Joint(&*bundle.joint, JointCall { inputs, outputs }),
            Operation::Part(_) => unreachable!("a tape records bundles, not their parts"),
        }
    }
}

fn only(derivatives: Vec<Option<Array>>, wanted: impl Iterator<Item = bool>) -> Derivatives {
    derivatives.into_iter().zip(wanted).map(|(derivative, wanted)| derivative.filter(|_| wanted)).collect()
}
