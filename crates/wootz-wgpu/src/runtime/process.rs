//! What a fork and the exit of the process mean for drivers.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::device::Device;

static FORKED: AtomicBool = AtomicBool::new(false);

/// Whether this process was forked from one that had loaded the drivers. Their threads are gone, and any lock may be held.
pub fn is_forked() -> bool {
    FORKED.load(Relaxed)
}

/// Call it once, before the drivers are loaded.
pub fn watch_for_forks() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            FORKED.store(true, Relaxed);
        }
        // SAFETY: the handler only stores to an atomic, which a forked child may do.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// Makes a forked child end before the exit handlers registered so far, as NVIDIA's crashes it and hangs its parent.
///
/// Call it after the drivers are loaded. Only glibc tells a handler the exit status.
pub fn spare_children_the_drivers_exit() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::ffi::{c_int, c_void};
        use std::ptr::null_mut;

        unsafe extern "C" {
            fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
        }
        extern "C" fn leave(status: c_int, _: *mut c_void) {
            if is_forked() {
                // SAFETY: a null stream means all streams, and the process is exiting already.
                unsafe {
                    libc::fflush(null_mut());
                    libc::_exit(status);
                }
            }
        }
        // SAFETY: the handler ignores its argument. Its code stays loaded, as Python never unloads an extension.
        unsafe { on_exit(leave, null_mut()) };
    }
}

/// Makes this thread wait for `device` when it ends, as a driver may crash if the process exits while it works.
///
/// An `atexit` handler comes too late: lavapipe keeps adding destructors as it compiles, and those run before it.
pub fn finish_before_exit(device: &Arc<Device>) {
    thread_local!(static USED: RefCell<Vec<Awaited>> = const { RefCell::new(Vec::new()) });
    // It fails only in a thread that is ending already.
    _ = USED.try_with(|used| {
        if !used.borrow().iter().any(|awaited| awaited.0.as_ptr() == Arc::as_ptr(device)) {
            used.borrow_mut().push(Awaited(Arc::downgrade(device)));
        }
    });
}

struct Awaited(Weak<Device>);

impl Drop for Awaited {
    fn drop(&mut self) {
        const PATIENCE: Duration = Duration::from_secs(10);
        // Windows has stopped the driver's threads by the time the last one's destructors run.
        if cfg!(unix)
            && !is_forked()
            && let Some(device) = self.0.upgrade()
        {
            drop(device.wait(None, Some(PATIENCE)));
        }
    }
}
