//! A sequence of kernels as one CUDA graph.
//!
//! All scratch memory is packed into one block, which a replay borrows from the pool. So a recording that is not
//! running holds no device memory, and a loop usually gets the same block each time. A kernel whose addresses have
//! changed is planned again, which also encodes its tensor maps again, and its launches are patched.

use std::sync::{Mutex, PoisonError};

use smallvec::SmallVec;
use wootz_kernel::{Bounds, Buffer, DType, Kernel, PendingCheck, Place, Recording, Result, Sequence};

use super::Cuda;
use super::arena::{Lease, pack};
use super::driver::graph::{Command, Graph};
use super::memory::DeviceMemory;
use super::reports::Check;
use crate::launch::{Launch, Queue, TensorMap};
use crate::plan;

/// Fewer kernels are as quick without a graph. More would take long to pack.
pub const WORTH_RECORDING: std::ops::RangeInclusive<usize> = 4..=16_384;

type Addresses = SmallVec<[u64; 8]>;

struct Entry {
    kernel: Kernel,
    /// The buffers that its views name, and then those that its plan asks for.
    places: Vec<Place>,
    named: usize,
    /// It has to be patched for every run, each of which has an index report of its own.
    reports: bool,
}

pub struct GraphRecording<'a> {
    cuda: &'a Cuda,
    entries: Vec<Entry>,
    /// Of each scratch buffer, in the block.
    offsets: Vec<usize>,
    bytes: usize,
    /// Built by the first replay, which is the first to know addresses.
    state: Mutex<Option<State>>,
}

struct State {
    graph: Graph,
    /// For each entry, its first node and the addresses that its nodes have.
    bound: Vec<(usize, Addresses)>,
}

impl<'a> GraphRecording<'a> {
    pub fn new(cuda: &'a Cuda, sequence: Sequence) -> Result<Self> {
        let Sequence { launches, scratch: mut sizes } = sequence;
        let (mut entries, mut lives) = (Vec::new(), Vec::new());
        for (at, (kernel, mut places)) in launches.into_iter().enumerate() {
            let mut needs = Needs { named: places.len(), scratch: Vec::new(), reports: false };
            plan::enqueue(&kernel, &cuda.gpu, 0, &mut needs)?;
            places.extend((sizes.len()..).take(needs.scratch.len()).map(Place::Scratch));
            sizes.extend(needs.scratch);
            lives.resize(sizes.len(), None);
            for &place in &places {
                if let Place::Scratch(buffer) = place {
                    lives[buffer] = Some((lives[buffer].map_or(at, |(first, _)| first), at));
                }
            }
            entries.push(Entry { kernel, places, named: needs.named, reports: needs.reports });
        }
        let lease = |(bytes, life): (usize, Option<(usize, usize)>)| match life {
            Some((first, last)) => Lease { bytes, launches: first..=last },
            None => Lease { bytes: 0, launches: 0..=0 },
        };
        let (offsets, bytes) = pack(&sizes.into_iter().zip(lives).map(lease).collect::<Vec<_>>());
        Ok(GraphRecording { cuda, entries, offsets, bytes, state: Mutex::new(None) })
    }

    /// An entry's launches at these addresses. Its index report, if it has one, joins `check`.
    fn commands(&self, entry: &Entry, addresses: &[u64], check: &mut Option<Check>) -> Result<Vec<Command>> {
        let mut queue =
            Notes { cuda: self.cuda, addresses, handed_out: entry.named, check, commands: Vec::new() };
        plan::enqueue(&entry.kernel, &self.cuda.gpu, 0, &mut queue)?;
        Ok(queue.commands)
    }

    fn build(&self, addresses: impl Fn(&Entry) -> Addresses, check: &mut Option<Check>) -> Result<State> {
        let (mut commands, mut bound) = (Vec::new(), Vec::new());
        for entry in &self.entries {
            let (first, addresses) = (commands.len(), addresses(entry));
            commands.extend(self.commands(entry, &addresses, check)?);
            bound.push((first, addresses));
        }
        Ok(State { graph: Graph::new(&self.cuda.driver, commands)?, bound })
    }

