//! The inner loops of streamed products.

use std::ops::Range;

use wootz_kernel::{DType, bf16, f16};

use super::plan::Method;
use crate::data::Matrix;
use crate::simd::{AnySimd, MAX_LANES, Simd, Widen, prefetch, with_simd};

/// The most rows of a task.
pub const FEW_ROWS: usize = 4;
/// The right side's lines that [`dots`] reads side by side.
pub const LINES: usize = 4;
/// The steps that [`axpys`] reads side by side.
pub const STEPS: usize = 8;
/// How many bytes ahead each stream is fetched, as the hardware stops at the end of a page.
const AHEAD: isize = 1024;

/// A part of the axis along which `w` is dense.
pub struct Run {
    /// Where it lies.
    pub range: Range<usize>,
    /// What [`axpys`] multiplies it by. For [`dots`], `x` is scaled beforehand.
    pub factor: f32,
}

impl Run {
    /// One that is not scaled.
    #[inline(always)]
    pub fn plain(range: Range<usize>) -> Run {
        Run { range, factor: 1.0 }
    }
}

/// `x × wᵀ`, over some runs of `w`. No other part of it is read.
#[derive(Clone, Copy)]
pub struct Stream<'a> {
    /// A few dense rows of `float32`.
    pub x: Matrix<'a>,
    /// A line for each column of the result.
    pub w: Matrix<'a>,
    /// In order. A dense product has none, and gets loops of its own, since short rows feel every instruction.
    pub runs: Option<&'a [Run]>,
}

impl Stream<'_> {
    /// Dots write the product to `out`, and axpys add it. The rows of `out` are `pitch` apart.
    pub fn multiply(self, simd: AnySimd, method: Method, out: &mut [f32], pitch: usize) {
        with_simd!(simd, simd => match self.w.dtype() {
            DType::F16 => multiply::<_, f16>(simd, method, self, out, pitch),
            DType::BF16 => multiply::<_, bf16>(simd, method, self, out, pitch),
            _ => multiply::<_, f32>(simd, method, self, out, pitch),
        });
    }
}

/// The runs of a stream, which must lie within `all`.
#[inline(always)]
fn checked<'r, const WHOLE: bool>(runs: Option<&'r [Run]>, all: &'r [Run; 1]) -> &'r [Run] {
    let runs = runs.filter(|_| !WHOLE).unwrap_or(all);
    assert!(runs.iter().all(|run| run.range.start <= run.range.end && run.range.end <= all[0].range.end));
    runs
}

/// The bytes from an element of `w`, whose rows are dense, to one that is worth fetching when it is read.
///
/// Beyond a run's end lies what is left out, but the same run of the row that is `rows` or more further on is needed.
#[inline(always)]
fn ahead<const WHOLE: bool>(w: Matrix, rows: usize) -> isize {
    let pitch = w.strides()[0] * w.dtype().size() as isize;
    if WHOLE { AHEAD } else { pitch * (rows as isize).max(AHEAD / pitch.abs().max(1)) }
}

fn multiply<S: Simd, T: Widen>(simd: S, method: Method, stream: Stream, out: &mut [f32], pitch: usize) {
    let kernels = [
        multiply_rows::<S, T, 1>,
        multiply_rows::<S, T, 2>,
        multiply_rows::<S, T, 3>,
        multiply_rows::<S, T, FEW_ROWS>,
    ];
    kernels[stream.x.shape()[0] - 1](simd, method, stream, out, pitch);
}

fn multiply_rows<S: Simd, T: Widen, const ROWS: usize>(
    simd: S,
    method: Method,
    stream: Stream,
    out: &mut [f32],
    pitch: usize,
) {
    let kernel = match method {
        Method::Dots if stream.runs.is_none() => dots::<S, T, ROWS, true>,
        Method::Dots => dots::<S, T, ROWS, false>,
        _ if stream.runs.is_none() => axpys::<S, T, ROWS, true>,
        _ => axpys::<S, T, ROWS, false>,
    };
    kernel(simd, stream, out, pitch);
}

