//! The weight gradient: a block of sums stays in the second-level cache while patches and cotangents pass by.

use std::ops::Range;

use wootz_kernel::{Memory, Result, WeightGradient};

use super::grid::{points, runs};
use super::microkernel::{Microkernel, Rows, microkernel};
use super::panels::{Panels, Product};
use super::patch::{Filters, Patch, Source};
use super::phase::{Partition, Phase};
use super::plan::{Method, Plan};
use super::problem::Problem;
use super::upcoming::Upcoming;
use crate::data::{Along, Matrix, MatrixMut, Tensor, copy};
use crate::matmul::{Sink, Task, Update};
use crate::runtime::{Launch, carve, chunks, scratch_bytes};
use crate::simd::AnySimd;

/// Runs a [`WeightGradient`] by a plan for its [`Problem`].
pub fn weight_gradient(
    launch: &Launch,
    kernel: &WeightGradient,
    problem: &Problem,
    plan: &Plan,
) -> Result<()> {
    let sink = Sink::of_matrix(launch, &kernel.epilogue, &kernel.outputs, problem.dtype);
    let multiply = |sink: &Sink| {
        let (patch, size, columns) =
            (Patch::new(problem, plan), sink.dtype.size(), plan.groups * plan.filters);
        let cotangents = Panels::size(plan, plan.pixels.iter().product()) * size;
        let (sums, tap) = (plan.block_steps() * plan.width(columns) * size, columns * plan.channels * size);
        let gradient = Gradient {
            simd: launch.simd,
            problem,
            plan,
            input: Tensor::new(launch, &kernel.input),
            cotangent: Tensor::new(launch, &kernel.cotangent),
            kernel: microkernel(launch.simd, sink.dtype, false),
            parts: [patch.bytes(), cotangents, sums, tap, sink.scratch],
            patch,
            sink,
        };
        let tasks = plan.tasks(problem);
        launch.for_each(tasks.count(), scratch_bytes(&gradient.parts), &|task, scratch| {
            gradient.run(tasks.get(task), scratch);
        })
    };
    let (splits, shape) = (plan.splits(problem), &problem.shape);
    if splits == 1 {
        return multiply(&sink);
    }
    let shape = [shape.groups * shape.filters, shape.depth()];
    let partials = launch.allocate((shape[0] * shape[1]).saturating_mul(splits * sink.dtype.size()))?;
    multiply(&Sink::dense(launch, &partials, shape, sink.dtype))?;
    sink.add_up(launch, partials.host_bytes().expect("the CPU's memory is the host's"), splits)
}

/// What the tasks of one launch have in common.
struct Gradient<'a, 's> {
    simd: AnySimd,
    problem: &'a Problem,
    plan: &'a Plan,
    input: Tensor<'a, 5>,
    cotangent: Tensor<'a, 2>,
    kernel: Box<dyn Microkernel>,
    patch: Patch,
    sink: &'a Sink<'s>,
    /// Scratch memory: for the patch, the cotangents, the sums, one tap's results and the sink.
    parts: [usize; 5],
}

