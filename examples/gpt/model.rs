//! A GPT: a stack of blocks, in which each character attends to those before it.

use wootz::nn::{Embedding, LayerNorm, Linear, MultiHeadAttention, gelu, losses};
use wootz::{Array, AttentionOptions, Result, random, tree};

const EPS: f64 = 1e-5;

#[derive(clap::Args, Clone, Copy)]
pub struct Size {
    /// How many blocks the model has
    #[arg(long, default_value_t = 4, value_parser = crate::count(256))]
    pub layers: usize,
    /// The features of a character
    #[arg(long, default_value_t = 128, value_parser = crate::count(16_384))]
    pub width: usize,
    /// The heads of attention, which divide the width
    #[arg(long, default_value_t = 4, value_parser = crate::count(256))]
    pub heads: usize,
    /// How many characters the model sees
    #[arg(long, default_value_t = 64, value_parser = crate::count(65_536))]
    pub context: usize,
}

#[derive(Clone)]
struct Block {
    attention_norm: LayerNorm,
    attention: MultiHeadAttention,
    mlp_norm: LayerNorm,
    up: Linear,
    down: Linear,
}
tree!(Block { attention_norm, attention, mlp_norm, up, down });

impl Block {
    fn new(Size { width, heads, .. }: Size) -> Result<Block> {
        Ok(Block {
            attention_norm: LayerNorm::new(width, EPS)?,
            attention: MultiHeadAttention::new(width, heads, false)?,
            mlp_norm: LayerNorm::new(width, EPS)?,
            up: Linear::new(width, 4 * width, false)?,
            down: Linear::new(4 * width, width, false)?,
        })
    }

    fn forward(&self, x: &Array) -> Result<Array> {
        let normed = self.attention_norm.forward(x)?;
        let x = x + self.attention.forward(&normed, &normed, &AttentionOptions::causal())?;
        x.add(self.down.forward(&gelu(&self.up.forward(&self.mlp_norm.forward(&x)?)?)?)?)
    }
}

#[derive(Clone)]
pub struct Gpt {
    characters: Embedding,
    positions: Embedding,
    blocks: Vec<Block>,
    norm: LayerNorm,
}
tree!(Gpt { characters, positions, blocks, norm });

impl Gpt {
    pub fn new(alphabet: usize, size: Size) -> Result<Gpt> {
        Ok(Gpt {
            characters: Embedding::new(alphabet, size.width)?,
            positions: Embedding::new(size.context, size.width)?,
            blocks: (0..size.layers).map(|_| Block::new(size)).collect::<Result<_>>()?,
            norm: LayerNorm::new(size.width, EPS)?,
        })
    }

    /// Characters `[batch, length]` to the logits of what follows each, `[batch, length, alphabet]`.
    fn forward(&self, characters: &Array) -> Result<Array> {
        let x =
            self.characters.forward(characters)? + self.positions.weight.narrow(0, ..characters.dim(1)?)?;
        let x = self.blocks.iter().try_fold(x, |x, block| block.forward(&x))?;
        self.characters.as_linear().forward(&self.norm.forward(&x)?)
    }

    /// How badly it predicts each character of `passages`, `[batch, length]`, from those before it.
    pub fn loss(&self, passages: &Array) -> Result<Array> {
        let logits = self.forward(&passages.narrow(1, ..passages.dim(1)? - 1)?)?;
        losses::cross_entropy(&logits, &passages.narrow(1, 1..)?)
    }

    /// Draws `count` characters that follow `first`.
    pub fn sample(&self, first: u32, count: usize, key: &Array) -> Result<Vec<u32>> {
        let (mut text, context) = (vec![first], self.positions.weight.dim(0)?);
        for key in random::split(key, count)?.unstack(0)? {
            let seen = &text[text.len().saturating_sub(context)..];
            let logits = self.forward(&Array::from_slice(seen, &[1, seen.len()])?)?.index((0, -1))?;
            text.push(random::categorical(&logits, 0, None, Some(&key))?.item()?);
        }
        Ok(text)
    }
}
