//! Convolutions and their weight gradients. Each is the matrix of windows times a stored matrix with a column for each filter.

mod channelwise;
mod implicit;
mod patch;
mod stored;
mod windows;

use std::fmt;

use wootz_kernel::{Conv, ConvShape, Formula, Result, View, WeightGradient};

use self::channelwise::Channelwise;
use self::patch::Patch;
use super::{Job, engine};
use crate::Gpu;
use crate::shader::Queue;

pub enum Plan {
    /// On the engine, with a loader that reads this many channels at a time.
    Implicit(engine::Plan, usize),
    Channelwise(Channelwise),
    Patch(Patch),
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Plan::Implicit(plan, 1) => write!(f, "small-channel loader, {plan}"),
            Plan::Implicit(plan, _) => write!(f, "general loader, {plan}"),
            Plan::Channelwise(plan) => plan.fmt(f),
            Plan::Patch(plan) => plan.fmt(f),
        }
    }
}

/// Either kernel. See conv/windows.wgsl.
struct Problem<'a> {
    shape: &'a ConvShape,
    input: &'a View,
    /// The weight, or the cotangent.
    stored: &'a View,
    is_gradient: bool,
    epilogue: &'a Formula,
    outputs: &'a [View],
}

impl<'a> From<&'a Conv> for Problem<'a> {
    fn from(Conv { shape, input, weight, epilogue, outputs, .. }: &'a Conv) -> Self {
        Problem { shape, input, stored: weight, is_gradient: false, epilogue, outputs }
    }
}

impl<'a> From<&'a WeightGradient> for Problem<'a> {
    fn from(WeightGradient { shape, input, cotangent, epilogue, outputs, .. }: &'a WeightGradient) -> Self {
        Problem { shape, input, stored: cotangent, is_gradient: true, epilogue, outputs }
    }
}

impl Problem<'_> {
    /// The filters of all groups.
    fn columns(&self) -> usize {
        self.shape.groups * self.shape.filters
    }

    /// The kernels for narrow problems are offered only where they beat the engine, which takes any.
    fn plans(&self, gpu: &Gpu) -> Vec<Plan> {
        let mut plans: Vec<_> = Patch::plans(self, gpu).into_iter().map(Plan::Patch).collect();
        plans.extend(Channelwise::plans(self, gpu).into_iter().map(Plan::Channelwise));
        // A software adapter takes long to compile a rival.
        let rivals = if plans.is_empty() { usize::MAX } else { usize::from(!gpu.is_software()) };
        let implicit = implicit::plans(self, gpu).into_iter().take(rivals);
        plans.extend(implicit.map(|plan| Plan::Implicit(plan, implicit::channels_at_once(self))));
        plans
    }

    fn enqueue(&self, plan: &Plan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        match plan {
            Plan::Implicit(plan, _) => implicit::enqueue(self, plan, gpu, queue),
            Plan::Channelwise(plan) => plan.enqueue(self, gpu, queue),
            Plan::Patch(plan) => plan.enqueue(self, gpu, queue),
        }
    }
}

impl Job for Conv {
    type Plan = Plan;

    fn plans(&self, gpu: &Gpu) -> Vec<Plan> {
        Problem::from(self).plans(gpu)
    }

    fn enqueue(&self, plan: &Plan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        Problem::from(self).enqueue(plan, gpu, queue)
    }
}

impl Job for WeightGradient {
    type Plan = Plan;

    fn plans(&self, gpu: &Gpu) -> Vec<Plan> {
        Problem::from(self).plans(gpu)
    }

    fn enqueue(&self, plan: &Plan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        Problem::from(self).enqueue(plan, gpu, queue)
    }
}
