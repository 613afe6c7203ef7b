//! Lifetimes of memory: where each buffer is last read, and which results can take over a dying one.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wootz_kernel::{Input, Kernel, Map, Op, View};

use super::plan::{Slot, Step};
use super::roles::Roles;
use super::routine::Argument;
use super::snapshot::NodeId;

/// Which memory ends within a plan.
pub(super) struct Lifetimes<'a> {
    roles: &'a Roles<'a>,
    outlives: Vec<bool>,
}

impl<'a> Lifetimes<'a> {
    pub(super) fn new(roles: &'a Roles<'a>) -> Self {
        let mut outlives = vec![false; roles.len()];
        for (node, entry) in roles.snapshot.entries.iter().enumerate() {
            outlives[roles.base(node)] |= entry.held || entry.ready.is_some_and(|ready| !ready.unshared);
        }
        Lifetimes { roles, outlives }
    }

    /// The size of a node's memory, if nothing outside the plan holds it.
    pub(super) fn dying(&self, node: NodeId) -> Option<usize> {
        (!self.outlives[node]).then(|| self.bytes(node))
    }

    fn bytes(&self, node: NodeId) -> usize {
        let entry = self.roles.entry(node);
        entry.ready.map_or(entry.size * entry.dtype.size(), |ready| ready.bytes)
    }
}

/// Marks last reads and donors, and returns for each node whether any step reads it.
pub(super) fn reuse_memory(lifetimes: &Lifetimes, steps: &mut [Step]) -> Vec<bool> {
    let mut is_read = vec![false; lifetimes.roles.len()];
    for step in steps.iter_mut().rev() {
        for slot in &mut step.slots {
            match slot {
                Slot::Read { node, is_last } => *is_last = !std::mem::replace(&mut is_read[*node], true),
                Slot::Write { node, is_read_later, .. } => {
                    *is_read_later = node.is_some_and(|node| is_read[node])
                }
            }
        }
        donate_to_map(step, lifetimes);
        donate_to_scatter(step, lifetimes);
        donate_to_routine(step, lifetimes);
    }
    is_read
}

/// Lets a step's only kernel, if it is a map, write over its inputs, or drops its copy of a whole input.
///
/// Outputs choose in the order in which they were asked for, and each takes the oldest input that fits. So if a
/// state goes in and comes out in the same order, each of its arrays takes over its own memory.
fn donate_to_map(step: &mut Step, lifetimes: &Lifetimes) {
    let copy = step.kernels.iter().position(|kernel| fills_a_result_by_copying(kernel, &step.slots));
    let Some((Kernel::Map(map), later)) = step.kernels[copy.unwrap_or(0)..].split_first_mut() else { return };
    // If a later kernel failed, the step could not be run again: its input would be gone.
    if !later.is_empty() && copy.is_none() {
        return;
    }
    let mut outputs: SmallVec<[usize; 4]> = (0..map.outputs.len()).collect();
    outputs.sort_by_key(|&index| match step.slots[map.outputs[index].buffer] {
        Slot::Write { node: Some(node), .. } => lifetimes.roles.entry(node).wanted.unwrap_or(usize::MAX),
        _ => usize::MAX,
    });
    for index in outputs {
        let output = &map.outputs[index];
        let Slot::Write { bytes, .. } = step.slots[output.buffer] else { continue };
        let donors = map.formula.arrays().filter_map(|input| {
            let Slot::Read { node, is_last: true } = step.slots[input.buffer] else { return None };
            let is_donor = |view: &&View| step.slots[view.buffer].reads(node);
            let fits = lifetimes.dying(node) == Some(bytes)
                && output.bytes() == bytes
                && map.formula.arrays().filter(is_donor).all(|input| same_elements(input, output))
                && !later.iter().any(|kernel| kernel.inputs().iter().any(is_donor));
            fits.then_some((input.buffer, node))
        });
        let donor = donors.min_by_key(|&(_, node)| lifetimes.roles.entry(node).serial);
        let Some((from, node)) = donor else { continue };
        if let Slot::Write { donor, .. } = &mut step.slots[output.buffer] {
            *donor = Some(node);
        }
        redirect(map, from, index);
        if let Some(copy) = copy {
            step.kernels.remove(copy); // it would copy onto itself
            return;
        }
    }
}

fn fills_a_result_by_copying(kernel: &Kernel, slots: &[Slot]) -> bool {
    let Kernel::Map(Map { formula, outputs }) = kernel else { return false };
    let ([only], [output]) = (&formula.expr.instructions[..], &outputs[..]) else { return false };
    only.op == Op::Input(0)
        && matches!(slots[output.buffer], Slot::Write { node: Some(_), bytes, .. } if bytes == output.bytes())
}

/// Lets a scatter work in place. If it fails on a bad index it may have written, but then it always will fail.
fn donate_to_scatter(step: &mut Step, lifetimes: &Lifetimes) {
    let [Kernel::Scatter(scatter)] = &mut step.kernels[..] else { return };
    let Slot::Read { node, is_last: true } = step.slots[scatter.source.buffer] else { return };
    let mut others = scatter.indices.iter().map(|indices| &indices.values).chain([&scatter.updates]);
    if lifetimes.dying(node) == Some(scatter.output.bytes())
        && same_elements(&scatter.source, &scatter.output)
        && !others.any(|view| step.slots[view.buffer].reads(node))
        && let Slot::Write { donor, .. } = &mut step.slots[scatter.output.buffer]
    {
        *donor = Some(node);
        scatter.source = scatter.output.clone();
    }
}

/// Tells a compiled function where its inputs lie, and which it may write over: those that die here, and that it
/// is given only once.
fn donate_to_routine(step: &mut Step, lifetimes: &Lifetimes) {
    let Some(invocation) = &mut step.invocation else { return };
    let read = |view: &View| match step.slots[view.buffer] {
        Slot::Read { node, is_last } => (node, is_last),
        Slot::Write { .. } => unreachable!("an input is read"),
    };
    let mut uses = FxHashMap::<NodeId, usize>::default();
    invocation.inputs.iter().for_each(|view| *uses.entry(read(view).0).or_default() += 1);
    let argument = |view: &View| {
        let (node, is_last) = read(view);
        let dies = is_last && uses[&node] == 1 && lifetimes.dying(node).is_some();
        Argument { layout: view.layout.clone(), bytes: lifetimes.bytes(node), dies }
    };
    invocation.arguments = invocation.inputs.iter().map(argument).collect();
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
