//! Products with packed weights: what the planner chooses, and that it compiles.

use wootz_cuda::Gpu;
use wootz_kernel::DType::{BF16, F16, F32};
use wootz_kernel::QuantizationMode::{Affine, Mxfp4, Mxfp8, Nvfp4};
use wootz_kernel::{Kernel, Packed, Quantization, View};

use crate::common::Problem;
use crate::common::quantized::Quantized;
use crate::compiling::{assert_tuned, compile};
use crate::planning::assert_picks;
use crate::programs;

fn layer(rows: usize, bits: usize) -> Quantized {
    Quantized::new(Problem::new(BF16, [rows, 14_336, 4096], "nt"), bits)
}

#[test]
fn few_rows_take_gemv_and_many_take_tiles() {
    let picks =
        |problem: Quantized, wanted, unwanted| assert_picks(Gpu::H100, &problem.kernel(), wanted, unwanted);
    picks(layer(1, 4), &["gemv along K by mma.sync, in slices"], &["splits", "repacked"]);
    picks(layer(8, 8), &["gemv along K by mma.sync"], &["repacked"]);
    picks(layer(2048, 4), &["mma.sync"], &["gemv", "splits", "repacked"]);
    picks(layer(1, 4).gathered(8, 64, false), &["gemv"], &["repacked"]);
    picks(layer(1, 4).gathered(4096, 8, true), &["runs by mma.sync"], &["repacked"]);
    picks(Quantized::new(Problem::new(BF16, [1, 4096, 4096], "nn"), 4), &["gemv across K"], &["repacked"]);
}

#[test]
fn slices_are_offered_only_where_they_can_be_read() {
    let has_slices = |kernel: &Kernel| Gpu::H100.plans(kernel).iter().any(|plan| plan.contains("slices"));
    let row = |n, k| Quantized::new(Problem::new(BF16, [1, n, k], "nt"), 4);
    assert!(has_slices(&row(16, 512).kernel()) && has_slices(&row(17, 640).in_groups_of(128).kernel()));
    for problem in [row(15, 512), row(16, 384), row(16, 576), row(16, 512).in_groups_of(32), layer(2, 4)] {
        assert!(!has_slices(&problem.kernel()), "{problem:?}");
    }
    for view in 0..3 {
        let Kernel::QuantizedMatmul(mut matmul) = row(16, 512).kernel() else { unreachable!() };
        let Packed { codes, scales, biases, .. } = &mut matmul.weights;
        [codes, scales, biases.as_mut().unwrap()][view].layout.offset += 1;
        assert!(!has_slices(&Kernel::QuantizedMatmul(matmul)));
    }
}

#[test]
fn the_weights_are_never_expanded() {
    for problem in [1, 8, 4096].map(|rows| layer(rows, 4)) {
        let packed: usize = problem.packed().views().map(View::bytes).sum();
        assert!(Gpu::H100.scratch(&problem.kernel(), 0).unwrap() < packed / 8);
    }
}

#[test]
fn a_row_too_long_for_shared_memory_still_has_a_plan() {
    let kernel = Quantized::new(Problem::new(BF16, [2, 64, 1 << 24], "nt"), 4).kernel();
    assert_picks(Gpu::H100.acting_as(80), &kernel, &["splits"], &["gemv"]);
}

#[test]
fn the_size_of_a_group_is_an_argument() {
    let grouped = |size| layer(4096, 4).in_groups_of(size).kernel();
    assert_eq!(programs(&Gpu::H100, [32, 64, 128].map(grouped), 1).len(), 1);
}

#[test]
fn tuned_quantized_products_do_not_spill() {
    assert_tuned(90, [layer(1, 4), layer(8, 8), layer(2048, 4)], 1);
}

#[test]
fn every_mode_compiles_on_some_path() {
    let cases = [
        (80, F16, (Affine, 32, 3), 16, "nt", None),
        (90, BF16, (Mxfp4, 32, 4), 1, "nt", Some((4096, 4, true))),
        (90, F32, (Mxfp8, 32, 8), 1, "nt", Some((4, 64, false))),
        (75, F16, (Nvfp4, 16, 4), 40, "nt", None),
        (75, BF16, (Affine, 128, 6), 1, "nn", None),
    ];
    for (arch, dtype, (mode, group_size, bits), rows, layout, picks) in cases {
        let (dense, format) =
            (Problem::new(dtype, [rows, 512, 256], layout), Quantization { mode, group_size, bits });
        compile(arch, [Quantized { dense, format, picks }.kernel()], 1);
    }
}
