//! Choosing the next token.

use anyhow::{Result, ensure};
use wootz::{Array, random, select, tree};

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct Sampler {
    /// Sample at this temperature; 0 always takes the likeliest token
    #[arg(long, default_value_t = 0.0, value_parser = temperature, allow_negative_numbers = true)]
    temperature: f32,
    /// Sample only among the likeliest tokens that together have this probability
    #[arg(long, value_name = "P", value_parser = probability, requires = "temperature")]
    top_p: Option<f64>,
    /// Make the samples repeatable
    #[arg(long)]
    pub seed: Option<u64>,
}

/// A token, which may not have been computed yet.
#[derive(Clone)]
pub struct Choice {
    pub token: Array,
    /// The highest logit. Unless it is finite, the token means nothing.
    pub top: Array,
}
tree!(Choice { token, top });

impl Sampler {
    /// Draws from the global random state. Only `top_p` makes it wait for the logits.
    pub fn choose(&self, logits: &Array) -> Result<Choice> {
        let top = logits.max(0)?;
        if self.temperature == 0.0 {
            return Ok(Choice { token: logits.argmax(0)?, top });
        }
        let mut logits = (logits - &top) / self.temperature;
        if let Some(top_p) = self.top_p.filter(|&top_p| top_p < 1.0) {
            let probabilities = logits.softmax(0)?;
            let least = least_in_nucleus(probabilities.to_vec()?, top_p);
            logits = select(probabilities.less(least)?, f32::NEG_INFINITY, logits)?;
        }
        Ok(Choice { token: random::categorical(&logits, 0, None, None)?, top })
    }
}

/// The lowest of the fewest probabilities that add up to `top_p`.
fn least_in_nucleus(mut probabilities: Vec<f32>, top_p: f64) -> f32 {
    // Those below this cannot add up to `1 - top_p`, so most of the vocabulary need not be sorted.
    let negligible = ((1.0 - top_p) / probabilities.len() as f64) as f32;
    probabilities.retain(|&probability| probability >= negligible);
    probabilities.sort_unstable_by(|a, b| b.total_cmp(a));
    let mut total = 0.0;
    let completes = |probability: &f32| {
        total += f64::from(*probability);
        total >= top_p
    };
    probabilities.into_iter().find(completes).unwrap_or(negligible)
}

fn temperature(text: &str) -> Result<f32> {
    let value: f32 = text.parse()?;
    ensure!(value >= 0.0 && value.is_finite(), "it must be a finite number, 0 or more");
    Ok(value)
}

fn probability(text: &str) -> Result<f64> {
    let value = text.parse()?;
    ensure!(value > 0.0 && value <= 1.0, "it must be above 0, and at most 1");
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_follow_the_tempered_and_truncated_distribution() -> Result<()> {
        const DRAWS: usize = 2000;
        let logits = Array::from_slice(&[0.1f32, 0.4, 0.2, 0.3], &[4])?.log()?;
        for (temperature, top_p, weights) in [
            (0.0, None, [0.0, 1.0, 0.0, 0.0]),
            (1e-40, None, [0.0, 1.0, 0.0, 0.0]),
            (1.0, None, [1.0, 4.0, 2.0, 3.0]),
            (0.5, None, [1.0, 16.0, 4.0, 9.0]),
            (1.0, Some(0.6), [0.0, 4.0, 0.0, 3.0]),
        ] {
            let (sampler, mut counts) = (Sampler { temperature, top_p, seed: None }, [0.0; 4]);
            for _ in 0..DRAWS {
                counts[sampler.choose(&logits)?.token.item::<u32>()? as usize] += 1.0;
            }
            for (count, weight) in counts.into_iter().zip(weights) {
                let p: f64 = weight / weights.iter().sum::<f64>();
                let (mean, deviation) = (DRAWS as f64 * p, (DRAWS as f64 * p * (1.0 - p)).sqrt());
                assert!((count - mean).abs() <= 6.0 * deviation, "{counts:?} at {temperature}, {top_p:?}");
            }
        }
        Ok(())
    }
}
