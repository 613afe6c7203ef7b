//! The one lock over everything in the graph that can change.
//!
//! It is held to walk, claim and detach nodes, and never while compiling, computing or waiting for a
//! device. With a single lock, a fork handler can leave the child a graph in a known state.

use std::cell::UnsafeCell;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use wootz_kernel::SetUp;

/// The state behind the lock. There is only one, so a reference to it proves that the lock is held.
pub(crate) struct Graph {
    walks: u64,
    /// The evaluations under way, each by the walk that marked its nodes.
    pub(crate) evaluating: Vec<u64>,
    /// Those that other threads had under way when this process was forked, and that will never end.
    pub(crate) abandoned: Vec<u64>,
    waiters: usize,
}

static GRAPH: Mutex<Graph> =
    Mutex::new(Graph { walks: 0, evaluating: Vec::new(), abandoned: Vec::new(), waiters: 0 });
static EVALUATION_ENDED: Condvar = Condvar::new();

impl Graph {
    /// A number that no node is marked with.
    pub(crate) fn new_walk(&mut self) -> u64 {
        self.walks += 1;
        self.walks
    }

    /// The number of the latest walk.
    pub(crate) fn latest_walk(&self) -> u64 {
        self.walks
    }
}

/// Takes the lock.
pub(crate) fn lock() -> MutexGuard<'static, Graph> {
    watch_for_forks();
    lock_unwatched()
}

fn lock_unwatched() -> MutexGuard<'static, Graph> {
    // Every change under the lock is a single assignment, so a panic leaves nothing half done.
    GRAPH.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives up the lock until some evaluation ends.
pub(crate) fn wait_for_an_evaluation(mut graph: MutexGuard<'static, Graph>) -> MutexGuard<'static, Graph> {
    graph.waiters += 1;
    let mut graph = EVALUATION_ENDED.wait(graph).unwrap_or_else(PoisonError::into_inner);
    graph.waiters -= 1;
    graph
}

/// Says that an evaluation has ended.
pub(crate) fn wake_waiters(graph: &Graph) {
    if graph.waiters > 0 {
        EVALUATION_ENDED.notify_all(); // a system call, which most evaluations can skip
    }
}

/// A value that only the lock's holder can reach.
#[derive(Default)]
pub(crate) struct Locked<T>(UnsafeCell<T>);

// SAFETY: as for a `Mutex`. Every access through a shared reference borrows the one `Graph`.
unsafe impl<T: Send> Sync for Locked<T> {}

impl<T> Locked<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    pub(crate) fn get<'a>(&'a self, _: &'a Graph) -> &'a T {
        // SAFETY: the shared borrow of the one `Graph` rules out any `get_mut` for as long as this lives.
        unsafe { &*self.0.get() }
    }

    pub(crate) fn get_mut<'a>(&'a self, _: &'a mut Graph) -> &'a mut T {
        // SAFETY: the exclusive borrow of the one `Graph` rules out any other access for as long as this lives.
        unsafe { &mut *self.0.get() }
    }

    /// No lock is needed by the only owner.
    pub(crate) fn owned(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

/// Installs the fork handlers, once. A child that was forked meanwhile may have them twice, which they allow for.
#[inline]
pub(crate) fn watch_for_forks() {
    static INSTALLED: SetUp<()> = SetUp::new();
    INSTALLED.get_or_init(|| {
        #[cfg(unix)]
        // SAFETY: the handlers are plain functions, which live as long as the library that registers them.
        unsafe {
            libc::pthread_atfork(Some(fork::before), Some(fork::in_parent), Some(fork::in_child));
        }
    });
}

#[cfg(unix)]
mod fork {
    use std::cell::Cell;
    use std::sync::MutexGuard;

    use super::Graph;

    thread_local! {
        static HELD: Cell<Option<MutexGuard<'static, Graph>>> = const { Cell::new(None) };
    }

    pub(super) extern "C" fn before() {
        HELD.set(Some(HELD.take().unwrap_or_else(super::lock_unwatched)));
    }

    pub(super) extern "C" fn in_parent() {
        HELD.take();
    }

    pub(super) extern "C" fn in_child() {
        if let Some(mut graph) = HELD.take() {
            let Graph { evaluating, abandoned, waiters, .. } = &mut *graph;
            abandoned.append(evaluating);
            *waiters = 0;
        }
        crate::Device::default_to_cpu();
    }
}
