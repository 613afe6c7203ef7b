//! Where sums go: straight into memory, or through the epilogue while they are in cache.

use wootz_kernel::{BinaryOp, DType, Matmul, Op, Scalar, View};

use super::Task;
use super::problem::Problem;
use crate::data::{Array, Block, Matrix, MatrixMut, Walk, copy};
use crate::expr::{BLOCK, Program};
use crate::runtime::{Allocation, Launch, chunks};
use crate::simd::AnySimd;

/// Results that lie in memory as matrices with dense rows.
struct Results<'a> {
    /// The first element of each.
    firsts: Array<'a>,
    pitch: isize,
}

impl<'a> Results<'a> {
    fn of(launch: &Launch<'a>, output: &View, problem: &Problem, swapped: bool) -> Option<Self> {
        let last = output.layout.rank() - 1;
        let mut axes = [problem.batch_axes..last, last..last + 1];
        if swapped {
            axes.reverse();
        }
        let [rows, columns] = axes.map(|axes| Walk::new(&output.layout, axes).innermost());
        ([rows.0, columns.0] == problem.shape() && columns.1 == 1).then(|| Results {
            firsts: Array::in_order(launch, output, 0..problem.batch_axes),
            pitch: rows.1,
        })
    }
}

/// The destination of every task's sums.
pub struct Sink<'a> {
    simd: AnySimd,
    shape: [usize; 2],
    /// The first output, if its rows are dense. They are if there is no epilogue.
    results: Option<Results<'a>>,
    /// Scaling, the addend, rounding and the formula.
    epilogue: Option<Program<'a>>,
    /// The dtype of the sums.
    pub dtype: DType,
    /// The bytes of scratch memory that [`finish`](Self::finish) needs.
    pub scratch: usize,
}

impl<'a> Sink<'a> {
    /// For the results of `problem`, which is `matmul` or, if `swapped`, its transpose.
    pub fn new(launch: &'a Launch<'a>, matmul: &Matmul, problem: &Problem, swapped: bool) -> Self {
        let mut sink =
            Sink::plain(launch, problem, Results::of(launch, &matmul.outputs[0], problem, swapped));
        let is_plain = matches!((&matmul.epilogue.expr.instructions[..], &matmul.outputs[..]), ([only], [_]) if only.op == Op::Product);
        if !is_plain
            || problem.dtype.is_half()
            || matmul.alpha != 1.0
            || matmul.addend.is_some()
            || sink.results.is_none()
        {
            let last = matmul.a.layout.rank() - 1;
            let place = if swapped { problem.batch_axes } else { last };
            let program =
                sink.epilogue.insert(Program::new(launch, (0..place).chain([last]).chain(place..last)));
            add_epilogue(program, matmul);
            sink.scratch = program.seal(BLOCK.min(sink.shape[0] * sink.shape[1]), None);
        }
        sink
    }

    /// For dense sums, one matrix after another, in `memory`.
    pub fn dense(launch: &Launch, memory: &'a Allocation, problem: &Problem) -> Self {
        let [rows, columns] = problem.shape();
        let firsts = Array::every(rows * columns, memory, problem.dtype.widened());
        Sink::plain(launch, problem, Some(Results { firsts, pitch: columns as isize }))
    }

    fn plain(launch: &Launch, problem: &Problem, results: Option<Results<'a>>) -> Self {
        let (simd, shape, dtype) = (launch.simd, problem.shape(), problem.dtype.widened());
        Sink { simd, shape, results, epilogue: None, dtype, scratch: 0 }
    }

    /// Whether sums are written in place, with no call of [`finish`](Self::finish).
    pub fn is_direct(&self) -> bool {
        self.epilogue.is_none()
    }

    /// A task's part of the first output, if its rows are dense.
    ///
    /// # Safety
    ///
    /// No other thread uses that part meanwhile.
    pub unsafe fn destination(&self, task: &Task) -> Option<Matrix<'a>> {
        let Results { firsts, pitch } = self.results.as_ref()?;
        // SAFETY: these are the axes that `firsts` left out, and the caller promises the rest.
        let whole = unsafe { firsts.matrix_at(task.result, self.shape, [*pitch, 1]) };
        Some(whole.part(task.rows.clone(), task.columns.clone()))
    }

    /// The place of a task's sums, if they are written in place.
    ///
    /// # Safety
    ///
    /// Nothing else uses that part of the results meanwhile.
    pub unsafe fn direct(&self, task: &Task) -> Option<MatrixMut<'a>> {
        // SAFETY: the caller's promise; and the elements of an output are distinct.
        self.is_direct()
            .then(|| unsafe { MatrixMut::assume_exclusive(self.destination(task).expect("rows are dense")) })
    }

    /// Takes a task's finished sums, which are dense.
    ///
    /// # Safety
    ///
    /// As for [`direct`](Self::direct).
    pub unsafe fn finish(&self, task: &Task, mut sums: &[u8], scratch: &mut [u8]) {
        let (width, first) = (task.columns.len(), task.result * self.shape[0]);
        let Some(program) = &self.epilogue else {
            // SAFETY: the caller's promise.
            let into = unsafe { self.direct(task) }.expect("there is no epilogue");
            return copy(self.simd, Matrix::new(sums, self.dtype, [task.rows.len(), width], width), into);
        };
        for rows in chunks(first + task.rows.start..first + task.rows.end, (BLOCK / width).max(1)) {
            for columns in chunks(task.columns.clone(), BLOCK) {
                let block = Block::of(rows.clone(), columns, self.shape[1]);
                let given =
                    sums.split_off(..block.size() * self.dtype.size()).expect("the sums cover the task");
                // SAFETY: the caller's promise.
                unsafe { program.write(block, given, scratch) };
            }
        }
    }
}

fn add_epilogue(program: &mut Program, matmul: &Matmul) {
    let dtype = matmul.a.dtype.widened();
    let scaled = |program: &mut Program, x, factor: f64| match factor {
        1.0 => x,
        _ => {
            let factor = program.constant(Scalar::Float(factor), dtype);
            program.binary(BinaryOp::Mul, [x, factor], dtype)
        }
    };
    let sums = program.given(dtype);
    let mut product = scaled(program, sums, matmul.alpha);
    if let Some(addend) = &matmul.addend {
        let c = program.load(&addend.c);
        let term = scaled(program, c, addend.beta);
        product = program.binary(BinaryOp::Add, [product, term], dtype);
    }
    let product = program.cast(product, matmul.a.dtype);
    let results = program.formula(&matmul.epilogue, Some(product));
    program.store(&results, &matmul.outputs);
}
