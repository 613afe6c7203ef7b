//! What the default device's memory pool holds, and its limits.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::prelude::*;
use wootz::{Device, MemoryLimits};

use crate::error::Result;

/// Gives the memory that the default device and the CPU keep for reuse back to the system.
#[pyfunction]
fn clear_cache(py: Python) -> Result<()> {
    Ok(py.detach(|| Device::current().clear_cache().and(Device::Cpu.clear_cache()))?)
}

/// The bytes that arrays hold on the default device.
#[pyfunction]
fn get_active_memory() -> Result<usize> {
    Ok(Device::current().memory_usage()?.active)
}

/// The bytes that the default device keeps for reuse.
#[pyfunction]
fn get_cache_memory() -> Result<usize> {
    Ok(Device::current().memory_usage()?.cached)
}

/// The most bytes that arrays have held at once on the default device.
#[pyfunction]
fn get_peak_memory() -> Result<usize> {
    Ok(Device::current().memory_usage()?.peak)
}

/// Starts `get_peak_memory` again from zero.
#[pyfunction]
fn reset_peak_memory() -> Result<()> {
    Ok(Device::current().reset_peak_memory()?)
}

fn replace_limit(field: fn(&mut MemoryLimits) -> &mut usize, limit: usize) -> Result<usize> {
    let mut limits = Device::current().memory_limits()?;
    let earlier = std::mem::replace(field(&mut limits), limit);
    Device::current().set_memory_limits(limits)?;
    Ok(earlier)
}

/// Sets the most bytes that the default device keeps for reuse, and returns the earlier limit.
#[pyfunction]
fn set_cache_limit(limit: usize) -> Result<usize> {
    replace_limit(|limits| &mut limits.cache, limit)
}

/// Sets the bytes, in use and cached, past which the default device keeps none for reuse, and returns the
/// earlier limit. An allocation fails only when the device itself is full.
#[pyfunction]
fn set_memory_limit(limit: usize) -> Result<usize> {
    replace_limit(|limits| &mut limits.total, limit)
}

/// What `set_memory_limit` last set. At first it is the size of the default device's memory.
#[pyfunction]
fn get_memory_limit() -> Result<usize> {
    Ok(Device::current().memory_limits()?.total)
}

/// Returns what it was last given, and has no other effect: no device of wootz has memory to wire.
#[pyfunction]
fn set_wired_limit(limit: usize) -> usize {
    static LIMIT: AtomicUsize = AtomicUsize::new(0);
    LIMIT.swap(limit, Relaxed)
}

pub fn register(core: &Bound<PyModule>) -> PyResult<()> {
    crate::add_functions!(core, clear_cache, get_active_memory, get_cache_memory, get_peak_memory);
    crate::add_functions!(core, reset_peak_memory, set_cache_limit, set_memory_limit, get_memory_limit);
    crate::add_functions!(core, set_wired_limit);
    Ok(())
}
