//! Plans for quantized_tiles.cuh.

use wootz_kernel::Result;

use super::super::epilogue::{Epilogue, EpilogueType};
use super::super::multistage::{Loader, Multistage, Step, tile};
use super::super::product::Product;
use super::super::schedule::Splits;
use super::super::sparse::{Cut, Items};
use super::weights::{Format, Weights};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};

/// Tall tiles share the work of unpacking among more rows.
const TENSOR_TILES: &[Multistage] = &[
    tile(Step::Mma, [256, 128, 64], [4, 2], 3, 1),
    tile(Step::Mma, [128, 128, 64], [2, 2], 3, 2),
    tile(Step::Mma, [128, 64, 64], [2, 2], 3, 2),
    tile(Step::Mma, [64, 128, 64], [1, 4], 3, 2),
    tile(Step::Mma, [64, 64, 128], [2, 2], 2, 3),
    tile(Step::Mma, [32, 64, 128], [1, 4], 2, 4),
    tile(Step::Mma, [16, 64, 128], [1, 4], 2, 4),
];
/// They are as deep as a run is long.
const GENERAL_TILES: &[Multistage] = &[
    tile(Step::Fma, [128, 128, 32], [4, 2], 2, 1),
    tile(Step::Fma, [64, 64, 32], [2, 2], 2, 3),
    tile(Step::Fma, [32, 32, 32], [2, 1], 2, 4),
];

/// The time of an instruction that unpacks, in the loop of a tile.
const EACH_INSTRUCTION: f64 = 2.5 / 128.0;

/// The tiles that are worth a thought for matrices of about `rows` rows. The smallest always is.
pub fn candidates(product: &Product, rows: usize, gpu: &Gpu) -> impl Iterator<Item = Multistage> {
    let tiles = if product.dtype.is_half() && gpu.has_mma() { TENSOR_TILES } else { GENERAL_TILES };
    let least = tiles[tiles.len() - 1];
    tiles.iter().copied().filter(move |tile| {
        let suits = |size, least, length: usize| size == least || size < 2 * length;
        let fits = tile.shared_bytes(product) <= gpu.shared_per_block;
        fits && suits(tile.m, least.m, rows)
            && suits(tile.n, least.n, product.b.rows)
            && 8 * tile.m > rows.min(255)
    })
}

/// The time of the busiest multiprocessor, were memory as a whole no limit.
pub fn cycles(
    tile: Multistage,
    (product, weights): (&Product, &Weights),
    blocks: usize,
    depth: usize,
    gpu: &Gpu,
) -> f64 {
    let unpacked = blocks.div_ceil(gpu.sms) as f64 * (tile.n * depth) as f64;
    tile.cycles(product, blocks, depth, tile.resident_on(product, gpu), gpu)
        + unpacked * weights.instructions(tile.step == Step::Mma) * EACH_INSTRUCTION
}

/// Which tiles a launch computes.
pub enum Schedule {
    Dense(Splits),
    Listed(Cut, Items),
}

pub fn enqueue(
    tile: Multistage,
    (product, weights): (&Product, &Weights),
    schedule: &Schedule,
    epilogue: &Epilogue,
    gpu: &Gpu,
    queue: &mut dyn Queue,
) -> Result<()> {
    let (a, mut args) = (&product.a, Args::default());
    args.pointer(queue.address(a.buffer, product.dtype, a.offset));
    let loader = tile.write_loader(product, a, tile.m, gpu, &mut args);
    weights.write(product, &mut args, queue);
    let (cut, blocks) = match schedule {
        Schedule::Dense(splits) => {
            let order = tile.order(product, splits.count);
            splits.write(product, &mut args);
            order.write(&mut args)?;
            (None, order.size())
        }
        Schedule::Listed(cut, items) => {
            items.write(&mut args);
            args.wide(0); // the `NoMask`
            (Some(*cut), items.expected)
        }
    };
    let shared_bytes = tile.shared_bytes(product);
    let variant = TilesVariant {
        tile,
        loader,
        format: weights.format(),
        is_along_k: product.b.is_k_major(),
        batch_rank: product.batch.len(),
        cut,
        epilogue: epilogue.write(8, &mut args, queue),
        shared_bytes,
    };
    queue.launch(&variant, Grid { shared_bytes, ..Grid::new(blocks, tile.threads()) }, &mut args)
}

#[derive(Hash)]
struct TilesVariant<'a> {
    tile: Multistage,
    loader: Loader,
    format: Format,
    is_along_k: bool,
    batch_rank: usize,
    cut: Option<Cut>,
    epilogue: EpilogueType<'a>,
    shared_bytes: usize,
}

impl Variant for TilesVariant<'_> {
    const NAME: &'static str = "quantized_tiles";
    const HEADER: &'static str = "quantized_tiles.cuh";

    fn source(&self) -> String {
        let Self { tile, loader, format, is_along_k, batch_rank, cut, epilogue, shared_bytes } = self;
        let kernel = match cut {
            None => format!("Multistage<Step, A, B, Ending, {shared_bytes}>"),
            Some(cut) => format!("MultistageItems<Step, A, B, {cut}, NoMask, Ending, {shared_bytes}>"),
        };
        format!(
            "{}using A = {};\nusing B = QuantizedLoader<{format}, {is_along_k}, {batch_rank}>;\n{}using Kernel = {kernel};",
            epilogue.render(),
            loader.render(format.dtype, *batch_rank),
            tile.render(format.dtype),
        )
    }
}
