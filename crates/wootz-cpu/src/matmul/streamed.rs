//! Products with a few rows, which are bound by reading the right side: it streams past once, unpacked.

use wootz_kernel::{DType, ReduceOp, bf16, f16};

use super::Task;
use super::plan::{Method, Plan};
use super::sink::Sink;
use crate::data::{Matrix, MatrixMut, copy};
use crate::kernels::folder;
use crate::runtime::{carve, chunks, scratch_bytes};
use crate::simd::{AnySimd, MAX_LANES, Simd, Widen, prefetch, with_simd};

/// The most rows of a task.
pub const FEW_ROWS: usize = 4;
/// The right side's lines that [`dots`] reads side by side.
pub const LINES: usize = 4;
/// The steps that [`axpys`] reads side by side.
pub const STEPS: usize = 8;
/// How many bytes ahead each stream is fetched, as the hardware stops at the end of a page.
const AHEAD: usize = 1024;

/// What the tasks of one launch have in common.
pub struct Streamed<'a, 's> {
    simd: AnySimd,
    sink: &'a Sink<'s>,
    plan: &'a Plan,
    /// Scratch memory: for the left side, the sums, a block's sums and the sink.
    parts: [usize; 4],
}

impl<'a, 's> Streamed<'a, 's> {
    /// For a plan of dots or axpys.
    pub fn new(simd: AnySimd, sink: &'a Sink<'s>, plan: &'a Plan) -> Self {
        let ([rows, columns, _], size) = (plan.task, size_of::<f32>());
        let sums = rows * columns * size;
        Streamed { simd, sink, plan, parts: [rows * plan.block[1] * size, sums, sums, sink.scratch] }
    }

    /// The bytes of scratch memory that a task needs.
    pub fn scratch(&self) -> usize {
        scratch_bytes(&self.parts)
    }

    /// Computes a task.
    pub fn run(&self, task: &Task, [left, right]: [Matrix; 2], scratch: &mut [u8]) {
        let [left_buffer, sums, latest, registers] = carve(scratch, self.parts);
        let shape = [task.rows.len(), task.columns.len()];
        let bytes = shape[0] * shape[1] * size_of::<f32>();
        for depth in chunks(task.depth.clone(), self.plan.block[1]) {
            let is_first = depth.start == task.depth.start;
            let mut x = left.part(task.rows.clone(), depth.clone());
            if x.dtype() != DType::F32 || !x.has_dense_rows() {
                copy(self.simd, x, MatrixMut::new(left_buffer, DType::F32, x.shape(), depth.len()));
                x = Matrix::new(left_buffer, DType::F32, x.shape(), depth.len());
            }
            let (w, out) =
                (right.part(task.columns.clone(), depth), if is_first { &mut *sums } else { &mut *latest });
            let (method, out) = (self.plan.method, bytemuck::cast_slice_mut(&mut out[..bytes]));
            with_simd!(self.simd, simd => match w.dtype() {
                DType::F16 => multiply::<_, f16>(simd, method, x, w, out),
                DType::BF16 => multiply::<_, bf16>(simd, method, x, w, out),
                _ => multiply::<_, f32>(simd, method, x, w, out),
            });
            if !is_first {
                folder(self.simd, ReduceOp::Sum, DType::F32).accumulate(&latest[..bytes], &mut sums[..bytes]);
            }
        }
        // SAFETY: tasks are disjoint.
        unsafe { self.sink.finish(task, sums, registers) };
    }
}

/// `out = x × wᵀ`.
fn multiply<S: Simd, T: Widen>(simd: S, method: Method, x: Matrix, w: Matrix, out: &mut [f32]) {
    let kernels = match method {
        Method::Dots => [dots::<S, T, 1>, dots::<S, T, 2>, dots::<S, T, 3>, dots::<S, T, FEW_ROWS>],
        _ => [axpys::<S, T, 1>, axpys::<S, T, 2>, axpys::<S, T, 3>, axpys::<S, T, FEW_ROWS>],
    };
    kernels[x.shape()[0] - 1](simd, x, w, out);
}

/// For a `w` that is dense along `k`: vectors run along `k`, and their lanes are summed at the end.
fn dots<S: Simd, T: Widen, const ROWS: usize>(simd: S, x: Matrix, w: Matrix, out: &mut [f32]) {
    simd.run(
        #[inline(always)]
        move || {
            let [columns, depth] = w.shape();
            let x: [&[f32]; ROWS] = std::array::from_fn(|row| &x.row(row)[..depth]);
            // The lines are far apart, so that each reads on through memory from one round to the next.
            let rounds = columns.div_ceil(LINES);
            for round in 0..rounds {
                let column = |line: usize| (line * rounds + round).min(columns - 1);
                let lines: [&[T]; LINES] = std::array::from_fn(|line| w.row(column(line)));
                let mut sums = [[simd.splat(0.0); LINES]; ROWS];
                let whole = depth - depth % S::LANES;
                for start in (0..whole).step_by(S::LANES) {
                    // SAFETY: every slice has `depth` elements.
                    unsafe { add_products(simd, &mut sums, x, lines, start..start + S::LANES) };
                }
                if whole < depth {
                    // SAFETY: as above.
                    unsafe { add_products(simd, &mut sums, x, lines, whole..depth) };
                }
                for (row, sums) in sums.into_iter().enumerate() {
                    for (line, sum) in sum_lanes(simd, sums).into_iter().enumerate() {
                        out[row * columns + column(line)] = sum;
                    }
                }
            }
        },
    );
}

