//! A rule applied to a whole model.

use std::collections::BTreeMap;

use super::{Rule, Schedule, clip_norm};
use crate::nn::is_statistic;
use crate::{Array, DType, Error, Path, Result, Tree, eval, value_and_grad, zeros};

const OP: &str = "optimizer";

/// Updates a model from its gradients. It is a [`Tree`] of the step and of each parameter's state.
///
/// The state of a half-precision parameter is `float32`, and so is its update, until it is rounded once.
#[derive(Clone)]
pub struct Optimizer<R> {
    /// It may be changed between steps.
    pub learning_rate: Schedule,
    /// If given, the gradients are first [clipped](clip_norm) to this norm.
    pub max_gradient_norm: Option<f64>,
    rule: R,
    step: Array,
    /// By the name of each parameter that is trained.
    states: BTreeMap<String, Vec<Array>>,
}

impl<R: Rule> Optimizer<R> {
    /// One that trains every array of `model`, but for the running statistics of a
    /// [`BatchNorm`](crate::nn::BatchNorm).
    pub fn new(model: &impl Tree, rule: R, learning_rate: impl Into<Schedule>) -> Result<Self> {
        let mut states = BTreeMap::new();
        for (name, parameter) in model.named_arrays().into_iter().filter(|(name, _)| !is_statistic(name)) {
            if !parameter.dtype().is_float() {
                return Err(Error::invalid(
                    OP,
                    format!("{name:?} is {}, not real floating point", parameter.dtype()),
                ));
            }
            let state =
                rule.state_names().iter().map(|_| zeros(parameter.shape(), parameter.dtype().widened()));
            states.insert(name, state.collect::<Result<_>>()?);
        }
        let (learning_rate, step) = (learning_rate.into(), Array::from_slice(&[0u64], &[])?);
        Ok(Optimizer { learning_rate, max_gradient_norm: None, rule, step, states })
    }

    /// Stops training the parameters with these names, and drops their state.
    pub fn freeze(&mut self, mut is_frozen: impl FnMut(&str) -> bool) {
        self.states.retain(|name, _| !is_frozen(name));
    }

    /// How many updates it has made.
    pub fn steps(&self) -> Result<u64> {
        self.step.item()
    }

    /// Takes one step down the gradient of `loss`, evaluates it, and gives the loss before the step.
    ///
    /// If the loss is an error, as with a label out of range, nothing changes.
    pub fn minimize<M: Tree>(&mut self, model: &mut M, loss: impl Fn(&M) -> Result<Array>) -> Result<Array> {
        let (loss, gradients) = value_and_grad(loss)(model)?;
        loss.eval()?;
        self.update(model, gradients)?;
        eval(&[model.arrays(), self.arrays()])?;
        Ok(loss)
    }

    /// Takes one step, and evaluates nothing, so it can be compiled. After an error nothing has changed.
    ///
    /// Evaluate the model and the optimizer together. Each parameter's update is then one kernel, which works in
    /// place unless something else holds the old arrays.
    pub fn update<M: Tree>(&mut self, model: &mut M, gradients: M) -> Result<()> {
        let mut gradients: BTreeMap<_, _> = gradients.named_arrays().into_iter().collect();
        gradients.retain(|name, _| self.states.contains_key(name));
        if let Some(limit) = self.max_gradient_norm {
            gradients = clip_norm(&gradients, limit)?.0;
        }
        let (step, mut states) = (self.step.add(1)?, self.states.clone());
        let update = self.rule.step(self.learning_rate.at(&self.step)?, step.astype(DType::F32)?)?;
        let mut updated = 0;
        let next = model.try_map(|name, parameter| {
            let Some(state) = states.get_mut(name) else { return Ok(parameter.clone()) };
            let gradient =
                gradients.get(name).ok_or_else(|| Error::invalid(OP, format!("{name:?} has no gradient")))?;
            if let Some(other) =
                state.iter().chain([gradient]).find(|other| other.shape() != parameter.shape())
            {
                let (own, other) = (&parameter.spec().shape, &other.spec().shape);
                return Err(Error::invalid(
                    OP,
                    format!("{name:?} has shape {own}, but its gradient or state {other}"),
                ));
            }
            updated += 1;
            let wide = parameter.dtype().widened();
            update(parameter.astype(wide)?, gradient.astype(wide)?, state)?.astype(parameter.dtype())
        })?;
        if updated != states.len() {
            let reason =
                format!("was made for {} parameters, of which this model has {updated}", states.len());
            return Err(Error::invalid(OP, reason));
        }
        drop(update);
        (*model, self.step, self.states) = (next, step, states);
        Ok(())
    }
}

impl<R: Rule> Tree for Optimizer<R> {
    fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array)) {
        visit(&at.join(&"step"), &mut self.step);
        for (parameter, state) in &mut self.states {
            for (name, array) in self.rule.state_names().iter().zip(state) {
                visit(&at.join(parameter).join(name), array);
            }
        }
    }
}
