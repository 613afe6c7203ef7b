//! Evaluation: from the graph to launched kernels.
//!
//! ```text
//! snapshot -> fuse -> lower -> donate -> execute
//! ```
//!
//! Only the first stage and the last touch the graph. Those between are pure, and decide everything.

mod donate;
mod execute;
mod explain;
mod fuse;
mod lower;
mod plan;
mod roles;
mod snapshot;
mod turns;

pub use explain::{Explanation, KernelReport, explain};
pub(crate) use lower::{Epilogue, StepBuilder};

use crate::{Array, Result, Tree};
use plan::Plan;
use snapshot::Snapshot;

/// Computes the arrays of a tree, and waits for them.
///
/// Arrays that are evaluated together share their common work. After an error, whatever was not computed can
/// be evaluated again.
pub fn eval(arrays: &impl Tree) -> Result<()> {
    eval_all(&arrays.arrays())
}

fn eval_all(arrays: &[Array]) -> Result<()> {
    if !arrays.iter().all(Array::is_evaluated) {
        let (snapshot, claim) = Snapshot::claim(arrays)?;
        let devices = execute::run(Plan::new(snapshot)?);
        drop(claim);
        devices?.into_iter().try_for_each(crate::Device::synchronize)?;
    }
    let mut stored =
        arrays.iter().map(|array| array.0.stored.get().expect("a plan stores what was asked for"));
    stored.try_for_each(|stored| stored.storage.wait_for_checks())
}
