//! The planner: a pure function from a problem and a machine to every legal plan, the cheapest first.

use std::fmt;

use wootz_kernel::DType;

use super::cost::{cycles, useful_threads};
use super::microkernel::{Tile, microkernel};
use super::problem::{Problem, Side};
use super::quantized::has_own_loops;
use super::streams::{FEW_ROWS, STEPS};
use crate::Cpu;
use crate::host::crowds_out;
use crate::plan::{Remembered, best_of_each_kind};

/// The steps of a block of the right side: enough that loading and storing a tile costs little.
const BLOCK_STEPS: usize = 768;
/// The same for one that is read in place with its steps far apart: so few that each is a stream for the
/// hardware to prefetch.
const SHALLOW_STEPS: usize = 32;
/// The most steps that are summed in one run, which bounds the rounding error.
const MOST_STEPS: usize = 4096;
/// The most lines of a task on either side, which bounds its scratch memory.
pub const MOST_LINES: usize = 2048;
/// The bytes of sums that a streaming task keeps in the first-level cache.
const STREAMED_SUMS: usize = 16 << 10;
/// The most rows that are worth streaming, [`FEW_ROWS`] at a time.
const MOST_STREAMED_ROWS: usize = 16;
/// The least `k` of a split. Splits and blocks start at multiples of it, so pairs and vectors stay whole.
const DEPTH_UNIT: usize = 32;

/// What the planner knows of a processor, for one dtype.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Machine {
    /// The threads that may be used.
    pub threads: usize,
    /// The bytes of a core's second-level cache.
    pub cache: usize,
    /// The bytes of the third-level cache, if it is known.
    pub shared_cache: Option<usize>,
    /// The microkernel's tile.
    pub tile: Tile,
    /// Whether there is a `bfloat16` dot product that beats widening.
    pub pairs: bool,
}

impl Machine {
    /// Describes `cpu` for the operands of `problem`.
    pub fn new(cpu: &Cpu, problem: &Problem) -> Machine {
        let dtype = problem.dtype;
        let pairs = cpu.multiplies_pairs(dtype) && problem.format().is_none_or(has_own_loops);
        let tile = microkernel(cpu.simd, dtype.widened(), pairs).tile();
        Machine {
            threads: cpu.threads,
            cache: cpu.core.cache,
            shared_cache: cpu.core.shared_cache,
            tile,
            pairs,
        }
    }
}

/// A main loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Tiles in registers.
    Tiles {
        /// Whether each side is packed, or read where it is.
        pack: [bool; 2],
        /// Whether `bfloat16` is multiplied in pairs, or widened.
        pairs: bool,
    },
    /// A few rows, and a right side that is dense along `k`.
    Dots,
    /// A few rows, and a right side that is dense across its lines.
    Axpys,
}

impl Method {
    /// How much of `k` one step of the loop covers.
    pub fn k_per_step(self) -> usize {
        if let Self::Tiles { pairs: true, .. } = self { 2 } else { 1 }
    }
}

/// How to compute a product.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    /// The main loop.
    pub method: Method,
    /// Whether it computes `bᵀ × aᵀ`. The sizes below are those of what it computes.
    pub swapped: bool,
    /// The rows, columns and `k` of a task. A `k` below the problem's splits the sums.
    pub task: [usize; 3],
    /// The columns and `k` of a block, by which a task advances.
    pub block: [usize; 2],
    /// Whether tiles that need no epilogue are written past the caches, which they would not stay in.
    pub streams: bool,
    /// The threads that it uses.
    pub threads: usize,
}

