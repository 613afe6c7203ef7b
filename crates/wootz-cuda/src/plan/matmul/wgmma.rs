//! Plans for wgmma.cuh.

use std::fmt;

use num_integer::gcd;
use wootz_kernel::{DType, Result};

use super::epilogue::{Effort, Epilogue, EpilogueType};
use super::product::{Lines, Matrix, Product};
use super::schedule::{Splits, TileOrder};
use super::{MatmulPlan, Path, cost};
use crate::Gpu;
use crate::launch::{Args, Copies, Grid, Queue, TensorMap, Variant};
use crate::plan::multiply::render_multiply;
use crate::plan::render::HEAVY;

/// The depth of a stage: one line of the 128-byte swizzle.
pub const DEPTH: usize = 64;

#[derive(Clone, Copy, Hash)]
pub struct Wgmma {
    pub m: usize,
    pub n: usize,
    pub pingpong: bool,
    pub cluster: [usize; 2],
    /// Whether it computes the transposed product. That puts few rows on the N side, which can be narrow.
    pub swap: bool,
}

pub const fn tile(m: usize, n: usize, cluster: [usize; 2]) -> Wgmma {
    Wgmma { m, n, pingpong: false, cluster, swap: false }
}

pub const fn pingpong(m: usize, n: usize, cluster: [usize; 2]) -> Wgmma {
    Wgmma { pingpong: true, ..tile(m, n, cluster) }
}

pub const fn swapped(m: usize, n: usize) -> Wgmma {
    Wgmma { swap: true, ..tile(m, n, ALONE) }
}

pub const ALONE: [usize; 2] = [1, 1];

/// Many widths, so that some number of tiles comes close to filling whole waves.
const TILES: &[Wgmma] = &[
    tile(128, 256, [2, 1]),
    tile(128, 256, ALONE),
    tile(128, 224, ALONE),
    tile(256, 192, [1, 2]),
    tile(256, 176, [1, 2]),
    tile(256, 144, [1, 2]),
    tile(128, 192, [2, 1]),
    tile(128, 192, ALONE),
    tile(128, 160, ALONE),
    tile(128, 128, ALONE),
    tile(128, 96, ALONE),
    tile(128, 80, ALONE),
    tile(128, 64, ALONE),
    pingpong(128, 192, [2, 1]),
    pingpong(128, 128, [2, 1]),
    pingpong(128, 128, ALONE),
    pingpong(64, 192, [2, 1]),
    pingpong(64, 128, ALONE),
    pingpong(64, 64, ALONE),
    tile(64, 128, ALONE),
    tile(64, 96, ALONE),
    tile(64, 64, ALONE),
    tile(64, 32, ALONE),
    tile(64, 16, ALONE),
    swapped(128, 224),
    swapped(128, 160),
    swapped(128, 32),
    swapped(128, 16),
    swapped(64, 32),
    swapped(64, 16),
];

/// Whether the path exists for this product. Longer axes could overflow the coordinates of a tile.
pub fn takes(product: &Product, gpu: &Gpu) -> bool {
    gpu.has_wgmma() && product.dtype.is_half() && product.sizes().iter().all(|&length| length <= 1 << 30)
}

/// An operand as a tensor map sees it, with all its batch axes folded into one.
struct Mapped {
    lines: Lines,
    batch_stride: usize,
    batch_length: usize,
}

impl Mapped {
    fn new(product: &Product, matrix: &Matrix) -> Option<Mapped> {
        const STRIDE_LIMIT: usize = 1 << 39;
        let lines = matrix
            .aligned_lines(8)
            .filter(|lines| (lines.length..STRIDE_LIMIT).contains(&(lines.pitch as usize)))?;
        let (mut common, mut reach) = (0, 0);
        for (&length, &stride) in product.batch.iter().zip(&matrix.batch_strides) {
            let stride = usize::try_from(stride).ok()?;
            (common, reach) = (gcd(common, stride), reach + (length - 1) * stride);
        }
        let batch_stride = if common == 0 { lines.pitch as usize } else { common };
        let batch_length = reach / batch_stride + 1;
        (batch_stride < STRIDE_LIMIT && batch_length < 1 << 31).then_some(Mapped {
            lines,
            batch_stride,
            batch_length,
        })
    }
}

