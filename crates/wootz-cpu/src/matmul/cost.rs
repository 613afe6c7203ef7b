//! The cost model: a plan's time, in cycles of a core that does two vector multiply-adds in each.
//!
//! The constants were measured on AMD Zen 5 with the `sweep` example.

use wootz_kernel::DType;

use super::plan::{Machine, Method, Plan};
use super::problem::{Problem, Side};

/// Handing work to other threads, and waiting for them.
const FORK: f64 = 4000.0;
/// Starting a task and finishing it.
const TASK: f64 = 800.0;
/// A call of the microkernel, or of a copy.
const CALL: f64 = 50.0;
/// Each row of a task that ends where another thread's begins.
const ROW_END: f64 = 100.0;
/// The part of a task by which the last thread is expected to finish late.
const STRAGGLE: f64 = 0.07;
/// Reading a byte from beyond the second-level cache, with nothing else to do.
const READ: f64 = 0.1;
/// The same, behind the microkernel's work.
const PREFETCHED_READ: f64 = 0.03;

/// The bytes that could be read in the time that a run takes to get going.
const RUN_START: f64 = 500.0;

/// The time of `plan` for `problem`, already swapped.
pub fn cycles(plan: &Plan, problem: &Problem, machine: &Machine) -> f64 {
    let [rows, columns, _] = plan.task.map(|size| size as f64);
    let compute = match plan.method {
        Method::Tiles { pack, pairs } => tiles(plan, problem, machine, pack, pairs),
        Method::Dots | Method::Axpys => streamed(plan, problem, machine),
    };
    // Results are usually row-major, so those of a swapped product are transposed on the way out.
    let is_transposed = plan.swapped && problem.sides[1].lines > 1;
    // A core that writes part of a row fetches beyond its end, and takes those lines from another core.
    let ends = if plan.threads > 1 && plan.task[1] < problem.sides[1].lines { rows * ROW_END } else { 0.0 };
    let task = ends
        + TASK
        + compute
        + reading(plan, problem, machine)
        + rows * columns * if is_transposed { 0.8 } else { 0.1 };

    let (tasks, splits) = (plan.tasks(problem), plan.counts(problem)[2]);
    let (fork, straggle) = if plan.threads > 1 { (FORK, STRAGGLE) } else { (0.0, 0.0) };
    let adding =
        if splits > 1 { fork + tasks as f64 * rows * columns * 2.0 / plan.threads as f64 } else { 0.0 };
    fork + task * (tasks.div_ceil(plan.threads) as f64 + straggle) + adding
}

/// The time that a task waits for its operands.
fn reading(plan: &Plan, problem: &Problem, machine: &Machine) -> f64 {
    let ([rows, columns, depth], size) = (plan.task, problem.dtype.size() as f64);
    // A side that fits the cache is still there from a thread's last task.
    let bytes = |side: usize, lines: usize| {
        let whole = problem.batch as f64 * problem.sides[side].lines as f64 * problem.depth as f64 * size;
        (lines * depth) as f64 * size * (whole / machine.cache as f64).powi(2).min(1.0)
    };
    let is_cut_across = !problem.sides[1].is_dense_along() && plan.block[0] < problem.sides[1].lines;
    let right = bytes(1, columns)
        * READ
        * if is_cut_across { 1.0 + RUN_START / (plan.block[0] as f64 * size) } else { 1.0 };
    let passes = columns.div_ceil(plan.block[0]) as f64;
    match plan.method {
        Method::Tiles { pack, .. } => {
            let is_prefetched = !pack[0] && problem.sides[0].is_dense_along();
            let first = if is_prefetched {
                0.0
            } else if pack[0] {
                READ
            } else {
                2.0 * READ
            };
            bytes(0, rows) * (passes * PREFETCHED_READ + first) + if pack[1] { right } else { 0.7 * right }
        }
        Method::Dots | Method::Axpys => {
            // Only the first of the tasks that share a part of the right side waits for it.
            bytes(0, rows) * READ + right / plan.counts(problem)[0] as f64
        }
    }
}

fn tiles(plan: &Plan, problem: &Problem, machine: &Machine, pack: [bool; 2], pairs: bool) -> f64 {
    let ([rows, columns, depth], tile, [left, right]) = (plan.task, machine.tile, problem.sides);
    let (steps, blocks) =
        (depth as f64 / if pairs { 2.0 } else { 1.0 }, depth.div_ceil(plan.block[1]) as f64);
    let multiply = match problem.dtype.widened() {
        DType::F32 | DType::F64 => 0.5,
        _ => 2.0,
    };
    // A step is bound by its multiplications, its loads or the latency of one addition.
    let one_tile = |rows: usize, vectors: usize| {
        let rows = rows.next_multiple_of(tile.rows / 2) as f64;
        let step = (rows * vectors as f64 * multiply).max((rows + 2.0 * vectors as f64) * 0.55).max(4.0);
        if rows == 0.0 || vectors == 0 { 0.0 } else { steps * step + blocks * (CALL + rows * vectors as f64) }
    };
    let vectors = columns.div_ceil(tile.lanes);
    let one_panel = |rows| {
        (vectors / tile.vectors) as f64 * one_tile(rows, tile.vectors)
            + one_tile(rows, vectors % tile.vectors)
    };
    let multiplying = (rows / tile.rows) as f64 * one_panel(tile.rows) + one_panel(rows % tile.rows);

    let per_vector = |cycles: f64| cycles / tile.lanes as f64;
    let is_single = problem.dtype.widened().size() == 4;
    let left_cost = match pack[0] {
        true if left.is_dense_along() => per_vector(2.0),
        true if left.is_dense_across() => 0.3,
        true => 1.5,
        // Each step of each panel touches another cache line, and far apart they collide in the cache.
        false if !left.is_dense_along() => columns as f64 * spread(&left, problem) * 0.005,
        false => 0.0,
    };
    let right_cost = match pack[1] {
        true if right.is_dense_across() => per_vector(3.0),
        true if right.is_dense_along() && is_single => per_vector(10.0),
        true => 1.5,
        false => per_vector(rows as f64 * spread(&right, problem) * 0.1),
    };
    let calls = pack.iter().filter(|&&packed| packed).count() as f64 * blocks * CALL;
    multiplying + calls + steps * (rows as f64 * left_cost + columns as f64 * right_cost)
}

/// How far the steps of a side are spread out in memory: 0 if they follow each other, 1 from a page on.
fn spread(side: &Side, problem: &Problem) -> f64 {
    ((side.strides[1].unsigned_abs() * problem.dtype.size()) as f64 / 4096.0).min(1.0)
}

fn streamed(plan: &Plan, problem: &Problem, machine: &Machine) -> f64 {
    let ([rows, columns, depth], lanes) = (plan.task, machine.tile.lanes);
    let per_vector = (rows as f64 * 0.5).max(0.6) + if problem.dtype.is_half() { 0.4 } else { 0.0 };
    let widening = (rows * depth) as f64 * if problem.sides[0].is_dense_along() { 0.0 } else { 1.0 };
    widening
        + if plan.method == Method::Dots {
            columns.next_multiple_of(4) as f64
                * (depth.div_ceil(lanes) as f64 * per_vector + 3.0 + 4.0 * rows as f64)
        } else {
            depth as f64 * (columns.div_ceil(lanes) as f64 * per_vector + 2.0 + rows as f64)
                + (depth % 8 * rows) as f64 * CALL / 4.0
        }
}
