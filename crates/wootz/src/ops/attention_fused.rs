//! The primitives of attention and of its gradient.
//!
//! Both take `[batch, heads, tokens, features]` and give `[batch, tokens, heads, features]`, the order of the
//! projections around them. Their other derivatives are those of the [unfused](super::attention_unfused) forms.

use std::hash::{Hash, Hasher};

use wootz_kernel::{self as kernel, Attended, Band, Kernel, View};

use crate::eval::StepBuilder;
use crate::graph::{Joint, JointCall, KernelRule, Lowering, Spec, Tangents};
use crate::{Array, Result, jvp, vjp};

/// `[q, k, v, mask?] → [result, statistics]`, as [`kernel::Attention`] describes them.
///
/// A query's maximum counts as a constant. That is right for whatever is unchanged by shifting it.
#[derive(Clone, Copy)]
pub(super) struct Attention {
    pub(super) scale: f64,
    pub(super) band: Band,
    pub(super) allow_tf32: bool,
}

impl Hash for Attention {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Attention { scale, band, allow_tf32 } = self;
        (scale.to_bits(), band, allow_tf32).hash(state);
    }
}

/// `[cotangent, statistics, row sums, q, k, v, mask?] → [dq, dk, dv]`.
#[derive(Clone, Copy, Hash)]
struct AttentionGradient(Attention);

impl Attention {
    /// Its results, by the kernel if that takes so many features.
    pub(super) fn of(self, inputs: Vec<Array>) -> Result<[Array; 2]> {
        let fits = inputs[1..3].iter().all(|input| (1..=Attended::MAX_FEATURES).contains(&input.shape()[3]));
        let results = if fits { Array::apply_joint(self, inputs)? } else { self.unfused(&inputs)? };
        Ok(results.try_into().expect("there are two results"))
    }

    fn attended(&self, step: &mut StepBuilder, first: usize) -> Attended {
        let mut views = step.views_from(first).into_iter();
        let [q, k, v] = [(); 3].map(|()| views.next().expect("there are three operands"));
        Attended {
            q,
            k,
            v,
            mask: views.next(),
            scale: self.scale,
            band: self.band,
            allow_tf32: self.allow_tf32,
        }
    }
}

impl Joint for Attention {
    fn name(&self) -> &'static str {
        "scaled_dot_product_attention"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Vec<Spec>> {
        let (q, dtype) = (inputs[0].shape(), inputs[0].dtype());
        let result = Spec::new([q[0], q[2], q[1], inputs[2].shape()[3]], dtype);
        Ok(vec![result, Spec::new([q[0], q[1], q[2], 2], dtype.widened())])
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &JointCall, tangents: &Tangents) -> Result<Vec<Option<Array>>> {
        push_through(|inputs| self.unfused(inputs), call, tangents)
    }

