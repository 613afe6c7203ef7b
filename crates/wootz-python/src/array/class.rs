//! The attributes, protocols and operators of `array`. Most of its methods are the module's own functions.

#![allow(unsafe_op_in_unsafe_fn, reason = "inside a macro, the code that PyO3 generates is linted as ours")]

use std::ffi::c_int;
use std::ops::Range;

use pyo3::basic::CompareOp;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyComplex, PyDict, PyFloat, PyInt, PyMemoryView, PyTuple};
use pyo3::{IntoPyObjectExt, ffi};
use wootz::{Array, Error, Operand};

use super::at::ArrayAt;
use super::{ArrayObject, buffer, dlpack, lists, printing, subscript};
use crate::arguments::{Ints, Object, Strict, as_operand, binary, is_list, operand};
use crate::device::Target;
use crate::dtype::Dtype;
use crate::error::{Result, runtime_error, type_error, value_error};

/// The `#[pymethods]` of `array`, of which PyO3 allows one block, with three forms of each binary operator.
macro_rules! methods_and_operators {
    (operators { $($method:ident: $plain:ident $reflected:ident $in_place:ident,)* } $($methods:tt)*) => {
        #[pymethods]
        impl ArrayObject {
            $(
                fn $plain(&self, other: &Object) -> Result<Self> {
                    self.combined(Array::$method, other).map(Self::from)
                }

                fn $reflected(slf: &Bound<Self>, other: &Object) -> Result<Self> {
                    binary(Array::$method, other, slf).map(Self::from)
                }

                fn $in_place(&self, other: &Object) -> Result<()> {
                    self.combined(Array::$method, other).map(|value| self.rebind(value))
                }
            )*

            $($methods)*
        }
    };
}