/// Whether a tensor map can read `matrix` where it is.
pub fn reads(product: &Product, matrix: &Matrix) -> bool {
    Mapped::new(product, matrix).is_some()
}

/// Writes the loader of `matrix` for tiles of `rows` rows, which `parts` blocks fetch together.
pub fn write_matrix(
    product: &Product,
    matrix: &Matrix,
    (rows, parts): (usize, usize),
    args: &mut Args,
    queue: &dyn Queue,
) -> Result<()> {
    write_boxes(product, matrix, [64, if matrix.is_k_major() { rows } else { DEPTH } / parts], args, queue)
}

/// Writes the loader that copies `boxes` of `matrix`: so many elements of so many lines.
pub fn write_boxes(
    product: &Product,
    matrix: &Matrix,
    boxes: [usize; 2],
    args: &mut Args,
    queue: &dyn Queue,
) -> Result<()> {
    let Mapped { lines, batch_stride, batch_length } =
        Mapped::new(product, matrix).expect("other operands are repacked");
    let map = TensorMap {
        address: queue.address(matrix.buffer, product.dtype, matrix.offset),
        lengths: &[lines.length, lines.count, batch_length],
        strides: &[lines.pitch as usize, batch_stride],
        copies: Copies::Boxes(&boxes),
    };
    product.write_batches(matrix, batch_stride, args.tensor_map(queue.encode(&map)?));
    args.align(64);
    Ok(())
}

pub(super) fn offer_plans(product: &Product, effort: Effort, gpu: &Gpu, offer: &mut impl FnMut(MatmulPlan)) {
    let repacks = product.operands(false).map(|matrix| !reads(product, matrix));
    for tile in TILES.iter().filter(|tile| tile.suits(product)) {
        let tiles = tile.order(product, 1).size() * tile.cluster_size();
        for splits in Splits::candidates(product, tiles, gpu.sms, DEPTH) {
            if tile.is_busy(tiles * splits.count, gpu) {
                offer(MatmulPlan {
                    path: Path::Wgmma(*tile),
                    splits,
                    repacks,
                    cycles: tile.cycles(product, splits, effort, gpu),
                });
            }
        }
    }
}

impl Wgmma {
    pub fn consumers(self) -> usize {
        if self.pingpong || self.m > 64 { 2 } else { 1 }
    }

    pub fn cluster_size(self) -> usize {
        self.cluster[0] * self.cluster[1]
    }

    /// For each operand, its rows in a tile and how many blocks share the fetching of them.
    pub fn slices(self) -> [(usize, usize); 2] {
        [(self.m, self.cluster[1]), (self.n, self.cluster[0])]
    }

    /// A tile is pointless if its `blocks` leave most of the card idle, or one of its consumers.
    pub fn is_busy(self, blocks: usize, gpu: &Gpu) -> bool {
        if self.pingpong { blocks > gpu.sms } else { self.m * self.n <= 64 * 64 || 3 * blocks >= gpu.sms }
    }

    fn suits(self, product: &Product) -> bool {
        let [first, second] = product.operands(self.swap);
        let [rows, columns] = [self.m * self.cluster[0], self.n * self.cluster[1]];
        let is_mostly_empty = rows >= 2 * first.rows.max(33) || columns >= 2 * second.rows.max(33);
        let has_few_rows =
            second.rows <= self.n && self.n < 2 * second.rows.max(9) && second.rows < first.rows;
        (second.is_k_major() || self.n.is_multiple_of(64)) && !is_mostly_empty && (!self.swap || has_few_rows)
    }

    pub fn order(self, product: &Product, splits: usize) -> TileOrder {
        let ([first, second], [high, wide]) = (product.operands(self.swap), self.cluster);
        let (rows, columns) = (first.rows.div_ceil(self.m * high), second.rows.div_ceil(self.n * wide));
        TileOrder { rows, columns, batches: product.batch.size(), splits, band: 16 / high }
    }

    /// As many stages of `lines` lines as fit, and the bytes of the `Pipeline` with them.
    pub fn pipeline(self, lines: usize, gpu: &Gpu) -> (usize, usize) {
        let (stage, fixed) = (lines * DEPTH * 2 + 16, self.consumers() * 4 * 2048 + 16);
        let stages = ((gpu.shared_per_block - fixed) / stage).min(20);
        (stages, fixed + stages * stage)
    }

