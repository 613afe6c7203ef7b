//! The forward pass of depthwise filters, which do too little with each input to repay copying it into a patch.
//!
//! Vectors run along the channels of the input as it lies, and taps that meet padding are left out.

mod plan;

use std::ops::Range;

pub use plan::{Plan, costed};
use wootz_kernel::{Conv, DType, Result, bf16, f16};

use super::grid::points;
use super::phase::{Partition, Phase};
use super::problem::Problem;
use crate::data::{Along, Matrix, MatrixMut, Tensor, copy};
use crate::matmul::{Sink, Task, line_pitch};
use crate::runtime::{Launch, carve, chunks, scratch_bytes};
use crate::simd::{AnySimd, Simd, Widen, with_simd};

/// The pixels of a tile, which share each vector of weights.
const PIXELS: usize = 4;
/// The vectors of channels in a tile.
const VECTORS: usize = 2;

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

/// One tap's part in the sums of a run of pixels.
struct Term<'a> {
    /// A row for each pixel.
    inputs: Matrix<'a>,
    weights: &'a [f32],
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
        let (step, mut terms) = (phase.place_step(), Vec::new());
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
            let mut sums = direct.unwrap_or_else(|| MatrixMut::new(buffer, DType::F32, shape, shape[1]));
            for (run, taps) in phase.axes[2].runs(columns.clone(), phase.shape.axes[2].inputs) {
                terms.clear();
                self.list_terms(
                    phase,
                    row,
                    [&run, &taps, &groups],
                    bytemuck::cast_slice(weights),
                    &mut terms,
                );
                let sums = sums.part_mut(run.start - columns.start..run.end - columns.start, 0..shape[1]);
                with_simd!(self.simd, simd => match self.problem.dtype {
                    DType::F16 => add_terms::<_, f16>(simd, &terms, sums),
                    DType::BF16 => add_terms::<_, bf16>(simd, &terms, sums),
                    _ => add_terms::<_, f32>(simd, &terms, sums),
                });
            }
            if !self.sink.is_direct() {
                // SAFETY: as above.
                unsafe { self.sink.finish_every(step, &task, buffer, registers) };
            }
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

    /// Lists the terms of a run of pixels in one row, at which just these taps of a row meet the input.
    fn list_terms<'t>(
        &'t self,
        phase: &Phase,
        [image, plane, row]: [usize; 3],
        [run, taps, groups]: [&Range<usize>; 3],
        weights: &'t [f32],
        terms: &mut Vec<Term<'t>>,
    ) {
        let ([depth, height, width], lengths) = (&phase.axes, phase.shape.axes.map(|axis| axis.inputs));
        let planes = depth.inside(plane, &(0..depth.count[1]), lengths[0]);
        let rows = height.inside(row, &(0..height.count[1]), lengths[1]);
        for [deep, high, _] in points([planes, rows, 0..1]) {
            let first = [image, depth.input(plane, deep), height.input(row, high), 0, groups.start];
            let whole = self.input.matrix(first, [Along::axis(3, lengths[2]), Along::axis(4, groups.len())]);
            terms.extend(taps.clone().map(|tap| {
                let met = width.input(run.start, tap)..width.input(run.end - 1, tap) + 1;
                let inputs = whole.part(met, 0..groups.len());
                let tap = (deep * height.count[1] + high) * width.count[1] + tap;
                Term {
                    inputs: if run.len() > 1 { inputs.every(width.spacing.advance[0]) } else { inputs },
                    weights: &weights[tap * line_pitch(groups.len())..][..groups.len()],
                }
            }));
        }
    }
}

/// Sets `sums` to the sum of the terms, in their order.
fn add_terms<S: Simd, T: Widen>(simd: S, terms: &[Term], mut sums: MatrixMut) {
    let [pixels, channels] = sums.view().shape();
    let pitch = terms.first().map_or(0, |term| term.inputs.strides()[0]);
    for Term { inputs, weights } in terms {
        assert!(
            inputs.shape() == [pixels, channels] && inputs.strides()[0] == pitch && weights.len() == channels
        );
        assert!(inputs.has_dense_rows() && inputs.dtype().size() == size_of::<T>());
    }
    simd.run(
        #[inline(always)]
        move || {
            for run in chunks(0..pixels, PIXELS) {
                if pixels >= PIXELS {
                    // The last tile moves back to be whole, and computes some pixels again.
                    // SAFETY: the assertions above.
                    unsafe { add_pixels::<S, T, PIXELS>(simd, terms, pitch, run.end - PIXELS, &mut sums) };
                } else {
                    for pixel in run {
                        // SAFETY: as above.
                        unsafe { add_pixels::<S, T, 1>(simd, terms, pitch, pixel, &mut sums) };
                    }
                }
            }
        },
    );
}

/// # Safety
///
/// The assertions of [`add_terms`] hold, and `sums` has `COUNT` rows from `first` on.
#[inline(always)]
unsafe fn add_pixels<S: Simd, T: Widen, const COUNT: usize>(
    simd: S,
    terms: &[Term],
    pitch: isize,
    first: usize,
    sums: &mut MatrixMut,
) {
    let (channels, width) = (sums.view().shape()[1], VECTORS * S::LANES);
    for start in (0..channels / width).map(|tile| tile * width) {
        // SAFETY: the caller's promise, and these are channels of `sums`.
        unsafe { add_tile::<S, T, COUNT, VECTORS>(simd, terms, pitch, [first, start], S::LANES, sums) };
    }
    for rest in chunks(channels - channels % width..channels, S::LANES) {
        // SAFETY: as above.
        unsafe { add_tile::<S, T, COUNT, 1>(simd, terms, pitch, [first, rest.start], rest.len(), sums) };
    }
}

/// # Safety
///
/// As for [`add_pixels`]; and `sums` has `WIDTH` vectors of this many `lanes` from `channel` on.
#[inline(always)]
unsafe fn add_tile<S: Simd, T: Widen, const COUNT: usize, const WIDTH: usize>(
    simd: S,
    terms: &[Term],
    pitch: isize,
    [first, channel]: [usize; 2],
    lanes: usize,
    sums: &mut MatrixMut,
) {
    let mut tile = [[simd.splat(0.0); WIDTH]; COUNT];
    for term in terms {
        for vector in 0..WIDTH {
            let at = channel + vector * lanes;
            // SAFETY: the caller's promise.
            let weights = simd.load(unsafe { term.weights.get_unchecked(at..at + lanes) });
            for (pixel, sums) in tile.iter_mut().enumerate() {
                let row = term.inputs.address::<T>(0, 0).wrapping_offset((first + pixel) as isize * pitch);
                // SAFETY: by the caller's promise, these are dense elements of the term's inputs.
                let inputs = T::load(simd, unsafe { std::slice::from_raw_parts(row.add(at), lanes) });
                sums[vector] = simd.mul_add(inputs, weights, sums[vector]);
            }
        }
    }
    for (pixel, vectors) in tile.into_iter().enumerate() {
        let out = &mut sums.row_mut(first + pixel)[channel..][..WIDTH * lanes];
        for (index, vector) in vectors.into_iter().enumerate() {
            simd.store(vector, &mut out[index * lanes..][..lanes]);
        }
    }
}
