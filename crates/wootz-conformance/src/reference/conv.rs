//! Convolution and its weight gradient, as products with the matrix of windows written out.

use wootz_kernel::{Conv, ConvShape, DType, Scalar, View, WeightGradient};

use super::estimate::{EXACT_SUM_LIMIT, Estimate, is_whole, sum_error};
use super::matmul::{TF32_ERROR, multiply};
use super::{read, transposed};

/// `[pixels, groups · filters]`.
pub fn convolve(conv: &Conv, buffers: &[Vec<u8>]) -> Vec<Estimate> {
    let Conv { shape, input, weight, allow_tf32, .. } = conv;
    let (pixels, filters, depth, sources) = (shape.pixels(), shape.filters, shape.depth(), sources(shape));
    estimates([input, weight], buffers, depth, *allow_tf32, |input, weight| {
        let by_filter = weight.chunks(filters * depth).enumerate().flat_map(|(group, weight)| {
            let windows = windows(shape, &sources, input, group);
            transposed(&multiply(&windows, &transposed(weight, depth), [pixels, filters, depth]), filters)
        });
        transposed(&by_filter.collect::<Vec<_>>(), pixels)
    })
}

/// `[groups · filters, depth]`.
pub fn weight_gradient(gradient: &WeightGradient, buffers: &[Vec<u8>]) -> Vec<Estimate> {
    let WeightGradient { shape, input, cotangent, allow_tf32, .. } = gradient;
    let (pixels, filters, depth, sources) = (shape.pixels(), shape.filters, shape.depth(), sources(shape));
    estimates([input, cotangent], buffers, pixels, *allow_tf32, |input, cotangent| {
        let by_filter = transposed(cotangent, shape.groups * filters);
        let of_group = |(group, cotangent): (usize, &[f64])| {
            multiply(cotangent, &windows(shape, &sources, input, group), [filters, depth, pixels])
        };
        by_filter.chunks(filters * pixels).enumerate().flat_map(of_group).collect()
    })
}

/// For each output pixel and each tap in turn, the input pixel that they meet, counted over all images.
fn sources(shape: &ConvShape) -> Vec<Option<usize>> {
    let mut windows: Vec<_> = (0..shape.batch).map(|image| vec![Some(image)]).collect();
    for axis in &shape.axes {
        let widened = |window: &[Option<usize>], output| -> Vec<_> {
            let line = |outer: Option<usize>| {
                (0..axis.taps).map(move |tap| Some(outer? * axis.inputs + axis.source(output, tap)?))
            };
            window.iter().copied().flat_map(line).collect()
        };
        windows = windows.iter().flat_map(|w| (0..axis.outputs).map(|output| widened(w, output))).collect();
    }
    windows.concat()
}

/// One group's matrix of windows, `[pixels, depth]`.
fn windows(shape: &ConvShape, sources: &[Option<usize>], input: &[f64], group: usize) -> Vec<f64> {
    let mut matrix = vec![0.0; sources.len() * shape.channels];
    for (channels, source) in matrix.chunks_mut(shape.channels).zip(sources) {
        if let Some(pixel) = source {
            let first = (pixel * shape.groups + group) * shape.channels;
            channels.copy_from_slice(&input[first..][..shape.channels]);
        }
    }
    matrix
}

/// The results of `sums`, each of which adds `terms` products of an element of each operand.
fn estimates(
    operands: [&View; 2],
    buffers: &[Vec<u8>],
    terms: usize,
    allow_tf32: bool,
    sums: impl Fn(&[f64], &[f64]) -> Vec<f64>,
) -> Vec<Estimate> {
    let dtype = operands[0].dtype;
    let [a, b] = operands.map(|view| read(view, buffers).into_iter().map(Scalar::real).collect::<Vec<_>>());
    let [a_sizes, b_sizes] = [&a, &b].map(|x| x.iter().map(|x| x.abs()).collect::<Vec<_>>());
    // A sum with a term that is not finite needs no tolerance, and leaves the other sums as they are.
    let finite = |x: &&f64| x.is_finite();
    let greatest = |sizes: &[f64]| sizes.iter().filter(finite).copied().fold(0.0, f64::max);
    let is_exact = greatest(&a_sizes) * greatest(&b_sizes) * (terms as f64) < EXACT_SUM_LIMIT
        && a.iter().chain(&b).filter(finite).all(|&x| is_whole(Scalar::Float(x)));
    let values = sums(&a, &b).into_iter().map(Scalar::Float);
    if is_exact {
        return values.map(Estimate::equal_to).collect();
    }
    let error = sum_error(terms, dtype) + if allow_tf32 && dtype == DType::F32 { TF32_ERROR } else { 0.0 };
    values.zip(sums(&a_sizes, &b_sizes)).map(|(value, mass)| Estimate::within(value, error * mass)).collect()
}
