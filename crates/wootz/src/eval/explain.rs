//! Saying what an evaluation would do.

use std::fmt;

use wootz_kernel::{
    Attention, AttentionGradient, Conv, Formula, GatheredMatmul, Kernel, MaskedMatmul, Op, Quantization,
    Scatter, SegmentedMatmul, View, WeightGradient,
};

use super::plan::{Plan, Slot, Step};
use super::snapshot::Snapshot;
use crate::{Device, Result, Shape, Tree};

/// The kernels that [`eval`](crate::eval) would run, in order. It prints as a short report.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// One entry for each kernel.
    pub kernels: Vec<KernelReport>,
}

/// One kernel of an [`Explanation`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelReport {
    /// Its kind: `map`, `reduce`, `matmul` and so on.
    pub kind: &'static str,
    /// The dtype and sizes of its problem.
    pub problem: String,
    /// The elementwise ops that it computes.
    pub fused: Vec<String>,
    /// Where it runs.
    pub device: Device,
    /// The plan that the device's cost model picks.
    pub plan: String,
    /// Whether it writes over an input that is no longer needed.
    pub in_place: bool,
    /// Its arithmetic operations, counting a multiply-add as two and any other function as one. A product that leaves
    /// work out counts as if it did not.
    pub operations: u128,
    /// The bytes that it must read and write, each counted once.
    pub bytes: usize,
}

/// Says which kernels [`eval`](crate::eval) would run for a tree, and runs none.
///
/// ```
/// # use wootz::*;
/// let x = Array::from_slice(&[1.0f32, 2.0, 3.0], &[3])?;
/// let norm = (&x * &x).sum(..)?;
/// let report = explain(&norm)?;
/// assert_eq!((report.kernels[0].kind, &report.kernels[0].fused[..]), ("reduce", &["mul".to_owned()][..]));
/// println!("{report}");
/// # Ok::<(), Error>(())
/// ```
pub fn explain(arrays: &impl Tree) -> Result<Explanation> {
    let (snapshot, mut kernels) = (Snapshot::take(&arrays.arrays())?, Vec::new());
    for step in Plan::new(&snapshot)?.steps {
        let Some(invocation) = &step.invocation else {
            report(&step, &mut kernels)?;
            continue;
        };
        let (routine, next) = invocation.routine(&snapshot.entries[invocation.call].array)?;
        routine.steps[next..].iter().try_for_each(|step| report(step, &mut kernels))?;
    }
    Ok(Explanation { kernels })
}

fn report(step: &Step, kernels: &mut Vec<KernelReport>) -> Result<()> {
    for kernel in &step.kernels {
        let (problem, formula, operations) = describe(kernel);
        let is_donated = |view: &View| matches!(step.slots[view.buffer], Slot::Write { donor: Some(_), .. });
        let views = kernel.inputs().into_iter().chain(kernel.outputs());
        kernels.push(KernelReport {
            kind: kernel.name(),
            problem,
            fused: formula.map_or(Vec::new(), op_names),
            device: step.device,
            plan: match fits_some_memory(kernel) {
                true => step.device.backend()?.plans(kernel).swap_remove(0),
                false => "none, as no memory holds its arrays".into(),
            },
            in_place: kernel.outputs().iter().any(is_donated),
            operations,
            bytes: views.map(View::bytes).fold(0, usize::saturating_add),
        });
    }
    Ok(())
}

/// Planners count in `usize`, and rely on allocation failing first where that could overflow.
fn fits_some_memory(kernel: &Kernel) -> bool {
    const MOST_BYTES: u64 = 1 << 45;
    kernel.inputs().into_iter().chain(kernel.outputs()).all(|view| view.bytes() as u64 <= MOST_BYTES)
}

