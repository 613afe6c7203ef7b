//! Buffers in device memory.

use std::sync::Arc;

use wgpu::BufferUsages;
use wootz_kernel::pool::{Block, GRAIN, Heap, Pool};
use wootz_kernel::{Buffer, Error, Memory, Result};

use super::device::Device;
use super::is_forked;

/// The device's storage buffers.
pub struct DeviceHeap {
    pub device: Arc<Device>,
    pub largest: usize,
}

impl Heap for DeviceHeap {
    type Handle = wgpu::Buffer;

    fn allocate(&self, bytes: usize) -> Result<Option<wgpu::Buffer>> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        if bytes > self.largest { Ok(None) } else { self.device.buffer(bytes, usage) }
    }

    /// wgpu keeps a dropped buffer for as long as commands use it.
    fn free(&self, _: Block<wgpu::Buffer>) {
        self.device.bindings.clear();
    }
}

pub struct DeviceMemory {
    /// Only `drop` takes it.
    block: Option<Block<wgpu::Buffer>>,
    size: usize,
    pool: Arc<Pool<DeviceHeap>>,
}

impl DeviceMemory {
    pub fn new(pool: &Arc<Pool<DeviceHeap>>, size: usize) -> Result<DeviceMemory> {
        let DeviceHeap { device, largest } = &pool.heap;
        if size > largest / GRAIN * GRAIN {
            let device = format!("{}, whose largest buffer has {largest} bytes", device.label());
            return Err(Error::OutOfMemory { device, bytes: size });
        }
        let block =
            pool.allocate(size)?.ok_or_else(|| Error::OutOfMemory { device: device.label(), bytes: size })?;
        Ok(DeviceMemory { block: Some(block), size, pool: pool.clone() })
    }

    pub fn of(buffer: &Buffer) -> &DeviceMemory {
        buffer.downcast().expect("the buffer comes from this back end")
    }

    pub fn handle(&self) -> &wgpu::Buffer {
        &self.block.as_ref().expect("only `drop` takes the block").handle
    }
}

impl Memory for DeviceMemory {
    fn size(&self) -> usize {
        self.size
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        let block = self.block.take().expect("only `drop` takes the block");
        if is_forked() { std::mem::forget(block) } else { self.pool.release(block) }
    }
}
