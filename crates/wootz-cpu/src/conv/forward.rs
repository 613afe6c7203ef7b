//! The forward pass: a block of packed weights stays in the second-level cache while patches pass by it.

use std::ops::Range;

use wootz_kernel::{Conv, Result};

use super::grid::{Grid, points, runs};
use super::microkernel::{Microkernel, Rows, microkernel};
use super::panels::{Panels, Product};
use super::patch::{Filters, Patch, Source};
use super::phase::{Partition, Phase};
use super::plan::{Method, Plan, Problem};
use crate::data::{Along, MatrixMut, Tensor, copy};
use crate::matmul::{Loader, Paired, Sink, Strided, Task};
use crate::runtime::{Launch, carve, chunks, scratch_bytes};
use crate::simd::{AnySimd, MAX_LANES, Simd, with_simd};

/// The pixels whose results go through the epilogue together: whole tiles of every height, and whole vectors.
const GROUP: usize = 48;

/// Runs a [`Conv`] by a plan for its [`Problem`].
pub fn convolve(launch: &Launch, conv: &Conv, problem: &Problem, plan: &Plan) -> Result<()> {
    let sink = Sink::of_matrix(launch, &conv.epilogue, &conv.outputs, problem.dtype);
    let (patch, size) = (Patch::new(problem, plan), sink.dtype.size());
    let is_direct = sink.is_direct() && plan.method != Method::Dots;
    let groups = plan.boxes * plan.pixels.iter().product::<usize>().div_ceil(GROUP);
    let sums = if is_direct { 0 } else { GROUP * plan.width(plan.groups * plan.filters) * size };
    let sums_stride = if plan.blocks(problem).count() > 1 { sums } else { 0 };
    let weights = Panels::size(plan, plan.block_steps()) * size;
    let forward = Forward {
        simd: launch.simd,
        problem,
        plan,
        input: Tensor::new(launch, &conv.input),
        weight: Tensor::new(launch, &conv.weight),
        kernel: microkernel(launch.simd, sink.dtype, plan.method == Method::Tiles { pairs: true }),
        parts: [patch.bytes(), weights, sums.max(groups * sums_stride), sink.scratch],
        patch,
        sink,
        is_direct,
        sums_stride,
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
    patch: Patch,
    sink: Sink<'a>,
    /// Whether the microkernel writes the output.
    is_direct: bool,
    /// The bytes from one group's sums to the next one's; zero if none is needed twice.
    sums_stride: usize,
    /// Scratch memory: for the patch, the weights, the sums and the sink.
    parts: [usize; 4],
}

impl Forward<'_> {
    fn run(&self, [boxes, groups, filters, _, phase]: [Range<usize>; 5], scratch: &mut [u8]) {
        let (Forward { problem, plan, .. }, shape) = (self, &self.problem.shape);
        let [patch, weights, sums, registers] = carve(scratch, self.parts);
        let phase = &Phase::new(shape, Partition::Outputs, phase.start);
        let source = Source { simd: self.simd, input: &self.input, phase };
        let [depth, height, width] = phase.axes.map(|axis| axis.count[1]);
        let blocks = Grid { lengths: [shape.channels, depth, height, width], ..plan.blocks(problem) };
        let (all_boxes, [mut lines, mut steps, mut places]) =
            (plan.boxes(problem), [const { Vec::new() }; 3]);
        let in_order: [u32; GROUP] = std::array::from_fn(|row| row as u32);

        for block in 0..blocks.count() {
            let [channels, taps @ ..] = blocks.get(block);
            let filters = Filters { groups: groups.clone(), filters: filters.clone(), taps, channels };
            let (columns, is_last) = (filters.columns(shape.filters), block + 1 == blocks.count());
            self.patch.tap_offsets(&filters, &mut steps);
            let mut panels = Panels::new(plan, weights, self.sink.dtype, [steps.len(), columns.len()]);
            self.pack(phase, &filters, &mut panels);
            let all = Task { result: 0, rows: 0..shape.pixels(), columns: columns.clone(), depth: 0..0 };
            // SAFETY: only the rows at this task's places are used.
            let output = unsafe { self.sink.destination(&all) }.filter(|_| plan.method != Method::Dots);
            let mut sums_start = 0;
            for pixels in boxes.clone().filter_map(|index| phase.clip(all_boxes.get(index))) {
                self.patch.fill(&source, &pixels, &filters, patch);
                self.patch.pixel_offsets(&pixels, &mut lines);
                phase.places(&pixels, &mut places);
                for (lines, places) in lines.chunks(GROUP).zip(places.chunks(GROUP)) {
                    let (buffer, output) =
                        (&mut sums[sums_start..], output.map(|matrix| Rows { matrix, places }));
                    let width =
                        if plan.method == Method::Dots { plan.width(columns.len()) } else { columns.len() };
                    let sums = output.filter(|_| self.is_direct).unwrap_or_else(|| Rows {
                        matrix: MatrixMut::new(buffer, self.sink.dtype, [lines.len(), width], width)
                            .release(),
                        places: &in_order[..lines.len()],
                    });
                    let destination = output.filter(|_| is_last || self.is_direct);
                    let product =
                        Product { patch, lines, steps: &steps, sums, accumulate: block > 0, destination };
                    // SAFETY: the sums are in our own buffer, or at pixels and columns that no other task has.
                    unsafe { panels.multiply(&*self.kernel, &product) };
                    if is_last && !self.is_direct {
                        self.finish(phase, places, &columns, buffer, registers);
                    }
                    sums_start += self.sums_stride;
                }
            }
        }
    }

    fn pack(&self, phase: &Phase, block: &Filters, panels: &mut Panels) {
        let (Filters { groups, filters, channels, .. }, lanes) = (block, self.plan.lanes);
        let count = self.plan.steps(channels.len());
        // One matrix holds the filters of a group, or those of all groups if each has just one.
        let (along, starts) = match filters.len() {
            1 => (Along::axis(0, groups.len()), groups.start..groups.start + 1),
            filters => (Along::axis(1, filters), groups.clone()),
        };
        for (index, tap) in points(block.taps.clone()).enumerate() {
            let ([depth, height, width], steps) = (phase.tap(tap), index * count..(index + 1) * count);
            for (place, group) in starts.clone().enumerate() {
                let first = [group, filters.start, depth, height, width, channels.start];
                let matrix = self.weight.matrix(first, [along, Along::axis(5, channels.len())]);
                if self.plan.method == Method::Dots {
                    for filter in 0..along.count {
                        for (step, part) in steps.clone().zip(chunks(0..channels.len(), lanes)) {
                            let lanes = filter * lanes..filter * lanes + part.len();
                            let from = matrix.part(filter..filter + 1, part);
                            panels.parts(step..step + 1, lanes, |_, into| copy(self.simd, from, into));
                        }
                    }
                    continue;
                }
                let loader: &dyn Loader = match self.plan.method {
                    Method::Tiles { pairs: true } => &Paired(Strided(self.simd, matrix)),
                    _ => &Strided(self.simd, matrix),
                };
                panels.parts(steps.clone(), place * along.count..(place + 1) * along.count, |lines, into| {
                    loader.load(lines, 0..count, into.transposed());
                });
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
