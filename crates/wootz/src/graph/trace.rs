//! The mark that a running transform leaves on whatever depends on its inputs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Locked, lock};
use crate::Array;

/// One call of a transform. While it runs, the nodes that carry it keep their inputs when evaluated.
#[derive(Clone)]
pub(crate) struct Trace(Arc<State>);

struct State {
    running: AtomicBool,
    kept: Locked<Vec<Array>>,
}

impl Trace {
    pub(crate) fn start() -> Trace {
        Trace(Arc::new(State { running: AtomicBool::new(true), kept: Locked::default() }))
    }

    pub(crate) fn finish(&self) {
        self.0.running.store(false, Ordering::Release);
        let kept = std::mem::take(self.0.kept.get_mut(&mut lock()));
        drop(kept); // after the lock
    }

    pub(crate) fn is_running(&self) -> bool {
        self.0.running.load(Ordering::Acquire)
    }

    /// Keeps `arrays` alive until the trace finishes.
    pub(crate) fn keep(&self, arrays: &[Array]) {
        let mut graph = lock();
        if self.is_running() {
            self.0.kept.get_mut(&mut graph).extend_from_slice(arrays);
        }
    }
}

impl PartialEq for Trace {
    fn eq(&self, other: &Trace) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
