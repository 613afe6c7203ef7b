//! Evaluation: from the graph to launched kernels.
//!
//! ```text
//! snapshot -> fuse -> lower -> schedule -> donate -> execute
//! ```
//!
//! Only the first stage and the last touch the graph. Those between are pure, and decide everything; for a graph
//! that comes again they are skipped.

mod donate;
mod execute;
mod explain;
mod fuse;
mod lower;
mod pause;
mod plan;
mod recorded;
mod remembered;
mod replay;
mod roles;
mod routine;
mod schedule;
mod snapshot;
mod turns;

#[cfg(test)]
pub(crate) use explain::descriptions;
pub use explain::{Explanation, KernelReport, explain};
pub(crate) use fuse::{FEW_PARTS, NEGLIGIBLE_SURPLUS};
pub(crate) use lower::{Epilogue, StepBuilder};
pub use pause::set_interrupt_handler;
pub(crate) use remembered::forget_plans;
pub(crate) use replay::Replay;
pub(crate) use routine::Routines;

use std::time::{Duration, Instant};

use smallvec::SmallVec;

use crate::{Array, Device, Result, Tree};
use pause::{PERIOD, Timer, handle_interrupts};
use plan::Plan;
use snapshot::Snapshot;

/// Computes the arrays of a tree, and waits for them.
///
/// Arrays that are evaluated together share their common work. After an error, whatever was not computed can
/// be evaluated again.
pub fn eval(arrays: &impl Tree) -> Result<()> {
    eval_each(&arrays.arrays())
}

pub(crate) fn eval_each(arrays: &[Array]) -> Result<()> {
    launch(arrays)?;
    let mut finished = SmallVec::<[Device; 2]>::new();
    let mut wait = |device: Device| {
        if !finished.contains(&device) {
            device.backend()?.synchronize_calling(&handle_interrupts, PERIOD)?;
            finished.push(device);
        }
        Ok(())
    };
    for array in arrays {
        let storage = &array.stored().expect("a plan stores what was asked for").storage;
        storage.wait_until_written(&mut wait)?;
        storage.wait_for_checks()?;
    }
    Ok(())
}

/// As [`eval`], but it does not wait for a GPU, whose errors come when the arrays are next evaluated or read.
///
/// The CPU computes on the calling thread, so its work is done on return.
pub fn async_eval(arrays: &impl Tree) -> Result<()> {
    let arrays = arrays.arrays();
    launch(&arrays)?;
    let mut writers = arrays.iter().filter_map(Array::stored).map(|stored| stored.storage.writer);
    writers.try_for_each(|device| device.backend()?.flush())
}

fn launch(arrays: &[Array]) -> Result<()> {
    let is_done = || arrays.iter().all(Array::is_evaluated);
    while !is_done() {
        let (snapshot, claim) = Snapshot::claim(arrays)?;
        let mut planning = Duration::ZERO;
        let plan = remembered::plan(&snapshot, || {
            let start = Instant::now();
            Plan::new(&snapshot).inspect(|_| planning = start.elapsed())
        })?;
        let timer = if plan.can_pause() { Timer::after(planning) } else { Timer::NEVER };
        execute::run(&plan, snapshot, &claim, timer)?;
        drop(claim);
        if !is_done() {
            handle_interrupts()?;
        }
    }
    Ok(())
}
