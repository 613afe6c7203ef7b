//! Plans for masked, gathered and segmented products.
//!
//! GEMV reads its masks or indices itself. A tiled product takes two steps: a small launch lists the tiles that have
//! work, and one of the two main loops follows that list.

mod blocks;
mod gathered;
mod gathering;
mod items;
mod masked;
mod segmented;
mod tiled;

use std::fmt;

use wootz_kernel::{Factors, Formula, Result, View};

pub use self::gathered::GatheredJob;
pub use self::gathering::Gathering;
pub use self::items::{Cut, Items, Picks, list_positions, list_runs};
pub use self::masked::MaskedJob;
pub use self::segmented::SegmentedJob;
use self::tiled::Tiled;
use super::epilogue::Epilogue;
use super::gemv::Gemv;
use super::product::{Matrix, Product};
use super::schedule::Splits;
use super::{cost, write_repacks};
use crate::Gpu;
use crate::launch::Queue;
use crate::plan::Plans;
use crate::plan::space::Space;

#[derive(Clone, Copy)]
enum Path {
    Gemv(Gemv),
    Tiled(Tiled),
    /// Tiles over runs of positions.
    Runs(Tiled),
}

#[derive(Clone, Copy)]
pub struct SparsePlan {
    path: Path,
    splits: Splits,
    /// Whether `a`, and whether `b`, is first copied into lines that the path can read.
    repacks: [bool; 2],
    cycles: f64,
}

impl SparsePlan {
    /// Has `multiply` enqueue a product that ends in `output`, by way of partial sums if K is split.
    fn enqueue(
        &self,
        product: &Product,
        output: &View,
        queue: &mut dyn Queue,
        multiply: impl FnOnce(&Epilogue, &mut dyn Queue) -> Result<()>,
    ) -> Result<()> {
        let (formula, outputs) = (Formula::product(product.dtype), std::slice::from_ref(output));
        let epilogue = Epilogue::new(&formula, outputs, product.dtype, 1.0, None, product);
        epilogue.enqueue_product(product, self.splits.count, queue, multiply)
    }
}

impl fmt::Display for SparsePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path {
            Path::Gemv(gemv) => gemv.fmt(f)?,
            Path::Tiled(tiled) => tiled.fmt(f)?,
            Path::Runs(tiled) => write!(f, "runs by {tiled}")?,
        }
        self.splits.fmt(f)?;
        write_repacks(self.repacks, f)
    }
}

/// Adds the cost of summing the splits, and puts the cheapest first.
fn ranked(mut plans: Plans<SparsePlan>, product: &Product, gpu: &Gpu) -> Plans<SparsePlan> {
    for plan in &mut plans {
        plan.cycles += cost::of_summing(product, plan.splits.count, gpu);
    }
    plans.sort_by(|x, y| x.cycles.total_cmp(&y.cycles));
    plans
}

/// The product of `factors`, with its batch axes collapsed as far as `others` allow, which get theirs too.
fn batched<'a>(
    factors: &'a Factors,
    others: impl IntoIterator<Item = (&'a View, &'a mut Matrix)>,
) -> Product {
    let Factors { a: of_a, b: of_b, allow_tf32, .. } = factors;
    let (mut a, mut b, rank) = (Matrix::of(of_a), Matrix::of(of_b).turned(), of_a.layout.rank() - 2);
    let (views, matrices): (Vec<_>, Vec<_>) = others.into_iter().unzip();
    let layouts = [of_a, of_b].into_iter().chain(views).map(|view| view.layout.select(0..rank));
    let space = Space::new(&of_a.layout.shape[..rank], layouts);
    let padding = usize::from(space.rank() == 2);
    for (matrix, layout) in [&mut a, &mut b].into_iter().chain(matrices).zip(&space.layouts) {
        matrix.batch_strides = [0][..padding].iter().chain(&layout.strides).copied().collect();
    }
    let batch = [1][..padding].iter().chain(space.shape.iter()).copied().collect();
    Product { dtype: of_a.dtype, allow_tf32: *allow_tf32, batch, a, b }
}
