//! A model's `config.json`. Whatever it asks for and the model does not do is refused here.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};
use wootz::nn::{self, Rotary};
use wootz::{Array, Shape};

use super::Formats;

/// Far past any real model, and low enough that a damaged file is refused before it fills the memory.
const MOST_LAYERS: usize = 4096;

/// Fields have the names, and the defaults, that `transformers` gives them.
#[derive(Deserialize)]
pub struct Config {
    model_type: Family,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: usize,
    #[serde(default = "default_eps")]
    pub rms_norm_eps: f64,
    #[serde(default)]
    pub hidden_act: Activation,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    pub mlp_bias: bool,
    #[serde(default = "default_window")]
    sliding_window: Option<usize>,
    #[serde(default)]
    use_sliding_window: bool,
    #[serde(skip)]
    rope: Rope,
    /// If any matrices are packed.
    #[serde(skip)]
    pub formats: Option<Formats>,
}

fn default_eps() -> f64 {
    1e-6
}

fn default_window() -> Option<usize> {
    Some(4096)
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Family {
    Llama,
    Mistral,
    Qwen2,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    #[default]
    #[serde(alias = "swish")]
    Silu,
    Gelu,
    #[serde(alias = "gelu_new")]
    GeluPytorchTanh,
    Relu,
}

impl Activation {
    pub fn function(self) -> fn(&Array) -> wootz::Result<Array> {
        match self {
            Activation::Silu => nn::silu,
            Activation::Gelu => nn::gelu,
            Activation::GeluPytorchTanh => nn::gelu_approx,
            Activation::Relu => nn::relu,
        }
    }
}

impl Config {
    pub fn parse(json: &Value) -> Result<Config> {
        // First, as another architecture would otherwise be refused for some field that it lacks.
        let family = &json["model_type"];
        ensure!(Family::deserialize(family).is_ok(), "model_type {family} is not llama, mistral or qwen2");
        let formats = json.get("quantization").filter(|json| !json.is_null()).map(Formats::parse);
        let formats = formats.transpose().context("unsupported quantization")?;
        ensure!(
            formats.is_some() || json["quantization_config"].is_null(),
            "only MLX's quantised models are supported, and this has a quantization_config of another kind"
        );
        let rope = Rope::parse(json).context("unsupported rotary embedding")?;
        let config = Config { rope, formats, ..serde_path_to_error::deserialize(json)? };

        let (heads, groups) = (config.num_attention_heads, config.groups());
        for (name, size, most) in [
            ("vocab_size", config.vocab_size, Shape::MAX_LENGTH),
            ("hidden_size", config.hidden_size, Shape::MAX_LENGTH),
            ("num_hidden_layers", config.num_hidden_layers, MOST_LAYERS),
            ("num_attention_heads", heads, Shape::MAX_LENGTH),
            ("num_key_value_heads", groups, heads),
            ("head_dim", config.head_dim(), Shape::MAX_LENGTH),
        ] {
            ensure!((1..=most).contains(&size), "{name} is {size}, and must be from 1 to {most}");
        }
        ensure!(heads % groups == 0, "{heads} attention heads cannot share {groups} key-value heads evenly");
        ensure!(config.head_dim().is_multiple_of(2), "head_dim is {}, and must be even", config.head_dim());
        Ok(config)
    }

    /// The number of key-value heads, each of which serves a group of query heads.
    pub fn groups(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn head_dim(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads.max(1))
    }

    pub fn has_qkv_bias(&self) -> bool {
        self.attention_bias || self.model_type == Family::Qwen2
    }

    pub fn has_output_bias(&self) -> bool {
        self.attention_bias && self.model_type != Family::Qwen2
    }

    /// The most tokens that the model can read, and what sets that limit. Attention here does not slide, so
    /// it is only right for as long as a sliding window would hide nothing.
    pub fn context(&self) -> (usize, &'static str) {
        let slides = match self.model_type {
            Family::Llama => false,
            Family::Mistral => true,
            Family::Qwen2 => self.use_sliding_window,
        };
        match self.sliding_window {
            Some(window) if slides && window < self.max_position_embeddings => (window, "sliding window"),
            _ => (self.max_position_embeddings, "context length"),
        }
    }

    pub fn rotary(&self) -> wootz::Result<Rotary> {
        let (pairs, Rope { rope_theta, scaling }) = (self.head_dim() / 2, &self.rope);
        let divisor = |pair: usize| scaling.apply(rope_theta.powf(-(pair as f64) / pairs as f64)).recip();
        let divisors: Vec<_> = (0..pairs).map(divisor).collect();
        Rotary::from_divisors(&divisors)
    }
}

#[derive(Default, Deserialize)]
struct Rope {
    rope_theta: f64,
    #[serde(flatten)]
    scaling: Scaling,
}

impl Rope {
    /// `transformers` 5 writes `rope_parameters`. Before, it wrote `rope_scaling`, with the rest outside.
    fn parse(config: &Value) -> Result<Rope> {
        let mut fields = match (&config["rope_scaling"], &config["rope_parameters"]) {
            (Value::Null, Value::Null) => Map::new(),
            (Value::Null, fields) | (fields, _) => Map::deserialize(fields)?,
        };
        if fields.values().any(Value::is_object) {
            bail!("it differs from layer to layer");
        }
        let kind = fields.remove("type").unwrap_or("default".into());
        fields.entry("rope_type").or_insert(kind);
        for (name, default) in [("rope_theta", 10_000.0), ("partial_rotary_factor", 1.0)] {
            let outside = config.get(name).filter(|value| !value.is_null());
            fields.entry(name).or_insert(outside.cloned().unwrap_or(default.into()));
        }
        let part = &fields["partial_rotary_factor"];
        ensure!(part.as_f64() == Some(1.0), "partial_rotary_factor is {part}, not 1");
        Ok(serde_json::from_value(fields.into())?)
    }
}

/// How a model was stretched past the context that it was first trained on.
#[derive(Default, Deserialize)]
#[serde(tag = "rope_type", rename_all = "lowercase")]
enum Scaling {
    #[default]
    Default,
    Linear {
        factor: f64,
    },
    Llama3 {
        factor: f64,
        low_freq_factor: f64,
        high_freq_factor: f64,
        original_max_position_embeddings: f64,
    },
}

impl Scaling {
    fn apply(&self, frequency: f64) -> f64 {
        match *self {
            Scaling::Default => frequency,
            Scaling::Linear { factor } => frequency / factor,
            // Pairs that turn often in the original context keep their speed, and those that do not slow down.
            Scaling::Llama3 {
                factor,
                low_freq_factor,
                high_freq_factor,
                original_max_position_embeddings,
            } => {
                let turns = original_max_position_embeddings * frequency / TAU;
                let kept = ((turns - low_freq_factor) / (high_freq_factor - low_freq_factor)).clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            }
        }
    }
}
