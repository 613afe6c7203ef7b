//! How reports on indices reach the host: those of a batch together, in one buffer.

use std::sync::{Arc, OnceLock};

use wgpu::BufferUsages;
use wootz_kernel::Result;

use super::device::{DOWNLOAD, Device};

const BYTES: usize = size_of::<[u32; 4]>();

/// The words of an index report once they have reached the host, or why they never will.
pub type Delivery = Arc<OnceLock<Result<[u32; 4], String>>>;

#[derive(Default)]
pub struct Reports {
    /// Buffers that hold a report once the batch has run.
    due: Vec<(wgpu::Buffer, Delivery)>,
    /// Buffers that hold zeros once all that was submitted has run.
    spare: Vec<wgpu::Buffer>,
}

impl Reports {
    pub fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    /// A buffer of zeros, as wgpu's new ones are.
    pub fn blank(&mut self, device: &Device) -> Result<wgpu::Buffer> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.spare.pop().map_or_else(|| device.needed_buffer(BYTES, usage), Ok)
    }

    /// Sends the report in `buffer` to the host, after the dispatches so far.
    pub fn deliver(&mut self, buffer: wgpu::Buffer) -> Delivery {
        let delivery = Delivery::default();
        self.due.push((buffer, delivery.clone()));
        delivery
    }

    /// Room for the reports that are due, if any are.
    pub fn staging(&self, device: &Device) -> Result<Option<wgpu::Buffer>> {
        (!self.is_empty()).then(|| device.needed_buffer(self.due.len() * BYTES, DOWNLOAD)).transpose()
    }

    pub fn send(&mut self, encoder: &mut wgpu::CommandEncoder, staging: wgpu::Buffer) {
        let (buffers, deliveries): (Vec<_>, Vec<_>) = self.due.drain(..).unzip();
        for (buffer, at) in buffers.iter().zip((0..).step_by(BYTES)) {
            encoder.copy_buffer_to_buffer(buffer, 0, &staging, at, BYTES as u64);
        }
        buffers.iter().for_each(|buffer| encoder.clear_buffer(buffer, 0, None));
        self.spare.extend(buffers);
        encoder.map_buffer_on_submit(&staging.clone(), wgpu::MapMode::Read, .., move |mapped| {
            let view = mapped.map_err(|error| error.to_string());
            let view = view.and_then(|()| staging.get_mapped_range(..).map_err(|error| error.to_string()));
            for (delivery, at) in deliveries.iter().zip((0..).step_by(BYTES)) {
                let words = view.as_ref().map(|view| bytemuck::pod_read_unaligned(&view[at..at + BYTES]));
                delivery.get_or_init(|| words.map_err(String::clone));
            }
        });
    }
}
