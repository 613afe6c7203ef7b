//! The buffer protocol, in both directions: imports copy, and exports lend read-only memory.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use wootz::{Array, DType, Device, HostView, Kind, Shape};

use crate::arguments::Object;
use crate::error::{Result, value_error};

/// A buffer on loan from some object. It is boxed since an exporter may point into the struct itself.
///
/// PyO3's own type refuses buffers that have no axes.
struct Loan<'py>(Box<ffi::Py_buffer>, Python<'py>);

impl<'py> Loan<'py> {
    fn of(object: &Object<'py>) -> PyResult<Option<Self>> {
        // SAFETY: the object is alive, and `Bound` proves that this thread is attached to the interpreter.
        if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } == 0 {
            return Ok(None);
        }
        let mut view = Box::new(ffi::Py_buffer::new());
        // SAFETY: as above, and `view` is ours to fill.
        match unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &mut *view, ffi::PyBUF_FULL_RO) } {
            0 => Ok(Some(Loan(view, object.py()))),
            _ => Err(PyErr::fetch(object.py())),
        }
    }

    fn shape(&self) -> Shape {
        // SAFETY: a request with `PyBUF_ND` gets a `shape` of `ndim` lengths.
        (0..self.0.ndim as usize).map(|axis| unsafe { *self.0.shape.add(axis) } as usize).collect()
    }

    fn format(&self) -> &[u8] {
        // SAFETY: a format that is not null is a C string, which lives as long as the loan.
        if self.0.format.is_null() { b"B" } else { unsafe { CStr::from_ptr(self.0.format) }.to_bytes() }
    }

    fn is_contiguous(&self, order: u8) -> bool {
        // SAFETY: the view is filled, and is only read.
        unsafe { ffi::PyBuffer_IsContiguous(&*self.0, order as c_char) != 0 }
    }

    /// Copies the elements in row-major order, `b'C'`, or column-major order, `b'F'`.
    fn copy_to(&self, bytes: &mut [u8], order: u8) -> PyResult<()> {
        let (into, length) = (bytes.as_mut_ptr().cast(), bytes.len() as isize);
        // SAFETY: it writes `length` bytes, and fails instead if the buffer holds another number.
        match unsafe { ffi::PyBuffer_ToContiguous(into, &*self.0, length, order as c_char) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(self.1)),
        }
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        // SAFETY: `PyObject_GetBuffer` filled the view, nothing else releases it, and `'py` has not ended.
        unsafe { ffi::PyBuffer_Release(&mut *self.0) }
    }
}

/// A copy of the buffer of `object`, if it has one, in the dtype that `choose` gives for the buffer's own.
pub fn import(object: &Object, choose: impl FnOnce(DType) -> DType) -> Result<Option<Array>> {
    let Some(loan) = Loan::of(object)? else { return Ok(None) };
    let (order, code) = match loan.format() {
        [order @ (b'@' | b'=' | b'<' | b'>' | b'!'), code @ ..] => (*order, code),
        code => (b'@', code),
    };
    let is_swapped = if cfg!(target_endian = "little") { b">!".contains(&order) } else { order == b'<' };
    // A transposed matrix is copied as it lies, in one piece, and stays transposed.
    let (mut shape, is_transposed) = (loan.shape(), loan.is_contiguous(b'F') && !loan.is_contiguous(b'C'));
    if is_transposed {
        shape.reverse();
    }
    // There is no complex128, so its parts are read as one more axis.
    let is_complex128 = code == b"Zd";
    let parts = if is_complex128 { shape.followed_by(&[2]) } else { shape.clone() };
    let own = if is_complex128 { Some(DType::F64) } else { dtype_of(code, loan.0.itemsize as usize) };
    let own = own.ok_or_else(|| {
        value_error(format!("no dtype has the buffer format {:?}", String::from_utf8_lossy(loan.format())))
    })?;
    let mut array = Array::from_writer(&parts, own, |bytes| -> Result<()> {
        loan.copy_to(bytes, if is_transposed { b'F' } else { b'C' })?;
        if is_swapped {
            bytes.chunks_exact_mut(if own == DType::C64 { 4 } else { own.size() }).for_each(<[u8]>::reverse);
        }
        Ok(())
    })?;
    // Converted here and now, so that the wider copy is neither kept nor uploaded.
    let _on_cpu = Device::Cpu.scope();
    if is_complex128 {
        array = array.astype(DType::F32)?.view(DType::C64)?.reshape(&shape)?;
    }
    let array = array.astype(choose(array.dtype()))?;
    let array = if is_transposed { array.t()? } else { array };
    if !array.is_evaluated() {
        object.py().detach(|| array.eval())?;
    }
    Ok(Some(array))
}

