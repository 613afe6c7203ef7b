//! Running a plan.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use wootz_kernel::{Buffer, Layout, PendingCheck};

use super::pause::{Timer, handle_interrupts};
use super::plan::{Outcome, Plan, Slot, Step};
use super::snapshot::{Claim, Entry, NodeId, Snapshot};
use crate::graph::lock;
use crate::storage::{Storage, Stored};
use crate::{Array, Result};

/// For each node, its memory while a step is still to read it.
pub(super) type Memory = SmallVec<[Option<Arc<Storage>>; 8]>;

/// Launches the steps, until the last one or until a pause after which the plan no longer holds.
///
/// Each step's arrays are stored before the next one starts, so a failure or a pause loses nothing.
pub(super) fn run(plan: &Plan, snapshot: Snapshot, claim: &Claim, mut timer: Timer) -> Result<()> {
    let (mut memory, mut open) = (Memory::from_elem(None, plan.len()), OpenChecks::default());
    plan.inputs.iter().for_each(|&node| memory[node] = Some(snapshot.storage(node).clone()));
    for Outcome { node, base, layout } in &plan.views {
        let Entry { array, traced, .. } = &snapshot.entries[*node];
        store(array, *traced, snapshot.storage(*base).clone(), layout);
    }
    let mut arrays = SmallVec::<[_; 8]>::with_capacity(plan.len());
    for (entry, &keeps) in snapshot.entries.into_iter().zip(&plan.keeps) {
        arrays.push(keeps.then_some((entry.array, entry.traced)));
    }
    let mut take = |node: NodeId| arrays[node].take().expect("a plan keeps what it stores or invokes");

    for (at, step) in plan.steps.iter().enumerate() {
        if at > 0 && timer.is_up() {
            if !claim.lend(handle_interrupts)? {
                break;
            }
            timer.restart();
        }
        match &step.invocation {
            None => launch(step, &plan.steps[at + 1..], &mut memory, &mut open)?,
            Some(invocation) if invocation.run(&take(invocation.call).0, step, &mut memory, &timer)? => {}
            Some(_) => break,
        }
        for Outcome { node, base, layout } in &step.outcomes {
            let (array, traced) = take(*node);
            store(&array, traced, memory[*base].clone().expect("the step wrote its base"), layout);
        }
        free_dead(step, &mut memory);
    }
    Ok(())
}

/// Launches a step's kernels, and puts what they write in `memory`.
pub(super) fn launch(step: &Step, later: &[Step], memory: &mut Memory, open: &mut OpenChecks) -> Result<()> {
    let backend = step.device.backend()?;
    let (mut buffers, mut checks) = (SmallVec::<[Buffer; 8]>::new(), Vec::new());
    for &slot in &step.slots {
        buffers.push(match slot {
            Slot::Read { node, .. } | Slot::Write { donor: Some(node), .. } => {
                let storage =
                    memory[node].as_ref().expect("a step reads what is ready or was stored earlier");
                open.inherit(&mut checks, &storage.checks)?;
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
    open.count_step();
    backend
        .expect(&mut later.iter().filter(|next| next.device == step.device).flat_map(|next| &next.kernels));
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

/// The index checks that were lately found open, by address. Asking a driver about one takes about as long as a
/// launch, and all that follows a gather would ask.
#[derive(Default)]
pub(super) struct OpenChecks {
    addresses: FxHashSet<usize>,
    steps: usize,
}

impl OpenChecks {
    /// A check is asked about again after at most this many steps.
    const STEPS: usize = 32;

    /// Adds the checks that may still be open. One that has failed stops the evaluation here.
    pub(super) fn inherit(&mut self, checks: &mut Vec<PendingCheck>, from: &[PendingCheck]) -> Result<()> {
        for check in from {
            let address = Arc::as_ptr(check).addr();
            if checks.iter().any(|known| Arc::ptr_eq(known, check)) {
                continue;
            } else if !self.addresses.contains(&address)
                && let Some(verdict) = check.poll()
            {
                verdict?;
            } else {
                self.addresses.insert(address);
                checks.push(check.clone());
            }
        }
        Ok(())
    }

    fn count_step(&mut self) {
        self.steps += 1;
        if self.steps.is_multiple_of(Self::STEPS) {
            self.addresses.clear();
        }
    }
}

/// Gives an array its value, and cuts it loose from its inputs unless a transform needs them.
fn store(array: &Array, traced: bool, storage: Arc<Storage>, layout: &Layout) {
    let stored = Box::new(Stored { storage, layout: layout.clone() });
    let mut graph = lock();
    let was_empty = array.0.stored.set(stored).is_ok();
    let inputs = (!traced).then(|| std::mem::take(array.0.inputs.get_mut(&mut graph)));
    drop(graph); // freeing the inputs may call into a driver
    drop(inputs);
    assert!(was_empty, "only the claimant stores a node");
}
