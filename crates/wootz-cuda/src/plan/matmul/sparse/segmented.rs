//! Plans for segmented products. They are costed for segments that share K evenly.

use wootz_kernel::{Result, SegmentedMatmul};

use super::super::multistage::Step;
use super::super::product::{Matrix, Product};
use super::super::{cost, wgmma};
use super::items::{Picks, list_positions};
use super::tiled::{Demand, Following, Loop, Tiled};
use super::{Path, SparsePlan, batched, ranked};
use crate::Gpu;
use crate::launch::Queue;
use crate::plan::indices::IndexedSpace;
use crate::plan::{Answers, Job, Plans, remembered};

pub struct SegmentedJob<'a> {
    segmented: &'a SegmentedMatmul,
    product: Product,
}

impl<'a> SegmentedJob<'a> {
    pub fn new(segmented: &'a SegmentedMatmul) -> SegmentedJob<'a> {
        SegmentedJob { segmented, product: batched(&segmented.factors, []) }
    }
}

/// A segment starts at any depth, so tensor cores, which are fed in vectors, need lines that run across K.
fn needs_lines_across(tiled: Tiled) -> bool {
    !matches!(tiled.main, Loop::Multistage(tile) if tile.step == Step::Fma)
}

impl Job for SegmentedJob<'_> {
    type Plan = SparsePlan;

    fn plans(&self, gpu: &Gpu) -> Plans<SparsePlan> {
        let (product, operands, mut plans) = (&self.product, self.product.operands(false), Plans::new());
        let [m, n, k] = product.sizes();
        let are_single = operands.iter().all(|matrix| matrix.batch_strides[..] == [0]);
        let segment = Matrix { depth: k.div_ceil(product.batch.size()), ..product.a.clone() };
        let average = Product { a: segment, ..product.clone() };
        for tiled in
            Tiled::candidates(product, [m, n], wgmma::takes(product, gpu) && are_single && k > 1, gpu)
        {
            let repacks = operands.map(|matrix| {
                !tiled.reads((product, matrix)) || needs_lines_across(tiled) && matrix.is_k_major()
            });
            let repacked = operands.iter().zip(repacks).filter(|&(_, repacks)| repacks);
            let repacking: f64 =
                repacked.map(|(matrix, _)| cost::of_repacking(product.bytes_of(matrix), gpu)).sum();
            let tiles = tiled.order(product, 1).size();
            for splits in tiled.splits(&average, tiles, gpu) {
                let demand = Demand {
                    tiles: (tiles * splits.count) as f64,
                    depth: (splits.depth + tiled.cut.depth / 2) as f64,
                    bands: 1.0,
                    strips: 1.0,
                    memory: cost::of_memory(product, gpu),
                    is_ordered: tiled.orders(product, splits.count, gpu),
                };
                let cycles = tiled.cycles(product, demand, gpu) + repacking;
                plans.push(SparsePlan { path: Path::Tiled(tiled), splits, repacks, cycles });
            }
        }
        ranked(plans, product, gpu)
    }

    fn best(&self, gpu: &Gpu) -> SparsePlan {
        thread_local!(static ANSWERS: Answers<SparsePlan> = Answers::default());
        remembered(&ANSWERS, &self.product, self, gpu)
    }

    fn enqueue(self, plan: &SparsePlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let (SegmentedJob { segmented, mut product }, Path::Tiled(tiled)) = (self, plan.path) else {
            unreachable!("only tiles are offered")
        };
        for side in (0..2).filter(|&side| plan.repacks[side]) {
            *[&mut product.a, &mut product.b][side] =
                product.repack_along(product.operands(false)[side], false, gpu, queue)?;
        }
        let ends = segmented.indices();
        let (product, indices) = (&product, IndexedSpace::new(&ends[0].values.layout.shape, &ends, []));
        plan.enqueue(product, &segmented.factors.output, queue, |epilogue, queue| {
            let order = tiled.order(product, plan.splits.count);
            let is_ordered = tiled.orders(product, plan.splits.count, gpu);
            let items =
                &list_positions(product, (Picks::Depths, &indices), tiled.cut, &order, is_ordered, queue)?;
            let operands = product.operands(false).map(|matrix| (product, matrix));
            Following { tiled, operands, items, mask: None, is_segmented: true, depth: plan.splits.depth }
                .enqueue(epilogue, gpu, queue)
        })
    }
}
