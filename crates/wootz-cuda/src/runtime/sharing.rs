//! Sharing device memory with other libraries in the process, which have streams of their own.

use wootz_kernel::{Buffer, Result};

use super::Cuda;
use super::memory::DeviceMemory;

impl Cuda {
    /// The `CUstream` on which all work is queued. It lasts as long as the process.
    pub fn stream(&self) -> usize {
        self.driver.stream_handle()
    }

    /// Makes what is queued on `stream` from now on wait for the kernels launched so far.
    ///
    /// # Safety
    ///
    /// `stream` is a valid `CUstream`, such as 1 for the legacy default stream.
    pub unsafe fn precede(&self, stream: usize) -> Result<()> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.driver.precede(stream) }
    }

    /// Makes the kernels launched from now on wait for what any stream of the device has been given so far. The
    /// host waits only if the driver is older than CUDA 12.5.
    pub fn follow_all_streams(&self) -> Result<()> {
        self.driver.follow_all_streams()
    }

    /// Where `buffer` starts, if it is in a CUDA device.
    pub fn address(buffer: &Buffer) -> Option<u64> {
        DeviceMemory::of(buffer).map(DeviceMemory::address)
    }

    /// A buffer over `bytes` of another library's memory, and the byte of the buffer at which those start: it begins
    /// at an aligned address, as every buffer does. Dropping it waits for the device, and then drops `owner`.
    ///
    /// # Safety
    ///
    /// The bytes lie in one allocation on this device for as long as `owner` lives. No kernel is launched that writes
    /// the buffer.
    pub unsafe fn borrow(&self, first: u64, bytes: usize, owner: Box<dyn Send + Sync>) -> (Buffer, usize) {
        // Every allocation starts at a multiple of this, so the buffer starts inside it. Kernels read past the end only
        // within an aligned vector, which lies in the same page as the last element.
        const ALIGN: u64 = 256;
        let lead = first % ALIGN;
        let memory = DeviceMemory::borrowed(&self.pool, first - lead, lead as usize + bytes, owner);
        (Buffer::new(memory), lead as usize)
    }
}