methods_and_operators! {
    operators {
        add: __add__ __radd__ __iadd__,
        sub: __sub__ __rsub__ __isub__,
        mul: __mul__ __rmul__ __imul__,
        floor_divide: __floordiv__ __rfloordiv__ __ifloordiv__,
        remainder: __mod__ __rmod__ __imod__,
        bitwise_and: __and__ __rand__ __iand__,
        bitwise_or: __or__ __ror__ __ior__,
        bitwise_xor: __xor__ __rxor__ __ixor__,
        left_shift: __lshift__ __rlshift__ __ilshift__,
        right_shift: __rshift__ __rrshift__ __irshift__,
    }

    #[new]
    #[pyo3(signature = (val, dtype = None))]
    fn new(val: &Object, dtype: Option<Dtype>) -> Result<Self> {
        lists::to_new_array(val, dtype.map(|dtype| dtype.0)).map(Self::from)
    }

    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.value().shape())
    }

    /// The type of the elements.
    #[getter]
    fn dtype(&self) -> Dtype {
        Dtype(self.lock().dtype())
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.lock().ndim()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> usize {
        self.lock().size()
    }

    /// The bytes of one element.
    #[getter]
    fn itemsize(&self) -> usize {
        self.lock().dtype().size()
    }

    /// The bytes that the elements would fill if each were stored.
    #[getter]
    fn nbytes(&self) -> usize {
        self.lock().nbytes()
    }

    /// The array with its axes in reverse order.
    #[getter(T)]
    fn reversed_axes(&self) -> Result<Self> {
        self.mapped(Array::t)
    }

    /// The array with its last two axes exchanged.
    #[getter(mT)]
    fn transposed_matrices(&self) -> Result<Self> {
        self.mapped(Array::mt)
    }

    /// The real part.
    #[getter]
    fn real(&self) -> Result<Self> {
        self.mapped(Array::real)
    }

    /// The imaginary part.
    #[getter]
    fn imag(&self) -> Result<Self> {
        self.mapped(Array::imag)
    }

    /// Updates a copy at a subscript: `a.at[i].add(v)`.
    #[getter]
    fn at(&self) -> ArrayAt {
        self.value().into()
    }

    /// The same elements under another shape, given as one sequence or as separate lengths.
    #[pyo3(signature = (*shape, stream = None))]
    fn reshape(&self, shape: &Bound<PyTuple>, stream: Option<Target>) -> Result<Self> {
        let _scope = stream.map(Target::scope);
        Ok(self.value().reshape(&Ints::spread(shape)?.new_shape()?)?.into())
    }

    /// The axes in another order, given as one sequence or as separate axes; by default, reversed.
    #[pyo3(signature = (*axes, stream = None))]
    fn transpose(&self, axes: &Bound<PyTuple>, stream: Option<Target>) -> Result<Self> {
        let (_scope, array) = (stream.map(Target::scope), self.value());
        Ok(if axes.is_empty() { array.t() } else { array.transpose(&Ints::spread(axes)?[..]) }?.into())
    }

    /// The only element, as a Python number.
    fn item<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        let array = self.value();
        Ok(lists::from_scalar(py, py.detach(|| array.to_scalar())?)?)
    }

    /// The elements, as nested lists of Python numbers.
    fn tolist<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        lists::from_array(py, &self.value())
    }

    fn __bool__(&self, py: Python) -> Result<bool> {
        Ok(self.item(py)?.is_truthy()?)
    }

    fn __int__<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        Ok(py.get_type::<PyInt>().call1((self.item(py)?,))?)
    }

    fn __float__<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        Ok(py.get_type::<PyFloat>().call1((self.item(py)?,))?)
    }

    /// The only element, as a complex number.
    fn __complex__<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        Ok(py.get_type::<PyComplex>().call1((self.item(py)?,))?)
    }

    fn __index__<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        if self.ndim() > 0 || !self.dtype().0.is_integer() {
            return Err(type_error("only an integer array with no axes can be used as an integer"));
        }
        self.item(py)
    }

    /// The elements' bytes, in row-major order.
    fn __bytes__<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        let packed = Bound::new(py, self.mapped(Array::contiguous)?)?;
        Ok(PyMemoryView::from(&packed)?.call_method0("tobytes")?.extract().map_err(PyErr::from)?)
    }

    fn __repr__(&self, py: Python) -> Result<String> {
        let array = self.value();
        Ok(py.detach(|| array.to_text(printing::decimals()))?)
    }

    /// An array with no axes is formatted as its element.
    #[pyo3(signature = (format_spec, /))]
    fn __format__<'py>(&self, py: Python<'py>, format_spec: &str) -> Result<Object<'py>> {
        match (self.ndim(), format_spec) {
            (0, _) => Ok(self.item(py)?.call_method1("__format__", (format_spec,))?),
            (_, "") => Ok(self.__repr__(py)?.into_bound_py_any(py)?),
            _ => Err(type_error("only an array with no axes takes a format specification")),
        }
    }

    fn __hash__(slf: &Bound<Self>) -> usize {
        slf.as_ptr() as usize / size_of::<Self>()
    }

    fn __len__(&self) -> Result<usize> {
        self.lock().shape().first().copied().ok_or_else(|| type_error("an array with no axes has no length"))
    }

    fn __iter__(&self) -> Result<ArrayIterator> {
        Ok(ArrayIterator { remaining: 0..self.__len__()? as isize, array: self.value() })
    }

    fn __getitem__(&self, key: &Object) -> Result<Self> {
        Ok(self.value().index(subscript::parse(key)?)?.into())
    }

    fn __setitem__(&self, key: &Object, value: &Object) -> Result<()> {
        let array = self.value();
        self.rebind(array.at(subscript::parse(key)?).set(subscript::update(value, array.dtype())?)?);
        Ok(())
    }

    /// Another object for the same value.
    fn __copy__(&self) -> Self {
        self.value().into()
    }

    /// Another object for the same value, in memory that no other library shares.
    #[pyo3(signature = (_memo, /))]
    fn __deepcopy__(&self, _memo: &Object) -> Result<Self> {
        self.mapped(Array::duplicated)
    }

    /// Pickles the elements' bytes.
    fn __reduce__<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        Ok((py.get_type::<Self>(), (0,), self.__getstate__(py)?).into_bound_py_any(py)?)
    }

    /// The elements' bytes, the shape and the dtype.
    fn __getstate__<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        Ok((self.__bytes__(py)?, self.shape(py)?, self.dtype()).into_bound_py_any(py)?)
    }

    /// Takes the value that `__getstate__` described.
    #[pyo3(signature = (state, /))]
    fn __setstate__(&self, state: (Bound<PyBytes>, Ints, Dtype)) -> Result<()> {
        let (bytes, shape, Dtype(dtype)) = state;
        self.rebind(Array::from_bytes(bytes.as_bytes(), &shape.shape()?, dtype)?);
        Ok(())
    }

    /// A NumPy array over the same memory. NumPy calls this when the buffer protocol has failed, and so gets
    /// the error that it had dropped.
    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(slf: &Bound<'py, Self>, dtype: Option<Object>, copy: Option<bool>) -> PyResult<Object<'py>> {
        let (memory, options) = (PyMemoryView::from(slf)?, PyDict::new(slf.py()));
        options.set_item("dtype", dtype)?;
        copy.iter().try_for_each(|copy| options.set_item("copy", copy))?;
        let function = if copy.is_some() { "array" } else { "asarray" };
        slf.py().import("numpy")?.call_method(function, (memory,), Some(&options))
    }

    /// Under a transform, NumPy leaves `numpy.sqrt(2) * a` to this array: its own result would have no gradient.
    /// Otherwise NumPy computes it, as it does beside MLX's arrays.
    #[getter]
    fn __array_priority__(&self) -> f64 {
        if self.lock().is_traced() { f64::INFINITY } else { f64::NEG_INFINITY }
    }

    /// Evaluates the array and lends its memory in a DLPack capsule, as the array API standard describes.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> Result<Object<'py>> {
        dlpack::export(py, &self.value(), stream, max_version, dl_device, copy)
    }

    /// DLPack's type and index of the device that holds the elements. Evaluation is started, as that decides it.
    fn __dlpack_device__(&self, py: Python) -> Result<(i32, i32)> {
        dlpack::device_of(py, &self.value())
    }

    /// The module with the functions of the array API standard: `wootz.core`.
    #[pyo3(signature = (api_version = None))]
    fn __array_namespace__<'py>(&self, py: Python<'py>, api_version: Option<&str>) -> Result<Object<'py>> {
        let core = py.import("wootz.core")?;
        let own: String = core.getattr("__array_api_version__")?.extract()?;
        match api_version {
            Some(other) if other != own => Err(value_error(format!("the array API's version is {own}, not {other}"))),
            _ => Ok(core.into_any()),
        }
    }

    unsafe fn __getbuffer__(slf: &Bound<Self>, view: *mut ffi::Py_buffer, flags: c_int) -> Result<()> {
        // SAFETY: Python passes a struct for us to fill. After a failure its `obj` must be null, as it is here.
        unsafe { view.write(ffi::Py_buffer::new()) };
        let exported = buffer::export(slf, &slf.get().value(), flags)?;
        // SAFETY: as above.
        unsafe { view.write(exported) };
        Ok(())
    }

    unsafe fn __releasebuffer__(&self, view: *mut ffi::Py_buffer) {
        // SAFETY: Python passes back each view that `__getbuffer__` filled, once.
        unsafe { buffer::release(&*view) }
    }

    fn __richcmp__<'py>(&self, other: &Object<'py>, op: CompareOp) -> Result<Object<'py>> {
        let (py, array) = (other.py(), self.value());
        let operand = match op {
            CompareOp::Eq | CompareOp::Ne if is_list(other) => Some(lists::to_array(other, None)?.into()),
            CompareOp::Eq | CompareOp::Ne => as_operand(other, Some(array.dtype()))?,
            _ => Some(operand(other, Some(array.dtype()))?),
        };
        let Some(operand) = operand else { return Ok(py.NotImplemented().into_bound(py)) };
        let compare = match op {
            CompareOp::Eq => Array::equal,
            CompareOp::Ne => Array::not_equal,
            CompareOp::Lt => Array::less,
            CompareOp::Le => Array::less_equal,
            CompareOp::Gt => Array::greater,
            CompareOp::Ge => Array::greater_equal,
        };
        Ok(Self::from(compare(&array, operand)?).into_bound_py_any(py)?)
    }

    fn __pos__(&self) -> Self {
        self.__copy__()
    }

    fn __neg__(&self) -> Result<Self> {
        self.mapped(Array::negative)
    }

    fn __abs__(&self) -> Result<Self> {
        self.mapped(Array::abs)
    }

    fn __invert__(&self) -> Result<Self> {
        self.mapped(Array::bitwise_invert)
    }

    fn __truediv__(&self, other: &Object) -> Result<Self> {
        self.combined(Array::div, other).map(Self::from)
    }

    fn __rtruediv__(slf: &Bound<Self>, other: &Object) -> Result<Self> {
        binary(Array::div, other, slf).map(Self::from)
    }

    fn __itruediv__(&self, other: &Object) -> Result<()> {
        let Dtype(dtype) = self.dtype();
        if !dtype.is_inexact() {
            return Err(value_error(format!("cannot divide {dtype} in place, as the quotient is a float")));
        }
        self.combined(Array::div, other).map(|value| self.rebind(value))
    }

    fn __pow__(&self, other: &Object, modulus: &Object) -> Result<Self> {
        if !modulus.is_none() {
            return Err(type_error("pow of an array takes no modulus"));
        }
        self.combined(Array::pow, other).map(Self::from)
    }

    fn __rpow__(slf: &Bound<Self>, other: &Object, modulus: &Object) -> Result<Self> {
        if !modulus.is_none() {
            return Err(type_error("pow of an array takes no modulus"));
        }
        binary(Array::pow, other, slf).map(Self::from)
    }

    fn __ipow__(&self, other: &Object, _modulus: &Object) -> Result<()> {
        self.combined(Array::pow, other).map(|value| self.rebind(value))
    }

    fn __matmul__(&self, other: &Object) -> Result<Self> {
        Ok(self.value().matmul(&other.extract::<Strict>()?.0)?.into())
    }

    fn __imatmul__(&self, other: &Object) -> Result<()> {
        self.__matmul__(other).map(|product| self.rebind(product.value()))
    }
}

impl ArrayObject {
    fn mapped(&self, method: fn(&Array) -> wootz::Result<Array>) -> Result<Self> {
        Ok(method(&self.value())?.into())
    }

    fn combined(&self, method: fn(&Array, Operand) -> wootz::Result<Array>, other: &Object) -> Result<Array> {
        let array = self.value();
        let other = operand(other, Some(array.dtype()))?;
        let are_integers = array.dtype().is_integer() && other.dtype().is_integer();
        method(&array, other).map_err(|error| match error {
            // `uint64` and a signed integer promote to a float, and MLX's bitwise operators then raise this.
            Error::DType { .. } if are_integers => runtime_error(error.to_string()),
            _ => error.into(),
        })
    }
}

/// Goes through the entries along an array's first axis.
#[pyclass(module = "wootz.core")]
pub struct ArrayIterator {
    array: Array,
    remaining: Range<isize>,
}

#[pymethods]
impl ArrayIterator {
    fn __iter__(slf: Bound<Self>) -> Bound<Self> {
        slf
    }

    fn __next__(&mut self) -> Result<Option<ArrayObject>> {
        self.remaining.next().map(|at| Ok(self.array.index(at)?.into())).transpose()
    }
}