/// The problem in words, the formula if there is one, and the count of operations.
fn describe(kernel: &Kernel) -> (String, Option<&Formula>, u128) {
    let View { dtype, layout, .. } = &kernel.outputs()[0];
    let (shape, size) = (&layout.shape, layout.size() as u128);
    let each = |formula: &Formula| op_names(formula).len() as u128;
    match kernel {
        Kernel::Map(map) => (format!("{dtype} {shape}"), Some(&map.formula), size * each(&map.formula)),
        Kernel::Reduce(reduce) => (
            format!("{:?} of {} over axes {:?}, to {dtype}", reduce.op, reduce.shape, reduce.axes),
            Some(&reduce.prologue),
            reduce.shape.size() as u128 * (each(&reduce.prologue) + 1),
        ),
        Kernel::Exchange(exchange) => {
            (format!("{:?} to {dtype} {shape}, as {:?}", exchange.op, exchange.group), None, 0)
        }
        Kernel::Scan(scan) => {
            (format!("{:?} of {dtype} {shape} along axis {}", scan.op, scan.axis), None, size)
        }
        Kernel::Rows(rows) => {
            let input = &rows.input.layout;
            (format!("{:?} of {dtype} {}", rows.op, input.shape), None, 4 * input.size() as u128)
        }
        Kernel::Matmul(matmul) => {
            let [_, _, k] = matmul.sizes();
            let per_element =
                2 * k as u128 + 2 * u128::from(matmul.addend.is_some()) + each(&matmul.epilogue);
            (
                format!("{} {}", matmul.a.dtype, product_sizes(matmul.sizes(), matmul.batch())),
                Some(&matmul.epilogue),
                size * per_element,
            )
        }
        Kernel::Conv(Conv { shape, input, epilogue, .. })
        | Kernel::WeightGradient(WeightGradient { shape, input, epilogue, .. }) => {
            let spread: u128 = shape.axes.iter().map(|axis| axis.input_dilation as u128).product();
            let terms =
                [shape.pixels(), shape.depth(), shape.groups * shape.filters].map(|count| count as u128);
            let operations = 2 * terms.iter().product::<u128>() / spread + size * each(epilogue);
            (format!("{} {shape}", input.dtype), Some(epilogue), operations)
        }
        Kernel::QuantizedMatmul(product) => {
            let Quantization { mode, group_size, bits } = product.weights.format;
            let (sizes, dtype) = (product_sizes(product.sizes(), product.batch()), product.dtype());
            (
                format!("{dtype} {sizes}, {mode:?} weights of {bits} bits in groups of {group_size}"),
                Some(&product.epilogue),
                size * (2 * product.sizes()[2] as u128 + each(&product.epilogue)),
            )
        }
        Kernel::Sort(sort) => (format!("{} {shape}", sort.input.dtype), None, size),
        // How much these leave out depends on values, so they count as dense.
        Kernel::MaskedMatmul(MaskedMatmul { factors, .. })
        | Kernel::GatheredMatmul(GatheredMatmul { factors, .. })
        | Kernel::SegmentedMatmul(SegmentedMatmul { factors, .. }) => {
            let (problem, _, operations) = describe(&Kernel::Matmul(factors.dense()));
            (problem, None, operations)
        }
        Kernel::Attention(Attention { attended, .. })
        | Kernel::AttentionGradient(AttentionGradient { attended, .. }) => {
            let sizes = attended.shape();
            let (depth, width) = (sizes.depth as u128, sizes.width as u128);
            let terms =
                if matches!(kernel, Kernel::Attention(_)) { depth + width } else { 3 * depth + 2 * width };
            let problem = format!("{dtype} {} to {}", attended.q.layout.shape, attended.v.layout.shape);
            (problem, None, 2 * terms * sizes.scores())
        }
        Kernel::Gather(gather) => {
            (format!("{dtype} {shape} at {} positions", gather.indices[0].values.layout.size()), None, 0)
        }
        Kernel::Scatter(Scatter { op, updates: View { layout: updates, .. }, .. }) => {
            (format!("{op:?} of {dtype} {} into {shape}", updates.shape), None, updates.size() as u128)
        }
    }
}

fn product_sizes([m, n, k]: [usize; 3], batch: &[usize]) -> String {
    let batch = if batch.is_empty() { String::new() } else { format!(", batch {}", Shape::from(batch)) };
    format!("m={m} n={n} k={k}{batch}")
}

fn op_names(formula: &Formula) -> Vec<String> {
    let names = formula.expr.instructions.iter().filter_map(|instruction| match instruction.op {
        Op::Input(_) | Op::Scalar(_) | Op::Product => None,
        Op::Cast(_) => Some(instruction.dtype.to_string()),
        Op::Unary(op, _) => Some(format!("{op:?}").to_lowercase()),
        Op::Binary(op, ..) => Some(format!("{op:?}").to_lowercase()),
        Op::Select(..) => Some("select".to_owned()),
    });
    names.collect()
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kernels.is_empty() {
            return writeln!(f, "nothing to run");
        }
        for (number, kernel) in (1..).zip(&self.kernels) {
            let place = if kernel.in_place { ", in place" } else { "" };
            writeln!(f, "{number}. {} on {}: {}{place}", kernel.kind, kernel.device, kernel.problem)?;
            if !kernel.fused.is_empty() {
                writeln!(f, "   fused: {}", kernel.fused.join(", "))?;
            }
            writeln!(f, "   plan:  {}", kernel.plan)?;
            writeln!(f, "   work:  {} operations, {} bytes", kernel.operations, kernel.bytes)?;
        }
        Ok(())
    }
}

/// The descriptions of those kernels, for a test to hand to any planner.
#[cfg(test)]
pub(crate) fn descriptions(arrays: &[crate::Array]) -> Result<Vec<Kernel>> {
    let steps = Plan::new(&Snapshot::take(arrays)?)?.steps;
    Ok(steps.iter().flat_map(|step| step.kernels.clone()).filter(fits_some_memory).collect())
}
