//! The cost model: a plan's time, in cycles of a core that does two vector multiply-adds in each.
//!
//! The constants were measured on AMD Zen 3 and Zen 5 with the `cpu_sweep` example.

use wootz_kernel::Kind;

use super::plan::{Machine, Method, Plan};
use super::problem::{Problem, Side};
use super::quantized::has_own_loops;
use super::streams::{LINES, STEPS};

/// Handing work to other threads, and waiting for them.
const FORK: f64 = 3500.0;
/// What each thread adds to that.
const HANDSHAKE: f64 = 250.0;
/// Starting a task and finishing it.
pub const TASK: f64 = 800.0;
/// A call of the microkernel, or of a copy.
pub const CALL: f64 = 50.0;
/// Each row of a task that ends where another thread's begins.
const ROW_END: f64 = 100.0;
/// Writing one partial sum of a split product, and adding it up later.
pub const PARTIAL: f64 = 2.0;
/// The part of a task by which the last thread is expected to finish late.
pub const STRAGGLE: f64 = 0.07;
/// Reading a byte from beyond the second-level cache, with nothing else to do.
pub const READ: f64 = 0.1;
/// The same, by a microkernel that reads its right side in place.
const IN_PLACE_READ: f64 = 0.08;
/// The same, by a streaming loop.
const STREAMED_READ: f64 = 0.06;
/// The same, ahead of the microkernel's work.
pub const PREFETCHED_READ: f64 = 0.03;
/// The bytes that could be read in the time that a run takes to get going.
const RUN_START: f64 = 500.0;
/// The bytes of a page, and of one way of the first-level cache.
pub const PAGE: usize = 4096;

/// The time of `plan` for `problem`, already swapped.
pub fn cycles(plan: &Plan, problem: &Problem, machine: &Machine) -> f64 {
    let compute = match plan.method {
        Method::Tiles { pack, pairs } => {
            multiplying(plan, problem, machine, pairs) + packing(plan, problem, machine, pack, pairs)
        }
        Method::Dots | Method::Axpys => streaming(plan, problem, machine),
    };
    let task = TASK + compute + reading(plan, problem, machine) + writing(plan, problem);

    let (tasks, threads) = (plan.tasks(problem), plan.threads as f64);
    let (fork, straggle) = (fork(plan.threads), if plan.threads > 1 { STRAGGLE } else { 0.0 });
    let partials = tasks as f64 * (plan.task[0] * plan.task[1]) as f64;
    let adding = if plan.task[2] < problem.depth { fork + partials * PARTIAL / threads } else { 0.0 };
    fork + task * (tasks.div_ceil(plan.threads) as f64 + straggle) + adding
}

/// The time that it takes to start this many threads on a round of tasks, and to wait for them.
pub fn fork(threads: usize) -> f64 {
    if threads > 1 { FORK + HANDSHAKE * threads as f64 } else { 0.0 }
}

/// The threads beyond which work of this many cycles gets no quicker, but at least two.
pub fn useful_threads(cycles: f64) -> usize {
    // Rounded up to a power of two, which can be cut in many ways.
    ((cycles / HANDSHAKE).sqrt() as usize).clamp(2, usize::MAX / 2).next_power_of_two()
}

/// The time that a task waits for its operands.
fn reading(plan: &Plan, problem: &Problem, machine: &Machine) -> f64 {
    let ([rows, columns, depth], sizes) =
        (plan.task, problem.sides.map(|side| side.element_bytes(problem.dtype)));
    // A side that fits the cache is still there from a thread's last task.
    let bytes = |side: usize, lines: usize| {
        let size = sizes[side];
        let whole = problem.batch as f64 * problem.sides[side].lines as f64 * problem.depth as f64 * size;
        (lines * depth) as f64 * size * (whole / machine.cache as f64).powi(2).min(1.0)
    };
    let [left, right] = problem.sides;
    let is_cut_across = !right.is_dense_along() && plan.block[0] < right.lines;
    let is_cut_along = right.is_dense_along() && plan.block[1] < problem.depth;
    let run = if is_cut_across {
        plan.block[0]
    } else if is_cut_along {
        plan.block[1]
    } else {
        usize::MAX
    };
    let restarts = RUN_START / (run as f64 * sizes[1]);
    let (left_bytes, right_bytes) = (bytes(0, rows), bytes(1, columns) * (1.0 + restarts));
    let Method::Tiles { pack, .. } = plan.method else {
        // Only the first of the tasks that share a part of the right side waits for it.
        return left_bytes * READ + right_bytes * STREAMED_READ / plan.counts(problem)[0] as f64;
    };
    let first_left = match pack[0] {
        true => READ,
        false if left.is_dense_along() => 0.0,
        // A panel uses only a part of each cache line.
        false => 2.0 * READ,
    };
    let passes = columns.div_ceil(plan.block[0]) as f64;
    left_bytes * (first_left + passes * PREFETCHED_READ)
        + right_bytes * if pack[1] { READ } else { IN_PLACE_READ }
}

/// The time that a task takes to store its results.
fn writing(plan: &Plan, problem: &Problem) -> f64 {
    let ([rows, columns, _], width) = (plan.task, problem.sides[1].lines);
    // Results are usually row-major, so those of a swapped product are transposed on the way out.
    let each = if plan.swapped && width > 1 { 1.5 } else { 0.1 };
    // A core that writes part of a row fetches beyond its end, and takes those lines from another core.
    let end = if plan.threads > 1 && columns < width { ROW_END } else { 0.0 };
    rows as f64 * (columns as f64 * each + end)
}

