//! Ordering the device's one stream with those of other libraries in the process.

use std::sync::LazyLock;

use cudarc::driver::{DriverError, result, sys};
use wootz_kernel::Result;

use super::Driver;

type RecordContext = unsafe extern "C" fn(sys::CUcontext, sys::CUevent) -> sys::CUresult;

/// `cuCtxRecordEvent`, which drivers have from CUDA 12.5 on.
static RECORD_CONTEXT: LazyLock<Option<RecordContext>> = LazyLock::new(|| {
    // SAFETY: a device is open, so the library is loaded for good, and this is the function's documented type.
    unsafe { sys::culib().get::<RecordContext>(b"cuCtxRecordEvent\0") }.ok().map(|symbol| *symbol)
});

/// Makes `stream` wait for the work that `record` captures in an event. The host goes on.
///
/// # Safety
///
/// `stream` is valid, and a context is current.
unsafe fn enqueue_wait(
    stream: sys::CUstream,
    record: impl FnOnce(sys::CUevent) -> Result<(), DriverError>,
) -> Result<(), DriverError> {
    let event = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
    // SAFETY: both handles are valid, and a wait that is enqueued outlasts its event.
    unsafe {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        let waited = record(event).and_then(|()| result::stream::wait_event(stream, event, flags));
        waited.and(result::event::destroy(event))
    }
}

impl Driver {
    pub fn stream_handle(&self) -> usize {
        self.stream.0 as usize
    }

    /// # Safety
    ///
    /// `stream` is a valid `CUstream`.
    pub unsafe fn precede(&self, stream: usize) -> Result<()> {
        // SAFETY: the caller vouches for one stream, and the other is this device's own.
        self.call(|| unsafe {
            enqueue_wait(stream as _, |event| result::event::record(event, self.stream.0))
        })
    }

    pub fn follow_all_streams(&self) -> Result<()> {
        self.call(|| match *RECORD_CONTEXT {
            // SAFETY: the handles are valid, and the event is made in this context.
            Some(record) => unsafe {
                enqueue_wait(self.stream.0, |event| record(self.context.0, event).result())
            },
            None => result::ctx::synchronize(),
        })
    }
}
