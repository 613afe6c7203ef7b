//! Softmax and the norms.

use wootz_kernel::{DType, Kernel, Rows, RowsOp, Scalar};

use super::FLOATS;
use crate::Trial;
use crate::case::Case;
use crate::draw::{Data, Draw};
use crate::trial::Standard;

/// Softmax and logsumexp, of rows that are masked, far from zero, or hold a NaN or an infinity.
pub fn softmaxes(trial: &mut Trial) {
    each_width(trial, [RowsOp::Softmax, RowsOp::LogSumExp], |draw, row| {
        let (scale, shift) = draw.pick(&[(1.0, 0.0), (4.0, 0.0), (4.0, 900.0), (4.0, -900.0), (60.0, 0.0)]);
        row.iter_mut().for_each(|x| *x = *x * scale + shift);
        let (place, width) = (telling_place(draw, row), row.len());
        match draw.rng.usize(..12) {
            0..4 => row[place] = shift + scale + (width as f64).ln(),
            4 => row[..place].fill(f64::NEG_INFINITY),
            5 => row[place..].fill(f64::NEG_INFINITY),
            6 => row[place] = draw.pick(&[f64::NAN, f64::INFINITY]),
            _ => {}
        }
    });
}

/// RMS and layer norm, with and without weights and biases, of rows that are tiny or far from zero.
pub fn norms(trial: &mut Trial) {
    each_width(trial, [RowsOp::RmsNorm { eps: 1e-5 }, RowsOp::LayerNorm { eps: 1e-4 }], |draw, row| {
        // A mean of 300 overflows the squares of `float16`, and cancels in `mean(x²) - mean(x)²`.
        let (scale, shift) = draw.pick(&[(1.0, 0.0), (1.0, 0.5), (0.005, 0.0), (0.0, 0.0), (3.0, 300.0)]);
        row.iter_mut().for_each(|x| *x = *x * scale + shift);
        if draw.one_in(3) {
            row[telling_place(draw, row)] += scale * (row.len() as f64).sqrt();
        }
    });
}

/// A place for an element that outweighs the rest, and so shows if it is dropped: most often an end.
fn telling_place(draw: &mut Draw, row: &[f64]) -> usize {
    let anywhere = draw.rng.usize(..row.len());
    draw.pick(&[0, row.len() - 1, row.len() - 1, anywhere, anywhere])
}

/// Rows from one element to a vocabulary wide, which `adapt` makes out of numbers from -1 to 1.
fn each_width(trial: &mut Trial, ops: [RowsOp; 2], adapt: fn(&mut Draw, &mut [f64])) {
    for (count, widest, size) in
        [(24, 70, 6000), (24, 1100, 30_000), (16, 9000, 50_000), (8, 70_000, 210_000)]
    {
        trial.cases(count, Standard::Reference, |draw| {
            let (op, dtype) = (draw.in_turn(&ops), draw.in_turn(&FLOATS));
            let width = if widest < 2000 { draw.length(widest) } else { draw.long_length(widest) };
            let rank = draw.pick(&[0, 1, 1, 1, 2, 3]);
            let outer = draw.shape(rank, (draw.budget(size) / width).max(1));
            let equal_rows = draw.one_in(5);
            let mut values = Vec::new();
            for _ in 0..if equal_rows { 1 } else { outer.size() } {
                let mut row: Vec<_> = (0..width).map(|_| 2.0 * draw.rng.f64() - 1.0).collect();
                adapt(draw, &mut row);
                values.extend(row.into_iter().map(Scalar::Float));
            }
            // NaNs are free to differ in their bits.
            let period = equal_rows && values.iter().all(|x| x.real().is_finite());
            let values = values.repeat(outer.size() * width / values.len());
            let case = rows(draw, op, dtype, &outer.followed_by(&[width]), &values);
            Case { period: period.then(|| case.kernel.outputs()[0].layout.size() / outer.size()), ..case }
        });
    }
}

fn rows(draw: &mut Draw, op: RowsOp, dtype: DType, shape: &[usize], values: &[Scalar]) -> Case {
    let (outer, width) = shape.split_at(shape.len() - 1);
    let input = draw.array_of(dtype, shape, values);
    let is_norm = matches!(op, RowsOp::RmsNorm { .. } | RowsOp::LayerNorm { .. });
    let weight = (is_norm && !draw.one_in(4)).then(|| draw.array(Data::Fractions, dtype, width));
    let bias = (is_norm && draw.rng.bool()).then(|| draw.array(Data::Fractions, dtype, width));
    let output =
        draw.contiguous_output(dtype, &[outer, if op == RowsOp::LogSumExp { &[1] } else { width }].concat());
    draw.finish(Kernel::Rows(Rows { op, input, weight, bias, output }))
}
