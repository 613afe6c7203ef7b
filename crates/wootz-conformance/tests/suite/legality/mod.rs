//! The suite must ask of a back end only what the kernels' contracts allow.

mod selections;

use std::collections::HashSet;

use wootz_kernel::{
    Attention, AttentionGradient, AttentionShape, Conv, ConvShape, DType, Formula, Kernel, Layout, Limits,
    Op, View, WeightGradient,
};

pub fn assert_legal(kernel: &Kernel, memory: &[Vec<u8>], limits: Limits) {
    let (inputs, outputs) = (kernel.inputs(), kernel.outputs());
    for view in inputs.iter().copied().chain(outputs) {
        let span = view.layout.span();
        assert!(span.start < span.end && span.end * view.dtype.size() <= memory[view.buffer].len());
    }
    assert_eq!(outputs.iter().map(|output| output.buffer).collect::<HashSet<_>>().len(), outputs.len());
    for output in outputs {
        assert!(has_distinct_elements(&output.layout));
        for input in inputs.iter().filter(|input| input.buffer == output.buffer) {
            assert!(matches!(kernel, Kernel::Map(_)));
            assert_eq!((&input.layout, input.dtype.size()), (&output.layout, output.dtype.size()));
        }
    }
    let shape = &outputs[0].layout.shape;
    match kernel {
        Kernel::Map(map) => assert_well_formed(&map.formula, shape, limits),
        Kernel::Reduce(reduce) => assert_well_formed(&reduce.prologue, &reduce.shape, limits),
        Kernel::Matmul(matmul) => {
            assert_well_formed(&matmul.epilogue, shape, limits);
            let [m, n, k] = matmul.sizes();
            assert_eq!(matmul.b.layout.shape[..], [matmul.batch(), &[k, n]].concat());
            assert_eq!(shape[..], [matmul.batch(), &[m, n]].concat());
            assert!(matmul.a.dtype.is_inexact() || matmul.alpha == 1.0 && matmul.addend.is_none());
        }
        Kernel::QuantizedMatmul(product) => {
            assert_well_formed(&product.epilogue, shape, limits);
            selections::assert_legal_packed(product, memory);
            return assert!(outputs.iter().all(|output| output.layout.shape == *shape));
        }
        Kernel::Conv(Conv { shape: sizes, input, weight, epilogue, .. }) => {
            let ConvShape { groups, channels, filters, axes: [depth, height, width], .. } = *sizes;
            assert_is_input(input, sizes);
            assert_well_formed(epilogue, shape, limits);
            assert_eq!(
                weight.layout.shape[..],
                [groups, filters, depth.taps, height.taps, width.taps, channels]
            );
            assert_eq!(shape[..], [sizes.pixels(), groups * filters]);
        }
        Kernel::WeightGradient(WeightGradient { shape: sizes, input, cotangent, epilogue, .. }) => {
            assert_is_input(input, sizes);
            assert_well_formed(epilogue, shape, limits);
            assert_eq!(cotangent.layout.shape[..], [sizes.pixels(), sizes.groups * sizes.filters]);
            assert_eq!(shape[..], [sizes.groups * sizes.filters, sizes.depth()]);
        }
        Kernel::Attention(Attention { attended, .. })
        | Kernel::AttentionGradient(AttentionGradient { attended, .. }) => {
            let AttentionShape { queries, keys, band, .. } = attended.shape();
            assert!(band.behind < keys && band.ahead < queries && band.ahead + keys >= queries);
            return assert!(outputs.iter().all(|output| output.layout.strides[3] == 1));
        }
        _ => selections::assert_legal_selection(kernel, memory),
    }
    if let Kernel::Map(_) | Kernel::Matmul(_) | Kernel::Conv(_) | Kernel::WeightGradient(_) = kernel {
        assert!(outputs.iter().all(|View { layout, .. }| layout.shape == *shape));
    } else {
        assert!(outputs[0].layout.is_contiguous());
    }
}

fn assert_is_input(input: &View, shape: &ConvShape) {
    let [depth, height, width] = shape.axes.map(|axis| axis.inputs);
    assert_eq!(input.layout.shape[..], [shape.batch, depth, height, width, shape.groups * shape.channels]);
}

/// Whether each axis steps over all that the axes with shorter strides reach.
fn has_distinct_elements(layout: &Layout) -> bool {
    let mut axes: Vec<_> = layout.axes().filter(|&(length, _)| length > 1).collect();
    axes.sort_by_key(|(_, stride)| stride.abs());
    let mut reach = 0;
    axes.into_iter().all(|(length, stride)| {
        let clears = stride.unsigned_abs() > reach;
        reach += (length - 1) * stride.unsigned_abs();
        clears
    })
}

fn assert_well_formed(Formula { expr, inputs, .. }: &Formula, shape: &[usize], limits: Limits) {
    assert!(inputs.iter().all(|input| input.layout().shape[..] == *shape));
    assert!(inputs.len() + expr.results.len() <= limits.operands);
    let operations = expr.instructions.iter().filter(|step| step.op.operands().count() > 0);
    assert!(operations.count() <= limits.operations);
    for step in &expr.instructions {
        let dtypes: Vec<_> = step.op.operands().map(|value| expr.dtype(value)).collect();
        match step.op {
            Op::Unary(op, _) => assert_eq!(op.result(dtypes[0]), Some(step.dtype)),
            Op::Binary(op, ..) => {
                assert_eq!((op.result(dtypes[0]), dtypes[0]), (Some(step.dtype), dtypes[1]))
            }
            Op::Select(..) => assert_eq!(dtypes, [DType::Bool, step.dtype, step.dtype]),
            _ => {}
        }
    }
}
