//! The planner: a pure function from a problem and a machine to every legal plan, the cheapest first.

use std::fmt;

use num_integer::gcd;
use wootz_kernel::{ConvShape, DType};

use super::cost::{cycles, staging};
use super::grid::Grid;
use super::microkernel::{Tiles, microkernel};
use super::patch::Patch;
use super::phase::{Partition, Spacing};
use crate::Cpu;
use crate::matmul::{cut, useful_threads};
use crate::plan::{Remembered, best_of_each_kind};

/// The most steps that are summed in one run, which bounds the rounding error.
const MOST_STEPS: usize = 4096;
/// The most pixels in a box, and so entries in a table.
const MOST_PIXELS: usize = 2048;
/// A box this small is not cut further for the sake of threads.
const FEW_PIXELS: usize = 16;
/// Eighths of the second-level cache: for a block of weights, or of their gradients.
const WEIGHTS_SHARE: usize = 3;
/// The same for a patch.
const PATCH_SHARE: usize = 2;
/// The same for the cotangents of a box.
const COTANGENTS_SHARE: usize = 1;
/// Blocks start at multiples of this many channels, which fill a cache line of `float32`.
const LINE_CHANNELS: usize = 16;
/// The most panels of a task.
const MOST_PANELS: usize = 16;
/// The groups that count as a panel of [`Method::Depthwise`].
const DEPTHWISE_PANEL: usize = 128;
/// The most taps for which it is considered. Their weights are one block, even in the least cache.
const MOST_DEPTHWISE_TAPS: usize = 512;
/// The most filters of a group for which vectors may go along anything else.
const NARROW: usize = 16;

/// A convolution as the planner sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Problem {
    /// Its sizes.
    pub shape: ConvShape,
    /// The operands' dtype.
    pub dtype: DType,
    /// Whether it is the weight gradient that is wanted.
    pub is_gradient: bool,
    /// Whether the channels of an input pixel follow each other.
    pub has_dense_pixels: bool,
}

impl Problem {
    /// The number of phases.
    pub fn phases(&self) -> usize {
        if self.is_gradient { Partition::Taps } else { Partition::Outputs }.phases(&self.shape).count()
    }

    /// The box of all pixels of the largest phase.
    pub fn pixels(&self) -> [usize; 4] {
        let [depth, height, width] = self.shape.axes.map(|axis| Spacing::of(&axis).most[0]);
        [self.shape.batch, depth, height, width]
    }

    /// The taps of the largest phase.
    pub fn taps(&self) -> [usize; 3] {
        self.shape.axes.map(|axis| Spacing::of(&axis).most[1])
    }
}

/// What the planner knows of a processor, for one dtype.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Machine {
    /// The threads that may be used.
    pub threads: usize,
    /// The bytes of a core's second-level cache.
    pub cache: usize,
    /// The microkernel's tiles.
    pub tiles: Tiles,
    /// Whether there is a `bfloat16` dot product that beats widening.
    pub pairs: bool,
}

/// What the lanes of a vector hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Filters of one group. A step is one channel of one tap, so a few channels need no padding.
    Tiles {
        /// Whether a step is two channels of `bfloat16` instead.
        pairs: bool,
    },
    /// Channels of one group, for a few filters.
    Dots,
    /// Filters of several groups, for depthwise filters and narrow groups.
    Lanes,
    /// Groups of one channel and one filter, which are read in place.
    Depthwise,
}

impl Method {
    /// Whether a vector holds filters of several groups.
    pub fn spans_groups(self) -> bool {
        matches!(self, Self::Lanes | Self::Depthwise)
    }
}

/// How to compute a convolution or its weight gradient.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    /// What the lanes hold.
    pub method: Method,
    /// The lanes of a vector.
    pub lanes: usize,
    /// The vectors in a row of a tile.
    pub vectors: usize,
    /// The groups of a task.
    pub groups: usize,
    /// Its filters in each.
    pub filters: usize,
    /// The channels of a block of weights.
    pub channels: usize,
    /// The taps of that block.
    pub taps: [usize; 3],
    /// The images, planes, rows and columns of a box of pixels.
    pub pixels: [usize; 4],
    /// The boxes of a task.
    pub boxes: usize,
    /// The threads that it uses.
    pub threads: usize,
}

