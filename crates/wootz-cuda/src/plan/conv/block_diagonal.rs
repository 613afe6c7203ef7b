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
use crate::plan::space::NARROW_LIMIT;

/// The rows in half a tile.
const ROWS: [usize; 3] = [4, 8, 14];
/// The warps and the patches of a block.
const TEAMS: [[usize; 2]; 3] = [[4, 1], [4, 2], [8, 2]];
/// Each takes a register.
const MOST_TAPS: usize = 49;
/// What the registers of a multiprocessor hold.
const RESIDENT_WARPS: usize = 16;

// The cost model's constants were fitted on an H200.
/// The launch and the filters; the waiting for each round of tiles, with one patch and with two; and the bytes that a
/// multiprocessor moves in a cycle.
const START: f64 = 4000.0;
const EACH_ROUND: [f64; 2] = [2200.0, 900.0];
const SM_BANDWIDTH: f64 = 36.0;
/// What each pixel adds to those bytes, which is why whole cache lines move faster.
const EACH_PIXEL: usize = 16;

#[derive(Clone, Copy, Hash)]
pub struct BlockDiagonal {
    taps: [usize; 2],
    rows: usize,
    warps: usize,
    patches: usize,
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
    let fits = shape.taps() <= MOST_TAPS
        && problem.weight.layout.span().len() < NARROW_LIMIT
        && is_small_plane(shape, input);
    if !(has_blocks && fits && shape.axes.iter().all(is_dense) && problem.dtype.is_half() && gpu.has_mma()) {
        return;
    }
    let repacks = Repacks { input: !is_aligned(&input.layout, 8), ..Repacks::default() };
    let plans = ROWS
        .into_iter()
        .flat_map(|rows| TEAMS.map(|[warps, patches]| BlockDiagonal { taps, rows, warps, patches }));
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
        self.patches * self.patch_pixels() * 16 * (self.warps + 1)
    }

    fn resident(&self, gpu: &Gpu) -> usize {
        gpu.blocks_sharing(self.shared_bytes()).clamp(1, RESIDENT_WARPS / self.warps)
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
        let blocks = (gpu.sms * self.resident(gpu) / layers).clamp(1, self.tiles(shape)[2]);
        Grid { layers, shared_bytes, ..Grid::new(blocks, 32 * self.warps) }
    }

    fn cycles(&self, problem: &Problem, gpu: &Gpu) -> f64 {
        let shape = &problem.shape;
        let (grid, tiles) = (self.grid(shape, gpu), self.tiles(shape)[2]);
        let products = self.warps * self.rows * self.taps[0] * self.taps[1];
        let bytes = (16 * self.warps + EACH_PIXEL) * (self.patch_pixels() + 16 * self.rows);
        let tile = cost::overlapped(products as f64 * 1024.0 / gpu.mma_rate, bytes as f64 / SM_BANDWIDTH);
        let round =
            (grid.blocks * grid.layers).div_ceil(gpu.sms) as f64 * tile + EACH_ROUND[self.patches - 1];
        START + cost::with_memory(tiles.div_ceil(grid.blocks) as f64 * round, problem.memory_cycles(gpu))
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
            args.index(weight.layout.strides[axis], false);
        }
        let ([across, down, tiles], [_, y, x]) = (self.tiles(shape), shape.axes);
        args.divisor(across).divisor(down).narrow(tiles).narrow(y.outputs).narrow(x.outputs);
        args.narrow(y.inputs).narrow(x.inputs).index(2 * strides[2], false).index(2 * strides[3], false);
        args.index(y.padding, false).index(x.padding, false).align(8);
        let epilogue = epilogue.write(8, &mut args, queue);
        let variant = BlockDiagonalVariant {
            plan: self,
            dtype: problem.dtype,
            channels: shape.channels,
            resident: self.resident(gpu),
            epilogue,
        };
        queue.launch(&variant, self.grid(shape, gpu), &mut args)
    }
}

impl fmt::Display for BlockDiagonal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block-diagonal {}x8 pixels by {}, {} patches", 2 * self.rows, 8 * self.warps, self.patches)
    }
}

#[derive(Hash)]
struct BlockDiagonalVariant<'a> {
    plan: BlockDiagonal,
    dtype: DType,
    channels: usize,
    resident: usize,
    epilogue: EpilogueType<'a>,
}

impl Variant for BlockDiagonalVariant<'_> {
    const NAME: &'static str = "block_diagonal";
    const HEADER: &'static str = "block_diagonal.cuh";

    fn source(&self) -> String {
        let BlockDiagonal { taps: [taps_y, taps_x], rows, warps, patches } = self.plan;
        format!(
            "{}using Kernel = BlockDiagonal<{}, {}, {taps_y}, {taps_x}, {rows}, {warps}, {patches}, {}, Ending, {}>;",
            self.epilogue.render(),
            type_name(self.dtype),
            self.channels,
            self.resident,
            self.plan.shared_bytes()
        )
    }
}
