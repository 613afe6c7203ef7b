//! Softmax and the norms.

use wootz_kernel::Scalar::Float;
use wootz_kernel::{DType, Rows, RowsOp, View};

use super::estimate::{Estimate, epsilon, least_normal, sum_error};
use super::reals;

/// The error of the few steps around a row's sum (`exp`, a root, a reciprocal, products), in units of ε.
const STEPS_ERROR: f64 = 12.0;

pub fn rows(rows: &Rows, buffers: &[Vec<u8>]) -> Vec<Estimate> {
    let reals = |view: &View| reals(view, buffers);
    let (dtype, width) = (rows.input.dtype, rows.input.layout.shape[rows.input.layout.rank() - 1]);
    let weight = rows.weight.as_ref().map_or(vec![1.0; width], reals);
    let bias = rows.bias.as_ref().map_or(vec![0.0; width], reals);
    let row_error = sum_error(width, dtype) + STEPS_ERROR * epsilon(dtype);
    let affine = |normalised: Vec<(f64, f64)>| {
        let scale = |((x, error), (weight, bias)): ((f64, f64), (&f64, &f64))| {
            Estimate::within(Float(x * weight + bias), error * weight.abs() + epsilon(dtype) * bias.abs())
        };
        normalised.into_iter().zip(weight.iter().zip(&bias)).map(scale).collect()
    };
    let results = |row| match rows.op {
        RowsOp::Softmax => softmax(row, row_error, dtype),
        RowsOp::LogSumExp => vec![log_sum_exp(row, row_error, dtype)],
        RowsOp::RmsNorm { eps } => affine(normalise(row, (0.0, 0.0), eps, row_error)),
        RowsOp::LayerNorm { eps } => {
            let mean_error = sum_error(width, dtype) * mean(row, f64::abs);
            affine(normalise(row, (mean(row, |x| x), mean_error), eps, row_error))
        }
    };
    reals(&rows.input).chunks(width).flat_map(results).collect()
}

fn mean(row: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    row.iter().map(|&x| term(x)).sum::<f64>() / row.len() as f64
}

/// The maximum, or NaN if there is one, and `Σ exp(x - maximum)`.
fn shifted_sum(row: &[f64]) -> (f64, f64) {
    let max = row.iter().fold(f64::NEG_INFINITY, |max, &x| if x > max || x.is_nan() { x } else { max });
    (max, row.iter().map(|x| (x - max).exp()).sum())
}

fn softmax(row: &[f64], row_error: f64, dtype: DType) -> Vec<Estimate> {
    let (max, sum) = shifted_sum(row);
    let share = |&x: &f64| match (x - max).exp() / sum {
        0.0 => Estimate::equal_to(Float(0.0)),
        // `exp` magnifies the rounding of its argument.
        y => Estimate::within(
            Float(y),
            y * (row_error + 2.0 * (max - x) * epsilon(dtype)) + least_normal(dtype),
        ),
    };
    row.iter().map(share).collect()
}

fn log_sum_exp(row: &[f64], row_error: f64, dtype: DType) -> Estimate {
    let (max, sum) = shifted_sum(row);
    let value = if max.is_finite() { max + sum.ln() } else { max };
    Estimate::within(Float(value), row_error + 2.0 * epsilon(dtype) * (max.abs() + sum.ln()))
}

/// Each element less `centre`, over the root of the mean of such squares; and its error.
fn normalise(row: &[f64], (centre, centre_error): (f64, f64), eps: f64, row_error: f64) -> Vec<(f64, f64)> {
    let scale = (mean(row, |x| (x - centre).powi(2)) + eps).sqrt().recip();
    let shift = centre_error * scale;
    let with_error = |y: f64| (y, shift + y.abs() * (row_error + shift * shift));
    row.iter().map(|x| with_error((x - centre) * scale)).collect()
}
