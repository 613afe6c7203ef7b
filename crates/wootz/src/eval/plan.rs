//! Everything that an evaluation will do, as plain data.

use smallvec::SmallVec;
use wootz_kernel::{Kernel, Layout};

use super::donate::Lifetimes;
use super::replay::Invocation;
use super::roles::{Role, Roles};
use super::snapshot::{NodeId, Snapshot};
use super::{donate, fuse, lower, schedule};
use crate::{Device, Result};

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

/// A node that gets its value from the memory of `base`.
pub(super) struct Outcome {
    pub(super) node: NodeId,
    pub(super) base: NodeId,
    pub(super) layout: Layout,
}

/// Kernels that together compute some nodes.
pub(super) struct Step {
    pub(super) device: Device,
    pub(super) slots: SmallVec<[Slot; 4]>,
    pub(super) kernels: Vec<Kernel>,
    pub(super) invocation: Option<Box<Invocation>>,
    pub(super) outcomes: Vec<Outcome>,
}

/// It names nodes by their places in a snapshot, and holds none.
pub(super) struct Plan {
    /// The ready nodes that steps read.
    pub(super) inputs: Vec<NodeId>,
    /// Views of what is ready, which need no step.
    pub(super) views: Vec<Outcome>,
    pub(super) steps: Vec<Step>,
    /// For each node, whether a step stores or invokes it. The others are let go before the first step, so that
    /// memory is freed as soon as its last reader has run.
    pub(super) keeps: Vec<bool>,
}

impl Plan {
    pub(super) fn new(snapshot: &Snapshot) -> Result<Plan> {
        let roles = Roles::new(snapshot)?;
        let fusion = fuse::fuse(&roles)?;
        let steps = fusion.steps.iter().map(|step| lower::lower(&roles, &fusion, step)).collect();
        let lifetimes = Lifetimes::new(&roles);
        let mut steps = schedule::order(&roles, &fusion, &lifetimes, steps);
        let is_read = donate::reuse_memory(&lifetimes, &mut steps);

        let outcome = |node: NodeId| Outcome { node, base: roles.base(node), layout: roles.layout(node) };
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
        for node in (0..roles.len()).filter(|&node| roles.entry(node).held) {
            if let Role::Alias { base, .. } = *roles.role(node) {
                writer[base].map_or(&mut views, |place| &mut steps[place].outcomes).push(outcome(node));
            }
        }
        let mut keeps = vec![false; roles.len()];
        for Step { outcomes, invocation, .. } in &steps {
            outcomes.iter().for_each(|outcome| keeps[outcome.node] = true);
            invocation.iter().for_each(|invocation| keeps[invocation.call] = true);
        }
        let inputs = (0..roles.len()).filter(|&node| is_read[node] && roles.entry(node).ready.is_some());
        Ok(Plan { inputs: inputs.collect(), views, steps, keeps })
    }

    /// Whether it has a place between two steps, or inside a compiled function.
    pub(super) fn can_pause(&self) -> bool {
        !matches!(&self.steps[..], [] | [Step { invocation: None, .. }])
    }

    /// The number of nodes.
    pub(super) fn len(&self) -> usize {
        self.keeps.len()
    }
}
