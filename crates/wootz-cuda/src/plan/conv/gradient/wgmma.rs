//! Weight gradients on wgmma_gradient.cuh.

use wootz_kernel::{DType, Result, WeightGradient};

use super::part::Part;
use super::{GradientPlan, Path, enqueue_product};
use crate::Gpu;
use crate::launch::{Args, Queue, Variant};
use crate::plan::conv::phases::Phases;
use crate::plan::conv::tma;
use crate::plan::matmul::cost;
use crate::plan::matmul::epilogue::{Effort, EpilogueType};
use crate::plan::matmul::schedule::Splits;
use crate::plan::matmul::wgmma::{self, ALONE, DEPTH, Wgmma, tile};

const TILES: &[Wgmma] = &[
    tile(128, 256, ALONE),
    tile(128, 192, ALONE),
    tile(128, 128, ALONE),
    tile(64, 192, ALONE),
    tile(64, 128, ALONE),
    tile(64, 64, ALONE),
];

/// The columns of a tap: TMA fills its last block of channels with zeros.
fn tap_columns(part: &Part) -> usize {
    part.shape.channels.next_multiple_of(DEPTH)
}

pub(super) fn offer_plans(parts: &[Part], gpu: &Gpu, offer: &mut impl FnMut(GradientPlan)) {
    let part @ Part { shape, input, .. } = &parts[0];
    let has_windows = |part: &Part| {
        wgmma::takes(&part.product(tap_columns(part)), gpu)
            && tma::window_axes(&Phases::first(&part.shape)).is_some()
    };
    if shape.channels < DEPTH / 2 || !shape.channels.is_multiple_of(8) || !parts.iter().all(has_windows) {
        return;
    }
    let product = part.product(tap_columns(part));
    let copied_channels = (!tma::takes_input(&input.layout)).then_some(shape.channels);
    let repacking = if wgmma::reads(&product, &product.a) {
        0.0
    } else {
        cost::of_repacking(product.bytes_of(&product.a), gpu)
    };
    for &tile in TILES.iter().filter(|tile| tile.m < shape.filters + 64 && tile.n <= product.b.rows) {
        for splits in part.splits(&product, tile.order(&product, 1).size(), gpu.sms, DEPTH) {
            let order = tile.order(&product, splits.count);
            if tile.is_busy(order.size(), gpu) {
                let multiplying =
                    |busy| splits.depth.div_ceil(DEPTH) as f64 * tile.stage_cycles(&product, busy);
                let cycles = tile.cycles_around(
                    multiplying,
                    &order,
                    Effort::plain(&product),
                    part.memory_cycles(gpu),
                    gpu,
                ) + repacking
                    + cost::of_summing(&product, splits.count, gpu);
                offer(GradientPlan { path: Path::Wgmma(tile, splits), copied_channels, cycles });
            }
        }
    }
}

pub fn enqueue(
    tile: Wgmma,
    gradient: &WeightGradient,
    part: &Part,
    splits: Splits,
    gpu: &Gpu,
    queue: &mut dyn Queue,
) -> Result<()> {
    let (Part { shape, input, .. }, mut product) = (part, part.product(tap_columns(part)));
    if !wgmma::reads(&product, &product.a) {
        product.a = product.repack(&product.a, gpu, queue)?;
    }
    enqueue_product(gradient, (part, &product), splits, queue, |splits, epilogue, queue| {
        let (phases, mut args) = (Phases::first(shape), Args::default());
        wgmma::write_matrix(&product, &product.a, tile.slices()[0], &mut args, queue)?;
        tma::write_windows(input, &phases, DEPTH, &mut args, queue)?;
        for axis in &phases.axes {
            args.divisor(axis.whole.taps).narrow(axis.dilation).align(8);
        }
        args.divisor(tap_columns(part) / DEPTH)
            .narrow(shape.channels)
            .narrow(product.b.rows / DEPTH - 1)
            .align(64);
        splits.write(&product, &mut args);
        let order = tile.order(&product, splits.count);
        order.write(&mut args)?;
        let (epilogue, (stages, shared_bytes)) =
            (epilogue.write(8, &mut args, queue), tile.pipeline(tile.m + tile.n, gpu));
        tile.write_last_tiles(&product, &mut args);
        let (dtype, k_major, dims) = (product.dtype, product.a.is_k_major(), phases.axes.len());
        let variant = GradientVariant { tile, dtype, k_major, dims, epilogue, stages, shared_bytes };
        queue.launch(&variant, tile.grid(&order, shared_bytes, gpu), &mut args)
    })
}

#[derive(Hash)]
struct GradientVariant<'a> {
    tile: Wgmma,
    dtype: DType,
    /// Whether the cotangent runs along the pixels.
    k_major: bool,
    dims: usize,
    epilogue: EpilogueType<'a>,
    stages: usize,
    shared_bytes: usize,
}

impl Variant for GradientVariant<'_> {
    const NAME: &'static str = "wgmma_gradient";
    const HEADER: &'static str = "wgmma_gradient.cuh";

    fn source(&self) -> String {
        let Self { dims, shared_bytes, .. } = self;
        let cotangent = if self.k_major { "KMajorMatrix" } else { "MnMajorMatrix" };
        format!(
            "{}{}using Kernel = Wgmma<Shape, {cotangent}<1>, WindowColumns<{dims}>, DenseWalk, Ending, {shared_bytes}>;",
            self.epilogue.render(),
            self.tile.render(self.dtype, self.stages)
        )
    }
}