impl Plan {
    /// Cuts `problem`, already swapped, into at least about `parts` along the rows, the columns and `k`.
    fn new(problem: &Problem, machine: &Machine, method: Method, swapped: bool, parts: [usize; 3]) -> Plan {
        let ([rows, columns], Machine { tile, cache, .. }) = (problem.shape(), machine);
        let size = problem.dtype.widened().size();
        // Dots take packed weights in whole groups.
        let packed_dots = problem.format().filter(|_| method == Method::Dots);
        let unit = packed_dots.map_or(DEPTH_UNIT, |format| format.group_size.max(DEPTH_UNIT));
        let depth = cut(problem.depth, parts[2], usize::MAX, unit);
        let (task, block) = if let Method::Tiles { pack, .. } = method {
            let rows = cut(rows, parts[0], MOST_LINES, tile.rows);
            let columns = cut(columns, parts[1], MOST_LINES, tile.lanes);
            // A block of the right side takes half the cache; a narrow one is deeper.
            let (elements, k_per_step) = (cache / 2 / size, method.k_per_step());
            let steps = (elements / 2 / columns.max(4 * tile.lanes))
                .clamp(BLOCK_STEPS.min(elements / 128), MOST_STEPS);
            let is_far_apart =
                !pack[1] && problem.sides[1].strides[1].unsigned_abs() * size * steps > 2 * cache;
            let steps = if is_far_apart { SHALLOW_STEPS } else { steps };
            let block_depth = cut(depth, 1, steps * k_per_step, DEPTH_UNIT);
            let widest = (elements / block_depth.div_ceil(k_per_step)).min(MOST_LINES / 2);
            ([rows, columns, depth], [cut(columns, 1, widest, tile.columns()), block_depth])
        } else {
            let rows = cut(rows, 1, FEW_ROWS, 1);
            // Codes are short, and are summed by the word first, so their runs are longer.
            let longest = if packed_dots.is_some() { FEW_ROWS * MOST_STEPS / rows } else { MOST_STEPS };
            let block_depth = cut(depth, 1, longest, unit);
            let mut widest = STREAMED_SUMS / size / rows;
            if problem.format().is_some() && method == Method::Axpys {
                // The steps that are read side by side are unpacked into the same cache.
                widest = widest.min(2 * STREAMED_SUMS / size / STEPS);
            }
            if rows < problem.sides[0].lines {
                // The next rows must find the right side in cache.
                widest = widest.min(
                    cache
                        / 2
                        / (depth as f64 * problem.sides[1].element_bytes(problem.dtype)).ceil() as usize,
                );
            }
            let columns = cut(columns, parts[1], widest, tile.lanes);
            ([rows, columns, depth], [columns, block_depth])
        };
        let output = problem.batch as f64 * rows as f64 * (columns * size) as f64;
        let streams = block[1] == problem.depth && crowds_out(output, machine.shared_cache);
        let plan = Plan { method, swapped, task, block, streams, threads: 1 };
        Plan { threads: machine.threads.min(plan.tasks(problem)), ..plan }
    }

    /// The tasks of one product along its rows, its columns and `k`.
    pub fn counts(&self, problem: &Problem) -> [usize; 3] {
        let [rows, columns] = problem.shape();
        [rows.div_ceil(self.task[0]), columns.div_ceil(self.task[1]), problem.depth.div_ceil(self.task[2])]
    }

    /// The tasks of the whole batch.
    pub fn tasks(&self, problem: &Problem) -> usize {
        self.counts(problem).into_iter().fold(problem.batch, usize::saturating_mul)
    }
}

/// The size of nearly equal pieces of `length`: a multiple of `parts` of them, in whole `unit`s up to `most`.
pub fn cut(length: usize, parts: usize, most: usize, unit: usize) -> usize {
    let units = length.div_ceil(unit);
    (units.div_ceil(units.div_ceil((most / unit).max(1)).max(1).next_multiple_of(parts)) * unit).min(length)
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.method {
            Method::Tiles { pack, pairs } => {
                let packed = match (pack, self.swapped) {
                    ([true, true], _) => "a and b",
                    ([false, false], _) => "nothing",
                    ([left, _], swapped) if left != swapped => "a",
                    _ => "b",
                };
                write!(f, "tiles{}, packing {packed}", if pairs { " of pairs" } else { "" })?;
            }
            Method::Dots => write!(f, "dots")?,
            Method::Axpys => write!(f, "axpys")?,
        }
        let Plan { task: [rows, columns, depth], block: [block_columns, block_depth], .. } = self;
        write!(f, "{}, tasks {rows}x{columns}x{depth}", if self.swapped { ", swapped" } else { "" })?;
        write!(f, ", blocks {block_columns}x{block_depth}")
    }
}

