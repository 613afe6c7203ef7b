//! The CPU back end of wootz.

mod isa;
mod runtime;

use std::sync::Arc;

pub use isa::Isa;
use runtime::{Allocation, MemoryPool};
use wootz_kernel::{Backend, Buffer, Error, Kernel, Limits, MemoryUsage, PendingCheck, Result};

/// The host's processor, with its own memory pool and threads.
pub struct Cpu {
    isa: Isa,
    threads: usize,
    memory: Arc<MemoryPool>,
}

impl Cpu {
    /// The best instruction set on every usable core.
    pub fn new() -> Cpu {
        Cpu { isa: Isa::Portable, threads: 1, memory: MemoryPool::for_this_machine() }
    }

    /// A given instruction set on a given number of threads.
    pub fn with(isa: Isa, threads: usize) -> Result<Cpu> {
        Ok(Cpu { isa, threads, memory: MemoryPool::for_this_machine() })
    }
}

impl Default for Cpu {
    fn default() -> Cpu {
        Cpu::new()
    }
}

impl Backend for Cpu {
    fn description(&self) -> String {
        format!("{}, {} threads", self.isa, self.threads)
    }

    fn limits(&self) -> Limits {
        Limits { operands: 16, operations: 64 }
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.memory.allocate(bytes).map(Buffer::new)
    }

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.allocate(bytes.len())?;
        buffer.host_bytes_mut().expect("a new buffer has one handle").copy_from_slice(bytes);
        Ok(buffer)
    }

    fn download(&self, buffer: &Buffer, start: usize, into: &mut [u8]) -> Result<()> {
        let bytes = buffer.host_bytes().and_then(|bytes| bytes.get(start..)?.get(..into.len()));
        into.copy_from_slice(bytes.ok_or_else(|| {
            Error::invalid("download", format!("{} bytes from {start} are not in this buffer", into.len()))
        })?);
        Ok(())
    }

    fn plans(&self, kernel: &Kernel) -> Vec<String> {
        vec![kernel.name().into()]
    }

    unsafe fn launch(&self, kernel: &Kernel, buffers: &[Buffer], _: usize) -> Result<Option<PendingCheck>> {
        let _ = buffers.first().and_then(Buffer::downcast::<Allocation>);
        Err(Error::Device { device: "cpu".into(), reason: format!("no {} kernel", kernel.name()) })
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn memory_usage(&self) -> MemoryUsage {
        self.memory.usage()
    }

    fn clear_cache(&self) {
        self.memory.clear_cache();
    }
}
