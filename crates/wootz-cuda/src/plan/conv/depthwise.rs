//! Plans for depthwise.cuh.

use std::fmt;

use wootz_kernel::{ConvAxis, ConvShape, DType, Result, View};

use super::phases::Axis;
use super::problem::{Problem, Repacks};
use super::repack::is_aligned;
use super::strips::{Launch, MOST_WEIGHTS, THREADS, Walk, is_small_plane};
use super::{ConvPlan, Path};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::matmul::cost;
use crate::plan::matmul::epilogue::{Epilogue, EpilogueType};

/// The widths of a strip, and the numbers of pieces that it may be cut into.
const COLUMNS: [usize; 5] = [8, 7, 4, 2, 1];
const PIECES: [usize; 8] = [1, 2, 3, 4, 8, 16, 64, 256];
/// How many plans are offered.
const OFFERED: usize = 4;
/// Each phase of a spread input is a launch.
const MOST_INPUT_DILATION: usize = 4;

#[derive(Clone, Copy)]
pub struct Depthwise {
    /// The filters of a thread.
    pub outputs: usize,
    pub columns: usize,
    /// The pieces that a strip is cut into, at most.
    pub pieces: usize,
}

/// The best plans, and their cycles by `cycles`, which refuses those that do not fit.
fn best_plans(
    shape: &ConvShape,
    input: &View,
    cycles: impl Fn(Depthwise) -> Option<f64>,
) -> Vec<(Depthwise, f64)> {
    let is_narrow = shape.groups > 1
        && shape.channels <= 8
        && shape.filters <= 16
        && shape.groups * shape.filters <= 1 << 17
        && shape.taps() <= MOST_WEIGHTS;
    if !(is_narrow && is_small_plane(shape, input)) {
        return Vec::new();
    }
    let neighbours = if shape.filters == 1 { shape.groups } else { shape.filters };
    let outputs = [1, 2, 4]
        .into_iter()
        .filter(|&outputs| neighbours.is_multiple_of(outputs) && outputs * input.dtype.size() <= 16);
    let widths = COLUMNS.into_iter().filter(|&columns| columns < 2 * shape.axes[2].outputs);
    let shapes = outputs.flat_map(|outputs| widths.clone().map(move |columns| (outputs, columns)));
    let best_cut = |(outputs, columns)| {
        let plans = PIECES.into_iter().map(|pieces| Depthwise { outputs, columns, pieces });
        plans.filter_map(|plan| Some((plan, cycles(plan)?))).min_by(|x, y| x.1.total_cmp(&y.1))
    };
    let mut plans: Vec<_> = shapes.filter_map(best_cut).collect();
    plans.sort_by(|x, y| x.1.total_cmp(&y.1));
    plans.truncate(OFFERED);
    plans
}

/// One output phase of an axis, as an axis without input dilation.
#[derive(Clone, Copy)]
struct Phase {
    axis: ConvAxis,
    /// The first of its outputs and of its taps in the whole, each with the distance to the next.
    outputs: [usize; 2],
    taps: [usize; 2],
}

/// The phases of a plane. One without taps is given a tap, and no inputs for it to meet.
fn phases(shape: &ConvShape) -> Vec<[Phase; 2]> {
    let [down, across] = [1, 2].map(|index| {
        let Axis { whole, phases, period, tap_period, stride, dilation, .. } =
            Axis::new(shape.axes[index], 0);
        Vec::from_iter(phases.iter().enumerate().map(|(first, phase)| {
            let axis = ConvAxis {
                stride,
                padding: -phase.corner,
                kernel_dilation: dilation,
                input_dilation: 1,
                inputs: if phase.taps == 0 { 0 } else { whole.inputs },
                taps: phase.taps.max(1),
                outputs: (whole.outputs - first).div_ceil(period),
            };
            Phase { axis, outputs: [first, period], taps: [phase.first_tap, tap_period] }
        }))
    });
    down.iter().flat_map(|&y| across.iter().map(move |&x| [y, x])).collect()
}

/// Returns whether it offered any.
pub(super) fn offer_plans(problem: &Problem, gpu: &Gpu, offer: &mut impl FnMut(ConvPlan)) -> bool {
    let Problem { shape, input, dtype, .. } = problem;
    if shape.axes.iter().any(|axis| axis.input_dilation > MOST_INPUT_DILATION) {
        return false;
    }
    let phases = phases(shape);
    let cycles = |plan| {
        let launches =
            phases.iter().map(|phase| Launch::new(plan, shape, phase.map(|phase| phase.axis), *dtype));
        let work = launches.map(|launch| launch.fits().then(|| launch.cycles(launch.strips(), gpu)));
        Some(cost::with_memory(work.sum::<Option<f64>>()?, problem.memory_cycles(gpu)))
    };
    let plans = best_plans(shape, input, cycles);
    for &(plan, cycles) in &plans {
        let repacks = Repacks { input: !plan.reads(shape, input), ..Repacks::default() };
        offer(ConvPlan { path: Path::Depthwise(plan), repacks, cycles });
    }
    !plans.is_empty()
}

