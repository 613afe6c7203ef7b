//! What a fork and the exit of the process mean for drivers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::device::Device;

static FORKED: AtomicBool = AtomicBool::new(false);
static OPEN: Mutex<Vec<Weak<Device>>> = Mutex::new(Vec::new());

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

/// A driver whose destructors run while its threads still work may crash.
pub fn finish_before_exit(device: &Arc<Device>) {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::downgrade(device));
    #[cfg(unix)]
    {
        extern "C" fn finish() {
            const PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);
            if !is_forked() {
                let open = std::mem::take(&mut *OPEN.lock().unwrap_or_else(PoisonError::into_inner));
                open.iter()
                    .filter_map(Weak::upgrade)
                    .for_each(|device| drop(device.wait(None, Some(PATIENCE))));
            }
        }
        // SAFETY: a plain function, which does not unwind. The last handler runs first, so before the driver's own.
        unsafe { libc::atexit(finish) };
    }
}
