//! A sequence of tokens that a model reads: a prompt at once, and then token by token.

use wootz::nn::Rotary;
use wootz::{Array, DType, Result, Tree, arange, compile, eval, full};

use super::cache::{Cache, Place};
use super::{Config, Llama};

/// A long prompt is read this many tokens at a time, so that activations stay small.
pub(super) const PROMPT_CHUNK: usize = 256;

/// Room is added for this many tokens at a time. Only then are the caches copied, and the step traced again.
const GROWTH: usize = 256;

/// From a token, its position and the caches to the logits and the new caches.
type Step<'a> = Box<dyn Fn(&(Array, Array, Vec<Cache>)) -> Result<(Array, Vec<Cache>)> + 'a>;

pub struct Sequence<'a> {
    llama: &'a Llama,
    rotary: Rotary,
    caches: Vec<Cache>,
    length: usize,
    step: Step<'a>,
}

impl<'a> Sequence<'a> {
    /// An empty sequence.
    pub fn new(llama: &'a Llama, config: &Config) -> Result<Sequence<'a>> {
        let caches = vec![Cache::empty(config, llama.dtype())?; config.num_hidden_layers];
        let rotary = config.rotary()?;
        Ok(Sequence { llama, step: compiled_step(llama, rotary.clone()), rotary, caches, length: 0 })
    }

    /// Appends `tokens`, and scores every token that could come next.
    pub fn extend(&mut self, mut tokens: &[u32]) -> Result<Array> {
        while tokens.len() > PROMPT_CHUNK {
            self.extend(&tokens[..PROMPT_CHUNK])?;
            eval(&self.caches)?;
            tokens = &tokens[PROMPT_CHUNK..];
        }
        let start = self.advance(tokens.len())?;
        let turns = self.rotary.at(start as u64, tokens.len(), self.llama.dtype())?;
        let tokens = Array::from_slice(tokens, &[tokens.len()])?;
        self.llama.forward(&tokens, &turns, &Place::Known(start), &mut self.caches)
    }

    /// As [`extend`](Self::extend), for one token that the device may still be computing.
    pub fn push(&mut self, token: &Array) -> Result<Array> {
        let position = full(&[1], self.advance(1)? as i64, DType::I32)?;
        let (logits, caches) = (self.step)(&(token.clone(), position, std::mem::take(&mut self.caches)))?;
        self.caches = caches;
        Ok(logits)
    }

    /// Makes room for more tokens, and returns the position of the first.
    fn advance(&mut self, tokens: usize) -> Result<usize> {
        let (start, room) = (self.length, self.caches[0].room());
        self.length += tokens;
        if self.length > room {
            let widths = [(0, 0), (0, self.length.next_multiple_of(GROWTH) - room), (0, 0)];
            self.caches = self.caches.try_map(|_, rows| rows.pad(&widths, 0))?;
            self.step = compiled_step(self.llama, self.rotary.clone()); // which frees the last one's trace
        }
        Ok(start)
    }
}

/// Building and launching a token's hundreds of kernels would take the host longer than a GPU needs to run them.
fn compiled_step(llama: &Llama, rotary: Rotary) -> Step<'_> {
    Box::new(compile(move |(token, position, caches): &(Array, Array, Vec<Cache>)| {
        let seen = arange(0, caches[0].room() as i64, 1, DType::I32)?.less_equal(position)?;
        let (place, mut caches) = (Place::Computed { position: position.clone(), seen }, caches.clone());
        let turns = rotary.at(position, 1, llama.dtype())?;
        Ok((llama.forward(&token.reshape(&[1])?, &turns, &place, &mut caches)?, caches))
    }))
}
