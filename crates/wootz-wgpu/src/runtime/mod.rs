//! The back end itself: a device with its memory, its queue and the shaders compiled for it.

mod adapter;
mod batch;
mod device;
mod launch;
mod memory;
mod pipelines;
mod process;
mod transfer;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use wootz_kernel::pool::Pool;
use wootz_kernel::{Backend, Buffer, Error, Kernel, Limits, MemoryLimits, MemoryUsage, PendingCheck, Result};

pub use self::adapter::{Adapter, adapters};
use self::batch::Batch;
use self::device::Device;
use self::launch::DeviceQueue;
use self::memory::{DeviceHeap, DeviceMemory};
use self::pipelines::Pipelines;
pub use self::process::is_forked;
use crate::{Gpu, plan};

/// One open adapter.
pub struct Wgpu {
    shared: Arc<Shared>,
    info: wgpu::AdapterInfo,
    host: &'static dyn Backend,
}

/// What pending checks need of a back end, which they may outlive.
struct Shared {
    device: Arc<Device>,
    gpu: Gpu,
    pool: Arc<Pool<DeviceHeap>>,
    pipelines: Pipelines,
    batch: Mutex<Batch>,
}

impl Shared {
    fn batch(&self) -> MutexGuard<'_, Batch> {
        self.batch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn flush(&self) -> Result<()> {
        self.batch().submit(&self.device)
    }

    fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        self.flush()?;
        self.device.wait(timeout)
    }

    fn allocate(&self, bytes: usize) -> Result<DeviceMemory> {
        // What the pool gave up in vain returns to the driver only once the commands that use it have run.
        DeviceMemory::new(&self.pool, bytes).or_else(|_| {
            self.wait(None)?;
            DeviceMemory::new(&self.pool, bytes)
        })
    }
}

impl Wgpu {
    /// Opens an adapter. `host`, whose buffers are in the host's memory, runs the kernels that the adapter cannot.
    pub fn open(adapter: &Adapter, host: &'static dyn Backend) -> Result<Wgpu> {
        Self::open_as(adapter, host, |gpu| gpu)
    }

    /// Opens an adapter, and plans for the lesser one that `pretend` makes of it.
    pub fn open_as(
        adapter: &Adapter,
        host: &'static dyn Backend,
        pretend: impl FnOnce(Gpu) -> Gpu,
    ) -> Result<Wgpu> {
        let (device, gpu) = (Arc::new(Device::open(adapter)?), pretend(adapter.gpu()));
        let largest = device.inner.limits().max_buffer_size.min(isize::MAX as u64) as usize;
        let pool = Arc::new(Pool::new(DeviceHeap { device: device.clone(), largest }, isize::MAX as usize));
        let batch = Mutex::new(Batch::new(&device, gpu.binding_bytes)?);
        let shared = Arc::new(Shared { device, gpu, pool, pipelines: Pipelines::default(), batch });
        Ok(Wgpu { shared, info: adapter.inner.get_info(), host })
    }

    /// The adapter as its planners see it.
    pub fn gpu(&self) -> &Gpu {
        &self.shared.gpu
    }

    /// `metal`, `vulkan` or `dx12`.
    pub fn api(&self) -> &'static str {
        self.info.backend.to_str()
    }

    /// Runs `kernel` on copies of its buffers.
    ///
    /// # Safety
    ///
    /// As for [`Backend::launch`].
    unsafe fn launch_on_host(&self, kernel: &Kernel, buffers: &[Buffer]) -> Result<()> {
        let mut copies = Vec::new();
        for buffer in buffers {
            let mut copy = self.host.allocate(buffer.size())?;
            self.download(buffer, 0, copy.host_bytes_mut().expect("a new host buffer is unshared"))?;
            copies.push(copy);
        }
        // SAFETY: the copies have the sizes and contents of the buffers, and nothing else has them.
        unsafe { self.host.launch(kernel, &copies, 0) }?.map_or(Ok(()), |check| check.wait())?;
        kernel.outputs().iter().try_for_each(|output| {
            let bytes = copies[output.buffer].host_bytes().expect("the host's buffers are in its memory");
            self.shared.write(DeviceMemory::of(&buffers[output.buffer]).handle(), bytes)
        })
    }
}

impl Backend for Wgpu {
    fn description(&self) -> String {
        let Gpu { subgroups, has_f16, has_i64, cooperative, .. } = self.gpu();
        let features = [
            (subgroups.is_some(), ", subgroups"),
            (*has_f16, ", f16"),
            (*has_i64, ", i64"),
            (cooperative.is_some(), ", cooperative matrices"),
        ];
        let features: String = features.iter().filter(|(has, _)| *has).map(|(_, name)| *name).collect();
        format!("{}, {:?}{features}", self.info.name, self.info.backend)
    }

    fn limits(&self) -> Limits {
        self.gpu().limits()
    }

    fn keeps_subnormals(&self) -> bool {
        false
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.shared.allocate(bytes).map(Buffer::new)
    }

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let memory = self.shared.allocate(bytes.len())?;
        self.shared.write(memory.handle(), bytes)?;
        Ok(Buffer::new(memory))
    }

    fn download(&self, buffer: &Buffer, start: usize, into: &mut [u8]) -> Result<()> {
        let (count, size) = (into.len(), buffer.size());
        let memory = buffer.downcast::<DeviceMemory>().filter(|_| start <= size && count <= size - start);
        let reason = || format!("no {count} bytes from {start} on in a wgpu buffer of {size}");
        self.shared.read(memory.ok_or_else(|| Error::invalid("download", reason()))?.handle(), start, into)
    }

    fn plans(&self, kernel: &Kernel) -> Vec<String> {
        self.gpu().plans(kernel)
    }

    unsafe fn launch(
        &self,
        kernel: &Kernel,
        buffers: &[Buffer],
        plan: usize,
    ) -> Result<Option<PendingCheck>> {
        if plan::obstacle(kernel, self.gpu()).is_some() {
            // SAFETY: the caller makes the same promise.
            return unsafe { self.launch_on_host(kernel, buffers) }.map(|()| None);
        }
        let mut queue = DeviceQueue::new(&self.shared, buffers);
        plan::enqueue(kernel, self.gpu(), plan, &mut queue)?;
        Ok(queue.finish())
    }

    fn flush(&self) -> Result<()> {
        self.shared.flush()
    }

    fn synchronize(&self) -> Result<()> {
        self.shared.wait(None).map(drop)
    }

    fn synchronize_within(&self, patience: Duration) -> Result<bool> {
        self.shared.wait(Some(patience))
    }

    fn memory_usage(&self) -> MemoryUsage {
        self.shared.pool.usage()
    }

    fn reset_peak_memory(&self) {
        self.shared.pool.reset_peak();
    }

    fn memory_limits(&self) -> MemoryLimits {
        self.shared.pool.limits()
    }

    fn set_memory_limits(&self, limits: MemoryLimits) {
        self.shared.pool.set_limits(limits);
    }

    fn clear_cache(&self) {
        self.shared.pool.shrink_to(0);
    }
}
