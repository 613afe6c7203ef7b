//! What `wootz.nn` takes from Rust, where it has gradients that store little.

use pyo3::prelude::*;
use wootz::nn;

use super::ops;
use crate::arguments::{Ints, Loose, Strict};

ops! {
    pub fn register;

    _relu(x: Loose, ..) => nn::relu(&x);
    _silu(x: Loose, ..) => nn::silu(&x);
    _gelu(x: Loose, ..) => nn::gelu(&x);
    _gelu_approx(x: Loose, ..) => nn::gelu_approx(&x);
    _gelu_fast_approx(x: Loose, ..) => nn::gelu_fast_approx(&x);
    /// The output, the mean and the variance.
    _standardize(x: Strict, axes: Ints, weight: Option<Strict>, bias: Option<Strict>, eps: f64, ..) => {
        let affine = weight.as_deref().zip(bias.as_deref()).map(<[_; 2]>::from);
        x.standardize(&axes[..], affine, eps).map(|all| vec![all.output, all.mean, all.variance])
    };
}
