//! A private copy of the part of the graph that an evaluation needs.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, MutexGuard};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::graph::{Graph, Mark, Operation, Part, lock, wait_for_an_evaluation, wake_waiters};
use crate::storage::Storage;
use crate::{Array, DType, Device, Error, Result};

/// A node's place in a snapshot. Inputs come before their consumers.
pub(super) type NodeId = usize;

/// A snapshot of up to this many nodes never grows.
const FEW: usize = 8;

/// Nodes lie scattered over the heap, and a cache miss costs more than planning one. So what the stages ask of
/// every node is copied here, where they read it in order.
pub(super) struct Entry {
    pub(super) array: Array,
    pub(super) dtype: DType,
    pub(super) device: Device,
    pub(super) size: usize,
    pub(super) serial: u64,
    /// It is an exchange that is still to be made.
    pub(super) communicates: bool,
    /// It is a part that only forwards an input of its bundle.
    forwards: bool,
    edges: Range<usize>,
    /// The handles to it that evaluation will let go of, the snapshot's own included.
    inside: usize,
    /// It had a value when the snapshot was taken.
    pub(super) ready: Option<Ready>,
    /// Its place among the arrays that the caller asked for.
    pub(super) wanted: Option<usize>,
    /// Something outside the snapshot can still reach it afterwards.
    pub(super) held: bool,
    /// A running transform needs its inputs.
    pub(super) traced: bool,
}

#[derive(Clone, Copy, Hash)]
pub(super) struct Ready {
    pub(super) bytes: usize,
    /// Nothing but this node uses its memory.
    pub(super) unshared: bool,
}

pub(super) struct Snapshot {
    pub(super) entries: Vec<Entry>,
    edges: SmallVec<[NodeId; FEW]>,
    /// Its plan will run many times, so results had better lie where their inputs did.
    pub(super) is_repeated: bool,
}

/// Makes other threads wait for the nodes of a snapshot, until it is dropped.
pub(super) struct Claim(u64);

impl Claim {
    /// Gives up the nodes while `meanwhile` runs. If nobody has looked at the graph by then, their plan still
    /// holds: this claims them again, and says so.
    pub(super) fn lend(&self, meanwhile: impl FnOnce() -> Result<()>) -> Result<bool> {
        let latest = self.release().latest_walk();
        meanwhile()?;
        let mut graph = lock();
        let is_untouched = graph.latest_walk() == latest;
        if is_untouched {
            graph.evaluating.push(self.0);
        }
        Ok(is_untouched)
    }

    fn release(&self) -> MutexGuard<'static, Graph> {
        let mut graph = lock();
        graph.evaluating.retain(|&walk| walk != self.0);
        wake_waiters(&graph);
        graph
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        drop(self.release());
    }
}

impl Snapshot {
    /// What `arrays` need, to look at.
    pub(super) fn take(arrays: &[Array]) -> Result<Snapshot> {
        Ok(Self::take_when_free(arrays)?.0)
    }

    /// What `arrays` need, to evaluate. A thread claims all of it or none, so no two wait for each other.
    pub(super) fn claim(arrays: &[Array]) -> Result<(Snapshot, Claim)> {
        let (snapshot, walk, mut graph) = Self::take_when_free(arrays)?;
        graph.evaluating.push(walk);
        Ok((snapshot, Claim(walk)))
    }

    pub(super) fn inputs(&self, node: NodeId) -> &[NodeId] {
        &self.edges[self.entries[node].edges.clone()]
    }

    /// The memory of a node that is ready.
    pub(super) fn storage(&self, node: NodeId) -> &Arc<Storage> {
        &self.entries[node].array.stored().expect("a ready node is stored").storage
    }

    fn take_when_free(arrays: &[Array]) -> Result<(Snapshot, u64, MutexGuard<'static, Graph>)> {
        let mut graph = lock();
        loop {
            let walk = graph.new_walk();
            if let Some(mut snapshot) = Self::walk(&graph, walk, arrays)? {
                snapshot.find_outside_handles(&graph, walk);
                if let Some(order) = super::turns::order(&snapshot) {
                    snapshot.reorder(&order);
                }
                return Ok((snapshot, walk, graph));
            }
            graph = wait_for_an_evaluation(graph);
        }
    }

