//! Running a program over one block.
//!
//! A step's values are a slice, wherever that lies: in a register, an input, an output or the step itself.
//! A slice of one element stands for a whole block of it, and what is computed from such alone is computed
//! once.

use bytemuck::{bytes_of, cast_slice_mut};
use smallvec::SmallVec;

use super::binary::binary;
use super::program::{Action, Instruction, Program, Step};
use super::unary::unary;
use super::{cast, loops};
use crate::data::{Block, Walk};
use crate::number::with_number;
use crate::simd::with_simd;

/// A program's work on one block.
struct Frame<'r, 'a> {
    program: &'r Program<'a>,
    block: Block,
    /// Exclusively borrowed for `'r`.
    registers: *mut u8,
    /// The values of each step so far. They hold until the step's last use.
    values: SmallVec<[*const [u8]; 64]>,
}

impl Program<'_> {
    /// The values of `result` over a block, for a program that stores nothing.
    pub fn evaluate<'r>(&'r self, block: Block, result: Step, scratch: &'r mut [u8]) -> &'r [u8] {
        assert!(self.outputs.is_empty());
        let mut frame = Frame::new(self, block, scratch);
        // SAFETY: there is no output to write, and `seal` keeps the result to the end.
        unsafe {
            frame.run(&[]);
            frame.spread(result, 0)
        }
    }

    /// Computes a block of every output, with `given` as the values of [`Program::given`].
    ///
    /// # Safety
    ///
    /// Nothing else uses these positions of the outputs meanwhile.
    pub unsafe fn write(&self, block: Block, given: &[u8], scratch: &mut [u8]) {
        let mut frame = Frame::new(self, block, scratch);
        // SAFETY: the caller's promise.
        unsafe { frame.run(given) };
        for (result, output) in &self.outputs {
            // SAFETY: `seal` keeps results to the end, and `store` saw to it that none lies in an output
            // other than its own. The caller promises the rest.
            unsafe {
                let values = frame.spread(*result, 0);
                if !output.locate(block).is_some_and(|memory| std::ptr::addr_eq(memory, values)) {
                    output.write(self.launch.simd, block, values);
                }
            }
        }
    }
}

impl<'r, 'a> Frame<'r, 'a> {
    #[inline]
    fn new(program: &'r Program<'a>, block: Block, scratch: &'r mut [u8]) -> Self {
        assert!(program.registers * program.register_bytes <= scratch.len());
        Frame { program, block, registers: scratch.as_mut_ptr(), values: SmallVec::new() }
    }

    #[inline]
    fn register(&self, register: usize, bytes: usize) -> *mut [u8] {
        assert!(bytes <= self.program.register_bytes);
        std::ptr::slice_from_raw_parts_mut(
            self.registers.wrapping_add(register * self.program.register_bytes),
            bytes,
        )
    }

    /// A step's values at every position, in a spare register if they were just one.
    ///
    /// # Safety
    ///
    /// The step's last use has not passed, and nothing else uses that spare register.
    #[inline]
    unsafe fn spread(&self, step: Step, spare: usize) -> &'r [u8] {
        // SAFETY: the caller's promise.
        let (values, dtype) = (unsafe { &*self.values[usize::from(step.0)] }, self.program.dtype(step));
        let bytes = self.block.size() * dtype.size();
        if values.len() == bytes {
            return values;
        }
        // SAFETY: the caller's promise.
        let out = unsafe { &mut *self.register(spare, bytes) };
        with_simd!(self.program.launch.simd, simd => with_number!(bits dtype, T => loops::fill::<T>(simd, values, out)));
        out
    }

    /// # Safety
    ///
    /// Nothing else uses this block of the outputs.
    unsafe fn run(&mut self, given: &'r [u8]) {
        for step in &self.program.steps {
            let in_place = match &step.action {
                Action::Constant(bits) => Some(&bytes_of(bits)[..step.dtype.size()]),
                Action::Given => Some(given),
                Action::Load(input) => self.program.inputs[usize::from(*input)].borrow(self.block),
                _ => None,
            };
            // SAFETY: it is this step's turn, and the caller promises the rest.
            let values = in_place.unwrap_or_else(|| unsafe { self.compute(step) });
            self.values.push(values);
        }
    }

    /// # Safety
    ///
    /// As for `run`; and the steps before `step`, but no others, have run.
    #[inline]
    unsafe fn compute(&self, step: &Instruction) -> &'r [u8] {
        let (program, simd, operands) = (self.program, self.program.launch.simd, step.operands());
        // SAFETY: `seal` reuses no register before its last use.
        let values = |operand: usize| unsafe { &*self.values[usize::from(operands[operand].0)] };
        // SAFETY: as for `values`; and each operand has its own spare register.
        let spread = |operand: usize| unsafe { self.spread(operands[operand], operand) };
        let dtype = |operand: usize| program.dtype(operands[operand]);

        let is_single = |operand: usize| values(operand).len() == dtype(operand).size();
        let single = !operands.is_empty() && (0..operands.len()).all(is_single);
        let output = step
            .output
            .filter(|_| !single)
            .and_then(|output| program.outputs[usize::from(output)].1.locate(self.block));
        let count = if single { 1 } else { self.block.size() };
        // SAFETY: `seal` gave the step a register that no live value is in; an output that it may compute
        // into is read by no load, and the caller promises that it is ours.
        let out = unsafe {
            &mut *output.unwrap_or_else(|| self.register(step.register.into(), count * step.dtype.size()))
        };

        match step.action {
            Action::Load(input) => {
                program.inputs[usize::from(input)].copy_out(simd, self.block, step.dtype, out)
            }
            Action::Offsets(walk) => {
                offsets(&program.walks[usize::from(walk)], self.block, cast_slice_mut(out))
            }
            Action::Cast if dtype(0) == step.dtype => out.copy_from_slice(values(0)),
            Action::Cast => cast(simd, [dtype(0), step.dtype], values(0), out),
            Action::Unary(op) => unary(simd, op, dtype(0), values(0), out),
            Action::Binary(op) => {
                if !binary(simd, op, dtype(0), [values(0), values(1)], out) {
                    binary(simd, op, dtype(0), [spread(0), spread(1)], out);
                }
            }
            Action::Select => {
                let operands =
                    [0, 1, 2].map(|operand| if single { values(operand) } else { spread(operand) });
                with_simd!(simd, simd => with_number!(bits step.dtype, T => loops::select::<T>(simd, operands, out)));
            }
            Action::Constant(_) | Action::Given => unreachable!("these are used in place"),
        }
        out
    }
}

fn offsets(walk: &Walk, block: Block, out: &mut [i64]) {
    walk.patches(block, &mut |patch| {
        let ([rows, columns], [row_stride, stride]) = (patch.shape, patch.strides);
        for (row, out) in out[patch.at..].chunks_mut(columns).take(rows).enumerate() {
            let first = patch.offset + row as isize * row_stride;
            out.iter_mut()
                .enumerate()
                .for_each(|(column, out)| *out = (first + column as isize * stride) as i64);
        }
    });
}
