//! Weight gradients of narrow groups, on depthwise.cuh and channelwise.cuh.

use super::part::Part;
use super::staging::{Needs, Staging};
use super::{GradientPlan, Path};
use crate::Gpu;
use crate::plan::conv::channelwise::Channelwise;
use crate::plan::conv::depthwise;
use crate::plan::conv::repack::is_aligned;
use crate::plan::matmul::cost;

pub(super) fn offer_plans(parts: &[Part], allowance: f64, gpu: &Gpu, offer: &mut impl FnMut(GradientPlan)) {
    let part @ Part { shape, input, .. } = &parts[0];
    let (columns, filters, wide) = (shape.channels, shape.filters, input.dtype.widened());
    let mut offer = |path, staging: &Staging, work| {
        let cycles = cost::with_memory(work, part.memory_cycles(gpu)) + staging.copying_cycles(gpu);
        offer(GradientPlan { path, copies: staging.copies, columns, cycles });
    };

    let most_splits = ((allowance / (part.sums(columns) * wide.size()) as f64) as usize).max(1);
    let plans = depthwise::gradient_plans(shape, input, most_splits, gpu);
    for &(plan, work) in &plans {
        let channels = (!plan.reads(shape, input)).then_some(columns);
        let needs =
            Needs { channels, reads_cotangent: &|_, matrix| plan.reads_cotangent(matrix), filters, columns };
        let staging = Staging::new(parts, &needs, allowance);
        if staging.pieces.iter().all(|piece| plan.takes_gradient(&piece.shape, &piece.input, gpu)) {
            offer(Path::Depthwise(plan, staging.most_splits), &staging, work);
        }
    }

    let takes =
        |_: &Channelwise| parts.iter().all(|part| Channelwise::new(&part.shape, input.dtype).is_some());
    if let Some(plan) = Channelwise::new(shape, input.dtype).filter(takes).filter(|_| plans.is_empty()) {
        let channels = (!is_aligned(&input.layout, plan.width)).then_some(columns);
        let needs = Needs {
            channels,
            reads_cotangent: &|_, matrix| is_aligned(&matrix.layout, plan.width),
            filters,
            columns,
        };
        let staging = Staging::new(parts, &needs, allowance);
        offer(Path::Channelwise(plan, staging.most_splits), &staging, plan.cycles(shape, gpu));
    }
}
