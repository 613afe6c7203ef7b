//! Buffers in device memory.

use std::sync::Arc;

use wootz_kernel::pool::{Block, Heap, Pool};
use wootz_kernel::{Buffer, Error, Memory, Result};

use super::driver::{Driver, is_forked};

/// The device's plain allocations, by address.
pub struct DeviceHeap(pub Arc<Driver>);

impl Heap for DeviceHeap {
    type Handle = u64;

    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        self.0.allocate(bytes)
    }

    fn free(&self, block: Block<u64>) {
        // SAFETY: the block came from `allocate`, and its owner gives it up. This fails only on a broken
        // context, which the next call reports.
        unsafe { self.0.free(block.handle) }.ok();
    }
}

/// A device's pool, which lasts as long as any of its buffers.
pub struct DevicePool(pub Pool<DeviceHeap>);

impl Drop for DevicePool {
    fn drop(&mut self) {
        if !is_forked() {
            self.0.shrink_to(0);
        }
    }
}

enum Source {
    Pool(Block<u64>),
    /// What keeps another library's memory alive.
    Borrowed(Box<dyn Send + Sync>),
}

pub struct DeviceMemory {
    /// Only `drop` takes it.
    source: Option<Source>,
    address: u64,
    size: usize,
    pool: Arc<DevicePool>,
}

impl DeviceMemory {
    pub fn new(pool: &Arc<DevicePool>, size: usize) -> Result<DeviceMemory> {
        Self::taken(pool, size, Pool::allocate)
    }

    /// See [`Pool::allocate_exactly`].
    pub fn exact(pool: &Arc<DevicePool>, size: usize) -> Result<DeviceMemory> {
        Self::taken(pool, size, Pool::allocate_exactly)
    }

    fn taken(
        pool: &Arc<DevicePool>,
        size: usize,
        allocate: impl FnOnce(&Pool<DeviceHeap>, usize) -> Result<Option<Block<u64>>>,
    ) -> Result<DeviceMemory> {
        let driver = &pool.0.heap.0;
        driver.check_process()?;
        let block = allocate(&pool.0, size)?
            .ok_or_else(|| Error::OutOfMemory { device: driver.label(), bytes: size })?;
        Ok(DeviceMemory {
            address: block.handle,
            source: Some(Source::Pool(block)),
            size,
            pool: pool.clone(),
        })
    }

    /// See [`Cuda::borrow`](super::Cuda::borrow).
    pub fn borrowed(
        pool: &Arc<DevicePool>,
        address: u64,
        size: usize,
        owner: Box<dyn Send + Sync>,
    ) -> DeviceMemory {
        DeviceMemory { source: Some(Source::Borrowed(owner)), address, size, pool: pool.clone() }
    }

    /// The memory behind `buffer`, if it is in a CUDA device.
    pub fn of(buffer: &Buffer) -> Option<&DeviceMemory> {
        buffer.downcast()
    }

    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Memory for DeviceMemory {
    fn size(&self) -> usize {
        self.size
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        match self.source.take() {
            Some(Source::Pool(block)) if !is_forked() => self.pool.0.release(block),
            Some(Source::Borrowed(owner)) => {
                // The owner reuses its memory on other streams. This fails only where no kernel runs any more.
                self.pool.0.heap.0.synchronize().ok();
                drop(owner);
            }
            _ => {}
        }
    }
}
