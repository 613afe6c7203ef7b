//! Times every legal plan of some products, to calibrate the cost model.
//!
//! ```sh
//! cargo run --release -p wootz-cuda --example sweep -- bench/workloads.json crates/wootz-cuda/examples/models.json
//! ```
//!
//! Every plan's time goes to standard output. Standard error gets, for each product, the plan that the
//! cost model picks and the fastest one. A time includes the gaps between launches.

#[path = "../tests/common/mod.rs"]
mod common;

use std::error::Error;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use common::{Ending, Problem, dense, launch, of_positions, random};
use serde_json::Value;
use wootz_cuda::Cuda;
use wootz_kernel::{Backend, Buffer, DType, Kernel, Reduce, ReduceOp};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Inputs take turns until they add up to this, so that none is found in L2.
const ROTATION_BYTES: usize = 150_000_000;
/// Tells a child process which share of the programs to compile.
const SHARE: &str = "WOOTZ_SWEEP_SHARE";

/// The product that a row of a workload file describes, if it is one.
fn parse(row: &Value) -> Option<Problem> {
    let number = |name: &str| row[name].as_u64().map(|number| number as usize);
    let ending = match (row["op"].as_str()?, row["activation"].as_str()) {
        ("matmul", _) if row["residual"] == true => Ending::Residual,
        ("matmul", _) => Ending::Plain,
        ("addmm", None) => Ending::Scaled,
        ("addmm", Some("gelu")) => Ending::BiasGelu,
        ("addmm", Some("relu")) => Ending::BiasRelu,
        _ => return None,
    };
    let sizes = [number("m")?, number("n")?, number("k")?];
    let problem = Problem::new(row["dtype"].as_str()?.parse().ok()?, sizes, row["layout"].as_str()?);
    Some(Problem { batch: number("batch").unwrap_or(1), ending, allow_tf32: row["tf32"] == true, ..problem })
}

fn label(problem: &Problem) -> String {
    let Problem { dtype, batch, sizes: [m, n, k], ending, .. } = problem;
    let layout = String::from_iter(problem.transposed.map(|transposed| if transposed { 't' } else { 'n' }));
    format!(
        "{} {batch}x{m}x{n}x{k} {layout} {ending:?}",
        if problem.allow_tf32 { "tf32" } else { dtype.name() }
    )
}

/// Fills the disk cache with every `shares`th program, from number `share` on.
fn compile(cuda: &Cuda, problems: &[Problem], share: usize, shares: usize) -> Result<()> {
    let mut programs = Vec::new();
    for kernel in problems.iter().map(Problem::kernel) {
        for plan in 0..cuda.plans(&kernel).len() {
            programs.extend(cuda.gpu().programs(&kernel, plan)?);
        }
    }
    programs.sort_by(|x, y| x.source.cmp(&y.source));
    programs.dedup();
    for program in programs.iter().skip(share).step_by(shares) {
        cuda.compiler().cubin(program)?;
    }
    Ok(())
}

/// The microseconds of one plan, on each set of buffers in turn.
fn time(cuda: &mut Cuda, kernel: &Kernel, plan: usize, sets: &[[Buffer; 4]]) -> Result<f64> {
    // Keeps the device busy, away from memory, while the host queues what is timed.
    let (shape, op, output) = ([1 << 31], ReduceOp::Sum, dense(0, DType::I64, &[]));
    let prologue = of_positions(&shape, |_, position| position);
    let delay = Kernel::Reduce(Reduce { op, prologue, shape: shape.into(), axes: 0..1, output });
    let (sum, mut turns) = ([cuda.allocate(8)?], sets.iter().cycle());
    let mut burst = |rounds: usize| -> Result<f64> {
        launch(cuda, &delay, &sum, 0);
        launch(cuda, kernel, turns.next().expect("there is a set"), plan);
        let elapsed = cuda.time(|cuda| {
            turns.by_ref().take(rounds).for_each(|buffers| launch(cuda, kernel, buffers, plan));
            Ok(())
        })?;
        thread::sleep(elapsed.min(Duration::from_millis(10))); // heavy work lowers the clock
        Ok(elapsed.as_secs_f64() * 1e6 / rounds as f64)
    };
    let rounds = ((1000.0 / burst(1)?) as usize).clamp(1, 24);
    Ok(burst(rounds)?.min(burst(rounds)?))
}

/// Returns the speed of the cost model's pick over that of the fastest plan.
fn sweep(cuda: &mut Cuda, problem: &Problem) -> Result<f64> {
    let (kernel, [a, b, output, further], dtype) = (problem.kernel(), problem.counts(), problem.dtype);
    let output = cuda.allocate(output * dtype.size())?;
    let set = |seed| {
        let [a, b, further] = [a, b, further].map(|count| random(cuda, dtype, count, seed + count));
        [a, b, output.clone(), further]
    };
    let sets: Vec<_> =
        (0..ROTATION_BYTES.div_ceil((a + b + further) * dtype.size()).min(24)).map(set).collect();
    let mut times = Vec::new();
    for (plan, name) in cuda.plans(&kernel).into_iter().enumerate() {
        let microseconds = time(cuda, &kernel, plan, &sets)?;
        println!("{}\t{name}\t{microseconds:.2}", label(problem));
        times.push((microseconds, name));
    }
    let (picked, best) =
        (&times[0], times.iter().min_by(|x, y| x.0.total_cmp(&y.0)).expect("there is a plan"));
    eprintln!("{:44} {:8.1} {:52} {:8.1} {}", label(problem), picked.0, picked.1, best.0, best.1);
    Ok(best.0 / picked.0)
}

fn main() -> Result<()> {
    let (files, mut problems) = (Vec::from_iter(env::args_os().skip(1)), Vec::new());
    for file in &files {
        let workloads: Value = serde_json::from_slice(&fs::read(file)?)?;
        problems.extend(workloads["cuda"].as_array().ok_or("no list named cuda")?.iter().filter_map(parse));
    }
    if problems.is_empty() {
        return Err("usage: sweep WORKLOADS.json ..".into());
    }
    let (mut cuda, shares) = (Cuda::open(0)?, thread::available_parallelism()?.get());
    if let Ok(share) = env::var(SHARE) {
        return compile(&cuda, &problems, share.parse()?, shares);
    }

    // Processes, because threads mostly wait for each other inside NVRTC.
    let start =
        |share: usize| Command::new(env::current_exe()?).args(&files).env(SHARE, share.to_string()).spawn();
    for mut child in (0..shares).map(start).collect::<std::io::Result<Vec<_>>>()? {
        child.wait()?;
    }
    eprintln!("{}\n{:44} {:>8} {:52} {:>8} fastest", cuda.description(), "", "us", "picked", "us");
    let speeds = problems.iter().map(|problem| sweep(&mut cuda, problem)).collect::<Result<Vec<_>>>()?;
    let mean = (speeds.iter().map(|speed| speed.ln()).sum::<f64>() / speeds.len() as f64).exp();
    eprintln!(
        "the picks reach {mean:.3} of the fastest plans, and {:.3} at worst",
        speeds.into_iter().fold(1.0, f64::min)
    );
    Ok(())
}
