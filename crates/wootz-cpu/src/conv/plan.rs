//! Plans that go through a patch: how large its boxes and blocks are, and how threads share them.

use std::fmt;

use num_integer::gcd;
use wootz_kernel::{ConvShape, DType};

use super::cost::{cycles, staging};
use super::grid::Grid;
use super::microkernel::Tiles;
use super::patch::Patch;
use super::problem::{Machine, Problem};
use super::winograd::{self, POINTS, Winograd};
use crate::host::crowds_out;
use crate::matmul::cut;

/// The most steps that are summed in one run, which bounds the rounding error.
const MOST_STEPS: usize = 4096;
/// The most pixels in a box, and so entries in a table.
const MOST_PIXELS: usize = 2048;
/// A box this small is not cut further for the sake of threads.
const FEW_PIXELS: usize = 16;
/// Eighths of the second-level cache: for a block of weights, or of their gradients.
const WEIGHTS_SHARE: usize = 3;
/// The same for all of Winograd's points: a block's, and those of a batch's inputs and sums.
const POINTS_SHARE: usize = 6;
/// The same for a patch.
const PATCH_SHARE: usize = 2;
/// The same for the cotangents of a box, or for sums that are all made at once.
const COLUMNS_SHARE: usize = 1;
/// Blocks start at multiples of this many channels, which fill a cache line of `float32`.
const LINE_CHANNELS: usize = 16;
/// The most panels of a task.
const MOST_PANELS: usize = 16;
/// The most filters of a group for which vectors may go along anything else.
const NARROW: usize = 16;

/// What the lanes of a vector hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Filters of one group. A step is one channel of one tap, so a few channels need no padding.
    Tiles(Form),
    /// Channels of one group, for a few filters.
    Dots,
    /// Filters of several groups, for depthwise filters and narrow groups.
    Lanes,
}

