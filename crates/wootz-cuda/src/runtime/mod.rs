//! The back end itself: a device with its memory, its queue and the code loaded on it.

mod arena;
mod driver;
mod functions;
mod memory;
mod recording;
mod reports;
mod sharing;

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use wootz_kernel::pool::Pool;
use wootz_kernel::{
    Backend, Bounds, Buffer, DType, Error, Kernel, Limits, MemoryLimits, MemoryUsage, PendingCheck,
    Recording, Result, Sequence, View,
};

pub use self::driver::device_count;
use self::driver::{Driver, Event, failure, is_forked};
use self::functions::Functions;
use self::memory::{DeviceHeap, DeviceMemory, DevicePool};
use self::recording::{GraphRecording, WORTH_RECORDING};
use self::reports::{Check, Reports};
use crate::launch::{Launch, Queue, TensorMap};
use crate::{Compiler, Gpu, plan};

/// One CUDA device.
pub struct Cuda {
    driver: Arc<Driver>,
    gpu: Gpu,
    compiler: Compiler,
    pool: Arc<DevicePool>,
    reports: Arc<Reports>,
    functions: Functions,
    stopwatch: [Event; 2],
}

impl Cuda {
    /// Opens the device with this index. `WOOTZ_CUDA_ARCH` makes it act as an older card.
    pub fn open(index: usize) -> Result<Cuda> {
        let setting = std::env::var("WOOTZ_CUDA_ARCH").ok().filter(|setting| !setting.is_empty());
        let Some(setting) = setting else { return Self::open_as(index, |gpu| gpu) };
        let arch = setting.parse().ok().filter(|&arch| arch >= 75).ok_or_else(|| {
            failure(
                index,
                format!("WOOTZ_CUDA_ARCH is {setting:?}, not a compute capability from 75 on, such as 80"),
            )
        })?;
        Self::open_as(index, |gpu| gpu.acting_as(arch))
    }

    /// Opens a device, and plans for the lesser one that `pretend` makes of it.
    pub fn open_as(index: usize, pretend: impl FnOnce(Gpu) -> Gpu) -> Result<Cuda> {
        let driver = Arc::new(Driver::open(index)?);
        // Hopper's own instructions are in no later card, which can act only as an earlier one.
        let gpu = match pretend(driver.gpu) {
            gpu if gpu.has_wgmma() && !driver.gpu.has_wgmma() => gpu.acting_as(89),
            gpu => gpu,
        };
        Ok(Cuda {
            gpu,
            compiler: Compiler::find(driver.gpu.arch, driver.cuda_major)?,
            pool: Arc::new(DevicePool(Pool::new(DeviceHeap(driver.clone()), driver.memory_bytes))),
            reports: Arc::new(Reports::new(driver.clone())),
            functions: Functions::default(),
            stopwatch: [driver.new_event(true)?, driver.new_event(true)?],
            driver,
        })
    }

    /// The device as its planners see it.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// The bytes of memory that the device has.
    pub fn memory_bytes(&self) -> usize {
        self.driver.memory_bytes
    }

    /// The compiler of its kernels.
    pub fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    /// How long the device takes from the start to the end of what `work` enqueues.
    pub fn time(&mut self, work: impl FnOnce(&Cuda) -> Result<()>) -> Result<Duration> {
        let [start, end] = self.stopwatch;
        self.driver.record(start)?;
        work(self)?;
        self.driver.record(end)?;
        self.driver.wait_for(end)?;
        self.driver.elapsed(start, end)
    }

    /// The driver takes memory of its own, for code and graphs. If it finds none, it gets what the pool has cached.
    fn persistently<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        call().or_else(|error| match error {
            Error::OutOfMemory { .. } => {
                self.clear_cache();
                call()
            }
            _ => Err(error),
        })
    }
}

impl Backend for Cuda {
    fn description(&self) -> String {
        let Driver { name, memory_bytes, gpu: real, .. } = &*self.driver;
        let (major, minor) = self.compiler.version();
        let acting = if self.gpu.arch == real.arch {
            String::new()
        } else {
            format!(" acting as sm_{}", self.gpu.arch)
        };
        let (arch, sms, gibibytes) = (real.arch, self.gpu.sms, *memory_bytes as f64 / f64::from(1 << 30));
        format!("{name}, sm_{arch}{acting}, {sms} multiprocessors, {gibibytes:.0} GiB, NVRTC {major}.{minor}")
    }