    fn vjp(
        &self,
        call: &JointCall,
        cotangents: &[Option<Array>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Array>>> {
        let (result, statistics) = (&call.outputs[0], &call.outputs[1]);
        let cotangent = cotangents[0].clone().map_or_else(|| result.zeros_like(), Ok)?.swapaxes(1, 2)?;
        let wide = statistics.dtype();
        let mut row_sums = (cotangent.astype(wide)? * result.swapaxes(1, 2)?.astype(wide)?).sum(-1)?;
        if let Some(of_statistics) = &cotangents[1] {
            row_sums = row_sums - (of_statistics * statistics).index((.., .., .., 1))?;
        }
        let inputs = [&[cotangent, statistics.clone(), row_sums], call.inputs].concat();
        let of_mask = (wanted.get(3) == Some(&true)).then(|| self.slopes(&inputs)?[1].astype(result.dtype()));
        let gradients = AttentionGradient(*self).of(inputs)?;
        let gradients = gradients.iter().map(|gradient| gradient.swapaxes(1, 2).map(Some));
        gradients.chain([of_mask.transpose()]).take(wanted.len()).collect()
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Vec<Array>> {
        in_one_batch(inputs, size, |inputs| Array::apply_joint(*self, inputs))
    }
}

impl KernelRule for Attention {
    fn lower(&self, step: &mut StepBuilder) {
        let (attended, mut outputs) = (self.attended(step, 0), vec![by_heads(step.result(0))]);
        if step.is_needed(1) {
            outputs.push(step.result(1));
        }
        step.push(Kernel::Attention(kernel::Attention { attended, outputs }));
    }
}

impl AttentionGradient {
    fn of(self, mut inputs: Vec<Array>) -> Result<Vec<Array>> {
        for input in &mut inputs[1..3] {
            *input = input.contiguous()?;
        }
        Array::apply_joint(self, inputs)
    }
}

impl Joint for AttentionGradient {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn infer(&self, inputs: &[Array]) -> Result<Vec<Spec>> {
        let by_tokens =
            |input: &Array| Spec::new([0, 2, 1, 3].map(|axis| input.shape()[axis]), input.dtype());
        Ok(inputs[3..6].iter().map(by_tokens).collect())
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &JointCall, tangents: &Tangents) -> Result<Vec<Option<Array>>> {
        push_through(|inputs| self.0.unfused_gradient(inputs), call, tangents)
    }

    fn vjp(
        &self,
        call: &JointCall,
        cotangents: &[Option<Array>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Array>>> {
        let seeds = cotangents.iter().zip(call.outputs);
        let seeds = seeds.map(|(seed, output)| seed.clone().map_or_else(|| output.zeros_like(), Ok));
        let unfused = |chosen: &Vec<Array>| self.0.unfused_gradient(&replaced(call.inputs, wanted, chosen));
        let (_, gradients) = vjp(unfused, &chosen(call.inputs, wanted), &seeds.collect::<Result<_>>()?)?;
        let mut gradients = gradients.into_iter();
        Ok(wanted.iter().map(|&is_wanted| if is_wanted { gradients.next() } else { None }).collect())
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Vec<Array>> {
        in_one_batch(inputs, size, |inputs| self.of(inputs))
    }
}

impl KernelRule for AttentionGradient {
    fn lower(&self, step: &mut StepBuilder) {
        let [cotangent, statistics, row_sums] = [0, 1, 2].map(|input| step.view(input));
        let (attended, outputs) =
            (self.0.attended(step, 3), [0, 1, 2].map(|index| by_heads(step.result(index))));
        let gradient = kernel::AttentionGradient { attended, cotangent, statistics, row_sums, outputs };
        step.push(Kernel::AttentionGradient(gradient));
    }
}

fn by_heads(by_tokens: View) -> View {
    by_tokens.with_layout(by_tokens.layout.select([0, 2, 1, 3]))
}

/// Applies `op` with the mapped axis as part of the batch.
fn in_one_batch(
    inputs: &[Array],
    size: usize,
    op: impl Fn(Vec<Array>) -> Result<Vec<Array>>,
) -> Result<Vec<Array>> {
    let merged = inputs.iter().map(|input| input.repeat_first_axis(size)?.flatten(0, 1));
    let results = op(merged.collect::<Result<_>>()?)?;
    results.iter().map(|result| result.unflatten(0, &[size, inputs[0].shape()[1]])).collect()
}

/// The tangents of a call, by a function that gives the same results.
fn push_through(
    unfused: impl Fn(&[Array]) -> Result<Vec<Array>>,
    call: &JointCall,
    tangents: &Tangents,
) -> Result<Vec<Option<Array>>> {
    let varies: Vec<_> = tangents.0.iter().map(Option::is_some).collect();
    let unfused = |chosen: &Vec<Array>| unfused(&replaced(call.inputs, &varies, chosen));
    let tangents = tangents.0.iter().flatten().cloned().collect();
    Ok(jvp(unfused, &chosen(call.inputs, &varies), &tangents)?.1.into_iter().map(Some).collect())
}

fn chosen(inputs: &[Array], which: &[bool]) -> Vec<Array> {
    inputs.iter().zip(which).filter(|pair| *pair.1).map(|pair| pair.0.clone()).collect()
}

/// `inputs`, with others in place of the [`chosen`] ones.
fn replaced(inputs: &[Array], which: &[bool], others: &[Array]) -> Vec<Array> {
    let (mut inputs, mut others) = (inputs.to_vec(), others.iter());
    for (input, _) in inputs.iter_mut().zip(which).filter(|pair| *pair.1) {
        *input = others.next().expect("there is one for each that is chosen").clone();
    }
    inputs
}
