//! The matrix product: a [`plan`] cuts it into independent tasks, each of which runs one of two main loops,
//! [`tiled`] or [`streamed`], into a [`sink`].

mod cost;
mod loader;
mod microkernel;
mod packing;
mod plan;
mod problem;
mod sink;
mod streamed;
mod tiled;

use std::ops::Range;

pub use plan::{Machine, Plan, ranked_plan};
pub use problem::Problem;
use wootz_kernel::{Matmul, Memory, ReduceOp, Result};

use self::loader::{Paired, Strided};
use self::microkernel::microkernel;
use self::plan::Method;
use self::sink::Sink;
use self::streamed::Streamed;
use self::tiled::Tiled;
use crate::data::{Array, Matrix};
use crate::expr::BLOCK;
use crate::kernels::{folder, for_each_unit};
use crate::runtime::{Launch, carve, piece, scratch_bytes};

/// A part of one result, summed over a part of `k`.
struct Task {
    /// Which of the sink's matrices.
    result: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    depth: Range<usize>,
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
    product.multiply(&Sink::dense(launch, &partials, problem))?;
    product.add_up(partials.host_bytes().expect("the CPU's memory is the host's"), splits, &sink)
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
        let kernel = microkernel(simd, sink.dtype, pairs);
        let tiled = Tiled::new(&*kernel, sink, self.plan, pack);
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

    /// Sums the splits' results in their order.
    fn add_up(&self, partials: &[u8], splits: usize, sink: &Sink) -> Result<()> {
        let ([height, width], size) = (self.problem.shape(), sink.dtype.size());
        let fold = folder(self.launch.simd, ReduceOp::Sum, sink.dtype);
        let block = [(BLOCK / width).max(1), width.min(BLOCK)];
        let (down, across) = (height.div_ceil(block[0]), width.div_ceil(block[1]));
        let parts = [BLOCK * size, sink.scratch];
        for_each_unit(
            self.launch,
            self.problem.batch * down * across,
            scratch_bytes(&parts),
            |unit, scratch| {
                let (result, rows) = (unit / across / down, piece(unit / across % down, block[0], height));
                let columns = piece(unit % across, block[1], width);
                let start = ((result * height + rows.start) * width + columns.start) * size;
                let [sums, registers] = carve(scratch, [rows.len() * columns.len() * size, parts[1]]);
                for (split, partial) in partials.chunks_exact(partials.len() / splits).enumerate() {
                    let partial = &partial[start..][..sums.len()];
                    if split == 0 { sums.copy_from_slice(partial) } else { fold.accumulate(partial, sums) }
                }
                // SAFETY: the units are disjoint, and each is one task's.
                unsafe {
                    sink.finish(
                        &Task { result, rows, columns, depth: 0..self.problem.depth },
                        sums,
                        registers,
                    )
                };
            },
        )
    }
}
