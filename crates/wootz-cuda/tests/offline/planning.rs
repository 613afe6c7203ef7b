//! What the planners choose.

use wootz_cuda::{Costs, Estimate, Gpu};
use wootz_kernel::DType::{BF16, F16, F32, F64};
use wootz_kernel::{Formula, Kernel, Layout, Map, Matmul, Rows, RowsOp, View};

use crate::common::{Ending, Problem, dense, with_constant};
use crate::programs;

pub fn assert_picks(gpu: Gpu, kernel: &Kernel, wanted: &[&str], unwanted: &[&str]) {
    let plan = &gpu.plans(kernel)[0];
    let has = |words: &&str| plan.contains(words);
    assert!(wanted.iter().all(has) && !unwanted.iter().any(has), "{plan}");
}

#[test]
fn each_card_and_dtype_takes_its_own_path() {
    let square = |dtype| Problem::new(dtype, [4096; 3], "nn");
    let tf32 = Problem { allow_tf32: true, ..square(F32) };
    let cases = [
        (90, square(BF16), "wgmma 128x256"),
        (80, square(F16), "mma.sync 128x"),
        (75, square(F16), "multiply-add"),
        (90, square(F32), "multiply-add 128x"),
        (90, tf32, "mma.sync"),
        (75, tf32, "multiply-add"),
        (90, square(F64), "multiply-add"),
    ];
    for (arch, problem, path) in cases {
        assert_picks(Gpu::H100.acting_as(arch), &problem.kernel(), &[path], &["splits", "repacked"]);
    }
    assert!(Gpu::H100.plans(&square(F32).kernel()).iter().all(|plan| plan.starts_with("multiply-add")));
}

#[test]
fn shapes_get_the_plans_that_suit_them() {
    let picks = |sizes, layout, wanted: &[&str], unwanted: &[&str]| {
        assert_picks(Gpu::H100, &Problem::new(BF16, sizes, layout).kernel(), wanted, unwanted)
    };
    picks([64, 64, 65_536], "nn", &["splits"], &[]);
    picks([1, 14_336, 4096], "nt", &["gemv along K"], &["splits"]);
    picks([1, 14_336, 4096], "nn", &["gemv across K"], &["splits"]);
    picks([14_336, 1, 4096], "nn", &["gemv along K"], &[]);
    picks([32, 4096, 4096], "nt", &["transposed"], &[]);
    picks([2047, 2049, 2051], "nn", &["a and b repacked"], &[]);
    picks([1024, 50_257, 768], "nt", &["wgmma"], &["repacked"]);
    // Tiles of 128 x 256 would leave most of a fifth wave idle.
    picks([4000, 4104, 4200], "nt", &["256x176"], &[]);
}

#[test]
fn unaligned_halves_can_be_read_in_place_by_the_widest_copies_that_fit() {
    for (length, width) in [(197, 1), (198, 2), (196, 4)] {
        let kernel = Problem { batch: 384, ..Problem::new(BF16, [length, 64, length], "nn") }.kernel();
        let plan = Gpu::H100.plans(&kernel).iter().position(|plan| !plan.contains("repacked")).unwrap();
        let source = &Gpu::H100.programs(&kernel, plan).unwrap()[0].source;
        assert!(source.contains(&format!("Copies<bf16, true, {width},")), "{source}");
        assert!(source.contains("Copies<bf16, false, 8,"), "{source}");
    }
}

#[test]
fn plans_follow_the_constants_that_they_are_given() {
    let (kernel, mut costs) = (Problem::new(BF16, [64, 64, 65_536], "nn").kernel(), Costs::FITTED);
    let (_, sum_launch) =
        costs.constants().into_iter().find(|(name, _)| *name == "shared.sum_launch").unwrap();
    *sum_launch = 1e9;
    let gpu = Gpu { costs: Box::leak(Box::new(costs)), ..Gpu::H100 };
    assert_picks(gpu, &kernel, &[], &["splits"]);
    for Estimate { plan, cycles } in gpu.estimates(&kernel) {
        assert_eq!(cycles.unwrap() > 1e9, plan.contains("splits"), "{plan}");
    }
}

