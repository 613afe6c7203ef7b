//! Plans for wgmma_conv.cuh.

use std::fmt;

use wootz_kernel::{ConvAxis, ConvShape, DType, Result};

use super::phases::{Axis, Phases, PhasesType};
use super::problem::{Problem, Repacks};
use super::tma::{self, Matrices, STRIP, channel_block};
use super::{ConvPlan, Path};
use crate::Gpu;
use crate::launch::{Args, Queue, Variant};
use crate::plan::matmul::cost;
use crate::plan::matmul::epilogue::{Effort, Epilogue, EpilogueType};
use crate::plan::matmul::product::Product;
use crate::plan::matmul::schedule::Splits;
use crate::plan::matmul::wgmma::{ALONE, DEPTH, Wgmma, pingpong, swapped, tile};

/// A tile whose operands come through tensor maps.
#[derive(Clone, Copy, Hash)]
pub struct Mapped {
    tile: Wgmma,
    /// The taps of a stage. More than one are a column of the filter, over an input in strips.
    taps: usize,
}

const fn swapped_pingpong(m: usize, n: usize) -> Wgmma {
    Wgmma { pingpong: true, ..swapped(m, n) }
}

/// A swapped tile has the pixels on its N side, whose length is freer. Only filters are shared in a cluster.
const WINDOW_TILES: &[Wgmma] = &[
    tile(128, 256, ALONE),
    tile(128, 256, [2, 1]),
    tile(128, 192, ALONE),
    tile(128, 192, [2, 1]),
    tile(128, 160, ALONE),
    tile(256, 128, ALONE),
    tile(128, 128, ALONE),
    pingpong(128, 128, ALONE),
    tile(256, 96, ALONE),
    tile(128, 96, ALONE),
    tile(256, 64, ALONE),
    tile(128, 64, ALONE),
    pingpong(128, 64, ALONE),
    tile(256, 32, ALONE),
    tile(256, 16, ALONE),
    tile(64, 128, ALONE),
    tile(64, 64, ALONE),
    tile(64, 32, ALONE),
    swapped(128, 224),
    swapped(128, 192),
    swapped(128, 96),
    swapped_pingpong(64, 256),
    swapped(64, 32),
];
const STRIP_TILES: &[Wgmma] = &[
    swapped_pingpong(64, 256),
    swapped_pingpong(64, 224),
    swapped_pingpong(64, 128),
    swapped(64, 64),
    swapped(64, 32),
    tile(128, 128, ALONE),
    pingpong(128, 96, ALONE),
    tile(256, 64, ALONE),
    pingpong(128, 64, ALONE),
    pingpong(64, 64, ALONE),
    tile(256, 32, ALONE),
    pingpong(128, 32, ALONE),
    tile(256, 16, ALONE),
    pingpong(128, 16, ALONE),
];

fn has_strips(shape: &ConvShape) -> bool {
    let [_, height, width] = shape.axes;
    let is_dense = |axis: &ConvAxis| axis.stride == 1 && axis.input_dilation == 1;
    shape.groups == 1
        && shape.axes.iter().all(is_dense)
        && height.kernel_dilation == 1
        && (2..=7).contains(&height.taps)
        && 2 * width.outputs > STRIP
        && height.outputs < 1 << 27
}

/// Whether the path exists for this problem. Longer axes could overflow the coordinates of a tile.
fn takes(&Problem { shape, dtype, .. }: &Problem, gpu: &Gpu) -> bool {
    let ConvShape { groups, channels, filters, .. } = shape;
    let lengths = [shape.pixels(), filters, channels.next_multiple_of(DEPTH) * shape.taps().max(groups)];
    // A block of channels must not reach into the next group, and is wasted on very few.
    let fills_blocks =
        if groups == 1 { channels >= 8 } else { channels.is_multiple_of(channel_block(channels)) };
    gpu.has_wgmma() && dtype.is_half() && fills_blocks && lengths.iter().all(|&length| length <= 1 << 30)
}

