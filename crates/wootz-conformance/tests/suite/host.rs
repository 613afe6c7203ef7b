//! A back end whose plans are plain functions.

use std::sync::Mutex;

use wootz_conformance::reference;
use wootz_kernel::{
    Backend, Buffer, Kernel, Limits, Memory, MemoryLimits, MemoryUsage, PendingCheck, Result, Scalar,
};

use crate::legality::assert_legal;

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
pub type Plan = fn(&Kernel, &mut [Vec<u8>]) -> Result<()>;

/// A back end that has these plans for every kernel.
pub struct Host(pub Vec<Plan>);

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
        assert_legal(kernel, &memory, self.limits());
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

    fn reset_peak_memory(&self) {}

    fn memory_limits(&self) -> MemoryLimits {
        MemoryLimits::default()
    }

    fn set_memory_limits(&self, _: MemoryLimits) {}

    fn clear_cache(&self) {}
}

/// Stores the reference's results, after `change` has seen each with its position.
pub fn changed(
    kernel: &Kernel,
    memory: &mut [Vec<u8>],
    change: impl Fn(usize, Scalar) -> Scalar,
) -> Result<()> {
    for (output, estimates) in kernel.outputs().iter().zip(reference::run(kernel, memory)?) {
        let values =
            estimates.iter().enumerate().map(|(position, estimate)| change(position, estimate.value));
        reference::store(output, &mut memory[output.buffer], values);
    }
    Ok(())
}

pub fn right(kernel: &Kernel, memory: &mut [Vec<u8>]) -> Result<()> {
    for (output, estimates) in kernel.outputs().iter().zip(reference::run(kernel, memory)?) {
        let size = output.dtype.size();
        for (offset, estimate) in reference::offsets(&output.layout).into_iter().zip(estimates) {
            memory[output.buffer][offset * size..][..size]
                .copy_from_slice(&estimate.to_bytes(output.dtype)[..size]);
        }
    }
    Ok(())
}
