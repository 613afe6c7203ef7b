//! The plans for weight gradients: which are chosen, and that they compile.

use wootz_cuda::Gpu;
use wootz_kernel::DType::{self, BF16, F16, F32, F64};

use crate::common::conv::{Convolution, axis};
use crate::compiling::{assert_tuned, compile};
use crate::planning::assert_picks;

fn layer(dtype: DType) -> Convolution {
    Convolution::square(dtype, [64, 28], [3, 1], [128; 2])
}

fn stem() -> Convolution {
    Convolution::square(BF16, [64, 224], [7, 2], [3, 64])
}

fn depthwise() -> Convolution {
    Convolution::square(BF16, [64, 56], [7, 1], [96; 2]).in_groups(96)
}

#[test]
fn weight_gradients_get_the_plans_that_suit_them() {
    let picks = |arch, conv: Convolution, wanted: &[&str], unwanted: &[&str]| {
        assert_picks(Gpu::H100.acting_as(arch), &conv.weight_gradient(), wanted, unwanted)
    };
    picks(90, layer(BF16), &["wgmma", "splits"], &["repacked"]);
    picks(80, layer(F16), &["mma.sync", "splits"], &["repacked"]);
    picks(90, layer(F32), &["multiply-add", "splits"], &["repacked"]);
    picks(90, stem(), &["to 4 channels"], &["pieces"]);
    picks(90, Convolution::square(BF16, [5, 60], [3, 1], [13, 27]), &["pieces"], &[]);
    picks(90, Convolution::square(F16, [1, 151], [5, 2], [33, 1]), &["pieces"], &[]);
    picks(90, Convolution::square(BF16, [1, 120], [3, 1], [32, 201]), &["pieces"], &[]);
    picks(90, Convolution::square(BF16, [3, 41], [3, 2], [3, 9]).input_gradient(), &["pieces"], &[]);
    picks(90, depthwise(), &["depthwise"], &["repacked"]);
    picks(90, Convolution::square(BF16, [1, 7], [3, 1], [512; 2]), &[], &["splits"]);
}

#[test]
fn a_spread_input_takes_a_product_for_each_set_of_taps() {
    let transposed = Convolution::new(BF16, 32, &[axis(64, 4, 2, 1, 1); 2], [128, 256]).input_gradient();
    let programs = Gpu::H100.programs(&transposed.weight_gradient(), 0).unwrap();
    assert_eq!(programs.iter().filter(|program| program.name.ends_with("gradient")).count(), 4);
}

#[test]
fn they_compile_and_the_tuned_ones_do_not_spill() {
    assert_tuned(90, [layer(BF16), stem(), depthwise()].map(|conv| conv.weight_gradient()), 1);
    let awkward = |dtype, dims| {
        Convolution::new(dtype, 3, &vec![axis(20, 3, 2, 1, 1); dims], [54, 26]).in_groups(2).input_gradient()
    };
    compile(80, [awkward(F16, 3), awkward(F64, 1)].map(|conv| conv.weight_gradient()), 1);
}
