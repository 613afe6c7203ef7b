//! The Llama family of language models.
//!
//! Fields have the names of Hugging Face's weights, so a checkpoint fills the model as it is. Activations
//! are `[tokens, width]`. Nothing here asks for fusion: residual sums and the gated activation become
//! epilogues of the products before them.

mod cache;
mod config;
mod matrix;

use wootz::io::Arrays;
use wootz::nn::{RmsNorm, Turns, load_weights};
use wootz::{Array, AttentionOptions, DType, Result, Tree, eval, scaled_dot_product_attention, tree};

pub use cache::Cache;
use cache::LayerCache;
pub use config::Config;
use matrix::Matrix;
pub use matrix::{Formats, packed};

/// A long prompt is read this many tokens at a time, so that activations stay small.
const PROMPT_CHUNK: usize = 256;

#[derive(Clone)]
pub struct Llama {
    model: Decoder,
    /// `None` if the output is tied to the embedding.
    lm_head: Option<Matrix>,
}
tree!(Llama { model, lm_head });

impl Llama {
    /// A model with random weights.
    pub fn new(config: &Config, tied: bool) -> Result<Llama> {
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
        llama = load_weights(&llama, weights)?;
        let dtype = dtype.unwrap_or(llama.dtype());
        llama = llama.try_map(|_, weight| {
            if weight.dtype().is_float() { weight.astype(dtype) } else { Ok(weight.clone()) }
        })?;
        eval(&llama)?; // nothing holds the originals now, so each is freed as it is converted
        Ok(llama)
    }

    pub fn dtype(&self) -> DType {
        self.model.dtype()
    }

    /// Every matrix, under its name in a checkpoint.
    fn matrices(&mut self) -> Vec<(String, &mut Matrix)> {
        let mut all = vec![("model.embed_tokens".to_string(), &mut self.model.embed_tokens)];
        all.extend(self.lm_head.as_mut().map(|head| ("lm_head".to_string(), head)));
        for (number, Layer { self_attn, mlp, .. }) in self.model.layers.iter_mut().enumerate() {
            let own = [
                ("self_attn.q_proj", &mut self_attn.q_proj),
                ("self_attn.k_proj", &mut self_attn.k_proj),
                ("self_attn.v_proj", &mut self_attn.v_proj),
                ("self_attn.o_proj", &mut self_attn.o_proj),
                ("mlp.gate_proj", &mut mlp.gate_proj),
                ("mlp.up_proj", &mut mlp.up_proj),
                ("mlp.down_proj", &mut mlp.down_proj),
            ];
            all.extend(own.map(|(name, matrix)| (format!("model.layers.{number}.{name}"), matrix)));
        }
        all
    }

    /// Appends `tokens` to the sequence in `cache`, and scores every token that could come next.
    pub fn forward(&self, mut tokens: &[u32], cache: &mut Cache) -> Result<Array> {
        while tokens.len() > PROMPT_CHUNK {
            self.model.forward(&tokens[..PROMPT_CHUNK], cache)?;
            eval(&cache.layers)?;
            tokens = &tokens[PROMPT_CHUNK..];
        }
        let last = self.model.forward(tokens, cache)?;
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
    fn forward(&self, tokens: &[u32], cache: &mut Cache) -> Result<Array> {
        let mut x =
            self.embed_tokens.rows(&Array::from_slice(tokens, &[tokens.len()])?)?.astype(self.dtype())?;
        let turns = cache.rotary.at(cache.len() as u64, tokens.len(), x.dtype())?;
        for (layer, cache) in self.layers.iter().zip(&mut cache.layers) {
            x = layer.forward(&x, &turns, cache)?;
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

    fn forward(&self, x: &Array, turns: &Turns, cache: &mut LayerCache) -> Result<Array> {
        let x = x + self.self_attn.forward(&self.input_layernorm.forward(x)?, turns, cache)?;
        Ok(&x + self.mlp.forward(&self.post_attention_layernorm.forward(&x)?)?)
    }
}

/// Causal attention in which `heads / groups` consecutive query heads share their keys and values.
#[derive(Clone)]
struct Attention {
    q_proj: Matrix,
    k_proj: Matrix,
    v_proj: Matrix,
    o_proj: Matrix,
    heads: usize,
    groups: usize,
    head_dim: usize,
}
tree!(Attention { q_proj, k_proj, v_proj, o_proj });

impl Attention {
    fn new(config: &Config) -> Result<Attention> {
        let (heads, groups, head_dim) = (config.num_attention_heads, config.groups(), config.head_dim());
        let projection = |heads| Matrix::new(config.hidden_size, heads * head_dim, config.has_qkv_bias());
        Ok(Attention {
            q_proj: projection(heads)?,
            k_proj: projection(groups)?,
            v_proj: projection(groups)?,
            o_proj: Matrix::new(heads * head_dim, config.hidden_size, config.has_output_bias())?,
            heads,
            groups,
            head_dim,
        })
    }

    fn forward(&self, x: &Array, turns: &Turns, cache: &mut LayerCache) -> Result<Array> {
        let Attention { heads, groups, head_dim, .. } = *self;
        let project =
            |linear: &Matrix, heads| linear.forward(x)?.unflatten(1, &[heads, head_dim])?.swapaxes(0, 1);
        let queries = turns.forward(&project(&self.q_proj, heads)?)?;
        let keys = turns.forward(&project(&self.k_proj, groups)?)?;
        let (keys, values) = cache.append(&keys, &project(&self.v_proj, groups)?)?;
        let [q, k, v] = [queries, keys, values].map(|heads| heads.expand_dims(0)); // a batch of one
        let attended = scaled_dot_product_attention(&q?, &k?, &v?, &AttentionOptions::causal())?;
        self.o_proj.forward(&attended.squeeze(0)?.swapaxes(0, 1)?.flatten(1, 2)?)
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
