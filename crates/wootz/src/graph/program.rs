//! The calls that a function made, recorded so that they can be made again on other arrays.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::node::Performs;
use super::{Inputs, Lowering, Operation, Spec, lock};
use crate::Array;

/// A value's place in a program. The arguments come first, then what was captured, then the calls' results.
type Place = usize;

struct Instruction {
    /// The recorded node, or bundle. Only its operation, spec and device are used.
    template: Array,
    inputs: SmallVec<[Place; 2]>,
    /// The place of its first result.
    first: Place,
}

pub(crate) struct Program {
    /// Of the arguments, then of what was captured.
    pub(crate) inputs: Vec<Spec>,
    /// In the order in which the function made the calls.
    instructions: Vec<Instruction>,
    /// The number of places.
    len: usize,
    outputs: Vec<Place>,
    /// The values that must be computed for the outputs. The outputs are those, inputs, or views of either.
    results: Vec<(Place, Spec)>,
    /// The instructions that lead from there to the outputs, and launch nothing.
    epilogue: Vec<usize>,
}

impl Program {
    /// What leads from `arguments` to `outputs`, and the other arrays that it reads: those that have a value,
    /// or were built before the serial number `since`.
    pub(crate) fn record(arguments: Vec<Array>, outputs: Vec<Array>, since: u64) -> (Program, Vec<Array>) {
        let (mut calls, captured) = walk(&arguments, &outputs, since);
        calls.sort_unstable_by_key(|(array, _)| array.0.serial);
        let inputs = || arguments.iter().chain(&captured);
        let mut places: FxHashMap<_, _> = inputs().map(Array::address).zip(0..).collect();
        let mut specs: Vec<_> = inputs().map(|input| input.spec().clone()).collect();
        let (input_specs, mut instructions) = (specs.clone(), Vec::new());
        for (template, inputs) in calls {
            let inputs: SmallVec<_> = inputs.iter().map(|input| places[&input.address()]).collect();
            let first = specs.len();
            match template.operation() {
                Operation::Single(_) => specs.push(template.spec().clone()),
                Operation::Bundle(bundle) => specs.extend_from_slice(&bundle.specs),
                Operation::Part(part) => {
                    places.insert(template.address(), inputs[0] + part.index);
                    continue;
                }
            }
            places.insert(template.address(), first);
            instructions.push(Instruction { template, inputs, first });
        }
        let outputs: Vec<_> = outputs.into_iter().map(|output| places[&output.address()]).collect();
        // An array that borrows a template's operation should not keep what the template read alive.
        for instruction in instructions.iter_mut().rev() {
            if let Some(node) = Arc::get_mut(&mut instruction.template.0) {
                node.inputs.owned().clear();
            }
        }
        let (results, epilogue) = split_epilogue(&instructions, &outputs, &specs);
        (
            Program { inputs: input_specs, instructions, len: specs.len(), outputs, results, epilogue },
            captured,
        )
    }

    /// The recorded nodes, in order.
    pub(crate) fn templates(&self) -> impl ExactSizeIterator<Item = &Array> {
        self.instructions.iter().map(|instruction| &instruction.template)
    }

    pub(crate) fn result_specs(&self) -> Vec<Spec> {
        self.results.iter().map(|(_, spec)| spec.clone()).collect()
    }

    /// The outputs, by making every call again.
    pub(crate) fn inline(&self, inputs: Vec<Array>) -> Vec<Array> {
        Self::run(self.values(inputs), &self.instructions, self.outputs.iter().copied())
    }

    /// The results, by making every call again.
    pub(crate) fn results(&self, inputs: Vec<Array>) -> Vec<Array> {
        Self::run(self.values(inputs), &self.instructions, self.results.iter().map(|result| result.0))
    }

