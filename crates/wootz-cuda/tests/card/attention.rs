//! Attention at sizes that fill the card many times, where the reference would be too slow: every plan against the
//! plain one of Turing, which the conformance checks hold to the reference.

use wootz_kernel::DType::*;
use wootz_kernel::{AttentionShape, Backend, Band, Buffer, Kernel, Scalar};

use crate::common::attention::Attending;
use crate::common::{launch, random};
use crate::{NEWEST, on_card, open};

/// What one plan writes into a fresh buffer of results.
fn results(backend: &dyn Backend, kernel: &Kernel, buffers: &mut [Buffer; 4], plan: usize) -> Vec<f64> {
    let (mut bytes, dtype) = (vec![0; buffers[2].size()], kernel.outputs()[0].dtype);
    buffers[2] = backend.upload(&bytes).unwrap();
    launch(backend, kernel, buffers, plan);
    backend.download(&buffers[2], 0, &mut bytes).unwrap();
    bytes.chunks(dtype.size()).map(|bytes| Scalar::from_bytes(bytes, dtype).real()).collect()
}

fn check(problem: Attending) {
    on_card(NEWEST, |cuda| {
        let (kernels, dtype) = (problem.kernels(), problem.dtype);
        let plain = &*open(|gpu| gpu.acting_as(75)).unwrap();
        let [mut buffers, mut copies] =
            [cuda, plain].map(|cuda| problem.counts(&kernels).map(|count| random(cuda, dtype, count, count)));
        // Each side rounds its results, and the tensor cores' weights are rounded too.
        let epsilon = if dtype == BF16 { 0.5f64.powi(7) } else { 0.5f64.powi(10) };
        for kernel in &kernels {
            let wanted = results(plain, kernel, &mut copies, 0);
            for (plan, name) in cuda.plans(kernel).iter().enumerate() {
                let got = results(cuda, kernel, &mut buffers, plan);
                for (run, (got, wanted)) in got.chunks(1024).zip(wanted.chunks(1024)).enumerate() {
                    let error: f64 = got.iter().zip(wanted).map(|(x, y)| (x - y) * (x - y)).sum();
                    let size: f64 = wanted.iter().map(|y| y * y).sum();
                    assert!(
                        error <= epsilon * epsilon * size,
                        "{name}: run {run} is off by {}",
                        (error / size).sqrt()
                    );
                }
            }
        }
    });
}

#[test]
fn causal_over_many_waves() {
    check(Attending::causal(BF16, [2, 17, 1], [1100, 1100, 128]));
}

#[test]
fn grouped_in_a_window() {
    let problem = Attending::causal(F16, [3, 4, 3], [1000, 1500, 64]);
    check(Attending {
        shape: AttentionShape { band: Band { behind: 700, ahead: 5 }, ..problem.shape },
        ..problem
    });
}

#[test]
fn under_masks_with_aligned_lines() {
    for mask in [Bool, BF16] {
        check(Attending { mask: Some(mask), ..Attending::causal(BF16, [4, 8, 2], [500, 520, 64]) });
    }
}

#[test]
fn decoding_from_a_long_cache() {
    check(Attending::causal(BF16, [1, 2, 4], [2, 9001, 128]));
}
