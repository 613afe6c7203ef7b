//! The two main loops as they follow a list of tiles: wgmma_items.cuh and multistage_items.cuh.

use std::fmt;

use wootz_kernel::{DType, Result};

use super::super::cost;
use super::super::epilogue::{Epilogue, EpilogueType};
use super::super::multistage::{self, Loader, Multistage};
use super::super::product::{Matrix, Product};
use super::super::schedule::{Splits, TileOrder};
use super::super::wgmma::{self, ALONE, Wgmma};
use super::blocks::{Mask, MaskType};
use super::items::{Cut, ITEM_BYTES, Items};
use crate::Gpu;
use crate::launch::{Args, Copies, Grid, Queue, TensorMap, Variant};
use crate::plan::multiply::render_multiply;

#[derive(Clone, Copy, Hash)]
pub enum Loop {
    Wgmma(Wgmma),
    Multistage(Multistage),
}

#[derive(Clone, Copy, Hash)]
pub struct Tiled {
    pub main: Loop,
    pub cut: Cut,
    /// Whether wgmma has to keep dead parts out of the sums one by one, as no output mask drops them.
    pub by_strips: bool,
}

const WHOLE_TILES: &[Wgmma] = &[
    wgmma::tile(128, 256, ALONE),
    wgmma::tile(128, 128, ALONE),
    wgmma::tile(64, 128, ALONE),
    wgmma::tile(64, 64, ALONE),
];

/// An operand, and the product whose batch axes count its matrices.
pub type Operand<'a> = (&'a Product, &'a Matrix);

/// What a launch has to do, as far as the host can guess.
#[derive(Clone, Copy)]
pub struct Demand {
    /// The tiles that have steps, and the depth of those steps in each.
    pub tiles: f64,
    pub depth: f64,
    /// The share of a tile's bands, and of its strips, that a step needs.
    pub bands: f64,
    pub strips: f64,
    /// The time to move the bytes that cannot be avoided.
    pub memory: f64,
    pub is_ordered: bool,
}

/// The rows of tiles that a list takes together. Fewer or more miss L2 on one side or the other, on an H200.
const BAND: usize = 8;

impl Tiled {
    /// A tile whose parts are all live, as far as its rows go.
    pub fn whole(main: Loop) -> Tiled {
        let cut = match main {
            Loop::Wgmma(tile) => {
                Cut { band: tile.m / tile.consumers(), ..Cut::whole(tile.m, tile.n, wgmma::DEPTH) }
            }
            Loop::Multistage(tile) => Cut::whole(tile.m, tile.n, tile.k),
        };
        Tiled { main, cut, by_strips: false }
    }

    /// The whole tiles that are worth a thought for matrices of these many rows and columns.
    pub fn candidates(
        product: &Product,
        sizes: [usize; 2],
        has_wgmma: bool,
        gpu: &Gpu,
    ) -> impl Iterator<Item = Tiled> {
        let fast = WHOLE_TILES.iter().filter(move |_| has_wgmma).map(|&tile| Loop::Wgmma(tile));
        let others =
            multistage::tiles_for(product, gpu).iter().filter(move |tile| !has_wgmma || tile.m <= 32);
        let all = fast.chain(others.map(|&tile| Loop::Multistage(tile)));
        all.map(Tiled::whole).filter(move |tiled| !tiled.is_mostly_empty(sizes))
    }

    pub fn is_mostly_empty(self, [rows, columns]: [usize; 2]) -> bool {
        let least = if matches!(self.main, Loop::Wgmma(_)) { 33 } else { 17 };
        self.cut.m >= 2 * rows.max(least) || self.cut.n >= 2 * columns.max(least)
    }

    /// A large tile is pointless if its `blocks` leave most of the card idle.
    fn is_busy(self, blocks: usize, gpu: &Gpu) -> bool {
        self.cut.m * self.cut.n <= 64 * 64 || 3 * blocks >= gpu.sms
    }

    /// Whether it computes the transposed product.
    pub fn swaps(self) -> bool {
        matches!(self.main, Loop::Wgmma(tile) if tile.swap)
    }

    /// Whether its loaders can read an operand where it is.
    pub fn reads(self, (product, matrix): Operand) -> bool {
        match self.main {
            Loop::Wgmma(_) => wgmma::reads(product, matrix),
            Loop::Multistage(tile) => tile.reads(product, matrix),
        }
    }

    /// How many tiles the card works on at once.
    pub fn slots(self, product: &Product, gpu: &Gpu) -> usize {
        match self.main {
            Loop::Wgmma(_) => gpu.sms,
            Loop::Multistage(tile) => gpu.sms * tile.resident_on(product, gpu),
        }
    }

    /// Whether tiles of unequal cost are worth ordering: they come in more than one wave.
    pub fn orders(self, product: &Product, splits: usize, gpu: &Gpu) -> bool {
        self.order(product, splits).size() > self.slots(product, gpu)
    }

