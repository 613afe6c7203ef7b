//! Layers for neural networks.
//!
//! A module is a plain struct that is a [`Tree`](crate::Tree) of its parameters, so its fields name them,
//! and [`eval`](crate::eval) and [`grad`](crate::grad) take it whole. Parameters start random and lazy:
//! those that [`load_weights`] replaces are never computed.
//!
//! ```
//! use wootz::nn::{Linear, gelu};
//! use wootz::{Array, DType, Result, Tree, grad, ones, tree};
//!
//! #[derive(Clone)]
//! struct Mlp { up: Linear, down: Linear }
//! tree!(Mlp { up, down });
//!
//! impl Mlp {
//!     fn forward(&self, x: &Array) -> Result<Array> {
//!         self.down.forward(&gelu(&self.up.forward(x)?)?)
//!     }
//! }
//!
//! let mlp = Mlp { up: Linear::new(4, 16, true)?, down: Linear::new(16, 1, false)? };
//! let x = ones(&[8, 4], DType::F32)?;
//! let slopes = grad(|mlp: &Mlp| mlp.forward(&x)?.sum(..))(&mlp)?;
//!
//! let names: Vec<_> = slopes.named_arrays().into_iter().map(|(name, _)| name).collect();
//! assert_eq!(names, ["up.weight", "up.bias", "down.weight"]);
//! # Ok::<(), wootz::Error>(())
//! ```

mod activations;
mod attention;
mod dropout;
mod layers;
pub mod losses;
mod norms;
mod quantized;
mod rotary;
mod rotary_rates;
mod vision;
mod weights;

pub use activations::{gelu, gelu_approx, gelu_fast_approx, relu, silu};
pub use attention::MultiHeadAttention;
pub use dropout::Dropout;
pub use layers::{Embedding, Linear, RmsNorm};
pub(crate) use norms::is_statistic;
pub use norms::{BatchNorm, GroupNorm, LayerNorm};
pub use quantized::{QuantizedEmbedding, QuantizedLinear};
pub use rotary::{Rotary, Turns};
pub use vision::{Conv2d, FoldedBatchNorm};
pub use weights::load_weights;
