//! Sharing memory with other array libraries, through [DLPack](https://dmlc.github.io/dlpack).
//!
//! ```
//! use wootz::{Array, dlpack::Request};
//!
//! let a = Array::from_slice(&[1, 2, 3, 4], &[2, 2])?;
//! let tensor = a.t()?.to_dlpack(Request::default())?; // `into_raw` gives it to another library
//! let same_memory = Array::from_dlpack(tensor)?;
//! assert_eq!(same_memory.to_vec::<i32>()?, [1, 3, 2, 4]);
//! # Ok::<(), wootz::Error>(())
//! ```
//!
//! The other library may write to what it shares. So while memory is shared, wootz neither writes over it nor reuses
//! it, and keeps no copy of it on another device.

mod abi;
mod export;
mod import;
mod tensor;

pub use abi::DeviceId;
pub use export::{Request, Stream};
pub use tensor::{Format, Tensor};

use std::sync::Arc;

use wootz_kernel::{Formula, Kernel, Layout, Map, View};

use crate::graph::{Lowering, Operation, Spec, lock};
use crate::ops::Given;
use crate::storage::{Storage, Stored};
use crate::{Array, DType, Device, Error, Result, async_eval};

fn refusal(reason: impl Into<String>) -> Error {
    Error::invalid("dlpack", reason)
}

impl Array {
    /// The same array, but if its elements lie in memory that another library shares, a copy of them as they are now.
    pub fn unshared(&self) -> Result<Array> {
        if self.is_traced() || !self.views_shared_memory() {
            return Ok(self.clone());
        }
        async_eval(self)?;
        self.duplicated()
    }

    /// As [`unshared`](Self::unshared), but any evaluated array is copied, as its memory may be shared later.
    pub fn duplicated(&self) -> Result<Array> {
        match self.stored() {
            Some(stored) if !self.is_traced() => self.copied_to(stored.storage.home()),
            _ => self.unshared(),
        }
    }

    fn views_shared_memory(&self) -> bool {
        let (graph, mut array) = (lock(), self);
        loop {
            match (array.stored(), array.operation()) {
                (Some(stored), _) => return stored.storage.is_shared(),
                (None, Operation::Single(op)) if matches!(op.lowering(), Lowering::View(_)) => {
                    array = &array.0.inputs.get(&graph)[0];
                }
                _ => return false,
            }
        }
    }

    /// A row-major copy of an evaluated array. It is launched here, as the graph would see no need for it.
    fn copied_to(&self, device: Device) -> Result<Array> {
        let Stored { storage, layout } = self.stored().expect("the array is evaluated");
        storage.wait_for_checks()?;
        let (backend, dense) = (device.backend()?, Layout::contiguous(self.shape()));
        let copy = backend.allocate(self.nbytes())?;
        if self.size() > 0 {
            let view = |buffer, layout: &Layout| View { buffer, dtype: self.dtype(), layout: layout.clone() };
            let formula = Formula::copy_of(view(0, layout));
            let kernel = Kernel::Map(Map { formula, outputs: vec![view(1, &dense)] });
            // SAFETY: both buffers are this device's, each view is its buffer's own, and the one written is new.
            unsafe { backend.launch(&kernel, &[storage.on(device)?, copy.clone()], 0) }?;
        }
        Ok(Array::over(Storage::new(device, copy, Vec::new()), dense, self.dtype()))
    }

    fn over(storage: Storage, layout: Layout, dtype: DType) -> Array {
        let spec = Spec::new(layout.shape.clone(), dtype);
        Array::evaluated(Given(spec.clone()), spec, Stored { storage: Arc::new(storage), layout })
    }
}
