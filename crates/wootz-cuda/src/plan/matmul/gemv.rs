//! Plans for gemv.cuh.

use std::fmt;
use std::hash::Hash;

use smallvec::{SmallVec, smallvec};
use wootz_kernel::{DType, Result};

use super::epilogue::{Epilogue, EpilogueType};
use super::product::{Matrix, Product};
use super::schedule::Splits;
use super::{MatmulPlan, Path, cost};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::render::type_name;
use crate::plan::space::vector_width;

const MOST_ROWS: usize = 8;

/// The steps of gemv.cuh, under their own names.
#[derive(Clone, Copy, Hash)]
enum Step {
    TensorDots { parts: usize, unroll: usize },
    Dots { rows: usize, width: usize, unroll: usize },
    ScaledLines { rows: usize, width: usize, lanes: usize, depth: usize },
}

impl Step {
    /// Those that can multiply the few rows of `x` by `w`.
    fn candidates(dtype: DType, x: &Matrix, w: &Matrix, is_masked: bool, gpu: &Gpu) -> SmallVec<[Step; 4]> {
        let (rows, width) = (x.rows.next_power_of_two(), vector_width(dtype));
        let has_vectors =
            |matrix: &Matrix, k_major| matrix.aligned_lines(width).is_some_and(|l| l.k_major == k_major);
        if !w.is_k_major() {
            let depth = (32 / rows).min(16) / dtype.size().div_ceil(4);
            let lines = |width, lanes| Step::ScaledLines { rows, width, lanes, depth };
            return if has_vectors(w, false) {
                smallvec![lines(width, 8), lines(width, 4)]
            } else {
                smallvec![lines(1, 32)]
            };
        }
        if !(has_vectors(w, true) && has_vectors(x, true) && w.depth.is_multiple_of(width)) {
            smallvec![Step::Dots { rows, width: 1, unroll: if dtype.size() < 8 { 4 } else { 1 } }]
        } else {
            // For a single row, wider strips spread the cost of reading a mask, and keep all lanes busy on a short K.
            let is_short = w.depth < 32 * width;
            let has_tensor = dtype.is_half() && gpu.has_mma() && (rows > 1 || is_masked || is_short);
            let parts = if 2 * rows <= MOST_ROWS && !is_short { 2 } else { 1 };
            let unrolls = [1, 2, 4].into_iter().filter(|unroll| has_tensor && parts * unroll <= 4);
            unrolls
                .map(|unroll| Step::TensorDots { parts, unroll })
                .chain((!has_tensor || rows == 1).then_some(Step::Dots { rows, width, unroll: 1 }))
                .collect()
        }
    }

    /// The rows and columns of a block's sums.
    fn shape(self) -> [usize; 2] {
        match self {
            Self::TensorDots { parts, .. } => [MOST_ROWS / parts, 16 / parts],
            Self::Dots { rows, .. } => [rows, 4],
            Self::ScaledLines { rows, width, lanes, .. } => [rows, width * lanes],
        }
    }

    /// How much of K a warp has in flight.
    fn depth(self) -> usize {
        match self {
            Self::TensorDots { parts, unroll } => 64 * parts * unroll,
            Self::Dots { width, unroll, .. } => 32 * width * unroll,
            Self::ScaledLines { lanes, depth, .. } => 32 / lanes * depth,
        }
    }

    /// About how many instructions a warp issues for each element of `w`, times 32.
    fn instructions(self) -> f64 {
        match self {
            Self::TensorDots { .. } => 1.0,
            Self::Dots { rows, width, .. } => (1 + rows) as f64 * (1.0 + 1.5 / width as f64),
            Self::ScaledLines { rows, width, .. } => (1 + rows) as f64 * (1.0 + 4.0 / width as f64),
        }
    }

    /// How many warps the registers of a multiprocessor hold.
    fn resident_warps(self) -> usize {
        let registers = match self {
            Self::TensorDots { unroll, .. } => 32 + 24 * unroll,
            Self::Dots { rows, unroll, .. } => 28 + 4 * rows + 4 * (4 + rows) * unroll,
            Self::ScaledLines { .. } => 128,
        };
        4 * (512 / registers.min(128))
    }

