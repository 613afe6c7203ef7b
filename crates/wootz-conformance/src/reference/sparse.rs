//! Masked, gathered and segmented products, term by term.

use std::collections::HashMap;

use wootz_kernel::{DType, Factors, GatheredMatmul, MaskedMatmul, Result, Scalar, SegmentedMatmul, View};

use super::estimate::{EXACT_SUM_LIMIT, Estimate, epsilon, sum_error};
use super::indexing::places;
use super::matmul::TF32_ERROR;
use super::reals;

/// The least normal `float16`. Below it, a rounding costs as much as it does there.
const LEAST_NORMAL_HALF: f64 = 1.0 / 16384.0;

/// The two operands of a term of a masked product, once scaled, add up to no more than this in any drawn case.
const GREATEST_OPERANDS: f64 = 12.0;

/// A sum that is never rounded, and what it takes to bound the error of one that is.
#[derive(Clone, Copy, Default)]
struct Sum {
    value: f64,
    /// The sum of the terms' magnitudes.
    mass: f64,
    terms: usize,
}

impl Sum {
    /// `operand_error` is what rounding the operands may cost, as a share of a term.
    fn error(self, factors: &Factors, are_operands_whole: bool, operand_error: f64) -> f64 {
        if are_operands_whole && self.mass < EXACT_SUM_LIMIT {
            return 0.0;
        }
        let dtype = factors.a.dtype;
        let tf32_error = if factors.allow_tf32 && dtype == DType::F32 { TF32_ERROR } else { 0.0 };
        (sum_error(self.terms, dtype) + tf32_error + operand_error) * self.mass
    }

    fn estimate(self, factors: &Factors, are_operands_whole: bool) -> Estimate {
        let value = Scalar::Float(self.value);
        if self.terms == 0 {
            return Estimate::exactly(value);
        }
        Estimate::within(value, self.error(factors, are_operands_whole, 0.0))
    }
}

/// `sums += x · row`.
fn add_terms(sums: &mut [Sum], x: f64, row: &[f64]) {
    for (sum, y) in sums.iter_mut().zip(row) {
        *sum = Sum { value: sum.value + x * y, mass: sum.mass + (x * y).abs(), terms: sum.terms + 1 };
    }
}

/// The matrix at `position` of the batch, after indices have moved it by `moved`.
pub fn matrix_at(operand: &View, position: usize, moved: isize) -> View {
    let (layout, rank) = (&operand.layout, operand.layout.rank());
    let mut matrix = layout.select(rank - 2..rank);
    matrix.offset = layout.select(0..rank - 2).offset_of(position).wrapping_add_signed(moved);
    operand.with_layout(matrix)
}

/// The matrices of an operand. One that serves many positions is read once.
struct Matrices<'a> {
    operand: &'a View,
    buffers: &'a [Vec<u8>],
    by_offset: HashMap<usize, Vec<f64>>,
    /// Whether every finite element so far is an integer.
    are_whole: bool,
}

impl<'a> Matrices<'a> {
    fn of(factors: &'a Factors, buffers: &'a [Vec<u8>]) -> [Self; 2] {
        [&factors.a, &factors.b].map(|operand| Matrices {
            operand,
            buffers,
            by_offset: HashMap::new(),
            are_whole: true,
        })
    }

    /// The elements of the matrix at `position`, after indices have moved it by `moved`.
    fn at(&mut self, position: usize, moved: isize) -> &[f64] {
        let matrix = matrix_at(self.operand, position, moved);
        self.by_offset.entry(matrix.layout.offset).or_insert_with(|| {
            let elements = reals(&matrix, self.buffers);
            self.are_whole &= elements.iter().all(|x| !x.is_finite() || x.fract() == 0.0);
            elements
        })
    }
}

/// What a position multiplies.
struct Selection {
    /// How far `a` and `b` are moved.
    moves: [isize; 2],
    /// The part of K that is summed over.
    depths: std::ops::Range<usize>,
}

fn selected(factors: &Factors, buffers: &[Vec<u8>], select: impl Fn(usize) -> Selection) -> Vec<Estimate> {
    let ([m, n, k], [mut all_a, mut all_b]) = (factors.dense().sizes(), Matrices::of(factors, buffers));
    let mut sums = vec![Sum::default(); factors.output.layout.size()];
    for (position, sums) in sums.chunks_mut(m * n).enumerate() {
        let Selection { moves, depths } = select(position);
        let (a, b) = (all_a.at(position, moves[0]), all_b.at(position, moves[1]));
        for (i, sums) in sums.chunks_mut(n).enumerate() {
            depths.clone().for_each(|depth| add_terms(sums, a[i * k + depth], &b[depth * n..][..n]));
        }
    }
    sums.into_iter().map(|sum| sum.estimate(factors, all_a.are_whole && all_b.are_whole)).collect()
}

