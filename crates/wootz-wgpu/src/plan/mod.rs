//! The planners: pure functions from a kernel description and a [`Gpu`] to plans, and from a plan to dispatches.

mod attention;
mod conv;
mod engine;
mod formula;
mod gather;
mod indices;
mod map;
mod matmul;
mod obstacle;
mod operations;
mod quads;
mod quantized;
mod reduce;
mod rows;
mod scan;
mod scatter;
mod sort;
mod space;
mod sparse;
mod team;
mod totals;

use std::fmt::Display;

use wootz_kernel::{Error, Kernel, Result};

pub use self::obstacle::obstacle;
use crate::Gpu;
use crate::shader::Queue;

/// A kernel description that has met no [`obstacle`].
trait Job {
    type Plan: Display;

    /// Every legal plan, the best first. There is at least one.
    fn plans(&self, gpu: &Gpu) -> Vec<Self::Plan>;

    fn enqueue(&self, plan: &Self::Plan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()>;
}

/// A [`Job`], whatever the type of its plans.
trait AnyJob {
    fn describe(&self, gpu: &Gpu) -> Vec<String>;

    fn run(&self, index: usize, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()>;
}

impl<J: Job> AnyJob for J {
    fn describe(&self, gpu: &Gpu) -> Vec<String> {
        self.plans(gpu).iter().map(ToString::to_string).collect()
    }

    fn run(&self, index: usize, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let plan = self.plans(gpu).into_iter().nth(index);
        self.enqueue(
            &plan.ok_or_else(|| Error::invalid("launch", format!("there is no plan {index}")))?,
            gpu,
            queue,
        )
    }
}

fn job(kernel: &Kernel) -> &dyn AnyJob {
    match kernel {
        Kernel::Map(job) => job,
        Kernel::Reduce(job) => job,
        Kernel::Scan(job) => job,
        Kernel::Rows(job) => job,
        Kernel::Sort(job) => job,
        Kernel::Matmul(job) => job,
        Kernel::MaskedMatmul(job) => job,
        Kernel::GatheredMatmul(job) => job,
        Kernel::SegmentedMatmul(job) => job,
        Kernel::QuantizedMatmul(job) => job,
        Kernel::Conv(job) => job,
        Kernel::WeightGradient(job) => job,
        Kernel::Attention(job) => job,
        Kernel::AttentionGradient(job) => job,
        Kernel::Gather(job) => job,
        Kernel::Scatter(job) => job,
        Kernel::Exchange(_) => unreachable!("an exchange runs on the host"),
    }
}

pub fn describe(kernel: &Kernel, gpu: &Gpu) -> Vec<String> {
    job(kernel).describe(gpu)
}

pub fn enqueue(kernel: &Kernel, gpu: &Gpu, plan: usize, queue: &mut dyn Queue) -> Result<()> {
    job(kernel).run(plan, gpu, queue)
}
