//! Products over segments of `k`: a batch whose tasks are cut by the lengths of their sums.

use wootz_kernel::{Indices, Result, SegmentedMatmul};

use super::balance::{WRITE, balance};
use super::legal_plan;
use crate::Cpu;
use crate::indexing::{SKIPPED, resolve_all};
use crate::matmul::product::{Factor, Product};
use crate::matmul::{Machine, Plan, Problem, Task};
use crate::runtime::Launch;

/// The least `k` that is planned for, so that a segment of any length goes in blocks that are deep enough.
const LEAST_DEPTH: usize = 256;
/// Tasks are cut at multiples of this many lines, which fill the tiles of every instruction set.
const LINES: usize = 48;

/// The plan of this rank, and the problem that it is for.
pub fn segmented_plan(cpu: &Cpu, product: &SegmentedMatmul, rank: usize) -> Option<(Problem, Plan)> {
    let mut problem = Problem::folding(&product.factors.a, &product.factors.b, |_| false);
    // A segment may start in the middle of a pair.
    problem.sides.iter_mut().for_each(|side| side.even = false);
    // Segments usually share `k` between them.
    let depth = problem.depth.div_ceil(problem.batch).max(LEAST_DEPTH).min(problem.depth);
    let mut plan = legal_plan(&Problem { depth, ..problem }, &Machine::new(cpu, &problem), rank, |_| true)?;
    plan.task[2] = problem.depth.div_ceil(depth.div_ceil(plan.task[2]));
    Some((problem, plan))
}

/// Runs a [`SegmentedMatmul`].
pub fn segmented_matmul(
    launch: &Launch,
    segmented: &SegmentedMatmul,
    problem: &Problem,
    plan: &Plan,
) -> Result<()> {
    // A start and an end are the two digits of one offset.
    let (bounds, base) = (segmented.bounds(), problem.depth + 1);
    let indices = [(0, 1), (1, base as isize)].map(|(which, step)| Indices {
        values: segmented.segments[which].clone(),
        bounds,
        step,
    });
    let (segments, verdict) = resolve_all(launch, &indices)?;

    let dense = segmented.factors.dense();
    let product = Product::new(launch, &dense, None, problem, plan);
    let tasks = (0..plan.tasks(&product.problem)).map(|index| product.task(index)).filter_map(|task| {
        let digits =
            Some(segments[task.result % problem.batch]).filter(|&digits| digits != SKIPPED)? as usize;
        let (start, split) = (digits % base, task.result / problem.batch);
        let cut = |split: usize| start + (digits / base).saturating_sub(start) * split / product.splits;
        Some(Task { depth: cut(split)..cut(split + 1), ..task })
    });
    let work =
        |task: &Task| (task.rows.len() * task.columns.len()) as f64 * (task.depth.len() + WRITE) as f64;
    let tasks = balance(launch.memory, tasks, launch.threads, [LINES; 2], work)?;
    product.run(None, tasks.len(), &|index| {
        let (task, mut sides) = (&tasks[index], product.sides(tasks[index].result));
        if !task.depth.is_empty() {
            sides = sides
                .map(|side| Factor::Dense(side.dense().part(0..side.dense().shape()[0], task.depth.clone())));
        }
        (Task { depth: 0..task.depth.len(), ..task.clone() }, sides)
    })?;
    verdict
}
