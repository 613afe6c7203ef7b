//! Fits the cost model's constants, by planning the recorded rows again and again.
//!
//! Three things are wanted, and summed: that the plans with the least estimates are fast, that the estimates are near the
//! times, and that a constant moves only for a reason. The last two keep the model right for shapes that were not swept.

use anyhow::{Result, ensure};
use clap::Args;
use wootz_cuda::{Costs, Estimate, Gpu};

use crate::records::{Case, Sweep};
use crate::{score, source};

/// Hopper's highest clock, by which `Gpu::bandwidth` is reckoned too.
const CYCLES_PER_MICROSECOND: f64 = 1980.0;
/// Estimates that are closer than this share have a like chance of being picked, which makes the loss smooth.
const SOFTNESS: f64 = 0.02;
/// A plan that has no time counts as this much slower than the fastest.
const UNTIMED: f64 = 1.5;
/// By how much the logarithm of a constant is changed, in each round of the search.
const STEPS: [f64; 4] = [0.4, 0.2, 0.08, 0.03];
const MOST_PASSES: usize = 8;

#[derive(Args)]
pub struct Options {
    /// The weight of the estimates' errors, beside the loss of the picks
    #[arg(long, default_value_t = 0.5)]
    accuracy: f64,
    /// The weight of the constants' moves
    #[arg(long, default_value_t = 0.002)]
    caution: f64,
    /// Put the new constants into src/plan/costs.rs
    #[arg(long)]
    write: bool,
}

/// The expected loss of a row's pick, and the error of its estimates, in logarithms.
fn misfit(case: &Case, gpu: &Gpu, accuracy: f64) -> f64 {
    let Some((_, fastest)) = case.fastest() else { return 0.0 };
    let (mut losses, mut errors) = (Mean::default(), Mean::default());
    let estimates = gpu.estimates(&case.kernel);
    for Estimate { plan, cycles } in &estimates {
        let Some((cycles, first)) = cycles.zip(estimates[0].cycles) else { return 0.0 };
        let time = case.times.get(plan);
        losses.add(time.map_or(UNTIMED, |time| time / fastest).ln(), (first / cycles).powf(1.0 / SOFTNESS));
        if let Some(time) = time {
            errors.add((cycles / CYCLES_PER_MICROSECOND / time).ln().powi(2), (fastest / time).powi(2));
        }
    }
    losses.value() + accuracy * errors.value()
}

#[derive(Default)]
struct Mean {
    sum: f64,
    weight: f64,
}

impl Mean {
    fn add(&mut self, value: f64, weight: f64) {
        self.sum += value * weight;
        self.weight += weight;
    }

    fn value(&self) -> f64 {
        self.sum / self.weight.max(f64::MIN_POSITIVE)
    }
}

/// `costs`, with `moves` added to their logarithms.
fn moved(mut costs: Costs, moves: &[f64]) -> &'static Costs {
    costs.constants().into_iter().zip(moves).for_each(|((_, value), by)| *value *= by.exp());
    Box::leak(Box::new(costs))
}

/// Hooke and Jeeves's search from zero: steps along each axis, and then a leap along the sum of those that helped.
fn minimise(axes: usize, objective: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    let mut best = vec![0.0; axes];
    let mut least = objective(&best);
    let mut improve = |best: &mut Vec<f64>, rival: Vec<f64>| {
        let value = objective(&rival);
        (value < least).then(|| (*best, least) = (rival, value)).is_some()
    };
    for step in STEPS {
        for _ in 0..MOST_PASSES {
            let before = best.clone();
            for axis in 0..axes {
                [step, -step].into_iter().any(|step| {
                    let mut rival = best.clone();
                    rival[axis] += step;
                    improve(&mut best, rival)
                });
            }
            if best == before {
                break;
            }
            let leap = best.iter().zip(&before).map(|(now, before)| 2.0 * now - before).collect();
            improve(&mut best, leap);
        }
    }
    best
}

pub fn run(Sweep { gpu, mut cases }: Sweep, Options { accuracy, caution, write }: Options) -> Result<()> {
    cases.retain(|case| case.is_held_out() != Some(true));
    let fitted = Vec::from_iter(cases.iter().filter(|case| case.is_held_out() == Some(false)));
    ensure!(!fitted.is_empty(), "no row has \"held_out\": false");
    let mut present = *gpu.costs;
    let present = present.constants();
    let moves = minimise(present.len(), |moves| {
        let gpu = Gpu { costs: moved(*gpu.costs, moves), ..gpu };
        let misfits: f64 = fitted.iter().map(|case| misfit(case, &gpu, accuracy)).sum();
        misfits / fitted.len() as f64 + caution * moves.iter().map(|by| by * by).sum::<f64>()
    });

    let mut costs = *moved(*gpu.costs, &moves);
    for ((name, value), (_, before)) in costs.constants().into_iter().zip(present) {
        *value = format!("{value:.2e}").parse()?;
        if value != before {
            println!("{name:32} {before:8} -> {value}");
        }
    }
    score::report(&Sweep { gpu: Gpu { costs: Box::leak(Box::new(costs)), ..gpu }, cases }, 5);
    if write { source::write(costs) } else { Ok(()) }
}
