//! Plans for products with packed weights: GEMV, tiles, or tiles over the runs of positions that pick the same weights.

mod gemv;
mod tiled;
mod weights;

use std::fmt;

use smallvec::{SmallVec, smallvec};
use wootz_kernel::{Indices, QuantizedMatmul, Result};

use self::gemv::Gemv;
use self::tiled::Schedule;
use self::weights::Weights;
use super::epilogue::Epilogue;
use super::multistage::Multistage;
use super::product::{Matrix, Product};
use super::schedule::Splits;
use super::sparse::{Cut, Gathering, Picks, list_positions, list_runs};
use super::{ALWAYS_GEMV, cost, write_repacks};
use crate::Gpu;
use crate::launch::Queue;
use crate::plan::indices::IndexedSpace;
use crate::plan::space::Space;
use crate::plan::{Answers, Job, Plans, remembered};

/// Splits of a multiple of this depth start with a group.
const WHOLE_GROUPS: usize = 128;

#[derive(Clone, Copy)]
enum Path {
    Gemv(Gemv),
    Tiled(Multistage),
    Runs(Multistage),
}

#[derive(Clone, Copy)]
pub struct QuantizedPlan {
    path: Path,
    splits: Splits,
    /// Whether `a` is first copied into lines that the path can read. The weights never are.
    repacks: bool,
    cycles: f64,
}

pub struct QuantizedJob<'a> {
    matmul: &'a QuantizedMatmul,
    /// Its `b` has the sizes and the orientation of the unpacked weights, and lies nowhere.
    product: Product,
    weights: Weights<'a>,
    gathering: Option<Gathering>,
}

impl<'a> QuantizedJob<'a> {
    pub fn new(matmul: &'a QuantizedMatmul) -> QuantizedJob<'a> {
        let QuantizedMatmul { a, weights: packed, is_transposed, picks, .. } = matmul;
        let ([mut codes, mut scales], dtype) = ([&packed.codes, &packed.scales].map(Matrix::of), a.dtype);
        let [rows, depth] = packed.sizes();
        let lines =
            Matrix { rows, depth, row_stride: depth as isize, k_stride: 1, offset: 0, ..codes.clone() };
        let b = if *is_transposed { lines } else { lines.turned() };
        let mut product = Product { dtype, allow_tf32: false, batch: [1].into(), a: Matrix::of(a), b };
        let batch = matmul.batch();
        let gathering = picks.as_ref().map(|picks| {
            (product.batch, product.a.batch_strides) = (batch.into(), smallvec![a.layout.strides[0]]);
            let indices = [picks.a_indices.as_ref(), Some(&picks.weight_indices)];
            let gathering = Gathering::new(&mut product, indices, picks.is_sorted);
            scales.batch_strides = smallvec![picks.scale_step];
            gathering
        });
        if picks.is_none() && batch.iter().any(|&length| length > 1) {
            let layouts = [a, &packed.codes, &packed.scales].map(|view| view.layout.select(0..batch.len()));
            product.add_batch(Space::new(batch, layouts), Some(&mut scales));
        }
        codes.batch_strides = product.b.batch_strides.clone();
        QuantizedJob { matmul, product, weights: Weights { packed, codes, scales, dtype }, gathering }
    }

    /// `product` with a batch axis that counts the matrices of `a`.
    fn list_of_a(&self, product: &Product) -> Product {
        self.gathering.map_or_else(|| product.clone(), |gathering| gathering.list(product, 0))
    }

    fn memory(&self, gpu: &Gpu) -> f64 {
        let (product, size) = (&self.product, self.product.dtype.size() as f64);
        match self.gathering {
            Some(gathering) => gathering.memory(product, self.weights.bytes_each(), gpu),
            None => {
                let of_b = product.bytes_of(&product.b) / size * self.weights.bytes_each();
                cost::of_bytes(product.bytes_of(&product.a) + of_b + product.output_size() as f64 * size, gpu)
            }
        }
    }

    /// Offers tiles over `product`, whose rows come in `runs` if it is the tall one.
    fn offer_tiles(
        &self,
        product: &Product,
        runs: Option<usize>,
        gpu: &Gpu,
        plans: &mut Plans<QuantizedPlan>,
    ) {
        let ([m, n, _], memory) = (product.sizes(), self.memory(gpu));
        let rows = m / runs.unwrap_or(1);
        for tile in tiled::candidates(product, rows, gpu) {
            let (path, high, listing) = match runs {
                Some(runs) => (
                    Path::Runs(tile),
                    (m / tile.m + runs / 2).max(runs),
                    gpu.costs.items.listing + gpu.costs.items.finding_runs,
                ),
                None => {
                    let listing = gpu.costs.items.listing * f64::from(self.gathering.is_some());
                    (Path::Tiled(tile), m.div_ceil(tile.m) * product.batch.size(), listing)
                }
            };
            let repacks = !tile.reads(product, &product.a) || runs.is_some() && !product.a.is_k_major();
            let tiles = high * n.div_ceil(tile.n);
            let slots = if runs.is_some() { 0 } else { gpu.sms * tile.resident_on(product, gpu) };
            for splits in Splits::candidates(product, tiles, slots, WHOLE_GROUPS) {
                let work =
                    tiled::cycles(tile, (product, &self.weights), tiles * splits.count, splits.depth, gpu);
                plans.push(QuantizedPlan {
                    path,
                    splits,
                    repacks,
                    cycles: listing + cost::with_memory(work, memory),
                });
            }
        }
    }
}

impl Job for QuantizedJob<'_> {
    type Plan = QuantizedPlan;

