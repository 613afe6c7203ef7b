//! Dispatches that wait to be submitted together, since a submission costs as much as a dozen of them.

use std::num::NonZero;
use std::sync::{Arc, OnceLock};

use wgpu::{BindGroupEntry, BindingResource, BufferBinding, BufferUsages};
use wootz_kernel::Result;

use super::device::Device;
use super::pipelines::Pipeline;
use crate::shader::Shader;

/// The device idles until a batch is full, so it is short.
const MOST_DISPATCHES: usize = 64;
/// Every adapter can bind a uniform buffer at a multiple of this.
const ARGS_ALIGNMENT: usize = 256;
const ARGS_BYTES: usize = 64 << 10;
pub const REPORT_BYTES: usize = 16;

/// The words of an index report once they have reached the host, or why they never will.
pub type Delivery = Arc<OnceLock<Result<[u32; 4], String>>>;

pub struct Batch {
    dispatches: Vec<(Arc<Pipeline>, wgpu::BindGroup, [u32; 2])>,
    args: Vec<u8>,
    /// One buffer serves every batch, as the queue orders each write after the submissions before it.
    args_buffer: wgpu::Buffer,
    /// Buffers that hold a report once these dispatches have run.
    reports: Vec<(wgpu::Buffer, Delivery)>,
    binding_bytes: u64,
}

impl Batch {
    pub fn new(device: &Device, binding_bytes: usize) -> Result<Batch> {
        let args_buffer = device.needed_buffer(ARGS_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        let (dispatches, args, reports) = Default::default();
        Ok(Batch { dispatches, args, args_buffer, reports, binding_bytes: binding_bytes as u64 })
    }

    /// `buffers` has one for each of the shader's operands.
    pub fn push<'a>(
        &mut self,
        device: &Device,
        pipeline: Arc<Pipeline>,
        shader: &Shader,
        buffers: impl Iterator<Item = &'a wgpu::Buffer>,
        groups: [u32; 2],
    ) -> Result<()> {
        let size = size_of_val(&shader.args[..]).next_multiple_of(ARGS_ALIGNMENT);
        if self.dispatches.len() == MOST_DISPATCHES || self.args.len() + size > ARGS_BYTES {
            self.submit(device)?;
        }
        let start = self.args.len();
        self.args.extend_from_slice(bytemuck::cast_slice(&shader.args));
        self.args.resize(start + size, 0);

        let entry = |binding: usize, buffer, offset: usize, size: u64| BindGroupEntry {
            binding: binding as u32,
            resource: BindingResource::Buffer(BufferBinding {
                buffer,
                offset: offset as u64,
                size: NonZero::new(size),
            }),
        };
        let mut entries = vec![entry(0, &self.args_buffer, start, size as u64)];
        for (index, (operand, buffer)) in shader.variant.operands.iter().zip(buffers).enumerate() {
            if operand.shares.is_none() {
                entries.push(entry(index + 1, buffer, 0, buffer.size().min(self.binding_bytes)));
            }
        }
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
        let bindings = device.inner.create_bind_group(&descriptor);
        self.dispatches.push((pipeline, bindings, groups));
        device.health()
    }

    /// Sends the report in `buffer` to the host, after the dispatches so far.
    pub fn deliver(&mut self, buffer: wgpu::Buffer) -> Delivery {
        let delivery = Delivery::default();
        self.reports.push((buffer, delivery.clone()));
        delivery
    }

    pub fn submit(&mut self, device: &Device) -> Result<()> {
        if self.dispatches.is_empty() && self.reports.is_empty() {
            return device.health();
        }
        let readable = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let bytes = self.reports.len() * REPORT_BYTES;
        let staging = (bytes > 0).then(|| device.needed_buffer(bytes, readable)).transpose()?;

        device.queue.write_buffer(&self.args_buffer, 0, &self.args);
        self.args.clear();
        let mut encoder = device.inner.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (pipeline, bindings, [across, down]) in self.dispatches.drain(..) {
            pass.set_pipeline(&pipeline.inner);
            pass.set_bind_group(0, &bindings, &[]);
            pass.dispatch_workgroups(across, down, 1);
        }
        drop(pass);

        if let Some(staging) = staging {
            let (buffers, deliveries): (Vec<_>, Vec<_>) = self.reports.drain(..).unzip();
            for (buffer, at) in buffers.iter().zip((0..).step_by(REPORT_BYTES)) {
                encoder.copy_buffer_to_buffer(buffer, 0, &staging, at, REPORT_BYTES as u64);
            }
            encoder.map_buffer_on_submit(&staging.clone(), wgpu::MapMode::Read, .., move |mapped| {
                let view = mapped.map_err(|error| error.to_string());
                let view =
                    view.and_then(|()| staging.get_mapped_range(..).map_err(|error| error.to_string()));
                for (delivery, at) in deliveries.iter().zip((0..).step_by(REPORT_BYTES)) {
                    let words =
                        view.as_ref().map(|view| bytemuck::pod_read_unaligned(&view[at..at + REPORT_BYTES]));
                    delivery.get_or_init(|| words.map_err(String::clone));
                }
            });
        }
        device.queue.submit([encoder.finish()]);
        device.health()
    }
}
