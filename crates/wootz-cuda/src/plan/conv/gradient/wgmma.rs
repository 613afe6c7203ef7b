//! Weight gradients on wgmma_gradient.cuh.

use wootz_kernel::{DType, Result};

use super::part::Part;
use super::staging::{Needs, Staging};
use super::{GradientPlan, Path};
use crate::Gpu;
use crate::launch::{Args, Queue, Variant};
use crate::plan::conv::phases::Phases;
use crate::plan::conv::tma;
use crate::plan::matmul::epilogue::{Effort, Epilogue, EpilogueType};
use crate::plan::matmul::product::Product;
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

pub(super) fn offer_plans(parts: &[Part], allowance: f64, gpu: &Gpu, offer: &mut impl FnMut(GradientPlan)) {
    let Part { shape, input, .. } = &parts[0];
    // TMA fills a tap's last block of channels with zeros.
    let columns = shape.channels.next_multiple_of(DEPTH);
    let takes = |part: &Part| wgmma::takes(&part.product(columns), gpu);
    if shape.channels < DEPTH / 2 || !shape.channels.is_multiple_of(8) || !parts.iter().all(takes) {
        return;
    }
    let needs = Needs {
        channels: (!tma::takes_input(&input.layout)).then_some(shape.channels),
        reads_cotangent: &|piece, _| {
            let product = piece.product(columns);
            wgmma::reads(&product, &product.a)
        },
        filters: shape.filters.next_multiple_of(8),
        columns,
    };
    let staging = Staging::new(parts, &needs, allowance);
    let has_windows = |piece: &Part| tma::window_axes(&Phases::first(&piece.shape)).is_some();
    if staging.least > allowance || !staging.pieces.iter().all(has_windows) {
        return;
    }
    let (product, memory) = (staging.pieces[0].product(columns), staging.pieces[0].memory_cycles(gpu));
    for &tile in TILES.iter().filter(|tile| tile.m < shape.filters + 64 && tile.n <= product.b.rows) {
        for splits in staging.splits(&product, tile.order(&product, 1).size(), gpu.sms, DEPTH) {
            let order = tile.order(&product, splits.count);
            if tile.is_busy(order.size(), gpu) {
                let multiplying = |busy| {
                    splits.depth.div_ceil(DEPTH) as f64
                        * (tile.stage_cycles(&product, busy, gpu)
                            + tile.n as f64 * gpu.costs.conv.each_gradient_line)
                };
                let each = tile.cycles_around(multiplying, &order, Effort::plain(&product), memory, gpu);
                let (path, cycles) = (Path::Wgmma(tile, splits), staging.cycles(&product, splits, each, gpu));
                offer(GradientPlan { path, copies: staging.copies, columns, cycles });
            }
        }
    }
}

pub fn enqueue(
    tile: Wgmma,
    Part { shape, input, .. }: &Part,
    (product, splits): (&Product, Splits),
    epilogue: &Epilogue,
    gpu: &Gpu,
    queue: &mut dyn Queue,
) -> Result<()> {
    let (phases, mut args) = (Phases::first(shape), Args::default());
    wgmma::write_matrix(product, &product.a, tile.slices()[0], &mut args, queue)?;
    tma::write_windows(input, &phases, DEPTH, &mut args, queue)?;
    for axis in &phases.axes {
        args.divisor(axis.whole.taps).narrow(axis.dilation).align(8);
    }
    args.divisor(shape.channels.div_ceil(DEPTH))
        .narrow(shape.channels)
        .narrow(product.b.rows / DEPTH - 1)
        .align(64);
    splits.write(product, &mut args);
    let order = tile.order(product, splits.count);
    order.write(&mut args)?;
    let (epilogue, (stages, shared_bytes)) =
        (epilogue.write(8, &mut args, queue), tile.pipeline(tile.m + tile.n, gpu));
    tile.write_last_tiles(product, &mut args);
    let (dtype, k_major, dims) = (product.dtype, product.a.is_k_major(), phases.axes.len());
    let variant = GradientVariant { tile, dtype, k_major, dims, epilogue, stages, shared_bytes };
    queue.launch(&variant, tile.grid(&order, shared_bytes, gpu), &mut args)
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
