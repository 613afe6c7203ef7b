//! Moving elements between arrays and the host's memory.

use std::sync::Arc;

use wootz_kernel::{Buffer, Layout, collapse};

use crate::graph::Spec;
use crate::ops::Given;
use crate::storage::{Storage, Stored};
use crate::{Array, DType, Device, Element, Error, Result, Scalar, Shape};

impl Array {
    /// A copy of `values`, which fill `shape` in row-major order.
    ///
    /// ```
    /// # use wootz::*;
    /// let a = Array::from_slice(&[1, 2, 3, 4, 5, 6], &[2, 3])?;
    /// assert_eq!(a.t()?.to_vec::<i32>()?, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize]) -> Result<Array> {
        Self::from_bytes(bytemuck::cast_slice(values), shape, T::DTYPE)
    }

    /// A copy of `bytes`, which hold the elements in row-major order and the host's byte order.
    pub fn from_bytes(bytes: &[u8], shape: &[usize], dtype: DType) -> Result<Array> {
        Spec::check_limits("array", shape)?;
        let shape = Shape::from(shape);
        if bytes.len() != shape.size() * dtype.size() {
            let found = bytes.len() as f64 / dtype.size() as f64;
            return Err(Error::invalid("array", format!("{found} {dtype} values cannot fill shape {shape}")));
        }
        Self::from_writer(&shape, dtype, |into| {
            into.copy_from_slice(bytes);
            Ok(())
        })
    }

    /// An array whose bytes `write` fills in, laid out as for [`from_bytes`](Self::from_bytes).
    pub fn from_writer<E: From<Error>>(
        shape: &[usize],
        dtype: DType,
        write: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Array, E> {
        Self::written(shape, dtype, write, |buffer| Storage::new(Device::Cpu, buffer, Vec::new()))
    }

    /// As [`from_writer`](Self::from_writer), but the host's copy is freed when a GPU takes one.
    pub(crate) fn loaded<E: From<Error>>(
        shape: &[usize],
        dtype: DType,
        write: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Array, E> {
        Self::written(shape, dtype, write, Storage::moving)
    }

    fn written<E: From<Error>>(
        shape: &[usize],
        dtype: DType,
        write: impl FnOnce(&mut [u8]) -> Result<(), E>,
        store: fn(Buffer) -> Storage,
    ) -> Result<Array, E> {
        Spec::check_limits("array", shape)?;
        let spec = Spec::new(shape, dtype);
        let mut buffer = Device::Cpu.backend()?.allocate(spec.shape.size() * dtype.size())?;
        let bytes = buffer.host_bytes_mut().expect("a new CPU buffer is unshared host memory");
        write(bytes)?;
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        let stored = Stored { storage: Arc::new(store(buffer)), layout: Layout::contiguous(shape) };
        Ok(Array::evaluated(Given(spec.clone()), spec, stored))
    }

    /// Evaluates the array and lends its elements, which are copied only if they are on a GPU.
    pub fn host_view(&self) -> Result<HostView> {
        self.eval()?;
        let Stored { storage, layout } = self.stored().expect("eval has stored it");
        let (span, size) = (layout.span(), self.dtype().size());
        let (buffer, start) = storage.on_host(span.start * size..span.end * size)?;
        let layout = Layout { offset: layout.offset - start / size, ..layout.clone() };
        Ok(HostView { buffer, layout, dtype: self.dtype() })
    }

    /// The elements in row-major order. `T` must be the array's own element type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype() {
            return Err(Error::DType { op: "to_vec", found: self.dtype(), needed: T::DTYPE.name() });
        }
        let view = self.host_view()?;
        let mut values = Vec::new();
        values
            .try_reserve_exact(self.size())
            .map_err(|_| Error::OutOfMemory { device: Device::Cpu.to_string(), bytes: self.nbytes() })?;
        let elements = view.runs().flat_map(|run| run.chunks_exact(size_of::<T>()));
        values.extend(elements.map(|bytes| T::from_scalar(Scalar::from_bytes(bytes, T::DTYPE))));
        Ok(values)
    }

    /// The only element, converted to `T`.
    pub fn item<T: Element>(&self) -> Result<T> {
        self.to_scalar().map(T::from_scalar)
    }

    /// The only element.
    pub fn to_scalar(&self) -> Result<Scalar> {
        if self.size() != 1 {
            let reason = format!("needs an array of one element, not of shape {}", self.spec().shape);
            return Err(Error::invalid("item", reason));
        }
        Ok(self.host_view()?.get(0))
    }
}

/// A read-only loan of an array's elements. While it lives, their memory is neither reused nor donated.
pub struct HostView {
    buffer: Buffer,
    layout: Layout,
    dtype: DType,
}

impl HostView {
    /// Memory that holds every element, and perhaps more.
    pub fn bytes(&self) -> &[u8] {
        self.buffer.host_bytes().expect("a host view is of host memory")
    }

    /// Where the first element lies in [`bytes`](Self::bytes), counted in elements.
    pub fn offset(&self) -> usize {
        self.layout.offset
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        &self.layout.strides
    }

    /// The element that comes `position`th in row-major order.
    pub fn get(&self, position: usize) -> Scalar {
        assert!(position < self.layout.size(), "position {position} is outside shape {}", self.layout.shape);
        Scalar::from_bytes(&self.bytes()[self.layout.offset_of(position) * self.dtype.size()..], self.dtype)
    }

    /// The bytes of the elements in row-major order, in the longest pieces that are adjacent in memory.
    pub fn runs(&self) -> impl Iterator<Item = &[u8]> {
        let (mut starts, size) = (self.layout.clone(), self.dtype.size());
        let rank = collapse(&mut [&mut starts], 0..self.layout.rank());
        let mut length = 1;
        if starts.strides.last() == Some(&1) && starts.size() > 0 {
            (length, starts) = (starts.shape[rank - 1], starts.select(0..rank - 1));
        }
        let bytes = self.bytes();
        (0..starts.size()).map(move |run| &bytes[starts.offset_of(run) * size..][..length * size])
    }
}
