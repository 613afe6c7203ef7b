//! Lending an array's memory.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};

use wootz_cuda::Cuda;

use super::abi::{DataType, Description, IS_COPIED, Legacy, READ_ONLY, VERSION, Versioned};
use super::{DeviceId, Format, Tensor, refusal};
use crate::storage::{Loan, Stored};
use crate::{Array, Device, Result, async_eval};

/// The CUDA stream on which a consumer will use a tensor. The default is CUDA's legacy default stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(Option<usize>);

impl Stream {
    /// No stream is made to wait: the consumer sees to the order itself.
    pub const UNORDERED: Stream = Stream(None);

    /// The stream with this handle.
    ///
    /// # Safety
    ///
    /// `handle` is a valid `CUstream` whenever the result is used.
    pub unsafe fn from_raw(handle: usize) -> Stream {
        Stream(Some(handle))
    }
}

impl Default for Stream {
    fn default() -> Stream {
        Stream(Some(1))
    }
}

/// What a consumer asks of [`Array::to_dlpack`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    /// Where it wants the elements; by default on [`Array::dlpack_device`].
    pub device: Option<Device>,
    /// Whether to copy always or never. By default, only for another device or for negative strides, which PyTorch
    /// cannot take.
    pub copy: Option<bool>,
    /// The stream that waits for the elements, if they are on a CUDA device.
    pub stream: Stream,
    /// The struct that it can read.
    pub format: Format,
}

impl Array {
    /// The device on which [`to_dlpack`](Self::to_dlpack) gives the elements by default: the one that holds them, or the
    /// CPU if DLPack cannot name that one's memory. Evaluation is started, as that decides it.
    pub fn dlpack_device(&self) -> Result<Device> {
        async_eval(self)?;
        let home = self.stored().expect("it has been launched").storage.home();
        Ok(if DeviceId::of(home).is_some() { home } else { Device::Cpu })
    }

    /// Evaluates the array and lends its memory, with its true strides. A GPU may still be at work on return.
    ///
    /// Unless it is a copy, the tensor is marked read-only. A write all the same shows in every array that shares the
    /// memory, and in what is computed from those later.
    pub fn to_dlpack(&self, request: Request) -> Result<Tensor> {
        let own = self.dlpack_device()?;
        let device = request.device.unwrap_or(own);
        let id =
            DeviceId::of(device).ok_or_else(|| refusal(format!("cannot share the memory of {device}")))?;
        let Stored { storage, layout } = self.stored().expect("it has been launched");
        storage.wait_for_checks()?;

        let is_reversed = layout.axes().any(|(length, stride)| length > 1 && stride < 0);
        let shares = !request.copy.unwrap_or(is_reversed);
        let (loan, layout, flags) = match shares.then(|| Loan::new(storage, device)).flatten() {
            Some(loan) => (loan, layout.clone(), READ_ONLY),
            None if request.copy == Some(false) => {
                return Err(refusal(format!(
                    "an array on {} needs a copy to be on {device}",
                    storage.home()
                )));
            }
            None => {
                let Stored { storage, layout } = self.copied_to(device)?.stored().expect("it is new").clone();
                (Loan::new(&storage, device).expect("the copy is on this device"), layout, IS_COPIED)
            }
        };
        let cuda = device.cuda()?;
        if let (Some(cuda), Stream(Some(stream))) = (cuda, request.stream) {
            // SAFETY: a `Stream` is valid.
            unsafe { cuda.precede(stream) }?;
        }

        let start = match loan.buffer.host_bytes() {
            Some(bytes) => bytes.as_ptr().cast_mut(),
            None => Cuda::address(&loan.buffer).expect("DLPack names no other memory") as *mut u8,
        };
        // Consumers ignore `byte_offset`, or refuse it, so the pointer is moved instead.
        let first = start.wrapping_add(layout.offset * self.dtype().size());
        let stride = |(length, stride): (usize, isize)| if length > 1 { stride } else { stride.abs() } as i64;
        let mut export = Box::new(Export {
            shape: self.shape().iter().map(|&length| length as i64).collect(),
            strides: layout.axes().map(stride).collect(),
            loan: Some(loan),
            cuda,
        });
        let description = Description {
            data: if self.size() == 0 { null_mut() } else { first },
            device: id,
            ndim: self.ndim() as i32,
            dtype: DataType::of(self.dtype()),
            shape: export.shape.as_mut_ptr(),
            strides: export.strides.as_mut_ptr(),
            byte_offset: 0,
        };
        Ok(manage(description, export, flags, request.format))
    }
}

/// What an exported tensor points into. Dropping it needs neither the graph's lock nor an interpreter's.
struct Export {
    shape: Vec<i64>,
    strides: Vec<i64>,
    loan: Option<Loan>,
    cuda: Option<&'static Cuda>,
}

impl Drop for Export {
    /// A consumer lets go as soon as it has queued its last kernel, on whichever stream. The memory's next user has to
    /// come after that, and if that cannot be arranged there is no next user.
    fn drop(&mut self) {
        if self.cuda.is_some_and(|cuda| cuda.follow_all_streams().is_err()) {
            std::mem::forget(self.loan.take());
        }
    }
}

fn manage(description: Description, export: Box<Export>, flags: u64, format: Format) -> Tensor {
    fn leak<T>(value: T) -> NonNull<c_void> {
        NonNull::from(Box::leak(Box::new(value))).cast()
    }
    unsafe extern "C" fn delete_legacy(managed: *mut Legacy) {
        // SAFETY: both boxes were leaked below, and a deleter is called once.
        drop(unsafe { Box::from_raw(Box::from_raw(managed).context.cast::<Export>()) });
    }
    unsafe extern "C" fn delete_versioned(managed: *mut Versioned) {
        // SAFETY: as above.
        drop(unsafe { Box::from_raw(Box::from_raw(managed).context.cast::<Export>()) });
    }
    let context = Box::into_raw(export).cast();
    let managed = match format {
        Format::Legacy => leak(Legacy { description, context, deleter: Some(delete_legacy) }),
        Format::Versioned => {
            leak(Versioned { version: VERSION, context, deleter: Some(delete_versioned), flags, description })
        }
    };
    // SAFETY: the struct is new and has this format, and its elements were written on the device's own queue.
    unsafe { Tensor::from_raw(managed, format) }
}
