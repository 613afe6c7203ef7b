//! A call of a compiled function: one node to the graph, and one step to a plan.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use wootz_kernel::View;

use super::StepBuilder;
use super::execute::{Memory, OpenChecks, free_dead, launch};
use super::pause::Timer;
use super::plan::{Slot, Step};
use super::routine::{Argument, Routine, Routines};
use super::snapshot::NodeId;
use crate::graph::{Joint, JointCall, KernelRule, Locked, Lowering, Spec, Tangents, lock};
use crate::storage::Storage;
use crate::{Array, Error, Result};

pub(crate) struct Replay {
    routines: Arc<Routines>,
    /// A run that has stopped may have written over its inputs, so it goes on rather than starts again.
    stopped: Locked<Option<Run>>,
}

/// The caller's plan does not depend on the program, which it looks up when it runs.
impl Hash for Replay {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Replay {
    pub(crate) fn new(routines: Arc<Routines>) -> Replay {
        Replay { routines, stopped: Locked::default() }
    }

    fn of(call: &Array) -> &Replay {
        let Some(Lowering::Replay(replay)) = call.lowering() else {
            unreachable!("only a replay is invoked")
        };
        replay
    }
}

const NEVER_TRACED: &str = "under a transform, a compiled function is inlined";

impl Joint for Replay {
    fn name(&self) -> &'static str {
        "compile"
    }

    fn infer(&self, _: &[Array]) -> Result<Vec<Spec>> {
        Ok(self.routines.program.result_specs())
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Replay(self)
    }

    fn jvp(&self, _: &JointCall, _: &Tangents) -> Result<Vec<Option<Array>>> {
        unreachable!("{NEVER_TRACED}")
    }

    fn vjp(&self, _: &JointCall, _: &[Option<Array>], _: &[bool]) -> Result<Vec<Option<Array>>> {
        unreachable!("{NEVER_TRACED}")
    }

    fn vmap(&self, _: &[Array], _: usize) -> Result<Vec<Array>> {
        unreachable!("{NEVER_TRACED}")
    }
}

impl KernelRule for Replay {
    fn lower(&self, step: &mut StepBuilder) {
        step.invoke();
    }
}

/// What a step runs in place of kernels.
pub(super) struct Invocation {
    /// The bundle.
    pub(super) call: NodeId,
    pub(super) inputs: Vec<View>,
    /// The node of each result that is needed, with its number.
    pub(super) results: Vec<(usize, NodeId)>,
    /// Filled in once lifetimes are known.
    pub(super) arguments: Vec<Argument>,
}

impl Invocation {
    /// The routine, and the first of its steps that has not run.
    pub(super) fn routine(&self, call: &Array) -> Result<(Arc<Routine>, usize)> {
        let replay = Replay::of(call);
        let stopped = replay.stopped.get(&lock()).as_ref().map(|run| (run.routine.clone(), run.next));
        stopped.map_or_else(|| Ok((replay.routines.for_arguments(&self.arguments)?, 0)), Ok)
    }

    /// Puts the results in `memory`. `false` if the time was up before that.
    pub(super) fn run(&self, call: &Array, step: &Step, memory: &mut Memory, timer: &Timer) -> Result<bool> {
        let stopped = Replay::of(call).stopped.get_mut(&mut lock()).take();
        let mut run = stopped.map_or_else(|| self.start(call, step, memory), Ok)?;
        let outcome = run.proceed(timer);
        let Ok(Some(results)) = outcome else {
            *Replay::of(call).stopped.get_mut(&mut lock()) = Some(run);
            return outcome.map(|_| false);
        };
        self.results.iter().for_each(|&(result, node)| memory[node] = Some(results[result].clone()));
        Ok(true)
    }

    /// Takes the inputs over from the graph and the plan, so that each is freed when the routine is done with it.
    fn start(&self, call: &Array, step: &Step, memory: &mut Memory) -> Result<Run> {
        let (routine, _) = self.routine(call)?;
        let mut own = Memory::from_elem(None, routine.len);
        for &(node, input) in &routine.inputs {
            if let Slot::Read { node: outer, .. } = step.slots[self.inputs[input].buffer] {
                own[node] = memory[outer].clone();
            }
        }
        free_dead(step, memory);
        let inputs = std::mem::take(call.0.inputs.get_mut(&mut lock()));
        drop(inputs); // after the lock
        Ok(Run { routine, memory: own, next: 0 })
    }
}

struct Run {
    routine: Arc<Routine>,
    memory: Memory,
    next: usize,
}

impl Run {
    /// The results' memory, or `None` if the time is up.
    fn proceed(&mut self, timer: &Timer) -> Result<Option<Vec<Arc<Storage>>>> {
        if self.next == 0
            && let Some(recorded) = self.routine.recorded()?
        {
            match recorded.run(&self.memory) {
                Err(Error::OutOfMemory { .. }) => {} // step by step, less is needed at once
                results => return results.map(Some),
            }
        }
        let mut open = OpenChecks::default();
        while let [step, later @ ..] = &self.routine.steps[self.next..] {
            launch(step, later, &mut self.memory, &mut open)?;
            free_dead(step, &mut self.memory);
            self.next += 1;
            if timer.is_up() {
                return Ok(None);
            }
        }
        let result = |&node: &NodeId| self.memory[node].clone().expect("a routine keeps its results");
        Ok(Some(self.routine.results.iter().map(result).collect()))
    }
}
