//! Products of many waves, which get the tiles that small ones never do.

use wootz_cuda::Cuda;
use wootz_kernel::DType::{BF16, F16, F32};
use wootz_kernel::{Backend, Buffer, Formula, Input, Kernel, Map, Matmul, Op, Scalar, View};

use crate::common::{Ending, Problem, launch, random};
use crate::{NEWEST, on_card};

/// Rows of `a` and columns of `b` repeat with these periods, so every output has a known value. They are
/// primes, so no tile looks like its neighbour.
pub const PERIODS: [usize; 2] = [61, 67];

/// A whole number from -3 to 3, of which sums are exact in any order.
pub fn element(operand: usize, line: usize, k: usize) -> i64 {
    let mixed =
        ((line % PERIODS[operand] + 100 * operand) * 1_000_003 + k).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) as i64 % 7 - 3
}

/// The bytes of a dense or transposed view whose element in a batch, row and column is `value` of those.
pub fn bytes_of(view: &View, value: impl Fn(usize, usize, usize) -> f64) -> Vec<u8> {
    let ([batch, rows, columns], size) = (view.layout.shape[..].try_into().unwrap(), view.dtype.size());
    let mut bytes = vec![0; view.bytes()];
    for (b, row) in (0..batch).flat_map(|b| (0..rows).map(move |row| (b, row))) {
        let first = view.layout.offset_of((b * rows + row) * columns);
        for column in 0..columns {
            let at = (first + column * view.layout.strides[2] as usize) * size;
            bytes[at..at + size]
                .copy_from_slice(&Scalar::Float(value(b, row, column)).to_bytes(view.dtype)[..size]);
        }
    }
    bytes
}

/// The output of one plan, written over NaNs.
pub fn result(cuda: &Cuda, kernel: &Kernel, buffers: &mut [Buffer], plan: usize) -> Vec<u8> {
    let mut bytes = vec![0xff; buffers[2].size()];
    buffers[2] = cuda.upload(&bytes).unwrap();
    launch(cuda, kernel, buffers, plan);
    cuda.download(&buffers[2], 0, &mut bytes).unwrap();
    bytes
}

/// The plans whose output differs from `want`, each with the first place.
pub fn faults(cuda: &Cuda, kernel: &Kernel, buffers: &mut [Buffer], want: &[u8]) -> Vec<String> {
    let View { dtype, layout, .. } = &kernel.outputs()[0];
    let (size, n) = (dtype.size(), layout.shape[2]);
    // Whether a mask scales a sum of zero or its parts decides its sign.
    let is_scaled = matches!(kernel, Kernel::MaskedMatmul(masked) if masked.output_mask.is_some());
    let is_zero = |bytes: &[u8]| bytes[size - 1] << 1 == 0 && bytes[..size - 1].iter().all(|&byte| byte == 0);
    let differs = |(x, y): (&[u8], &[u8])| x != y && !(is_scaled && is_zero(x) && is_zero(y));
    let faults = cuda.plans(kernel).into_iter().enumerate().filter_map(|(plan, name)| {
        let got = Some(result(cuda, kernel, buffers, plan)).filter(|got| got != want)?;
        let position = got.chunks(size).zip(want.chunks(size)).position(differs)?;
        Some(format!("{name}: line {}, column {}", position / n, position % n))
    });
    faults.collect()
}

/// The epilogue as a kernel of its own, on the product in buffer 4.
fn epilogue_alone(matmul: &Matmul) -> Kernel {
    let mut formula = matmul.epilogue.clone();
    formula.expr.instructions[0].op = Op::Input(formula.inputs.len());
    formula.inputs.push(Input::Array(View { buffer: 4, ..matmul.outputs[0].clone() }));
    Kernel::Map(Map { formula, outputs: matmul.outputs.clone() })
}

