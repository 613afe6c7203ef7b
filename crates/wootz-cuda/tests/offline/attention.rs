//! The plans of attention, and that they compile.

use wootz_cuda::Gpu;
use wootz_kernel::DType::{self, *};
use wootz_kernel::{AttentionShape, Band, Kernel};

use crate::common::attention::Attending;
use crate::compiling::{assert_tuned, compile};
use crate::programs;

fn long(tokens: usize) -> Attending {
    Attending::causal(BF16, [4, 32, 1], [tokens, tokens, 128])
}

fn gpt2() -> Attending {
    Attending::causal(BF16, [8, 12, 1], [1024, 1024, 64])
}

fn decoding(dtype: DType, keys: usize) -> Kernel {
    let [forward, _] = Attending::causal(dtype, [1, 8, 4], [1, keys, 128]).kernels();
    forward
}

#[test]
fn each_kind_of_attention_takes_its_path() {
    let pick = |arch, kernel: &Kernel| Gpu::H100.acting_as(arch).plans(kernel).remove(0);
    let [forward, gradient] = long(4096).kernels();
    let [masked, _] = Attending { mask: Some(Bool), ..long(4096) }.kernels();
    for (arch, kernel, start) in [
        (90, &forward, "pipelined"),
        (90, &masked, "wgmma"),
        (90, &gradient, "dq by wgmma"),
        (80, &forward, "mma"),
        (80, &gradient, "dq by mma"),
        (75, &forward, "plain"),
        (90, &decoding(BF16, 4096), "mma 16x"),
    ] {
        assert!(pick(arch, kernel).starts_with(start), "{} on {arch}", pick(arch, kernel));
    }
    assert!(pick(90, &decoding(F32, 4096)).ends_with("splits"));
    for (keys, is_split) in [(1024, false), (8192, true)] {
        let [chunk, _] = Attending::causal(BF16, [1, 8, 4], [128, keys, 128]).kernels();
        assert_eq!(pick(90, &chunk).ends_with("splits"), is_split, "{keys} keys");
    }
}

#[test]
fn a_growing_cache_compiles_nothing() {
    for dtype in [BF16, F32] {
        let lengths = (1..300).chain((300..200_000).step_by(997));
        assert_eq!(programs(&Gpu::H100, lengths.map(|keys| decoding(dtype, keys)), 1).len(), 2);
    }
}

#[test]
fn attention_needs_no_memory_for_its_scores() {
    for kernel in [4096, 1 << 17].into_iter().flat_map(|tokens| long(tokens).kernels()) {
        assert_eq!(Gpu::H100.scratch(&kernel, 0).unwrap(), 0);
    }
    assert!(Gpu::H100.scratch(&decoding(BF16, 1 << 24), 0).unwrap() < 4 << 20);
}

#[test]
fn too_long_a_sequence_is_refused() {
    let error = Gpu::H100.programs(&decoding(BF16, 1 << 30), 0).unwrap_err().to_string();
    assert!(error.contains("1073741824 keys"), "{error}");
}

#[test]
fn awkward_attention_compiles() {
    let awkward = |dtype, mask, depth, width| {
        let problem = Attending::causal(dtype, [1, 2, 3], [300, 1000, depth]);
        let shape = AttentionShape { width, band: Band { behind: 500, ahead: 9 }, ..problem.shape };
        Attending { shape, mask, dtype }.kernels()
    };
    compile(90, awkward(F16, Some(F16), 180, 256), 1);
    compile(80, awkward(BF16, Some(Bool), 256, 256), 1);
    compile(75, [awkward(F16, None, 5, 3), awkward(F64, Some(F64), 33, 20)].concat(), 1);
}

#[test]
fn attention_neither_spills_nor_serialises() {
    let kernels = [long(4096).kernels(), gpt2().kernels()].concat();
    assert_tuned(90, kernels.into_iter().chain([decoding(BF16, 4096)]), 1);
    assert_tuned(80, gpt2().kernels(), 1);
}
