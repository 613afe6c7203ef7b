//! Copies of operands whose channels a loader cannot read where they are, and the memory that is allowed for them.

use wootz_kernel::{ConvShape, DType, Formula, Layout, Map, Result, Shape, View};

use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::Job;
use crate::plan::map::MapJob;
use crate::plan::render::{index_name, type_name};
use crate::plan::space::{NARROW_LIMIT, Space};

/// The bytes that a plan may spend on copies and partial sums. They stay under input and output even as the pool
/// rounds them up. Where the weight outweighs those, there are few pixels, and K must be split to fill the card.
pub fn allowance(shape: &ConvShape, dtype: DType) -> f64 {
    const OF_INPUT_AND_OUTPUT: f64 = 0.875;
    const WEIGHTS: f64 = 4.0;
    let inputs = shape.axes.iter().fold(shape.batch as f64, |count, axis| count * axis.inputs as f64);
    let input_and_output = inputs * shape.channels as f64 + shape.pixels() as f64 * shape.filters as f64;
    let weight = shape.filters as f64 * shape.depth() as f64;
    (OF_INPUT_AND_OUTPUT * input_and_output).max(WEIGHTS * weight) * (shape.groups * dtype.size()) as f64
}

/// Whether the last axis is contiguous, and each run along it starts on a multiple of `width`.
pub fn is_aligned(layout: &Layout, width: usize) -> bool {
    let mut axes = layout.axes();
    let (length, step) = axes.next_back().expect("there are channels");
    let starts = axes
        .filter(|&(length, _)| length > 1)
        .fold(layout.offset, |bits, (_, stride)| bits | stride as usize);
    (step == 1 || length == 1) && starts.is_multiple_of(width)
}

/// A dense copy of `view` in `buffer`, in which each run of `channels` along the last axis is `padded` long.
/// If that is longer, it is a multiple of 16 bytes or a power of two.
pub fn dense_copy(view: &View, [channels, padded]: [usize; 2], buffer: usize) -> View {
    let (mut shape, last) = (view.layout.shape.clone(), view.layout.rank() - 1);
    shape[last] = shape[last] / channels * padded;
    View { buffer, dtype: view.dtype, layout: Layout::contiguous(&shape) }
}

/// Enqueues a [`dense_copy`] into new scratch memory.
pub fn repack(view: &View, channels: usize, padded: usize, gpu: &Gpu, queue: &mut dyn Queue) -> Result<View> {
    let buffer = queue.scratch(view.layout.size() / channels * padded * view.dtype.size())?;
    repack_into(view, [channels, padded], buffer, gpu, queue)
}

/// Enqueues a [`dense_copy`].
pub fn repack_into(
    view: &View,
    [channels, padded]: [usize; 2],
    buffer: usize,
    gpu: &Gpu,
    queue: &mut dyn Queue,
) -> Result<View> {
    const THREADS: usize = 256;
    let (dtype, copy) = (view.dtype, dense_copy(view, [channels, padded], buffer));
    if padded == channels {
        let map = Map { formula: Formula::copy_of(view.clone()), outputs: vec![copy.clone()] };
        return MapJob::new(&map).run(0, gpu, queue).map(|()| copy);
    }

    let (line, outer) = view.layout.shape.split_last().expect("there are channels");
    let shape = Shape::from(outer).followed_by(&[line / channels, channels]);
    let mut space = Space::of_lines(&shape, [view.layout.reshape(&shape).expect("an axis can be split")]);
    space.wide |= copy.layout.size() >= NARROW_LIMIT;
    let (width, mut args) = (padded.min(16 / dtype.size()), Args::default());
    let vectors = copy.layout.size() / width;
    space.write_axes(&mut args);
    space.write_operand(&mut args, queue.start_of(view), &space.layouts[0].strides);
    args.pointer(queue.start_of(&copy)).divisor(padded / width).wide(vectors);
    let variant = PadVariant { dtype, width, wide: space.wide, rank: space.rank() };
    queue.launch(&variant, Grid::new(vectors.div_ceil(THREADS), THREADS), &mut args).map(|()| copy)
}

#[derive(Hash)]
struct PadVariant {
    dtype: DType,
    width: usize,
    wide: bool,
    rank: usize,
}

impl Variant for PadVariant {
    const NAME: &'static str = "pad_channels";
    const HEADER: &'static str = "pad_channels.cuh";

    fn source(&self) -> String {
        format!(
            "using Kernel = PadChannels<{}, {}, {}, {}>;",
            type_name(self.dtype),
            self.width,
            index_name(self.wide),
            self.rank
        )
    }
}
