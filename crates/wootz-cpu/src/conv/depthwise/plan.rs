//! How depthwise filters are cut into tasks, and what that costs.

use std::fmt;

use wootz_kernel::{ConvShape, DType};

use super::{sliding, terms};
use crate::conv::cost::{ROW, TRANSPOSE, moving_pixel, round};
use crate::conv::grid::Grid;
use crate::conv::phase::Spacing;
use crate::conv::problem::{Machine, Problem};
use crate::matmul::cost::{CALL, PAGE, PREFETCHED_READ, READ, TASK};
use crate::matmul::cut;

/// The most taps. Their weights fit their share of even the least cache.
const MOST_TAPS: usize = 512;
/// The numbers of groups that are tried for a task.
const WIDTHS: [usize; 5] = [128, 256, 512, 1024, 2048];
/// Tasks start at multiples of this many groups, which fill a cache line of `float32`.
const LINE_GROUPS: usize = 16;
/// The weights take at most one part in this many of the second-level cache, and so do the inputs of a row.
const CACHE_SHARE: usize = 3;
/// Listing a term for a run of pixels, in cycles. Like the next, measured on AMD Zen 3.
const TERM: f64 = 20.0;
/// Loading one of its vectors.
const LOAD: f64 = 0.7;
/// Starting and storing a tile for one slide. Like those below, measured on AMD Zen 5.
const TILE: f64 = 14.0;
/// What a slide along one row of a filter takes besides its multiply-adds.
const SLIDE: f64 = 4.0;
/// The same if pixels are whole pages apart, so that they compete for one set of the first-level cache.
const CROWDED_SLIDE: f64 = 30.0;

/// A task goes down a strip of the output row by row, and finds most of a row's inputs in cache from the last.
#[derive(Clone, Copy)]
pub struct Plan {
    /// The rows of a task, counted through all planes and images.
    pub rows: usize,
    /// The pixels in each.
    pub columns: usize,
    /// Its groups.
    pub groups: usize,
    /// Whether the inputs slide past the taps, or each tap is a term of its own.
    pub slides: bool,
    /// The threads that it uses.
    pub threads: usize,
}

impl Plan {
    /// With up to `groups` in a task, and the rows and the columns in about so many `parts`.
    fn new(
        problem: &Problem,
        machine: &Machine,
        groups: usize,
        slides: bool,
        parts: [usize; 2],
        threads: usize,
    ) -> Plan {
        let ([images, planes, rows, columns], [deep, high, _]) = (problem.pixels(), problem.taps());
        let room = machine.cache / CACHE_SHARE / size_of::<f32>();
        let groups = cut(problem.shape.groups, 1, groups.min(room / problem.shape.taps()), LINE_GROUPS);
        let plan = Plan {
            rows: cut(images * planes * rows, parts[0], usize::MAX, 1),
            columns: cut(
                columns,
                parts[1],
                room / (deep * high * fresh_inputs(problem, 2) * groups),
                sliding::PIXELS,
            ),
            groups,
            slides,
            threads,
        };
        Plan { threads: threads.min(plan.tasks(problem).count()), ..plan }
    }

    /// The rows, columns, groups and phase of each task.
    pub fn tasks(&self, problem: &Problem) -> Grid<4> {
        let [images, planes, rows, columns] = problem.pixels();
        Grid {
            lengths: [images * planes * rows, columns, problem.shape.groups, problem.phases()],
            cell: [self.rows, self.columns, self.groups, 1],
        }
    }

    /// The parts into which tasks cut the pixels.
    pub fn splits(&self, problem: &Problem) -> usize {
        self.tasks(problem).count() / problem.shape.groups.div_ceil(self.groups) / problem.phases()
    }

    /// Its time.
    fn cycles(&self, problem: &Problem, machine: &Machine) -> f64 {
        let (taps, columns) = (problem.taps().iter().product::<usize>() as f64, self.columns as f64);
        let (vectors, bytes) =
            (self.groups.div_ceil(machine.tiles.lanes) as f64, (self.groups * size_of::<f32>()) as f64);
        let inputs = (0..3).map(|axis| fresh_inputs(problem, axis) as f64).product::<f64>() * columns;
        let row = ROW
            + self.multiplying(problem, vectors)
            + (inputs + (problem.taps()[2] - 1) as f64) * bytes * PREFETCHED_READ
            + columns * moving_pixel(problem, self.groups, vectors);
        let packing = taps * (vectors * TRANSPOSE + bytes * READ);
        round(problem, TASK + packing + self.rows as f64 * row, self.tasks(problem).count(), self.threads)
    }

    /// The time of the inner loop for one row.
    fn multiplying(&self, problem: &Problem, vectors: f64) -> f64 {
        let [deep, high, wide] = problem.taps();
        let (tap_rows, taps) = ((deep * high) as f64, (deep * high * wide) as f64);
        if self.slides {
            let is_crowded = (problem.shape.groups * problem.dtype.size()).is_multiple_of(PAGE);
            let slide = TILE + tap_rows * if is_crowded { CROWDED_SLIDE } else { SLIDE };
            let all = self.columns.div_ceil(sliding::PIXELS) * sliding::slides(0..wide).count();
            return all as f64 * (CALL + vectors * slide) + taps * self.columns as f64 * vectors * 0.5;
        }
        // Pixels near the ends of a row go one by one.
        let lone = (wide - 1).min(self.columns) as f64;
        let loads = self.columns as f64 * (1.0 + 1.0 / terms::PIXELS as f64) + lone;
        taps * ((1.0 + lone) * TERM + loads * vectors * LOAD)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "depthwise{}, tasks {}x{}x{}",
            if self.slides { ", sliding" } else { "" },
            self.rows,
            self.columns,
            self.groups
        )
    }
}

/// The inputs along an axis that an output meets and the one before it did not.
fn fresh_inputs(problem: &Problem, axis: usize) -> usize {
    let Spacing { advance: [stride, _], most: [_, taps], .. } = Spacing::of(&problem.shape.axes[axis]);
    stride.min(taps)
}

/// The plans that are worth considering, each after its cost. There are none unless the filters are depthwise.
pub fn costed(problem: &Problem, machine: &Machine) -> impl Iterator<Item = (f64, Plan)> {
    let shape @ ConvShape { groups, channels, filters, .. } = problem.shape;
    let is_depthwise = groups > 1 && [channels, filters] == [1, 1] && shape.taps() <= MOST_TAPS;
    let is_readable = problem.has_dense_pixels && problem.dtype.widened() == DType::F32;
    let widths = WIDTHS.into_iter().filter(move |_| is_depthwise && is_readable && !problem.is_gradient);
    let kinds = widths.flat_map(|groups| [(groups, false), (groups, true)]);
    let plans = kinds.flat_map(move |(groups, slides)| {
        let plan = move |parts, threads| Plan::new(problem, machine, groups, slides, parts, threads);
        let alone = plan([1, 1], 1);
        let teams = machine.teams(alone.cycles(problem, machine), alone.tasks(problem).count());
        let shared =
            teams.flat_map(move |[threads, parts]| [plan([parts, 1], threads), plan([1, parts], threads)]);
        std::iter::once(alone).chain(shared)
    });
    // To slide, the groups of the last task must fill a vector too.
    let is_adjacent = Spacing::of(&shape.axes[2]).advance == [1, 1];
    let can_slide = move |plan: &Plan| is_adjacent && (groups - 1) % plan.groups + 1 >= machine.tiles.lanes;
    let plans = plans.filter(move |plan| !plan.slides || can_slide(plan));
    plans.map(|plan| (plan.cycles(problem, machine), plan))
}
