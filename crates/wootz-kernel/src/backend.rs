//! What a device offers: memory, and a way to run kernels.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crate::{Kernel, Recording, Result, Sequence};

/// A device that runs kernels, in the order in which they were launched. Any thread may call it.
pub trait Backend: Send + Sync {
    /// One line that says what the device is.
    fn description(&self) -> String;

    /// How much may be fused into one kernel.
    fn limits(&self) -> Limits;

    /// Whether `float32` arithmetic keeps subnormal numbers. If not, any operand or result that is one may count as zero.
    fn keeps_subnormals(&self) -> bool {
        true
    }

    /// A buffer with unspecified contents, aligned for the widest load that the device has.
    fn allocate(&self, bytes: usize) -> Result<Buffer>;

    /// A buffer that holds a copy of `bytes`.
    fn upload(&self, bytes: &[u8]) -> Result<Buffer>;

    /// Fills `into` from byte `start` of `buffer`, once the kernels launched so far have finished.
    fn download(&self, buffer: &Buffer, start: usize, into: &mut [u8]) -> Result<()>;

    /// Every legal plan for `kernel`, in words. The first is the one that the cost model picks.
    fn plans(&self, kernel: &Kernel) -> Vec<String>;

    /// Runs or enqueues `kernel` by entry `plan` of [`plans`](Self::plans); plan 0 always exists.
    ///
    /// Views name their buffers by place in `buffers`, and the caller may drop those as soon as this
    /// returns. An index out of range is an [`Error::Index`](crate::Error::Index), either at once or
    /// through the returned check. After any other error the outputs are as they were.
    ///
    /// # Safety
    ///
    /// The buffers come from this back end, every view lies inside its buffer, and `kernel` meets the
    /// conditions that its type documents. No other thread uses a buffer that the kernel writes.
    unsafe fn launch(&self, kernel: &Kernel, buffers: &[Buffer], plan: usize)
    -> Result<Option<PendingCheck>>;

    /// Says, between two launches, which kernels will follow. A back end that has just had to compile one may then
    /// compile the others side by side. Any other must not even look at them, as this is called for every launch.
    fn expect(&self, _upcoming: &mut dyn Iterator<Item = &Kernel>) {}

    /// Prepares `sequence` for many runs, or gives `None` if launching its kernels one by one is as good.
    fn record(&self, _sequence: Sequence) -> Result<Option<Box<dyn Recording + '_>>> {
        Ok(None)
    }

    /// Starts any kernels that the back end has held back, to submit them together.
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    /// Waits until the kernels launched so far have finished.
    fn synchronize(&self) -> Result<()>;

    /// As [`synchronize`](Self::synchronize), but a long wait calls `handler` once in each `period`, and ends with its
    /// error. It never waits for what other threads launch meanwhile, as they may never stop.
    fn synchronize_calling(&self, _handler: &dyn Fn() -> Result<()>, _period: Duration) -> Result<()> {
        self.synchronize()
    }

    /// What the memory pool holds.
    fn memory_usage(&self) -> MemoryUsage;

    /// Starts [`MemoryUsage::peak`] again from zero.
    fn reset_peak_memory(&self);

    /// How much unused memory the pool may keep. At first both limits are the size of the device's memory.
    fn memory_limits(&self) -> MemoryLimits;

    /// Sets those limits, and frees what exceeds them.
    fn set_memory_limits(&self, limits: MemoryLimits);

    /// Gives the pool's unused memory back to the system.
    fn clear_cache(&self);
}

/// The most that one [`Formula`](crate::Formula) may hold on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Inputs and outputs together; at least 4.
    pub operands: usize,
    /// Instructions that compute, so not counting inputs and scalars.
    pub operations: usize,
}

/// The state of a device's memory pool, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUsage {
    /// In live buffers.
    pub active: usize,
    /// Kept for reuse.
    pub cached: usize,
    /// The most that `active` has been.
    pub peak: usize,
}

/// Bounds on the memory that a pool keeps for reuse, in bytes. They never make an allocation fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryLimits {
    /// On what is cached.
    pub cache: usize,
    /// On what is cached and active together.
    pub total: usize,
}

impl MemoryLimits {
    /// The most that may be cached beside `active` bytes.
    pub fn room_beside(self, active: usize) -> usize {
        self.cache.min(self.total.saturating_sub(active))
    }
}

/// The verdict on the indices of a kernel that may still be running.
pub trait IndexCheck: Send + Sync {
    /// The verdict, if the kernel has finished.
    fn poll(&self) -> Option<Result<()>>;

    /// Waits for the kernel, and gives the same verdict every time.
    fn wait(&self) -> Result<()>;
}

/// An [`IndexCheck`] that a result shares with everything computed from it.
pub type PendingCheck = Arc<dyn IndexCheck>;

/// A back end's allocation. Dropping it frees it.
pub trait Memory: Any + Send + Sync {
    /// The bytes that were asked for.
    fn size(&self) -> usize;

    /// The contents, if they are in the host's memory.
    fn host_bytes(&self) -> Option<&[u8]> {
        None
    }

    /// The contents, for writing, if they are in the host's memory.
    fn host_bytes_mut(&mut self) -> Option<&mut [u8]> {
        None
    }
}

/// A shared handle to memory on some device.
#[derive(Clone)]
pub struct Buffer(Arc<dyn Memory>);

impl Buffer {
    /// Takes over an allocation.
    pub fn new(memory: impl Memory) -> Buffer {
        Buffer(Arc::new(memory))
    }

    /// The bytes that were asked for.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The allocation, if it is a `T`.
    pub fn downcast<T: Memory>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    /// Whether this is the only handle.
    pub fn is_unique(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    /// The contents, if they are in the host's memory.
    pub fn host_bytes(&self) -> Option<&[u8]> {
        self.0.host_bytes()
    }

    /// The contents, for writing, if they are in the host's memory and this is the only handle.
    pub fn host_bytes_mut(&mut self) -> Option<&mut [u8]> {
        Arc::get_mut(&mut self.0)?.host_bytes_mut()
    }
}
