//! Functions with rules of their own, and recomputation, which is one such rule.

use std::sync::Arc;

use super::{jvp, vjp, vmap};
use crate::graph::{Joint, JointCall, Lowering, Program, Spec, Tangents, next_serial};
use crate::{Array, Error, Result, Tree, random};

/// From some lists of arrays to one.
type Flat<const N: usize> = Arc<dyn Fn([&[Array]; N]) -> Result<Vec<Array>> + Send + Sync>;
type Forward = Arc<dyn Fn(&[Array], &[Option<Array>]) -> Result<Vec<Array>> + Send + Sync>;
type Shared<F> = Option<Arc<F>>;

/// A function whose derivatives or batched form are given by hand. See [`custom_function`].
#[allow(clippy::type_complexity, reason = "each field is its method's argument")]
pub struct CustomFunction<X, Y> {
    function: Arc<dyn Fn(&X) -> Result<Y> + Send + Sync>,
    vjp: Shared<dyn Fn(&X, &Y, &Y) -> Result<X> + Send + Sync>,
    jvp: Shared<dyn Fn(&X, &[Option<Array>]) -> Result<Y> + Send + Sync>,
    vmap: Shared<dyn Fn(&X) -> Result<Y> + Send + Sync>,
}

/// A function to which rules can be given. A transform that finds none transforms `f` itself.
///
/// Only the argument has derivatives: whatever `f` captures is a constant.
///
/// ```
/// # use wootz::*;
/// let straight_through = custom_function(|x: &Array| x.floor()).vjp(|_x, cotangent, _y| Ok(cotangent.clone()));
/// assert_eq!(grad(|x: &Array| straight_through.call(x))(&scalar(2.5)?)?.item::<f32>()?, 1.0);
/// # Ok::<(), Error>(())
/// ```
pub fn custom_function<X, Y>(f: impl Fn(&X) -> Result<Y> + Send + Sync + 'static) -> CustomFunction<X, Y> {
    CustomFunction { function: Arc::new(f), vjp: None, jvp: None, vmap: None }
}

