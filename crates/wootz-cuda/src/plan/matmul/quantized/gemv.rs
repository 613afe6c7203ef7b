//! Plans for quantized_gemv.cuh and quantized_row.cuh.

use std::fmt;

use smallvec::{SmallVec, smallvec};
use wootz_kernel::Result;

use super::super::cost;
use super::super::epilogue::{Epilogue, EpilogueType};
use super::super::gemv::write_lines;
use super::super::product::Product;
use super::super::schedule::Splits;
use super::WHOLE_GROUPS;
use super::weights::{Format, Weights};
use crate::Gpu;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::indices::{IndexedSpace, IndicesType};
use crate::plan::render::type_name;
use crate::plan::space::{NARROW_LIMIT, vector_width};

/// Their steps.
#[derive(Clone, Copy, PartialEq, Hash)]
enum Step {
    TensorDots { ahead: usize },
    Row { group: usize },
    Dots,
    Lines,
}

/// A step, with the rows and columns of its sums.
#[derive(Clone, Copy, Hash)]
struct Strip {
    step: Step,
    rows: usize,
    columns: usize,
}

const fn tensor(rows: usize, columns: usize, ahead: usize) -> Strip {
    Strip { step: Step::TensorDots { ahead }, rows, columns }
}

const TENSOR_STRIPS: &[Strip] =
    &[tensor(8, 16, 2), tensor(8, 32, 1), tensor(8, 64, 1), tensor(16, 32, 2), tensor(16, 64, 1)];

/// The depth and the lines that a warp of quantized_row.cuh takes at once.
const SLICE: usize = 512;
const TILE_LINES: usize = 16;

impl Strip {
    fn candidates(product: &Product, weights: &Weights, gpu: &Gpu) -> SmallVec<[Strip; 8]> {
        let (rows, is_along_k) = (product.a.rows.next_power_of_two(), product.b.is_k_major());
        match is_along_k {
            true if product.dtype.is_half() && gpu.has_mma() => {
                let mut strips: SmallVec<_> =
                    TENSOR_STRIPS.iter().copied().filter(|strip| strip.rows == rows.max(8)).collect();
                if rows == 1 && product.b.rows >= TILE_LINES && weights.suit_a_row() {
                    let step = Step::Row { group: weights.packed.format.group_size };
                    strips.extend([1, 2].map(|tiles| Strip { step, rows, columns: tiles * TILE_LINES }));
                }
                strips
            }
            _ if rows > 8 => smallvec![],
            true => smallvec![Strip { step: Step::Dots, rows, columns: 4 }],
            false => smallvec![Strip { step: Step::Lines, rows, columns: 4 * weights.run() }],
        }
    }

    /// How much of K a warp has in flight.
    fn depth(self, weights: &Weights) -> usize {
        match self.step {
            Step::TensorDots { ahead } => 4 * weights.run() * ahead,
            Step::Row { .. } => SLICE,
            Step::Dots => 32 * weights.run(),
            Step::Lines => 32 / self.rows,
        }
    }

    /// About how many instructions a lane issues for each weight.
    fn instructions(self, weights: &Weights, gpu: &Gpu) -> f64 {
        let (rows, may_pair) = (self.rows as f64, weights.dtype.is_half() && gpu.has_mma());
        match self.step {
            Step::TensorDots { .. } => weights.instructions(true) + rows * EACH_ROW,
            Step::Row { .. } => 1.5,
            Step::Dots => weights.instructions(false) + 1.5 * rows,
            Step::Lines => (weights.instructions(may_pair) + 2.5) * rows,
        }
    }

    /// How many warps the registers of a multiprocessor hold.
    fn resident_warps(self) -> usize {
        let is_lean = matches!(self.step, Step::TensorDots { ahead } if self.columns * ahead <= 32);
        if is_lean { 32 } else { 16 }
    }

