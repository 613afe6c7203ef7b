//! Reading and updating rows by index.
//!
//! Index arrays all have one shape `I`, any integer dtypes and any strides. The `j`th indexes axis `j`,
//! from the end if it is negative; the axes after those make up a row, which is not empty. A position
//! with an index out of range is skipped, and the first such index (by position, then by array) is the
//! launch's error.

use crate::View;

/// `output[p, ..] = source[indices[0][p], indices[1][p], .., ..]`, for any dtype.
#[derive(Clone, Debug, PartialEq)]
pub struct Gather {
    /// The table, with any strides. Its indexed axes are not empty.
    pub source: View,
    /// At least one.
    pub indices: Vec<View>,
    /// Contiguous, of shape `I` followed by a row's.
    pub output: View,
}

/// `target[indices[0][p], indices[1][p], .., ..] += updates[p, ..]`, for `p` in row-major order.
///
/// The dtype is neither bool nor a half type, which callers widen first.
#[derive(Clone, Debug, PartialEq)]
pub struct Scatter {
    /// Contiguous; it is updated in place.
    pub target: View,
    /// At least one, and not empty.
    pub indices: Vec<View>,
    /// Of shape `I` followed by a row's, with any strides.
    pub updates: View,
}