    /// The ways to split the K of `product` over `tiles` tiles.
    pub fn splits(self, product: &Product, tiles: usize, gpu: &Gpu) -> impl Iterator<Item = Splits> {
        let all = Splits::candidates(product, tiles, self.slots(product, gpu), 64);
        all.filter(move |splits| self.is_busy(tiles * splits.count, gpu))
    }

    pub fn order(self, product: &Product, splits: usize) -> TileOrder {
        let [first, second] = product.operands(self.swaps());
        let (rows, columns) = (first.rows.div_ceil(self.cut.m), second.rows.div_ceil(self.cut.n));
        TileOrder { rows, columns, batches: product.batch.size(), splits, band: BAND }
    }

    pub fn cycles(self, product: &Product, demand: Demand, gpu: &Gpu) -> f64 {
        let Demand { tiles, depth, bands, strips, memory, is_ordered } = demand;
        let costs = &gpu.costs.items;
        let work = match self.main {
            Loop::Wgmma(_) => {
                let [m, n, k] = [self.cut.m, self.cut.n, self.cut.depth].map(|x| x as f64);
                let multiplied = if self.by_strips { (strips * costs.single_strips).min(1.0) } else { 1.0 };
                let arithmetic = m * bands * n * multiplied * k / 2048.0 * costs.arithmetic;
                let feeding = (m * bands + n * strips) * k / 64.0 * costs.each_line;
                let singles = if self.by_strips && bands * strips < 1.0 {
                    strips * n / self.cut.strip as f64
                } else {
                    0.0
                };
                let stage = cost::overlapped(
                    cost::overlapped(arithmetic, costs.each_stage + singles * costs.each_strip),
                    feeding,
                );
                let (storing, load) = (m * n / 128.0 * costs.store, tiles / gpu.sms as f64);
                let multiplying = (depth / k).max(1.0) * stage + costs.each_tile;
                let each =
                    if m > 64.0 { cost::overlapped(multiplying, storing) } else { multiplying + storing };
                costs.first_stage + storing + each * if load > 1.0 { (load + load.ceil()) / 2.0 } else { 1.0 }
            }
            Loop::Multistage(tile) => {
                // A dead part saves traffic but no time, as its warps wait for the others.
                let depth = depth as usize;
                tile.cycles(product, tiles.ceil() as usize, depth.max(1), tile.resident_on(product, gpu), gpu)
            }
        };
        costs.listing
            + costs.ordering * f64::from(is_ordered)
            + cost::with_memory(work, memory)
            + costs.contention * work.min(memory)
    }
}

/// A launch of a main loop. Its operands and its output mask are in the tile's own order.
pub struct Following<'a> {
    pub tiled: Tiled,
    pub operands: [Operand<'a>; 2],
    pub items: &'a Items,
    pub mask: Option<&'a Mask>,
    /// Whether an item's depths may end anywhere. For wgmma, the operands are then single matrices whose lines are rows.
    pub is_segmented: bool,
    /// About how deep an item is, at most.
    pub depth: usize,
}

impl Following<'_> {
    pub fn enqueue(&self, epilogue: &Epilogue, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        match self.tiled.main {
            Loop::Wgmma(tile) => self.enqueue_wgmma(tile, epilogue, gpu, queue),
            Loop::Multistage(tile) => self.enqueue_multistage(tile, epilogue, gpu, queue),
        }
    }

    /// Writes what follows the loaders.
    fn write_rest<'e>(&self, epilogue: &Epilogue<'e>, args: &mut Args, queue: &dyn Queue) -> Common<'e> {
        let product = self.operands[0].0;
        self.items.write(args);
        let (mask, epilogue) = (Mask::write(self.mask, product, args, queue), epilogue.write(8, args, queue));
        Common { cut: self.tiled.cut, dtype: product.dtype, batch_rank: product.batch.len(), mask, epilogue }
    }

    fn enqueue_wgmma(
        &self,
        tile: Wgmma,
        epilogue: &Epilogue,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        const BOARD_BYTES: usize = 32 * (8 + ITEM_BYTES + 4);
        let (Tiled { cut, by_strips, .. }, mut args) = (self.tiled, Args::default());
        let mut loaders = [TmaLoader::Segmented; 2];
        for ((loader, (product, matrix)), rows) in
            loaders.iter_mut().zip(self.operands).zip([cut.band, cut.strip])
        {
            if self.is_segmented {
                write_segmented(product, matrix, &mut args, queue)?;
            } else if matrix.is_k_major() {
                *loader = TmaLoader::KMajor;
                wgmma::write_boxes(product, matrix, [cut.depth, rows], &mut args, queue)?;
            } else {
                *loader = TmaLoader::MnMajor { line: rows.min(64) };
                wgmma::write_boxes(product, matrix, [rows.min(64), cut.depth], &mut args, queue)?;
            }
        }
        let common = self.write_rest(epilogue, &mut args, queue);
        // Shallow items are done sooner than the next one is claimed.
        let claimed = (512 / self.depth).min(self.items.expected / (8 * gpu.sms)).clamp(1, 4);
        args.narrow(1 << claimed.ilog2());
        let beside_board = Gpu { shared_per_block: gpu.shared_per_block - BOARD_BYTES, ..*gpu };
        let (stages, bytes) = tile.pipeline((cut.m + cut.n) * cut.depth / wgmma::DEPTH, &beside_board);
        let shared_bytes = bytes + BOARD_BYTES;
        // Blocks beyond the live items still write zeros.
        let grid = Grid::new(self.items.expected.min(gpu.sms), 128 * (tile.consumers() + 1));
        let variant = WgmmaVariant { tile, loaders, by_strips, stages, shared_bytes, common };
        queue.launch(&variant, Grid { shared_bytes, ..grid }, &mut args)
    }

    fn enqueue_multistage(
        &self,
        tile: Multistage,
        epilogue: &Epilogue,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let ([(product, a), (_, b)], mut args) = (self.operands, Args::default());
        let loaders = [(a, tile.m), (b, tile.n)].map(|(matrix, rows)| {
            args.pointer(queue.address(matrix.buffer, product.dtype, matrix.offset));
            tile.write_loader(product, matrix, rows, gpu, &mut args)
        });
        let common = self.write_rest(epilogue, &mut args, queue);
        let shared_bytes = tile.shared_bytes(&Product { a: a.clone(), b: b.clone(), ..product.clone() });
        let grid = Grid { shared_bytes, ..Grid::new(self.items.expected, tile.threads()) };
        queue.launch(&MultistageVariant { tile, loaders, shared_bytes, common }, grid, &mut args)
    }
}

