//! The forward pass: a block of packed weights stays in the second-level cache while patches pass by it.

use std::ops::Range;

use wootz_kernel::{Conv, Result};

use super::grid::{Grid, points, runs};
use super::microkernel::{Microkernel, Rows, microkernel, widening_pairs};
use super::panels::{Panels, Product};
use super::patch::{Filters, Patch, Source};
use super::phase::{Partition, Phase};
use super::plan::{Form, Method, Plan};
use super::problem::Problem;
use super::upcoming::{Upcoming, shares};
use super::winograd::Winograd;
use crate::data::{Along, Matrix, MatrixMut, Tensor};
use crate::matmul::{LeastExponent, Loader, Paired, Sink, Strided, Task, Update};
use crate::runtime::{Launch, carve, chunks, scratch_bytes};
use crate::simd::{AnySimd, MAX_LANES, Simd, fence_streams, with_simd};

/// The pixels whose results go through the epilogue together: whole tiles of every height, and whole vectors.
const GROUP: usize = 48;
/// Tiles of fewer lanes than this take more pixels, to repay the start of a group.
const GROUP_LANES: usize = 128;
/// The pixels for [`Method::Lanes`], whose inputs must serve several rows while they are in the first-level cache.
const TALL_GROUP: usize = 8 * GROUP;

/// Runs a [`Conv`] by a plan for its [`Problem`].
pub fn convolve(launch: &Launch, conv: &Conv, problem: &Problem, plan: &Plan) -> Result<()> {
    let sink = Sink::of_matrix(launch, &conv.epilogue, &conv.outputs, problem.dtype);
    let (patch, size) = (Patch::new(problem, plan), sink.dtype.size());
    let is_direct = sink.is_direct() && plan.method != Method::Dots;
    let group = match plan.method {
        Method::Lanes => TALL_GROUP,
        // Squares do not keep to the order of the pixels.
        Method::Tiles(Form::Winograd) => plan.box_pixels(),
        Method::Tiles(_) => GROUP * (GROUP_LANES / plan.width(plan.filters)).max(1),
        Method::Dots => GROUP,
    };
    let pixel_bytes = if is_direct { 0 } else { plan.width(plan.groups * plan.filters) * size };
    let sums_stride = if plan.blocks(problem).count() > 1 { pixel_bytes } else { 0 };
    let sums = group * pixel_bytes + plan.boxes * plan.box_pixels() * sums_stride;
    let weights = Panels::size(plan, plan.block_steps()) * size;
    let pairs = plan.method == Method::Tiles(Form::Pairs);
    let points = if plan.is_winograd() { Winograd::scratch(plan) } else { 0 };
    let forward = Forward {
        simd: launch.simd,
        problem,
        plan,
        input: Tensor::new(launch, &conv.input),
        weight: Tensor::new(launch, &conv.weight),
        kernel: microkernel(launch.simd, sink.dtype, pairs),
        widening: pairs.then(|| widening_pairs(launch.simd)),
        parts: [patch.bytes(), weights, points, sums, sink.scratch],
        patch,
        sink,
        is_direct,
        sums_stride,
        in_order: (0..group as u32).collect(),
    };
    let tasks = plan.tasks(problem);
    launch.for_each(tasks.count(), scratch_bytes(&forward.parts), &|task, scratch| {
        forward.run(tasks.get(task), scratch);
    })
}

/// What the tasks of one launch have in common.
struct Forward<'a> {
    simd: AnySimd,
    problem: &'a Problem,
    plan: &'a Plan,
    input: Tensor<'a, 5>,
    weight: Tensor<'a, 6>,
    kernel: Box<dyn Microkernel>,
    /// With pairs, the one for patches that could underflow.
    widening: Option<Box<dyn Microkernel>>,
    patch: Patch,
    sink: Sink<'a>,
    /// Whether the microkernel writes the output.
    is_direct: bool,
    /// The bytes from one pixel's sums to the next one's; zero if none is needed twice.
    sums_stride: usize,
    /// The places of sums that are in a buffer, one for each pixel of a group.
    in_order: Vec<u32>,
    /// Scratch memory: for the patch, the weights, Winograd's points, the sums and the sink.
    parts: [usize; 5],
}

/// A block of filters, ready to be multiplied.
struct Packed<'p> {
    filters: &'p Filters,
    /// The offset of each step in a window.
    steps: &'p [u32],
    panels: &'p Panels<'p>,
    /// The same weights as points, if the plan and their values allow.
    winograd: Option<Winograd<'p>>,
    /// With pairs, the least of the weights'.
    exponent: Option<LeastExponent>,
    update: Update,
    is_last: bool,
}

/// What is listed for a box.
#[derive(Default)]
struct Tables {
    /// The offset of each pixel's window in the patch.
    lines: Vec<u32>,
    /// Its row of the output.
    places: Vec<u32>,
    upcoming: Upcoming,
}