pub fn gathered(gathered: &GatheredMatmul, buffers: &[Vec<u8>]) -> Result<Vec<Estimate>> {
    let GatheredMatmul { factors, a_indices, b_indices, .. } = gathered;
    let arrays: Vec<_> = gathered.indices().map(|array| (&array.values, array.bounds)).collect();
    let (places, [.., k]) = (places(&arrays, buffers)?, factors.dense().sizes());
    Ok(selected(factors, buffers, |p| {
        let a_move = a_indices.as_ref().map_or(0, |array| places[0][p] as isize * array.step);
        Selection { moves: [a_move, places[places.len() - 1][p] as isize * b_indices.step], depths: 0..k }
    }))
}

pub fn segmented(segmented: &SegmentedMatmul, buffers: &[Vec<u8>]) -> Result<Vec<Estimate>> {
    let ends = places(&segmented.segments.each_ref().map(|view| (view, segmented.bounds())), buffers)?;
    Ok(selected(&segmented.factors, buffers, |p| Selection { moves: [0, 0], depths: ends[0][p]..ends[1][p] }))
}

/// The entries of a mask, with ones for a mask that is absent.
struct Mask {
    entries: Option<Vec<f64>>,
    /// The rows and columns of blocks in one matrix.
    blocks: [usize; 2],
    block: usize,
}

impl Mask {
    /// The entry that covers an element.
    fn at(&self, position: usize, row: usize, column: usize) -> f64 {
        let place = (position * self.blocks[0] + row / self.block) * self.blocks[1] + column / self.block;
        self.entries.as_ref().map_or(1.0, |entries| entries[place])
    }

    /// What it may cost to round a number that this mask has scaled, or is about to, as a share of the number.
    fn rounding_error(&self, dtype: DType) -> f64 {
        let scales_exactly = self.entries.iter().flatten().all(|x| [0.0, 0.5, 1.0, 2.0].contains(&x.abs()));
        match dtype {
            _ if scales_exactly => 0.0,
            DType::BF16 => 1.0 / 256.0,
            DType::F16 => 1.0 / 2048.0,
            _ => epsilon(dtype),
        }
    }
}

pub fn masked(masked: &MaskedMatmul, buffers: &[Vec<u8>]) -> Vec<Estimate> {
    let MaskedMatmul { ref factors, block, .. } = *masked;
    let ([m, n, k], [mut all_a, mut all_b]) = (factors.dense().sizes(), Matrices::of(factors, buffers));
    let masks = [0, 1, 2].map(|which| Mask {
        entries: masked.masks()[which].map(|view| reals(view, buffers)),
        blocks: [[m, k], [k, n], [m, n]][which].map(|length| length.div_ceil(block)),
        block,
    });
    let [a_mask, b_mask, output_mask] = &masks;

    let mut sums = vec![Sum::default(); factors.output.layout.size()];
    for (p, sums) in sums.chunks_mut(m * n).enumerate() {
        let (a, b) = (all_a.at(p, 0), all_b.at(p, 0));
        for (i, sums) in sums.chunks_mut(n).enumerate() {
            for (j, sums) in (0..n).step_by(block).zip(sums.chunks_mut(block)) {
                for start in (0..k).step_by(block) {
                    let scales = [a_mask.at(p, i, start), b_mask.at(p, start, j)];
                    if scales.contains(&0.0) || output_mask.at(p, i, j) == 0.0 {
                        continue;
                    }
                    for depth in start..k.min(start + block) {
                        add_terms(sums, a[i * k + depth] * scales[0] * scales[1], &b[depth * n + j..]);
                    }
                }
            }
        }
    }

    let dtype = factors.a.dtype;
    let [a_error, b_error, output_error] = masks.each_ref().map(|mask| mask.rounding_error(dtype));
    let operand_error = (1.0 + a_error) * (1.0 + b_error) - 1.0;
    let are_whole = all_a.are_whole && all_b.are_whole && operand_error == 0.0;
    // A `float16` operand or sum may be subnormal when it is rounded, however exactly it is scaled.
    let underflow = if dtype == DType::F16 && !are_whole { LEAST_NORMAL_HALF / 2048.0 } else { 0.0 };
    let element = |(i, sum): (usize, Sum)| {
        let scale = output_mask.at(i / (m * n), i / n % m, i % n);
        if sum.terms == 0 && scale >= 0.0 {
            return Estimate::exactly(Scalar::Float(0.0));
        }
        let error =
            sum.error(factors, are_whole, operand_error) + underflow * GREATEST_OPERANDS * sum.terms as f64;
        let error = error + output_error * (sum.value.abs() + error);
        Estimate::within(Scalar::Float(scale * sum.value), scale.abs() * error)
    };
    sums.into_iter().enumerate().map(element).collect()
}
