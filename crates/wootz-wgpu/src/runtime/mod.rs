//! The back end itself: a device with its memory, its queue and the shaders compiled for it.

mod adapter;
mod batch;
mod bindings;
mod device;
mod host;
mod launch;
mod memory;
mod pipelines;
mod probe;
mod process;
mod reports;
mod script;
mod transfer;
mod unfuse;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use wootz_kernel::pool::Pool;
use wootz_kernel::{
    Backend, Buffer, Error, Kernel, Key, Limits, MemoryLimits, MemoryUsage, PendingCheck, Result,
};

pub use self::adapter::{Adapter, adapters};
use self::batch::Batch;
use self::device::Device;
use self::memory::{DeviceHeap, DeviceMemory};
use self::pipelines::Pipelines;
pub use self::process::is_forked;
use self::script::{Script, Scripts};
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
    scripts: Scripts,
    batch: Mutex<Batch>,
}

impl Shared {
    fn batch(&self) -> Result<MutexGuard<'_, Batch>> {
        self.device.health()?;
        Ok(self.batch.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// None in a forked child, where its lock may be held for ever.
    fn pool(&self) -> Option<&Pool<DeviceHeap>> {
        (!is_forked()).then_some(&*self.pool)
    }

    fn wait(&self) -> Result<()> {
        self.batch()?.submit_last()?;
        self.device.wait(None, None).map(drop)
    }

    /// Tries again once the pool's unused memory is back with the driver, which is when the commands on it have run.
    fn persistently<T>(&self, allocate: impl Fn() -> Result<T>) -> Result<T> {
        self.device.health()?;
        allocate().or_else(|_| {
            self.pool.shrink_to(0);
            self.wait()?;
            allocate()
        })
    }

    fn allocate(&self, bytes: usize) -> Result<DeviceMemory> {
        self.persistently(|| DeviceMemory::new(&self.pool, bytes))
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
        if !adapter.meets_least_limits() {
            return Err(device.failure("its limits are below those of WebGPU"));
        }
        let largest = device.inner.limits().max_buffer_size.min(isize::MAX as u64) as usize;
        let pool = Arc::new(Pool::new(DeviceHeap { device: device.clone(), largest }, isize::MAX as usize));
        let batch = Mutex::new(Batch::new(device.clone(), gpu.binding_bytes)?);
        let (pipelines, scripts) = Default::default();
        let shared = Arc::new(Shared { device, gpu, pool, pipelines, scripts, batch });
        let opened = Wgpu { shared, info: adapter.inner.get_info(), host };
        if adapter.is_software() {
            opened.check_long_loops()?;
        }
        Ok(opened)
    }

    /// The adapter as its planners see it.
    pub fn gpu(&self) -> &Gpu {
        &self.shared.gpu
    }

    /// `metal`, `vulkan` or `dx12`.
    pub fn api(&self) -> &'static str {
        self.info.backend.to_str()
    }

    /// Loses the device, as a reset of its driver would. All further work gives errors.
    pub fn destroy(&self) {
        self.shared.device.inner.destroy();
        // Only a wait tells of the loss.
        drop(self.shared.device.wait(None, None));
    }
}

impl Drop for Wgpu {
    fn drop(&mut self) {
        if is_forked() {
            std::mem::forget(self.shared.clone()); // closing the device would wait for threads that are gone
        }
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
        self.shared.write(memory.handle(), 0, bytes)?;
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
        self.shared.device.health()?;
        let key = Key::of((kernel, buffers.len(), plan));
        if let Some(script) = self.shared.scripts.get(&key) {
            return self.shared.run(&script, buffers);
        }
        if unfuse::is_mixed(kernel) {
            // SAFETY: the caller makes the same promise.
            return unsafe { self.launch_in_steps(kernel, buffers) };
        }
        if plan::obstacle(kernel, self.gpu()).is_some() {
            // SAFETY: the caller makes the same promise.
            return unsafe { self.launch_on_host(kernel, buffers) }.map(|()| None);
        }
        let script =
            Script::of(&self.shared, buffers.len(), |queue| plan::enqueue(kernel, self.gpu(), plan, queue));
        let script = Arc::new(script?);
        self.shared.scripts.keep(&key, script.clone());
        self.shared.run(&script, buffers)
    }

    fn flush(&self) -> Result<()> {
        self.shared.batch()?.submit()
    }

    fn synchronize(&self) -> Result<()> {
        self.shared.wait()
    }

    fn synchronize_calling(&self, handler: &dyn Fn() -> Result<()>, period: Duration) -> Result<()> {
        let last = self.shared.batch()?.submit_last()?;
        while !self.shared.device.wait(last.clone(), Some(period))? {
            handler()?;
        }
        Ok(())
    }

    fn memory_usage(&self) -> MemoryUsage {
        self.shared.pool().map(Pool::usage).unwrap_or_default()
    }

    fn reset_peak_memory(&self) {
        self.shared.pool().inspect(|pool| pool.reset_peak());
    }

    fn memory_limits(&self) -> MemoryLimits {
        self.shared.pool().map(Pool::limits).unwrap_or_default()
    }

    fn set_memory_limits(&self, limits: MemoryLimits) {
        self.shared.pool().inspect(|pool| pool.set_limits(limits));
    }

    fn clear_cache(&self) {
        self.shared.pool().inspect(|pool| pool.shrink_to(0));
    }
}
