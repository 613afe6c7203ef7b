//! A node: one call of a primitive, and its result once there is one.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::{Bundle, Locked, Lowering, Part, Primitive, Trace, lock};
use crate::storage::Stored;
use crate::{Array, DType, Device, Error, Result, Shape};

/// What is known of an array before it is computed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spec {
    pub(crate) shape: Shape,
    pub(crate) dtype: DType,
}

impl Spec {
    /// The most elements that an array may have: its bytes, and sums of its offsets, then fit an `isize`.
    const MAX_SIZE: usize = (isize::MAX as usize >> 4) + 1;

    pub(crate) fn new(shape: impl Into<Shape>, dtype: DType) -> Spec {
        Spec { shape: shape.into(), dtype }
    }

    /// Refuses a shape past the limits, so that no later arithmetic on it can overflow.
    pub(crate) fn check_limits(op: &'static str, shape: &[usize]) -> Result<()> {
        let size = shape.iter().try_fold(1usize, |size, &length| {
            size.checked_mul(length.max(1)).filter(|_| length <= Shape::MAX_LENGTH)
        });
        if shape.len() > Shape::MAX_RANK || size.is_none_or(|size| size > Self::MAX_SIZE) {
            return Err(Error::TooLarge { op, shape: Box::new(shape.into()) });
        }
        Ok(())
    }
}

pub(crate) type Inputs = SmallVec<[Array; 2]>;

/// The last walk that reached a node, and the place that it gave the node.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    pub(crate) walk: u64,
    pub(crate) place: usize,
}

/// What a node does.
#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    Single(&'a dyn Primitive),
    /// The call of a primitive with several results. It never has a value itself.
    Bundle(&'a Bundle),
    /// One result of the bundle that is its input.
    Part(Part),
}

pub(crate) trait Performs: Send + Sync + 'static {
    fn operation(&self) -> Operation<'_>;
}

impl<P: Primitive> Performs for P {
    fn operation(&self) -> Operation<'_> {
        Operation::Single(self)
    }
}

/// The operation is the last field and unsized, so that a node is one allocation.
pub(crate) struct Node<P: ?Sized = dyn Performs> {
    pub(crate) spec: Spec,
    pub(crate) device: Device,
    /// Counts the nodes in the order in which they were built, so it is higher than those of the inputs.
    pub(crate) serial: u64,
    /// The transforms whose inputs this depends on.
    pub(crate) traces: SmallVec<[Trace; 2]>,
    /// Set under the lock, so that a walk sees a node either before or after its evaluation. Most nodes are
    /// fused and never get one, so it is boxed: walks are bound by the cache lines that they touch.
    pub(crate) stored: OnceLock<Box<Stored>>,
    /// Emptied by evaluation, which frees what only this node needed.
    pub(crate) inputs: Locked<Inputs>,
    pub(crate) mark: Locked<Cell<Mark>>,
    performs: P,
}

impl Node {
    /// Whether a transform will still want this node's inputs.
    pub(crate) fn is_traced(&self) -> bool {
        self.traces.iter().any(Trace::is_running)
    }
}

impl Array {
    /// The result of `primitive` on `inputs`, to be computed on the current device.
    pub(crate) fn apply(primitive: impl Primitive, inputs: impl IntoIterator<Item = Array>) -> Result<Array> {
        let mut collected = Inputs::new();
        inputs.into_iter().for_each(|input| collected.push(input)); // for so few, half the cost of `collect`
        Self::apply_in(None, primitive, collected)
    }

    /// As [`apply`](Self::apply); with a `trace`, the result is one of that transform's inputs.
    pub(crate) fn apply_in(
        trace: Option<&Trace>,
        primitive: impl Primitive,
        inputs: Inputs,
    ) -> Result<Array> {
        let spec = primitive.infer(&inputs)?;
        Spec::check_limits(primitive.name(), &spec.shape)?;
        Ok(Self::pending(trace, primitive, spec, inputs))
    }

    pub(super) fn pending(
        trace: Option<&Trace>,
        performs: impl Performs,
        spec: Spec,
        inputs: Inputs,
    ) -> Array {
        Array(Arc::new(Node {
            spec,
            device: Device::current(),
            serial: next_serial(),
            traces: running_traces(trace, &inputs),
            stored: OnceLock::new(),
            inputs: Locked::new(inputs),
            mark: Locked::default(),
            performs,
        }))
    }

    /// An array whose elements are in memory already.
    pub(crate) fn evaluated(primitive: impl Primitive, spec: Spec, stored: Stored) -> Array {
        Array(Arc::new(Node {
            spec,
            device: stored.storage.writer,
            serial: next_serial(),
            traces: SmallVec::new(),
            stored: Box::new(stored).into(),
            inputs: Locked::default(),
            mark: Locked::default(),
            performs: primitive,
        }))
    }

    pub(crate) fn spec(&self) -> &Spec {
        &self.0.spec
    }

    /// Its elements, once it is evaluated.
    pub(crate) fn stored(&self) -> Option<&Stored> {
        self.0.stored.get().map(Box::as_ref)
    }

    pub(crate) fn operation(&self) -> Operation<'_> {
        self.0.performs.operation()
    }

    /// For a call that [communicates](Primitive::communicates), its place among all such calls.
    pub(crate) fn turn(&self) -> Option<u64> {
        matches!(self.operation(), Operation::Single(primitive) if primitive.communicates())
            .then_some(self.0.serial)
    }

    /// `None` for a part, which its bundle computes.
    pub(crate) fn lowering(&self) -> Option<Lowering<'_>> {
        match self.operation() {
            Operation::Single(primitive) => Some(primitive.lowering()),
            Operation::Bundle(bundle) => Some(bundle.joint.lowering()),
            Operation::Part(_) => None,
        }
    }

    /// Tells living nodes apart.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

pub(crate) fn next_serial() -> u64 {
    static BUILT: AtomicU64 = AtomicU64::new(0);
    BUILT.fetch_add(1, Relaxed)
}

fn running_traces(own: Option<&Trace>, inputs: &[Array]) -> SmallVec<[Trace; 2]> {
    let mut traces = SmallVec::new();
    for trace in inputs.iter().flat_map(|input| &input.0.traces).chain(own) {
        if trace.is_running() && !traces.contains(trace) {
            traces.push(trace.clone());
        }
    }
    traces
}

/// Frees a chain of any depth without recursion, by emptying each node before it is dropped.
impl<P: ?Sized> Drop for Node<P> {
    fn drop(&mut self) {
        if self.inputs.owned().is_empty() {
            return;
        }
        let mut orphans = SmallVec::<[Array; 16]>::new();
        while let Some(mut orphan) = orphans.pop().or_else(|| self.inputs.owned().pop()) {
            if Arc::strong_count(&orphan.0) > 1 {
                continue;
            } else if let Some(node) = Arc::get_mut(&mut orphan.0) {
                while let Some(input) = node.inputs.owned().pop() {
                    orphans.push(input);
                }
            } else if Arc::weak_count(&orphan.0) > 0 {
                // A part cannot be emptied, as its bundle may yet hand it out. A second handle does as well.
                orphans.extend(orphan.0.inputs.get(&lock()).iter().cloned());
            }
        }
    }
}
