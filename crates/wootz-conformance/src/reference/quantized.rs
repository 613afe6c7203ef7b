//! Products with packed weights: every weight is unpacked bit by bit, and then multiplied as any other.

use std::collections::HashMap;

use wootz_kernel::{Packed, QuantizationMode, QuantizedMatmul, Result, Scalar, View};

use super::estimate::{EXACT_SUM_LIMIT, Estimate, sum_error};
use super::indexing::places;
use super::matmul::multiply;
use super::reals;
use super::sparse::matrix_at;

/// The weight `code · scale + bias`, with its code and scale decoded.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the formula says it all")]
pub struct Weight {
    pub code: f64,
    pub scale: f64,
    pub bias: f64,
}

impl Weight {
    /// Its exact value.
    pub fn value(self) -> f64 {
        self.code * self.scale + self.bias
    }
}

fn e2m1(code: u32) -> f64 {
    let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code as usize & 7];
    if code & 8 == 0 { magnitude } else { -magnitude }
}

fn e4m3(code: u32) -> f64 {
    let magnitude = match (code >> 3 & 15, code & 7) {
        (15, 7) => f64::NAN,
        (0, fraction) => f64::from(fraction) / 512.0,
        (exponent, fraction) => f64::from((8 + fraction) << exponent) / 1024.0,
    };
    if code & 128 == 0 { magnitude } else { -magnitude }
}

/// The weights of every packed matrix, in row-major order.
pub fn unpack(Packed { format, codes, scales, biases }: &Packed, buffers: &[Vec<u8>]) -> Vec<Weight> {
    let (words, scales) = (reals(codes, buffers), reals(scales, buffers));
    let biases = biases.as_ref().map_or(vec![0.0; scales.len()], |biases| reals(biases, buffers));
    // A row is a whole number of words and of groups, so all rows together are one stream too.
    let bit = |place: usize| words[place / 32] as u32 >> (place % 32) & 1;
    let weight = |i: usize| {
        let code: u32 = (0..format.bits).map(|place| bit(i * format.bits + place) << place).sum();
        let (scale, bias) = (scales[i / format.group_size], biases[i / format.group_size]);
        let (code, scale) = match format.mode {
            QuantizationMode::Affine => (code.into(), scale),
            QuantizationMode::Mxfp4 => (e2m1(code), 2f64.powi(scale as i32 - 127)),
            QuantizationMode::Mxfp8 => (e4m3(code), 2f64.powi(scale as i32 - 127)),
            QuantizationMode::Nvfp4 => (e2m1(code), e4m3(scale as u32)),
        };
        Weight { code, scale, bias }
    };
    (0..scales.len() * format.group_size).map(weight).collect()
}

/// One matrix of weights, as `[k, n]`.
struct Unpacked {
    values: Vec<f64>,
    /// The error that each may add to a sum, if it is multiplied by 1: its rounding to the dtype, and a share of its
    /// two parts, which may be summed apart and cancel only at the end.
    errors: Vec<f64>,
    /// Whether the dtype holds every weight, and all parts are multiples of 1/4.
    is_exact: bool,
}

impl Unpacked {
    fn new(product: &QuantizedMatmul, matrix: &Packed, buffers: &[Vec<u8>]) -> Unpacked {
        let ([_, n, k], dtype, weights) = (product.sizes(), product.dtype(), unpack(matrix, buffers));
        let share = sum_error(k, dtype);
        let mut unpacked = Unpacked { values: Vec::new(), errors: Vec::new(), is_exact: true };
        for i in 0..k * n {
            let weight = weights[if product.is_transposed { i % n * k + i / n } else { i }];
            let (value, parts) = (weight.value(), [weight.code * weight.scale, weight.bias]);
            let rounding = (Scalar::Float(value).cast(dtype).real() - value).abs();
            unpacked.values.push(value);
            unpacked.errors.push(rounding + share * (parts[0].abs() + parts[1].abs()));
            unpacked.is_exact &= rounding == 0.0 && parts.iter().all(|part| (4.0 * part).fract() == 0.0);
        }
        unpacked
    }
}

/// The product, before it is rounded.
pub fn product(product: &QuantizedMatmul, buffers: &[Vec<u8>]) -> Result<Vec<Estimate>> {
    let QuantizedMatmul { a, weights, picks, .. } = product;
    let arrays: Vec<_> = product.indices().map(|array| (&array.values, array.bounds)).collect();
    let places = if picks.is_some() { places(&arrays, buffers)? } else { Vec::new() };
    let (sizes, mut by_offsets, mut estimates) = (product.sizes(), HashMap::new(), Vec::new());
    let greatest_exact_error = sum_error(sizes[2], a.dtype) * EXACT_SUM_LIMIT;
    for position in 0..product.batch().iter().product() {
        let [a_move, code_move, scale_move] = picks.as_ref().map_or([0; 3], |picks| {
            let [first, last] = [0, places.len() - 1].map(|array| places[array][position] as isize);
            let a_step = picks.a_indices.as_ref().map_or(0, |array| array.step);
            [first * a_step, last * picks.weight_indices.step, last * picks.scale_step]
        });
        let of_groups = |view: &View| matrix_at(view, position, scale_move);
        let matrix = Packed {
            format: weights.format,
            codes: matrix_at(&weights.codes, position, code_move),
            scales: of_groups(&weights.scales),
            biases: weights.biases.as_ref().map(of_groups),
        };
        let unpacked = by_offsets
            .entry([matrix.codes.layout.offset, matrix.scales.layout.offset])
            .or_insert_with(|| Unpacked::new(product, &matrix, buffers));

        let rows = reals(&matrix_at(a, position, a_move), buffers);
        let magnitudes: Vec<_> = rows.iter().map(|x| x.abs()).collect();
        let has_exact_terms = unpacked.is_exact && rows.iter().all(|x| x.fract() == 0.0);
        let errors = multiply(&magnitudes, &unpacked.errors, sizes);
        for (value, error) in multiply(&rows, &unpacked.values, sizes).into_iter().zip(errors) {
            let is_exact = has_exact_terms && error < greatest_exact_error;
            estimates.push(Estimate::within(Scalar::Float(value), if is_exact { 0.0 } else { error }));
        }
    }
    Ok(estimates)
}
