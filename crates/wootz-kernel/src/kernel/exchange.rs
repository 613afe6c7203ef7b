//! Communication between processes.

use std::ffi::c_void;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{DType, Result, View};

/// One process's part in an exchange with others. A back end finds the addresses, and the group does the rest.
///
/// It has effects outside this process: it must be launched exactly once, and in its order among exchanges.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// What is done.
    pub op: ExchangeOp,
    /// Who takes part.
    pub group: Arc<dyn Communicator>,
    /// Contiguous. Only a `SumScatter` has it in a buffer of its own. For an `AllGather` it is this member's part of
    /// the output, and otherwise it is the output.
    pub input: View,
    /// Contiguous, of the input's dtype.
    pub output: View,
}

impl Hash for Exchange {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.op, Arc::as_ptr(&self.group).addr(), &self.input, &self.output).hash(state);
    }
}

/// What an [`Exchange`] does. Sums take dtypes of 4 bytes or more, and extrema integers of that size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ExchangeOp {
    /// Every member gets the sum of the inputs.
    AllSum,
    /// Every member gets their maximum.
    AllMax,
    /// Every member gets their minimum.
    AllMin,
    /// Every member gets the inputs one after another, by rank.
    AllGather,
    /// The sum of the inputs is cut into equal parts, and each member gets that of its rank.
    SumScatter,
    /// The input goes to the member of this rank.
    Send(usize),
    /// The output comes from the member of this rank.
    Recv(usize),
}

impl ExchangeOp {
    /// The name of the public op.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllSum => "all_sum",
            Self::AllMax => "all_max",
            Self::AllMin => "all_min",
            Self::AllGather => "all_gather",
            Self::SumScatter => "sum_scatter",
            Self::Send(_) => "send",
            Self::Recv(_) => "recv",
        }
    }
}

/// An [`Exchange`] whose addresses are known.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// What is done.
    pub op: ExchangeOp,
    /// The type of the elements.
    pub dtype: DType,
    /// The elements of the input or the output, whichever has fewer.
    pub count: usize,
    /// The input's first element.
    pub input: *const u8,
    /// The output's first element.
    pub output: *mut u8,
    /// Whose memory those are in.
    pub site: Site,
}

/// The device of a [`Transfer`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Site {
    /// The host, where a transfer has finished when it returns.
    Host,
    /// A GPU whose context is current.
    Cuda {
        /// Its index.
        device: usize,
        /// The `CUstream` that the transfer joins.
        stream: *mut c_void,
    },
}

/// A group of processes, as one of them sees it.
pub trait Communicator: fmt::Debug + Send + Sync {
    /// This process's number, from 0.
    fn rank(&self) -> usize;

    /// The number of members.
    fn size(&self) -> usize;

    /// The members that give the same `color`, which is not negative, ranked by `key` and then as here.
    /// Every member must call it.
    fn split(&self, color: i32, key: i32) -> Result<Arc<dyn Communicator>>;

    /// Runs or enqueues a transfer.
    ///
    /// # Safety
    ///
    /// It comes from an [`Exchange`] of this group, whose memory nothing else uses until it has finished.
    unsafe fn transfer(&self, transfer: Transfer) -> Result<()>;
}

impl Exchange {
    /// The input, unless it lies in the output.
    pub fn separate_input(&self) -> Option<&View> {
        (self.input.buffer != self.output.buffer).then_some(&self.input)
    }

    /// Launches it, given where the first element of a view lies.
    ///
    /// # Safety
    ///
    /// As for [`Backend::launch`](crate::Backend::launch), and `origin` gives addresses at `site`.
    pub unsafe fn launch(&self, site: Site, origin: impl Fn(&View) -> *mut u8) -> Result<()> {
        let Exchange { op, group, input, output } = self;
        let (dtype, count) = (output.dtype, input.layout.size().min(output.layout.size()));
        let transfer = Transfer { op: *op, dtype, count, input: origin(input), output: origin(output), site };
        // SAFETY: the caller's promise covers the memory.
        unsafe { group.transfer(transfer) }
    }
}

impl PartialEq for Exchange {
    fn eq(&self, other: &Exchange) -> bool {
        Arc::ptr_eq(&self.group, &other.group)
            && (self.op, &self.input, &self.output) == (other.op, &other.input, &other.output)
    }
}
