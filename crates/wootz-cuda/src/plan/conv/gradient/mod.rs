//! Plans for weight gradients: products of the cotangent and the im2col matrix, whose K is the pixels and is split.

mod multistage;
mod part;
mod wgmma;

use std::fmt;

use wootz_kernel::{Result, WeightGradient};

use self::multistage::Gathered;
use self::part::Part;
use super::depthwise::{self, Depthwise};
use super::repack::repack;
use crate::Gpu;
use crate::launch::Queue;
use crate::plan::matmul::cost;
use crate::plan::matmul::epilogue::Epilogue;
use crate::plan::matmul::product::Product;
use crate::plan::matmul::schedule::Splits;
use crate::plan::matmul::wgmma::Wgmma;
use crate::plan::{Answers, Job, Plans, remembered};

#[derive(Clone, Copy)]
enum Path {
    Multistage(Gathered, Splits),
    Wgmma(Wgmma, Splits),
    Depthwise(Depthwise),
}

#[derive(Clone, Copy)]
pub struct GradientPlan {
    path: Path,
    /// The channels of a group in a dense copy of the input, if the plan makes one.
    copied_channels: Option<usize>,
    cycles: f64,
}

pub struct GradientJob<'a>(pub &'a WeightGradient);

impl Job for GradientJob<'_> {
    type Plan = GradientPlan;

    /// All parts follow one plan, which is costed on the first.
    fn plans(&self, gpu: &Gpu) -> Plans<GradientPlan> {
        let (parts, mut plans) = (Part::all(self.0), Plans::new());
        let part @ Part { shape, input, .. } = &parts[0];
        let mut offer = |plan: GradientPlan| {
            let bytes =
                |channels| (input.layout.size() / shape.channels * channels * input.dtype.size()) as f64;
            let copying =
                plan.copied_channels.map_or(0.0, |channels| cost::of_repacking(bytes(channels), gpu));
            plans.push(GradientPlan { cycles: plan.cycles + copying, ..plan });
        };
        for (plan, work) in depthwise::gradient_plans(shape, input, part.most_splits(shape.channels), gpu) {
            if parts.iter().all(|part| plan.takes_gradient(&part.shape, input, gpu)) {
                let cycles = cost::with_memory(work, part.memory_cycles(gpu));
                let copied_channels = (!plan.reads(shape, input)).then_some(shape.channels);
                offer(GradientPlan { path: Path::Depthwise(plan), copied_channels, cycles });
            }
        }
        wgmma::offer_plans(&parts, gpu, &mut offer);
        multistage::offer_plans(part, gpu, &mut offer);
        plans.sort_by(|x, y| x.cycles.total_cmp(&y.cycles));
        plans
    }

    fn best(&self, gpu: &Gpu) -> GradientPlan {
        thread_local!(static ANSWERS: Answers<GradientPlan> = Answers::default());
        let WeightGradient { shape, input, cotangent, allow_tf32, .. } = self.0;
        let placements = [input, cotangent].map(|view| (view.layout.offset % 16, &view.layout.strides));
        remembered(&ANSWERS, (shape, input.dtype, allow_tf32, placements), self, gpu)
    }

    fn enqueue(self, plan: &GradientPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let (gradient, channels) = (self.0, self.0.shape.channels);
        let copy = plan
            .copied_channels
            .map(|padded| repack(&gradient.input, channels, padded, gpu, queue))
            .transpose()?;
        for mut part in Part::all(gradient) {
            if let (Some(copy), Some(padded)) = (&copy, plan.copied_channels) {
                (part.input, part.shape.channels) = (copy.clone(), padded);
            }
            let is_read = |part: &Part| match plan.path {
                Path::Depthwise(depthwise) => {
                    part.matrix().is_some_and(|matrix| depthwise.reads_cotangent(&matrix))
                }
                _ => part.matrix().is_some(),
            };
            if !is_read(&part) {
                let filters = part.shape.groups * part.shape.filters;
                part.cotangent = repack(&part.cotangent, filters, filters, gpu, queue)?;
            }
            match plan.path {
                Path::Multistage(tile, splits) => tile.enqueue(gradient, &part, splits, gpu, queue)?,
                Path::Wgmma(tile, splits) => wgmma::enqueue(tile, gradient, &part, splits, gpu, queue)?,
                Path::Depthwise(depthwise) => {
                    let operands = [&part.input, &part.matrix().expect("other cotangents are repacked")];
                    let partials = depthwise.enqueue_gradient(
                        &part.shape,
                        operands,
                        part.most_splits(channels),
                        gpu,
                        queue,
                    )?;
                    part.enqueue_sum(gradient, &partials, queue)?;
                }
            }
        }
        Ok(())
    }
}

/// Has `multiply` enqueue a part's product, in splits as deep as the plan's, and then whatever finishes it.
fn enqueue_product(
    gradient: &WeightGradient,
    (part, product): (&Part, &Product),
    Splits { depth, .. }: Splits,
    queue: &mut dyn Queue,
    multiply: impl FnOnce(Splits, &Epilogue, &mut dyn Queue) -> Result<()>,
) -> Result<()> {
    let splits = Splits { count: part.shape.pixels().div_ceil(depth), depth };
    if splits.count == 1
        && product.b.rows == gradient.shape.depth()
        && part.shape.taps() == gradient.shape.taps()
    {
        let epilogue =
            Epilogue::new(&gradient.epilogue, &gradient.outputs, product.dtype, 1.0, None, product);
        return multiply(splits, &epilogue, queue);
    }
    let partials = Epilogue::enqueue_partials(product, splits.count, queue, |epilogue, queue| {
        multiply(splits, epilogue, queue)
    })?;
    part.enqueue_sum(gradient, &partials, queue)
}

impl fmt::Display for GradientPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path {
            Path::Multistage(tile, splits) => write!(f, "{tile}{splits}")?,
            Path::Wgmma(tile, splits) => write!(f, "{tile}, windows{splits}")?,
            Path::Depthwise(depthwise) => depthwise.fmt(f)?,
        }
        self.copied_channels.map_or(Ok(()), |channels| write!(f, ", input repacked to {channels} channels"))
    }
}
