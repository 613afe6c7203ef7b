//! Devices, and which one new ops run on.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use wootz_cpu::Cpu;
use wootz_cuda::Cuda;
use wootz_kernel::Backend;

use crate::graph::watch_for_forks;
use crate::{Error, MemoryLimits, MemoryUsage, Result};

/// Where an op runs. It prints and parses as `cpu` or `cuda:N`; `cuda` alone is `cuda:0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// All of the host's cores.
    Cpu,
    /// The NVIDIA GPU with this index.
    Cuda(u8),
}

/// The process's default device as a [`Device::code`], or `UNCHOSEN`. An atomic, so that a fork handler
/// can set it.
static DEFAULT: AtomicUsize = AtomicUsize::new(UNCHOSEN);
const UNCHOSEN: usize = usize::MAX;

thread_local! {
    static SCOPED: Cell<Option<Device>> = const { Cell::new(None) };
}

impl Device {
    /// The CPU, then every GPU that has a driver. Opening a GPU may still fail: see [`Device::description`].
    pub fn all() -> Vec<Device> {
        let gpus = (0..=u8::MAX).take(wootz_cuda::device_count()).map(Device::Cuda);
        [Device::Cpu].into_iter().chain(gpus).collect()
    }

    /// The device that an op built now would run on: that of the innermost [`scope`](Self::scope), else the
    /// one last [made the default](Self::make_default), else the process's [own GPU](Self::own_gpu) if it
    /// works, else the CPU.
    pub fn current() -> Device {
        SCOPED.get().unwrap_or_else(|| match DEFAULT.load(Relaxed) {
            UNCHOSEN => Self::best(),
            0 => Device::Cpu,
            code => Device::Cuda((code - 1) as u8),
        })
    }

    /// The index of the GPU that this process prefers: 0, but under `mpirun` a machine's processes take its GPUs
    /// in turn.
    pub fn own_gpu() -> u8 {
        static INDEX: OnceLock<u8> = OnceLock::new();
        let in_turn = |rank: usize| (rank % wootz_cuda::device_count().max(1)) as u8;
        *INDEX.get_or_init(|| wootz_comm::local_rank().map_or(0, in_turn))
    }

    /// Makes this the default device of every thread.
    pub fn make_default(self) -> Result<()> {
        self.backend()?;
        DEFAULT.store(self.code(), Relaxed);
        Ok(())
    }

    /// Makes this the current device of this thread, until the result is dropped.
    ///
    /// ```
    /// # use wootz::*;
    /// let _on_cpu = Device::Cpu.scope();
    /// assert_eq!(zeros(&[3], DType::F32)?.device(), Device::Cpu);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scope(self) -> DeviceScope {
        DeviceScope { outer: SCOPED.replace(Some(self)), on_this_thread: PhantomData }
    }

    /// One line that says what the device is, or the reason why it cannot be used.
    pub fn description(self) -> Result<String> {
        Ok(self.backend()?.description())
    }

    /// The instruction set that its kernels are made for, such as `x86_64` or `sm_90`.
    pub fn architecture(self) -> Result<String> {
        Ok(self.cuda()?.map_or(std::env::consts::ARCH.into(), |cuda| format!("sm_{}", cuda.gpu().arch)))
    }

    /// The bytes of a GPU's own memory. `None` for a device that has only the host's.
    pub fn own_memory(self) -> Result<Option<usize>> {
        Ok(self.cuda()?.map(Cuda::memory_bytes))
    }

    /// Waits until the device has finished all that it was given.
    pub fn synchronize(self) -> Result<()> {
        self.backend()?.synchronize()
    }

    /// What the device's memory pool holds.
    pub fn memory_usage(self) -> Result<MemoryUsage> {
        Ok(self.backend()?.memory_usage())
    }

    /// Starts the [peak](MemoryUsage::peak) again from zero.
    pub fn reset_peak_memory(self) -> Result<()> {
        self.backend().map(Backend::reset_peak_memory)
    }

    /// How much unused memory the device's pool may keep.
    pub fn memory_limits(self) -> Result<MemoryLimits> {
        self.backend().map(Backend::memory_limits)
    }

    /// Sets how much unused memory the device's pool may keep.
    pub fn set_memory_limits(self, limits: MemoryLimits) -> Result<()> {
        self.backend().map(|backend| backend.set_memory_limits(limits))
    }

    /// Gives the memory that the device's pool keeps for reuse back to the system.
    pub fn clear_cache(self) -> Result<()> {
        self.backend().map(Backend::clear_cache)
    }

    /// The back end, opened on first use.
    pub(crate) fn backend(self) -> Result<&'static dyn Backend> {
        static CPU: OnceLock<Cpu> = OnceLock::new();
        watch_for_forks();
        Ok(match self.cuda()? {
            Some(cuda) => cuda,
            None => CPU.get_or_init(Cpu::new),
        })
    }

    pub(crate) fn cuda_index(self) -> Option<u8> {
        if let Device::Cuda(index) = self { Some(index) } else { None }
    }

    /// The back end of a CUDA device, opened on first use.
    pub(crate) fn cuda(self) -> Result<Option<&'static Cuda>> {
        static GPUS: OnceLock<Vec<OnceLock<Result<Cuda>>>> = OnceLock::new();
        let Some(index) = self.cuda_index() else { return Ok(None) };
        watch_for_forks();
        let gpus = GPUS.get_or_init(|| (0..wootz_cuda::device_count()).map(|_| OnceLock::new()).collect());
        let gpu = gpus.get(usize::from(index)).ok_or_else(|| Error::Device {
            device: self.to_string(),
            reason: format!("no such device; this machine has {} NVIDIA GPUs with a driver", gpus.len()),
        })?;
        match gpu.get_or_init(|| Cuda::open(index.into())) {
            Ok(gpu) => Ok(Some(gpu)),
            Err(error) => Err(error.clone()),
        }
    }

    /// A forked child cannot use its parent's GPU.
    pub(crate) fn default_to_cpu() {
        DEFAULT.store(Device::Cpu.code(), Relaxed);
    }

    fn best() -> Device {
        static BEST: OnceLock<Device> = OnceLock::new();
        *BEST.get_or_init(|| {
            match Self::all().get(1 + usize::from(Self::own_gpu())).map(|&gpu| gpu.backend().map(|_| gpu)) {
                Some(Ok(gpu)) => gpu,
                Some(Err(error)) => {
                    eprintln!("wootz: using the CPU instead of {error}");
                    Device::Cpu
                }
                None => Device::Cpu,
            }
        })
    }

    fn code(self) -> usize {
        match self {
            Device::Cpu => 0,
            Device::Cuda(index) => usize::from(index) + 1,
        }
    }
}

/// Keeps a device current on its thread. See [`Device::scope`].
#[must_use = "the scope ends when this is dropped"]
pub struct DeviceScope {
    outer: Option<Device>,
    on_this_thread: PhantomData<*const ()>,
}

impl Drop for DeviceScope {
    fn drop(&mut self) {
        SCOPED.set(self.outer);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Device::Cpu => f.pad("cpu"),
            Device::Cuda(index) => f.pad(&format!("cuda:{index}")),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Device> {
        let device = match name {
            "cpu" => Some(Device::Cpu),
            "cuda" => Some(Device::Cuda(0)),
            _ => name.strip_prefix("cuda:").and_then(|index| index.parse().ok()).map(Device::Cuda),
        };
        device.ok_or_else(|| Error::invalid("device", format!("{name:?} is not cpu, cuda or cuda:N")))
    }
}
