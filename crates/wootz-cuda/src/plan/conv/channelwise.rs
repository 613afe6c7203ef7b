//! Plans for channelwise.cuh, which takes the depthwise filters that depthwise.cuh does not.

use std::fmt;

use wootz_kernel::{ConvShape, DType, Result, View};

use super::problem::{Problem, Repacks};
use super::repack::{is_aligned, repack};
use super::{ConvPlan, Path};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::matmul::cost;
use crate::plan::matmul::epilogue::{Epilogue, EpilogueType};
use crate::plan::render::type_name;
use crate::plan::space::{NARROW_LIMIT, vector_width};

const THREADS: usize = 256;
/// The instructions around one vector of products, and for each of its elements: estimates, not fitted.
const EACH_VECTOR: usize = 16;
const EACH_ELEMENT: usize = 3;
/// The threads of a gradient that fill a multiprocessor, and the pixels that make a split worth having.
const GRADIENT_THREADS: usize = 2048;
const LEAST_PIXELS: usize = 32;

#[derive(Clone, Copy)]
pub struct Channelwise {
    /// The filters of a thread.
    pub width: usize,
}

pub(super) fn offer_plans(problem: &Problem, gpu: &Gpu, offer: &mut impl FnMut(ConvPlan)) {
    let Problem { shape, input, dtype, .. } = problem;
    if let Some(plan) = Channelwise::new(shape, *dtype) {
        let repacks = Repacks { input: !is_aligned(&input.layout, plan.width), ..Repacks::default() };
        let cycles = cost::with_memory(plan.cycles(shape, gpu), problem.memory_cycles(gpu));
        offer(ConvPlan { path: Path::Channelwise(plan), repacks, cycles });
    }
}

impl Channelwise {
    pub fn new(shape: &ConvShape, dtype: DType) -> Option<Channelwise> {
        let most = if shape.filters == 1 { vector_width(dtype) } else { 1 };
        let plan = Channelwise { width: most.min(1 << shape.groups.trailing_zeros()) };
        let threads = plan.vectors(shape).saturating_mul(shape.pixels().max(shape.taps()));
        (shape.groups > 1 && shape.channels == 1 && threads < NARROW_LIMIT).then_some(plan)
    }

    fn vectors(self, shape: &ConvShape) -> usize {
        shape.groups * shape.filters / self.width
    }

    pub fn cycles(self, shape: &ConvShape, gpu: &Gpu) -> f64 {
        let vectors = (shape.pixels() * self.vectors(shape)) as f64 * shape.taps() as f64;
        vectors * (EACH_VECTOR + EACH_ELEMENT * self.width) as f64 / (gpu.sms as f64 * gpu.fma_rate)
    }

    /// Writes the `Sliding`.
    fn write(self, shape: &ConvShape, input: &View, args: &mut Args, queue: &dyn Queue) -> Sliding {
        args.pointer(queue.start_of(input)).index(input.layout.strides[0], true);
        for (axis, &pitch) in shape.axes.iter().zip(&input.layout.strides[1..4]).rev() {
            args.divisor(axis.outputs).divisor(axis.input_dilation).divisor(axis.taps).index(pitch, true);
            args.narrow((axis.inputs - 1) * axis.input_dilation + 1).narrow(axis.stride);
            args.narrow(axis.kernel_dilation).index(axis.padding, false);
        }
        args.divisor(self.vectors(shape)).divisor(shape.filters);
        let is_spread = shape.axes.iter().any(|axis| axis.input_dilation > 1);
        Sliding { dtype: input.dtype, width: self.width, is_spread }
    }

    pub fn enqueue(
        self,
        problem: &Problem,
        epilogue: &Epilogue,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (Problem { shape, input, weight, .. }, mut args) = (problem, Args::default());
        let by_taps = weight.with_layout(weight.layout.select([2, 3, 4, 0, 1]));
        let by_taps = repack(&by_taps, shape.filters, shape.filters, gpu, queue)?;
        let sliding = self.write(shape, input, &mut args, queue);
        let epilogue = epilogue.write(self.width, args.pointer(queue.start_of(&by_taps)), queue);
        let grid = Grid::new((shape.pixels() * self.vectors(shape)).div_ceil(THREADS), THREADS);
        queue.launch(&ChannelwiseVariant { sliding, epilogue }, grid, &mut args)
    }

    /// The copies of a weight gradient that its partial sums take.
    pub fn gradient_splits(self, shape: &ConvShape, most: usize, gpu: &Gpu) -> usize {
        let filling = gpu.sms * GRADIENT_THREADS / (self.vectors(shape) * shape.taps());
        filling.min(shape.pixels() / LEAST_PIXELS).clamp(1, most)
    }

    /// Enqueues those partial sums.
    pub fn enqueue_gradient(
        self,
        shape: &ConvShape,
        [input, cotangent, partials]: [&View; 3],
        splits: usize,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let mut args = Args::default();
        let sliding = self.write(shape, input, &mut args, queue);
        args.pointer(queue.start_of(cotangent)).index(cotangent.layout.strides[0], true);
        args.pointer(queue.start_of(partials)).divisor(shape.taps()).narrow(shape.pixels()).narrow(splits);
        let threads = splits * shape.taps() * self.vectors(shape);
        queue.launch(&GradientVariant(sliding), Grid::new(threads.div_ceil(THREADS), THREADS), &mut args)
    }
}

impl fmt::Display for Channelwise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "channelwise, {} to a thread", self.width)
    }
}

#[derive(Hash)]
struct Sliding {
    dtype: DType,
    width: usize,
    is_spread: bool,
}

impl Sliding {
    fn render(&self) -> String {
        format!("Sliding<{}, {}, {}>", type_name(self.dtype), self.width, self.is_spread)
    }
}

#[derive(Hash)]
struct ChannelwiseVariant<'a> {
    sliding: Sliding,
    epilogue: EpilogueType<'a>,
}

impl Variant for ChannelwiseVariant<'_> {
    const NAME: &'static str = "channelwise";
    const HEADER: &'static str = "channelwise.cuh";

    fn source(&self) -> String {
        format!("{}using Kernel = Channelwise<{}, Ending>;", self.epilogue.render(), self.sliding.render())
    }
}

#[derive(Hash)]
struct GradientVariant(Sliding);

impl Variant for GradientVariant {
    const NAME: &'static str = "channelwise_gradient";
    const HEADER: &'static str = "channelwise.cuh";

    fn source(&self) -> String {
        format!("using Kernel = ChannelwiseGradient<{}>;", self.0.render())
    }
}
