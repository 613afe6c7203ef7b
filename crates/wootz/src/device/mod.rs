//! Devices, their names and their back ends.

mod choice;

use std::fmt;
use std::str::FromStr;

use wootz_cpu::Cpu;
use wootz_cuda::Cuda;
use wootz_kernel::{Backend, SetUp};
use wootz_wgpu::Wgpu;

pub use self::choice::DeviceScope;
use crate::graph::watch_for_forks;
use crate::{Error, MemoryLimits, MemoryUsage, Result};

/// Where an op runs. It prints and parses as `cpu`, `cuda:N` or `wgpu:N`, where `:0` may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// All of the host's cores.
    Cpu,
    /// The NVIDIA GPU with this index.
    Cuda(u8),
    /// The adapter for Metal, Vulkan or DirectX 12 with this index. Discrete GPUs come first, and software last.
    Wgpu(u8),
}

impl Device {
    /// One line that says what the device is, or the reason why it cannot be used.
    pub fn description(self) -> Result<String> {
        Ok(self.backend()?.description())
    }

    /// The instruction set that its kernels are made for, such as `x86_64`, `sm_90` or `vulkan`.
    pub fn architecture(self) -> Result<String> {
        Ok(match self {
            Device::Cpu => std::env::consts::ARCH.into(),
            Device::Cuda(index) => format!("sm_{}", Self::open_cuda(index)?.gpu().arch),
            Device::Wgpu(index) => Self::open_wgpu(index)?.api().into(),
        })
    }

    /// The bytes of a GPU's own memory. `None` for the CPU, and for an adapter, as wgpu does not tell.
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

    /// Gives the memory that the device's pool keeps for reuse back to the system, and that of remembered plans.
    pub fn clear_cache(self) -> Result<()> {
        crate::eval::forget_plans();
        self.backend().map(Backend::clear_cache)
    }

    /// The back end, opened on first use.
    pub(crate) fn backend(self) -> Result<&'static dyn Backend> {
        static CPU: SetUp<Cpu> = SetUp::new();
        watch_for_forks();
        Self::named()?;
        Ok(match self {
            Device::Cpu => CPU.get_or_init(Cpu::new),
            Device::Cuda(index) => Self::open_cuda(index)?,
            Device::Wgpu(index) => Self::open_wgpu(index)?,
        })
    }

    pub(crate) fn cuda_index(self) -> Option<u8> {
        if let Device::Cuda(index) = self { Some(index) } else { None }
    }

    /// The back end, if this is a CUDA device.
    pub(crate) fn cuda(self) -> Result<Option<&'static Cuda>> {
        watch_for_forks();
        self.cuda_index().map(Self::open_cuda).transpose()
    }

    fn open_cuda(index: u8) -> Result<&'static Cuda> {
        static GPUS: SetUp<Vec<SetUp<Result<Cuda>>>> = SetUp::new();
        let gpus = GPUS.get_or_init(|| (0..wootz_cuda::device_count()).map(|_| SetUp::new()).collect());
        let absent = || Device::Cuda(index).absent(gpus.len(), "NVIDIA GPUs with a driver");
        let gpu = gpus.get(usize::from(index)).ok_or_else(absent)?;
        gpu.get_or_init(|| Cuda::open(index.into())).as_ref().map_err(Error::clone)
    }

    fn open_wgpu(index: u8) -> Result<&'static Wgpu> {
        static GPUS: SetUp<Vec<SetUp<Result<Wgpu>>>> = SetUp::new();
        let adapters = wootz_wgpu::adapters();
        let absent = || {
            let forked = "adapters, as it was forked after their drivers had started";
            let kind =
                if wootz_wgpu::is_forked() { forked } else { "adapters for Metal, Vulkan or DirectX 12" };
            Device::Wgpu(index).absent(adapters.len(), kind)
        };
        let adapter = adapters.get(usize::from(index)).ok_or_else(absent)?;
        let gpu = &GPUS.get_or_init(|| adapters.iter().map(|_| SetUp::new()).collect())[usize::from(index)];
        gpu.get_or_init(|| Wgpu::open(adapter, Device::Cpu.backend()?)).as_ref().map_err(Error::clone)
    }

    /// `source` says where the name comes from.
    fn parse(source: &'static str, name: &str) -> Result<Device> {
        let (kind, index) = name.split_once(':').unwrap_or((name, "0"));
        match (kind, index.parse::<u8>()) {
            ("cpu", Ok(0)) => Ok(Device::Cpu),
            ("cuda", Ok(index)) => Ok(Device::Cuda(index)),
            ("wgpu", Ok(index)) => Ok(Device::Wgpu(index)),
            _ => Err(Error::invalid(source, format!("{name:?} is not cpu, cuda, cuda:N, wgpu or wgpu:N"))),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Device::Cpu => f.pad("cpu"),
            Device::Cuda(index) => f.pad(&format!("cuda:{index}")),
            Device::Wgpu(index) => f.pad(&format!("wgpu:{index}")),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Device> {
        Device::parse("device", name)
    }
}
