//! The order of exchanges between processes.
//!
//! Members may build different graphs around the same exchanges, or name their results in another order. All that
//! they share is the order of their calls, so exchanges run in that.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::snapshot::{NodeId, Snapshot};

/// The nodes in an order in which those with a turn take it, or `None` if they do already.
///
/// A node whose turn has not come is put off, with what depends on it. The others keep their order.
pub(super) fn order(snapshot: &Snapshot) -> Option<Vec<NodeId>> {
    let count = snapshot.entries.len();
    let turn = |node: NodeId| {
        let entry = &snapshot.entries[node];
        entry.communicates.then_some(entry.serial)
    };
    if (0..count).filter_map(turn).is_sorted() {
        return None;
    }
    let mut followers = vec![SmallVec::<[NodeId; 2]>::new(); count];
    let mut awaited: Vec<_> = (0..count).map(|node| snapshot.inputs(node).len()).collect();
    for node in 0..count {
        snapshot.inputs(node).iter().for_each(|&input| followers[input].push(node));
    }
    let mut line: Vec<_> = (0..count).filter(|&node| turn(node).is_some()).collect();
    line.sort_by_key(|&node| turn(node));
    for pair in line.windows(2) {
        followers[pair[0]].push(pair[1]);
        awaited[pair[1]] += 1;
    }

    let mut free: BinaryHeap<_> = (0..count).filter(|&node| awaited[node] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(count);
    while let Some(Reverse(node)) = free.pop() {
        order.push(node);
        for &follower in &followers[node] {
            awaited[follower] -= 1;
            if awaited[follower] == 0 {
                free.push(Reverse(follower));
            }
        }
    }
    Some(order)
}
