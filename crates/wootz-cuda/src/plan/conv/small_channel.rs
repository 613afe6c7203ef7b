//! Plans for small_channel.cuh.

use std::fmt;

use wootz_kernel::{ConvShape, DType, Layout, Result};

use super::problem::{Problem, Repacks};
use super::repack::{is_aligned, repack};
use super::{ConvPlan, Path};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::matmul::cost;
use crate::plan::matmul::epilogue::{Epilogue, EpilogueType};
use crate::plan::render::type_name;
use crate::plan::space::NARROW_LIMIT;

/// The rows and columns of pixels that a block may take at a time.
const TILES: [[usize; 2]; 8] = [[8, 16], [16, 16], [32, 16], [16, 32], [8, 64], [8, 128], [4, 128], [1, 512]];
/// How many of them are offered.
const OFFERED: usize = 4;
/// The warps of a block, and the segments that each takes at a time.
const TEAMS: [[usize; 2]; 3] = [[4, 2], [8, 2], [4, 4]];

/// The `Patch` of small_channel.cuh.
#[derive(Clone, Copy, Hash)]
struct Patch {
    channels: usize,
    /// For each axis: taps, stride and dilation.
    windows: [[usize; 3]; 3],
    tile: [usize; 2],
    lead: usize,
    paired: bool,
}

impl Patch {
    fn new(shape: &ConvShape, tile: [usize; 2]) -> Patch {
        let windows = shape.axes.map(|axis| {
            let unless_single = |count: usize, distance: usize| if count == 1 { 1 } else { distance };
            [
                axis.taps,
                unless_single(axis.outputs, axis.stride),
                unless_single(axis.taps, axis.kernel_dilation),
            ]
        });
        let (channels, [_, stride, dilation]) = (shape.channels, windows[2]);
        let runs_pair_up = dilation == 1 || channels > 1 && (dilation * channels).is_multiple_of(2);
        let paired = (stride * channels).is_multiple_of(2) && runs_pair_up;
        let lead = (-shape.axes[2].padding * channels as isize).rem_euclid(8) as usize;
        Patch { channels, windows, tile, lead, paired }
    }

    fn bytes(&self) -> usize {
        let reach = |[taps, stride, dilation]: [usize; 3], outputs: usize| {
            (outputs - 1) * stride + (taps - 1) * dilation + 1
        };
        let row = self.lead + reach(self.windows[2], self.tile[1]) * self.channels;
        self.windows[0][0] * reach(self.windows[1], self.tile[0]) * row.next_multiple_of(8) * 2
    }

    /// The length of K, in sixteens.
    fn steps(&self) -> usize {
        let [[planes, ..], [rows, ..], [taps, _, dilation]] = self.windows;
        let runs = if dilation == 1 { 1 } else { taps };
        let run = taps * self.channels / runs;
        let slots = if self.paired { (self.lead % 2 + run).next_multiple_of(2) } else { run };
        (planes * rows * runs * slots).div_ceil(16)
    }
}

#[derive(Clone, Copy, Hash)]
pub struct SmallChannel {
    patch: Patch,
    /// Those of one block.
    filters: usize,
    warps: usize,
    segments: usize,
}

/// An input as rows of all their pixels' channels, if each row is contiguous.
fn as_rows(input: &Layout) -> Option<Layout> {
    let [images, planes, rows, columns, channels] = input.shape[..] else {
        unreachable!("an input has five axes")
    };
    input.reshape(&[images, planes, rows, columns * channels])
}

