//! Running a plan.

use std::sync::Arc;

use smallvec::SmallVec;
use wootz_kernel::{Buffer, PendingCheck};

use super::plan::{Outcome, Plan, Slot, Step};
use crate::graph::lock;
use crate::storage::{Storage, Stored};
use crate::{Device, Result};

/// Launches every step, and returns the devices that were used.
///
/// Each step's arrays are stored before the next one starts, so a failure loses nothing.
pub(super) fn run(plan: Plan) -> Result<SmallVec<[Device; 2]>> {
    let Plan { mut memory, views, steps } = plan;
    views.into_iter().for_each(|(outcome, storage)| store(outcome, storage));
    let mut devices = SmallVec::new();
    for step in steps {
        if !devices.contains(&step.device) {
            devices.push(step.device);
        }
        run_step(step, &mut memory)?;
    }
    Ok(devices)
}

fn run_step(step: Step, memory: &mut [Option<Arc<Storage>>]) -> Result<()> {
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

    let mut written = SmallVec::<[_; 2]>::new();
    for (&slot, buffer) in step.slots.iter().zip(buffers) {
        match slot {
            Slot::Read { node, is_last: true } => memory[node] = None,
            Slot::Write { node: Some(node), is_read_later, .. } => {
                let storage = Arc::new(Storage::new(step.device, buffer, checks.clone()));
                memory[node] = is_read_later.then(|| storage.clone());
                written.push((node, storage));
            }
            _ => {}
        }
    }
    for outcome in step.outcomes {
        let (_, storage) =
            written.iter().find(|(node, _)| *node == outcome.base).expect("the step wrote its base");
        store(outcome, storage.clone());
    }
    Ok(())
}

/// Adds the checks that are still open. One that has failed stops the evaluation here.
fn inherit(checks: &mut Vec<PendingCheck>, from: &[PendingCheck]) -> Result<()> {
    for check in from {
        match check.poll() {
            Some(verdict) => verdict?,
            None if checks.iter().any(|known| Arc::ptr_eq(known, check)) => {}
            None => checks.push(check.clone()),
        }
    }
    Ok(())
}

/// Gives an array its value, and cuts it loose from its inputs unless a transform needs them.
fn store(Outcome { array, layout, traced, .. }: Outcome, storage: Arc<Storage>) {
    let mut graph = lock();
    let was_empty = array.0.stored.set(Stored { storage, layout }).is_ok();
    let inputs = (!traced).then(|| std::mem::take(array.0.inputs.get_mut(&mut graph)));
    drop(graph); // freeing the inputs may call into a driver
    drop(inputs);
    assert!(was_empty, "only the claimant stores a node");
}
