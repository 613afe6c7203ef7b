//! Kernels that the adapter cannot run.

use std::ops::Range;

use wootz_kernel::{Backend, Buffer, Kernel, Result, View};

use super::Wgpu;
use super::memory::DeviceMemory;
use super::transfer::WORD;

/// The words of a buffer of `size` bytes that `kernel` can touch, if any view names it.
fn touched(kernel: &Kernel, buffer: usize, size: usize) -> Option<Range<usize>> {
    // Indices move a view beyond its span.
    let is_moved =
        matches!(kernel, Kernel::Gather(_) | Kernel::GatheredMatmul(_) | Kernel::QuantizedMatmul(_));
    let bytes = |view: &View| {
        let (span, each) = (view.layout.span(), view.dtype.size());
        if is_moved {
            0..size
        } else {
            span.start * each / WORD * WORD..(span.end * each).next_multiple_of(WORD).min(size)
        }
    };
    let views = kernel.inputs().into_iter().chain(kernel.outputs()).filter(|view| view.buffer == buffer);
    views.map(bytes).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

impl Wgpu {
    /// Runs `kernel` on copies of what it touches, outputs included, as it may write only a part of those.
    ///
    /// # Safety
    ///
    /// As for [`Backend::launch`].
    pub(super) unsafe fn launch_on_host(&self, kernel: &Kernel, buffers: &[Buffer]) -> Result<()> {
        let (mut copies, mut ranges) = (Vec::new(), Vec::new());
        for (index, buffer) in buffers.iter().enumerate() {
            let range = touched(kernel, index, buffer.size());
            let mut copy = self.host.allocate(if range.is_some() { buffer.size() } else { 0 })?;
            let (range, bytes) =
                (range.unwrap_or(0..0), copy.host_bytes_mut().expect("a new host buffer is unshared"));
            self.download(buffer, range.start, &mut bytes[range.clone()])?;
            copies.push(copy);
            ranges.push(range);
        }
        // SAFETY: the copies that views name have the sizes of the buffers, and their contents wherever the views
        // reach. Nothing else has them.
        unsafe { self.host.launch(kernel, &copies, 0) }?.map_or(Ok(()), |check| check.wait())?;
        kernel.outputs().iter().try_for_each(|&View { buffer, .. }| {
            let bytes = copies[buffer].host_bytes().expect("the host's buffers are in its memory");
            let range = ranges[buffer].clone();
            self.shared.write(DeviceMemory::of(&buffers[buffer]).handle(), range.start, &bytes[range])
        })
    }
}
