//! Large products with packed weights, in every plan. Their sums are of whole numbers, and so exact.

use std::cell::RefCell;
use std::collections::HashMap;

use wootz_cuda::Cuda;
use wootz_kernel::Backend;
use wootz_kernel::DType::{BF16, F16, F32};

use crate::NEWEST;
use crate::common::Problem;
use crate::common::quantized::Quantized;
use crate::large::{PERIODS, bytes_of, element, faults};

fn every_plan_is_exact(cuda: &Cuda, problem: Quantized) {
    let (packed, bits, group) = (problem.packed(), problem.format.bits, problem.format.group_size);
    let (k, is_along_k) = (problem.dense.sizes[2], problem.dense.transposed[1]);
    // These take a column of the product and a depth. No weight is beyond 255, so all are exact in bfloat16.
    let grouped = |j: usize, depth: usize| if is_along_k { (j, depth / group) } else { (j / group, depth) };
    let scale = |(j, depth)| if element(1, j, k + depth) < 0 { -1 } else { 1 };
    let bias = |(j, depth)| -scale((j, depth)) * (element(1, j, 2 * k + depth) + 3);
    let code = |j, depth| (element(1, j, depth) * 37 + element(1, j, 3 * k + depth) * 5) & ((1 << bits) - 1);
    let turned = |line, along| if is_along_k { (line, along) } else { (along, line) };

    let (mut weights, [lines, length]) = (vec![0; packed.codes.bytes()], packed.sizes());
    for (line, bytes) in weights.chunks_mut(length * bits / 8).enumerate() {
        for (eight, bytes) in bytes.chunks_mut(bits).enumerate() {
            let codes = (0..8).map(|i| {
                let (j, depth) = turned(line % lines, 8 * eight + i);
                (code(line / lines + j, depth) as u64) << (i * bits)
            });
            bytes.copy_from_slice(&codes.sum::<u64>().to_le_bytes()[..bits]);
        }
    }
    let of_groups = crate::common::dense(1, problem.dense.dtype, &packed.scales.layout.shape);
    for value in [&scale as &dyn Fn(_) -> i64, &bias] {
        weights.extend(bytes_of(&of_groups, |matrix, line, along| {
            let (j, depth) = turned(line, along);
            value((matrix + j, depth)) as f64
        }));
    }

    let (kernel, picks) = (problem.kernel(), problem.sparse().map(|sparse| sparse.entries()));
    let dots = RefCell::new(HashMap::new());
    let want = bytes_of(&kernel.outputs()[0], |p, i, j| {
        let matrix = picks.as_ref().map_or(p, |picks| picks[p] as usize);
        let key = ((p + i) % PERIODS[0], (matrix + j) % PERIODS[1], (matrix + grouped(j, 0).0) % PERIODS[1]);
        let term = |depth| {
            let group = (key.2, grouped(j, depth).1);
            element(0, key.0, depth) * (code(key.1, depth) * scale(group) + bias(group))
        };
        *dots.borrow_mut().entry(key).or_insert_with(|| (0..k).map(term).sum::<i64>() as f64)
    });
    let batch = kernel.outputs()[0].layout.shape[0];
    let a = bytes_of(&Problem { batch, ..problem.dense }.matmul().a, |p, i, depth| {
        element(0, p + i, depth) as f64
    });
    let indices = problem.sparse().map_or(vec![0], |sparse| sparse.entry_bytes());
    let mut buffers = [&a, &weights, &want, &indices].map(|bytes| cuda.upload(bytes).unwrap());
    assert_eq!(faults(cuda, &kernel, &mut buffers, &want), [""; 0], "{problem:?}");
}

fn half(sizes: [usize; 3], layout: &str, bits: usize) -> Quantized {
    Quantized::new(Problem::new(BF16, sizes, layout), bits)
}

exact! {
    one_row: NEWEST, half([1, 1003, 9024], "nt", 4);
    one_row_in_slices: NEWEST, half([1, 1003, 13_440], "nt", 4);
    one_row_in_one_slice: 80, half([1, 17, 512], "nt", 4);
    one_row_of_long_groups: NEWEST, half([1, 1003, 4736], "nt", 4).in_groups_of(128);
    picked_rows_in_slices: NEWEST, half([1, 776, 1152], "nt", 4).gathered(8, 20, false);
    few_rows: NEWEST, half([7, 1003, 4160], "nt", 8);
    a_dozen_rows: NEWEST, Quantized::new(Problem::new(F16, [13, 520, 4160], "nt"), 4);
    two_dozen_rows: NEWEST, half([27, 520, 4160], "nt", 4);
    many_rows: NEWEST, half([1100, 1032, 704], "nt", 4);
    many_rows_of_bytes: NEWEST, Quantized::new(Problem::new(F16, [200, 1032, 704], "nt"), 8);
    one_row_across: NEWEST, half([1, 1088, 5003], "nn", 4);
    many_rows_across: NEWEST, half([300, 1088, 712], "nn", 5);
    floats: NEWEST, Quantized::new(Problem::new(F32, [300, 520, 704], "nt"), 4);
    one_row_of_floats: NEWEST, Quantized::new(Problem::new(F32, [1, 520, 9024], "nt"), 3);
    long_runs: NEWEST, half([1, 776, 320], "nt", 4).gathered(3000, 12, true);
    picked_rows: NEWEST, half([1, 776, 1088], "nt", 4).gathered(8, 20, false);
    on_ampere: 80, half([8, 520, 9024], "nt", 6);
    on_turing: 75, half([300, 520, 704], "nt", 8);
}
