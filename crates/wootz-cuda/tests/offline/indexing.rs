//! Gathers, scatters and sorts: what their planners choose, and that every variant compiles.

use wootz_cuda::Gpu;
use wootz_kernel::DType::*;
use wootz_kernel::ScatterOp::*;
use wootz_kernel::{Kernel, Layout};

use crate::common::indexing::{Rows, in_place, indices, sort};
use crate::compiling::{EVERY_PLAN, assert_tuned, compile};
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
fn only_dense_picks_of_single_elements_beyond_l2_go_by_windows() {
    for (dtype, table, count, plan) in [
        (F32, [1 << 26, 1], 1 << 23, "windows of 4194304"),
        (U8, [1 << 27, 1], 1 << 23, "windows"),
        (F32, [1 << 23, 1], 1 << 23, "single"),
        (F32, [1 << 26, 1], 1 << 19, "single"),
        (F32, [1 << 30, 1], 1 << 26, "single"),
        (F32, [1 << 24, 3], 1 << 23, "single"),
    ] {
        assert_picks(Gpu::H100, &Kernel::Gather(Rows::new(dtype, table, count).gather()), &[plan], &[]);
    }
}

#[test]
fn gathers_compile() {
    let mut pairs = Rows::new(C64, [1 << 20, 1], 1000).gather();
    pairs.indices.push(indices(3, U8, 1000, 200, 1 << 20));
    let mut narrow_pairs = Rows::new(F32, [1000, 1], 1000).gather();
    narrow_pairs.indices.push(indices(3, I64, 1000, 200, 1000));
    let rows = [Rows::new(BF16, [1000, 64], 99), Rows { index: I64, ..Rows::new(Bool, [1 << 30, 6], 99) }];
    for arch in [90, 75] {
        assert_tuned(
            arch,
            rows.map(Rows::gather)
                .into_iter()
                .chain([pairs.clone(), narrow_pairs.clone()])
                .map(Kernel::Gather),
            EVERY_PLAN,
        );
    }
}

/// The table, the number of updates, and words of the plan that suits them.
const SCATTERS: [([usize; 2], usize, &str); 9] = [
    ([1000, 64], 200, "search the indices for each target"),
    ([1 << 20, 1024], 8, "search the indices for each position"),
    ([100, 1], 1000, "for each"),
    ([256, 1], 16_000_000, "bins for each thread"),
    ([4096, 1], 16_000_000, "4096 bins"),
    ([8_000_000, 1], 8_000_000, "buckets by a digit"),
    ([200_000, 64], 4_000_000, "2 digits of 9 bits, then applied by target"),
    ([200_000, 64], 10_000, "counting ranks, then applied by stretch"),
    ([1 << 28, 1], 1 << 20, "applied by stretch"),
];

#[test]
fn scatters_get_the_methods_that_suit_them() {
    for (table, count, words) in SCATTERS {
        assert_picks(Gpu::H100, &Kernel::Scatter(Rows::new(F32, table, count).scatter(Sum)), &[words], &[]);
    }
}

#[test]
fn neither_layouts_nor_donation_change_how_a_scatter_groups_its_sums() {
    let method = |scatter| {
        let plan = Gpu::H100.plans(&Kernel::Scatter(scatter)).swap_remove(0);
        ["target", "position", "run", "stretch"].iter().fold(plan, |plan, form| plan.replace(form, ""))
    };
    let lengths = [1, 7, 300, 4096, 70_000, 5_000_000];
    for (targets, count) in lengths.iter().flat_map(|&targets| lengths.map(|count| (targets, count))) {
        for width in [1, 4, 200] {
            let plain = Rows::new(BF16, [targets, width], count).scatter(Sum);
            let mut awkward = in_place(plain.clone());
            awkward.updates.layout =
                Layout { offset: 1, ..Layout::contiguous(&[width, count]).select([1, 0]) };
            assert_eq!(method(plain), method(awkward), "{count} to {targets} x {width}");
        }
    }
}

#[test]
fn a_scatter_of_too_many_positions_is_refused() {
    let kernel = Kernel::Scatter(Rows::new(U8, [10, 1], 1 << 31).scatter(Sum));
    assert!(Gpu::H100.programs(&kernel, 0).unwrap_err().to_string().contains("2147483648 positions"));
}

#[test]
fn ordinary_scatters_and_sorts_do_not_spill() {
    let scatters =
        SCATTERS.map(|(table, count, _)| Kernel::Scatter(Rows::new(F32, table, count).scatter(Sum)));
    let sorts = [([5000, 100], false), ([1, 1 << 24], false), ([1, 1 << 24], true)];
    assert_tuned(
        90,
        sorts.map(|(shape, places)| Kernel::Sort(sort(F32, shape, places))).into_iter().chain(scatters),
        1,
    );
}

#[test]
fn scatters_of_every_kind_of_dtype_compile() {
    for (arch, op, dtype, table, count) in [
        (90, Set, C64, [200, 1], 3000),
        (90, Sum, C64, [1000, 1], 3000),
        (80, Prod, BF16, [10, 8], 3000),
        (75, Max, Bool, [1000, 2], 3000),
        (120, Min, I32, [1000, 1], 3000),
        (90, Sum, U8, [1 << 33, 1], 1 << 20),
    ] {
        compile(
            arch,
            [Kernel::Scatter(Rows { index: I64, ..Rows::new(dtype, table, count) }.scatter(op))],
            EVERY_PLAN,
        );
    }
}

#[test]
fn sorts_of_every_size_of_dtype_compile() {
    for (arch, dtype, shape, places) in [
        (90, F64, [1, 2000], true),
        (75, F16, [1, 2000], false),
        (120, Bool, [1 << 30, 4], true),
        (80, I64, [1, 1 << 20], false),
    ] {
        compile(arch, [Kernel::Sort(sort(dtype, shape, places))], EVERY_PLAN);
    }
}