pub(super) fn offer_plans(problem: &Problem, gpu: &Gpu, offer: &mut impl FnMut(ConvPlan)) {
    // Past these a patch fits no card, or a position in a row overflows.
    const MOST_REACH: usize = 1 << 14;
    let shape = &problem.shape;
    let most_length = (1 << 28) / shape.channels.max(4);
    let suits = shape.axes.iter().all(|axis| {
        axis.input_dilation == 1
            && axis.stride.max(axis.taps * axis.kernel_dilation) <= MOST_REACH
            && axis.inputs.max(axis.outputs * axis.stride).max(axis.padding.unsigned_abs()) <= most_length
    });
    // Beyond 4 channels other paths come close, and are ahead where the outputs are stored one by one.
    let most_channels = if shape.filters.is_multiple_of(8) { 16 } else { 4 };
    let is_narrow = shape.groups == 1
        && shape.channels <= most_channels
        && shape.filters <= 1 << 20
        && problem.weight.layout.span().len() < NARROW_LIMIT;
    if !(suits && is_narrow && problem.dtype.is_half() && gpu.has_mma()) {
        return;
    }
    let filters = if shape.filters.next_multiple_of(32) % 64 == 32 && shape.filters < 128 { 32 } else { 64 };
    let rows = as_rows(&problem.input.layout);
    let repacks = Repacks { input: rows.is_none(), ..Repacks::default() };
    let length = shape.axes[2].inputs * shape.channels;
    let is_in_place = rows.as_ref().is_some_and(|rows| is_aligned(rows, 8));
    // Unaligned rows are copied into padded ones, even those of a copy.
    if rows.map_or(!length.is_multiple_of(8), |_| !is_in_place) {
        let padded = problem.input.layout.size() / length * length.next_multiple_of(8);
        if (padded * problem.dtype.size()) as f64 > problem.room_beside(repacks) {
            return;
        }
    }
    let aligning = problem.repack_cycles(Repacks { input: !is_in_place, ..repacks }, gpu);
    let plans = TILES.into_iter().flat_map(|tile| {
        TEAMS.map(|[warps, segments]| SmallChannel {
            patch: Patch::new(shape, tile),
            filters,
            warps,
            segments,
        })
    });
    let mut plans: Vec<_> = plans
        .filter(|plan| plan.shared_bytes() <= gpu.shared_per_block && plan.passes() >= plan.warps)
        .map(|plan| (plan, plan.cycles(problem, gpu) + aligning))
        .collect();
    plans.sort_by(|x, y| x.1.total_cmp(&y.1));
    for (plan, cycles) in plans.into_iter().take(OFFERED) {
        offer(ConvPlan { path: Path::SmallChannel(plan), repacks, cycles });
    }
}

impl SmallChannel {
    fn shared_bytes(&self) -> usize {
        let steps = self.patch.steps();
        self.filters * (32 * steps + 16) + 64 * steps + 2 * self.patch.bytes()
    }

    fn passes(&self) -> usize {
        self.patch.tile[0] * self.patch.tile[1] / (16 * self.segments)
    }

    /// The blocks that the registers of a multiprocessor are to hold.
    fn most_resident(&self) -> usize {
        (if self.segments * self.filters > 128 { 8 } else { 16 }) / self.warps
    }

    fn resident(&self, gpu: &Gpu) -> usize {
        (gpu.shared_per_sm / (self.shared_bytes() + 1024)).clamp(1, self.most_resident())
    }

    /// The tiles across and down a plane, and in all.
    fn tiles(&self, shape: &ConvShape) -> [usize; 3] {
        let [down, across] = [0, 1].map(|axis| shape.axes[axis + 1].outputs.div_ceil(self.patch.tile[axis]));
        [across, down, across * down * shape.axes[0].outputs * shape.batch]
    }

    fn grid(&self, shape: &ConvShape, gpu: &Gpu) -> Grid {
        let layers = shape.filters.div_ceil(self.filters);
        let blocks = (gpu.sms * self.resident(gpu) / layers).clamp(1, self.tiles(shape)[2]);
        Grid { layers, shared_bytes: self.shared_bytes(), ..Grid::new(blocks, 32 * self.warps) }
    }

