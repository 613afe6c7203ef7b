//! Multi-head attention.

use super::Linear;
use crate::{Array, AttentionOptions, Error, Result, scaled_dot_product_attention, tree};

const OP: &str = "multi_head_attention";

/// [`scaled_dot_product_attention`] between learnt projections, which are named as in MLX.
///
/// ```
/// # use wootz::{nn::MultiHeadAttention, *};
/// let (attention, x) = (MultiHeadAttention::new(32, 4, false)?, ones(&[2, 10, 32], DType::F32)?);
/// assert_eq!(attention.forward(&x, &x, &AttentionOptions::causal())?.shape(), [2, 10, 32]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MultiHeadAttention {
    /// Gives the queries of all heads.
    pub query_proj: Linear,
    /// Gives their keys.
    pub key_proj: Linear,
    /// Gives their values.
    pub value_proj: Linear,
    /// Mixes their results.
    pub out_proj: Linear,
    heads: usize,
}
tree!(MultiHeadAttention { query_proj, key_proj, value_proj, out_proj });

impl MultiHeadAttention {
    /// `heads` divides `width`.
    pub fn new(width: usize, heads: usize, bias: bool) -> Result<MultiHeadAttention> {
        if heads == 0 || !width.is_multiple_of(heads) {
            return Err(Error::invalid(OP, format!("a width of {width} does not make {heads} heads")));
        }
        let new = || Linear::new(width, width, bias);
        Ok(MultiHeadAttention {
            query_proj: new()?,
            key_proj: new()?,
            value_proj: new()?,
            out_proj: new()?,
            heads,
        })
    }

    /// Each token of `x` attends to those of `source`, which for self-attention is `x`. Both are
    /// `[batch, tokens, width]`.
    pub fn forward(&self, x: &Array, source: &Array, options: &AttentionOptions) -> Result<Array> {
        let heads = |projection: &Linear, x: &Array| {
            if x.ndim() != 3 {
                return Err(Error::invalid(
                    OP,
                    format!("needs (batch, tokens, width), not {}", x.spec().shape),
                ));
            }
            let joined = projection.forward(x)?;
            joined.unflatten(2, &[self.heads, joined.dim(2)? / self.heads])?.swapaxes(1, 2)
        };
        let (k, v) = (heads(&self.key_proj, source)?, heads(&self.value_proj, source)?);
        let attended = scaled_dot_product_attention(&heads(&self.query_proj, x)?, &k, &v, options)?;
        self.out_proj.forward(&attended.swapaxes(1, 2)?.flatten(2, 3)?)
    }
}