/// Writes a `SegmentedMatrix`.
fn write_segmented(product: &Product, matrix: &Matrix, args: &mut Args, queue: &dyn Queue) -> Result<()> {
    let map = TensorMap {
        address: queue.address(matrix.buffer, product.dtype, matrix.offset),
        lengths: &[matrix.rows, wgmma::DEPTH, matrix.depth],
        strides: &[matrix.k_stride as usize; 2],
        copies: Copies::Boxes(&[64, wgmma::DEPTH]),
    };
    product.write_batches(matrix, 1, args.tensor_map(queue.encode(&map)?));
    args.align(64);
    Ok(())
}

impl fmt::Display for Tiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.main {
            Loop::Wgmma(tile) => tile.fmt(f)?,
            Loop::Multistage(tile) => tile.fmt(f)?,
        }
        f.write_str(if self.cut.is_packed { ", live blocks packed" } else { "" })
    }
}

#[derive(Hash)]
struct Common<'a> {
    cut: Cut,
    dtype: DType,
    batch_rank: usize,
    mask: MaskType,
    epilogue: EpilogueType<'a>,
}

#[derive(Clone, Copy, Hash)]
enum TmaLoader {
    KMajor,
    MnMajor { line: usize },
    Segmented,
}

#[derive(Hash)]
struct WgmmaVariant<'a> {
    tile: Wgmma,
    loaders: [TmaLoader; 2],
    by_strips: bool,
    stages: usize,
    shared_bytes: usize,
    common: Common<'a>,
}

impl Variant for WgmmaVariant<'_> {
    const NAME: &'static str = "wgmma_items";
    const HEADER: &'static str = "wgmma_items.cuh";

    fn source(&self) -> String {
        let Common { cut, dtype, batch_rank, mask, ref epilogue } = self.common;
        let [a, b] = self.loaders.map(|loader| match loader {
            TmaLoader::KMajor => format!("KMajorMatrix<{batch_rank}>"),
            TmaLoader::MnMajor { line } => format!("MnMajorMatrix<{batch_rank}, {line}>"),
            TmaLoader::Segmented => "SegmentedMatrix".into(),
        });
        let one_strip = match self.by_strips {
            true => render_multiply("OneStrip", dtype, &[cut.strip], &[]),
            false => "using OneStrip = void;\n".into(),
        };
        format!(
            "{}{}{one_strip}using Kernel = WgmmaItems<Shape, {a}, {b}, {cut}, OneStrip, {mask}, Ending, {}>;",
            epilogue.render(),
            self.tile.render_deep(dtype, cut.depth, self.stages),
            self.shared_bytes,
        )
    }
}

#[derive(Hash)]
struct MultistageVariant<'a> {
    tile: Multistage,
    loaders: [Loader; 2],
    shared_bytes: usize,
    common: Common<'a>,
}

impl Variant for MultistageVariant<'_> {
    const NAME: &'static str = "multistage_items";
    const HEADER: &'static str = "multistage_items.cuh";

    fn source(&self) -> String {
        let Common { cut, dtype, batch_rank, mask, ref epilogue } = self.common;
        let [a, b] = self.loaders.map(|loader| loader.render(dtype, batch_rank));
        format!(
            "{}using A = {a};\nusing B = {b};\n{}using Kernel = MultistageItems<Step, A, B, {cut}, {mask}, Ending, {}>;",
            epilogue.render(),
            self.tile.render(dtype),
            self.shared_bytes
        )
    }
}
