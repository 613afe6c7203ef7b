//! Kernel descriptions for the tests and the sweep.
#![allow(dead_code, reason = "each program that includes this uses a part of it")]

pub mod attention;
pub mod conv;
pub mod indexing;
pub mod quantized;
pub mod sparse;

use wootz_kernel::BinaryOp::{Add, Max, Mul};
use wootz_kernel::{
    Addend, Backend, BinaryOp, Buffer, DType, Formula, Input, Kernel, Layout, Map, Matmul, Op, Scalar,
    UnaryOp, Value, View,
};

pub fn dense(buffer: usize, dtype: DType, shape: &[usize]) -> View {
    View { buffer, dtype, layout: Layout::contiguous(shape) }
}

pub fn binary(formula: &mut Formula, op: BinaryOp, x: Value, y: Value) -> Value {
    let dtype = op.result(formula.expr.dtype(x)).expect("the operation takes this dtype");
    formula.expr.push(Op::Binary(op, x, y), dtype)
}

pub fn with_constant(formula: &mut Formula, op: BinaryOp, x: Value, constant: f64) -> Value {
    let constant = formula.scalar(Scalar::Float(constant), formula.expr.dtype(x));
    binary(formula, op, x, constant)
}

/// The formula whose result `build` makes of each element's position in `shape`, as `int64`.
pub fn of_positions(shape: &[usize], build: impl FnOnce(&mut Formula, Value) -> Value) -> Formula {
    let mut formula = Formula::default();
    let position = formula.input(Input::Offsets(Layout::contiguous(shape)));
    let result = build(&mut formula, position);
    formula.expr.results.push(result);
    formula
}

/// A buffer of `count` elements, each of which `build` makes of its position.
pub fn generate(
    backend: &dyn Backend,
    dtype: DType,
    count: usize,
    build: impl FnOnce(&mut Formula, Value) -> Value,
) -> Buffer {
    let formula = of_positions(&[count], |formula, position| {
        let value = build(formula, position);
        formula.expr.push(Op::Cast(value), dtype)
    });
    let buffers = [backend.allocate(count * dtype.size()).unwrap()];
    launch(backend, &Kernel::Map(Map { formula, outputs: vec![dense(0, dtype, &[count])] }), &buffers, 0);
    buffers[0].clone()
}

/// Numbers from -1 to 1.
pub fn random(backend: &dyn Backend, dtype: DType, count: usize, seed: usize) -> Buffer {
    generate(backend, dtype, count, |formula, position| {
        let counter = formula.expr.push(Op::Cast(position), DType::U64);
        let bits = with_constant(formula, BinaryOp::Threefry, counter, seed as f64);
        let signed = formula.expr.push(Op::Cast(bits), DType::I32);
        let real = formula.expr.push(Op::Cast(signed), DType::F32);
        with_constant(formula, Mul, real, 0.5f64.powi(31))
    })
}

pub fn launch(backend: &dyn Backend, kernel: &Kernel, buffers: &[Buffer], plan: usize) {
    for view in kernel.inputs().into_iter().chain(kernel.outputs()) {
        assert!(view.layout.span().end * view.dtype.size() <= buffers[view.buffer].size());
    }
    // SAFETY: every view lies inside its buffer, and callers own the buffers and draw valid kernels.
    if let Some(check) = unsafe { backend.launch(kernel, buffers, plan) }.unwrap() {
        check.wait().unwrap();
    }
}

/// What follows a product.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Plain,
    /// `alpha` and `beta`, with a whole matrix for `c`.
    Scaled,
    /// A row for `c`.
    Bias,
    /// That, then the tanh form of GELU in nine steps.
    BiasGelu,
    BiasRelu,
    /// Adds a whole matrix to the rounded product.
    Residual,
}

/// A product of dense operands in buffers 0 and 1. Its output is buffer 2, and the ending reads buffer 3.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub dtype: DType,
    pub batch: usize,
    /// `[m, n, k]`.
    pub sizes: [usize; 3],
    /// Whether `a`, and whether `b`, is stored column by column.
    pub transposed: [bool; 2],
    pub ending: Ending,
    pub allow_tf32: bool,
}

impl Problem {
    /// `layout` has a letter for each operand: `t` if it is transposed, else `n`.
    pub fn new(dtype: DType, sizes: [usize; 3], layout: &str) -> Problem {
        let transposed = [layout.starts_with('t'), layout.ends_with('t')];
        Problem { dtype, batch: 1, sizes, transposed, ending: Ending::Plain, allow_tf32: false }
    }

    pub fn then(self, ending: Ending) -> Problem {
        Problem { ending, ..self }
    }

    /// The elements in each of the four buffers.
    pub fn counts(&self) -> [usize; 4] {
        let ([m, n, k], batch) = (self.sizes, self.batch);
        let further =
            if matches!(self.ending, Ending::Scaled | Ending::Residual) { batch * m * n } else { n };
        [batch * m * k, batch * k * n, batch * m * n, further]
    }

    pub fn kernel(&self) -> Kernel {
        Kernel::Matmul(self.matmul())
    }

    pub fn matmul(&self) -> Matmul {
        let Problem { dtype, batch, sizes: [m, n, k], allow_tf32, .. } = *self;
        let operand = |buffer: usize, rows, columns| match self.transposed[buffer] {
            true => {
                View { buffer, dtype, layout: Layout::contiguous(&[batch, columns, rows]).select([0, 2, 1]) }
            }
            false => dense(buffer, dtype, &[batch, rows, columns]),
        };
        let whole = dense(3, dtype, &[batch, m, n]);
        let row = whole.with_layout(Layout::contiguous(&[n]).broadcast(&[batch, m, n]));
        let (alpha, addend) = match self.ending {
            Ending::Plain | Ending::Residual => (1.0, None),
            Ending::Scaled => (0.5, Some(Addend { c: whole.clone(), beta: 2.0 })),
            Ending::Bias | Ending::BiasGelu | Ending::BiasRelu => (1.0, Some(Addend { c: row, beta: 1.0 })),
        };
        let mut epilogue = Formula::product(dtype);
        epilogue.expr.results[0] = match self.ending {
            Ending::Plain | Ending::Scaled | Ending::Bias => 0,
            Ending::BiasGelu => gelu(&mut epilogue, 0),
            Ending::BiasRelu => with_constant(&mut epilogue, Max, 0, 0.0),
            Ending::Residual => {
                let residual = epilogue.input(Input::Array(whole));
                binary(&mut epilogue, Add, 0, residual)
            }
        };
        let outputs = vec![dense(2, dtype, &[batch, m, n])];
        Matmul { a: operand(0, m, k), b: operand(1, k, n), alpha, addend, allow_tf32, epilogue, outputs }
    }
}

impl From<Problem> for Kernel {
    fn from(problem: Problem) -> Kernel {
        problem.kernel()
    }
}

fn gelu(formula: &mut Formula, x: Value) -> Value {
    let scaled = with_constant(formula, Mul, x, 0.044715);
    let cube = (0..2).fold(scaled, |power, _| binary(formula, Mul, power, x));
    let sum = binary(formula, Add, x, cube);
    let argument = with_constant(formula, Mul, sum, 0.7978845608);
    let tanh = formula.expr.push(Op::Unary(UnaryOp::Tanh, argument), formula.expr.dtype(x));
    let (gate, half) = (with_constant(formula, Add, tanh, 1.0), with_constant(formula, Mul, x, 0.5));
    binary(formula, Mul, half, gate)
}
