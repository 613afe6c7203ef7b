//! What can go wrong.

use crate::{DType, Shape};

/// The result of anything in wootz that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error names the op, what it got and what it needed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Two shapes differ along an axis on which neither has length 1.
    #[error("[{op}] shapes {left} and {right} cannot be broadcast together")]
    Broadcast {
        /// The op that was called.
        op: &'static str,
        /// The first shape.
        left: Box<Shape>,
        /// The second shape.
        right: Box<Shape>,
    },

    /// The operands of a product disagree on the length of its sum.
    #[error(
        "[{op}] cannot multiply {left} by {right}: the first has {columns} columns, the second {rows} rows"
    )]
    InnerDims {
        /// The op that was called.
        op: &'static str,
        /// The first operand's shape.
        left: Box<Shape>,
        /// The second operand's shape.
        right: Box<Shape>,
        /// The length that the first gives the sum.
        columns: usize,
        /// The length that the second gives it.
        rows: usize,
    },

    /// An op does not take this dtype.
    #[error("[{op}] needs {needed}, not {found}")]
    DType {
        /// The op that was called.
        op: &'static str,
        /// The dtype that it got.
        found: DType,
        /// The dtypes that it takes, in words.
        needed: &'static str,
    },

    /// An argument is wrong, in a way that no other variant covers.
    #[error("[{op}] {reason}")]
    Invalid {
        /// The op that was called.
        op: &'static str,
        /// What it got, and what it needed.
        reason: String,
    },

    /// An array has no such axis.
    #[error("[{op}] axis {axis} is out of range for {rank} dimensions")]
    Axis {
        /// The op that was called.
        op: &'static str,
        /// The axis, as it was given.
        axis: isize,
        /// How many axes there are.
        rank: usize,
    },

    /// An index is out of range. One in an array is found at evaluation.
    #[error("index {index} is out of range for axis {axis} of size {length}{}", window_from_there(*window))]
    Index {
        /// The index, as it was given.
        index: i128,
        /// The axis that it indexes.
        axis: usize,
        /// The length of that axis.
        length: usize,
        /// How many entries are needed from the index on.
        window: usize,
    },

    /// An empty axis is indexed.
    #[error("[{op}] every index is out of range for axis {axis} of size 0")]
    NoEntries {
        /// The op that was called.
        op: &'static str,
        /// The axis of length 0.
        axis: usize,
    },

    /// An assignment through a mask ran out of values.
    #[error("[index] an assignment through a mask has fewer rows of values than the mask has true entries")]
    TooFewValues,

    /// No array can have this shape.
    #[error("[{op}] shape {shape} is too large: the limits are 32 axes, 2^31 - 1 along each and 2^59 in all")]
    TooLarge {
        /// The op that was called.
        op: &'static str,
        /// The shape that was asked for.
        shape: Box<Shape>,
    },

    /// An allocation failed. What was not computed can be evaluated again.
    #[error("out of memory: cannot allocate {bytes} bytes on {device}")]
    OutOfMemory {
        /// The device that is short of memory.
        device: String,
        /// The size of the allocation.
        bytes: usize,
    },

    /// A file cannot be read or written, or is damaged.
    #[error("{path}: {reason}")]
    File {
        /// The name of the file.
        path: String,
        /// What is wrong with it.
        reason: String,
    },

    /// A device is absent, or it, its driver or its compiler has failed.
    #[error("{device}: {reason}")]
    Device {
        /// The name of what failed.
        device: String,
        /// How it failed.
        reason: String,
    },

    /// The interrupt handler stopped an evaluation, which can be started again.
    #[error("the evaluation was interrupted")]
    Interrupted,
}

fn window_from_there(window: usize) -> String {
    if window > 1 { format!(", as {window} entries from there on are needed") } else { String::new() }
}

impl Error {
    /// An argument that `op` cannot accept, for a reason that no other variant covers.
    pub fn invalid(op: &'static str, reason: impl Into<String>) -> Error {
        Error::Invalid { op, reason: reason.into() }
    }

    /// Two shapes that `op` needs to broadcast together, and cannot.
    pub fn broadcast(op: &'static str, left: &[usize], right: &[usize]) -> Error {
        Error::Broadcast { op, left: Box::new(left.into()), right: Box::new(right.into()) }
    }
}
