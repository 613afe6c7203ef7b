//! A program, planned once for the memory that its inputs lie in.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use wootz_kernel::{Buffer, Layout, Memory};

use super::plan::{Plan, Slot, Step};
use super::recorded::Recorded;
use super::snapshot::{NodeId, Snapshot};
use crate::graph::{Locked, Program, lock};
use crate::ops::Given;
use crate::storage::{Storage, Stored};
use crate::{Array, Device, Result};

/// All that a plan depends on, of one input.
#[derive(Clone, PartialEq)]
pub(super) struct Argument {
    pub(super) layout: Layout,
    pub(super) bytes: usize,
    /// The routine may write over it.
    pub(super) dies: bool,
}

/// A plan that names no arrays, and so can run any number of times.
pub(super) struct Routine {
    arguments: Vec<Argument>,
    pub(super) steps: Vec<Step>,
    /// The number of nodes.
    pub(super) len: usize,
    /// The node of each input that is read, with the input's number.
    pub(super) inputs: Vec<(NodeId, usize)>,
    pub(super) results: Vec<NodeId>,
    /// Set by the first run. A routine that runs only once is not worth recording.
    has_run: AtomicBool,
    /// Set under the lock, so that no fork finds it half set.
    recorded: OnceLock<Option<Recorded>>,
}

impl Routine {
    /// Makes the program's calls on stand-ins, and plans their evaluation as any other.
    fn plan(program: &Program, arguments: &[Argument]) -> Result<Routine> {
        let stand_in = |(input, argument): (usize, &Argument)| {
            let buffer = Buffer::new(StandIn { input, bytes: argument.bytes });
            let storage = Arc::new(Storage::new(Device::Cpu, buffer, Vec::new()));
            let spec = &program.inputs[input];
            Array::evaluated(
                Given(spec.clone()),
                spec.clone(),
                Stored { storage, layout: argument.layout.clone() },
            )
        };
        let stand_ins: Vec<_> = arguments.iter().enumerate().map(stand_in).collect();
        let lasting = stand_ins.iter().zip(arguments).filter(|(_, argument)| !argument.dies);
        let _held: Vec<_> = lasting.map(|(stand_in, _)| stand_in.clone()).collect();
        let wanted = program.results(stand_ins);
        let mut snapshot = Snapshot::take(&wanted)?;
        snapshot.is_repeated = true;
        let (mut results, mut is_result) = (vec![0; wanted.len()], vec![false; snapshot.entries.len()]);
        for (node, entry) in snapshot.entries.iter().enumerate() {
            if let Some(result) = entry.wanted {
                (results[result], is_result[node]) = (node, true);
            }
        }

        let Plan { inputs, mut steps, .. } = Plan::new(&snapshot)?;
        steps.iter_mut().for_each(|step| step.outcomes = Vec::new());
        // No array takes the results as they come, so they stay in the routine's memory to the end.
        for slot in steps.iter_mut().flat_map(|step| &mut step.slots) {
            match slot {
                Slot::Read { node, is_last } => *is_last &= !is_result[*node],
                Slot::Write { node, is_read_later, .. } => {
                    *is_read_later |= node.is_some_and(|node| is_result[node])
                }
            }
        }
        let input = |node: NodeId| {
            Some((node, snapshot.storage(node).on(Device::Cpu).ok()?.downcast::<StandIn>()?.input))
        };
        Ok(Routine {
            arguments: arguments.to_vec(),
            steps,
            len: snapshot.entries.len(),
            inputs: inputs.into_iter().filter_map(input).collect(),
            results,
            has_run: AtomicBool::new(false),
            recorded: OnceLock::new(),
        })
    }

    /// The device's recording of the steps, if it makes any. Call it once for each run.
    pub(super) fn recorded(&self) -> Result<Option<&Recorded>> {
        if !self.has_run.swap(true, Relaxed) {
            return Ok(None);
        }
        if self.recorded.get().is_none() {
            let (recorded, graph) = (Recorded::new(self)?, lock());
            let _surplus = self.recorded.set(recorded); // another thread may have been quicker
            drop(graph); // freeing a recording calls into a driver
        }
        Ok(self.recorded.get().and_then(Option::as_ref))
    }
}

/// Memory that is only planned with.
struct StandIn {
    input: usize,
    bytes: usize,
}

impl Memory for StandIn {
    fn size(&self) -> usize {
        self.bytes
    }
}

/// A program with its routines. Most have two: the first call's inputs are often held, and later ones die.
pub(crate) struct Routines {
    pub(crate) program: Program,
    /// The newest first.
    planned: Locked<Vec<Arc<Routine>>>,
}

impl Routines {
    const MOST_KEPT: usize = 8;

    pub(crate) fn new(program: Program) -> Routines {
        Routines { program, planned: Locked::default() }
    }

    pub(super) fn for_arguments(&self, arguments: &[Argument]) -> Result<Arc<Routine>> {
        let known = self.planned.get(&lock()).iter().find(|routine| routine.arguments == arguments).cloned();
        if let Some(routine) = known {
            return Ok(routine);
        }
        let routine = Arc::new(Routine::plan(&self.program, arguments)?);
        let mut graph = lock();
        let planned = self.planned.get_mut(&mut graph);
        planned.insert(0, routine.clone());
        let _oldest = planned.split_off(planned.len().min(Self::MOST_KEPT));
        drop(graph); // freeing a recording calls into a driver
        Ok(routine)
    }
}
