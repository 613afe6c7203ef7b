//! State that a forked child must not inherit.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// Differs between a process and each of its ancestors.
static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// A value of which every process has its own.
///
/// A child has none of its parent's threads, so an inherited lock may be held for ever and what it guards
/// may be half written. The child therefore leaks the parent's value and starts from the default.
pub struct PerProcess<T> {
    /// From `Box::into_raw`, and freed only by `drop`.
    current: AtomicPtr<(usize, T)>,
    owns: PhantomData<T>,
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        #[cfg(unix)]
        count_forks();
        Self { current: AtomicPtr::new(Self::fresh()), owns: PhantomData }
    }
}

impl<T: Default> PerProcess<T> {
    fn fresh() -> *mut (usize, T) {
        Box::into_raw(Box::new((GENERATION.load(Relaxed), T::default())))
    }

    /// This process's value.
    pub fn get(&self) -> &T {
        loop {
            let current = self.current.load(Acquire);
            // SAFETY: whatever `current` has pointed to lives as long as `self`.
            let (generation, value) = unsafe { &*current };
            if *generation == GENERATION.load(Relaxed) {
                return value;
            }
            let fresh = Self::fresh();
            if self.current.compare_exchange(current, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: another thread was first, so `fresh` was never shared.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and `&mut self` shows that nothing borrows from it.
        let current = unsafe { Box::from_raw(*self.current.get_mut()) };
        if current.0 != GENERATION.load(Relaxed) {
            Box::leak(current);
        }
    }
}

#[cfg(unix)]
fn count_forks() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
    }
    // Not a `Once`, which is itself a lock. If two threads race, a fork counts twice, which is harmless.
    static COUNTING: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    if !COUNTING.load(Acquire) {
        // SAFETY: the handler only adds to an atomic, which is safe in a child.
        let status = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        COUNTING.fetch_or(status == 0, AcqRel);
    }
}
