//! Times every legal plan of some products, convolutions and attention, to calibrate the cost model.
//!
//! ```sh
//! cargo run --release -p wootz-cuda --example cuda_sweep -- bench/workloads.json crates/wootz-cuda/examples/models.json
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

use common::attention::Attending;
use common::conv::{Convolution, axis};
use common::quantized::Quantized;
use common::sparse::{Pattern, Sparse};
use common::{Ending, Problem, dense, launch, of_positions, random};
use serde_json::Value;
use wootz_cuda::Cuda;
use wootz_kernel::{Backend, Buffer, DType, Kernel, Reduce, ReduceOp};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Inputs take turns until they add up to this, so that none is found in L2.
const ROTATION_BYTES: usize = 150_000_000;
/// Tells a child process which share of the programs to compile.
const SHARE: &str = "WOOTZ_SWEEP_SHARE";

struct Workload {
    label: String,
    kernel: Kernel,
    dtype: DType,
    /// The elements in each buffer.
    counts: [usize; 4],
    /// What the last buffer holds, if not random numbers: masks, indices or segments.
    entries: Option<Vec<u8>>,
}

fn number(value: &Value) -> Option<usize> {
    value.as_u64().map(|number| number as usize)
}

/// The product that a row of a workload file describes, if it is one.
fn parse_product(row: &Value) -> Option<Workload> {
    let number = |name: &str| number(&row[name]);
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
    let problem =
        Problem { batch: number("batch").unwrap_or(1), ending, allow_tf32: row["tf32"] == true, ..problem };
    let Problem { dtype, batch, sizes: [m, n, k], allow_tf32, .. } = problem;
    let label = format!(
        "{} {batch}x{m}x{n}x{k} {} {ending:?}",
        if allow_tf32 { "tf32" } else { dtype.name() },
        row["layout"].as_str()?
    );
    Some(Workload { label, kernel: problem.kernel(), dtype, counts: problem.counts(), entries: None })
}

/// Likewise for a masked, gathered or segmented product.
fn parse_sparse(row: &Value) -> Option<Workload> {
    let (number, dtype) = (|name: &str| number(&row[name]), row["dtype"].as_str()?.parse().ok()?);
    let (sizes, layout) = ([number("m").unwrap_or(1), number("n")?, number("k")?], row["layout"].as_str());
    let (problem, [m, n, k]) = (Problem::new(dtype, sizes, layout.unwrap_or("nt")), sizes);
    let (sparse, how) = match row["op"].as_str()? {
        "block_masked_mm" => {
            let (names, block) = (row["mask"].as_str()?, number("block")?);
            let pattern = match (row["family"].as_str()?, row["density"].as_f64()) {
                (_, None) => Pattern::Causal,
                ("masked_band", Some(share)) => Pattern::Banded(share),
                (_, Some(chance)) => Pattern::Random(chance),
            };
            let masks = names.replace("lhs", "a").replace("rhs", "b");
            (Sparse::masked(problem, &masks, block, pattern), format!("{names} {block} {pattern:?}"))
        }
        "gather_mm" => {
            let (tokens, experts) = (number("tokens")?, number("experts")?);
            (
                Sparse::gathered(problem, tokens, experts, row["sorted"] != false),
                format!("{tokens} of {experts}"),
            )
        }
        "segmented_mm" => {
            (Sparse::segmented(problem, number("segments")?), format!("in {}", row["segments"]))
        }
        _ => return None,
    };
    let (label, [a, b, output]) =
        (format!("{dtype} {m}x{n}x{k} {} {how}", layout.unwrap_or("nt")), sparse.counts());
    Some(Workload {
        label,
        kernel: sparse.kernel(),
        dtype,
        counts: [a, b, output, 1],
        entries: Some(sparse.entry_bytes()),
    })
}

