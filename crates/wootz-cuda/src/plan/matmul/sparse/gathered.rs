//! Plans for gathered products: GEMV or tiles for each position, or tiles over the runs that share a matrix of `b`.

use std::fmt;

use smallvec::SmallVec;
use wootz_kernel::{GatheredMatmul, Indices, Result};

use super::super::multistage::{self, GENERAL_TILES};
use super::super::product::Product;
use super::super::{ALWAYS_GEMV, cost, gemv, wgmma};
use super::items::{Picks, list_positions, list_runs};
use super::tiled::{Demand, Following, Loop, Tiled};
use super::{Gathering, Path, SparsePlan, batched, ranked};
use crate::Gpu;
use crate::launch::{Args, Queue};
use crate::plan::indices::{IndexedSpace, IndicesType};
use crate::plan::{Answers, Job, Plans, remembered};

pub struct GatheredJob<'a> {
    gathered: &'a GatheredMatmul,
    /// Its batch axis counts positions, but an operand's stride along it is that between its matrices.
    product: Product,
    gathering: Gathering,
}

impl<'a> GatheredJob<'a> {
    pub fn new(gathered: &'a GatheredMatmul) -> GatheredJob<'a> {
        let mut product = batched(&gathered.factors, []);
        let indices = [gathered.a_indices.as_ref(), Some(&gathered.b_indices)];
        GatheredJob {
            gathered,
            gathering: Gathering::new(&mut product, indices, gathered.is_sorted),
            product,
        }
    }

    fn memory(&self, gpu: &Gpu) -> f64 {
        self.gathering.memory(&self.product, self.product.dtype.size() as f64, gpu)
    }

    fn tall(&self) -> Option<Product> {
        self.gathering.tall(&self.product)
    }

    /// `product` with a batch axis that counts the matrices of `a`, and of `b`.
    fn lists(&self, product: &Product) -> [Product; 2] {
        [0, 1].map(|side| self.gathering.list(product, side))
    }

    /// Offers tiles over `product`, whose rows come in `groups` that share a matrix of `b`.
    fn offer_tiles(
        &self,
        product: &Product,
        groups: usize,
        has_runs: bool,
        gpu: &Gpu,
        plans: &mut Plans<SparsePlan>,
    ) {
        let ([m, n, _], [of_a, of_b]) = (product.sizes(), self.lists(product));
        let (operands, rows) =
            ([(&of_a, &product.a), (&of_b, &product.b)], m * product.batch.size() / groups);
        let mut tiles: Vec<_> =
            Tiled::candidates(product, [rows, n], wgmma::takes(product, gpu), gpu).collect();
        // Multiply-adds read a list where it lies. That beats copying it, if few of its matrices are used.
        let is_tensor = matches!(multistage::tiles_for(product, gpu)[0].step, multistage::Step::Mma);
        if is_tensor && tiles.iter().any(|tiled| !tiled.reads(operands[1])) {
            tiles.push(Tiled::whole(Loop::Multistage(GENERAL_TILES[GENERAL_TILES.len() - 1])));
        }
        for tiled in tiles {
            // A run starts at any row, which is on no boundary along a line.
            let repacks =
                [!tiled.reads(operands[0]) || has_runs && !product.a.is_k_major(), !tiled.reads(operands[1])];
            let repacked = operands.iter().zip(repacks).filter(|&(_, repacks)| repacks);
            let repacking: f64 =
                repacked.map(|((list, matrix), _)| cost::of_repacking(list.bytes_of(matrix), gpu)).sum();
            // Runs have all lengths, so their last tiles are half full.
            let covering = |size: usize| match has_runs {
                true => (rows as f64 / size as f64 + 0.5).max(1.0),
                false => rows.div_ceil(size) as f64,
            };
            let (cut, high) = (tiled.cut, covering(tiled.cut.m));
            let count = high * (groups * n.div_ceil(cut.n)) as f64;
            for splits in
                tiled.splits(product, count as usize, gpu).filter(|splits| !has_runs || splits.count == 1)
            {
                let demand = Demand {
                    tiles: count * splits.count as f64,
                    depth: splits.depth as f64,
                    bands: (covering(cut.band) * cut.band as f64 / (high * cut.m as f64)).min(1.0),
                    strips: 1.0,
                    memory: self.memory(gpu),
                    is_ordered: false,
                };
                let (path, finding) = if has_runs {
                    (Path::Runs(tiled), gpu.costs.items.finding_runs)
                } else {
                    (Path::Tiled(tiled), 0.0)
                };
                let cycles = tiled.cycles(product, demand, gpu) + repacking + finding;
                plans.push(SparsePlan { path, splits, repacks, cycles });
            }
        }
    }
}

impl Job for GatheredJob<'_> {
    type Plan = SparsePlan;

