//! Plans for multistage_conv.cuh, which takes every convolution on every card.

use wootz_kernel::{DType, Result};

use super::gathered::{GENERAL_TILES, Gathered};
use super::loaders::{Lanes, Loader};
use super::phases::Phases;
use super::problem::{Problem, Repacks};
use super::repack::is_aligned;
use super::{ConvPlan, Path};
use crate::Gpu;
use crate::launch::{Args, Queue};
use crate::plan::matmul::cost;
use crate::plan::matmul::epilogue::Epilogue;
use crate::plan::matmul::multistage::{Multistage, Step, tile};
use crate::plan::matmul::schedule::Splits;

// Each list ends with a tile that suits any problem. A depth of 128 bytes is a whole cache line.
const HALF_TILES: &[Multistage] = &[
    tile(Step::Mma, [128, 128, 64], [2, 2], 3, 2),
    tile(Step::Mma, [256, 64, 32], [4, 1], 4, 2),
    tile(Step::Mma, [256, 32, 32], [4, 1], 3, 2),
    tile(Step::Mma, [128, 16, 64], [4, 1], 3, 4),
    tile(Step::Mma, [64, 64, 64], [2, 2], 4, 3),
];
const TF32_TILES: &[Multistage] = &[
    tile(Step::Mma, [128, 128, 16], [2, 2], 4, 2),
    tile(Step::Mma, [128, 16, 32], [4, 1], 3, 3),
    tile(Step::Mma, [64, 64, 32], [2, 2], 3, 3),
];
/// For copies of less than 16 bytes, of which a thread has many.
const NARROW_COPY_TILES: &[Multistage] = &[tile(Step::Mma, [64, 32, 32], [4, 1], 2, 4)];
const FLOAT_TILES: &[Multistage] = &[
    tile(Step::Fma, [256, 128, 8], [4, 2], 4, 1),
    tile(Step::Fma, [128, 64, 8], [4, 1], 4, 3),
    tile(Step::Fma, [128, 32, 8], [4, 1], 4, 4),
    tile(Step::Fma, [32, 32, 16], [2, 1], 4, 4),
];

/// With `only_narrow`, the tiles for many filters are left to a faster path.
pub(super) fn offer_plans(problem: &Problem, only_narrow: bool, gpu: &Gpu, offer: &mut impl FnMut(ConvPlan)) {
    let mut offer_tiles = |tiles: &[Multistage], width: usize, repacks: Option<Repacks>| {
        let [input, weight] = [&problem.input, &problem.weight].map(|view| !is_aligned(&view.layout, width));
        let repacks = repacks.unwrap_or(Repacks { input, weight, padding: 0 });
        let phases = Phases::first(&problem.shape);
        let product = problem.product(&phases, problem.shape.channels + repacks.padding);
        let [m, n, _] = product.sizes();
        for (index, &tile) in tiles.iter().enumerate() {
            let count = m.div_ceil(tile.m) * n.div_ceil(tile.n) * product.batch.size();
            let (is_last, resident) = (index + 1 == tiles.len(), tile.resident_on(&product, gpu));
            let fits = tile.m < 2 * m && tile.n < 2 * n.max(17);
            for splits in problem.splits(&phases, &product, repacks, count, gpu.sms * resident, tile.k) {
                let blocks = count * splits.count;
                let is_useful = fits && 2 * blocks >= gpu.sms && (!only_narrow || tile.n <= 64);
                if is_last || is_useful {
                    let copies =
                        blocks.div_ceil(gpu.sms) as f64 * ((tile.m + tile.n) * splits.depth / width) as f64;
                    let work = tile.cycles(&product, blocks, splits.depth, resident, gpu)
                        + gpu.costs.multistage.each_window_copy * copies;
                    let cycles = cost::with_memory(work, problem.memory_cycles(gpu))
                        + cost::of_summing(&product, splits.count, gpu);
                    offer(ConvPlan {
                        path: Path::Multistage(Gathered { tile, width }, splits),
                        repacks,
                        cycles,
                    });
                }
            }
        }
    };
    let tiles = match problem.dtype {
        _ if !gpu.has_mma() => return offer_tiles(GENERAL_TILES, 1, None),
        DType::F16 | DType::BF16 => HALF_TILES,
        DType::F32 if problem.allow_tf32 => TF32_TILES,
        DType::F32 => return offer_tiles(FLOAT_TILES, 1, None),
        _ => return offer_tiles(GENERAL_TILES, 1, None),
    };
    let vector = 16 / problem.dtype.size();
    let width = vector.min(1 << problem.shape.channels.trailing_zeros());
    if width == vector {
        return offer_tiles(tiles, vector, None);
    }
    offer_tiles(NARROW_COPY_TILES, width, None);
    if let Some(padded) = problem.padded() {
        offer_tiles(tiles, vector, Some(padded));
    }
}

pub fn enqueue(
    gathered @ Gathered { tile, width }: Gathered,
    problem: &Problem,
    splits: Splits,
    epilogue: &Epilogue,
    queue: &mut dyn Queue,
) -> Result<()> {
    let Problem { shape, input, weight, .. } = problem;
    let lanes = Lanes { lanes: (tile.k / width).min(8), width };
    Phases::launches(shape).try_for_each(|phases| {
        let product = problem.product(&phases, shape.channels);
        epilogue.enqueue_product(&product, splits.count, queue, |epilogue, queue| {
            let mut args = Args::default();
            let a = Loader::im2col(input, shape, &phases, true, lanes, &mut args, queue);
            let b = Loader::filters(weight, shape, &phases, lanes, &mut args, queue);
            gathered.launch((a, b), (&phases, shape.channels), (&product, splits), epilogue, &mut args, queue)
        })
    })
}