/// Likewise for a product with packed weights.
fn parse_quantized(row: &Value) -> Option<Workload> {
    let (number, dtype) = (|name: &str| number(&row[name]), row["dtype"].as_str()?.parse().ok()?);
    let (bits, layout) = (number("bits")?, row["layout"].as_str().unwrap_or("nt"));
    let sizes @ [m, n, k] = [number("m")?, number("n")?, number("k")?];
    let mut problem = Quantized::new(Problem::new(dtype, sizes, layout), bits);
    let mut label = format!("{dtype} {m}x{n}x{k} {layout} {bits} bits");
    if let Some((tokens, experts)) = number("tokens").zip(number("experts")) {
        problem = problem.gathered(tokens, experts, row["sorted"] != false);
        label += &format!(", {tokens} of {experts}");
    }
    let entries = problem.sparse().map(|sparse| sparse.entry_bytes());
    Some(Workload { label, kernel: problem.kernel(), dtype, counts: problem.counts(), entries })
}

/// Likewise for a convolution, a transposed one, or either gradient.
fn parse_convolution(row: &Value) -> Option<Workload> {
    let or = |name: &str, default| number(&row[name]).unwrap_or(default);
    let (dtype, is_transposed) = (row["dtype"].as_str()?.parse().ok()?, row["op"] == "conv_transpose");
    let (stride, padding, dilation, groups) =
        (or("stride", 1), or("padding", 0), or("dilation", 1), or("groups", 1));
    let axes = row["size"].as_array()?.iter().zip(row["kernel"].as_array()?).map(|(size, taps)| {
        let (size, taps) = (number(size)?, number(taps)?);
        // A transposed convolution is the input gradient of one that goes the other way.
        let inputs =
            if is_transposed { (size - 1) * stride + (taps - 1) * dilation + 1 - 2 * padding } else { size };
        Some(axis(inputs, taps, stride, padding, dilation))
    });
    let channels =
        if is_transposed { ["c_out", "c_in"] } else { ["c_in", "c_out"] }.map(|name| or(name, 1) / groups);
    let mut conv = Convolution::new(dtype, or("batch", 1), &axes.collect::<Option<Vec<_>>>()?, channels);
    (conv.shape.groups, conv.allow_tf32, conv.is_normalised) =
        (groups, row["tf32"] == true, row["activation"] == "relu");
    let conv = match row["wrt"].as_str() {
        None if is_transposed => Convolution { is_gradient: false, ..conv.input_gradient() },
        None | Some("weight") => conv,
        Some("input") => conv.input_gradient(),
        Some(_) => return None,
    };
    let name = if conv.allow_tf32 { "tf32" } else { dtype.name() };
    let label = format!(
        "{name} {} {}{}",
        row["op"].as_str()?,
        conv.shape,
        if conv.is_normalised { ", relu" } else { "" }
    );
    let counts @ [input, weight, output, _] = conv.counts();
    if row["wrt"] == "weight" {
        let (label, kernel) = (label + ", of the weight", conv.weight_gradient());
        return Some(Workload { label, kernel, dtype, counts: [input, output, weight, 1], entries: None });
    }
    Some(Workload { label, kernel: conv.kernel(), dtype, counts, entries: None })
}

/// Likewise for attention or its gradient, which is causal unless it has a mask.
fn parse_attention(row: &Value) -> Option<Workload> {
    let (number, dtype) = (|name: &str| number(&row[name]), row["dtype"].as_str()?.parse().ok()?);
    let heads @ [batch, key_heads, group] = [number("batch")?, number("key_heads")?, number("group")?];
    let sizes @ [queries, keys, depth] = [number("queries")?, number("keys")?, number("depth")?];
    let (mut problem, mask) = (Attending::causal(dtype, heads, sizes), row["mask"].as_str());
    if let Some(mask) = mask {
        (problem.mask, problem.shape.band.ahead) = (Some(mask.parse().ok()?), queries - 1);
    }
    let kernel = problem.kernels().into_iter().find(|kernel| row["op"] == kernel.name())?;
    let (name, mask) = (kernel.name(), mask.unwrap_or("causal"));
    let label = format!("{dtype} {name} {batch}x{key_heads}x{group} {queries}x{keys}x{depth} {mask}");
    Some(Workload {
        label,
        counts: problem.counts(std::slice::from_ref(&kernel)),
        kernel,
        dtype,
        entries: None,
    })
}

