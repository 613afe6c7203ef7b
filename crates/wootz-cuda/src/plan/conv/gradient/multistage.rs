//! Weight gradients on multistage_conv.cuh, which takes every one on every card.

use wootz_kernel::{DType, Result};

use super::part::Part;
use super::staging::{Needs, Staging};
use super::{GradientPlan, Path};
use crate::Gpu;
use crate::launch::{Args, Queue};
use crate::plan::conv::gathered::{GENERAL_TILES, Gathered};
use crate::plan::conv::loaders::{Lanes, Loader};
use crate::plan::conv::phases::Phases;
use crate::plan::conv::repack::is_aligned;
use crate::plan::matmul::cost;
use crate::plan::matmul::epilogue::Epilogue;
use crate::plan::matmul::multistage::{Multistage, Step, tile};
use crate::plan::matmul::product::Product;
use crate::plan::matmul::schedule::Splits;

// Each list ends with a tile that suits any problem.
const HALF_TILES: &[Multistage] = &[
    tile(Step::Mma, [128, 128, 32], [2, 2], 4, 2),
    tile(Step::Mma, [64, 256, 32], [1, 4], 4, 2),
    tile(Step::Mma, [64, 128, 32], [2, 2], 4, 3),
    tile(Step::Mma, [32, 64, 64], [2, 2], 4, 4),
];
const TF32_TILES: &[Multistage] =
    &[tile(Step::Mma, [128, 128, 16], [2, 2], 4, 2), tile(Step::Mma, [32, 64, 32], [2, 2], 3, 4)];
const FLOAT_TILES: &[Multistage] = &[
    tile(Step::Fma, [128, 128, 16], [4, 2], 3, 2),
    tile(Step::Fma, [64, 64, 16], [2, 2], 4, 4),
    tile(Step::Fma, [32, 32, 16], [2, 1], 4, 4),
];

/// The operands as `tiles` read them, with windows in copies of `width`.
fn stage(parts: &[Part], tiles: &[Multistage], width: usize, allowance: f64) -> Staging {
    let Part { shape, input, .. } = &parts[0];
    let columns = shape.channels.next_multiple_of(width);
    let vector = if tiles[0].step == Step::Mma { 16 / input.dtype.size() } else { 1 };
    let needs = Needs {
        channels: (columns > shape.channels || !is_aligned(&input.layout, width)).then_some(columns),
        reads_cotangent: &|piece, _| {
            let product = piece.product(columns);
            tiles[0].reads(&product, &product.a)
        },
        filters: shape.filters.next_multiple_of(vector),
        columns,
    };
    Staging::new(parts, &needs, allowance)
}

pub(super) fn offer_plans(parts: &[Part], allowance: f64, gpu: &Gpu, offer: &mut impl FnMut(GradientPlan)) {
    let (Part { shape, input, allow_tf32, .. }, channels) = (&parts[0], parts[0].shape.channels);
    let floats = if channels.is_multiple_of(4) { 4 } else { 1 };
    // Halves are padded, since a copy must be 4 bytes at least, and is best at 16.
    let halves = channels.next_power_of_two().clamp(2, 8);
    let can_pad = channels.next_multiple_of(halves) * shape.taps().max(shape.groups) <= i32::MAX as usize;
    let (mut tiles, mut width) = match input.dtype {
        _ if !gpu.has_mma() => (GENERAL_TILES, 1),
        DType::F16 | DType::BF16 if can_pad => (HALF_TILES, halves),
        DType::F32 if *allow_tf32 => (TF32_TILES, floats),
        DType::F32 => (FLOAT_TILES, floats),
        _ => (GENERAL_TILES, 1),
    };
    let mut staging = stage(parts, tiles, width, allowance);
    // An image that is hardly larger than its filter cannot be cut small enough. Single elements need no padding.
    if staging.least > allowance {
        let unpadded = stage(parts, GENERAL_TILES, 1, allowance);
        if unpadded.least < staging.least {
            (tiles, width, staging) = (GENERAL_TILES, 1, unpadded);
        }
    }
    let columns = channels.next_multiple_of(width);
    let (product, memory) = (staging.pieces[0].product(columns), staging.pieces[0].memory_cycles(gpu));
    let [m, n, _] = product.sizes();
    for (index, &tile) in tiles.iter().enumerate() {
        if index + 1 < tiles.len() && (tile.m >= 2 * m || tile.n >= 2 * n) {
            continue;
        }
        let (count, resident) =
            (m.div_ceil(tile.m) * n.div_ceil(tile.n) * shape.groups, tile.resident_on(&product, gpu));
        for splits in staging.splits(&product, count, gpu.sms * resident, tile.k) {
            let blocks = count * splits.count;
            let copies = (blocks.div_ceil(gpu.sms) * tile.n) as f64 * (splits.depth / width) as f64;
            let work = tile.cycles(&product, blocks, splits.depth, resident, gpu)
                + gpu.costs.multistage.each_window_copy * copies;
            let cycles = staging.cycles(&product, splits, cost::with_memory(work, memory), gpu);
            let path = Path::Multistage(Gathered { tile, width }, splits);
            offer(GradientPlan { path, copies: staging.copies, columns, cycles });
        }
    }
}

pub fn enqueue(
    gathered @ Gathered { tile, width }: Gathered,
    Part { shape, input, .. }: &Part,
    (product, splits): (&Product, Splits),
    epilogue: &Epilogue,
    gpu: &Gpu,
    queue: &mut dyn Queue,
) -> Result<()> {
    // Each line costs a thread divisions in every stage, and each place along it costs registers.
    let lanes = Lanes { lanes: (tile.n / width / 4).clamp(8, 32), width };
    let (cotangent, phases, mut args) = (&product.a, Phases::first(shape), Args::default());
    args.pointer(queue.address(cotangent.buffer, product.dtype, cotangent.offset));
    let a = tile.write_loader(product, cotangent, tile.m, gpu, &mut args);
    let b = Loader::im2col(input, shape, &phases, false, lanes, &mut args, queue);
    gathered.launch((a, b), (&phases, shape.channels), (product, splits), epilogue, &mut args, queue)
}
