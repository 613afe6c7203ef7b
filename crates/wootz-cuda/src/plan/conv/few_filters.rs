//! Plans for few_filters.cuh.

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

const THREADS: usize = 256;
/// The pixels that a patch may have room for, and the widths of the tiles that are tried in it.
const CAPACITIES: [usize; 2] = [256, 512];
const WIDTHS: [usize; 5] = [8, 16, 32, 64, 512];
/// The taps of all filters. Each takes a register.
const MOST_COLUMNS: usize = 80;

#[derive(Clone, Copy)]
pub struct FewFilters {
    capacity: usize,
    /// The rows and columns of outputs that a block takes.
    tile: [usize; 2],
}

fn plane(shape: &ConvShape) -> [ConvAxis; 2] {
    [shape.axes[1], shape.axes[2]]
}

fn columns(shape: &ConvShape) -> usize {
    shape.taps().saturating_mul(shape.filters)
}

/// The inputs under some outputs.
fn reach(axis: ConvAxis, outputs: usize) -> usize {
    (outputs - 1) * axis.stride + (axis.taps - 1) * axis.kernel_dilation + 1
}

/// The length of equal tiles along `axis`, each with at most `most` outputs and `room` inputs.
fn even_tile(axis: ConvAxis, most: usize, room: usize) -> Option<usize> {
    let longest = most.min(room.checked_sub(reach(axis, 1))? / axis.stride + 1);
    Some(axis.outputs.div_ceil(axis.outputs.div_ceil(longest)))
}

pub(super) fn offer_plans(problem: &Problem, gpu: &Gpu, offer: &mut impl FnMut(ConvPlan)) {
    let Problem { shape, input, weight, dtype, .. } = problem;
    let suits = shape.groups == 1
        && shape.taps() > 1
        && columns(shape) <= MOST_COLUMNS
        && shape.channels.is_multiple_of(8)
        && shape.axes.iter().all(|axis| axis.input_dilation == 1);
    let fits = weight.layout.span().len() < NARROW_LIMIT && is_small_plane(shape, input);
    if !(suits && fits && dtype.is_half() && gpu.has_mma()) {
        return;
    }
    let [input, weight] = [input, weight].map(|view| !is_aligned(&view.layout, 8));
    let [y, x] = plane(shape);
    for capacity in CAPACITIES {
        let plans = WIDTHS.into_iter().filter_map(|most| {
            let width = even_tile(x, most, capacity)?;
            Some(FewFilters { capacity, tile: [even_tile(y, capacity, capacity / reach(x, width))?, width] })
        });
        let best = plans
            .filter(|plan| plan.shared_bytes(shape) <= gpu.shared_per_block)
            .map(|plan| (plan, plan.cycles(problem, gpu)))
            .min_by(|first, second| first.1.total_cmp(&second.1));
        if let Some((plan, cycles)) = best {
            offer(ConvPlan {
                path: Path::FewFilters(plan),
                repacks: Repacks { input, weight, padding: 0 },
                cycles,
            });
        }
    }
}

impl FewFilters {
    fn shared_bytes(self, shape: &ConvShape) -> usize {
        columns(shape) * (self.capacity + 4) * size_of::<f32>()
    }

    fn resident(self, shape: &ConvShape, gpu: &Gpu) -> usize {
        let by_registers = if columns(shape) <= 32 { 2 } else { 1 };
        gpu.blocks_sharing(self.shared_bytes(shape)).clamp(1, by_registers)
    }

    fn blocks(self, shape: &ConvShape) -> usize {
        let [y, x] = plane(shape);
        shape.batch * y.outputs.div_ceil(self.tile[0]) * x.outputs.div_ceil(self.tile[1])
    }

    fn cycles(self, problem: &Problem, gpu: &Gpu) -> f64 {
        let (shape, costs) = (&problem.shape, &gpu.costs.few_filters);
        let ([y, x], per_sm) = (plane(shape), self.blocks(shape).div_ceil(gpu.sms));
        let pixels = reach(y, self.tile[0]) * reach(x, self.tile[1]);
        let (lines, columns) = (shape.channels.div_ceil(64), columns(shape).next_multiple_of(8) as f64);
        let pixel =
            lines as f64 * (costs.each_line + columns * costs.each_tap_line) + columns * costs.each_product;
        // Each warp takes 32 pixels at a time, and waits for each line of them.
        let trips = per_sm.div_ceil(self.resident(shape, gpu)) * pixels.div_ceil(THREADS) * lines;
        let work = cost::overlapped((per_sm * pixels) as f64 * pixel, trips as f64 * costs.round_trip);
        costs.start + cost::with_memory(work, problem.memory_cycles(gpu))
    }

    pub fn enqueue(
        self,
        problem: &Problem,
        epilogue: &Epilogue,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (Problem { shape, input, weight, dtype, .. }, mut args) = (problem, Args::default());
        let (pitches, tap_pitches) = (&input.layout.strides, &weight.layout.strides);
        args.pointer(queue.start_of(input)).pointer(queue.start_of(weight)).index(pitches[0], true);
        for (index, (axis, tile)) in plane(shape).into_iter().zip(self.tile).enumerate() {
            args.divisor(axis.outputs.div_ceil(tile)).divisor(tile).divisor(reach(axis, tile));
            args.index(pitches[2 + index], true).narrow(axis.inputs).narrow(axis.outputs).narrow(axis.stride);
            args.narrow(axis.kernel_dilation).index(axis.padding, false).index(tap_pitches[3 + index], false);
        }
        args.narrow(shape.channels).index(tap_pitches[1], false);
        let (epilogue, shared_bytes) = (epilogue.write(1, &mut args, queue), self.shared_bytes(shape));
        let variant = FewFiltersVariant {
            dtype: *dtype,
            taps: plane(shape).map(|axis| axis.taps),
            filters: shape.filters,
            capacity: self.capacity,
            resident: self.resident(shape, gpu),
            epilogue,
            shared_bytes,
        };
        queue.launch(&variant, Grid { shared_bytes, ..Grid::new(self.blocks(shape), THREADS) }, &mut args)
    }
}

impl fmt::Display for FewFilters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "few filters, {}x{} pixels from a patch of up to {}",
            self.tile[0], self.tile[1], self.capacity
        )
    }
}

#[derive(Hash)]
struct FewFiltersVariant<'a> {
    dtype: DType,
    taps: [usize; 2],
    filters: usize,
    capacity: usize,
    resident: usize,
    epilogue: EpilogueType<'a>,
    shared_bytes: usize,
}

impl Variant for FewFiltersVariant<'_> {
    const NAME: &'static str = "few_filters";
    const HEADER: &'static str = "few_filters.cuh";

    fn source(&self) -> String {
        let Self { taps: [taps_y, taps_x], filters, capacity, resident, shared_bytes, .. } = self;
        format!(
            "{}using Kernel = FewFilters<{}, {taps_y}, {taps_x}, {filters}, {capacity}, {resident}, Ending, {shared_bytes}>;",
            self.epilogue.render(),
            type_name(self.dtype),
        )
    }
}
