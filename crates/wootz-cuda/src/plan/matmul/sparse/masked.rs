//! Plans for masked products.
//!
//! The host never sees a mask's entries. So a plan is costed for a sparse mask and for a full one, and both count alike.

use std::fmt;

use wootz_kernel::{DType, MaskedMatmul, Result, View};

use super::super::gemv::{self, Gemv, Masking};
use super::super::multistage::{self, Multistage, Step, tile};
use super::super::product::{Matrix, Product};
use super::super::schedule::Splits;
use super::super::wgmma::{self, ALONE, Wgmma};
use super::super::{ALWAYS_GEMV, cost};
use super::blocks::{Mask, MaskType, Masks, list_masked};
use super::items::Cut;
use super::tiled::{Demand, Following, Loop, Tiled};
use super::{Path, SparsePlan, batched, ranked};
use crate::Gpu;
use crate::launch::{Args, Queue};
use crate::plan::render::type_name;
use crate::plan::space::NARROW_LIMIT;
use crate::plan::{Answers, Job, Plans, remembered};

const DENSITIES: [f64; 2] = [0.25, 1.0];

const WGMMA_TILES: &[[usize; 2]] =
    &[[128, 256], [256, 128], [128, 128], [128, 64], [64, 128], [64, 64], [64, 32]];
/// Oblong tiles lie along the operand that has no mask, so that all their warps skip the same steps.
const HALF_TILES: &[Multistage] = &[
    tile(Step::Mma, [128, 128, 32], [2, 2], 4, 2),
    tile(Step::Mma, [64, 256, 32], [1, 4], 4, 2),
    tile(Step::Mma, [256, 64, 32], [4, 1], 4, 2),
    tile(Step::Mma, [64, 128, 32], [1, 4], 4, 3),
    tile(Step::Mma, [128, 64, 32], [4, 1], 4, 3),
    tile(Step::Mma, [64, 64, 32], [2, 2], 4, 4),
    tile(Step::Mma, [32, 32, 32], [2, 1], 4, 8),
];
const TF32_TILES: &[Multistage] =
    &[tile(Step::Mma, [64, 64, 32], [2, 2], 3, 3), tile(Step::Mma, [32, 32, 32], [2, 1], 4, 4)];
const FLOAT_TILES: &[Multistage] = &[
    tile(Step::Fma, [64, 128, 16], [2, 2], 3, 3),
    tile(Step::Fma, [128, 64, 16], [4, 1], 3, 3),
    tile(Step::Fma, [64, 64, 16], [2, 2], 4, 4),
    tile(Step::Fma, [32, 32, 32], [2, 1], 4, 4),
];

pub struct MaskedJob<'a> {
    product: Product,
    masks: Masks,
    block: usize,
    output: &'a View,
}

