//! Checks and times one plan. bench/peer_times.py times PyTorch in the same way.
//!
//! A burst of launches is queued while the card is held up, so the host is never waited for. Two events enclose it, and
//! so a time includes the gaps between launches.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;
use wootz_cuda::Cuda;
use wootz_kernel::{Backend, BinaryOp, Buffer, DType, Formula, Input, Kernel, Op, Reduce, ReduceOp, UnaryOp};

use crate::common::{binary, dense, generate, launch, of_positions, random, with_constant};
use crate::records::Outcome;
use crate::workloads::Workload;

/// Inputs take turns until they add up to this, so that large ones are not found in L2.
const ROTATION_BYTES: usize = 150_000_000;
const MOST_SETS: usize = 12;
const BURST: Duration = Duration::from_micros(500);
const MOST_LAUNCHES: usize = 16;
/// By how much the host has to be done before the card starts on a burst, and when it stops trying for that.
const HEAD_START: Duration = Duration::from_micros(20);
const MOST_DELAYS: u32 = 32;

pub struct Bench {
    cuda: Cuda,
    delay: Delay,
    loaded: Option<Loaded>,
}

/// A kernel that keeps the card busy, away from memory.
struct Delay {
    kernel: Kernel,
    buffers: [Buffer; 1],
    time: Duration,
}

/// A row with its buffers.
struct Loaded {
    row: Value,
    workload: Workload,
    sets: Vec<[Buffer; 4]>,
    turn: usize,
    /// The output of the first plan that was measured, and its largest element.
    reference: Option<(Buffer, f64)>,
    /// What the host last took for a launch.
    host_time: Duration,
}

impl Bench {
    pub fn open() -> Result<Bench> {
        let (mut cuda, shape) = (Cuda::open(0)?, [1 << 30]);
        let (prologue, output) = (of_positions(&shape, |_, position| position), dense(0, DType::I64, &[]));
        let kernel =
            Kernel::Reduce(Reduce { op: ReduceOp::Sum, prologue, shape: shape.into(), axes: 0..1, output });
        let (buffers, mut time) = ([cuda.allocate(8)?], Duration::MAX);
        // The least of many, as the clock takes a while to rise.
        for _ in 0..100 {
            launch(&cuda, &kernel, &buffers, 0);
            time = time.min(cuda.time(|cuda| enqueue(cuda, &kernel, &buffers, 0))?);
        }
        Ok(Bench { cuda, delay: Delay { kernel, buffers, time }, loaded: None })
    }

    pub fn measure(&mut self, row: &Value, plan: usize) -> Result<Outcome> {
        let Bench { cuda, delay, loaded } = self;
        let kept = loaded.take().filter(|loaded| loaded.row == *row);
        let loaded = loaded.insert(kept.map_or_else(|| Loaded::new(cuda, row), Ok)?);
        let error = Some(loaded.check(cuda, plan)?).filter(|error| error.is_finite());
        let launches =
            (BURST.div_duration_f64(loaded.burst(cuda, delay, plan, 1)?) as usize).clamp(2, MOST_LAUNCHES);
        let time = loaded.burst(cuda, delay, plan, launches)?.min(loaded.burst(cuda, delay, plan, launches)?);
        Ok(Outcome { microseconds: time.as_secs_f64() * 1e6, error })
    }
}

/// As [`launch`], which must have accepted the same kernel and sizes, but without waiting for a check of indices.
fn enqueue(cuda: &Cuda, kernel: &Kernel, buffers: &[Buffer], plan: usize) -> wootz_kernel::Result<()> {
    // SAFETY: `launch` has checked the views, and this thread alone has the buffers.
    unsafe { cuda.launch(kernel, buffers, plan) }.map(drop)
}