const PARSERS: [fn(&Value) -> Option<Workload>; 5] =
    [parse_product, parse_sparse, parse_quantized, parse_convolution, parse_attention];

/// Fills the disk cache with every `shares`th program, from number `share` on.
fn compile(cuda: &Cuda, problems: &[Workload], share: usize, shares: usize) -> Result<()> {
    let mut programs = Vec::new();
    for Workload { kernel, .. } in problems {
        for plan in 0..cuda.plans(kernel).len() {
            programs.extend(cuda.gpu().programs(kernel, plan)?);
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
    // SAFETY: `launch` has accepted the same kernel and sizes. Unlike it, this does not wait for a check of indices.
    let enqueue =
        |cuda: &Cuda, buffers: &[Buffer; 4]| unsafe { cuda.launch(kernel, buffers, plan) }.map(drop);
    launch(cuda, kernel, &sets[0], plan);
    let mut burst = |rounds: usize| -> Result<f64> {
        launch(cuda, &delay, &sum, 0);
        enqueue(cuda, turns.next().expect("there is a set"))?;
        let elapsed =
            cuda.time(|cuda| turns.by_ref().take(rounds).try_for_each(|buffers| enqueue(cuda, buffers)))?;
        thread::sleep(elapsed.min(Duration::from_millis(10))); // heavy work lowers the clock
        Ok(elapsed.as_secs_f64() * 1e6 / rounds as f64)
    };
    let rounds = ((1000.0 / burst(1)?) as usize).clamp(1, 24);
    Ok(burst(rounds)?.min(burst(rounds)?))
}

/// Returns the speed of the cost model's pick over that of the fastest plan.
fn sweep(cuda: &mut Cuda, workload: &Workload) -> Result<f64> {
    let &Workload { ref label, ref kernel, dtype, counts: [a, b, output, further], ref entries } = workload;
    let output = cuda.allocate(output * dtype.size())?;
    let entries = entries.as_ref().map(|bytes| cuda.upload(bytes)).transpose()?;
    let set = |seed| {
        let [a, b, further] = [a, b, further].map(|count| random(cuda, dtype, count, seed + count));
        [a, b, output.clone(), entries.clone().unwrap_or(further)]
    };
    // A sparse product may read only a small part of its operands.
    let rotation = ROTATION_BYTES * if entries.is_some() { 8 } else { 1 };
    let sets: Vec<_> = (0..rotation.div_ceil((a + b + further) * dtype.size()).min(24)).map(set).collect();
    let mut times = Vec::new();
    for (plan, name) in cuda.plans(kernel).into_iter().enumerate() {
        let microseconds = time(cuda, kernel, plan, &sets)?;
        println!("{label}\t{name}\t{microseconds:.2}");
        times.push((microseconds, name));
    }
    let (picked, best) =
        (&times[0], times.iter().min_by(|x, y| x.0.total_cmp(&y.0)).expect("there is a plan"));
    eprintln!("{label:44} {:8.1} {:52} {:8.1} {}", picked.0, picked.1, best.0, best.1);
    Ok(best.0 / picked.0)
}

fn main() -> Result<()> {
    let (files, mut problems) = (Vec::from_iter(env::args_os().skip(1)), Vec::new());
    for file in &files {
        let workloads: Value = serde_json::from_slice(&fs::read(file)?)?;
        let rows = workloads["cuda"].as_array().ok_or("no list named cuda")?;
        problems.extend(rows.iter().filter_map(|row| PARSERS.iter().find_map(|parse| parse(row))));
    }
    if problems.is_empty() {
        return Err("usage: cuda_sweep WORKLOADS.json ..".into());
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