impl<'a> MaskedJob<'a> {
    pub fn new(masked: &'a MaskedMatmul) -> MaskedJob<'a> {
        let (factors, block, views) = (&masked.factors, masked.block, masked.masks());
        let mut masks =
            views.map(|view| view.map(|view| Mask { entries: Matrix::of(view), dtype: view.dtype, block }));
        masks[1] = masks[1].as_ref().map(Mask::turned);
        let entries = masks.iter_mut().flatten().map(|mask| &mut mask.entries);
        let mut product = batched(factors, views.into_iter().flatten().zip(entries));
        // One masked `b` for a whole batch is read once, as a dense one is.
        if let [None, Some(Mask { entries, .. }), None] = &mut masks
            && entries.batch_strides.iter().all(|&stride| stride == 0)
        {
            product = Product::new(&factors.dense());
            entries.batch_strides.resize(product.batch.len(), 0);
        }
        MaskedJob { product, masks, block, output: &factors.output }
    }

    /// The masks, or with `swap` those of the transposed product.
    fn masks(&self, swap: bool) -> Masks {
        let [a, b, output] = self.masks.clone();
        if swap { [b, a, output.as_ref().map(Mask::turned)] } else { [a, b, output] }
    }

    /// Which of those there are.
    fn has(&self, swap: bool) -> [bool; 3] {
        let [a, b, output] = self.masks.each_ref().map(Option::is_some);
        if swap { [b, a, output] } else { [a, b, output] }
    }

    /// The chance that some block is live among those of a patch of `lengths`.
    fn chance(&self, density: f64, lengths: [usize; 2]) -> f64 {
        let blocks: usize = lengths.iter().map(|length| length.div_ceil(self.block)).product();
        1.0 - (1.0 - density).powi(blocks.min(1024) as i32)
    }

    fn memory(&self, density: f64, gpu: &Gpu) -> f64 {
        let (Product { a, b, dtype, .. }, [on_a, on_b, on_output]) = (&self.product, self.has(false));
        let share = |is_masked: bool, length| if is_masked { self.chance(density, [length, 1]) } else { 1.0 };
        let read = |matrix, is_masked, other: &Matrix, is_other_masked| {
            let used =
                share(is_masked, 1) * share(is_other_masked, other.rows) * share(on_output, other.rows);
            self.product.bytes_of(matrix) * used
        };
        let written = (self.product.output_size() * dtype.size()) as f64;
        cost::of_bytes(read(a, on_a, b, on_b) + read(b, on_b, a, on_a) + written, gpu)
    }

    fn offer_gemvs(&self, gpu: &Gpu, plans: &mut Plans<SparsePlan>) {
        const MOST_BLOCKS: usize = 1024;
        let (product, k) = (&self.product, self.product.a.depth);
        let fewest = Splits::new(k, k.div_ceil(MOST_BLOCKS * self.block), 64);
        if fewest.count > 1 && fewest.count * product.output_size() >= NARROW_LIMIT {
            return;
        }
        gemv::for_each_candidate(product, Some(fewest), gpu, |gemv, splits| {
            let [on_x, on_w, on_output] = self.has(gemv.transposed);
            if (on_w || on_output) && gemv.columns() > self.block {
                return;
            }
            let masking = Masking { lists: on_x || on_w, is_uneven: on_w || on_output };
            let cycles = expected(|density| {
                let share = |is_masked| if is_masked { density } else { 1.0 };
                let blocks = (gemv.strips(product) * splits.count) as f64 * share(on_output);
                let depth = splits.depth as f64 * share(on_x) * share(on_w);
                let work = (blocks.ceil() as usize, depth.ceil() as usize);
                gemv.cycles(product.dtype, work, masking, self.memory(density, gpu), gpu)
            });
            plans.push(SparsePlan { path: Path::Gemv(gemv), splits, repacks: [false; 2], cycles });
        });
    }

    /// A warpgroup multiplies 64 rows at once, so blocks of 64 are best on the M side, and those of 32 on N.
    fn wgmma_tile(&self, [m, n]: [usize; 2], swap: bool) -> Option<Tiled> {
        let ([on_m, on_n, on_output], [first, second]) = (self.has(swap), self.product.operands(swap));
        let has_few_columns = second.rows <= 32 && second.rows < first.rows;
        let suits = match (on_m, on_n) {
            (true, false) => self.block == 64 && m <= 128 || has_few_columns && n == 32,
            (false, true) => self.block == 32 || m > 128,
            _ => (m <= 128 || on_m && self.block == 32) && (!swap || has_few_columns && n == 32),
        };
        let whole = Tiled::whole(Loop::Wgmma(Wgmma { swap, ..wgmma::tile(m, n, ALONE) }));
        let (has_visits, strip) = (on_m || on_n, if on_n || on_output { self.block.min(n) } else { n });
        let depth = if has_visits { self.block } else { whole.cut.depth };
        let (band, is_packed) =
            (if on_m { self.block } else { whole.cut.band }, !has_visits && !swap && strip < n);
        let cut = Cut { depth, band, strip, has_visits, is_packed, ..whole.cut };
        suits.then_some(Tiled { cut, by_strips: on_n && strip < n || band < whole.cut.band, ..whole })
    }

    fn multistage_tile(&self, tile: Multistage) -> Option<Tiled> {
        let ([on_a, on_b, on_output], Multistage { m, n, .. }) = (self.has(false), tile);
        let (whole, has_visits) = (Tiled::whole(Loop::Multistage(tile)), on_a || on_b);
        let band = if on_a {
            self.block
        } else if on_output {
            64
        } else {
            m
        }
        .min(m);
        let strip = if on_b || on_output { self.block.min(n) } else { n };
        let depth = if has_visits { self.block } else { tile.k };
        let cut = Cut { depth, band, strip, has_visits, is_packed: !has_visits && strip < n, ..whole.cut };
        (m == n || (m > n) == (on_b && !on_a)).then_some(Tiled { cut, ..whole })
    }

    fn tiles(&self, gpu: &Gpu) -> Vec<Tiled> {
        let product = &self.product;
        let sizes = WGMMA_TILES.iter().filter(|_| wgmma::takes(product, gpu));
        let mut tiles: Vec<_> =
            sizes.flat_map(|&size| [false, true].map(|swap| self.wgmma_tile(size, swap))).flatten().collect();
        let others = match product.dtype {
            _ if !gpu.has_mma() || product.dtype == DType::F64 => multistage::tiles_for(product, gpu),
            DType::F32 if product.allow_tf32 => TF32_TILES,
            DType::F32 => FLOAT_TILES,
            _ => &HALF_TILES[if tiles.is_empty() { 0 } else { HALF_TILES.len() - 1 }..],
        };
        tiles.extend(others.iter().filter_map(|&tile| self.multistage_tile(tile)));
        tiles.retain(|tiled| {
            !tiled.is_mostly_empty(product.operands(tiled.swaps()).map(|matrix| matrix.rows))
        });
        tiles
    }

    /// What there is to do if the masks are random.
    fn demand(&self, tiled: Tiled, splits: Splits, density: f64, gpu: &Gpu) -> Demand {
        let (Cut { m, n, band, strip, is_packed, .. }, order) =
            (tiled.cut, tiled.order(&self.product, splits.count));
        let ([on_m, on_n, on_output], [first, second]) =
            (self.has(tiled.swaps()), self.product.operands(tiled.swaps()));
        let (m, n) = (m.min(first.rows), n.min(second.rows));
        let chance = |is_masked: bool, lengths| if is_masked { self.chance(density, lengths) } else { 1.0 };
        // Packed strips are alike, so a tile is as live as any one of them.
        let across = if is_packed { strip } else { n };
        let (tiles, steps) = (chance(on_output, [m, across]), [chance(on_m, [m, 1]), chance(on_n, [n, 1])]);
        let partial = if is_packed { (1.0 - tiles) / (2 * order.columns) as f64 } else { 0.0 };
        Demand {
            tiles: order.size() as f64 * (tiles + partial),
            depth: splits.depth as f64 * steps[0] * steps[1],
            bands: chance(on_m, [band.min(m), 1]) / steps[0] * chance(on_output, [band.min(m), across])
                / tiles,
            strips: chance(on_n, [strip.min(n), 1]) / steps[1] * chance(on_output, [m, strip.min(n)]) / tiles,
            memory: self.memory(density, gpu),
            is_ordered: tiled.orders(&self.product, splits.count, gpu),
        }
    }

    fn offer_tiles(&self, gpu: &Gpu, plans: &mut Plans<SparsePlan>) {
        let product = &self.product;
        for tiled in self.tiles(gpu) {
            let sides = [0, 1].map(|side| (product.operands(false)[side], self.masks[side].as_ref()));
            let repacks =
                sides.map(|(matrix, mask)| mask.is_some_and(Mask::scales) || !tiled.reads((product, matrix)));
            let repacked = sides.iter().zip(repacks).filter(|&(_, repacks)| repacks);
            let repacking: f64 =
                repacked.map(|(side, _)| cost::of_repacking(product.bytes_of(side.0), gpu)).sum();
            let tiles = tiled.order(product, 1).size().div_ceil(if self.masks[2].is_some() { 2 } else { 1 });
            for splits in tiled.splits(product, tiles, gpu) {
                let cycles =
                    expected(|density| tiled.cycles(product, self.demand(tiled, splits, density, gpu), gpu));
                plans.push(SparsePlan {
                    path: Path::Tiled(tiled),
                    splits,
                    repacks,
                    cycles: cycles + repacking,
                });
            }
        }
    }

    fn write_walk(&self, gemv: Gemv, splits: Splits, args: &mut Args, queue: &dyn Queue) -> WalkType {
        let masks =
            self.masks(gemv.transposed).map(|mask| Mask::write(mask.as_ref(), &self.product, args, queue));
        splits.write(&self.product, args);
        WalkType { dtype: self.product.dtype, block: self.block, masks }
    }
}

/// The geometric mean of a time over the densities.
fn expected(cycles: impl Fn(f64) -> f64) -> f64 {
    DENSITIES.map(cycles).iter().product::<f64>().sqrt()
}

impl Job for MaskedJob<'_> {
    type Plan = SparsePlan;

