//! Plans for multistage.cuh.

use std::fmt;

use wootz_kernel::{DType, Result};

use super::epilogue::{Epilogue, EpilogueType};
use super::product::{Lines, Matrix, Product};
use super::schedule::{Splits, TileOrder};
use super::{MatmulPlan, Path, cost};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::render::{index_name, type_name};

/// The steps of multistage_steps.cuh, under their own names.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Step {
    Fma,
    Mma,
}

#[derive(Clone, Copy, Hash)]
pub struct Multistage {
    pub step: Step,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    warps: [usize; 2],
    stages: usize,
    /// The blocks that the registers of a multiprocessor are to hold.
    resident: usize,
}

pub const fn tile(
    step: Step,
    [m, n, k]: [usize; 3],
    warps: [usize; 2],
    stages: usize,
    resident: usize,
) -> Multistage {
    Multistage { step, m, n, k, warps, stages, resident }
}

const HALF_TILES: &[Multistage] = &[
    tile(Step::Mma, [128, 256, 32], [2, 4], 4, 1),
    tile(Step::Mma, [128, 128, 64], [2, 2], 3, 2),
    tile(Step::Mma, [128, 64, 64], [2, 2], 4, 2),
    tile(Step::Mma, [64, 64, 64], [2, 2], 4, 3),
    tile(Step::Mma, [32, 32, 128], [2, 2], 4, 3),
    tile(Step::Mma, [16, 32, 256], [1, 2], 4, 2),
];
/// For half types whose lines are not aligned, and are read in copies of less than 16 bytes.
const NARROW_COPY_TILES: &[Multistage] =
    &[tile(Step::Mma, [128, 64, 32], [4, 1], 4, 2), tile(Step::Mma, [64, 64, 32], [2, 2], 4, 4)];
const TF32_TILES: &[Multistage] = &[
    tile(Step::Mma, [128, 128, 16], [2, 2], 4, 2),
    tile(Step::Mma, [64, 64, 32], [2, 2], 3, 3),
    tile(Step::Mma, [32, 32, 64], [2, 2], 4, 3),
];
/// For `float32`, with `cp.async`.
const FLOAT_TILES: &[Multistage] = &[
    tile(Step::Fma, [128, 256, 8], [2, 4], 4, 1),
    tile(Step::Fma, [128, 128, 16], [4, 2], 3, 2),
    tile(Step::Fma, [64, 64, 16], [2, 2], 4, 4),
    tile(Step::Fma, [32, 32, 32], [2, 1], 4, 4),
];
/// For the other types and for older cards, where copies may need registers.
pub const GENERAL_TILES: &[Multistage] = &[
    tile(Step::Fma, [128, 128, 8], [4, 2], 2, 1),
    tile(Step::Fma, [64, 64, 8], [2, 2], 2, 2),
    tile(Step::Fma, [32, 32, 8], [2, 1], 2, 4),
];

pub fn tiles_for(product: &Product, gpu: &Gpu) -> &'static [Multistage] {
    match product.dtype {
        _ if !gpu.has_mma() => &GENERAL_TILES[usize::from(product.dtype.size() == 8)..],
        DType::F16 | DType::BF16 => HALF_TILES,
        DType::F32 if product.allow_tf32 => TF32_TILES,
        DType::F32 => FLOAT_TILES,
        dtype => &GENERAL_TILES[usize::from(dtype.size() == 8)..],
    }
}

/// With `only_small`, the larger tiles are left to a faster path.
pub(super) fn offer_plans(
    product: &Product,
    only_small: bool,
    gpu: &Gpu,
    offer: &mut impl FnMut(MatmulPlan),
) {
    let ([m, n, _], memory) = (product.sizes(), cost::of_memory(product, gpu));
    let operands = product.operands(false);
    let usual =
        tiles_for(product, gpu).iter().filter(|tile| if tile.m == 16 { m <= 16 } else { !only_small });
    let usual = usual.map(|tile| (tile, operands.map(|matrix| !tile.reads(product, matrix)), 0.0));
    let in_place = NARROW_COPY_TILES
        .iter()
        .filter_map(|tile| Some((tile, [false; 2], tile.narrow_copies(product, gpu)?)));
    for (tile, repacks, narrow_copies) in usual.chain(in_place) {
        let is_small = tile.m <= 64;
        if tile.m >= 2 * m.max(17) || tile.n >= 2 * n.max(17) {
            continue;
        }
        let tiles = m.div_ceil(tile.m) * n.div_ceil(tile.n) * product.batch.size();
        let resident = tile.resident_on(product, gpu);
        for splits in Splits::candidates(product, tiles, gpu.sms * resident, tile.k) {
            if is_small || 2 * tiles * splits.count >= gpu.sms {
                let blocks = tiles * splits.count;
                let copies = blocks.div_ceil(gpu.sms) as f64 * splits.depth as f64 * narrow_copies;
                let work = tile.cycles(product, blocks, splits.depth, resident, gpu)
                    + gpu.costs.multistage.each_narrow_copy * copies;
                let cycles = cost::with_memory(work, memory);
                offer(MatmulPlan { path: Path::Multistage(*tile), splits, repacks, cycles });
            }
        }
    }
}

