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
use crate::plan::multiply::render_multiply;
use crate::plan::render::type_name;
use crate::plan::space::NARROW_LIMIT;

/// The rows and columns of pixels that a block may take at a time.
const TILES: [[usize; 2]; 8] = [[8, 16], [16, 16], [32, 16], [16, 32], [8, 64], [8, 128], [4, 128], [1, 512]];
/// How many of them are offered.
const OFFERED: usize = 6;
/// The warps of a block, the segments that each takes at a time, and whether they use `wgmma`.
const TEAMS: [(usize, usize, bool); 5] =
    [(4, 2, false), (8, 2, false), (4, 4, false), (8, 1, true), (4, 2, true)];
/// The registers of a thread that hold neither sums nor steps.
const OTHER_REGISTERS: usize = 32;
/// The multiply-adds of a multiprocessor in a cycle.
const WGMMA_RATE: f64 = 2048.0;
/// Every step has code of its own.
const MOST_STEPS: usize = 72;
/// The steps of all its segments that a warp can hold for `wgmma`.
const MOST_HELD: usize = 20;

/// The `Patch` of patch.cuh.
#[derive(Clone, Copy, Hash)]
struct Patch {
    channels: usize,
    /// For each axis: taps, stride and dilation.
    windows: [[usize; 3]; 3],
    tile: [usize; 2],
    /// The elements of one copy.
    copy: usize,
    lead: usize,
    paired: bool,
}

impl Patch {
    fn new(shape: &ConvShape, tile: [usize; 2], copy: usize) -> Patch {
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
        let lead = (-shape.axes[2].padding * channels as isize).rem_euclid(copy as isize) as usize;
        Patch { channels, windows, tile, copy, lead, paired }
    }

    fn bytes(&self) -> usize {
        let reach = |[taps, stride, dilation]: [usize; 3], outputs: usize| {
            (outputs - 1) * stride + (taps - 1) * dilation + 1
        };
        let row = self.lead + reach(self.windows[2], self.tile[1]) * self.channels;
        self.windows[0][0] * reach(self.windows[1], self.tile[0]) * row.next_multiple_of(self.copy) * 2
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
    has_wgmma: bool,
    is_staged: bool,
    /// Whether a block takes many tiles, or one.
    is_persistent: bool,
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
    let is_narrow = shape.groups == 1
        && shape.channels <= 16
        && shape.pixels() <= 1 << 30
        && shape.filters <= 1 << 20
        && problem.weight.layout.span().len() < NARROW_LIMIT;
    if !(suits && is_narrow && problem.dtype.is_half() && gpu.has_mma()) {
        return;
    }
    let filters = if shape.filters.next_multiple_of(32) % 64 == 32 && shape.filters < 128 { 32 } else { 64 };
    let rows = as_rows(&problem.input.layout);
    let repacks = Repacks { input: rows.is_none(), ..Repacks::default() };
    let length = shape.axes[2].inputs * shape.channels;
    let copy = [8, 4, 2]
        .into_iter()
        .find(|&copy| rows.as_ref().map_or(length.is_multiple_of(copy), |rows| is_aligned(rows, copy)));
    // Rows that start anywhere are copied into padded ones, even those of a copy.
    if copy.is_none() {
        let padded = problem.input.layout.size() / length * length.next_multiple_of(8);
        if (padded * problem.dtype.size()) as f64 > problem.room_beside(repacks) {
            return;
        }
    }
    let aligning = problem.repack_cycles(Repacks { input: copy.is_none(), ..repacks }, gpu);
    let plans = TILES.into_iter().flat_map(|tile| {
        TEAMS.into_iter().flat_map(move |(warps, segments, has_wgmma)| {
            [true, false].map(|is_persistent| SmallChannel {
                patch: Patch::new(shape, tile, copy.unwrap_or(8)),
                filters,
                warps,
                segments,
                has_wgmma,
                is_staged: !shape.filters.is_multiple_of(8),
                is_persistent,
            })
        })
    });
    let mut plans: Vec<_> = plans
        .filter(|plan| plan.fits(gpu))
        .map(|plan| (plan, plan.cycles(problem, gpu) + aligning))
        .collect();
    plans.sort_by(|x, y| x.1.total_cmp(&y.1));
    for (plan, cycles) in plans.into_iter().take(OFFERED) {
        offer(ConvPlan { path: Path::SmallChannel(plan), repacks, cycles });
    }
}

impl SmallChannel {
    fn fits(&self, gpu: &Gpu) -> bool {
        let steps = self.patch.steps();
        let can_multiply = if self.has_wgmma {
            gpu.has_wgmma() && self.segments * steps <= MOST_HELD
        } else {
            steps <= MOST_STEPS
        };
        can_multiply && self.shared_bytes() <= gpu.shared_per_block && self.passes() >= self.warps
    }

    fn shared_bytes(&self) -> usize {
        let steps = self.patch.steps();
        let staging = usize::from(self.is_staged) * self.warps * 32 * (self.filters + 8);
        steps * (32 * self.filters + 32) + staging + 2 * self.patch.bytes()
    }

    fn passes(&self) -> usize {
        self.patch.tile[0] * self.patch.tile[1] / (16 * self.segments)
    }

