//! Masked, gathered and segmented products of many waves, in every plan. What they leave out is NaN.

use std::ops::Range;

use wootz_cuda::Cuda;
use wootz_kernel::Backend;
use wootz_kernel::DType::{BF16, F16, F32, F64};

use crate::NEWEST;
use crate::common::Problem;
use crate::common::sparse::Pattern::{Banded, Causal, Random};
use crate::common::sparse::{Sparse, Sparsity};
use crate::large::{PERIODS, bytes_of, element, faults};

/// The sums of every row with every column, over each prefix of K.
struct Dots(Vec<[[i32; PERIODS[1]]; PERIODS[0]]>);

impl Dots {
    fn new(k: usize) -> Dots {
        let mut prefixes = vec![[[0; PERIODS[1]]; PERIODS[0]]];
        for depth in 0..k {
            let of_b: [_; PERIODS[1]] = std::array::from_fn(|j| element(1, j, depth) as i32);
            prefixes.push(std::array::from_fn(|i| {
                let of_a = element(0, i, depth) as i32;
                std::array::from_fn(|j| prefixes[depth][i][j] + of_a * of_b[j])
            }));
        }
        Dots(prefixes)
    }

    fn over(&self, depths: Range<usize>, i: usize, j: usize) -> f64 {
        let (i, j) = (i % PERIODS[0], j % PERIODS[1]);
        f64::from(self.0[depths.end][i][j] - self.0[depths.start][i][j])
    }
}

fn every_plan_is_exact(cuda: &Cuda, sparse: Sparse) {
    let (entries, [_, _, k], matrices) = (sparse.entries(), sparse.dense.sizes, sparse.matrices());
    let (dots, place) = (Dots::new(k), |position: usize| entries[position] as usize);
    let block = if let Sparsity::Masked { block, .. } = sparse.sparsity { block } else { 0 };
    let masks = (block > 0).then(|| sparse.mask_layouts(block));
    let factor = |which: usize, batch: usize, row: usize, column: usize| {
        let Some(masks) = &masks else { return 1.0 };
        let (shape, offset) = (&masks[which].shape, masks[which].offset);
        entries[offset + (batch * shape[1] + row / block) * shape[2] + column / block]
    };
    let want = bytes_of(&sparse.dense.matmul().outputs[0], |p, i, j| match sparse.sparsity {
        Sparsity::Masked { .. } if factor(2, p, i, j) == 0.0 => 0.0,
        Sparsity::Masked { .. } => {
            let term = |at| {
                factor(0, p, i, at) * factor(1, p, at, j) * dots.over(at..k.min(at + block), p + i, p + j)
            };
            (0..k).step_by(block).map(term).fold(0.0, |sum, term| sum + term) * factor(2, p, i, j)
        }
        Sparsity::Gathered { .. } => dots.over(0..k, p + i, place(p) + j),
        Sparsity::Segmented => dots.over(place(p)..place(p + 1), i, j),
    });
    let [a, b] = matrices.map(|batch| Problem { batch, ..sparse.dense }.matmul());
    let or_nan = |factor: f64, element: i64| if factor == 0.0 { f64::NAN } else { element as f64 };
    let a = bytes_of(&a.a, |p, i, depth| or_nan(factor(0, p, i, depth), element(0, p + i, depth)));
    let b = bytes_of(&b.b, |p, depth, j| or_nan(factor(1, p, depth, j), element(1, p + j, depth)));
    let mut buffers = [&a, &b, &want, &sparse.entry_bytes()].map(|bytes| cuda.upload(bytes).unwrap());
    assert_eq!(faults(cuda, &sparse.kernel(), &mut buffers, &want), [""; 0], "{sparse:?}");
}

const RAGGED: [usize; 3] = [2600, 2824, 712];

fn half(sizes: [usize; 3], layout: &str) -> Problem {
    Problem::new(BF16, sizes, layout)
}

/// Tokens, each of which is one row.
fn experts(tokens: usize, experts: usize, layout: &str) -> Sparse {
    Sparse::gathered(half([1, 776, 328], layout), tokens, experts, true)
}

