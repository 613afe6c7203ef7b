//! Reading another library's memory.

use std::borrow::Borrow;

use wootz_cpu::Cpu;
use wootz_kernel::Layout;

use super::abi::DataType;
use super::{Tensor, refusal};
use crate::graph::Spec;
use crate::storage::Storage;
use crate::{Array, DType, Device, Result, Shape};

impl Device {
    /// The `CUstream` that a producer has to order its tensor before, if this is a CUDA device.
    pub fn dlpack_stream(self) -> Result<Option<usize>> {
        Ok(self.cuda()?.map(|cuda| cuda.stream()))
    }
}

impl Array {
    /// An array over the tensor's own memory, which it keeps alive and never writes. Ops are lazy, so they see the
    /// elements as those are when they run.
    ///
    /// `tensor` is dropped by the thread that uses the memory last, which may be in the middle of an evaluation. On CUDA
    /// that first waits for the device. Complex128, and elements that are not aligned to their size, are refused.
    pub fn from_dlpack(tensor: impl Borrow<Tensor> + Send + Sync + 'static) -> Result<Array> {
        let elements = Elements::of(tensor.borrow())?;
        let dtype = elements.dtype.ok_or_else(|| refusal("complex128 needs a copy, to become complex64"))?;
        if !elements.is_aligned() {
            return Err(refusal(format!(
                "{dtype} elements at {:p} need a copy, to be aligned",
                elements.first
            )));
        }
        // SAFETY: the tensor keeps its memory alive.
        unsafe { elements.borrow(dtype, Box::new(tensor)) }
    }

    /// A copy of the tensor's elements, on the same device. It is complete on return. Complex128 becomes complex64.
    pub fn copy_of_dlpack(tensor: &Tensor) -> Result<Array> {
        let elements = Elements::of(tensor)?;
        let (device, shape) = (elements.device, elements.layout.shape.clone());
        // SAFETY: the borrowed array is dropped within the call, while the tensor still lives.
        let copy =
            |elements: Elements, dtype| unsafe { elements.borrow(dtype, Box::new(())) }?.copied_to(device);
        let _scope = device.scope();
        let array = match elements.dtype {
            // Kernels rely on a bool being 0 or 1.
            Some(DType::Bool) => copy(elements, DType::U8)?.astype(DType::Bool)?,
            Some(dtype) if elements.is_aligned() => copy(elements, dtype)?,
            Some(dtype) => copy(elements.bytes(), DType::U8)?.view(dtype)?.reshape(&shape)?,
            None => {
                let parts = copy(elements.bytes(), DType::U8)?.view(DType::F64)?;
                parts.astype(DType::F32)?.view(DType::C64)?.reshape(&shape)?
            }
        };
        array.eval().map(|()| array)
    }
}

/// A tensor's description, checked.
struct Elements {
    device: Device,
    first: *mut u8,
    /// `None` for complex128.
    dtype: Option<DType>,
    size: usize,
    /// Its offset counts from the lowest element.
    layout: Layout,
}

impl Elements {
    fn of(tensor: &Tensor) -> Result<Elements> {
        let (device, description) = (tensor.device()?, tensor.description()?);
        let DataType { code, bits, lanes } = description.dtype;
        let (dtype, size) = (description.dtype.dtype(), usize::from(bits / 8));
        if dtype.is_none() && description.dtype != DataType::COMPLEX128 {
            return Err(refusal(format!("no dtype has type code {code}, {bits} bits and {lanes} lanes")));
        }
        let rank = usize::try_from(description.ndim).ok().filter(|&rank| rank <= Shape::MAX_RANK);
        let rank = rank.ok_or_else(|| refusal(format!("an array cannot have {} axes", description.ndim)))?;
        if rank > 0 && description.shape.is_null() {
            return Err(refusal(format!("a tensor of {rank} axes has no shape")));
        }
        // SAFETY: a valid tensor has `ndim` lengths, and as many strides unless those are null.
        let list = |values: *mut i64| (0..rank).map(move |axis| unsafe { *values.add(axis) });

        let length =
            |length| usize::try_from(length).map_err(|_| refusal(format!("an axis has length {length}")));
        let shape = list(description.shape).map(length).collect::<Result<Shape>>()?;
        Spec::check_limits("dlpack", &shape)?;
        let mut layout = Layout::contiguous(&shape);
        if !description.strides.is_null() && shape.size() > 0 {
            // Where the length is 1, the stride may be anything.
            let axes = shape.iter().zip(list(description.strides)).zip(&mut layout.strides);
            let (mut below, mut reach) = (0, 0);
            for ((&length, stride), kept) in axes.filter(|((length, _), _)| **length > 1) {
                let steps = (length as i128 - 1) * i128::from(stride);
                (below, reach, *kept) = (below - steps.min(0), reach + steps.abs(), stride as isize);
            }
            if reach * size as i128 > (isize::MAX / 2) as i128 {
                return Err(refusal(format!("strides {:?} reach past any memory", layout.strides)));
            }
            layout.offset = below as usize;
        }
        if description.data.is_null() && shape.size() > 0 {
            return Err(refusal(format!("a tensor of shape {shape} has no memory")));
        }
        let first = description.data.wrapping_add(description.byte_offset as usize);
        Ok(Elements { device, first, dtype, size, layout })
    }

    fn is_aligned(&self) -> bool {
        self.first.addr().is_multiple_of(self.size) || self.layout.size() == 0
    }

    /// The bytes of each element as one more axis.
    fn bytes(self) -> Elements {
        let Layout { shape, strides, offset } = self.layout;
        let strides =
            strides.iter().map(|stride| stride.wrapping_mul(self.size as isize)).chain([1]).collect();
        let layout = Layout { shape: shape.followed_by(&[self.size]), strides, offset: offset * self.size };
        Elements { dtype: Some(DType::U8), size: 1, layout, ..self }
    }

    /// # Safety
    ///
    /// The elements are aligned, `dtype` has their size, and their memory lasts as long as `owner` or the result.
    unsafe fn borrow(self, dtype: DType, owner: Box<dyn Send + Sync>) -> Result<Array> {
        let Elements { device, first, size, mut layout, .. } = self;
        Spec::check_limits("dlpack", &layout.shape)?;
        if layout.size() == 0 {
            return Ok(Array::over(
                Storage::new(device, device.backend()?.allocate(0)?, Vec::new()),
                layout,
                dtype,
            ));
        }
        let (lowest, bytes) = (first.wrapping_sub(layout.offset * size), layout.span().end * size);
        // SAFETY: the caller vouches for the memory, and borrowed storage is never donated, so never written.
        let (buffer, lead) = unsafe {
            match device.cuda()? {
                Some(cuda) => cuda.borrow(lowest as u64, bytes, owner),
                None => Cpu::borrow(lowest, bytes, owner),
            }
        };
        layout.offset += lead / size;
        Ok(Array::over(Storage::borrowed(device, buffer), layout, dtype))
    }
}
