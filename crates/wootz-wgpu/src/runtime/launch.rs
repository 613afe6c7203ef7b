//! One launch: running its script, and the verdict on its indices.

use std::sync::Arc;

use wootz_kernel::{Bounds, Buffer, DType, IndexCheck, Kind, PendingCheck, Result};

use super::Shared;
use super::memory::DeviceMemory;
use super::reports::Delivery;
use super::script::{Extra, Script};

impl Shared {
    /// Returns the verdict on the indices, if the script checks any.
    pub(super) fn run(self: &Arc<Self>, script: &Script, given: &[Buffer]) -> Result<Option<PendingCheck>> {
        let mut buffers: Vec<_> =
            given.iter().map(|buffer| DeviceMemory::of(buffer).handle().clone()).collect();
        let (mut scratch, mut report) = (Vec::new(), None);
        for extra in &script.extras {
            match extra {
                Extra::Scratch(bytes) => {
                    let memory = self.allocate(*bytes)?;
                    buffers.push(memory.handle().clone());
                    scratch.push(memory);
                }
                Extra::Report(arrays) => {
                    report = Some((buffers.len(), arrays.clone()));
                    buffers.push(self.persistently(|| self.batch()?.reports.blank(&self.device))?);
                }
            }
        }
        let mut batch = self.batch()?;
        script.dispatches.iter().try_for_each(|dispatch| batch.dispatch(dispatch, &buffers))?;
        let Some((buffer, arrays)) = report else { return Ok(None) };
        let delivery = batch.reports.deliver(buffers.swap_remove(buffer));
        Ok(Some(Arc::new(Check { shared: self.clone(), delivery, arrays })))
    }
}

struct Check {
    shared: Arc<Shared>,
    delivery: Delivery,
    arrays: Vec<(DType, Bounds)>,
}

impl IndexCheck for Check {
    fn poll(&self) -> Option<Result<()>> {
        Some(match self.delivery.get()? {
            Ok([0, ..]) => Ok(()),
            Ok([inverted_rank, low, high, _]) => {
                let (dtype, bounds) = self.arrays[!inverted_rank as usize % self.arrays.len()];
                let bits = u64::from(*high) << 32 | u64::from(*low);
                Err(bounds.error(if dtype.kind() == Kind::Signed {
                    (bits as i64).into()
                } else {
                    bits.into()
                }))
            }
            Err(reason) => Err(self.shared.device.failure(reason)),
        })
    }

    fn wait(&self) -> Result<()> {
        // More than one turn only while another thread is running the callback.
        loop {
            match self.poll() {
                Some(verdict) => return verdict,
                None => self.shared.wait()?,
            }
        }
    }
}