/// The main loops that can compute `problem` as it stands.
fn methods(problem: &Problem, machine: &Machine) -> impl Iterator<Item = Method> + use<> {
    let ([left, right], pairs) = (problem.sides, machine.pairs);
    let is_readable = |side: Side| match pairs {
        _ if side.format.is_some() => false,
        true => side.even && side.is_dense_along() && problem.depth.is_multiple_of(2),
        false => !problem.dtype.is_half(),
    };
    let in_place = [
        is_readable(left),
        !pairs
            && is_readable(right)
            && right.is_dense_across()
            && right.lines.is_multiple_of(machine.tile.lanes),
    ];
    let packings = [[true, true], [false, true], [true, false], [false, false]].into_iter();
    let tiles = packings.filter(move |pack| (pack[0] || in_place[0]) && (pack[1] || in_place[1]));

    let streams =
        problem.dtype.widened() == DType::F32 && left.lines <= MOST_STREAMED_ROWS && left.format.is_none();
    let dots = (streams && right.is_dense_along()).then_some(Method::Dots);
    let axpys = (streams && right.is_dense_across()).then_some(Method::Axpys);
    tiles.map(move |pack| Method::Tiles { pack, pairs }).chain(dots).chain(axpys)
}

/// The ways to cut a product into `parts`, along its rows, its columns and `k`.
fn grids(parts: usize) -> impl Iterator<Item = [usize; 3]> {
    let divisors = |number: usize| (1..=number).filter(move |&divisor| number.is_multiple_of(divisor));
    divisors(parts).flat_map(move |splits| {
        divisors(parts / splits).map(move |down| [down, parts / splits / down, splits])
    })
}

/// For each main loop, the best plan on one thread, and on several with and without splitting `k`. The
/// cheapest comes first.
fn plans(problem: &Problem, machine: &Machine) -> Vec<Plan> {
    let problems = [false, true].map(|swapped| (swapped, problem.swapped(swapped)));
    let costed = problems.iter().flat_map(|(swapped, problem)| {
        methods(problem, machine)
            .flat_map(|method| candidates(problem, machine, method, *swapped))
            .map(|plan| (cycles(&plan, problem, machine), plan))
    });
    best_of_each_kind(costed, |plan| {
        (plan.method, plan.swapped, plan.threads > 1, plan.task[2] < problem.depth)
    })
}

/// The ways to share one main loop among threads.
fn candidates(
    problem: &Problem,
    machine: &Machine,
    method: Method,
    swapped: bool,
) -> impl Iterator<Item = Plan> {
    let plan =
        move |threads, parts| Plan::new(problem, &Machine { threads, ..*machine }, method, swapped, parts);
    let alone = plan(1, [1; 3]);
    let useful = useful_threads(cycles(&alone, problem, machine)).min(machine.threads);
    // Fewer threads may be quicker than all of them, and several tasks for each than one.
    let teams = [(useful, 1), (useful, 4), (useful / 3, 1)].into_iter().filter(|&(threads, _)| threads > 1);
    let shared = teams.flat_map(move |(threads, each)| {
        let is_distinct = move |parts: &[usize; 3]| parts[0] == 1 || matches!(method, Method::Tiles { .. });
        grids((threads * each).div_ceil(problem.batch))
            .filter(is_distinct)
            .map(move |parts| plan(threads, parts))
    });
    std::iter::once(alone).chain(shared)
}