    /// The lines that a stage's multiplies read from shared memory: each 64 rows read all of the other operand.
    pub fn lines_read(self) -> f64 {
        (self.m / 64 * (64 + self.n)) as f64
    }

    /// The time of one stage, when `busy` is the share of the card that works.
    pub fn stage_cycles(self, product: &Product, busy: f64, gpu: &Gpu) -> f64 {
        let (costs, mut lines, mut feeding) = (&gpu.costs.wgmma, 0.0, 0.0);
        for (matrix, (rows, parts)) in product.operands(self.swap).into_iter().zip(self.slices()) {
            // Lines that are not aligned at all have been repacked.
            let pitch = matrix.aligned_lines(8).map_or(0, |lines| lines.pitch);
            let straddling = costs.straddling * f64::from(pitch % 64 != 0)
                + costs.straddling_sectors * f64::from(pitch % 16 != 0);
            let missing = if matrix.is_k_major() { rows.saturating_sub(matrix.rows) } else { 0 };
            let mine = (rows / parts) as f64;
            lines += mine;
            let each = (1.0 + straddling) * if matrix.is_k_major() { 1.0 } else { costs.lines_across_k };
            feeding += mine * each * (costs.each_line + busy * costs.busy_line)
                + (rows as f64 - mine) * costs.each_shared_line
                + missing as f64 * costs.each_missing_row;
        }
        let nominal = (self.m * self.n / 32) as f64 * (costs.arithmetic + busy * costs.busy_arithmetic);
        let shared_memory = self.lines_read() * costs.each_read + (self.m + self.n) as f64 * costs.each_write;
        let arithmetic = nominal.max(shared_memory)
            + busy * lines * costs.line_power
            + costs.lone_stage * f64::from(self.consumers() == 1 || self.pingpong);
        cost::overlapped(cost::overlapped(arithmetic, costs.each_stage + busy * costs.busy_stage), feeding)
    }

    pub fn cycles(self, product: &Product, splits: Splits, effort: Effort, gpu: &Gpu) -> f64 {
        let multiplying = |busy| splits.depth.div_ceil(DEPTH) as f64 * self.stage_cycles(product, busy, gpu);
        self.cycles_around(
            multiplying,
            &self.order(product, splits.count),
            effort,
            cost::of_memory(product, gpu),
            gpu,
        )
    }

    /// The time of a launch, given that of one tile's stages on a card of which some share is busy.
    pub fn cycles_around(
        self,
        multiplying: impl Fn(f64) -> f64,
        order: &TileOrder,
        effort: Effort,
        memory: f64,
        gpu: &Gpu,
    ) -> f64 {
        let costs = &gpu.costs.wgmma;
        let load = order.size() as f64 / (gpu.sms / self.cluster_size()) as f64;
        let waves = if load > 1.0 { load.ceil() - costs.partial_wave * (load.ceil() - load) } else { 1.0 };
        let multiplying = multiplying(load.min(1.0)) + costs.each_tile;
        let outputs = (self.m * self.n / 128) as f64;
        let further = costs.unvectorised_store * f64::from(!effort.is_vectorised)
            + costs.partial_store * f64::from(order.splits > 1)
            + costs.swapped_store * f64::from(self.swap)
            + costs.each_operation * effort.operations as f64
            + costs.each_matrix * effort.matrices as f64
            + costs.each_vector * effort.vectors as f64;
        let storing = outputs
            * (costs.store + further)
            * if self.consumers() == 1 || self.pingpong { costs.lone_store } else { 1.0 };
        let defers = self.consumers() == 2
            && self.m * self.n <= 128 * 256
            && order.splits == 1
            && effort.operations < HEAVY;
        let work = if self.pingpong {
            let adding = outputs * costs.pingpong_addend * f64::from(effort.adds_matrix);
            waves * (cost::overlapped(multiplying, costs.pingpong_stores * storing) + adding) + storing
        } else if defers {
            waves
                * (cost::overlapped(multiplying, storing)
                    + outputs * (costs.rounding + costs.undeferred * further))
                + storing
        } else {
            waves * (multiplying + storing)
        };
        let memory = memory * (1.0 + costs.pingpong_memory * f64::from(self.pingpong));
        costs.first_stage
            + costs.cluster_start * f64::from(self.cluster != ALONE)
            + cost::with_memory(work, memory + costs.exposed_tile * work / waves)
            + costs.contention * work.min(memory)
    }

