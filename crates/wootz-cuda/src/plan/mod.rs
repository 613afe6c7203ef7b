//! The planners: pure functions from a kernel description and a [`Gpu`] to plans, and from a plan to launches.

mod attention;
mod conv;
pub mod costs;
mod entries;
mod formula;
mod gather;
mod indices;
mod map;
mod matmul;
mod multiply;
mod radix;
mod reduce;
mod render;
mod rows;
mod scan;
mod scatter;
mod sort;
mod space;
mod team;

use std::cell::RefCell;
use std::fmt::Display;
use std::hash::Hash;
use std::thread::LocalKey;

use smallvec::SmallVec;
use wootz_kernel::{Error, Kernel, Key, Result};

use self::matmul::{quantized, sparse};
use crate::launch::Queue;
use crate::{Estimate, Gpu};

/// A kernel description in the form that its planner works on.
trait Job: Sized {
    type Plan: Copy + Display + 'static;

    /// Every legal plan, the best first. There is at least one.
    fn plans(&self, gpu: &Gpu) -> Plans<Self::Plan>;

    /// The first of those.
    fn best(&self, gpu: &Gpu) -> Self::Plan {
        self.plans(gpu)[0]
    }

    /// The time that a plan is expected to take, if it comes from [`costs`].
    fn cycles(_: &Self::Plan) -> Option<f64> {
        None
    }

    fn enqueue(self, plan: &Self::Plan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()>;

    fn run(self, index: usize, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let plan = if index == 0 { Some(self.best(gpu)) } else { self.plans(gpu).get(index).copied() };
        let plan = plan.ok_or_else(|| Error::invalid("launch", format!("there is no plan {index}")))?;
        self.enqueue(&plan, gpu, queue)
    }
}

type Plans<P> = SmallVec<[P; 16]>;

/// A thread's recent choices of plan. Costing all plans of a product takes longer than its launch.
type Answers<P> = RefCell<foldhash::HashMap<Box<[u64]>, (Gpu, P)>>;

/// The first plan of `job`, which depends on nothing but `question`.
fn remembered<J: Job>(
    answers: &'static LocalKey<Answers<J::Plan>>,
    question: impl Hash,
    job: &J,
    gpu: &Gpu,
) -> J::Plan {
    const MOST_REMEMBERED: usize = 1024;
    let question = Key::of(question);
    answers.with_borrow_mut(|answers| {
        if let Some((_, plan)) = answers.get(question.words()).filter(|(asked_of, _)| asked_of == gpu) {
            return *plan;
        } else if answers.len() == MOST_REMEMBERED {
            answers.clear();
        }
        let plan = job.plans(gpu)[0];
        answers.insert(question.words().into(), (*gpu, plan));
        plan
    })
}

/// Evaluates `$body` with `$job` standing for the [`Job`] of a kernel.
macro_rules! with_job {
    ($kernel:expr, $job:ident => $body:expr) => {
        match $kernel {
            Kernel::Map(map) => with_job!(@ $job = map::MapJob::new(map), $body),
            Kernel::Reduce(reduce) => with_job!(@ $job = reduce, $body),
            Kernel::Exchange(_) => unreachable!("an exchange needs no plan"),
            Kernel::Scan(scan) => with_job!(@ $job = scan, $body),
            Kernel::Rows(rows) => with_job!(@ $job = rows, $body),
            Kernel::Matmul(matmul) => with_job!(@ $job = matmul::MatmulJob::new(matmul), $body),
            Kernel::MaskedMatmul(masked) => with_job!(@ $job = sparse::MaskedJob::new(masked), $body),
            Kernel::GatheredMatmul(gathered) => with_job!(@ $job = sparse::GatheredJob::new(gathered), $body),
            Kernel::SegmentedMatmul(segments) => with_job!(@ $job = sparse::SegmentedJob::new(segments), $body),
            Kernel::QuantizedMatmul(matmul) => with_job!(@ $job = quantized::QuantizedJob::new(matmul), $body),
            Kernel::Conv(conv) => with_job!(@ $job = conv::ConvJob::new(conv), $body),
            Kernel::WeightGradient(gradient) => with_job!(@ $job = conv::GradientJob(gradient), $body),
            Kernel::Attention(attention) => with_job!(@ $job = attention, $body),
            Kernel::AttentionGradient(gradient) => with_job!(@ $job = gradient, $body),
            Kernel::Gather(gather) => with_job!(@ $job = gather::GatherJob::new(gather), $body),
            Kernel::Scatter(scatter) => with_job!(@ $job = scatter, $body),
            Kernel::Sort(sort) => with_job!(@ $job = sort, $body),
        }
    };
    (@ $job:ident = $value:expr, $body:expr) => {{
        let $job = $value;
        $body
    }};
}

pub fn estimates(kernel: &Kernel, gpu: &Gpu) -> Vec<Estimate> {
    fn of<J: Job>(job: J, gpu: &Gpu) -> Vec<Estimate> {
        let cycles = |plan: &J::Plan| J::cycles(plan).map(|cycles| gpu.costs.shared.launch + cycles);
        let plans = job.plans(gpu);
        plans.iter().map(|plan| Estimate { plan: plan.to_string(), cycles: cycles(plan) }).collect()
    }
    with_job!(kernel, job => of(job, gpu))
}

pub fn enqueue(kernel: &Kernel, gpu: &Gpu, plan: usize, queue: &mut dyn Queue) -> Result<()> {
    with_job!(kernel, job => job.run(plan, gpu, queue))
}