/// How tiles multiply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// Each input by each weight.
    Direct,
    /// The same, with two channels of `bfloat16` in a step.
    Pairs,
    /// By [`winograd`]'s transforms.
    Winograd,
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
    /// Whether sums that need no epilogue are written past the caches, which they would not stay in.
    pub streams: bool,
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
            Method::Dots => (1, cut(filters, 1, panels * vectors, 1), vectors),
            Method::Tiles(_) => (1, cut(filters, 1, panels * vectors * lanes, vectors * lanes), vectors),
        };
        let (taps, pixels) = (problem.taps(), problem.pixels());
        let mut plan = Plan {
            method,
            lanes,
            vectors,
            groups,
            filters,
            channels,
            taps,
            pixels,
            boxes: 1,
            streams: false,
            threads: 1,
        };
        let (width, size) = (plan.width(groups * filters), problem.dtype.widened().size());
        if method != Method::Lanes {
            plan.vectors = cut(width / lanes, 1, vectors, 1);
        }

        plan.cut_blocks((machine.cache * WEIGHTS_SHARE / 8 / size / width).clamp(1, MOST_STEPS));

        let most = if problem.is_gradient || plan.is_winograd() {
            machine.cache * COLUMNS_SHARE / 8 / size / width
        } else {
            MOST_PIXELS
        };
        plan.shrink_box(problem, |plan| {
            let share = if plan.box_pixels() > FEW_PIXELS { PATCH_SHARE } else { 8 };
            plan.box_pixels() > most.clamp(FEW_PIXELS, MOST_PIXELS)
                || Patch::new(problem, plan).bytes() > machine.cache * share / 8
        });

        let output =
            problem.shape.pixels() as f64 * (problem.shape.groups * problem.shape.filters * size) as f64;
        let is_written_once =
            !problem.is_gradient && !plan.is_winograd() && plan.blocks(problem).count() == 1;
        plan.streams = is_written_once && crowds_out(output, machine.shared_cache);
        plan
    }

    /// Cuts the filters into blocks of at most `steps`: along the channels first, since taps share their inputs.
    fn cut_blocks(&mut self, steps: usize) {
        let unit = match self.method {
            Method::Lanes => 1,
            Method::Tiles(Form::Pairs) => 2 * LINE_CHANNELS,
            _ => LINE_CHANNELS,
        };
        if self.is_winograd() {
            (self.taps, self.channels) = (winograd::TAPS, cut(self.channels, 1, steps / POINTS, unit));
            return;
        }
        let least = self.steps(unit.min(self.channels));
        while self.taps.iter().product::<usize>() * least > steps
            && let Some(taps) = self.taps.iter_mut().find(|taps| **taps > 1)
        {
            *taps = taps.div_ceil(2);
        }
        let most = steps / self.taps.iter().product::<usize>() * self.channels_per_step();
        self.channels = cut(self.channels, 1, most, unit);
    }

    /// Halves the box while it is too large, each time along the axis that adds least to the copying.
    /// Squares stay whole, so a half may have to grow, which leaves the boxes uneven.
    fn shrink_box(&mut self, problem: &Problem, is_too_large: impl Fn(&Plan) -> bool) {
        let units = if self.is_winograd() { [1, 1, 2, 2] } else { [1; 4] };
        while is_too_large(self) {
            let halved = (0..4).filter(|&axis| self.pixels[axis] > units[axis]).map(|axis| {
                let mut plan = *self;
                let half = plan.pixels[axis].div_ceil(2);
                plan.pixels[axis] = half.next_multiple_of(units[axis]);
                let unevenness = plan.pixels[axis] as f64 / half as f64;
                (staging(&plan, problem) / plan.box_pixels() as f64 * unevenness.powi(2), plan)
            });
            let Some((_, best)) = halved.min_by(|a, b| a.0.total_cmp(&b.0)) else { return };
            *self = best;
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

    /// Whether outputs are made in squares.
    pub fn is_winograd(&self) -> bool {
        self.method == Method::Tiles(Form::Winograd)
    }

    fn channels_per_step(&self) -> usize {
        match self.method {
            Method::Tiles(Form::Pairs) => 2,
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
            Method::Tiles(Form::Direct) => "tiles",
            Method::Tiles(Form::Pairs) => "tiles of pairs",
            Method::Tiles(Form::Winograd) => "winograd",
            Method::Dots => "dots",
            Method::Lanes => "lanes",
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
    [
        (Method::Tiles(Form::Direct), true),
        (Method::Tiles(Form::Pairs), machine.pairs && !problem.is_gradient && channels > 1),
        (Method::Tiles(Form::Winograd), !problem.is_gradient && winograd::applies_to(problem)),
        (Method::Dots, is_narrow && channels > 1),
        (Method::Lanes, is_narrow && groups > 1),
    ]
    .into_iter()
    .filter_map(|(method, is_legal)| is_legal.then_some(method))
}

/// The plans that are worth considering, each after its cost.
pub fn costed(problem: &Problem, machine: &Machine) -> impl Iterator<Item = (f64, Plan)> {
    methods(problem, machine)
        .flat_map(|method| candidates(problem, machine, method))
        .map(|plan| (cycles(&plan, problem, machine), plan))
}

/// The widths of a task, and the ways to share each among threads.
fn candidates(problem: &Problem, machine: &Machine, method: Method) -> Vec<Plan> {
    let (mut plans, mut before) = (Vec::new(), None);
    for panels in (0..=MOST_PANELS.ilog2()).map(|power| 1 << power) {
        let whole = Plan::alone(problem, machine, method, panels);
        let is_too_large =
            whole.is_winograd() && Winograd::scratch(&whole) > machine.cache * POINTS_SHARE / 8;
        if before.replace(whole) == Some(whole) || is_too_large {
            continue;
        }
        let alone = whole.shared(problem, machine, 1, 1);
        let others = alone.tasks(problem).count() / alone.splits(problem);
        let teams = machine.teams(cycles(&alone, problem, machine), others);
        plans.push(alone);
        plans.extend(teams.map(|[threads, parts]| whole.shared(problem, machine, threads, parts)));
    }
    plans
}