    fn plans(&self, gpu: &Gpu) -> Plans<SparsePlan> {
        let mut plans = Plans::new();
        self.offer_gemvs(gpu, &mut plans);
        if plans.is_empty() || self.product.a.rows.min(self.product.b.rows) > ALWAYS_GEMV {
            self.offer_tiles(gpu, &mut plans);
        }
        ranked(plans, &self.product, gpu)
    }

    fn best(&self, gpu: &Gpu) -> SparsePlan {
        thread_local!(static ANSWERS: Answers<SparsePlan> = Answers::default());
        remembered(&ANSWERS, (&self.product, &self.masks), self, gpu)
    }

    fn enqueue(mut self, plan: &SparsePlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        for side in (0..2).filter(|&side| plan.repacks[side]) {
            let (product, matrix) = (&self.product, self.product.operands(false)[side]);
            *[&mut self.product.a, &mut self.product.b][side] = match &self.masks[side] {
                Some(mask) => mask.copy_live_blocks(product, matrix, queue)?,
                None => product.repack(matrix, gpu, queue)?,
            };
        }
        let (product, splits) = (&self.product, plan.splits);
        plan.enqueue(product, self.output, queue, |epilogue, queue| match plan.path {
            Path::Gemv(gemv) => {
                let walk = |args: &mut Args, queue: &dyn Queue| self.write_walk(gemv, splits, args, queue);
                gemv.enqueue_walk(product, splits.count, walk, epilogue, queue)
            }
            Path::Tiled(tiled) | Path::Runs(tiled) => {
                let (swap, order) = (tiled.swaps(), tiled.order(product, splits.count));
                let (masks, is_ordered) = (self.masks(swap), tiled.orders(product, splits.count, gpu));
                let items =
                    &list_masked(product, (&masks, swap), tiled.cut, (&order, splits), is_ordered, queue)?;
                let operands = product.operands(swap).map(|matrix| (product, matrix));
                let following = Following {
                    tiled,
                    operands,
                    items,
                    mask: masks[2].as_ref(),
                    is_segmented: false,
                    depth: splits.depth,
                };
                following.enqueue(epilogue, gpu, queue)
            }
        })
    }
}

/// All that the code of `MaskedWalk` depends on. It prints as the C++ type.
#[derive(Hash)]
struct WalkType {
    dtype: DType,
    block: usize,
    masks: [MaskType; 3],
}

impl gemv::Walk for WalkType {
    const NAME: &str = "masked_gemv";
    const HEADER: &str = "gemv_walks.cuh";
}

impl fmt::Display for WalkType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dtype, block, masks: [x, w, output] } = self;
        write!(f, "MaskedWalk<{}, {block}, {x}, {w}, {output}>", type_name(*dtype))
    }
}
