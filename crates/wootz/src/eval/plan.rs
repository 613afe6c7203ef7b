//! Everything that an evaluation will do, as plain data.

use std::sync::Arc;

use smallvec::SmallVec;
use wootz_kernel::{Kernel, Layout};

use super::donate::Lifetimes;
use super::replay::Invocation;
use super::roles::{Role, Roles};
use super::snapshot::{NodeId, Snapshot};
use super::{donate, fuse, lower, schedule};
use crate::storage::Storage;
use crate::{Array, Device, Result};

/// One of a step's buffers. Kernels name them by their place in the step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Slot {
    /// The memory of a node that is ready, or that an earlier step stored.
    Read { node: NodeId, is_last: bool },
    /// Memory for a node, or with no node for the step's own use. It is new, unless a donor gives its own.
    Write { node: Option<NodeId>, bytes: usize, donor: Option<NodeId>, is_read_later: bool },
}

impl Slot {
    pub(super) fn reads(self, node: NodeId) -> bool {
        matches!(self, Slot::Read { node: read, .. } if read == node)
    }
}

/// An array that gets its value from the memory of `base`.
pub(super) struct Outcome {
    pub(super) array: Array,
    pub(super) base: NodeId,
    pub(super) layout: Layout,
    pub(super) traced: bool,
}

/// Kernels that together compute some nodes.
pub(super) struct Step {
    pub(super) device: Device,
    pub(super) slots: SmallVec<[Slot; 4]>,
    pub(super) kernels: Vec<Kernel>,
    pub(super) invocation: Option<Box<Invocation>>,
    pub(super) outcomes: Vec<Outcome>,
}

/// A plan holds no node that it will not store, so memory is freed as soon as its last reader has run.
pub(super) struct Plan {
    /// For each node, its memory if it is ready and a step reads it.
    pub(super) memory: Vec<Option<Arc<Storage>>>,
    /// Views of what is ready, which need no step.
    pub(super) views: Vec<(Outcome, Arc<Storage>)>,
    pub(super) steps: Vec<Step>,
}

impl Plan {
    pub(super) fn new(snapshot: Snapshot) -> Result<Plan> {
        let roles = Roles::new(&snapshot)?;
        let fusion = fuse::fuse(&roles)?;
        let steps = fusion.steps.iter().map(|step| lower::lower(&roles, &fusion, step)).collect();
        let lifetimes = Lifetimes::new(&roles);
        let mut steps = schedule::order(&roles, &fusion, &lifetimes, steps);
        let is_read = donate::reuse_memory(&lifetimes, &mut steps);

        let outcome = |node: NodeId| Outcome {
            array: roles.array(node).clone(),
            base: roles.base(node),
            layout: roles.layout(node),
            traced: snapshot.entries[node].traced,
        };
        let storage = |node: NodeId| {
            snapshot.entries[node]
                .ready
                .and_then(|_| roles.array(node).stored())
                .map(|stored| stored.storage.clone())
        };
        let mut writer = vec![None; roles.len()];
        for (place, step) in steps.iter_mut().enumerate() {
            for &slot in &step.slots {
                if let Slot::Write { node: Some(node), .. } = slot {
                    writer[node] = Some(place);
                    step.outcomes.push(outcome(node));
                }
            }
        }
        let mut views = Vec::new();
        for node in (0..roles.len()).filter(|&node| snapshot.entries[node].held) {
            let &Role::Alias { base, .. } = roles.role(node) else { continue };
            match writer[base] {
                Some(place) => steps[place].outcomes.push(outcome(node)),
                None => {
                    views.push((outcome(node), storage(base).expect("a held view's base is stored or ready")))
                }
            }
        }
        let memory = (0..roles.len()).map(|node| if is_read[node] { storage(node) } else { None }).collect();
        Ok(Plan { memory, views, steps })
    }
}