impl Forward<'_> {
    fn run(&self, [boxes, groups, filters, _, phase]: [Range<usize>; 5], scratch: &mut [u8]) {
        let (Forward { problem, plan, .. }, shape) = (self, &self.problem.shape);
        let [patch, weights, points, sums, registers] = carve(scratch, self.parts);
        let phase = &Phase::new(shape, Partition::Outputs, phase.start);
        let source = &Source { simd: self.simd, input: &self.input, phase };
        let [depth, height, width] = phase.axes.map(|axis| axis.count[1]);
        let blocks = Grid { lengths: [shape.channels, depth, height, width], ..plan.blocks(problem) };
        let block = |index| {
            let [channels, taps @ ..] = blocks.get(index);
            Filters { groups: groups.clone(), filters: filters.clone(), taps, channels }
        };
        let all_boxes = plan.boxes(problem);
        let boxes = boxes.filter_map(|index| phase.clip(all_boxes.get(index)));
        let (mut steps, mut tables) = (Vec::new(), Tables::default());
        if self.widening.is_some() {
            // The gaps in a patch are searched for small numbers too.
            patch.fill(0);
        }

        for index in 0..blocks.count() {
            let (filters, next) = (block(index), (index + 1 < blocks.count()).then(|| block(index + 1)));
            let columns = filters.columns(shape.filters);
            self.patch.tap_offsets(&filters, &mut steps);
            let mut panels = Panels::new(plan, weights, self.sink.dtype, [steps.len(), columns.len()]);
            self.pack(phase, &filters, &mut panels);
            let mut packed = Packed {
                filters: &filters,
                steps: &steps,
                panels: &panels,
                winograd: plan
                    .is_winograd()
                    .then(|| Winograd::new(self.simd, plan, &panels, points))
                    .flatten(),
                exponent: self.least_exponent(panels.bytes()),
                update: match index {
                    0 if plan.streams && self.is_direct => Update::Stream,
                    0 => Update::Set,
                    _ => Update::Add,
                },
                is_last: next.is_none(),
            };
            let (mut remaining, mut sums) = (boxes.clone().peekable(), &mut *sums);
            while let Some(pixels) = &remaining.next() {
                let Tables { lines, places, upcoming } = &mut tables;
                self.patch.fill(source, pixels, &filters, patch);
                self.patch.pixel_offsets(pixels, lines);
                phase.places(pixels, places);
                upcoming.clear();
                if let Some(pixels) = remaining.peek() {
                    self.patch.announce(source, pixels, &filters, upcoming);
                } else if let Some((next, first)) = next.as_ref().zip(boxes.clone().next()) {
                    self.weights(phase, next).for_each(|(.., matrix)| upcoming.add(matrix));
                    self.patch.announce(source, &first, next, upcoming);
                }
                self.multiply(phase, pixels, patch, &tables, &mut packed, [sums, registers]);
                sums = &mut sums[tables.lines.len() * self.sums_stride..];
            }
        }
        if plan.streams {
            fence_streams();
        }
    }

    /// Multiplies a box by a block, group by group. After the last block, the sums go to the sink.
    fn multiply(
        &self,
        phase: &Phase,
        pixels: &[Range<usize>; 4],
        patch: &[u8],
        tables: &Tables,
        block: &mut Packed,
        [buffer, registers]: [&mut [u8]; 2],
    ) {
        let Packed { filters, steps, panels, update, is_last, .. } = *block;
        let exponents = block.exponent.zip(self.least_exponent(patch));
        let is_delicate = exponents.is_some_and(|(weights, patch)| weights.could_underflow(patch));
        let kernel = &**self.widening.as_ref().filter(|_| is_delicate).unwrap_or(&self.kernel);
        let (columns, plane) =
            (filters.columns(self.problem.shape.filters), [pixels[2].len(), pixels[3].len()]);

        let bands = match block.winograd {
            Some(_) => vec![[0..tables.lines.len(), 0..steps.len()]],
            None => phase.bands(pixels, &filters.taps, steps.len()),
        };
        let groups: Vec<_> = bands
            .into_iter()
            .flat_map(|[band, used]| {
                chunks(band, self.in_order.len()).map(move |group| (group, used.clone()))
            })
            .collect();
        for ((group, used), upcoming) in groups.iter().zip(shares(tables.upcoming.lines(), groups.len())) {
            let (lines, places) = (&tables.lines[group.clone()], &tables.places[group.clone()]);
            let buffer = &mut buffer[group.start * self.sums_stride..];
            let (sums, output) = self.sums(places, &columns, buffer);
            let destination =
                output.filter(|_| is_last).or((self.sums_stride > 0 || self.is_direct).then_some(sums));
            let (first_step, steps) = (used.start, &steps[used.clone()]);
            let product = Product { patch, lines, steps, first_step, sums, update, destination, upcoming };
            // SAFETY: the sums are in our own buffer, or at pixels and columns that no other task has. Those that
            // are streamed are not used again before the task's fence.
            unsafe {
                match &mut block.winograd {
                    Some(winograd) => winograd.multiply(kernel, panels, &product, plane),
                    None => panels.multiply(kernel, &product),
                }
            }
            if is_last && !self.is_direct {
                self.finish(phase, places, &columns, buffer, registers);
            }
        }
    }

    /// Where a group's sums are kept; and its part of the output, if that has the same shape.
    fn sums<'s>(
        &'s self,
        places: &'s [u32],
        columns: &Range<usize>,
        buffer: &'s mut [u8],
    ) -> (Rows<'s>, Option<Rows<'s>>) {
        let is_dots = self.plan.method == Method::Dots;
        let all =
            Task { result: 0, rows: 0..self.problem.shape.pixels(), columns: columns.clone(), depth: 0..0 };
        // SAFETY: only the rows at these places are used, and no other task has those.
        let output =
            unsafe { self.sink.destination(&all) }.filter(|_| !is_dots).map(|matrix| Rows { matrix, places });
        let sums = output.filter(|_| self.is_direct).unwrap_or_else(|| {
            let width = if is_dots { self.plan.width(columns.len()) } else { columns.len() };
            let matrix = MatrixMut::new(buffer, self.sink.dtype, [places.len(), width], width).release();
            Rows { matrix, places: &self.in_order[..places.len()] }
        });
        (sums, output)
    }

    /// That of some pairs; or nothing, if it does not matter.
    fn least_exponent(&self, pairs: &[u8]) -> Option<LeastExponent> {
        let count = pairs.len() / self.sink.dtype.size();
        (self.widening.is_some() && count > 0)
            .then(|| LeastExponent::of(self.simd, Matrix::new(pairs, self.sink.dtype, [1, count], count)))
    }

    /// A block's weights as matrices of filters by channels, each after its tap and its first filter there.
    fn weights(&self, phase: &Phase, block: &Filters) -> impl Iterator<Item = (usize, usize, Matrix<'_>)> {
        let Filters { groups, filters, taps, channels } = block;
        // One matrix holds the filters of a group, or those of all groups if each has just one.
        let (along, count) = match filters.len() {
            1 => (Along::axis(0, groups.len()), 1),
            filters => (Along::axis(1, filters), groups.len()),
        };
        points(taps.clone()).enumerate().flat_map(move |(index, tap)| {
            let [depth, height, width] = phase.tap(tap);
            (0..count).map(move |group| {
                let first = [groups.start + group, filters.start, depth, height, width, channels.start];
                (
                    index,
                    group * along.count,
                    self.weight.matrix(first, [along, Along::axis(5, channels.len())]),
                )
            })
        })
    }

    fn pack(&self, phase: &Phase, block: &Filters, panels: &mut Panels) {
        let (count, lanes) = (self.plan.steps(block.channels.len()), self.plan.lanes);
        for (tap, first, matrix) in self.weights(phase, block) {
            let ([filters, channels], steps) = (matrix.shape(), tap * count..(tap + 1) * count);
            let loader: &dyn Loader = match self.plan.method {
                Method::Tiles(Form::Pairs) => &Paired(Strided(self.simd, matrix)),
                _ => &Strided(self.simd, matrix),
            };
            if self.plan.method != Method::Dots {
                panels.parts(steps, first..first + filters, |lines, into| {
                    loader.load(lines, 0..count, into.transposed())
                });
                continue;
            }
            for filter in 0..filters {
                for (step, part) in steps.clone().zip(chunks(0..channels, lanes)) {
                    let lanes = filter * lanes..filter * lanes + part.len();
                    panels.parts(step..step + 1, lanes, |_, into| {
                        loader.load(filter..filter + 1, part.clone(), into)
                    });
                }
            }
        }
    }

    /// Sends a group's finished sums to the sink.
    fn finish(
        &self,
        phase: &Phase,
        places: &[u32],
        columns: &Range<usize>,
        sums: &mut [u8],
        registers: &mut [u8],
    ) {
        if self.plan.method == Method::Dots {
            let (count, sums) = (places.len() * columns.len(), bytemuck::cast_slice_mut(sums));
            with_simd!(self.simd, simd => add_lanes(simd, count, sums));
        }
        let (step, row_bytes) = (phase.place_step(), columns.len() * self.sink.dtype.size());
        for (run, first) in runs(places, step) {
            let rows = first..first + (run.len() - 1) * step + 1;
            let task = Task { result: 0, rows, columns: columns.clone(), depth: 0..0 };
            // SAFETY: no other task has these pixels and columns.
            unsafe { self.sink.finish_every(step, &task, &sums[run.start * row_bytes..], registers) };
        }
    }
}

/// Replaces the first `count` vectors by the sum of each one's lanes.
fn add_lanes<S: Simd>(simd: S, count: usize, values: &mut [f32]) {
    simd.run(
        #[inline(always)]
        move || {
            for first in (0..count).step_by(S::LANES) {
                let mut vectors = [simd.splat(0.0); MAX_LANES];
                let square = values[first * S::LANES..][..S::LANES * S::LANES].chunks_exact(S::LANES);
                for (vector, lanes) in vectors.iter_mut().zip(square) {
                    *vector = simd.load(lanes);
                }
                for round in 1..=S::LANES.ilog2() {
                    for index in 0..S::LANES >> round {
                        let [low, high] =
                            simd.interleave(vectors[index], vectors[index + (S::LANES >> round)]);
                        vectors[index] = simd.add(low, high);
                    }
                }
                simd.store(vectors[0], &mut values[first..][..S::LANES]);
            }
        },
    );
}