    fn cycles(&self, problem: &Problem, gpu: &Gpu) -> f64 {
        let (shape, costs) = (&problem.shape, &gpu.costs.small_channel);
        let (grid, steps, filters) = (self.grid(shape, gpu), self.patch.steps() as f64, self.filters as f64);
        // Shared memory and the stores share one pipe, which serves a line in a cycle.
        let (segments, windows) = (self.segments as f64, if self.patch.paired { 5.0 } else { 9.0 });
        let lines = segments * (steps * windows + filters / 2.0) + steps * (2.0 + filters / 4.0);
        let pass = cost::overlapped(lines, segments * steps * filters * 256.0 / gpu.mma_rate);
        let tile =
            self.passes() as f64 * pass + self.patch.bytes() as f64 / costs.sm_bandwidth + costs.each_tile;
        let block = self.tiles(shape)[2].div_ceil(grid.blocks) as f64 * tile + 2.0 * steps * filters;
        let per_sm = (grid.blocks * grid.layers).div_ceil(gpu.sms);
        let warps = (per_sm.min(self.resident(gpu)) * self.warps) as f64;
        let work = per_sm as f64 * block * (1.0 + costs.idle_warps / warps);
        costs.start + cost::with_memory(work, problem.memory_cycles(gpu))
    }

    pub fn enqueue(
        self,
        problem: &Problem,
        epilogue: &Epilogue,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (shape, input, mut args) = (&problem.shape, &problem.input, Args::default());
        let mut rows = input.with_layout(as_rows(&input.layout).expect("other inputs are repacked"));
        if !is_aligned(&rows.layout, 8) {
            let length = rows.layout.shape[3];
            rows = repack(&rows, length, length.next_multiple_of(8), gpu, queue)?;
        }
        args.pointer(queue.start_of(&rows));
        for &stride in &rows.layout.strides[..3] {
            args.index(stride, true);
        }
        args.pointer(queue.start_of(&problem.weight));
        for &stride in &problem.weight.layout.strides[1..] {
            args.index(stride, false);
        }
        let ([across, down, tiles], [z, y, x]) = (self.tiles(shape), shape.axes);
        args.divisor(across)
            .divisor(down)
            .divisor(z.outputs)
            .narrow(tiles)
            .narrow(y.outputs)
            .narrow(x.outputs);
        args.narrow(z.inputs).narrow(y.inputs).narrow(x.inputs * shape.channels);
        args.index(z.padding, false).index(y.padding, false).index(x.padding, false).align(8);
        let epilogue = epilogue.write(8, &mut args, queue);
        let variant = SmallChannelVariant { plan: self, dtype: problem.dtype, epilogue };
        queue.launch(&variant, self.grid(shape, gpu), &mut args)
    }
}

impl fmt::Display for SmallChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let SmallChannel { patch: Patch { tile: [height, width], .. }, filters, warps, segments } = self;
        write!(f, "small-channel {height}x{width} pixels by {filters}, {warps} warps of {segments} segments")
    }
}

#[derive(Hash)]
struct SmallChannelVariant<'a> {
    plan: SmallChannel,
    dtype: DType,
    epilogue: EpilogueType<'a>,
}

impl Variant for SmallChannelVariant<'_> {
    const NAME: &'static str = "small_channel";
    const HEADER: &'static str = "small_channel.cuh";

    fn source(&self) -> String {
        let SmallChannel { patch, filters, warps, segments } = self.plan;
        let Patch { channels, windows, tile: [height, width], lead, paired } = patch;
        let windows = windows.map(|[taps, stride, dilation]| format!("Window<{taps}, {stride}, {dilation}>"));
        format!(
            "{}using Input = Patch<{channels}, {}, {height}, {width}, {lead}, {paired}>;\n\
             using Kernel = SmallChannel<{}, Input, {filters}, {warps}, {segments}, {}, Ending, {}>;",
            self.epilogue.render(),
            windows.join(", "),
            type_name(self.dtype),
            self.plan.most_resident(),
            self.plan.shared_bytes()
        )
    }
}
