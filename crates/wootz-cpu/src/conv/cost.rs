//! The cost model of convolutions, in the cycles and with the constants of the matrix product's.

use super::patch::Patch;
use super::plan::{Form, Method, Plan};
use super::problem::{Machine, Problem};
use super::regroup::is_permutation;
use super::winograd::{BATCH, POINTS};
use crate::matmul::cost::{CALL, PARTIAL, PREFETCHED_READ, READ, STRAGGLE, TASK, fork};

/// Copying a vector within the second-level cache. Like those below, measured on AMD Zen 5.
const COPY: f64 = 2.0;
/// The same, with a transposition.
pub const TRANSPOSE: f64 = 10.0;
/// Copying a single element.
const ELEMENT: f64 = 1.5;
/// Starting a row of a patch.
pub const ROW: f64 = 150.0;
/// Taking a vector of filters to Winograd's points, for one channel.
const FILTER_POINTS: f64 = 70.0;
/// The same for a vector of a square's inputs; or taking one of its sums back.
const SQUARE_POINTS: f64 = 55.0;
/// What a square costs besides.
const SQUARE: f64 = 130.0;
/// The bytes that are fetched in vain with a pixel of which only some channels are used.
const CUT_ROW: f64 = 128.0;

/// The time of `plan`.
pub fn cycles(plan: &Plan, problem: &Problem, machine: &Machine) -> f64 {
    let (shape, size) = (&problem.shape, problem.dtype.widened().size() as f64);
    let (columns, pixels, steps) = (plan.groups * plan.filters, plan.box_pixels(), plan.block_steps());
    let vectors = (plan.width(columns) / plan.lanes) as f64;
    let weights = (plan.taps.iter().product::<usize>() * plan.channels * columns) as f64;
    // Each tap of each panel is a copy of its own.
    let packing_call = if plan.method == Method::Lanes { 0.0 } else { 2.0 * CALL };
    let moving_weights = steps as f64 * vectors * if plan.method == Method::Dots { CALL } else { TRANSPOSE }
        + weights * size * READ
        + (plan.taps.iter().product::<usize>() as f64 * vectors / plan.vectors as f64) * packing_call;
    let moving_pixels = pixels as f64 * moving_pixel(problem, columns, vectors);

    let (boxes, blocks) = (plan.boxes as f64, plan.blocks(problem).count() as f64);
    let each_box = staging(plan, problem) + moving_pixels;
    // Nothing fetches a task's first patch ahead of time.
    let longest = TASK
        + Patch::new(problem, plan).bytes() as f64 * READ
        + match problem.is_gradient {
            true => moving_weights + boxes * (each_box + multiplying(plan, machine, [steps, pixels])),
            false if plan.is_winograd() => {
                let transforming = plan.channels as f64 * vectors * FILTER_POINTS;
                // The last block of channels may be smaller.
                let blocks = shape.axes[0].taps as f64 * shape.channels as f64 / plan.channels as f64;
                blocks * (moving_weights + transforming + boxes * (each_box + by_squares(plan, machine)))
            }
            false => {
                blocks * (moving_weights + boxes * (each_box + multiplying(plan, machine, [pixels, steps])))
            }
        };
    let (threads, splits) = (plan.threads as f64, plan.splits(problem) as f64);
    let partials = splits * (shape.groups * shape.filters) as f64 * shape.depth() as f64;
    let adding = if problem.is_gradient && splits > 1.0 {
        fork(plan.threads) + partials * PARTIAL / threads
    } else {
        0.0
    };
    round(problem, longest, plan.tasks(problem).count(), plan.threads) + adding
}

/// The time of all tasks, given that of one in the largest phase.
pub fn round(problem: &Problem, longest: f64, tasks: usize, threads: usize) -> f64 {
    let most_taps = problem.phases() as f64 * problem.taps().iter().product::<usize>() as f64;
    let mean = longest * (problem.shape.taps() as f64 / most_taps).clamp(0.5, 1.0);
    let late = if threads > 1 { longest - mean + STRAGGLE * longest } else { 0.0 };
    fork(threads) + mean * tasks.div_ceil(threads) as f64 + late
}

/// The time that it takes to move some columns of a pixel's results or cotangents.
pub fn moving_pixel(problem: &Problem, columns: usize, vectors: f64) -> f64 {
    // Rows that are cut short are slower to fetch.
    let is_cut = columns < problem.shape.groups * problem.shape.filters;
    let bytes = (columns * problem.dtype.widened().size()) as f64 + if is_cut { CUT_ROW } else { 0.0 };
    vectors * COPY + bytes * PREFETCHED_READ
}

/// The time that it takes to fill one patch.
pub fn staging(plan: &Plan, problem: &Problem) -> f64 {
    let (patch, shape) = (Patch::new(problem, plan), &problem.shape);
    let elements = (patch.bytes() / problem.dtype.widened().size()) as f64;
    let is_by_elements = match plan.method {
        Method::Tiles(form) => form == Form::Pairs && !shape.channels.is_multiple_of(2),
        Method::Dots => false,
        Method::Lanes => !is_permutation([shape.channels, shape.filters]),
    };
    let each = if is_by_elements {
        ELEMENT
    } else {
        COPY / plan.lanes as f64 + problem.dtype.size() as f64 * PREFETCHED_READ
    };
    patch.rows() as f64 * ROW + elements * each
}

/// The time that Winograd's transforms and products take for one box and one block.
fn by_squares(plan: &Plan, machine: &Machine) -> f64 {
    let [images, planes, rows, columns] = plan.pixels;
    let squares = images * planes * rows.div_ceil(2) * columns.div_ceil(2);
    let vectors = plan.channels.div_ceil(plan.lanes) + plan.filters.div_ceil(plan.lanes);
    let calls = squares.div_ceil(BATCH) * plan.filters.div_ceil(plan.vectors * plan.lanes);
    let point = multiplying(plan, machine, [squares, plan.channels]) + calls as f64 * 3.0 * CALL;
    squares as f64 * (SQUARE + vectors as f64 * SQUARE_POINTS) + POINTS as f64 * point
}

/// The time of the microkernel for these lines and steps, and all of a task's panels.
fn multiplying(plan: &Plan, machine: &Machine, [lines, steps]: [usize; 2]) -> f64 {
    let latency = if plan.method == Method::Tiles(Form::Pairs) { 7.0 } else { 4.5 };
    let one_panel = |vectors: usize| {
        let height = machine.tiles.rows(vectors);
        let (rows, vectors) = (height as f64, vectors as f64);
        // A step is bound by its multiplications, its loads or the latency of one addition.
        let step = (rows * vectors * 0.5).max((rows + 2.0 * vectors) * 0.55).max(latency);
        lines.next_multiple_of(height / 2) as f64 / rows * (steps as f64 * step + CALL / 2.0 + rows * vectors)
    };
    let vectors = plan.width(plan.groups * plan.filters) / plan.lanes;
    let rest = vectors % plan.vectors;
    (vectors / plan.vectors) as f64 * one_panel(plan.vectors) + if rest > 0 { one_panel(rest) } else { 0.0 }
}
