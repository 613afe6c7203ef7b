//! The test suite that holds every wootz back end against a slow, obvious [`reference`](mod@reference).
//!
//! # Using it
//!
//! Put this in a back end's `tests/conformance.rs`. It declares one `#[test]` for each check:
//!
//! ```
//! # use wootz_kernel::Backend;
//! /// One back end for each instruction set or device that this machine has.
//! fn backends() -> Vec<Box<dyn Backend>> {
//!     // ..
//! #   Vec::new()
//! }
//!
//! wootz_conformance::suite!(backends());
//! ```
//!
//! Each test evaluates the expression anew. It may be a `Vec`, array or `Option` of `Box`es, `Arc`s or
//! references; if it is empty, the test prints that it was skipped. Give all back ends to one `suite!`, as
//! they then share the work of the reference.
//!
//! The checks are independent, and their names start with the kernel that they test: `map_`, `reduce_`,
//! `scan_`, `rows_`, `sort_`, `gather_`, `scatter_`, `matmul_`, `masked_`, `gathered_`, `segmented_`,
//! `quantized_`, `attention_` and `conv_`. Where compiling kernels takes the time, give each check a process of its own:
//!
//! ```sh
//! $TESTS --list | sed -n 's/: test$//p' | xargs -P 16 -n 1 $TESTS --quiet --exact
//! ```
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `WOOTZ_TEST_EFFORT=quick` | fewer and smaller cases, and 3 plans of each: for emulators and sanitizers |
//! | `WOOTZ_TEST_EFFORT=normal` | the default: every plan, but 3 where each case is compiled anew |
//! | `WOOTZ_TEST_EFFORT=soak` | eight times the cases, and every plan of each |
//! | `WOOTZ_TEST_SEED=7` | other cases, and other samples of the plans; 0 by default |
//! | `WOOTZ_TEST_CASE=12` | that case of each check alone, announcing each plan: to find a crash |
//!
//! # What a back end is held to
//!
//! Each plan runs twice, on outputs poisoned in two ways, and must give the same bits. It must change no
//! input, and no byte around or between the elements of an output. Inputs lie among NaNs. A check goes on
//! after a failure or a panic, then reports each failing case with its plan and first wrong element.
//!
//! - Integers, casts and correctly rounded operations are exact, signs of zeros included. Any NaN is as
//!   good as another. Other functions may be off by 4 ε, with subnormal results kept. A half type gets the
//!   tolerance of `float32` before its one rounding.
//! - On a back end that does not keep subnormals, an operand or result of arithmetic that is subnormal as a `float32` may
//!   count as zero. Copies and `float16` get no such leave.
//! - Sums and products of small integers are exact, which shows one dropped term among a million. Other
//!   sums of `n` terms may be off by `(4 + min(n, 8√n)) ε` of the sum of the terms' magnitudes. Winograd's transforms
//!   are held to that on the suite's operands, though others can be built on which they miss it.
//! - A packed weight may also be off by its rounding to the dtype. Its scaled code and its bias count as two terms.
//! - Fusion changes no bits: a fused kernel must match its steps, run one by one on dense arrays by plan 0.
//!   Where the order of a sum matters, this is asked of plan 0 alone.
//! - Equal rows give equal bits, in products, reductions and normalisations.
//! - A NaN or infinity in the input of a convolution reaches only the pixels whose windows hold it.
//! - What is only moved keeps its bytes, a NaN's sign and payload too: by a gather, a sort or a scatter that
//!   sets, and in the rows that a scatter does not reach.
//! - By plan 0, a scatter gives the same bits in place or not, and a sort with a pivot gives elements in the
//!   order of their places, whatever the strides.
//! - Blocks, matrices and parts of K that a product leaves out hold NaN or infinity.
//! - After an index error the output's elements may hold anything.

mod case;
pub mod checks;
mod clues;
mod draw;
mod launch;
pub mod reference;
mod settings;
mod steps;
mod subnormals;
mod trial;

pub use settings::{Effort, Settings};
pub use trial::Trial;
pub use wootz_kernel::{Backend, DType};

