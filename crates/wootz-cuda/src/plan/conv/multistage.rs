//! Plans for multistage_conv.cuh, which takes every convolution on every card.

use std::fmt;

use wootz_kernel::{DType, Result};

use super::loaders::{Lanes, Loader};
use super::phases::{Phases, PhasesType};
use super::problem::{Problem, Repacks};
use super::repack::is_aligned;
use super::{ConvPlan, Path};
use crate::Gpu;
use crate::launch::{Args, Queue, Variant};
use crate::plan::matmul::cost;
use crate::plan::matmul::epilogue::{Epilogue, EpilogueType};
use crate::plan::matmul::multistage::{Multistage, Step, tile};
use crate::plan::matmul::schedule::Splits;

/// A tile whose operands are gathered in copies of `width` channels.
#[derive(Clone, Copy)]
pub struct Gathered {
    tile: Multistage,
    width: usize,
}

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
/// For `float64` and for older cards, where copies may need registers.
const GENERAL_TILES: &[Multistage] =
    &[tile(Step::Fma, [64, 64, 8], [2, 2], 2, 2), tile(Step::Fma, [32, 32, 8], [2, 1], 2, 4)];

/// The cycles that it takes a multiprocessor to find one copy's source. With this estimate the picks of
/// `examples/cuda_sweep.rs` are within 4% of the fastest plans on an H200.
pub const EACH_COPY: f64 = 0.06;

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
            let fits = tile.m < 2 * m && (n.div_ceil(4)..2 * n.max(17)).contains(&tile.n)
                || tile.n >= 128 && n > 128;
            for splits in problem.splits(&phases, &product, count, gpu.sms * resident, tile.k) {
                let blocks = count * splits.count;
                let is_useful = fits && 2 * blocks >= gpu.sms && (!only_narrow || tile.n <= 64);
                if is_last || is_useful {
                    let copies =
                        blocks.div_ceil(gpu.sms) as f64 * ((tile.m + tile.n) * splits.depth / width) as f64;
                    let work =
                        tile.cycles(&product, blocks, splits.depth, resident, gpu) + EACH_COPY * copies;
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

impl Gathered {
    pub fn enqueue(
        self,
        problem: &Problem,
        splits: Splits,
        epilogue: &Epilogue,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (Gathered { tile, width }, Problem { shape, input, weight, dtype, .. }) = (self, problem);
        let lanes = Lanes { lanes: (tile.k / width).min(8), width };
        Phases::launches(shape).try_for_each(|phases| {
            let product = problem.product(&phases, shape.channels);
            epilogue.enqueue_product(&product, splits.count, queue, |epilogue, queue| {
                let mut args = Args::default();
                let a = Loader::im2col(input, shape, &phases, true, lanes, &mut args, queue);
                let b = Loader::filters(weight, shape, &phases, lanes, &mut args, queue);
                if phases.signature().is_spread {
                    phases.write(&mut args);
                    args.narrow(shape.channels);
                } else {
                    splits.write(&product, &mut args);
                }
                let order = tile.order(&product, splits.count);
                order.write(&mut args)?;
                let (epilogue, shared_bytes) =
                    (epilogue.write(8, &mut args, queue), tile.shared_bytes(&product));
                phases.write_places(&mut args);
                let variant = GatheredVariant {
                    tile,
                    dtype: *dtype,
                    loaders: [a, b],
                    phases: phases.signature(),
                    epilogue,
                    shared_bytes,
                };
                queue.launch(&variant, tile.grid(&order, shared_bytes), &mut args)
            })
        })
    }
}

impl fmt::Display for Gathered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, windows in copies of {}", self.tile, self.width)
    }
}

#[derive(Hash)]
struct GatheredVariant<'a> {
    tile: Multistage,
    dtype: DType,
    loaders: [Loader; 2],
    phases: PhasesType,
    epilogue: EpilogueType<'a>,
    shared_bytes: usize,
}

impl Variant for GatheredVariant<'_> {
    const NAME: &'static str = "multistage_conv";
    const HEADER: &'static str = "multistage_conv.cuh";

    fn source(&self) -> String {
        let (Self { phases, shared_bytes, .. }, [a, b]) = (self, self.loaders.map(|loader| loader.render()));
        let walk = if phases.is_spread { format!("PhaseWalk<{phases}>") } else { "DenseWalk".into() };
        format!(
            "{}using A = {a};\nusing B = {b};\n{}using Kernel = Multistage<Step, A, B, {}, {shared_bytes}, {walk}>;",
            self.epilogue.render(),
            self.tile.render(self.dtype),
            phases.ending()
        )
    }
}
