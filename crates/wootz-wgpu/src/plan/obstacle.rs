//! What an adapter cannot do. Planners may assume that none of it holds.

use wootz_kernel::{DType, Indices, Input, Kernel, View};

use crate::Gpu;

/// Positions are `u32` and offsets `i32`, with room for the threads that overshoot the end.
const MOST_ELEMENTS: usize = (1 << 31) - (1 << 20);

/// Why `kernel` has to run on the CPU, if it has to.
pub fn obstacle(kernel: &Kernel, gpu: &Gpu) -> Option<&'static str> {
    let inputs = kernel.inputs();
    let views = || inputs.iter().copied().chain(kernel.outputs());
    let formula = kernel.formula();
    let mut dtypes = views()
        .map(|view| view.dtype)
        .chain(formula.iter().flat_map(|formula| &formula.expr.instructions).map(|step| step.dtype));
    let is_out_of_reach =
        |view: &View| (view.layout.span().end + moves(kernel, view)) * view.dtype.size() > gpu.binding_bytes;

    if let Kernel::Exchange(_) = kernel {
        Some("MPI works on the host's memory")
    } else if dtypes.any(|dtype| dtype == DType::F64) {
        Some("shaders have no float64")
    } else if views().any(is_out_of_reach) {
        Some("an operand is larger than the adapter can bind")
    } else if greatest_count(kernel) > MOST_ELEMENTS {
        Some("shaders count in 32 bits")
    } else if index_arrays(kernel) + 3 > gpu.bindings {
        Some("there are more index arrays than the adapter can bind")
    } else if needed_scratch(kernel, gpu) > gpu.binding_bytes {
        Some("it needs more scratch memory than the adapter can bind")
    } else {
        None
    }
}

/// How many a gather or a scatter has. Its shaders bind at most three other operands beside them.
fn index_arrays(kernel: &Kernel) -> usize {
    match kernel {
        Kernel::Gather(gather) => gather.indices.len(),
        Kernel::Scatter(scatter) => scatter.indices.len(),
        _ => 0,
    }
}

/// The largest scratch buffer of a kernel that cannot work in pieces.
fn needed_scratch(kernel: &Kernel, gpu: &Gpu) -> usize {
    match kernel {
        Kernel::Sort(sort) => super::sort::needed_scratch(sort, gpu),
        Kernel::MaskedMatmul(masked) => super::sparse::needed_scratch(masked),
        Kernel::Scatter(scatter) => super::scatter::needed_scratch(scatter),
        // A weight may be copied densely, however little memory it spans.
        Kernel::Conv(conv) => conv.weight.layout.size() * conv.weight.dtype.size(),
        _ => 0,
    }
}

/// The most elements that a shader numbers. The operands of a product may be repeated beyond counting.
fn greatest_count(kernel: &Kernel) -> usize {
    let combined = match kernel {
        // Its prologue may be a constant, with no input to show its size.
        Kernel::Reduce(reduce) => reduce.shape.size(),
        Kernel::Rows(rows) => rows.input.layout.size(),
        Kernel::Scatter(scatter) => scatter.updates.layout.size(),
        _ => 0,
    };
    let fused = kernel.formula().into_iter().flat_map(|formula| &formula.inputs).map(Input::layout);
    let written = kernel.outputs().iter().map(|output| output.layout.size());
    fused.map(|layout| layout.span().end).chain(written).fold(combined, usize::max)
}

/// How many elements further than its span indices can move a view.
fn moves(kernel: &Kernel, view: &View) -> usize {
    let by = |indices: &Indices, step: isize| indices.bounds.last() * step.max(0) as usize;
    let of = |moved: &View, indices: Option<&Indices>| {
        indices.filter(|_| std::ptr::eq(moved, view)).map_or(0, |indices| by(indices, indices.step))
    };
    match kernel {
        Kernel::Gather(gather) => {
            gather.indices.iter().map(|indices| of(&gather.source, Some(indices))).sum()
        }
        Kernel::GatheredMatmul(product) => {
            of(&product.factors.a, product.a_indices.as_ref())
                + of(&product.factors.b, Some(&product.b_indices))
        }
        Kernel::QuantizedMatmul(product) => product.picks.as_ref().map_or(0, |picks| {
            let is_scale = product.weights.views().skip(1).any(|scales| std::ptr::eq(scales, view));
            of(&product.a, picks.a_indices.as_ref())
                + of(&product.weights.codes, Some(&picks.weight_indices))
                + if is_scale { by(&picks.weight_indices, picks.scale_step) } else { 0 }
        }),
        _ => 0,
    }
}
