//! Convolutions of many waves, which get the tiles that small ones never do.

use wootz_cuda::{Cuda, Gpu};
use wootz_kernel::BinaryOp::{Rem, Sub};
use wootz_kernel::DType::{BF16, F16, F32};
use wootz_kernel::{Backend, Buffer, Conv, ConvShape, DType, Layout, Scalar};

use crate::common::conv::{Convolution, axis};
use crate::common::{generate, with_constant};
use crate::large::result;
use crate::{NEWEST, on_card};

/// The input, the weight, and the scales and shifts repeat with these periods, which are primes.
const PERIODS: [usize; 4] = [1009, 251, 1, 13];

/// A whole number from -3 to 3, of which sums are exact in any order.
fn element(buffer: usize, position: usize) -> f64 {
    (position % PERIODS[buffer] % 7) as f64 - 3.0
}

fn offset(layout: &Layout, index: &[usize]) -> usize {
    let steps = index.iter().zip(&layout.strides).map(|(&i, &stride)| i as isize * stride);
    layout.offset.wrapping_add_signed(steps.sum())
}

/// One output, by the definition.
fn sum_at(conv: &Conv, position: usize) -> f64 {
    let ConvShape { axes: [z, y, x], groups, channels, filters, .. } = conv.shape;
    let (pixel, group, filter) =
        (position / filters / groups, position / filters % groups, position % filters);
    let (row, image) = (pixel / x.outputs, pixel / (x.outputs * y.outputs * z.outputs));
    let term = |k: usize| {
        let (tap, c) = (k / channels, k % channels);
        let [kz, ky, kx] = [tap / x.taps / y.taps, tap / x.taps % y.taps, tap % x.taps];
        let (iz, iy) = (z.source(row / y.outputs % z.outputs, kz)?, y.source(row % y.outputs, ky)?);
        let input = [image, iz, iy, x.source(pixel % x.outputs, kx)?, group * channels + c];
        let weight = offset(&conv.weight.layout, &[group, filter, kz, ky, kx, c]);
        Some(element(0, offset(&conv.input.layout, &input)) * element(1, weight))
    };
    (0..conv.shape.depth()).filter_map(term).sum()
}

fn operands(cuda: &Cuda, dtype: DType, counts: [usize; 4]) -> [Buffer; 4] {
    [0, 1, 2, 3].map(|buffer| {
        generate(cuda, dtype, counts[buffer], |formula, position| {
            let steps = [(Rem, PERIODS[buffer] as f64), (Rem, 7.0), (Sub, 3.0)];
            steps
                .into_iter()
                .fold(position, |value, (op, constant)| with_constant(formula, op, value, constant))
        })
    })
}

/// The first plan is right at some outputs, and the others agree with it everywhere.
fn every_plan_is_exact(cuda: &Cuda, problem: Convolution) {
    let (conv, kernel, counts, dtype) = (problem.conv(), problem.kernel(), problem.counts(), problem.dtype);
    let mut buffers = operands(cuda, dtype, counts);
    let (first, plans, size) = (result(cuda, &kernel, &mut buffers, 0), cuda.plans(&kernel), dtype.size());
    let round = |x: f64| Scalar::from_bytes(&Scalar::Float(x).to_bytes(dtype)[..size], dtype).real();
    for position in (0..counts[2]).rev().step_by(counts[2] / 499) {
        let (mut want, columns) = (round(sum_at(&conv, position)), counts[3] / 2);
        if problem.is_normalised {
            let [scale, shift] = [0, columns].map(|first| element(3, first + position % columns));
            want = round(round(want * scale) + shift).max(0.0);
        }
        let got = Scalar::from_bytes(&first[position * size..][..size], dtype).real();
        assert_eq!(got, want, "output {position} of {problem:?} by {}", plans[0]);
    }
    let others = plans.iter().enumerate().skip(1);
    let wrong: Vec<_> =
        others.filter(|&(plan, _)| result(cuda, &kernel, &mut buffers, plan) != first).collect();
    assert!(wrong.is_empty(), "{problem:?}: {wrong:?} differ from {}", plans[0]);
}

fn check(archs: &[u32], problems: &[Convolution]) {
    for &arch in archs {
        on_card(arch, |cuda| problems.iter().for_each(|&problem| every_plan_is_exact(cuda, problem)));
    }
}

#[test]
fn conv_with_many_filters() {
    let plain = Convolution::square(BF16, [21, 29], [3, 1], [72, 328]);
    check(&[NEWEST, 80], &[Convolution { is_normalised: true, ..plain }]);
}

#[test]
fn conv_with_few_filters() {
    let deep = Convolution::new(
        F16,
        2,
        &[axis(5, 2, 1, 1, 2), axis(70, 4, 1, 1, 1), axis(75, 3, 1, 0, 2)],
        [64, 24],
    );
    check(&[NEWEST, 80], &[Convolution::square(BF16, [9, 75], [3, 1], [80, 3]), deep]);
}

