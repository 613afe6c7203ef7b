//! Running a plan.

use std::sync::Arc;

use smallvec::SmallVec;
use wootz_kernel::{Buffer, PendingCheck};

use super::pause::{Timer, handle_interrupts};
use super::plan::{Outcome, Plan, Slot, Step};
use super::snapshot::Claim;
use crate::Result;
use crate::graph::lock;
use crate::storage::{Storage, Stored};

/// For each node, its memory while a step is still to read it.
pub(super) type Memory = Vec<Option<Arc<Storage>>>;

/// Launches the steps, until the last one or until a pause after which the plan no longer holds.
///
/// Each step's arrays are stored before the next one starts, so a failure or a pause loses nothing.
pub(super) fn run(plan: Plan, claim: &Claim, mut timer: Timer) -> Result<()> {
    let Plan { mut memory, views, steps } = plan;
    views.into_iter().for_each(|(outcome, storage)| store(outcome, storage));
    for mut step in steps {
        match &step.invocation {
            None => launch(&step, &mut memory)?,
            Some(invocation) if invocation.run(&step, &mut memory, &timer)? => {}
            Some(_) => break,
        }
        for outcome in std::mem::take(&mut step.outcomes) {
            let storage = memory[outcome.base].clone().expect("the step wrote its base");
            store(outcome, storage);
        }
        free_dead(&step, &mut memory);
        if timer.is_up() {
            if !claim.lend(handle_interrupts)? {
                break;
            }
            timer.restart();
        }
    }
    Ok(())
}

/// Launches a step's kernels, and puts what they write in `memory`.
pub(super) fn launch(step: &Step, memory: &mut Memory) -> Result<()> {
    let backend = step.device.backend()?;
    let (mut buffers, mut checks) = (SmallVec::<[Buffer; 8]>::new(), Vec::new());
    for &slot in &step.slots {
        buffers.push(match slot {
            Slot::Read { node, .. } | Slot::Write { donor: Some(node), .. } => {
                let storage =
                    memory[node].as_ref().expect("a step reads what is ready or was stored earlier");
                inherit(&mut checks, &storage.checks)?;
                storage.on(step.device)?
            }
            Slot::Write { bytes, .. } => backend.allocate(bytes)?,
        });
    }
    for kernel in &step.kernels {
        debug_assert!(
            kernel
                .inputs()
                .into_iter()
                .chain(kernel.outputs())
                .all(|view| { view.layout.span().end * view.dtype.size() <= buffers[view.buffer].size() })
        );
        // SAFETY: every buffer was allocated on or copied to this device. Each view is a node's own layout,
        // or comes from one by a view rule, and each primitive lowers to a kernel that meets its conditions.
        // The buffers written are new, or donated by a node that no other thread can reach.
        checks.extend(unsafe { backend.launch(kernel, &buffers, 0) }?);
    }
    for (&slot, buffer) in step.slots.iter().zip(buffers) {
        if let Slot::Write { node: Some(node), .. } = slot {
            memory[node] = Some(Arc::new(Storage::new(step.device, buffer, checks.clone())));
        }
    }
    Ok(())
}

/// Lets go of the memory that no step after this one reads.
pub(super) fn free_dead(step: &Step, memory: &mut Memory) {
    for &slot in &step.slots {
        if let Slot::Read { node, is_last: true }
        | Slot::Write { node: Some(node), is_read_later: false, .. } = slot
        {
            memory[node] = None;
        }
    }
}

/// Adds the checks that are still open. One that has failed stops the evaluation here.
pub(super) fn inherit(checks: &mut Vec<PendingCheck>, from: &[PendingCheck]) -> Result<()> {
    for check in from {
        if checks.iter().any(|known| Arc::ptr_eq(known, check)) {
            continue; // polling it again would be another call into the driver
        }
        match check.poll() {
            Some(verdict) => verdict?,
            None => checks.push(check.clone()),
        }
    }
    Ok(())
}

/// Gives an array its value, and cuts it loose from its inputs unless a transform needs them.
fn store(Outcome { array, layout, traced, .. }: Outcome, storage: Arc<Storage>) {
    let stored = Box::new(Stored { storage, layout });
    let mut graph = lock();
    let was_empty = array.0.stored.set(stored).is_ok();
    let inputs = (!traced).then(|| std::mem::take(array.0.inputs.get_mut(&mut graph)));
    drop(graph); // freeing the inputs may call into a driver
    drop(inputs);
    assert!(was_empty, "only the claimant stores a node");
}