/// The function that does what `f` does, but keeps none of its intermediate values for the backward pass.
///
/// That pass calls `f` again, with the same random draws. Only the argument has a gradient.
pub fn checkpoint<X, Y>(f: impl Fn(&X) -> Result<Y> + Send + Sync + 'static) -> impl Fn(&X) -> Result<Y>
where
    X: Tree + Send + Sync + 'static,
    Y: Tree + Send + Sync + 'static,
{
    let function = custom_function(f);
    move |argument| function.call(argument)
}

impl<X: Tree + Send + Sync + 'static, Y: Tree + Send + Sync + 'static> CustomFunction<X, Y> {
    /// Sets the rule from the argument, the result's cotangent and the result to the argument's cotangent.
    pub fn vjp(self, rule: impl Fn(&X, &Y, &Y) -> Result<X> + Send + Sync + 'static) -> Self {
        Self { vjp: Some(Arc::new(rule)), ..self }
    }

    /// Sets the rule from the argument and the tangent of each of its arrays, if any, to the result's tangent.
    pub fn jvp(self, rule: impl Fn(&X, &[Option<Array>]) -> Result<Y> + Send + Sync + 'static) -> Self {
        Self { jvp: Some(Arc::new(rule)), ..self }
    }

    /// Sets the rule for many examples at once. Each array has one more axis in front, which is of length 1 if all
    /// examples share the array.
    pub fn vmap(self, rule: impl Fn(&X) -> Result<Y> + Send + Sync + 'static) -> Self {
        Self { vmap: Some(Arc::new(rule)), ..self }
    }

    /// Calls the function.
    pub fn call(&self, argument: &X) -> Result<Y> {
        let mut arguments = argument.arrays();
        let (state, since) = (random::state()?, next_serial());
        // Tangents are kept from ops that a rule replaces, as those may have no derivative. Otherwise the function
        // gets the arguments themselves: it may store them, as in a module, where they still need gradients.
        let is_shielded = |a: &Array| self.jvp.is_some() && a.is_traced();
        let given = arguments.iter().map(|a| if is_shielded(a) { a.stop_gradient() } else { Ok(a.clone()) });
        let result = (self.function)(&argument.with_arrays(given.collect::<Result<Vec<_>>>()?))?;
        let values = result.arrays();
        if !arguments.iter().chain(&values).any(|array| array.is_traced()) {
            return Ok(result);
        }
        if self.vjp.is_none()
            && self.jvp.is_none()
            && self.vmap.is_none()
            && let Some((recorded, inputs)) = Custom::with_closure(&arguments, &values, since)?
        {
            return Ok(result.with_arrays(recorded.apply(inputs, values)?));
        }
        // The rules outlive this call, and must not keep its arrays alive.
        let blank = std::iter::repeat(crate::scalar(0)?);
        let rules =
            self.flat(argument.with_arrays(blank.clone()), result.with_arrays(blank), arguments.len());
        arguments.push(state);
        Ok(result.with_arrays(rules.apply(arguments, values)?))
    }

    /// The rules over lists of arrays, whose structures are those of `x` and `y`.
    fn flat(&self, x: X, y: Y, count: usize) -> Custom {
        let x = Arc::new(move |arrays: &[Array]| x.with_arrays(arrays.iter().cloned()));
        let y = move |arrays: &[Array]| y.with_arrays(arrays.iter().cloned());
        let (function, for_function, for_vjp, for_jvp) =
            (self.function.clone(), x.clone(), x.clone(), x.clone());
        Custom {
            arguments: count + 1,
            function: Arc::new(move |[arguments]| {
                let state = random::state()?;
                random::set_state(&arguments[count])?;
                let result = function(&for_function(arguments));
                random::set_state(&state)?;
                Ok(result?.arrays())
            }),
            vjp: self.vjp.clone().map(|rule| -> Flat<3> {
                Arc::new(move |[arguments, cotangents, outputs]| {
                    let mut gradients = rule(&for_vjp(arguments), &y(cotangents), &y(outputs))?.arrays();
                    check_count("vjp", &gradients, count)?;
                    gradients.push(arguments[count].clone()); // the random state has none, so this is never read
                    Ok(gradients)
                })
            }),
            jvp: self.jvp.clone().map(|rule| -> Forward {
                Arc::new(move |arguments, tangents| {
                    Ok(rule(&for_jvp(arguments), &tangents[..count])?.arrays())
                })
            }),
            vmap: self
                .vmap
                .clone()
                .map(|rule| -> Flat<1> { Arc::new(move |[arguments]| Ok(rule(&x(arguments))?.arrays())) }),
        }
    }
}

/// Its inputs are the arguments, followed by the random state or what was closed over, and then the function's values for them.
/// Its results are those values, so evaluation and fusion pass straight through it.
#[derive(Clone)]
struct Custom {
    arguments: usize,
    function: Flat<1>,
    vjp: Option<Flat<3>>,
    jvp: Option<Forward>,
    vmap: Option<Flat<1>>,
}

impl Custom {
    fn apply(self, arguments: Vec<Array>, values: Vec<Array>) -> Result<Vec<Array>> {
        Array::apply_joint(self, arguments.into_iter().chain(values))
    }

    /// If the function closed over what a running transform varies, its recorded calls and their inputs.
    ///
    /// Called again after `compile` or `vmap` has returned, the function itself would read dead stand-ins.
    fn with_closure(
        arguments: &[Array],
        values: &[Array],
        since: u64,
    ) -> Result<Option<(Custom, Vec<Array>)>> {
        let (program, captured) = Program::record(arguments.to_vec(), values.to_vec(), since);
        let mut varied = captured.iter().filter(|array| array.is_traced()).peekable();
        // One that is younger was evaluated by the function, and the record lacks the calls behind it.
        if varied.peek().is_none() || varied.any(|array| array.0.serial >= since) {
            return Ok(None);
        }
        let mut inputs = arguments.to_vec();
        for array in &captured {
            inputs.push(array.stop_gradient()?);
        }
        let function: Flat<1> = Arc::new(move |[inputs]| Ok(program.inline(inputs.to_vec())));
        Ok(Some((Custom { arguments: inputs.len(), function, vjp: None, jvp: None, vmap: None }, inputs)))
    }

    /// Calls the function again, with `varied` in place of the arguments that are `chosen`.
    fn with(&self, arguments: &[Array], chosen: &[usize], varied: &[Array]) -> Result<Vec<Array>> {
        let mut arguments = arguments.to_vec();
        chosen.iter().zip(varied).for_each(|(&at, array)| arguments[at] = array.clone());
        (self.function)([&arguments])
    }

    /// The same function and derivatives for a batch of each argument.
    fn batched(&self) -> Custom {
        let jvp = self.jvp.clone().map(|rule| -> Forward {
            Arc::new(move |arguments, tangents| {
                let one =
                    |(arguments, tangents): &(Vec<Array>, Vec<Option<Array>>)| rule(arguments, tangents);
                vmap(one)(&(arguments.to_vec(), tangents.to_vec()))
            })
        });
        Custom {
            function: mapped(&self.function),
            vjp: self.vjp.as_ref().map(mapped),
            jvp,
            vmap: None,
            ..*self
        }
    }
}

fn mapped<const N: usize>(rule: &Flat<N>) -> Flat<N> {
    let rule = rule.clone();
    Arc::new(move |lists| {
        vmap(|lists: &[Vec<Array>; N]| rule(lists.each_ref().map(Vec::as_slice)))(
            &lists.map(<[Array]>::to_vec),
        )
    })
}

impl Joint for Custom {
    fn name(&self) -> &'static str {
        "custom_function"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Vec<Spec>> {
        Ok(inputs[self.arguments..].iter().map(|value| value.spec().clone()).collect())
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Forward(self.arguments)
    }

    fn jvp(&self, call: &JointCall, tangents: &Tangents) -> Result<Vec<Option<Array>>> {
        let (arguments, tangents) = (&call.inputs[..self.arguments], &tangents.0[..self.arguments]);
        let chosen: Vec<_> = (0..self.arguments).filter(|&at| tangents[at].is_some()).collect();
        let products = match &self.jvp {
            _ if chosen.is_empty() => return Ok(vec![None; call.outputs.len()]),
            Some(rule) => rule(arguments, tangents)?,
            None => {
                let f = |varied: &Vec<Array>| self.with(arguments, &chosen, varied);
                jvp(f, &pick(arguments, &chosen), &tangents.to_vec().arrays())?.1
            }
        };
        check_count("jvp", &products, call.outputs.len())?;
        products
            .iter()
            .zip(call.outputs)
            .map(|(product, output)| fitted("jvp", product, output).map(Some))
            .collect()
    }

    fn vjp(
        &self,
        call: &JointCall,
        cotangents: &[Option<Array>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Array>>> {
        let arguments = &call.inputs[..self.arguments];
        let chosen: Vec<_> = (0..self.arguments).filter(|&at| wanted[at]).collect();
        let mut all = vec![None; call.inputs.len()];
        if chosen.is_empty() {
            return Ok(all);
        }
        let seeds = cotangents.iter().zip(call.outputs);
        let seeds = seeds.map(|(seed, output)| seed.clone().map_or_else(|| output.zeros_like(), Ok));
        let seeds = seeds.collect::<Result<Vec<_>>>()?;
        let gradients = match &self.vjp {
            Some(rule) => pick(&rule([arguments, &seeds, call.outputs])?, &chosen),
            None => vjp(|varied| self.with(arguments, &chosen, varied), &pick(arguments, &chosen), &seeds)?.1,
        };
        for (at, gradient) in chosen.into_iter().zip(&gradients) {
            all[at] = Some(fitted("vjp", gradient, &arguments[at])?);
        }
        Ok(all)
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Vec<Array>> {
        let (arguments, values) = inputs.split_at(self.arguments);
        let mut values = Array::for_each_example(values, size)?;
        if let Some(rule) = &self.vmap {
            let own = rule([arguments])?;
            check_count("vmap", &own, values.len())?;
            for (value, own) in values.iter_mut().zip(own) {
                let is_shared = own.shape().split_first() == Some((&1, &value.shape()[1..]));
                *value = fitted("vmap", &if is_shared { own.repeat_first_axis(size)? } else { own }, value)?;
            }
        }
        self.batched().apply(Array::for_each_example(arguments, size)?, values)
    }
}

fn pick(arrays: &[Array], chosen: &[usize]) -> Vec<Array> {
    chosen.iter().map(|&at| arrays[at].clone()).collect()
}

fn check_count(rule: &str, given: &[Array], needed: usize) -> Result<()> {
    let reason = || format!("the {rule} rule gave {} arrays, not {needed}", given.len());
    if given.len() == needed { Ok(()) } else { Err(Error::invalid("custom_function", reason())) }
}

/// What a rule has `given`, which must have the shape of `like`, in that dtype.
fn fitted(rule: &str, given: &Array, like: &Array) -> Result<Array> {
    let (found, needed) = (&given.spec().shape, &like.spec().shape);
    if found != needed {
        return Err(Error::invalid(
            "custom_function",
            format!("the {rule} rule gave shape {found}, not {needed}"),
        ));
    }
    given.astype(like.dtype())
}
