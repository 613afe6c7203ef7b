//! Devices and streams. A device has one queue, so a stream is just another name for its device.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use wootz::DeviceScope;

use crate::error::{Exception, Result, expected, type_error, value_error};

/// A kind of device. GPUs are of the kind that `WOOTZ_DEVICE` names, else CUDA's, else wgpu's hardware adapters.
/// Where a device is needed, it stands for the named or first of its kind, or under `mpirun` for the process's own GPU.
#[pyclass(frozen, eq, from_py_object, module = "wootz.core", rename_all = "lowercase")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum DeviceType {
    Cpu,
    Gpu,
}

#[pymethods]
impl DeviceType {
    fn __hash__(&self) -> usize {
        self.device().__hash__()
    }
}

impl DeviceType {
    fn device(self) -> Device {
        Device::new(self, if self == DeviceType::Gpu { wootz::Device::own_gpu() } else { 0 })
    }
}

/// The CPU, or one GPU.
#[pyclass(frozen, module = "wootz.core")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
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
            Ok(kind.get().device())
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
                let gpus = wootz::Device::gpus();
                let absent =
                    || value_error(format!("gpu {index}: no such device; this process finds {}", gpus.len()));
                let gpu = *gpus.get(usize::from(index)).ok_or_else(absent)?;
                gpu.memory_usage().map(|_| gpu).map_err(|error| value_error(error.to_string()))
            }
        }
    }
}

impl From<wootz::Device> for Device {
    fn from(device: wootz::Device) -> Self {
        match device {
            wootz::Device::Cuda(index) | wootz::Device::Wgpu(index) => Device::new(DeviceType::Gpu, index),
            _ => Device::new(DeviceType::Cpu, 0),
        }
    }
}

/// A name for the queue of work of a device. All streams of a device share that queue, and any thread may use any.
#[pyclass(frozen, eq, hash, subclass, module = "wootz.core")]
#[derive(Clone, Copy, PartialEq, Hash)]
struct Stream {
    /// The device that does the work.
    #[pyo3(get)]
    device: Device,
    index: usize,
}

#[pymethods]
impl Stream {
    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        let Stream { device, index } = this.get();
        Ok(format!("{}({}, {index})", this.get_type().name()?, device.__repr__()))
    }
}

/// What `new_thread_local_stream` returns.
#[pyclass(frozen, extends = Stream, module = "wootz.core")]
struct ThreadLocalStream;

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
    /// For each `with stream(..)` block that this thread is in: its scope, and the stream that it has replaced.
    static BLOCKS: RefCell<Vec<(DeviceScope, Stream)>> = const { RefCell::new(Vec::new()) };
    /// The index of each device's default stream, unless that is 0.
    static DEFAULT_STREAMS: RefCell<HashMap<Device, usize>> = RefCell::default();
}

/// The context manager that `stream` returns.
#[pyclass(frozen, module = "wootz.core")]
struct StreamContext(Target, Option<Stream>);

#[pymethods]
impl StreamContext {
    /// A context manager that makes a device or stream the default of this thread.
    #[new]
    fn new(s: &Bound<PyAny>) -> Result<Self> {
        Ok(StreamContext(s.extract()?, s.cast::<Stream>().ok().map(|stream| *stream.get())))
    }

    fn __enter__(&self) {
        BLOCKS.with_borrow_mut(|blocks| blocks.push((self.0.scope(), default_stream(self.0))));
        self.1.iter().for_each(set_default_stream);
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<PyTuple>) {
        BLOCKS.with_borrow_mut(Vec::pop).iter().for_each(|(_, replaced)| set_default_stream(replaced));
    }
}

/// A context manager that makes a device or stream the default of this thread.
#[pyfunction]
fn stream(s: &Bound<PyAny>) -> Result<StreamContext> {
    StreamContext::new(s)
}

/// The device that ops run on unless told otherwise. At first it is the one that `WOOTZ_DEVICE` names, else the first
/// GPU if that works, else the CPU.
#[pyfunction]
fn default_device() -> Result<Device> {
    let device = wootz::Device::current();
    Ok(device.memory_usage().map(|_| device.into())?)
}

