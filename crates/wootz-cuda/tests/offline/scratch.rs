//! The scratch memory of convolutions and their gradients, over geometries drawn at random.

use fastrand::Rng;
use wootz_cuda::Gpu;
use wootz_kernel::DType::{BF16, F16, F32, F64};
use wootz_kernel::{ConvShape, Kernel, Layout, View};

use crate::common::conv::{Convolution, axis};

/// Copies of the weight and partial sums do not shrink with the batch, and may take this many weights.
const WEIGHTS: usize = 4;

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn any_convolution(rng: &mut Rng) -> Convolution {
    let rank = pick(rng, &[1, 2, 2, 2, 3]);
    let axes = Vec::from_iter((0..rank).map(|_| {
        let (taps, dilation) = (rng.usize(1..=[9, 7, 3][rank - 1]), pick(rng, &[1, 1, 1, 2, 3]));
        let inputs = taps * dilation + rng.usize(..[20_000, 200, 30][rank - 1]);
        axis(inputs, taps, pick(rng, &[1, 1, 1, 2, 2, 3]), rng.usize(..taps), dilation)
    }));
    let [channels, filters] = [(); 2].map(|()| match rng.usize(..4) {
        0 => rng.usize(1..5),
        1 => rng.usize(1..70),
        2 => 8 * rng.usize(1..33),
        _ => 1 << rng.usize(..10),
    });
    let (groups, channels) = match rng.usize(..6) {
        0 => (rng.usize(2..100), [channels % 4 + 1, filters % 2 + 1]),
        1 => (rng.usize(2..5), [channels, filters]),
        _ => (1, [channels, filters]),
    };
    let (dtype, batch) = (pick(rng, &[BF16, BF16, F16, F32, F32, F64]), pick(rng, &[1, 1, 2, 3, 10, 40, 64]));
    let plain = Convolution::new(dtype, batch, &axes, channels);
    let conv = Convolution { shape: ConvShape { groups, ..plain.shape }, allow_tf32: rng.bool(), ..plain };
    if rng.usize(..4) == 0 { conv.input_gradient() } else { conv }
}

/// Leaves `view` as it is, or misaligns it, or reverses the order of its axes in memory.
fn displace(view: &mut View, rng: &mut Rng) {
    let axes = (0..view.layout.rank()).rev();
    match rng.usize(..3) {
        0 => view.layout.offset += 1,
        1 => view.layout = Layout::contiguous(&view.layout.select(axes.clone()).shape).select(axes),
        _ => {}
    }
}

#[test]
fn scratch_stays_under_the_size_of_input_and_output() {
    let (rng, mut large) = (&mut Rng::with_seed(0), 0);
    for _ in 0..20_000 {
        let (conv, gpu) = (any_convolution(rng), Gpu::H100.acting_as(pick(rng, &[90, 90, 80, 75])));
        let [input, weight, output, _] = conv.counts().map(|count| count * conv.dtype.size());
        let (mut forward, mut gradient, is_dense) = (conv.conv(), conv.weight_gradient(), rng.bool());
        if let (Kernel::WeightGradient(gradient), false) = (&mut gradient, is_dense) {
            for view in [&mut forward.input, &mut gradient.input, &mut gradient.cotangent] {
                displace(view, rng);
            }
        }
        let (operands, weights) = (input + output, WEIGHTS * weight);
        let allowed = if is_dense { operands.max(weights + 1) } else { operands + weights };
        large += usize::from(allowed == operands);
        for kernel in [Kernel::Conv(forward), gradient] {
            let scratch = gpu.scratch(&kernel, 0).unwrap();
            assert!(
                scratch < allowed,
                "{scratch} bytes, not under {allowed}, by {} for {kernel:?}",
                gpu.plans(&kernel)[0]
            );
        }
    }
    assert!(large > 5000, "only {large} cases were held to input and output alone");
}