/// The dtype of a `struct` module code. The size of an integer code depends on the platform.
fn dtype_of(code: &[u8], size: usize) -> Option<DType> {
    let is_named = |dtype: DType| match code {
        [b'b' | b'h' | b'i' | b'l' | b'q' | b'n'] => dtype.kind() == Kind::Signed,
        [b'B' | b'H' | b'I' | b'L' | b'Q' | b'N'] => dtype.kind() == Kind::Unsigned,
        _ => code == format_of(dtype).to_bytes(),
    };
    DType::ALL.into_iter().find(|&dtype| is_named(dtype) && dtype.size() == size)
}

fn format_of(dtype: DType) -> &'static CStr {
    match dtype {
        DType::Bool => c"?",
        DType::U8 => c"B",
        DType::U16 => c"H",
        DType::U32 => c"I",
        DType::U64 => c"Q",
        DType::I8 => c"b",
        DType::I16 => c"h",
        DType::I32 => c"i",
        DType::I64 => c"q",
        DType::F16 => c"e",
        DType::BF16 => c"bfloat16", // MLX's name: the protocol has none, and NumPy refuses it
        DType::F32 => c"f",
        DType::F64 => c"d",
        DType::C64 => c"Zf",
    }
}

/// What an exported `Py_buffer` points into.
struct Export {
    elements: HostView,
    shape: Vec<isize>,
    strides: Vec<isize>,
}

/// Evaluates `array` and describes its memory to a consumer that asked with `flags`. Pass the result to
/// [`release`] when that is done with it.
pub fn export(owner: &Object, array: &Array, flags: c_int) -> Result<ffi::Py_buffer> {
    let asks = |flag| flags & flag == flag;
    if asks(ffi::PyBUF_WRITABLE) {
        return Err(PyBufferError::new_err("arrays are read-only; numpy.array makes a writable copy").into());
    }
    let elements = owner.py().detach(|| match flags {
        _ if asks(ffi::PyBUF_F_CONTIGUOUS) => array.t()?.contiguous()?.t()?.host_view(),
        _ if asks(ffi::PyBUF_C_CONTIGUOUS)
            || asks(ffi::PyBUF_ANY_CONTIGUOUS)
            || !asks(ffi::PyBUF_STRIDES) =>
        {
            array.contiguous()?.host_view()
        }
        _ => array.host_view(),
    })?;
    let size = array.dtype().size();
    let shape = array.shape().iter().map(|&length| length as isize).collect();
    let strides = elements.strides().iter().map(|stride| stride * size as isize).collect();
    let export = Box::leak(Box::new(Export { elements, shape, strides }));
    let has_axes = array.ndim() > 0;
    Ok(ffi::Py_buffer {
        buf: export.elements.bytes().as_ptr().wrapping_add(export.elements.offset() * size).cast_mut().cast(),
        obj: owner.clone().into_ptr(),
        len: array.nbytes() as isize,
        itemsize: size as isize,
        readonly: 1,
        ndim: if asks(ffi::PyBUF_ND) { array.ndim() as c_int } else { 1 },
        format: if asks(ffi::PyBUF_FORMAT) {
            format_of(array.dtype()).as_ptr().cast_mut()
        } else {
            null_mut()
        },
        shape: if has_axes && asks(ffi::PyBUF_ND) { export.shape.as_mut_ptr() } else { null_mut() },
        strides: if has_axes && asks(ffi::PyBUF_STRIDES) { export.strides.as_mut_ptr() } else { null_mut() },
        suboffsets: null_mut(),
        internal: std::ptr::from_mut(export).cast(),
    })
}

/// Ends an export.
///
/// # Safety
///
/// `view` came from [`export`], and is not used again.
pub unsafe fn release(view: &ffi::Py_buffer) {
    // SAFETY: `export` leaked this box, and the caller gives it back once.
    drop(unsafe { Box::from_raw(view.internal.cast::<Export>()) });
}