/// Returns whether it offered any.
pub(super) fn offer_plans(problem: &Problem, gpu: &Gpu, offer: &mut impl FnMut(ConvPlan)) -> bool {
    if !takes(problem, gpu) {
        return false;
    }
    let (Problem { shape, input, weight, .. }, mut offered) = (problem, false);
    let (phases, matrices) = (Phases::first(shape), Matrices::of(&weight.layout));
    // A dense copy has aligned pixels only if the channels are whole vectors.
    let repacks = match problem.padded() {
        _ if shape.channels.is_multiple_of(8) => {
            Repacks { input: !tma::takes_input(&input.layout), weight: matrices.is_none(), padding: 0 }
        }
        Some(padded) => padded,
        None => return false,
    };
    let runs_along_filters = matrices.is_some_and(|matrices| !matrices.k_major);

    let has_windows = Phases::launches(shape).all(|phases| tma::window_axes(&phases).is_some());
    let windows = WINDOW_TILES.iter().filter(|_| has_windows).map(|&tile| Mapped { tile, taps: 1 });
    let taps = shape.axes[1].taps;
    let strips = STRIP_TILES.iter().filter(|_| has_strips(shape)).map(|&tile| Mapped { tile, taps });
    for mapped @ Mapped { tile, taps } in windows.chain(strips) {
        let product = mapped.product(problem, &phases);
        if !mapped.suits(&product, gpu) {
            continue;
        }
        // A weight that runs along its filters comes in boxes of 64.
        let weight = repacks.weight || runs_along_filters && !mapped.sides()[1].is_multiple_of(64);
        let repacks = Repacks { weight, ..repacks };
        let tiles = tile.order(&product, 1).size() * tile.cluster_size();
        for splits in problem.splits(&phases, &product, repacks, tiles, gpu.sms, DEPTH) {
            if (splits.count == 1 || taps == 1) && tile.is_busy(tiles * splits.count, gpu) {
                let (path, cycles) =
                    (Path::Wgmma(mapped, splits), mapped.cycles(problem, &product, splits, gpu));
                offer(ConvPlan { path, repacks, cycles });
                offered = true;
            }
        }
    }
    offered
}

impl Mapped {
    fn suits(self, product: &Product, gpu: &Gpu) -> bool {
        let ([pixels, filters], [m, n, _]) = (self.sides(), product.sizes());
        let is_mostly_empty = pixels * self.tile.cluster_size() >= 2 * m.max(33) || filters >= 2 * n.max(17);
        let is_needlessly_narrow = self.taps > 1 && filters < n.min(64);
        !is_mostly_empty && !is_needlessly_narrow && self.tile.pipeline(self.lines(), gpu).0 >= 2
    }

    /// The pixels and the filters of a tile.
    fn sides(self) -> [usize; 2] {
        if self.tile.swap { [self.tile.n, self.tile.m] } else { [self.tile.m, self.tile.n] }
    }

    /// The lines of 128 bytes in a stage.
    fn lines(self) -> usize {
        let [pixels, filters] = self.sides();
        pixels + (self.taps - 1) * STRIP + self.taps * filters
    }

    fn product(self, problem: &Problem, phases: &Phases) -> Product {
        let ConvShape { batch, axes: [depth, height, width], channels, .. } = problem.shape;
        let mut product = problem.product(phases, channels.next_multiple_of(DEPTH));
        if self.taps > 1 {
            product.batch = [batch * depth.outputs * width.outputs.div_ceil(STRIP)].into();
            product.a.rows = height.outputs * STRIP;
        }
        product
    }

    fn cycles(self, problem: &Problem, product: &Product, splits: Splits, gpu: &Gpu) -> f64 {
        let (Mapped { tile, taps }, [pixels, filters], costs) = (self, self.sides(), &gpu.costs.conv);
        let (ConvShape { groups, channels, .. }, block) =
            (problem.shape, channel_block(problem.shape.channels));
        let lines = (self.lines() - filters + filters / tile.cluster_size()) as f64;
        let straddles = !(groups * channels.next_multiple_of(8)).is_multiple_of(DEPTH)
            || block < DEPTH && groups * channels > DEPTH;
        let of_input = (self.lines() - taps * filters) as f64;
        let is_strided = problem.shape.axes.iter().any(|axis| axis.stride > 1);
        let each_input = if taps > 1 {
            costs.strip_lines
        } else if is_strided {
            costs.strided_lines
        } else {
            1.0
        };
        let straddling = if channels < DEPTH { costs.short_lines } else { costs.straddling };
        let fetched = (of_input * each_input + (lines - of_input) * costs.filter_lines)
            * (1.0 + straddling * f64::from(straddles));
        let missing = pixels.saturating_sub(product.a.rows) + taps * filters.saturating_sub(product.b.rows);
        let waiting = missing as f64 * costs.each_missing_row
            + costs.latency * f64::from(tile.pipeline(self.lines(), gpu).0 < 3);
        let reading = tile.lines_read() * costs.each_read;
        let storing =
            costs.swapped_store * f64::from(tile.swap) + costs.lone_store * f64::from(!tile.pingpong);
        let multiplying = |busy: f64| {
            let whole_line = reading
                .max((tile.m * tile.n / 32) as f64 * (costs.arithmetic + busy * costs.busy_arithmetic));
            let arithmetic =
                whole_line * (taps * block) as f64 / DEPTH as f64 + busy * lines * costs.line_power;
            let feeding = fetched * (costs.each_line + busy * costs.busy_line);
            let stage = cost::overlapped(cost::overlapped(arithmetic, costs.each_stage), feeding + waiting);
            (splits.depth as f64 / (taps * DEPTH) as f64).max(1.0) * stage
                + (tile.m * tile.n / 128) as f64 * storing
                + costs.each_tile
        };
        let order = tile.order(product, splits.count);
        tile.cycles_around(multiplying, &order, Effort::plain(product), problem.memory_cycles(gpu), gpu)
            + costs.start
            + cost::of_summing(product, splits.count, gpu)
    }

