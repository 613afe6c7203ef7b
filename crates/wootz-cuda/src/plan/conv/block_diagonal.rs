//! Plans for block_diagonal.cuh.

use std::fmt;

use wootz_kernel::{ConvAxis, ConvShape, DType, Result};

use super::problem::{Problem, Repacks};
use super::repack::is_aligned;
use super::strips::is_small_plane;
use super::{ConvPlan, Path};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::matmul::cost;
use crate::plan::matmul::epilogue::{Epilogue, EpilogueType};
use crate::plan::render::type_name;

/// The rows in half a tile.
const ROWS: [usize; 3] = [4, 8, 14];
/// The most registers that a lane may fill with filters.
const MOST_FILTER_WORDS: usize = 56;
/// What the registers of a multiprocessor hold.
const RESIDENT_WARPS: usize = 16;

/// The launch and the filters; a tile's trip to memory; and the bytes that a multiprocessor fetches in a cycle.
const START: f64 = 6000.0;
const EACH_TILE: f64 = 2500.0;
const SM_BANDWIDTH: f64 = 30.0;

#[derive(Clone, Copy, Hash)]
pub struct BlockDiagonal {
    taps: [usize; 2],
    rows: usize,
    warps: usize,
}

pub(super) fn offer_plans(problem: &Problem, gpu: &Gpu, offer: &mut impl FnMut(ConvPlan)) {
    let Problem { shape, input, .. } = problem;
    let taps = [1, 2].map(|axis| shape.axes[axis].taps);
    let is_dense = |axis: &ConvAxis| [axis.stride, axis.kernel_dilation, axis.input_dilation] == [1; 3];
    let has_blocks = shape.groups > 1
        && shape.channels == shape.filters
        && 8 % shape.channels == 0
        && (shape.groups * shape.channels).is_multiple_of(8)
        && shape.groups <= 1 << 16;
    let fits = taps[0] * taps[1].next_multiple_of(2) <= MOST_FILTER_WORDS && is_small_plane(shape, input);
    if !(has_blocks && fits && shape.axes.iter().all(is_dense) && problem.dtype.is_half() && gpu.has_mma()) {
        return;
    }
    let repacks = Repacks { input: !is_aligned(&input.layout, 8), ..Repacks::default() };
    let plans = ROWS.into_iter().flat_map(|rows| [4, 8].map(|warps| BlockDiagonal { taps, rows, warps }));
    let is_mostly_empty = |plan: &BlockDiagonal| {
        plan.rows >= shape.axes[1].outputs.max(5) || 4 * plan.warps >= (shape.groups * shape.channels).max(17)
    };
    for plan in plans.filter(|plan| plan.shared_bytes() <= gpu.shared_per_block && !is_mostly_empty(plan)) {
        offer(ConvPlan { path: Path::BlockDiagonal(plan), repacks, cycles: plan.cycles(problem, gpu) });
    }
}

impl BlockDiagonal {
    fn patch_pixels(&self) -> usize {
        (2 * self.rows + self.taps[0] - 1) * (8 + self.taps[1] - 1)
    }

    fn shared_bytes(&self) -> usize {
        self.patch_pixels() * 16 * (self.warps + 1)
    }

    /// The tiles across and down an image, and in all.
    fn tiles(&self, shape: &ConvShape) -> [usize; 3] {
        let (across, down) =
            (shape.axes[2].outputs.div_ceil(8), shape.axes[1].outputs.div_ceil(2 * self.rows));
        [across, down, across * down * shape.batch]
    }

    fn grid(&self, shape: &ConvShape, gpu: &Gpu) -> Grid {
        let (layers, shared_bytes) =
            ((shape.groups * shape.channels).div_ceil(8 * self.warps), self.shared_bytes());
        let resident = (gpu.shared_per_sm / (shared_bytes + 1024)).clamp(1, RESIDENT_WARPS / self.warps);
        let blocks = (gpu.sms * resident / layers).clamp(1, self.tiles(shape)[2]);
        Grid { layers, shared_bytes, ..Grid::new(blocks, 32 * self.warps) }
    }

    fn cycles(&self, problem: &Problem, gpu: &Gpu) -> f64 {
        let shape = &problem.shape;
        let (grid, tiles) = (self.grid(shape, gpu), self.tiles(shape)[2]);
        let products = self.warps * self.rows * self.taps[0] * self.taps[1].div_ceil(2);
        let bytes = 16 * self.warps * (self.patch_pixels() + 16 * self.rows);
        let tile = cost::overlapped(products as f64 * 2048.0 / gpu.mma_rate, bytes as f64 / SM_BANDWIDTH);
        let all = (tiles * grid.layers).div_ceil(gpu.sms) as f64 * tile;
        let one_block = tiles.div_ceil(grid.blocks) as f64 * (tile + EACH_TILE);
        START + cost::with_memory(cost::overlapped(all, one_block), problem.memory_cycles(gpu))
    }

    pub fn enqueue(
        self,
        problem: &Problem,
        epilogue: &Epilogue,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let Problem { shape, input, weight, .. } = problem;
        let (strides, mut args) = (&input.layout.strides, Args::default());
        args.pointer(queue.start_of(input)).pointer(queue.start_of(weight)).index(strides[0], true);
        for axis in [0, 1, 3, 4, 5] {
            args.index(weight.layout.strides[axis], true);
        }
        let ([across, down, tiles], [_, y, x]) = (self.tiles(shape), shape.axes);
        args.divisor(across).divisor(down).narrow(tiles).narrow(y.outputs).narrow(x.outputs);
        args.narrow(y.inputs).narrow(x.inputs).index(2 * strides[2], false).index(2 * strides[3], false);
        args.index(y.padding, false).index(x.padding, false).align(8);
        let epilogue = epilogue.write(8, &mut args, queue);
        let variant =
            BlockDiagonalVariant { plan: self, dtype: problem.dtype, channels: shape.channels, epilogue };
        queue.launch(&variant, self.grid(shape, gpu), &mut args)
    }
}

impl fmt::Display for BlockDiagonal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block-diagonal {}x8 pixels by {}", 2 * self.rows, 8 * self.warps)
    }
}

#[derive(Hash)]
struct BlockDiagonalVariant<'a> {
    plan: BlockDiagonal,
    dtype: DType,
    channels: usize,
    epilogue: EpilogueType<'a>,
}

impl Variant for BlockDiagonalVariant<'_> {
    const NAME: &'static str = "block_diagonal";
    const HEADER: &'static str = "block_diagonal.cuh";

    fn source(&self) -> String {
        let BlockDiagonal { taps: [taps_y, taps_x], rows, warps } = self.plan;
        format!(
            "{}using Kernel = BlockDiagonal<{}, {}, {taps_y}, {taps_x}, {rows}, {warps}, {}, Ending, {}>;",
            self.epilogue.render(),
            type_name(self.dtype),
            self.channels,
            RESIDENT_WARPS / warps,
            self.plan.shared_bytes()
        )
    }
}
