//! The slow, obvious form of every kernel, in `f64` and `i128`, with the error that each result may have.

pub(crate) mod attention;
mod conv;
mod estimate;
mod indexing;
mod matmul;
mod operations;
mod quantized;
mod rows;
mod sort;
mod sparse;
mod totals;

pub use estimate::Estimate;
pub(crate) use indexing::integers;
pub use indexing::updaters;
pub use quantized::{Weight, unpack};
pub(crate) use totals::combiner;
use wootz_kernel::{DType, Formula, Input, Instruction, Kernel, Layout, Op, Result, Scalar, View};

/// The elements of each output in row-major order, or the error that the launch must give.
pub type Outcome = Result<Vec<Vec<Estimate>>>;

/// What `kernel` must make of `buffers`.
///
/// A tolerance covers the last step alone: it is not carried through the rest of a formula.
pub fn run(kernel: &Kernel, buffers: &[Vec<u8>]) -> Outcome {
    Ok(match kernel {
        Kernel::Map(map) => evaluate(&map.formula, &[], map.outputs[0].layout.size(), buffers),
        Kernel::Reduce(reduce) => vec![totals::reduce(reduce, buffers)],
        Kernel::Exchange(_) => unreachable!("an exchange is its group's work, and no back end's"),
        Kernel::Scan(scan) => vec![totals::scan(scan, buffers)],
        Kernel::Rows(rows) => vec![rows::rows(rows, buffers)],
        Kernel::Matmul(matmul) => {
            finish(matmul::product(matmul, buffers), matmul.a.dtype, &matmul.epilogue, buffers)
        }
        Kernel::Sort(sort) => vec![sort::sort(sort, buffers)],
        Kernel::MaskedMatmul(masked) => vec![sparse::masked(masked, buffers)],
        Kernel::GatheredMatmul(gathered) => vec![sparse::gathered(gathered, buffers)?],
        Kernel::SegmentedMatmul(segmented) => vec![sparse::segmented(segmented, buffers)?],
        Kernel::QuantizedMatmul(product) => {
            finish(quantized::product(product, buffers)?, product.dtype(), &product.epilogue, buffers)
        }
        Kernel::Conv(conv) => {
            finish(conv::convolve(conv, buffers), conv.input.dtype, &conv.epilogue, buffers)
        }
        Kernel::WeightGradient(gradient) => finish(
            conv::weight_gradient(gradient, buffers),
            gradient.input.dtype,
            &gradient.epilogue,
            buffers,
        ),
        Kernel::Attention(kernel) => attention::attention(kernel, buffers),
        Kernel::AttentionGradient(kernel) => attention::gradient(kernel, buffers, 0.0),
        Kernel::Gather(gather) => vec![indexing::gather(gather, buffers)?],
        Kernel::Scatter(scatter) => vec![indexing::scatter(scatter, buffers)?],
    })
}

/// Rounds a product to `dtype`, and puts it through its epilogue.
fn finish(
    product: Vec<Estimate>,
    dtype: DType,
    epilogue: &Formula,
    buffers: &[Vec<u8>],
) -> Vec<Vec<Estimate>> {
    if *epilogue == Formula::product(dtype) {
        return vec![product];
    }
    let rounded: Vec<_> = product.iter().map(|x| x.value.cast(dtype)).collect();
    evaluate(epilogue, &rounded, rounded.len(), buffers)
}

/// The offset of each element, in row-major order.
pub fn offsets(layout: &Layout) -> Vec<usize> {
    layout.axes().fold(vec![layout.offset], |starts, (length, stride)| {
        let mut offsets = Vec::with_capacity(starts.len() * length);
        for start in starts {
            offsets.extend((0..length as isize).map(|index| start.wrapping_add_signed(index * stride)));
        }
        offsets
    })
}

/// The elements of `view` in row-major order, given the bytes of its buffer.
pub fn elements(view: &View, bytes: &[u8]) -> Vec<Scalar> {
    let element = |offset| Scalar::from_bytes(&bytes[offset * view.dtype.size()..], view.dtype);
    offsets(&view.layout).into_iter().map(element).collect()
}

/// Writes the elements of `view`, in row-major order, into the bytes of its buffer.
pub fn store(view: &View, bytes: &mut [u8], values: impl IntoIterator<Item = Scalar>) {
    let size = view.dtype.size();
    for (offset, value) in offsets(&view.layout).into_iter().zip(values) {
        bytes[offset * size..][..size].copy_from_slice(&value.to_bytes(view.dtype)[..size]);
    }
}

fn read(view: &View, buffers: &[Vec<u8>]) -> Vec<Scalar> {
    elements(view, &buffers[view.buffer])
}

fn reals(view: &View, buffers: &[Vec<u8>]) -> Vec<f64> {
    read(view, buffers).into_iter().map(Scalar::real).collect()
}

fn transposed<T: Copy>(matrix: &[T], columns: usize) -> Vec<T> {
    (0..columns).flat_map(|column| matrix[column..].iter().step_by(columns).copied()).collect()
}

/// The elements of `view`, each to be kept bit for bit.
pub(crate) fn copies(view: &View, buffers: &[Vec<u8>]) -> Vec<Estimate> {
    let copy = |offset| Estimate::copy_of(&buffers[view.buffer][offset * view.dtype.size()..], view.dtype);
    offsets(&view.layout).into_iter().map(copy).collect()
}

/// Each result of a formula, at each of `size` elements.
fn evaluate(formula: &Formula, product: &[Scalar], size: usize, buffers: &[Vec<u8>]) -> Vec<Vec<Estimate>> {
    let (mut values, mut results) = (Vec::new(), vec![Vec::new(); formula.expr.results.len()]);
    for (value, &instruction) in formula.expr.instructions.iter().enumerate() {
        let estimates = step(formula, instruction, &values, product, size, buffers);
        values.push(estimates.iter().map(|estimate| estimate.value.cast(instruction.dtype)).collect());
        for (result, _) in results.iter_mut().zip(&formula.expr.results).filter(|(_, named)| **named == value)
        {
            result.clone_from(&estimates);
        }
    }
    results
}

/// One instruction at each of `size` elements, given the `values` of the instructions before it.
pub(crate) fn step(
    formula: &Formula,
    instruction: Instruction,
    values: &[Vec<Scalar>],
    product: &[Scalar],
    size: usize,
    buffers: &[Vec<u8>],
) -> Vec<Estimate> {
    let exact = |element: &dyn Fn(usize) -> Scalar| (0..size).map(element).map(Estimate::exactly).collect();
    match instruction.op {
        Op::Input(index) => match &formula.inputs[index] {
            Input::Array(view) => read(view, buffers).into_iter().map(Estimate::exactly).collect(),
            Input::Offsets(layout) => exact(&|i| Scalar::Int((layout.offset_of(i) as i64).into())),
        },
        Op::Scalar(index) => vec![Estimate::exactly(formula.scalars[index].cast(instruction.dtype)); size],
        Op::Product => exact(&|i| product[i]),
        Op::Cast(x) => exact(&|i| values[x][i].cast(instruction.dtype)),
        Op::Unary(op, x) => values[x].iter().map(|&x| operations::unary(op, x, instruction.dtype)).collect(),
        Op::Binary(op, x, y) => {
            let dtype = formula.expr.dtype(x);
            values[x].iter().zip(&values[y]).map(|(&x, &y)| operations::binary(op, x, y, dtype)).collect()
        }
        Op::Select(condition, x, y) => {
            exact(&|i| if values[condition][i] == Scalar::Bool(true) { values[x][i] } else { values[y][i] })
        }
    }
}
