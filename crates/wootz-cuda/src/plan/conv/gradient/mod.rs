//! Plans for weight gradients: products of the cotangent and the im2col matrix, whose K is the pixels and is split.

mod multistage;
mod narrow;
mod part;
mod staging;
mod wgmma;

use std::fmt;

use wootz_kernel::{DType, Formula, Layout, Result, View, WeightGradient};

use self::part::Part;
use self::staging::{Copies, Stage};
use super::channelwise::Channelwise;
use super::depthwise::Depthwise;
use super::gathered::Gathered;
use super::repack::allowance;
use crate::Gpu;
use crate::launch::Queue;
use crate::plan::matmul::epilogue::Epilogue;
use crate::plan::matmul::schedule::Splits;
use crate::plan::matmul::wgmma::Wgmma;
use crate::plan::{Answers, Job, Plans, remembered};

#[derive(Clone, Copy)]
enum Path {
    Multistage(Gathered, Splits),
    Wgmma(Wgmma, Splits),
    /// These two have the most splits of a piece, and only store partial sums.
    Depthwise(Depthwise, usize),
    Channelwise(Channelwise, usize),
}

#[derive(Clone, Copy)]
pub struct GradientPlan {
    path: Path,
    copies: Copies,
    /// The columns of a tap in the product.
    columns: usize,
    cycles: f64,
}

pub struct GradientJob<'a>(pub &'a WeightGradient);

impl Job for GradientJob<'_> {
    type Plan = GradientPlan;

    /// All parts and pieces follow one plan, which is costed on the largest.
    fn plans(&self, gpu: &Gpu) -> Plans<GradientPlan> {
        let (parts, mut plans) = (Part::all(self.0), Plans::new());
        let (allowance, mut offer) = (allowance(&self.0.shape, self.0.input.dtype), |plan| plans.push(plan));
        narrow::offer_plans(&parts, allowance, gpu, &mut offer);
        wgmma::offer_plans(&parts, allowance, gpu, &mut offer);
        multistage::offer_plans(&parts, allowance, gpu, &mut offer);
        plans.sort_by(|x, y| x.cycles.total_cmp(&y.cycles));
        plans
    }

    fn best(&self, gpu: &Gpu) -> GradientPlan {
        thread_local!(static ANSWERS: Answers<GradientPlan> = Answers::default());
        let WeightGradient { shape, input, cotangent, allow_tf32, .. } = self.0;
        let placements = [input, cotangent].map(|view| (view.layout.offset % 16, &view.layout.strides));
        remembered(&ANSWERS, (shape, input.dtype, allow_tf32, placements), self, gpu)
    }

    fn cycles(plan: &GradientPlan) -> Option<f64> {
        Some(plan.cycles)
    }

    fn enqueue(self, plan: &GradientPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let gradient @ WeightGradient { input, epilogue, outputs, .. } = self.0;
        let parts = Vec::from_iter(Part::all(gradient).iter().map(|part| part.pieces(plan.copies.cuts)));
        let mut stage = Stage::new(plan.copies, &parts, queue)?;
        let size_of = |piece: &Part| plan.splits(piece, gpu) * piece.sums(plan.columns);
        let size = parts.iter().fold(0, |most, pieces| pieces.iter().map(size_of).sum::<usize>().max(most));

        let needs_no_sum = parts.len() == 1 && size == outputs[0].layout.size();
        if needs_no_sum && matches!(plan.path, Path::Multistage(..) | Path::Wgmma(..)) {
            let whole = stage.load(&parts[0][0], gpu, queue)?;
            return plan.multiply(&whole, (epilogue, input.dtype), outputs, gpu, queue);
        }
        let dtype = input.dtype.widened();
        let (buffer, store) = (queue.scratch(size * dtype.size())?, Formula::product(dtype));
        for pieces in &parts {
            let line = pieces[0].shape.taps() * plan.columns;
            let partials = |offset: usize, size: usize| View {
                buffer,
                dtype,
                layout: Layout { offset, ..Layout::contiguous(&[size / line, line]) },
            };
            let mut filled = 0;
            for piece in pieces {
                let (copied, size) = (stage.load(piece, gpu, queue)?, size_of(piece));
                plan.multiply(&copied, (&store, dtype), &[partials(filled, size)], gpu, queue)?;
                filled += size;
            }
            pieces[0].enqueue_sum(gradient, &partials(0, filled), queue)?;
        }
        Ok(())
    }
}

impl GradientPlan {
    /// The sets of partial sums that a piece makes.
    fn splits(&self, Part { shape, input, .. }: &Part, gpu: &Gpu) -> usize {
        match self.path {
            Path::Multistage(_, splits) | Path::Wgmma(_, splits) => shape.pixels().div_ceil(splits.depth),
            Path::Depthwise(depthwise, most) => depthwise.gradient_splits(shape, input.dtype, most, gpu),
            Path::Channelwise(channelwise, most) => channelwise.gradient_splits(shape, most, gpu),
        }
    }

    /// Enqueues the product of one piece, whose sums are rounded to `dtype` and go through `formula`.
    fn multiply(
        &self,
        piece: &Part,
        (formula, dtype): (&Formula, DType),
        outputs: &[View],
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (product, count) = (piece.product(self.columns), self.splits(piece, gpu));
        let cotangent = piece.matrix().expect("other cotangents are repacked");
        let arrays = [&piece.input, &cotangent, &outputs[0]];
        let epilogue = Epilogue::new(formula, outputs, dtype, 1.0, None, &product);
        match self.path {
            Path::Multistage(tile, splits) => multistage::enqueue(
                tile,
                piece,
                (&product, Splits { count, ..splits }),
                &epilogue,
                gpu,
                queue,
            ),
            Path::Wgmma(tile, splits) => {
                wgmma::enqueue(tile, piece, (&product, Splits { count, ..splits }), &epilogue, gpu, queue)
            }
            Path::Depthwise(plan, _) => plan.enqueue_gradient(&piece.shape, arrays, count, queue),
            Path::Channelwise(plan, _) => plan.enqueue_gradient(&piece.shape, arrays, count, queue),
        }
    }
}

impl fmt::Display for GradientPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path {
            Path::Multistage(tile, splits) => write!(f, "{tile}{splits}")?,
            Path::Wgmma(tile, splits) => write!(f, "{tile}, windows{splits}")?,
            Path::Depthwise(depthwise, _) => depthwise.fmt(f)?,
            Path::Channelwise(channelwise, _) => channelwise.fmt(f)?,
        }
        self.copies.fmt(f)
    }
}