/// Declares one `#[test]` for each check, given an expression for the back ends to try.
///
/// With `by run` in its place, each test calls `run(name, check)`, which may hand those to [`Trial::survey`].
#[macro_export]
macro_rules! suite {
    (by $run:expr) => {
        $crate::suite!(@tests $run,
            map_operations_unsigned: operations(&[Bool, U8, U16, U32, U64]),
            map_operations_signed: operations(&[I8, I16, I32, I64]),
            map_operations_half: operations(&[F16, BF16]),
            map_operations_float: operations(&[F32, F64, C64]),
            map_copies: copies(),
            map_expressions_half: expressions(&[F16, BF16, F32, U8, I16]),
            map_expressions_float: expressions(&[F32, F32, F64, I32, C64]),
            map_expressions_any: expressions(&ALL_DTYPES),
            reduce_sums: reductions(&[Sum, Sum, Prod]),
            reduce_extrema: reductions(&[Max, Min, ArgMax, ArgMin]),
            reduce_fused: fused_reductions(),
            scan_totals: scans(),
            rows_softmax: softmaxes(),
            rows_norms: norms(),
            gather_any: gathers(),
            gather_rows: row_gathers(),
            scatter_any_arithmetic: scatters(&[ScatterOp::Sum, ScatterOp::Sum, ScatterOp::Prod]),
            scatter_any_choice: scatters(&[ScatterOp::Set, ScatterOp::Max, ScatterOp::Min]),
            scatter_rows_sums: row_scatters(&[(ScatterOp::Sum, F32), (ScatterOp::Sum, BF16), (ScatterOp::Sum, I32)]),
            scatter_rows_other: row_scatters(&[
                (ScatterOp::Set, F32), (ScatterOp::Max, F32), (ScatterOp::Min, BF16), (ScatterOp::Prod, F16)
            ]),
            scatter_bad_indices: flawed_scatters(),
            scatter_order: scatter_orders(),
            sort_any: sorts(),
            sort_lengths: sorts_of_every_length(),
            sort_pivots: partitions(),
            matmul_f16_nn: products(&[F16], &[NN]),
            matmul_f16_nt: products(&[F16], &[NT]),
            matmul_f16_tn: products(&[F16], &[TN]),
            matmul_f16_tt: products(&[F16], &[TT]),
            matmul_f16_thin: thin_products(&[F16]),
            matmul_f16_epilogues: epilogues(&[F16]),
            matmul_bf16_nn: products(&[BF16], &[NN]),
            matmul_bf16_nt: products(&[BF16], &[NT]),
            matmul_bf16_tn: products(&[BF16], &[TN]),
            matmul_bf16_tt: products(&[BF16], &[TT]),
            matmul_bf16_thin: thin_products(&[BF16]),
            matmul_bf16_epilogues: epilogues(&[BF16]),
            matmul_f32_nn: products(&[F32], &[NN]),
            matmul_f32_nt: products(&[F32], &[NT]),
            matmul_f32_tn: products(&[F32], &[TN]),
            matmul_f32_tt: products(&[F32], &[TT]),
            matmul_f32_thin: thin_products(&[F32]),
            matmul_f32_epilogues: epilogues(&[F32]),
            matmul_tf32: tf32_products(),
            matmul_other_inexact: products(&[F64, C64], &[NN, NT, TN, TT]),
            matmul_other_unsigned: products(&[U8, U16, U32, U64], &[NN, NT, TN, TT]),
            matmul_other_signed: products(&[I8, I16, I32, I64], &[NN, NT, TN, TT]),
            matmul_other_thin: thin_products(&[F64, C64, I32, U8, I64]),
            matmul_other_epilogues: epilogues(&[F64, I32, C64, I8]),
            masked_thin_half: thin_masked_products(&[BF16, BF16, F16]),
            masked_thin_float: thin_masked_products(&[F32, F32, F32, F32, F64]),
            masked_tiled_half: masked_products(&[BF16, BF16, F16]),
            masked_tiled_float: masked_products(&[F32, F32, F32, F32, F64]),
            gathered_half: gathered_products(&[BF16, BF16, F16]),
            gathered_float: gathered_products(&[F32, F32, F32, F32, F64]),
            segmented_any: segmented_products(&[BF16, F32, F16, BF16, F32, F64, BF16, F32, BF16]),
            quantized_thin_4_bits: thin_quantized_products(FOUR_BITS),
            quantized_thin_8_bits: thin_quantized_products(EIGHT_BITS),
            quantized_thin_float_codes: thin_quantized_products(FLOAT_CODES),
            quantized_thin_float_scales: thin_quantized_products(FLOAT_SCALES),
            quantized_thin_untransposed: thin_quantized_products(UNTRANSPOSED),
            quantized_thin_untransposed_float_codes: thin_quantized_products(UNTRANSPOSED_FLOAT_CODES),
            quantized_tiled_4_bits: quantized_products(FOUR_BITS),
            quantized_tiled_8_bits: quantized_products(EIGHT_BITS),
            quantized_tiled_float_codes: quantized_products(FLOAT_CODES),
            quantized_tiled_float_scales: quantized_products(FLOAT_SCALES),
            quantized_tiled_untransposed: quantized_products(UNTRANSPOSED),
            quantized_tiled_untransposed_float_codes: quantized_products(UNTRANSPOSED_FLOAT_CODES),
            quantized_widths_32: quantized_widths(32),
            quantized_widths_64: quantized_widths(64),
            quantized_widths_128: quantized_widths(128),
            quantized_picked_common: picked_quantized_products(COMMON),
            quantized_epilogues_common: quantized_epilogues(COMMON),
            quantized_picked_uncommon: picked_quantized_products(UNCOMMON),
            quantized_epilogues_uncommon: quantized_epilogues(UNCOMMON),
            attention_half: attentions(HALF_HEADS),
            attention_float: attentions(FLOAT_HEADS),
            attention_widths: attentions(ODD_HEADS),
            attention_decoding: decodings(MIXED_HEADS),
            attention_gradient_half: attention_gradients(HALF_HEADS),
            attention_gradient_float: attention_gradients(FLOAT_HEADS),
            attention_gradient_widths: attention_gradients(ODD_HEADS),
            conv_any_bf16: any_convolutions(&[BF16], &[Forward, Transposed]),
            conv_any_bf16_input_gradient: any_convolutions(&[BF16], &[InputGradient]),
            conv_any_f32: any_convolutions(&[F32], &[Forward, Transposed, InputGradient]),
            conv_any_other: any_convolutions(&[F16, F64], &[Forward, Transposed, InputGradient]),
            conv_aligned: layers(ALIGNED),
            conv_other_ranks: layers(OTHER_RANKS),
            conv_strided: layers(STRIDED),
            conv_few_channels: layers(FEW_CHANNELS),
            conv_odd_channels: layers(ODD_CHANNELS),
            conv_few_filters: layers(FEW_FILTERS),
            conv_depthwise: layers(DEPTHWISE),
            conv_grouped: layers(GROUPED),
            conv_transposed: layers(TRANSPOSED),
            conv_input_gradients: layers(INPUT_GRADIENTS),
            conv_single_precision: layers(SINGLE_PRECISION),
            conv_tf32: layers(TF32),
            conv_weight_gradient_any_half: any_convolutions(&[BF16, BF16, F16], &[WeightGradient]),
            conv_weight_gradient_any_float: any_convolutions(&[F32, F32, F64], &[WeightGradient]),
            conv_weight_gradient_aligned: layers(ALIGNED_GRADIENTS),
            conv_weight_gradient_thin: layers(THIN_GRADIENTS),
            conv_weight_gradient_grouped: layers(GROUPED_GRADIENTS),
            conv_epilogues_main: layer_epilogues(FUSED),
            conv_epilogues_general: layer_epilogues(FUSED_GENERAL),
            conv_epilogues_other: layer_epilogues(FUSED_OTHER)
        );
    };
    (@tests $run:expr, $($name:ident: $check:ident($($argument:expr),*)),*) => {$(
        #[test]
        fn $name() {
            let run: fn(&str, fn(&mut $crate::Trial)) = $run;
            run(stringify!($name), |trial| {
                #[allow(unused_imports)]
                use $crate::{DType::*, checks::Role::*, checks::*};
                $crate::checks::$check(trial, $($argument),*)
            });
        }
    )*};
    ($backends:expr) => {
        $crate::suite!(by |name, check| {
            let owned = $backends;
            let backends = owned.iter().map(|backend| &**backend as &dyn $crate::Backend).collect();
            $crate::Trial::test(name, backends, check)
        });
    };
}
