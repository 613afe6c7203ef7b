//! The plans for convolutions: which are chosen, and that they compile.

use wootz_cuda::Gpu;
use wootz_kernel::ConvShape;
use wootz_kernel::DType::{self, BF16, F16, F32, F64};

use crate::common::conv::{Convolution, axis};
use crate::compiling::{EVERY_PLAN, assert_tuned, compile};
use crate::planning::assert_picks;
use crate::programs;

/// A 3x3 layer of a residual network, at a batch of 64.
fn layer(dtype: DType, size: usize, stride: usize, channels: usize) -> Convolution {
    Convolution { is_normalised: true, ..Convolution::square(dtype, [64, size], [3, stride], [channels; 2]) }
}

fn picks(arch: u32, conv: Convolution, wanted: &[&str], unwanted: &[&str]) {
    assert_picks(Gpu::H100.acting_as(arch), &conv.kernel(), wanted, unwanted);
}

#[test]
fn convolutions_get_the_plans_that_suit_them() {
    picks(90, layer(BF16, 14, 1, 256), &["wgmma", "windows"], &["splits", "repacked"]);
    picks(90, layer(BF16, 56, 1, 64), &["strips"], &["repacked"]);
    picks(90, layer(BF16, 56, 2, 128).input_gradient(), &["wgmma"], &["repacked"]);
    picks(90, Convolution::square(BF16, [8, 256], [3, 1], [64, 12]), &["x16", "strips"], &[]);
    picks(90, Convolution::square(BF16, [1, 7], [3, 1], [2048, 512]), &["splits"], &[]);
    picks(90, Convolution::square(BF16, [32, 100], [3, 1], [29, 27]), &["padded"], &[]);
    picks(80, layer(F16, 28, 1, 128), &["mma.sync"], &["repacked"]);
    picks(90, layer(F32, 28, 1, 128), &["multiply-add"], &["repacked"]);
}

#[test]
fn tma_keeps_to_its_limits() {
    let has_windows = |axes: &[_]| {
        let plans = Gpu::H100.plans(&Convolution::new(BF16, 2, axes, [64, 64]).kernel());
        plans.iter().any(|plan| plan.contains("wgmma") && plan.contains("windows"))
    };
    for (dims, bound) in [(1, 32_768), (2, 128), (3, 16)] {
        let all = |axis| vec![axis; dims];
        assert!(has_windows(&all(axis(bound, 2, 1, bound - 1, bound))));
        assert!(!has_windows(&all(axis(bound, 2, 1, bound + 1, bound + 1))), "a corner");
        assert!(!has_windows(&all(axis(bound, 3, 1, bound, bound))), "a shift");
        assert!(
            has_windows(&all(axis(40, 3, 8, 1, 1))) && !has_windows(&all(axis(40, 3, 9, 1, 1))),
            "a stride"
        );
    }
}

#[test]
fn padding_never_outgrows_input_and_output() {
    let plans = Gpu::H100.plans(&Convolution::square(BF16, [32, 100], [3, 1], [9, 2]).kernel());
    assert!(plans.iter().all(|plan| !plan.contains("padded")), "{plans:?}");
}

#[test]
fn phases_share_a_launch_and_sizes_share_code() {
    let gradient = layer(BF16, 55, 2, 128).input_gradient().kernel();
    for arch in [90, 80] {
        let programs = Gpu::H100.acting_as(arch).programs(&gradient, 0).unwrap();
        assert_eq!(programs.iter().filter(|program| program.name.ends_with("conv")).count(), 1);
    }
    let like =
        |(size, taps, stride)| Convolution::square(BF16, [64, size], [taps, stride], [128; 2]).kernel();
    assert_eq!(
        programs(&Gpu::H100.acting_as(80), [(56, 3, 1), (113, 5, 2), (64, 2, 1)].map(like), 1).len(),
        1
    );
}

#[test]
fn every_kind_of_convolution_compiles() {
    let awkward = |dtype, dims| {
        let conv = Convolution::new(dtype, 3, &vec![axis(20, 3, 2, 1, 1); dims], [27, 13]);
        Convolution { shape: ConvShape { groups: 2, ..conv.shape }, ..conv }.input_gradient().kernel()
    };
    let aligned = |dims| Convolution::new(F16, 2, &vec![axis(20, 3, 2, 1, 1); dims], [80, 64]).kernel();
    let huge = Convolution::square(F32, [4096, 256], [3, 1], [16, 16]).kernel();
    compile(90, [awkward(F64, 1), aligned(1), aligned(3), huge], 1);
    compile(80, [awkward(BF16, 3)], EVERY_PLAN);
    compile(75, [awkward(F16, 2)], 1);
}

#[test]
fn tuned_convolutions_neither_spill_nor_serialise() {
    let layers = [(56, 1, 64), (28, 1, 128), (14, 1, 256), (14, 2, 512)];
    let layers = |dtype| layers.map(|(size, stride, channels)| layer(dtype, size, stride, channels));
    let gradient = Convolution::square(BF16, [64, 56], [3, 2], [64, 128]).input_gradient();
    assert_tuned(90, layers(BF16).into_iter().chain([gradient, layers(F32)[1]]).map(|conv| conv.kernel()), 1);
    assert_tuned(80, [layers(BF16)[0], layers(BF16)[1], gradient].map(|conv| conv.kernel()), 1);
}