    /// How many adjacent elements of `w` a warp reads at once.
    fn run(self) -> usize {
        match self {
            Self::TensorDots { parts, .. } => 32 * parts,
            Self::Dots { width, .. } => 32 * width,
            Self::ScaledLines { width, lanes, .. } => width * lanes,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Gemv {
    step: Step,
    warps: usize,
    /// Whether the few rows are `b`'s.
    pub transposed: bool,
}

/// Calls `visit` with each way to do `product`, if it is a GEMV. A masked one says how few splits it can do with.
pub fn for_each_candidate(
    product: &Product,
    masked: Option<Splits>,
    gpu: &Gpu,
    mut visit: impl FnMut(Gemv, Splits),
) {
    let transposed = product.b.rows < product.a.rows;
    let [x, w] = product.operands(transposed);
    if x.rows > MOST_ROWS {
        return;
    }
    for step in Step::candidates(product.dtype, x, w, masked.is_some(), gpu) {
        let gemv = Gemv { step, warps: 1, transposed };
        // Masks leave some strips with little or nothing to do.
        let busy = gemv.strips(product).div_ceil(if masked.is_some() { 4 } else { 1 });
        // A split has to keep a block's warps busy, so only a long K has any.
        let slots = if w.depth >= 32 * step.depth() { 2 * gpu.sms } else { 0 };
        let finer = |splits: &Splits| masked.is_none_or(|fewest| splits.count > fewest.count);
        for splits in masked.into_iter().chain(Splits::candidates(product, busy, slots, 64).filter(finer)) {
            let most_warps = splits.depth.div_ceil(step.depth()).next_power_of_two().min(16);
            for warps in [most_warps, most_warps / 2, most_warps / 4].into_iter().filter(|&warps| warps > 0) {
                visit(Gemv { warps, ..gemv }, splits);
            }
        }
    }
}

pub(super) fn offer_plans(product: &Product, gpu: &Gpu, offer: &mut impl FnMut(MatmulPlan)) {
    let memory = cost::of_memory(product, gpu);
    for_each_candidate(product, None, gpu, |gemv, splits| {
        let cycles = gemv.cycles(
            product.dtype,
            (gemv.strips(product) * splits.count, splits.depth),
            Masking::default(),
            memory,
            gpu,
        );
        offer(MatmulPlan { path: Path::Gemv(gemv), splits, repacks: [false; 2], cycles });
    });
}

/// All that the code of a walk depends on. It prints as the C++ type.
pub trait Walk: Hash + fmt::Display {
    /// As for a [`Variant`].
    const NAME: &str;
    const HEADER: &str;
}

impl Walk for &str {
    const NAME: &'static str = "gemv";
    const HEADER: &'static str = "gemv.cuh";
}

/// What masks do to the blocks of a launch.
#[derive(Clone, Copy, Default)]
pub struct Masking {
    /// Whether they have to list their depths.
    pub lists: bool,
    /// Whether some have more to do than others.
    pub is_uneven: bool,
}

impl Gemv {
    /// The outputs of a block along each row of `x`.
    pub fn columns(self) -> usize {
        self.step.shape()[1]
    }

    /// The blocks of one split.
    pub fn strips(self, product: &Product) -> usize {
        product.operands(self.transposed)[1].rows.div_ceil(self.columns()) * product.batch.size()
    }

    pub fn cycles(
        self,
        dtype: DType,
        (blocks, depth): (usize, usize),
        masking: Masking,
        memory: f64,
        gpu: &Gpu,
    ) -> f64 {
        let costs = &gpu.costs.gemv;
        let (per_sm, columns) = (blocks.div_ceil(gpu.sms), self.step.shape()[1]);
        let trips = depth.div_ceil(self.warps * self.step.depth());
        let waves = per_sm.div_ceil(self.step.resident_warps() / self.warps);
        let each_trip = match self.step {
            Step::TensorDots { unroll, .. } => costs.round_trip + unroll as f64 * costs.tensor_trip,
            step => costs.round_trip + step.shape()[0] as f64 * costs.each_row,
        };
        let lifetime = trips as f64 * each_trip
            + costs.each_block
            + self.warps as f64 * costs.each_warp
            + costs.listing * f64::from(masking.lists);
        let each = (dtype.size() as f64 / costs.sm_bandwidth)
            .max(self.step.instructions() * costs.each_instruction / 128.0);
        let is_narrow = self.step.run() * dtype.size() < 128;
        let shares_lines = is_narrow && matches!(self.step, Step::ScaledLines { .. });
        let unshared = costs.unshared_lines * f64::from(shares_lines && (masking.lists || masking.is_uneven));
        let memory = memory * if is_narrow { 1.0 + costs.narrow_reads + unshared } else { 1.0 }
            + if waves > 1 { costs.last_blocks * lifetime } else { 0.0 };
        cost::with_memory(
            cost::overlapped(
                waves as f64 * lifetime,
                per_sm as f64 * ((depth * columns) as f64 * each + costs.block_start),
            ),
            memory,
        ) + costs.start
            + costs.busiest_block * lifetime * f64::from(masking.is_uneven && waves == 1)
    }

    pub fn enqueue(
        self,
        product: &Product,
        splits: Splits,
        epilogue: &Epilogue,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let walk = |args: &mut Args, _: &dyn Queue| {
            splits.write(product, args);
            "WholeSplits"
        };
        self.enqueue_walk(product, splits.count, walk, epilogue, queue)
    }

    pub fn enqueue_walk<W: Walk>(
        self,
        product: &Product,
        splits: usize,
        write_walk: impl FnOnce(&mut Args, &dyn Queue) -> W,
        epilogue: &Epilogue,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (dtype, operands, [rows, columns]) =
            (product.dtype, product.operands(self.transposed), self.step.shape());
        let (strips, batches) = (operands[1].rows.div_ceil(columns), product.batch.size());
        let mut args = Args::default();
        for matrix in operands {
            write_lines(product, matrix, &mut args, queue);
        }
        let walk = write_walk(&mut args, queue);
        let epilogue = epilogue.write(1, &mut args, queue);
        args.divisor(strips).divisor(batches).narrow(self.transposed.into());
        let shared_bytes = self.warps * rows * columns * dtype.widened().size();
        let grid = Grid { shared_bytes, ..Grid::new(strips * batches * splits, 32 * self.warps) };
        queue.launch(
            &GemvVariant { dtype, step: self.step, batch_rank: product.batch.len(), walk, epilogue },
            grid,
            &mut args,
        )
    }
}

/// Writes a `LineBatch`.
pub fn write_lines(product: &Product, matrix: &Matrix, args: &mut Args, queue: &dyn Queue) {
    args.pointer(queue.address(matrix.buffer, product.dtype, matrix.offset));
    args.index(matrix.row_stride, true).index(matrix.k_stride, true).wide(matrix.rows);
    product.write_batches(matrix, 1, args);
}

impl fmt::Display for Gemv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = match self.step {
            Step::TensorDots { .. } => "along K by mma.sync",
            Step::Dots { .. } => "along K",
            Step::ScaledLines { .. } => "across K",
        };
        write!(f, "gemv {how}, {} warps of {}x{}", self.warps, self.step.shape()[1], self.step.depth())
    }
}

#[derive(Hash)]
struct GemvVariant<'a, W> {
    dtype: DType,
    step: Step,
    batch_rank: usize,
    walk: W,
    epilogue: EpilogueType<'a>,
}

impl<W: Walk> Variant for GemvVariant<'_, W> {
    const NAME: &'static str = W::NAME;
    const HEADER: &'static str = W::HEADER;

    fn source(&self) -> String {
        let element = type_name(self.dtype);
        let step = match self.step {
            Step::TensorDots { parts, unroll } => format!("TensorDots<{element}, {parts}, {unroll}>"),
            Step::Dots { rows, width, unroll } => format!("Dots<{element}, {rows}, {width}, {unroll}>"),
            Step::ScaledLines { rows, width, lanes, depth } => {
                format!("ScaledLines<{element}, {rows}, {width}, {lanes}, {depth}>")
            }
        };
        format!(
            "{}using Kernel = Gemv<{element}, {step}, {}, {}, Ending>;",
            self.epilogue.render(),
            self.batch_rank,
            self.walk
        )
    }
}
