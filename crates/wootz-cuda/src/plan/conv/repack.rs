//! Copies of operands whose channels a loader cannot read where they are.

use wootz_kernel::{DType, Formula, Layout, Map, Result, Shape, View};

use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::Job;
use crate::plan::map::MapJob;
use crate::plan::render::{index_name, type_name};
use crate::plan::space::{NARROW_LIMIT, Space};

/// Whether the last axis is contiguous, and each run along it starts on a multiple of `width`.
pub fn is_aligned(layout: &Layout, width: usize) -> bool {
    let mut axes = layout.axes();
    let (length, step) = axes.next_back().expect("there are channels");
    let starts = axes
        .filter(|&(length, _)| length > 1)
        .fold(layout.offset, |bits, (_, stride)| bits | stride as usize);
    (step == 1 || length == 1) && starts.is_multiple_of(width)
}

/// Enqueues a dense copy of `view`, in which each run of `channels` along the last axis is `padded` long.
/// If that is longer, it is a multiple of 16 bytes or a power of two.
pub fn repack(view: &View, channels: usize, padded: usize, gpu: &Gpu, queue: &mut dyn Queue) -> Result<View> {
    const THREADS: usize = 256;
    let (dtype, last) = (view.dtype, view.layout.rank() - 1);
    let (outer, runs) = (Shape::from(&view.layout.shape[..last]), view.layout.shape[last] / channels);
    let layout = Layout::contiguous(&outer.followed_by(&[runs * padded]));
    let copy = View { buffer: queue.scratch(layout.size() * dtype.size())?, dtype, layout };
    if padded == channels {
        let map = Map { formula: Formula::copy_of(view.clone()), outputs: vec![copy.clone()] };
        return MapJob::new(&map).run(0, gpu, queue).map(|()| copy);
    }

    let shape = outer.followed_by(&[runs, channels]);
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
