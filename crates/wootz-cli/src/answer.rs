//! The tokens with which a model follows a prompt.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use wootz::{Array, Device, async_eval, eval, stack};

use crate::llama::Sequence;
use crate::sample::{Choice, Sampler};

/// A GPU idles from the moment that the host reads a token until the next step is launched. So it feeds each token
/// back by itself, through a burst of steps. A burst takes at most about this long, so that text still flows.
const BURST_TIME: Duration = Duration::from_millis(100);
const LONGEST_BURST: usize = 16;

pub struct Answer<'a> {
    sequence: Sequence<'a>,
    sampler: &'a Sampler,
    /// The latest token that was chosen, on the device.
    latest: Array,
    /// The tokens that have been read back and not yet handed out, each with the highest of its logits.
    read: VecDeque<(u32, f32)>,
    /// How many more may be chosen.
    left: usize,
    burst: usize,
    /// The logits of every choice, if they are kept.
    pub logits: Option<Vec<Array>>,
}

impl<'a> Answer<'a> {
    /// Reads `prompt`, and chooses the first of `most` tokens.
    pub fn start(
        mut sequence: Sequence<'a>,
        prompt: &[u32],
        sampler: &'a Sampler,
        most: usize,
        keeps_logits: bool,
    ) -> Result<Answer<'a>> {
        let logits = sequence.extend(prompt)?;
        let first = sampler.choose(&logits)?;
        let (latest, logits) = (first.token.clone(), keeps_logits.then(|| vec![logits]));
        Ok(Answer {
            sequence,
            sampler,
            latest,
            read: read_back(vec![first])?,
            left: most - 1,
            burst: 1,
            logits,
        })
    }

    /// The next token, unless there have been as many as were asked for.
    pub fn next(&mut self) -> Result<Option<u32>> {
        if self.read.is_empty() && self.left > 0 {
            self.run_burst()?;
        }
        let Some((token, top)) = self.read.pop_front() else { return Ok(None) };
        ensure!(top.is_finite(), "the model gave a logit of {top}; if it overflowed, try --dtype float32");
        Ok(Some(token))
    }

    fn run_burst(&mut self) -> Result<()> {
        let (start, steps) = (Instant::now(), self.burst.min(self.left));
        let choices = (0..steps).map(|_| self.launch_step()).collect::<Result<_>>()?;
        self.read = read_back(choices)?;
        self.left -= steps;
        if Device::current() != Device::Cpu {
            // Steps past the end of the answer are wasted, so bursts grow with it.
            let fitting = BURST_TIME.div_duration_f64(start.elapsed()) * steps as f64;
            self.burst = (fitting as usize).clamp(1, LONGEST_BURST.min(2 * steps));
        }
        Ok(())
    }

    fn launch_step(&mut self) -> Result<Choice> {
        let logits = self.sequence.push(&self.latest)?;
        let choice = self.sampler.choose(&logits)?;
        async_eval(&choice)?;
        self.latest = choice.token.clone();
        if let Some(kept) = &mut self.logits {
            kept.push(logits);
        }
        Ok(choice)
    }
}

fn read_back(choices: Vec<Choice>) -> Result<VecDeque<(u32, f32)>> {
    let (tokens, tops): (Vec<_>, Vec<_>) =
        choices.into_iter().map(|choice| (choice.token, choice.top)).unzip();
    let both = (stack(&tokens, 0)?, stack(&tops, 0)?);
    eval(&both)?;
    Ok(both.0.to_vec()?.into_iter().zip(both.1.to_vec()?).collect())
}
