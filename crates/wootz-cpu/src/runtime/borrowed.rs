//! Host memory that another library owns.

use wootz_kernel::{Buffer, Memory};

use crate::Cpu;

/// What the widest element needs. Kernels check the address itself before they rely on more.
const ALIGN: usize = 8;

pub struct Borrowed {
    pub start: *mut u8,
    size: usize,
    _owner: Box<dyn Send + Sync>,
}

// SAFETY: the bytes are only read, and the owner that keeps them alive may be on any thread.
unsafe impl Send for Borrowed {}
// SAFETY: as for `Send`.
unsafe impl Sync for Borrowed {}

impl Memory for Borrowed {
    fn size(&self) -> usize {
        self.size
    }

    fn host_bytes(&self) -> Option<&[u8]> {
        // SAFETY: `Cpu::borrow` was promised the bytes, but for the first few, which are in the same aligned word.
        Some(unsafe { std::slice::from_raw_parts(self.start, self.size) })
    }
}

impl Cpu {
    /// A buffer over `bytes` of another library's memory, and the byte of the buffer at which those start: it begins
    /// at an aligned address, as every buffer does. Dropping it drops `owner`.
    ///
    /// # Safety
    ///
    /// The bytes can be read for as long as `owner` lives, and nobody writes them while they are being read. No
    /// kernel is launched that writes the buffer.
    pub unsafe fn borrow(first: *mut u8, bytes: usize, owner: Box<dyn Send + Sync>) -> (Buffer, usize) {
        let lead = first.addr() % ALIGN;
        (Buffer::new(Borrowed { start: first.wrapping_sub(lead), size: lead + bytes, _owner: owner }), lead)
    }
}
