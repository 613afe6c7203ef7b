//! Masked, gathered and segmented products: what the planners choose, and that it compiles.

use wootz_cuda::Gpu;
use wootz_kernel::DType::{BF16, F16, F32, F64};

use crate::common::Problem;
use crate::common::sparse::{Pattern, Sparse};
use crate::compiling::{assert_tuned, compile};
use crate::planning::assert_picks;
use crate::programs;

fn masked(sizes: [usize; 3], layout: &str, masks: &str, block: usize) -> Sparse {
    Sparse::masked(Problem::new(BF16, sizes, layout), masks, block, Pattern::Causal)
}

fn experts(tokens: usize, experts: usize, is_sorted: bool) -> Sparse {
    Sparse::gathered(Problem::new(BF16, [1, 2048, 2048], "nt"), tokens, experts, is_sorted)
}

fn segments(layout: &str) -> Sparse {
    Sparse::segmented(Problem::new(BF16, [2048, 2048, 16_384], layout), 32)
}

const SQUARE: [usize; 3] = [4096; 3];

fn picks(sparse: Sparse, wanted: &[&str], unwanted: &[&str]) {
    assert_picks(Gpu::H100, &sparse.kernel(), wanted, unwanted);
}

#[test]
fn a_masked_operand_goes_to_the_side_that_can_skip_its_blocks() {
    picks(masked(SQUARE, "nn", "a", 64), &["wgmma 128x256"], &["transposed", "repacked"]);
    picks(masked(SQUARE, "nn", "b", 64), &["wgmma 128x256", "transposed"], &["repacked"]);
    picks(masked(SQUARE, "nn", "a", 32), &["wgmma 256x128", "transposed"], &[]);
    picks(masked(SQUARE, "nn", "b", 32), &["wgmma 256x128"], &["transposed"]);
    picks(masked(SQUARE, "nn", "ab", 32), &["wgmma"], &[]);
    picks(masked(SQUARE, "nt", "o", 64), &["wgmma 128x256", "packed"], &["repacked"]);
    picks(masked(SQUARE, "nt", "bo", 64).scaled(), &["b repacked"], &["a and b"]);
    picks(masked([256, 256, 65_536], "tn", "o", 64), &["splits"], &[]);
}

#[test]
fn a_masked_gemv_copies_nothing() {
    for layout in ["nn", "nt", "tn"] {
        for sizes in [[1, 16_384, 16_384], [16_384, 2, 4099]] {
            picks(masked(sizes, layout, "abo", 32).scaled(), &["gemv"], &["repacked"]);
        }
    }
    // A block lists its live blocks in shared memory, which holds only so many.
    let plans = Gpu::H100.plans(&masked([1, 1 << 20, 40_000], "nt", "b", 32).kernel());
    assert!(plans.iter().all(|plan| plan.contains("splits")), "{plans:?}");
}

#[test]
fn gathered_products_share_a_matrix_where_they_can() {
    picks(experts(16_384, 32, true), &["runs by wgmma 128x256"], &["repacked"]);
    picks(experts(8, 64, true), &["gemv"], &[]);
    picks(experts(512, 64, false), &["gemv"], &[]);
    picks(Sparse::gathered(Problem::new(BF16, [512; 3], "nn"), 64, 8, false), &["wgmma"], &["runs"]);
    // Two matrices of a million are not worth copying them all.
    picks(Sparse::gathered(Problem::new(BF16, [99; 3], "nn"), 2, 1 << 20, false), &[], &["b repacked"]);
}

#[test]
fn the_weight_gradient_of_experts_runs_on_tensor_cores() {
    picks(segments("tn"), &["wgmma"], &["repacked"]);
    picks(segments("nn"), &["wgmma", "a repacked"], &[]);
    assert_picks(Gpu::H100.acting_as(80), &segments("tn").kernel(), &["mma.sync"], &["repacked"]);
}

#[test]
fn more_matrices_take_neither_more_launches_nor_other_code() {
    let kernels = [experts(16_384, 16, true), experts(65_536, 64, true)].map(|sparse| sparse.kernel());
    assert_eq!(Gpu::H100.programs(&kernels[1], 0).unwrap().len(), 3);
    assert_eq!(programs(&Gpu::H100, kernels, 1).len(), 3);
}

#[test]
fn tuned_sparse_products_neither_spill_nor_serialise() {
    let gemms = [("nt", "b", 64), ("nt", "o", 64), ("nn", "a", 32), ("nn", "abo", 64)];
    let gemms = gemms.map(|(layout, masks, block)| masked(SQUARE, layout, masks, block));
    let gemvs =
        [("nt", "b"), ("nn", "a")].map(|(layout, masks)| masked([1, 16_384, 16_384], layout, masks, 64));
    let others = [experts(16_384, 32, true), experts(8, 64, true), segments("tn")];
    assert_tuned(90, gemms.into_iter().chain(gemvs).chain(others), 1);
    assert_tuned(80, gemms.into_iter().chain([others[0], others[2]]), 1);
}

#[test]
fn sparse_products_of_every_dtype_compile() {
    for (arch, dtype, allow_tf32) in [(90, F32, false), (80, F32, true), (90, F64, false), (75, F16, false)] {
        let problem = |sizes, layout| Problem { allow_tf32, ..Problem::new(dtype, sizes, layout) };
        let problems = [
            Sparse::masked(problem([900; 3], "nt"), "abo", 32, Pattern::Causal).scaled(),
            Sparse::masked(problem([900, 3, 900], "nn"), "abo", 64, Pattern::Causal).scaled(),
            Sparse::gathered(problem([70; 3], "nn"), 9, 4, false),
        ];
        compile(arch, problems.map(|sparse| sparse.kernel()), 1);
    }
}
