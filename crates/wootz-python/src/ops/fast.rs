//! `wootz.core.fast`: the parts of a transformer, each in few passes over memory.

use pyo3::prelude::*;
use pyo3::types::PyString;
use wootz::nn::Rotary;
use wootz::{Array, AttentionOptions, Error, Operand};

use super::ops;
use crate::arguments::{Object, Strict, length, operand};
use crate::error::{Result, value_error};

/// The `window_size` of no window, as one token.
const UNLIMITED: isize = -1;

ops! {
    pub fn register;

    /// `x / sqrt(mean(x * x) + eps) * weight` along the last axis. Half types compute in float32.
    rms_norm(x: Strict, weight: Option<Strict>, eps: f64, *, ..) => x.rms_norm(weight.as_deref(), eps);
    /// `(x - mean) / sqrt(var + eps) * weight + bias` along the last axis. Half types compute in float32.
    layer_norm(x: Strict, weight: Option<Strict>, bias: Option<Strict>, eps: f64, *, ..) =>
        x.layer_norm(weight.as_deref(), bias.as_deref(), eps);
    /// `logsumexp(logits) - logits[..., target]` along the last axis, as float32, or as float64 for such logits.
    ///
    /// A target that is negative or too large raises `IndexError` when the loss or its gradient is evaluated.
    cross_entropy(logits: Strict, targets: Strict, *, ..) => logits.cross_entropy(&targets);
    /// Turns the first `dims` features of `a`, of shape `(batch, ..., tokens, features)`, in pairs.
    ///
    /// Pair `i` of token `t` turns by `(offset + t) * scale / freqs[i]`. Give either `freqs` or `base`, which
    /// stands for `base ** (2 * i / dims)`. A pair is two neighbours if `traditional`, else `dims / 2` apart.
    /// `offset` is an integer, or an array with one for each sequence.
    rope(
        a: Strict, dims: isize, *, traditional: bool, base: Option<f64>, scale: f64, offset: Object<'py>,
        freqs: Option<Strict> = None, ..
    ) => {
        let mut rotary = match (base, freqs) {
            (Some(base), None) => Rotary::new(length(dims)?, base)?,
            (None, Some(freqs)) => Rotary::with_divisors(length(dims)?, &freqs)?,
            _ => return Err(Error::invalid("rope", "needs either base or freqs, and the other must be None").into()),
        };
        (rotary.interleaved, rotary.scale) = (traditional, scale);
        turn(&rotary, &a, operand(&offset, None)?)
    };
    /// `softmax(scale * q @ k.T + mask) @ v` for arrays of shape `(batch, heads, tokens, features)`.
    ///
    /// `k` and `v` may have fewer heads, each of which serves consecutive heads of `q`. `mask` is `"causal"`, which
    /// aligns the last query with the last key, or an array: boolean (true keeps) or additive. With `window_size`, a
    /// query sees only keys less than that far away. `sinks` gives each head one more score, whose value is zero.
    ///
    /// With up to 256 features, neither it nor its gradient stores the scores; `force_fused` refuses more.
    #[pyo3(text_signature = "(q, k, v, *, scale, window_size=-1, mask=None, sinks=None, force_fused=False, stream=None)")]
    scaled_dot_product_attention(
        q: Strict, k: Strict, v: Strict, *, scale: f64, window_size: isize = UNLIMITED,
        mask: Option<Object<'py>> = None, sinks: Option<Strict> = None, force_fused: bool = false, ..
    ) => {
        let options = AttentionOptions {
            scale: Some(scale),
            window: (window_size != UNLIMITED).then(|| length(window_size)).transpose()?,
            sinks: sinks.map(|sinks| sinks.0),
            must_fuse: force_fused,
            ..masking(mask)?
        };
        wootz::scaled_dot_product_attention(&q, &k, &v, &options)
    };
}

/// As in MLX, there has to be a batch axis.
fn turn(rotary: &Rotary, a: &Array, offset: Operand) -> wootz::Result<Array> {
    if a.ndim() < 3 {
        return Err(Error::invalid(
            "rope",
            format!("needs axes for batch, tokens and features, not {}", a.ndim()),
        ));
    }
    rotary.forward(a, offset)
}

fn masking(mask: Option<Object>) -> Result<AttentionOptions> {
    let Some(mask) = mask else { return Ok(AttentionOptions::default()) };
    if !mask.is_instance_of::<PyString>() {
        Ok(AttentionOptions { mask: Some(mask.extract::<Strict>()?.0), ..Default::default() })
    } else if mask.eq("causal")? {
        Ok(AttentionOptions::causal())
    } else {
        Err(value_error(format!("a mask is 'causal' or an array, not {mask:?}")))
    }
}
