//! Lifetimes of memory: where each buffer is last read, and which results can take over a dying one.

use wootz_kernel::{Input, Kernel, Map, Op, View};

use super::plan::{Slot, Step};
use super::roles::Roles;
use super::snapshot::NodeId;

/// Marks last reads and donors, and returns for each node whether any step reads it.
pub(super) fn reuse_memory(roles: &Roles, steps: &mut [Step]) -> Vec<bool> {
    let mut outlives = vec![false; roles.len()];
    for (node, entry) in roles.snapshot.entries.iter().enumerate() {
        outlives[roles.base(node)] |= entry.held || entry.ready.is_some_and(|ready| !ready.unshared);
    }
    let bytes =
        |node: NodeId| roles.snapshot.entries[node].ready.map_or(roles.array(node).nbytes(), |r| r.bytes);
    let mut is_read = vec![false; roles.len()];
    for step in steps.iter_mut().rev() {
        for slot in &mut step.slots {
            match slot {
                Slot::Read { node, is_last } => *is_last = !std::mem::replace(&mut is_read[*node], true),
                Slot::Write { node, is_read_later, .. } => {
                    *is_read_later = node.is_some_and(|node| is_read[node])
                }
            }
        }
        let dying = |node: NodeId| (!outlives[node]).then(|| bytes(node));
        donate_to_map(step, dying);
        donate_to_scatter(step, dying);
    }
    is_read
}

/// Lets the step's first kernel, if it is a map, write over its inputs. `dying` gives the size of a node's
/// memory if nothing outside the plan holds it.
fn donate_to_map(step: &mut Step, dying: impl Fn(NodeId) -> Option<usize>) {
    let Some((Kernel::Map(map), later)) = step.kernels.split_first_mut() else { return };
    let is_copy = matches!((&map.formula.expr.instructions[..], &map.outputs[..]),
        ([only], [_]) if only.op == Op::Input(0));
    // If a later kernel failed, the step could not be run again: its input would be gone.
    if !later.is_empty() && !is_copy {
        return;
    }
    for index in 0..map.outputs.len() {
        let output = &map.outputs[index];
        let Slot::Write { bytes, .. } = step.slots[output.buffer] else { continue };
        let donor = map.formula.arrays().find_map(|input| {
            let Slot::Read { node, is_last: true } = step.slots[input.buffer] else { return None };
            let is_donor = |view: &&View| step.slots[view.buffer].reads(node);
            let fits = dying(node) == Some(bytes)
                && output.bytes() == bytes
                && map.formula.arrays().filter(is_donor).all(|input| same_elements(input, output))
                && !later.iter().any(|kernel| kernel.inputs().iter().any(is_donor));
            fits.then_some((input.buffer, node))
        });
        let Some((from, node)) = donor else { continue };
        if let Slot::Write { donor, .. } = &mut step.slots[output.buffer] {
            *donor = Some(node);
        }
        redirect(map, from, index);
        if is_copy {
            step.kernels.remove(0); // a copy onto itself
            return;
        }
    }
}

/// Lets a scatter work in place. If it fails on a bad index it may have written, but then it always will fail.
fn donate_to_scatter(step: &mut Step, dying: impl Fn(NodeId) -> Option<usize>) {
    let [Kernel::Scatter(scatter)] = &mut step.kernels[..] else { return };
    let Slot::Read { node, is_last: true } = step.slots[scatter.source.buffer] else { return };
    let mut others = scatter.indices.iter().map(|indices| &indices.values).chain([&scatter.updates]);
    if dying(node) == Some(scatter.output.bytes())
        && same_elements(&scatter.source, &scatter.output)
        && !others.any(|view| step.slots[view.buffer].reads(node))
        && let Slot::Write { donor, .. } = &mut step.slots[scatter.output.buffer]
    {
        *donor = Some(node);
        scatter.source = scatter.output.clone();
    }
}

fn same_elements(input: &View, output: &View) -> bool {
    let dense = |view: &View| view.layout.offset == 0 && view.layout.is_contiguous();
    input.dtype.size() == output.dtype.size() && dense(input) && dense(output)
}

/// Makes the inputs in slot `from` name the same buffer and layout as an output, as the kernel must be told.
fn redirect(map: &mut Map, from: usize, output: usize) {
    let output = &map.outputs[output];
    for input in &mut map.formula.inputs {
        if let Input::Array(view) = input
            && view.buffer == from
        {
            *view = View { dtype: view.dtype, ..output.clone() };
        }
    }
}
