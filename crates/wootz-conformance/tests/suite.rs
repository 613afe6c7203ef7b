//! The suite passes a back end made of the reference, and catches each fault that is put into it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use wootz_conformance::{Settings, Trial, checks, reference};
use wootz_kernel::{
    Backend, BinaryOp, Buffer, DType, Error, Kernel, Limits, Memory, MemoryUsage, Op, PendingCheck, Result,
    Scalar, View,
};

struct Bytes(Mutex<Vec<u8>>);

impl Memory for Bytes {
    fn size(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

fn bytes(buffer: &Buffer) -> std::sync::MutexGuard<'_, Vec<u8>> {
    buffer.downcast::<Bytes>().unwrap().0.lock().unwrap()
}

/// A way to run a kernel on the host.
type Plan = fn(&Kernel, &mut [Vec<u8>]) -> Result<()>;

/// A back end that has these plans for every kernel.
struct Host(Vec<Plan>);

impl Backend for Host {
    fn description(&self) -> String {
        "the reference".to_owned()
    }

    fn limits(&self) -> Limits {
        Limits { operands: 12, operations: 32 }
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.upload(&vec![0; bytes])
    }

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        Ok(Buffer::new(Bytes(Mutex::new(bytes.to_vec()))))
    }

    fn download(&self, buffer: &Buffer, start: usize, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&bytes(buffer)[start..][..into.len()]);
        Ok(())
    }

    fn plans(&self, _: &Kernel) -> Vec<String> {
        vec!["on the host".to_owned(); self.0.len()]
    }

    unsafe fn launch(
        &self,
        kernel: &Kernel,
        buffers: &[Buffer],
        plan: usize,
    ) -> Result<Option<PendingCheck>> {
        let mut memory: Vec<_> = buffers.iter().map(|buffer| bytes(buffer).clone()).collect();
        self.0[plan](kernel, &mut memory)?;
        buffers.iter().zip(memory).for_each(|(buffer, contents)| *bytes(buffer) = contents);
        Ok(None)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn memory_usage(&self) -> MemoryUsage {
        MemoryUsage::default()
    }

    fn clear_cache(&self) {}
}

/// Stores the reference's results, after `change` has seen each with its position.
fn changed(kernel: &Kernel, memory: &mut [Vec<u8>], change: impl Fn(usize, Scalar) -> Scalar) -> Result<()> {
    for (output, estimates) in kernel.outputs().iter().zip(reference::run(kernel, memory)?) {
        let values =
            estimates.iter().enumerate().map(|(position, estimate)| change(position, estimate.value));
        reference::store(output, &mut memory[output.buffer], values);
    }
    Ok(())
}

fn right(kernel: &Kernel, memory: &mut [Vec<u8>]) -> Result<()> {
    changed(kernel, memory, |_, value| value)
}

wootz_conformance::suite!([&Host(vec![right])]);

/// Asserts that `check` reports `symptom` of a back end with these plans.
#[track_caller]
fn catches(symptom: &str, plans: &[Plan], check: fn(&mut Trial)) {
    let reports = Trial::run("faulty", vec![&Host(plans.to_vec())], Settings::default(), check);
    assert!(reports.iter().any(|report| report.contains(symptom)), "{reports:#?}");
}

/// The bytes of a view's last element.
fn last_element(view: &View) -> std::ops::Range<usize> {
    let (offset, size) = (view.layout.offset_of(view.layout.size() - 1), view.dtype.size());
    offset * size..(offset + 1) * size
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
    catches("an input, was changed", &[careless], checks::scatters);
}

#[test]
fn catches_one_term_dropped_from_a_long_sum() {
    let forgetful: Plan = |kernel, memory| {
        let (mut seen, input) = (memory.to_vec(), kernel.inputs()[0]);
        if input.dtype.is_half() && input.layout.size() / kernel.outputs()[0].layout.size() > 2000 {
            seen[input.buffer][last_element(input)].fill(0);
        }
        right(kernel, &mut seen)?;
        let output = kernel.outputs()[0].buffer;
        memory[output].clone_from(&seen[output]);
        Ok(())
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
    let vague: Plan =
        |kernel, memory| right(kernel, memory).map_err(|_| Error::Index { index: 0, length: 0 });
    catches("the launch gave Err(Index { index: 0", &[vague], checks::gathers);
    catches("panicked: out of bounds", &[|_, _| panic!("out of bounds")], checks::scatters);
}
