//! Devices, streams and memory. A device has one queue, so a stream is just another name for its device.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use wootz::{DeviceScope, MemoryUsage};

use crate::error::{Exception, Result, expected, type_error, value_error};

/// A kind of device. Where a device is needed, it stands for the first of its kind.
#[pyclass(frozen, eq, from_py_object, module = "wootz.core", rename_all = "lowercase")]
#[derive(Clone, Copy, PartialEq)]
enum DeviceType {
    Cpu,
    Gpu,
}

#[pymethods]
impl DeviceType {
    fn __hash__(&self) -> usize {
        Device::new(*self, 0).__hash__()
    }
}

/// The CPU, or one GPU.
#[pyclass(frozen, module = "wootz.core")]
#[derive(Clone, Copy, PartialEq)]
struct Device {
    /// Its kind.
    #[pyo3(get)]
    r#type: DeviceType,
    index: u8,
}

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (r#type, index = 0))]
    fn new(r#type: DeviceType, index: u8) -> Self {
        Device { r#type, index }
    }

    fn __eq__(&self, other: &Bound<PyAny>) -> bool {
        !other.is_instance_of::<Stream>() && Device::named_by(other).is_ok_and(|other| other == *self)
    }

    fn __hash__(&self) -> usize {
        usize::from(self.index) * 2 + self.r#type as usize
    }

    fn __repr__(&self) -> String {
        format!("Device({}, {})", if self.r#type == DeviceType::Cpu { "cpu" } else { "gpu" }, self.index)
    }
}

impl Device {
    fn named_by(object: &Bound<PyAny>) -> Result<Device> {
        if let Ok(kind) = object.cast::<DeviceType>() {
            Ok(Device::new(*kind.get(), 0))
        } else if let Ok(device) = object.cast::<Device>() {
            Ok(*device.get())
        } else if let Ok(stream) = object.cast::<Stream>() {
            Ok(stream.get().device)
        } else {
            Err(type_error(expected("a Device, DeviceType or Stream", object)))
        }
    }

    fn open(self) -> Result<wootz::Device> {
        match self {
            Device { r#type: DeviceType::Cpu, index: 0 } => Ok(wootz::Device::Cpu),
            Device { r#type: DeviceType::Cpu, .. } => Err(value_error("the only CPU device has index 0")),
            Device { index, .. } => {
                let gpu = wootz::Device::Cuda(index);
                gpu.memory_usage().map(|_| gpu).map_err(|error| value_error(error.to_string()))
            }
        }
    }
}

impl From<wootz::Device> for Device {
    fn from(device: wootz::Device) -> Self {
        match device {
            wootz::Device::Cuda(index) => Device::new(DeviceType::Gpu, index),
            _ => Device::new(DeviceType::Cpu, 0),
        }
    }
}

/// The queue of work of one device.
#[pyclass(frozen, eq, module = "wootz.core")]
#[derive(PartialEq)]
struct Stream {
    /// The device that does the work.
    #[pyo3(get)]
    device: Device,
}

#[pymethods]
impl Stream {
    fn __hash__(&self) -> usize {
        self.device.__hash__()
    }

    fn __repr__(&self) -> String {
        format!("Stream({}, 0)", self.device.__repr__())
    }
}

/// A `Device`, `DeviceType` or `Stream` as an argument. The device is known to work.
#[derive(Clone, Copy)]
pub struct Target(wootz::Device);

impl FromPyObject<'_, '_> for Target {
    type Error = Exception;

    fn extract(object: Borrowed<PyAny>) -> Result<Self> {
        Device::named_by(&object)?.open().map(Target)
    }
}

impl Target {
    /// Sends this thread's ops to the device, until the result is dropped.
    pub fn scope(self) -> DeviceScope {
        self.0.scope()
    }

    fn or_current(target: Option<Target>) -> wootz::Device {
        target.map_or_else(wootz::Device::current, |target| target.0)
    }
}

thread_local! {
    /// One scope for each `with stream(..)` block that this thread is in.
    static BLOCKS: RefCell<Vec<DeviceScope>> = const { RefCell::new(Vec::new()) };
}

/// The context manager that `stream` returns.
#[pyclass(frozen, module = "wootz.core")]
struct StreamContext(Target);

#[pymethods]
impl StreamContext {
    fn __enter__(&self) {
        BLOCKS.with_borrow_mut(|blocks| blocks.push(self.0.scope()));
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<PyTuple>) {
        BLOCKS.with_borrow_mut(Vec::pop);
    }
}

/// A context manager that makes a device or stream the default of this thread.
#[pyfunction]
fn stream(s: Target) -> StreamContext {
    StreamContext(s)
}

/// The device that ops run on unless told otherwise. At first it is the first GPU that works, else the CPU.
#[pyfunction]
fn default_device() -> Device {
    wootz::Device::current().into()
}

/// Makes a device the default of every thread.
#[pyfunction]
fn set_default_device(device: Target) -> Result<()> {
    Ok(device.0.make_default()?)
}

/// The stream of a device.
#[pyfunction]
fn default_stream(device: Target) -> Stream {
    Stream { device: device.0.into() }
}

/// Whether a device is present and works.
#[pyfunction]
fn is_available(device: &Bound<PyAny>) -> Result<bool> {
    Ok(Device::named_by(device)?.open().is_ok())
}

/// How many devices of a kind are present.
#[pyfunction]
fn device_count(device_type: DeviceType) -> usize {
    wootz::Device::all().into_iter().filter(|&device| Device::from(device).r#type == device_type).count()
}

/// Facts about a device: `device_name` says what it is.
#[pyfunction]
#[pyo3(signature = (d = None))]
fn device_info(d: Option<Target>) -> Result<BTreeMap<&'static str, String>> {
    Ok([("device_name", Target::or_current(d).description()?)].into())
}

/// Waits until a device has finished all that it was given.
#[pyfunction]
#[pyo3(signature = (stream = None))]
fn synchronize(py: Python, stream: Option<Target>) -> Result<()> {
    Ok(py.detach(|| Target::or_current(stream).synchronize())?)
}

/// Gives the memory that the default device and the CPU keep for reuse back to the system.
#[pyfunction]
fn clear_cache(py: Python) -> Result<()> {
    Ok(py.detach(|| wootz::Device::current().clear_cache().and(wootz::Device::Cpu.clear_cache()))?)
}

fn memory() -> Result<MemoryUsage> {
    Ok(wootz::Device::current().memory_usage()?)
}

/// The bytes that arrays hold on the default device.
#[pyfunction]
fn get_active_memory() -> Result<usize> {
    Ok(memory()?.active)
}

/// The bytes that the default device keeps for reuse.
#[pyfunction]
fn get_cache_memory() -> Result<usize> {
    Ok(memory()?.cached)
}

/// The most bytes that arrays have held at once on the default device.
#[pyfunction]
fn get_peak_memory() -> Result<usize> {
    Ok(memory()?.peak)
}

/// Lets float32 products that are built from now on round their operands to TF32, which keeps 10 bits of
/// mantissa, where tensor cores make that faster. It is off by default.
#[pyfunction]
fn set_allow_tf32(allow: bool) {
    wootz::set_allow_tf32(allow);
}

/// What `set_allow_tf32` last set.
#[pyfunction]
fn allow_tf32() -> bool {
    wootz::allow_tf32()
}

/// Adds an `nvidia` namespace folder to those searched for NVRTC.
#[pyfunction]
fn _add_nvrtc_folder(folder: PathBuf) {
    wootz::add_nvrtc_folder(folder);
}

pub fn register(core: &Bound<PyModule>) -> PyResult<()> {
    core.add_class::<DeviceType>()?;
    core.add_class::<Device>()?;
    core.add_class::<Stream>()?;
    core.add_class::<StreamContext>()?;
    core.add("cpu", DeviceType::Cpu)?;
    core.add("gpu", DeviceType::Gpu)?;
    crate::add_functions!(core, stream, default_device, set_default_device, default_stream, synchronize);
    crate::add_functions!(core, is_available, device_count, device_info, _add_nvrtc_folder);
    crate::add_functions!(core, clear_cache, get_active_memory, get_cache_memory, get_peak_memory);
    crate::add_functions!(core, set_allow_tf32, allow_tf32);
    Ok(())
}