/// The best plans for a weight gradient without input dilation, whose partial sums may take `most_splits` copies of it.
pub fn gradient_plans(
    shape: &ConvShape,
    input: &View,
    most_splits: usize,
    gpu: &Gpu,
) -> Vec<(Depthwise, f64)> {
    best_plans(shape, input, |plan| {
        let launch = Launch::plain(plan, shape, input.dtype);
        plan.takes_gradient(shape, input, gpu).then(|| {
            let splits = launch.splits(most_splits, gpu);
            let bytes = shape.groups * shape.filters * shape.depth() * input.dtype.widened().size();
            launch.cycles(splits, gpu) + cost::of_bytes((2 * splits * bytes) as f64, gpu)
        })
    })
}

impl Depthwise {
    /// Whether the loads of a thread can read `input` where it is.
    pub fn reads(self, shape: &ConvShape, input: &View) -> bool {
        is_aligned(&input.layout, Launch::plain(self, shape, input.dtype).walk.width())
    }

    pub fn takes_gradient(self, shape: &ConvShape, input: &View, gpu: &Gpu) -> bool {
        let launch = Launch::plain(self, shape, input.dtype);
        launch.fits() && launch.staging_bytes() <= gpu.shared_per_block && is_small_plane(shape, input)
    }

    /// Whether they can read `cotangent` where it is.
    pub fn reads_cotangent(self, cotangent: &View) -> bool {
        let pitch = cotangent.layout.strides[0].unsigned_abs() * cotangent.dtype.size();
        is_aligned(&cotangent.layout, self.outputs) && pitch <= 1 << 20
    }

    pub fn enqueue(self, problem: &Problem, epilogue: &Epilogue, queue: &mut dyn Queue) -> Result<()> {
        let Problem { shape, input, weight, dtype, .. } = problem;
        phases(shape).into_iter().try_for_each(|phases| {
            let (launch, mut args) =
                (Launch::new(self, shape, phases.map(|phase| phase.axis), *dtype), Args::default());
            launch.write(
                input,
                [0, 1].map(|field| phases.map(|phase| phase.outputs[field])),
                &mut args,
                queue,
            );
            let mut filters = weight.layout.select([0, 1, 3, 4, 5]);
            for (axis, Phase { taps: [first, period], .. }) in (2..).zip(phases) {
                filters.offset = filters.offset.wrapping_add_signed(first as isize * filters.strides[axis]);
                filters.strides[axis] *= period as isize;
            }
            args.pointer(queue.address(weight.buffer, *dtype, filters.offset));
            for &stride in &filters.strides {
                args.index(stride, true);
            }
            let (epilogue, [step, _]) =
                (epilogue.write(self.outputs, &mut args, queue), launch.column_steps(input));
            let variant = DepthwiseVariant { walk: launch.walk, step, epilogue };
            let blocks = (launch.strips() * launch.threads_across()).div_ceil(THREADS);
            queue.launch(&variant, Grid::new(blocks, THREADS), &mut args)
        })
    }

    /// The copies of a weight gradient that its partial sums take.
    pub fn gradient_splits(self, shape: &ConvShape, dtype: DType, most: usize, gpu: &Gpu) -> usize {
        Launch::plain(self, shape, dtype).splits(most, gpu)
    }

    /// Enqueues those partial sums.
    pub fn enqueue_gradient(
        self,
        shape: &ConvShape,
        [input, cotangent, partials]: [&View; 3],
        splits: usize,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (launch, mut args) = (Launch::plain(self, shape, input.dtype), Args::default());
        launch.write(input, [[0; 2], [1; 2]], &mut args, queue);
        args.pointer(queue.start_of(cotangent)).pointer(queue.start_of(partials));
        args.index(cotangent.layout.strides[0] * input.dtype.size() as isize, false).narrow(splits);
        let grid = Grid::new((splits * launch.threads_across()).div_ceil(THREADS), THREADS);
        let grid = Grid { shared_bytes: launch.staging_bytes(), ..grid };
        let [step, pixels] = launch.column_steps(input);
        let steps = [step, pixels * cotangent.layout.strides[0]];
        let variant = GradientVariant { walk: launch.walk, steps, is_ragged: launch.is_ragged() };
        queue.launch(&variant, grid, &mut args)
    }
}

impl fmt::Display for Depthwise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "depthwise {} columns by {}, rows in {} pieces", self.columns, self.outputs, self.pieces)
    }
}

#[derive(Hash)]
struct DepthwiseVariant<'a> {
    walk: Walk,
    step: isize,
    epilogue: EpilogueType<'a>,
}

impl Variant for DepthwiseVariant<'_> {
    const NAME: &'static str = "depthwise";
    const HEADER: &'static str = "depthwise.cuh";

    fn source(&self) -> String {
        format!(
            "{}using Kernel = Depthwise<{}, Ending>;",
            self.epilogue.render(),
            self.walk.render(self.step)
        )
    }
}

#[derive(Hash)]
struct GradientVariant {
    walk: Walk,
    /// Between the columns of the input, and of the cotangent.
    steps: [isize; 2],
    is_ragged: bool,
}

impl Variant for GradientVariant {
    const NAME: &'static str = "depthwise_gradient";
    const HEADER: &'static str = "depthwise.cuh";

    fn source(&self) -> String {
        let GradientVariant { walk, steps: [input, cotangent], is_ragged } = self;
        format!("using Kernel = DepthwiseGradient<{}, {is_ragged}, {cotangent}>;", walk.render(*input))
    }
}