impl Plan {
    /// For one thread, whose tasks are up to `panels` wide and whose blocks are as deep as the cache allows.
    fn alone(problem: &Problem, machine: &Machine, method: Method, panels: usize) -> Plan {
        let (ConvShape { groups, filters, channels, .. }, Tiles { lanes, vectors, .. }) =
            (problem.shape, machine.tiles);
        let (groups, filters, vectors) = match method {
            Method::Lanes => {
                (cut(groups, 1, panels * lanes / filters, lanes / gcd(lanes, filters)), filters, 1)
            }
            Method::Depthwise => {
                let fitting = machine.cache * WEIGHTS_SHARE / 8 / size_of::<f32>() / problem.shape.taps();
                (cut(groups, 1, fitting.min(panels * DEPTHWISE_PANEL), LINE_CHANNELS), 1, 1)
            }
            Method::Dots => (1, cut(filters, 1, panels * vectors, 1), vectors),
            Method::Tiles { .. } => (1, cut(filters, 1, panels * vectors * lanes, vectors * lanes), vectors),
        };
        let (taps, pixels) = (problem.taps(), problem.pixels());
        let mut plan =
            Plan { method, lanes, vectors, groups, filters, channels, taps, pixels, boxes: 1, threads: 1 };
        let (width, size) = (plan.width(groups * filters), problem.dtype.widened().size());
        if !method.spans_groups() {
            plan.vectors = cut(width / lanes, 1, vectors, 1);
        }

        // Blocks are cut along the channels first, since taps share their inputs.
        let steps = (machine.cache * WEIGHTS_SHARE / 8 / size / width).clamp(1, MOST_STEPS);
        let unit = match method {
            Method::Lanes | Method::Depthwise => 1,
            Method::Tiles { pairs: true } => 2 * LINE_CHANNELS,
            _ => LINE_CHANNELS,
        };
        let least = plan.steps(unit.min(channels));
        while plan.taps.iter().product::<usize>() * least > steps
            && let Some(taps) = plan.taps.iter_mut().find(|taps| **taps > 1)
        {
            *taps = taps.div_ceil(2);
        }
        plan.channels =
            cut(channels, 1, steps / plan.taps.iter().product::<usize>() * plan.channels_per_step(), unit);

        let most = if problem.is_gradient {
            machine.cache * COTANGENTS_SHARE / 8 / size / width
        } else {
            MOST_PIXELS
        };
        plan.shrink_box(problem, |plan| {
            let share = if plan.box_pixels() > FEW_PIXELS { PATCH_SHARE } else { 8 };
            plan.box_pixels() > most.clamp(FEW_PIXELS, MOST_PIXELS)
                || Patch::new(problem, plan).bytes() > machine.cache * share / 8
        });
        plan
    }

    /// Halves the box while it is too large, each time along the axis that adds least to the copying.
    fn shrink_box(&mut self, problem: &Problem, is_too_large: impl Fn(&Plan) -> bool) {
        while self.box_pixels() > 1 && is_too_large(self) {
            let halved = (0..4).filter(|&axis| self.pixels[axis] > 1).map(|axis| {
                let mut plan = *self;
                plan.pixels[axis] = plan.pixels[axis].div_ceil(2);
                (staging(&plan, problem) / plan.box_pixels() as f64, plan)
            });
            *self = halved.min_by(|a, b| a.0.total_cmp(&b.0)).expect("the box has several pixels").1;
        }
    }

    /// The same with the pixels cut into about `parts`, for these threads.
    fn shared(mut self, problem: &Problem, machine: &Machine, threads: usize, parts: usize) -> Plan {
        self.shrink_box(problem, |plan| {
            let boxes = plan.boxes(problem).count();
            plan.box_pixels() > FEW_PIXELS && parts > 1 && boxes < 4 * parts && !boxes.is_multiple_of(parts)
        });
        // Sums that wait for the next block must stay near.
        let sums =
            self.box_pixels() * self.width(self.groups * self.filters) * problem.dtype.widened().size();
        let do_sums_wait = !problem.is_gradient && self.blocks(problem).count() > 1;
        let most = if do_sums_wait { machine.cache / 2 / sums } else { usize::MAX };
        self.boxes = cut(self.boxes(problem).count(), parts, most, 1);
        Plan { threads: threads.min(self.tasks(problem).count()), ..self }
    }

