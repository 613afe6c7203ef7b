//! Many launches as one piece of work.

use crate::{Buffer, Kernel, PendingCheck, Result};

/// Kernels that run one after another, each by its first plan.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// Each kernel, with the buffers that its views name.
    pub launches: Vec<(Kernel, Vec<Place>)>,
    /// The bytes of each buffer that is needed only from the first launch that names it to the last.
    pub scratch: Vec<usize>,
}

/// One of the buffers of a [`Sequence`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// This one of those that each replay is given.
    Given(usize),
    /// This one of the sequence's own.
    Scratch(usize),
}

/// A [`Sequence`] that a device can run at less cost than its launches one by one.
pub trait Recording: Send + Sync {
    /// Runs or enqueues the sequence. After an error, none of it has run. The check gives the first bad index of all.
    ///
    /// # Safety
    ///
    /// With these buffers, each launch meets the conditions of [`Backend::launch`](crate::Backend::launch).
    unsafe fn replay(&self, given: &[Buffer]) -> Result<Option<PendingCheck>>;
}