#[test]
fn broadcast_batches_and_padded_rows_need_no_copy() {
    let mut matmul = Problem::new(BF16, [300, 200, 60], "nt").matmul();
    let batch = [2, 3, 4, 5];
    matmul.a.layout =
        Layout::contiguous(&[2, 1, 4, 1, 300, 64]).broadcast(&[&batch[..], &[300, 64]].concat());
    matmul.b.layout = Layout::contiguous(&[3, 1, 5, 64, 200]).broadcast(&[&batch[..], &[64, 200]].concat());
    (matmul.a.layout.shape[5], matmul.b.layout.shape[4]) = (60, 60);
    matmul.outputs[0].layout = Layout::contiguous(&[&batch[..], &[300, 200]].concat());
    for arch in [90, 80] {
        assert_picks(Gpu::H100.acting_as(arch), &Kernel::Matmul(matmul.clone()), &["mma"], &["repacked"]);
    }
}

#[test]
fn an_epilogue_changes_neither_the_path_nor_the_splits_of_any_plan() {
    let order_of_sums = |problem: Problem| {
        let order = |plan: &String| {
            (plan[..4].to_owned(), plan.split_once("K in").map(|(_, splits)| splits.to_owned()))
        };
        Gpu::H100.plans(&problem.kernel()).iter().map(order).collect::<Vec<_>>()
    };
    for sizes in [[4096; 3], [8192, 3072, 768], [512, 512, 8192], [8, 4096, 4096], [2000, 1000, 3000]] {
        let problem = Problem::new(BF16, sizes, "nt");
        for ending in [Ending::Scaled, Ending::BiasGelu, Ending::Residual] {
            assert_eq!(order_of_sums(problem.then(ending)), order_of_sums(problem), "{sizes:?}");
        }
    }
}

#[test]
fn every_size_has_a_plan_and_no_other_plan_is_accepted() {
    let lengths = [1, 5, 9, 17, 65, 1000, (1 << 31) - 1];
    for gpu in [90, 80, 75].map(|arch| Gpu::H100.acting_as(arch)) {
        for (m, n, k) in
            lengths.iter().flat_map(|&m| lengths.iter().flat_map(move |&n| lengths.map(|k| (m, n, k))))
        {
            let kernel = Problem::new(BF16, [m, n, k], "nn").kernel();
            if (m * n).max(m * k).max(n * k) < 1 << 36 {
                gpu.programs(&kernel, 0).unwrap();
                assert!(gpu.programs(&kernel, gpu.plans(&kernel).len()).is_err());
            }
        }
    }
}

/// Attention for one token over `length` cached ones: three key heads, each shared by three query heads.
fn attention(length: usize) -> [Kernel; 4] {
    let mut cache = Layout::contiguous(&[3, 1, 8192, 64]).broadcast(&[3, 3, 8192, 64]);
    cache.shape[2] = length;
    let [query, scores] = [64, length].map(|width| dense(0, BF16, &[3, 3, 1, width]));
    let product = |a: &View, layout, output: &View| {
        let (a, b, outputs) = (a.clone(), View { buffer: 1, dtype: BF16, layout }, vec![output.clone()]);
        Kernel::Matmul(Matmul { a, b, outputs, ..Problem::new(BF16, [1; 3], "nn").matmul() })
    };
    let mut formula = Formula::copy_of(scores.clone());
    formula.expr.results[0] = with_constant(&mut formula, wootz_kernel::BinaryOp::Mul, 0, length as f64);
    [
        product(&query, cache.select([0, 1, 3, 2]), &scores),
        Kernel::Map(Map { formula, outputs: vec![scores.clone()] }),
        Kernel::Rows(Rows {
            op: RowsOp::Softmax,
            input: scores.clone(),
            weight: None,
            bias: None,
            output: scores.clone(),
        }),
        product(&scores, cache, &query),
    ]
}

#[test]
fn decoding_settles_on_a_few_programs() {
    let seen = |lengths: std::ops::Range<usize>| programs(&Gpu::H100, lengths.flat_map(attention), 1);
    assert_eq!(seen(20..30), seen(20..500));
    assert!(seen(20..4000).len() <= 12);
    for kernel in attention(77).iter().filter(|kernel| kernel.name() == "matmul") {
        assert_picks(Gpu::H100, kernel, &["gemv"], &["repacked", "splits"]);
    }
}
