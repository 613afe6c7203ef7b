//! Every family and every operation compiles, and the tuned products keep to their registers.

use wootz_cuda::{Compiler, Gpu};
use wootz_kernel::DType::{self, *};
use wootz_kernel::{
    BinaryOp, Formula, Input, Kernel, Layout, Map, Op, Reduce, ReduceOp, Rows, RowsOp, Scan, ScanOp, UnaryOp,
    View,
};

use crate::common::{Ending, Problem, dense, of_positions};
use crate::programs;

pub const EVERY_PLAN: usize = usize::MAX;

/// Compiles the first `plans` plans of each kernel for a card, and returns each source with its log.
pub fn compile(arch: u32, kernels: impl IntoIterator<Item = Kernel>, plans: usize) -> Vec<(String, String)> {
    let gpu = Gpu { arch, ..Gpu::H100.acting_as(if arch > 90 { 80 } else { arch }) };
    let compiler = Compiler::find(arch, 13).unwrap();
    let compiled = programs(&gpu, kernels, plans).into_iter().map(|program| {
        let log = compiler.compile(&program).unwrap_or_else(|error| panic!("{error}")).log;
        assert!(!log.contains("warning"), "{}\n{log}", program.source);
        (program.source, log)
    });
    compiled.collect()
}

pub fn assert_tuned(arch: u32, problems: impl IntoIterator<Item = impl Into<Kernel>>, plans: usize) {
    for (source, log) in compile(arch, problems.into_iter().map(Into::into), plans) {
        assert!(log.contains(" 0 bytes stack frame, 0 bytes spill stores"), "{source}\n{log}");
        assert!(!log.contains("Potential Performance Loss"), "{source}\n{log}");
    }
}

/// A map with an output for every operation and every cast that `dtype` has. The outputs share a buffer,
/// which is of no concern to the compiler.
fn every_operation(dtype: DType, length: usize) -> Kernel {
    let mut formula = Formula::default();
    let [x, y] = [0, 1].map(|buffer| formula.input(Input::Array(dense(buffer, dtype, &[length]))));
    let equal = formula.expr.push(Op::Binary(BinaryOp::Eq, x, y), Bool);
    let unary = UnaryOp::ALL.into_iter().filter_map(|op| Some((Op::Unary(op, x), op.result(dtype)?)));
    let binary = BinaryOp::ALL.into_iter().filter_map(|op| Some((Op::Binary(op, x, y), op.result(dtype)?)));
    let others = DType::ALL.map(|to| (Op::Cast(x), to)).into_iter().chain([(Op::Select(equal, x, y), dtype)]);
    let mut outputs = Vec::new();
    for (op, result) in unary.chain(binary).chain(others) {
        let value = formula.expr.push(op, result);
        formula.expr.results.push(value);
        outputs.push(dense(2, result, &[length]));
    }
    Kernel::Map(Map { formula, outputs })
}

#[test]
fn every_operation_compiles_for_every_dtype() {
    for arch in [90, 80] {
        compile(arch, DType::ALL.map(|dtype| every_operation(dtype, 64)), 1);
    }
    // Only the half types have code of their own for vectors, and for older cards.
    for arch in [90, 80, 75] {
        compile(arch, [F16, BF16].map(|dtype| every_operation(dtype, 1 << 20)), 1);
    }
}

