//! Formulas that mix `float64` with other floats.
//!
//! The host rounds functions and sums otherwise than the adapter does, and fusion must change no result. So such a
//! formula is taken apart again, and each step runs where it would have run alone.

use wootz_kernel::{
    Backend, Buffer, Conv, DType, Formula, Input, Kernel, Layout, Map, Matmul, Op, PendingCheck,
    QuantizedMatmul, Reduce, Result, View, WeightGradient,
};

use super::Wgpu;

/// Whether `kernel` has `float64` in its formula, and also computes with other floats.
pub fn is_mixed(kernel: &Kernel) -> bool {
    let Some(Formula { expr, .. }) = kernel.formula() else { return false };
    let is_other_float = |dtype: DType| dtype.is_inexact() && dtype != DType::F64;
    let computes = expr.instructions.iter().any(|step| match step.op {
        Op::Input(_) | Op::Scalar(_) | Op::Select(..) => false,
        Op::Product => is_other_float(step.dtype),
        Op::Cast(x) | Op::Unary(_, x) | Op::Binary(_, x, _) => {
            is_other_float(expr.dtype(x)) && step.dtype != DType::F64
        }
    });
    let combines = matches!(kernel, Kernel::Reduce(reduce) if is_other_float(reduce.dtype()));
    (computes || combines) && expr.instructions.iter().any(|step| step.dtype == DType::F64)
}

/// The launch's buffers, followed by those of the values on the way.
struct Steps<'a> {
    backend: &'a Wgpu,
    buffers: Vec<Buffer>,
}

impl Wgpu {
    /// Runs a kernel that [`is_mixed`].
    ///
    /// # Safety
    ///
    /// As for [`Backend::launch`].
    pub(super) unsafe fn launch_in_steps(
        &self,
        kernel: &Kernel,
        buffers: &[Buffer],
    ) -> Result<Option<PendingCheck>> {
        let mut steps = Steps { backend: self, buffers: buffers.to_vec() };
        let (mut plain, outputs) = (kernel.clone(), kernel.outputs());
        let shape = &outputs[0].layout.shape;
        let (results, check) = match &mut plain {
            Kernel::Map(map) => (steps.evaluate(&map.formula, shape, None)?, None),
            Kernel::Reduce(Reduce { prologue, shape, .. }) => {
                *prologue = Formula::copy_of(steps.evaluate(prologue, shape, None)?.remove(0));
                return steps.launch(&plain);
            }
            Kernel::Matmul(Matmul { epilogue, outputs, .. })
            | Kernel::QuantizedMatmul(QuantizedMatmul { epilogue, outputs, .. })
            | Kernel::Conv(Conv { epilogue, outputs, .. })
            | Kernel::WeightGradient(WeightGradient { epilogue, outputs, .. }) => {
                let step = epilogue.expr.instructions.iter().find(|step| step.op == Op::Product);
                let product = steps.dense(step.expect("an epilogue reads its product").dtype, shape)?;
                let epilogue = std::mem::replace(epilogue, Formula::product(product.dtype));
                *outputs = vec![product.clone()];
                let check = steps.launch(&plain)?;
                (steps.evaluate(&epilogue, shape, Some(product))?, check)
            }
            other => unreachable!("nothing is fused into {}", other.name()),
        };
        // Only now, as an output may lie on an input.
        for (result, output) in results.into_iter().zip(outputs) {
            steps.launch(&Kernel::Map(Map {
                formula: Formula::copy_of(result),
                outputs: vec![output.clone()],
            }))?;
        }
        Ok(check)
    }
}

impl Steps<'_> {
    fn dense(&mut self, dtype: DType, shape: &[usize]) -> Result<View> {
        let layout = Layout::contiguous(shape);
        self.buffers.push(self.backend.allocate(layout.size() * dtype.size())?);
        Ok(View { buffer: self.buffers.len() - 1, dtype, layout })
    }

    fn launch(&self, kernel: &Kernel) -> Result<Option<PendingCheck>> {
        // SAFETY: each view is one that the caller of `launch_in_steps` vouches for, or fills a buffer of our own.
        unsafe { self.backend.launch(kernel, &self.buffers, 0) }
    }

    /// The results of `whole` in buffers of our own, by a map for each instruction.
    fn evaluate(&mut self, whole: &Formula, shape: &[usize], product: Option<View>) -> Result<Vec<View>> {
        let mut values: Vec<View> = Vec::new();
        for (index, step) in whole.expr.instructions.iter().enumerate() {
            let mut formula = Formula::default();
            for operand in step.op.operands() {
                formula.input(Input::Array(values[operand].clone()));
            }
            let result = match step.op {
                Op::Input(input) => formula.input(whole.inputs[input].clone()),
                Op::Scalar(scalar) => formula.scalar(whole.scalars[scalar], step.dtype),
                Op::Product => {
                    formula.input(Input::Array(product.clone().expect("only an epilogue has a product")))
                }
                Op::Cast(_) => formula.expr.push(Op::Cast(0), step.dtype),
                Op::Unary(op, _) => formula.expr.push(Op::Unary(op, 0), step.dtype),
                Op::Binary(op, ..) => formula.expr.push(Op::Binary(op, 0, 1), step.dtype),
                Op::Select(..) => formula.expr.push(Op::Select(0, 1, 2), step.dtype),
            };
            formula.expr.results.push(result);
            let value = self.dense(step.dtype, if let Op::Scalar(_) = step.op { &[] } else { shape })?;
            self.launch(&Kernel::Map(Map { formula, outputs: vec![value.clone()] }))?;
            values.push(value.with_layout(value.layout.broadcast(shape)));

            let later = whole.expr.instructions[index + 1..].iter().flat_map(|step| step.op.operands());
            let needed: Vec<_> = later.chain(whole.expr.results.iter().copied()).collect();
            for spent in step.op.operands().filter(|operand| !needed.contains(operand)) {
                self.buffers[values[spent].buffer] = self.backend.allocate(0)?;
            }
        }
        Ok(whole.expr.results.iter().map(|&result| values[result].clone()).collect())
    }
}