    /// Depth first, on a stack of its own. `None` if another thread has claimed one of the nodes.
    fn walk<'a>(graph: &'a Graph, walk: u64, arrays: &'a [Array]) -> Result<Option<Snapshot>> {
        let mark = |array: &Array| array.0.mark.get(graph).get();
        let needed = |array: &'a Array| match (array.operation(), array.0.inputs.get(graph)) {
            _ if array.is_evaluated() => &[],
            (_, inputs) if array.size() == 0 && !array.waits_while_empty(inputs) => &[],
            (Operation::Part(Part { forwards: Some(at), .. }), bundle) => {
                &bundle[0].0.inputs.get(graph)[at..=at]
            }
            (_, inputs) => &inputs[..],
        };
        let (entries, edges) = (Vec::with_capacity(FEW), SmallVec::new());
        let mut snapshot = Snapshot { entries, edges, is_repeated: false };
        let (mut roots, mut stack) = (arrays.iter(), SmallVec::<[_; 2 * FEW]>::new());
        while let Some((array, inputs_placed)) = stack.pop().or_else(|| Some((roots.next()?, false))) {
            let last_walk = mark(array).walk;
            if last_walk == walk {
                continue;
            }
            if inputs_placed {
                snapshot.push(graph, walk, array, needed(array).iter().map(|input| mark(input).place));
                // All parts that anyone still has are computed together, and follow their bundle.
                if let Operation::Bundle(bundle) = array.operation() {
                    for part in bundle.parts().flatten().filter(|part| part.size() > 0) {
                        snapshot.push(graph, walk, &part, [mark(array).place].into_iter());
                    }
                }
            } else {
                if !array.is_evaluated() && graph.evaluating.contains(&last_walk) {
                    return Ok(None);
                }
                if !array.is_evaluated() && graph.abandoned.contains(&last_walk) {
                    let reason = "another thread was computing this array when the process was forked";
                    return Err(Error::invalid("eval", reason));
                }
                stack.push((array, true));
                // Looking at all inputs now lets their cache misses overlap.
                for input in needed(array).iter().rev().filter(|input| mark(input).walk != walk) {
                    match input.is_evaluated() {
                        true => snapshot.push(graph, walk, input, std::iter::empty()),
                        false => stack.push((input, false)),
                    }
                }
            }
        }
        for (place, array) in arrays.iter().enumerate() {
            snapshot.entries[mark(array).place].wanted = Some(place);
        }
        Ok(Some(snapshot))
    }

    fn push(&mut self, graph: &Graph, walk: u64, array: &Array, inputs: impl Iterator<Item = NodeId>) {
        array.0.mark.get(graph).set(Mark { walk, place: self.entries.len() });
        let start = self.edges.len();
        inputs.for_each(|input| self.edges.push(input));
        let operation = (!array.is_evaluated()).then(|| array.operation());
        self.entries.push(Entry {
            dtype: array.dtype(),
            device: array.device(),
            size: array.size(),
            serial: array.0.serial,
            communicates: matches!(operation, Some(Operation::Single(primitive)) if primitive.communicates()),
            forwards: matches!(operation, Some(Operation::Part(Part { forwards: Some(_), .. }))),
            array: array.clone(),
            edges: start..self.edges.len(),
            ready: array.stored().map(|stored| Ready { bytes: stored.storage.size(graph), unshared: false }),
            inside: 1,
            wanted: None,
            held: false,
            traced: array.0.is_traced(),
        });
    }

    /// Renumbers the nodes. `order` lists them all, inputs before their consumers.
    fn reorder(&mut self, order: &[NodeId]) {
        let mut places = vec![0; order.len()];
        order.iter().enumerate().for_each(|(place, &node)| places[node] = place);
        self.edges.iter_mut().for_each(|input| *input = places[*input]);
        let mut entries: Vec<_> = self.entries.drain(..).map(Some).collect();
        self.entries.extend(order.iter().map(|&node| entries[node].take().expect("a node is listed once")));
    }

    /// A handle is outside if it is neither the snapshot's own nor an edge that evaluation will cut. A node
    /// that has none cannot gain one, as the only way to it leads through nodes that are claimed.
    fn find_outside_handles(&mut self, graph: &Graph, walk: u64) {
        let mut parts_seen = FxHashMap::<usize, usize>::default();
        for node in 0..self.entries.len() {
            let (earlier, [entry, ..]) = self.entries.split_at_mut(node) else { break };
            if entry.traced || entry.edges.is_empty() {
                continue;
            } else if !entry.forwards {
                self.edges[entry.edges.clone()].iter().for_each(|&input| earlier[input].inside += 1);
                continue;
            }
            // The walk went round this part's bundle, whose edges go when its last part is cut from it.
            let bundle = &entry.array.0.inputs.get(graph)[0];
            let seen = parts_seen.entry(bundle.address()).or_default();
            *seen += 1;
            if *seen == Arc::strong_count(&bundle.0) {
                let marks = bundle.0.inputs.get(graph).iter().map(|input| input.0.mark.get(graph).get());
                let marks: Vec<_> = marks.filter(|mark| mark.walk == walk).collect();
                marks.iter().for_each(|mark| self.entries[mark.place].inside += 1);
            }
        }
        for entry in &mut self.entries {
            entry.held = Arc::strong_count(&entry.array.0) > entry.inside;
            if let Some(ready) = &mut entry.ready
                && let Some(stored) = entry.array.stored()
            {
                // Whoever dropped a handle may have taken a share of the memory first.
                fence(Ordering::Acquire);
                ready.unshared = Arc::strong_count(&stored.storage) == 1 && stored.storage.is_unshared(graph);
            }
        }
    }
}