impl Gradient<'_, '_> {
    fn run(&self, [boxes, groups, filters, block, phase]: [Range<usize>; 5], scratch: &mut [u8]) {
        let (Gradient { problem, plan, .. }, shape, dtype) = (self, &self.problem.shape, self.sink.dtype);
        let [patch, cotangents, sums, results, registers] = carve(scratch, self.parts);
        let phase = &Phase::new(shape, Partition::Taps, phase.start);
        let source = Source { simd: self.simd, input: &self.input, phase };
        let [channels, mut taps @ ..] = plan.blocks(problem).get(block.start);
        for (taps, axis) in taps.iter_mut().zip(&phase.axes) {
            taps.end = taps.end.min(axis.count[1]);
        }
        let filters = Filters { groups, filters, taps, channels };
        let (columns, [mut lines, mut steps, mut places]) =
            (filters.columns(shape.filters), [const { Vec::new() }; 3]);
        self.patch.tap_offsets(&filters, &mut lines);
        if lines.is_empty() {
            return;
        }

        let (width, in_order) = (plan.width(columns.len()), Vec::from_iter(0..lines.len() as u32));
        sums.fill(0);
        let matrix = MatrixMut::new(sums, dtype, [lines.len(), width], width).release();
        let (sums, all_boxes) = (Rows { matrix, places: &in_order }, plan.boxes(problem));
        let mut clipped = boxes.clone().filter_map(|index| phase.clip(all_boxes.get(index))).peekable();
        let mut upcoming = Upcoming::default();
        while let Some(pixels) = clipped.next() {
            self.patch.fill(&source, &pixels, &filters, patch);
            self.patch.pixel_offsets(&pixels, &mut steps);
            phase.places(&pixels, &mut places);
            let mut panels = Panels::new(plan, cotangents, dtype, [steps.len(), columns.len()]);
            for (steps, matrix) in self.cotangents(phase, &places, &columns) {
                self.pack(steps, matrix, &mut panels);
            }
            upcoming.clear();
            if let Some(next) = clipped.peek() {
                self.patch.announce(&source, next, &filters, &mut upcoming);
                phase.places(next, &mut places);
                self.cotangents(phase, &places, &columns).for_each(|(_, matrix)| upcoming.add(matrix));
            }
            let (lines, steps, upcoming) = (&lines[..], &steps[..], upcoming.lines());
            let product = Product {
                patch,
                lines,
                steps,
                first_step: 0,
                sums,
                update: Update::Add,
                destination: Some(sums),
                upcoming,
            };
            // SAFETY: the sums are in our own buffer.
            unsafe { panels.multiply(&*self.kernel, &product) };
        }

        let (count, [_, rows, row]) = (plan.steps(filters.channels.len()), shape.axes.map(|axis| axis.taps));
        for (index, tap) in points(filters.taps.clone()).enumerate() {
            let (size, [depth, height, across]) = ([columns.len(), filters.channels.len()], phase.tap(tap));
            self.arrange(
                matrix.part(index * count..(index + 1) * count, 0..width),
                MatrixMut::new(results, dtype, size, size[1]),
            );
            let start = ((depth * rows + height) * row + across) * shape.channels + filters.channels.start;
            let task = Task {
                result: boxes.start / plan.boxes,
                rows: columns.clone(),
                columns: start..start + size[1],
                depth: 0..0,
            };
            // SAFETY: no other task of this split has these filters, taps and channels.
            unsafe { self.sink.finish(&task, results, registers) };
        }
    }

    /// The cotangents at some places, as matrices of pixels by filters, each after its steps.
    fn cotangents(
        &self,
        phase: &Phase,
        places: &[u32],
        columns: &Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, Matrix<'_>)> {
        let step = phase.place_step();
        runs(places, step).map(move |(steps, first)| {
            let sides = [Along { axis: 0, count: steps.len(), step }, Along::axis(1, columns.len())];
            (steps, self.cotangent.matrix([first, columns.start], sides))
        })
    }

    fn pack(&self, steps: Range<usize>, cotangents: Matrix, panels: &mut Panels) {
        let ([pixels, filters], lanes) = (cotangents.shape(), self.plan.lanes);
        if self.plan.method != Method::Dots {
            return panels.parts(steps, 0..filters, |part, into| {
                copy(self.simd, cotangents.part(0..pixels, part), into)
            });
        }
        for filter in 0..filters {
            let repeated = cotangents.column_repeated(filter, lanes);
            panels.parts(steps.clone(), filter * lanes..(filter + 1) * lanes, |_, into| {
                copy(self.simd, repeated, into)
            });
        }
    }

    /// Copies one tap's sums, a row for each step, into a matrix of filters by channels.
    fn arrange(&self, sums: Matrix, mut results: MatrixMut) {
        let ([filters, channels], lanes) = (results.view().shape(), self.plan.lanes);
        if self.plan.method != Method::Dots {
            return copy(self.simd, sums.part(0..channels, 0..filters).transposed(), results);
        }
        for filter in 0..filters {
            for (step, channels) in chunks(0..channels, lanes).enumerate() {
                let from = sums.part(step..step + 1, filter * lanes..filter * lanes + channels.len());
                copy(self.simd, from, results.part_mut(filter..filter + 1, channels));
            }
        }
    }
}