    fn plans(&self, gpu: &Gpu) -> Plans<QuantizedPlan> {
        let (product, memory, mut plans) = (&self.product, self.memory(gpu), Plans::new());
        gemv::for_each_candidate(product, &self.weights, gpu, |gemv, splits| {
            let cycles = gemv.cycles(product, &self.weights, splits, memory, gpu);
            plans.push(QuantizedPlan {
                path: Path::Gemv(gemv),
                splits,
                repacks: !gemv.reads(product),
                cycles,
            });
        });
        if plans.is_empty() || product.a.rows > ALWAYS_GEMV {
            self.offer_tiles(product, None, gpu, &mut plans);
        }
        if let Some(gathering) = self.gathering.filter(|gathering| gathering.has_runs())
            && let Some(tall) = gathering.tall(product)
        {
            self.offer_tiles(&tall, Some(gathering.runs()), gpu, &mut plans);
        }
        let repacking = cost::of_repacking(self.list_of_a(product).bytes_of(&product.a), gpu);
        for plan in &mut plans {
            plan.cycles +=
                cost::of_summing(product, plan.splits.count, gpu) + repacking * f64::from(plan.repacks);
        }
        plans.sort_by(|x, y| x.cycles.total_cmp(&y.cycles));
        plans
    }

    fn best(&self, gpu: &Gpu) -> QuantizedPlan {
        thread_local!(static ANSWERS: Answers<QuantizedPlan> = Answers::default());
        let weights = (self.weights.packed.format, self.weights.suit_a_row());
        remembered(&ANSWERS, (&self.product, weights, self.gathering), self, gpu)
    }

    fn enqueue(self, plan: &QuantizedPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let (matmul, splits) = (self.matmul, plan.splits);
        let counting: SmallVec<[_; 2]> =
            matmul.indices().map(|array| Indices { step: 1, ..array.clone() }).collect();
        let picked =
            self.gathering.map(|gathering| (gathering, IndexedSpace::new(matmul.batch(), &counting, [])));
        let runs = self.gathering.filter(|_| matches!(plan.path, Path::Runs(_)));
        let mut product =
            runs.and_then(|runs| runs.tall(&self.product)).unwrap_or_else(|| self.product.clone());
        if plan.repacks {
            let k_major = !matches!(plan.path, Path::Tiled(_)) || product.a.is_k_major();
            product.a = self.list_of_a(&product).repack_along(&product.a, k_major, gpu, queue)?;
        }
        let (product, operands) = (&product, (&product, &self.weights));
        let epilogue = Epilogue::new(&matmul.epilogue, &matmul.outputs, product.dtype, 1.0, None, product);
        epilogue.enqueue_product(product, splits.count, queue, |epilogue, queue| {
            let (tile, schedule) = match (plan.path, &picked) {
                (Path::Gemv(gemv), _) => {
                    let indices = picked.as_ref().map(|(_, indices)| indices);
                    return gemv.enqueue(operands, indices, splits, epilogue, queue);
                }
                (Path::Tiled(tile) | Path::Runs(tile), None) => (tile, Schedule::Dense(splits)),
                (Path::Tiled(tile), Some((_, indices))) => {
                    let (cut, order) =
                        (Cut::whole(tile.m, tile.n, tile.k), tile.order(product, splits.count));
                    let items =
                        list_positions(product, (Picks::Matrices, indices), cut, &order, false, queue)?;
                    (tile, Schedule::Listed(cut, items))
                }
                (Path::Runs(tile), Some((gathering, indices))) => {
                    let cut = Cut::whole(tile.m, tile.n, tile.k);
                    (
                        tile,
                        Schedule::Listed(cut, list_runs(product, indices, cut, gathering.lengths[1], queue)?),
                    )
                }
            };
            tiled::enqueue(tile, operands, &schedule, epilogue, gpu, queue)
        })
    }
}

impl fmt::Display for QuantizedPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path {
            Path::Gemv(gemv) => gemv.fmt(f)?,
            Path::Tiled(tile) => tile.fmt(f)?,
            Path::Runs(tile) => write!(f, "runs by {tile}")?,
        }
        self.splits.fmt(f)?;
        write_repacks([self.repacks, false], f)
    }
}