    /// The outputs, given the results.
    pub(crate) fn finish(&self, inputs: Vec<Array>, results: Vec<Array>) -> Vec<Array> {
        let mut values = self.values(inputs);
        self.results.iter().zip(results).for_each(|(&(place, _), result)| values[place] = Some(result));
        Self::run(
            values,
            self.epilogue.iter().map(|&at| &self.instructions[at]),
            self.outputs.iter().copied(),
        )
    }

    fn values(&self, inputs: Vec<Array>) -> Vec<Option<Array>> {
        inputs.into_iter().map(Some).chain(std::iter::repeat(None)).take(self.len).collect()
    }

    fn run<'a>(
        mut values: Vec<Option<Array>>,
        instructions: impl IntoIterator<Item = &'a Instruction>,
        wanted: impl Iterator<Item = Place>,
    ) -> Vec<Array> {
        let value =
            |values: &[Option<Array>], place: Place| values[place].clone().expect("inputs come first");
        for Instruction { template, inputs, first } in instructions {
            let _scope = template.device().scope();
            let inputs: Inputs = inputs.iter().map(|&input| value(&values, input)).collect();
            if let Operation::Bundle(bundle) = template.operation() {
                let parts = Array::apply_bundle(bundle.joint.clone(), bundle.specs.clone(), inputs);
                values[*first..].iter_mut().zip(parts).for_each(|(value, part)| *value = Some(part));
            } else {
                let spec = template.spec().clone();
                values[*first] = Some(Array::pending(None, Again(template.clone()), spec, inputs));
            }
        }
        wanted.map(|place| value(&values, place)).collect()
    }
}

/// The operation of another node.
struct Again(Array);

impl Performs for Again {
    fn operation(&self) -> Operation<'_> {
        self.0.operation()
    }
}

/// The function's own nodes, each with its inputs, and the arrays that it captured.
fn walk(arguments: &[Array], outputs: &[Array], since: u64) -> (Vec<(Array, Inputs)>, Vec<Array>) {
    let (mut calls, mut captured) = (Vec::new(), Vec::new());
    let mut seen: FxHashSet<_> = arguments.iter().map(Array::address).collect();
    let graph = lock();
    let mut stack: Vec<&Array> = outputs.iter().collect();
    while let Some(array) = stack.pop() {
        if !seen.insert(array.address()) {
            continue;
        }
        let inputs = array.0.inputs.get(&graph);
        // A program that was called on the arguments has been inlined. Any other call of one is a constant.
        let is_replayed =
            inputs.first().is_some_and(|call| matches!(call.lowering(), Some(Lowering::Replay(_))));
        if array.0.serial < since || array.is_evaluated() || is_replayed {
            captured.push(array.clone());
        } else {
            stack.extend(inputs);
            calls.push((array.clone(), inputs.clone()));
        }
    }
    (calls, captured)
}

/// Follows the outputs back through views to what must be computed, so that no view has to be copied.
fn split_epilogue(
    instructions: &[Instruction],
    outputs: &[Place],
    specs: &[Spec],
) -> (Vec<(Place, Spec)>, Vec<usize>) {
    let mut maker = vec![None; specs.len()];
    let ends = instructions.iter().skip(1).map(|next| next.first).chain([specs.len()]);
    for (at, (instruction, end)) in instructions.iter().zip(ends).enumerate() {
        maker[instruction.first..end].fill(Some(at));
    }
    let (mut results, mut epilogue) = (Vec::new(), Vec::new());
    let mut stack: Vec<_> = outputs.iter().rev().copied().collect();
    while let Some(place) = stack.pop() {
        let Some(at) = maker[place].take() else { continue };
        match instructions[at].template.lowering() {
            Some(Lowering::View(_) | Lowering::Source(_) | Lowering::Forward(_)) => {
                epilogue.push(at);
                stack.extend(instructions[at].inputs.iter().rev());
            }
            _ => results.push((place, specs[place].clone())),
        }
    }
    epilogue.sort_unstable();
    epilogue.dedup();
    (results, epilogue)
}
