//! Softmax and the norms. A row is read from memory once, and its other passes find it in cache.

use bytemuck::{cast_slice, cast_slice_mut};
use num_traits::Float;
use wootz_kernel::{DType, Result, Rows, RowsOp, View};

use super::fold::fold_row;
use super::for_each_unit;
use crate::data::{ACROSS, Array, Block};
use crate::expr::{BLOCK, cast, math};
use crate::number::{Number, max};
use crate::runtime::{Launch, carve, piece, scratch_bytes};
use crate::simd::{Baseline, Target, with_simd};

/// Runs a [`Rows`].
pub fn rows(launch: &Launch, rows: &Rows) -> Result<()> {
    let (simd, dtype, working) = (launch.simd, rows.input.dtype, rows.input.dtype.widened());
    let (input, output) = (Array::new(launch, &rows.input), Array::new(launch, &rows.output));
    let vector = |view: &Option<View>| view.as_ref().map(|view| Array::new(launch, view));
    let (weight, bias) = (vector(&rows.weight), vector(&rows.bias));
    let length = *rows.input.layout.shape.last().expect("rows have an axis");
    let count = input.walk().size() / length;
    let results_per_row = if rows.op == RowsOp::LogSumExp { 1 } else { length };

    // Short rows go several at a time, so that their exponentials fill whole vectors.
    let together = (BLOCK / length).max(if input.walk().is_transposed() { ACROSS } else { 1 }).min(count);
    let copy_of = |array: Option<&Array>, size: usize| match array {
        Some(array) if dtype.is_half() || array.walk().innermost() != (array.walk().size(), 1) => {
            size * working.size()
        }
        _ => 0,
    };
    let is_staged = dtype.is_half() || rows.op == RowsOp::LogSumExp;
    let parts = [
        copy_of(Some(&input), together * length),
        copy_of(weight.as_ref(), length),
        copy_of(bias.as_ref(), length),
        usize::from(is_staged) * together * length * working.size(),
        together * working.size(),
    ];
    for_each_unit(launch, count.div_ceil(together), scratch_bytes(&parts), |unit, scratch| {
        let [input_copy, weight_copy, bias_copy, stage, per_row] = carve(scratch, parts);
        let chosen = piece(unit, together, count);
        let x = input.read(simd, Block::run(chosen.start * length..chosen.end * length), working, input_copy);
        let weight =
            weight.as_ref().map(|weight| weight.read(simd, Block::run(0..length), working, weight_copy));
        let bias = bias.as_ref().map(|bias| bias.read(simd, Block::run(0..length), working, bias_copy));
        // SAFETY: the rows of each unit are one task's.
        let out = unsafe { output.claim(chosen.start * results_per_row..chosen.end * results_per_row) };
        let y = if is_staged { &mut stage[..x.len()] } else { &mut *out };
        let per_row = &mut per_row[..chosen.len() * working.size()];

        let group = Group { op: rows.op, length, x, weight, bias };
        match working {
            DType::F64 => group.compute(Baseline, f64::exp, y, per_row),
            _ => with_simd!(simd, simd => group.compute_single(simd, y, per_row)),
        }
        if is_staged {
            let results = if rows.op == RowsOp::LogSumExp { per_row } else { &stage[..x.len()] };
            if dtype.is_half() {
                cast(simd, [working, dtype], results, out)
            } else {
                out.copy_from_slice(results)
            }
        }
    })
}

/// Some dense rows.
struct Group<'a> {
    op: RowsOp,
    length: usize,
    x: &'a [u8],
    weight: Option<&'a [u8]>,
    bias: Option<&'a [u8]>,
}

impl Group<'_> {
    fn compute_single<S: Target>(&self, simd: S, y: &mut [u8], per_row: &mut [u8]) {
        self.compute(
            simd,
            #[inline(always)]
            |x| math::exp::<S>(x),
            y,
            per_row,
        );
    }

    /// Leaves the results in `y`, or in `per_row` if there is one for each row.
    fn compute<T: Number + Float>(
        &self,
        target: impl Target,
        exp: impl Fn(T) -> T,
        y: &mut [u8],
        per_row: &mut [u8],
    ) {
        let (x, y) = (cast_slice(self.x), cast_slice_mut(y));
        match self.op {
            RowsOp::RmsNorm { eps } | RowsOp::LayerNorm { eps } => target.run(
                #[inline(always)]
                move || self.normalise::<T>(x, y, eps),
            ),
            RowsOp::Softmax | RowsOp::LogSumExp => target.run(
                #[inline(always)]
                move || self.exponentiate(exp, x, y, cast_slice_mut(per_row)),
            ),
        }
    }

    #[inline(always)]
    fn exponentiate<T: Number + Float>(&self, exp: impl Fn(T) -> T, x: &[T], y: &mut [T], per_row: &mut [T]) {
        for ((x, y), top) in
            x.chunks_exact(self.length).zip(y.chunks_exact_mut(self.length)).zip(&mut *per_row)
        {
            let greatest = fold_row(x, |x| x, max);
            y.iter_mut().zip(x).for_each(|(y, &x)| *y = x - greatest);
            *top = greatest;
        }
        for y in &mut *y {
            *y = exp(*y);
        }
        for (y, top) in y.chunks_exact_mut(self.length).zip(per_row) {
            let total = sum(y, |y| y);
            if self.op == RowsOp::Softmax {
                let scale = narrow::<T>(total.recip());
                y.iter_mut().for_each(|y| *y = *y * scale);
            } else if top.is_finite() {
                *top = narrow((*top).into().real() + total.ln());
            }
        }
    }

    #[inline(always)]
    fn normalise<T: Number + Float>(&self, x: &[T], y: &mut [T], eps: f64) {
        let count = self.length as f64;
        for (x, y) in x.chunks_exact(self.length).zip(y.chunks_exact_mut(self.length)) {
            let is_centred = matches!(self.op, RowsOp::LayerNorm { .. });
            let mean = if is_centred { narrow(sum(x, |x| x) / count) } else { T::zero() };
            let scale = narrow::<T>((sum(x, |x| (x - mean) * (x - mean)) / count + eps).sqrt().recip());
            match self.weight.map(cast_slice::<_, T>) {
                Some(weight) => {
                    y.iter_mut().zip(x).zip(weight).for_each(|((y, &x), &w)| *y = (x - mean) * scale * w)
                }
                None => y.iter_mut().zip(x).for_each(|(y, &x)| *y = (x - mean) * scale),
            }
            if let Some(bias) = self.bias {
                y.iter_mut().zip(cast_slice::<_, T>(bias)).for_each(|(y, &bias)| *y = *y + bias);
            }
        }
    }
}

#[inline(always)]
fn narrow<T: Number>(x: f64) -> T {
    T::from_scalar(x.into())
}

/// Blocks are summed in `T` and their totals in `float64`, which keeps a long row accurate.
#[inline(always)]
fn sum<T: Number>(row: &[T], term: impl Fn(T) -> T + Copy) -> f64 {
    let mut total = 0.0;
    for block in row.chunks(BLOCK) {
        total += fold_row(block, term, T::plus).into().real();
    }
    total
}
