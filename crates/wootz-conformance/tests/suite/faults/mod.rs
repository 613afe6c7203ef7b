//! Each fault that is put into a back end must be caught.

mod attention;
mod indexing;
mod quantized;
mod sparse;

use std::sync::atomic::{AtomicBool, Ordering};

use wootz_conformance::{Trial, checks, reference};
use wootz_kernel::{BinaryOp, DType, Error, Kernel, Op, Result, Scalar, View};

use crate::host::{Host, Plan, changed, right};
use crate::rounding::serial;

/// Asserts that `check` reports `symptom` of a back end with these plans.
#[track_caller]
fn catches(symptom: &str, plans: &[Plan], check: fn(&mut Trial)) {
    let reports = Trial::seek("faulty", &Host(plans.to_vec()), symptom, check);
    assert!(reports.iter().any(|report| report.contains(symptom)), "{reports:#?}");
}

/// The bytes of a view's last element.
fn last_element(view: &View) -> std::ops::Range<usize> {
    let (offset, size) = (view.layout.offset_of(view.layout.size() - 1), view.dtype.size());
    offset * size..(offset + 1) * size
}

/// Runs the reference on a copy of memory that `distort` has changed.
fn misreading(kernel: &Kernel, memory: &mut [Vec<u8>], distort: impl FnOnce(&mut [Vec<u8>])) -> Result<()> {
    let (mut seen, output) = (memory.to_vec(), kernel.outputs()[0].buffer);
    distort(&mut seen);
    right(kernel, &mut seen)?;
    memory[output].clone_from(&seen[output]);
    Ok(())
}

fn rewrite(view: &View, memory: &mut [Vec<u8>], change: impl Fn(Scalar) -> Scalar) {
    let elements = reference::elements(view, &memory[view.buffer]);
    reference::store(view, &mut memory[view.buffer], elements.into_iter().map(change));
}

fn scale(value: Scalar, factor: f64) -> Scalar {
    if let Scalar::Float(x) = value { Scalar::Float(x * factor) } else { value }
}

fn f32_products(trial: &mut Trial) {
    checks::products(trial, &[DType::F32], &[checks::NT]);
}

#[test]
fn catches_a_stray_write_by_a_later_plan() {
    let stray: Plan = |kernel, memory| {
        let output = &kernel.outputs()[0];
        if let Some(byte) = memory[output.buffer].get_mut(output.layout.span().end * output.dtype.size()) {
            *byte = 0;
        }
        right(kernel, memory)
    };
    catches("plan 1 (on the host): output 0: stray write", &[right, stray], checks::gathers);
}

#[test]
fn catches_an_unwritten_element() {
    let lazy: Plan = |kernel, memory| {
        let output = &kernel.outputs()[0];
        let before = memory[output.buffer][last_element(output)].to_vec();
        right(kernel, memory)?;
        memory[output.buffer][last_element(output)].copy_from_slice(&before);
        Ok(())
    };
    catches("was never written", &[lazy], checks::copies);
}

#[test]
fn catches_a_changed_input() {
    let careless: Plan = |kernel, memory| {
        right(kernel, memory)?;
        memory[kernel.inputs()[0].buffer].fill(0);
        Ok(())
    };
    catches("an input, was changed", &[careless], checks::gathers);
}

#[test]
fn catches_one_term_dropped_from_a_long_sum() {
    let forgetful: Plan = |kernel, memory| {
        let input = kernel.inputs()[0];
        misreading(kernel, memory, |seen| {
            if input.dtype.is_half() && input.layout.size() / kernel.outputs()[0].layout.size() > 2000 {
                seen[input.buffer][last_element(input)].fill(0);
            }
        })
    };
    catches("are wrong", &[forgetful], |trial| checks::reductions(trial, &[checks::Sum]));
}

#[test]
fn catches_one_term_dropped_from_a_deep_product() {
    let forgetful: Plan = |kernel, memory| {
        let Kernel::Matmul(mut matmul) = kernel.clone() else { unreachable!() };
        if matmul.sizes()[2] > 2000 {
            let last = matmul.a.layout.rank() - 1;
            matmul.a.layout.shape[last] -= 1;
            matmul.b.layout.shape[last - 1] -= 1;
        }
        right(&Kernel::Matmul(matmul), memory)
    };
    catches("are wrong", &[forgetful], |trial| checks::products(trial, &[DType::BF16], &[checks::NN]));
}

#[test]
fn catches_tf32_unless_it_was_requested() {
    let coarse: Plan = |kernel, memory| {
        let a = kernel.inputs()[0].buffer;
        let original = memory[a].clone();
        for element in memory[a].as_chunks_mut().0 {
            *element = (u32::from_ne_bytes(*element) & !0x1fff).to_ne_bytes();
        }
        right(kernel, memory)?;
        memory[a] = original;
        Ok(())
    };
    catches("are wrong", &[coarse], f32_products);
    Trial::test("tf32", vec![&Host(vec![coarse])], checks::tf32_products);
}

