//! What forks mean for drivers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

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