const UNSORTED: Sparsity = Sparsity::Gathered { experts: 3, is_sorted: false, claims_sorted: true };

exact! {
    of_a: NEWEST, Sparse::masked(half(RAGGED, "nn"), "a", 64, Causal);
    of_b: NEWEST, Sparse::masked(half(RAGGED, "nt"), "b", 64, Random(0.25));
    of_both: NEWEST, Sparse::masked(half(RAGGED, "tn"), "ab", 64, Random(0.7));
    of_a_in_small_blocks: NEWEST, Sparse::masked(half(RAGGED, "nn"), "a", 32, Random(0.1));
    of_b_in_small_blocks: NEWEST, Sparse::masked(half(RAGGED, "nn"), "b", 32, Random(0.8));
    of_the_output: NEWEST, Sparse::masked(half(RAGGED, "nt"), "o", 64, Random(0.25));
    of_a_wide_output: NEWEST, Sparse::masked(half([300, 20_008, 72], "nn"), "o", 32, Banded(0.25));
    of_b_and_the_output: NEWEST, Sparse::masked(Problem::new(F16, RAGGED, "nt"), "bo", 64, Random(0.3)).scaled();
    of_all_in_small_blocks: NEWEST, Sparse::masked(half(RAGGED, "nt"), "abo", 32, Random(0.5));
    of_both_in_small_blocks: NEWEST, Sparse::masked(half(RAGGED, "tn"), "ab", 32, Random(0.9));
    few_rows: NEWEST, Sparse::masked(half([27, 20_000, 1000], "nt"), "b", 32, Random(0.5));
    shallow: NEWEST, Sparse::masked(half([4000, 4104, 72], "nt"), "o", 64, Causal);
    deep: NEWEST, Sparse::masked(half([200, 264, 9000], "nt"), "b", 64, Random(0.5));
    batched: NEWEST, Sparse::masked(Problem { batch: 40, ..half([500, 520, 64], "nt") }, "o", 64, Causal);
    one_row_along: NEWEST, Sparse::masked(half([1, 1000, 20_008], "nt"), "b", 64, Random(0.25));
    four_rows_along: NEWEST, Sparse::masked(half([4, 1000, 20_008], "nt"), "ab", 32, Random(0.6)).scaled();
    one_long_row: NEWEST, Sparse::masked(half([1, 72, 40_008], "nn"), "ab", 32, Random(0.6)).scaled();
    float_of_b: NEWEST, Sparse::masked(Problem::new(F32, RAGGED, "nt"), "b", 64, Random(0.25));
    float_of_the_output: NEWEST, Sparse::masked(Problem::new(F32, RAGGED, "nn"), "o", 32, Random(0.25));
    double_of_all: NEWEST, Sparse::masked(Problem::new(F64, RAGGED, "nn"), "abo", 32, Random(0.5)).scaled();
    ampere_of_a: 80, Sparse::masked(half(RAGGED, "nn"), "a", 64, Random(0.25));
    ampere_of_the_output: 80, Sparse::masked(half(RAGGED, "nt"), "o", 64, Banded(0.25));
    turing_of_b: 75, Sparse::masked(half(RAGGED, "nt"), "b", 32, Random(0.25));
    long_runs: NEWEST, experts(9000, 20, "nt");
    short_runs: NEWEST, experts(40_000, 300, "nn");
    false_runs: NEWEST, Sparse { sparsity: UNSORTED, ..experts(3000, 3, "nt") };
    ampere_runs: 80, experts(9000, 20, "nt");
    picked_matrices: NEWEST, Sparse::gathered(half([200, 520, 136], "nt"), 50, 7, false);
    segments: NEWEST, Sparse::segmented(half([520, 776, 5000], "tn"), 20);
    long_segments: NEWEST, Sparse::segmented(half([136, 72, 20_000], "nt"), 3);
    ampere_segments: 80, Sparse::segmented(half([520, 776, 5000], "tn"), 20);
}