#[test]
fn catches_rounding_that_differs_between_runs_or_rows() {
    static ODD_RUN: AtomicBool = AtomicBool::new(false);
    let restless: Plan = |kernel, memory| {
        let factor = if ODD_RUN.fetch_not(Ordering::Relaxed) { 1.0 + 1e-7 } else { 1.0 };
        changed(kernel, memory, |_, value| scale(value, factor))
    };
    catches("in one run and", &[restless], checks::norms);
    let uneven: Plan =
        |kernel, memory| changed(kernel, memory, |i, value| scale(value, 1.0 + 1e-7 * (i % 2) as f64));
    catches("in an equal row", &[uneven], checks::softmaxes);
}

#[test]
fn catches_a_function_that_is_ten_ulp_off() {
    let sloppy: Plan = |kernel, memory| changed(kernel, memory, |_, value| scale(value, 1.0 + 1.2e-6));
    catches("±", &[sloppy], |trial| checks::operations(trial, &[DType::F32]));
}

#[test]
fn catches_an_epilogue_that_contracts_two_operations() {
    let contracting: Plan = |kernel, memory| {
        let Kernel::Matmul(mut matmul) = kernel.clone() else { return right(kernel, memory) };
        for step in &mut matmul.epilogue.expr.instructions {
            if let Op::Binary(BinaryOp::Mul, ..) = step.op {
                step.dtype = DType::F64; // so it is not rounded
            }
        }
        right(&Kernel::Matmul(matmul), memory)
    };
    catches("are wrong", &[contracting], |trial| checks::epilogues(trial, &[DType::F32]));
}

#[test]
fn catches_a_wrong_index_error_and_a_panic() {
    let vague: Plan = |kernel, memory| {
        right(kernel, memory).map_err(|_| Error::Index { index: 0, axis: 0, length: 0, window: 1 })
    };
    catches("the launch gave Err(Index { index: 0", &[vague], checks::gathers);
    catches("panicked: out of bounds", &[|_, _| panic!("out of bounds")], checks::gathers);
}

#[test]
fn catches_sums_that_are_kept_in_a_half_type() {
    let narrow: Plan = |kernel, memory| serial(kernel, memory, |dtype| dtype);
    catches("are wrong", &[narrow], |trial| checks::reductions(trial, &[checks::Sum]));
    catches("are wrong", &[narrow], |trial| checks::thin_products(trial, &[DType::F16]));
    catches("are wrong", &[narrow], checks::norms);
    catches("are wrong", &[narrow], checks::softmaxes);
}

#[test]
fn catches_an_order_of_summation_that_depends_on_fusion() {
    let fickle: Plan = |kernel, memory| {
        let is_fused = match kernel {
            Kernel::Reduce(_) => !kernel.inputs()[0].layout.is_contiguous(),
            _ => kernel.outputs().len() > 1,
        };
        if is_fused { serial(kernel, memory, DType::widened) } else { right(kernel, memory) }
    };
    catches("are wrong", &[fickle], checks::fused_reductions);
    catches("are wrong", &[fickle], |trial| checks::epilogues(trial, &[DType::F32]));
}

#[test]
fn catches_a_convolution_that_ignores_the_direction_of_its_taps() {
    let unflipped: Plan = |kernel, memory| {
        let Kernel::Conv(mut conv) = kernel.clone() else { unreachable!() };
        conv.weight.layout.offset = conv.weight.layout.span().start;
        conv.weight.layout.strides.iter_mut().for_each(|stride| *stride = stride.abs());
        right(&Kernel::Conv(conv), memory)
    };
    catches("are wrong", &[unflipped], |trial| checks::layers(trial, checks::TRANSPOSED));
}

#[test]
fn catches_a_nan_that_leaves_its_windows() {
    let leaky: Plan = |kernel, memory| {
        let (want, filters) = (reference::run(kernel, memory)?, kernel.outputs()[0].layout.shape[1]);
        let next_pixel = |i: usize| want[0].get(i + filters).map_or(0.0, |next| next.value.real());
        changed(kernel, memory, |i, value| Scalar::Float(value.real() + 0.0 * next_pixel(i)))
    };
    catches("is Float(NaN)", &[leaky], |trial| checks::layers(trial, checks::FEW_CHANNELS));
}

#[test]
fn catches_one_pixel_dropped_from_a_weight_gradient() {
    let forgetful: Plan = |kernel, memory| {
        let cotangent = kernel.inputs()[1];
        let original = memory[cotangent.buffer].clone();
        if cotangent.layout.shape[0] > 2000 {
            memory[cotangent.buffer][last_element(cotangent)].fill(0);
        }
        right(kernel, memory)?;
        memory[cotangent.buffer] = original;
        Ok(())
    };
    catches("are wrong", &[forgetful], |trial| checks::layers(trial, checks::THIN_GRADIENTS));
}
