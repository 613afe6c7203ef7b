//! The Llama family of language models.
//!
//! Fields have the names of Hugging Face's weights, so a checkpoint fills the model as it is. Activations
//! are `[tokens, width]`. Nothing here asks for fusion: residual sums and the gated activation become
//! epilogues of the products before them.

mod cache;
mod config;
mod matrix;
mod sequence;

use wootz::io::Arrays;
use wootz::nn::{RmsNorm, Turns, load_weights};
use wootz::{Array, DType, Path, Result, Tree, concatenate, eval, tree};

use cache::{Cache, Place};
pub use config::Config;
use matrix::Matrix;
pub use matrix::{Formats, packed};
pub use sequence::Sequence;

#[derive(Clone)]
pub struct Llama {
    model: Decoder,
    /// `None` if the output is tied to the embedding.
    lm_head: Option<Matrix>,
}
tree!(Llama { model, lm_head });

impl Llama {
    /// A model with random weights, in `dtype` or else in `float32`.
    pub fn random(config: &Config, dtype: Option<DType>) -> Result<Llama> {
        Llama::new(config, config.tie_word_embeddings)?.prepared(dtype)
    }

    fn new(config: &Config, tied: bool) -> Result<Llama> {
        let lm_head = (!tied).then(|| Matrix::new(config.hidden_size, config.vocab_size, false));
        Ok(Llama { model: Decoder::new(config)?, lm_head: lm_head.transpose()? })
    }

    /// A model with these weights, in `dtype` or else in their own.
    pub fn load(config: &Config, mut weights: Arrays, dtype: Option<DType>) -> Result<Llama> {
        weights.retain(|name, _| !name.ends_with("rotary_emb.inv_freq")); // a table that old checkpoints have
        let tied = config.tie_word_embeddings && !weights.contains_key("lm_head.weight");
        let mut llama = Llama::new(config, tied)?;
        if let Some(formats) = &config.formats {
            for (name, matrix) in llama.matrices() {
                if weights.contains_key(&format!("{name}.scales")) {
                    matrix.pack(formats.of(&name))?;
                }
            }
        }
        load_weights(&llama, weights)?.prepared(dtype)
    }

    /// Converts the weights, and joins the matrices that multiply the same input.
    fn prepared(mut self, dtype: Option<DType>) -> Result<Llama> {
        let dtype = dtype.unwrap_or(self.dtype());
        self = self.try_map(|_, weight| {
            let is_number = weight.dtype().is_float(); // and not packed codes
            weight.astype(if is_number { dtype } else { weight.dtype() })
        })?;
        for Layer { self_attn, .. } in &mut self.model.layers {
            if let Some(joined) = Matrix::joined(&self_attn.projections)? {
                self_attn.projections = vec![joined];
            }
        }
        eval(&self)?; // nothing holds the originals now, so each is freed as it is converted
        Ok(self)
    }

    pub fn dtype(&self) -> DType {
        self.model.dtype()
    }

    /// Every matrix, under its name in a checkpoint.
    fn matrices(&mut self) -> Vec<(String, &mut Matrix)> {
        let mut all = vec![("model.embed_tokens".to_string(), &mut self.model.embed_tokens)];
        all.extend(self.lm_head.as_mut().map(|head| ("lm_head".to_string(), head)));
        for (number, Layer { self_attn, mlp, .. }) in self.model.layers.iter_mut().enumerate() {
            let feeding = [
                ("gate_proj", &mut mlp.gate_proj),
                ("up_proj", &mut mlp.up_proj),
                ("down_proj", &mut mlp.down_proj),
            ];
            let named = |part| move |(name, matrix)| (format!("model.layers.{number}.{part}.{name}"), matrix);
            all.extend(self_attn.matrices().map(named("self_attn")).chain(feeding.map(named("mlp"))));
        }
        all
    }

    /// Adds a vector of `tokens` to the layers' caches, and scores every token that could come next.
    fn forward(&self, tokens: &Array, turns: &Turns, place: &Place, caches: &mut [Cache]) -> Result<Array> {
        let last = self.model.forward(tokens, turns, place, caches)?;
        let lm_head = self.lm_head.as_ref().unwrap_or(&self.model.embed_tokens);
        lm_head.forward(&last)?.squeeze(0)?.astype(DType::F32)
    }
}

#[derive(Clone)]
struct Decoder {
    embed_tokens: Matrix,
    layers: Vec<Layer>,
    norm: RmsNorm,
}
tree!(Decoder { embed_tokens, layers, norm });

impl Decoder {
    fn new(config: &Config) -> Result<Decoder> {
        Ok(Decoder {
            embed_tokens: Matrix::new(config.hidden_size, config.vocab_size, false)?,
            layers: (0..config.num_hidden_layers).map(|_| Layer::new(config)).collect::<Result<_>>()?,
            norm: RmsNorm::new(config.hidden_size, config.rms_norm_eps)?,
        })
    }

