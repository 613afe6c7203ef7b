//! How depthwise filters are cut into tasks, and what that costs.

use std::fmt;

use wootz_kernel::{ConvShape, DType};

use super::PIXELS;
use crate::conv::cost::{ROW, TRANSPOSE, moving_pixel, round};
use crate::conv::grid::Grid;
use crate::conv::phase::Spacing;
use crate::conv::problem::{Machine, Problem};
use crate::matmul::cost::{PREFETCHED_READ, READ, TASK};
use crate::matmul::cut;

/// The most taps. Their weights fit their share of even the least cache.
const MOST_TAPS: usize = 512;
/// The numbers of groups that are tried for a task.
const WIDTHS: [usize; 5] = [128, 256, 512, 1024, 2048];
/// Tasks start at multiples of this many groups, which fill a cache line of `float32`.
const LINE_GROUPS: usize = 16;
/// The weights take at most one part in this many of the second-level cache, and so do the inputs of a row.
const CACHE_SHARE: usize = 3;
/// Listing a tap for a run of pixels, in cycles. Like the next, measured on AMD Zen 3.
const TERM: f64 = 20.0;
/// Loading one of its vectors.
const LOAD: f64 = 0.7;

/// A task goes down a strip of the output row by row, and finds most of a row's inputs in cache from the last.
#[derive(Clone, Copy)]
pub struct Plan {
    /// The rows of a task, counted through all planes and images.
    pub rows: usize,
    /// The pixels in each.
    pub columns: usize,
    /// Its groups.
    pub groups: usize,
    /// The threads that it uses.
    pub threads: usize,
}

impl Plan {
    /// With up to `groups` in a task, and the rows and the columns in about so many `parts`.
    fn new(problem: &Problem, machine: &Machine, groups: usize, parts: [usize; 2], threads: usize) -> Plan {
        let ([images, planes, rows, columns], [deep, high, _]) = (problem.pixels(), problem.taps());
        let room = machine.cache / CACHE_SHARE / size_of::<f32>();
        let groups = cut(problem.shape.groups, 1, groups.min(room / problem.shape.taps()), LINE_GROUPS);
        let plan = Plan {
            rows: cut(images * planes * rows, parts[0], usize::MAX, 1),
            columns: cut(columns, parts[1], room / (deep * high * fresh_inputs(problem, 2) * groups), PIXELS),
            groups,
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

    /// Its time. The loop is bound by its loads.
    fn cycles(&self, problem: &Problem, machine: &Machine) -> f64 {
        let (taps, columns) = (problem.taps().iter().product::<usize>() as f64, self.columns as f64);
        let vectors = self.groups.div_ceil(machine.tiles.lanes) as f64;
        let bytes = (self.groups * size_of::<f32>()) as f64;
        // Pixels near the ends of a row go one by one.
        let lone = (problem.taps()[2] - 1).min(self.columns) as f64;
        let loads = columns * (1.0 + 1.0 / PIXELS as f64) + lone;
        let inputs = (0..3).map(|axis| fresh_inputs(problem, axis) as f64).product::<f64>() * columns + lone;
        let row = ROW
            + taps * ((1.0 + lone) * TERM + loads * vectors * LOAD)
            + inputs * bytes * PREFETCHED_READ
            + columns * moving_pixel(problem, self.groups, vectors);
        let first_row = (problem.taps()[0] * problem.taps()[1]) as f64 * inputs * bytes * READ;
        let packing = taps * (vectors * TRANSPOSE + bytes * READ);
        let longest = TASK + packing + first_row + self.rows as f64 * row;
        round(problem, longest, self.tasks(problem).count(), self.threads)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "depthwise, tasks {}x{}x{}", self.rows, self.columns, self.groups)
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
    let plans = widths.flat_map(move |groups| {
        let plan = move |parts, threads| Plan::new(problem, machine, groups, parts, threads);
        let alone = plan([1, 1], 1);
        let teams = machine.teams(alone.cycles(problem, machine), alone.tasks(problem).count());
        let shared =
            teams.flat_map(move |[threads, parts]| [plan([parts, 1], threads), plan([1, parts], threads)]);
        std::iter::once(alone).chain(shared)
    });
    plans.map(|plan| (plan.cycles(problem, machine), plan))
}
