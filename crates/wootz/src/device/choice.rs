//! Which device new ops run on. Nothing here loads a GPU's driver before the answer depends on it.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use wootz_kernel::SetUp;

use super::Device;
use crate::graph::watch_for_forks;
use crate::{Error, Result};

const VARIABLE: &str = "WOOTZ_DEVICE";

/// The process's default device as a [`Device::code`], or `UNCHOSEN`. An atomic, so that a fork handler
/// can set it.
static DEFAULT: AtomicU16 = AtomicU16::new(UNCHOSEN);
const UNCHOSEN: u16 = u16::MAX;

thread_local! {
    static SCOPED: Cell<Option<Device>> = const { Cell::new(None) };
}

fn first(count: usize, kind: fn(u8) -> Device) -> Vec<Device> {
    (0..=u8::MAX).take(count).map(kind).collect()
}

/// They come before the software ones.
fn hardware_adapters() -> usize {
    wootz_wgpu::adapters().iter().filter(|adapter| !adapter.is_software()).count()
}

/// 0, but under `mpirun` a machine's processes take its `count()` GPUs in turn.
fn own_turn(count: fn() -> usize) -> u8 {
    wootz_comm::local_rank().map_or(0, |rank| (rank % count().max(1)) as u8)
}

impl Device {
    /// The CPU, then every CUDA device and every adapter. One GPU may be both. Opening it may still fail: see
    /// [`Device::description`].
    pub fn all() -> Vec<Device> {
        let adapters = first(wootz_wgpu::adapters().len(), Device::Wgpu);
        [vec![Device::Cpu], first(wootz_cuda::device_count(), Device::Cuda), adapters].concat()
    }

    /// The GPUs of one kind, by index: of the kind that is [named](Self::named), else CUDA's if there are any, else
    /// the adapters that are hardware.
    pub fn gpus() -> &'static [Device] {
        static GPUS: SetUp<Vec<Device>> = SetUp::new();
        GPUS.get_or_init(|| match Self::named() {
            Ok(Some(Device::Wgpu(_))) => first(wootz_wgpu::adapters().len(), Device::Wgpu),
            Ok(Some(Device::Cuda(_))) => first(wootz_cuda::device_count(), Device::Cuda),
            _ => match wootz_cuda::device_count() {
                0 => first(hardware_adapters(), Device::Wgpu),
                count => first(count, Device::Cuda),
            },
        })
    }

    /// The index of the one of the [`gpus`](Self::gpus) that this process prefers. Unless that is named it is 0, but
    /// under `mpirun` a machine's processes take its GPUs in turn.
    pub fn own_gpu() -> u8 {
        static INDEX: SetUp<u8> = SetUp::new();
        *INDEX.get_or_init(|| match Self::named() {
            Ok(Some(Device::Cuda(index) | Device::Wgpu(index))) => index,
            _ => own_turn(|| Self::gpus().len()),
        })
    }

    /// The device that the variable `WOOTZ_DEVICE` names, which is read once. If its value is bad, every use of any
    /// device gives this error.
    pub fn named() -> Result<Option<Device>> {
        static NAMED: SetUp<Result<Option<Device>>> = SetUp::new();
        let read = || {
            let Some(name) = std::env::var_os(VARIABLE).filter(|name| !name.is_empty()) else {
                return Ok(None);
            };
            Ok(Some(match &*name.to_string_lossy() {
                "cuda" => Device::Cuda(own_turn(wootz_cuda::device_count)),
                "wgpu" => Device::Wgpu(own_turn(hardware_adapters)),
                name => Device::parse(VARIABLE, name)?,
            }))
        };
        NAMED.get_or_init(read).clone()
    }

    /// The device that an op built now would run on: that of the innermost [`scope`](Self::scope), else the
    /// one last [made the default](Self::make_default), else the [named](Self::named) one, else the process's
    /// [own GPU](Self::own_gpu) if it works, else the CPU.
    pub fn current() -> Device {
        SCOPED.get().unwrap_or_else(|| match DEFAULT.load(Relaxed) {
            UNCHOSEN => Self::initial(),
            code => Self::from_code(code),
        })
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

    /// A forked child cannot use its parent's GPU.
    #[cfg(unix)]
    pub(crate) fn default_to_cpu() {
        DEFAULT.store(Device::Cpu.code(), Relaxed);
    }

    /// Says that the device is not among the `count` of its `kind`.
    pub(super) fn absent(self, count: usize, kind: &str) -> Error {
        let source =
            if Self::named() == Ok(Some(self)) { format!(", but {VARIABLE} names it") } else { "".into() };
        let reason = format!("no such device{source}; this process finds {count} {kind}");
        Error::Device { device: self.to_string(), reason }
    }

    fn initial() -> Device {
        static INITIAL: SetUp<Device> = SetUp::new();
        *INITIAL.get_or_init(|| match Self::named() {
            Ok(None) => Self::working_gpu().unwrap_or(Device::Cpu),
            named => named.ok().flatten().unwrap_or(Device::Cpu),
        })
    }

    fn working_gpu() -> Option<Device> {
        watch_for_forks(); // a child that is forked during the search must not search again
        let gpu = *Self::gpus().get(usize::from(Self::own_gpu()))?;
        gpu.backend()
            .inspect_err(|error| eprintln!("wootz: using the CPU instead of {error}"))
            .ok()
            .map(|_| gpu)
    }

    fn code(self) -> u16 {
        u16::from_be_bytes(match self {
            Device::Cpu => [0, 0],
            Device::Cuda(index) => [1, index],
            Device::Wgpu(index) => [2, index],
        })
    }

    fn from_code(code: u16) -> Device {
        match code.to_be_bytes() {
            [1, index] => Device::Cuda(index),
            [2, index] => Device::Wgpu(index),
            _ => Device::Cpu,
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
