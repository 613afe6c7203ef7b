//! Gathers, scatters and sorts: what their planners choose, and that every variant compiles.

use wootz_cuda::Gpu;
use wootz_kernel::DType::*;
use wootz_kernel::Kernel;

use crate::common::indexing::{Rows, indices};
use crate::compiling::{EVERY_PLAN, assert_tuned};
use crate::planning::assert_picks;

#[test]
fn a_gather_takes_the_widest_word_that_is_always_aligned() {
    for (dtype, width, offset, word) in [
        (BF16, 4096, 0, "of 8"),
        (U8, 32, 0, "of 16"),
        (F32, 6, 0, "of 2"),
        (F32, 8, 1, "single"),
        (F32, 1, 0, "single"),
    ] {
        let mut gather = Rows::new(dtype, [1000, width], 64).gather();
        gather.source.layout.offset = offset;
        assert_picks(Gpu::H100, &Kernel::Gather(gather), &[word], &[]);
    }
}

#[test]
fn gathers_compile() {
    let mut pairs = Rows::new(C64, [1 << 20, 1], 1000).gather();
    pairs.indices.push(indices(3, U8, 1000, 200, 1 << 20));
    let rows = [Rows::new(BF16, [1000, 64], 99), Rows { index: I64, ..Rows::new(Bool, [1 << 30, 6], 99) }];
    for arch in [90, 75] {
        assert_tuned(
            arch,
            rows.map(Rows::gather).into_iter().chain([pairs.clone()]).map(Kernel::Gather),
            EVERY_PLAN,
        );
    }
}
