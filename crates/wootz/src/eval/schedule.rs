//! The order of the steps, which decides how much memory is alive at once.
//!
//! Steps run in the order in which their ops were called, as they would without laziness: so a backward pass is
//! done with one layer before it starts on the next. A step that frees as much as it takes goes ahead of that.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;
use wootz_kernel::Kernel;

use super::donate::Lifetimes;
use super::fuse::{FusedStep, Fusion};
use super::plan::{Slot, Step};
use super::roles::{Role, Roles};
use super::snapshot::NodeId;

/// Memory up to this size counts as none, so that nothing large waits for a learning rate.
const NEGLIGIBLE: usize = 256;

#[derive(Default)]
struct Task {
    /// The serial number of its op.
    due: u64,
    reads: SmallVec<[NodeId; 4]>,
    followers: SmallVec<[usize; 4]>,
    awaited: usize,
    /// The bytes that it would take, less those that it would free.
    growth: i128,
    /// The inputs that it might write over, were it not for their other readers.
    shared: SmallVec<[NodeId; 2]>,
    is_done: bool,
}

impl Task {
    fn priority(&self, step: usize) -> Reverse<(bool, u64, usize)> {
        let can_wait = self.growth > NEGLIGIBLE as i128 || !self.shared.is_empty();
        Reverse((can_wait, self.due, step))
    }
}

pub(super) fn order(roles: &Roles, fusion: &Fusion, lifetimes: &Lifetimes, steps: Vec<Step>) -> Vec<Step> {
    if steps.len() < 3 {
        return steps;
    }
    let (mut tasks, readers) = tasks(roles, fusion, lifetimes, &steps);
    let mut unread: Vec<_> = readers.iter().map(SmallVec::len).collect();
    // Tells a node's last reader that the memory is now its to free.
    let leave_to_last = |tasks: &mut [Task], node: NodeId| {
        let bytes = lifetimes.dying(node)?;
        let last = readers[node].iter().copied().find(|&reader| !tasks[reader].is_done)?;
        tasks[last].growth -= bytes as i128;
        tasks[last].shared.retain(|shared| *shared != node);
        Some(last)
    };
    (0..roles.len()).filter(|&node| unread[node] == 1).for_each(|node| _ = leave_to_last(&mut tasks, node));

    let is_free = |&step: &usize| tasks[step].awaited == 0;
    let mut free: BinaryHeap<_> =
        (0..tasks.len()).filter(is_free).map(|step| tasks[step].priority(step)).collect();
    let mut steps: Vec<_> = steps.into_iter().map(Some).collect();
    let mut ordered = Vec::with_capacity(steps.len());
    while let Some(Reverse((_, _, step))) = free.pop() {
        let Some(next) = steps[step].take() else { continue }; // it was queued again when its priority rose
        ordered.push(next);
        let done = std::mem::replace(&mut tasks[step], Task { is_done: true, ..Task::default() });
        let mut changed = done.followers;
        changed.iter().for_each(|&follower| tasks[follower].awaited -= 1);
        for node in done.reads {
            unread[node] -= 1;
            if unread[node] == 1 {
                changed.extend(leave_to_last(&mut tasks, node));
            }
        }
        free.extend(
            changed.into_iter().filter(|&at| tasks[at].awaited == 0).map(|at| tasks[at].priority(at)),
        );
    }
    ordered
}

/// A task for each step, and for each node the steps that read it.
fn tasks(
    roles: &Roles,
    fusion: &Fusion,
    lifetimes: &Lifetimes,
    steps: &[Step],
) -> (Vec<Task>, Vec<SmallVec<[usize; 2]>>) {
    let mut tasks: Vec<Task> = Vec::with_capacity(steps.len());
    let (mut writer, mut readers) = (vec![None::<usize>; roles.len()], vec![SmallVec::new(); roles.len()]);
    let mut last_exchange = None;
    for (at, (step, fused)) in steps.iter().zip(&fusion.steps).enumerate() {
        let mut task = Task { due: due(roles, fusion, fused), ..Task::default() };
        let mut sizes = SmallVec::<[usize; 4]>::new();
        for &slot in &step.slots {
            match slot {
                Slot::Read { node, .. } if readers[node].last() != Some(&at) => {
                    readers[node].push(at);
                    task.reads.push(node);
                }
                Slot::Write { node: Some(node), bytes, .. } => {
                    writer[node] = Some(at);
                    task.growth += bytes as i128;
                    sizes.push(bytes);
                }
                _ => {}
            }
        }
        for &node in &task.reads {
            if let Some(writer) = writer[node] {
                tasks[writer].followers.push(at);
                task.awaited += 1;
            } else if lifetimes.dying(node).is_some_and(|bytes| bytes > NEGLIGIBLE && sizes.contains(&bytes))
            {
                task.shared.push(node);
            }
        }
        // Other processes expect exchanges in the order that they have now.
        if step.kernels.iter().any(|kernel| matches!(kernel, Kernel::Exchange(_)))
            && let Some(earlier) = last_exchange.replace(at)
        {
            tasks[earlier].followers.push(at);
            task.awaited += 1;
        }
        tasks.push(task);
    }
    (tasks, readers)
}

/// A product is due when it was called, however much later its epilogue was. Otherwise a weight's gradient would
/// keep its operands alive until the optimizer's turn.
fn due(roles: &Roles, fusion: &Fusion, step: &FusedStep) -> u64 {
    let members = step.groups.iter().flatten().flat_map(|&group| &fusion.groups[group].members);
    let products =
        members.map(|member| member.0).filter(|&node| matches!(roles.role(node), Role::Product(_)));
    products.map(|node| roles.entry(node).serial).fold(roles.entry(step.node).serial, u64::min)
}