/// The plan of this rank, the cheapest being 0.
pub fn ranked_plan(problem: &Problem, machine: &Machine, rank: usize) -> Option<Plan> {
    thread_local!(static LATEST: Remembered<(Problem, Machine), Plan> = const { Remembered::new() });
    LATEST.with(|latest| latest.ranked((*problem, *machine), rank, || plans(problem, machine)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVER: Machine = Machine {
        threads: 16,
        cache: 1 << 20,
        shared_cache: None,
        tile: Tile { rows: 8, vectors: 3, lanes: 16 },
        pairs: false,
    };

    /// `float32` operands in a layout such as `"nt"`.
    fn problem([m, n, k]: [usize; 3], layout: &str) -> Problem {
        let side = |lines: usize, along| Side {
            lines,
            strides: if along { [k as isize, 1] } else { [1, lines as isize] },
            even: true,
            format: None,
        };
        let sides = [side(m, layout.starts_with('n')), side(n, layout.ends_with('t'))];
        Problem { depth: k, sides, batch: 1, batch_axes: 0, dtype: DType::F32 }
    }

    fn choice(sizes: [usize; 3], layout: &str) -> Plan {
        plans(&problem(sizes, layout), &SERVER)[0]
    }

    #[test]
    fn a_small_product_skips_threads_and_packing() {
        let plan = choice([32, 32, 32], "nn");
        assert_eq!(plan.to_string(), "tiles, packing nothing, tasks 32x32x32, blocks 32x32");
        assert_eq!(plan.threads, 1);
    }

    #[test]
    fn a_large_product_gives_every_thread_equal_work_and_keeps_k_whole() {
        for threads in [2, 6, 16, 64] {
            let problem = problem([4096; 3], "nt");
            let plan = plans(&problem, &Machine { threads, ..SERVER })[0];
            assert_eq!(
                (plan.threads, plan.tasks(&problem) % threads, plan.task[2]),
                (threads, 0, 4096),
                "{plan}"
            );
            assert!(4 * plan.block[0] * plan.block[1] <= SERVER.cache / 2, "{plan}");
        }
    }

    #[test]
    fn a_small_output_with_a_long_sum_splits_k() {
        let plan = choice([32, 32, 65_536], "nn");
        assert!(plan.threads == 16 && plan.task[2] <= 65_536 / 16, "{plan}");
    }

    #[test]
    fn a_vector_streams_the_matrix_along_whichever_axis_is_dense() {
        let cases = [
            ([1, 4096, 4096], "nt", Method::Dots, false),
            ([1, 4096, 4096], "nn", Method::Axpys, false),
            ([4096, 1, 4096], "nn", Method::Dots, true),
            ([4096, 1, 4096], "tn", Method::Axpys, true),
        ];
        for (sizes, layout, method, swapped) in cases {
            let plan = choice(sizes, layout);
            assert_eq!(
                (plan.method, plan.swapped, plan.threads),
                (method, swapped, 16),
                "{sizes:?} {layout}"
            );
        }
    }

    #[test]
    fn weights_are_not_packed_for_a_few_rows() {
        let plan = choice([32, 4096, 4096], "nt");
        assert!(plan.swapped && matches!(plan.method, Method::Tiles { pack: [false, _], .. }), "{plan}");
    }

    #[test]
    fn only_a_large_output_that_is_written_once_goes_past_the_caches() {
        let machine = Machine { shared_cache: Some(32 << 20), ..SERVER };
        let streams = |sizes| plans(&problem(sizes, "nn"), &machine)[0].streams;
        assert_eq!([[100_000, 48, 32], [10_000, 48, 32], [4096; 3]].map(streams), [true, false, false]);
    }

    #[test]
    fn the_largest_sizes_can_be_planned() {
        let most = i32::MAX as usize;
        for sizes in [[most, 1, 1], [1, most, 1], [1, 1, most], [1 << 29, 1 << 29, most]] {
            let plan = choice(sizes, "nn");
            assert!(plan.task[0].max(plan.block[0]).max(plan.block[1]) <= MOST_STEPS, "{plan}");
        }
    }
}