fn every_plan_is_exact(cuda: &Cuda, problem: Problem) {
    let (matmul, [_, n, k]) = (problem.matmul(), problem.sizes);
    let dot = |i, j| (0..k).map(|depth| element(0, i, depth) * element(1, j, depth)).sum::<i64>() as f64;
    let dots: Vec<Vec<_>> = (0..PERIODS[0]).map(|i| (0..PERIODS[1]).map(|j| dot(i, j)).collect()).collect();
    let further = |position: usize| (position % 13) as f64 - 6.0;
    let product = bytes_of(&matmul.outputs[0], |b, i, j| {
        let c = matmul.addend.as_ref().map_or(0.0, |addend| {
            addend.beta * further(addend.c.layout.offset_of((b * problem.sizes[0] + i) * n + j))
        });
        matmul.alpha * dots[(b + i) % PERIODS[0]][(b + j) % PERIODS[1]] + c
    });
    let a = bytes_of(&matmul.a, |b, i, depth| element(0, b + i, depth) as f64);
    let b = bytes_of(&matmul.b, |b, depth, j| element(1, b + j, depth) as f64);
    let c =
        bytes_of(&crate::common::dense(3, problem.dtype, &[1, 1, problem.counts()[3]]), |_, _, j| further(j));
    let mut buffers = [&a, &b, &product, &c, &product].map(|bytes| cuda.upload(bytes).unwrap());

    let want = result(cuda, &epilogue_alone(&matmul), &mut buffers, 0);
    assert_eq!(faults(cuda, &Kernel::Matmul(matmul), &mut buffers, &want), [""; 0], "{problem:?}");
}

const RAGGED: [usize; 3] = [2600, 2824, 712];

exact! {
    nn: NEWEST, Problem::new(BF16, RAGGED, "nn");
    nt: NEWEST, Problem::new(BF16, RAGGED, "nt");
    tn: NEWEST, Problem::new(BF16, RAGGED, "tn");
    tt: NEWEST, Problem::new(F16, RAGGED, "tt");
    unaligned: NEWEST, Problem::new(BF16, [2047, 2049, 451], "nt");
    shallow_batches: NEWEST, Problem { batch: 40, ..Problem::new(BF16, [500, 520, 64], "nt") };
    split: NEWEST, Problem::new(BF16, [520, 392, 9000], "nt");
    few_rows: NEWEST, Problem::new(BF16, [27, 20_000, 1000], "nt").then(Ending::BiasRelu);
    one_row: NEWEST, Problem::new(BF16, [1, 1000, 20_000], "nn");
    three_rows: NEWEST, Problem::new(BF16, [3, 1003, 20_008], "nt").then(Ending::BiasRelu);
    scaled: NEWEST, Problem::new(BF16, RAGGED, "nn").then(Ending::Scaled);
    gelu: NEWEST, Problem::new(BF16, RAGGED, "nt").then(Ending::BiasGelu);
    residual: NEWEST, Problem::new(BF16, RAGGED, "nt").then(Ending::Residual);
    float_nn: NEWEST, Problem::new(F32, RAGGED, "nn");
    float_tt: NEWEST, Problem::new(F32, RAGGED, "tt").then(Ending::BiasGelu);
    tf32: NEWEST, Problem { allow_tf32: true, ..Problem::new(F32, RAGGED, "nn") };
    ampere_nn: 80, Problem::new(BF16, RAGGED, "nn");
    ampere_tt: 80, Problem::new(F16, [2047, 2049, 451], "tt").then(Ending::Residual);
    turing_nt: 75, Problem::new(F16, RAGGED, "nt");
}

/// The epilogue has a say in the tile, which must not show in the sums.
#[test]
fn fusion_and_repetition_change_no_bit_of_a_sum_of_fractions() {
    on_card(NEWEST, |cuda| {
        for sizes in [[4096, 4096, 512], [2048, 2048, 2048], [4000, 4104, 1000]] {
            let problem = Problem::new(BF16, sizes, "nt").then(Ending::BiasGelu);
            let ([a, b, output, c], matmul) = (problem.counts(), problem.matmul());
            let mut buffers = [a, b, output, c, output].map(|count| random(cuda, BF16, count, count + 1));
            let outputs = vec![View { buffer: 4, ..matmul.outputs[0].clone() }];
            let unfused =
                Kernel::Matmul(Matmul { epilogue: Formula::product(BF16), outputs, ..matmul.clone() });
            launch(cuda, &unfused, &buffers, 0);
            let want = result(cuda, &epilogue_alone(&matmul), &mut buffers, 0);
            for _ in 0..3 {
                assert!(result(cuda, &problem.kernel(), &mut buffers, 0) == want, "{sizes:?}");
            }
        }
    });
}
