//! One launch: its queue, and the verdict on its indices.

use std::sync::Arc;

use wootz_kernel::{Bounds, Buffer, DType, IndexCheck, Kind, Layout, PendingCheck, Result, View};

use super::Shared;
use super::memory::DeviceMemory;
use super::reports::Delivery;
use crate::shader::{Queue, Shader};

pub struct DeviceQueue<'a> {
    shared: &'a Arc<Shared>,
    /// Those of the launch, then the scratch and the report.
    buffers: Vec<wgpu::Buffer>,
    scratch: Vec<DeviceMemory>,
    report: Option<(usize, Vec<(DType, Bounds)>)>,
}

impl<'a> DeviceQueue<'a> {
    pub fn new(shared: &'a Arc<Shared>, buffers: &[Buffer]) -> DeviceQueue<'a> {
        let buffers = buffers.iter().map(|buffer| DeviceMemory::of(buffer).handle().clone()).collect();
        DeviceQueue { shared, buffers, scratch: Vec::new(), report: None }
    }

    /// The verdict on the indices, if the plan checked any.
    pub fn finish(mut self) -> Result<Option<PendingCheck>> {
        let Some((buffer, arrays)) = self.report else { return Ok(None) };
        let delivery = self.shared.batch()?.reports.deliver(self.buffers.swap_remove(buffer));
        Ok(Some(Arc::new(Check { shared: self.shared.clone(), delivery, arrays })))
    }
}

impl Queue for DeviceQueue<'_> {
    fn scratch_bytes(&mut self, bytes: usize) -> Result<usize> {
        if bytes > self.shared.gpu.binding_bytes {
            let reason = format!(
                "a kernel needs {bytes} bytes of scratch memory, which is more than the adapter can bind"
            );
            return Err(self.shared.device.failure(reason));
        }
        let memory = self.shared.allocate(bytes)?;
        self.buffers.push(memory.handle().clone());
        self.scratch.push(memory);
        Ok(self.buffers.len() - 1)
    }

    fn index_report(&mut self, arrays: Vec<(DType, Bounds)>) -> Result<View> {
        let shared = self.shared;
        self.buffers.push(shared.persistently(|| shared.batch()?.reports.blank(&shared.device))?);
        let buffer = self.buffers.len() - 1;
        self.report = Some((buffer, arrays));
        Ok(View { buffer, dtype: DType::U32, layout: Layout::contiguous(&[4]) })
    }

    fn submit(&mut self, shader: &Shader, groups: [u32; 2]) -> Result<()> {
        let Shared { device, pipelines, .. } = &**self.shared;
        let pipeline = pipelines.get(device, shader)?;
        let buffers = shader.buffers.iter().map(|&buffer| &self.buffers[buffer]);
        self.shared.batch()?.dispatch(pipeline, shader, buffers, groups)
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