    fn plans(&self, gpu: &Gpu) -> Plans<SparsePlan> {
        let (product, positions, mut plans) = (&self.product, self.gathering.positions, Plans::new());
        gemv::for_each_candidate(product, None, gpu, |gemv, splits| {
            let work = (gemv.strips(product) * splits.count, splits.depth);
            let cycles = gemv.cycles(product.dtype, work, gemv::Masking::default(), self.memory(gpu), gpu);
            plans.push(SparsePlan { path: Path::Gemv(gemv), splits, repacks: [false; 2], cycles });
        });
        if product.a.rows.min(product.b.rows) > ALWAYS_GEMV {
            self.offer_tiles(product, positions, false, gpu, &mut plans);
        }
        if let Some(tall) = self.tall().filter(|_| self.gathering.has_runs()) {
            self.offer_tiles(&tall, self.gathering.runs(), true, gpu, &mut plans);
        }
        ranked(plans, product, gpu)
    }

    fn best(&self, gpu: &Gpu) -> SparsePlan {
        thread_local!(static ANSWERS: Answers<SparsePlan> = Answers::default());
        remembered(&ANSWERS, (&self.product, self.gathering), self, gpu)
    }

    fn cycles(plan: &SparsePlan) -> Option<f64> {
        Some(plan.cycles)
    }

    fn enqueue(self, plan: &SparsePlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let counting: SmallVec<[_; 2]> =
            self.gathered.indices().map(|array| Indices { step: 1, ..array.clone() }).collect();
        let indices = IndexedSpace::new(&[self.gathering.positions], &counting, []);
        let has_runs = matches!(plan.path, Path::Runs(_));
        let mut product = self.tall().filter(|_| has_runs).unwrap_or_else(|| self.product.clone());
        let [of_a, of_b] = self.lists(&product);
        if plan.repacks[0] {
            product.a = of_a.repack_along(&product.a, has_runs || product.a.is_k_major(), gpu, queue)?;
        }
        if plan.repacks[1] {
            product.b = of_b.repack(&product.b, gpu, queue)?;
        }
        let (product, splits) = (&product, plan.splits);
        plan.enqueue(product, &self.gathered.factors.output, queue, |epilogue, queue| {
            let (tiled, items) = match plan.path {
                Path::Gemv(gemv) => {
                    let report = indices.report(queue)?;
                    let walk = |args: &mut Args, queue: &dyn Queue| {
                        indices.write(args, queue, report);
                        splits.write(product, args);
                        WalkType { indices: indices.signature(), transposed: gemv.transposed }
                    };
                    return gemv.enqueue_walk(product, splits.count, walk, epilogue, queue);
                }
                Path::Tiled(tiled) => {
                    let order = tiled.order(product, splits.count);
                    (
                        tiled,
                        list_positions(
                            product,
                            (Picks::Matrices, &indices),
                            tiled.cut,
                            &order,
                            false,
                            queue,
                        )?,
                    )
                }
                Path::Runs(tiled) => {
                    (tiled, list_runs(product, &indices, tiled.cut, self.gathering.lengths[1], queue)?)
                }
            };
            let operands = [(&of_a, &product.a), (&of_b, &product.b)];
            Following { tiled, operands, items: &items, mask: None, is_segmented: false, depth: splits.depth }
                .enqueue(epilogue, gpu, queue)
        })
    }
}

/// All that the code of `GatheredWalk` depends on. It prints as the C++ type.
#[derive(Hash)]
struct WalkType {
    indices: IndicesType,
    transposed: bool,
}

impl gemv::Walk for WalkType {
    const NAME: &str = "gathered_gemv";
    const HEADER: &str = "gemv_walks.cuh";
}

impl fmt::Display for WalkType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GatheredWalk<{}, {}>", self.indices, self.transposed)
    }
}
