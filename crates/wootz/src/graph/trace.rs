//! The mark that a running transform leaves on whatever depends on its inputs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// One call of a transform. While it runs, the nodes that carry it keep their inputs when evaluated.
#[derive(Clone)]
pub(crate) struct Trace(Arc<AtomicBool>);

impl Trace {
    pub(crate) fn start() -> Trace {
        Trace(Arc::new(AtomicBool::new(true)))
    }

    pub(crate) fn finish(&self) {
        self.0.store(false, Ordering::Release);
    }

    pub(crate) fn is_running(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

impl PartialEq for Trace {
    fn eq(&self, other: &Trace) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
