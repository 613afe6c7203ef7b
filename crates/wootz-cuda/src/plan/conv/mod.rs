//! Plans for convolutions, which are products behind other loaders: list the legal ones, take the cheapest.
//!
//! As for matrices, a plan fixes the order of the sums, and so is chosen from the operands alone.

mod block_diagonal;
mod channelwise;
mod depthwise;
mod few_filters;
mod gathered;
mod gradient;
mod loaders;
mod multistage;
mod phases;
mod problem;
pub mod repack;
mod small_channel;
mod strips;
mod tma;
mod wgmma;

use std::fmt;

use wootz_kernel::{Conv, Result};

use self::block_diagonal::BlockDiagonal;
use self::channelwise::Channelwise;
use self::depthwise::Depthwise;
use self::few_filters::FewFilters;
use self::gathered::Gathered;
pub use self::gradient::GradientJob;
use self::problem::{Problem, Repacks};
use self::small_channel::SmallChannel;
use self::wgmma::Mapped;
use super::matmul::epilogue::Epilogue;
use super::matmul::schedule::Splits;
use super::{Answers, Job, Plans, remembered};
use crate::Gpu;
use crate::launch::Queue;

#[derive(Clone, Copy)]
enum Path {
    Multistage(Gathered, Splits),
    Wgmma(Mapped, Splits),
    SmallChannel(SmallChannel),
    FewFilters(FewFilters),
    Depthwise(Depthwise),
    BlockDiagonal(BlockDiagonal),
    Channelwise(Channelwise),
}

#[derive(Clone, Copy)]
pub struct ConvPlan {
    path: Path,
    repacks: Repacks,
    /// Without the repacking, when a path offers it.
    cycles: f64,
}

pub struct ConvJob<'a> {
    conv: &'a Conv,
    problem: Problem,
}

impl<'a> ConvJob<'a> {
    pub fn new(conv: &'a Conv) -> ConvJob<'a> {
        ConvJob { conv, problem: Problem::new(conv) }
    }
}

impl Job for ConvJob<'_> {
    type Plan = ConvPlan;

    fn plans(&self, gpu: &Gpu) -> Plans<ConvPlan> {
        let (problem, mut plans) = (&self.problem, Plans::new());
        let mut offer = |plan: ConvPlan| {
            plans.push(ConvPlan { cycles: plan.cycles + problem.repack_cycles(plan.repacks, gpu), ..plan });
        };
        let has_wgmma = wgmma::offer_plans(problem, gpu, &mut offer);
        multistage::offer_plans(problem, has_wgmma, gpu, &mut offer);
        small_channel::offer_plans(problem, gpu, &mut offer);
        few_filters::offer_plans(problem, gpu, &mut offer);
        if !depthwise::offer_plans(problem, gpu, &mut offer) {
            channelwise::offer_plans(problem, gpu, &mut offer);
        }
        block_diagonal::offer_plans(problem, gpu, &mut offer);
        plans.sort_by(|x, y| x.cycles.total_cmp(&y.cycles));
        plans
    }

    fn best(&self, gpu: &Gpu) -> ConvPlan {
        thread_local!(static ANSWERS: Answers<ConvPlan> = Answers::default());
        remembered(&ANSWERS, &self.problem, self, gpu)
    }

    fn cycles(plan: &ConvPlan) -> Option<f64> {
        Some(plan.cycles)
    }

    fn enqueue(self, plan: &ConvPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let ConvJob { conv, mut problem } = self;
        problem.repack(plan.repacks, gpu, queue)?;
        let whole = || Epilogue::of_groups(&conv.epilogue, &conv.outputs, problem.dtype, 1);
        let by_groups =
            || Epilogue::of_groups(&conv.epilogue, &conv.outputs, problem.dtype, conv.shape.groups);
        match plan.path {
            Path::Multistage(tile, splits) => {
                multistage::enqueue(tile, &problem, splits, &by_groups(), queue)
            }
            Path::Wgmma(tile, splits) => tile.enqueue(&problem, splits, &by_groups(), gpu, queue),
            Path::SmallChannel(tile) => tile.enqueue(&problem, &whole(), gpu, queue),
            Path::FewFilters(tile) => tile.enqueue(&problem, &whole(), gpu, queue),
            Path::Depthwise(strips) => strips.enqueue(&problem, &whole(), queue),
            Path::Channelwise(plan) => plan.enqueue(&problem, &whole(), gpu, queue),
            Path::BlockDiagonal(tile) => tile.enqueue(&problem, &whole(), gpu, queue),
        }
    }
}

impl fmt::Display for ConvPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path {
            Path::Multistage(tile, splits) => write!(f, "{tile}{splits}")?,
            Path::Wgmma(tile, splits) => write!(f, "{tile}{splits}")?,
            Path::SmallChannel(tile) => tile.fmt(f)?,
            Path::FewFilters(tile) => tile.fmt(f)?,
            Path::Depthwise(strips) => strips.fmt(f)?,
            Path::Channelwise(plan) => plan.fmt(f)?,
            Path::BlockDiagonal(tile) => tile.fmt(f)?,
        }
        f.write_str(match self.repacks {
            Repacks { padding: 1.., .. } => ", channels padded",
            Repacks { input: true, weight: true, .. } => ", input and weight repacked",
            Repacks { input: true, .. } => ", input repacked",
            Repacks { weight: true, .. } => ", weight repacked",
            _ => "",
        })
    }
}
