//! The CUDA back end of wootz.

use std::path::PathBuf;

use wootz_kernel::{Backend, Buffer, Error, Kernel, Limits, MemoryUsage, PendingCheck, Result};

/// How many CUDA devices this process can use.
pub fn device_count() -> usize {
    0
}

/// Adds a Python `nvidia` namespace folder to those searched for NVRTC.
pub fn add_nvrtc_folder(_folder: PathBuf) {}

/// One CUDA device.
pub enum Cuda {}

impl Cuda {
    /// Opens the device with this index.
    pub fn open(index: usize) -> Result<Cuda> {
        Err(Error::Device { device: format!("cuda:{index}"), reason: "no such device".into() })
    }
}

impl Backend for Cuda {
    fn description(&self) -> String {
        match *self {}
    }
    fn limits(&self) -> Limits {
        match *self {}
    }
    fn allocate(&self, _: usize) -> Result<Buffer> {
        match *self {}
    }
    fn upload(&self, _: &[u8]) -> Result<Buffer> {
        match *self {}
    }
    fn download(&self, _: &Buffer, _: usize, _: &mut [u8]) -> Result<()> {
        match *self {}
    }
    fn plans(&self, _: &Kernel) -> Vec<String> {
        match *self {}
    }
    unsafe fn launch(&self, _: &Kernel, _: &[Buffer], _: usize) -> Result<Option<PendingCheck>> {
        match *self {}
    }
    fn synchronize(&self) -> Result<()> {
        match *self {}
    }
    fn memory_usage(&self) -> MemoryUsage {
        match *self {}
    }
    fn clear_cache(&self) {
        match *self {}
    }
}