impl Loaded {
    fn new(cuda: &Cuda, row: &Value) -> Result<Loaded> {
        let workload = Workload::parse(row).context("this is no workload")?;
        let (dtype, [a, b, output, further]) = (workload.dtype, workload.counts);
        let output = cuda.allocate(output * dtype.size())?;
        let entries = workload.entries.as_ref().map(|bytes| cuda.upload(bytes)).transpose()?;
        let set = |_| {
            let [a, b, further] =
                [(a, 1), (b, 2), (further, 3)].map(|(count, seed)| random(cuda, dtype, count, seed));
            [a, b, output.clone(), entries.clone().unwrap_or(further)]
        };
        // A sparse product may read only a small part of its operands.
        let rotation = ROTATION_BYTES * if entries.is_some() { 8 } else { 1 };
        let sets = (0..rotation.div_ceil((a + b + further) * dtype.size()).min(MOST_SETS)).map(set).collect();
        Ok(Loaded { row: row.clone(), workload, sets, turn: 0, reference: None, host_time: Duration::ZERO })
    }

    /// Runs a plan over an output of NaNs, and returns its [`Outcome::error`].
    fn check(&mut self, cuda: &Cuda, plan: usize) -> Result<f64> {
        let (Workload { kernel, dtype, counts, .. }, mut buffers) = (&self.workload, self.sets[0].clone());
        buffers[2] = generate(cuda, *dtype, counts[2], |formula, position| {
            let real = formula.expr.push(Op::Cast(position), DType::F32);
            with_constant(formula, BinaryOp::Mul, real, f64::NAN)
        });
        launch(cuda, kernel, &buffers, plan);
        let (output, count) = (&buffers[2], kernel.outputs()[0].layout.size());
        let (reference, scale) = match &self.reference {
            Some(known) => known,
            None => {
                self.reference.insert((output.clone(), largest_difference(cuda, *dtype, count, &[output])?))
            }
        };
        Ok(largest_difference(cuda, *dtype, count, &[output, reference])? / scale)
    }

    /// The time of one of `launches` launches in a row.
    fn burst(&mut self, cuda: &mut Cuda, delay: &Delay, plan: usize, launches: usize) -> Result<Duration> {
        let mut enqueue_next = |cuda: &Cuda| {
            self.turn += 1;
            enqueue(cuda, &self.workload.kernel, &self.sets[self.turn % self.sets.len()], plan)
        };
        // The untimed first launch takes the host as long as any other.
        let all = launches as u32 + 1;
        let mut delays = (self.host_time * all).div_duration_f64(delay.time) as u32 + 1;
        loop {
            let (start, mut queueing) = (Instant::now(), Duration::ZERO);
            (0..delays).try_for_each(|_| enqueue(cuda, &delay.kernel, &delay.buffers, 0))?;
            enqueue_next(cuda)?;
            let elapsed = cuda.time(|cuda| {
                (0..launches).try_for_each(|_| enqueue_next(cuda)).map(|()| queueing = start.elapsed())
            })?;
            thread::sleep(elapsed.min(Duration::from_millis(10))); // heavy work lowers the clock
            if queueing + HEAD_START < delay.time * delays || delays > MOST_DELAYS {
                self.host_time = (queueing + HEAD_START) / all;
                return Ok(elapsed / launches as u32);
            }
            delays *= 2;
        }
    }
}

/// The largest magnitude in the one of `buffers`, or in the difference of the two; or NaN if there is one.
fn largest_difference(cuda: &Cuda, dtype: DType, count: usize, buffers: &[&Buffer]) -> Result<f64> {
    let mut prologue = Formula::default();
    let terms = Vec::from_iter((0..buffers.len()).map(|buffer| {
        let element = prologue.input(Input::Array(dense(buffer, dtype, &[count])));
        prologue.expr.push(Op::Cast(element), DType::F32)
    }));
    let difference = terms.into_iter().reduce(|x, y| binary(&mut prologue, BinaryOp::Sub, x, y));
    let magnitude =
        prologue.expr.push(Op::Unary(UnaryOp::Abs, difference.expect("there is a buffer")), DType::F32);
    prologue.expr.results.push(magnitude);
    let (output, result, mut bytes) = (dense(buffers.len(), DType::F32, &[]), cuda.allocate(4)?, [0; 4]);
    let kernel =
        Kernel::Reduce(Reduce { op: ReduceOp::Max, prologue, shape: [count].into(), axes: 0..1, output });
    launch(cuda, &kernel, &Vec::from_iter(buffers.iter().copied().chain([&result]).cloned()), 0);
    cuda.download(&result, 0, &mut bytes)?;
    Ok(f32::from_ne_bytes(bytes).into())
}