    /// The blocks that the registers of a multiprocessor are to hold.
    fn most_resident(&self) -> usize {
        let held = if self.has_wgmma { 4 * self.patch.steps() } else { 16 };
        let registers = self.segments * (held + self.filters / 2) + OTHER_REGISTERS;
        (2048 / registers.next_multiple_of(8) / self.warps).clamp(1, 32 / self.warps)
    }

    fn resident(&self, gpu: &Gpu) -> usize {
        gpu.blocks_sharing(self.shared_bytes()).clamp(1, self.most_resident())
    }

    /// The tiles across and down a plane, and in all.
    fn tiles(&self, shape: &ConvShape) -> [usize; 3] {
        let [down, across] = [0, 1].map(|axis| shape.axes[axis + 1].outputs.div_ceil(self.patch.tile[axis]));
        [across, down, across * down * shape.axes[0].outputs * shape.batch]
    }

    /// The layers of filters, and the blocks of each.
    fn blocks(&self, shape: &ConvShape, gpu: &Gpu) -> [usize; 2] {
        let layers = shape.filters.div_ceil(self.filters);
        let most = if self.is_persistent { gpu.sms * self.resident(gpu) } else { NARROW_LIMIT };
        [layers, (most / layers).clamp(1, self.tiles(shape)[2])]
    }

    fn cycles(&self, problem: &Problem, gpu: &Gpu) -> f64 {
        let (shape, costs) = (&problem.shape, &gpu.costs.small_channel);
        let ([layers, blocks], steps, filters) =
            (self.blocks(shape, gpu), self.patch.steps() as f64, self.filters as f64);
        // Shared memory and the stores share one pipe, which serves a line in a cycle.
        let reading = if self.patch.paired { costs.paired_step } else { costs.unpaired_step };
        let storing = if self.is_staged { costs.staged_store } else { costs.direct_store };
        let segments = self.segments as f64;
        let (each_filter, rate) = if self.has_wgmma {
            (segments * costs.wgmma_filter, WGMMA_RATE)
        } else {
            (costs.mma_filter, gpu.mma_rate)
        };
        let lines = segments * (steps * reading + filters * storing) + steps * filters * each_filter;
        let pass = cost::overlapped(lines, segments * steps * filters * 256.0 / rate);
        let tile = self.passes() as f64 * (pass + costs.each_pass)
            + self.patch.bytes() as f64 / costs.sm_bandwidth
            + costs.each_tile;
        let block = self.tiles(shape)[2].div_ceil(blocks) as f64 * tile + costs.staging * steps * filters;
        let per_sm = (blocks * layers).div_ceil(gpu.sms);
        let warps = (per_sm.min(self.resident(gpu)) * self.warps) as f64;
        let work = per_sm as f64 * block * (1.0 + costs.idle_warps / warps);
        let losses = costs.idle_stores / warps + costs.drift * f64::from(self.is_persistent);
        costs.start + cost::with_memory(work, problem.memory_cycles(gpu) * (1.0 + losses))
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
        if !is_aligned(&rows.layout, self.patch.copy) {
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
        let [layers, blocks] = self.blocks(shape, gpu);
        args.divisor(layers)
            .divisor(across)
            .divisor(down)
            .divisor(z.outputs)
            .narrow(tiles)
            .narrow(blocks)
            .narrow(y.outputs)
            .narrow(x.outputs);
        args.narrow(z.inputs).narrow(y.inputs).narrow(x.inputs * shape.channels);
        args.index(z.padding, false).index(y.padding, false).index(x.padding, false).align(8);
        let epilogue = epilogue.write(if self.is_staged { 1 } else { 8 }, &mut args, queue);
        let variant = SmallChannelVariant { plan: self, dtype: problem.dtype, epilogue };
        let grid = Grid { shared_bytes: self.shared_bytes(), ..Grid::new(layers * blocks, 32 * self.warps) };
        queue.launch(&variant, grid, &mut args)
    }
}

impl fmt::Display for SmallChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let SmallChannel { patch: Patch { tile: [height, width], .. }, filters, warps, segments, .. } = self;
        write!(
            f,
            "small-channel {height}x{width} pixels by {filters}, {warps} warps of {segments} segments"
        )?;
        f.write_str(if self.has_wgmma { " on wgmma" } else { "" })?;
        f.write_str(if self.is_persistent { "" } else { ", a block for each tile" })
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
        let SmallChannel { patch, filters, warps, segments, has_wgmma, is_staged, .. } = self.plan;
        let multiply = match has_wgmma {
            true => render_multiply("Multiply", self.dtype, &[], &[filters]),
            false => "using Multiply = void;\n".into(),
        };
        let Patch { channels, windows, tile: [height, width], copy, lead, paired } = patch;
        let windows = windows.map(|[taps, stride, dilation]| format!("Window<{taps}, {stride}, {dilation}>"));
        format!(
            "{}{multiply}using Input = Patch<{channels}, {}, {height}, {width}, {copy}, {lead}, {paired}>;\n\
             using Kernel = SmallChannel<{}, Input, Multiply, {filters}, {warps}, {segments}, {is_staged}, {}, Ending, {}>;",
            self.epilogue.render(),
            windows.join(", "),
            type_name(self.dtype),
            self.plan.most_resident(),
            self.plan.shared_bytes()
        )
    }
}
