//! The forward pass of depthwise filters, which do too little with each input to repay copying it into a patch.
//!
//! Vectors run along the channels of the input as it lies, and taps that meet padding are left out.

mod plan;
mod sliding;
mod terms;

use std::ops::Range;

pub use plan::{Plan, costed};
use wootz_kernel::{Conv, DType, Result, bf16, f16};

use self::terms::Term;
use super::grid::points;
use super::phase::{Partition, Phase};
use super::problem::Problem;
use crate::data::{Along, Matrix, MatrixMut, Tensor, copy};
use crate::matmul::{Sink, Task, line_pitch};
use crate::runtime::{Launch, carve, scratch_bytes};
use crate::simd::{AnySimd, Simd, Widen, with_simd};

/// Runs a [`Conv`] of depthwise filters by a plan for its [`Problem`].
pub fn convolve_depthwise(launch: &Launch, conv: &Conv, problem: &Problem, plan: &Plan) -> Result<()> {
    let depthwise = Depthwise {
        simd: launch.simd,
        problem,
        plan,
        input: Tensor::new(launch, &conv.input),
        weight: Tensor::new(launch, &conv.weight),
        sink: Sink::of_matrix(launch, &conv.epilogue, &conv.outputs, problem.dtype),
    };
    let tasks = plan.tasks(problem);
    launch.for_each(tasks.count(), scratch_bytes(&depthwise.parts()), &|task, scratch| {
        depthwise.run(tasks.get(task), scratch);
    })
}

/// What the tasks of one launch have in common.
struct Depthwise<'a> {
    simd: AnySimd,
    problem: &'a Problem,
    plan: &'a Plan,
    input: Tensor<'a, 5>,
    weight: Tensor<'a, 6>,
    sink: Sink<'a>,
}

/// A row of a filter, and the row of the input that it meets.
#[derive(Clone, Copy)]
struct TapRow<'a> {
    /// Pixels by channels.
    inputs: Matrix<'a>,
    /// Taps by channels, in `float32`.
    weights: Matrix<'a>,
}

impl Depthwise<'_> {
    /// Scratch memory: for the weights, the sums of a row, and the sink.
    fn parts(&self) -> [usize; 3] {
        let (plan, size) = (self.plan, size_of::<f32>());
        [
            self.problem.taps().iter().product::<usize>() * line_pitch(plan.groups) * size,
            plan.columns * plan.groups * size,
            self.sink.scratch,
        ]
    }

    fn run(&self, [rows, mut columns, groups, phase]: [Range<usize>; 4], scratch: &mut [u8]) {
        let [weights, buffer, registers] = carve(scratch, self.parts());
        let phase = &Phase::new(&self.problem.shape, Partition::Outputs, phase.start);
        self.pack(phase, &groups, weights);
        // Tasks are cut from the largest phase, and this one may have fewer pixels.
        let ([_, depth, height, _], counts) = (self.problem.pixels(), phase.axes.map(|axis| axis.count[0]));
        columns.end = columns.end.min(counts[2]);
        let (step, mut tap_rows, mut terms) = (phase.place_step(), Vec::new(), Vec::new());
        for row in rows.map(|row| [row / height / depth, row / height % depth, row % height]) {
            if row[1] >= counts[0] || row[2] >= counts[1] || columns.is_empty() {
                continue;
            }
            let first = phase.place([row[0], row[1], row[2], columns.start]);
            let places = first..first + (columns.len() - 1) * step + 1;
            let task = Task { result: 0, rows: places, columns: groups.clone(), depth: 0..0 };
            // SAFETY: no other task has these groups at every `step` of these places.
            let direct = unsafe { self.sink.direct_every(step, &task) };
            let shape = [columns.len(), groups.len()];
            let sums = direct.unwrap_or_else(|| MatrixMut::new(buffer, DType::F32, shape, shape[1]));
            self.list_tap_rows(phase, row, &groups, weights, &mut tap_rows);
            with_simd!(self.simd, simd => match self.problem.dtype {
                DType::F16 => self.sum_row::<_, f16>(simd, phase, &tap_rows, &columns, &mut terms, sums),
                DType::BF16 => self.sum_row::<_, bf16>(simd, phase, &tap_rows, &columns, &mut terms, sums),
                _ => self.sum_row::<_, f32>(simd, phase, &tap_rows, &columns, &mut terms, sums),
            });
            if !self.sink.is_direct() {
                // SAFETY: as above.
                unsafe { self.sink.finish_every(step, &task, buffer, registers) };
            }
        }
    }

    fn sum_row<'t, S: Simd, T: Widen>(
        &self,
        simd: S,
        phase: &Phase,
        rows: &[TapRow<'t>],
        pixels: &Range<usize>,
        terms: &mut Vec<Term<'t>>,
        sums: MatrixMut,
    ) {
        let axis = &phase.axes[2];
        if self.plan.slides {
            sliding::sum_row::<S, T>(simd, rows, axis.origin + pixels.start as isize, sums);
        } else {
            terms::sum_row::<S, T>(
                simd,
                rows,
                (axis, phase.shape.axes[2].inputs),
                pixels.clone(),
                terms,
                sums,
            );
        }
    }

    /// Writes a row of weights for each of the phase's taps.
    fn pack(&self, phase: &Phase, groups: &Range<usize>, weights: &mut [u8]) {
        let ([planes, rows, columns], pitch) =
            (phase.axes.map(|axis| axis.count[1]), line_pitch(groups.len()));
        for (index, tap) in points([0..planes, 0..rows, 0..columns.min(1)]).enumerate() {
            let along = Along { axis: 4, count: columns, step: phase.axes[2].spacing.period[1] };
            let [depth, height, width] = phase.tap(tap);
            let from = self
                .weight
                .matrix([groups.start, 0, depth, height, width, 0], [along, Along::axis(0, groups.len())]);
            let into = &mut weights[index * columns * pitch * size_of::<f32>()..];
            copy(self.simd, from, MatrixMut::new(into, DType::F32, from.shape(), pitch));
        }
    }

    /// Lists the rows of the filters that meet the input at a row of the output.
    fn list_tap_rows<'t>(
        &'t self,
        phase: &Phase,
        [image, plane, row]: [usize; 3],
        groups: &Range<usize>,
        weights: &'t [u8],
        list: &mut Vec<TapRow<'t>>,
    ) {
        let ([depth, height, width], lengths) = (&phase.axes, phase.shape.axes.map(|axis| axis.inputs));
        let planes = depth.inside(plane, &(0..depth.count[1]), lengths[0]);
        let rows = height.inside(row, &(0..height.count[1]), lengths[1]);
        let (taps, pitch) = (width.count[1], line_pitch(groups.len()));
        list.clear();
        list.extend(points([planes, rows, 0..taps.min(1)]).map(|[deep, high, _]| {
            let first = [image, depth.input(plane, deep), height.input(row, high), 0, groups.start];
            let weights = &weights[(deep * height.count[1] + high) * taps * pitch * size_of::<f32>()..];
            TapRow {
                inputs: self.input.matrix(first, [Along::axis(3, lengths[2]), Along::axis(4, groups.len())]),
                weights: Matrix::new(weights, DType::F32, [taps, groups.len()], pitch),
            }
        }));
    }
}
