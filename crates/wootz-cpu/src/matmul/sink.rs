//! Where sums go: straight into memory, or through the epilogue while they are in cache.

use wootz_kernel::{BinaryOp, DType, Matmul, Op, Scalar};

use super::Task;
use super::problem::Problem;
use crate::data::{Array, Block, Matrix, MatrixMut, copy};
use crate::expr::{BLOCK, Program};
use crate::runtime::{Allocation, Launch, chunks};
use crate::simd::AnySimd;

/// The destination of every task's sums.
#[allow(clippy::large_enum_variant, reason = "boxing would add an allocation to every launch")]
pub enum Sink<'a> {
    /// Matrices with dense rows, which can hold partial sums meanwhile.
    Direct {
        simd: AnySimd,
        /// The first element of each.
        matrices: Array<'a>,
        shape: [usize; 2],
        pitch: isize,
    },
    /// Scaling, the addend, rounding and the formula.
    Epilogue { program: Program<'a>, dtype: DType, shape: [usize; 2], scratch: usize },
}

impl<'a> Sink<'a> {
    /// For the results of `problem`, which is `matmul` or, if `swapped`, its transpose.
    pub fn new(launch: &'a Launch<'a>, matmul: &Matmul, problem: &Problem, swapped: bool) -> Self {
        Self::plain(launch, matmul, problem, swapped)
            .unwrap_or_else(|| Self::epilogue(launch, matmul, problem, swapped))
    }

    /// The output itself, if the sums are all that it is to hold and its rows are dense.
    fn plain(launch: &Launch<'a>, matmul: &Matmul, problem: &Problem, swapped: bool) -> Option<Self> {
        let ([output], [only]) = (&matmul.outputs[..], &matmul.epilogue.expr.instructions[..]) else {
            return None;
        };
        if only.op != Op::Product || output.dtype.is_half() || matmul.alpha != 1.0 || matmul.addend.is_some()
        {
            return None;
        }
        let last = output.layout.rank() - 1;
        let mut axes = [problem.batch_axes..last, last..last + 1];
        if swapped {
            axes.reverse();
        }
        let [rows, columns] = axes.map(|axes| Array::in_order(launch, output, axes).walk().innermost());
        let matrices = Array::in_order(launch, output, 0..problem.batch_axes);
        let shape = problem.shape();
        ([rows.0, columns.0] == shape && columns.1 == 1).then_some(Sink::Direct {
            simd: launch.simd,
            matrices,
            shape,
            pitch: rows.1,
        })
    }

    /// Dense results, one after another, in `memory`.
    pub fn dense(launch: &Launch, memory: &'a Allocation, problem: &Problem) -> Self {
        let shape = problem.shape();
        let matrices = Array::every(shape[0] * shape[1], memory, problem.dtype.widened());
        Sink::Direct { simd: launch.simd, matrices, shape, pitch: shape[1] as isize }
    }

    fn epilogue(launch: &'a Launch<'a>, matmul: &Matmul, problem: &Problem, swapped: bool) -> Self {
        let (rank, dtype) = (matmul.a.layout.rank(), problem.dtype.widened());
        let place = if swapped { problem.batch_axes } else { rank - 1 };
        let mut program = Program::new(launch, (0..place).chain([rank - 1]).chain(place..rank - 1));
        let scaled = |program: &mut Program, x, factor: f64| match factor {
            1.0 => x,
            _ => {
                let factor = program.constant(Scalar::Float(factor), dtype);
                program.binary(BinaryOp::Mul, [x, factor], dtype)
            }
        };
        let sums = program.given(dtype);
        let mut product = scaled(&mut program, sums, matmul.alpha);
        if let Some(addend) = &matmul.addend {
            let c = program.load(&addend.c);
            let term = scaled(&mut program, c, addend.beta);
            product = program.binary(BinaryOp::Add, [product, term], dtype);
        }
        let product = program.cast(product, problem.dtype);
        let results = program.formula(&matmul.epilogue, Some(product));
        program.store(&results, &matmul.outputs);
        let shape = problem.shape();
        let scratch = program.seal(BLOCK.min(shape[0] * shape[1]), None);
        Sink::Epilogue { program, dtype, shape, scratch }
    }

    /// The dtype of the sums.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Direct { matrices, .. } => matrices.dtype(),
            Self::Epilogue { dtype, .. } => *dtype,
        }
    }

    /// The bytes of scratch memory that [`finish`](Self::finish) needs.
    pub fn scratch(&self) -> usize {
        if let Self::Epilogue { scratch, .. } = self { *scratch } else { 0 }
    }

    /// Whether sums can be written in place.
    pub fn is_direct(&self) -> bool {
        matches!(self, Self::Direct { .. })
    }

    /// The place of a task's sums, if they can be written there.
    ///
    /// # Safety
    ///
    /// Nothing else uses that part of the results meanwhile.
    pub unsafe fn direct(&self, task: &Task) -> Option<MatrixMut<'a>> {
        let Self::Direct { matrices, shape, pitch, .. } = self else { return None };
        // SAFETY: whoever made the sink checked these axes, and the caller promises the rest.
        Some(unsafe {
            let whole = matrices.matrix_at(task.result, *shape, [*pitch, 1]);
            MatrixMut::assume_exclusive(whole.part(task.rows.clone(), task.columns.clone()))
        })
    }

    /// Takes a task's finished sums, which are dense.
    ///
    /// # Safety
    ///
    /// As for [`direct`](Self::direct).
    pub unsafe fn finish(&self, task: &Task, sums: &[u8], scratch: &mut [u8]) {
        let (dtype, width) = (self.dtype(), task.columns.len());
        match self {
            Self::Direct { simd, .. } => {
                // SAFETY: the caller's promise.
                let into = unsafe { self.direct(task) }.expect("the sink is direct");
                copy(*simd, Matrix::new(sums, dtype, [task.rows.len(), width], width), into);
            }
            Self::Epilogue { program, shape, .. } => {
                let (mut sums, first) = (sums, task.result * shape[0]);
                for rows in chunks(first + task.rows.start..first + task.rows.end, (BLOCK / width).max(1)) {
                    for columns in chunks(task.columns.clone(), BLOCK) {
                        let block = Block::of(rows.clone(), columns, shape[1]);
                        let given =
                            sums.split_off(..block.size() * dtype.size()).expect("the sums cover the task");
                        // SAFETY: the caller's promise.
                        unsafe { program.write(block, given, scratch) };
                    }
                }
            }
        }
    }
}
