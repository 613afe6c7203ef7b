//! Owning a managed tensor, whoever made it.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::abi::{Description, Legacy, VERSION, Versioned};
use super::refusal;
use crate::{Device, Result};

/// Which of DLPack's two structs a tensor is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// `DLManagedTensorVersioned`, of DLPack 1.
    #[default]
    Versioned,
    /// `DLManagedTensor`, of earlier versions. It cannot say that memory is read-only.
    Legacy,
}

/// A DLPack tensor: some library's memory, and how the elements lie in it. Dropping it calls its deleter.
pub struct Tensor {
    managed: NonNull<c_void>,
    format: Format,
}

// SAFETY: the struct is only read, and `from_raw` was promised that any thread may delete it.
unsafe impl Send for Tensor {}
// SAFETY: as for `Send`.
unsafe impl Sync for Tensor {}

impl Tensor {
    /// Takes over a struct that another library has made.
    ///
    /// # Safety
    ///
    /// `managed` points to a valid struct of this format, whose deleter nobody else will call and any thread may.
    /// Nobody writes the elements while wootz reads them. On CUDA, what wrote them comes before the work that is queued
    /// on [`Device::dlpack_stream`] from now on: see also [`wait_for_producer`](Self::wait_for_producer).
    pub unsafe fn from_raw(managed: NonNull<c_void>, format: Format) -> Tensor {
        Tensor { managed, format }
    }

    /// Gives the struct away. Whoever gets it calls its deleter, once and on any thread.
    pub fn into_raw(self) -> NonNull<c_void> {
        ManuallyDrop::new(self).managed
    }

    /// Which struct it is.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Orders wootz's later work after all that the tensor's device has been given, on any stream. It is for a
    /// producer that could not be told about [`Device::dlpack_stream`].
    pub fn wait_for_producer(&self) -> Result<()> {
        self.device()?.cuda()?.map_or(Ok(()), |cuda| cuda.follow_all_streams())
    }

    pub(super) fn device(&self) -> Result<Device> {
        let id = self.description()?.device;
        id.device().ok_or_else(|| refusal(format!("cannot read memory on a device of type {}", id.kind)))
    }

    pub(super) fn description(&self) -> Result<&Description> {
        let (legacy, versioned) =
            (self.managed.cast::<Legacy>().as_ptr(), self.managed.cast::<Versioned>().as_ptr());
        // SAFETY: the struct has this format, and nothing but its version is read unless that is known.
        unsafe {
            match self.format {
                Format::Legacy => Ok(&(*legacy).description),
                Format::Versioned => match (*versioned).version {
                    [major, _] if major == VERSION[0] => Ok(&(*versioned).description),
                    [major, minor] => {
                        Err(refusal(format!("needs version {}, not {major}.{minor}", VERSION[0])))
                    }
                },
            }
        }
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        let (legacy, versioned) =
            (self.managed.cast::<Legacy>().as_ptr(), self.managed.cast::<Versioned>().as_ptr());
        // SAFETY: the struct has this format, every version has its deleter in the same place, and this is the one call.
        unsafe {
            match self.format {
                Format::Legacy => (*legacy).deleter.into_iter().for_each(|delete| delete(legacy)),
                Format::Versioned => (*versioned).deleter.into_iter().for_each(|delete| delete(versioned)),
            }
        }
    }
}