    pub fn enqueue(
        self,
        product: &Product,
        splits: Splits,
        epilogue: &Epilogue,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (operands, dtype, mut args) = (product.operands(self.swap), product.dtype, Args::default());
        for (matrix, slice) in operands.into_iter().zip(self.slices()) {
            write_matrix(product, matrix, slice, &mut args, queue)?;
        }
        splits.write(product, &mut args);
        let order = self.order(product, splits.count);
        order.write(&mut args)?;
        let (epilogue, (stages, shared_bytes)) =
            (epilogue.write(8, &mut args, queue), self.pipeline(self.m + self.n, gpu));
        self.write_last_tiles(product, &mut args);
        let (k_major, batch_rank) = (operands.map(Matrix::is_k_major), product.batch.len());
        let variant = WgmmaVariant { tile: self, dtype, k_major, batch_rank, epilogue, stages, shared_bytes };
        queue.launch(&variant, self.grid(&order, shared_bytes, gpu), &mut args)
    }

    /// Writes `last_row` and `last_column`.
    pub fn write_last_tiles(self, product: &Product, args: &mut Args) {
        for (matrix, (rows, _)) in product.operands(self.swap).into_iter().zip(self.slices()) {
            // The last tile moves back by whole vectors of the output, and never along an operand's lines.
            args.narrow(if matrix.is_k_major() {
                matrix.rows.next_multiple_of(8).saturating_sub(rows)
            } else {
                i32::MAX as usize
            });
        }
    }

    pub fn grid(self, order: &TileOrder, shared_bytes: usize, gpu: &Gpu) -> Grid {
        let cluster = self.cluster_size();
        let grid = Grid::new(order.size().min(gpu.sms / cluster) * cluster, 128 * (self.consumers() + 1));
        Grid { shared_bytes, cluster, ..grid }
    }

    /// Defines `Shape`.
    pub fn render(self, dtype: DType, stages: usize) -> String {
        self.render_deep(dtype, DEPTH, stages)
    }

    /// Likewise for stages of any depth.
    pub fn render_deep(self, dtype: DType, depth: usize, stages: usize) -> String {
        let (Wgmma { m, n, pingpong, cluster: [high, wide], swap }, consumers) = (self, self.consumers());
        format!(
            "{}using Shape = Tiling<Multiply, {m}, {n}, {depth}, {stages}, {consumers}, {pingpong}, {high}, {wide}, {swap}>;\n",
            render_multiply("Multiply", dtype, &[n], &[])
        )
    }
}

impl fmt::Display for Wgmma {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "wgmma {}x{}", self.m, self.n)?;
        if self.cluster != ALONE {
            write!(f, " in clusters of {}x{}", self.cluster[0], self.cluster[1])?;
        }
        write!(
            f,
            "{}{}",
            if self.pingpong { ", pingpong" } else { "" },
            if self.swap { ", transposed" } else { "" }
        )
    }
}

#[derive(Hash)]
struct WgmmaVariant<'a> {
    tile: Wgmma,
    dtype: DType,
    k_major: [bool; 2],
    batch_rank: usize,
    epilogue: EpilogueType<'a>,
    stages: usize,
    shared_bytes: usize,
}

impl Variant for WgmmaVariant<'_> {
    const NAME: &'static str = "wgmma";
    const HEADER: &'static str = "wgmma.cuh";

    fn source(&self) -> String {
        let Self { batch_rank, shared_bytes, .. } = self;
        let [a, b] = self.k_major.map(|k_major| if k_major { "KMajorMatrix" } else { "MnMajorMatrix" });
        format!(
            "{}{}using Kernel = Wgmma<Shape, {a}<{batch_rank}>, {b}<{batch_rank}>, DenseWalk, Ending, {shared_bytes}>;",
            self.epilogue.render(),
            self.tile.render(self.dtype, self.stages),
        )
    }
}
