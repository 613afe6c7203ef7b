//! Running the tasks of a product, whoever made them.

use std::cell::RefCell;

use wootz_kernel::{Matmul, Memory, QuantizedMatmul, Result};

use super::Task;
use super::loader::{Loader, Paired, Strided};
use super::plan::{Method, Plan};
use super::problem::Problem;
use super::quantized::{PackedMatrix, Unpacking, Weights};
use super::sink::Sink;
use super::sparse::{Masks, Pattern, Scaled};
use super::streamed::Streamed;
use super::tiled::Tiled;
use crate::data::{Array, Matrix};
use crate::runtime::{Launch, carve, piece, scratch_bytes};

/// One matrix of a side, as lines by steps.
#[derive(Clone, Copy)]
pub enum Factor<'a> {
    /// Its elements lie in memory.
    Dense(Matrix<'a>),
    /// They are made from codes.
    Packed(PackedMatrix<'a>),
}

impl<'a> Factor<'a> {
    /// The matrix of a side that is known not to be packed.
    pub fn dense(&self) -> Matrix<'a> {
        let Self::Dense(matrix) = self else { unreachable!("this side is never packed") };
        *matrix
    }

    /// The one that lies further on: by elements if it is dense, and by an index if it is packed.
    ///
    /// # Safety
    ///
    /// The distance comes from an index that is in range.
    pub unsafe fn moved(&self, distance: isize) -> Self {
        // SAFETY: such an index keeps a matrix inside its buffer.
        unsafe {
            match self {
                Self::Dense(matrix) => Self::Dense(matrix.moved(distance)),
                Self::Packed(weights) => Self::Packed(weights.picked(distance)),
            }
        }
    }
}

/// A task, with the matrices of the left side and of the right.
pub type Job<'a> = (Task, [Factor<'a>; 2]);

/// Computes a job, with its masks, in some scratch memory. A small product would notice each copy of a job.
type MainLoop<'l> = dyn Fn(&Job, Option<Pattern>, &mut [u8]) + Sync + 'l;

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
    /// The first element of each matrix of the left side and of the right, unless it is packed.
    operands: [Option<Array<'a>>; 2],
    /// The matrices of the side that is.
    weights: Option<Weights<'a>>,
}

impl<'a> Product<'a> {
    /// By a plan for its problem. The weights of `quantized` take the place of `b`.
    pub fn new(
        launch: &'a Launch<'a>,
        matmul: &'a Matmul,
        quantized: Option<&'a QuantizedMatmul>,
        problem: &Problem,
        plan: &Plan,
    ) -> Self {
        let mut views = [Some(&matmul.a), quantized.is_none().then_some(&matmul.b)];
        if plan.swapped {
            views.reverse();
        }
        let operands = views.map(|view| Some(Array::in_order(launch, view?, 0..problem.batch_axes)));
        let weights = quantized.map(|product| Weights::new(launch, product, problem.batch_axes));
        let splits = problem.depth.div_ceil(plan.task[2]);
        Product {
            launch,
            matmul,
            problem: problem.swapped(plan.swapped),
            plan: *plan,
            splits,
            operands,
            weights,
        }
    }

    /// The matrices from which a result comes.
    pub fn sides(&self, result: usize) -> [Factor<'a>; 2] {
        let Problem { depth, sides, batch, .. } = &self.problem;
        let factor = |side: usize| match &self.operands[side] {
            // SAFETY: a side's lines and depth are the axes that its array left out.
            Some(firsts) => Factor::Dense(unsafe {
                firsts.matrix_at(result % batch, [sides[side].lines, *depth], sides[side].strides)
            }),
            None => Factor::Packed(self.weights.as_ref().expect("it is packed").matrix_at(result % batch)),
        };
        [factor(0), factor(1)]
    }

    /// Runs the plan's own tasks.
    pub fn run_all(&self) -> Result<()> {
        self.run(None, self.plan.tasks(&self.problem), &|index| {
            let task = self.task(index);
            (task.clone(), self.sides(task.result))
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
            self.launch.for_each(count, bytes, &|index, scratch| match &job(index) {
                // SAFETY: tasks are disjoint.
                (task, _) if task.depth.is_empty() => unsafe { sink.clear(task, scratch) },
                job => {
                    let pattern = masks.map(|masks| masks.pattern(job.0.result % self.problem.batch));
                    body(job, pattern, scratch);
                }
            })
        };
        let Method::Tiles { pack, pairs } = self.plan.method else {
            let streamed = Streamed::new(simd, sink, &self.plan, self.problem.format());
            return for_each_job(streamed.scratch(), &|(task, sides), pattern, scratch| {
                streamed.run(task, sides, pattern, scratch);
            });
        };
        let tiled = Tiled::new(simd, sink, &self.plan, pack, pairs, masks.map(|masks| masks.block));
        let parts = [tiled.scratch(), if self.weights.is_some() { Unpacking::STAGE } else { 0 }];
        for_each_job(scratch_bytes(&parts), &|(task, [left, right]), pattern, scratch| {
            let [scratch, mut stage] = carve(scratch, parts);
            let mut loader = |side| match side {
                &Factor::Dense(matrix) if pairs => AnyLoader::Paired(Paired(Strided(simd, matrix))),
                &Factor::Dense(matrix) => AnyLoader::Strided(Strided(simd, matrix)),
                Factor::Packed(weights) => {
                    let stage = RefCell::new(std::mem::take(&mut stage));
                    AnyLoader::Unpacking(Unpacking { simd, weights, pairs, stage })
                }
            };
            let (left, right) = (loader(left), loader(right));
            let (loaders, mut task) = ([left.get(), right.get()], task.clone());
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

/// Holds a side's loader without an allocation.
enum AnyLoader<'a> {
    Strided(Strided<'a>),
    Paired(Paired<'a>),
    Unpacking(Unpacking<'a>),
}

impl AnyLoader<'_> {
    fn get(&self) -> &dyn Loader {
        match self {
            Self::Strided(loader) => loader,
            Self::Paired(loader) => loader,
            Self::Unpacking(loader) => loader,
        }
    }
}
