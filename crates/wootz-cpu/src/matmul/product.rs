//! Running the tasks of a product, whoever made them.

use wootz_kernel::{Matmul, Memory, Result};

use super::Task;
use super::loader::{Loader, Paired, Strided};
use super::plan::{Method, Plan};
use super::problem::Problem;
use super::sink::Sink;
use super::sparse::{Masks, Pattern, Scaled};
use super::streamed::Streamed;
use super::tiled::Tiled;
use crate::data::{Array, Matrix};
use crate::runtime::{Launch, piece};

/// A task, with the matrices of the left side and of the right.
pub type Job<'a> = (Task, [Matrix<'a>; 2]);

/// Computes a job, with its masks, in some scratch memory.
type MainLoop<'l> = dyn Fn(Job, Option<Pattern>, &mut [u8]) + Sync + 'l;

/// A product, as its plan has turned it.
pub struct Product<'a> {
    launch: &'a Launch<'a>,
    matmul: &'a Matmul,
    /// Swapped if the plan says so.
    pub problem: Problem,
    /// The sizes of its tasks are the most that a job may have.
    pub plan: Plan,
    /// The parts of `k` whose sums are added up afterwards. Each has a batch of results of its own.
    pub splits: usize,
    /// The first element of each matrix of the left side and of the right.
    operands: [Array<'a>; 2],
}

impl<'a> Product<'a> {
    /// By a plan for its problem.
    pub fn new(launch: &'a Launch<'a>, matmul: &'a Matmul, problem: &Problem, plan: &Plan) -> Self {
        let views = if plan.swapped { [&matmul.b, &matmul.a] } else { [&matmul.a, &matmul.b] };
        let operands = views.map(|view| Array::in_order(launch, view, 0..problem.batch_axes));
        let splits = problem.depth.div_ceil(plan.task[2]);
        Product { launch, matmul, problem: problem.swapped(plan.swapped), plan: *plan, splits, operands }
    }

    /// The matrices from which a result comes.
    pub fn sides(&self, result: usize) -> [Matrix<'a>; 2] {
        let Problem { depth, sides, batch, .. } = self.problem;
        // SAFETY: a side's lines and depth are the axes that its array left out.
        [0, 1].map(|side| unsafe {
            self.operands[side].matrix_at(result % batch, [sides[side].lines, depth], sides[side].strides)
        })
    }

    /// One of the plan's own tasks. Neighbours share a part of the right side.
    pub fn task(&self, index: usize) -> Task {
        let (Problem { depth, sides, batch, .. }, size) = (self.problem, self.plan.task);
        let counts = self.plan.counts(&self.problem);
        let (down, index) = (index % counts[0], index / counts[0]);
        let (across, result) = (index % counts[1], index / counts[1]);
        Task {
            result,
            rows: piece(down, size[0], sides[0].lines),
            columns: piece(across, size[1], sides[1].lines),
            depth: piece(result / batch, size[2], depth),
        }
    }

    /// Runs `count` jobs, whose tasks must be disjoint, and adds up the splits.
    pub fn run(
        &self,
        masks: Option<&Masks>,
        count: usize,
        job: &(dyn Fn(usize) -> Job<'a> + Sync),
    ) -> Result<()> {
        let (launch, problem) = (self.launch, &self.problem);
        let sink = Sink::new(launch, self.matmul, problem, self.plan.swapped);
        if self.splits == 1 {
            return self.multiply(&sink, masks, count, job);
        }
        let [rows, columns] = problem.shape();
        let partials = launch
            .allocate((problem.batch * rows * columns).saturating_mul(self.splits * sink.dtype.size()))?;
        self.multiply(&Sink::dense(launch, &partials, problem.shape(), sink.dtype), masks, count, job)?;
        sink.add_up(launch, partials.host_bytes().expect("the CPU's memory is the host's"), self.splits)
    }

    fn multiply(
        &self,
        sink: &Sink,
        masks: Option<&Masks>,
        count: usize,
        job: &(dyn Fn(usize) -> Job<'a> + Sync),
    ) -> Result<()> {
        let simd = self.launch.simd;
        let for_each_job = |bytes, body: &MainLoop| {
            self.launch.for_each(count, bytes, &|index, scratch| match job(index) {
                // SAFETY: tasks are disjoint.
                (task, _) if task.depth.is_empty() => unsafe { sink.clear(&task, scratch) },
                job => {
                    let pattern = masks.map(|masks| masks.pattern(job.0.result % self.problem.batch));
                    body(job, pattern, scratch);
                }
            })
        };
        let Method::Tiles { pack, pairs } = self.plan.method else {
            let streamed = Streamed::new(simd, sink, &self.plan);
            return for_each_job(streamed.scratch(), &|(task, sides), pattern, scratch| {
                streamed.run(&task, sides, pattern, scratch);
            });
        };
        let tiled = Tiled::new(simd, sink, &self.plan, pack, pairs, masks.map(|masks| masks.block));
        for_each_job(tiled.scratch(), &|(mut task, sides), pattern, scratch| {
            let (strided, paired) =
                (sides.map(|side| Strided(simd, side)), sides.map(|side| Paired(Strided(simd, side))));
            let loaders: [&dyn Loader; 2] =
                if pairs { [&paired[0], &paired[1]] } else { [&strided[0], &strided[1]] };
            if pairs {
                task.depth = task.depth.start / 2..task.depth.end.div_ceil(2);
            }
            let Some(pattern) = pattern else { return tiled.run(&task, loaders, None, scratch) };
            let [left, right] =
                [0, 1].map(|side| Scaled { simd, loader: loaders[side], pattern, side, pairs });
            tiled.run(&task, [&left, &right], Some(pattern), scratch);
        })
    }
}
