//! Where sums go: straight into memory, or through the epilogue while they are in cache.

use wootz_kernel::{BinaryOp, DType, Formula, Matmul, Op, ReduceOp, Result, Scalar, View};

use super::Task;
use super::problem::Problem;
use crate::data::{Array, Block, Matrix, MatrixMut, Walk, copy};
use crate::expr::{BLOCK, Program};
use crate::kernels::{folder, for_each_unit};
use crate::runtime::{Allocation, Launch, carve, chunks, piece, scratch_bytes};
use crate::simd::AnySimd;

/// Results that lie in memory as matrices with dense rows.
struct Results<'a> {
    /// The first element of each.
    firsts: Array<'a>,
    pitch: isize,
}

impl<'a> Results<'a> {
    fn of(
        launch: &Launch<'a>,
        output: &View,
        shape: [usize; 2],
        batch_axes: usize,
        swapped: bool,
    ) -> Option<Self> {
        let last = output.layout.rank() - 1;
        let mut axes = [batch_axes..last, last..last + 1];
        if swapped {
            axes.reverse();
        }
        let [rows, columns] = axes.map(|axes| Walk::new(&output.layout, axes).innermost());
        ([rows.0, columns.0] == shape && columns.1 == 1)
            .then(|| Results { firsts: Array::in_order(launch, output, 0..batch_axes), pitch: rows.1 })
    }
}

/// The destination of every task's sums.
pub struct Sink<'a> {
    simd: AnySimd,
    shape: [usize; 2],
    /// The first output, if its rows are dense. They are if there is no epilogue.
    results: Option<Results<'a>>,
    /// Scaling, the addend, rounding and the formula. It is boxed, as moving its bulk would slow a small product that has none.
    epilogue: Option<Box<Program<'a>>>,
    /// The dtype of the sums.
    pub dtype: DType,
    /// The bytes of scratch memory that [`finish`](Self::finish) needs.
    pub scratch: usize,
}

impl<'a> Sink<'a> {
    /// For the results of `problem`, which is `matmul` or, if `swapped`, its transpose.
    pub fn new(launch: &'a Launch<'a>, matmul: &Matmul, problem: &Problem, swapped: bool) -> Self {
        let results = Results::of(launch, &matmul.outputs[0], problem.shape(), problem.batch_axes, swapped);
        let mut sink = Sink::plain(launch, problem.shape(), problem.dtype.widened(), results);
        if !sink.can_skip(&matmul.epilogue, problem.dtype) || matmul.alpha != 1.0 || matmul.addend.is_some() {
            let last = matmul.a.layout.rank() - 1;
            let place = if swapped { problem.batch_axes } else { last };
            let program = sink
                .epilogue
                .insert(Box::new(Program::new(launch, (0..place).chain([last]).chain(place..last))));
            add_epilogue(program, matmul);
            sink.scratch = program.seal(BLOCK.min(sink.shape[0] * sink.shape[1]), None);
        }
        sink
    }

    /// For one matrix of sums, which are rounded to `dtype` and go through `epilogue`.
    pub fn of_matrix(launch: &'a Launch<'a>, epilogue: &Formula, outputs: &[View], dtype: DType) -> Self {
        let shape = [0, 1].map(|axis| outputs[0].layout.shape[axis]);
        let results = Results::of(launch, &outputs[0], shape, 0, false);
        let mut sink = Sink::plain(launch, shape, dtype.widened(), results);
        if !sink.can_skip(epilogue, dtype) {
            let program = sink.epilogue.insert(Box::new(Program::new(launch, 0..2)));
            let sums = program.given(sink.dtype);
            let product = program.cast(sums, dtype);
            let results = program.formula(epilogue, Some(product));
            program.store(&results, outputs);
            sink.scratch = program.seal(BLOCK.min(shape[0] * shape[1]), None);
        }
        sink
    }

    /// For dense sums, one matrix after another, in `memory`.
    pub fn dense(launch: &Launch, memory: &'a Allocation, shape: [usize; 2], dtype: DType) -> Self {
        let firsts = Array::every(shape[0] * shape[1], memory, dtype);
        Sink::plain(launch, shape, dtype, Some(Results { firsts, pitch: shape[1] as isize }))
    }

    fn plain(launch: &Launch, shape: [usize; 2], dtype: DType, results: Option<Results<'a>>) -> Self {
        Sink { simd: launch.simd, shape, results, epilogue: None, dtype, scratch: 0 }
    }