/// # Safety
///
/// `range` lies within every slice.
#[inline(always)]
unsafe fn add_products<S: Simd, T: Widen, const ROWS: usize>(
    simd: S,
    sums: &mut [[S::Vector; LINES]; ROWS],
    x: [&[f32]; ROWS],
    lines: [&[T]; LINES],
    range: std::ops::Range<usize>,
) {
    for line in 0..LINES {
        // SAFETY: the caller's promise.
        let elements = unsafe { lines[line].get_unchecked(range.clone()) };
        prefetch::<2>(elements.as_ptr().cast::<u8>().wrapping_add(AHEAD));
        let w = T::load(simd, elements);
        for row in 0..ROWS {
            // SAFETY: the caller's promise.
            let x = simd.load(unsafe { x[row].get_unchecked(range.clone()) });
            sums[row][line] = simd.mul_add(x, w, sums[row][line]);
        }
    }
}

/// The sum of each vector's lanes, all by the same tree.
#[inline(always)]
fn sum_lanes<S: Simd>(simd: S, [a, b, c, d]: [S::Vector; LINES]) -> [f32; LINES] {
    #[inline(always)]
    fn fold<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
        let [low, high] = simd.interleave(a, b);
        simd.add(low, high)
    }
    let mut sums = fold(simd, fold(simd, a, c), fold(simd, b, d));
    for _ in 0..(S::LANES / LINES).ilog2() {
        sums = fold(simd, sums, sums);
    }
    let mut lanes = [0.0; MAX_LANES];
    simd.store(sums, &mut lanes);
    [0, 1, 2, 3].map(|line| lanes[line * S::LANES / LINES])
}

/// For a `w` that is dense across its lines: vectors run along a row of `out`, which stays in cache.
fn axpys<S: Simd, T: Widen, const ROWS: usize>(simd: S, x: Matrix, w: Matrix, out: &mut [f32]) {
    out.fill(0.0);
    simd.run(
        #[inline(always)]
        move || {
            let (w, depth) = (w.transposed(), x.shape()[1]);
            let whole = depth - depth % STEPS;
            for first in (0..whole).step_by(STEPS) {
                add_steps::<S, T, ROWS, STEPS>(simd, x, w, first, out);
            }
            for first in whole..depth {
                add_steps::<S, T, ROWS, 1>(simd, x, w, first, out);
            }
        },
    );
}

#[inline(always)]
fn add_steps<S: Simd, T: Widen, const ROWS: usize, const COUNT: usize>(
    simd: S,
    x: Matrix,
    w: Matrix,
    first: usize,
    out: &mut [f32],
) {
    let columns = w.shape()[1];
    assert!(out.len() == ROWS * columns);
    let steps: [&[T]; COUNT] = std::array::from_fn(|step| w.row(first + step));
    let factors: [[f32; COUNT]; ROWS] =
        std::array::from_fn(|row| *x.row(row)[first..].first_chunk().expect("within depth"));
    let whole = columns - columns % S::LANES;
    for start in (0..whole).step_by(S::LANES) {
        // SAFETY: every slice has `columns` elements.
        unsafe { add_columns(simd, &factors, steps, start..start + S::LANES, out) };
    }
    if whole < columns {
        // SAFETY: as above.
        unsafe { add_columns(simd, &factors, steps, whole..columns, out) };
    }
}

/// # Safety
///
/// `range` lies within every step, and `out` has `ROWS` rows as long as a step.
#[inline(always)]
unsafe fn add_columns<S: Simd, T: Widen, const ROWS: usize, const COUNT: usize>(
    simd: S,
    factors: &[[f32; COUNT]; ROWS],
    steps: [&[T]; COUNT],
    range: std::ops::Range<usize>,
    out: &mut [f32],
) {
    let mut sums = [simd.splat(0.0); ROWS];
    for step in 0..COUNT {
        // SAFETY: the caller's promise.
        let elements = unsafe { steps[step].get_unchecked(range.clone()) };
        prefetch::<2>(elements.as_ptr().cast::<u8>().wrapping_add(AHEAD));
        let w = T::load(simd, elements);
        for row in 0..ROWS {
            sums[row] = simd.mul_add(simd.splat(factors[row][step]), w, sums[row]);
        }
    }
    for (row, sum) in sums.into_iter().enumerate() {
        // SAFETY: the caller's promise.
        let out = unsafe { out.get_unchecked_mut(row * steps[0].len()..).get_unchecked_mut(range.clone()) };
        simd.store(simd.add(simd.load(out), sum), out);
    }
}