#[test]
fn conv_with_taps_for_filters() {
    let spaced = Convolution::new(F16, 5, &[axis(61, 2, 3, 0, 2), axis(83, 5, 2, 7, 3)], [136, 7]);
    let line = Convolution::new(BF16, 3, &[axis(9001, 7, 1, 3, 1)], [8, 1]);
    let turned = Convolution::square(BF16, [4, 50], [3, 1], [3, 40]).input_gradient();
    let problems = [Convolution { is_normalised: true, ..spaced }, line, turned];
    for problem in problems {
        assert!(Gpu::H100.plans(&problem.kernel()).iter().any(|plan| plan.contains("few filters")));
    }
    check(&[NEWEST, 80], &problems);
}

/// Their rows start on 16, 8, 4 and 2 bytes.
#[test]
fn conv_with_few_channels() {
    let stem = Convolution::square(BF16, [9, 200], [7, 2], [3, 72]);
    let odd = Convolution::square(F16, [7, 100], [3, 1], [13, 27]);
    let volume = Convolution::new(
        BF16,
        2,
        &[axis(9, 3, 1, 1, 1), axis(41, 3, 2, 1, 1), axis(70, 3, 1, 2, 2)],
        [1, 133],
    );
    let problems = [stem, odd, volume, Convolution::square(BF16, [20, 151], [3, 1], [3, 64])];
    check(&[NEWEST], &problems.map(|problem| Convolution { is_normalised: true, ..problem }));
    check(&[80], &[stem, odd]);
}

#[test]
fn conv_input_gradients() {
    let gradient =
        |taps, stride| Convolution::square(BF16, [13, 55], [taps, stride], [128, 72]).input_gradient();
    check(&[NEWEST], &[gradient(3, 2), gradient(1, 2), gradient(11, 10)]);
}

#[test]
fn conv_input_gradient_in_strips_and_on_ampere() {
    let gradient = |stride| Convolution::square(BF16, [13, 55], [3, stride], [64, 128]).input_gradient();
    check(&[NEWEST], &[gradient(1)]);
    check(&[80], &[gradient(2)]);
}

#[test]
fn conv_in_groups_and_in_splits() {
    let grouped = Convolution::new(BF16, 7, &[axis(3001, 3, 2, 300, 200)], [96, 72]);
    let grouped = Convolution { shape: ConvShape { groups: 3, ..grouped.shape }, ..grouped };
    check(&[NEWEST], &[grouped, Convolution::square(BF16, [5, 7], [3, 1], [1024, 256])]);
}

#[test]
fn conv_of_floats_and_of_odd_channels() {
    let floats = Convolution::square(F32, [24, 57], [3, 2], [36, 136]);
    let thin = Convolution::square(F32, [24, 57], [3, 1], [13, 12]);
    let tf32 = |conv| Convolution { allow_tf32: true, ..conv };
    check(&[NEWEST], &[floats, tf32(floats), tf32(thin), Convolution { dtype: BF16, ..thin }]);
}

/// Each of these is cut: along the batch, into rows of one image, and with a spread input.
#[test]
fn conv_weight_gradients_in_pieces() {
    let spread = Convolution::square(BF16, [3, 41], [3, 2], [3, 9]).input_gradient();
    let problems = [
        Convolution::square(BF16, [5, 60], [3, 1], [13, 27]),
        Convolution::square(F16, [1, 151], [5, 2], [33, 1]),
        Convolution::square(BF16, [1, 120], [3, 1], [32, 201]),
        spread,
    ];
    on_card(NEWEST, |cuda| {
        for problem @ Convolution { dtype, shape, .. } in problems {
            let (kernel, [input, weight, output, _]) = (problem.weight_gradient(), problem.counts());
            let (mut buffers, size) = (operands(cuda, dtype, [input, output, weight, 1]), dtype.size());
            let ConvShape { axes: [_, y, x], channels, filters, .. } = shape;
            let term = |position: usize, pixel: usize| {
                let (filter, tap) = (position / shape.depth(), position % shape.depth() / channels);
                let row = y.source(pixel / x.outputs % y.outputs, tap / x.taps)?;
                let column = x.source(pixel % x.outputs, tap % x.taps)?;
                let source = (pixel / x.outputs / y.outputs * y.inputs + row) * x.inputs + column;
                Some(
                    element(0, source * channels + position % channels)
                        * element(1, pixel * filters + filter),
                )
            };
            let sample = (0..weight).step_by(weight.div_ceil(499)).map(|position| {
                let sum = (0..shape.pixels()).filter_map(|pixel| term(position, pixel)).sum();
                (position, Scalar::Float(sum).to_bytes(dtype))
            });
            let sample = Vec::from_iter(sample);
            for (plan, name) in cuda.plans(&kernel).iter().enumerate() {
                assert!(name.contains("pieces"), "{name} for {problem:?}");
                let got = result(cuda, &kernel, &mut buffers, plan);
                for (position, want) in &sample {
                    let [got, want] = [&got[position * size..], want]
                        .map(|bytes| Scalar::from_bytes(&bytes[..size], dtype).real());
                    assert_eq!(got, want, "output {position} of {problem:?} by {name}");
                }
            }
        }
    });
}

/// Needs 5 GB of device memory.
#[test]
fn conv_of_more_than_two_billion_inputs() {
    check(&[NEWEST], &[Convolution::square(BF16, [513, 256], [3, 8], [64, 16])]);
}
