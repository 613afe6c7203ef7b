//! Joining arrays along an axis.

use rustc_hash::FxHashSet;
use wootz_kernel::Layout;

use crate::eval::{FEW_PARTS, NEGLIGIBLE_SURPLUS, StepBuilder};
use crate::graph::{Absorbs, Call, Inputs, KernelRule, Lowering, Primitive, Spec, Tangents, lock};
use crate::{Array, Error, Result};

/// The arrays one after another along `axis`, in their promoted dtype. Their other axes must agree.
///
/// Whatever computes a part writes it straight into its place.
pub fn concatenate(arrays: &[Array], axis: isize) -> Result<Array> {
    let first = arrays.first().ok_or_else(|| Error::invalid("concatenate", "needs at least one array"))?;
    let axis = first.axis("concatenate", axis)?;
    let dtype = arrays.iter().fold(first.dtype(), |dtype, array| dtype.promote(array.dtype()));
    let (mut parts, mut bounds) = (Inputs::new(), vec![0]);
    for array in arrays {
        let (expected, found) = (&first.spec().shape, &array.spec().shape);
        if expected.len() != found.len() || (0..found.len()).any(|i| i != axis && expected[i] != found[i]) {
            let reason = format!("shapes {expected} and {found} may differ only along axis {axis}");
            return Err(Error::invalid("concatenate", reason));
        }
        if found[axis] > 0 {
            bounds.push(bounds[parts.len()] + found[axis]);
            parts.push(array.astype(dtype)?);
        }
    }
    match &parts[..] {
        [] => first.astype(dtype),
        [only] => Ok(only.clone()),
        _ => Array::apply(Concatenate { axis, bounds }, detached(parts)?),
    }
}

/// If the parts are small views of many arrays, each is copied out, so that its array need not wait for the others.
fn detached(parts: Inputs) -> Result<Inputs> {
    if parts.len() <= FEW_PARTS {
        return Ok(parts);
    }
    let bases: Vec<_> = parts.iter().map(large_base).collect();
    if bases.iter().flatten().collect::<FxHashSet<_>>().len() <= FEW_PARTS {
        return Ok(parts);
    }
    let copied =
        |(part, base): (Array, Option<_>)| if base.is_some() { part.materialised() } else { Ok(part) };
    parts.into_iter().zip(bases).map(copied).collect()
}

/// The address of the array that `part` is a view of, if that is much larger and yet to be computed.
fn large_base(part: &Array) -> Option<usize> {
    let (graph, mut base) = (lock(), part);
    loop {
        let input = base.0.inputs.get(&graph).first().filter(|_| !base.is_evaluated())?;
        if !matches!(base.lowering(), Some(Lowering::View(_))) {
            return (base.size() > part.size() + NEGLIGIBLE_SURPLUS).then(|| base.address());
        }
        base = input;
    }
}

#[derive(Hash)]
struct Concatenate {
    axis: usize,
    /// Part `i` runs from `bounds[i]` to `bounds[i + 1]`.
    bounds: Vec<usize>,
}

impl Primitive for Concatenate {
    fn name(&self) -> &'static str {
        "concatenate"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        let mut spec = inputs[0].spec().clone();
        spec.shape[self.axis] = self.bounds[inputs.len()];
        Ok(spec)
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        let parts: Result<Vec<_>> = (0..call.inputs.len()).map(|wrt| tangents.or_zeros(call, wrt)).collect();
        concatenate(&parts?, self.axis as isize).map(Some)
    }

    fn vjp(&self, _: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        cotangent.narrow(self.axis as isize, self.bounds[wrt]..self.bounds[wrt + 1]).map(Some)
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        let parts: Result<Vec<_>> = inputs.iter().map(|input| input.repeat_first_axis(size)).collect();
        concatenate(&parts?, self.axis as isize + 1)
    }
}

impl KernelRule for Concatenate {
    fn absorbs(&self, _: usize) -> Absorbs {
        Absorbs::Writer
    }

    fn lower(&self, step: &mut StepBuilder) {
        let output = step.output();
        let strides = &output.layout.strides;
        for (part, start) in self.bounds[..self.bounds.len() - 1].iter().enumerate() {
            let (shape, offset) = (step.input(part).shape.clone(), start * strides[self.axis] as usize);
            step.write(part, output.with_layout(Layout { shape, strides: strides.clone(), offset }));
        }
    }
}