    fn dtype(&self) -> DType {
        match &self.embed_tokens {
            Matrix::Dense(table) => table.weight.dtype(),
            Matrix::Packed(_) => self.norm.weight.dtype(),
        }
    }

    /// The final state of the last token.
    fn forward(&self, tokens: &Array, turns: &Turns, place: &Place, caches: &mut [Cache]) -> Result<Array> {
        let mut x = self.embed_tokens.rows(tokens)?.astype(self.dtype())?;
        for (layer, cache) in self.layers.iter().zip(caches) {
            x = layer.forward(&x, turns, place, cache)?;
        }
        self.norm.forward(&x.narrow(0, -1..)?)
    }
}

#[derive(Clone)]
struct Layer {
    input_layernorm: RmsNorm,
    self_attn: Attention,
    post_attention_layernorm: RmsNorm,
    mlp: Mlp,
}
tree!(Layer { input_layernorm, self_attn, post_attention_layernorm, mlp });

impl Layer {
    fn new(config: &Config) -> Result<Layer> {
        Ok(Layer {
            input_layernorm: RmsNorm::new(config.hidden_size, config.rms_norm_eps)?,
            self_attn: Attention::new(config)?,
            post_attention_layernorm: RmsNorm::new(config.hidden_size, config.rms_norm_eps)?,
            mlp: Mlp::new(config)?,
        })
    }

    fn forward(&self, x: &Array, turns: &Turns, place: &Place, cache: &mut Cache) -> Result<Array> {
        let x = x + self.self_attn.forward(&self.input_layernorm.forward(x)?, turns, place, cache)?;
        Ok(&x + self.mlp.forward(&self.post_attention_layernorm.forward(&x)?)?)
    }
}

/// Causal attention in which `heads / groups` consecutive query heads share their keys and values.
#[derive(Clone)]
struct Attention {
    /// To queries, keys and values: three matrices, until they are joined.
    projections: Vec<Matrix>,
    o_proj: Matrix,
    heads: usize,
    groups: usize,
    head_dim: usize,
}

impl Tree for Attention {
    fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array)) {
        self.matrices().for_each(|(name, matrix)| matrix.visit(&at.join(&name), visit));
    }
}

impl Attention {
    fn new(config: &Config) -> Result<Attention> {
        let (heads, groups, head_dim) = (config.num_attention_heads, config.groups(), config.head_dim());
        let projection = |heads| Matrix::new(config.hidden_size, heads * head_dim, config.has_qkv_bias());
        Ok(Attention {
            projections: vec![projection(heads)?, projection(groups)?, projection(groups)?],
            o_proj: Matrix::new(heads * head_dim, config.hidden_size, config.has_output_bias())?,
            heads,
            groups,
            head_dim,
        })
    }

    fn matrices(&mut self) -> impl Iterator<Item = (&'static str, &mut Matrix)> {
        let projections = ["q_proj", "k_proj", "v_proj"].into_iter().zip(&mut self.projections);
        projections.chain([("o_proj", &mut self.o_proj)])
    }

    fn forward(&self, x: &Array, turns: &Turns, place: &Place, cache: &mut Cache) -> Result<Array> {
        let Attention { heads, groups, head_dim, .. } = *self;
        let parts = self.projections.iter().map(|matrix| matrix.forward(x)).collect::<Result<Vec<_>>>()?;
        let all = concatenate(&parts, 1)?.unflatten(1, &[heads + 2 * groups, head_dim])?.swapaxes(0, 1)?;
        let turned = turns.forward(&all.narrow(0, ..heads + groups)?)?;
        let (queries, keys) = (turned.narrow(0, ..heads)?, turned.narrow(0, heads..)?);
        let attended = cache.attend(&[queries, keys, all.narrow(0, heads + groups..)?], place)?;
        self.o_proj.forward(&attended.swapaxes(0, 1)?.flatten(1, 2)?)
    }
}

#[derive(Clone)]
struct Mlp {
    gate_proj: Matrix,
    up_proj: Matrix,
    down_proj: Matrix,
    activation: fn(&Array) -> Result<Array>,
}
tree!(Mlp { gate_proj, up_proj, down_proj });

impl Mlp {
    fn new(config: &Config) -> Result<Mlp> {
        let (narrow, wide, bias) = (config.hidden_size, config.intermediate_size, config.mlp_bias);
        Ok(Mlp {
            gate_proj: Matrix::new(narrow, wide, bias)?,
            up_proj: Matrix::new(narrow, wide, bias)?,
            down_proj: Matrix::new(wide, narrow, bias)?,
            activation: config.hidden_act.function(),
        })
    }

    fn forward(&self, x: &Array) -> Result<Array> {
        let gate = (self.activation)(&self.gate_proj.forward(x)?)?;
        self.down_proj.forward(&(gate * self.up_proj.forward(x)?))
    }
}

#[cfg(test)]
mod tests;
