//! The plans for convolutions with few channels to a group: which are chosen, and that they compile.

use wootz_cuda::Gpu;
use wootz_kernel::DType::{self, BF16, F16, F32, F64};

use crate::common::conv::{Convolution, axis};
use crate::compiling::{EVERY_PLAN, assert_tuned, compile};
use crate::planning::assert_picks;
use crate::programs;

fn stem(dtype: DType, size: usize) -> Convolution {
    Convolution { is_normalised: true, ..Convolution::square(dtype, [64, size], [7, 2], [3, 64]) }
}

/// Neither its pixels nor its rows nor its outputs start on 16 bytes.
fn odd(dtype: DType) -> Convolution {
    Convolution::square(dtype, [32, 100], [3, 1], [13, 27])
}

/// The last layer of an image decoder.
fn head(dtype: DType) -> Convolution {
    Convolution::square(dtype, [8, 256], [3, 1], [64, 3])
}

/// A layer of 128 channels.
fn grouped(dtype: DType, window: [usize; 2], groups: usize) -> Convolution {
    Convolution::square(dtype, [64, 56], window, [128; 2]).in_groups(groups)
}

/// A depthwise layer in three dimensions.
fn volume(dtype: DType) -> Convolution {
    Convolution::new(dtype, 4, &[axis(32, 3, 2, 1, 1); 3], [96; 2]).in_groups(96)
}

fn launches(conv: Convolution) -> Vec<String> {
    Gpu::H100.programs(&conv.kernel(), 0).unwrap().into_iter().map(|program| program.name).collect()
}

#[test]
fn few_channels_and_narrow_groups_get_kernels_of_their_own() {
    let cases = [
        (90, stem(BF16, 224), "small-channel"),
        (80, stem(F16, 224), "small-channel"),
        (90, Convolution::square(BF16, [16, 512], [5, 1], [1, 32]), "small-channel"),
        (90, Convolution::square(BF16, [8, 160], [3, 1], [16, 16]), "small-channel"),
        (80, odd(F16), "small-channel"),
        (75, stem(F16, 224), "multiply-add"),
        (90, head(BF16), "few filters"),
        (90, grouped(BF16, [7, 1], 128), "block-diagonal"),
        (80, grouped(F16, [3, 1], 32), "block-diagonal"),
        (90, grouped(BF16, [3, 2], 128), "depthwise"),
        (90, grouped(BF16, [3, 2], 128).input_gradient(), "depthwise"),
        (75, grouped(F32, [7, 1], 128), "depthwise"),
    ];
    for (arch, conv, path) in cases {
        assert_picks(Gpu::H100.acting_as(arch), &conv.kernel(), &[path], &["repacked"]);
    }
}

#[test]
fn only_rows_of_an_odd_length_are_copied() {
    assert_eq!(launches(stem(BF16, 224)), ["wootz_small_channel"]);
    assert_eq!(launches(stem(BF16, 226)), ["wootz_small_channel"]);
    assert_eq!(launches(stem(BF16, 225)), ["wootz_pad_channels", "wootz_small_channel"]);
}

#[test]
fn image_sizes_share_code() {
    assert_eq!(programs(&Gpu::H100, [224, 416].map(|size| stem(BF16, size).kernel()), 1).len(), 1);
}

#[test]
fn filters_too_large_for_a_block_or_a_thread_take_other_paths() {
    let wide = Convolution::new(BF16, 2, &[axis(900, 3, 1, 0, 400); 2], [3, 64]);
    assert_picks(Gpu::H100, &wide.kernel(), &[], &["small-channel"]);
    for conv in [grouped(BF16, [31, 1], 128), volume(BF16), volume(F32).input_gradient()] {
        for kernel in [conv.kernel(), conv.weight_gradient()] {
            assert_picks(Gpu::H100, &kernel, &["channelwise"], &["input repacked"]);
        }
    }
}

#[test]
fn they_compile_and_the_tuned_ones_do_not_spill() {
    let tuned =
        [stem(BF16, 224), grouped(BF16, [7, 1], 128), grouped(BF16, [3, 1], 32), grouped(F32, [7, 1], 128)];
    assert_tuned(90, tuned.map(|conv| conv.kernel()), 1);
    assert_tuned(90, [odd(BF16), head(BF16)].map(|conv| conv.kernel()), EVERY_PLAN);
    assert_tuned(90, [volume(BF16).input_gradient().kernel(), volume(BF16).weight_gradient()], 1);
    let volume = Convolution::new(F16, 8, &[axis(64, 3, 1, 2, 2); 3], [1, 21]);
    compile(80, [volume, grouped(F64, [3, 2], 64)].map(|conv| conv.kernel()), 1);
}