    fn limits(&self) -> Limits {
        Limits { operands: 16, operations: 64 }
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        DeviceMemory::new(&self.pool, bytes).map(Buffer::new)
    }

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let memory = DeviceMemory::new(&self.pool, bytes.len())?;
        // SAFETY: that many bytes have just been allocated.
        unsafe { self.driver.upload(memory.address(), bytes) }?;
        Ok(Buffer::new(memory))
    }

    fn download(&self, buffer: &Buffer, start: usize, into: &mut [u8]) -> Result<()> {
        let (count, size) = (into.len(), buffer.size());
        let memory =
            DeviceMemory::of(buffer).filter(|_| start <= size && count <= size - start).ok_or_else(|| {
                Error::invalid(
                    "download",
                    format!("no {count} bytes from {start} on in a CUDA buffer of {size}"),
                )
            })?;
        // SAFETY: the range lies inside the buffer.
        unsafe { self.driver.download(memory.address() + start as u64, into) }
    }

    fn plans(&self, kernel: &Kernel) -> Vec<String> {
        if let Kernel::Exchange(_) = kernel { vec!["NCCL".into()] } else { self.gpu.plans(kernel) }
    }

    unsafe fn launch(
        &self,
        kernel: &Kernel,
        buffers: &[Buffer],
        plan: usize,
    ) -> Result<Option<PendingCheck>> {
        self.driver.check_process()?;
        let mut queue = DeviceQueue { cuda: self, buffers, scratch: SmallVec::new(), check: None };
        if let Kernel::Exchange(exchange) = kernel {
            let origin = |view: &View| {
                (queue.base(view.buffer) as usize + view.layout.offset * view.dtype.size()) as _
            };
            // SAFETY: the caller makes the same promise.
            return self.driver.lend_stream(|site| unsafe { exchange.launch(site, origin) }).map(|()| None);
        }
        plan::enqueue(kernel, &self.gpu, plan, &mut queue)?;
        queue.check.map(Check::follow_launches).transpose()
    }

    fn expect(&self, upcoming: &mut dyn Iterator<Item = &Kernel>) {
        self.load_ahead(upcoming);
    }

    fn record(&self, sequence: Sequence) -> Result<Option<Box<dyn Recording + '_>>> {
        if !WORTH_RECORDING.contains(&sequence.launches.len()) {
            return Ok(None);
        }
        Ok(Some(Box::new(GraphRecording::new(self, sequence)?)))
    }

    fn synchronize(&self) -> Result<()> {
        self.driver.synchronize()
    }

    fn synchronize_calling(&self, handler: &dyn Fn() -> Result<()>, period: Duration) -> Result<()> {
        self.driver.synchronize_calling(handler, period)
    }

    fn memory_usage(&self) -> MemoryUsage {
        if is_forked() { MemoryUsage::default() } else { self.pool.0.usage() }
    }

    fn reset_peak_memory(&self) {
        if !is_forked() {
            self.pool.0.reset_peak();
        }
    }

    fn memory_limits(&self) -> MemoryLimits {
        if is_forked() { MemoryLimits::default() } else { self.pool.0.limits() }
    }

    fn set_memory_limits(&self, limits: MemoryLimits) {
        if !is_forked() {
            self.pool.0.set_limits(limits);
        }
    }

    fn clear_cache(&self) {
        if !is_forked() {
            self.pool.0.shrink_to(0);
        }
    }
}

/// The queue of one call of [`Backend::launch`], whose conditions therefore hold.
struct DeviceQueue<'a> {
    cuda: &'a Cuda,
    buffers: &'a [Buffer],
    scratch: SmallVec<[DeviceMemory; 3]>,
    check: Option<Check>,
}

impl Queue for DeviceQueue<'_> {
    fn base(&self, buffer: usize) -> u64 {
        match self.buffers.get(buffer) {
            Some(buffer) => DeviceMemory::of(buffer).expect("the buffers come from this back end").address(),
            None => self.scratch[buffer - self.buffers.len()].address(),
        }
    }

    fn scratch(&mut self, bytes: usize) -> Result<usize> {
        self.scratch.push(DeviceMemory::new(&self.cuda.pool, bytes)?);
        Ok(self.buffers.len() + self.scratch.len() - 1)
    }

    fn index_report(&mut self, arrays: &[(DType, Bounds)]) -> Result<u64> {
        let check = self.check.insert(Check::new(&self.cuda.reports));
        self.cuda.persistently(|| check.add(arrays))
    }

    fn encode(&self, map: &TensorMap) -> Result<[u64; 16]> {
        self.cuda.driver.encode(map)
    }

    fn load(&mut self, launch: Launch) -> Result<()> {
        self.cuda.function(&launch).map(drop)
    }

    fn submit(&mut self, launch: Launch) -> Result<()> {
        let function = self.cuda.function(&launch)?;
        // SAFETY: the program asserts the size of its arguments, and a plan keeps to the views of its
        // kernel and to its scratch. Whoever gets that memory next is queued behind this launch.
        self.cuda.persistently(|| unsafe { self.cuda.driver.launch(function, launch.grid, launch.args) })
    }
}
