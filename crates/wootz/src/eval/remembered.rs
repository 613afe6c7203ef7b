//! The plans of graphs that come again, as those of a loop do.
//!
//! A plan names no arrays. It holds for any snapshot with the same ops, shapes and edges, whose ready nodes lie alike
//! and whose nodes are held alike.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use wootz_kernel::Key;

use super::plan::Plan;
use super::snapshot::Snapshot;
use crate::Result;
use crate::graph::{Locked, Operation, lock};

/// The most nodes of all the plans that are kept, which take some hundred bytes for each.
const MOST_NODES: usize = 1 << 16;
const MOST_SEEN: usize = 1 << 12;

struct Remembered {
    /// Plans with their keys, under the hash of those.
    plans: FxHashMap<u64, (Box<[u64]>, Arc<Plan>)>,
    nodes: usize,
    /// A plan is kept only at its second use, so that a loop whose graph keeps changing displaces nothing.
    seen: FxHashSet<u64>,
}

static REMEMBERED: Locked<Remembered> = Locked::new(Remembered {
    plans: FxHashMap::with_hasher(FxBuildHasher),
    nodes: 0,
    seen: FxHashSet::with_hasher(FxBuildHasher),
});

/// The plan of an earlier snapshot like this one, or else what `make` gives.
pub(super) fn plan(snapshot: &Snapshot, make: impl FnOnce() -> Result<Plan>) -> Result<Arc<Plan>> {
    // The order of exchanges follows from when they were called, which a key leaves out.
    if snapshot.entries.len() > MOST_NODES || snapshot.entries.iter().any(|entry| entry.communicates) {
        return make().map(Arc::new);
    }
    let mut key = Key::default();
    describe(snapshot, &mut key);
    let (key, hash) = (key.words(), FxBuildHasher.hash_one(key.words()));
    if let Some((_, plan)) = REMEMBERED.get(&lock()).plans.get(&hash).filter(|(known, _)| **known == *key) {
        return Ok(plan.clone());
    }
    let plan = Arc::new(make()?);
    let mut graph = lock();
    let Remembered { plans, nodes, seen } = REMEMBERED.get_mut(&mut graph);
    if seen.len() == MOST_SEEN {
        seen.clear();
    }
    if !seen.insert(hash) {
        if *nodes + plan.len() > MOST_NODES {
            (*plans, *nodes) = Default::default();
        }
        *nodes += plan.len();
        plans.insert(hash, (key.into(), plan.clone()));
    }
    Ok(plan)
}

/// Frees the plans. One that is needed again is kept at its next use.
pub(crate) fn forget_plans() {
    let mut graph = lock();
    let Remembered { plans, nodes, .. } = REMEMBERED.get_mut(&mut graph);
    (*plans, *nodes) = Default::default();
}

/// All that planning reads of a snapshot, but for the order of the calls: that only chooses among valid plans.
fn describe(snapshot: &Snapshot, key: &mut Key) {
    for (node, entry) in snapshot.entries.iter().enumerate() {
        (entry.array.spec(), entry.device, entry.wanted, entry.held, &entry.ready).hash(key);
        if entry.ready.is_some() {
            let layout = &entry.array.stored().expect("a ready node is stored").layout;
            (&layout.strides, layout.offset).hash(key);
            continue;
        }
        snapshot.inputs(node).hash(key);
        let operation = entry.array.operation();
        std::mem::discriminant(&operation).hash(key);
        match operation {
            Operation::Single(primitive) => primitive.lowering().describe(key),
            Operation::Bundle(bundle) => bundle.joint.lowering().describe(key),
            Operation::Part(part) => part.hash(key),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Array, DType, addmm, arange};

    fn numbers(shape: &[usize]) -> Result<Array> {
        let numbers = arange(1, shape.iter().product::<usize>() as i64 + 1, 1, DType::F32)?.reshape(shape)?;
        Array::from_slice(&numbers.to_vec::<f32>()?, shape)
    }

    #[test]
    fn a_loop_soon_stops_planning() -> Result<()> {
        let mut made = 0;
        for _ in 0..20 {
            let snapshot = Snapshot::take(&[numbers(&[3, 7])?.exp()?.sum(0)?])?;
            plan(&snapshot, || Plan::new(&snapshot).inspect(|_| made += 1))?;
        }
        assert!(made < 10, "{made}"); // 2, unless other tests crowd it out
        Ok(())
    }

    #[test]
    fn graphs_that_differ_in_one_thing_keep_their_own_results() -> Result<()> {
        let (x, long) = (numbers(&[2, 2])?, numbers(&[3, 2])?);
        let [turned, early, late] = [x.t()?, long.narrow(0, ..2)?, long.narrow(0, 1..)?];
        crate::eval(&[turned.clone(), early.clone(), late.clone()])?;
        for _ in 0..4 {
            for (graph, expected) in [
                (&x * 0.0, [0.0; 4]),
                (&x * -0.0, [-0.0; 4]),
                (numbers(&[2, 2])? + 1.0, [2.0, 3.0, 4.0, 5.0]), // may write over its input
                (&x + 1.0, [2.0, 3.0, 4.0, 5.0]),                // may not
                (&turned + 1.0, [2.0, 4.0, 3.0, 5.0]),
                (&early + 1.0, [2.0, 3.0, 4.0, 5.0]),
                (&late + 1.0, [4.0, 5.0, 6.0, 7.0]),
                ((&x + &late) * &x, [4.0, 12.0, 24.0, 40.0]),
                ((&x + &late) * &late, [12.0, 24.0, 40.0, 60.0]),
                (x.flip(0)? + 0.0, [3.0, 4.0, 1.0, 2.0]),
                (x.flip(1)? + 0.0, [2.0, 1.0, 4.0, 3.0]),
                (addmm(&x, &x, &x, 1.0, 2.0)?, [9.0, 14.0, 21.0, 30.0]),
                (addmm(&x, &x, &x, 2.0, 1.0)?, [15.0, 22.0, 33.0, 48.0f32]),
            ] {
                let found: Vec<_> = graph.to_vec()?.into_iter().map(f32::to_bits).collect();
                assert_eq!(found, expected.map(f32::to_bits), "{graph} is not {expected:?}");
            }
        }
        Ok(())
    }
}