    fn channels_per_step(&self) -> usize {
        match self.method {
            Method::Tiles { pairs: true } => 2,
            Method::Dots => self.lanes,
            _ => 1,
        }
    }

    /// The steps that cover some channels of one tap.
    pub fn steps(&self, channels: usize) -> usize {
        channels.div_ceil(self.channels_per_step())
    }

    /// The steps that cover a block of weights.
    pub fn block_steps(&self) -> usize {
        self.taps.iter().product::<usize>() * self.steps(self.channels)
    }

    /// The lanes that the sums of some output channels take, in whole vectors.
    pub fn width(&self, columns: usize) -> usize {
        if self.method == Method::Dots { columns * self.lanes } else { columns.next_multiple_of(self.lanes) }
    }

    /// The pixels of a box.
    pub fn box_pixels(&self) -> usize {
        self.pixels.iter().product()
    }

    /// The boxes of the largest phase.
    pub fn boxes(&self, problem: &Problem) -> Grid<4> {
        Grid { lengths: problem.pixels(), cell: self.pixels }
    }

    /// The blocks of the largest phase: their channels, and then their taps.
    pub fn blocks(&self, problem: &Problem) -> Grid<4> {
        let with = |channels, [depth, height, width]: [usize; 3]| [channels, depth, height, width];
        Grid { lengths: with(problem.shape.channels, problem.taps()), cell: with(self.channels, self.taps) }
    }

    /// The parts into which tasks cut the pixels.
    pub fn splits(&self, problem: &Problem) -> usize {
        self.boxes(problem).count().div_ceil(self.boxes)
    }

    /// The boxes, groups, filters, blocks and phase of each task. Neighbours share their inputs.
    pub fn tasks(&self, problem: &Problem) -> Grid<5> {
        let (shape, blocks) = (&problem.shape, self.blocks(problem).count());
        Grid {
            lengths: [self.boxes(problem).count(), shape.groups, shape.filters, blocks, problem.phases()],
            cell: [self.boxes, self.groups, self.filters, if problem.is_gradient { 1 } else { blocks }, 1],
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let method = match self.method {
            Method::Tiles { pairs: false } => "tiles",
            Method::Tiles { pairs: true } => "tiles of pairs",
            Method::Dots => "dots",
            Method::Lanes => "lanes",
            Method::Depthwise => "depthwise",
        };
        let (Plan { boxes, channels, .. }, [images, planes, rows, columns]) = (self, self.pixels);
        let (filters, taps) = (self.groups * self.filters, self.taps.iter().product::<usize>());
        write!(
            f,
            "{method}, blocks {filters}x{taps}x{channels}, tasks of {boxes} x {images}x{planes}x{rows}x{columns}"
        )
    }
}

fn methods(problem: &Problem, machine: &Machine) -> impl Iterator<Item = Method> + use<> {
    let ConvShape { groups, filters, channels, .. } = problem.shape;
    let is_narrow = filters <= NARROW && problem.dtype.widened() == DType::F32;
    let is_depthwise = is_narrow && groups > 1 && [channels, filters] == [1, 1] && problem.has_dense_pixels;
    [
        (Method::Tiles { pairs: false }, true),
        (Method::Tiles { pairs: true }, machine.pairs && !problem.is_gradient && channels > 1),
        (Method::Dots, is_narrow && channels > 1),
        (Method::Lanes, is_narrow && groups > 1),
        (
            Method::Depthwise,
            is_depthwise && !problem.is_gradient && problem.shape.taps() <= MOST_DEPTHWISE_TAPS,
        ),
    ]
    .into_iter()
    .filter_map(|(method, is_legal)| is_legal.then_some(method))
}

/// For each method, the best plan on one thread, and on several with and without cutting the pixels. The
/// cheapest comes first.
fn plans(problem: &Problem, machine: &Machine) -> Vec<Plan> {
    let costed = methods(problem, machine)
        .flat_map(|method| candidates(problem, machine, method))
        .map(|plan| (cycles(&plan, problem, machine), plan));
    best_of_each_kind(costed, |plan| {
        (plan.method, plan.threads > 1, plan.threads > 1 && plan.splits(problem) > 1)
    })
}

/// The widths of a task, and the ways to share each among threads.
fn candidates(problem: &Problem, machine: &Machine, method: Method) -> Vec<Plan> {
    let (mut plans, mut before) = (Vec::new(), None);
    for panels in (0..=MOST_PANELS.ilog2()).map(|power| 1 << power) {
        let whole = Plan::alone(problem, machine, method, panels);
        if before.replace(whole) == Some(whole) {
            continue;
        }
        let alone = whole.shared(problem, machine, 1, 1);
        let useful = useful_threads(cycles(&alone, problem, machine)).min(machine.threads);
        let others = alone.tasks(problem).count() / alone.splits(problem);
        plans.push(alone);
        // Fewer threads may be quicker than all of them, and several tasks for each than one.
        for threads in [useful, useful / 3].into_iter().filter(|&threads| threads > 1) {
            let even = threads / gcd(threads, others);
            let parts = [1, threads.div_ceil(others), even, 2 * even, 4 * even, 8 * even];
            plans.extend(parts.map(|parts| whole.shared(problem, machine, threads, parts)));
        }
    }
    plans
}

/// The plan of this rank, the cheapest being 0.
pub fn ranked_plan(cpu: &Cpu, problem: &Problem, rank: usize) -> Option<Plan> {
    thread_local!(static LATEST: Remembered<(Problem, Machine), Plan> = const { Remembered::new() });
    let tiles = microkernel(cpu.simd, problem.dtype.widened(), false).tiles();
    let machine = Machine {
        threads: cpu.threads,
        cache: cpu.core.cache,
        tiles,
        pairs: cpu.multiplies_pairs(problem.dtype),
    };
    LATEST.with(|latest| latest.ranked((*problem, machine), rank, || plans(problem, &machine)))
}

#[cfg(test)]
mod tests {
    use wootz_kernel::ConvAxis;