/// Kernels other than products, over a `[rows, 512]` array.
fn other_families(dtype: DType, rows: usize) -> Vec<Kernel> {
    let shape = [rows, 512];
    let [input, output] = [0, 1].map(|buffer| dense(buffer, dtype, &shape));
    let copy = |layout| {
        Kernel::Map(Map {
            formula: Formula::copy_of(input.with_layout(layout)),
            outputs: vec![output.clone()],
        })
    };
    let reduce = |op, axes, prologue, result| {
        Kernel::Reduce(Reduce { op, prologue, shape: shape.into(), axes, output: dense(1, result, &[]) })
    };
    let scan = |op, axis| {
        Kernel::Scan(Scan {
            op,
            input: input.clone(),
            axis,
            reverse: false,
            inclusive: true,
            output: output.clone(),
        })
    };
    let normalise = |op, weight: Option<View>| {
        Kernel::Rows(Rows { op, input: input.clone(), bias: weight.clone(), weight, output: output.clone() })
    };
    let vector = dense(2, dtype, &[512]);
    vec![
        copy(Layout { offset: 1, ..input.layout.clone() }),
        copy(Layout::contiguous(&[512, rows]).select([1, 0])),
        reduce(ReduceOp::Sum, 0..1, Formula::copy_of(input.clone()), dtype),
        reduce(ReduceOp::ArgMax, 0..2, Formula::copy_of(input.clone()), U32),
        reduce(ReduceOp::Prod, 1..2, of_positions(&shape, |_, position| position), I64),
        scan(ScanOp::LogAddExp, 0),
        scan(ScanOp::Min, 1),
        normalise(RowsOp::Softmax, None),
        normalise(RowsOp::LogSumExp, None),
        normalise(RowsOp::RmsNorm { eps: 1e-5 }, Some(vector.clone())),
        normalise(RowsOp::LayerNorm { eps: 1e-5 }, Some(vector)),
    ]
}

#[test]
fn the_other_families_compile() {
    for (arch, dtype, rows) in
        [(90, BF16, 4096), (90, F64, 1 << 23), (80, F32, 4096), (75, BF16, 4096), (120, F16, 4096)]
    {
        compile(arch, other_families(dtype, rows), 1);
    }
}

#[test]
fn products_of_every_dtype_compile() {
    let shapes = [([200, 200, 5000], "nt"), ([3, 999, 512], "nt"), ([3, 1000, 512], "nn")];
    let products = |dtype| shapes.map(|(sizes, layout)| Problem::new(dtype, sizes, layout).kernel());
    compile(90, DType::ALL.into_iter().filter(|&dtype| dtype != Bool).flat_map(products), 1);
    for (arch, dtypes) in [(80, [F16, F64, U8]), (75, [BF16, F32, C64]), (120, [F16, F32, I32])] {
        compile(arch, dtypes.into_iter().flat_map(products), 1);
    }
}

const ENDINGS: [Ending; 4] = [Ending::Scaled, Ending::BiasGelu, Ending::BiasRelu, Ending::Residual];

/// Products of each layout and ending that the planners are tuned for.
fn ordinary(dtype: DType) -> impl Iterator<Item = Problem> {
    let square = move |layout| Problem::new(dtype, [4096; 3], layout);
    let fused = ENDINGS.into_iter().flat_map(move |ending| {
        [square("nt"), Problem::new(dtype, [8192, 3072, 768], "nt")].map(|problem| problem.then(ending))
    });
    let awkward = [
        ([2047, 2049, 2051], "nn"),
        ([256, 256, 16384], "tn"),
        ([1, 4096, 4096], "nn"),
        ([4, 4096, 4096], "nt"),
    ];
    let awkward = awkward.map(|(sizes, layout)| Problem::new(dtype, sizes, layout));
    ["nn", "tn", "tt"].map(square).into_iter().chain(fused).chain(awkward)
}

#[test]
fn hopper_products_neither_spill_nor_serialise() {
    assert_tuned(
        90,
        [[4096; 3], [16, 8192, 4096], [32, 8192, 4096]].map(|sizes| Problem::new(BF16, sizes, "nt")),
        EVERY_PLAN,
    );
    assert_tuned(90, ordinary(BF16).chain(ordinary(F32)).chain([Problem::new(F16, [4096; 3], "nn")]), 1);
}

#[test]
fn ampere_products_do_not_spill() {
    let square = |dtype| Problem::new(dtype, [4096; 3], "nt");
    let tf32 = Problem { allow_tf32: true, ..square(F32) };
    assert_tuned(
        80,
        [square(BF16), square(F32), tf32, Problem::new(F16, [16, 4096, 4096], "nt")],
        EVERY_PLAN,
    );
    assert_tuned(80, ordinary(BF16), 1);
    assert_tuned(120, [square(BF16), square(F32), tf32], 1);
}
