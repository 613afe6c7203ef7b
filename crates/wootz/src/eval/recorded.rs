//! A routine as one piece of work for a device that can record it.

use std::sync::Arc;

use wootz_kernel::{Buffer, Place, Recording, Sequence};

use super::execute::{Memory, OpenChecks};
use super::plan::Slot;
use super::routine::Routine;
use super::snapshot::NodeId;
use crate::storage::Storage;
use crate::{Device, Result};

/// Where one of the buffers that are given to a recording comes from.
enum Origin {
    Input(NodeId),
    /// New memory of this size, which ends up as a result's.
    Fresh(usize),
}

pub(super) struct Recorded {
    device: Device,
    recording: Box<dyn Recording>,
    given: Vec<Origin>,
    /// Which of those holds each result.
    results: Vec<usize>,
}

impl Recorded {
    pub(super) fn new(routine: &Routine) -> Result<Option<Recorded>> {
        let Some(device) = routine.steps.first().map(|step| step.device) else { return Ok(None) };
        if routine.steps.iter().any(|step| step.device != device) {
            return Ok(None);
        }
        let (sequence, given, results) = sequence(routine);
        let recording = device.backend()?.record(sequence)?;
        Ok(recording.map(|recording| Recorded { device, recording, given, results }))
    }

    /// The results' memory. After an error nothing has been written.
    pub(super) fn run(&self, memory: &Memory) -> Result<Vec<Arc<Storage>>> {
        let (backend, mut checks, mut open) = (self.device.backend()?, Vec::new(), OpenChecks::default());
        let buffers = self.given.iter().map(|origin| match *origin {
            Origin::Input(node) => {
                let storage = memory[node].as_ref().expect("a routine starts with its inputs");
                open.inherit(&mut checks, &storage.checks)?;
                storage.on(self.device)
            }
            Origin::Fresh(bytes) => backend.allocate(bytes),
        });
        let buffers = buffers.collect::<Result<Vec<Buffer>>>()?;
        // SAFETY: these are the launches that running the steps would make, on buffers of the same sizes.
        checks.extend(unsafe { self.recording.replay(&buffers) }?);
        let storage = |&at: &usize| Arc::new(Storage::new(self.device, buffers[at].clone(), checks.clone()));
        Ok(self.results.iter().map(storage).collect())
    }
}

/// Numbers the routine's buffers, following each from donor to donor. Those that neither start as an input nor
/// end as a result are scratch.
fn sequence(routine: &Routine) -> (Sequence, Vec<Origin>, Vec<usize>) {
    let mut origins: Vec<_> = routine.inputs.iter().map(|&(node, _)| Origin::Input(node)).collect();
    let mut buffer_of = vec![0; routine.len];
    routine.inputs.iter().enumerate().for_each(|(buffer, &(node, _))| buffer_of[node] = buffer);
    let mut launches = Vec::new();
    for step in &routine.steps {
        let buffers = step.slots.iter().map(|&slot| match slot {
            Slot::Read { node, .. } => buffer_of[node],
            Slot::Write { node, bytes, donor, .. } => {
                let buffer = donor.map_or(origins.len(), |donor| buffer_of[donor]);
                origins.extend(donor.is_none().then_some(Origin::Fresh(bytes)));
                node.into_iter().for_each(|node| buffer_of[node] = buffer);
                buffer
            }
        });
        let buffers: Vec<_> = buffers.collect();
        launches.extend(step.kernels.iter().map(|kernel| (kernel.clone(), buffers.clone())));
    }

    let mut is_result = vec![false; origins.len()];
    routine.results.iter().for_each(|&node| is_result[buffer_of[node]] = true);
    let (mut given, mut scratch, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for (origin, is_result) in origins.into_iter().zip(is_result) {
        match origin {
            Origin::Fresh(bytes) if !is_result => {
                places.push(Place::Scratch(scratch.len()));
                scratch.push(bytes);
            }
            _ => {
                places.push(Place::Given(given.len()));
                given.push(origin);
            }
        }
    }
    let launches = launches
        .into_iter()
        .map(|(kernel, buffers)| (kernel, buffers.iter().map(|&at| places[at]).collect()));
    let results = routine.results.iter().map(|&node| match places[buffer_of[node]] {
        Place::Given(at) => at,
        Place::Scratch(_) => unreachable!("a result is given"),
    });
    (Sequence { launches: launches.collect(), scratch }, given, results.collect())
}
