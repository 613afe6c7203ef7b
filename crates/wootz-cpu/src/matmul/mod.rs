//! The matrix product: a [`plan`] cuts it into independent tasks, each of which runs one of two main loops,
//! [`tiled`] or [`streamed`], into a [`sink`].

pub mod cost;
mod loader;
mod microkernel;
mod packing;
mod plan;
mod problem;
mod sink;
mod streamed;
mod subnormal;
mod tiled;

use std::ops::Range;

pub use cost::useful_threads;
pub use loader::{Loader, Paired, Strided};
pub use packing::line_pitch;
pub use plan::{Machine, Plan, cut, ranked_plan};
pub use problem::Problem;
pub use sink::Sink;
pub use subnormal::LeastExponent;
use wootz_kernel::{Matmul, Memory, Result};

use self::plan::Method;
use self::streamed::Streamed;
use self::tiled::Tiled;
use crate::data::{Array, Matrix};
use crate::runtime::{Launch, piece};

/// A part of one result, summed over a part of `k`.
pub struct Task {
    /// Which of the sink's matrices.
    pub result: usize,
    /// Its rows.
    pub rows: Range<usize>,
    /// Its columns.
    pub columns: Range<usize>,
    /// The part of `k`, which means nothing to a sink.
    pub depth: Range<usize>,
}

/// Runs a [`Matmul`] by a plan for its [`Problem`].
pub fn matmul(launch: &Launch, matmul: &Matmul, problem: &Problem, plan: &Plan) -> Result<()> {
    let problem = &problem.swapped(plan.swapped);
    let views = if plan.swapped { [&matmul.b, &matmul.a] } else { [&matmul.a, &matmul.b] };
    let operands = views.map(|view| Array::in_order(launch, view, 0..problem.batch_axes));
    let product = Product { launch, problem, plan, operands };
    let sink = Sink::new(launch, matmul, problem, plan.swapped);
    let splits = problem.depth.div_ceil(plan.task[2]);
    if splits == 1 {
        return product.multiply(&sink);
    }
    let [rows, columns] = problem.shape();
    let partials =
        launch.allocate((problem.batch * rows * columns).saturating_mul(splits * sink.dtype.size()))?;
    product.multiply(&Sink::dense(launch, &partials, problem.shape(), sink.dtype))?;
    sink.add_up(launch, partials.host_bytes().expect("the CPU's memory is the host's"), splits)
}

struct Product<'a> {
    launch: &'a Launch<'a>,
    problem: &'a Problem,
    plan: &'a Plan,
    /// The first element of each matrix of the left side and of the right.
    operands: [Array<'a>; 2],
}

impl Product<'_> {
    /// Sends each split's sums to the sink, as a batch of its own.
    fn multiply(&self, sink: &Sink) -> Result<()> {
        let simd = self.launch.simd;
        let Method::Tiles { pack, pairs } = self.plan.method else {
            let streamed = Streamed::new(simd, sink, self.plan);
            return self.for_each_task(streamed.scratch(), |task, sides, scratch| {
                streamed.run(&task, sides, scratch)
            });
        };
        let tiled = Tiled::new(simd, sink, self.plan, pack, pairs);
        self.for_each_task(tiled.scratch(), |task, sides, scratch| {
            let [left, right] = sides.map(|side| Strided(simd, side));
            if pairs {
                let depth = task.depth.start / 2..task.depth.end.div_ceil(2);
                tiled.run(&Task { depth, ..task }, [&Paired(left), &Paired(right)], scratch);
            } else {
                tiled.run(&task, [&left, &right], scratch);
            }
        })
    }

    fn for_each_task(
        &self,
        scratch: usize,
        body: impl Fn(Task, [Matrix; 2], &mut [u8]) + Sync,
    ) -> Result<()> {
        let (&Problem { depth, sides, batch, .. }, size) = (self.problem, self.plan.task);
        let counts = self.plan.counts(self.problem);
        self.launch.for_each(batch * counts[0] * counts[1] * counts[2], scratch, &|index, scratch| {
            // Neighbouring tasks share a part of the right side.
            let (down, index) = (index % counts[0], index / counts[0]);
            let (across, result) = (index % counts[1], index / counts[1]);
            let task = Task {
                result,
                rows: piece(down, size[0], sides[0].lines),
                columns: piece(across, size[1], sides[1].lines),
                depth: piece(result / batch, size[2], depth),
            };
            // SAFETY: a side's lines and depth are the axes that its array left out.
            let matrix = |side: usize| unsafe {
                self.operands[side].matrix_at(result % batch, [sides[side].lines, depth], sides[side].strides)
            };
            body(task, [matrix(0), matrix(1)], scratch);
        })
    }
}
