//! Weight gradients on multistage_conv.cuh, which takes every one on every card.

use std::fmt;

use wootz_kernel::{DType, Result, WeightGradient};

use super::part::Part;
use super::{GradientPlan, Path, enqueue_product};
use crate::Gpu;
use crate::launch::{Args, Queue, Variant};
use crate::plan::conv::loaders::{Lanes, Loader};
use crate::plan::conv::multistage::EACH_COPY;
use crate::plan::conv::phases::Phases;
use crate::plan::conv::repack::is_aligned;
use crate::plan::matmul::cost;
use crate::plan::matmul::epilogue::EpilogueType;
use crate::plan::matmul::multistage::{self, Multistage, Step, tile};
use crate::plan::matmul::schedule::Splits;

/// A tile whose windows are gathered in copies of `width` channels.
#[derive(Clone, Copy)]
pub struct Gathered {
    tile: Multistage,
    width: usize,
}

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
/// For `float64` and for older cards, where copies may need registers.
const GENERAL_TILES: &[Multistage] =
    &[tile(Step::Fma, [64, 64, 8], [2, 2], 2, 2), tile(Step::Fma, [32, 32, 8], [2, 1], 2, 4)];

pub(super) fn offer_plans(part: &Part, gpu: &Gpu, offer: &mut impl FnMut(GradientPlan)) {
    let (Part { shape, input, .. }, channels) = (part, part.shape.channels);
    let floats = if channels.is_multiple_of(4) { 4 } else { 1 };
    // Halves are padded, since a copy must be 4 bytes at least, and is best at 16.
    let halves = channels.next_power_of_two().clamp(2, 8);
    let can_pad = channels.next_multiple_of(halves) * shape.taps().max(shape.groups) <= i32::MAX as usize;
    let (tiles, width) = match input.dtype {
        _ if !gpu.has_mma() => (GENERAL_TILES, 1),
        DType::F16 | DType::BF16 if can_pad => (HALF_TILES, halves),
        DType::F32 if part.allow_tf32 => (TF32_TILES, floats),
        DType::F32 => (FLOAT_TILES, floats),
        _ => (GENERAL_TILES, 1),
    };
    let padded = channels.next_multiple_of(width);
    let copied_channels = (padded > channels || !is_aligned(&input.layout, width)).then_some(padded);
    let product = part.product(padded);
    let [m, n, _] = product.sizes();
    for (index, &tile) in tiles.iter().enumerate() {
        if index + 1 < tiles.len() && (tile.m >= 2 * m || tile.n >= 2 * n) {
            continue;
        }
        let (count, resident) =
            (m.div_ceil(tile.m) * n.div_ceil(tile.n) * shape.groups, tile.resident_on(&product, gpu));
        let repacking = if tile.reads(&product, &product.a) {
            0.0
        } else {
            cost::of_repacking(product.bytes_of(&product.a), gpu)
        };
        let plans = part.splits(&product, count, gpu.sms * resident, tile.k).map(|splits| {
            let blocks = count * splits.count;
            let copies = (blocks.div_ceil(gpu.sms) * tile.n) as f64 * (splits.depth / width) as f64;
            let work = tile.cycles(&product, blocks, splits.depth, resident, gpu) + EACH_COPY * copies;
            let helpers = repacking + cost::of_summing(&product, splits.count, gpu);
            let cycles = cost::with_memory(work, part.memory_cycles(gpu)) + helpers;
            GradientPlan { path: Path::Multistage(Gathered { tile, width }, splits), copied_channels, cycles }
        });
        plans.for_each(&mut *offer);
    }
}

impl Gathered {
    pub fn enqueue(
        self,
        gradient: &WeightGradient,
        part: &Part,
        splits: Splits,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (Gathered { tile, width }, Part { shape, input, .. }) = (self, part);
        let mut product = part.product(shape.channels);
        if !tile.reads(&product, &product.a) {
            product.a = product.repack(&product.a, gpu, queue)?;
        }
        // Each line costs a thread divisions in every stage, and each place along it costs registers.
        let lanes = Lanes { lanes: (tile.n / width / 4).clamp(8, 32), width };
        enqueue_product(gradient, (part, &product), splits, queue, |splits, epilogue, queue| {
            let (cotangent, dtype, mut args) = (&product.a, product.dtype, Args::default());
            args.pointer(queue.address(cotangent.buffer, dtype, cotangent.offset));
            let a = tile.write_loader(&product, cotangent, tile.m, gpu, &mut args);
            let b = Loader::im2col(input, shape, &Phases::first(shape), false, lanes, &mut args, queue);
            splits.write(&product, &mut args);
            let order = tile.order(&product, splits.count);
            order.write(&mut args)?;
            let (epilogue, shared_bytes) = (epilogue.write(8, &mut args, queue), tile.shared_bytes(&product));
            let variant = GatheredVariant { tile, dtype, a, b, epilogue, shared_bytes };
            queue.launch(&variant, tile.grid(&order, shared_bytes), &mut args)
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
    a: multistage::Loader,
    b: Loader,
    epilogue: EpilogueType<'a>,
    shared_bytes: usize,
}

impl Variant for GatheredVariant<'_> {
    const NAME: &'static str = "multistage_gradient";
    const HEADER: &'static str = "multistage_conv.cuh";

    fn source(&self) -> String {
        format!(
            "{}using A = {};\nusing B = {};\n{}using Kernel = Multistage<Step, A, B, Ending, {}>;",
            self.epilogue.render(),
            self.a.render(self.dtype, 1),
            self.b.render(),
            self.tile.render(self.dtype),
            self.shared_bytes
        )
    }
}
