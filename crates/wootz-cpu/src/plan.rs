//! The plans of every kernel. For all but products, convolutions and attention, a plan is a number of threads.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;

use wootz_kernel::{
    Attention, AttentionGradient, BinaryOp, Conv, Formula, Kernel, Op, RowsOp, UnaryOp, WeightGradient,
};

use crate::matmul::{self, Machine, Problem, quantized, sparse};
use crate::{Cpu, attention, conv};

/// The least work, in cycles, that is worth handing to another thread. Measured on AMD Zen 5.
const LEAST_SHARE: f64 = 15_000.0;
/// Reading or writing a byte, in cycles.
const BYTE: f64 = 0.03;

/// How a kernel is run.
#[derive(Clone, Copy)]
pub enum Plan {
    /// Block by block, on this many threads.
    Blocks(usize),
    /// A matrix product.
    Matmul(Problem, matmul::Plan),
    /// A convolution, or its weight gradient.
    Conv(conv::Problem, conv::Strategy),
    /// Attention, or its gradient.
    Attention(attention::Plan),
}

impl Plan {
    /// The legal plan of this rank, the cheapest being 0.
    pub fn ranked(cpu: &Cpu, kernel: &Kernel, rank: usize) -> Option<Plan> {
        let of_product = |(problem, plan)| Plan::Matmul(problem, plan);
        match kernel {
            Kernel::Matmul(matmul) => {
                let problem = Problem::new(matmul);
                let plan = matmul::ranked_plan(&problem, &Machine::new(cpu, &problem), rank)?;
                return Some(Plan::Matmul(problem, plan));
            }
            Kernel::MaskedMatmul(product) => return sparse::masked_plan(cpu, product, rank).map(of_product),
            Kernel::GatheredMatmul(product) => {
                return sparse::gathered_plan(cpu, product, None, rank).map(of_product);
            }
            Kernel::QuantizedMatmul(product) => {
                return quantized::quantized_plan(cpu, product, rank).map(of_product);
            }
            Kernel::SegmentedMatmul(product) => {
                return sparse::segmented_plan(cpu, product, rank).map(of_product);
            }
            Kernel::Attention(Attention { attended, .. })
            | Kernel::AttentionGradient(AttentionGradient { attended, .. }) => {
                let is_gradient = matches!(kernel, Kernel::AttentionGradient(_));
                return attention::Plan::ranked(attended, is_gradient, cpu.threads, rank)
                    .map(Plan::Attention);
            }
            _ => {}
        }
        if let Kernel::Conv(Conv { shape, input, .. })
        | Kernel::WeightGradient(WeightGradient { shape, input, .. }) = kernel
        {
            let is_gradient = matches!(kernel, Kernel::WeightGradient(_));
            let has_dense_pixels = input.layout.strides[4] == 1;
            let problem = conv::Problem { shape: *shape, dtype: input.dtype, is_gradient, has_dense_pixels };
            return Some(Plan::Conv(problem, conv::Strategy::ranked(cpu, &problem, rank)?));
        }
        let most = cpu.threads;
        let best = ((shareable_cycles(kernel) / LEAST_SHARE) as usize).clamp(1, most);
        match rank {
            0 => Some(Plan::Blocks(best)),
            1 if most > 1 => Some(Plan::Blocks(if best == 1 { most } else { 1 })),
            _ => None,
        }
    }

    /// The most threads that it uses.
    pub fn threads(&self) -> usize {
        match self {
            Self::Blocks(threads)
            | Self::Matmul(_, matmul::Plan { threads, .. })
            | Self::Attention(attention::Plan { threads, .. }) => *threads,
            Self::Conv(_, strategy) => strategy.threads(),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocks(_) => write!(f, "blocks")?,
            Self::Matmul(_, plan) => write!(f, "{plan}")?,
            Self::Attention(plan) => write!(f, "{plan}")?,
            Self::Conv(_, strategy) => write!(f, "{strategy}")?,
        }
        write!(f, ", {} thread{}", self.threads(), if self.threads() == 1 { "" } else { "s" })
    }
}