/// The most elements that `mma.sync`'s loader can copy at once from `matrix`. Only 16 bytes may reach beyond K.
fn copy_width(dtype: DType, matrix: &Matrix) -> Option<usize> {
    let vector = 16 / dtype.size();
    let fits =
        |width: usize, lines: Lines| width == vector || !lines.k_major || lines.length.is_multiple_of(width);
    (0..=vector.ilog2())
        .map(|halvings| vector >> halvings)
        .find(|&width| matrix.aligned_lines(width).is_some_and(|lines| fits(width, lines)))
}

impl Multistage {
    /// The copies of less than 16 bytes for each k of a tile, if such are needed and can read the operands in place.
    fn narrow_copies(self, product: &Product, gpu: &Gpu) -> Option<f64> {
        let copies = |matrix, rows: usize| {
            copy_width(product.dtype, matrix).map(|width| if width < 8 { rows / width } else { 0 })
        };
        let all = copies(&product.a, self.m)? + copies(&product.b, self.n)?;
        (all > 0 && product.dtype.is_half() && gpu.has_mma()).then_some(all as f64)
    }

    pub fn threads(self) -> usize {
        32 * self.warps[0] * self.warps[1]
    }

    /// For the ring of stages, which then serves as the warps' slabs.
    pub fn shared_bytes(self, product: &Product) -> usize {
        let tile = |rows: usize, matrix: &Matrix| match (self.step, matrix.is_k_major()) {
            (Step::Fma, k_major) => (rows + 4 * usize::from(k_major)) * self.k,
            (Step::Mma, _) if product.dtype.is_half() => rows * self.k,
            (Step::Mma, true) => rows * (self.k + 4),
            (Step::Mma, false) => (rows + 8) * self.k,
        };
        let ring = self.stages * (tile(self.m, &product.a) + tile(self.n, &product.b)) * product.dtype.size();
        ring.max(self.threads() / 2 * (self.n / self.warps[1] + 8) * product.dtype.widened().size())
    }

    /// The blocks that a multiprocessor holds at once.
    pub fn resident_on(self, product: &Product, gpu: &Gpu) -> usize {
        self.resident.min(gpu.blocks_sharing(self.shared_bytes(product))).max(1)
    }

    pub fn order(self, product: &Product, splits: usize) -> TileOrder {
        let (rows, columns) = (product.a.rows.div_ceil(self.m), product.b.rows.div_ceil(self.n));
        TileOrder { rows, columns, batches: product.batch.size(), splits, band: 16 }
    }

    pub fn grid(self, order: &TileOrder, shared_bytes: usize) -> Grid {
        Grid { shared_bytes, ..Grid::new(order.size(), self.threads()) }
    }

    /// Defines `Step`, for the loaders `A` and `B`.
    pub fn render(self, dtype: DType) -> String {
        let Multistage { step, m, n, k, warps: [warps_m, warps_n], stages, resident } = self;
        format!(
            "using Step = {step:?}<Tiling<{}, {m}, {n}, {k}, {warps_m}, {warps_n}, {stages}, {resident}>, \
             A::K_MAJOR, B::K_MAJOR>;\n",
            type_name(dtype)
        )
    }

    /// The time of the busiest multiprocessor, were memory as a whole no limit.
    pub fn cycles(self, product: &Product, blocks: usize, depth: usize, resident: usize, gpu: &Gpu) -> f64 {
        let costs = &gpu.costs.multistage;
        let (per_sm, stages, size) =
            (blocks.div_ceil(gpu.sms), depth.div_ceil(self.k), product.dtype.size() as f64);
        let [m, n, depth, waves] =
            [self.m, self.n, stages * self.k, per_sm.div_ceil(resident)].map(|x| x as f64);
        let along_k = m * f64::from(product.a.is_k_major()) + n * f64::from(product.b.is_k_major());
        let (rate, [products, fragment], transposed) = match self.step {
            Step::Fma => {
                (gpu.fma_rate * 4.0 / size.max(4.0), [costs.fma_products, costs.fma_fragment], along_k)
            }
            Step::Mma => (gpu.mma_rate * 2.0 / size, [costs.mma_products, costs.mma_fragment], 0.0),
        };
        let fragments = fragment * (self.warps[0] as f64 / m + self.warps[1] as f64 / n);
        let warps = (per_sm.min(resident) * self.threads() / 32) as f64;
        let arithmetic = m * n / rate * (products + fragments) * (1.0 + costs.idle_warps / warps);
        let feeding = (m + n) * size / costs.sm_bandwidth + transposed * costs.each_transposed;
        let work = per_sm as f64
            * (depth * cost::overlapped(arithmetic, feeding)
                + m * n * costs.each_store / per_sm.min(resident) as f64);
        cost::overlapped(work, waves * stages as f64 * costs.each_stage) + waves * costs.first_stages
    }

