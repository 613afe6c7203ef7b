//! DLPack's Python protocol, in both directions: tensors travel in capsules.

use std::borrow::Borrow;
use std::ffi::CStr;
use std::ptr::NonNull;

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};
use wootz::dlpack::{DeviceId, Format, Request, Stream, Tensor};
use wootz::{Array, DType, Error};

use super::{ArrayObject, lists};
use crate::arguments::Object;
use crate::dtype::Dtype;
use crate::error::{Exception, Result, expected, type_error, value_error};

/// The name of a capsule, and the name that its consumer gives it.
fn names(format: Format) -> [&'static CStr; 2] {
    match format {
        Format::Versioned => [c"dltensor_versioned", c"used_dltensor_versioned"],
        Format::Legacy => [c"dltensor", c"used_dltensor"],
    }
}

/// Takes the tensor out of a capsule that still has one.
///
/// # Safety
///
/// `capsule` is alive, and this thread is attached to the interpreter.
unsafe fn take(capsule: *mut ffi::PyObject) -> Option<Tensor> {
    [Format::Versioned, Format::Legacy].into_iter().find_map(|format| {
        let [name, used] = names(format).map(CStr::as_ptr);
        // SAFETY: by the protocol a capsule of this name holds this struct, and renaming it takes that over. None of the
        // calls can fail on a valid capsule.
        unsafe {
            let is_full = ffi::PyCapsule_IsValid(capsule, name) != 0;
            let managed = NonNull::new(is_full.then(|| ffi::PyCapsule_GetPointer(capsule, name))?)?;
            ffi::PyCapsule_SetName(capsule, used);
            Some(Tensor::from_raw(managed, format))
        }
    })
}

fn buffer_error(message: impl Into<String>) -> Exception {
    PyBufferError::new_err(message.into()).into()
}

/// `array.__dlpack_device__`.
pub fn device_of(py: Python, array: &Array) -> Result<(i32, i32)> {
    let id = DeviceId::of(py.detach(|| array.dlpack_device())?).expect("DLPack names that device");
    Ok((id.kind, id.index))
}

/// `array.__dlpack__`.
pub fn export<'py>(
    py: Python<'py>,
    array: &Array,
    stream: Option<isize>,
    max_version: Option<(u32, u32)>,
    dl_device: Option<(i32, i32)>,
    copy: Option<bool>,
) -> Result<Object<'py>> {
    unsafe extern "C" fn delete_unless_used(capsule: *mut ffi::PyObject) {
        // SAFETY: Python calls this with the capsule, on an attached thread.
        drop(unsafe { take(capsule) });
    }
    let own = device_of(py, array)?;
    let (kind, index) = dl_device.unwrap_or(own);
    let id = DeviceId { kind, index };
    let device =
        id.device().filter(|&device| DeviceId::of(device) == Some(id) && device.memory_usage().is_ok());
    let device =
        device.ok_or_else(|| buffer_error(format!("there is no DLPack device ({kind}, {index})")))?;
    let stream = match stream {
        None => Stream::default(),
        Some(-1) => Stream::UNORDERED,
        // SAFETY: by the protocol, the consumer names a stream of its own.
        Some(handle @ 1..) if id != DeviceId::CPU => unsafe { Stream::from_raw(handle as usize) },
        Some(other) => return Err(value_error(format!("{other} is not a stream of {device}"))),
    };
    let format =
        if max_version.is_some_and(|(major, _)| major >= 1) { Format::Versioned } else { Format::Legacy };
    let tensor = match py.detach(|| array.to_dlpack(Request { device: Some(device), copy, stream, format })) {
        Err(refusal @ Error::Invalid { .. }) => return Err(buffer_error(refusal.to_string())),
        tensor => tensor?,
    };
    let (managed, [name, _]) = (tensor.into_raw(), names(format));
    // SAFETY: the name is static. The capsule owns the tensor if it could be made, and otherwise this still does.
    let capsule = unsafe {
        let capsule = ffi::PyCapsule_New(managed.as_ptr(), name.as_ptr(), Some(delete_unless_used));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| drop(Tensor::from_raw(managed, format)))
    };
    Ok(capsule?)
}

