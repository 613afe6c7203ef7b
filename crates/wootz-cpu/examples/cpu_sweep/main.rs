//! Times every plan of the products and convolutions in a workload file, to check the cost models.
//!
//! ```sh
//! python3 bench/shapes.py | cargo run --release -p wootz-cpu --example cpu_sweep
//! ```
//!
//! Under each row come its plans in the cost model's order, so the first is the chosen one.

mod workload;

use std::error::Error;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::Value;
use wootz_cpu::Cpu;
use wootz_kernel::{Backend, Buffer, Kernel};

use crate::workload::{Operands, Work};

/// The plans take turns this many times, so that a busy moment does not count against one of them.
const ROUNDS: usize = 3;
/// A plan that takes this many times as long as the best is not timed again.
const HOPELESS: f64 = 1.5;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// The median seconds of a launch.
fn time(cpu: &Cpu, kernel: &Kernel, buffers: &[Buffer], plan: usize) -> Outcome<f64> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while start.elapsed() < Duration::from_millis(4) {
        let before = Instant::now();
        // SAFETY: `Operands` made the views and their buffers together.
        unsafe { cpu.launch(kernel, buffers, plan) }?;
        samples.push(before.elapsed());
    }
    samples.sort();
    Ok(samples[(samples.len() - 1) / 2].as_secs_f64())
}

/// Prints the time of each plan, and returns that of the chosen one over the best.
fn sweep(cpu: &Cpu, kernel: &Kernel, buffers: &[Buffer]) -> Outcome<f64> {
    let plans = cpu.plans(kernel);
    let (mut times, mut best) = (vec![0.0; plans.len()], f64::INFINITY);
    for round in 0..ROUNDS {
        for (plan, least) in times.iter_mut().enumerate() {
            if plan == 0 || *least < HOPELESS * best {
                let seconds = time(cpu, kernel, buffers, plan)?;
                *least = if round == 0 { seconds } else { seconds.min(*least) };
                best = best.min(seconds);
            }
        }
    }
    for (plan, seconds) in plans.iter().zip(&times) {
        println!("{:10.1} us  {plan}", seconds * 1e6);
    }
    Ok(times[0] / best)
}

fn main() -> Outcome<()> {
    let file: Value = serde_json::from_reader(std::io::stdin().lock())?;
    let (cpu, mut losses) = (Cpu::new(), [Vec::new(), Vec::new()]);
    println!("{}", cpu.description());
    for row in file["cpu"].as_array().ok_or("the workloads have no \"cpu\" list")? {
        let dtype = row["dtype"].as_str().ok_or("a row has no dtype")?.parse()?;
        let mut operands = Operands { cpu: &cpu, dtype, buffers: Vec::new() };
        if let Some(kernel) = operands.kernel(&Work::deserialize(row)?)? {
            println!("{row}");
            losses[usize::from(row["held_out"] == true)].push(sweep(&cpu, &kernel, &operands.buffers)?);
        }
    }
    for (name, losses) in ["fitted", "held-out"].iter().zip(losses).filter(|(_, losses)| !losses.is_empty()) {
        let (count, worst) = (losses.len(), losses.iter().copied().fold(1.0, f64::max));
        let mean = losses.iter().sum::<f64>() / count as f64;
        println!(
            "on {count} {name} rows the chosen plan takes {mean:.3} of the best one's time, and at most {worst:.2}"
        );
    }
    Ok(())
}