    /// Whether its loaders can read `matrix` where it is, at their full speed.
    pub fn reads(self, product: &Product, matrix: &Matrix) -> bool {
        match self.step {
            Step::Fma => matrix.lines().is_some(),
            Step::Mma => matrix.aligned_lines(16 / product.dtype.size()).is_some(),
        }
    }

    /// Writes the `Matrix` that feeds `rows` rows of each tile.
    pub fn write_loader(
        self,
        product: &Product,
        matrix: &Matrix,
        rows: usize,
        gpu: &Gpu,
        args: &mut Args,
    ) -> Loader {
        let (lines, size) = (matrix.lines().expect("other operands are repacked"), product.dtype.size());
        let has_float_vectors = product.dtype == DType::F32
            && gpu.has_mma()
            && !lines.k_major
            && matrix.aligned_lines(4).is_some();
        // Enough lanes to a line that they take a cache line, but only eight where the copies transpose it.
        let (width, least_lanes) = match self.step {
            Step::Mma => {
                let width = copy_width(product.dtype, matrix).expect("it has lines");
                (width, (128 / (width * size)).min(32))
            }
            Step::Fma if has_float_vectors => (4, 8),
            Step::Fma => (1, if lines.k_major { 8 } else { 32 }),
        };
        let (length, count) = if lines.k_major { (self.k, rows) } else { (rows, self.k) };
        // More if some threads would have no line.
        let lanes = least_lanes.max(self.threads() / count).min(length / width);
        let line_bytes = lines.pitch * size as isize;
        let wide = i32::try_from(line_bytes).is_err();
        product.write_batches(matrix, 1, args);
        args.index(line_bytes, wide).narrow(matrix.rows).align(8);
        Loader {
            k_major: lines.k_major,
            width,
            lanes,
            ragged: lines.k_major && !lines.length.is_multiple_of(width),
            wide,
        }
    }

    pub fn enqueue(
        self,
        product: &Product,
        splits: Splits,
        epilogue: &Epilogue,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (dtype, mut args) = (product.dtype, Args::default());
        let loaders = [(&product.a, self.m), (&product.b, self.n)].map(|(matrix, rows)| {
            self.write_loader(
                product,
                matrix,
                rows,
                gpu,
                args.pointer(queue.address(matrix.buffer, dtype, matrix.offset)),
            )
        });
        splits.write(product, &mut args);
        let order = self.order(product, splits.count);
        order.write(&mut args)?;
        let (epilogue, shared_bytes) = (epilogue.write(8, &mut args, queue), self.shared_bytes(product));
        let variant = MultistageVariant {
            tile: self,
            dtype,
            loaders,
            batch_rank: product.batch.len(),
            epilogue,
            shared_bytes,
        };
        queue.launch(&variant, self.grid(&order, shared_bytes), &mut args)
    }
}

impl fmt::Display for Multistage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = if self.step == Step::Mma { "mma.sync" } else { "multiply-add" };
        write!(f, "{step} {}x{}x{}", self.m, self.n, self.k)
    }
}

#[derive(Clone, Copy, Hash)]
pub struct Loader {
    k_major: bool,
    width: usize,
    lanes: usize,
    ragged: bool,
    wide: bool,
}

impl Loader {
    /// Its type.
    pub fn render(self, dtype: DType, batch_rank: usize) -> String {
        let Loader { k_major, width, lanes, ragged, wide } = self;
        let (element, pitch) = (type_name(dtype), index_name(wide));
        format!("Matrix<Copies<{element}, {k_major}, {width}, {lanes}, {ragged}>, {pitch}, {batch_rank}>")
    }
}

#[derive(Hash)]
struct MultistageVariant<'a> {
    tile: Multistage,
    dtype: DType,
    loaders: [Loader; 2],
    batch_rank: usize,
    epilogue: EpilogueType<'a>,
    shared_bytes: usize,
}

impl Variant for MultistageVariant<'_> {
    const NAME: &'static str = "multistage";
    const HEADER: &'static str = "multistage.cuh";

    fn source(&self) -> String {
        let [a, b] = self.loaders.map(|loader| loader.render(self.dtype, self.batch_rank));
        format!(
            "{}using A = {a};\nusing B = {b};\n{}using Kernel = Multistage<Step, A, B, Ending, {}>;",
            self.epilogue.render(),
            self.tile.render(self.dtype),
            self.shared_bytes
        )
    }
}