/// For a `w` that is dense along `k`: vectors run along `k`, and their lanes are summed at the end.
fn dots<S: Simd, T: Widen, const ROWS: usize, const WHOLE: bool>(
    simd: S,
    stream: Stream,
    out: &mut [f32],
    pitch: usize,
) {
    let Stream { x, w, runs } = stream;
    simd.run(
        #[inline(always)]
        move || {
            let [columns, depth] = w.shape();
            let (all, ahead) = ([Run::plain(0..depth)], ahead::<WHOLE>(w, 1));
            let runs = checked::<WHOLE>(runs, &all);
            let x: [&[f32]; ROWS] = std::array::from_fn(|row| &x.row(row)[..depth]);
            // The lines are far apart, so that each reads on through memory from one round to the next.
            let rounds = columns.div_ceil(LINES);
            for round in 0..rounds {
                let column = |line: usize| (line * rounds + round).min(columns - 1);
                let lines: [&[T]; LINES] = std::array::from_fn(|line| w.row(column(line)));
                let mut sums = [[simd.splat(0.0); LINES]; ROWS];
                for Run { range, .. } in runs {
                    let whole = range.end - range.len() % S::LANES;
                    for start in (range.start..whole).step_by(S::LANES) {
                        // SAFETY: every slice has `depth` elements, and the runs were checked against that.
                        unsafe { add_products(simd, &mut sums, x, lines, start..start + S::LANES, ahead) };
                    }
                    if whole < range.end {
                        // SAFETY: as above.
                        unsafe { add_products(simd, &mut sums, x, lines, whole..range.end, ahead) };
                    }
                }
                for (row, sums) in sums.into_iter().enumerate() {
                    for (line, sum) in sum_lanes(simd, sums).into_iter().enumerate() {
                        out[row * pitch + column(line)] = sum;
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
    range: Range<usize>,
    ahead: isize,
) {
    for line in 0..LINES {
        // SAFETY: the caller's promise.
        let elements = unsafe { lines[line].get_unchecked(range.clone()) };
        prefetch::<2>(elements.as_ptr().cast::<u8>().wrapping_offset(ahead));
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
pub fn sum_lanes<S: Simd>(simd: S, [a, b, c, d]: [S::Vector; LINES]) -> [f32; LINES] {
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
fn axpys<S: Simd, T: Widen, const ROWS: usize, const WHOLE: bool>(
    simd: S,
    stream: Stream,
    out: &mut [f32],
    pitch: usize,
) {
    let columns = stream.w.shape()[0];
    assert!(pitch == columns && out.len() == ROWS * columns);
    simd.run(
        #[inline(always)]
        move || {
            let (w, all) = (stream.w.transposed(), [Run::plain(0..columns)]);
            let (x, runs) = (stream.x, checked::<WHOLE>(stream.runs, &all));
            let (depth, ahead) = (w.shape()[0], ahead::<WHOLE>(w, STEPS));
            let whole = depth - depth % STEPS;
            for first in (0..whole).step_by(STEPS) {
                // SAFETY: by the assertion, and since the runs were checked.
                unsafe { add_steps::<S, T, ROWS, STEPS>(simd, [x, w], runs, first, ahead, out) };
            }
            for first in whole..depth {
                // SAFETY: as above.
                unsafe { add_steps::<S, T, ROWS, 1>(simd, [x, w], runs, first, ahead, out) };
            }
        },
    );
}

/// # Safety
///
/// The runs lie within a row of `w`, which is a step, and `out` has `ROWS` rows of that length.
#[inline(always)]
unsafe fn add_steps<S: Simd, T: Widen, const ROWS: usize, const COUNT: usize>(
    simd: S,
    [x, w]: [Matrix; 2],
    runs: &[Run],
    first: usize,
    ahead: isize,
    out: &mut [f32],
) {
    let steps: [&[T]; COUNT] = std::array::from_fn(|step| w.row(first + step));
    let unscaled: [[f32; COUNT]; ROWS] =
        std::array::from_fn(|row| *x.row(row)[first..].first_chunk().expect("within depth"));
    for Run { range, factor } in runs {
        let mut factors = unscaled;
        if *factor != 1.0 {
            factors.as_flattened_mut().iter_mut().for_each(|x| *x *= factor);
        }
        let whole = range.end - range.len() % S::LANES;
        for start in (range.start..whole).step_by(S::LANES) {
            // SAFETY: the caller's promise.
            unsafe { add_columns(simd, &factors, steps, start..start + S::LANES, ahead, out) };
        }
        if whole < range.end {
            // SAFETY: the caller's promise.
            unsafe { add_columns(simd, &factors, steps, whole..range.end, ahead, out) };
        }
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
    range: Range<usize>,
    ahead: isize,
    out: &mut [f32],
) {
    let mut sums = [simd.splat(0.0); ROWS];
    for step in 0..COUNT {
        // SAFETY: the caller's promise.
        let elements = unsafe { steps[step].get_unchecked(range.clone()) };
        prefetch::<2>(elements.as_ptr().cast::<u8>().wrapping_offset(ahead));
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
