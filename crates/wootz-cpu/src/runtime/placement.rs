//! Keeping a worker off its caller's core.
//!
//! If no core is idle, Linux wakes a thread on its waker's, and leaves it there. Another library's spinning
//! threads keep every core busy for a long while, so the two would take turns at half the speed.

/// The core that this thread is on, or -1 if that is unknown.
#[cfg(target_os = "linux")]
pub fn current_core() -> i32 {
    // SAFETY: it has no preconditions.
    unsafe { libc::sched_getcpu() }
}

/// Moves worker number `worker` to another core if it is on `core` and there are enough. It stays free to
/// run wherever it could before.
#[cfg(target_os = "linux")]
pub fn leave_core(core: i32, worker: usize) {
    if core != current_core() || !(0..libc::CPU_SETSIZE).contains(&core) {
        return;
    }
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: zeros are an empty set, `size` is that of the sets, and `core` fits them.
    unsafe {
        let mut allowed = std::mem::zeroed();
        if libc::sched_getaffinity(0, size, &mut allowed) == 0 && libc::CPU_COUNT(&allowed) as usize > worker
        {
            let mut others = allowed;
            libc::CPU_CLR(core as usize, &mut others);
            libc::sched_setaffinity(0, size, &others);
            libc::sched_setaffinity(0, size, &allowed);
        }
    }
}

/// Other systems place threads by themselves.
#[cfg(not(target_os = "linux"))]
pub fn current_core() -> i32 {
    -1
}

/// Other systems place threads by themselves.
#[cfg(not(target_os = "linux"))]
pub fn leave_core(_core: i32, _worker: usize) {}
