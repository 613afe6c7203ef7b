//! Scaled dot-product attention as users call it: its checks, and the cases that its kernel leaves out.

use wootz_kernel::{Attended, Band};

use super::attention_fused::Attention;
use super::operand::Operand;
use crate::{Array, DType, Error, Result, Shape, allow_tf32, concatenate, keep, select, zeros};

const OP: &str = "scaled_dot_product_attention";

/// What [`scaled_dot_product_attention`] does besides its products. By default, every query sees every key.
#[derive(Clone, Debug, Default)]
pub struct AttentionOptions {
    /// The factor of `q · k`; by default `1 / sqrt(depth)`.
    pub scale: Option<f64>,
    /// Whether a query sees no later key. The last query is aligned with the last key.
    pub causal: bool,
    /// If given, a query sees only the keys that are less than this far from it.
    pub window: Option<usize>,
    /// It broadcasts to `[batch, heads, queries, keys]`. A boolean mask keeps the keys where it is true, and
    /// any other is added to the scores.
    pub mask: Option<Array>,
    /// `[heads]`: the score of one more key, whose value is zero.
    pub sinks: Option<Array>,
    /// Whether to refuse heads that are too wide for the kernel, instead of storing their scores.
    pub must_fuse: bool,
}

impl AttentionOptions {
    /// Causal attention, with the default scale.
    pub fn causal() -> Self {
        AttentionOptions { causal: true, ..Default::default() }
    }
}

/// `softmax(scale · q × kᵀ + mask) × v`, for arrays of `[batch, heads, tokens, features]`.
///
/// `k` and `v` may have fewer heads, each of which serves consecutive heads of `q`. A query that sees no key
/// gives the mean of the values. Half types compute in `float32`.
///
/// With up to 256 features, neither it nor its gradient stores the scores. The result lies in memory as
/// `[batch, tokens, heads, features]`, so joining its heads copies nothing.
///
/// ```
/// # use wootz::*;
/// let q = zeros(&[1, 4, 3, 8], DType::F32)?; // four heads share one head of keys
/// let k = ones(&[1, 1, 3, 8], DType::F32)?;
/// let v = Array::from_slice(&[2.0f32, 4.0, 9.0], &[1, 1, 3, 1])?;
/// let attended = scaled_dot_product_attention(&q, &k, &v, &AttentionOptions::causal())?;
/// assert_eq!(attended.index((0, 3))?.to_vec::<f32>()?, [2.0, 3.0, 5.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn scaled_dot_product_attention(
    q: &Array,
    k: &Array,
    v: &Array,
    options: &AttentionOptions,
) -> Result<Array> {
    let dtype = check(q, k, v, options)?;
    let [batch, heads, queries, depth] = [0, 1, 2, 3].map(|axis| q.shape()[axis]);
    let (keys, width) = (v.shape()[2], v.shape()[3]);
    let spread = |mask: &Array| {
        let dtype = if mask.dtype() == DType::Bool { DType::Bool } else { dtype };
        Operand::from(mask).spread(OP, &[batch, heads, queries, keys], dtype)
    };
    let mask = options.mask.as_ref().map(spread).transpose()?;
    if [batch, heads, queries, keys, width].contains(&0) {
        return zeros(&[batch, heads, queries, width], dtype);
    }

    // With more queries than keys, the first may stand so early that their bands are empty.
    let reach = options.window.map_or(usize::MAX, |window| window - 1);
    let ahead = if options.causal { 0 } else { reach };
    let blind = queries.saturating_sub(keys.saturating_add(ahead));
    let band = Band { behind: reach.min(keys - 1), ahead: ahead.min(queries - blind - 1) };
    let scale = options.scale.unwrap_or((depth.max(1) as f64).sqrt().recip());
    let mut inputs = vec![q.narrow(2, blind..)?.astype(dtype)?, k.astype(dtype)?, v.astype(dtype)?];
    inputs.extend(mask.as_ref().map(|mask| mask.narrow(2, blind..)).transpose()?);
    let [result, statistics] = Attention { scale, band, allow_tf32: allow_tf32() }.of(inputs)?;

    // From here on, tokens come before heads.
    let statistic = |index: usize| statistics.narrow(3, index..index + 1)?.swapaxes(1, 2);
    let of_no_key = || match options.sinks {
        Some(_) => zeros(&[1], dtype),
        None => v.astype(dtype)?.mean(keep(2))?.repeat(heads / v.shape()[1], 1)?.swapaxes(1, 2),
    };
    let mut result = match &options.sinks {
        Some(sinks) => {
            let kept = (statistic(0)? - sinks.expand_dims(1)? + statistic(1)?.log()?).sigmoid()?;
            (result * kept).astype(dtype)?
        }
        // The kernel's mean is of the band alone.
        None if mask.is_some() && band != (Band { behind: keys - 1, ahead: queries - blind - 1 }) => {
            select(statistic(0)?.equal(Attended::MASKED)?, of_no_key()?, result)?
        }
        None => result,
    };
    if blind > 0 {
        result = concatenate(&[of_no_key()?.broadcast_to(&[batch, blind, heads, width])?, result], 1)?;
    }
    result.swapaxes(1, 2)
}

/// The result's dtype, or why the arguments do not fit.
fn check(q: &Array, k: &Array, v: &Array, options: &AttentionOptions) -> Result<DType> {
    let refuse = |reason: String| Err(Error::invalid(OP, reason));
    let [q_shape, k_shape, v_shape] = [q, k, v].map(|array| &array.spec().shape);
    let refuse_shapes =
        |needed: &str| refuse(format!("q {q_shape}, k {k_shape} and v {v_shape} need {needed}"));
    let (&[batch, heads, _, depth], &[_, key_heads, _, key_depth], &[_, _, _, width]) =
        (q.shape(), k.shape(), v.shape())
    else {
        return refuse_shapes("four axes: batch, heads, tokens and features");
    };
    if k_shape[0] != batch || k_shape[..3] != v_shape[..3] {
        return refuse_shapes("the same batch, and the same heads and tokens in k and v");
    } else if key_depth != depth {
        return refuse_shapes("as many features in k as in q");
    } else if !heads.is_multiple_of(key_heads) {
        return refuse_shapes("heads of q that are a multiple of those of k");
    } else if options.must_fuse && depth.max(width) > Attended::MAX_FEATURES {
        return refuse_shapes(&format!("at most {} features to be fused", Attended::MAX_FEATURES));
    } else if options.window == Some(0) {
        return refuse("a window needs at least one key".into());
    } else if let Some(scale) = options.scale.filter(|scale| !scale.is_finite()) {
        return refuse(format!("the scale must be finite, not {scale}"));
    } else if let Some(sinks) = options.sinks.as_ref().filter(|sinks| sinks.shape() != [heads]) {
        return refuse(format!(
            "needs a sink for each of {heads} heads, not shape {}",
            Shape::from(sinks.shape())
        ));
    }
    let dtype = q.dtype().promote(k.dtype()).promote(v.dtype());
    if !dtype.is_float() {
        return Err(Error::DType { op: OP, found: dtype, needed: "real floating-point numbers" });
    }
    for (name, array) in [("mask", &options.mask), ("sinks", &options.sinks)] {
        if let Some(found) = array.as_ref().map(Array::dtype).filter(|&found| dtype.promote(found) != dtype) {
            return refuse(format!("{found} is too wide for the {name} of {dtype} attention; use astype"));
        }
    }
    Ok(dtype)
}