/// Of plans with their costs, the cheapest of each kind, in the order of their costs.
pub fn best_of_each_kind<P, Kind: PartialEq>(
    costed: impl Iterator<Item = (f64, P)>,
    kind: impl Fn(&P) -> Kind,
) -> Vec<P> {
    let mut best: Vec<(f64, P)> = Vec::new();
    for (cost, plan) in costed {
        match best.iter_mut().find(|(_, rival)| kind(rival) == kind(&plan)) {
            Some(rival) if cost < rival.0 => *rival = (cost, plan),
            Some(_) => {}
            None => best.push((cost, plan)),
        }
    }
    best.sort_by(|a, b| a.0.total_cmp(&b.0));
    best.into_iter().map(|(_, plan)| plan).collect()
}

/// The plans of the latest problems. Programs repeat their shapes, and planning takes longer than a small
/// product.
pub struct Remembered<Question, Answer>(RefCell<VecDeque<(Question, Vec<Answer>)>>);

impl<Question: PartialEq, Answer: Copy> Remembered<Question, Answer> {
    const MOST: usize = 128;

    /// Knows nothing yet.
    pub const fn new() -> Self {
        Remembered(RefCell::new(VecDeque::new()))
    }

    /// One of the answers that `plans` gives, or gave.
    pub fn ranked(
        &self,
        question: Question,
        rank: usize,
        plans: impl FnOnce() -> Vec<Answer>,
    ) -> Option<Answer> {
        let mut latest = self.0.borrow_mut();
        let known = latest.iter().position(|known| known.0 == question);
        if known.is_none() {
            latest.truncate(Self::MOST - 1);
            latest.push_front((question, plans()));
        }
        latest[known.unwrap_or(0)].1.get(rank).copied()
    }
}

/// Roughly how much work there is for threads to share.
fn shareable_cycles(kernel: &Kernel) -> f64 {
    let (elements, each) = match kernel {
        Kernel::Map(map) => {
            let written: usize = map.outputs.iter().map(|view| view.dtype.size()).sum();
            (map.outputs[0].layout.size(), formula_cycles(&map.formula) + written as f64 * BYTE)
        }
        Kernel::Reduce(reduce) => (reduce.shape.size(), formula_cycles(&reduce.prologue) + 0.05),
        Kernel::Scan(scan) => (scan.input.layout.size(), 4.0),
        Kernel::Rows(rows) => {
            let exponentiates = matches!(rows.op, RowsOp::Softmax | RowsOp::LogSumExp);
            (rows.input.layout.size(), if exponentiates { 1.0 } else { 0.4 })
        }
        Kernel::Gather(gather) => {
            let copying = gather.output.bytes() as f64 * 2.0 * BYTE;
            return copying + gather.indices[0].values.layout.size() as f64 * 8.0;
        }
        Kernel::Scatter(scatter) => {
            let copied = if scatter.is_in_place() { 0 } else { scatter.output.bytes() };
            let moving =
                (copied + scatter.updates.layout.size() * scatter.updates.dtype.size()) as f64 * 2.0 * BYTE;
            return moving + scatter.rows.size() as f64 * 3.0;
        }
        Kernel::Sort(sort) => (sort.input.layout.size(), 20.0),
        _ => return 0.0,
    };
    elements as f64 * each
}

/// The cycles of a formula for one element.
fn formula_cycles(formula: &Formula) -> f64 {
    use BinaryOp::*;
    use UnaryOp::*;
    let each = formula.expr.instructions.iter().map(|instruction| match instruction.op {
        Op::Scalar(_) => 0.0,
        Op::Input(_) => instruction.dtype.size() as f64 * BYTE,
        Op::Binary(FloorDiv | Rem, ..) => 15.0,
        Op::Unary(Expm1 | Log | Log2 | Log10 | Log1p | Sin | Cos | Tan | ErfInv, _) => 2.0,
        Op::Unary(Asinh | Acosh | Atanh, _) | Op::Binary(Pow | LogAddExp | Threefry, ..) => 3.0,
        Op::Unary(Asin | Acos | Atan | Sinh | Cosh, _) | Op::Binary(Atan2, ..) => 1.0,
        Op::Unary(Exp | Tanh | Erf | Sigmoid | Sqrt | Rsqrt, _) | Op::Binary(Div, ..) => 0.7,
        _ => 0.1,
    });
    each.sum()
}