/// The tensor of `object`, if that is a capsule or can make one, ordered before wootz's later work.
fn receive(object: &Object, may_copy: bool) -> Result<Option<Tensor>> {
    let py = object.py();
    let open = |capsule: &Object| {
        // SAFETY: `Bound` proves both conditions.
        unsafe { take(capsule.as_ptr()) }
            .ok_or_else(|| value_error("expected a DLPack capsule that is not yet used"))
    };
    if object.is_instance_of::<PyCapsule>() {
        let tensor = open(object)?;
        py.detach(|| tensor.wait_for_producer())?;
        return Ok(Some(tensor));
    }
    let Some(produce) = object.getattr_opt(intern!(py, "__dlpack__"))? else { return Ok(None) };
    let (kind, index) = object.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
    let (early, full) = (PyDict::new(py), PyDict::new(py));
    match (DeviceId { kind, index }).device().map(|device| device.dlpack_stream()) {
        Some(Ok(stream)) => stream.iter().try_for_each(|stream| early.set_item("stream", stream))?,
        // Memory that wootz cannot reach comes by way of the host.
        _ if may_copy => full.set_item("dl_device", (DeviceId::CPU.kind, DeviceId::CPU.index))?,
        _ => return Err(value_error(format!("memory on DLPack device ({kind}, {index}) needs a copy"))),
    }
    full.update(early.as_mapping())?;
    full.set_item("max_version", (1, 0))?;
    if !may_copy {
        full.set_item("copy", false)?;
    }
    let capsule = match produce.call((), Some(&full)) {
        // Before DLPack 1, `stream` was the only keyword.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => produce.call((), Some(&early)),
        capsule => capsule,
    };
    open(&capsule?).map(Some)
}

/// A copy of the tensor of `object`, if it has one, in the dtype that `choose` gives for the tensor's own.
pub fn import(object: &Object, choose: impl FnOnce(DType) -> DType) -> Result<Option<Array>> {
    let Some(tensor) = receive(object, true)? else { return Ok(None) };
    let copy = object.py().detach(|| Array::copy_of_dlpack(&tensor))?;
    // Converted here and now, so that the wider copy is not kept.
    let _scope = copy.device().scope();
    let array = copy.astype(choose(copy.dtype()))?;
    object.py().detach(|| array.eval())?;
    Ok(Some(array))
}

/// A producer's deleter may take the interpreter's lock and run any Python code, which could wait for the very
/// evaluation that drops the tensor. As a Python object, it is dropped only once some thread is attached again.
#[pyclass(frozen, module = "wootz.core")]
struct ImportedTensor(Tensor);

struct DroppedByPython(Py<ImportedTensor>);

impl Borrow<Tensor> for DroppedByPython {
    fn borrow(&self) -> &Tensor {
        &self.0.get().0
    }
}

/// An array over the memory of `object`, whose dtype has to be the one that a copy would get.
fn share(object: &Object, dtype: Option<DType>) -> Result<Array> {
    let (array, wanted) = match ArrayObject::value_of(object) {
        Some(array) => (array.clone(), dtype.unwrap_or(array.dtype())),
        None => {
            let missing = || value_error(expected("an object with `__dlpack__`, as copy is False", object));
            let tensor = ImportedTensor(receive(object, false)?.ok_or_else(missing)?);
            let array = Array::from_dlpack(DroppedByPython(Py::new(object.py(), tensor)?))?;
            (array.clone(), dtype.unwrap_or(lists::narrowed(array.dtype())))
        }
    };
    match array.dtype() {
        own if own == wanted => Ok(array),
        own => Err(value_error(format!(
            "{own} needs a copy to become {wanted}; `asarray` with `dtype={own}` shares it as it is"
        ))),
    }
}

/// `a` as an array. As in `array`, what is not one yet is copied, unless `copy` is False.
///
/// Then the array shares the memory of an object with `__dlpack__`, or `ValueError` says why it cannot.
#[pyfunction]
#[pyo3(signature = (a, dtype = None, *, copy = None))]
pub fn asarray(a: &Object, dtype: Option<Dtype>, copy: Option<bool>) -> Result<ArrayObject> {
    let dtype = dtype.map(|dtype| dtype.0);
    Ok(ArrayObject::from(match (copy, ArrayObject::value_of(a)) {
        (Some(false), _) => share(a, dtype)?,
        (None, Some(array)) => array.astype(dtype.unwrap_or(array.dtype()))?,
        _ => lists::to_new_array(a, dtype)?,
    }))
}

/// An array from an object with `__dlpack__`, such as a PyTorch tensor, or from a DLPack capsule.
///
/// It is a copy on the same device, unless `copy` is False: then it shares the memory. Float64 becomes float32.
#[pyfunction]
#[pyo3(signature = (x, /, *, copy = None))]
pub fn from_dlpack(x: &Object, copy: Option<bool>) -> Result<ArrayObject> {
    if !x.is_instance_of::<PyCapsule>() && !x.hasattr(intern!(x.py(), "__dlpack__"))? {
        return Err(type_error(expected("an object with `__dlpack__`", x)));
    }
    asarray(x, None, copy.or(Some(true)))
}