    pub fn enqueue(
        self,
        problem: &Problem,
        splits: Splits,
        epilogue: &Epilogue,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        Phases::launches(&problem.shape).try_for_each(|phases| {
            let product = self.product(problem, &phases);
            epilogue.enqueue_product(&product, splits.count, queue, |epilogue, queue| {
                self.launch(problem, (phases, &product), splits, epilogue, gpu, queue)
            })
        })
    }

    fn launch(
        self,
        problem: &Problem,
        (mut phases, product): (Phases, &Product),
        splits: Splits,
        epilogue: &Epilogue,
        gpu: &Gpu,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (Mapped { tile, taps }, Problem { shape, input, weight, dtype, .. }) = (self, problem);
        let matrices = Matrices::of(&weight.layout).expect("other weights are repacked");
        let mut args = Args::default();
        for (slice @ (rows, _), is_input) in tile.slices().into_iter().zip([!tile.swap, tile.swap]) {
            match (is_input, taps) {
                (true, 1) => tma::write_windows(input, &phases, rows, &mut args, queue)?,
                (true, _) => tma::write_strips(input, shape, rows, &mut args, queue)?,
                (false, _) => matrices.write(weight, slice, &mut args, queue)?,
            }
        }
        let [depth, height, width] = shape.axes;
        if taps > 1 {
            // The walk visits the top of each column.
            phases.axes = [width, ConvAxis { taps: 1, ..height }, depth]
                .into_iter()
                .map(|axis| Axis::new(axis, 0))
                .collect();
        }
        matrices.write_walk(
            shape,
            &phases,
            if splits.count == 1 { i32::MAX as usize } else { splits.depth / DEPTH },
            &mut args,
        );
        let order = tile.order(product, splits.count);
        order.write(&mut args)?;
        let epilogue = epilogue.write(8, &mut args, queue);
        phases.write_places(&mut args);
        if taps > 1 {
            args.divisor(width.outputs.div_ceil(STRIP)).narrow(width.outputs).narrow(height.outputs);
        }
        tile.write_last_tiles(product, &mut args);
        let (stages, shared_bytes) = tile.pipeline(self.lines(), gpu);
        let variant = MappedVariant {
            mapped: self,
            dtype: *dtype,
            block: channel_block(shape.channels),
            k_major: matrices.k_major,
            phases: phases.signature(),
            epilogue,
            stages,
            shared_bytes,
        };
        queue.launch(&variant, tile.grid(&order, shared_bytes, gpu), &mut args)
    }
}

impl fmt::Display for Mapped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.tile, if self.taps == 1 { "windows" } else { "strips" })
    }
}

#[derive(Hash)]
struct MappedVariant<'a> {
    mapped: Mapped,
    dtype: DType,
    block: usize,
    k_major: bool,
    phases: PhasesType,
    epilogue: EpilogueType<'a>,
    stages: usize,
    shared_bytes: usize,
}

impl Variant for MappedVariant<'_> {
    const NAME: &'static str = "wgmma_conv";
    const HEADER: &'static str = "wgmma_conv.cuh";

    fn source(&self) -> String {
        let &Self { mapped: mapped @ Mapped { tile, taps }, block, phases, shared_bytes, .. } = self;
        let matrix = if self.k_major { "KMajorMatrix" } else { "MnMajorMatrix" };
        let filters = format!("FilterBlocks<{matrix}<1>, {}, {taps}, {block}>", mapped.sides()[1]);
        let (input, ending) = match taps {
            1 => (format!("Windows<{}>", phases.dims), phases.ending()),
            _ => (format!("Strips<{block}>"), "Placed<Ending, StripPlaces>".into()),
        };
        let (a, b) = if tile.swap { (filters, input) } else { (input, filters) };
        format!(
            "{}{}using Kernel = Wgmma<ConvTiling<Shape, {taps}, {block}>, {a}, {b}, \
             TapWalk<{phases}, {block}>, {ending}, {shared_bytes}>;",
            self.epilogue.render(),
            tile.render(self.dtype, self.stages)
        )
    }
}
