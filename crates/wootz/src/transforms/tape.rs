//! Recording the calls that lead from a function's inputs to its outputs.

use smallvec::smallvec;

use super::record::Record;
use crate::graph::{Operation, Trace, lock};
use crate::{Array, Result, Tree};

/// A value's place on a tape. The function's inputs come first, then the calls' results in order.
pub(super) type Place = usize;

pub(super) struct Tape {
    /// The number of places.
    pub(super) len: usize,
    pub(super) records: Vec<Record>,
    /// The place of each of the function's outputs.
    pub(super) results: Vec<Option<Place>>,
}

/// Ends a trace however the function leaves.
pub(super) struct Running(pub(super) Trace);

impl Running {
    pub(super) fn start() -> Running {
        Running(Trace::start())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.finish();
    }
}

impl Tape {
    /// Calls `f` on `arguments`, each replaced by what `stand_in` makes of it under the new trace.
    pub(super) fn record<X: Tree, Y: Tree>(
        f: impl FnOnce(&X) -> Result<Y>,
        arguments: &X,
        stand_in: impl Fn(&Trace, Array) -> Result<Array>,
    ) -> Result<(Y, Tape)> {
        let running = Running::start();
        let traced = arguments.arrays().into_iter().map(|array| stand_in(&running.0, array));
        let traced = traced.collect::<Result<Vec<_>>>()?;
        let outputs = f(&arguments.with_arrays(traced.iter().cloned()))?;
        let tape = Tape::walk_in_turn(&running.0, &traced, &outputs.arrays());
        drop(running);
        detach_evaluated(traced.iter().chain(tape.records.iter().flat_map(|record| &record.outputs)));
        Ok((outputs, tape))
    }

    /// A walk on which the calls that have a turn take it, so that their derivatives do too.
    fn walk_in_turn(trace: &Trace, arguments: &[Array], outputs: &[Array]) -> Tape {
        let tape = Tape::walk(trace, arguments, outputs);
        let mut line: Vec<_> =
            tape.records.iter().map(|record| &record.call).filter(|call| call.turn().is_some()).collect();
        if line.iter().map(|call| call.turn()).is_sorted() {
            return tape;
        }
        line.sort_by_key(|call| call.turn());
        let roots: Vec<_> = line.iter().copied().chain(outputs).cloned().collect();
        let mut tape = Tape::walk(trace, arguments, &roots);
        tape.results.drain(..line.len());
        tape
    }

    /// Depth first, on a stack of its own.
    fn walk(trace: &Trace, arguments: &[Array], outputs: &[Array]) -> Tape {
        // A node's mark may be another thread's claim, so places are kept aside.
        let key = Array::address;
        let mut places: rustc_hash::FxHashMap<_, _> = arguments.iter().map(key).zip(0..).collect();
        let mut records = Vec::new();
        let graph = lock();
        let mut stack: Vec<(&Array, bool)> = outputs.iter().rev().map(|array| (array, false)).collect();
        while let Some((array, inputs_placed)) = stack.pop() {
            let inputs = array.0.inputs.get(&graph);
            if inputs_placed {
                let outputs = match array.operation() {
                    Operation::Single(_) => smallvec![array.clone()],
                    Operation::Bundle(bundle) => {
                        bundle.parts().map(|part| part.expect("the trace keeps every part")).collect()
                    }
                    Operation::Part(_) => continue, // placed with its bundle
                };
                let input_places = inputs.iter().map(|input| places.get(&key(input)).copied()).collect();
                let record = Record {
                    call: array.clone(),
                    outputs,
                    inputs: inputs.clone(),
                    places: input_places,
                    by_integers: false,
                };
                for output in &record.outputs {
                    places.insert(key(output), places.len());
                }
                records.push(record);
            } else if array.0.traces.contains(trace) && !places.contains_key(&key(array)) {
                stack.push((array, true));
                stack.extend(inputs.iter().rev().map(|input| (input, false)));
            }
        }
        let results = outputs.iter().map(|array| places.get(&key(array)).copied()).collect();
        Tape { len: places.len(), records, results }
    }
}

/// Nodes that the function evaluated kept their inputs for the tape's sake. It has its own handles now.
fn detach_evaluated<'a>(arrays: impl Iterator<Item = &'a Array>) {
    for array in arrays.filter(|array| array.is_evaluated() && !array.is_traced()) {
        let inputs = std::mem::take(array.0.inputs.get_mut(&mut lock()));
        drop(inputs); // after the lock
    }
}
