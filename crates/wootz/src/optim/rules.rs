//! How one parameter follows its gradient.

use super::require_size;
use crate::{Array, Error, Result};

/// The arithmetic of an [`Optimizer`](super::Optimizer).
pub trait Rule: Clone {
    /// The names of the arrays that it keeps for each parameter. They have its shape, and start at zero.
    fn state_names(&self) -> &'static [&'static str];

    /// The update of step number `count`, from 1: a function from a parameter, its gradient and its state to the
    /// next parameter. What all parameters share is computed here, so that each update is one kernel.
    fn step(&self, rate: Array, count: Array)
    -> Result<impl Fn(Array, Array, &mut [Array]) -> Result<Array>>;
}

/// Gradient descent, as in PyTorch. By default it has neither momentum nor decay.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sgd {
    /// The steps follow `v = momentum · v + gradient`.
    pub momentum: f64,
    /// Whether they follow `gradient + momentum · v` instead.
    pub nesterov: bool,
    /// This times the parameter is first added to the gradient.
    pub weight_decay: f64,
}

impl Rule for Sgd {
    fn state_names(&self) -> &'static [&'static str] {
        if self.momentum > 0.0 { &["v"] } else { &[] }
    }

    fn step(&self, rate: Array, _: Array) -> Result<impl Fn(Array, Array, &mut [Array]) -> Result<Array>> {
        let Sgd { momentum, nesterov, weight_decay } = *self;
        require_size("sgd", "momentum", momentum)?;
        require_size("sgd", "weight_decay", weight_decay)?;
        if nesterov && momentum == 0.0 {
            return Err(Error::invalid("sgd", "nesterov needs a momentum above 0"));
        }
        Ok(move |parameter: Array, mut direction: Array, state: &mut [Array]| {
            if weight_decay > 0.0 {
                direction = direction + &parameter * weight_decay;
            }
            if let [v] = state {
                *v = &*v * momentum + &direction;
                direction = if nesterov { direction + &*v * momentum } else { v.clone() };
            }
            parameter.sub(direction * &rate)
        })
    }
}

/// Adam with decoupled weight decay (Loshchilov and Hutter, 2019), with PyTorch's bias correction and defaults.
#[derive(Clone, Copy, Debug)]
pub struct AdamW {
    /// What the running averages of the gradient, `m`, and of its square, `v`, keep of themselves.
    pub betas: [f64; 2],
    /// What is added to the root of `v`.
    pub eps: f64,
    /// Each step first shrinks a parameter by this times the learning rate. With 0, this is Adam.
    pub weight_decay: f64,
    /// Whether parameters of fewer than two axes shrink too: biases, and the scales of norms.
    pub decay_vectors: bool,
}

impl Default for AdamW {
    fn default() -> AdamW {
        AdamW { betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0.01, decay_vectors: true }
    }
}

impl Rule for AdamW {
    fn state_names(&self) -> &'static [&'static str] {
        &["m", "v"]
    }

    fn step(
        &self,
        rate: Array,
        count: Array,
    ) -> Result<impl Fn(Array, Array, &mut [Array]) -> Result<Array>> {
        let AdamW { betas, eps, weight_decay, decay_vectors } = *self;
        require_size("adamw", "eps", eps)?;
        require_size("adamw", "weight_decay", weight_decay)?;
        if !betas.iter().all(|beta| (0.0..1.0).contains(beta)) {
            return Err(Error::invalid(
                "adamw",
                format!("betas must be at least 0 and less than 1, not {betas:?}"),
            ));
        }
        // In float32, `1 - beta^count` would lose most of its digits in the first steps.
        let filled = |beta: f64| (&count * beta.ln()).expm1()?.negative();
        let (stride, root_scale) = (&rate / filled(betas[0])?, filled(betas[1])?.rsqrt()?);
        let shrunk = 1.0 - rate * weight_decay;
        Ok(move |parameter: Array, gradient: Array, state: &mut [Array]| {
            let [m, v] = state else { return Err(Error::invalid("adamw", "needs the state m and v")) };
            *m = &*m * betas[0] + &gradient * (1.0 - betas[0]);
            *v = &*v * betas[1] + gradient.square()? * (1.0 - betas[1]);
            let parameter =
                if decay_vectors || parameter.ndim() > 1 { parameter * &shrunk } else { parameter };
            parameter.sub(&*m * &stride / (v.sqrt()? * &root_scale + eps))
        })
    }
}