    fn patch(
        &self,
        state: &mut State,
        addresses: impl Fn(&Entry) -> Addresses,
        check: &mut Option<Check>,
    ) -> Result<()> {
        for (entry, (first, bound)) in self.entries.iter().zip(&mut state.bound) {
            let addresses = addresses(entry);
            if entry.reports || addresses != *bound {
                for (node, command) in (*first..).zip(self.commands(entry, &addresses, check)?) {
                    state.graph.patch(node, command)?;
                }
                *bound = addresses;
            }
        }
        Ok(())
    }
}

impl Recording for GraphRecording<'_> {
    unsafe fn replay(&self, given: &[Buffer]) -> Result<Option<PendingCheck>> {
        let block = DeviceMemory::exact(&self.cuda.pool, self.bytes)?;
        let address = |&place: &Place| match place {
            Place::Given(at) => {
                DeviceMemory::of(&given[at]).expect("the buffers come from this back end").address()
            }
            Place::Scratch(at) => block.address() + self.offsets[at] as u64,
        };
        let addresses = |entry: &Entry| entry.places.iter().map(address).collect();
        let (mut kept, mut check) = (self.state.lock().unwrap_or_else(PoisonError::into_inner), None);
        // A graph that an error leaves half patched is dropped.
        let state = match kept.take() {
            Some(mut state) => self.patch(&mut state, addresses, &mut check).map(|()| state),
            None => self.build(addresses, &mut check),
        };
        // SAFETY: these are the plans' launches, on the caller's buffers and on parts of the block that are not
        // in use together. Whoever gets the block next is queued behind them.
        let launched = state.and_then(|state| unsafe { kept.insert(state).graph.launch() });
        // If the driver lacked memory, the caller launches the kernels one by one, and the next run finds room.
        launched.inspect_err(|_| self.cuda.pool.0.shrink_to(0))?;
        check.map(Check::follow_launches).transpose()
    }
}

/// A queue that only finds out what a plan asks for.
struct Needs {
    named: usize,
    scratch: Vec<usize>,
    reports: bool,
}

impl Queue for Needs {
    fn base(&self, _: usize) -> u64 {
        0
    }

    fn scratch(&mut self, bytes: usize) -> Result<usize> {
        self.scratch.push(bytes);
        Ok(self.named + self.scratch.len() - 1)
    }

    fn index_report(&mut self, _: &[(DType, Bounds)]) -> Result<u64> {
        self.reports = true;
        Ok(0)
    }

    fn encode(&self, _: &TensorMap) -> Result<[u64; 16]> {
        Ok([0; 16])
    }

    fn submit(&mut self, _: Launch) -> Result<()> {
        Ok(())
    }
}

/// A queue that writes launches down. Scratch buffers have their addresses already.
struct Notes<'a> {
    cuda: &'a Cuda,
    addresses: &'a [u64],
    handed_out: usize,
    check: &'a mut Option<Check>,
    commands: Vec<Command>,
}

impl Queue for Notes<'_> {
    fn base(&self, buffer: usize) -> u64 {
        self.addresses[buffer]
    }

    fn scratch(&mut self, _: usize) -> Result<usize> {
        self.handed_out += 1;
        Ok(self.handed_out - 1)
    }

    fn index_report(&mut self, arrays: &[(DType, Bounds)]) -> Result<u64> {
        self.check.get_or_insert_with(|| Check::new(&self.cuda.reports)).add(arrays)
    }

    fn encode(&self, map: &TensorMap) -> Result<[u64; 16]> {
        self.cuda.driver.encode(map)
    }

    fn submit(&mut self, launch: Launch) -> Result<()> {
        let function = self.cuda.function(&launch)?;
        self.commands.push(Command { function, grid: launch.grid, args: launch.args.to_vec() });
        Ok(())
    }
}
