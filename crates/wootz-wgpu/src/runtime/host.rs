//! Kernels that the adapter cannot run.

use wootz_kernel::{Backend, Buffer, Kernel, Result};

use super::Wgpu;
use super::memory::DeviceMemory;

impl Wgpu {
    /// Runs `kernel` on copies of its buffers.
    ///
    /// # Safety
    ///
    /// As for [`Backend::launch`].
    pub(super) unsafe fn launch_on_host(&self, kernel: &Kernel, buffers: &[Buffer]) -> Result<()> {
        let (inputs, outputs, mut copies) = (kernel.inputs(), kernel.outputs(), Vec::new());
        for (index, buffer) in buffers.iter().enumerate() {
            // Outputs too, as a kernel may write only a part of one.
            let is_used = inputs.iter().copied().chain(outputs).any(|view| view.buffer == index);
            let mut copy = self.host.allocate(if is_used { buffer.size() } else { 0 })?;
            self.download(buffer, 0, copy.host_bytes_mut().expect("a new host buffer is unshared"))?;
            copies.push(copy);
        }
        // SAFETY: the copies that views name have the sizes and contents of the buffers, and nothing else has them.
        unsafe { self.host.launch(kernel, &copies, 0) }?.map_or(Ok(()), |check| check.wait())?;
        outputs.iter().try_for_each(|output| {
            let bytes = copies[output.buffer].host_bytes().expect("the host's buffers are in its memory");
            self.shared.write(DeviceMemory::of(&buffers[output.buffer]).handle(), bytes)
        })
    }
}