/// Makes a device the default of every thread.
#[pyfunction]
fn set_default_device(device: Target) -> Result<()> {
    Ok(device.0.make_default()?)
}

/// This thread's default stream of a device.
#[pyfunction]
fn default_stream(device: Target) -> Stream {
    let device = device.0.into();
    Stream {
        device,
        index: DEFAULT_STREAMS.with_borrow(|streams| streams.get(&device).copied().unwrap_or(0)),
    }
}

/// Makes a stream this thread's default for its device. The default device stays.
#[pyfunction]
fn set_default_stream(stream: &Stream) {
    DEFAULT_STREAMS.with_borrow_mut(|streams| streams.insert(stream.device, stream.index));
}

/// A stream of a device that equals no other, but shares the device's one queue.
#[pyfunction]
fn new_stream(device: Target) -> Stream {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    Stream { device: device.0.into(), index: NEXT.fetch_add(1, Relaxed) }
}

/// The same as `new_stream`, as any thread may use any stream.
#[pyfunction(name = "new_thread_unsafe_stream")]
fn new_shared_stream(device: Target) -> Stream {
    new_stream(device)
}

/// As `new_stream`, but of the class `ThreadLocalStream`. It stands for the same queue in every thread.
#[pyfunction]
fn new_thread_local_stream(py: Python, device: Target) -> PyResult<Py<ThreadLocalStream>> {
    Py::new(py, PyClassInitializer::from(new_stream(device)).add_subclass(ThreadLocalStream))
}

/// Makes this thread's default streams the first ones again. Streams own nothing that could be freed.
#[pyfunction]
fn clear_streams() {
    DEFAULT_STREAMS.with_borrow_mut(HashMap::clear);
}

/// Whether a device is present and works.
#[pyfunction]
fn is_available(device: &Bound<PyAny>) -> Result<bool> {
    Ok(Device::named_by(device)?.open().is_ok())
}

/// How many devices of a kind are present.
#[pyfunction]
fn device_count(device_type: DeviceType) -> usize {
    if device_type == DeviceType::Cpu { 1 } else { wootz::Device::gpus().len() }
}

/// Facts about a device: `device_name`, `architecture` and, under CUDA, `total_memory` in bytes. There are none about a
/// device that is not available.
#[pyfunction]
#[pyo3(signature = (d = None))]
fn device_info<'py>(py: Python<'py>, d: Option<&Bound<PyAny>>) -> Result<Bound<'py, PyDict>> {
    let (named, facts) = (d.map(Device::named_by).transpose()?, PyDict::new(py));
    if let Ok(device) = named.map_or_else(|| Ok(wootz::Device::current()), Device::open) {
        facts.set_item("device_name", device.description()?)?;
        facts.set_item("architecture", device.architecture()?)?;
        device.own_memory()?.iter().try_for_each(|bytes| facts.set_item("total_memory", bytes))?;
    }
    Ok(facts)
}

/// The architecture of this process's own GPU, if that works through CUDA.
#[pyfunction]
fn _cuda_architecture() -> Option<String> {
    match wootz::Device::named() {
        Ok(Some(wootz::Device::Wgpu(_))) => None,
        _ => wootz::Device::Cuda(wootz::Device::own_gpu()).architecture().ok(),
    }
}

/// Waits until a device has finished all that it was given.
#[pyfunction]
#[pyo3(signature = (stream = None))]
fn synchronize(py: Python, stream: Option<Target>) -> Result<()> {
    Ok(py.detach(|| Target::or_current(stream).synchronize())?)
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
    core.add_class::<ThreadLocalStream>()?;
    core.add_class::<StreamContext>()?;
    core.add("cpu", DeviceType::Cpu)?;
    core.add("gpu", DeviceType::Gpu)?;
    crate::add_functions!(core, stream, default_device, set_default_device, default_stream, synchronize);
    crate::add_functions!(core, is_available, device_count, device_info, _add_nvrtc_folder);
    crate::add_functions!(core, set_default_stream, new_stream, new_shared_stream, new_thread_local_stream);
    crate::add_functions!(core, clear_streams, set_allow_tf32, allow_tf32, _cuda_architecture);
    Ok(())
}