    use super::*;

    const SERVER: Machine =
        Machine { threads: 16, cache: 1 << 20, tiles: Tiles::new(16, 8, 3), pairs: false };

    /// 3 × 3 taps on square images.
    fn layer(batch: usize, side: usize, [groups, channels, filters]: [usize; 3]) -> Problem {
        let axis = ConvAxis { padding: 1, inputs: side, taps: 3, outputs: side, ..ConvAxis::ABSENT };
        let shape = ConvShape { batch, axes: [ConvAxis::ABSENT, axis, axis], groups, channels, filters };
        Problem { shape, dtype: DType::F32, is_gradient: false, has_dense_pixels: true }
    }

    #[test]
    fn vectors_go_along_whatever_fills_them() {
        let tiles = Method::Tiles { pairs: false };
        let cases = [
            ([1, 64, 64], tiles),
            ([1, 3, 64], tiles),
            ([1, 64, 3], Method::Dots),
            ([32, 4, 4], Method::Lanes),
            ([96, 1, 1], Method::Depthwise),
        ];
        for (sizes, method) in cases {
            assert_eq!(plans(&layer(8, 56, sizes), &SERVER)[0].method, method, "{sizes:?}");
        }
    }

    #[test]
    fn one_image_or_a_small_gradient_occupies_every_thread() {
        let gradient = Problem { is_gradient: true, ..layer(32, 56, [1, 16, 16]) };
        for problem in [layer(1, 56, [1, 64, 64]), layer(1, 7, [1, 512, 512]), gradient] {
            assert_eq!(plans(&problem, &SERVER)[0].threads, 16, "{problem:?}");
        }
    }

    #[test]
    fn a_patch_fits_the_cache_whatever_the_sizes() {
        let far = ConvAxis {
            stride: 1000,
            kernel_dilation: 100_001,
            inputs: 1 << 30,
            taps: 5000,
            outputs: 9,
            ..ConvAxis::ABSENT
        };
        let mut sparse = layer(2, 1, [1, 100, 8]);
        sparse.shape.axes = [ConvAxis::ABSENT, far, far];
        sparse.shape.axes[1].taps = 3;
        for forward in
            [sparse, layer(1, 46_000, [1, 1 << 20, 4]), layer(i32::MAX as usize, 1, [1 << 20, 2, 2])]
        {
            for problem in [forward, Problem { is_gradient: true, ..forward }] {
                for plan in plans(&problem, &SERVER) {
                    assert!(Patch::new(&problem, &plan).bytes() <= SERVER.cache, "{plan}");
                }
            }
        }
    }
}
