//! An open device, whose failures are errors.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use wgpu::{BufferUsages, ErrorFilter, PollError, PollType, SubmissionIndex};
use wootz_kernel::{Error, Result};

use super::bindings::Bindings;
use super::{Adapter, is_forked};

/// A buffer that the host fills, and which is mapped from the start.
pub const UPLOAD: BufferUsages = BufferUsages::MAP_WRITE.union(BufferUsages::COPY_SRC);
/// A buffer that the host reads.
pub const DOWNLOAD: BufferUsages = BufferUsages::MAP_READ.union(BufferUsages::COPY_DST);

const LOST: &str = "the device was lost";

pub struct Device {
    index: usize,
    pub inner: wgpu::Device,
    pub queue: wgpu::Queue,
    pub bindings: Bindings,
    /// Why nothing can be trusted any more.
    broken: Arc<OnceLock<String>>,
}

impl Device {
    pub fn open(adapter: &Adapter) -> Result<Device> {
        let descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.features(),
            required_limits: adapter.inner.limits(),
            // SAFETY: of those features only cooperative matrices are used, in shapes that the adapter lists.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let (inner, queue) =
            pollster::block_on(adapter.inner.request_device(&descriptor)).map_err(|error| Error::Device {
                device: format!("wgpu:{}", adapter.index),
                reason: error.to_string(),
            })?;
        let broken = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (broken.clone(), broken.clone());
        inner.on_uncaptured_error(Arc::new(move |error| drop(on_error.set(error.to_string()))));
        inner
            .set_device_lost_callback(move |kind, why| drop(on_loss.set(format!("{LOST} ({kind:?}) {why}"))));
        Ok(Device { index: adapter.index, inner, queue, bindings: Bindings::default(), broken })
    }

    pub fn label(&self) -> String {
        format!("wgpu:{}", self.index)
    }

    pub fn failure(&self, reason: impl ToString) -> Error {
        Error::Device { device: self.label(), reason: reason.to_string() }
    }

    /// An error if the device is lost, or has refused a command. Call it before taking a lock, for a forked child's sake.
    pub fn health(&self) -> Result<()> {
        if is_forked() {
            return Err(
                self.failure("it cannot be used in a process that was forked after its driver had started")
            );
        }
        self.broken.get().map_or(Ok(()), |reason| Err(self.failure(reason)))
    }

    /// A new buffer, or `None` if there is not enough memory.
    pub fn buffer(&self, bytes: usize, usage: BufferUsages) -> Result<Option<wgpu::Buffer>> {
        self.health()?;
        let scope = self.inner.push_error_scope(ErrorFilter::OutOfMemory);
        let descriptor = wgpu::BufferDescriptor {
            label: None,
            size: bytes as u64,
            usage,
            mapped_at_creation: usage == UPLOAD,
        };
        let buffer = self.inner.create_buffer(&descriptor);
        let is_short = pollster::block_on(scope.pop()).is_some();
        self.health().map(|()| (!is_short).then_some(buffer))
    }

    /// As [`buffer`](Self::buffer), for one that no pool could make room for.
    pub fn needed_buffer(&self, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer> {
        self.buffer(bytes, usage)?.ok_or_else(|| Error::OutOfMemory { device: self.label(), bytes })
    }

    pub fn submit(&self, encoder: wgpu::CommandEncoder) -> Result<SubmissionIndex> {
        let index = self.queue.submit([encoder.finish()]);
        self.health()?;
        index.ok_or_else(|| self.failure(LOST))
    }

    /// Waits for a submission, or for all, and runs the callbacks. It gives up after `timeout` and returns `false`.
    pub fn wait(&self, submission_index: Option<SubmissionIndex>, timeout: Option<Duration>) -> Result<bool> {
        self.health()?;
        // wgpu has no other way to report a device that is lost meanwhile.
        let polled =
            catch_unwind(AssertUnwindSafe(|| self.inner.poll(PollType::Wait { submission_index, timeout })));
        self.health()?;
        match polled.map_err(|_| self.failure(LOST))? {
            Ok(_) => Ok(true),
            Err(PollError::Timeout) => Ok(false),
            Err(error) => Err(self.failure(error)),
        }
    }
}