    /// The numbers of warps to try for a split of `trips` times the depth of one, the most first.
    fn warp_counts(self, trips: usize) -> SmallVec<[usize; 4]> {
        let mut counts: SmallVec<_> = match self.step {
            // Its trips are so few that an uneven share would show.
            Step::Row { .. } => {
                let fewest = trips.div_ceil(self.resident_warps());
                (fewest..fewest + 4).map(|each| trips.div_ceil(each)).collect()
            }
            _ => [1, 2, 4].iter().map(|fewer| (trips.next_power_of_two().min(16) / fewer).max(1)).collect(),
        };
        counts.dedup();
        counts
    }
}

/// These are rough: they were set from one sweep on an H200, and not fitted.
const ROUND_TRIP: f64 = 1200.0;
const EACH_BLOCK: f64 = 1500.0;
const EACH_WARP: f64 = 160.0;
/// The share of those two that is left where nothing is staged in shared memory first.
const UNSTAGED: f64 = 0.1;
/// The time of an instruction over the least, and what a row of `x` adds to those of the tensor cores.
const EACH_INSTRUCTION: f64 = 1.3;
const EACH_ROW: f64 = 0.03;
/// The bytes that one multiprocessor can fetch in a cycle.
const SM_BANDWIDTH: f64 = 29.2;

#[derive(Clone, Copy)]
pub struct Gemv {
    strip: Strip,
    warps: usize,
}

/// Calls `visit` with each way to do `product`, if it has few rows.
pub fn for_each_candidate(
    product: &Product,
    weights: &Weights,
    gpu: &Gpu,
    mut visit: impl FnMut(Gemv, Splits),
) {
    let k = product.a.depth;
    for strip in Strip::candidates(product, weights, gpu) {
        let (strips, trip) = (Gemv { strip, warps: 1 }.strips(product), strip.depth(weights));
        for wanted in [1, 2, 4, 8, 16, 32] {
            let splits = Splits::new(k, wanted, WHOLE_GROUPS);
            if matches!(strip.step, Step::Row { .. }) && splits.depth < SLICE {
                break;
            }
            let counts = strip.warp_counts(splits.depth.div_ceil(trip));
            let bytes = |warps| Gemv { strip, warps }.shared_bytes(product, weights, splits.depth);
            for &warps in counts.iter().filter(|&&warps| bytes(warps) <= gpu.shared_per_block) {
                visit(Gemv { strip, warps }, splits);
            }
            // Finer splits fill the card, or leave shared memory for more blocks.
            let helps = strips * splits.count < 2 * gpu.sms
                || 4 * bytes(counts[counts.len() - 1]) > gpu.shared_per_block;
            if !helps || splits.depth < 1024 || 2 * wanted * product.output_size() >= NARROW_LIMIT {
                break;
            }
        }
    }
}

impl Gemv {
    /// The blocks of one split.
    fn strips(self, product: &Product) -> usize {
        product.b.rows.div_ceil(self.strip.columns) * product.batch.size()
    }

    /// Whether it can read `a` where it is.
    pub fn reads(self, product: &Product) -> bool {
        let lines = product.a.aligned_lines(vector_width(product.dtype));
        self.strip.step == Step::Lines || lines.is_some_and(|lines| lines.k_major)
    }

    /// For the copies of `x` and the scales, whose place the warps' sums then take.
    fn shared_bytes(self, product: &Product, weights: &Weights, depth: usize) -> usize {
        let Strip { step, rows, columns } = self.strip;
        let padded = depth.next_multiple_of(4 * weights.run());
        let groups = padded.div_ceil(weights.packed.format.group_size).next_multiple_of(16);
        let staged = product.a.rows * (2 * padded + 64) + groups * (4 * columns + 16);
        (self.warps * rows * columns * 4).max(if matches!(step, Step::TensorDots { .. }) {
            staged
        } else {
            0
        })
    }