/// The time of a task in the microkernel.
fn multiplying(plan: &Plan, problem: &Problem, machine: &Machine, pairs: bool) -> f64 {
    let ([rows, columns, depth], tile) = (plan.task, machine.tile);
    let (steps, blocks) =
        (depth.div_ceil(plan.method.k_per_step()) as f64, depth.div_ceil(plan.block[1]) as f64);
    let multiply = match problem.dtype.kind() {
        Kind::Float => 0.5,
        Kind::Complex => 1.0,
        _ => 2.0,
    };
    let latency = if pairs { 7.0 } else { 4.5 };
    let one_tile = |rows: usize, vectors: usize| {
        let (rows, vectors) = (rows.next_multiple_of(tile.rows / 2) as f64, vectors as f64);
        // A step is bound by its multiplications, its loads or the latency of one addition.
        let step = (rows * vectors * multiply).max((rows + 2.0 * vectors) * 0.55).max(latency);
        if rows * vectors == 0.0 { 0.0 } else { steps * step + blocks * (CALL + rows * vectors) }
    };
    let vectors = columns.div_ceil(tile.lanes);
    let (whole, rest) = ((vectors / tile.vectors) as f64, vectors % tile.vectors);
    let one_panel = |rows| whole * one_tile(rows, tile.vectors) + one_tile(rows, rest);
    (rows / tile.rows) as f64 * one_panel(tile.rows) + one_panel(rows % tile.rows)
}

/// The time that a task spends on packing its operands, or loses by not packing them.
fn packing(plan: &Plan, problem: &Problem, machine: &Machine, pack: [bool; 2], pairs: bool) -> f64 {
    let ([rows, columns, depth], [left, right]) = (plan.task, problem.sides);
    let (rows, columns, lanes) = (rows as f64, columns as f64, machine.tile.lanes as f64);
    let interleave = if pairs { 0.4 } else { 0.0 };
    // Each of these is for one step of one line.
    let left_cost = match pack[0] {
        true if left.is_dense_along() => 2.0 / lanes,
        true if left.is_dense_across() && machine.tile.can_interleave() => 0.3 + interleave,
        true if left.is_dense_across() => 10.0 / lanes,
        true => 1.5,
        // Each step of each panel touches another cache line, and far apart they collide in the cache.
        false if !left.is_dense_along() => columns * spread(&left, problem) * 0.005,
        // Lines that are whole pages apart compete for the same sets of the first-level cache.
        false if (left.strides[0].unsigned_abs() * problem.dtype.size()).is_multiple_of(PAGE) => {
            columns * 0.03 / lanes
        }
        false => 0.0,
    };
    let right_cost = match pack[1] {
        true if right.is_dense_across() => 3.0 / lanes + interleave,
        true if right.is_dense_along() && problem.dtype.widened().size() == 4 => 10.0 / lanes,
        true => 1.5,
        false => rows * (0.03 + spread(&right, problem) * 0.1) / lanes,
    };
    let calls = pack.iter().filter(|&&packed| packed).count() * depth.div_ceil(plan.block[1]);
    let steps = depth.div_ceil(plan.method.k_per_step());
    let unpacking = rows * unpacking(&left, machine) + columns * unpacking(&right, machine);
    calls as f64 * CALL + steps as f64 * (rows * left_cost + columns * right_cost) + depth as f64 * unpacking
}

/// The time that it takes to make one weight of a side from its code.
fn unpacking(side: &Side, machine: &Machine) -> f64 {
    match side.format {
        None => 0.0,
        // Across the lines, each step of each panel is a short row of its own.
        Some(format) if has_own_loops(format) => {
            (if side.is_dense_along() { 1.5 } else { 5.0 }) / machine.tile.lanes as f64
        }
        Some(_) => 9.0 / machine.tile.lanes as f64,
    }
}

/// How far the steps of a side are spread out in memory: 0 if they follow each other, 1 from a page on.
fn spread(side: &Side, problem: &Problem) -> f64 {
    ((side.strides[1].unsigned_abs() * problem.dtype.size()) as f64 / PAGE as f64).min(1.0)
}

/// The time of a task of dots or axpys.
fn streaming(plan: &Plan, problem: &Problem, machine: &Machine) -> f64 {
    let ([_, columns, depth], rows) = (plan.task, plan.task[0] as f64);
    let per_vector = match problem.sides[1].format {
        Some(format) if has_own_loops(format) && plan.method == Method::Dots => 0.45 + rows * 0.6,
        Some(format) if has_own_loops(format) => 2.0 + rows * 0.75,
        Some(_) => unpacking(&problem.sides[1], machine) * machine.tile.lanes as f64 + rows * 0.75,
        None => rows * 0.75 + if problem.dtype.is_half() { 0.4 } else { 0.0 },
    };
    let along = |length: usize| length.div_ceil(machine.tile.lanes) as f64 * per_vector;
    let gathering = if problem.sides[0].is_dense_along() { 0.0 } else { rows * depth as f64 };
    let multiplying = if plan.method == Method::Dots {
        columns.next_multiple_of(LINES) as f64 * (along(depth) + 3.0 + 4.0 * rows)
    } else {
        depth as f64 * (along(columns) + 2.0 + rows) + (depth % STEPS) as f64 * 12.0 * rows
    };
    gathering + multiplying
}