    /// Whether the sums themselves are the only result of `epilogue`, and can be written where it goes.
    fn can_skip(&self, epilogue: &Formula, dtype: DType) -> bool {
        let is_plain = matches!(&epilogue.expr.instructions[..], [only] if only.op == Op::Product);
        is_plain && epilogue.expr.results.len() == 1 && dtype == self.dtype && self.results.is_some()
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
        // SAFETY: the caller's promise.
        unsafe { self.direct_every(1, task) }
    }

    /// The same for just the first of every `step` rows of a task.
    ///
    /// # Safety
    ///
    /// Nothing else uses those rows of the task meanwhile.
    pub unsafe fn direct_every(&self, step: usize, task: &Task) -> Option<MatrixMut<'a>> {
        // SAFETY: the caller's promise; and the elements of an output are distinct.
        self.is_direct().then(|| unsafe {
            MatrixMut::assume_exclusive(self.destination(task).expect("rows are dense").every(step))
        })
    }

    /// Takes a task's finished sums, which are dense.
    ///
    /// # Safety
    ///
    /// As for [`direct`](Self::direct).
    pub unsafe fn finish(&self, task: &Task, sums: &[u8], scratch: &mut [u8]) {
        // SAFETY: the caller's promise.
        unsafe { self.finish_every(1, task, sums, scratch) };
    }

    /// The same for just the first of every `step` rows of a task.
    ///
    /// # Safety
    ///
    /// Nothing else uses those rows of the task meanwhile.
    pub unsafe fn finish_every(&self, step: usize, task: &Task, mut sums: &[u8], scratch: &mut [u8]) {
        let (height, width) = (task.rows.len().div_ceil(step), task.columns.len());
        let Some(program) = &self.epilogue else {
            // SAFETY: the caller's promise.
            let into = unsafe { self.direct_every(step, task) }.expect("there is no epilogue");
            return copy(self.simd, Matrix::new(sums, self.dtype, [height, width], width), into);
        };
        let (first, pitch) =
            ((task.result * self.shape[0] + task.rows.start) * self.shape[1], step * self.shape[1]);
        for rows in chunks(0..height, (BLOCK / width).max(1)) {
            for columns in chunks(task.columns.clone(), BLOCK) {
                let block = Block::of(rows.clone(), first + columns.start..first + columns.end, pitch);
                let given =
                    sums.split_off(..block.size() * self.dtype.size()).expect("the sums cover the task");
                // SAFETY: the caller's promise.
                unsafe { program.write(block, given, scratch) };
            }
        }
    }

    /// Takes a task whose sums are empty.
    ///
    /// # Safety
    ///
    /// As for [`direct`](Self::direct).
    pub unsafe fn clear(&self, task: &Task, scratch: &mut [u8]) {
        static ZEROS: [u64; BLOCK] = [0; BLOCK];
        for rows in chunks(task.rows.clone(), (BLOCK / task.columns.len()).max(1)) {
            for columns in chunks(task.columns.clone(), BLOCK) {
                let part = Task { rows: rows.clone(), columns, ..task.clone() };
                // SAFETY: the caller's promise.
                unsafe { self.finish(&part, bytemuck::cast_slice(&ZEROS), scratch) };
            }
        }
    }

    /// Takes all results at once, as the sums in order of `splits` dense parts.
    pub fn add_up(&self, launch: &Launch, partials: &[u8], splits: usize) -> Result<()> {
        let ([height, width], size) = (self.shape, self.dtype.size());
        let fold = folder(self.simd, ReduceOp::Sum, self.dtype);
        let block = [(BLOCK / width).max(1), width.min(BLOCK)];
        let (down, across) = (height.div_ceil(block[0]), width.div_ceil(block[1]));
        let (parts, batch) =
            ([BLOCK * size, self.scratch], partials.len() / splits / (height * width * size));
        for_each_unit(launch, batch * down * across, scratch_bytes(&parts), |unit, scratch| {
            let (result, rows) = (unit / across / down, piece(unit / across % down, block[0], height));
            let columns = piece(unit % across, block[1], width);
            let start = ((result * height + rows.start) * width + columns.start) * size;
            let [sums, registers] = carve(scratch, [rows.len() * columns.len() * size, parts[1]]);
            for (split, partial) in partials.chunks_exact(partials.len() / splits).enumerate() {
                let partial = &partial[start..][..sums.len()];
                if split == 0 { sums.copy_from_slice(partial) } else { fold.accumulate(partial, sums) }
            }
            // SAFETY: the units are disjoint, and each is one task's.
            unsafe { self.finish(&Task { result, rows, columns, depth: 0..0 }, sums, registers) };
        })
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