    pub fn cycles(self, product: &Product, weights: &Weights, splits: Splits, memory: f64, gpu: &Gpu) -> f64 {
        let Gemv { strip, warps } = self;
        let per_sm = (self.strips(product) * splits.count).div_ceil(gpu.sms);
        let by_memory = gpu.blocks_sharing(self.shared_bytes(product, weights, splits.depth));
        let resident = (strip.resident_warps() / warps).min(by_memory).max(1);
        let (waves, trips) =
            (per_sm.div_ceil(resident) as f64, splits.depth.div_ceil(warps * strip.depth(weights)));
        let (waiting, starting) = (trips as f64 * ROUND_TRIP, EACH_BLOCK + warps as f64 * EACH_WARP);
        let latency = match strip.step {
            // A last wave that is not full has shorter trips.
            Step::Row { .. } => {
                let waves = waves.midpoint((per_sm as f64 / resident as f64).max(1.0));
                waves * ((strip.columns / TILE_LINES) as f64 * waiting + UNSTAGED * starting)
            }
            _ => waves * (waiting + starting),
        };
        let inputs = (product.a.rows * product.dtype.size()) as f64 / strip.columns as f64;
        let each = cost::overlapped(
            (weights.bytes_each() + inputs / 2.0) / SM_BANDWIDTH,
            strip.instructions(weights, gpu) * EACH_INSTRUCTION / 128.0,
        );
        let work = (per_sm * splits.depth * strip.columns) as f64 * each;
        cost::with_memory(cost::overlapped(latency, work), memory)
    }

    pub fn enqueue(
        self,
        (product, weights): (&Product, &Weights),
        indices: Option<&IndexedSpace>,
        splits: Splits,
        epilogue: &Epilogue,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let mut args = Args::default();
        write_lines(product, &product.a, &mut args, queue);
        weights.write(product, &mut args, queue);
        if let Some(indices) = indices {
            let report = indices.report(queue)?;
            indices.write(&mut args, queue, report);
        }
        splits.write(product, &mut args);
        let epilogue = epilogue.write(1, &mut args, queue);
        args.divisor(product.b.rows.div_ceil(self.strip.columns)).divisor(product.batch.size()).narrow(0);
        let shared_bytes = self.shared_bytes(product, weights, splits.depth).next_multiple_of(1024);
        let variant = GemvVariant {
            format: weights.format(),
            strip: self.strip,
            batch_rank: product.batch.len(),
            indices: indices.map(IndexedSpace::signature),
            epilogue,
            shared_limit: shared_bytes.max(48 << 10),
        };
        let grid = Grid { shared_bytes, ..Grid::new(self.strips(product) * splits.count, 32 * self.warps) };
        queue.launch(&variant, grid, &mut args)
    }
}

impl fmt::Display for Gemv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.strip.step {
            Step::TensorDots { ahead } => write!(f, "gemv along K by mma.sync, {ahead} ahead")?,
            Step::Row { .. } => f.write_str("gemv along K by mma.sync, in slices")?,
            Step::Dots => f.write_str("gemv along K")?,
            Step::Lines => f.write_str("gemv across K")?,
        }
        write!(f, ", {} warps of {} columns", self.warps, self.strip.columns)
    }
}

#[derive(Hash)]
struct GemvVariant<'a> {
    format: Format,
    strip: Strip,
    batch_rank: usize,
    indices: Option<IndicesType>,
    epilogue: EpilogueType<'a>,
    /// It changes no code, but a function is loaded with a limit to its shared memory.
    shared_limit: usize,
}

impl Variant for GemvVariant<'_> {
    const NAME: &'static str = "quantized_gemv";
    const HEADER: &'static str = "quantized_gemv.cuh";

    fn source(&self) -> String {
        let Self { format, strip: Strip { step, rows, columns }, batch_rank, indices, epilogue, .. } = self;
        let step = match step {
            Step::TensorDots { ahead } => format!("QuantizedTensorDots<F, {rows}, {columns}, {ahead}>"),
            Step::Row { group } => format!("QuantizedRow<F, {group}, {columns}>"),
            Step::Dots => format!("QuantizedDots<F, {rows}>"),
            Step::Lines => format!("QuantizedLines<F, {rows}>"),
        };
        let walk = indices.as_ref().map_or("WholeSplits".into(), |it| format!("GatheredWalk<{it}, false>"));
        format!(
            "{}using F = {format};\n\
             using Kernel = Gemv<{}, {step}, {batch_rank}, {walk}, Ending, QuantizedBatch<F, {batch_rank}>>;",
            epilogue.render(),
            type_name(format.dtype),
        )
    }
}
