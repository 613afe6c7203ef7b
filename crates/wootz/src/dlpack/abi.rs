//! The structs and codes of `dlpack.h`.

use std::ffi::c_void;

use crate::{DType, Device, Kind};

/// The version that is written. Any with the same major number can be read.
pub(super) const VERSION: [u32; 2] = [1, 0];

pub(super) const READ_ONLY: u64 = 1;
pub(super) const IS_COPIED: u64 = 2;

/// DLPack's name for a device: `DLDevice`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceId {
    /// A `DLDeviceType`.
    pub kind: i32,
    /// Which one of that kind.
    pub index: i32,
}

impl DeviceId {
    /// The host.
    pub const CPU: DeviceId = DeviceId { kind: 1, index: 0 };
    const CUDA: i32 = 2;
    const PINNED_HOST: i32 = 3;

    /// The name of `device`, if other libraries can share its memory.
    pub fn of(device: Device) -> Option<DeviceId> {
        let on_cuda = device.cuda_index().map(|index| DeviceId { kind: Self::CUDA, index: index.into() });
        on_cuda.or((device == Device::Cpu).then_some(Self::CPU))
    }

    /// The device that it names, if wootz has that kind.
    pub fn device(self) -> Option<Device> {
        match self.kind {
            kind if kind == Self::CPU.kind || kind == Self::PINNED_HOST => Some(Device::Cpu),
            Self::CUDA => self.index.try_into().ok().map(Device::Cuda),
            _ => None,
        }
    }
}

/// `DLDataType`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct DataType {
    pub(super) code: u8,
    pub(super) bits: u8,
    pub(super) lanes: u16,
}

impl DataType {
    pub(super) const COMPLEX128: DataType = DataType { code: 5, bits: 128, lanes: 1 };

    pub(super) fn of(dtype: DType) -> DataType {
        let code = match (dtype, dtype.kind()) {
            (_, Kind::Signed) => 0,
            (_, Kind::Unsigned) => 1,
            (DType::BF16, _) => 4,
            (DType::C64, _) => 5,
            (DType::Bool, _) => 6,
            _ => 2,
        };
        DataType { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }

    pub(super) fn dtype(self) -> Option<DType> {
        DType::ALL.into_iter().find(|&dtype| Self::of(dtype) == self)
    }
}

/// `DLTensor`.
#[repr(C)]
pub(super) struct Description {
    pub(super) data: *mut u8,
    pub(super) device: DeviceId,
    pub(super) ndim: i32,
    pub(super) dtype: DataType,
    pub(super) shape: *mut i64,
    /// In elements. Before version 1.2, null stands for row-major order.
    pub(super) strides: *mut i64,
    pub(super) byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
pub(super) struct Legacy {
    pub(super) description: Description,
    pub(super) context: *mut c_void,
    pub(super) deleter: Option<unsafe extern "C" fn(*mut Legacy)>,
}

/// `DLManagedTensorVersioned`. Every version keeps the fields before `description` in place.
#[repr(C)]
pub(super) struct Versioned {
    pub(super) version: [u32; 2],
    pub(super) context: *mut c_void,
    pub(super) deleter: Option<unsafe extern "C" fn(*mut Versioned)>,
    pub(super) flags: u64,
    pub(super) description: Description,
}
