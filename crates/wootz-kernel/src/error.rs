//! What can go wrong.

use crate::{DType, Shape};

/// The result of anything in wootz that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error names the op, what it got and what it needed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
#[non_exhaustive]
pub enum Error {
    #[error("[{op}] shapes {left} and {right} cannot be broadcast together")]
    Broadcast { op: &'static str, left: Box<Shape>, right: Box<Shape> },

    #[error(
        "[{op}] cannot multiply {left} by {right}: the first has {columns} columns, the second {rows} rows"
    )]
    InnerDims { op: &'static str, left: Box<Shape>, right: Box<Shape>, columns: usize, rows: usize },

    #[error("[{op}] needs {needed}, not {found}")]
    DType { op: &'static str, found: DType, needed: &'static str },

    #[error("[{op}] {reason}")]
    Invalid { op: &'static str, reason: String },

    #[error("[{op}] axis {axis} is out of range for {rank} dimensions")]
    Axis { op: &'static str, axis: isize, rank: usize },

    #[error("index {index} is out of range for axis {axis} of size {length}{}", window_from_there(*window))]
    Index { index: i128, axis: usize, length: usize, window: usize },

    #[error("[{op}] every index is out of range for axis {axis} of size 0")]
    NoEntries { op: &'static str, axis: usize },

    #[error("[index] an assignment through a mask has fewer rows of values than the mask has true entries")]
    TooFewValues,

    #[error("[{op}] shape {shape} is too large: the limits are 32 axes, 2^31 - 1 along each and 2^59 in all")]
    TooLarge { op: &'static str, shape: Box<Shape> },

    #[error("out of memory: cannot allocate {bytes} bytes on {device}")]
    OutOfMemory { device: String, bytes: usize },

    #[error("{path}: {reason}")]
    File { path: String, reason: String },

    #[error("{device}: {reason}")]
    Device { device: String, reason: String },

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
