//! Plans for matrix products: list the legal ones of every path, cost each, and take the cheapest.
//!
//! The path and the splits of K fix the order of the sums, so they are chosen from the operands alone.

pub mod cost;
pub mod epilogue;
mod gemv;
pub mod multistage;
pub mod product;
pub mod quantized;
pub mod schedule;
pub mod sparse;
pub mod wgmma;

use std::fmt;

use wootz_kernel::{Matmul, Result};

use self::epilogue::{Effort, Epilogue};
use self::gemv::Gemv;
use self::multistage::Multistage;
use self::product::Product;
use self::schedule::Splits;
use self::wgmma::Wgmma;
use super::{Answers, Job, Plans, remembered};
use crate::Gpu;
use crate::launch::Queue;

/// Up to this many rows or columns, no tile beats GEMV.
const ALWAYS_GEMV: usize = 4;

#[derive(Clone, Copy)]
enum Path {
    Gemv(Gemv),
    Multistage(Multistage),
    Wgmma(Wgmma),
}

#[derive(Clone, Copy)]
pub struct MatmulPlan {
    path: Path,
    splits: Splits,
    /// Whether `a`, and whether `b`, is first copied into lines that the path can read.
    repacks: [bool; 2],
    cycles: f64,
}

pub struct MatmulJob<'a> {
    product: Product,
    epilogue: Epilogue<'a>,
}

impl<'a> MatmulJob<'a> {
    pub fn new(matmul: &'a Matmul) -> MatmulJob<'a> {
        let product = Product::new(matmul);
        MatmulJob { epilogue: Epilogue::of(matmul, &product), product }
    }

    /// Puts first the tile that suits the epilogue best, among those that give the same bits as the first.
    fn retile(&self, plans: &mut [MatmulPlan], gpu: &Gpu) {
        let unsplit = |plan: &MatmulPlan| match plan.path {
            Path::Wgmma(tile) if plan.splits.count == 1 => Some(tile),
            _ => None,
        };
        let (product, effort) = (&self.product, self.epilogue.effort());
        for plan in plans.iter_mut() {
            if let Some(tile) = unsplit(plan) {
                plan.cycles =
                    tile.cycles(product, plan.splits, effort, gpu) + cost::of_helpers(product, plan, gpu);
            }
        }
        let Some(first) = unsplit(&plans[0]) else { return };
        let rivals =
            (0..plans.len()).filter(|&at| unsplit(&plans[at]).is_some_and(|tile| tile.swap == first.swap));
        if let Some(best) = rivals.min_by(|&x, &y| plans[x].cycles.total_cmp(&plans[y].cycles)) {
            plans.swap(0, best);
        }
    }
}

impl Job for MatmulJob<'_> {
    type Plan = MatmulPlan;

    fn plans(&self, gpu: &Gpu) -> Plans<MatmulPlan> {
        let (product, mut plans) = (&self.product, Plans::new());
        let mut offer = |plan: MatmulPlan| {
            plans.push(MatmulPlan { cycles: plan.cycles + cost::of_helpers(product, &plan, gpu), ..plan });
        };
        gemv::offer_plans(product, gpu, &mut offer);
        if product.a.rows.min(product.b.rows) > ALWAYS_GEMV {
            let has_wgmma = wgmma::takes(product, gpu);
            if has_wgmma {
                wgmma::offer_plans(product, Effort::plain(product), gpu, &mut offer);
            }
            multistage::offer_plans(product, has_wgmma, gpu, &mut offer);
        }
        plans.sort_by(|x, y| x.cycles.total_cmp(&y.cycles));
        self.retile(&mut plans, gpu);
        plans
    }

    fn best(&self, gpu: &Gpu) -> MatmulPlan {
        thread_local!(static ANSWERS: Answers<MatmulPlan> = Answers::default());
        remembered(&ANSWERS, (&self.product, self.epilogue.effort()), self, gpu)
    }

    fn cycles(plan: &MatmulPlan) -> Option<f64> {
        Some(plan.cycles)
    }

    fn enqueue(self, plan: &MatmulPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let MatmulJob { mut product, epilogue } = self;
        product.repack_operands(plan.repacks, gpu, queue)?;
        let multiply = |epilogue: &Epilogue, queue: &mut dyn Queue| match plan.path {
            Path::Gemv(gemv) => gemv.enqueue(&product, plan.splits, epilogue, queue),
            Path::Multistage(tile) => tile.enqueue(&product, plan.splits, epilogue, gpu, queue),
            Path::Wgmma(tile) => tile.enqueue(&product, plan.splits, epilogue, gpu, queue),
        };
        epilogue.enqueue_product(&product, plan.splits.count, queue, multiply)
    }
}

impl fmt::Display for MatmulPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path {
            Path::Gemv(gemv) => gemv.fmt(f)?,
            Path::Multistage(tile) => tile.fmt(f)?,
            Path::Wgmma(tile) => tile.fmt(f)?,
        }
        self.splits.fmt(f)?;
        write_repacks(self.repacks, f)
    }
}

fn write_repacks(repacks: [bool; 2], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.write_str(match repacks {
        [false, false] => "",
        [true, false] => ", a repacked",
        [false, true] => ", b repacked",
        [true, true] => ", a and b repacked",
    })
}
