//! A gradient written by hand for a composition.
//!
//! Differentiating a composition op by op keeps every intermediate in memory until the backward pass. A formula
//! for the whole can start again from the arguments, in a kernel that reads them anyway.

use std::hash::{Hash, Hasher};

use wootz_kernel::Layout;

use crate::graph::{Call, Cotangents, Lowering, Primitive, Spec, Tangents, ViewRule};
use crate::{Array, Result};

impl Array {
    /// This array, whose gradient goes straight to `saved` and skips the ops that computed it.
    ///
    /// `rule(call, cotangent)` gives the cotangents of the first of `call.inputs`, which are `saved`. Those must
    /// cover all that this array depends on. Further arrays may be saved for the rule's own use. Every saved array
    /// must be one that this array needs anyway, as it is evaluated too.
    pub(crate) fn with_gradient(
        self,
        saved: impl IntoIterator<Item = Array>,
        rule: impl Fn(&Call, &Array) -> Result<Vec<Array>> + Send + Sync + 'static,
    ) -> Result<Array> {
        if !self.is_traced() || !self.dtype().is_float() {
            return Ok(self);
        }
        Array::apply(Shortcut(Box::new(rule)), [self].into_iter().chain(saved))
    }
}

type Rule = dyn Fn(&Call, &Array) -> Result<Vec<Array>> + Send + Sync;

/// `[value, ..saved]`. The other transforms need no rule: they go through the ops that computed the value.
struct Shortcut(Box<Rule>);

/// Evaluation does not depend on the rule.
impl Hash for Shortcut {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Primitive for Shortcut {
    fn name(&self) -> &'static str {
        "shortcut"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(inputs[0].spec().clone())
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::View(self)
    }

    fn jvp(&self, _: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        Ok(tangents.0[0].clone())
    }

    fn vjp(&self, call: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        Ok(self.vjps(call, cotangent, &vec![true; call.inputs.len()])?.into_iter().nth(wrt).flatten())
    }

    fn vjps(&self, call: &Call, cotangent: &Array, wanted: &[bool]) -> Result<Cotangents> {
        let terms = (self.0)(&Call { inputs: &call.inputs[1..], output: call.output }, cotangent)?;
        let terms = (1..).zip(terms).map(|(wrt, term)| wanted[wrt].then_some(term));
        Ok([None].into_iter().chain(terms).collect())
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        inputs[0].repeat_first_axis(size)
    }
}

impl ViewRule for Shortcut {
    fn layout(&self, input: &Layout) -> Option<Layout> {
        Some(input.clone())
    }
}
